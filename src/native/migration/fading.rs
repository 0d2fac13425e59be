//! Keys that expire just after they are copied.
//!
//! Such a copy may never be stored, or go before a subscriber has come over. A source can take minutes to notice that a
//! key has expired, and after the cut-over nobody would hear it. So the migrator looks at these keys, which makes it notice.

use super::compatibility::events;
use crate::native::Result;
use crate::native::admin::expiry::clock_lead_ms;
use crate::native::admin::scan::{KEYS_PER_PAGE, exist};
use crate::native::guard::layout::now_ms;
use crate::native::net::Connection;
use bytes::Bytes;
use parking_lot::Mutex;
use std::collections::BTreeSet;

/// Within this time every subscriber is on the target too.
const SOON_MS: u64 = 3000;
/// An expiry is read rounded up, and a clock rounded down.
const ROUNDING_MS: u64 = 2;
const CLOCK_ERROR_MS: u64 = 100;

pub(super) struct Fading {
    /// How far the source's clock is ahead of ours, at most.
    clock_lead_ms: i64,
    keys: Mutex<BTreeSet<(u64, Bytes)>>,
}

impl Fading {
    /// `None` if the source sends no keyspace events.
    pub async fn of(source: &Connection) -> Result<Option<Self>> {
        if events(source).await?.is_empty() {
            return Ok(None);
        }
        let (_, clock_lead_ms) = clock_lead_ms(source).await?;
        Ok(Some(Self { clock_lead_ms, keys: Mutex::default() }))
    }

    fn clock(&self) -> u64 {
        now_ms().saturating_add_signed(self.clock_lead_ms)
    }

    pub fn note(&self, key: &[u8], expires_at: u64) {
        if expires_at < self.clock() + SOON_MS {
            self.keys.lock().insert((expires_at, Bytes::copy_from_slice(key)));
        }
    }

    /// Has the source announce those whose time has come.
    pub async fn announce(&self, source: &Connection) -> Result<()> {
        let due = Vec::from_iter(self.keys.lock().extract_if(..(self.clock() + ROUNDING_MS, Bytes::new()), |_| true));
        for page in due.chunks(KEYS_PER_PAGE) {
            let keys = Vec::from_iter(page.iter().map(|(_, key)| key.clone()));
            let answers = page.iter().zip(exist(source, &keys).await?);
            // One that is still there has been asked for too early, or has been given more time.
            let is_early = |(at, _): &(u64, Bytes)| at + CLOCK_ERROR_MS > self.clock();
            self.keys
                .lock()
                .extend(answers.filter(|(key, exists)| *exists && is_early(key)).map(|(key, _)| key.clone()));
        }
        Ok(())
    }
}
