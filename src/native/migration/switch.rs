//! Gives a shard another primary, by replication and not by copying keys.

use super::followers::{follow, repoint};
use super::pause::{Pause, resume};
use super::server::Server;
use super::{Options, compatibility};
use crate::Shard;
use crate::native::admin::durability::{persist, replicate, save_change};
use crate::native::admin::planner::Step;
use crate::native::admin::promotion::restarts_as_replica;
use crate::native::admin::snapshot::ClusterSnapshot;
use crate::native::admin::writer::{self, LockedPrimary, Target};
use crate::native::guard::deployment::Deployment;
use crate::native::guard::discovery::{NodeStatus, Probe, probe};
use crate::native::guard::layout::{Member, Place};
use crate::native::guard::record::{FENCE_KEY, Own, Record, Stage};
use crate::native::guard::{store, transition};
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
    /// `None` if the Sentinels choose.
    pub step: Option<Step>,
}

impl std::fmt::Display for Switch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        const CAUTION: &str = "If its command line has --replicaof, remove that before its next start, or it could lose all later writes.";
        let (name, new) = (self.listed.name(), Place::of(&self.listed));
        match &self.step {
            Some(Step::Switchover { is_following: true }) => {
                write!(f, "Shard {name} switches to its replica {new}, with no write lost. {CAUTION}")
            }
            Some(Step::Switchover { .. }) => write!(
                f,
                "The server {new} copies shard {name} as its replica, and then becomes its primary, with no write lost."
            ),
            Some(Step::Promote(lag)) => {
                write!(f, "The primary of shard {name} is down, so its replica {new} is promoted. {lag} {CAUTION}")
            }
            Some(Step::Readdress | Step::Record) => {
                write!(f, "Shard {name} keeps its primary, which clients now find as {new}.")
            }
            None => write!(
                f,
                "The Sentinels of shard {name} promote a replica while its commands wait, so no write is lost."
            ),
        }
    }
}

impl Switch {
    pub fn may_lose_writes(&self) -> bool {
        matches!(self.step, Some(Step::Promote(_)))
    }

    pub async fn run(&self, snapshot: &ClusterSnapshot<'_>, options: &Options) -> Result<()> {
        let (network, live, old) = (snapshot.network, &snapshot.deployment, snapshot.shard(self.index));
        let address = network.primary_address(&self.listed).await?;
        let new = network.connect_for_long_work(&self.listed, &address).await?;
        let mut followers = network.replica_addresses(&self.listed).await?;
        followers.extend(network.replica_addresses(old).await.unwrap_or_default());
        let mut would_be_undone = false;
        let primaries = match self.step {
            None => {
                let primary =
                    writer::lock_all(network, Some(live), vec![snapshot.target(self.index)?]).await?.remove(0);
                return fail_over(snapshot, &Server::open(network, primary, true).await?, options).await;
            }
            Some(Step::Readdress | Step::Record) => {
                let primaries = snapshot.lock(None).await?;
                writer::commit(&primaries, &self.next(snapshot, Member::readdress), |_| ()).await?;
                return writer::release(&primaries, live).await;
            }
            Some(Step::Promote(_)) => {
                would_be_undone = restarts_as_replica(&new).await?;
                self.promote(snapshot, &new, &address, &followers).await?;
                // Its record stays that of the old process, so that the next look checks whether it has missed a migration.
                let status =
                    snapshot.discovery.at(&self.listed).expect("the file's shards are probed").status.clone()?;
                let mut own = status.found.record.clone().map(|record| record.own).unwrap_or_default();
                resume(&mut own);
                let promoted =
                    Target { shard: self.listed.clone(), address: address.clone(), own, status: Some(status) };
                let primaries = snapshot.lock(Some(promoted)).await?;
                let next = self.next(snapshot, |member, place, epoch| member.succeed(place, epoch, true));
                writer::commit(&primaries, &next, |_| ()).await?;
                primaries
            }
            Some(Step::Switchover { is_following }) => {
                if is_following && restarts_as_replica(&new).await? {
                    return Err(Error::Refused(undone_by_restart(&address)));
                }
                let old_address = &snapshot.primary(self.index)?.status.address;
                if !is_following {
                    follow(&new, old, Some(old_address)).await?;
                    await_first_copy(&new, old, options).await?;
                }
                let mut others = snapshot.lock(None).await?;
                let position = others.iter().position(|it| it.name() == old.name()).expect("its primary is up");
                // Its other replicas have no part in this, and may well be down.
                let server = Server::open(network, others.remove(position), false).await?;
                self.switch_over(snapshot, &server, &new, &others, options).await?;
                save_change(&server.reader, &live.rules).await?;
                followers.push(old_address.clone());
                others
            }
        };
        let repointed = repoint(snapshot, &self.listed, &address, followers);
        let (saved, repointed) = futures_util::join!(save_change(&new, &live.rules), repointed);
        saved.and(writer::release(&primaries, live).await).and(repointed)?;
        if would_be_undone {
            return Err(Error::Refused(format!(
                "{address} is the primary now, but {UNDONE}; remove replicaof from its command line or its file, which needs \
                 no restart, and run `shardwise migrate` again"
            )));
        }
        Ok(())
    }

