//! Gives a shard another primary, by replication and not by copying keys.

use super::durability::replicate;
use super::fence::{FENCE_KEY, transaction};
use super::followers::{follow, repoint};
use super::hold::{HOLD_WAITS_MS, Lease, await_answers, await_ready};
use super::intent::Intent;
use super::room::Memory;
use super::server::Server;
use super::{Options, compatibility, problems};
use crate::Shard;
use crate::native::admin::site::Site;
use crate::native::guard::deployment::Deployment;
use crate::native::guard::layout::{Place, random_id};
use crate::native::guard::record::{Own, Record};
use crate::native::guard::store;
use crate::native::guard::survey::{Seen, Survey};
use crate::native::net::Connection;
use crate::native::{Error, Result};
use crate::topology::{Address, Servers};
use std::time::{Duration, Instant};

/// How long the Sentinels get to promote a replica.
const SENTINEL_WAIT: Duration = Duration::from_secs(10);
/// By default a primary waits five seconds for more replicas before it begins to send its data.
const COPY_START_WAIT: Duration = Duration::from_secs(20);

pub(super) struct Switch {
    /// The shard's position in the site.
    index: usize,
    /// The shard as the file lists it.
    listed: Shard,
    kind: Kind,
}

enum Kind {
    /// The old primary is up. The new one follows it already, or is empty and must first copy it.
    Planned { is_following: bool },
    /// The old primary is dead. The new one is its replica, which is said to lack this much.
    Promotion { lack: String },
    /// The Sentinels choose.
    BySentinels,
}

