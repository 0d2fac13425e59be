//! How busy each shard is, read again and again over connections that stay open.

use super::snapshot::ClusterSnapshot;
use crate::Shard;
use crate::native::guard::deployment::Deployment;
use crate::native::guard::discovery::quick_probe;
use crate::native::guard::layout::Member;
use crate::native::guard::slots::FIRST_PINNED_SLOT;
use crate::native::guard::{Listing, reach, store};
use crate::native::net::{Connection, Info, Network, concurrently};
use crate::native::{Error, Result};
use crate::topology::Address;
use parking_lot::Mutex;
use serde::Serialize;
use std::collections::HashMap;
use std::time::Instant;

/// One reading of the deployment.
#[derive(Debug, Clone, Serialize)]
pub struct Load {
    /// The servers' epoch.
    pub epoch: u32,
    /// Each shard.
    pub shards: Vec<ShardLoad>,
    /// The migration that is under way, if any.
    pub migration: Option<MigrationProgress>,
}

/// How far a migration has come.
#[derive(Debug, Clone, Serialize)]
pub struct MigrationProgress {
    /// Whether it has been cancelled, so that what has moved goes back.
    pub returning: bool,
    /// The slots that are safely with their new shard.
    pub slots_moved: usize,
    /// The slots that have yet to go.
    pub slots_left: usize,
}

/// One shard. What could not be learned is `None`.
#[derive(Debug, Clone, Default, Serialize)]
pub struct ShardLoad {
    /// Its name.
    pub shard: String,
    /// Its primary's address.
    pub address: Option<String>,
    /// What the primary's whole server has run since the reading before.
    pub commands_per_second: Option<u64>,
    /// The keys in its database, those of shardwise among them.
    pub keys: Option<u64>,
    /// The memory that the whole server uses.
    pub memory_bytes: Option<u64>,
    /// Its `maxmemory`, if it has one.
    pub memory_limit_bytes: Option<u64>,
    /// One round trip to the primary.
    pub latency_ms: Option<f64>,
    /// How much the slowest replica has yet to apply.
    pub lag_bytes: Option<u64>,
    /// Why its primary or a replica could not be read.
    pub problem: Option<String>,
}

/// Takes readings, and follows the servers as they change.
pub struct Monitor {
    network: Network,
    listing: Listing,
    deployment: Deployment,
    shards: Vec<Shard>,
    /// By shard and address.
    open: Mutex<HashMap<(String, String), Kept>>,
}

/// A connection, its server's count of commands at the last reading, and when that was.
type Kept = (Connection, u64, Instant);

struct Reading {
    info: Info,
    latency_ms: f64,
    commands_per_second: Option<u64>,
    deployment: Option<Deployment>,
}

impl Monitor {
    /// Finds the servers, and changes nothing.
    pub async fn new(topology: impl Into<Listing>) -> Result<Self> {
        let (network, listing) = (Network::default(), topology.into());
        let ClusterSnapshot { deployment, findings, .. } = ClusterSnapshot::look(&network, &listing).await?;
        let shards = findings.into_iter().map(|finding| finding.shard).collect();
        Ok(Self { network, listing, deployment, shards, open: Mutex::default() })
    }

    /// The first reading of a server has no rate of commands.
    pub async fn read(&mut self) -> Result<Load> {
        loop {
            let readings = concurrently(self.shards.iter().map(|shard| self.read_shard(shard))).await;
            let (shards, mut found): (Vec<_>, Vec<_>) = readings.into_iter().unzip();
            if found.iter().all(Option::is_none) {
                found.push(quick_probe(&self.network, &self.listing, Some(&self.deployment), &self.shards).await?);
            }
            let is_newer = |it: &Deployment| it.is_same_deployment(&self.deployment) && it.supersedes(&self.deployment);
            let Some(newer) = found.into_iter().flatten().filter(is_newer).max_by_key(|it| it.epoch) else {
                return Ok(Load { epoch: self.deployment.epoch, shards, migration: self.progress() });
            };
            let is_same_servers = |(old, new): (&Member, &Member)| (&old.name, &old.place) == (&new.name, &new.place);
            let stays = newer.shards.len() == shards.len()
                && self.deployment.shards.iter().zip(&newer.shards).all(is_same_servers);
            if stays {
                self.deployment = newer;
                return Ok(Load { epoch: self.deployment.epoch, shards, migration: self.progress() });
            }
            (self.shards, self.deployment) = (reach::shards(&newer, &self.listing)?, newer);
            self.open.lock().clear();
        }
    }

