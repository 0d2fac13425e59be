//! What callers have handed to a connection, until its driver takes it.

use super::inbox::Inbox;
use super::outbox::Outbox;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::task::Waker;
use std::time::{Duration, Instant};

/// As the number of replies: all that ever come, and then one error when the connection closes.
pub(super) const ENDLESS: usize = usize::MAX;

/// A connection is congested while it has more than this to write.
pub(super) const BACKLOG_BYTES: usize = 4 * 1024 * 1024;

/// How long a request waits for a server that sends nothing. A server that is answering earlier requests is not late.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Timeout {
    /// Silence before this moment does not count.
    pub since: Instant,
    pub silence: Duration,
}

#[derive(Default)]
pub(super) struct Shared {
    pub queue: Mutex<Queue>,
    /// Whether the state is no longer `Open`, for asking without the lock.
    pub is_closed: AtomicBool,
    /// Whether the server is silent or has a backlog, so that more requests would only pile up.
    pub is_congested: AtomicBool,
    /// Tells of every change of the state, of `is_congested` and of `silent_since`.
    pub changed: tokio::sync::Notify,
}

#[derive(Default)]
pub(super) struct Queue {
    pub out: Outbox,
    pub waiting: VecDeque<Waiting>,
    /// All the bytes ever queued.
    pub offset: u64,
    /// Present while the driver is waiting for work.
    pub driver: Option<Waker>,
    pub state: State,
    /// Set while the server owes a reply and has sent nothing for a noticeable time.
    pub silent_since: Option<Instant>,
    /// When the server last showed a sign of life on another connection.
    pub heard_elsewhere_at: Option<Instant>,
}

#[derive(Default, Clone)]
pub(super) enum State {
    #[default]
    Open,
    /// It takes no more commands, and closes when the last reply has come.
    Finishing,
    /// It has closed after its last reply, so nothing that was sent on it can still run.
    Drained,
    /// With the cause.
    Closed(String),
}

impl State {
    pub fn has_ended(&self) -> bool {
        matches!(self, Self::Drained | Self::Closed(_))
    }

    pub fn cause(&self) -> &str {
        if let Self::Closed(cause) = self { cause } else { "it was given up" }
    }
}

/// Commands whose replies have yet to come.
pub(super) struct Waiting {
    /// `None` if nobody wants the replies, as after the timeout.
    pub inbox: Option<Arc<Inbox>>,
    pub replies: usize,
    pub timeout: Option<Timeout>,
    /// Where they lie among all the bytes queued, which shows how much of them has been sent.
    pub bytes: std::ops::Range<u64>,
}
