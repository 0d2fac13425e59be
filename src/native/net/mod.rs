//! Reaching the servers of a topology. Nothing here knows what the data means.

mod connection;
mod deadline;
mod dial;
mod info;
mod sentinel;

pub(crate) use connection::{Connection, Request, parse};
pub(crate) use deadline::Deadline;
pub use dial::Resolver;
pub(crate) use info::Info;

use crate::native::Result;
use crate::topology::{Address, Servers};
use crate::{Shard, Topology};
use dial::Dialer;
use redis::aio::AsyncPushSender;
use sentinel::Sentinels;
use std::sync::Arc;
use std::time::Duration;

/// How the name of a client's connection starts.
pub(crate) const CLIENT_NAME: &str = "shardwise";

/// What the operator's tools call their connections. They touch no id's keys behind a migration's back.
pub(crate) const ADMIN_NAME: &str = "shardwise-admin";

/// How often a failover is looked for. What is written to a deposed primary meanwhile is lost.
pub(crate) const FAILOVER_INTERVAL: Duration = Duration::from_millis(100);

/// For housekeeping on a shard whose commands have no deadline.
const HOUSEKEEPING_TIMEOUT: Duration = Duration::from_secs(10);

/// A topology, with the means to find and reach its servers.
pub(crate) struct Deployment {
    pub topology: Topology,
    pub migration_id: Option<String>,
    dialer: Dialer,
    sentinels: Vec<Sentinels>,
}

impl Deployment {
    pub fn new(topology: Topology, resolver: Option<Resolver>) -> Arc<Self> {
        let migration_id = migration_id(&topology);
        let sentinels = topology.all_shards().iter().map(|_| Sentinels::default()).collect();
        Arc::new(Self { topology, migration_id, dialer: Dialer::new(resolver), sentinels })
    }

    pub fn shard(&self, index: usize) -> &Shard {
        &self.topology.all_shards()[index]
    }

    /// What a client calls its connections. This is how a migration sees who knows of it.
    pub fn client_name(&self) -> String {
        self.migration_id.as_ref().map_or_else(|| CLIENT_NAME.to_owned(), |id| format!("{CLIENT_NAME}:{id}"))
    }

    /// Finds a missing secret or an unusable CA file without contacting any server.
    pub fn check_settings(&self) -> Result<()> {
        self.topology.all_shards().iter().try_for_each(|shard| self.dialer.check(shard))
    }

    pub async fn primary_address(&self, shard: &Shard) -> Result<Address> {
        match shard.servers() {
            Servers::Fixed { primary, .. } => Ok(primary.clone()),
            Servers::Sentinel { .. } => self.sentinels[shard.index()].primary(&self.dialer, shard).await,
        }
    }

    pub async fn replica_addresses(&self, shard: &Shard) -> Result<Vec<Address>> {
        match shard.servers() {
            Servers::Fixed { replicas, .. } => Ok(replicas.clone()),
            Servers::Sentinel { .. } => self.sentinels[shard.index()].replicas(&self.dialer, shard).await,
        }
    }

    /// A client's connection to one of a shard's servers. With `pushes` it speaks RESP3, and can subscribe.
    pub async fn connect(
        &self,
        shard: &Shard,
        address: &Address,
        pushes: Option<Arc<dyn AsyncPushSender>>,
    ) -> Result<Connection> {
        let (database, timeout) = (shard.settings().database, patience(shard));
        Connection::open(&self.dialer, shard, address, database, &self.client_name(), timeout, pushes).await
    }

    /// A tool's connection to one of a shard's servers.
    pub async fn connect_admin(&self, shard: &Shard, address: &Address) -> Result<Connection> {
        Connection::open(&self.dialer, shard, address, shard.settings().database, ADMIN_NAME, patience(shard), None)
            .await
    }

    /// A tool's connection to a shard's primary.
    pub async fn connect_admin_to_primary(&self, shard: &Shard) -> Result<Connection> {
        self.connect_admin(shard, &self.primary_address(shard).await?).await
    }

    /// A tool's connection to one of a shard's Sentinels.
    pub async fn connect_to_sentinel(&self, shard: &Shard, address: &Address) -> Result<Connection> {
        sentinel::connect(&self.dialer, shard, address, patience(shard)).await
    }
}

/// Names the change that a moving topology describes, whatever the addresses and key rules.
pub(crate) fn migration_id(topology: &Topology) -> Option<String> {
    topology.previous().map(|previous| crate::topology::digest(&(previous, topology.placement())))
}

/// How long housekeeping waits for a shard.
pub(crate) fn patience(shard: &Shard) -> Duration {
    shard.settings().timeout.unwrap_or(HOUSEKEEPING_TIMEOUT)
}

/// Runs futures a bounded number at a time, so that a thousand shards do not exhaust the file descriptors.
pub(crate) async fn concurrently<F: Future>(futures: impl IntoIterator<Item = F>) -> Vec<F::Output> {
    const AT_ONCE: usize = 64;
    let turns = tokio::sync::Semaphore::new(AT_ONCE);
    let take_turn = async |future: F| {
        let _turn = turns.acquire().await;
        future.await
    };
    let mut all = Vec::new();
    for future in futures {
        all.push(take_turn(future));
    }
    futures_util::future::join_all(all).await
}

/// Like [`concurrently`], for futures that can fail. All run to their end, and then the first error is given.
pub(crate) async fn try_concurrently<T, F: Future<Output = Result<T>>>(
    futures: impl IntoIterator<Item = F>,
) -> Result<Vec<T>> {
    concurrently(futures).await.into_iter().collect()
}
