//! A shard's servers, and the choice among them.

use super::link::Link;
use super::node::Node;
use super::telemetry::Meters;
use crate::Shard;
use crate::native::commands::blocking;
use crate::native::net::{Deadline, Deployment, Request, patience};
use crate::native::{Error, Phase, Result};
use crate::topology::{Address, Servers};
use arc_swap::ArcSwap;
use redis::Value;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// How often Sentinels are asked for the replicas, while reads keep coming.
const REPLICA_LIST_LIFE: Duration = Duration::from_secs(1);

pub(super) struct ShardNodes {
    deployment: Arc<Deployment>,
    pub index: usize,
    pub primary: Arc<Node>,
    pub meters: Meters,
    replicas: ArcSwap<Vec<Arc<Node>>>,
    listed_at: Mutex<Option<Instant>>,
    turn: AtomicUsize,
}

impl ShardNodes {
    pub fn new(deployment: &Arc<Deployment>, shard: &Shard) -> Arc<Self> {
        let nodes = Arc::new(Self {
            deployment: deployment.clone(),
            index: shard.index(),
            primary: Node::new(deployment, shard.index(), None),
            meters: Meters::new(shard.name()),
            replicas: ArcSwap::default(),
            listed_at: Mutex::default(),
            turn: AtomicUsize::new(fastrand::usize(..)),
        });
        if let Servers::Fixed { replicas, .. } = shard.servers() {
            nodes.set_replicas(replicas.clone());
        }
        nodes
    }

    pub fn shard(&self) -> &Shard {
        self.deployment.shard(self.index)
    }

    /// The deadline of a request that starts now, and may block for this long.
    pub fn deadline(&self, blocks_for: Duration) -> Deadline {
        Deadline::after(self.shard().settings().timeout.map(|timeout| timeout.saturating_add(blocks_for)))
    }

    /// Whether the primary is known to have finished the topology's migration.
    pub fn is_settled(&self) -> bool {
        self.primary.live_link().is_some_and(|link| link.phase() == Phase::Settled)
    }

    /// Tries each healthy replica and then the primary. Asking twice is safe, since the request changes nothing.
    pub async fn read(self: &Arc<Self>, request: Request<'_>, deadline: Deadline) -> Result<Value> {
        if matches!(self.shard().servers(), Servers::Sentinel { .. }) {
            Box::pin(self.refresh_replicas(deadline)).await;
        }
        let replicas = self.replicas.load_full();
        let turn = self.turn.fetch_add(1, Relaxed);
        for replica in (0..replicas.len()).map(|step| &replicas[turn.wrapping_add(step) % replicas.len()]) {
            let deadline = deadline.or_after(patience(self.shard()));
            let Some(link) = replica.optional_link(deadline).await else { continue };
            match link.send(request, deadline.halved()).await.and_then(require_data) {
                Err(error) if !matches!(error, Error::Redis(_)) => link.retire(&error),
                reply => return reply,
            }
        }
        self.primary.link(deadline).await?.send(request, deadline).await
    }

    async fn refresh_replicas(self: &Arc<Self>, deadline: Deadline) {
        let is_first = {
            let mut listed_at = self.listed_at.lock().expect("no holder panics");
            if listed_at.is_some_and(|at| at.elapsed() < REPLICA_LIST_LIFE) {
                return;
            }
            listed_at.replace(Instant::now()).is_none()
        };
        let nodes = self.clone();
        let refresh = tokio::spawn(async move {
            if let Ok(addresses) = nodes.deployment.replica_addresses(nodes.shard()).await {
                nodes.set_replicas(addresses);
            }
        });
        if is_first {
            deadline.halved().limit(refresh).await;
        }
    }

    fn set_replicas(&self, addresses: Vec<Address>) {
        let known = self.replicas.load();
        let node = |address: Address| match known.iter().find(|node| node.replica.as_ref() == Some(&address)) {
            Some(node) => node.clone(),
            None => Node::new(&self.deployment, self.index, Some(address)),
        };
        self.replicas.store(Arc::new(addresses.into_iter().map(node).collect()));
    }
}

/// Sends to a primary, on a dedicated connection if the request would hold up the shared one.
pub(super) async fn send_to_primary(
    link: &Link,
    request: Request<'_>,
    blocks: bool,
    deadline: Deadline,
) -> Result<Value> {
    if !blocks {
        return link.send(request, deadline).await;
    }
    let lease = Box::pin(link.lease(&link.dedicated, deadline)).await?;
    let reply = Box::pin(lease.connection.send(request, deadline)).await?;
    lease.release();
    Ok(reply)
}

/// The longest that a request may block. Nothing blocks inside a transaction.
pub(super) fn blocking_time(request: Request<'_>) -> Duration {
    let timeouts = request.commands().filter_map(blocking::timeout).filter(|_| !request.is_transaction());
    timeouts.fold(Duration::ZERO, Duration::saturating_add)
}

/// Turns the replies by which a replica says that it has no usable data into a failure of that replica.
fn require_data(reply: Value) -> Result<Value> {
    let replies = reply.as_sequence().unwrap_or(std::slice::from_ref(&reply));
    match replies.last() {
        Some(Value::ServerError(error)) if ["LOADING", "MASTERDOWN"].contains(&error.code()) => {
            Err(Error::Unavailable(error.to_string()))
        }
        _ => Ok(reply),
    }
}
