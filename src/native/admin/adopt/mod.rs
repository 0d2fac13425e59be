//! Records what a file says on the operator's word: the placement of data that has no record, a primary that was replaced
//! by hand, or that a loss is accepted.

mod layout;
mod objections;

pub(crate) use layout::{adopted_layout, is_same_placement};
pub(crate) use objections::BECOMES_A_CACHE;

use super::Progress;
use super::callers::{self, Callers};
use super::census::{self, Census, Method, Sizing};
use super::doctor::describe_loss;
use super::durability::save_change;
use super::planner::{self, Obstacle, Succession};
use super::promotion::note_promotion;
use super::writer::{self, LockedPrimary, Target};
use crate::Shard;
use crate::native::guard::deployment::{Deployment, Unit};
use crate::native::guard::discovery::{Discovery, Probe, probe};
use crate::native::guard::layout::Place;
use crate::native::guard::record::{Handover, Loss, Own, Record};
use crate::native::guard::verdict::{self, Deposed, Finding, Witnessed};
use crate::native::guard::{self, Listing, reach, store, transition};
use crate::native::net::{Connection, Network, parse, try_concurrently};
use crate::native::resp::write::Commands;
use crate::native::{Error, Result};
use crate::topology::TopologyFile;

/// What adopting a topology would do. Nothing changes until [`commit`](Self::commit).
pub struct Adoption {
    network: Network,
    listing: Listing,
    discovery: Discovery,
    /// What the servers say now, unless they say nothing or hold a copy of another deployment.
    live: Option<Deployment>,
    findings: Vec<Finding>,
    adopted: Deployment,
    /// In the order of the adopted shards, as are `records`.
    primaries: Vec<Target>,
    records: Vec<Option<Record>>,
    /// Primaries that the records name and the file no longer does.
    superseded: Vec<Probe>,
    /// A shard whose dead primary is replaced, while its Sentinels would still lead clients to that if it returned.
    still_watched: Option<String>,
    census: Census,
    losses: Vec<String>,
}

impl Adoption {
    /// Reads every primary's record and keys.
    pub async fn prepare(topology: impl Into<Listing>, progress: Progress<'_>) -> Result<Self> {
        let (network, listing) = (Network::default(), topology.into());
        let mut discovery = Discovery::of_file(&network, &listing).await;
        let has_only_backups = discovery.is_copy() && listing.listed().shards().len() > 1;
        discovery.follow(&network, &listing, None).await?;
        // Backups of every shard take the original's place only if that is gone, and the file names it.
        let is_copy = has_only_backups && (discovery.original().is_some() || listing.file().deployment.is_none());
        let found = discovery.deployment.clone();
        let verdict = found.as_ref().map(|found| verdict::judge(&discovery, found, &listing, &Witnessed::new()));
        let findings = verdict.transpose()?.map(|verdict| verdict.findings).unwrap_or_default();
        let successions = found.as_ref().map(|found| planner::successions(&discovery, found, &findings, &listing));
        let successions = successions.unwrap_or_default();
        let mut adopted = adopted_layout(found.as_deref(), &listing, &discovery, &successions, is_copy)?;
        let primaries = targets(&discovery, &findings, reach::shards(&adopted, &listing)?)?;

        let live = found.filter(|_| !is_copy);
        let has_only_copies = live.is_some() && !successions.is_empty() && !primaries.iter().any(has_own_record);
        if has_only_copies {
            adopted = transition::overruling(&adopted);
        }
        let mut losses = Vec::from_iter(
            primaries.iter().filter_map(|it| Some(describe_loss(it.shard.name(), it.own.loss.as_ref()?))),
        );
        let mut superseded = Vec::new();
        for (index, finding) in findings.iter().enumerate().filter(|_| live.is_some()) {
            let succession = successions.iter().find(|succession| succession.index == index);
            if let Some(Succession { plan: Err(Obstacle::MayLoseWrites(gap)), .. }) = succession {
                losses.push(format!(
                    "the primary of shard {} is down and is replaced, though {}",
                    finding.shard.name(),
                    gap
                ));
            }
            let incumbent = succession.map(|succession| succession.incumbent).or(discovery.at(&finding.shard));
            superseded.extend(incumbent.filter(|incumbent| is_superseded(incumbent, &primaries)).cloned());
        }

        if let Some((live, epoch)) = live.as_ref().zip(listing.file().epoch).filter(|(live, epoch)| *epoch > live.epoch)
        {
            losses.push(format!(
                "the servers are from epoch {} and the file from epoch {epoch}, so a primary of the time between is not \
                 known and cannot be fenced, and you must keep it down",
                live.epoch
            ));
        }
        let mut still_watched = None;
        for old in superseded.iter().filter(|old| old.shard.has_sentinels() && old.status.is_err()) {
            if network.primary_address(&old.shard).await.is_ok() {
                still_watched = Some(old.shard.name().to_owned());
                break;
            }
        }

        let connections =
            try_concurrently(primaries.iter().map(|it| network.connect_for_long_work(&it.shard, &it.address))).await?;
        for (server, primary) in connections.iter().zip(&primaries) {
            if live.as_ref().is_some_and(|live| live.is_unrecorded()) {
                callers::require_no_first_release(server, primary.shard.settings().database).await?;
            }
        }
        let earlier_rules = live.as_ref().filter(|live| live.rules != adopted.rules).map(Deployment::key_rules);
        let method =
            Method { deployment: &adopted, sizing: Sizing::None, has_begun: true, earlier_rules, limit: &|_| u64::MAX };
        let census = census::take(&method, &Vec::from_iter(connections.iter().map(Some)), progress).await?;
        let records = primaries.iter().map(|primary| primary.status.as_ref()?.found.record.clone()).collect();
        Ok(Self {
            network,
            listing,
            discovery,
            live,
            findings,
            adopted,
            primaries,
            records,
            superseded,
            still_watched,
            census,
            losses,
        })
    }

