//! Puts a command behind all that reached the proxy before it, on whichever connection and thread.

use super::listen::Listener;
use super::worker::Worker;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, Weak};

#[derive(Default)]
pub(super) struct Barrier {
    listeners: OnceLock<Vec<Weak<Listener>>>,
    workers: OnceLock<Weak<[Worker]>>,
    /// How many rounds have begun, and the last that has ended. One round serves all who were waiting when it began.
    begun: AtomicU64,
    ended: tokio::sync::Mutex<u64>,
}

impl Barrier {
    pub fn cover(&self, listeners: &[Arc<Listener>], workers: &Arc<[Worker]>) {
        _ = self.listeners.set(listeners.iter().map(Arc::downgrade).collect());
        _ = self.workers.set(Arc::downgrade(workers));
    }

    /// Ends when every thread has started the commands that had arrived.
    pub async fn pass(&self) {
        let (too_early, mut ended) = (self.begun.load(SeqCst), self.ended.lock().await);
        if *ended > too_early {
            return;
        }
        let round = self.begun.fetch_add(1, SeqCst) + 1;
        self.listeners
            .get()
            .into_iter()
            .flatten()
            .filter_map(Weak::upgrade)
            .for_each(|listener| listener.admit_waiting());
        let workers = self.workers.get().and_then(Weak::upgrade).unwrap_or_default();
        for caught_up in Vec::from_iter(workers.iter().map(Worker::catch_up)) {
            _ = caught_up.await;
        }
        *ended = round;
    }
}
