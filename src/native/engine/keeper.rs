//! Opens a link to a primary, reads the record on it, and answers a cut-over.

use super::link::Link;
use super::nodes::ShardNodes;
use super::stall::Stall;
use super::ticket::ticket;
use super::view::View;
use super::{Engine, Task};
use crate::Shard;
use crate::native::guard::CHECK_INTERVAL;
use crate::native::guard::discovery::replicas_as_primaries;
use crate::native::guard::lineage::online_replicas;
use crate::native::guard::names::Answer;
use crate::native::guard::record::{LEASE_KEY, Record, SUBSCRIBER_WAIT, Stage};
use crate::native::guard::store::{self, Found};
use crate::native::resp::write::Commands;
use crate::native::resp::{Protocol, Reader};
use crate::native::{Error, Result};
use crate::topology::Address;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use tokio::time::sleep;

/// How often a server is looked at during a migration, and while a cut-over is near.
const MIGRATION_INTERVAL: Duration = Duration::from_millis(100);
const CUTTING_INTERVAL: Duration = Duration::from_millis(1);
/// A record that has asked for answers this long has lost its migrator.
const CUTTING_LIFE: Duration = Duration::from_secs(4);
/// A replica reports to its primary once a second. One that has not for longer may be cut off, and promoted.
const REPLICA_SILENCE_SECONDS: u64 = 2;
const BUSY_INTERVAL: Duration = Duration::from_millis(50);

/// Watches over a link to a primary.
pub(super) struct Keeper<'a> {
    engine: &'a Arc<Engine>,
    nodes: &'a ShardNodes,
    pub link: Arc<Link>,
    /// What is stored on the server.
    found: Found,
    /// When the record last changed.
    changed_at: Instant,
    role_checked_at: Instant,
    /// A look at other servers, for which commands need not wait.
    inquiry: Option<Task>,
    /// How many replicas the server had at the last look.
    followers: Option<usize>,
    had_followers: bool,
    /// The revision that the link has been asked to answer, and the first ticket that was given out after that.
    asked: Option<(String, u64)>,
    answer: Option<Answer>,
}

impl<'a> Keeper<'a> {
    /// The file may know the recorded server by another address, which may be the only one that works from here.
    pub async fn open(engine: &'a Arc<Engine>, nodes: &'a ShardNodes, protocol: Protocol) -> Result<Self> {
        let shard = nodes.shard.read().clone();
        let recorded = Self::connect(engine, nodes, &shard, protocol);
        let mut keeper = match engine.elsewhere(&nodes.name) {
            None => recorded.await?,
            Some(listed) => {
                let listed = Self::connect(engine, nodes, &listed, protocol);
                tokio::pin!(recorded, listed);
                tokio::select! {
                    first = &mut recorded => match first {
                        Ok(keeper) if keeper.found.record.is_some() => keeper,
                        first => Self::or_stand_in(first, listed.await).await?,
                    },
                    first = &mut listed => match first {
                        // Only the Sentinels know that they have deposed a server.
                        Ok(keeper) if keeper.is_proven() && (keeper.link.shard.has_sentinels() || !shard.has_sentinels()) => keeper,
                        first => Self::or_stand_in(recorded.await, first).await?,
                    },
                }
            }
        };
        keeper.check().await?;
        Ok(keeper)
    }

    async fn or_stand_in(recorded: Result<Self>, listed: Result<Self>) -> Result<Self> {
        match (recorded, listed) {
            (Ok(keeper), _) if keeper.found.record.is_some() => Ok(keeper),
            (_, Ok(keeper)) if keeper.is_trusted() => Ok(keeper),
            (recorded, Ok(keeper)) if keeper.found.record.is_some() => {
                // If an operator has made it the primary, its record says so, and new nodes take the place of these.
                keeper.engine.survey().await?;
                recorded
            }
            (Err(error), Ok(keeper)) => Err(Error::Placement(format!(
                "{} has no placement record, and the recorded primary is gone ({error}); if this server really takes its \
                 place, run `shardwise adopt`",
                keeper.link.connection.server
            ))),
            (recorded, _) => recorded,
        }
    }

