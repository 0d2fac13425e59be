//! One shard's servers during one attempt. The connections are never made again, so while they work nothing has restarted.

use crate::native::admin::room::Memory;
use crate::native::admin::writer::LockedPrimary;
use crate::native::guard::record::FENCE_KEY;
use crate::native::net::{Connection, Network, try_concurrently};
use crate::native::resp::write::Commands;
use crate::native::{Error, Result};
use crate::topology::Address;
use std::time::Duration;
use tokio::sync::Mutex as AsyncMutex;

/// Often enough that no server's idle `timeout` closes a connection.
const PING_INTERVAL: Duration = Duration::from_millis(300);

pub(super) struct Server {
    primary: LockedPrimary,
    pub replicas: Vec<Connection>,
    /// Those that the Sentinels find down.
    absent_replicas: Vec<Address>,
    /// How much may be sent to it before its memory is looked at again.
    allowance: AsyncMutex<u64>,
}

impl std::ops::Deref for Server {
    type Target = LockedPrimary;

    fn deref(&self) -> &LockedPrimary {
        &self.primary
    }
}

impl Server {
    /// Connects to the replicas too, if it `needs_replicas`.
    pub async fn open(network: &Network, primary: LockedPrimary, needs_replicas: bool) -> Result<Self> {
        let mut replicas = if needs_replicas { network.all_replicas(&primary.shard).await? } else { Vec::new() };
        replicas.retain(|(replica, _)| *replica != primary.address);
        let absent_replicas = replicas.extract_if(.., |(_, is_up)| !*is_up).map(|(replica, _)| replica).collect();
        let connect = replicas.iter().map(|(replica, _)| network.connect_for_long_work(&primary.shard, replica));
        Ok(Self { replicas: try_concurrently(connect).await?, primary, absent_replicas, allowance: 0.into() })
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
        match self.reader.info("stats").await?.number("evicted_keys").saturating_sub(self.info.number("evicted_keys")) {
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
                let writers = self.writer_connections.iter().map(|connection| &**connection);
                for connection in [&self.reader].into_iter().chain(&self.replicas).chain(writers).collect::<Vec<_>>() {
                    // Reading the token keeps a server that evicts from taking it for unused.
                    if let Err(error) = connection.exchange(Commands::of(&[b"GET", FENCE_KEY])).await {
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
