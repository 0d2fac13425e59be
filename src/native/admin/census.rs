//! What the servers hold, key by key, against what the topology says they should.

use super::Progress;
use super::key_list::KeyLists;
use super::scan::{Scan, count_keys, sizes};
use super::shapes::{KeyShape, Shapes, show_key};
use crate::keys::KeyOwner;
use crate::native::Result;
use crate::native::net::{Connection, try_concurrently};
use crate::{Route, Topology};
use serde::Serialize;
use std::sync::Mutex;

const BIGGEST_KEYS: usize = 10;
const EXAMPLES_PER_RULE: usize = 3;

/// The result of scanning every primary.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Census {
    /// In the order of [`Topology::all_shards`].
    pub shards: Vec<ShardCensus>,
    /// The biggest of the keys that were measured, biggest first.
    pub biggest: Vec<BigKey>,
    /// What each entry of `keys` matched.
    pub rules: Vec<RuleUse>,
    /// Keys that match no rule and are not pinned.
    pub unmatched: Vec<KeyShape>,
    /// Keys on a shard where their id does not belong.
    pub misplaced: Vec<KeyShape>,
    /// The keys that a moving topology takes from each shard.
    #[serde(skip)]
    pub(crate) leaving: KeyLists,
}

/// What one primary holds.
#[derive(Debug, Clone, Default, Serialize)]
pub struct ShardCensus {
    /// The shard's name.
    pub shard: String,
    /// Its keys, not counting the placement record.
    pub keys: u64,
    /// The memory of those that were measured, as Redis estimates it by sampling.
    pub bytes: u64,
    /// Keys that are pinned.
    pub pinned: u64,
    /// Keys that match no rule.
    pub unmatched: u64,
    /// Keys whose id does not belong here.
    pub misplaced: u64,
    /// Keys that a moving topology takes to another shard.
    pub leaving: u64,
    /// The memory of the keys that it brings here.
    pub arriving_bytes: u64,
}

/// A key and its size.
#[derive(Debug, Clone, Serialize)]
pub struct BigKey {
    /// The key, safe to print.
    pub key: String,
    /// The shard that holds it.
    pub shard: String,
    /// Its memory.
    pub bytes: u64,
    #[serde(skip)]
    pub(crate) exact: Vec<u8>,
}

/// What one entry of `keys` matched.
#[derive(Debug, Clone, Serialize)]
pub struct RuleUse {
    /// The rule.
    pub rule: String,
    /// How many keys it matched.
    pub keys: u64,
    /// A few of them, each with the id that it found, for a person to confirm.
    pub examples: Vec<(String, String)>,
}

/// Which keys are measured, since that costs more than finding them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sizing {
    None,
    Leaving,
    Every,
}

/// Where a key stands, given the shard that holds it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Standing {
    Home,
    /// It has yet to go to this shard.
    Leaving(usize),
    Misplaced,
    Pinned,
    Unmatched,
}

impl Standing {
    /// `has_begun` says whether keys may already have reached their targets.
    pub fn of(topology: &Topology, owner: &KeyOwner<'_>, holder: usize, has_begun: bool) -> Self {
        match owner {
            KeyOwner::Id { id, .. } => Self::on(topology.route(id), holder, has_begun),
            KeyOwner::Pinned(_) => Self::Pinned,
            KeyOwner::Unmatched => Self::Unmatched,
        }
    }

    fn on(route: Route<'_>, holder: usize, has_begun: bool) -> Self {
        match route.leaving {
            Some(source) if source.index() == holder => Self::Leaving(route.index),
            Some(_) if !has_begun => Self::Misplaced,
            _ if route.index == holder => Self::Home,
            _ => Self::Misplaced,
        }
    }
}

/// Collects the keys that are not as they should be.
#[derive(Default)]
pub(crate) struct Strays {
    pub unmatched: Shapes,
    pub misplaced: Shapes,
}

impl Strays {
    pub fn note(&mut self, topology: &Topology, key: &[u8], standing: Standing, holder: usize, has_begun: bool) {
        let is_home = |hash| Standing::on(topology.route_hash(hash), holder, has_begun) != Standing::Misplaced;
        match standing {
            Standing::Unmatched => self.unmatched.add(key, is_home),
            Standing::Misplaced => self.misplaced.add(key, is_home),
            _ => {}
        }
    }
}

