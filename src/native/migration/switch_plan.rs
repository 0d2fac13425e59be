//! Which way a shard can be given another primary, or why it cannot.

use super::intent::Intent;
use super::switch::{Kind, Switch, undone_by_restart};
use super::{Options, compatibility, problems};
use crate::Shard;
use crate::native::admin::doctor::describe_loss;
use crate::native::admin::inspection::is_watched;
use crate::native::admin::promotion::was_started_as_replica;
use crate::native::admin::room::Memory;
use crate::native::admin::site::Site;
use crate::native::guard::layout::Place;
use crate::native::guard::survey::{Seen, Survey};
use crate::native::net::Info;
use crate::native::{Error, Result};
use crate::topology::Address;

pub(super) async fn plan_all(
    site: &Site<'_>,
    survey: &Survey,
    intent: &Intent,
    options: &Options,
) -> Vec<Result<Switch>> {
    let mut planned = Vec::new();
    for listed in &intent.replaced {
        planned.push(plan(site, survey, listed, options).await);
    }
    if let Some(name) = &options.failover {
        let index = site.deployment.position(name).filter(|&index| site.shard(index).has_sentinels());
        let cause = format!(
            "the servers know no shard {name:?} with Sentinels; to change any other primary, edit its address in the file"
        );
        planned.push(match index {
            Some(index) => plan_failover(site, index, options).await,
            None => Err(Error::Refused(cause)),
        });
    }
    planned
}

async fn plan_failover(site: &Site<'_>, index: usize, options: &Options) -> Result<Switch> {
    let shard = site.shard(index);
    require_holdable(site, index, options).await?;
    let (primary, mut has_replica) = (&site.primary(index)?.seen.info, false);
    let refuse = |cause: String| Err(Error::Refused(format!("shard {} cannot fail over: {cause}", shard.name())));
    if let Some(other) = other_database(primary, shard) {
        return refuse(format!(
            "its server also holds database {other}, whose callers would not wait; stop them, and run SENTINEL FAILOVER"
        ));
    }
    for address in site.network.replica_addresses(shard).await? {
        let ask = async { site.network.connect_admin(shard, &address).await?.info("replication").await };
        if ask.await.is_ok_and(|replica| replica.follows(primary) && replica.text("slave_priority") != "0") {
            has_replica = true;
            if let Some(cause) = unfitness(site, index, shard, &address).await? {
                return refuse(format!(
                    "the Sentinels could choose {address}, but {cause}, or set its replica-priority to 0"
                ));
            }
        }
    }
    let cause =
        format!("shard {} has no replica that could take over; `shardwise doctor` shows their state", shard.name());
    has_replica.then(|| Switch { index, listed: shard.clone(), kind: Kind::BySentinels }).ok_or(Error::Refused(cause))
}

