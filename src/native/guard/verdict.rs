//! Which server is each shard's primary, and what its record should say. This does no I/O.

use super::deployment::Deployment;
use super::layout::{Layout, Member, Place, deployment_id};
use super::record::{Handover, Loss, Own, Record};
use super::survey::{Seen, Survey, Visit};
use super::version_1::Version1;
use super::{Listing, reach};
use crate::Shard;
use crate::native::{Error, Result};
use std::collections::HashMap;

/// What each shard's record said when a running client last read it.
pub(crate) type Witnessed = HashMap<String, Own>;

#[derive(Debug, Clone)]
pub(crate) struct Verdict {
    pub deployment: Deployment,
    /// One for each of the deployment's shards.
    pub findings: Vec<Finding>,
    /// Earlier primaries that do not know yet that they have been replaced.
    pub deposed: Vec<Finding>,
}

#[derive(Debug, Clone)]
pub(crate) struct Finding {
    /// How to reach it.
    pub shard: Shard,
    pub primary: Result<Primary>,
}

#[derive(Debug, Clone)]
pub(crate) struct Primary {
    pub seen: Seen,
    /// What its record should say.
    pub record: Record,
    /// Whether it says so.
    pub is_stored: bool,
    /// Whether enough servers answered for the record to be written.
    pub is_certain: bool,
}

impl Verdict {
    /// For servers that have no record, and are taken to follow this layout.
    pub fn unmarked(survey: &Survey, layout: Layout, listing: &Listing) -> Result<Self> {
        let (shards, deployment) = (reach::shards(&layout, listing)?, Deployment::new(layout));
        let finding = |shard: Shard| {
            let record = Record::new(Own { shard: shard.name().to_owned(), ..Own::default() }, deployment.clone());
            let seen = survey.at(&shard).expect("the file's shards have been visited").seen.clone();
            Finding { primary: seen.map(|seen| Primary { seen, record, is_stored: false, is_certain: false }), shard }
        };
        Ok(Self { findings: shards.into_iter().map(finding).collect(), deployment, deposed: Vec::new() })
    }
}

/// Whether a primary may serve as this shard on the strength of its own record. `run` is empty if it is not known.
///
/// A shard gives ids up only through its own record, so the process that wrote that record is right about what it owns.
pub(crate) fn is_trusted(record: &Record, run: &str, layout: &Layout, name: &str) -> bool {
    let (own, stored) = (&record.own, &record.deployment);
    let Some(member) = layout.member(name).filter(|_| own.shard == name) else { return false };
    match &record.version_1 {
        Some(old) => layout.is_unrecorded() && old.agrees_with(layout),
        None => {
            let is_current =
                own.term >= member.term && own.received >= member.received && stored.epoch >= member.trimmed;
            (&stored.deployment, stored.founded) == (&layout.deployment, layout.founded)
                && (own.run == run || run.is_empty())
                && is_current
                && !own.founding
        }
    }
}

pub(crate) fn judge(survey: &Survey, found: &Deployment, listing: &Listing, witnessed: &Witnessed) -> Result<Verdict> {
    let mut layout = Layout::clone(found);
    let mut shards = reach::shards(found, listing)?;
    for (member, shard) in layout.shards.iter_mut().zip(&mut shards) {
        if let Some((visit, is_successor)) = stand_in(survey, found, member, shard, listing) {
            if is_successor {
                let mut place = visit.place.clone();
                if reach::elsewhere(member, listing).is_none_or(|listed| listed != visit.shard) {
                    let others =
                        member.place.replicas.iter().filter(|replica| Some(*replica) != place.primary.as_ref());
                    place.replicas = others.chain(&member.place.primary).cloned().collect();
                }
                member.succeed(place, found.epoch + 1);
            }
            *shard = visit.shard.at(shard.index());
        }
    }
    let has_changed = layout != **found;
    let deployment = if has_changed { Deployment::new(layout.next()) } else { found.clone() };
    let judge = Judge { survey, deployment: &deployment, found, witnessed };
    let findings = shards.into_iter().map(|shard| Finding { primary: judge.primary(&shard), shard }).collect();
    let deposed = survey.visits.iter().filter_map(|visit| judge.deposed(visit)).collect();
    Ok(Verdict { deployment, findings, deposed })
}