    async fn connect(
        engine: &'a Arc<Engine>,
        nodes: &'a ShardNodes,
        shard: &Shard,
        protocol: Protocol,
    ) -> Result<Self> {
        let address = engine.network.primary_address(shard).await?;
        let connect = async {
            let link = Arc::new(engine.connect(shard, address.clone(), protocol).await?);
            let followers = require_primary(&link).await?;
            if followers == Some(0) {
                engine.network.require_majority(shard, &address).await?;
            }
            // A primary that was cut off does not know that a replica has taken its place.
            if followers.is_some_and(|count| count < replicas_as_primaries(&nodes.shard.read()).len()) {
                engine.require_no_successor(nodes).await?;
            }
            let (found, now) = (store::read(&link.connection).await?, Instant::now());
            Ok(Self {
                engine,
                nodes,
                link,
                found,
                changed_at: now,
                role_checked_at: now,
                inquiry: None,
                followers: None,
                had_followers: followers > Some(0),
                asked: None,
                answer: None,
            })
        };
        tokio::select! {
            keeper = connect => keeper,
            promoted = engine.network.failover(shard, &address) => Err(deposed_by(&promoted)),
        }
    }

    fn is_trusted(&self) -> bool {
        self.found.record.as_ref().is_some_and(|record| self.engine.trusts(record, &self.link.run, &self.nodes.name))
    }

    /// Whether its record shows beyond doubt that it is the recorded primary.
    fn is_proven(&self) -> bool {
        let is_recorded = self.found.record.as_ref().is_some_and(|record| record.version_1.is_none());
        is_recorded && !self.link.run.is_empty() && self.is_trusted()
    }

    /// Ends with the reason why the link may no longer serve.
    pub async fn serve(&mut self) -> Error {
        let (engine, link) = (self.engine, self.link.clone());
        let nodes = self.nodes;
        // A shard can be put under Sentinels while its link stays open.
        let failover = async {
            loop {
                let version = engine.version();
                let shard = if link.shard.has_sentinels() { link.shard.clone() } else { nodes.shard.read().clone() };
                if shard.has_sentinels() {
                    return engine.network.failover(&shard, &link.address).await;
                }
                engine.changed_since(version).await;
            }
        };
        let checks = async {
            loop {
                self.rest().await;
                link.close_unused();
                if let Err(error) = self.check_patiently().await {
                    return error.before_sending();
                }
            }
        };
        tokio::select! {
            error = checks => error,
            error = link.connection.closed() => error,
            promoted = failover => deposed_by(&promoted),
        }
    }

    /// A server that refuses commands while it runs a long script is alive, and its callers hear that from it.
    async fn check_patiently(&mut self) -> Result<()> {
        let (link, mut may_retry) = (self.link.clone(), true);
        loop {
            let outcome = async {
                self.check().await?;
                self.give_answer().await
            };
            match outcome.await {
                Err(Error::Unavailable(_)) if may_retry && link.connection.silent_since().is_none() => {
                    may_retry = false
                }
                outcome => return outcome,
            }
            while let Some(error) = link.connection.busy_error().await {
                may_retry = true;
                link.note_busy(error);
                sleep(BUSY_INTERVAL).await;
            }
        }
    }

    async fn rest(&self) {
        let began = Instant::now();
        loop {
            let version = self.engine.version();
            let interval = self.engine.view().map_or(CHECK_INTERVAL, |view| self.interval(&view));
            tokio::select! {
                () = tokio::time::sleep_until((began + interval).into()) => return,
                () = self.link.wants_check.notified() => return,
                () = self.engine.changed_since(version) => {}
            }
        }
    }

