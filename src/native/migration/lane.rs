//! The migrator's connections for moving keys out of one shard, a batch at a time.

use super::check::BIG_KEY_BYTES;
use super::pinned;
use super::room::Memory;
use crate::native::admin::connect_for_long_work;
use crate::native::admin::scan::sizes;
use crate::native::admin::shapes::show_key;
use crate::native::guard::Guard;
use crate::native::handoff::{End, hand_off};
use crate::native::net::{Connection, Deployment};
use crate::native::{Error, Result};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A target's memory is read again after this much has gone to it, or after this part of its room, since other lanes are
/// filling it too.
const MEMORY_CHECK_BYTES: u64 = 8 * 1024 * 1024;
const MEMORY_CHECK_PARTS: u64 = 16;

/// A change of modulo gives each shard every other as a target, which must not use up the file descriptors.
const MAX_PORTS: usize = 32;

/// Keys that go to one target.
pub(super) struct Batch {
    pub target: usize,
    pub is_pinned: bool,
    pub keys: Vec<Vec<u8>>,
}

pub(super) struct Lane<'a> {
    deployment: &'a Arc<Deployment>,
    source: usize,
    /// For each target, the memory that all lanes' handoffs in flight may take there.
    in_flight: &'a [AtomicU64],
    ports: BTreeMap<usize, Port>,
}

/// A connection, and what is known of its server.
struct Port {
    connection: Connection,
    guard: Guard,
    unchecked_room: u64,
}

impl<'a> Lane<'a> {
    pub fn new(deployment: &'a Arc<Deployment>, source: usize, in_flight: &'a [AtomicU64]) -> Self {
        Self { deployment, source, in_flight, ports: BTreeMap::new() }
    }

    /// Moves the keys in handoffs of bounded size, so that a big key goes alone and memory stays flat. They are measured
    /// unless `size_of_each` bounds them. Gives how many this call moved.
    pub async fn carry(&mut self, batch: &Batch, size_of_each: Option<u64>) -> Result<u64> {
        let (source, mut target) = (self.take_port(self.source).await?, self.take_port(batch.target).await?);
        let sizes = match size_of_each.filter(|_| !batch.is_pinned) {
            Some(bytes) => vec![bytes; batch.keys.len()],
            None => sizes(&source.connection, &batch.keys).await?,
        };
        for key in batch.keys.iter().filter(|_| batch.is_pinned) {
            pinned::require_no_clash(&source.connection, &target.connection, key, target.guard.shard().name()).await?;
        }
        let (mut sized, mut moved) = (batch.keys.iter().zip(sizes).peekable(), 0);
        while sized.peek().is_some() {
            let (mut keys, mut bytes) = (Vec::new(), 0);
            while let Some((key, size)) = sized.next_if(|(_, size)| keys.is_empty() || bytes + size <= BIG_KEY_BYTES) {
                keys.push(key.as_slice());
                bytes += size;
            }
            // The target holds the payload and the key made from it at the same time.
            let (claim, in_flight) = (2 * bytes, &self.in_flight[batch.target]);
            target.reserve(claim + in_flight.fetch_add(claim, Relaxed)).await?;
            moved += hand_off(source.end(), target.end(), &keys).await.map_err(|error| match keys[..] {
                [key] if bytes >= BIG_KEY_BYTES => Error::Unavailable(format!(
                    "the big key {} did not move: {}",
                    show_key(key),
                    error.before_sending()
                )),
                _ => error,
            })? as u64;
            in_flight.fetch_sub(claim, Relaxed);
        }
        if self.ports.len() >= MAX_PORTS {
            self.ports.pop_last();
        }
        self.ports.extend([(self.source, source), (batch.target, target)]);
        Ok(moved)
    }

    /// A server may have closed a connection that was long idle.
    async fn take_port(&mut self, shard: usize) -> Result<Port> {
        if let Some(port) = self.ports.remove(&shard).filter(|port| !port.connection.is_closed()) {
            return Ok(port);
        }
        let connection = connect_for_long_work(self.deployment, self.deployment.shard(shard)).await?;
        Ok(Port { connection, guard: Guard::new(self.deployment, shard), unchecked_room: 0 })
    }
}

impl Port {
    fn end(&self) -> End<'_> {
        End { connection: &self.connection, guard: &self.guard }
    }

    async fn reserve(&mut self, bytes: u64) -> Result<()> {
        if bytes > self.unchecked_room {
            let memory = Memory::of(&self.connection).await?;
            if let Some(shortage) = memory.shortage(self.guard.shard().name(), bytes) {
                return Err(Error::Refused(shortage));
            }
            self.unchecked_room = (memory.room() / MEMORY_CHECK_PARTS).min(MEMORY_CHECK_BYTES);
        }
        self.unchecked_room = self.unchecked_room.saturating_sub(bytes);
        Ok(())
    }
}
