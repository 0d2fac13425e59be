//! One shard's servers during one attempt. The connections are never made again, so while they work nothing has restarted.

use super::fence::{FENCE_KEY, Fenced, may_mark, transaction};
use crate::Shard;
use crate::native::admin::room::Memory;
use crate::native::guard::deployment::Deployment;
use crate::native::guard::record::{FAILOVER_LEASE, LEASE, LEASE_KEY, Own, RECORD_KEY, Record};
use crate::native::guard::store;
use crate::native::net::{Connection, Network, try_concurrently};
use crate::native::resp::write::Commands;
use crate::native::{Error, Result};
use crate::topology::Address;
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{Mutex as AsyncMutex, MutexGuard};

/// Often enough that no server's idle `timeout` closes a connection.
const PING_INTERVAL: Duration = Duration::from_millis(300);

pub(super) struct Server {
    pub shard: Shard,
    pub address: Address,
    pub reader: Connection,
    pub replicas: Vec<Connection>,
    /// Those that the Sentinels find down.
    absent_replicas: Vec<Address>,
    /// Two, so that one transaction travels while the other runs.
    writers: [AsyncMutex<Fenced>; 2],
    written_on: [Arc<Connection>; 2],
    /// What its record says of it, and the head of that record.
    record: Mutex<(Own, Vec<u8>)>,
    /// How much may be sent to it before its memory is looked at again.
    allowance: AsyncMutex<u64>,
    evicted_at_start: u64,
}

impl Server {
    /// Takes charge of a primary. Unless it `may_displace` another migrator, it fails if one has taken over since this
    /// `run` began. Whatever an earlier attempt might still decide is void afterwards.
    pub async fn open(
        network: &Network,
        shard: Shard,
        address: Address,
        token: &str,
        run: &str,
        may_displace: bool,
    ) -> Result<Self> {
        let connect = || network.connect_for_long_work(&shard, &address);
        let (reader, first, second) = futures_util::try_join!(connect(), connect(), connect())?;
        let holder: Option<String> = reader.query(&redis::Cmd::get(FENCE_KEY)).await?;
        // A token that has come with a snapshot is from a migrator of long ago.
        let info = reader.info("default").await?;
        let (process, evicted_at_start) = (info.run(), info.number("evicted_keys"));
        let token = &format!("{token}:{process}");
        if holder.is_some_and(|holder| !holder.starts_with(run) && holder.ends_with(process) && !may_displace) {
            return Err(Error::Refused("another `shardwise migrate` has taken over, and goes on from here".to_owned()));
        }
        if reader.query::<i64>(&redis::Cmd::pttl(LEASE_KEY)).await? > LEASE.as_millis() as i64 {
            let (name, seconds) = (shard.name(), FAILOVER_LEASE.as_secs());
            return Err(Error::Unavailable(format!(
                "the Sentinels of shard {name} are failing over, which ends within {seconds} s"
            )));
        }
        reader.query::<()>(&redis::Cmd::set(FENCE_KEY, token)).await?;
        reader.query::<()>(&redis::Cmd::del(LEASE_KEY)).await?;
        let mut replicas = network.all_replicas(&shard).await?;
        replicas.retain(|(replica, _)| *replica != address);
        let absent_replicas = replicas.extract_if(.., |(_, is_up)| !*is_up).map(|(replica, _)| replica).collect();
        let replicas =
            try_concurrently(replicas.iter().map(|(replica, _)| network.connect_for_long_work(&shard, replica)))
                .await?;
        let (may_mark, written_on) = (may_mark(&first).await?, [first, second].map(Arc::new));
        let writers = written_on.clone().map(|connection| AsyncMutex::new(Fenced::new(connection, token, may_mark)));
        Ok(Self {
            shard,
            address,
            reader,
            replicas,
            absent_replicas,
            writers,
            written_on,
            record: Mutex::default(),
            allowance: 0.into(),
            evicted_at_start,
        })
    }

    pub fn name(&self) -> &str {
        self.shard.name()
    }