/// The server to use in place of the recorded primary, if any, and whether it is another server and not just another
/// address of the same one.
fn stand_in<'a>(
    survey: &'a Survey,
    found: &Deployment,
    member: &Member,
    recorded: &Shard,
    listing: &Listing,
) -> Option<(&'a Visit, bool)> {
    let claim = |visit: &'a Visit| {
        visit
            .claim(&member.name)
            .filter(|(_, record)| record.deployment.is_same_deployment(found) && record.own.term >= member.term)
    };
    let at_record = survey.at(recorded)?;
    if found.is_unrecorded() || claim(at_record).is_some() {
        return None;
    }
    let listed = reach::fallback(member, listing).and_then(|listed| survey.at(&listed));
    if let Some((visit, (seen, record))) = listed.and_then(|visit| Some((visit, claim(visit)?))) {
        let is_successor = record.own.run != seen.run() && !seen.run().is_empty();
        let is_gone = matches!(&at_record.seen, Ok(_) | Err(Error::Unavailable(_)));
        // A replica can also become a primary by a restart, and then stops following at a time that nobody knows.
        let is_promoted = seen.info.was_promoted() && !seen.is_half_promoted() && !member.has_left(&visit.shard);
        if !is_successor || is_gone && is_promoted {
            return Some((visit, is_successor));
        }
    }
    // The primary has handed over to one of its own replicas, and follows it.
    let follower = at_record.seen.as_ref().ok().filter(|seen| seen.info.is_replica())?;
    let is_followed = |visit: &&'a Visit| claim(visit).is_some_and(|(seen, _)| follower.info.follows(&seen.info));
    survey.visits.iter().find(is_followed).filter(|_| member.place.primary.is_some()).map(|visit| (visit, true))
}

struct Judge<'a> {
    survey: &'a Survey,
    deployment: &'a Deployment,
    /// The deployment before this verdict gave any shard another primary.
    found: &'a Deployment,
    witnessed: &'a Witnessed,
}

impl Judge<'_> {
    fn primary(&self, shard: &Shard) -> Result<Primary> {
        let (name, deployment) = (shard.name(), self.deployment);
        let visit = self.survey.at(shard).ok_or_else(|| Error::Unavailable(format!("shard {name} was not visited")))?;
        let seen = visit.seen.as_ref().map_err(Error::clone)?;
        let server = format!("shard {name} at {}", seen.address);
        if seen.info.is_replica() {
            return Err(Error::Unavailable(format!("{server} is a replica, not a primary")));
        }
        let others = || self.survey.visits.iter().filter(|other| !other.place.is_same(&visit.place));
        let is_certain = deployment.shards.len() == 1 || others().any(|other| other.seen.is_ok());
        let stored = seen.found.record.as_ref();
        let is_trusted = stored.is_some_and(|record| is_trusted(record, seen.run(), deployment, name));
        let record = match stored {
            Some(record)
                if is_trusted && deployment == self.found && !record.deployment.misses_a_switch(deployment) =>
            {
                return Ok(Primary { seen: seen.clone(), record: record.clone(), is_stored: true, is_certain });
            }
            Some(record) if is_trusted => Record::new(record.own.clone(), deployment.clone()),
            Some(record) => self.mend(shard, seen, record, &server)?,
            None => self.restore(shard, seen, &server)?,
        };
        Ok(Primary { seen: seen.clone(), record, is_stored: false, is_certain })
    }

    /// For a record that another process wrote, or that is behind what other servers know of this shard.
    fn mend(&self, shard: &Shard, seen: &Seen, record: &Record, server: &str) -> Result<Record> {
        let (deployment, name) = (self.deployment, shard.name());
        let refuse = |cause: String| {
            Err(Error::Placement(format!("{server} {cause}; correct its address, or restore the right backup")))
        };
        let is_kin = match &record.version_1 {
            Some(old) => {
                !deployment.is_unrecorded()
                    && (old.agrees_with(deployment) || deployment.origin.is_equivalent(record.placement()))
            }
            None => record.deployment.is_same_deployment(deployment),
        };
        if record.shard() != name {
            return refuse(format!("holds the data of shard {}", record.shard()));
        } else if !is_kin {
            return refuse(format!("belongs to another deployment, whose data follows {}", record.placement()));
        }
        // The recorded address vouches for a backup from before the shard had this primary.
        let member = &deployment.shards[shard.index()];
        let lacks_ids = record.own.received < member.received;
        let loss = match &record.own.loss {
            _ if record.version_1.is_none() && record.deployment.founded != deployment.founded => Some(Loss::Emptied),
            // The backup may have been taken while the shard was marked, and before it gained more ids.
            Some(Loss::Restored { had, lacks_ids: lacked }) => {
                let had = if *lacked || !lacks_ids { had.clone() } else { record.holdings() };
                Some(Loss::Restored { had, lacks_ids: lacks_ids || *lacked })
            }
            _ if lacks_ids || record.epoch() < member.trimmed => {
                Some(Loss::Restored { had: record.holdings(), lacks_ids })
            }
            earlier => earlier.clone(),
        };
        Ok(self.record(shard, seen, Own { loss, ..record.own.clone() }))
    }

    /// For a server with no record.
    fn restore(&self, shard: &Shard, seen: &Seen, server: &str) -> Result<Record> {
        let (deployment, name) = (self.deployment, shard.name());
        if deployment.is_unrecorded() {
            let peers = self.survey.visits.iter().filter_map(|visit| visit.record()?.version_1.as_deref());
            let peer = peers.max_by_key(|old| old.rank()).cloned().unwrap_or_else(|| Version1::of(deployment));
            return peer.for_shard(name).filter(|_| peer.knows(shard)).ok_or_else(|| {
                Error::Placement(format!(
                    "{server} has no placement record, and its peers know the shard at another address; if this server \
                     really takes its place, run `shardwise adopt`"
                ))
            });
        }
        let witnessed = self.witnessed.get(name).filter(|own| own.run == seen.run() && !own.run.is_empty());
        let spare = seen.spare.as_ref().filter(|own| own.shard == name && own.handover.is_about(deployment));
        if let Some(own) = spare.or(witnessed) {
            return Ok(self.record(shard, seen, own.clone()));
        }
        let is_founding =
            self.survey.visits.iter().any(|visit| visit.record().is_some_and(|record| record.own.founding));
        let was_evicted = seen.info.number("evicted_keys") > 0 && seen.keys > Some(0);
        let is_harmless =
            is_founding || was_evicted || deployment.rules.disposable || !deployment.owns_anything(shard.index());
        Ok(self.record(shard, seen, Own { loss: (!is_harmless).then_some(Loss::Emptied), ..Own::default() }))
    }

    /// The server may have forgotten a cut-over, so the record sends clients to ask every target.
    fn record(&self, shard: &Shard, seen: &Seen, own: Own) -> Record {
        let deployment = self.deployment;
        let member = &deployment.shards[shard.index()];
        let handover = deployment.migration.as_ref().map(|migration| {
            let offers = deployment.departures(shard.index()).into_iter();
            Handover {
                migration: migration.id.clone(),
                offers: offers.map(|(target, slots)| (deployment.name(target).to_owned(), slots)).collect(),
                taken: if own.handover.is_about(deployment) { own.handover.taken.clone() } else { Default::default() },
                ..Handover::default()
            }
        });
        let own = Own {
            shard: member.name.clone(),
            run: seen.run().to_owned(),
            term: member.term,
            received: own.received.max(member.received),
            founding: false,
            // A replica that has just been promoted keeps its commands waiting for as long as the lease lives.
            handover: Handover { paused: own.handover.paused, ..handover.unwrap_or_default() },
            loss: own.loss,
            heir: None,
        };
        Record::new(own, deployment.clone())
    }

    /// Its record keeps its old term, so it is never trusted again, and gains the layout, so old files lead on from it.
    fn deposed(&self, visit: &Visit) -> Option<Finding> {
        let (seen, record) = visit.claim(visit.record()?.shard())?;
        let member = self.deployment.member(record.shard())?;
        let is_former = member.was_at(&seen.address.to_string());
        let is_behind = record.deployment.member(record.shard()).is_some_and(|known| known.term < member.term);
        let is_deposed = is_former && is_behind && record.deployment.is_same_deployment(self.deployment);
        (is_deposed && !member.place.is_same(&Place::of(&visit.shard))).then(|| {
            let record =
                Record::new(Own { handover: Handover::default(), ..record.own.clone() }, self.deployment.clone());
            let primary = Primary { seen: seen.clone(), record, is_stored: false, is_certain: true };
            Finding { shard: visit.shard.clone(), primary: Ok(primary) }
        })
    }
}

