//! How the same ids spread under `modulo` at every shard count.
//!
//! The remainders by 60 tell those by 2, 3, 4, 5, 6, 10 and so on. So a few tables, each with a common multiple of many
//! shard counts for its size, stand for all of them.

use super::Balance;
use serde::Serialize;

/// The largest shard count in a sweep.
pub const MAX_SWEEP: u32 = 1024;

/// A table of this size stays in the processor's cache while a batch of hashes goes through it.
const MAX_TABLE: u32 = 8192;
const BATCH: usize = 32 * 1024;

/// Counts ids under `modulo` for every shard count from 2 up.
#[derive(Debug, Clone)]
pub struct Sweep {
    max_shards: u32,
    /// Each counts the hashes by their remainder modulo its length.
    tables: Vec<Vec<u64>>,
    batch: Vec<u32>,
}

/// The spread at one shard count.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct SweepPoint {
    /// The number of shards.
    pub shards: u32,
    /// How even the ids are over them.
    #[serde(flatten)]
    pub balance: Balance,
}

impl Sweep {
    /// Starts a sweep up to `max_shards`, or [`MAX_SWEEP`] if that is less.
    pub fn new(max_shards: u32) -> Self {
        let max_shards = max_shards.min(MAX_SWEEP);
        let mut sizes: Vec<u32> = Vec::new();
        for shards in (2..=max_shards).rev() {
            let common_multiple = |size: u32| (size..=MAX_TABLE).step_by(size as usize).find(|it| it % shards == 0);
            let fits = sizes.iter_mut().filter_map(|size| Some((common_multiple(*size)?, size)));
            match fits.min_by_key(|(multiple, size)| multiple / **size) {
                Some((multiple, size)) => *size = multiple,
                None => sizes.push(shards),
            }
        }
        Self { max_shards, tables: sizes.iter().map(|&size| vec![0; size as usize]).collect(), batch: Vec::new() }
    }

    /// Counts the id with this hash.
    #[inline(always)]
    pub fn add(&mut self, hash: u32) {
        self.batch.push(hash);
        if self.batch.len() == BATCH {
            self.count_batch();
        }
    }

    /// The result so far, for each shard count in order.
    pub fn points(&mut self) -> Vec<SweepPoint> {
        self.count_batch();
        let point = |shards: u32| {
            let mut counts = vec![0; shards as usize];
            let table = self.tables.iter().find(|table| table.len() % counts.len() == 0);
            for remainders in table.expect("every count divides a table").chunks(counts.len()) {
                counts.iter_mut().zip(remainders).for_each(|(count, more)| *count += more);
            }
            let shares = vec![1.0 / f64::from(shards); counts.len()];
            SweepPoint { shards, balance: Balance::among(self.max_shards - 1, &counts, &shares) }
        };
        (2..=self.max_shards).map(point).collect()
    }

    fn count_batch(&mut self) {
        for table in &mut self.tables {
            // A hash has 31 bits, so a 32-bit reciprocal gives the exact quotient in one 64-bit product.
            let size = table.len() as u64;
            let shift = 31 + size.next_power_of_two().ilog2();
            let reciprocal = (1u64 << shift).div_ceil(size);
            for &hash in &self.batch {
                let hash = u64::from(hash & 0x7FFF_FFFF);
                table[(hash - ((hash * reciprocal) >> shift) * size) as usize] += 1;
            }
        }
        self.batch.clear();
    }
}
