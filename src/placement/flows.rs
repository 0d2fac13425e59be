//! Exactly which hashes go where between two placements, with no sample.

use super::Placement;

/// The hashes that one shard owns before a change and one owns after it. The two may be the same shard.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Flow {
    /// The owner's position in the earlier placement.
    pub from: usize,
    /// The owner's position in the later placement.
    pub to: usize,
    /// Their share of all hashes, above 0.
    pub share: f64,
}

/// A stretch of a row with one owner, and where it ends.
type Run = (u16, u64);

impl Placement {
    /// Every flow from this placement to `next`, ordered by `from` and then `to`. The shares add up to 1.
    ///
    /// A hash can fall in row `r` here and row `s` there only if the two agree modulo the greatest common divisor of
    /// the bases, and all such pairs are equally likely. Both tables then pick the slot with the same mix of the hash,
    /// so the two rows are laid side by side and their overlaps measured.
    pub fn flows(&self, next: &Self) -> Vec<Flow> {
        let (rows, next_rows) = (self.runs(next.row_length), next.runs(self.row_length));
        let common = greatest_common_divisor(rows.len(), next_rows.len());
        let width = next.names.len();
        let mut overlaps = vec![0u64; self.names.len() * width];
        for (number, row) in rows.iter().enumerate() {
            for next_row in next_rows.iter().skip(number % common).step_by(common) {
                let (mut here, mut there, mut reached) = (0, 0, 0);
                while let (Some(&(from, end)), Some(&(to, next_end))) = (row.get(here), next_row.get(there)) {
                    overlaps[usize::from(from) * width + usize::from(to)] += end.min(next_end) - reached;
                    reached = end.min(next_end);
                    here += usize::from(end == reached);
                    there += usize::from(next_end == reached);
                }
            }
        }
        let whole = overlaps.iter().sum::<u64>() as f64;
        let flow = |(cell, &overlap): (usize, &u64)| {
            (overlap > 0).then(|| Flow { from: cell / width, to: cell % width, share: overlap as f64 / whole })
        };
        overlaps.iter().enumerate().filter_map(flow).collect()
    }

    /// Whether both placements give every hash to a shard of the same name.
    pub fn is_equivalent(&self, other: &Self) -> bool {
        self == other || self.flows(other).iter().all(|flow| self.names[flow.from] == other.names[flow.to])
    }

    /// The runs of each row, measured in units of which a slot has `slot_width`.
    fn runs(&self, slot_width: u32) -> Vec<Vec<Run>> {
        let runs_of = |row: &[u16]| {
            let mut end = 0;
            let run = |slots: &[u16]| {
                end += slots.len() as u64 * u64::from(slot_width);
                (slots[0], end)
            };
            row.chunk_by(|left, right| left == right).map(run).collect()
        };
        self.owners.chunks(self.row_length as usize).map(runs_of).collect()
    }
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
