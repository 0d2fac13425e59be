//! What each server's record should say under the newest layout. This does no I/O.
//!
//! It is all that a client may do to the records. It never changes a layout, and so never chooses a primary.

use super::deployment::Deployment;
use super::discovery::{Discovery, NodeStatus, Probe};
use super::layout::{Layout, Member};
use super::record::{Handover, Loss, Own, Record, Stage};
use super::slots::Slots;
use super::version_1::Version1;
use super::{Listing, reach};
use crate::Shard;
use crate::native::{Error, Result};
use std::collections::{BTreeMap, HashMap};

/// What each shard's record said when a running client last read it.
pub(crate) type Witnessed = HashMap<String, Own>;

#[derive(Debug, Clone)]
pub(crate) struct Verdict {
    pub deployment: Deployment,
    /// One for each of the deployment's shards.
    pub findings: Vec<Finding>,
    pub deposed: Vec<Deposed>,
}

/// A primary that has been replaced, and has yet to be fenced.
#[derive(Debug, Clone)]
pub(crate) struct Deposed {
    pub shard: Shard,
    pub status: NodeStatus,
    /// It has an old term, so it is never trusted again, and the new layout, so old files lead on from it.
    pub record: Record,
}

impl Deposed {
    pub fn new(probe: &Probe, deployment: &Deployment) -> Option<Self> {
        let (status, own) = (probe.status.as_ref().ok()?, &probe.record()?.own);
        let term = deployment.member(&own.shard).map_or(own.term, |member| own.term.min(member.term.saturating_sub(1)));
        let own = Own { run: status.run().to_owned(), term, handover: Handover::default(), ..own.clone() };
        Some(Self { shard: probe.shard.clone(), status: status.clone(), record: Record::new(own, deployment.clone()) })
    }

