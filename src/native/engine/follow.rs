//! Takes in what the servers' records say, and turns it into views.

use super::link::Link;
use super::nodes::ShardNodes;
use super::stall::Stall;
use super::ticket::ticket;
use super::view::{ShardState, View};
use super::{Engine, Task};
use crate::Shard;
use crate::native::guard::deployment::Deployment;
use crate::native::guard::discovery::{Discovery, Probe, probe, quick_probe};
use crate::native::guard::record::{Loss, Own, Record};
use crate::native::guard::state_folder::StateFolder;
use crate::native::guard::store::Found;
use crate::native::guard::verdict::{Primary, Witnessed, has_returned, is_trusted, require_as_new_as_file};
use crate::native::guard::{self, Listing, reach};
use crate::native::net::concurrently;
use crate::native::resp::Protocol;
use crate::native::{Error, Result};
use crate::topology::Address;
use std::collections::HashMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

/// For so long after a failed start, commands fail with its error and do not ask the servers again.
const START_INTERVAL: Duration = Duration::from_millis(100);
/// How often other servers are asked about a primary that is lost.
const SEARCH_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Knowledge {
    listing: Arc<Listing>,
    deployment: Option<Deployment>,
    shards: Vec<Arc<ShardNodes>>,
    sightings: HashMap<String, Sighting>,
    /// What the last survey made of each primary whose record is not as it should be.
    verdicts: HashMap<String, Result<Primary>>,
    /// The ticket at the start of the last survey.
    surveyed: u64,
    objection: Arc<OnceLock<String>>,
    /// Where it keeps the layout for its next start.
    state: Option<Arc<StateFolder>>,
    start: Option<Task>,
    /// It looks for the return of primaries that were replaced while they did not answer.
    fencing: Option<Task>,
    failed_start: Option<(Error, Instant)>,
    has_noted_difference: bool,
    is_closed: bool,
}

/// A shard's record as a link last read it.
#[derive(Clone)]
struct Sighting {
    own: Own,
    revision: String,
    /// The tickets from just after this revision was first seen, and from just before it was last asked for.
    since: u64,
    asked: u64,
    /// `None` if that was not asked, or may not be.
    is_leased: Option<bool>,
    may_read_lease: Option<bool>,
}

impl Knowledge {
    pub fn new(listing: Listing) -> Self {
        Self {
            listing: Arc::new(listing),
            deployment: None,
            shards: Vec::new(),
            sightings: HashMap::new(),
            verdicts: HashMap::new(),
            surveyed: 0,
            objection: Arc::default(),
            state: None,
            start: None,
            fencing: None,
            failed_start: None,
            has_noted_difference: false,
            is_closed: false,
        }
    }

    fn state(&self, deployment: &Deployment, shard: usize) -> ShardState {
        let Some(Sighting { own, revision, since, is_leased, .. }) = self.sightings.get(deployment.name(shard)) else {
            return ShardState::default();
        };
        let handover = &own.handover;
        let mut state = ShardState {
            cutting: handover.stage.wants_answers().then(|| revision.clone()),
            will_pause: handover.stage.pauses(),
            is_paused: handover.stage.pauses() && *is_leased == Some(true),
            received: own.received.saturating_sub(deployment.shards[shard].received),
            ..ShardState::default()
        };
        state.has_stale_keys = own.loss.is_some();
        if let Some(Loss::Restored { had, lacks_ids: true }) = &own.loss {
            state.had = Some(had.clone());
        }
        if !handover.is_about(deployment) {
            return state;
        }
        let positioned = |(name, slots): (&String, &_)| Some((deployment.position(name)?, Clone::clone(slots)));
        state.taken = handover.taken.iter().filter_map(positioned).collect();
        for (name, offered) in &handover.offers {
            let target = self.sightings.get(name);
            // The lease was set before the offer was made. So only a later look can show that it has lapsed.
            let has_lapsed = target.is_some_and(|target| target.asked > *since && target.is_leased == Some(false));
            let taken = target.map(|target| &target.own.handover).filter(|theirs| theirs.is_about(deployment));
            let taken = taken.and_then(|theirs| theirs.taken.get(&own.shard));
            let open = taken.map_or_else(|| offered.clone(), |taken| offered.without(taken));
            if !has_lapsed && !open.is_empty() {
                state.held.extend(positioned((name, &open)));
            }
        }
        state
    }
}

