//! The tasks that keep the list of a shard's replicas, and a link to each one that is fit to be read.

use super::Engine;
use super::link::Link;
use super::nodes::{Node, NodeState, ShardNodes};
use crate::native::guard::CHECK_INTERVAL;
use crate::native::guard::lineage::Lineage;
use crate::native::guard::store::{self, Found};
use crate::native::net::{Info, housekeeping_timeout};
use crate::native::resp::Protocol;
use crate::native::{Error, Result};
use crate::topology::Address;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use tokio::time::sleep;

/// For so long the first reads wait for a replica.
const FIRST_REPLICA_WAIT: Duration = Duration::from_millis(250);
const REPLICA_LIST_INTERVAL: Duration = Duration::from_secs(1);

pub(super) async fn keep_replicas(engine: Arc<Engine>, nodes: Arc<ShardNodes>, protocol: Protocol) {
    let replicas = &nodes.replicas[protocol as usize];
    let list = async || {
        let shard = nodes.shard.read().clone();
        let Ok(addresses) = engine.network.replica_addresses(&shard).await else { return };
        let mut listed = replicas.nodes.write();
        listed.extract_if(.., |(address, _)| !addresses.contains(address)).for_each(|(_, node)| node.retire());
        for address in addresses {
            if !listed.iter().any(|(known, _)| *known == address) {
                listed.push((address.clone(), nodes.replica_node(&address, protocol)));
            }
        }
    };
    let first_links = async {
        list().await;
        loop {
            let version = engine.version();
            if !replicas.nodes.read().iter().any(|(_, node)| matches!(node.state(), NodeState::Opening)) {
                return;
            }
            engine.changed_since(version).await;
        }
    };
    let shard_timeout = nodes.shard.read().settings().timeout;
    let wait =
        shard_timeout.map_or(FIRST_REPLICA_WAIT, |timeout| (timeout / 8).max(FIRST_REPLICA_WAIT).min(timeout / 2));
    _ = tokio::time::timeout(wait, first_links).await;
    replicas.lister.set(NodeState::Down(Error::Unavailable(String::new())));
    engine.announce_change();
    loop {
        let has_sentinels = nodes.shard.read().has_sentinels();
        sleep(if has_sentinels { REPLICA_LIST_INTERVAL } else { CHECK_INTERVAL }).await;
        list().await;
    }
}

pub(super) async fn keep_replica(
    engine: Arc<Engine>,
    nodes: Arc<ShardNodes>,
    node: Arc<Node>,
    address: Address,
    protocol: Protocol,
) {
    loop {
        let shard = nodes.shard.read().clone();
        let serve = async {
            let link = Arc::new(engine.connect(&shard, address.clone(), protocol).await?);
            let outcome = async {
                let mut verified = None;
                check_replica(&engine, &nodes, &link, &mut verified).await?;
                node.set(NodeState::Open(link.clone()));
                engine.announce_change();
                loop {
                    tokio::select! {
                        () = sleep(CHECK_INTERVAL) => {}
                        () = link.wants_check.notified() => link.doubts_role.store(false, Relaxed),
                        error = link.connection.closed() => return Err(error),
                    }
                    let silent = |_| Err(Error::Unavailable("it does not answer".to_owned()));
                    let check = tokio::time::timeout(
                        housekeeping_timeout(&shard),
                        check_replica(&engine, &nodes, &link, &mut verified),
                    );
                    check.await.unwrap_or_else(silent)?;
                }
            };
            outcome.await.inspect_err(|error: &Error| link.close(&error.to_string()))
        };
        let Err(cause): Result<std::convert::Infallible> = serve.await;
        if !engine.options.is_quiet && !matches!(node.state(), NodeState::Down(_)) {
            tracing::warn!(shard = &*nodes.name, replica = %address, %cause, "not reading from a replica");
        }
        node.set(NodeState::Down(cause));
        engine.announce_change();
        sleep(CHECK_INTERVAL / 2).await;
    }
}

/// The record reaches a replica with the data, so it also shows one that is empty or follows another shard.
async fn check_replica(engine: &Arc<Engine>, nodes: &ShardNodes, link: &Link, verified: &mut Verified) -> Result<()> {
    let unfit = |cause: &str| Error::Unavailable(format!("the replica of {} {cause}", link.connection.server));
    let replication = link.connection.info("replication").await?;
    let is_cut_off = !replication.is_fed();
    if !replication.is_replica() || is_cut_off && !link.shard.settings().stale_reads {
        return Err(unfit("is not following a primary"));
    }
    if !has_primarys_history(engine, nodes, link, &replication, verified).await {
        return Err(unfit("follows another primary"));
    }
    link.is_cut_off.store(is_cut_off, Relaxed);
    let head = store::read_head(&link.connection).await?;
    if head.is_empty() || head != *link.head.lock() {
        let Found { record, head } = store::read(&link.connection).await?;
        let record = record.ok_or_else(|| unfit("has no placement record"))?;
        if !engine.take_in_from_replica(link.shard.name(), &record) {
            return Err(unfit("follows another primary"));
        }
        link.epoch.store(record.epoch(), Relaxed);
        *link.head.lock() = head;
    }
    Ok(())
}

/// A replica's replication id, and the process of the primary that was found to have its history.
type Verified = Option<(String, String)>;

/// A replica of a replaced primary can have the shard's record and a live link, and still never get another write.
async fn has_primarys_history(
    engine: &Arc<Engine>,
    nodes: &ShardNodes,
    link: &Link,
    replica: &Info,
    verified: &mut Verified,
) -> bool {
    let ask = async {
        let primary = loop {
            let version = engine.version();
            match nodes.primaries[link.protocol as usize].state() {
                NodeState::Opening => engine.changed_since(version).await,
                NodeState::Open(primary) if !primary.run.is_empty() => break primary,
                _ => return None,
            }
        };
        let pair = Some((replica.text("master_replid").to_owned(), primary.run.clone()));
        if *verified != pair {
            let lineage = Lineage::of(&primary.connection.info("replication").await.ok()?, replica);
            *verified = pair.filter(|_| lineage.has_every_write());
        }
        Some(verified.is_some())
    };
    // Without the primary, only the address that the replica follows can tell.
    let answer = tokio::time::timeout(FIRST_REPLICA_WAIT / 2, ask).await.ok().flatten();
    let follows_former =
        |view: Arc<super::View>| view.deployment.member(&nodes.name).is_some_and(|it| it.is_left_behind(replica));
    answer.unwrap_or_else(|| !engine.view().is_some_and(follows_former))
}
