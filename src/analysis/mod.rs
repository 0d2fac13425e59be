//! How evenly ids spread over shards.
//!
//! [`Analysis`] and [`Sweep`] take ids one at a time, from a [`Generator`] or a reader in [`ids`](crate::ids), and can
//! report at any point. Their memory does not grow with the number of ids.
//!
//! ```
//! use shardwise::Placement;
//! use shardwise::analysis::{Analysis, Generator, IdKind, Verdict};
//!
//! let placement = Placement::modulo((0..65).map(|number| format!("shard-{number}")).collect())?;
//! let mut analysis = Analysis::new(placement);
//! Generator::new(IdKind::Sequential, 1).generate(100_000, |id, hash| analysis.add(id, hash));
//! assert_eq!(analysis.distribution().balance.verdict, Verdict::Skewed);
//! # Ok::<(), shardwise::placement::PlacementError>(())
//! ```

mod balance;
mod generator;
mod sweep;

pub use balance::{Balance, Verdict};
pub use generator::{Generator, IdKind, UnknownIdKind};
pub use sweep::{MAX_SWEEP, Sweep, SweepPoint};

use crate::Placement;
use crate::ids::is_padded;
use serde::Serialize;

const MAX_EXAMPLES: usize = 5;

/// Counts ids by shard.
#[derive(Debug, Clone)]
pub struct Analysis {
    placement: Placement,
    counts: Vec<u64>,
    padded: PaddedIds,
}

/// How the ids spread.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Distribution<'analysis> {
    /// The number of ids. One that is repeated counts each time.
    pub total: u64,
    /// The shards, in list order.
    pub shards: Vec<ShardCount<'analysis>>,
    /// How even that is.
    #[serde(flatten)]
    pub balance: Balance,
    /// The verdict in plain words.
    pub summary: String,
    /// The ids with stray white space.
    pub padded: &'analysis PaddedIds,
}

/// The ids of one shard.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct ShardCount<'analysis> {
    /// The shard's name.
    pub name: &'analysis str,
    /// Its number of ids.
    pub count: u64,
    /// Its fraction of the ids.
    pub share: f64,
    /// Its fraction of all hashes.
    pub expected_share: f64,
}

/// Ids that begin or end with white space. It is hashed too, so they go elsewhere than the ids that they look like.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct PaddedIds {
    /// How many there are.
    pub count: u64,
    /// The first few.
    pub examples: Vec<String>,
}

impl Analysis {
    /// Starts with no ids.
    pub fn new(placement: Placement) -> Self {
        Self { counts: vec![0; placement.names().len()], placement, padded: PaddedIds::default() }
    }

    /// Counts an id, given as its UTF-8 bytes and its hash.
    #[inline(always)]
    pub fn add(&mut self, id: &[u8], hash: u32) {
        self.counts[self.placement.index(hash)] += 1;
        self.padded.add(id);
    }

    /// The result so far.
    pub fn distribution(&self) -> Distribution<'_> {
        let (total, shares) = (self.counts.iter().sum::<u64>(), self.placement.shares());
        let shard = |(index, &count): (usize, &u64)| ShardCount {
            name: &self.placement.names()[index],
            count,
            share: count as f64 / total.max(1) as f64,
            expected_share: shares[index],
        };
        let shards = self.counts.iter().enumerate().map(shard).collect();
        let balance = Balance::new(&self.counts, &shares);
        Distribution { total, shards, summary: balance.summary(), balance, padded: &self.padded }
    }
}

impl PaddedIds {
    /// Counts an id, given as UTF-8, if it is one of these.
    #[inline(always)]
    pub fn add(&mut self, id: &[u8]) {
        if is_padded(id) {
            self.count += 1;
            if self.examples.len() < MAX_EXAMPLES {
                self.examples.push(String::from_utf8_lossy(id).into_owned());
            }
        }
    }
}