impl Engine {
    /// Ends its tasks and its connections. Commands in flight still get their replies.
    pub fn close(&self) {
        let mut knowledge = self.knowledge.lock();
        (knowledge.is_closed, knowledge.start, knowledge.fencing) = (true, None, None);
        knowledge.shards.drain(..).for_each(|nodes| nodes.retire());
    }

    /// Has it start from the layout in this folder, and keep each new one there. Call it before the first command.
    #[cfg(feature = "proxy")]
    pub fn keep_state_in(&self, state: Option<Arc<StateFolder>>) {
        self.knowledge.lock().state = state;
    }

    pub fn listing(&self) -> Arc<Listing> {
        self.knowledge.lock().listing.clone()
    }

    /// Starts to ask the servers for the first view.
    pub(super) fn start(self: &Arc<Self>) -> Stall {
        let mut knowledge = self.knowledge.lock();
        if let Some((error, _)) = knowledge.failed_start.as_ref().filter(|(_, at)| at.elapsed() < START_INTERVAL) {
            return Stall::Fail(error.clone());
        }
        let listing = knowledge.listing.clone();
        if knowledge.deployment.is_none() && knowledge.start.as_ref().is_none_or(Task::has_ended) {
            let (engine, listing) = (self.clone(), listing.clone());
            knowledge.start = Some(Task::spawn(async move {
                let started = engine.find_first_layout(&listing).await;
                engine.knowledge.lock().failed_start = started.err().map(|error| (error, Instant::now()));
                engine.announce_change();
            }));
        }
        let timeout =
            listing.listed().shards().iter().map(|shard| shard.settings().timeout).collect::<Option<Vec<_>>>();
        let cause = "timed out before any server had given its placement record".to_owned();
        Stall::Wait { cause, timeout: timeout.and_then(|timeouts| timeouts.into_iter().max()) }
    }

    async fn find_first_layout(self: &Arc<Self>, listing: &Listing) -> Result<()> {
        let found = quick_probe(&self.network, listing, None, listing.listed().all_shards()).await?;
        let state = self.knowledge.lock().state.clone();
        let remembered = state.and_then(|state| state.recall(listing));
        let remembered = remembered.filter(|remembered| found.as_ref().is_none_or(|found| remembered.outranks(found)));
        match remembered.or(found).filter(|newest| require_as_new_as_file(newest, listing).is_ok()) {
            Some(newest) => self.learn(&mut self.knowledge.lock(), &newest),
            None => self.survey().await,
        }
    }

    /// Looks at every primary and mends what needs it, unless a survey that began after this call has done so.
    pub(super) async fn survey(self: &Arc<Self>) -> Result<()> {
        let (wanted, _turn) = (ticket(), self.surveying.lock().await);
        let (listing, known, witnessed) = {
            let knowledge = self.knowledge.lock();
            if knowledge.surveyed > wanted {
                return Ok(());
            }
            let witnessed: Witnessed =
                knowledge.sightings.iter().map(|(name, status)| (name.clone(), status.own.clone())).collect();
            (knowledge.listing.clone(), knowledge.deployment.clone(), witnessed)
        };
        let began = ticket();
        let (_, verdict) = Box::pin(guard::reconcile(&self.network, &listing, known.as_ref(), &witnessed)).await?;
        let mut knowledge = self.knowledge.lock();
        let unsettled =
            verdict.findings.into_iter().filter(|finding| !finding.primary.as_ref().is_ok_and(|it| it.is_stored));
        knowledge.verdicts = unsettled.map(|finding| (finding.shard.name().to_owned(), finding.primary)).collect();
        knowledge.surveyed = began;
        self.learn(&mut knowledge, &verdict.deployment)
    }

    /// Asks a few other servers whether a shard that cannot be reached has been given another primary, or has retired.
    pub(super) async fn search(self: Arc<Self>, lost: Arc<ShardNodes>) {
        if !self.ask_around(&lost).await {
            tokio::time::sleep(SEARCH_INTERVAL).await;
        }
    }

    /// Fails if a shard's replicas, or a few other servers, know that it has been given another primary.
    pub(super) async fn require_no_successor(self: &Arc<Self>, nodes: &ShardNodes) -> Result<()> {
        let term = || self.view().and_then(|view| Some(view.deployment.member(&nodes.name)?.term));
        let before = term();
        Box::pin(self.ask_around(nodes)).await;
        (term() == before)
            .then_some(())
            .ok_or_else(|| Error::Unavailable(format!("shard {} has a new primary", nodes.name)))
    }

