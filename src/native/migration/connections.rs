//! Finds connections that would go on using the old placement.

use super::Options;
use crate::Shard;
use crate::native::Result;
use crate::native::net::{ADMIN_NAME, Deployment, concurrently};
use std::collections::BTreeMap;
use std::time::Duration;

/// A connection that has just opened has no name yet, and one that is closing is about to go. A culprit is there in
/// every listing.
const LISTINGS: usize = 4;
const PAUSE: Duration = Duration::from_millis(150);
const NAMED_IN_A_MESSAGE: usize = 20;

/// A message that lists the connections to the previous shards that do not know of the migration, if there are any.
pub(super) async fn unaware(deployment: &Deployment, options: &Options) -> Result<Option<String>> {
    let topology = &deployment.topology;
    let shards =
        topology.previous().into_iter().flat_map(|previous| previous.names()).filter_map(|name| topology.shard(name));
    let found = concurrently(shards.map(|shard| unaware_of_shard(deployment, shard, options))).await;
    let found = found.into_iter().collect::<Result<Vec<_>>>()?.concat();
    let lines: String = found.iter().take(NAMED_IN_A_MESSAGE).map(|line| format!("\n  {line}")).collect();
    Ok((!found.is_empty()).then(|| {
        format!(
            "{} connections do not know of this migration; give their clients the moving topology or stop them, or name \
             harmless ones with --allow-connection NAME|USER|HOST:{lines}",
            found.len()
        )
    }))
}

async fn unaware_of_shard(deployment: &Deployment, shard: &Shard, options: &Options) -> Result<Vec<String>> {
    let mut addresses = vec![deployment.primary_address(shard).await?];
    addresses.extend(deployment.replica_addresses(shard).await?);
    let mut found = Vec::new();
    for address in addresses {
        let server = deployment.connect_admin(shard, &address).await?;
        let list = async || {
            let text: String = server.query(redis::cmd("CLIENT").arg("LIST")).await?;
            Ok::<_, crate::native::Error>(suspects(
                &text,
                shard,
                &deployment.client_name(),
                &options.allowed_connections,
            ))
        };
        let mut culprits = list().await?;
        for _ in 1..LISTINGS {
            if !culprits.is_empty() {
                tokio::time::sleep(PAUSE).await;
                let still_there = list().await?;
                culprits.retain(|id, _| still_there.contains_key(id));
            }
        }
        found.extend(culprits.into_values().map(|culprit| format!("on {}: {culprit}", server.server)));
    }
    Ok(found)
}

/// The connections in a reply to `CLIENT LIST` that could use the shard's keys the old way, by id.
fn suspects(list: &str, shard: &Shard, aware_name: &str, allowed: &[String]) -> BTreeMap<String, String> {
    let suspect = |line: &str| {
        let field = |name: &str| {
            line.split(' ').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')).unwrap_or_default()
        };
        let (name, address, user) = (field("name"), field("addr"), field("user"));
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host.trim_matches(['[', ']']));
        let is_elsewhere = field("db") != shard.settings().database.to_string();
        let is_replication = field("flags").contains(['S', 'M']) && !field("flags").contains('O');
        let is_known = [aware_name, ADMIN_NAME].contains(&name) || name.starts_with("sentinel-");
        let is_allowed = allowed
            .iter()
            .any(|allowed| !allowed.is_empty() && [name, address, host, user].contains(&allowed.as_str()));
        let description = format!("from {address}, name {name:?}, user {user:?}, last command {}", field("cmd"));
        (!is_elsewhere && !is_replication && !is_known && !is_allowed).then(|| (field("id").to_owned(), description))
    };
    list.lines().filter_map(suspect).collect()
}