    fn successions<'a>(&self, discovery: &'a Discovery) -> Vec<Succession<'a>> {
        let plan = |live: &Deployment| planner::successions(discovery, live, &self.findings, &self.listing);
        self.live.as_ref().map(plan).unwrap_or_default()
    }

    /// Has proxies follow it even if they know a later layout than the servers do. This is how to go back on purpose.
    pub fn overrule_proxies(&mut self) {
        if self.live.is_some() {
            self.adopted = transition::overruling(&self.adopted);
        }
    }

    /// The deployment whose backups the servers hold, if they become another.
    pub fn copied_deployment(&self) -> Option<&str> {
        Some(&self.discovery.deployment.as_ref().filter(|_| self.live.is_none())?.deployment)
    }

    /// What the servers hold.
    pub fn census(&self) -> &Census {
        &self.census
    }

    /// Each shard's record as it is now.
    pub fn records(&self) -> &[Option<Record>] {
        &self.records
    }

    /// The placement that it records.
    pub fn placement(&self) -> &crate::Placement {
        &self.adopted.placement
    }

    /// The losses of data that adopting accepts.
    pub fn losses(&self) -> &[String] {
        &self.losses
    }

    /// Whether this is a cache whose placement changes, so that the keys that change their shard must be deleted.
    pub fn purges(&self) -> bool {
        self.adopted.rules.disposable && self.changes_placement()
    }

    fn changes_rules(&self) -> bool {
        self.live.as_ref().is_some_and(|live| live.rules != self.adopted.rules)
    }

    fn changes_placement(&self) -> bool {
        self.live.as_ref().is_some_and(|live| !is_same_placement(&live.placement, &self.adopted.placement))
    }

    /// Earlier primaries that are up, and that adopting puts out of use. Their keys stay as they are.
    pub fn retired_servers(&self) -> impl Iterator<Item = String> {
        self.superseded.iter().filter(|probe| probe.status.is_ok()).map(|probe| probe.place.to_string())
    }

    /// Earlier primaries that did not answer.
    pub fn silent_servers(&self) -> impl Iterator<Item = String> {
        self.superseded.iter().filter(|probe| probe.status.is_err()).map(|probe| probe.place.to_string())
    }

    /// The file with the epoch that it must have afterwards, if it would otherwise be out of date.
    pub fn file(&self) -> Option<TopologyFile> {
        let is_other = self.listing.file().deployment.as_ref().is_some_and(|id| *id != self.adopted.deployment);
        (is_other || guard::is_out_of_date(&self.adopted, &self.listing))
            .then(|| reach::file(&self.adopted, &self.listing, true))
    }

    /// Writes the records, whatever [`objection`](Self::objection) says, and gives the number of keys purged. It refuses
    /// if callers have since written something that would be lost or hidden.
    ///
    /// Only a cache loses any: on a new primary with old data, or if it [`purges`](Self::purges). A migration does the
    /// latter under a hold, but needs every shard.
    pub async fn commit(self) -> Result<u64> {
        // Callers have been running while the operator made up their mind.
        if (self.changes_rules() || self.changes_placement()) && !self.purges() && self.objection().is_none() {
            let objection = Self::prepare(self.listing.clone(), &|_, _| ()).await?.objection();
            objection.map_or(Ok(()), |cause| Err(Error::Refused(cause)))?;
        }
        for old in self.superseded.iter().filter(|old| old.status.is_err()) {
            if probe(&self.network, old.shard.clone()).await.status.is_ok() {
                return Err(Error::Refused(format!(
                    "the earlier primary at {} has come back, and may have taken writes; run `shardwise doctor`",
                    old.place
                )));
            }
        }
        for Target { shard, address, .. } in
            self.primaries.iter().filter(|it| it.status.as_ref().is_some_and(|it| it.info.is_fenced()))
        {
            change_role(&self.network.connect_admin(shard, address).await?, store::UNFENCE).await?;
        }
        let primaries = writer::lock_all(&self.network, self.live.as_deref(), self.primaries.clone()).await?;
        let outcome = self.write(&primaries).await;
        let released = writer::release(&primaries, &self.adopted).await;
        outcome.and_then(|purged| released.map(|()| purged))
    }

    async fn write(&self, primaries: &[LockedPrimary]) -> Result<u64> {
        let has_new_loss =
            |(now, shown): &(&LockedPrimary, &Target)| now.own().loss.is_some() && shown.own.loss.is_none();
        if let Some((primary, _)) = primaries.iter().zip(&self.primaries).find(has_new_loss) {
            return Err(Error::Refused(format!("shard {} has just lost data; run `shardwise doctor`", primary.name())));
        }
        let mut purged =
            self.clear_stale_successors(primaries).await? + self.purge(primaries, self.live.as_ref()).await?;
        // The earlier primaries go first, so that no shard has two at any moment.
        self.retire_superseded().await?;
        writer::commit(primaries, &self.adopted, |own| {
            let index = self.adopted.position(&own.shard).expect("each target is an adopted shard");
            *own = self.adopted_state(index, own);
        })
        .await?;
        purged += self.purge(primaries, Some(&self.adopted)).await?;
        for (primary, member) in primaries.iter().zip(&self.adopted.shards) {
            note_promotion(&primary.reader, member, &primary.info).await?;
        }
        Ok(purged)
    }

    /// What a primary says of itself afterwards. It starts from its record under the lock, which has every cut-over.
    fn adopted_state(&self, index: usize, own: &Own) -> Own {
        let member = &self.adopted.shards[index];
        let has_old_data = own.loss.is_some() || self.live.as_ref().is_some_and(|live| live.has_other_term(member));
        // Stale keys must stay known as such, or `repair` would take them for strays and send them home.
        let loss = (has_old_data && self.census.shards[index].misplaced > 0).then(|| {
            let had = if let Some(Loss::Restored { had, .. }) = &own.loss { had } else { &self.adopted };
            Loss::Restored { had: had.clone(), lacks_ids: false }
        });
        let handover = if own.handover.is_about(&self.adopted) { own.handover.clone() } else { Handover::default() };
        let (shard, run, received) = (member.name.clone(), own.run.clone(), own.received.max(member.received));
        Own { shard, run, term: member.term, received, handover, loss, ..Own::default() }
    }

    /// Fences the earlier primaries, makes sure that they have taken no write until then, and gives them the new layout.
    async fn retire_superseded(&self) -> Result<()> {
        let (mut now, mut retired) = (self.discovery.clone(), Vec::new());
        for (old, deposed) in self.superseded.iter().filter_map(|old| Some((old, Deposed::new(old, &self.adopted)?))) {
            let server = self.network.connect_for_long_work(&old.shard, &deposed.status.address).await?;
            let is_fenced = deposed.can_be_fenced() && change_role(&server, store::FENCE).await?;
            let fresh = probe(&self.network, old.shard.clone()).await;
            now.probes.iter_mut().filter(|it| it.place.is_same(&old.place)).for_each(|it| *it = fresh.clone());
            retired.push((server, deposed, is_fenced));
        }
        let objection =
            self.objection_to_retiring(&now).filter(|_| self.objection_to_retiring(&self.discovery).is_none());
        for (server, deposed, is_fenced) in &retired {
            if objection.is_some() {
                if *is_fenced {
                    change_role(server, store::UNFENCE).await?;
                }
                continue;
            }
            store::depose(server, &deposed.record, *is_fenced).await?;
            if let Ok(callers) = Callers::of(server, deposed.shard.settings().database, &[]).await {
                callers::end(server, callers.links.values().flat_map(|link| &link.connections)).await?;
            }
            save_change(server, &self.adopted.rules).await?;
        }
        objection.map_or(Ok(()), |cause| Err(Error::Refused(cause)))
    }

    /// Deletes the keys of a cache that their shard does not own in this deployment, or may not.
    async fn purge(&self, primaries: &[LockedPrimary], deployment: Option<&Deployment>) -> Result<u64> {
        let (Some(deployment), mut purged) = (deployment.filter(|_| self.purges()), 0) else { return Ok(0) };
        for primary in primaries {
            let holder = deployment.position(primary.name());
            let is_owned = |key: &[u8]| {
                holder.is_some_and(|holder| {
                    self.adopted.unit_of(key, holder).is_some_and(|unit| deployment.owner(unit) == holder)
                })
            };
            purged += delete_all_but(&primary.reader, is_owned).await?;
        }
        Ok(purged)
    }

    /// A cache's new primary that was not following the old one has missed invalidations.
    async fn clear_stale_successors(&self, primaries: &[LockedPrimary]) -> Result<u64> {
        let (Some(live), mut cleared) = (self.live.as_ref().filter(|live| live.rules.disposable), 0) else {
            return Ok(0);
        };
        for ((primary, record), member) in primaries.iter().zip(&self.records).zip(&self.adopted.shards) {
            let Some(record) = record.as_ref().filter(|record| record.is_of(&member.name, live)) else { continue };
            let was_following = primary.info.was_promoted() && record.own.term + 1 == member.term;
            if live.has_other_term(member) && !was_following {
                let is_pinned = |key: &[u8]| matches!(live.unit_of(key, 0), Some(Unit::Pinned(_)));
                cleared += delete_all_but(&primary.reader, is_pinned).await?;
            }
        }
        Ok(cleared)
    }
}

