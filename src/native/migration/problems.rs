//! What stops a migration, in the words that both the check and the run use.

use super::Options;
use crate::Shard;
use crate::native::admin::KeyShape;
use crate::native::admin::callers::{self, Callers, Other, THOROUGH_LOOK, other_programs};
use crate::native::admin::census::list_shapes;
use crate::native::admin::doctor::describe_loss;
use crate::native::admin::snapshot::ClusterSnapshot;
use crate::native::guard::layout::Layout;
use crate::native::guard::record::{Loss, Record};
use crate::native::keys::show_key;
use crate::native::net::{Connection, try_concurrently};
use crate::native::{Error, Result};
use std::time::Duration;

/// Fails if programs that do not follow the record are connected to these shards, unless the migration is to wait for them.
pub(super) async fn other_callers(
    snapshot: &ClusterSnapshot<'_>,
    shards: Vec<&Shard>,
    options: &Options,
) -> Result<()> {
    let look_for = if options.checks_every_key { THOROUGH_LOOK } else { Duration::ZERO };
    let look = async |shard: &Shard| {
        let (network, mut others) = (snapshot.network, Vec::new());
        let mut addresses = network.replica_addresses(shard).await?;
        addresses.insert(0, network.primary_address(shard).await?);
        for address in addresses {
            let Ok(server) = network.connect_admin(shard, &address).await else { continue };
            match other_programs(&server, shard.settings().database, &options.allowed_connections, look_for).await {
                Err(Error::Redis(_)) if options.stopped => {}
                Err(Error::Redis(_)) => return Err(Error::Refused(lacks_client(&server.server))),
                found => others.extend(found?),
            }
        }
        Ok(others)
    };
    let mut looks = Vec::new();
    for shard in shards {
        looks.push(look(shard));
    }
    let others = try_concurrently(looks).await?.concat();
    if others.is_empty() || options.wait { Ok(()) } else { Err(Error::Refused(callers_problem(&others))) }
}

/// For a source that cannot report its writes. The operator's word that callers are down does not count against a client
/// that can be seen.
pub(super) async fn require_stopped(source: &Connection, shard: &Shard, options: &Options) -> Result<()> {
    let lack = format!("{} does not allow CLIENT TRACKING, so writes during the copy would be lost", source.server);
    let client = match Callers::of(source, shard.settings().database, &[]).await {
        Err(Error::Redis(_)) => None,
        callers => callers?.links.into_values().next(),
    };
    match client {
        _ if !options.stopped => {
            Err(Error::Refused(format!("{lack}; stop every caller and proxy, and run again with --stopped")))
        }
        Some(client) => {
            Err(Error::Refused(format!("{lack}, and a proxy or client is connected from {}; stop it", client.address)))
        }
        None => Ok(()),
    }
}

/// Whether a record shows that its server was once a shard of this deployment, and is none now.
pub(super) fn has_retired(record: &Record, live: &Layout) -> bool {
    let is_ours = record.deployment.is_same_deployment(live)
        && live.member(record.shard()).is_none_or(|member| member.term > record.own.term);
    is_ours && (record.version_1.is_none() || record.deployment.member(record.shard()).is_none())
}

pub(super) fn loss_problem(shard: &str, loss: Option<&Loss>, options: &Options) -> Option<String> {
    let is_accepted =
        |loss: &&Loss| **loss == Loss::Emptied && options.accepted_restarts.iter().any(|name| name == shard);
    loss.filter(|loss| !is_accepted(loss)).map(|loss| describe_loss(shard, loss))
}

pub(super) fn callers_problem(others: &[Other]) -> String {
    format!(
        "some connections reach Redis by themselves, and would not follow; put them behind `shardwise proxy`, or run with \
         --wait and stop them when the copy is ready, or name harmless ones with --allow-connection NAME|USER|HOST:{}",
        callers::list(others)
    )
}

pub(super) fn lacks_client(server: &str) -> String {
    format!(
        "{server} does not allow CLIENT, so neither its callers nor their writes can be seen; stop every caller, and run again with --stopped"
    )
}

pub(super) fn clash(key: &[u8], heir: &str) -> String {
    format!(
        "the pinned key {} would clash with another of that name on shard {heir}; rename or delete one",
        show_key(key)
    )
}

pub(super) fn unmatched_problem(shapes: &[KeyShape]) -> Option<String> {
    list_shapes("match no rule; add a rule to \"keys\", or a pattern to \"pinned\" if they belong to no id", shapes)
}

pub(super) fn misplaced_problem(shapes: &[KeyShape]) -> Option<String> {
    let cause = "are not on the shard that their id predicts, and could clash with keys that move there; correct the rule, or \
                 if they are orphans of an earlier resize, save and delete them with --orphans FOLDER";
    list_shapes(cause, shapes)
}
