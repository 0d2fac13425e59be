//! Live migration, against real servers.
#![cfg(feature = "cli")]

mod growth;
#[path = "../support/mod.rs"]
mod support;
