//! Keeps callers that block on the same keys in their order of arrival, while their commands are not on a server.
//!
//! Redis serves blocked clients in turn. So it is enough that they reach it in turn: at first, and again after a cut-over
//! or a failover.

use super::Target;
use super::ticket::ticket;
use parking_lot::Mutex;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use tokio::sync::Notify;

/// By what they wait for.
#[derive(Default)]
pub(crate) struct Waiters(Mutex<HashMap<Arc<QueueKey>, Queue>>);

/// Where a command goes, and its bytes with the timeout left aside.
type QueueKey = (Target, Vec<u8>);

/// By ticket.
type Queue = BTreeMap<u64, Arc<Notify>>;

/// A caller's place in one queue, which it keeps however often it leaves and comes back.
pub(super) struct Place<'a> {
    waiters: &'a Waiters,
    queue: Arc<QueueKey>,
    ticket: u64,
    is_first: Arc<Notify>,
}

impl Waiters {
    pub(super) fn join(&self, target: &Target, command: &[u8]) -> Place<'_> {
        let queue = Arc::new((target.clone(), command.to_vec()));
        let place = Place { waiters: self, queue, ticket: ticket(), is_first: Arc::default() };
        place.come_back();
        place
    }
}

impl Place<'_> {
    pub fn come_back(&self) {
        self.waiters.0.lock().entry(self.queue.clone()).or_default().insert(self.ticket, self.is_first.clone());
    }

    /// Waits until nobody is ahead.
    pub async fn turn(&self) {
        let is_behind = || {
            let first = self.waiters.0.lock().get(&self.queue).and_then(|queue| queue.keys().next().copied());
            first.is_some_and(|first| first < self.ticket)
        };
        while is_behind() {
            self.is_first.notified().await;
        }
    }

    pub fn leave(&self) {
        let mut queues = self.waiters.0.lock();
        let Some(queue) = queues.get_mut(&self.queue) else { return };
        queue.remove(&self.ticket);
        match queue.values().next() {
            Some(next) => next.notify_one(),
            None => _ = queues.remove(&self.queue),
        }
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.leave();
    }
}
