//! The systemd unit. scripts/test-packages runs the Dockerfile's steps.

use crate::support::*;
use std::process::Command;

const UNIT: &str = include_str!("../../service/shardwise-proxy.service");
const INSTALLED: &str = "/usr/local/bin/shardwise";

#[test]
#[cfg(target_os = "linux")]
fn systemd_finds_no_fault_in_the_unit() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("shardwise-proxy.service");
    std::fs::write(&path, UNIT.replace(INSTALLED, BINARY)).unwrap();
    let verify = Command::new("systemd-analyze").arg("verify").arg(&path).output();
    let outcome = Outcome::from(verify.expect("systemd-analyze is on the PATH")).succeeds();
    // A setting that it does not know is only a warning.
    assert!(!outcome.stderr.contains("shardwise"), "{}", outcome.stderr);
}

#[test]
fn the_units_command_serves_and_ends_well_when_it_is_told_to_stop() {
    let shards = servers::<2>();
    let cli = Cli::new(&file_of(&shards));
    let line = UNIT.lines().find_map(|line| line.strip_prefix(&format!("ExecStart={INSTALLED} "))).unwrap();
    let line = line.replace("/etc/shardwise/", "").replace("$SHARDWISE_PROXY_OPTIONS", "--json --listen 127.0.0.1:0");
    let mut proxy = crate::support::proxy::Proxy::spawn(cli.command(&line)).unwrap();
    proxy.exec("SET k:1:v 1");
    proxy.signal("TERM");
    assert_eq!(proxy.wait(), Some(0));
}
