//! What the servers hold, key by key, against what the topology says they should.

use super::Progress;
use super::heaviest::{Heaviest, HeavyId};
use super::scan::{SMALL_KEY_BYTES, Scan, count_keys, sizes};
use super::shapes::{KeyShape, Shapes};
use crate::keys::{KeyOwner, KeyRules};
use crate::native::Result;
use crate::native::guard::deployment::{Deployment, Unit};
use crate::native::keys::show_key;
use crate::native::net::{Connection, try_concurrently};
use bytes::Bytes;
use parking_lot::Mutex;
use serde::Serialize;

const BIGGEST_KEYS: usize = 10;
const EXAMPLES_PER_RULE: usize = 3;

/// The result of scanning every primary.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Census {
    /// Each shard.
    pub shards: Vec<ShardCensus>,
    /// The biggest of the keys that were measured, biggest first.
    pub biggest: Vec<BigKey>,
    /// The ids whose keys take the most memory, heaviest first, if every key was measured.
    pub heaviest: Vec<HeavyId>,
    /// By how much an id's memory may be understated. It is 0 unless there are very many ids.
    pub heaviest_shortfall_bytes: u64,
    /// What each entry of `keys` matched.
    pub rules: Vec<RuleUse>,
    /// Keys that match no rule and are not pinned.
    pub unmatched: Vec<KeyShape>,
    /// Keys on a shard where their id does not belong.
    pub misplaced: Vec<KeyShape>,
    /// Keys that callers find today, and would not find under new rules.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hidden: Vec<KeyShape>,
}

/// What one primary holds.
#[derive(Debug, Clone, Default, Serialize)]
pub struct ShardCensus {
    /// The shard's name.
    pub shard: String,
    /// Its keys, not counting the placement record.
    pub keys: u64,
    /// The memory of those that were measured.
    pub bytes: u64,
    /// Keys that are pinned.
    pub pinned: u64,
    /// Keys that match no rule.
    pub unmatched: u64,
    /// Keys whose id does not belong here.
    pub misplaced: u64,
    /// Keys that the migration takes to another shard.
    pub leaving: u64,
    /// The memory of the keys that it brings here.
    pub arriving_bytes: u64,
    /// The memory of the biggest of those that must come whole. Its dump takes as much again while it is restored.
    #[serde(skip)]
    pub(crate) dump_bytes: u64,
    /// Whether only some of its keys were read, from which `leaving` and the memory are estimated.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_sampled: bool,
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
    /// For each shard: the keys that it matched there, and how many of them are misplaced.
    #[serde(skip)]
    pub(crate) by_shard: Vec<(u64, u64)>,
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
    /// A migration has copied it there, or has yet to delete it there.
    Copy,
    Misplaced,
    Unmatched,
}

impl Standing {
    #[inline]
    pub fn of(deployment: &Deployment, unit: Option<Unit>, holder: usize) -> Self {
        let Some(unit) = unit else { return Self::Unmatched };
        match deployment.locate(unit) {
            (owner, passage) if owner == holder => passage.map_or(Self::Home, |passage| Self::Leaving(passage.to)),
            _ if deployment.is_copy(unit, holder) => Self::Copy,
            _ => Self::Misplaced,
        }
    }
}

/// How a census is taken.
#[derive(Clone, Copy)]
pub(crate) struct Method<'a> {
    pub deployment: &'a Deployment,
    pub sizing: Sizing,
    /// Whether the deployment's migration has made copies. Before that, a key that looks like one is misplaced.
    pub has_begun: bool,
    /// The rules that callers go by, if the deployment's are about to take their place.
    pub earlier_rules: Option<&'a KeyRules>,
    /// For each shard: after how many keys a sample is enough.
    pub limit: &'a (dyn Fn(usize) -> u64 + Sync),
}

struct Tally<'a> {
    method: &'a Method<'a>,
    census: Census,
    unmatched: Shapes,
    misplaced: Shapes,
    hidden: Shapes,
    heaviest: Heaviest,
    /// For each shard: whether it owns ids whose pinned keys are elsewhere.
    is_mixed: Vec<bool>,
    scanned: u64,
}