/// The file's primaries. Each says of itself what a client would have it say, if it is the recorded one.
fn targets(discovery: &Discovery, findings: &[Finding], shards: Vec<Shard>) -> Result<Vec<Target>> {
    let mut targets: Vec<Target> = Vec::new();
    for shard in shards {
        let probe = discovery.at(&shard).expect("every adopted shard is listed or recorded");
        let (status, name) = (probe.status.clone()?, shard.name());
        if let Some(twin) = targets.iter().find(|other| is_same_database(probe, other)) {
            return Err(Error::Refused(format!(
                "shards {} and {name} are one server and database; correct an address in the file",
                twin.shard.name()
            )));
        } else if status.is_following() {
            let address = &status.address;
            return Err(Error::Refused(format!(
                "shard {name} at {address} is a replica; `shardwise migrate` promotes it, with a file in which you have \
                 changed no shard that needs `adopt`"
            )));
        }
        let judged = findings.iter().filter_map(|finding| finding.primary.as_ref().ok());
        let judged = judged.filter(|primary| primary.status.run() == status.run() && primary.record.shard() == name);
        let own = judged.map(|primary| &primary.record).chain(&status.found.record).next().map(|it| it.own.clone());
        let own = Own { shard: name.to_owned(), run: status.run().to_owned(), ..own.unwrap_or_default() };
        targets.push(Target { address: status.address.clone(), own, status: Some(status), shard });
    }
    Ok(targets)
}