    /// Returns whether a shard's servers, or a few others, had a newer layout.
    async fn ask_around(self: &Arc<Self>, nodes: &ShardNodes) -> bool {
        let Some(view) = self.view() else { return false };
        let others = view.shards.iter().filter(|other| other.name != nodes.name).map(|other| &**other);
        let shards = Vec::from_iter([nodes].into_iter().chain(others).map(|nodes| nodes.shard.read().clone()));
        match quick_probe(&self.network, &self.listing(), Some(&view.deployment), &shards).await {
            Ok(Some(newer)) if newer.supersedes(&view.deployment) => {
                self.learn(&mut self.knowledge.lock(), &newer).is_ok()
            }
            _ => false,
        }
    }

    /// Asks servers that should be no primaries whether one has been recorded as such, and fences one that only acts as one.
    pub(super) async fn inquire(self: Arc<Self>, replicas: Vec<Shard>) {
        let probes = concurrently(replicas.into_iter().map(|replica| probe(&self.network, replica))).await;
        for record in probes.iter().filter_map(Probe::record).filter(|record| record.version_1.is_none()) {
            _ = self.learn(&mut self.knowledge.lock(), &record.deployment);
        }
        if let Some(view) = self.view().filter(|view| probes.iter().any(|probe| has_returned(probe, &view.deployment)))
        {
            _ = Box::pin(guard::fence_returned(&self.network, &self.listing(), &view.deployment)).await;
        }
        // A replica of a replica is never among its primary's followers.
        let is_fed = |probe: &Probe| probe.status.as_ref().is_ok_and(|status| status.info.is_fed());
        tokio::time::sleep(if probes.iter().all(is_fed) { 60 * SEARCH_INTERVAL } else { SEARCH_INTERVAL }).await
    }

    /// Follows a deployment, if it is newer than the one that is known.
    fn learn(self: &Arc<Self>, knowledge: &mut Knowledge, found: &Deployment) -> Result<()> {
        let is_newer = knowledge.deployment.as_ref().is_none_or(|known| {
            known.is_same_deployment(found) && (found.supersedes(known) || known.is_unrecorded() && known != found)
        });
        if is_newer { self.follow(knowledge, found.clone()) } else { Ok(()) }
    }

    fn follow(self: &Arc<Self>, knowledge: &mut Knowledge, deployment: Deployment) -> Result<()> {
        if knowledge.is_closed {
            return Err(Error::Unavailable("the client has been dropped".to_owned()));
        }
        require_as_new_as_file(&deployment, &knowledge.listing)?;
        let shards = reach::shards(&deployment, &knowledge.listing)?;
        let unfenced = Vec::from_iter(
            deployment.shards.iter().zip(&shards).filter_map(|(member, shard)| reach::unfenced(member, shard)),
        );
        knowledge.fencing = (!unfenced.is_empty() && !self.options.is_quiet).then(|| {
            let engine = self.clone();
            Task::spawn(async move {
                loop {
                    engine.clone().inquire(unfenced.clone()).await;
                }
            })
        });
        if let Some(state) = &knowledge.state {
            state.remember(&knowledge.listing, &deployment);
        }
        let mut old: HashMap<_, _> = knowledge.shards.drain(..).map(|nodes| (nodes.name.clone(), nodes)).collect();
        for shard in shards {
            let term = |deployment: &Deployment| deployment.member(shard.name()).map(|member| member.term);
            let is_same_server = knowledge.deployment.as_ref().and_then(term) == term(&deployment);
            let kept = old.get(shard.name()).filter(|nodes| nodes.adapt(&shard, is_same_server)).cloned();
            if let Some(replaced) = old.remove(shard.name()).filter(|_| kept.is_none()) {
                // Its last word may be that commands must wait, and then none would ever open a link to its successor.
                knowledge.sightings.remove(shard.name());
                replaced.retire();
            }
            knowledge.shards.push(kept.unwrap_or_else(|| ShardNodes::new(self, shard)));
        }
        old.values().for_each(|nodes| nodes.retire());
        knowledge.sightings.retain(|name, _| !old.contains_key(name.as_str()));
        let migration =
            |deployment: &Deployment| deployment.migration.as_ref().map(|it| (it.id.clone(), deployment.rules.clone()));
        if knowledge.deployment.as_ref().map(migration) != Some(migration(&deployment)) {
            knowledge.objection = Arc::default();
        }
        if !self.options.is_quiet && knowledge.deployment.as_ref().is_some_and(|known| known.epoch != deployment.epoch)
        {
            tracing::info!(epoch = deployment.epoch, placement = %deployment.placement, "following the servers");
        }
        if !self.options.is_quiet
            && !knowledge.has_noted_difference
            && let Some(difference) = guard::difference(&deployment, &knowledge.listing)
        {
            tracing::warn!(%difference, "the topology file differs from the servers, which decide");
            knowledge.has_noted_difference = true;
        }
        knowledge.deployment = Some(deployment);
        self.publish(knowledge, true);
        Ok(())
    }

