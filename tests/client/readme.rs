//! The README's commands, on servers of the test's own.

use crate::support::*;

#[test]
fn the_readmes_commands_write_read_and_grow() {
    let readme = include_str!("../../README.md");
    let [a, b, c] = servers();
    let replicas = [replica_of(&a), replica_of(&b)];
    let mut text = readme.split("```json").nth(1).unwrap().split("```").next().unwrap().to_owned();
    for (port, server) in (7001..).zip([&a, &replicas[0], &b, &replicas[1]]) {
        text = text.replace(&format!("127.0.0.1:{port}"), &server.address());
    }
    let mut file: serde_json::Value = serde_json::from_str(&text).unwrap();
    file["defaults"]["timeout_ms"] = TIMEOUT_MS.into();
    let cli = Cli::new(&file);
    file["shards"].as_array_mut().unwrap().push(serde_json::json!({ "name": "c", "primary": c.address() }));
    cli.save("new.json", &file);
    for line in readme.lines().filter_map(|line| line.strip_prefix("shardwise ")) {
        cli.run_with_input(line.split('#').next().unwrap().trim(), b"y\n").succeeds();
    }
    assert_eq!(cli.run("-t final.json exec user1 GET cart:user1").succeeds().stdout, "3\n");
}