    pub async fn writer(&self) -> MutexGuard<'_, Fenced> {
        tokio::select! {
            biased;
            writer = self.writers[0].lock() => writer,
            writer = self.writers[1].lock() => writer,
        }
    }

    pub fn own(&self) -> Own {
        self.record.lock().0.clone()
    }

    pub fn record_head(&self) -> Vec<u8> {
        self.record.lock().1.clone()
    }

    pub fn set_record(&self, own: Own, head: Vec<u8>) {
        *self.record.lock() = (own, head);
    }

    /// The next record that is written no longer tells of a loss.
    pub fn accept_loss(&self) {
        self.record.lock().0.loss = None;
    }

    /// Writes the record with a change, in a transaction that may hold more. It gives the new revision.
    pub async fn write_record(
        &self,
        deployment: &Deployment,
        mut commands: Commands,
        change: impl FnOnce(&mut Own),
    ) -> Result<String> {
        let (record, bytes) = self.draft(deployment, change);
        commands.add(&[b"SET", RECORD_KEY.as_bytes(), &bytes]);
        self.writer().await.run(commands).await?;
        *self.record.lock() = (record.own, store::head_of(&bytes));
        Ok(record.revision)
    }

    /// Writes the record with a change, and ends the lease, if that still lives. It says whether it did.
    pub async fn decide(&self, deployment: &Deployment, lease: &str, change: impl FnOnce(&mut Own)) -> Result<bool> {
        let ((record, bytes), mut commands) = (self.draft(deployment, change), transaction());
        commands.add(&[b"MSET", RECORD_KEY.as_bytes(), &bytes, store::SPARE_KEY.as_bytes(), &bytes]);
        commands.add(&[b"DEL", LEASE_KEY.as_bytes()]);
        let is_decided = self.writer().await.run_while(LEASE_KEY.as_bytes(), lease.as_bytes(), commands).await?;
        if is_decided {
            *self.record.lock() = (record.own, store::head_of(&bytes));
        }
        Ok(is_decided)
    }

    fn draft(&self, deployment: &Deployment, change: impl FnOnce(&mut Own)) -> (Record, Vec<u8>) {
        let mut own = self.own();
        change(&mut own);
        let record = Record::new(own, deployment.clone());
        let bytes = record.encode();
        (record, bytes)
    }

    /// A flush, a swap of databases or an eviction takes the record with it.
    pub async fn require_same_record(&self) -> Result<()> {
        let head = store::read_head(&self.reader).await?;
        let is_same = head == self.record.lock().1;
        is_same
            .then_some(())
            .ok_or_else(|| Error::Unavailable(format!("the record on {} has been lost or changed", self.reader.server)))
    }

    /// A replica that is down could return without the keys that have come meanwhile, and be promoted.
    pub fn require_every_replica(&self) -> Result<()> {
        self.absent_replicas.first().map_or(Ok(()), |replica| {
            Err(Error::Unavailable(format!(
                "the replica of shard {} at {replica} is down; start it, or run SENTINEL RESET on each Sentinel to forget it",
                self.name()
            )))
        })
    }

    /// Fails unless it can take keys of this size with room to spare.
    pub async fn make_room(&self, bytes: u64) -> Result<()> {
        const MOST_UNCHECKED_BYTES: u64 = 16 * 1024 * 1024;
        let mut allowance = self.allowance.lock().await;
        if *allowance < bytes {
            let memory = Memory::of(&self.reader, self.shard.settings().database).await?;
            memory.shortage(self.name(), bytes).map_or(Ok(()), |shortage| Err(Error::Refused(shortage)))?;
            *allowance = (memory.room() / 4).min(MOST_UNCHECKED_BYTES);
        }
        *allowance = allowance.saturating_sub(bytes);
        Ok(())
    }

    pub async fn require_no_eviction(&self) -> Result<()> {
        match self.reader.info("stats").await?.number("evicted_keys").saturating_sub(self.evicted_at_start) {
            0 => Ok(()),
            keys => Err(Error::Refused(format!(
                "shard {} has evicted {keys} keys during the copy, which may therefore be incomplete; raise its maxmemory or free some",
                self.name()
            ))),
        }
    }

    /// Ends when a connection is lost or the Sentinels promote another server.
    pub async fn lost(&self, network: &Network) -> Error {
        let pings = async {
            loop {
                tokio::time::sleep(PING_INTERVAL).await;
                let writers = self.written_on.iter().map(|connection| &**connection);
                for connection in [&self.reader].into_iter().chain(&self.replicas).chain(writers).collect::<Vec<_>>() {
                    if let Err(error) = connection.exchange(Commands::of(&[b"PING"])).await {
                        return error;
                    }
                }
            }
        };
        tokio::select! {
            error = pings => error,
            promoted = network.failover(&self.shard, &self.address) => {
                Error::Unavailable(format!("the Sentinels of shard {} have promoted {promoted}", self.name()))
            }
        }
    }
}
