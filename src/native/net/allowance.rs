//! Limits on the memory that callers may fill.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Memory that a caller may fill, which may itself be part of a larger allowance.
#[derive(Debug)]
pub(crate) struct Allowance {
    used: AtomicUsize,
    pub limit: usize,
    whole: Option<Arc<Allowance>>,
}

impl Allowance {
    /// So much is never refused, so that callers who fill the whole do not stop those who ask for little.
    const ASSURED_BYTES: usize = 64 * 1024;

    #[cfg(feature = "proxy")]
    pub fn new(limit: usize, whole: Option<Arc<Self>>) -> Arc<Self> {
        Arc::new(Self { used: AtomicUsize::new(0), limit, whole })
    }

    #[inline]
    pub fn has_room(&self, bytes: usize) -> bool {
        let needed = self.used.load(Relaxed).saturating_add(bytes);
        let fits_in_whole = |whole: &Arc<Self>| needed <= Self::ASSURED_BYTES || whole.has_room(bytes);
        needed <= self.limit && self.whole.as_ref().is_none_or(fits_in_whole)
    }

    /// Whether its own limit has room, whatever others have filled.
    #[cfg(feature = "proxy")]
    pub fn has_own_room(&self, bytes: usize) -> bool {
        self.used.load(Relaxed).saturating_add(bytes) <= self.limit
    }

    /// How many bytes of requests may be read now. They stop at half of the whole, which leaves room for their replies.
    #[cfg(feature = "proxy")]
    #[inline]
    pub fn room_for_requests(&self) -> usize {
        let is_full = self.whole.as_ref().is_some_and(|whole| whole.used.load(Relaxed) > whole.limit / 2);
        if is_full { Self::ASSURED_BYTES.saturating_sub(self.used.load(Relaxed)) } else { usize::MAX }
    }

    /// A charge that starts at nothing.
    #[cfg(feature = "proxy")]
    pub fn charge(self: &Arc<Self>) -> Charge {
        Charge { allowance: self.clone(), bytes: 0 }
    }

    /// Changes a charge of `old` bytes to one of `new`.
    #[inline]
    pub fn recharge(&self, old: usize, new: usize) {
        if old != new {
            // Only what is past the assured part counts in the whole, so that busy threads seldom share a cache line.
            let before = self.used.fetch_add(new.wrapping_sub(old), Relaxed);
            let past = |used: usize| used.saturating_sub(Self::ASSURED_BYTES);
            if let Some(whole) = &self.whole {
                whole.recharge(past(before), past(before.wrapping_add(new).wrapping_sub(old)));
            }
        }
    }
}

/// Memory that counts against an allowance until this is dropped.
#[cfg(feature = "proxy")]
pub(crate) struct Charge {
    allowance: Arc<Allowance>,
    bytes: usize,
}

#[cfg(feature = "proxy")]
impl Charge {
    pub fn has_room(&self, bytes: usize) -> bool {
        self.allowance.has_room(bytes)
    }

    /// Says whether there was room.
    pub fn add(&mut self, bytes: usize) -> bool {
        self.has_room(bytes).then(|| self.force(bytes)).is_some()
    }

    /// Adds memory that has already been taken.
    pub fn force(&mut self, bytes: usize) {
        self.allowance.recharge(0, bytes);
        self.bytes += bytes;
    }

    pub fn remove(&mut self, bytes: usize) {
        self.allowance.recharge(bytes, 0);
        self.bytes -= bytes;
    }

    /// Keeps the charge for as long as any clone of the bytes lives.
    pub fn attach(self, bytes: Vec<u8>) -> bytes::Bytes {
        struct Charged {
            bytes: Vec<u8>,
            _charge: Charge,
        }
        impl AsRef<[u8]> for Charged {
            fn as_ref(&self) -> &[u8] {
                &self.bytes
            }
        }
        bytes::Bytes::from_owner(Charged { bytes, _charge: self })
    }
}

#[cfg(feature = "proxy")]
impl Drop for Charge {
    fn drop(&mut self) {
        self.allowance.recharge(self.bytes, 0);
    }
}
