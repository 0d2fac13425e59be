//! Records what a file says on the operator's word: the placement of data that has no record, a primary that was replaced
//! by hand, or that a loss is accepted.

mod layout;
mod objections;

pub(crate) use layout::is_same_placement;
pub(crate) use objections::BECOMES_A_CACHE;

use super::Progress;
use super::callers::{self, Callers};
use super::census::{self, Census, Method, Sizing};
use super::durability::save_change;
use super::promotion::note_promotion;
use crate::Shard;
use crate::native::guard::deployment::{Deployment, Unit};
use crate::native::guard::layout::{Member, Place};
use crate::native::guard::record::{Handover, Loss, Own, Record};
use crate::native::guard::survey::{Seen, Survey, Visit, replicas_as_primaries, visit};
use crate::native::guard::verdict::{self, Witnessed};
use crate::native::guard::{self, Listing, reach};
use crate::native::net::{Network, concurrently, try_concurrently};
use crate::native::{Error, Result};
use crate::topology::TopologyFile;
use layout::adopted_layout;

/// What adopting a topology would do. Nothing changes until [`commit`](Self::commit).
pub struct Adoption {
    network: Network,
    listing: Listing,
    /// What the servers say now, unless they say nothing or hold a copy of another deployment.
    live: Option<Deployment>,
    adopted: Deployment,
    /// For each adopted shard: how to reach it, what was seen there, and what its record will say.
    primaries: Vec<(Shard, Seen, Own)>,
    records: Vec<Option<Record>>,
    /// Primaries that the records name and the file no longer does.
    superseded: Vec<Visit>,
    census: Census,
    losses: Vec<String>,
}

impl Adoption {
    /// Reads every primary's record and keys.
    pub async fn prepare(topology: impl Into<Listing>, progress: Progress<'_>) -> Result<Self> {
        let (network, listing) = (Network::default(), topology.into());
        let mut survey = Survey::of_file(&network, &listing).await;
        // One server that has been copied may be meant to replace the original, but not all of many.
        let is_copy = survey.is_copy() && listing.listed().shards().len() > 1;
        survey.follow(&network, &listing, None).await?;
        let verdict = survey
            .deployment
            .as_ref()
            .map(|found| verdict::judge(&survey, found, &listing, &Witnessed::new()))
            .transpose()?;
        let live = verdict.as_ref().map(|verdict| verdict.deployment.clone());
        let adopted = Deployment::new(adopted_layout(live.as_deref(), &listing, &survey, is_copy)?);

        let mut primaries: Vec<(Shard, Seen, Own)> = Vec::new();
        let mut losses = Vec::new();
        for shard in reach::shards(&adopted, &listing)? {
            let seen = survey.at(&shard).expect("every adopted shard is listed or recorded").seen.clone()?;
            let is_twin = |(other, known, _): &&(Shard, Seen, Own)| {
                known.is_same_process(&seen) && other.settings().database == shard.settings().database
            };
            if let Some((twin, ..)) = primaries.iter().find(is_twin) {
                return Err(Error::Refused(format!(
                    "shards {} and {} are one server and database; correct an address in the file",
                    twin.name(),
                    shard.name()
                )));
            } else if seen.info.is_replica() {
                let (name, address) = (shard.name(), &seen.address);
                return Err(Error::Refused(format!(
                    "shard {name} at {address} is a replica; `shardwise migrate` promotes it"
                )));
            }
            let judged = verdict
                .iter()
                .flat_map(|verdict| &verdict.findings)
                .filter_map(|finding| finding.primary.as_ref().ok());
            let judged =
                judged.filter(|primary| primary.seen.run() == seen.run() && primary.record.shard() == shard.name());
            let own =
                judged.map(|primary| &primary.record).chain(&seen.found.record).next().map(|record| record.own.clone());
            losses.extend(
                own.iter().filter_map(|own| Some(super::doctor::describe_loss(shard.name(), own.loss.as_ref()?))),
            );
            let is_replaced = |member: &Member| !member.place.is_same(&Place::of(&shard));
            if own.is_none()
                && seen.keys == Some(0)
                && live.iter().flat_map(|live| live.member(shard.name())).any(is_replaced)
            {
                losses.push(format!(
                    "the new server of shard {} is empty, so that shard's data is given up",
                    shard.name()
                ));
            }
            primaries.push((shard, seen, own.unwrap_or_default()));
        }
        let live = live.filter(|_| !is_copy);
        let is_superseded = |visit: &&Visit| {
            let is_kept = |(shard, seen, _): &(Shard, Seen, Own)| {
                let is_same_run = visit.seen.as_ref().is_ok_and(|old| old.is_same_process(seen));
                Place::of(shard).is_same(&visit.place)
                    || is_same_run && shard.settings().database == visit.place.database
            };
            !primaries.iter().any(is_kept) && (visit.seen.is_err() || visit.claim(visit.shard.name()).is_some())
        };
        let recorded = survey
            .deployment
            .iter()
            .filter(|_| !is_copy)
            .map(|found| reach::shards(found, &listing))
            .next()
            .transpose()?;
        let mut earlier = Vec::from_iter(recorded.iter().flatten().filter_map(|shard| survey.at(shard)).cloned());
        if let Some(live) = &live {
            let mut unlisted = serving_replicas(&network, live, &listing).await;
            unlisted.retain(|visit| !earlier.iter().any(|known| known.place.is_same(&visit.place)));
            earlier.extend(unlisted);
        }
        let superseded = earlier.iter().filter(is_superseded).cloned().collect();

        let connect = primaries.iter().map(|(shard, seen, _)| network.connect_for_long_work(shard, &seen.address));
        let connections = try_concurrently(connect).await?;
        if live.as_ref().is_some_and(|live| live.is_unrecorded()) {
            let checks = connections
                .iter()
                .zip(&primaries)
                .map(|(server, (shard, ..))| callers::require_no_first_release(server, shard.settings().database));
            try_concurrently(checks).await?;
        }
        let earlier_rules = live.as_ref().filter(|live| live.rules != adopted.rules).map(Deployment::key_rules);
        let method =
            Method { deployment: &adopted, sizing: Sizing::None, has_begun: true, earlier_rules, limit: &|_| u64::MAX };
        let census = census::take(&method, &Vec::from_iter(connections.iter().map(Some)), progress).await?;
        let records = primaries.iter().map(|(_, seen, _)| seen.found.record.clone()).collect();
        Ok(Self { network, listing, live, adopted, primaries, records, superseded, census, losses })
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
        self.superseded.iter().filter(|visit| visit.seen.is_ok()).map(|visit| visit.place.to_string())
    }

