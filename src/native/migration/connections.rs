//! Finds connections that would go on using the old placement.

use super::Options;
use crate::Shard;
use crate::native::Result;
use crate::native::net::{ADMIN_NAME, CLIENT_NAME, Deadline, Deployment, try_concurrently};
use std::collections::BTreeMap;
use std::time::Duration;

/// A connection that has just opened has no name yet, and a shardwise client that has just reloaded is still closing its
/// old ones. These are culprits only if they stay so for this long.
const GRACE: Duration = Duration::from_millis(1200);
const PAUSE: Duration = Duration::from_millis(25);
const NAMED_IN_A_MESSAGE: usize = 20;

struct Suspect {
    description: String,
    /// Whether it is another program's and has begun to work, so that being seen once is enough.
    is_certain: bool,
}

/// A message that lists the connections to the previous shards that do not know of the migration, if there are any.
/// Looking for a while also finds programs that connect anew for each request.
pub(super) async fn unaware(deployment: &Deployment, options: &Options, look_for: Duration) -> Result<Option<String>> {
    let topology = &deployment.topology;
    let shards =
        topology.previous().into_iter().flat_map(|previous| previous.names()).filter_map(|name| topology.shard(name));
    let found =
        try_concurrently(shards.map(|shard| unaware_of_shard(deployment, shard, options, look_for))).await?.concat();
    let lines: String = found.iter().take(NAMED_IN_A_MESSAGE).map(|line| format!("\n  {line}")).collect();
    Ok((!found.is_empty()).then(|| {
        format!(
            "{} connections do not know of this migration; give their clients the moving topology or stop them, or name \
             harmless ones with --allow-connection NAME|USER|HOST:{lines}",
            found.len()
        )
    }))
}

async fn unaware_of_shard(
    deployment: &Deployment,
    shard: &Shard,
    options: &Options,
    look_for: Duration,
) -> Result<Vec<String>> {
    let mut addresses = vec![deployment.primary_address(shard).await?];
    addresses.extend(deployment.replica_addresses(shard).await?);
    let looks = addresses.iter().map(|address| async move {
        let server = deployment.connect_admin(shard, address).await?;
        let list = || async {
            let text: String = server.query(redis::cmd("CLIENT").arg("LIST")).await?;
            Ok::<_, crate::native::Error>(suspects(
                &text,
                shard,
                &deployment.client_name(),
                &options.allowed_connections,
            ))
        };
        let (looked_enough, grace) = (Deadline::after(look_for), Deadline::after(GRACE));
        let mut found = list().await?;
        while !looked_enough.has_passed() || !grace.has_passed() && found.values().any(|suspect| !suspect.is_certain) {
            tokio::time::sleep(PAUSE).await;
            let mut now = list().await?;
            found.retain(|id, suspect| suspect.is_certain || now.contains_key(id));
            now.retain(|_, suspect| suspect.is_certain);
            found.append(&mut now);
        }
        Ok(found
            .into_values()
            .map(|culprit| format!("on {}: {}", server.server, culprit.description))
            .collect::<Vec<_>>())
    });
    Ok(try_concurrently(looks).await?.concat())
}

/// A field of one line of `CLIENT LIST`.
pub(super) fn field<'line>(line: &'line str, name: &str) -> &'line str {
    line.split(' ').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')).unwrap_or_default()
}

/// The connections in a reply to `CLIENT LIST` that could use the shard's keys the old way, by id.
fn suspects(list: &str, shard: &Shard, aware_name: &str, allowed: &[String]) -> BTreeMap<String, Suspect> {
    let suspect = |line: &str| {
        let field = |name: &str| field(line, name);
        let (name, address, user) = (field("name"), field("addr"), field("user"));
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host.trim_matches(['[', ']']));
        let is_elsewhere = field("db") != shard.settings().database.to_string();
        let is_replication = field("flags").contains(['S', 'M']) && !field("flags").contains('O');
        let is_known = [aware_name, ADMIN_NAME].contains(&name) || name.starts_with("sentinel-");
        let is_allowed = allowed
            .iter()
            .any(|allowed| !allowed.is_empty() && [name, address, host, user].contains(&allowed.as_str()));
        let description = format!("from {address}, name {name:?}, user {user:?}, last command {}", field("cmd"));
        let is_opening =
            ["NULL", "auth", "hello", "select", "client"].iter().any(|command| field("cmd").starts_with(command));
        let suspect = Suspect { description, is_certain: !is_opening && !name.starts_with(CLIENT_NAME) };
        (!is_elsewhere && !is_replication && !is_known && !is_allowed).then(|| (field("id").to_owned(), suspect))
    };
    list.lines().filter_map(suspect).collect()
}
