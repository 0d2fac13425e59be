//! How much a plan moves, for all hashes or for given ids.

use super::Plan;
use crate::placement::Flow;
use serde::Serialize;

/// What a plan moves. Every number is a fraction of all ids.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Movement<'plan> {
    /// The ids that change shard.
    pub moved_fraction: f64,
    /// The least that could move to go from these loads before to these loads after.
    pub minimum_fraction: f64,
    /// The new topology's shards, followed by those that retire.
    pub shards: Vec<Load<'plan>>,
    /// The cells of the from/to matrix that are above 0, including those of ids that stay.
    pub transfers: Vec<Transfer<'plan>>,
}

/// A shard's share of the ids.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Load<'plan> {
    /// The shard's name.
    pub name: &'plan str,
    /// Its share today.
    pub before: f64,
    /// Its share after the change.
    pub after: f64,
}

/// The ids that go from one shard to another, or stay if the two are the same.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Transfer<'plan> {
    /// Their shard today.
    pub from: &'plan str,
    /// Their shard after the change.
    pub to: &'plan str,
    /// Their share of all ids.
    pub share: f64,
}

impl<'plan> Movement<'plan> {
    pub(super) fn new(plan: &'plan Plan, flows: &[Flow]) -> Self {
        let topology = plan.topology();
        let position = |name: &String| topology.shard(name).expect("a plan keeps every earlier shard").index();
        let sources: Vec<usize> = plan.before.names().iter().map(position).collect();
        let mut shards: Vec<_> =
            topology.all_shards().iter().map(|shard| Load { name: shard.name(), before: 0.0, after: 0.0 }).collect();
        let (mut moved, mut transfers) = (0.0, Vec::with_capacity(flows.len()));
        for &Flow { from, to, share } in flows {
            let from = sources[from];
            shards[from].before += share;
            shards[to].after += share;
            moved += if from == to { 0.0 } else { share };
            transfers.push(Transfer { from: shards[from].name, to: shards[to].name, share });
        }
        let gained = shards.iter().fold(0.0, |sum, load| sum + (load.after - load.before).max(0.0));
        // Rounding in the sums must not break 0 ≤ minimum ≤ moved ≤ 1.
        let moved_fraction = f64::min(moved, 1.0);
        Self { moved_fraction, minimum_fraction: gained.min(moved_fraction), shards, transfers }
    }
}

/// Counts where a plan sends given ids, in memory that does not grow with their number.
#[derive(Debug, Clone)]
pub struct Sample {
    plan: Plan,
    /// A row for each shard before, and a column for each shard after.
    counts: Vec<u64>,
}

/// What a plan moves of given ids.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct SampleMovement<'plan> {
    /// The number of ids.
    pub total: u64,
    /// How many of them change shard.
    pub moved: u64,
    /// The fractions, of these ids.
    #[serde(flatten)]
    pub movement: Movement<'plan>,
}

impl Sample {
    pub(super) fn new(plan: Plan) -> Self {
        Self { counts: vec![0; plan.before.names().len() * plan.topology.shards().len()], plan }
    }

    /// Counts the id with this hash.
    #[inline(always)]
    pub fn add(&mut self, hash: u32) {
        let after = self.plan.topology.placement();
        self.counts[self.plan.before.index(hash) * after.names().len() + after.index(hash)] += 1;
    }

    /// The result so far.
    pub fn movement(&self) -> SampleMovement<'_> {
        let (total, width) = (self.counts.iter().sum::<u64>(), self.plan.topology.shards().len());
        let flow = |(cell, &count): (usize, &u64)| {
            (count > 0).then(|| Flow { from: cell / width, to: cell % width, share: count as f64 / total as f64 })
        };
        let flows: Vec<_> = self.counts.iter().enumerate().filter_map(flow).collect();
        let movement = Movement::new(&self.plan, &flows);
        SampleMovement { total, moved: (movement.moved_fraction * total as f64 + 0.5) as u64, movement }
    }
}
