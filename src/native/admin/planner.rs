//! Decides how a shard gets the primary that the file names, or why it cannot. This does no I/O.
//!
//! `doctor` prints the plan, and `migrate` and `adopt` each carry out the steps that are theirs.

use crate::Shard;
use crate::native::guard::discovery::{Discovery, NodeStatus, Probe};
use crate::native::guard::layout::{Layout, Member, Place};
use crate::native::guard::lineage::Lineage;
use crate::native::guard::record::{RECORD_KEY, Record};
use crate::native::guard::verdict::{Finding, is_trusted};
use crate::native::guard::{Listing, reach};
use crate::native::{Error, Result};

/// What is to happen to a shard that the file lists at another place than the records.
pub(crate) struct Succession<'a> {
    /// The shard's position in the layout.
    pub index: usize,
    /// The shard as the file lists it.
    pub listed: Shard,
    /// The server that has been its primary until now.
    pub incumbent: &'a Probe,
    pub plan: Result<Step, Obstacle>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Step {
    /// The primary stays, and the file has another way to it.
    Readdress,
    /// Both servers change roles while commands wait. The new one follows the old one already, or must first copy it.
    Switchover { is_following: bool },
    /// The old primary is dead, and the new one is its replica.
    Promote(Lag),
    /// The new one is a primary already, and has every write of the old one.
    Record,
}

/// What is known of the writes that a replica lacks. Its dead primary cannot say how far it had come.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Lag {
    /// `None` if it has not reached the primary since it started.
    pub seconds_cut_off: Option<u64>,
    /// The replica that has most, if that is another, and by how many bytes.
    pub behind: Option<(String, u64)>,
}

#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum Obstacle {
    #[error("{0}")]
    Unreachable(Error),
    #[error("the earlier server cannot be told to refuse old clients, so stop them first: {0}")]
    IncumbentUnreadable(Error),
    #[error(
        "it follows another primary, or has not finished copying this one; wait until `shardwise doctor` shows it in step"
    )]
    FollowsAnother,
    #[error("its primary does not answer here, but still feeds its replicas; run this where it does, or stop it")]
    IncumbentAlive,
    #[error("it holds other data, which replication would erase; give the shard a new name, and its keys are moved")]
    OtherData,
    #[error("it holds the data of shard {0}; correct the addresses")]
    AnotherShard(String),
    #[error("it has been retired, and its data is old; run REPLICAOF on it with the primary's address first")]
    Retired,
    #[error(
        "the earlier server is still serving, and this one holds only a backup of it; to replace it with no write lost, empty \
         the new server and run `shardwise migrate`; to use the backup as a deployment of its own, delete the key \
         {RECORD_KEY} there and adopt again"
    )]
    OnlyABackup,
    #[error(
        "an earlier switch to it was interrupted, and the primary has restarted since, so either may have the later data; to \
         keep the primary's, run REPLICAOF on the new server first, and to give those up, run `shardwise adopt --force`"
    )]
    InterruptedSwitch,
    #[error(
        "the shard has two primaries, and the one at {incumbent} {}; {}",
        if *.lineage == Lineage::Unknown { "is serving, and a restart has hidden whether it has later writes" }
        else { "has gone on serving since the new one was promoted, and those writes would be lost" },
        if *.lineage == Lineage::Behind { KEEP_INCUMBENT.to_owned() } else { choose_between(.keys) }
    )]
    IncumbentAhead { incumbent: String, lineage: Lineage, keys: [Option<u64>; 2] },
    /// The only one that `adopt` passes without `--force`, once the operator has been told.
    #[error("its primary is down, and {0}; start the primary again, or accept the loss with `shardwise adopt`")]
    MayLoseWrites(Gap),
}

const KEEP_INCUMBENT: &str = "to keep them, make the new one its replica again with REPLICAOF and run `shardwise migrate`, \
    or give them up with `shardwise adopt --force`";

/// Neither server is known to have all of the other's writes. The keys are the incumbent's, and then the new one's.
fn choose_between(keys: &[Option<u64>; 2]) -> String {
    let [old, new] = keys.map(|keys| keys.map_or("unknown".to_owned(), |keys| keys.to_string()));
    format!(
        "the new one may also have writes that it lacks (they hold {old} and {new} keys), so you must choose: \
         `shardwise adopt --force` keeps the new one's data, and fences the other with its keys still on it; REPLICAOF on the \
         new one and then `shardwise migrate` keep the other's, and erase the new one's, so back that up first"
    )
}

