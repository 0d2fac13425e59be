//! Everything that a plan tells its reader.

use super::{Movement, Plan, Sample, SampleMovement};
use serde::Serialize;

/// What `shardwise plan --json` prints, and what the npm package's `plan` gives.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Report<'plan> {
    /// What moves, as shares of all hashes.
    #[serde(flatten)]
    pub movement: Movement<'plan>,
    /// The fraction that rebalancing moves to reach the same shards.
    pub rebalanced_fraction: f64,
    /// What moves of the ids that were measured, if any were.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sample: Option<SampleMovement<'plan>>,
    /// Whether the plan's topology is a moving one.
    pub moving: bool,
    /// What the operator should know before going on.
    pub warnings: Vec<String>,
}

impl Plan {
    /// The whole report, with the result of a [`sample`](Self::sample) if there is one.
    pub fn report<'plan>(&'plan self, sample: Option<&'plan Sample>) -> Report<'plan> {
        Report {
            movement: self.movement(),
            rebalanced_fraction: self.rebalanced_fraction(),
            sample: sample.map(Sample::movement),
            moving: self.topology().previous().is_some(),
            warnings: self.warnings(),
        }
    }
}