    fn interval(&self, view: &View) -> Duration {
        let Some(shard) = view.deployment.position(&self.nodes.name).filter(|_| !view.is_quiet) else {
            return CHECK_INTERVAL;
        };
        let state = &view.states[shard];
        let is_asked = state.cutting.is_some() && self.changed_at.elapsed() < CUTTING_LIFE;
        let is_awaited = view.states.iter().any(|source| source.held.iter().any(|(target, _)| *target == shard));
        match is_asked || is_awaited || state.is_paused {
            true => CUTTING_INTERVAL,
            false if view.deployment.migration.is_some() => MIGRATION_INTERVAL,
            false => CHECK_INTERVAL,
        }
    }

    /// Reads the record again if it has changed, and has the engine take it in.
    async fn check(&mut self) -> Result<()> {
        let _reading = self.nodes.reading.lock().await;
        let (engine, link) = (self.engine, self.link.clone());
        let is_pausing = self.found.record.as_ref().is_some_and(|record| record.own.handover.stage.pauses());
        let mut wants_lease = is_pausing || engine.view().is_some_and(|view| view.deployment.migration.is_some());
        let mut has_surveyed = false;
        loop {
            let asked = ticket();
            // The lease comes first. If it has gone, the record that is read after it shows whether it was used.
            let lease = wants_lease.then(|| store::read_lease(&link.connection));
            let head = store::read_head(&link.connection).await?;
            let is_leased = if let Some(lease) = lease { lease.await? } else { None };
            if head != self.found.head {
                (self.found, self.changed_at) = (store::read(&link.connection).await?, Instant::now());
            }
            if self.role_checked_at.elapsed() >= CHECK_INTERVAL || is_pausing || link.doubts_role.load(Relaxed) {
                let followers = require_primary(&link).await?;
                self.inquire_after_replicas(followers);
                // Sentinels that are out of reach may have promoted the replicas that it has lost.
                self.had_followers |= followers > Some(0);
                if self.had_followers && followers == Some(0) {
                    let shard = self.nodes.shard.read().clone();
                    engine.network.require_majority(&shard, &link.address).await?;
                }
                self.role_checked_at = Instant::now();
                link.doubts_role.store(false, Relaxed);
            }
            let needs_lease =
                |record: &Record| record.own.handover.stage.pauses() || record.deployment.migration.is_some();
            if !wants_lease && self.found.record.as_ref().is_some_and(needs_lease) {
                wants_lease = true;
                continue;
            }
            // A migrator that has died may have left the long lease of a failover on the new primary.
            let is_over = self.found.record.as_ref().is_some_and(|record| record.own.handover.stage == Stage::Switched)
                && self.changed_at.elapsed() > SUBSCRIBER_WAIT;
            let is_leased = is_leased.map(|is_leased| is_leased && !is_over);
            match engine.take_in(&self.nodes.name, &link.run, &mut self.found, asked, is_leased) {
                Ok(()) => break,
                Err(error) if has_surveyed && !matches!(error, Error::Unavailable(_)) => return Err(error),
                Err(_) if has_surveyed && self.changed_at.elapsed() > CHECK_INTERVAL => {
                    return Err(Error::Unavailable(format!(
                        "the record on {} could not be confirmed",
                        link.connection.server
                    )));
                }
                Err(_) => engine.survey().await?,
            }
            has_surveyed = true;
        }
        // A server that was down during a switch would vouch for the old primary to any client with an old file.
        let is_behind =
            |record: &Record| engine.view().is_some_and(|view| record.deployment.misses_a_switch(&view.deployment));
        if *link.head.lock() != self.found.head && self.found.record.as_ref().is_some_and(is_behind) {
            let engine = engine.clone();
            self.inquiry = Some(Task::spawn(async move { _ = engine.survey().await }));
        }
        link.head.lock().clone_from(&self.found.head);
        link.checked.notify_waiters();
        Ok(())
    }