    /// Earlier primaries that did not answer. Should one come back, clients find from the others that it has been replaced.
    pub fn silent_servers(&self) -> impl Iterator<Item = String> {
        self.superseded.iter().filter(|visit| visit.seen.is_err()).map(|visit| visit.place.to_string())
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
        self.require_no_new_objection().await?;
        let mut purged = self.clear_stale_successors().await? + self.purge(self.live.as_ref()).await?;
        // The earlier primaries go first, so that no shard has two at any moment.
        for visit in &self.superseded {
            let (Ok(seen), Some(record)) = (&visit.seen, visit.record()) else { continue };
            self.write(&visit.shard, seen, Own { handover: Handover::default(), ..record.own.clone() }).await?;
            let server = self.network.connect_admin(&visit.shard, &seen.address).await?;
            if let Ok(callers) = Callers::of(&server, visit.place.database, &[]).await {
                callers::end(&server, callers.links.values().flat_map(|link| &link.connections)).await?;
            }
        }
        let writes = self.primaries.iter().zip(&self.adopted.shards).zip(&self.census.shards).map(
            |(((shard, seen, own), member), keys)| {
                // Stale keys must stay known as such, or `repair` would take them for strays and send them home.
                let loss = match own.loss.clone() {
                    Some(Loss::Restored { had, .. }) if keys.misplaced > 0 => {
                        Some(Loss::Restored { had, lacks_ids: false })
                    }
                    _ => None,
                };
                let handover =
                    if own.handover.is_about(&self.adopted) { own.handover.clone() } else { Handover::default() };
                let (shard_name, run, received) =
                    (member.name.clone(), seen.run().to_owned(), own.received.max(member.received));
                self.write(
                    shard,
                    seen,
                    Own { shard: shard_name, run, term: member.term, received, handover, loss, ..Own::default() },
                )
            },
        );
        try_concurrently(writes).await?;
        purged += self.purge(Some(&self.adopted)).await?;
        let retired = self.superseded.iter().filter_map(|visit| Some((&visit.shard, visit.seen.as_ref().ok()?)));
        let servers = self.primaries.iter().map(|(shard, seen, _)| (shard, seen)).chain(retired);
        try_concurrently(Vec::from_iter(servers.map(|(shard, seen)| self.prepare_for_restart(shard, seen)))).await?;
        Ok(purged)
    }

