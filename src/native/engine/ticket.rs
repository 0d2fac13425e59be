//! Orders events across threads, with no clock.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Gives numbers that only rise.
pub(super) fn ticket() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}
