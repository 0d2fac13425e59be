//! What is valid, but probably not what the operator wants.

use super::{Problem, Topology};
use crate::analysis::{Balance, Verdict};
use crate::placement::Kind;

const SAMPLE: u32 = 10_000;
/// Skew is worth a warning once the fullest shard holds this many times the mean.
const NOTABLE: f64 = 1.2;

impl Topology {
    /// Warnings about this topology. They take a sample of ids, so parsing does not work them out.
    pub fn warnings(&self) -> Vec<Problem> {
        let idle = self.placement.ranges().into_iter().enumerate().filter(|(_, slots)| slots.is_empty());
        let idle = idle.map(|(index, _)| {
            let fix = "remove it, or give it slots with `shardwise plan --rebalance`";
            Problem::new(&format!("$.shards[{index}].slots"), "the shard owns no slot, so no id reaches it", fix)
        });
        idle.chain(self.skew()).collect()
    }

    /// BKDR's factor is 131, so a count that divides 130 sees only the sum of an id's digits, and 131 only the last.
    /// Measuring finds these counts and their relatives.
    fn skew(&self) -> Option<Problem> {
        if self.placement.kind() != Kind::Modulo {
            return None;
        }
        let mut counts = vec![0; self.shards().len()];
        for id in 0..SAMPLE {
            counts[self.placement.index(crate::hash(itoa::Buffer::new().format(id)))] += 1;
        }
        let Balance { verdict, fullest_over_mean, .. } = Balance::new(&counts, &self.placement.shares());
        (verdict == Verdict::Skewed && fullest_over_mean > NOTABLE).then(|| {
            let tenths = (10.0 * fullest_over_mean).round() as u32;
            let cause = format!(
                "BKDR spreads ids badly over {} shards: of the ids 0 to 9999, the fullest holds {}.{} times the mean",
                counts.len(),
                tenths / 10,
                tenths % 10
            );
            Problem::new(
                "$.shards",
                &cause,
                "check your own ids with `shardwise analyze`, and use another count or slots",
            )
        })
    }
}