async fn plan(site: &Site<'_>, survey: &Survey, listed: &Shard, options: &Options) -> Result<Switch> {
    let (name, place) = (listed.name(), Place::of(listed));
    let index = site.deployment.position(name).expect("only a recorded shard is replaced");
    let new = survey.at(listed).expect("the file's shards have been visited").seen.as_ref().map_err(Error::clone)?;
    let refuse = |cause: &str| Err(Error::Refused(format!("shard {name} cannot switch to {place}: {cause}")));
    let record = new.found.record.as_ref().filter(|record| record.shard() == name);
    let was_interrupted = record.is_some() && new.is_half_promoted();
    let kind = match site.primary(index) {
        Ok(old) if old.seen.is_same_process(new) => {
            let leaves_sentinels = place.primary.is_some() && site.deployment.shards[index].place.primary.is_none();
            if leaves_sentinels && is_watched(&site.connect(index).await?).await {
                return refuse(
                    "its Sentinels could still promote a replica, which clients would not follow; run SENTINEL REMOVE on each first",
                );
            }
            return Ok(Switch { index, listed: listed.clone(), kind: Kind::SameServer });
        }
        _ if place.primary.is_none() => {
            return refuse(
                "those Sentinels watch another server; have them watch its primary, or give the shard a new name, and its keys are moved",
            );
        }
        Ok(_) if site.deployment.shards[index].place.primary.is_none() => {
            return refuse(&format!(
                "Sentinels watch it; add the server as a replica, and run `shardwise migrate --failover {name}`"
            ));
        }
        Ok(old) => {
            require_holdable(site, index, options).await?;
            if let Some(loss) = site.loss(index) {
                return refuse(&describe_loss(name, loss));
            } else if is_watched(&site.connect(index).await?).await {
                return refuse(
                    "Sentinels that the file does not name watch it, and would undo the switch; run SENTINEL REMOVE on each",
                );
            } else if let Some(other) = other_database(&old.seen.info, listed) {
                return refuse(&format!(
                    "its server also holds database {other}, which would become read-only; give the shard a new name, and its keys are moved"
                ));
            }
            match new.info.is_replica() {
                true if new.info.text("master_replid") == old.seen.info.text("master_replid") => {
                    let replica = site.network.connect_admin(listed, &new.address).await?;
                    if new.info.text("config_file").is_empty() && was_started_as_replica(&replica).await? {
                        return refuse(&undone_by_restart(&new.address));
                    }
                    Kind::Planned { is_following: true }
                }
                true => {
                    return refuse(
                        "it follows another primary, or has not finished copying this one; wait until `shardwise doctor` shows it as a replica in step",
                    );
                }
                false if new.info.databases().is_empty() => Kind::Planned { is_following: false },
                // A primary that has run ever since has all that this server has, and more.
                false if was_interrupted && record.is_some_and(|record| record.own.run == old.seen.run()) => {
                    Kind::Planned { is_following: false }
                }
                false if was_interrupted => {
                    let (ours, theirs) = (new.keys.unwrap_or(0), old.seen.keys.unwrap_or(0));
                    return refuse(&format!(
                        "an earlier switch to it was interrupted, and the primary has restarted since, so either may have the \
                         later data; to keep the primary's {theirs} keys run REPLICAOF on it first, and to keep its {ours}, and \
                         give up what callers have written since, run `shardwise adopt --force`"
                    ));
                }
                false if record.is_some_and(|record| record.own.term < old.record.own.term) => {
                    return refuse(
                        "it has been retired, and its data is old; run REPLICAOF on it with the primary's address first",
                    );
                }
                false if record.is_some() => {
                    return refuse(
                        "it has been promoted by hand, so both are primaries; run REPLICAOF on it with the primary's address first, \
                         or retire the old one with `shardwise adopt`",
                    );
                }
                false => {
                    return refuse(
                        "it holds other data, which replication would erase; give the shard a new name, and its keys are moved",
                    );
                }
            }
        }
        Err(Error::Unavailable(_)) if new.info.is_fed() => {
            return refuse(
                "its primary does not answer here, but still feeds its replicas; run this where it does, or stop it",
            );
        }
        Err(Error::Unavailable(_)) if record.is_some_and(|it| it.own.term < site.deployment.shards[index].term) => {
            return refuse(
                "its primary is down, and this server has nothing that was written since that one took over; start the primary \
                 again, or accept the loss with REPLICAOF NO ONE and `shardwise adopt`",
            );
        }
        Err(Error::Unavailable(_)) if new.info.is_replica() && record.is_some() => {
            Kind::Promotion { lack: describe_lack(survey, name, new) }
        }
        Err(Error::Unavailable(_)) if was_interrupted => {
            return refuse(
                "its primary is down, and this server lacks the writes since a switch to it was interrupted; start the primary \
                 again, or accept the loss with `shardwise adopt`",
            );
        }
        Err(Error::Unavailable(_)) if record.is_some() => {
            return refuse(
                "its primary is down, and this server was not following it, so it may lack many writes; start the primary \
                 again, or take this server's data as it is with `shardwise adopt`",
            );
        }
        Err(Error::Unavailable(_)) => {
            return refuse(
                "its primary is down, and this server has none of its data; restore a backup on it, or accept the loss with `shardwise adopt`",
            );
        }
        Err(error) => return Err(error),
    };
    if let Some(cause) = unfitness(site, index, listed, &new.address).await? {
        return refuse(&cause);
    }
    Ok(Switch { index, listed: listed.clone(), kind })
}

fn other_database(server: &Info, shard: &Shard) -> Option<u32> {
    server.databases().into_iter().find(|&database| database != shard.settings().database)
}

/// Why the new server could not keep the shard's keys, if it could not. A replica ignores its `maxmemory` until it is promoted.
async fn unfitness(site: &Site<'_>, index: usize, listed: &Shard, address: &Address) -> Result<Option<String>> {
    if site.deployment.rules.disposable {
        return Ok(None);
    }
    let (new, database) = (site.network.connect_admin(listed, address).await?, listed.settings().database);
    let memory = Memory::of(&new, database).await?;
    if site.primary(index).is_err() {
        return Ok(memory.overflow(memory));
    }
    let old = site.connect(index).await?;
    let overflow = memory.overflow(Memory::of(&old, database).await?);
    let incompatibility = compatibility::problems(&[(0, 1)], &[old, new]).await?.pop();
    Ok(overflow.or(incompatibility))
}

/// Replication takes a whole server, so no other shard may be on it, and every caller must take part in the hold.
async fn require_holdable(site: &Site<'_>, index: usize, options: &Options) -> Result<()> {
    let run = site.primary(index)?.seen.run();
    if let Some(other) = (0..site.findings.len())
        .find(|&other| other != index && site.primary(other).is_ok_and(|it| it.seen.run() == run))
    {
        let (name, other) = (site.deployment.name(index), site.deployment.name(other));
        return Err(Error::Refused(format!(
            "shard {name} shares its server with shard {other}; give it a new name, and its keys are moved"
        )));
    }
    problems::other_callers(site, vec![site.shard(index)], &Options { wait: false, ..options.clone() }).await
}

/// The dead primary cannot say how far it had come, so the best witness is the replica that has most.
fn describe_lack(survey: &Survey, name: &str, new: &Seen) -> String {
    let offset = |seen: &Seen| seen.info.number("slave_repl_offset");
    let replicas = survey.visits.iter().filter(|visit| visit.record().is_some_and(|record| record.shard() == name));
    let best = replicas.filter_map(|visit| visit.seen.as_ref().ok()).max_by_key(|seen| offset(seen)).unwrap_or(new);
    let since = format!("It lost the primary {} s ago", new.info.number("master_link_down_since_seconds"));
    match offset(best).saturating_sub(offset(new)) {
        0 => format!("{since}, and no other replica has more. Writes that had reached no replica are lost."),
        bytes => {
            format!("{since}, and is {bytes} bytes behind the replica at {}. Those writes are lost.", best.address)
        }
    }
}