    /// Puts a new view in place, if anything in it would differ.
    fn publish(&self, knowledge: &Knowledge, is_new_layout: bool) {
        let Some(deployment) = knowledge.deployment.clone() else { return };
        let states = Vec::from_iter((0..deployment.shards.len()).map(|shard| knowledge.state(&deployment, shard)));
        if !is_new_layout && self.view().is_some_and(|view| view.states == states) {
            return;
        }
        let is_quiet = deployment.migration.is_none() && states.iter().all(|state| *state == ShardState::default());
        let (shards, objection) = (knowledge.shards.clone(), knowledge.objection.clone());
        *self.view.write() = Some(Arc::new(View { deployment, shards, states, is_quiet, objection }));
        self.announce_change();
    }

    /// Takes in what a link has found on a primary. It fails if the server may not serve on that, until a survey.
    pub(super) fn take_in(
        self: &Arc<Self>,
        name: &str,
        run: &str,
        found: &mut Found,
        asked: u64,
        is_leased: Option<bool>,
    ) -> Result<()> {
        let mut guard = self.knowledge.lock();
        let knowledge = &mut *guard;
        if let Some(record) = found.record.as_mut().filter(|record| record.version_1.is_none()) {
            self.learn(knowledge, &record.deployment)?;
            // A run that died at its first write may have left another layout of the same epoch. The one that is being
            // carried out counts, or its offers would be answered and not heeded.
            let handover = &record.own.handover;
            let is_stray = |known: &Deployment| {
                known.is_same_deployment(&record.deployment)
                    && !known.supersedes(&record.deployment)
                    && !handover.is_about(known)
            };
            if (handover.stage.wants_answers() || !handover.offers.is_empty())
                && handover.is_about(&record.deployment)
                && knowledge.deployment.as_ref().is_some_and(is_stray)
            {
                self.follow(knowledge, record.deployment.clone())?;
            }
            // A thousand links must not each keep tables for a thousand shards.
            if let Some(known) = knowledge.deployment.as_ref().filter(|known| **known == record.deployment) {
                record.deployment = known.clone();
            }
        }
        let deployment = knowledge.deployment.as_ref().expect("a link comes from a view");
        let record = match (found.record.as_ref(), knowledge.verdicts.get(name)) {
            (Some(record), _) if is_trusted(record, run, deployment, name) => record,
            (_, Some(Ok(primary))) if primary.status.run() == run && primary.status.found.head == found.head => {
                &primary.record
            }
            (_, Some(Err(error))) => return Err(error.clone()),
            _ => return Err(Error::Unavailable(String::new())),
        };
        let earlier = knowledge.sightings.get(name);
        let same = earlier.filter(|earlier| earlier.revision == record.revision);
        let sighting = Sighting {
            own: record.own.clone(),
            revision: record.revision.clone(),
            since: same.map_or_else(ticket, |same| same.since),
            asked,
            is_leased,
            may_read_lease: record.deployment.migration.as_ref().map(|_| is_leased.is_some()),
        };
        let is_news = same.is_none_or(|same| same.is_leased != is_leased);
        knowledge.sightings.insert(name.to_owned(), sighting);
        let is_ordinary = record.own.handover == Default::default() && record.own.loss.is_none();
        let Some(view) = self.view() else { return Ok(()) };
        if is_news && !(is_ordinary && view.is_quiet) || view.states.iter().any(|state| !state.held.is_empty()) {
            self.publish(knowledge, false);
        }
        Ok(())
    }

