//! The stages of an attempt, in order: begin, copy, cut over, make safe, trim and finish.

use super::attempt::Attempt;
use super::intent::Intent;
use super::outflow::{Outflow, journal_key};
use super::server::Server;
use super::trim::Leftovers;
use super::{Event, Step, compatibility, problems, trim};
use crate::native::admin::callers::{Other, THOROUGH_LOOK, other_programs};
use crate::native::admin::durability::{make_lasting, persist, replicate, save_change};
use crate::native::admin::lock::transaction;
use crate::native::admin::scan::count_keys;
use crate::native::guard::deployment::{Deployment, Unit};
use crate::native::guard::layout::{Layout, random_id};
use crate::native::guard::slots::FIRST_PINNED_SLOT;
use crate::native::guard::{store, transition};
use crate::native::net::try_concurrently;
use crate::native::{Error, Phase, Result};
use futures_util::future::try_join_all;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

impl Attempt<'_> {
    /// Makes the servers match the file. `begun` is the layout in which that is under way.
    pub async fn migrate(&self, intent: &Intent, begun: Layout) -> Result<Deployment> {
        self.check_losses(|_| true)?;
        let live = self.deployment();
        let is_fresh = live.migration.is_none() && begun.migration.is_some();
        if is_fresh {
            self.clear_joining(&live, &Deployment::new(begun.clone())).await?;
            self.run.has_begun_it.store(true, Relaxed);
            self.publish(self.next(&begun), false).await?;
        } else if live.migration.is_some() {
            self.commit_cutovers().await?;
            if self.deployment().rules != begun.rules || live.is_unrecorded() {
                self.publish(self.next(&Layout { rules: begun.rules, ..Layout::clone(&self.deployment()) }), false)
                    .await?;
            }
        }
        let trimmed = self.carry_out(is_fresh).await?;
        self.finish(intent.finished(&self.deployment(), self.listing), &trimmed, true).await
    }

    /// Brings back whatever has moved, and ends with the placement from before the migration.
    pub async fn cancel(&self) -> Result<Deployment> {
        // Going back begins by deleting the sources' copies, which may be all that is left of a target's keys.
        self.check_losses(|shard| self.deployment().has_received_ids(shard))?;
        self.commit_cutovers().await?;
        let mut layout = Layout::clone(&self.deployment());
        let Some(migration) = &mut layout.migration else { return self.finish(layout, &[], false).await };
        if migration.inherited
            || migration.moved.values().any(|slots| slots.iter().any(|slot| slot >= FIRST_PINNED_SLOT))
        {
            let cause = if migration.inherited {
                "0.1.0 has already deleted keys from the sources"
            } else {
                "every key has moved"
            };
            return Err(Error::Refused(format!(
                "it is too late to cancel, since {cause}; finish with `shardwise migrate`, and then undo the edit"
            )));
        } else if !migration.returning {
            (migration.id, migration.returning) = (random_id(), true);
            self.publish(self.next(&layout), false).await?;
        }
        let trimmed = self.carry_out(false).await?;
        let mut layout = Layout::clone(&self.deployment());
        layout.settle(layout.placement.clone(), "");
        self.finish(layout, &trimmed, false).await
    }

    fn check_losses(&self, matters: impl Fn(usize) -> bool) -> Result<()> {
        for (_, server) in self.present().into_iter().filter(|(shard, _)| matters(*shard)) {
            let problem = problems::loss_problem(server.name(), server.own().loss.as_ref(), self.options);
            problem.map_or(Ok(()), |problem| Err(Error::Refused(problem)))?;
            server.accept_loss();
        }
        Ok(())
    }

    /// A server that once retired from this deployment still has its keys from then, which must never be live again.
    async fn clear_joining(&self, live: &Deployment, begun: &Deployment) -> Result<()> {
        for (shard, server) in self.present().into_iter().skip(live.shards.len()) {
            if store::read(&server.reader).await?.record.is_some_and(|record| problems::has_retired(&record, live)) {
                trim::by_scan(self, server, |key| begun.rules.disposable || begun.unit_of(key, shard).is_some())
                    .await?;
                self.make_safe(server).await?;
            }
        }
        Ok(())
    }

    /// Copies, cuts over and trims. It gives the shards that it has trimmed.
    async fn carry_out(&self, is_fresh: bool) -> Result<Vec<usize>> {
        let deployment = self.deployment();
        let Some(migration) = &deployment.migration else { return Ok(Vec::new()) };
        let departures = Vec::from_iter((0..self.servers.len()).map(|source| deployment.departures(source)));
        let sources = Vec::from_iter((0..self.servers.len()).filter(|&source| !departures[source].is_empty()));
        let receives = |target: &usize| departures.iter().flatten().any(|(to, _)| to == target);
        let targets = Vec::from_iter((0..self.servers.len()).filter(receives));
        let mut leftovers = Vec::from_iter(self.servers.iter().map(|_| Leftovers::default()));
        if !sources.is_empty() {
            (self.listener)(Event::Phase { phase: Phase::Fenced });
            if (!is_fresh || deployment.rules.disposable) && !migration.inherited {
                self.progress.begin(Step::Trimming, 0);
                try_concurrently(targets.iter().map(|&target| trim::copies(self, target, Leftovers::default())))
                    .await?;
            }
            compatibility::prepare_targets(self, &departures).await?;
            let mut outflows =
                try_concurrently(sources.iter().map(|&source| Outflow::start(self, source, sources.len()))).await?;
            self.copy(&mut outflows).await?;
            (self.listener)(Event::Phase { phase: Phase::Committed });
            // Pinned keys go last, since they mix with their target's own, and after that there is no way back.
            for pinned in [false, true] {
                for outflow in &mut outflows {
                    outflow.cut_over(pinned).await?;
                }
            }
            (self.listener)(Event::Phase { phase: Phase::Moving });
            // The names are all there are only if nothing had left before.
            let has_all_names = migration.moved.is_empty() && !migration.returning && !deployment.rules.disposable;
            for outflow in outflows {
                let source = outflow.source;
                leftovers[source] = outflow.into_leftovers(has_all_names);
            }
            self.commit_cutovers().await?;
        }
        self.trim(leftovers).await
    }

    async fn copy(&self, outflows: &mut [Outflow<'_>]) -> Result<()> {
        let servers = Vec::from_iter(outflows.iter().map(|outflow| outflow.server));
        let totals = try_concurrently(servers.iter().map(|server| count_keys(&server.reader))).await?;
        self.progress.begin(Step::Moving, totals.iter().sum());
        // A source that crashes must come back knowing that its ids may have left.
        let saves =
            servers.iter().filter(|_| !self.deployment().rules.disposable).map(|server| self.persist_record(server));
        let saves = try_join_all(Vec::from_iter(saves));
        let look =
            |look_for| try_join_all(Vec::from_iter(servers.iter().map(|server| self.other_programs(server, look_for))));
        let early_look = async {
            match look(THOROUGH_LOOK).await?.concat() {
                others if others.is_empty() || self.options.wait => Ok(()),
                others => Err(Error::Refused(problems::callers_problem(&others))),
            }
        };
        futures_util::try_join!(
            try_join_all(Vec::from_iter(outflows.iter_mut().map(Outflow::copy_all))),
            saves,
            early_look
        )?;
        let mut listed = None;
        loop {
            let looks = look(if self.options.wait { THOROUGH_LOOK } else { Duration::ZERO });
            let rounds = Vec::from_iter(outflows.iter_mut().map(|outflow| outflow.copy_written(|_| true)));
            let others = futures_util::try_join!(looks, try_join_all(rounds))?.0.concat();
            if others.is_empty() {
                return Ok(());
            } else if !self.options.wait {
                return Err(Error::Refused(problems::callers_problem(&others)));
            } else if listed.replace(others.len()) != Some(others.len()) {
                (self.listener)(Event::Waiting {
                    callers: others.into_iter().map(|other| other.description).collect(),
                });
            }
        }
    }

    async fn other_programs(&self, server: &Server, look_for: Duration) -> Result<Vec<Other>> {
        let (database, allowed) = (server.shard.settings().database, &self.options.allowed_connections);
        let looks = [&server.reader]
            .into_iter()
            .chain(&server.replicas)
            .map(|connection| other_programs(connection, database, allowed, look_for));
        match try_concurrently(looks.collect::<Vec<_>>()).await {
            Err(Error::Redis(_)) if self.options.stopped => Ok(Vec::new()),
            others => Ok(others?.concat()),
        }
    }

    /// Waits until a server has saved its record, and so all that was written before it.
    async fn persist_record(&self, server: &Server) -> Result<()> {
        let connection = self.network.connect_for_long_work(&server.shard, &server.address).await?;
        make_lasting(&connection, server.replicas.len(), self.options.replica_wait).await
    }

    /// Waits until all that a shard holds now would outlast its failover or its crash.
    async fn make_safe(&self, server: &Server) -> Result<()> {
        replicate(&server.reader, &server.replicas, self.options.replica_wait).await?;
        if !self.deployment().rules.disposable {
            let replicas = Vec::from_iter(server.replicas.iter().map(|replica| persist(replica, false)));
            futures_util::try_join!(self.persist_record(server), try_concurrently(replicas))?;
        }
        Ok(())
    }

    /// Makes the cut-overs so far final. Until then a target that fails over or crashes just gives its slots back.
    async fn commit_cutovers(&self) -> Result<()> {
        let deployment = self.deployment();
        let has_taken = |(_, server): &(usize, &Server)| {
            Some(server.own().handover).is_some_and(|it| it.is_about(&deployment) && !it.taken.is_empty())
        };
        let targets = Vec::from_iter(self.present().into_iter().filter(has_taken));
        let make_safe = async |server: &Server| {
            server.require_every_replica()?;
            self.make_safe(server).await?;
            server.require_same_record().await
        };
        let mut commits = Vec::new();
        for (_, server) in &targets {
            commits.push(make_safe(server));
        }
        try_concurrently(commits).await?;
        let mut layout = Layout::clone(&deployment);
        for (index, server) in &targets {
            self.note_cut_over();
            let own = server.own();
            own.handover.taken.iter().for_each(|(source, slots)| layout.hand_over(source, server.name(), slots));
            layout.shards[*index].received = own.received;
        }
        match targets.is_empty() {
            true if layout.is_unrecorded() => Ok(()),
            true => self.publish(deployment, false).await,
            false => self.publish(self.next(&layout), false).await,
        }
    }

    async fn trim(&self, leftovers: Vec<Leftovers>) -> Result<Vec<usize>> {
        let deployment = self.deployment();
        let is_returning = deployment.migration.as_ref().is_some_and(|migration| migration.returning);
        let is_cache = deployment.rules.disposable;
        let has_copies = |shard: usize| is_returning || is_cache || !deployment.receivers(shard).is_empty();
        // A shard that retires keeps all that it has, as the operator's backup.
        let shards = Vec::from_iter(
            self.present()
                .into_iter()
                .map(|(shard, _)| shard)
                .filter(|&shard| has_copies(shard) && !deployment.is_retiring(shard)),
        );
        self.progress.begin(Step::Trimming, self.progress.moved());
        let mut trims = Vec::new();
        for (shard, leftovers) in leftovers.into_iter().enumerate().filter(|(shard, _)| shards.contains(shard)) {
            trims.push(async move {
                let server = self.server(shard)?;
                // By then each replica has also answered the reads that were sent to it before the cut-over.
                replicate(&server.reader, &server.replicas, self.options.replica_wait).await?;
                trim::copies(self, shard, leftovers).await
            });
        }
        try_concurrently(trims).await?;
        for giver in (0..self.servers.len()).filter(|&giver| deployment.is_retiring(giver)) {
            let mut commands = transaction();
            commands.add(&[b"UNLINK", &journal_key(deployment.name(giver))]);
            self.server(deployment.owner(Unit::Pinned(giver)))?.writer().await.run(commands).await?;
        }
        // Each trimmed shard has this epoch before any record says that an older one means stale keys.
        self.publish(self.next(&deployment), false).await?;
        // Or else a crash would bring back what has been trimmed.
        let trimmed = shards.iter().map(|&shard| self.server(shard)).collect::<Result<Vec<_>>>()?;
        try_concurrently(Vec::from_iter(trimmed.into_iter().map(|server| self.make_safe(server)))).await?;
        // A cancelled migration that had cut nothing over has deleted only copies, which a backup from before it lacks too.
        let had_keys = |shard: &usize| !is_returning || deployment.shards[*shard].received > 0;
        Ok(shards.into_iter().filter(had_keys).collect())
    }

    async fn finish(&self, mut layout: Layout, trimmed: &[usize], is_edit: bool) -> Result<Deployment> {
        let live = self.deployment();
        for member in &mut layout.shards {
            if trimmed.iter().any(|&shard| live.name(shard) == member.name) {
                member.trimmed = live.epoch;
            }
        }
        let has_changed = layout != *live || live.is_unrecorded() || self.listing.file().epoch > Some(live.epoch);
        let is_edit = is_edit && (!live.is_unrecorded() || layout.placement != live.placement);
        let note_edit = |layout: &mut Layout| {
            if is_edit {
                (layout.edited, layout.edit) = (layout.epoch, self.listing.digest());
            }
        };
        let layout = if has_changed { transition::next(&layout, self.listing, note_edit) } else { live.clone() };
        self.publish(layout, true).await?;
        // Or else a crash would bring back the migration, and its need for servers that have since been shut down.
        let changed = self.present().into_iter().filter(|_| has_changed);
        try_concurrently(Vec::from_iter(changed.map(|(_, server)| save_change(&server.reader, &live.rules)))).await?;
        (self.listener)(Event::Phase { phase: Phase::Settled });
        Ok(self.deployment())
    }
}