    /// A fence takes the whole server. Any other server only gets the record, which keeps clients of shardwise away.
    pub fn can_be_fenced(&self) -> bool {
        let member = self.record.deployment.member(self.record.shard());
        let is_alone = self.status.database_beside(self.shard.settings().database).is_none();
        member.is_some_and(|member| member.place.primary.is_some()) && is_alone && !self.status.run().is_empty()
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Finding {
    /// How to reach it.
    pub shard: Shard,
    pub primary: Result<Primary>,
}

#[derive(Debug, Clone)]
pub(crate) struct Primary {
    pub status: NodeStatus,
    /// What its record should say.
    pub record: Record,
    /// Whether it says so.
    pub is_stored: bool,
    /// Whether enough servers answered for the record to be written.
    pub is_certain: bool,
}

impl Verdict {
    /// For servers that have no record, and are taken to follow this layout.
    pub fn unmarked(discovery: &Discovery, layout: Layout, listing: &Listing) -> Result<Self> {
        let (shards, deployment) = (reach::shards(&layout, listing)?, Deployment::new(layout));
        let finding = |shard: Shard| {
            let record = Record::new(Own { shard: shard.name().to_owned(), ..Own::default() }, deployment.clone());
            let status = discovery.at(&shard).expect("the file's shards have been visited").status.clone();
            Finding {
                primary: status.map(|status| Primary { status, record, is_stored: false, is_certain: false }),
                shard,
            }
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

/// Refuses a layout that is older than a client's file. Some server that knows better is down, or has lost its data.
pub(crate) fn require_as_new_as_file(layout: &Layout, listing: &Listing) -> Result<()> {
    match listing.file().epoch.filter(|&epoch| epoch > layout.epoch) {
        None => Ok(()),
        Some(epoch) => Err(Error::Unavailable(format!(
            "the file is from epoch {epoch}, and the servers that answer have gone back to epoch {}; start those that are \
             down, and if that does not help, run `shardwise migrate` to make the change again",
            layout.epoch
        ))),
    }
}

pub(crate) fn judge(
    discovery: &Discovery,
    deployment: &Deployment,
    listing: &Listing,
    witnessed: &Witnessed,
) -> Result<Verdict> {
    let judge = Judge { discovery, deployment, witnessed };
    let finding = |(recorded, member): (Shard, &Member)| {
        let shard =
            judge.alias(member, &recorded, listing).map_or(recorded.clone(), |alias| alias.at(recorded.index()));
        Finding { primary: judge.primary(&shard), shard }
    };
    let findings = Vec::from_iter(reach::shards(deployment, listing)?.into_iter().zip(&deployment.shards).map(finding));
    let is_deposed = |probe: &&Probe| judge.is_deposed(probe, &findings);
    let deposed =
        discovery.probes.iter().filter(is_deposed).filter_map(|probe| Deposed::new(probe, deployment)).collect();
    Ok(Verdict { deployment: deployment.clone(), findings, deposed })
}

/// Whether a server acts as a primary at an address that its shard has left, and has not been told so since it started.
pub(crate) fn has_returned(probe: &Probe, layout: &Layout) -> bool {
    let Some((status, record)) = probe.record().and_then(|record| probe.claim(record.shard())) else { return false };
    let Some(member) = layout.member(record.shard()).filter(|_| record.is_of(record.shard(), layout)) else {
        return false;
    };
    let has_restarted = record.own.run != status.run() && !status.run().is_empty();
    let is_replaced = match record.own.term < member.term {
        true => has_restarted || record.deployment.has_other_term(member),
        // It has followed its successor, and a restart has undone that. A promotion is an operator's or a host's doing.
        false => has_restarted && !status.info.was_promoted() && member.term > 0 && member.place.primary.is_some(),
    };
    is_replaced && member.was_at(&status.address.to_string()) && !member.place.is_same(&probe.place)
}

struct Judge<'a> {
    discovery: &'a Discovery,
    deployment: &'a Deployment,
    witnessed: &'a Witnessed,
}

impl Judge<'_> {
    /// The file's way to a shard, if the recorded one fails and this leads to the very process that is its primary.
    fn alias(&self, member: &Member, recorded: &Shard, listing: &Listing) -> Option<Shard> {
        let claim = |shard: &Shard| {
            let (status, record) = self.discovery.at(shard)?.claim(&member.name)?;
            let is_current = record.is_of(&member.name, self.deployment) && record.own.term >= member.term;
            is_current.then_some(record.own.run == status.run() || status.run().is_empty())
        };
        let is_needed = !self.deployment.is_unrecorded() && claim(recorded).is_none();
        reach::fallback(member, listing).filter(|listed| is_needed && claim(listed) == Some(true))
    }

    /// An address that leads to the present primary is the primary, so only the term or a second process shows otherwise.
    fn is_deposed(&self, probe: &Probe, findings: &[Finding]) -> bool {
        let (Ok(status), Some(record)) = (&probe.status, probe.record()) else { return false };
        let Some(shard) = self.deployment.position(record.shard()) else { return false };
        has_returned(probe, self.deployment)
            && match &findings[shard].primary {
                Ok(primary) => !primary.status.is_same_process(status),
                Err(_) => record.own.term < self.deployment.shards[shard].term,
            }
    }

    fn primary(&self, shard: &Shard) -> Result<Primary> {
        let (name, deployment) = (shard.name(), self.deployment);
        let probe =
            self.discovery.at(shard).ok_or_else(|| Error::Unavailable(format!("shard {name} was not visited")))?;
        let status = probe.status.as_ref().map_err(Error::clone)?;
        let server = format!("shard {name} at {}", status.address);
        if status.info.is_replica() {
            return Err(Error::Unavailable(format!("{server} is a replica, not a primary")));
        }
        let others = || self.discovery.probes.iter().filter(|other| !other.place.is_same(&probe.place));
        let is_certain = deployment.shards.len() == 1 || others().any(|other| other.status.is_ok());
        let stored = status.found.record.as_ref();
        let is_trusted = stored.is_some_and(|record| is_trusted(record, status.run(), deployment, name));
        let record = match stored {
            Some(record) if is_trusted && !record.deployment.misses_a_switch(deployment) => {
                return Ok(Primary { status: status.clone(), record: record.clone(), is_stored: true, is_certain });
            }
            Some(record) if is_trusted => Record::new(record.own.clone(), deployment.clone()),
            Some(record) => self.mend(shard, status, record, &server)?,
            None => self.restore(shard, status, &server)?,
        };
        Ok(Primary { status: status.clone(), record, is_stored: false, is_certain })
    }

    /// For a record that another process wrote, or that is behind what other servers know of this shard.
    fn mend(&self, shard: &Shard, status: &NodeStatus, record: &Record, server: &str) -> Result<Record> {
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
        Ok(self.record(shard, status, Own { loss, ..record.own.clone() }))
    }

    /// For a server with no record.
    fn restore(&self, shard: &Shard, status: &NodeStatus, server: &str) -> Result<Record> {
        let (deployment, name) = (self.deployment, shard.name());
        if deployment.is_unrecorded() {
            let peers = self.discovery.probes.iter().filter_map(|probe| probe.record()?.version_1.as_deref());
            let peer = peers.max_by_key(|old| old.rank()).cloned().unwrap_or_else(|| Version1::of(deployment));
            return peer.for_shard(name).filter(|_| peer.knows(shard)).ok_or_else(|| {
                Error::Placement(format!(
                    "{server} has no placement record, and its peers know the shard at another address; if this server \
                     really takes its place, run `shardwise adopt`"
                ))
            });
        }
        if let Some(spare) = status.spare.as_ref().filter(|own| own.shard == name && own.handover.is_about(deployment))
        {
            return Ok(self.record(shard, status, spare.clone()));
        }
        // A caller's flush is no loss, unless it has taken keys whose sources are about to be trimmed. A cut-over is never
        // restored from memory, since the keys that it was about may have gone with it.
        let has_lost_moved_keys = !status.is_locked && deployment.has_received_ids(shard.index());
        let witnessed = self.witnessed.get(name).filter(|own| own.run == status.run() && !own.run.is_empty());
        if let Some(own) = witnessed.filter(|_| !has_lost_moved_keys) {
            return Ok(self.record(shard, status, Own { loss: own.loss.clone(), ..Own::default() }));
        }
        let is_founding =
            self.discovery.probes.iter().any(|probe| probe.record().is_some_and(|record| record.own.founding));
        let was_evicted = status.info.number("evicted_keys") > 0 && status.keys > Some(0);
        let is_harmless =
            is_founding || was_evicted || deployment.rules.disposable || !deployment.owns_anything(shard.index());
        Ok(self.record(shard, status, Own { loss: (!is_harmless).then_some(Loss::Emptied), ..Own::default() }))
    }

    /// The server may have forgotten a cut-over, so the record sends clients to ask every target.
    fn record(&self, shard: &Shard, status: &NodeStatus, own: Own) -> Record {
        let deployment = self.deployment;
        let member = &deployment.shards[shard.index()];
        let handover = deployment.migration.as_ref().map(|migration| {
            let offers = deployment.departures(shard.index()).into_iter();
            let mut taken =
                if own.handover.is_about(deployment) { own.handover.taken.clone() } else { BTreeMap::new() };
            // A cache's source has missed the invalidations since a forgotten cut-over, and a miss on the target is safe.
            if deployment.rules.disposable && !status.is_locked {
                self.offers_to(&member.name)
                    .for_each(|(source, slots)| taken.entry(source).or_default().extend(slots.iter()));
            }
            Handover {
                migration: migration.id.clone(),
                offers: offers.map(|(target, slots)| (deployment.name(target).to_owned(), slots)).collect(),
                taken,
                stage: Stage::Serving,
            }
        });
        // A replica that has just been promoted keeps its commands waiting for as long as the lease lives.
        let stage = if own.handover.stage.pauses() { Stage::Switched } else { Stage::Serving };
        let own = Own {
            shard: member.name.clone(),
            run: status.run().to_owned(),
            term: member.term,
            received: own.received.max(member.received),
            founding: false,
            handover: Handover { stage, ..handover.unwrap_or_default() },
            loss: own.loss,
            heir: None,
        };
        Record::new(own, deployment.clone())
    }

    /// By source: the slots that are on offer to a shard.
    fn offers_to(&self, target: &str) -> impl Iterator<Item = (String, &Slots)> {
        let sources = self.discovery.probes.iter().filter_map(|probe| Some(&probe.claim(probe.shard.name())?.1.own));
        let sources = sources.filter(|own| own.handover.is_about(self.deployment));
        sources.filter_map(move |own| Some((own.shard.clone(), own.handover.offers.get(target)?)))
    }
}

/// The layout to record on servers that have no record, if they are surely empty.
pub(crate) fn first_use(discovery: &Discovery, listing: &Listing) -> Result<Layout> {
    let probes = || listing.listed().all_shards().iter().filter_map(|shard| discovery.at(shard));
    for probe in probes() {
        let (name, database) = (probe.shard.name(), probe.place.database);
        match &probe.status {
            Ok(NodeStatus { other_database: Some(other), .. }) => {
                return Err(Error::Placement(format!(
                    "shard {name} is empty in database {database}, and its server records a shard of that name in \
                     database {other}; correct \"database\", or run `shardwise adopt` if this is another deployment"
                )));
            }
            Ok(status) if status.info.is_replica() => {
                return Err(Error::Unavailable(format!(
                    "shard {name} at {} is a replica, not a primary",
                    status.address
                )));
            }
            Ok(NodeStatus { keys: keys @ (None | Some(1..)), .. }) => {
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
    if let Some(error) = probes().find_map(|probe| probe.status.as_ref().err()) {
        return Err(Error::Unavailable(format!(
            "no server that answers has a placement record, and a first use must see that all of them are empty: {error}"
        )));
    }
    let topology = listing.topology().ok_or_else(|| {
        Error::Placement(
            "the servers are empty, and the file's slots do not add up; `shardwise check` says why".to_owned(),
        )
    })?;
    // A cache has nothing to lose, and its servers are expected to restart empty.
    if let Some(deployment) = listing.file().deployment.as_ref().filter(|_| !topology.is_disposable()) {
        return Err(Error::Placement(format!(
            "every server in the file is empty, but the file is of deployment {deployment}; correct the addresses, or give \
             `shardwise migrate` the present ones with --from, or run `shardwise adopt` to start again with no data"
        )));
    }
    Ok(Layout::first(listing, topology.previous().unwrap_or(topology.placement())))
}
