//! Scans the shards and hands over every key that has yet to move, until a whole pass finds none.

use super::check::{BIG_KEY_BYTES, Check, misplaced_problem, unmatched_problem};
use super::lane::{Batch, Lane};
use super::{Event, Listener, Migration, Step, pinned};
use crate::Shard;
use crate::native::admin::census::{Census, Standing, Strays};
use crate::native::admin::connect_for_long_work;
use crate::native::admin::scan::{KEYS_PER_PAGE, Scan, count_keys};
use crate::native::handoff::KEYS_PER_HANDOFF;
use crate::native::{Error, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use tokio::sync::mpsc;
use tokio::time::Instant;

const SHARDS_AT_ONCE: usize = 4;
/// Handoffs in flight from one shard. More would only make its clients wait longer.
const LANES: usize = 3;

pub(super) struct Sweep<'a> {
    migration: &'a Migration,
    listener: Listener<'a>,
    census: Option<&'a Census>,
    /// The size of the biggest moving key, if the check found all of them so small that none needs measuring again.
    small_key_bytes: Option<u64>,
    keys_per_handoff: usize,
    moved: AtomicU64,
    in_flight: Vec<AtomicU64>,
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

impl<'a> Sweep<'a> {
    pub fn new(migration: &'a Migration, check: &'a Check, listener: Listener<'a>) -> Self {
        let biggest = check.census.as_ref().and_then(|census| census.biggest.first()).map(|key| key.bytes);
        let small_key_bytes = biggest.filter(|bytes| bytes * KEYS_PER_HANDOFF as u64 <= BIG_KEY_BYTES);
        // Under a rate limit, at least ten handoffs a second keep the load even.
        let per_tenth = migration.options.keys_per_second.map_or(usize::MAX, |rate| rate.get() as usize / 10);
        let keys_per_handoff = per_tenth.clamp(1, KEYS_PER_HANDOFF);
        Self {
            migration,
            listener,
            census: check.census.as_ref(),
            small_key_bytes,
            keys_per_handoff,
            moved: AtomicU64::new(0),
            in_flight: migration.deployment.topology.all_shards().iter().map(|_| AtomicU64::new(0)).collect(),
            next_turn: Mutex::new(Instant::now()),
        }
    }

    pub fn moved(&self) -> u64 {
        self.moved.load(Relaxed)
    }

    pub async fn run(&self, pinned_to: Option<&str>) -> Result<()> {
        let topology = &self.migration.deployment.topology;
        let pinned_to = pinned_to.and_then(|name| topology.shard(name));
        let sources: BTreeSet<usize> = topology.sources_and_targets().into_iter().map(|(source, _)| source).collect();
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
        let (deployment, mut total) = (&self.migration.deployment, 0);
        for &shard in &shards {
            total += match self.known_keys(step, shard) {
                Some(keys) => keys.len() as u64,
                None => count_keys([&deployment.connect_admin_to_primary(deployment.shard(shard)).await?]).await?,
            };
        }
        let pass = Pass { step, pinned_to, total, scanned: 0.into(), found: 0.into(), strays: Mutex::default() };
        stream::iter(shards)
            .map(Ok)
            .try_for_each_concurrent(SHARDS_AT_ONCE, |shard| self.sweep_shard(&pass, shard))
            .await?;
        Ok(pass)
    }

    /// One connection scans while others move what it has found, so that neither server nor migrator waits idle.
    async fn sweep_shard(&self, pass: &Pass<'_>, shard: usize) -> Result<()> {
        let (sender, batches) = mpsc::channel::<Batch>(LANES);
        let batches = &tokio::sync::Mutex::new(batches);
        let lanes = (0..LANES).map(|_| async move {
            let mut lane = Lane::new(&self.migration.deployment, shard, &self.in_flight);
            while let Some(batch) = async { batches.lock().await.recv().await }.await {
                self.wait_for_turn(batch.keys.len()).await;
                self.moved.fetch_add(lane.carry(&batch, self.small_key_bytes).await?, Relaxed);
                self.report(pass);
            }
            Ok(())
        });
        futures_util::try_join!(self.find_batches(pass, shard, sender), futures_util::future::try_join_all(lanes))
            .map(drop)
    }

    async fn find_batches(&self, pass: &Pass<'_>, shard: usize, batches: mpsc::Sender<Batch>) -> Result<()> {
        let deployment = &self.migration.deployment;
        let source = connect_for_long_work(deployment, deployment.shard(shard)).await?;
        let send = async |((target, is_pinned), keys)| _ = batches.send(Batch { target, is_pinned, keys }).await;
        let mut waiting: BTreeMap<(usize, bool), Vec<Vec<u8>>> = BTreeMap::new();
        let mut scan = Scan::all();
        let mut known = self.known_keys(pass.step, shard);
        while let Some(page) = match &mut known {
            Some(keys) => {
                Some(keys.take(KEYS_PER_PAGE).map(<[u8]>::to_vec).collect::<Vec<_>>()).filter(|page| !page.is_empty())
            }
            None => scan.next_page(&source).await?,
        } {
            pass.scanned.fetch_add(page.len() as u64, Relaxed);
            for key in page {
                let Some(destination) = self.destination(pass, shard, &key)? else { continue };
                pass.found.fetch_add(1, Relaxed);
                let keys = waiting.entry(destination).or_default();
                keys.push(key);
                if keys.len() == self.keys_per_handoff {
                    send((destination, std::mem::take(keys))).await;
                }
            }
            self.report(pass);
        }
        for rest in waiting.into_iter().filter(|(_, keys)| !keys.is_empty()) {
            send(rest).await;
        }
        Ok(())
    }

    /// The first pass need not scan again for what the check has just found. Verifying finds any key made since.
    fn known_keys(&self, step: Step, shard: usize) -> Option<impl ExactSizeIterator<Item = &'a [u8]> + use<'a>> {
        self.census.filter(|_| step == Step::Moving)?.leaving.of(shard)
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