/// Why a server may lack writes of a primary that is down.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub(crate) enum Gap {
    #[error("its replica at {0} has writes that this server may lack (name that one as the primary to keep them)")]
    BetterReplica(String),
    #[error("this server has none of its data")]
    NoData,
    #[error("this server has nothing that was written since that one took over (REPLICAOF NO ONE makes it a primary)")]
    EarlierPrimary,
    #[error("this server is not following it, so it may lack many writes")]
    NotFollowing,
}

/// One for each shard that the file lists elsewhere. `findings` are in the order of the layout's shards.
pub(crate) fn successions<'a>(
    discovery: &'a Discovery,
    live: &Layout,
    findings: &[Finding],
    listing: &Listing,
) -> Vec<Succession<'a>> {
    let succession = |(index, (member, finding)): (usize, (&Member, &Finding))| {
        let listed = reach::elsewhere(member, listing)?;
        // Once its Sentinels have gone, only the file's replicas lead to the server that they last promoted.
        let is_serving = |probe: &&Probe| {
            probe
                .claim(&member.name)
                .is_some_and(|(status, record)| is_trusted(record, status.run(), live, &member.name))
        };
        let serving = discovery.probes.iter().find(is_serving).filter(|_| finding.primary.is_err());
        let incumbent = serving.or(discovery.at(&finding.shard))?;
        let candidate = discovery.at(&listed)?.status.as_ref().map_err(|error| Obstacle::Unreachable(error.clone()));
        let plan = candidate.and_then(|candidate| Planner { discovery, live, member, candidate }.plan(incumbent));
        Some(Succession { index, listed, incumbent, plan })
    };
    live.shards.iter().zip(findings).enumerate().filter_map(succession).collect()
}

/// While a server that the file lists is silent, records from before the file may only be those of an old backup.
pub(crate) fn require_whole_picture(discovery: &Discovery, live: &Layout, listing: &Listing) -> Result<()> {
    let mut listed = listing.listed().shards().iter().filter(|_| listing.file().epoch > Some(live.epoch));
    match listed.find_map(|shard| discovery.at(shard)?.status.as_ref().err()) {
        None => Ok(()),
        Some(error) => Err(Error::Unavailable(format!(
            "the servers that answer are at epoch {}, which is older than the file, and one that may know better does not: \
             {error}",
            live.epoch
        ))),
    }
}

struct Planner<'a> {
    discovery: &'a Discovery,
    live: &'a Layout,
    member: &'a Member,
    candidate: &'a NodeStatus,
}

