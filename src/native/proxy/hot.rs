//! Which ids get the most commands, estimated from a sample in bounded memory.

use parking_lot::Mutex;
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// About one command in so many is looked at.
const SAMPLE: u32 = 128;
/// An id with more than one part in so many of the commands is sure to be among those that are counted.
const COUNTERS: usize = 512;
const WINDOW: Duration = Duration::from_secs(2);
const SHOWN: usize = 20;

#[derive(Debug, Clone, serde::Serialize)]
pub(super) struct HotId {
    id: String,
    shard: String,
    commands_per_second: u64,
}

#[derive(Default)]
pub(super) struct HotIds(Mutex<Counts>);

#[derive(Default)]
struct Counts {
    /// By id: its samples, and its shard.
    counters: HashMap<String, (u64, String)>,
    since: Option<Instant>,
    last: Vec<HotId>,
}

/// The gaps are random, so that no pattern in a caller's commands hides an id.
pub(super) fn next_gap() -> u32 {
    fastrand::u32(1..2 * SAMPLE)
}

impl HotIds {
    /// The summary of Misra and Gries: when it is full, every counter pays one for the newcomer.
    pub fn add(&self, id: String, shard: &str) {
        let counters = &mut self.0.lock().counters;
        if counters.len() < COUNTERS || counters.contains_key(&id) {
            counters.entry(id).or_insert_with(|| (0, shard.to_owned())).0 += 1;
        } else {
            counters.retain(|_, (samples, _)| std::mem::replace(samples, *samples - 1) > 1);
        }
    }

    /// Closes the window, if it is due.
    pub fn tick(&self) {
        let mut counts = self.0.lock();
        let elapsed = counts.since.get_or_insert_with(Instant::now).elapsed();
        if elapsed >= WINDOW {
            let rate = |samples: u64| ((samples * u64::from(SAMPLE)) as f64 / elapsed.as_secs_f64()) as u64;
            let mut ids = Vec::from_iter(counts.counters.drain().map(|(id, (samples, shard))| HotId {
                id,
                shard,
                commands_per_second: rate(samples),
            }));
            ids.sort_by_key(|id| std::cmp::Reverse(id.commands_per_second));
            ids.truncate(SHOWN);
            (counts.last, counts.since) = (ids, Some(Instant::now()));
        }
    }

    /// Those of the last whole window, hottest first.
    pub fn hottest(&self) -> Vec<HotId> {
        self.0.lock().last.clone()
    }
}
