//! The runbooks of docs/operations.md, followed on real servers with callers running.
#![cfg(feature = "cli")]

mod backups;
mod doctor;
mod fencing;
mod going_back;
mod last_copies;
mod looking;
mod old_layouts;
mod partitions;
mod primaries;
mod repair;
mod retired;
mod sentinels;
mod service;
mod site;
mod slips;
#[path = "../support/mod.rs"]
mod support;
