//! Has every command for a shard wait while its primary changes.
//!
//! The pause is in the record and the lease, so it reaches the new primary by replication and goes on there.

use super::Options;
use super::hold::{HOLD_WAITS_MS, Lease, await_answers, await_ready, renew};
use super::server::Server;
use crate::Shard;
use crate::native::admin::callers::Callers;
use crate::native::admin::lock::transaction;
use crate::native::guard::deployment::Deployment;
use crate::native::guard::record::{FAILOVER_LEASE, LEASE, LEASE_KEY, Own, SUBSCRIBER_WAIT, Stage};
use crate::native::guard::store;
use crate::native::net::Connection;
use crate::native::{Error, Result};
use std::time::{Duration, Instant};
use tokio::time::sleep;

const SUBSCRIBER_INTERVAL: Duration = Duration::from_millis(5);

pub(super) struct Pause<'a> {
    pub lease: Lease<'a>,
    old: &'a Server,
    subscribers: usize,
}

pub(super) fn resume(own: &mut Own) {
    own.handover.stage = Stage::Serving;
}

impl<'a> Pause<'a> {
    /// The `successor` is not known if Sentinels choose it.
    pub async fn begin(
        live: &Deployment,
        old: &'a Server,
        successor: Option<String>,
        options: &Options,
    ) -> Result<Self> {
        let stage = Stage::Switching { successor };
        let ask = || old.write_record(live, transaction(), |own| own.handover.stage = stage.clone());
        for (tries, wait) in (1..).zip(HOLD_WAITS_MS.map(Duration::from_millis)) {
            await_ready(old, &ask().await?, options).await?;
            let (subscribers, lease) = (count_subscribers(&old.reader, &old.shard).await, Lease::take(old).await?);
            let answers =
                async { await_answers(old, &ask().await?, options, wait, tries == HOLD_WAITS_MS.len()).await };
            if lease.during(answers).await? {
                return Ok(Self { lease, old, subscribers });
            }
            lease.give_up().await?;
        }
        unreachable!("the last try disconnects those that have not answered")
    }

    /// Makes it outlast a failover even if the migrator dies, since that cannot be called back.
    pub async fn guarantee(&self) -> Result<()> {
        let is_alive = renew(&self.old.reader, FAILOVER_LEASE).await?;
        is_alive.then_some(()).ok_or_else(|| Error::Unavailable("the hold has lapsed".to_owned()))
    }

    pub async fn has_lapsed(&self) -> bool {
        !matches!(store::read_lease(&self.old.reader).await, Ok(Some(true)))
    }

    /// Lets the commands run on the new primary once the subscribers are there, so that they miss no message.
    pub async fn end_on(self, new: &Connection) -> Result<()> {
        let started = Instant::now();
        while started.elapsed() < SUBSCRIBER_WAIT && count_subscribers(new, &self.old.shard).await < self.subscribers {
            renew(new, LEASE).await?;
            sleep(SUBSCRIBER_INTERVAL).await;
        }
        new.query(&redis::Cmd::del(LEASE_KEY)).await
    }

    /// Lets the commands run on the old primary again.
    pub async fn call_off(self, live: &Deployment) -> Result<()> {
        self.old.write_record(live, transaction(), resume).await?;
        self.lease.give_up().await
    }
}

async fn count_subscribers(server: &Connection, shard: &Shard) -> usize {
    Callers::of(server, shard.settings().database, &[]).await.map_or(0, |callers| callers.subscribers)
}
