//! The commands that need no server, run as a user runs them.
#![cfg(feature = "cli")]

mod analyze;
mod check;
mod docs;
mod plan;
mod psql;
mod route;

use serde_json::Value;
use std::process::{Command, Output};

const TWO_SHARDS: &str = r#"{
    "defaults": {"password": "hunter2"}, "keys": ["cart:<id>"], "pinned": ["stats:*"],
    "shards": [
        {"name": "a", "primary": "127.0.0.1:7001", "replicas": ["127.0.0.1:7002"]},
        {"name": "b", "primary": "127.0.0.1:7003"}
    ]
}"#;

/// A working folder whose `topology.json` has two shards.
struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap()).with("topology.json", TWO_SHARDS)
    }

    fn with(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        std::fs::write(self.0.path().join(name), content).unwrap();
        self
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    fn command(&self, args: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_shardwise"));
        command.args(args.split_whitespace()).current_dir(&self.0).env_remove("SHARDWISE_TOPOLOGY");
        command
    }

    /// Gives stdout and stderr, having checked the exit code and that no password shows.
    fn run(&self, args: &str, code: i32) -> (String, String) {
        let Output { status, stdout, stderr } = self.command(args).output().unwrap();
        let (stdout, stderr) = (String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap());
        assert_eq!(status.code(), Some(code), "{args}: {stderr}");
        assert!(!stdout.contains("hunter2") && !stderr.contains("hunter2"));
        (stdout, stderr)
    }

    fn json(&self, args: &str) -> Value {
        serde_json::from_str(&self.run(&format!("--json {args}"), 0).0).unwrap()
    }

    #[track_caller]
    fn assert_fails(&self, args: &str, message: &str) {
        let (_, stderr) = self.run(args, 1);
        assert!(stderr.contains(message), "{stderr}");
    }
}
