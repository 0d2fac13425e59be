//! The migrator's connections for moving keys out of one shard, a batch at a time.

use super::check::BIG_KEY_BYTES;
use super::pinned;
use super::room::Memory;
use crate::native::admin::connect_for_long_work;
use crate::native::admin::scan::sizes;
use crate::native::guard::Guard;
use crate::native::handoff::{End, hand_off};
use crate::native::net::{Connection, Deployment};
use crate::native::{Error, Result};
use std::collections::BTreeMap;
use std::sync::Arc;

/// A target's memory is read again after this much has gone to it, or after this part of its room, since other lanes are
/// filling it too.
const MEMORY_CHECK_BYTES: u64 = 1024 * 1024;
const MEMORY_CHECK_PARTS: u64 = 16;

/// Keys that go to one target.
pub(super) struct Batch {
    pub target: usize,
    pub is_pinned: bool,
    pub keys: Vec<Vec<u8>>,
}

pub(super) struct Lane<'a> {
    deployment: &'a Arc<Deployment>,
    source: usize,
    ports: BTreeMap<usize, Port>,
}

/// A connection, and what is known of its server.
struct Port {
    connection: Connection,
    guard: Guard,
    unchecked_room: u64,
}

impl<'a> Lane<'a> {
    pub fn new(deployment: &'a Arc<Deployment>, source: usize) -> Self {
        Self { deployment, source, ports: BTreeMap::new() }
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
            target.reserve(bytes).await?;
            moved += hand_off(source.end(), target.end(), &keys).await? as u64;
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
