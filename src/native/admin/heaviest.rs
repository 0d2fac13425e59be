//! The ids that take the most memory, found in one pass and in bounded memory.

use crate::native::keys::show_key;
use serde::Serialize;
use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

/// Up to so many ids the figures are exact. Past that they are short by under 2 parts in so many of all the memory.
const COUNTERS: usize = 1 << 16;
const SHOWN: usize = 10;

/// An id, and what its keys take at least.
#[derive(Debug, Clone, Serialize)]
pub struct HeavyId {
    /// The id, safe to print.
    pub id: String,
    /// Its shard.
    pub shard: String,
    /// How many of its keys were counted.
    pub keys: u64,
    /// Their memory.
    pub bytes: u64,
}

/// The summary of Misra and Gries, with weights: when it is full, every counter pays the median, and half of them go.
#[derive(Default)]
pub(super) struct Heaviest {
    /// An id can be as long as a key, so it is known by a hash. Each has what it has left to pay with.
    counters: HashMap<u64, (u64, HeavyId)>,
    hasher: RandomState,
    paid: u64,
}

impl Heaviest {
    pub fn add(&mut self, id: &str, shard: &str, bytes: u64) {
        let new = || (0, HeavyId { id: show_key(id.as_bytes()), shard: shard.to_owned(), keys: 0, bytes: 0 });
        let (credit, heavy) = self.counters.entry(self.hasher.hash_one(id)).or_insert_with(new);
        (*credit, heavy.keys, heavy.bytes) = (*credit + bytes, heavy.keys + 1, heavy.bytes + bytes);
        if self.counters.len() > COUNTERS {
            let mut credits = Vec::from_iter(self.counters.values().map(|(credit, _)| *credit));
            let median = *credits.select_nth_unstable(COUNTERS / 2).1;
            self.counters.retain(|_, (credit, _)| std::mem::replace(credit, credit.saturating_sub(median)) > median);
            self.paid += median;
        }
    }

    /// The heaviest first, and by how many bytes any id's figure may be short.
    pub fn finish(self) -> (Vec<HeavyId>, u64) {
        let mut ids = Vec::from_iter(self.counters.into_values().map(|(_, id)| id).filter(|id| id.bytes > 0));
        ids.sort_unstable_by(|one, other| (other.bytes, &one.id).cmp(&(one.bytes, &other.id)));
        ids.truncate(SHOWN);
        (ids, self.paid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_of_many_small_keys_is_found_among_more_ids_than_there_are_counters() {
        let (mut heaviest, mut random, mut truth) = (Heaviest::default(), fastrand::Rng::with_seed(1), 0);
        for id in 0..4 * COUNTERS {
            heaviest.add(&id.to_string(), "a", random.u64(50..500));
            if id % 1000 == 0 {
                heaviest.add("heavy", "a", 60);
                truth += 60;
            }
            assert!(heaviest.counters.len() <= COUNTERS);
        }
        let (ids, shortfall) = heaviest.finish();
        assert_eq!(ids[0].id, "heavy");
        assert!(shortfall > 0 && (truth - shortfall..=truth).contains(&ids[0].bytes));
    }
}
