//! Whether a server has room, so that no key is evicted or refused to make it.

use crate::native::Result;
use crate::native::net::{Connection, Info};

/// A migration fills a target this far at most, which leaves the rest for its clients' writes.
const FILL_PERCENT: u64 = 90;
const FULL_PERCENT: u64 = 99;

#[derive(Clone, Copy)]
pub(crate) struct Memory {
    pub used: u64,
    /// Zero if unknown.
    pub limit: u64,
    refuses_writes_when_full: bool,
    /// Whether it evicts the keys that are used least often.
    pub counts_uses: bool,
}

impl Memory {
    pub async fn of(server: &Connection, database: u32) -> Result<Self> {
        let (memory, keyspace) = futures_util::try_join!(server.info("memory"), server.info("keyspace"))?;
        Ok(Self::from_info(&memory, &keyspace, database))
    }

    pub fn from_info(info: &Info, keyspace: &Info, database: u32) -> Self {
        let policy = info.text("maxmemory_policy");
        let can_evict =
            policy.starts_with("allkeys") || policy.starts_with("volatile") && keyspace.expiring_keys(database) > 0;
        let limit =
            Some(info.number("maxmemory")).filter(|&limit| limit > 0).unwrap_or(info.number("total_system_memory"));
        let used = info.number("used_memory").saturating_sub(info.number("mem_not_counted_for_evict"));
        Self {
            used,
            limit,
            refuses_writes_when_full: info.number("maxmemory") > 0 && !can_evict,
            counts_uses: policy.ends_with("lfu"),
        }
    }

    /// Why the shard could not even write its record or delete the keys that leave it, if it could not.
    pub fn refusal(self, shard: &str) -> Option<String> {
        (self.refuses_writes_when_full && self.used > self.limit / 100 * FULL_PERCENT).then(|| {
            format!("shard {shard} is at its maxmemory of {} bytes, where it refuses transactions; raise it a little for the move", self.limit)
        })
    }

    /// Why this server would evict or refuse keys as the successor of another, if it would.
    pub fn overflow(self, old: Self) -> Option<String> {
        // A server that evicts hovers about its limit, so an equal limit is no worse than before.
        let percent = if self.limit < old.limit { FILL_PERCENT } else { 200 - FILL_PERCENT };
        (self.limit > 0 && old.used > self.limit / 100 * percent).then(|| {
            format!(
                "the shard uses {} bytes, and that server has room for {}; raise its maxmemory",
                old.used, self.limit
            )
        })
    }

    pub fn room(self) -> u64 {
        if self.limit == 0 { u64::MAX } else { (self.limit / 100 * FILL_PERCENT).saturating_sub(self.used) }
    }

    /// Why the shard cannot take this many more bytes, if it cannot.
    pub fn shortage(self, shard: &str, needed: u64) -> Option<String> {
        (needed > self.room()).then(|| {
            format!(
                "shard {shard} has no room for {needed} more bytes: it uses {} of {}, and a migration stops at {FILL_PERCENT}% so \
                 that nothing is evicted or refused; raise its maxmemory or free some",
                self.used, self.limit
            )
        })
    }
}
