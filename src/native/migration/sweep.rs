//! Scans the shards and hands over every key that has yet to move, until a whole pass finds none.

use super::check::{BIG_KEY_BYTES, Check, misplaced_problem, unmatched_problem};
use super::room::Memory;
use super::{Event, Listener, Migration, Step, pinned};
use crate::Shard;
use crate::native::admin::census::{Standing, Strays};
use crate::native::admin::connect_for_long_work;
use crate::native::admin::scan::{Scan, count_keys, sizes};
use crate::native::guard::Guard;
use crate::native::handoff::{End, KEYS_PER_HANDOFF, hand_off};
use crate::native::net::Connection;
use crate::native::{Error, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use tokio::time::Instant;

const SHARDS_AT_ONCE: usize = 4;
/// A target's memory is read again after this much has gone to it.
const MEMORY_CHECK_BYTES: u64 = 1024 * 1024;

pub(super) struct Sweep<'a> {
    migration: &'a Migration,
    listener: Listener<'a>,
    /// The size of the biggest moving key, if the check found all of them so small that none needs measuring again.
    small_key_bytes: Option<u64>,
    keys_per_handoff: usize,
    moved: AtomicU64,
    /// When the rate limit lets the next handoff start.
    next_turn: Mutex<Instant>,
}

/// One scan of some shards.
struct Pass<'a> {
    step: Step,
    pinned_to: Option<&'a Shard>,
    total: u64,
    scanned: AtomicU64,
    /// Keys that were still on their source, whoever then moved them.
    found: AtomicU64,
    strays: Mutex<Strays>,
}

/// A connection for handoffs, and what is known of its server.
struct Port {
    connection: Connection,
    guard: Guard,
    unchecked_room: u64,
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
            self.unchecked_room = (memory.room() / SHARDS_AT_ONCE as u64).min(MEMORY_CHECK_BYTES);
        }
        self.unchecked_room = self.unchecked_room.saturating_sub(bytes);
        Ok(())
    }
}

impl<'a> Sweep<'a> {
    pub fn new(migration: &'a Migration, check: &Check, listener: Listener<'a>) -> Self {
        let biggest = check.census.as_ref().and_then(|census| census.biggest.first()).map(|key| key.bytes);
        let small_key_bytes = biggest.filter(|bytes| bytes * KEYS_PER_HANDOFF as u64 <= BIG_KEY_BYTES);
        // Under a rate limit, at least ten handoffs a second keep the load even.
        let per_tenth = migration.options.keys_per_second.map_or(usize::MAX, |rate| rate.get() as usize / 10);
        let keys_per_handoff = per_tenth.clamp(1, KEYS_PER_HANDOFF);
        Self {
            migration,
            listener,
            small_key_bytes,
            keys_per_handoff,
            moved: AtomicU64::new(0),
            next_turn: Mutex::new(Instant::now()),
        }
    }

    pub fn moved(&self) -> u64 {
        self.moved.load(Relaxed)
    }

    pub async fn run(&self, pinned_to: Option<&str>) -> Result<()> {
        let topology = &self.migration.deployment.topology;
        let pinned_to = pinned_to.and_then(|name| topology.shard(name));
        let sources: BTreeSet<usize> = topology.transfers().into_iter().map(|(source, _)| source).collect();
        self.pass(Step::Moving, sources, pinned_to).await?;
        loop {
            let pass = self.pass(Step::Verifying, (0..topology.all_shards().len()).collect(), pinned_to).await?;
            let strays = pass.strays.into_inner().expect("no holder panics");
            if let Some(problem) =
                unmatched_problem(&strays.unmatched.finish()).or(misplaced_problem(&strays.misplaced.finish()))
            {
                return Err(Error::Refused(problem));
            }
            if pass.found.into_inner() == 0 {
                return Ok(());
            }
        }
    }

