//! The only writer of new layouts. `migrate`, `adopt` and `repair` lock the primaries, and change the records through it.

use super::durability::save_change;
use super::lock::{LockedConnection, may_mark, transaction};
use crate::Shard;
use crate::native::guard::deployment::Deployment;
use crate::native::guard::discovery::NodeStatus;
use crate::native::guard::layout::{Layout, random_id};
use crate::native::guard::record::{FAILOVER_LEASE, FENCE_KEY, LEASE, LEASE_KEY, Own, RECORD_KEY, Record};
use crate::native::guard::store::{self, Found};
use crate::native::guard::verdict::is_trusted;
use crate::native::net::{Connection, Info, Network, concurrently, try_concurrently};
use crate::native::resp::write::Commands;
use crate::native::{Error, Result};
use crate::topology::Address;
use parking_lot::Mutex;
use std::sync::Arc;
use tokio::sync::{Mutex as AsyncMutex, MutexGuard};

/// A primary to lock.
#[derive(Clone)]
pub(crate) struct Target {
    pub shard: Shard,
    pub address: Address,
    /// What its record is to say of it.
    pub own: Own,
    /// The probe that `own` was worked out from. A server that joins has none.
    pub status: Option<NodeStatus>,
}

/// Who takes the lock.
pub(crate) struct Owner {
    pub id: String,
    /// A command takes the lock from any other at first. After that, another's token means that it has been displaced.
    pub may_displace: bool,
}

impl Owner {
    pub fn new() -> Self {
        Self { id: random_id(), may_displace: true }
    }
}

/// A primary that has this command's token. Its connections are never made again, so while they work it has not restarted.
pub(crate) struct LockedPrimary {
    pub shard: Shard,
    pub address: Address,
    pub reader: Connection,
    /// As it was when it was locked.
    pub info: Info,
    /// Two, so that one transaction travels while the other runs.
    writers: [AsyncMutex<LockedConnection>; 2],
    pub writer_connections: [Arc<Connection>; 2],
    /// What its record is to say of it, and what is stored.
    record: Mutex<(Own, Found)>,
}

/// Locks primaries that follow the layout `live`, if any. Whatever an earlier command might still write is void afterwards.
///
/// Every token is set before any is read back, so of two commands that share a server at most one gets them all.
pub(crate) async fn lock(
    network: &Network,
    live: Option<&Layout>,
    targets: Vec<Result<Target>>,
    owner: &Owner,
) -> Vec<Result<LockedPrimary>> {
    let token = &format!("{}:{}", owner.id, random_id());
    let take = |target: Result<Target>| async move {
        let target = target?;
        Ok((LockedPrimary::take(network, &target, owner, token).await?, target.status))
    };
    let confirm = |taken: Result<(LockedPrimary, Option<NodeStatus>)>| async move {
        let (primary, status) = taken?;
        primary.confirm(live, status.as_ref()).await.map(|()| primary)
    };
    let taken = concurrently(Vec::from_iter(targets.into_iter().map(take))).await;
    concurrently(Vec::from_iter(taken.into_iter().map(confirm))).await
}

/// Like [`lock`], for a command that needs every target and makes one attempt.
pub(crate) async fn lock_all(
    network: &Network,
    live: Option<&Layout>,
    targets: Vec<Target>,
) -> Result<Vec<LockedPrimary>> {
    let locked = lock(network, live, targets.into_iter().map(Ok).collect(), &Owner::new()).await;
    locked.into_iter().collect::<Result<_>>().map_err(|error| match error {
        Error::Unavailable(cause) => Error::Unavailable(format!("{cause}; run the command again")),
        other => other,
    })
}

/// Writes a layout on locked primaries. `change` may alter what each says of itself.
pub(crate) async fn commit(
    primaries: &[LockedPrimary],
    deployment: &Deployment,
    change: impl Fn(&mut Own) + Sync,
) -> Result<()> {
    let writes = primaries.iter().map(|primary| primary.write_record(deployment, transaction(), &change));
    try_concurrently(Vec::from_iter(writes)).await.map(drop)
}

/// Gives the lock up, and has the primaries save, so that a crash does not undo the change.
///
/// The tokens stay while a migration is under way, since they tell a lost record from a flush.
pub(crate) async fn release(primaries: &[LockedPrimary], layout: &Layout) -> Result<()> {
    let releases = primaries.iter().map(|primary| async move {
        if layout.migration.is_none() {
            let mut commands = transaction();
            commands.add(&[b"DEL", FENCE_KEY]);
            primary.writer().await.run(commands).await?;
        }
        save_change(&primary.reader, &layout.rules).await
    });
    try_concurrently(Vec::from_iter(releases)).await.map(drop)
}