/// The layout to record on servers that have no record, if they are surely empty.
pub(crate) fn first_use(survey: &Survey, listing: &Listing) -> Result<Layout> {
    let visits = || listing.listed().all_shards().iter().filter_map(|shard| survey.at(shard));
    for visit in visits() {
        let (name, database) = (visit.shard.name(), visit.place.database);
        match &visit.seen {
            Ok(Seen { other_database: Some(other), .. }) => {
                return Err(Error::Placement(format!(
                    "shard {name} is empty in database {database}, and its server records a shard of that name in \
                     database {other}; correct \"database\", or run `shardwise adopt` if this is another deployment"
                )));
            }
            Ok(seen) if seen.info.is_replica() => {
                return Err(Error::Unavailable(format!(
                    "shard {name} at {} is a replica, not a primary",
                    seen.address
                )));
            }
            Ok(Seen { keys: keys @ (None | Some(1..)), .. }) => {
                let data = if keys.is_some() { "holds data" } else { "may hold data" };
                return Err(Error::Placement(format!(
                    "shard {name} {data}, and no placement record says how it was placed; run `shardwise adopt` once, \
                     with the topology that the data follows"
                )));
            }
            Ok(_) | Err(Error::Unavailable(_)) => {}
            Err(error) => return Err(error.clone()),
        }
    }
    // The silent shard could be the whole of an older, smaller topology.
    if let Some(error) = visits().find_map(|visit| visit.seen.as_ref().err()) {
        return Err(Error::Unavailable(format!(
            "no server that answers has a placement record, and a first use must see that all of them are empty: {error}"
        )));
    }
    let topology = listing.topology().ok_or_else(|| {
        Error::Placement(
            "the servers are empty, and the file's slots do not add up; `shardwise check` says why".to_owned(),
        )
    })?;
    let layout = Layout::first(listing, topology.previous().unwrap_or(topology.placement()));
    if layout.deployment != deployment_id(&layout.shards) && !layout.rules.disposable {
        return Err(Error::Placement(format!(
            "every server in the file is empty, but the file is of deployment {}, which began on other servers; correct \
             the addresses, or list the present primary as a replica if it is to hand over, or run `shardwise adopt` to \
             start again with no data",
            layout.deployment
        )));
    }
    Ok(layout)
}
