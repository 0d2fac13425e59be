//! The one way from a caller's command to a server, shared by the Rust client, `exec` and the proxy.
//!
//! An [`Engine`] follows the placement records. What it knows at one moment is a [`View`], which routes a [`Target`] to
//! a link, or says that it must wait. A [`Session`] sends one caller's commands that way, and gives the replies in order.
//!
//! A command is routed and queued under one read lock on the view. So once a new view is in place, every command that
//! an older one routed is already in a connection's queue, and a cut-over can wait for the end of that queue.

mod aim;
mod blocking;
mod choice;
mod dedicated;
mod describe;
mod feed;
mod file_watch;
mod follow;
mod keeper;
mod keyspace_events;
mod link;
mod listener;
mod meters;
mod nodes;
mod reconnect;
mod replica_keeper;
mod scan;
#[cfg(feature = "proxy")]
mod script_kill;
mod scripts;
mod session;
mod stall;
mod ticket;
mod timeouts;
mod view;
#[cfg(feature = "proxy")]
mod wait;
mod waiters;
mod watch;
mod window;
mod writes;

pub(crate) use aim::{Home, Target};
pub(crate) use dedicated::SHARED_REQUEST_BYTES;
pub(crate) use describe::Call;
pub(crate) use feed::{Change, Heard, Topic};
pub(crate) use listener::Listener;
#[cfg(feature = "proxy")]
pub(crate) use listener::Receipt;
pub(crate) use meters::Role;
pub(crate) use scripts::{Script, Scripts};
pub(crate) use session::{Request, Session};
pub(crate) use stall::Stall;
pub(crate) use view::View;
#[cfg(feature = "proxy")]
pub(crate) use wait::Wait;
pub(crate) use waiters::Waiters;
pub(crate) use watch::Watch;
pub(crate) use writes::Effect;
#[cfg(feature = "proxy")]
pub(crate) use writes::Pipeline;

use crate::native::commands::Spec;
use crate::native::guard::Listing;
use crate::native::guard::layout::random_id;
use crate::native::net::Network;
use crate::native::resp::Command;
use crate::native::{Error, Resolver, Result};
use follow::Knowledge;
use parking_lot::{Mutex, RwLock};
use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

#[derive(Clone, Default)]
pub(crate) struct Options {
    pub resolver: Option<Resolver>,
    /// Whether each caller has a connection of its own to the engine, as with the proxy. Their number then limits the
    /// dedicated connections in place of `pool_size`, and they wait out a stall or an outage.
    pub serves_connections: bool,
    /// Whether it leaves changes of the deployment out of the log, since another engine in the process logs them.
    pub is_quiet: bool,
    /// Engines that serve the same callers share these.
    pub scripts: Arc<Scripts>,
    pub waiters: Arc<Waiters>,
}

pub(crate) struct Engine {
    network: Network,
    options: Options,
    /// Names this engine among a server's clients.
    id: String,
    knowledge: Mutex<Knowledge>,
    /// Absent until the servers have first answered.
    view: RwLock<Option<Arc<View>>>,
    /// Counts the changes that may end a wait: a new view, or a link that has opened or failed.
    version: AtomicU64,
    changed: tokio::sync::Notify,
    /// Lets one survey serve all the links that need it at once.
    surveying: tokio::sync::Mutex<()>,
    /// What the servers have said of commands that the table lacks.
    specs: RwLock<HashMap<Vec<u8>, Spec>>,
    /// What they have said of the number of arguments of any command, where 0 is no limit.
    #[cfg(feature = "proxy")]
    arities: RwLock<HashMap<Vec<u8>, i64>>,
    /// The epoch that each subscription has caught up with.
    listeners: Mutex<Vec<Weak<AtomicU32>>>,
}

impl Engine {
    /// Contacts no server yet. Its owner must [`close`](Self::close) it.
    pub fn new(listing: Listing, options: Options) -> Result<Arc<Self>> {
        let network = Network::new(options.resolver.clone());
        network.check_settings(listing.listed().all_shards())?;
        Ok(Arc::new(Self {
            network,
            options,
            id: random_id(),
            knowledge: Mutex::new(Knowledge::new(listing)),
            view: RwLock::default(),
            version: AtomicU64::new(0),
            changed: tokio::sync::Notify::new(),
            surveying: tokio::sync::Mutex::default(),
            specs: RwLock::default(),
            #[cfg(feature = "proxy")]
            arities: RwLock::default(),
            listeners: Mutex::default(),
        }))
    }

    /// Remembers the script that a command brings, and gives the one that it needs.
    #[inline]
    pub fn note_script(&self, command: Command<'_>) -> Option<Arc<Script>> {
        self.options.scripts.note(command)
    }

    #[cfg(feature = "proxy")]
    pub fn scripts(&self) -> &Scripts {
        &self.options.scripts
    }

    /// The present view, to look at. Sending goes through [`with_view`](Self::with_view).
    pub fn view(&self) -> Option<Arc<View>> {
        self.view.read().clone()
    }

    /// Lets `send` route and queue commands, while no other view can take this one's place.
    #[inline]
    pub fn with_view<T>(self: &Arc<Self>, send: impl FnOnce(&Arc<View>) -> Result<T, Stall>) -> Result<T, Stall> {
        if let Some(view) = &*self.view.read() {
            return send(view);
        }
        Err(self.start())
    }

    /// Tries `send` again after every change, until it no longer stalls or the deadline of a request made at `started`.
    pub async fn when_ready<T>(
        self: &Arc<Self>,
        started: Instant,
        mut send: impl FnMut(&Arc<View>) -> Result<T, Stall>,
    ) -> Result<T> {
        loop {
            let version = self.version();
            match self.with_view(&mut send) {
                Ok(sent) => return Ok(sent),
                Err(stall) => self.outwait(stall, version, started).await?,
            }
        }
    }

    /// The present view, once there is one.
    pub async fn first_view(self: &Arc<Self>) -> Result<Arc<View>> {
        self.when_ready(Instant::now(), |view| Ok(view.clone())).await
    }

    /// To be read before a try that may stall.
    #[inline]
    pub fn version(&self) -> u64 {
        self.version.load(SeqCst)
    }

    /// Waits until trying again is worthwhile, or fails as the stalled command must.
    pub async fn outwait(&self, stall: Stall, version: u64, started: Instant) -> Result<()> {
        match stall {
            Stall::Fail(error) => Err(error),
            Stall::Until(event) => event.await,
            Stall::Wait { cause, timeout } => {
                let left = timeout.map_or(Duration::MAX, |timeout| timeout.saturating_sub(started.elapsed()));
                tokio::time::timeout(left, self.changed_since(version)).await.map_err(|_| Error::Unavailable(cause))
            }
        }
    }

    /// Ends when the view, or the links that it leads to, meet a condition.
    async fn until_view(&self, holds: impl Fn(&View) -> bool) {
        loop {
            let version = self.version();
            if self.view().is_some_and(|view| holds(&view)) {
                return;
            }
            self.changed_since(version).await;
        }
    }

    async fn changed_since(&self, version: u64) {
        let changed = self.changed.notified();
        if self.version() == version {
            changed.await;
        }
    }

    fn announce_change(&self) {
        self.version.fetch_add(1, SeqCst);
        self.changed.notify_waiters();
    }
}

/// A spawned task that ends when this is dropped.
#[derive(Debug)]
pub(crate) struct Task(tokio::task::AbortHandle);

impl Task {
    pub fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(work).abort_handle())
    }

    /// True also when its runtime has shut down.
    pub fn has_ended(&self) -> bool {
        self.0.is_finished()
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}
