//! The placement record: what each primary stores about the data that it holds. The format is in docs/guard.md.

use crate::native::net::Deployment;
use crate::native::{Error, Result};
use crate::topology::Servers;
use crate::{Placement, Shard};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The key of the placement record, in each shard's database.
pub const RECORD_KEY: &str = "shardwise:placement";

/// A key that is never stored, for trying a command on a server without changing it.
pub(crate) const PROBE_KEY: &str = "shardwise:placement:probe";

const VERSION: u32 = 1;
const SENTINEL_PREFIX: &str = "sentinel:";

/// How many of a record's first bytes are sure to hold its revision. Comparing these shows whether it has changed.
pub(crate) const HEAD_BYTES: usize = 48;

/// How far the change that a moving topology describes has come on one shard. It only goes forward, except that a
/// cancelled migration goes from `Fenced` back to `Waiting`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    /// Keys follow the previous placement, and clients of both topologies are served.
    Waiting,
    /// New connections must know of the migration.
    Fenced,
    /// Every connection knows of it, and it can no longer be cancelled.
    Committed,
    /// The keys that leave this shard are frozen, and are handed to their targets.
    Moving,
    /// Keys follow the topology's own placement. A topology that is not moving is always in this phase.
    Settled,
}

/// What a primary stores about its data.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub(crate) version: u32,
    /// New with every write.
    pub(crate) revision: String,
    pub(crate) shard: String,
    pub(crate) placement: Placement,
    /// Where each shard was last seen, so that its peers can vouch for one that has lost its record.
    pub(crate) servers: BTreeMap<String, KnownServer>,
    /// The migration that led to `placement`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) arrived_by: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) migration: Option<Underway>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct KnownServer {
    /// The primary's address, or `sentinel:` and the master name.
    pub address: String,
    pub database: u32,
}

/// A migration that has begun and not ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Underway {
    pub id: String,
    pub phase: Phase,
    /// Each primary's process when it began.
    pub runs: BTreeMap<String, Run>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pinned_to: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Run {
    pub run_id: String,
    /// The server's own end of a connection, which tells a restart from another machine taking its place.
    pub address: String,
    /// Whether it had `appendfsync always`, so that a restart loses nothing.
    pub durable: bool,
}

impl KnownServer {
    /// A master name does not say which Sentinels know it, so two shards can have the same.
    pub fn is_sentinel(&self) -> bool {
        self.address.starts_with(SENTINEL_PREFIX)
    }

    pub fn of(shard: &Shard) -> Self {
        let address = match shard.servers() {
            Servers::Fixed { primary, .. } => primary.to_string(),
            Servers::Sentinel { master_name, .. } => format!("{SENTINEL_PREFIX}{master_name}"),
        };
        Self { address, database: shard.settings().database }
    }
}

impl Record {
    /// The record of a shard whose data follows `placement`.
    pub(crate) fn new(deployment: &Deployment, shard: &str, placement: &Placement) -> Self {
        let known = |shard: &Shard| (shard.name().to_owned(), KnownServer::of(shard));
        Self {
            version: VERSION,
            revision: String::new(),
            shard: shard.to_owned(),
            placement: placement.clone(),
            servers: deployment.topology.all_shards().iter().map(known).collect(),
            arrived_by: None,
            migration: None,
        }
    }

    /// Reads the value of [`RECORD_KEY`].
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let damaged = |error: serde_json::Error| {
            let (line, column) = (error.line(), error.column());
            Error::Placement(format!(
                "the key {RECORD_KEY} is not a placement record (line {line}, column {column}); delete it, then run `shardwise doctor`"
            ))
        };
        match serde_json::from_slice::<Versioned>(bytes).map_err(damaged)?.version {
            VERSION => serde_json::from_slice(bytes).map_err(damaged),
            version => Err(Error::Placement(format!(
                "the placement record has version {version}; upgrade shardwise to read it"
            ))),
        }
    }

    /// The name of the shard that the server is.
    pub fn shard(&self) -> &str {
        &self.shard
    }

    /// The placement that its data follows, or followed when a running migration began.
    pub fn placement(&self) -> &Placement {
        &self.placement
    }

    /// The bytes to store, under a new revision.
    pub(crate) fn encode(&self) -> Vec<u8> {
        let revised = Self { revision: format!("{:016x}", fastrand::u64(..)), ..self.clone() };
        serde_json::to_vec(&revised).expect("a record is plain data")
    }

    /// The same facts, for another shard to hold.
    pub(crate) fn for_shard(&self, shard: &Shard) -> Self {
        Self { shard: shard.name().to_owned(), ..self.clone() }
    }

    /// Whether the server has left the placement, and so holds no id's keys.
    pub(crate) fn is_retired(&self) -> bool {
        self.migration.is_none() && !self.placement.names().contains(&self.shard)
    }

    /// Holds the record, found on what the topology calls `shard`, against the topology.
    pub(crate) fn phase(&self, deployment: &Deployment, shard: &Shard) -> Result<Phase> {
        let (topology, name) = (&deployment.topology, shard.name());
        if self.is_retired() && is_joining(deployment, shard) {
            return Ok(Phase::Waiting);
        }
        let phase = match &self.migration {
            Some(migration) if deployment.migration_id.as_ref() == Some(&migration.id) => migration.phase,
            Some(_) => {
                return Err(Error::Placement(format!(
                    "shard {name} is in a change of placement that this topology does not describe; use the moving \
                     topology until `shardwise migrate` (or `adopt`, for a cache) has finished"
                )));
            }
            None if self.arrived_by.is_some() && self.arrived_by == deployment.migration_id => Phase::Settled,
            None => match topology.previous() {
                Some(previous) if previous.is_equivalent(&self.placement) => Phase::Waiting,
                None if topology.placement().is_equivalent(&self.placement) => Phase::Settled,
                previous => return Err(self.mismatch(deployment, name, previous.unwrap_or(topology.placement()))),
            },
        };
        if self.shard != name {
            return Err(Error::Placement(format!(
                "the topology calls {} shard {name}, but that server holds the data of shard {}; correct the addresses, \
                 or change the placement with `shardwise plan` and `shardwise migrate`",
                KnownServer::of(shard).address,
                self.shard
            )));
        }
        Ok(phase)
    }

    fn mismatch(&self, deployment: &Deployment, name: &str, expected: &Placement) -> Error {
        let remedy = match deployment.topology.is_disposable() {
            true => "run `shardwise adopt` to purge the cache and switch to it",
            false => {
                "use the topology that the data follows, and change it with `shardwise plan` and `shardwise migrate`"
            }
        };
        let mut expected = expected.to_string();
        if expected == self.placement.to_string() {
            expected = "the same with other owners".to_owned();
        }
        Error::Placement(format!(
            "the data on shard {name} follows {}, but the topology says {expected}, which would hide some of it; {remedy}",
            self.placement
        ))
    }
}

/// Whether a moving topology brings this shard in. Until the migration begins, it needs no record.
pub(crate) fn is_joining(deployment: &Deployment, shard: &Shard) -> bool {
    deployment.topology.previous().is_some_and(|previous| !previous.names().iter().any(|name| name == shard.name()))
}