    fn progress(&self) -> Option<MigrationProgress> {
        let (deployment, migration) = (&self.deployment, self.deployment.migration.as_ref()?);
        let is_of_ids = |slot: &u32| *slot < FIRST_PINNED_SLOT;
        let departures = (0..deployment.shards.len()).flat_map(|shard| deployment.departures(shard));
        Some(MigrationProgress {
            returning: migration.returning,
            slots_moved: migration.moved.values().map(|slots| slots.iter().filter(is_of_ids).count()).sum(),
            slots_left: departures.map(|(_, slots)| slots.iter().filter(is_of_ids).count()).sum(),
        })
    }

    async fn read_shard(&self, shard: &Shard) -> (ShardLoad, Option<Deployment>) {
        let (mut load, mut deployment) = (ShardLoad { shard: shard.name().to_owned(), ..ShardLoad::default() }, None);
        let fill = async {
            let address = self.network.primary_address(shard).await?;
            load.address = Some(address.to_string());
            let reading = self.read_server(shard, &address).await?;
            let info = reading.info;
            (deployment, load.latency_ms) = (reading.deployment, Some(reading.latency_ms));
            load.commands_per_second = reading.commands_per_second;
            let keys = info.text(&format!("db{}", shard.settings().database)).split(['=', ',']).nth(1);
            load.keys = Some(keys.and_then(|keys| keys.parse().ok()).unwrap_or(0));
            load.memory_bytes = Some(info.number("used_memory"));
            load.memory_limit_bytes = Some(info.number("maxmemory")).filter(|&limit| limit > 0);
            if info.is_replica() {
                return Err(Error::Unavailable(format!("{address} is a replica, not a primary")));
            }
            for (replica, _) in self.network.all_replicas(shard).await?.iter().filter(|(it, _)| *it != address) {
                let theirs = self.read_server(shard, replica).await?.info;
                if !theirs.follows(&info) {
                    return Err(Error::Unavailable(format!("the replica at {replica} does not follow its primary")));
                }
                let lag = info.number("master_repl_offset").saturating_sub(theirs.number("slave_repl_offset"));
                load.lag_bytes = load.lag_bytes.max(Some(lag));
            }
            Ok(())
        };
        let outcome: Result<()> = fill.await;
        (ShardLoad { problem: outcome.err().map(|error| error.before_sending().to_string()), ..load }, deployment)
    }

    async fn read_server(&self, shard: &Shard, address: &Address) -> Result<Reading> {
        let name = (shard.name().to_owned(), address.to_string());
        let kept = self.open.lock().remove(&name).filter(|(connection, ..)| !connection.is_closed());
        let (connection, before) = match kept {
            Some((connection, commands, at)) => (connection, Some((commands, at))),
            None => (self.network.connect_admin(shard, address).await?, None),
        };
        let started = Instant::now();
        connection.replies(redis::pipe().ping()).await?;
        let latency_ms = started.elapsed().as_micros() as f64 / 1000.0;
        let (info, now) = (connection.info("default").await?, Instant::now());
        let deployment = store::read(&connection).await?.record.map(|record| record.deployment);
        let commands = info.number("total_commands_processed");
        let rate = |(earlier, at): (u64, Instant)| commands.saturating_sub(earlier) as f64 / (now - at).as_secs_f64();
        self.open.lock().insert(name, (connection, commands, now));
        Ok(Reading { info, latency_ms, commands_per_second: before.map(|before| rate(before) as u64), deployment })
    }
}
