//! A shard's servers, and the state of the link to each.

use super::link::Link;
use super::meters::Meters;
use super::timeouts::Timeouts;
use super::{Engine, Task};
use crate::Shard;
use crate::native::Error;
use crate::topology::{Address, Servers};
use parking_lot::{Mutex, RwLock};
use std::hash::BuildHasher;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

/// One server in one protocol. From its first use on, a task keeps a link to it open.
#[derive(Default)]
pub(super) struct Node {
    state: RwLock<NodeState>,
    keeper: Mutex<Option<Task>>,
    version: Mutex<String>,
}

#[derive(Default, Clone)]
pub(super) enum NodeState {
    #[default]
    Opening,
    Open(Arc<Link>),
    /// It cannot be reached, and its commands wait for it.
    Away(Error),
    Down(Error),
    Retired,
}

impl Node {
    pub fn state(&self) -> NodeState {
        match &*self.state.read() {
            NodeState::Open(link) if link.connection.is_closed() => NodeState::Opening,
            state => state.clone(),
        }
    }

    pub fn set(&self, new: NodeState) {
        if let NodeState::Open(link) = &new {
            self.version.lock().clone_from(&link.version);
        }
        let mut state = self.state.write();
        match (&*state, &new) {
            (NodeState::Retired, NodeState::Open(link)) => link.finish(),
            (NodeState::Retired, _) => {}
            _ => *state = new,
        }
    }

    pub fn start<F: Future<Output = ()> + Send + 'static>(&self, keep: impl FnOnce() -> Option<F>) {
        let mut keeper = self.keeper.lock();
        if keeper.as_ref().is_none_or(Task::has_ended) && !matches!(*self.state.read(), NodeState::Retired) {
            *keeper = keep().map(Task::spawn);
        }
    }

    /// Commands in flight still get their replies.
    pub fn retire(&self) {
        let earlier = std::mem::replace(&mut *self.state.write(), NodeState::Retired);
        if let NodeState::Open(link) = earlier {
            link.finish();
        }
        self.keeper.lock().take();
    }
}

/// A shard's replicas in one protocol. From their first use on, a task keeps the list up to date.
#[derive(Default)]
pub(super) struct Replicas {
    pub nodes: RwLock<Vec<(Address, Arc<Node>)>>,
    /// It is `Opening` while the first reads should wait for a replica, and not go to the primary.
    pub lister: Node,
}

pub(super) struct ShardNodes {
    pub engine: Weak<Engine>,
    pub name: Arc<str>,
    /// Its replicas may change. With any other change, new nodes take the place of these.
    pub shard: RwLock<Shard>,
    /// Stands for the name where that must be compared quickly.
    pub key: u64,
    pub timeouts: Timeouts,
    pub stale_reads: bool,
    pub primaries: [Node; 2],
    pub replicas: [Replicas; 2],
    pub meters: Meters,
    /// Held from reading the record until the engine has taken it in, so that an older reading never follows a newer.
    pub reading: tokio::sync::Mutex<()>,
    turn: AtomicUsize,
}

impl ShardNodes {
    pub fn new(engine: &Arc<Engine>, shard: Shard) -> Arc<Self> {
        Arc::new(Self {
            engine: Arc::downgrade(engine),
            name: shard.name().into(),
            key: fnv::FnvBuildHasher::default().hash_one(shard.name()),
            timeouts: Timeouts::new(&shard, engine.options.serves_connections),
            stale_reads: shard.settings().stale_reads,
            primaries: Default::default(),
            replicas: Default::default(),
            meters: Meters::new(shard.name()),
            reading: tokio::sync::Mutex::default(),
            turn: AtomicUsize::new(fastrand::usize(..)),
            shard: RwLock::new(shard),
        })
    }

    /// Takes another description of the shard, if its links can stay as they are.
    pub fn adapt(&self, new: &Shard, is_same_server: bool) -> bool {
        let mut old = self.shard.write();
        let has_same_primary = match (old.servers(), new.servers()) {
            (Servers::Fixed { primary, .. }, Servers::Fixed { primary: other, .. }) => primary == other,
            (servers @ Servers::Sentinel { .. }, others @ Servers::Sentinel { .. }) => servers == others,
            _ => is_same_server,
        };
        let can_stay = has_same_primary && old.settings() == new.settings();
        if can_stay {
            *old = new.clone();
        }
        can_stay
    }

    pub fn retire(&self) {
        self.primaries.iter().for_each(Node::retire);
        for replicas in &self.replicas {
            replicas.lister.retire();
            replicas.nodes.write().drain(..).for_each(|(_, node)| node.retire());
        }
    }

    #[inline]
    pub fn timeout(&self) -> Option<Duration> {
        self.timeouts.command
    }

    pub fn is_open(&self) -> bool {
        self.primaries.iter().any(|node| matches!(node.state(), NodeState::Open(_)))
    }

    /// Whether it is connected, and its server is keeping up.
    pub fn is_responsive(&self) -> bool {
        let is_congested =
            |node: &Node| matches!(node.state(), NodeState::Open(link) if link.connection.is_congested());
        self.is_open() && !self.primaries.iter().any(is_congested)
    }

    /// Why its commands fail at once, if they do.
    pub fn failure(&self) -> Option<Error> {
        let failure = |node: &Node| match &*node.state.read() {
            NodeState::Down(error) => Some(error.clone()),
            _ => None,
        };
        self.primaries.iter().find_map(failure).filter(|_| !self.is_open())
    }

    /// The version that its primary last gave.
    #[cfg(feature = "proxy")]
    pub fn version(&self) -> Option<String> {
        self.primaries.iter().map(|node| node.version.lock().clone()).find(|version| !version.is_empty())
    }

    /// Says which replica a caller's next reads go to.
    pub fn next_turn(&self) -> usize {
        self.turn.fetch_add(1, Relaxed)
    }
}
