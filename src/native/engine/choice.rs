//! Chooses the link to a shard's primary or to one of its replicas, and has it opened on first use.

use super::link::Link;
use super::nodes::{Node, NodeState, ShardNodes};
use super::stall::Stall;
use super::{reconnect, replica_keeper};
use crate::native::Error;
use crate::native::guard::deployment::Deployment;
use crate::native::resp::Protocol;
use crate::topology::Address;
use std::sync::Arc;

impl ShardNodes {
    #[inline]
    pub fn primary(self: &Arc<Self>, protocol: Protocol) -> Result<Arc<Link>, Stall> {
        let node = &self.primaries[protocol as usize];
        let state = node.state();
        if let NodeState::Open(link) = state {
            return Ok(link);
        }
        node.start(|| Some(reconnect::keep_primary(self.engine.upgrade()?, self.clone(), protocol)));
        Err(match (state, self.failure()) {
            (NodeState::Down(error), _) | (_, Some(error)) => Stall::Fail(error),
            (NodeState::Away(error), _) => Stall::Wait { cause: error.to_string(), timeout: self.timeout() },
            _ => Stall::Wait {
                cause: format!("cannot connect to shard {}: timed out", self.name),
                timeout: self.timeout(),
            },
        })
    }

    /// A replica that is fit to read from, or `None` if the primary must serve.
    pub fn replica(
        self: &Arc<Self>,
        protocol: Protocol,
        turn: usize,
        deployment: &Deployment,
    ) -> Result<Option<Arc<Link>>, Stall> {
        let replicas = &self.replicas[protocol as usize];
        replicas.lister.start(|| Some(replica_keeper::keep_replicas(self.engine.upgrade()?, self.clone(), protocol)));
        let is_unreachable = |state| matches!(state, NodeState::Away(_) | NodeState::Down(Error::Unavailable(_)));
        // It is through the primary that a client takes part in a cut-over.
        let allows_stale = match self.primary(protocol) {
            Ok(_) => false,
            Err(_) if self.stale_reads => true,
            Err(_) if deployment.migration.is_none() && is_unreachable(self.primaries[protocol as usize].state()) => {
                false
            }
            Err(stall) => return Err(stall),
        };
        let nodes = replicas.nodes.read();
        let states = || (0..nodes.len()).map(|step| nodes[turn.wrapping_add(step) % nodes.len()].1.state());
        let fit = states().find_map(|state| match state {
            NodeState::Open(link) if link.is_fit_replica(deployment.epoch, allows_stale) => Some(link),
            _ => None,
        });
        if fit.is_none() && matches!(replicas.lister.state(), NodeState::Opening) {
            let cause = format!("cannot connect to shard {}: timed out", self.name);
            return Err(Stall::Wait { cause, timeout: self.timeout() });
        }
        Ok(fit)
    }

    /// The node of a replica that has just been listed.
    pub fn replica_node(self: &Arc<Self>, address: &Address, protocol: Protocol) -> Arc<Node> {
        let node = Arc::<Node>::default();
        node.start(|| {
            Some(replica_keeper::keep_replica(
                self.engine.upgrade()?,
                self.clone(),
                node.clone(),
                address.clone(),
                protocol,
            ))
        });
        node
    }
}
