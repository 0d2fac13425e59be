//! A deployment with a proxy in front of it, and the things that happen to one.

use crate::caller::Caller;
use crate::support::proxy::Proxy;
use crate::support::*;
use serde_json::{Value, json};
use shardwise::native::local::LocalServer;

pub struct Site {
    pub proxy: Proxy,
    pub cli: Cli,
    /// As it was at first.
    pub file: Value,
    pub shards: Vec<LocalServer>,
}

impl Site {
    /// Two shards.
    pub fn new(options: &str) -> Self {
        Self::edited(options, |_, _| ())
    }

    pub fn edited(options: &str, edit: impl FnOnce(&mut Value, &[LocalServer])) -> Self {
        let shards = Vec::from(servers::<2>());
        let mut file = file_of(&shards);
        edit(&mut file, &shards);
        let cli = Cli::new(&file);
        let proxy = match options.strip_prefix("--pairs") {
            Some(others) => Proxy::with_pairs(&cli, 2, &format!("--threads 2 {others}")),
            None => Proxy::start(&cli, &format!("--threads 2 {options}")),
        };
        Self { proxy, cli, file, shards }
    }

    /// Two shards, and no `timeout_ms` in the file.
    pub fn with_defaults(options: &str, edit: impl FnOnce(&mut Value, &[LocalServer])) -> Self {
        Self::edited(options, |file, shards| {
            file.as_object_mut().unwrap().remove("defaults");
            edit(file, shards);
        })
    }

    /// Two shards that count as down after a second.
    pub fn impatient(options: &str) -> Self {
        Self::edited(options, |file, _| file["defaults"]["timeout_ms"] = json!(1000))
    }

    /// Ends when the commands for a shard fail at once.
    pub fn wait_until_down(&self, shard: &str) {
        let probe = format!("GET {}", self.key_on(shard, "probe"));
        for _thread in 0..2 {
            let mut caller = self.caller();
            eventually("the shard is down", || match caller.send(&probe).try_reply() {
                Ok(reply) => reply.text.starts_with("-LOADING"),
                Err(_) => {
                    caller = self.caller();
                    false
                }
            });
        }
    }

    /// Shard `a` is under Sentinel. The servers are its replica and the Sentinels.
    pub fn with_sentinels() -> (Self, Vec<LocalServer>) {
        let mut others = Vec::new();
        let site = Self::with_defaults("", |file, shards| {
            others.push(replica_of(&shards[0]));
            others.extend(sentinels_of(&shards[0]));
            let sentinels = Vec::from_iter(others[1..].iter().map(LocalServer::address));
            file["shards"][0] = json!({ "name": "a", "sentinels": sentinels, "master_name": "main" });
        });
        (site, others)
    }

    /// Kills the primary of shard `a`, and ends when its replica has taken over.
    pub fn fail_over(&mut self, replica: &LocalServer) {
        replica.wait_until_following(&self.shards[0]);
        self.shards[0].kill();
        eventually("the replica is promoted", || {
            replica.try_run::<String>(&["INFO"]).is_ok_and(|it| it.contains("role:master"))
        });
        let (mut caller, probe) = (self.caller(), format!("DEL {}", self.key_on("a", "probe")));
        eventually("the proxy follows", || caller.ask(&probe) == "0");
    }

    pub fn caller(&self) -> Caller {
        Caller::to(&self.proxy.address())
    }

    pub fn key_on(&self, shard: &str, name: &str) -> String {
        format!("k:{}:{name}", id_on(&self.file, shard))
    }

    /// Sets `k:ID:v` to each id below `count`, and gives the keys in order.
    pub fn fill(&self, count: usize) -> Vec<String> {
        let replies = self.caller().pipeline((0..count).map(|id| format!("SET k:{id}:v {id}")));
        assert_eq!(replies, vec!["OK"; count]);
        sorted((0..count).map(|id| format!("k:{id}:v")))
    }

    /// Starts a server and lists it in the file.
    pub fn list_new_shard(&mut self, config: &[&str]) {
        let (mut file, server) = (self.cli.load("topology.json"), server_with(config));
        let entry = json!({ "name": name(self.shards.len()), "primary": server.address() });
        file["shards"].as_array_mut().unwrap().push(entry);
        self.cli.save("topology.json", &file);
        self.shards.push(server);
    }

    /// Calls `meanwhile` again and again until `migrate` has ended, and once after.
    pub fn migrate(&self, options: &str, mut meanwhile: impl FnMut()) {
        std::thread::scope(|scope| {
            let migration = scope.spawn(|| self.cli.run(format!("migrate --yes {options}").trim_end()).succeeds());
            while !migration.is_finished() {
                meanwhile();
                std::thread::sleep(std::time::Duration::from_millis(5));
            }
        });
        meanwhile();
    }

    pub fn grow(&mut self) {
        self.list_new_shard(&[]);
        self.migrate("", || ());
    }

    /// The ids below `count` that the file now gives to a shard.
    pub fn ids_now_on(&self, shard: &str, count: usize) -> Vec<usize> {
        let now = topology(&self.cli.load("topology.json"));
        let ids = Vec::from_iter((0..count).filter(|id| now.route(&id.to_string()).shard.name() == shard));
        assert!(!ids.is_empty());
        ids
    }

    pub fn wait_until_blocked(&self, count: usize) {
        let blocked = |shard: &LocalServer| shard.info("blocked_clients").parse::<usize>().unwrap();
        eventually("so many are blocked", || self.shards.iter().map(blocked).sum::<usize>() == count);
    }
}

pub fn sorted(texts: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut texts = Vec::from_iter(texts);
    texts.sort();
    texts
}

/// Sends a signal by its name, such as `STOP`.
pub fn signal(process: &str, name: &str) {
    assert!(
        std::process::Command::new("sh").args(["-c", &format!("kill -{name} {process}")]).status().unwrap().success()
    );
}
