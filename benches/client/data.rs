//! The keys that a migration is timed on.

use shardwise::native::local::LocalServer;
use shardwise::native::redis::Cmd;

/// A build of the server, and how to find it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Brand {
    Redis,
    Valkey,
}

impl Brand {
    pub fn start(self, config: &[&str]) -> LocalServer {
        let program = match self {
            Self::Redis => "redis-server".to_owned(),
            Self::Valkey => std::env::var("VALKEY_SERVER").expect("`make bench` sets VALKEY_SERVER"),
        };
        LocalServer::start_program(program, config, &[]).unwrap()
    }

    pub fn name(self) -> &'static str {
        if self == Self::Redis { "Redis" } else { "Valkey" }
    }
}

#[derive(Clone, Copy)]
pub struct Data {
    pub name: &'static str,
    pub keys: usize,
    pub write: fn(usize) -> Cmd,
}

pub const STRINGS: Data =
    Data { name: "1M strings of 64 B", keys: 1_000_000, write: |id| Cmd::set(key(id), noise(id, 64)) };

pub const EXPIRING: Data = Data {
    name: "300K strings of 1 KiB with TTLs",
    keys: 300_000,
    write: |id| Cmd::set_ex(key(id), noise(id, 1024), 86_400),
};

pub const HASHES: Data = Data {
    name: "500K hashes of 5 fields",
    keys: 500_000,
    write: |id| {
        Cmd::hset_multiple(key(id), &["name", "city", "plan", "seen", "cart"].map(|field| (field, noise(id, 12))))
    },
};

fn key(id: usize) -> String {
    format!("k:{id}:v")
}

/// Bytes that do not compress.
fn noise(id: usize, length: usize) -> Vec<u8> {
    let mut value = vec![0; length];
    fastrand::Rng::with_seed(id as u64).fill(&mut value);
    value
}
