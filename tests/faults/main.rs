//! Callers race on the same keys while the deployment changes and things go wrong, and all that they saw is checked.
#![cfg(all(feature = "cli", unix))]

mod caller;
mod fleet;
mod history;
mod moments;
mod operators;
mod process;
mod sabotage;
mod stage;
mod storm;
#[path = "../support/mod.rs"]
mod support;
