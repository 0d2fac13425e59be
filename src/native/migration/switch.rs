//! Gives a shard another primary, by replication and not by copying keys.

use super::fence::FENCE_KEY;
use super::followers::{follow, repoint};
use super::pause::{Pause, resume};
use super::server::Server;
use super::{Options, compatibility};
use crate::Shard;
use crate::native::admin::durability::{persist, replicate, save_change};
use crate::native::admin::promotion::restarts_as_replica;
use crate::native::admin::site::Site;
use crate::native::guard::deployment::Deployment;
use crate::native::guard::layout::{Place, random_id};
use crate::native::guard::record::{Own, Record};
use crate::native::guard::store;
use crate::native::net::Connection;
use crate::native::{Error, Result};
use crate::topology::Address;
use std::time::{Duration, Instant};

/// How long the Sentinels get to promote a replica. The lease of a failover lasts longer.
const SENTINEL_WAIT: Duration = Duration::from_secs(10);
/// By default a primary waits five seconds for more replicas before it begins to send its data.
const COPY_START_WAIT: Duration = Duration::from_secs(20);

pub(super) fn undone_by_restart(address: &Address) -> String {
    format!("{address} {UNDONE}; start it without replicaof, and make it a replica with the command REPLICAOF")
}

const UNDONE: &str = "was started as a replica and has no configuration file that it can rewrite, so after a restart it \
    would copy the old primary over all later writes";

pub(super) struct Switch {
    /// The shard's position in the site.
    pub index: usize,
    /// The shard as the file lists it.
    pub listed: Shard,
    pub kind: Kind,
}

pub(super) enum Kind {
    /// The old primary is up. The new one follows it already, or is empty and must first copy it.
    Planned { is_following: bool },
    /// The old primary is dead. The new one is its replica, which is said to lack this much.
    Promotion { lack: String },
    /// The Sentinels choose.
    BySentinels,
    /// The primary stays, and the file has another way to it, such as Sentinels.
    SameServer,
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
                "The server {new} copies shard {name} as its replica, and then becomes its primary, with no write lost."
            ),
            Kind::Promotion { lack } => {
                write!(f, "The primary of shard {name} is down, so its replica {new} is promoted. {lack}")
            }
            Kind::SameServer => write!(f, "Shard {name} keeps its primary, which clients now find as {new}."),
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

impl Switch {
    pub async fn run(&self, site: &Site<'_>, options: &Options) -> Result<()> {
        let (network, old) = (site.network, site.shard(self.index));
        let address = network.primary_address(&self.listed).await?;
        let new = network.connect_for_long_work(&self.listed, &address).await?;
        let mut followers = network.replica_addresses(&self.listed).await?;
        let mut would_be_undone = false;
        match self.kind {
            Kind::BySentinels => {
                return self.with_old_primary(site, async |server| fail_over(site, server, options).await).await;
            }
            Kind::SameServer => {
                let mut layout = site.deployment.next();
                layout.shards[self.index].readdress(Place::of(&self.listed), site.deployment.epoch + 1);
                site.announce(&Deployment::new(layout), |_| ()).await?;
                return site.save().await;
            }
            Kind::Promotion { .. } => {
                would_be_undone = restarts_as_replica(&new).await?;
                follow(&new, &self.listed, None).await?;
                let deployment = self.succeeded(site);
                tell_promoted(&new, &deployment).await?;
                site.announce(&deployment, |_| ()).await?;
            }
            Kind::Planned { is_following } => {
                if is_following && restarts_as_replica(&new).await? {
                    return Err(Error::Refused(undone_by_restart(&address)));
                }
                let old_address = &site.primary(self.index)?.seen.address;
                let switch = async |server: &Server| {
                    if !is_following {
                        follow(&new, old, Some(old_address)).await?;
                        await_first_copy(&new, old, options).await?;
                    }
                    self.switch_over(site, server, &new, options).await
                };
                self.with_old_primary(site, switch).await?;
                followers.push(old_address.clone());
            }
        }
        followers.extend(network.replica_addresses(old).await.unwrap_or_default());
        let repointed = repoint(site, &self.listed, &address, followers);
        let (saved, repointed) = futures_util::join!(save_change(&new, &site.deployment.rules), repointed);
        saved.and(site.save().await).and(repointed)?;
        if would_be_undone {
            return Err(Error::Refused(format!(
                "{address} is the primary now, but {UNDONE}; remove replicaof from its command line or its file, which needs \
                 no restart, and run `shardwise migrate` again"
            )));
        }
        Ok(())
    }

