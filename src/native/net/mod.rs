//! Finding and reaching a shard's servers. Nothing here knows what the data means.

mod allowance;
mod connection;
pub(crate) mod dial;
mod driver;
mod inbox;
mod info;
mod login;
pub(crate) mod outbox;
mod queue;
mod sentinel;

#[cfg(feature = "proxy")]
pub(crate) use allowance::{Allowance, Charge};
pub(crate) use connection::{Connection, convert, parse};
pub use dial::Resolver;
pub(crate) use inbox::{Overflow, Replies};
pub(crate) use info::Info;
pub(crate) use queue::Timeout;

use crate::Shard;
use crate::native::Result;
use crate::native::resp::Protocol;
use crate::topology::{Address, Servers};
use dial::Dialer;
use login::Login;
use parking_lot::Mutex;
use sentinel::{Election, Sentinels};
use std::sync::Arc;
use std::time::Duration;

/// What the operator's tools call their connections. They touch no id's keys behind a migration's back.
pub(crate) const ADMIN_NAME: &str = "shardwise-admin";

/// How often a failover is looked for. What is written to a deposed primary meanwhile is lost.
pub(crate) const FAILOVER_INTERVAL: Duration = Duration::from_millis(100);

/// One step of a tool's work can meet a huge key, so it gets longer than a client's command.
const LONG_WORK_TIMEOUT: Duration = Duration::from_secs(60);

/// The means to find and reach servers.
#[derive(Default)]
pub(crate) struct Network {
    dialer: Dialer,
    sentinels: Mutex<Vec<(Servers, Arc<Sentinels>)>>,
}

impl Network {
    pub fn new(resolver: Option<Resolver>) -> Self {
        Self { dialer: Dialer::new(resolver), sentinels: Mutex::default() }
    }

    /// Finds a missing secret or an unusable certificate without contacting any server.
    pub fn check_settings(&self, shards: &[Shard]) -> Result<()> {
        shards.iter().try_for_each(|shard| self.dialer.check(shard))
    }

    pub async fn primary_address(&self, shard: &Shard) -> Result<Address> {
        match shard.servers() {
            Servers::Fixed { primary, .. } => Ok(primary.clone()),
            Servers::Sentinel { .. } => Ok(self.sentinels_of(shard).elect(&self.dialer, shard).await?.primary),
        }
    }

    /// Fails unless a majority of the shard's Sentinels, if it has any, name this server as its primary.
    pub async fn require_majority(&self, shard: &Shard, address: &Address) -> Result<()> {
        if !shard.has_sentinels() {
            return Ok(());
        }
        let Election { primary, has_majority } = self.sentinels_of(shard).elect(&self.dialer, shard).await?;
        (has_majority && primary == *address).then_some(()).ok_or_else(|| {
            crate::native::Error::Unavailable(format!(
                "no majority of the Sentinels of shard {} names {address} as its primary; start those that are down",
                shard.name()
            ))
        })
    }

    /// The replicas, but for those that the Sentinels find down.
    pub async fn replica_addresses(&self, shard: &Shard) -> Result<Vec<Address>> {
        Ok(self
            .all_replicas(shard)
            .await?
            .into_iter()
            .filter_map(|(address, is_up)| is_up.then_some(address))
            .collect())
    }

    /// Each replica, and whether it is thought to be up.
    pub async fn all_replicas(&self, shard: &Shard) -> Result<Vec<(Address, bool)>> {
        match shard.servers() {
            Servers::Fixed { replicas, .. } => Ok(replicas.iter().map(|address| (address.clone(), true)).collect()),
            Servers::Sentinel { .. } => self.sentinels_of(shard).replicas(&self.dialer, shard).await,
        }
    }

    /// Has a shard's Sentinels promote one of its replicas.
    pub async fn fail_over(&self, shard: &Shard) -> Result<()> {
        self.sentinels_of(shard).fail_over(&self.dialer, shard).await
    }

    /// Ends when a majority of the shard's Sentinels name another primary, and never for a shard without any.
    pub async fn failover(&self, shard: &Shard, from: &Address) -> Address {
        if !shard.has_sentinels() {
            return std::future::pending().await;
        }
        loop {
            tokio::time::sleep(FAILOVER_INTERVAL).await;
            // Silent Sentinels are no reason to leave a primary that answers.
            if let Ok(Election { primary, has_majority: true }) =
                self.sentinels_of(shard).elect(&self.dialer, shard).await
                && primary != *from
            {
                return primary;
            }
        }
    }

    pub async fn connect(
        &self,
        shard: &Shard,
        address: &Address,
        name: &str,
        protocol: Protocol,
    ) -> Result<Connection> {
        self.connect_within(shard, address, name, protocol, housekeeping_timeout(shard)).await
    }

    pub async fn connect_within(
        &self,
        shard: &Shard,
        address: &Address,
        name: &str,
        protocol: Protocol,
        timeout: Duration,
    ) -> Result<Connection> {
        Login { shard, address, name, protocol, is_sentinel: false, timeout }.open(&self.dialer).await
    }

    /// Like [`connect_admin`](Self::connect_admin), with no `SELECT`, which a server refuses while it runs a long script.
    pub async fn connect_to_busy_server(
        &self,
        shard: &Shard,
        address: &Address,
        protocol: Protocol,
    ) -> Result<Connection> {
        self.connect(&shard.in_database(0), address, ADMIN_NAME, protocol).await
    }

    /// A tool's connection to one of a shard's servers.
    pub async fn connect_admin(&self, shard: &Shard, address: &Address) -> Result<Connection> {
        self.connect(shard, address, ADMIN_NAME, Protocol::Resp2).await
    }

    /// Like [`connect_admin`](Self::connect_admin), for work on keys.
    pub async fn connect_for_long_work(&self, shard: &Shard, address: &Address) -> Result<Connection> {
        let mut connection = self.connect_admin(shard, address).await?;
        connection.timeout = connection.timeout.max(LONG_WORK_TIMEOUT);
        Ok(connection)
    }

    pub async fn connect_to_sentinel(&self, shard: &Shard, address: &Address) -> Result<Connection> {
        sentinel::connect(&self.dialer, shard, address, housekeeping_timeout(shard)).await
    }

    fn sentinels_of(&self, shard: &Shard) -> Arc<Sentinels> {
        let mut known = self.sentinels.lock();
        let position = known.iter().position(|(servers, _)| servers == shard.servers()).unwrap_or_else(|| {
            known.push((shard.servers().clone(), Arc::default()));
            known.len() - 1
        });
        known[position].1.clone()
    }
}

/// How long our own questions wait for a shard, even one whose commands have no deadline or a very short one.
pub(crate) fn housekeeping_timeout(shard: &Shard) -> Duration {
    shard.settings().timeout.map_or(Duration::from_secs(10), |timeout| timeout.max(Duration::from_secs(1)))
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