struct Tally<'a> {
    topology: &'a Topology,
    sizing: Sizing,
    has_begun: bool,
    census: Census,
    strays: Strays,
    scanned: u64,
}

pub(crate) async fn take(
    topology: &Topology,
    primaries: &[Connection],
    sizing: Sizing,
    has_begun: bool,
    progress: Progress<'_>,
) -> Result<Census> {
    let total = count_keys(primaries).await?;
    let census = Census {
        shards: topology
            .all_shards()
            .iter()
            .map(|shard| ShardCensus { shard: shard.name().to_owned(), ..Default::default() })
            .collect(),
        rules: topology
            .rules()
            .keys()
            .iter()
            .map(|rule| RuleUse { rule: rule.as_str().to_owned(), keys: 0, examples: Vec::new() })
            .collect(),
        leaving: KeyLists::new(primaries.len()),
        ..Census::default()
    };
    let tally = Mutex::new(Tally { topology, sizing, has_begun, census, strays: Strays::default(), scanned: 0 });
    let lock = || tally.lock().expect("no holder panics");
    let scans = primaries.iter().enumerate().map(|(holder, primary)| async move {
        let mut scan = Scan::all();
        let mut next = scan.next_page(primary).await?;
        while let Some(page) = next {
            let (to_measure, targets) = lock().count(holder, page);
            let sizes_found;
            (sizes_found, next) = futures_util::try_join!(sizes(primary, &to_measure), scan.next_page(primary))?;
            let mut tally = lock();
            for ((key, target), bytes) in to_measure.iter().zip(targets).zip(sizes_found) {
                tally.weigh(holder, key, target, bytes);
            }
            progress(tally.scanned, total);
        }
        Ok(())
    });
    try_concurrently(scans).await?;
    let Tally { census, strays, .. } = tally.into_inner().expect("no holder panics");
    Ok(Census { unmatched: strays.unmatched.finish(), misplaced: strays.misplaced.finish(), ..census })
}

impl Tally<'_> {
    /// Gives the keys to measure, and where each is going.
    fn count(&mut self, holder: usize, mut page: Vec<Vec<u8>>) -> (Vec<Vec<u8>>, Vec<Option<usize>>) {
        self.scanned += page.len() as u64;
        let mut targets = Vec::new();
        page.retain(|key| {
            let owner = self.topology.rules().owner(key);
            if let KeyOwner::Id { id, rule } = &owner {
                let rule = &mut self.census.rules[*rule];
                rule.keys += 1;
                if rule.examples.len() < EXAMPLES_PER_RULE {
                    rule.examples.push((show_key(key), show_key(id.as_bytes())));
                }
            }
            let standing = Standing::of(self.topology, &owner, holder, self.has_begun);
            self.strays.note(self.topology, key, standing, holder, self.has_begun);
            let target = if let Standing::Leaving(target) = standing { Some(target) } else { None };
            let shard = &mut self.census.shards[holder];
            shard.keys += 1;
            shard.leaving += u64::from(target.is_some());
            shard.pinned += u64::from(standing == Standing::Pinned);
            shard.unmatched += u64::from(standing == Standing::Unmatched);
            shard.misplaced += u64::from(standing == Standing::Misplaced);
            let is_measured = self.sizing == Sizing::Every || self.sizing == Sizing::Leaving && target.is_some();
            targets.extend(is_measured.then_some(target));
            is_measured
        });
        (page, targets)
    }

    fn weigh(&mut self, holder: usize, key: &[u8], target: Option<usize>, bytes: u64) {
        let Census { shards, biggest, leaving, .. } = &mut self.census;
        shards[holder].bytes += bytes;
        if let Some(target) = target {
            shards[target].arriving_bytes += bytes;
            leaving.push(holder, key);
        }
        let rank = biggest.partition_point(|bigger| bigger.bytes >= bytes);
        if rank < BIGGEST_KEYS {
            biggest.insert(
                rank,
                BigKey { key: show_key(key), shard: shards[holder].shard.clone(), bytes, exact: key.to_vec() },
            );
            biggest.truncate(BIGGEST_KEYS);
        }
    }
}