/// `primaries` are in the order of the deployment's shards. One that is `None` is left out.
pub(crate) async fn take(
    method: &Method<'_>,
    primaries: &[Option<&Connection>],
    progress: Progress<'_>,
) -> Result<Census> {
    let present = || primaries.iter().enumerate().filter_map(|(holder, primary)| Some((holder, (*primary)?)));
    let counts = try_concurrently(present().map(|(_, primary)| count_keys(primary))).await?;
    let total = present().zip(&counts).map(|((holder, _), &count)| count.min((method.limit)(holder))).sum();
    let tally = &Mutex::new(Tally::new(method));
    let scans = present().zip(counts).map(|((holder, primary), count)| async move {
        let (mut scan, mut arriving) = (Scan::new(primary), vec![0; primaries.len()]);
        while let Some(page) = scan.next_page().await? {
            let measured = tally.lock().count(holder, page);
            let sizes =
                sizes(primary, measured.iter().map(|(key, _)| &key[..]).collect::<Vec<_>>().into_iter()).await?;
            for ((key, target), size) in measured.iter().zip(&sizes) {
                if let Some(target) = *target
                    && size.bytes() > SMALL_KEY_BYTES
                    && goes_whole(primary, key).await?
                {
                    let dump_bytes = &mut tally.lock().census.shards[target].dump_bytes;
                    *dump_bytes = size.bytes().max(*dump_bytes);
                }
            }
            let mut tally = tally.lock();
            for ((key, target), size) in measured.iter().zip(sizes) {
                tally.weigh(holder, key, size.bytes());
                target.inspect(|&target| arriving[target] += size.bytes());
            }
            progress(tally.scanned, total);
            if tally.census.shards[holder].keys >= (method.limit)(holder) {
                break;
            }
        }
        tally.lock().conclude(holder, &arriving, (!scan.has_ended()).then_some(count));
        Ok(())
    });
    try_concurrently(scans).await?;
    let Tally { mut census, unmatched, misplaced, hidden, heaviest, .. } =
        std::mem::replace(&mut *tally.lock(), Tally::new(method));
    (census.heaviest, census.heaviest_shortfall_bytes) = heaviest.finish();
    Ok(Census { unmatched: unmatched.finish(), misplaced: misplaced.finish(), hidden: hidden.finish(), ..census })
}

/// Whether callers who go by these rules find a key on this shard.
pub(crate) fn is_in_view(deployment: &Deployment, rules: &KeyRules, key: &[u8], holder: usize) -> bool {
    match rules.owner(key) {
        KeyOwner::Id { id, .. } => deployment.owner(Unit::Id(crate::hash(&id))) == holder,
        KeyOwner::Pinned(_) => true,
        KeyOwner::Unmatched => false,
    }
}

/// A stream or a module's key cannot be copied in pieces.
async fn goes_whole(server: &Connection, key: &[u8]) -> Result<bool> {
    let kind: String = server.query(redis::cmd("TYPE").arg(key)).await?;
    Ok(!["none", "string", "list", "set", "zset", "hash"].contains(&kind.as_str()))
}

impl<'a> Tally<'a> {
    fn new(method: &'a Method<'a>) -> Self {
        let deployment = method.deployment;
        let shards =
            deployment.shards.iter().map(|member| ShardCensus { shard: member.name.clone(), ..Default::default() });
        let rules = deployment.rules.keys.iter().map(|rule| RuleUse {
            rule: rule.clone(),
            keys: 0,
            examples: Vec::new(),
            by_shard: Vec::new(),
        });
        let census = Census { shards: shards.collect(), rules: rules.collect(), ..Census::default() };
        let mut is_mixed = vec![false; census.shards.len()];
        for flow in method.earlier_rules.iter().flat_map(|_| deployment.origin.flows(&deployment.placement)) {
            let owner = deployment.position(&deployment.placement.names()[flow.to]).expect("it is placed");
            is_mixed[owner] |= deployment.pinned_of_pair(flow.from) != Some(Unit::Pinned(owner));
        }
        let [unmatched, misplaced, hidden] = Default::default();
        Self { method, census, unmatched, misplaced, hidden, heaviest: Heaviest::default(), is_mixed, scanned: 0 }
    }

    /// Gives the keys to measure, and where each is going.
    fn count(&mut self, holder: usize, page: Vec<Bytes>) -> Vec<(Bytes, Option<usize>)> {
        let (Method { deployment, sizing, has_begun, .. }, mut measured) = (*self.method, Vec::new());
        let is_home = |hash| deployment.owner(Unit::Id(hash)) == holder;
        self.scanned += page.len() as u64;
        for key in page {
            let owner = deployment.key_rules().owner(&key);
            let unit = match &owner {
                KeyOwner::Id { id, .. } => Some(Unit::Id(crate::hash(id))),
                KeyOwner::Pinned(_) => Some(Unit::Pinned(holder)),
                KeyOwner::Unmatched => None,
            };
            let standing = match Standing::of(deployment, unit, holder) {
                Standing::Copy if has_begun => continue,
                Standing::Copy => Standing::Misplaced,
                standing => standing,
            };
            if let KeyOwner::Id { id, rule } = &owner {
                self.census.rules[*rule].count(&key, id, holder, standing == Standing::Misplaced);
            }
            match standing {
                Standing::Unmatched => self.unmatched.add(&key, is_home),
                Standing::Misplaced => self.misplaced.add(&key, is_home),
                _ => {}
            }
            if self.would_hide(&key, &owner, holder, standing) {
                self.hidden.add(&key, is_home);
            }
            let target = if let Standing::Leaving(target) = standing { Some(target) } else { None };
            let shard = &mut self.census.shards[holder];
            shard.keys += 1;
            shard.leaving += u64::from(target.is_some());
            shard.pinned += u64::from(matches!(owner, KeyOwner::Pinned(_)));
            shard.unmatched += u64::from(standing == Standing::Unmatched);
            shard.misplaced += u64::from(standing == Standing::Misplaced);
            if sizing == Sizing::Every || sizing == Sizing::Leaving && target.is_some() {
                measured.push((key, target));
            }
        }
        measured
    }

