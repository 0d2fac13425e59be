//! `shardwise proxy`, as a process in front of real servers.
#![cfg(feature = "cli")]

mod blocking;
mod caller;
mod differential;
mod faults;
mod keyspace;
#[cfg(target_os = "linux")]
mod limits;
mod operating;
mod oracle;
mod outages;
mod protocol;
mod routing;
mod scripts;
mod site;
mod slow_servers;
mod subscribers;
mod subscriptions;
#[path = "../support/mod.rs"]
mod support;
mod tracking;
mod truth;
