//! Whether the servers' settings and callers allow the change of primary that the planner has chosen.

use super::switch::{Switch, undone_by_restart};
use super::{Options, compatibility, problems};
use crate::Shard;
use crate::native::admin::doctor::describe_loss;
use crate::native::admin::inspection::is_watched;
use crate::native::admin::planner::{Obstacle, Step, Succession};
use crate::native::admin::promotion::was_started_as_replica;
use crate::native::admin::room::Memory;
use crate::native::admin::snapshot::ClusterSnapshot;

use crate::native::{Error, Result};
use crate::topology::Address;

pub(super) async fn plan_all(snapshot: &ClusterSnapshot<'_>, options: &Options) -> Vec<Result<Switch>> {
    let mut planned = Vec::new();
    for succession in snapshot.successions().into_iter().filter(|succession| !snapshot.is_alias(succession.index)) {
        let Succession { index, ref listed, ref plan, .. } = succession;
        planned.push(match (hindrance(snapshot, &succession, options).await, plan) {
            (Err(error), _) => Err(error),
            (Ok(Some(cause)), _) => Err(Error::Refused(succession.refusal(cause))),
            (Ok(None), step) => Ok(Switch { index, listed: listed.clone(), step: step.clone().ok() }),
        });
    }
    if let Some(name) = &options.failover {
        let index = snapshot.deployment.position(name).filter(|&index| snapshot.shard(index).has_sentinels());
        let cause = format!(
            "the servers know no shard {name:?} with Sentinels; to change any other primary, edit its address in the file"
        );
        planned.push(match index {
            Some(index) => plan_failover(snapshot, index, options).await,
            None => Err(Error::Refused(cause)),
        });
    }
    planned
}

async fn plan_failover(snapshot: &ClusterSnapshot<'_>, index: usize, options: &Options) -> Result<Switch> {
    let shard = snapshot.shard(index);
    require_holdable(snapshot, index, options).await?;
    let (status, mut has_replica) = (&snapshot.primary(index)?.status, false);
    let refuse = |cause: String| Err(Error::Refused(format!("shard {} cannot fail over: {cause}", shard.name())));
    if let Some(other) = status.database_beside(shard.settings().database) {
        return refuse(format!(
            "its server also holds database {other}, whose callers would not wait; stop them, and run SENTINEL FAILOVER"
        ));
    }
    for address in snapshot.network.replica_addresses(shard).await? {
        let ask = async { snapshot.network.connect_admin(shard, &address).await?.info("replication").await };
        if ask.await.is_ok_and(|replica| replica.follows(&status.info) && replica.text("slave_priority") != "0") {
            has_replica = true;
            if let Some(cause) = unfitness(snapshot, index, shard, &address).await? {
                return refuse(format!(
                    "the Sentinels could choose {address}, but {cause}, or set its replica-priority to 0"
                ));
            }
        }
    }
    let cause =
        format!("shard {} has no replica that could take over; `shardwise doctor` shows their state", shard.name());
    has_replica.then(|| Switch { index, listed: shard.clone(), step: None }).ok_or(Error::Refused(cause))
}

/// Why `migrate` cannot take the planned step, if it cannot.
async fn hindrance(
    snapshot: &ClusterSnapshot<'_>,
    succession: &Succession<'_>,
    options: &Options,
) -> Result<Option<String>> {
    let Succession { index, listed, incumbent, plan } = succession;
    let (index, name, database) = (*index, listed.name(), listed.settings().database);
    let (had_sentinels, is_up) = (snapshot.shard(index).has_sentinels(), snapshot.primary(index).is_ok());
    let cause = match plan {
        Err(Obstacle::Unreachable(error) | Obstacle::IncumbentUnreadable(error)) => return Err(error.clone()),
        Ok(Step::Readdress) => {
            let leaves_sentinels = !listed.has_sentinels() && snapshot.deployment.shards[index].place.primary.is_none();
            if !leaves_sentinels || !is_watched(&snapshot.connect(index).await?).await {
                return Ok(None);
            }
            "its Sentinels could still promote a replica, which clients would not follow; run SENTINEL REMOVE on each first".to_owned()
        }
        _ if listed.has_sentinels() => {
            "those Sentinels watch another server; have them watch its primary, or give the shard a new name, and its keys are moved".to_owned()
        }
        _ if is_up && had_sentinels => {
            format!("Sentinels watch it; add the server as a replica, and run `shardwise migrate --failover {name}`")
        }
        Err(_) | Ok(Step::Record) => succession.advice(),
        Ok(Step::Promote(_)) => return unfitness(snapshot, index, listed, &snapshot.network.primary_address(listed).await?).await,
        Ok(Step::Switchover { is_following }) => {
            require_holdable(snapshot, index, options).await?;
            let address = snapshot.network.primary_address(listed).await?;
            let new = snapshot.network.connect_admin(listed, &address).await?;
            if let Some(loss) = snapshot.loss(index) {
                describe_loss(name, loss)
            } else if is_watched(&snapshot.connect(index).await?).await {
                "Sentinels that the file does not name watch it, and would undo the switch; run SENTINEL REMOVE on each".to_owned()
            } else if let Some(other) = incumbent.status.as_ref().ok().and_then(|old| old.database_beside(database)) {
                format!(
                    "its server also holds database {other}, which would become read-only; give the shard a new name, and its keys are moved"
                )
            } else if *is_following && new.info("server").await?.text("config_file").is_empty() && was_started_as_replica(&new).await? {
                undone_by_restart(&address)
            } else {
                return unfitness(snapshot, index, listed, &address).await;
            }
        }
    };
    Ok(Some(cause))
}

/// Why the new server could not keep the shard's keys, if it could not. A replica ignores its `maxmemory` until it is promoted.
async fn unfitness(
    snapshot: &ClusterSnapshot<'_>,
    index: usize,
    listed: &Shard,
    address: &Address,
) -> Result<Option<String>> {
    if snapshot.deployment.rules.disposable {
        return Ok(None);
    }
    let (new, database) = (snapshot.network.connect_admin(listed, address).await?, listed.settings().database);
    let memory = Memory::of(&new, database).await?;
    if snapshot.primary(index).is_err() {
        return Ok(memory.overflow(memory));
    }
    let old = snapshot.connect(index).await?;
    let overflow = memory.overflow(Memory::of(&old, database).await?);
    let incompatibility = compatibility::problems(&[(0, 1)], &[old, new]).await?.pop();
    Ok(overflow.or(incompatibility))
}

/// Replication takes a whole server, so no other shard may be on it, and every caller must take part in the hold.
async fn require_holdable(snapshot: &ClusterSnapshot<'_>, index: usize, options: &Options) -> Result<()> {
    let run = snapshot.primary(index)?.status.run();
    if let Some(other) = (0..snapshot.findings.len())
        .find(|&other| other != index && snapshot.primary(other).is_ok_and(|it| it.status.run() == run))
    {
        let (name, other) = (snapshot.deployment.name(index), snapshot.deployment.name(other));
        return Err(Error::Refused(format!(
            "shard {name} shares its server with shard {other}; give it a new name, and its keys are moved"
        )));
    }
    problems::other_callers(snapshot, vec![snapshot.shard(index)], &Options { wait: false, ..options.clone() }).await
}
