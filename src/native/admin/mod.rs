//! The operator's tools: look at the servers, and record a placement on them.

mod adopt;
pub(crate) mod census;
mod doctor;
pub(crate) mod key_list;
pub(crate) mod scan;
pub(crate) mod shapes;
mod superseded;

pub use adopt::Adoption;
pub use census::{BigKey, Census, RuleUse, ShardCensus};
pub use doctor::{Diagnosis, NodeReport, NodeRole, diagnose};
pub use shapes::KeyShape;

use crate::Topology;
use crate::native::guard::record::KnownServer;
use crate::native::guard::{self, store};
use crate::native::handoff::STEP_TIMEOUT;
use crate::native::net::{Connection, Deployment, try_concurrently};
use crate::native::{Error, Phase, Result};

/// Told how many keys have been scanned, and of about how many.
pub type Progress<'a> = &'a (dyn Fn(u64, u64) + Sync);

/// Scans every primary, and holds each key against the topology's rules and placement.
pub async fn take_census(topology: Topology, progress: Progress<'_>) -> Result<Census> {
    let deployment = Deployment::new(topology, None);
    let primaries = connect_to_primaries(&deployment).await?;
    let mut has_begun = false;
    for (shard, primary) in deployment.topology.all_shards().iter().zip(&primaries) {
        let phase = store::read(primary).await?.0.and_then(|record| record.phase(&deployment, shard).ok());
        has_begun |= phase >= Some(Phase::Committed);
    }
    census::take(&deployment.topology, &primaries, census::Sizing::Every, has_begun, progress).await
}

/// Holds a topology against the servers before it goes to a router that cannot. If they are all empty it marks them,
/// since that router's callers are about to write where no record would say how.
///
/// It fails on any problem that [`diagnose`] finds, except that a replica, a Sentinel, or a primary at the address that
/// its peers know, is down. It gives those.
pub async fn verify(topology: Topology) -> Result<Vec<String>> {
    let (diagnosis, mut outages) = (diagnose(topology.clone()).await, Vec::new());
    for node in &diagnosis.nodes {
        let known = diagnosis.record.as_ref().and_then(|record| record.servers.get(&node.shard));
        let is_known =
            known.is_some_and(|known| topology.shard(&node.shard).map(KnownServer::of).as_ref() == Some(known));
        let is_primary_down = || {
            diagnosis
                .nodes
                .iter()
                .any(|other| other.shard == node.shard && other.role == NodeRole::Primary && other.is_down)
        };
        let is_outage = if node.role == NodeRole::Primary {
            node.is_down && is_known
        } else {
            node.is_down || node.is_cut_off && is_primary_down()
        };
        match node.problems.first() {
            Some(outage) if is_outage => outages.push(outage.clone()),
            Some(problem) => return Err(Error::Refused(problem.clone())),
            None => {}
        }
    }
    if diagnosis.record.is_none() {
        let deployment = Deployment::new(topology, None);
        guard::mark(&deployment, deployment.shard(0), false).await?;
    }
    Ok(outages)
}

/// A connection to each of [`Topology::all_shards`], for long work.
pub(crate) async fn connect_to_primaries(deployment: &Deployment) -> Result<Vec<Connection>> {
    let shards = deployment.topology.all_shards();
    try_concurrently(shards.iter().map(|shard| connect_for_long_work(deployment, shard))).await
}

pub(crate) async fn connect_for_long_work(deployment: &Deployment, shard: &crate::Shard) -> Result<Connection> {
    let mut connection = deployment.connect_admin_to_primary(shard).await?;
    connection.timeout = connection.timeout.max(STEP_TIMEOUT);
    Ok(connection)
}
