//! A shard's identity is its name. These are the changes that would part a name from its data.

use super::PlanError;
use crate::topology::{Address, Servers, Shard, Topology};

/// Gives the staying shards whose primary is a server that they did not have before.
pub(super) fn check(old: &Topology, new: &Topology) -> Result<Vec<String>, PlanError> {
    let mut relocated = Vec::new();
    for shard in new.shards() {
        let name = || shard.name().to_owned();
        let earlier = old.shard(shard.name());
        if let Some(earlier) = earlier {
            let (from, to) = (earlier.settings().database, shard.settings().database);
            if from != to {
                return Err(PlanError::DatabaseChanged { shard: name(), from, to });
            }
            if role_in(earlier, shard).is_some() {
                continue;
            }
            relocated.push(name());
        }
        for other in old.shards() {
            match (role_in(other, shard), earlier) {
                // A replica may be emptied and reused for a new shard.
                (None, _) | (Some(Role::Replica), None) => {}
                (_, None) if new.shard(other.name()).is_none() => {
                    return Err(PlanError::Renamed { from: other.name().to_owned(), to: name() });
                }
                _ => return Err(PlanError::ServerTaken { shard: name(), other: other.name().to_owned() }),
            }
        }
    }
    Ok(relocated)
}

enum Role {
    Primary,
    Replica,
}

/// What the primary of `new`, with its database, was to `old`.
fn role_in(old: &Shard, new: &Shard) -> Option<Role> {
    let same = Address::is_same_server;
    match (old.servers(), new.servers()) {
        _ if old.settings().database != new.settings().database => None,
        (Servers::Fixed { primary, .. }, Servers::Fixed { primary: server, .. }) if same(primary, server) => {
            Some(Role::Primary)
        }
        (Servers::Fixed { replicas, .. }, Servers::Fixed { primary: server, .. }) => {
            replicas.iter().any(|replica| same(replica, server)).then_some(Role::Replica)
        }
        (Servers::Sentinel { sentinels, master_name }, Servers::Sentinel { sentinels: asked, master_name: name }) => {
            let is_shared = |sentinel| asked.iter().any(|other| same(sentinel, other));
            (master_name == name && sentinels.iter().any(is_shared)).then_some(Role::Primary)
        }
        _ => None,
    }
}
