//! The client and migration on real servers, beside their peers. Arguments choose among `commands`, `exec`, `migration`,
//! `scale` and `soak`.

mod commands;
#[path = "../core/compare.rs"]
mod compare;
mod exec;
mod migration;
mod reshard;
mod soak;
#[path = "../../tests/support/mod.rs"]
mod support;
mod twemproxy;

use compare::is_selected;

fn main() {
    if is_selected("commands") {
        commands::run();
    }
    if is_selected("exec") {
        exec::run();
    }
    if is_selected("migration") {
        migration::against_reshard();
        migration::latency();
    }
    if is_selected("scale") {
        migration::scale();
    }
    if is_selected("soak") {
        soak::run();
    }
}

/// One thread, which leaves the other core to the servers and the proxy.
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