/// Whether the running process has written its record, and has not loaded or replicated it.
fn has_own_record(target: &Target) -> bool {
    target.status.as_ref().is_some_and(|it| it.found.record.as_ref().is_some_and(|record| record.own.run == it.run()))
}

fn is_same_database(probe: &Probe, target: &Target) -> bool {
    let statuses = probe.status.as_ref().ok().zip(target.status.as_ref());
    statuses.is_some_and(|(one, other)| one.is_same_process(other))
        && probe.place.database == target.shard.settings().database
}

/// Whether a server that may still act as its shard's primary has no place in the file.
fn is_superseded(incumbent: &Probe, primaries: &[Target]) -> bool {
    let is_kept = |it: &Target| Place::of(&it.shard).is_same(&incumbent.place) || is_same_database(incumbent, it);
    let is_shard = incumbent.record().is_some_and(|record| record.shard() == incumbent.shard.name());
    !primaries.iter().any(is_kept)
        && incumbent.status.as_ref().map_or(true, |status| is_shard && !status.is_following())
}

/// Returns whether the server allows it.
async fn change_role(server: &Connection, command: [&[u8]; 3]) -> Result<bool> {
    Ok(parse::<()>(&server.exchange(Commands::of(&command)).await?).is_ok())
}

async fn delete_all_but(server: &Connection, is_kept: impl Fn(&[u8]) -> bool) -> Result<u64> {
    let (mut scan, mut deleted) = (super::scan::Scan::new(server), 0);
    while let Some(page) = scan.next_page().await? {
        let stale = Vec::from_iter(page.iter().map(|key| &key[..]).filter(|key| !is_kept(key)));
        if !stale.is_empty() {
            deleted += server.query::<u64>(&redis::Cmd::unlink(stale)).await?;
        }
    }
    Ok(deleted)
}
