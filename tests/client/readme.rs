//! The README's commands, on servers of the test's own.

use crate::support::proxy::Proxy;
use crate::support::*;
use serde_json::{Value, json};
use shardwise::native::local::LocalServer;

/// The topology in a README, on these servers, and a third shard to add to it.
pub struct Sample {
    pub file: Value,
    pub grown: Value,
    _servers: [LocalServer; 5],
}

impl Sample {
    pub fn of(readme: &str) -> Self {
        let [a, b, c] = servers();
        let (replica_a, replica_b) = (replica_of(&a), replica_of(&b));
        let servers = [a, replica_a, b, replica_b, c];
        let mut text = readme.split("```json").nth(1).unwrap().split("```").next().unwrap().to_owned();
        for (port, server) in (7001..).zip(&servers) {
            text = text.replace(&format!("\"127.0.0.1:{port}\""), &json!(server.address()).to_string());
        }
        let mut file: Value = serde_json::from_str(&text).unwrap();
        file["defaults"]["timeout_ms"] = TIMEOUT_MS.into();
        let mut grown = file.clone();
        grown["shards"].as_array_mut().unwrap().push(json!({ "name": "c", "primary": servers[4].address() }));
        Self { file, grown, _servers: servers }
    }
}

/// The lines of a page's `sh` blocks, without their comments.
pub fn shell_lines(page: &str) -> impl Iterator<Item = &str> {
    let lines = page.split("```sh\n").skip(1).flat_map(|block| block.split("```").next().unwrap().lines());
    lines.map(|line| line.split('#').next().unwrap().trim())
}

#[test]
fn the_readmes_commands_write_read_and_grow() {
    let readme = include_str!("../../README.md");
    let sample = Sample::of(readme);
    let (cli, mut proxy) = (Cli::new(&sample.file), None);
    for line in shell_lines(readme) {
        match line.split_once(' ').unwrap() {
            ("shardwise", "proxy &") => proxy = Some(Proxy::start(&cli, "")),
            ("$EDITOR", file) => {
                (0..300).for_each(|id| proxy.as_ref().unwrap().exec(&format!("SET cart:{id} {id}")));
                cli.save(file, &sample.grown);
            }
            ("shardwise", words) => _ = cli.run_with_input(words, b"y\n").succeeds(),
            ("redis-cli", words) => proxy.as_ref().unwrap().exec(words.strip_prefix("-p 6380 ").unwrap()),
            (program, _) => assert_eq!(program, "make"),
        }
    }
    let proxy = proxy.unwrap();
    assert_eq!(proxy.get("cart:user1").unwrap(), "3");
    (0..300).for_each(|id| assert_eq!(proxy.run::<u32>(&format!("GET cart:{id}")), id));
    let moved = format!("redis://{}", sample.grown["shards"][2]["primary"].as_str().unwrap()).keys().len();
    assert!((75..125).contains(&moved), "{moved} keys are not a third");
}