impl LockedPrimary {
    async fn take(network: &Network, target: &Target, owner: &Owner, token: &str) -> Result<Self> {
        let Target { shard, address, own, .. } = target;
        network.require_majority(shard, address).await?;
        let connect = || network.connect_for_long_work(shard, address);
        let (reader, first, second) = futures_util::try_join!(connect(), connect(), connect())?;
        let holder: Option<String> = reader.query(&redis::Cmd::get(FENCE_KEY)).await?;
        // A token that has come with a snapshot is from a command of long ago.
        let info = store::read_info(&reader, "default").await?;
        let token = &format!("{token}:{}", info.run());
        if holder.is_some_and(|holder| !holder.starts_with(&owner.id) && holder.ends_with(info.run()))
            && !owner.may_displace
        {
            return Err(Error::Refused("another `shardwise` command has taken over, and goes on from here".to_owned()));
        }
        if reader.query::<i64>(&redis::Cmd::pttl(LEASE_KEY)).await? > LEASE.as_millis() as i64 {
            let (name, seconds) = (shard.name(), FAILOVER_LEASE.as_secs());
            return Err(Error::Unavailable(format!(
                "the Sentinels of shard {name} are failing over, which ends within {seconds} s"
            )));
        }
        reader.query::<()>(&redis::Cmd::set(FENCE_KEY, token)).await?;
        reader.query::<()>(&redis::Cmd::del(LEASE_KEY)).await?;
        let (may_mark, writer_connections) = (may_mark(&first).await?, [first, second].map(Arc::new));
        let writers = writer_connections.clone().map(|it| AsyncMutex::new(LockedConnection::new(it, token, may_mark)));
        let record = Mutex::new((own.clone(), Found::default()));
        Ok(Self { shard: shard.clone(), address: address.clone(), reader, info, writers, writer_connections, record })
    }

    /// Only now that no other command can write the record is it final.
    async fn confirm(&self, live: Option<&Layout>, probed: Option<&NodeStatus>) -> Result<()> {
        self.writer().await.arm().await?;
        let (found, run) = (store::read(&self.reader).await?, self.info.run());
        let is_current = |record: &&Record| {
            live.is_some_and(|live| is_trusted(record, run, live, self.name()) && !record.deployment.supersedes(live))
        };
        let own = match probed {
            _ if self.info.is_replica() => None,
            None => Some(Own { run: run.to_owned(), ..self.own() }),
            Some(probed) if probed.run() == run && probed.found.head == found.head => Some(self.own()),
            Some(_) => found.record.as_ref().filter(is_current).map(|it| Own { run: run.to_owned(), ..it.own.clone() }),
        };
        let changed = || Error::Unavailable(format!("the record on {} has just changed", self.reader.server));
        *self.record.lock() = (own.ok_or_else(changed)?, found);
        Ok(())
    }

    pub fn name(&self) -> &str {
        self.shard.name()
    }

    pub async fn writer(&self) -> MutexGuard<'_, LockedConnection> {
        tokio::select! {
            biased;
            writer = self.writers[0].lock() => writer,
            writer = self.writers[1].lock() => writer,
        }
    }

    pub fn own(&self) -> Own {
        self.record.lock().0.clone()
    }

    /// The record as it was last read or written here.
    pub fn stored(&self) -> Found {
        self.record.lock().1.clone()
    }

    /// The next record that is written no longer tells of a loss.
    pub fn accept_loss(&self) {
        self.record.lock().0.loss = None;
    }

    /// Writes the record with a change, in a transaction that may hold more. It gives the new revision.
    pub async fn write_record(
        &self,
        deployment: &Deployment,
        commands: Commands,
        change: impl FnOnce(&mut Own),
    ) -> Result<String> {
        let record = self.draft(deployment, change);
        while !self.swap(&record, commands.clone(), None).await? {}
        Ok(record.revision)
    }

    /// Writes the record with a change, and ends the lease, if that still lives. Returns whether it did.
    pub async fn decide(&self, deployment: &Deployment, lease: &str, change: impl FnOnce(&mut Own)) -> Result<bool> {
        self.swap(&self.draft(deployment, change), transaction(), Some(lease)).await
    }

    fn draft(&self, deployment: &Deployment, change: impl FnOnce(&mut Own)) -> Record {
        let mut own = self.own();
        change(&mut own);
        Record::new(own, deployment.clone())
    }

    /// Returns whether the transaction committed.
    async fn swap(&self, record: &Record, mut commands: Commands, lease: Option<&str>) -> Result<bool> {
        let (key, bytes, mut writer) = (RECORD_KEY.as_bytes(), record.encode(), self.writer().await);
        let heads = writer.watch(&Vec::from_iter([key].into_iter().chain(lease.map(|_| LEASE_KEY.as_bytes())))).await?;
        let mut stored = self.stored();
        if lease.is_some_and(|lease| heads[1] != lease.as_bytes() || heads[0] != stored.head) {
            return Ok(false);
        } else if heads[0] != stored.head {
            // A client has put a lost record back, perhaps with a layout that this command does not know of.
            stored = store::read(&self.reader).await?;
        }
        store::check_write(&self.reader, &stored, record)?;
        match lease {
            Some(_) => commands
                .add(&[b"MSET", key, &bytes, store::SPARE_KEY.as_bytes(), &bytes])
                .add(&[b"DEL", LEASE_KEY.as_bytes()]),
            None => commands.add(&[b"SET", key, &bytes]),
        };
        let has_committed = writer.run_watched(commands).await?;
        if has_committed {
            tracing::debug!(server = &*self.reader.server, epoch = record.epoch(), record.revision, "wrote the record");
            *self.record.lock() =
                (record.own.clone(), Found { record: Some(record.clone()), head: store::head_of(&bytes) });
        }
        Ok(has_committed)
    }

    /// A flush, a swap of databases or an eviction takes the record with it.
    pub async fn require_same_record(&self) -> Result<()> {
        let is_same = store::read_head(&self.reader).await? == self.record.lock().1.head;
        let changed = || Error::Unavailable(format!("the record on {} has been lost or changed", self.reader.server));
        is_same.then_some(()).ok_or_else(changed)
    }
}