    /// Whether callers find a key on this shard under the earlier rules, and would not under the new ones.
    fn would_hide(&self, key: &[u8], owner: &KeyOwner<'_>, holder: usize, standing: Standing) -> bool {
        let deployment = self.method.deployment;
        if standing == Standing::Misplaced {
            return self.method.earlier_rules.is_some_and(|rules| is_in_view(deployment, rules, key, holder));
        }
        match (self.method.earlier_rules.map(|rules| rules.owner(key)), owner) {
            (Some(KeyOwner::Id { id, .. }), KeyOwner::Pinned(_)) => {
                deployment.pinned_of_pair(deployment.origin.index(crate::hash(&id))) != Some(Unit::Pinned(holder))
            }
            (Some(KeyOwner::Unmatched), KeyOwner::Pinned(_)) => self.is_mixed[holder],
            (Some(KeyOwner::Id { .. } | KeyOwner::Pinned(_)), KeyOwner::Unmatched) => true,
            _ => false,
        }
    }

    fn weigh(&mut self, holder: usize, key: &[u8], bytes: u64) {
        let Method { deployment, sizing, .. } = self.method;
        if *sizing == Sizing::Every
            && let KeyOwner::Id { id, .. } = deployment.key_rules().owner(key)
        {
            self.heaviest.add(&id, deployment.name(deployment.owner(Unit::Id(crate::hash(&id)))), bytes);
        }
        let Census { shards, biggest, .. } = &mut self.census;
        shards[holder].bytes += bytes;
        let rank = biggest.partition_point(|bigger| bigger.bytes >= bytes);
        if rank < BIGGEST_KEYS {
            biggest.insert(rank, BigKey { key: show_key(key), shard: shards[holder].shard.clone(), bytes });
            biggest.truncate(BIGGEST_KEYS);
        }
    }

    /// `of_keys` is how many the shard has, if only some were read.
    fn conclude(&mut self, holder: usize, arriving: &[u64], of_keys: Option<u64>) {
        let shards = &mut self.census.shards;
        let read = shards[holder].keys.max(1);
        let scale = |count: u64| (u128::from(count) * u128::from(of_keys.unwrap_or(read)) / u128::from(read)) as u64;
        shards.iter_mut().zip(arriving).for_each(|(target, &bytes)| target.arriving_bytes += scale(bytes));
        let shard = &mut shards[holder];
        (shard.leaving, shard.bytes, shard.is_sampled) = (scale(shard.leaving), scale(shard.bytes), of_keys.is_some());
        shard.keys = of_keys.unwrap_or(shard.keys);
    }
}

impl RuleUse {
    fn count(&mut self, key: &[u8], id: &str, holder: usize, is_misplaced: bool) {
        self.keys += 1;
        if self.examples.len() < EXAMPLES_PER_RULE {
            self.examples.push((show_key(key), show_key(id.as_bytes())));
        }
        self.by_shard.resize(self.by_shard.len().max(holder + 1), (0, 0));
        self.by_shard[holder].0 += 1;
        self.by_shard[holder].1 += u64::from(is_misplaced);
    }

    /// Whether every shard holds about as many misplaced keys as if the rule took something for the id that is none.
    /// Orphans of an earlier resize do not look so, since the shards that it added have none.
    pub(crate) fn fits_only_by_chance(&self, deployment: &Deployment) -> bool {
        let shares = deployment.placement.names().iter().zip(deployment.placement.shares());
        let mut counts =
            shares.filter_map(|(name, share)| Some((*self.by_shard.get(deployment.position(name)?)?, share)));
        let is_chance = |((keys, misplaced), share): ((u64, u64), f64)| {
            let (keys, expected) = (keys as f64, keys as f64 * (1.0 - share));
            (misplaced as f64 - expected).abs() <= 3.0 * (expected * share).sqrt() + keys / 20.0
        };
        let misplaced: u64 = self.by_shard.iter().map(|(_, misplaced)| misplaced).sum();
        self.keys >= 10 && misplaced * 4 >= self.keys && counts.all(is_chance)
    }
}

/// Lists keys that are not as they should be, after words that say what is wrong with them.
pub(crate) fn list_shapes(what: &str, shapes: &[KeyShape]) -> Option<String> {
    const SHOWN: usize = 10;
    let count: u64 = shapes.iter().map(|shape| shape.keys).sum();
    let lines: String = shapes.iter().take(SHOWN).map(|shape| format!("\n  {shape}")).collect();
    let subject = if count == 1 { "some".to_owned() } else { count.to_string() };
    (count > 0).then(|| format!("{subject} keys {what}:{lines}"))
}