    /// Says whether the record is this shard's.
    pub(super) fn take_in_from_replica(self: &Arc<Self>, name: &str, record: &Record) -> bool {
        let mut knowledge = self.knowledge.lock();
        let is_ours = knowledge.deployment.as_ref().is_some_and(|known| record.is_of(name, known));
        let is_known =
            is_ours && (record.version_1.is_some() || self.learn(&mut knowledge, &record.deployment).is_ok());
        // It may still follow a primary that has been retired.
        let member = knowledge.deployment.as_ref().and_then(|known| known.member(name));
        is_known && member.is_none_or(|member| record.own.term >= member.term)
    }

    pub(super) fn trusts(&self, record: &Record, run: &str, name: &str) -> bool {
        self.knowledge.lock().deployment.as_ref().is_some_and(|deployment| is_trusted(record, run, deployment, name))
    }

    pub(super) fn may_read_lease(&self, name: &str) -> Option<bool> {
        self.knowledge.lock().sightings.get(name)?.may_read_lease
    }

    /// The other place that the file gives for a shard, if any.
    pub(super) fn elsewhere(&self, name: &str) -> Option<Shard> {
        let knowledge = self.knowledge.lock();
        reach::fallback(knowledge.deployment.as_ref()?.member(name)?, &knowledge.listing)
    }

    pub(super) fn listeners_have_reached(&self, epoch: u32) -> bool {
        let mut listeners = self.listeners.lock();
        listeners.retain(|listener| listener.strong_count() > 0);
        listeners.iter().filter_map(|listener| listener.upgrade()).all(|reached| reached.load(SeqCst) >= epoch)
    }

    pub(super) async fn connect(&self, shard: &Shard, address: Address, protocol: Protocol) -> Result<Link> {
        let pool_size = match self.options.serves_connections {
            true => tokio::sync::Semaphore::MAX_PERMITS,
            false => shard.settings().pool_size as usize,
        };
        let timeouts = super::timeouts::Timeouts::new(shard, self.options.serves_connections);
        Link::connect(&self.network, &self.id, shard, address, protocol, pool_size, timeouts).await
    }

    /// Takes its logins and settings from another file from now on, unless the servers refuse them.
    ///
    /// A file of another deployment is refused unless the engine `may_switch` to it.
    pub async fn reload(self: &Arc<Self>, listing: Listing, may_switch: bool) -> Result<()> {
        self.network.check_settings(listing.listed().all_shards())?;
        let _turn = self.surveying.lock().await;
        let mut known = self.knowledge.lock().deployment.clone();
        let found = quick_probe(&self.network, &listing, None, listing.listed().all_shards()).await?;
        if let Some(other) = found.filter(|found| known.as_ref().is_some_and(|known| !known.is_same_deployment(found)))
        {
            if !may_switch {
                return Err(Error::Placement(format!("the file is of another deployment, {}", other.deployment)));
            }
            known = None;
        }
        let discovery = Discovery::take(&self.network, &listing, known.as_ref()).await?;
        discovery.deployment.iter().try_for_each(|found| require_as_new_as_file(found, &listing))?;
        let recorded =
            discovery.deployment.as_ref().map(|deployment| reach::shards(deployment, &listing)).transpose()?;
        let shards = recorded.as_deref().unwrap_or(listing.listed().all_shards());
        let looks =
            Vec::from_iter(shards.iter().filter_map(|shard| discovery.at(shard)).map(|probe| probe.status.as_ref()));
        // With no server to vouch for it, a file is more likely wrong than all of them down.
        let is_vouched_for = looks.iter().any(Result::is_ok);
        let mut failures = looks.into_iter().filter_map(Result::err);
        if let Some(error) = failures.find(|error| !is_vouched_for || !matches!(error, Error::Unavailable(_))) {
            return Err(error.clone());
        }
        let mut knowledge = self.knowledge.lock();
        (knowledge.listing, knowledge.has_noted_difference, knowledge.failed_start) = (Arc::new(listing), false, None);
        let current = knowledge.deployment.clone().filter(|_| known.is_some());
        if current.is_none() {
            knowledge.sightings.clear();
        }
        match (current, discovery.deployment) {
            (Some(current), Some(found)) if current.supersedes(&found) => self.follow(&mut knowledge, current),
            (_, Some(found)) => self.follow(&mut knowledge, found),
            (_, None) => Ok(()),
        }
    }
}