impl Planner<'_> {
    fn record_on<'a>(&self, server: &'a NodeStatus) -> Option<&'a Record> {
        server.found.record.as_ref().filter(|record| record.is_of(&self.member.name, self.live))
    }

    fn plan(&self, incumbent: &Probe) -> Result<Step, Obstacle> {
        let has_every_write = |old: &NodeStatus| Lineage::of(&self.candidate.info, &old.info).has_every_write();
        let is_of_another =
            |record: &&Record| record.shard() != self.member.name && self.live.member(record.shard()).is_some();
        if let Some(record) = self.candidate.found.record.as_ref().filter(is_of_another) {
            return Err(Obstacle::AnotherShard(record.shard().to_owned()));
        }
        match &incumbent.status {
            Ok(old) if std::ptr::eq(old, self.candidate) || old.is_same_process(self.candidate) => Ok(Step::Readdress),
            Ok(old) if old.found.record.is_some() && self.record_on(old).is_none() => self.replace_dead(),
            Ok(old) if !old.is_following() => self.replace_living(old),
            Ok(old) if !self.candidate.is_following() && has_every_write(old) => Ok(Step::Record),
            Ok(_) | Err(Error::Unavailable(_)) => self.replace_dead(),
            Err(error) => Err(Obstacle::IncumbentUnreadable(error.clone())),
        }
    }

    fn replace_living(&self, old: &NodeStatus) -> Result<Step, Obstacle> {
        let (new, lineage) = (self.candidate, Lineage::of(&self.candidate.info, &old.info));
        let record = self.record_on(new);
        let is_from_old_process = record.is_some_and(|record| record.own.run == old.run());
        if new.is_following() {
            let is_in_line = new.info.text("master_replid") == old.info.text("master_replid");
            return is_in_line.then_some(Step::Switchover { is_following: true }).ok_or(Obstacle::FollowsAnother);
        }
        match record {
            _ if new.info.databases().is_empty() => Ok(Step::Switchover { is_following: false }),
            // No client has used it, and a primary that has run ever since has all that it has.
            Some(_) if new.is_half_promoted() && is_from_old_process => Ok(Step::Switchover { is_following: false }),
            Some(_) if new.is_half_promoted() => Err(Obstacle::InterruptedSwitch),
            _ if lineage == Lineage::Unknown && old.keys == Some(0) => Ok(Step::Record),
            None => Err(Obstacle::OtherData),
            Some(record) if record.own.term < self.member.term => Err(Obstacle::Retired),
            // Since Redis 7 a snapshot brings its primary's replication id along.
            Some(_) if is_from_old_process && !new.info.was_promoted() => Err(Obstacle::OnlyABackup),
            Some(_) if lineage.has_every_write() => Ok(Step::Record),
            Some(_) => Err(Obstacle::IncumbentAhead {
                incumbent: old.address.to_string(),
                lineage,
                keys: [old.keys, new.keys],
            }),
        }
    }

    fn replace_dead(&self) -> Result<Step, Obstacle> {
        let new = self.candidate;
        match self.record_on(new) {
            Some(record) if record.own.term < self.member.term || self.member.is_left_behind(&new.info) => {
                Err(Obstacle::MayLoseWrites(Gap::EarlierPrimary))
            }
            _ if new.info.is_fed() => Err(Obstacle::IncumbentAlive),
            Some(_) if new.is_following() => Ok(Step::Promote(self.lag())),
            record => {
                let is_empty = record.is_none() && new.keys == Some(0);
                let gap = if is_empty { Gap::NoData } else { Gap::NotFollowing };
                Err(Obstacle::MayLoseWrites(self.better_replica().map_or(gap, Gap::BetterReplica)))
            }
        }
    }

    /// A replica of the dead primary whose history the candidate is not known to contain.
    fn better_replica(&self) -> Option<String> {
        let is_current = |peer: &&NodeStatus| {
            peer.is_following() && self.record_on(peer).is_some_and(|record| record.own.term >= self.member.term)
        };
        let mut replicas =
            self.discovery.probes.iter().filter_map(|probe| probe.status.as_ref().ok()).filter(is_current);
        let better = replicas.find(|peer| !Lineage::of(&self.candidate.info, &peer.info).has_every_write());
        better.map(|peer| peer.address.to_string())
    }

    fn lag(&self) -> Lag {
        let (new, offset) = (self.candidate, |server: &NodeStatus| server.info.number("master_repl_offset"));
        let peers = self.discovery.probes.iter().filter_map(|probe| probe.status.as_ref().ok());
        let ahead = peers.filter(|peer| Lineage::of(&new.info, &peer.info) == Lineage::Behind);
        Lag {
            seconds_cut_off: new.info.text("master_link_down_since_seconds").parse().ok(),
            behind: ahead.max_by_key(|peer| offset(peer)).map(|it| (it.address.to_string(), offset(it) - offset(new))),
        }
    }
}

impl Succession<'_> {
    /// Whether the file only has another name for the recorded primary. Other Sentinels, or none, are an edit.
    pub fn is_alias(&self, live: &Layout) -> bool {
        let has_fixed_places = live.shards[self.index].place.primary.is_some() && !self.listed.has_sentinels();
        matches!(self.plan, Ok(Step::Readdress)) && has_fixed_places
    }

    pub fn refusal(&self, cause: impl std::fmt::Display) -> String {
        format!("shard {} cannot switch to {}: {cause}", self.listed.name(), Place::of(&self.listed))
    }

    /// What the operator is to do about it.
    pub fn advice(&self) -> String {
        match &self.plan {
            Ok(Step::Record) => {
                "the new server is a primary already and has every write; to retire the old one, run `shardwise adopt`"
                    .to_owned()
            }
            Ok(_) => "the file is ahead of the servers; run `shardwise migrate` to make them match it".to_owned(),
            Err(obstacle) => obstacle.to_string(),
        }
    }
}

impl std::fmt::Display for Lag {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.seconds_cut_off {
            Some(seconds) => write!(f, "It lost the primary {seconds} s ago"),
            None => write!(f, "It has not reached the primary since it started, so it may lack many writes"),
        }?;
        match &self.behind {
            None => write!(f, ", and no other replica has more. Writes that had reached no replica are lost."),
            Some((other, bytes)) => {
                write!(f, ", and is {bytes} bytes behind the replica at {other}. Those writes are lost.")
            }
        }
    }
}