    /// A replica cannot be locked, and with one shard there is no other primary to lock. Two operators each promote before
    /// they look at the other replicas, so at least one of them sees the other and goes back.
    async fn promote(
        &self,
        snapshot: &ClusterSnapshot<'_>,
        new: &Connection,
        address: &Address,
        replicas: &[Address],
    ) -> Result<()> {
        let before = new.info("replication").await?;
        follow(new, &self.listed, None).await?;
        for other in replicas.iter().filter(|other| !other.is_same_server(address)) {
            let other = self.listed.on(other.clone());
            let is_following = |probe: &Probe| probe.status.as_ref().ok().map(NodeStatus::is_following);
            if snapshot.discovery.at(&other).and_then(is_following) == Some(true)
                && is_following(&probe(snapshot.network, other.clone()).await) == Some(false)
            {
                if before.is_replica() {
                    let port = before.number("master_port") as u16;
                    let followed =
                        Address::new(before.text("master_host"), port, address.is_tls(), address.credentials().clone());
                    follow(new, &self.listed, Some(&followed)).await?;
                }
                return Err(Error::Refused(format!(
                    "somebody has just promoted {}, so {address} stays a replica; run `shardwise doctor`",
                    Place::of(&other)
                )));
            }
        }
        Ok(())
    }

    fn next(&self, snapshot: &ClusterSnapshot<'_>, change: impl FnOnce(&mut Member, Place, u32)) -> Deployment {
        transition::next(&snapshot.deployment, snapshot.listing, |layout| {
            change(&mut layout.shards[self.index], Place::of(&self.listed), layout.epoch)
        })
    }

    /// The decision is the old primary's own record, so until then it stays in charge whatever happens.
    async fn switch_over(
        &self,
        snapshot: &ClusterSnapshot<'_>,
        old: &Server,
        new: &Connection,
        others: &[LockedPrimary],
        options: &Options,
    ) -> Result<()> {
        prepare_successors(snapshot, old, std::slice::from_ref(new), options).await?;
        let next = self.next(snapshot, |member, place, epoch| member.succeed(place, epoch, false));
        let pause = Pause::begin(&snapshot.deployment, old, Place::of(&self.listed).primary, options).await?;
        let replicated = old.stored();
        let promote = async {
            replicate(&old.reader, std::slice::from_ref(new), Duration::from_secs(1)).await?;
            follow(new, &self.listed, None).await?;
            // Renewals have stopped reaching it, and rewriting its file may have taken long.
            pause.lease.copy_to(new).await
        };
        let promoted = pause.lease.during(promote).await;
        if promoted.is_err() || !old.decide(&next, &pause.lease.id, resume).await? {
            pause.call_off(&snapshot.deployment).await?;
            follow(new, &old.shard, Some(&old.address)).await?;
            return promoted.and(Err(Error::Unavailable(
                "the hold lapsed before the switch; run `shardwise migrate` again".to_owned(),
            )));
        }
        let run = new.info("server").await?.run().to_owned();
        let mut own = Own { run, term: next.shards[self.index].term, ..old.own() };
        own.handover.stage = Stage::Switched;
        // If this fails, a client or a later run has been there first, and may have gone much further.
        if store::replace(new, &replicated, &Record::new(own, next.clone()), false).await? {
            new.query::<()>(&redis::Cmd::del(FENCE_KEY)).await?;
        }
        pause.end_on(new).await?;
        writer::commit(others, &next, |_| ()).await
    }
}

async fn fail_over(snapshot: &ClusterSnapshot<'_>, old: &Server, options: &Options) -> Result<()> {
    prepare_successors(snapshot, old, &old.replicas, options).await?;
    let (network, pause) = (snapshot.network, Pause::begin(&snapshot.deployment, old, None, options).await?);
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
            pause.call_off(&snapshot.deployment).await?;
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

/// Has the replicas that may take over hold all of the data, on disk too, and send the same keyspace events.
async fn prepare_successors(
    snapshot: &ClusterSnapshot<'_>,
    old: &Server,
    replicas: &[Connection],
    options: &Options,
) -> Result<()> {
    replicate(&old.reader, replicas, options.replica_wait).await?;
    let events = compatibility::events(&old.reader).await?;
    for replica in replicas {
        compatibility::turn_on_events(replica, &events).await?;
        // A primary that crashes comes back with its own last snapshot, and its replicas copy that.
        if !snapshot.deployment.rules.disposable {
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