    async fn pass(&self, step: Step, shards: BTreeSet<usize>, pinned_to: Option<&'a Shard>) -> Result<Pass<'a>> {
        let mut total = 0;
        for &shard in &shards {
            total += count_keys([&self.open(shard).await?.connection]).await?;
        }
        let pass = Pass { step, pinned_to, total, scanned: 0.into(), found: 0.into(), strays: Mutex::default() };
        stream::iter(shards)
            .map(Ok)
            .try_for_each_concurrent(SHARDS_AT_ONCE, |shard| self.sweep_shard(&pass, shard))
            .await?;
        Ok(pass)
    }

    async fn open(&self, shard: usize) -> Result<Port> {
        let deployment = &self.migration.deployment;
        let connection = connect_for_long_work(deployment, deployment.shard(shard)).await?;
        Ok(Port { connection, guard: Guard::new(deployment, shard), unchecked_room: 0 })
    }

    async fn sweep_shard(&self, pass: &Pass<'_>, shard: usize) -> Result<()> {
        let source = self.open(shard).await?;
        let mut targets = BTreeMap::new();
        let mut waiting: BTreeMap<usize, Vec<Vec<u8>>> = BTreeMap::new();
        let mut scan = Scan::all();
        while let Some(page) = scan.next_page(&source.connection).await? {
            let scanned = page.len() as u64;
            for key in page {
                let Some((target, is_pinned)) = self.destination(pass, shard, &key)? else { continue };
                pass.found.fetch_add(1, Relaxed);
                if is_pinned {
                    let port = self.port(&mut targets, target).await?;
                    pinned::require_no_clash(&source.connection, &port.connection, &key, port.guard.shard().name())
                        .await?;
                    self.move_keys(&source, port, &[key], None).await?;
                    continue;
                }
                let keys = waiting.entry(target).or_default();
                keys.push(key);
                if keys.len() == self.keys_per_handoff {
                    self.move_keys(&source, self.port(&mut targets, target).await?, keys, self.small_key_bytes).await?;
                    keys.clear();
                    self.report(pass);
                }
            }
            pass.scanned.fetch_add(scanned, Relaxed);
            self.report(pass);
        }
        for (target, keys) in waiting.iter().filter(|(_, keys)| !keys.is_empty()) {
            self.move_keys(&source, self.port(&mut targets, *target).await?, keys, self.small_key_bytes).await?;
        }
        self.report(pass);
        Ok(())
    }

    /// Where a key must go and whether it is pinned, unless it stays.
    fn destination(&self, pass: &Pass<'_>, holder: usize, key: &[u8]) -> Result<Option<(usize, bool)>> {
        let topology = &self.migration.deployment.topology;
        match Standing::of(topology, &topology.rules().owner(key), holder, true) {
            Standing::Leaving(target) => Ok(Some((target, false))),
            Standing::Pinned if holder >= topology.shards().len() => match pass.pinned_to {
                Some(destination) => Ok(Some((destination.index(), true))),
                None => Err(Error::Refused(pinned::needs_destination(topology.all_shards()[holder].name()))),
            },
            Standing::Home | Standing::Pinned => Ok(None),
            stray => {
                pass.strays.lock().expect("no holder panics").note(topology, key, stray, holder, true);
                Ok(None)
            }
        }
    }

    async fn port<'p>(&self, ports: &'p mut BTreeMap<usize, Port>, shard: usize) -> Result<&'p mut Port> {
        if ports.get(&shard).is_none_or(|port| port.connection.is_closed()) {
            ports.insert(shard, self.open(shard).await?);
        }
        Ok(ports.get_mut(&shard).expect("it was just inserted"))
    }

    /// Moves keys in handoffs of bounded size, so that a big key goes alone and memory stays flat.
    async fn move_keys(
        &self,
        source: &Port,
        target: &mut Port,
        keys: &[Vec<u8>],
        size_of_each: Option<u64>,
    ) -> Result<()> {
        self.wait_for_turn(keys.len()).await;
        let sizes = match size_of_each {
            Some(bytes) => vec![bytes; keys.len()],
            None => sizes(&source.connection, keys).await?,
        };
        let mut sized = keys.iter().zip(sizes).peekable();
        while sized.peek().is_some() {
            let (mut batch, mut bytes) = (Vec::new(), 0);
            while let Some((key, size)) = sized.next_if(|(_, size)| batch.is_empty() || bytes + size <= BIG_KEY_BYTES) {
                batch.push(key.as_slice());
                bytes += size;
            }
            target.reserve(bytes).await?;
            self.moved.fetch_add(hand_off(source.end(), target.end(), &batch).await? as u64, Relaxed);
        }
        Ok(())
    }

    async fn wait_for_turn(&self, keys: usize) {
        let Some(rate) = self.migration.options.keys_per_second else { return };
        let turn = {
            let mut next_turn = self.next_turn.lock().expect("no holder panics");
            let turn = Instant::now().max(*next_turn);
            *next_turn = turn + Duration::from_secs(keys as u64) / rate.get();
            turn
        };
        tokio::time::sleep_until(turn).await;
    }

    fn report(&self, pass: &Pass<'_>) {
        (self.listener)(Event::Progress {
            step: pass.step,
            scanned: pass.scanned.load(Relaxed),
            total: pass.total,
            moved: self.moved(),
        });
    }
}
