//! Live migration, against real servers.
#![cfg(feature = "cli")]

mod callers;
mod change;
mod check;
mod clients;
mod copy;
mod data;
mod edits;
mod first_release;
mod growth;
mod interruptions;
mod rules;
#[path = "../support/mod.rs"]
mod support;
mod writes;
