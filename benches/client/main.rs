//! The proxy, the client and migration on real servers, beside their peers. Arguments choose among `proxy`, `commands`,
//! `exec`, `migration`, `load`, `scale` and `soak`.

mod atomic_slots;
mod commands;
#[path = "../core/compare.rs"]
mod compare;
mod data;
mod exec;
mod migration;
mod proxy;
mod soak;
#[path = "../../tests/support/mod.rs"]
mod support;
mod twemproxy;

use compare::is_selected;

fn main() {
    let groups: [(&str, fn()); 8] = [
        ("proxy", proxy::run),
        ("commands", commands::run),
        ("exec", exec::run),
        ("migration", migration::against_atomic_slots),
        ("load", migration::under_load),
        ("load", migration::big_keys),
        ("scale", migration::scale),
        ("soak", soak::run),
    ];
    groups.iter().filter(|(name, _)| is_selected(name)).for_each(|(_, run)| run());
}

/// One thread, which leaves the other core to the servers.
fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

/// A field of a Linux process's status, such as `VmHWM`, in megabytes.
fn megabytes(process: u32, field: &str) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let kilobytes: f64 =
        status.lines().find_map(|line| line.strip_prefix(field))?.split_whitespace().nth(1)?.parse().ok()?;
    Some(kilobytes / 1024.0)
}
