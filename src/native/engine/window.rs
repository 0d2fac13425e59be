//! How much one caller may have in flight, so that it fills neither memory nor the queue that it shares with others.

use std::ops::RangeInclusive;
use std::time::Duration;

/// Its requests may have this size in all, and so may its replies, judging by those that it has had.
const BYTES: usize = 4 * 1024 * 1024;
const FIRST_GUESS_BYTES: usize = 32 * 1024;
/// So many are allowed whatever their size.
const LEAST_REPLIES: usize = 2;
/// A caller starts with about as many commands as Redis takes from one client before it serves the next. It gets more for
/// as long as they are answered quickly.
const REPLIES: RangeInclusive<usize> = 128..=2048;
const QUICK: Duration = Duration::from_millis(100);

pub(crate) struct Window {
    pending: usize,
    most_pending: usize,
    /// Whether it has sent a script since it last had all its replies.
    has_scripts: bool,
    request_bytes: usize,
    typical_reply_bytes: usize,
}

impl Default for Window {
    fn default() -> Self {
        Self {
            pending: 0,
            has_scripts: false,
            most_pending: *REPLIES.start(),
            request_bytes: 0,
            typical_reply_bytes: FIRST_GUESS_BYTES,
        }
    }
}

impl Window {
    #[inline]
    pub fn pending(&self) -> usize {
        self.pending
    }

    /// About how many bytes of requests have yet to be answered.
    #[cfg(feature = "proxy")]
    #[inline]
    pub fn request_bytes(&self) -> usize {
        self.request_bytes
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        let bytes = self.request_bytes.max(self.pending * self.typical_reply_bytes);
        self.pending < LEAST_REPLIES || self.pending < self.most_pending && bytes < BYTES
    }

    #[inline]
    pub fn add(&mut self, replies: usize, request_bytes: usize) {
        (self.pending, self.request_bytes) = (self.pending + replies, self.request_bytes + request_bytes);
    }

    /// Earlier commands say nothing of how long scripts take, so a pipeline with those starts small.
    #[cfg(feature = "proxy")]
    #[inline]
    pub fn expect_script(&mut self) {
        if !std::mem::replace(&mut self.has_scripts, true) {
            self.most_pending = *REPLIES.start();
        }
    }

    /// One reply has been taken. Its request counts as one of average size.
    #[inline]
    pub fn remove(&mut self) {
        if self.pending == 1 {
            (self.request_bytes, self.has_scripts) = (0, false);
        } else if self.request_bytes > FIRST_GUESS_BYTES {
            self.request_bytes -= self.request_bytes / self.pending;
        }
        self.pending -= 1;
    }

    /// A reply of this size has come.
    #[inline]
    pub fn weigh(&mut self, bytes: usize) {
        self.typical_reply_bytes = bytes.min(BYTES).max(self.typical_reply_bytes - self.typical_reply_bytes / 16);
    }

    /// Some commands that were sent together have been answered in this time.
    #[inline]
    pub fn time(&mut self, elapsed: Duration) {
        self.most_pending =
            if elapsed < QUICK { (2 * self.most_pending).min(*REPLIES.end()) } else { *REPLIES.start() };
    }
}
