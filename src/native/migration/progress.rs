//! Counts the work done, reports it, and keeps to the operator's rate.

use super::{Event, Listener, Step};
use parking_lot::Mutex;
use std::num::NonZeroU32;
use std::time::{Duration, Instant};

pub(super) struct Progress<'a> {
    listener: Listener<'a>,
    rate: Option<NonZeroU32>,
    counts: Mutex<Counts>,
}

struct Counts {
    step: Step,
    scanned: u64,
    total: u64,
    moved: u64,
    /// When the rate next allows keys to be copied.
    due: Instant,
}

impl<'a> Progress<'a> {
    pub fn new(listener: Listener<'a>, rate: Option<NonZeroU32>) -> Self {
        Self {
            listener,
            rate,
            counts: Mutex::new(Counts { step: Step::Checking, scanned: 0, total: 0, moved: 0, due: Instant::now() }),
        }
    }

    pub fn begin(&self, step: Step, total: u64) {
        let mut counts = self.counts.lock();
        (counts.step, counts.scanned, counts.total) = (step, 0, total);
        if step == Step::Moving {
            counts.moved = 0;
        }
    }

    pub fn copied(&self, scanned: u64, copied: u64) {
        let mut counts = self.counts.lock();
        (counts.scanned, counts.moved) = (counts.scanned + scanned, counts.moved + copied);
        let Counts { step, scanned, total, moved, .. } = *counts;
        drop(counts);
        (self.listener)(Event::Progress { step, scanned, total, moved });
    }

    pub fn trimmed(&self, keys: u64) {
        self.copied(keys, 0);
    }

    pub fn moved(&self) -> u64 {
        self.counts.lock().moved
    }

    /// How many keys make a tenth of a second at the rate.
    pub fn batch_limit(&self) -> Option<usize> {
        self.rate.map(|rate| (rate.get() as usize).div_ceil(10))
    }

    /// Waits until the rate allows this many more keys.
    pub async fn pace(&self, keys: usize) {
        let Some(rate) = self.rate else { return };
        let due = {
            let mut counts = self.counts.lock();
            counts.due = counts.due.max(Instant::now()) + Duration::from_secs(keys as u64) / rate.get();
            counts.due
        };
        tokio::time::sleep_until(due.into()).await;
    }
}
