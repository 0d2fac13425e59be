//! The client and the operator's commands, against real servers.
#![cfg(feature = "cli")]

mod adopt;
mod commands;
mod connecting;
mod doctor;
mod example;
mod exec;
mod following;
mod guard;
mod readme;
mod reload;
mod replicas;
mod robustness;
mod settings;
#[path = "../support/mod.rs"]
mod support;
mod telemetry;
mod upgrade;