impl std::fmt::Display for Switch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (name, new) = (self.listed.name(), Place::of(&self.listed));
        match &self.kind {
            Kind::Planned { is_following: true } => {
                write!(f, "Shard {name} switches to its replica {new}, with no write lost.")
            }
            Kind::Planned { .. } => write!(
                f,
                "The empty server {new} becomes a replica of shard {name}, and then its primary, with no write lost."
            ),
            Kind::Promotion { lack } => {
                write!(f, "The primary of shard {name} is down, so its replica {new} is promoted. {lack}")
            }
            Kind::BySentinels => write!(
                f,
                "The Sentinels of shard {name} promote a replica while its commands wait, so no write is lost."
            ),
        }?;
        match self.kind {
            Kind::Planned { is_following: true } | Kind::Promotion { .. } => f.write_str(
                " If its command line has --replicaof, remove that before its next start, or it would lose all later writes.",
            ),
            _ => Ok(()),
        }
    }
}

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
        let index = site
            .deployment
            .position(name)
            .filter(|&index| matches!(site.shard(index).servers(), Servers::Sentinel { .. }));
        let cause = format!(
            "there is no shard {name:?} with Sentinels; to change any other primary, edit its address in the file"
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
    for address in site.network.replica_addresses(shard).await? {
        let ask = async { site.network.connect_admin(shard, &address).await?.info("replication").await };
        has_replica |= ask.await.is_ok_and(|replica| replica.follows(primary));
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
    let kind = match site.primary(index) {
        _ if place.primary.is_none() => {
            return refuse("Sentinels choose their own primary; give the shard a new name, and its keys are moved");
        }
        Ok(_) if site.deployment.shards[index].place.primary.is_none() => {
            return refuse(&format!(
                "Sentinels watch it; add the server as a replica, and run `shardwise migrate --failover {name}`"
            ));
        }
        Ok(old) => {
            require_holdable(site, index, options).await?;
            if let Some(other) = old.seen.info.databases().into_iter().find(|&it| it != listed.settings().database) {
                return refuse(&format!(
                    "its server also holds database {other}, which would become read-only; give the shard a new name, and its keys are moved"
                ));
            }
            let was_interrupted = record.is_some_and(|record| record.own.handover.paused);
            match new.info.is_replica() {
                true if new.info.text("master_replid") == old.seen.info.text("master_replid") => {
                    Kind::Planned { is_following: true }
                }
                true => {
                    return refuse(
                        "it follows another primary, or has not finished copying this one; wait until `shardwise doctor` shows it as a replica in step",
                    );
                }
                false if new.info.databases().is_empty() || was_interrupted => Kind::Planned { is_following: false },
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
        Err(Error::Unavailable(_)) if new.info.text("master_link_status") == "up" => {
            return refuse(
                "its primary does not answer here, but still feeds its replicas; run this where it does, or stop it",
            );
        }
        Err(Error::Unavailable(_)) if new.info.is_replica() && record.is_some() => {
            Kind::Promotion { lack: describe_lack(survey, name, new) }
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

/// Why the new server could not keep the shard's keys, if it could not. A replica ignores its `maxmemory` until it is promoted.
async fn unfitness(site: &Site<'_>, index: usize, listed: &Shard, address: &Address) -> Result<Option<String>> {
    let (new, database) = (site.network.connect_admin(listed, address).await?, listed.settings().database);
    let memory = Memory::of(&new, database).await?;
    if site.primary(index).is_err() {
        return Ok(memory.overflow(memory).filter(|_| !site.deployment.rules.disposable));
    }
    let old = site.connect(index).await?;
    let overflow = memory.overflow(Memory::of(&old, database).await?);
    let incompatibility = compatibility::problems(&[(0, 1)], &[old, new]).await?.pop();
    Ok(overflow.or(incompatibility).filter(|_| !site.deployment.rules.disposable))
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

impl Switch {
    pub async fn run(&self, site: &Site<'_>, options: &Options) -> Result<()> {
        let (network, old) = (site.network, site.shard(self.index));
        let address = network.primary_address(&self.listed).await?;
        let new = network.connect_for_long_work(&self.listed, &address).await?;
        let mut followers = network.replica_addresses(&self.listed).await?;
        match self.kind {
            Kind::BySentinels => {
                return self.with_old_primary(site, async |server| fail_over(site, server, options).await).await;
            }
            Kind::Promotion { .. } => {
                follow(&new, &self.listed, None).await?;
                site.announce(&self.succeeded(site), |_| ()).await?;
            }
            Kind::Planned { is_following } => {
                let old_address = &site.primary(self.index)?.seen.address;
                let switch = async |server: &Server| {
                    if !is_following {
                        follow(&new, old, Some(old_address)).await?;
                        await_first_copy(&new, options).await?;
                    }
                    self.switch_over(site, server, &new, options).await
                };
                self.with_old_primary(site, switch).await?;
                followers.push(old_address.clone());
            }
        }
        followers.extend(network.replica_addresses(old).await.unwrap_or_default());
        repoint(site, &self.listed, &address, followers).await
    }

    fn succeeded(&self, site: &Site<'_>) -> Deployment {
        let mut layout = site.deployment.next();
        layout.shards[self.index].succeed(Place::of(&self.listed));
        Deployment::new(layout)
    }

    async fn with_old_primary(&self, site: &Site<'_>, work: impl AsyncFnOnce(&Server) -> Result<()>) -> Result<()> {
        let (primary, token) = (site.primary(self.index)?, random_id());
        // Its other replicas have no part in this, and may well be down.
        let shard = match self.kind {
            Kind::BySentinels => site.shard(self.index).clone(),
            _ => site.shard(self.index).on(primary.seen.address.clone()),
        };
        let server = Server::open(site.network, shard, primary.seen.address.clone(), &token, &token, true).await?;
        let found = store::read(&server.reader).await?;
        let own = found
            .record
            .map(|record| record.own)
            .ok_or_else(|| Error::Unavailable("the record has just been lost".to_owned()))?;
        server.set_record(own, found.head);
        work(&server).await
    }

    /// The decision is the old primary's own record, so until then it stays in charge whatever happens.
    async fn switch_over(&self, site: &Site<'_>, old: &Server, new: &Connection, options: &Options) -> Result<()> {
        replicate(&old.reader, std::slice::from_ref(new), options.replica_wait).await?;
        let (lease, deployment) = (pause(site, old, options).await?, self.succeeded(site));
        let promote = async {
            replicate(&old.reader, std::slice::from_ref(new), Duration::from_secs(1)).await?;
            new.query::<()>(redis::cmd("REPLICAOF").arg("NO").arg("ONE")).await
        };
        let promoted = lease.during(promote).await;
        if promoted.is_err() || !old.decide(&deployment, &lease.id, resume).await? {
            old.write_record(&site.deployment, transaction(), resume).await?;
            lease.give_up().await?;
            follow(new, &old.shard, Some(&old.address)).await?;
            return promoted.and(Err(Error::Unavailable(
                "the hold lapsed before the switch; run `shardwise migrate` again".to_owned(),
            )));
        }
        let run = new.info("server").await?.text("run_id").to_owned();
        let own = Own { run, term: deployment.shards[self.index].term, ..old.own() };
        new.query::<()>(&redis::Cmd::set(crate::native::RECORD_KEY, Record::new(own, deployment.clone()).encode()))
            .await?;
        new.query::<()>(&redis::Cmd::del(&[FENCE_KEY, crate::native::guard::record::LEASE_KEY.as_bytes()])).await?;
        follow(new, &self.listed, None).await?;
        site.announce(&deployment, |_| ()).await
    }
}

fn resume(own: &mut Own) {
    (own.handover.cutting, own.handover.paused) = (false, false);
}

/// Has every command for a shard wait while the lease lives.
async fn pause<'a>(site: &Site<'_>, server: &'a Server, options: &Options) -> Result<Lease<'a>> {
    let ask = || {
        server.write_record(&site.deployment, transaction(), |own| {
            (own.handover.cutting, own.handover.paused) = (true, true)
        })
    };
    for (tries, wait) in (1..).zip(HOLD_WAITS_MS.map(Duration::from_millis)) {
        await_ready(server, &ask().await?, options).await?;
        let lease = Lease::take(server).await?;
        if lease
            .during(async { await_answers(server, &ask().await?, options, wait, tries == HOLD_WAITS_MS.len()).await })
            .await?
        {
            return Ok(lease);
        }
        lease.give_up().await?;
    }
    unreachable!("the last try disconnects those that have not answered")
}

async fn fail_over(site: &Site<'_>, old: &Server, options: &Options) -> Result<()> {
    let (network, lease) = (site.network, pause(site, old, options).await?);
    let promote = async {
        replicate(&old.reader, &old.replicas, Duration::from_secs(1)).await?;
        network.fail_over(&old.shard).await?;
        let slow = |_| {
            Error::Unavailable(format!("the Sentinels of shard {} have not promoted a replica in time", old.name()))
        };
        tokio::time::timeout(SENTINEL_WAIT, network.failover(&old.shard, &old.address)).await.map_err(slow)
    };
    match lease.during(promote).await {
        // The Sentinels would leave it a primary for some seconds more, and not all of them may know yet.
        Ok(promoted) => follow(&old.reader, &old.shard, Some(&promoted)).await,
        Err(error) => {
            old.write_record(&site.deployment, transaction(), resume).await?;
            lease.give_up().await?;
            Err(Error::Refused(format!(
                "{error}; the old primary serves again, and `shardwise doctor` shows the replicas"
            )))
        }
    }
}

/// Offsets cannot be compared until then, since a primary takes a new replication id when its first replica comes.
async fn await_first_copy(replica: &Connection, options: &Options) -> Result<()> {
    let mut copying_at = Instant::now();
    while copying_at.elapsed() < options.replica_wait.min(COPY_START_WAIT) {
        let info = replica.info("replication").await?;
        if info.text("master_link_status") == "up" {
            return Ok(());
        } else if info.number("master_sync_in_progress") == 1 {
            copying_at = Instant::now();
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    replica.query::<()>(redis::cmd("REPLICAOF").arg("NO").arg("ONE")).await?;
    replica.replies(redis::pipe().cmd("CONFIG").arg("REWRITE")).await?;
    Err(Error::Refused(format!(
        "the new server of {} cannot copy the old one; see its log, or give the shard a new name, and its keys are moved",
        replica.server
    )))
}
