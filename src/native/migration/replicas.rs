//! Waits for replicas to hold what has moved, so that neither a read nor a failover afterwards misses it.

use crate::Shard;
use crate::native::net::{Deadline, Deployment, try_concurrently};
use crate::native::{Error, Result};
use std::time::Duration;

const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub(super) async fn wait(deployment: &Deployment, patience: Duration) -> Result<()> {
    let deadline = Deadline::after(patience);
    try_concurrently(deployment.topology.shards().iter().map(|shard| wait_for_shard(deployment, shard, deadline)))
        .await
        .map(drop)
}

async fn wait_for_shard(deployment: &Deployment, shard: &Shard, deadline: Deadline) -> Result<()> {
    let primary = deployment.connect_admin_to_primary(shard).await?.info("replication").await?;
    for address in deployment.replica_addresses(shard).await? {
        let replica = deployment.connect_admin(shard, &address).await?;
        loop {
            let info = replica.info("replication").await?;
            let follows =
                info.text("master_link_status") == "up" && info.text("master_replid") == primary.text("master_replid");
            if follows && info.number("slave_repl_offset") >= primary.number("master_repl_offset") {
                break;
            }
            if deadline.has_passed() {
                let advice = "run the migration again when it has, or take it out of the topology";
                return Err(Error::Unavailable(format!(
                    "every key has moved, but the replica of {} has not caught up; {advice}",
                    replica.server
                )));
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
    Ok(())
}
