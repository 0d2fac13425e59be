//! What the runbooks' tests share: callers that keep running, data, backups and edits.

use crate::support::*;
use serde_json::{Value, json};
use shardwise::native::Error;
use shardwise::native::local::LocalServer;
use shardwise::native::redis::{self, Cmd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::Duration;

pub const IDS: usize = 300;
const COUNTERS: usize = 24;

/// A client that is never reloaded, and counts up a key of each of some ids.
pub struct Callers {
    must_stop: Arc<AtomicBool>,
    clean_rounds: Arc<AtomicU64>,
    thread: Option<JoinHandle<Counted>>,
}

#[derive(Debug, Default)]
pub struct Counted {
    pub errors: Vec<String>,
    /// Replies that were not above the counter's reply before, which shows that a write was lost.
    pub setbacks: u64,
    pub last: [i64; COUNTERS],
}

impl Callers {
    pub fn start(file: &Value) -> Self {
        let (must_stop, clean_rounds) = (Arc::<AtomicBool>::default(), Arc::<AtomicU64>::default());
        let (file, stops, rounds) = (file.clone(), must_stop.clone(), clean_rounds.clone());
        let count = async move {
            let (client, mut counted) = (client(&file), Counted::default());
            while !stops.load(Relaxed) {
                let commands = (0..COUNTERS).map(|id| (format!("c{id}"), Cmd::incr(format!("k:c{id}:n"), 1)));
                let errors = counted.errors.len();
                for (last, reply) in counted.last.iter_mut().zip(client.write_batch(commands).await) {
                    match reply {
                        Ok(redis::Value::Int(now)) => {
                            counted.setbacks += u64::from(now <= std::mem::replace(last, now))
                        }
                        other => counted.errors.push(format!("{other:?}")),
                    }
                }
                rounds.fetch_add(u64::from(counted.errors.len() == errors), Relaxed);
                tokio::time::sleep(Duration::from_millis(3)).await;
            }
            counted
        };
        let callers = Self { must_stop, clean_rounds, thread: Some(std::thread::spawn(move || block_on(count))) };
        callers.await_service();
        callers
    }

    /// Waits until every counter has been counted up again.
    #[track_caller]
    pub fn await_service(&self) {
        let before = self.clean_rounds.load(Relaxed);
        eventually("the callers are served", || self.clean_rounds.load(Relaxed) > before + 2);
    }

    #[track_caller]
    pub fn stop(mut self) -> Counted {
        self.await_service();
        self.must_stop.store(true, Relaxed);
        self.thread.take().unwrap().join().unwrap()
    }

    /// No command failed, and a new client with this file finds every count.
    #[track_caller]
    pub fn noticed_nothing(self, file: &Value) {
        let counted = self.stop();
        assert!(counted.errors.is_empty() && counted.setbacks == 0, "{counted:?}");
        let stored = batch(file, (0..COUNTERS).map(|id| (format!("c{id}"), Cmd::incr(format!("k:c{id}:n"), 0))));
        assert_eq!(Vec::from_iter(stored.into_iter().map(Result::unwrap)), counted.last.map(redis::Value::Int));
    }
}

impl Drop for Callers {
    fn drop(&mut self) {
        self.must_stop.store(true, Relaxed);
    }
}

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}

/// Runs commands through a new client.
pub fn batch(file: &Value, commands: impl Iterator<Item = (String, Cmd)>) -> Vec<Result<redis::Value, Error>> {
    let replies = block_on(async { client(file).write_batch(commands).await });
    replies.into_iter().map(|reply| reply.map_err(Error::from)).collect()
}

pub fn key(id: impl std::fmt::Display) -> String {
    format!("k:{id}:v")
}

/// Runs a command on the key of each of the ids `0`, `1`, …
pub fn on_every_id(file: &Value, command: impl Fn(String) -> Cmd) -> Vec<Result<redis::Value, Error>> {
    batch(file, (0..IDS).map(|id| (id.to_string(), command(key(id)))))
}

#[track_caller]
pub fn fill(file: &Value, value: &str) {
    on_every_id(file, |key| Cmd::set(key, value)).into_iter().for_each(|reply| _ = reply.unwrap());
}

/// How many of the ids have this value.
#[track_caller]
pub fn count(file: &Value, value: &str) -> usize {
    let values = on_every_id(file, Cmd::get).into_iter().map(Result::unwrap);
    values.filter(|found| *found == redis::Value::BulkString(value.into())).count()
}

/// The keys that [`fill`] writes, as far as a server has them.
pub fn filled(server: &LocalServer) -> Vec<String> {
    server.keys().into_iter().filter(|key| key.ends_with(":v")).collect()
}

pub fn back_up(server: &LocalServer) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("backup.rdb");
    let mut save = std::process::Command::new("redis-cli");
    Outcome::from(save.args(["-p", &server.port().to_string(), "--rdb"]).arg(&path).output().unwrap()).succeeds();
    std::fs::read(path).unwrap()
}

pub fn restore(server: &mut LocalServer, backup: &[u8]) {
    server.kill();
    std::fs::write(server.folder().join("dump.rdb"), backup).unwrap();
    server.restart().unwrap();
}

pub fn restart_empty(server: &mut LocalServer) {
    server.kill();
    _ = std::fs::remove_file(server.folder().join("dump.rdb"));
    server.restart().unwrap();
}

pub fn edit(cli: &Cli, change: impl FnOnce(&mut Value)) {
    let mut file = cli.load("topology.json");
    change(&mut file);
    cli.save("topology.json", &file);
}

#[track_caller]
pub fn add_shard(cli: &Cli, name: &str, server: &LocalServer) {
    edit(cli, |file| file["shards"].as_array_mut().unwrap().push(json!({ "name": name, "primary": server.address() })));
    cli.run("migrate --yes").succeeds();
}

#[track_caller]
pub fn await_health(cli: &Cli) {
    let started = std::time::Instant::now();
    loop {
        let outcome = cli.run("doctor");
        if outcome.code == Some(0) || started.elapsed() > Duration::from_secs(40) {
            return drop(outcome.succeeds());
        }
        std::thread::sleep(Duration::from_millis(200));
    }
}

/// Begins to add a shard `new`, and kills `migrate` while it copies.
pub fn abandon_growth(cli: &Cli, source: &LocalServer, new: &LocalServer) {
    edit(cli, |file| file["shards"].as_array_mut().unwrap().push(json!({ "name": "new", "primary": new.address() })));
    let mut migrate = cli.command("migrate --yes --rate 1").spawn().unwrap();
    eventually("the migration begins", || !source.record()["topology"]["migration"].is_null());
    migrate.kill().and_then(|()| migrate.wait()).unwrap();
}

/// Gives shard `a` these servers.
pub fn place(file: &mut Value, primary: &LocalServer, replicas: &[&LocalServer]) {
    file["shards"][0]["primary"] = primary.address().into();
    file["shards"][0]["replicas"] = replicas.iter().map(|replica| replica.address()).collect();
}