    /// A primary that hung or was cut off together with this client does not know that a replica has taken its place.
    fn inquire_after_replicas(&mut self, followers: Option<usize>) {
        let replicas = replicas_as_primaries(&self.nodes.shard.read());
        let has_fewer = followers < std::mem::replace(&mut self.followers, followers);
        let is_due = has_fewer || self.inquiry.as_ref().is_none_or(Task::has_ended);
        if is_due && followers.is_some_and(|count| count < replicas.len()) {
            self.inquiry = Some(Task::spawn(self.engine.clone().inquire(replicas)));
        }
    }

    /// The new name follows every command in the shared connection's queue, so the server shows it only after them.
    async fn give_answer(&mut self) -> Result<()> {
        let answer = self.engine.view().and_then(|view| self.answer_to(&view));
        if answer.is_some() && answer != self.answer {
            let name = self.link.name(answer.clone());
            let reply = self.link.connection.exchange(Commands::of(&[b"CLIENT", b"SETNAME", name.as_bytes()])).await?;
            self.answer = answer.filter(|_| !reply.starts_with(b"-BUSY"));
        }
        Ok(())
    }

    fn answer_to(&mut self, view: &View) -> Option<Answer> {
        let shard = view.deployment.position(&self.nodes.name)?;
        let revision = view.states[shard].cutting.as_ref()?;
        if let Some(objection) = view.objection.get() {
            return Some(Answer::Objects(objection.clone()));
        } else if matches!(&self.answer, Some(Answer::Seen(seen)) if seen == revision) {
            return None;
        }
        self.asked.take_if(|(asked, _)| asked != revision);
        let first_ticket = self.asked.get_or_insert_with(|| (revision.clone(), ticket())).1;
        let targets = view.deployment.departures(shard).into_iter().map(|(target, _)| &view.shards[target]);
        let mut is_ready = self.engine.listeners_have_reached(view.deployment.epoch);
        for (nodes, protocol) in targets.flat_map(|nodes| [(nodes, Protocol::Resp2), (nodes, self.link.protocol)]) {
            match nodes.primary(protocol) {
                Ok(_) if self.engine.may_read_lease(&nodes.name) == Some(false) => {
                    return Some(Answer::Unready(format!("its user may not GET {LEASE_KEY} on shard {}", nodes.name)));
                }
                Ok(_) => {}
                Err(Stall::Fail(error)) => return Some(Answer::Unready(error.to_string())),
                Err(_) => is_ready = false,
            }
        }
        let stays = |target| view.locate(target).is_ok_and(|location| !location.is_leaving);
        is_ready &= self.link.in_flight.lock().range(..first_ticket).all(|(_, target)| stays(target));
        is_ready.then(|| Answer::Seen(revision.clone()))
    }
}

/// Gives how many replicas are in touch with it, if the user may ask.
async fn require_primary(link: &Link) -> Result<Option<usize>> {
    let (is_replica, followers) = if link.run.is_empty() {
        // Every user may say hello.
        let hello = link.connection.exchange(Commands::of(&[b"HELLO"])).await.map_err(Error::before_sending)?;
        (Reader(&hello).field(b"role").is_some_and(|role| Reader(role).text() == b"replica"), None)
    } else {
        let replication = store::read_info(&link.connection, "replication").await?;
        link.replicas.store(replication.number("connected_slaves") as usize, Relaxed);
        let in_touch = online_replicas(&replication, "lag").filter(|&seconds| seconds <= REPLICA_SILENCE_SECONDS);
        (replication.is_replica(), Some(in_touch.count()))
    };
    match is_replica {
        true => Err(Error::Unavailable(format!("{} is a replica, not a primary", link.connection.server))),
        false => Ok(followers),
    }
}

fn deposed_by(promoted: &Address) -> Error {
    Error::Unavailable(format!("the Sentinels have promoted {promoted}"))
}