    fn succeeded(&self, site: &Site<'_>) -> Deployment {
        let mut layout = site.deployment.next();
        layout.shards[self.index].succeed(Place::of(&self.listed), site.deployment.epoch + 1);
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
        prepare_successors(site, old, std::slice::from_ref(new), options).await?;
        let (pause, deployment) = (Pause::begin(site, old, options).await?, self.succeeded(site));
        let promoted_head = old.record_head();
        let promote = async {
            replicate(&old.reader, std::slice::from_ref(new), Duration::from_secs(1)).await?;
            follow(new, &self.listed, None).await?;
            // Renewals have stopped reaching it, and rewriting its file may have taken long.
            pause.lease.copy_to(new).await
        };
        let promoted = pause.lease.during(promote).await;
        if promoted.is_err() || !old.decide(&deployment, &pause.lease.id, resume).await? {
            pause.call_off(site).await?;
            follow(new, &old.shard, Some(&old.address)).await?;
            return promoted.and(Err(Error::Unavailable(
                "the hold lapsed before the switch; run `shardwise migrate` again".to_owned(),
            )));
        }
        let run = new.info("server").await?.run().to_owned();
        let mut own = Own { run, term: deployment.shards[self.index].term, ..old.own() };
        own.handover.paused = true;
        // If this fails, a client or a later run has been there first, and may have gone much further.
        if store::replace(new, &promoted_head, &Record::new(own, deployment.clone())).await? {
            new.query::<()>(&redis::Cmd::del(FENCE_KEY)).await?;
        }
        pause.end_on(new).await?;
        site.announce(&deployment, |own| own.handover.paused = false).await
    }
}

async fn fail_over(site: &Site<'_>, old: &Server, options: &Options) -> Result<()> {
    prepare_successors(site, old, &old.replicas, options).await?;
    let (network, pause) = (site.network, Pause::begin(site, old, options).await?);
    let promote = async {
        pause.guarantee().await?;
        replicate(&old.reader, &old.replicas, Duration::from_secs(1)).await?;
        let may_be_under_way = |error: &Error| matches!(error, Error::OutcomeUnknown(_)) || error.is_reply("INPROG");
        match network.fail_over(&old.shard).await {
            Err(error) if !may_be_under_way(&error) => Err(error),
            _ => Ok(network.failover(&old.shard, &old.address).await),
        }
    };
    let slow = |_| {
        Err(Error::Unavailable(format!("the Sentinels of shard {} have not promoted a replica in time", old.name())))
    };
    let promoted = match tokio::time::timeout(SENTINEL_WAIT, promote).await.unwrap_or_else(slow) {
        Ok(promoted) => promoted,
        Err(error) => {
            pause.call_off(site).await?;
            let advice = "the old primary serves again, and `shardwise doctor` shows the replicas";
            return Err(Error::Refused(format!("{error}; {advice}")));
        }
    };
    let has_lapsed = pause.has_lapsed().await;
    // The Sentinels would leave it a primary for some seconds more, and not all of them may know yet.
    follow(&old.reader, &old.shard, Some(&promoted)).await?;
    pause.end_on(&network.connect_admin(&old.shard, &promoted).await?).await?;
    if has_lapsed {
        return Err(Error::Refused(format!(
            "the Sentinels have promoted {promoted}, but the hold did not last until then, so the last writes may be lost"
        )));
    }
    Ok(())
}

/// Its record stays that of the old process, so that the next look checks whether it has fallen behind a migration.
async fn tell_promoted(new: &Connection, deployment: &Deployment) -> Result<()> {
    let found = store::read(new).await?;
    let Some(Record { mut own, .. }) = found.record else { return Ok(()) };
    resume(&mut own);
    // If this fails, a client has just recorded the same.
    store::replace(new, &found.head, &Record::new(own, deployment.clone())).await.map(drop)
}

/// Has the replicas that may take over hold all of the data, on disk too, and send the same keyspace events.
async fn prepare_successors(site: &Site<'_>, old: &Server, replicas: &[Connection], options: &Options) -> Result<()> {
    replicate(&old.reader, replicas, options.replica_wait).await?;
    let events = compatibility::events(&old.reader).await?;
    for replica in replicas {
        compatibility::turn_on_events(replica, &events).await?;
        // A primary that crashes comes back with its own last snapshot, and its replicas copy that.
        if !site.deployment.rules.disposable {
            persist(replica, false).await?;
        }
    }
    // Saving may have taken a while, and a pause should have little to wait for.
    replicate(&old.reader, replicas, options.replica_wait).await
}

/// Offsets cannot be compared until then, since a primary takes a new replication id when its first replica comes.
async fn await_first_copy(replica: &Connection, shard: &Shard, options: &Options) -> Result<()> {
    let mut copying_at = Instant::now();
    while copying_at.elapsed() < options.replica_wait.min(COPY_START_WAIT) {
        let info = replica.info("replication").await?;
        if info.is_fed() {
            return Ok(());
        } else if info.number("master_sync_in_progress") == 1 {
            copying_at = Instant::now();
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    follow(replica, shard, None).await?;
    Err(Error::Refused(format!(
        "the new server of {} cannot copy the old one; see its log, or give the shard a new name, and its keys are moved",
        replica.server
    )))
}
