//! A change of topology, made the way an operator would, and ways to stop it at a chosen moment.

use crate::support::*;
use serde_json::{Value, json};
use shardwise::native::Client;
use shardwise::native::local::LocalServer;
use shardwise::native::redis::{self, Cmd};
use std::io::{BufRead, BufReader, Read};
use std::process::Child;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

/// A folder in which `topology.json` has been edited, and `old.json` is what it was.
pub struct Change {
    pub cli: Cli,
    pub old: Value,
    pub new: Value,
    users: usize,
}

impl Change {
    /// Gives each of some users a key `k:ID:v` under `old`.
    pub async fn new(old: Value, new: Value, users: usize) -> Self {
        let writes = (0..users).map(|id| (id.to_string(), Cmd::set(format!("k:{id}:v"), id)));
        client(&old).write_batch(writes).await.into_iter().for_each(|result| _ = result.unwrap());
        let cli = Cli::new(&new);
        cli.save("old.json", &old);
        cli.save("new.json", &new);
        Self { cli, old, new, users }
    }

    /// From one shard to two.
    pub async fn split(a: &LocalServer, b: &LocalServer, users: usize) -> Self {
        Self::new(file_of([a]), file_of([a, b]), users).await
    }

    /// The moving file that `plan` makes of the change.
    pub fn plan(&self) -> Value {
        self.cli.run("-t old.json plan --to new.json --rebalance --out moving.json").succeeds();
        self.cli.load("moving.json")
    }

    /// The ids that change their shard, from the first.
    pub fn moving_ids(&self) -> impl Iterator<Item = String> + use<> {
        let topology = topology(&self.plan());
        (0..).map(|id: u32| id.to_string()).filter(move |id| topology.route(id).leaving.is_some())
    }

    pub fn moving_id(&self) -> String {
        self.moving_ids().next().unwrap()
    }

    pub fn edit(&self, change: impl FnOnce(&mut Value)) {
        let mut file = self.cli.load("topology.json");
        change(&mut file);
        self.cli.save("topology.json", &file);
    }

    pub fn migrate(&self, flags: &str) -> Outcome {
        self.start(flags).end()
    }

    pub fn start(&self, flags: &str) -> Migrator {
        Migrator::start(&self.cli, format!("migrate --yes --json {flags}").trim_end())
    }

    /// Copies everything, and then waits for the connection that it gives, which stands for a program that routes by itself.
    pub fn copy(&self, source: &impl Direct) -> (Migrator, redis::Connection) {
        let caller = named_connection(source, "legacy");
        let mut migrator = self.start("--wait");
        migrator.until(r#""event":"waiting""#);
        (migrator, caller)
    }

    pub async fn assert_served(&self, client: &Client) {
        assert_served(client, self.users).await;
    }

    /// Migrates, and checks the result.
    pub async fn finish(&self, flags: &str) -> Outcome {
        self.assert_finished(self.migrate(flags)).await
    }

    /// The first file and the last both serve every user, and no key is out of place.
    pub async fn assert_finished(&self, outcome: Outcome) -> Outcome {
        let outcome = outcome.succeeds();
        self.assert_served(&client(&self.cli.load("topology.json"))).await;
        self.assert_served(&client(&self.old)).await;
        self.cli.run("analyze --live").succeeds().says("Every key is where it belongs");
        outcome
    }
}

pub async fn assert_served(client: &Client, users: usize) {
    let values = client.write_batch((0..users).map(|id| (id.to_string(), Cmd::get(format!("k:{id}:v"))))).await;
    for (id, value) in values.into_iter().enumerate() {
        assert_eq!(value, Ok(redis::Value::BulkString(id.to_string().into_bytes())), "id {id}");
    }
}

/// A running `shardwise migrate --json`.
pub struct Migrator {
    child: Child,
    events: Receiver<String>,
    seen: String,
}

impl Migrator {
    pub fn start(cli: &Cli, line: &str) -> Self {
        let (mut child, (sender, events)) = (cli.command(line).spawn().unwrap(), channel());
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        std::thread::spawn(move || lines.map_while(Result::ok).try_for_each(|line| sender.send(line)));
        Self { child, events, seen: String::new() }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    fn next_event(&mut self) -> Option<String> {
        let event = self.events.recv_timeout(Duration::from_secs(60)).ok()?;
        self.seen += &format!("{event}\n");
        Some(event)
    }

    /// Waits for an event with these words.
    #[track_caller]
    pub fn until(&mut self, words: &str) {
        if !std::iter::from_fn(|| self.next_event()).any(|event| event.contains(words)) {
            panic!("no {words:?} in {:?}", self.stop());
        }
    }

    /// Waits for it to end by itself.
    pub fn end(mut self) -> Outcome {
        while self.next_event().is_some() {}
        self.stop()
    }

    pub fn kill(self) {}

    fn stop(&mut self) -> Outcome {
        // Its output can close a moment before it has exited.
        for _ in 0..500 {
            if self.child.try_wait().unwrap().is_none() {
                std::thread::sleep(Duration::from_millis(10));
            }
        }
        _ = self.child.kill();
        let mut stderr = String::new();
        self.child.stderr.take().unwrap().read_to_string(&mut stderr).unwrap();
        Outcome { code: self.child.wait().unwrap().code(), stdout: self.seen.clone(), stderr }
    }
}

impl Drop for Migrator {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

pub fn signal(process: u32, name: &str) {
    assert!(
        std::process::Command::new("sh").args(["-c", &format!("kill -{name} {process}")]).status().unwrap().success()
    );
}

pub fn named_connection(server: &impl Direct, name: &str) -> redis::Connection {
    let mut connection = server.connect().unwrap();
    command(&format!("CLIENT SETNAME {name}")).exec(&mut connection).unwrap();
    connection
}

/// The keys of users, without those that a migration keeps for itself.
pub fn user_keys(server: &impl Direct) -> Vec<String> {
    server.keys().into_iter().filter(|key| !key.starts_with("shardwise:")).collect()
}

pub fn with(mut file: Value, field: &str, value: Value) -> Value {
    file[field] = value;
    file
}

pub fn add_shard(file: &mut Value, name: &str, server: &LocalServer) {
    file["shards"].as_array_mut().unwrap().push(json!({ "name": name, "primary": server.address() }));
}

pub fn remove_shard(file: &mut Value, name: &str) {
    file["shards"].as_array_mut().unwrap().retain(|shard| shard["name"] != name);
}

/// Bytes that do not compress.
pub fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
    bytes
}

/// Runs Lua on a server, with one key.
pub fn script<T: redis::FromRedisValue>(server: &impl Direct, code: &str, key: &str) -> T {
    server.try_run(&["EVAL", code, "1", key]).unwrap()
}

/// A server of the program that this variable names. `make test-servers` sets `REDIS_6_SERVER` and `VALKEY_SERVER`.
pub fn other_server(variable: &str, config: &[&str]) -> LocalServer {
    LocalServer::start_program(std::env::var(variable).expect(variable), config, &[]).unwrap()
}

/// Lets `DEBUG DIGEST-VALUE` compare keys between servers.
pub const DEBUG: &str = "enable-debug-command yes";
