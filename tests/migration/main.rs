//! Live migration, against real servers.
#![cfg(feature = "cli")]

mod checks;
mod clients;
mod failovers;
mod faults;
mod fixture;
mod model;
mod moves;
#[path = "../support/mod.rs"]
mod support;
mod traps;