    async fn prepare_for_restart(&self, shard: &Shard, seen: &Seen) -> Result<()> {
        let server = self.network.connect_for_long_work(shard, &seen.address).await?;
        if let Some(member) = self.adopted.member(shard.name()) {
            note_promotion(&server, member, &seen.info).await?;
        }
        save_change(&server, &self.adopted.rules).await
    }

    /// Deletes the keys of a cache that their shard does not own in this deployment, or may not.
    async fn purge(&self, deployment: Option<&Deployment>) -> Result<u64> {
        let (Some(deployment), mut purged) = (deployment.filter(|_| self.purges()), 0) else { return Ok(0) };
        for (shard, seen, _) in &self.primaries {
            let holder = deployment.position(shard.name());
            let is_owned = |key: &[u8]| {
                holder.is_some_and(|holder| {
                    self.adopted.unit_of(key, holder).is_some_and(|unit| deployment.owner(unit) == holder)
                })
            };
            purged += self.delete_all_but(shard, seen, is_owned).await?;
        }
        Ok(purged)
    }

    /// A cache's new primary that was not following the old one has missed invalidations.
    async fn clear_stale_successors(&self) -> Result<u64> {
        let (Some(live), mut cleared) = (self.live.as_ref().filter(|live| live.rules.disposable), 0) else {
            return Ok(0);
        };
        for ((shard, seen, _), member) in self.primaries.iter().zip(&self.adopted.shards) {
            let has_old_data = seen.found.record.as_ref().is_some_and(|record| record.is_of(&member.name, live));
            if live.has_other_term(member) && has_old_data && !seen.info.was_promoted() {
                let is_pinned = |key: &[u8]| matches!(live.unit_of(key, 0), Some(Unit::Pinned(_)));
                cleared += self.delete_all_but(shard, seen, is_pinned).await?;
            }
        }
        Ok(cleared)
    }

    async fn delete_all_but(&self, shard: &Shard, seen: &Seen, is_kept: impl Fn(&[u8]) -> bool) -> Result<u64> {
        let server = self.network.connect_for_long_work(shard, &seen.address).await?;
        let (mut scan, mut deleted) = (super::scan::Scan::new(&server), 0);
        while let Some(page) = scan.next_page().await? {
            let stale = Vec::from_iter(page.iter().map(|key| &key[..]).filter(|key| !is_kept(key)));
            if !stale.is_empty() {
                deleted += server.query::<u64>(&redis::Cmd::unlink(stale)).await?;
            }
        }
        Ok(deleted)
    }

    async fn write(&self, shard: &Shard, seen: &Seen, own: Own) -> Result<()> {
        let (server, record) =
            (self.network.connect_admin(shard, &seen.address).await?, Record::new(own, self.adopted.clone()));
        let mut head = seen.found.head.clone();
        while !guard::store::replace(&server, &head, &record).await? {
            // A client may have written there first, from the records that its peers have just been given.
            let found = guard::store::read(&server).await?;
            let is_expected = |layout: &Deployment| *layout == self.adopted || Some(layout) == self.live.as_ref();
            if found.record.is_some_and(|record| !is_expected(&record.deployment)) {
                return Err(Error::Refused(format!(
                    "the record on {} has just changed; run `shardwise adopt` again",
                    server.server
                )));
            }
            head = found.head;
        }
        Ok(())
    }
}

/// Servers that the file takes for replicas, and that are in fact their shard's primary. Once its Sentinels have gone,
/// nothing else leads to the one that they last promoted.
async fn serving_replicas(network: &Network, live: &Deployment, listing: &Listing) -> Vec<Visit> {
    let edited = live.shards.iter().filter_map(|member| reach::elsewhere(member, listing));
    let replicas = Vec::from_iter(edited.flat_map(|shard| replicas_as_primaries(&shard)));
    let mut visits = concurrently(replicas.into_iter().map(|replica| visit(network, replica))).await;
    visits.retain(|visit| {
        let name = visit.shard.name();
        visit.claim(name).is_some_and(|(seen, record)| verdict::is_trusted(record, seen.run(), live, name))
    });
    visits
}
