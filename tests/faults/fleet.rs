//! A shard's real servers, and what can befall them.

use crate::history::Lapse;
use crate::process::{now, sleep_ms};
use crate::support::relay::Relay;
use crate::support::{Direct, eventually};
use serde_json::{Value, json};
use shardwise::native::local::LocalServer;

const DEFAULT_SNAPSHOTS: [&str; 3] = ["save 3600 1", "save 300 100", "save 60 10000"];
/// A Sentinel on a busy machine must not start a failover that the test does not know of.
const NEVER_DOWN_MS: u32 = 60_000;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Setup {
    /// `appendfsync always`, so that a crash may lose nothing.
    Durable,
    /// Redis's default persistence.
    Snapshots,
    /// The same, with a replica and a Sentinel.
    Sentinel,
}

pub struct Shard {
    pub name: String,
    pub setup: Setup,
    primary: LocalServer,
    replica: Option<LocalServer>,
    sentinel: Option<LocalServer>,
    relay: Option<Relay>,
}

impl Shard {
    pub fn start(program: &str, name: String, setup: Setup, is_relayed: bool) -> Self {
        let start = |config: &[&str], arguments| LocalServer::start_program(program, config, arguments).unwrap();
        let config =
            if setup == Setup::Durable { &["appendonly yes", "appendfsync always"][..] } else { &DEFAULT_SNAPSHOTS };
        let mut shard = Self { name, setup, primary: start(config, &[]), replica: None, sentinel: None, relay: None };
        if setup == Setup::Sentinel {
            shard.replica = Some(start(config, &[]));
            shard.enlist_replica();
            let monitor = format!("sentinel monitor main 127.0.0.1 {} 1", shard.primary.port());
            let patience = format!("sentinel down-after-milliseconds main {NEVER_DOWN_MS}");
            let sentinel = start(&[&monitor, &patience, "sentinel failover-timeout main 2500"], &["--sentinel"]);
            eventually("the Sentinel knows the replica", || {
                sentinel.run::<String>("INFO sentinel").contains("slaves=1")
            });
            shard.sentinel = Some(sentinel);
        } else if is_relayed {
            shard.relay = Some(Relay::to(&shard.primary));
        }
        shard
    }

    pub fn admin(&self) -> String {
        self.primary.url()
    }

    pub fn relay(&self) -> &Relay {
        self.relay.as_ref().unwrap()
    }

    /// Its entry in a topology file.
    pub fn entry(&self) -> Value {
        let address = self.relay.as_ref().map_or_else(|| self.primary.address(), Relay::address);
        match &self.sentinel {
            Some(sentinel) => json!({ "name": self.name, "sentinels": [sentinel.address()], "master_name": "main" }),
            None => json!({ "name": self.name, "primary": address }),
        }
    }

    /// Afterwards Redis may lose nothing that the shard holds now.
    pub fn save(&self) {
        if self.setup != Setup::Durable {
            self.admin().save();
        }
        self.await_replica();
    }

    /// Kills the primary, and brings the shard back: by a restart, or else by its Sentinel.
    pub fn crash(&mut self, once_dead: impl FnOnce()) -> Option<Lapse> {
        let (from, port) = (self.await_replica(), self.primary.port());
        self.primary.kill();
        once_dead();
        if let Some(sentinel) = &self.sentinel {
            let set_patience = |ms| sentinel.exec(&format!("SENTINEL SET main down-after-milliseconds {ms}"));
            set_patience(500);
            self.await_promotion();
            set_patience(NEVER_DOWN_MS);
        }
        self.primary.restart().unwrap();
        self.swap_roles();
        (self.setup != Setup::Durable).then(|| Lapse { shard: self.name.clone(), port, from, to: now() })
    }

    /// A planned failover. The old primary goes on taking writes for a while, as it does in any.
    pub fn fail_over(&mut self, once_asked: impl FnOnce()) -> Lapse {
        let (from, port) = (self.await_replica(), self.primary.port());
        let sentinel = self.sentinel.as_ref().unwrap();
        eventually("the failover begins", || sentinel.try_run::<()>(&["SENTINEL", "FAILOVER", "main"]).is_ok());
        // It is sharpest if the migrator goes on while both servers are primaries and the Sentinel names the old one.
        let replica = self.replica.as_ref().unwrap().url();
        eventually("the replica is promoted", || {
            replica.try_run::<String>(&["INFO", "replication"]).is_ok_and(|info| info.contains("role:master"))
        });
        once_asked();
        self.await_promotion();
        sleep_ms(300);
        self.swap_roles();
        Lapse { shard: self.name.clone(), port, from, to: now() }
    }

    fn await_promotion(&self) {
        let (sentinel, address) = (self.sentinel.as_ref().unwrap(), self.replica.as_ref().unwrap().address());
        eventually("the Sentinel names the replica", || sentinel.run::<String>("INFO sentinel").contains(&address));
    }

    fn swap_roles(&mut self) {
        if let Some(replica) = &mut self.replica {
            std::mem::swap(&mut self.primary, replica);
            // The Sentinel would do this too, after eight seconds.
            self.enlist_replica();
        }
    }

    fn enlist_replica(&self) {
        let (replica, port) = (self.replica.as_ref().unwrap().url(), self.primary.port().to_string());
        eventually("it takes its role", || replica.try_run::<()>(&["REPLICAOF", "127.0.0.1", &port]).is_ok());
        self.await_replica();
    }

    /// Gives a time before which every write is on the replica, or 0 if there is none.
    fn await_replica(&self) -> u64 {
        let (Some(replica), from) = (&self.replica, now()) else { return 0 };
        replica.url().wait_until_following(&self.admin());
        from
    }
}
