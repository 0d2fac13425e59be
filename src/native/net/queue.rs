//! What callers have handed to a connection, until its driver takes it.

use super::inbox::Inbox;
use super::outbox::Outbox;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::task::Waker;
use std::time::Instant;

/// As the number of replies: all that ever come, and then one error when the connection closes.
pub(super) const ENDLESS: usize = usize::MAX;

#[derive(Default)]
pub(super) struct Shared {
    pub queue: Mutex<Queue>,
    /// Whether the state is no longer `Open`, for asking without the lock.
    pub is_closed: AtomicBool,
    pub closed: tokio::sync::Notify,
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
}

#[derive(Default, Clone)]
pub(super) enum State {
    #[default]
    Open,
    /// It takes no more commands, and closes when the last reply has come.
    Finishing,
    /// With the cause.
    Closed(String),
}

/// Commands whose replies have yet to come.
pub(super) struct Waiting {
    /// `None` if nobody wants the replies, as after the deadline.
    pub inbox: Option<Arc<Inbox>>,
    pub replies: usize,
    pub deadline: Option<Instant>,
    /// Where the first of them starts among all the bytes queued, which shows whether it can have been sent.
    pub offset: u64,
}
