//! The topology as the servers store it. The format is in docs/guard.md.

use super::Listing;
use super::slots::Slots;
use crate::native::net::Info;
use crate::topology::{Address, Credentials, Servers};
use crate::{Placement, Shard};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

/// How many of a shard's earlier primaries are remembered.
const FORMER_PRIMARIES: usize = 8;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Layout {
    /// The deployment's id, which is empty in a layout made from a record of version 1.
    pub deployment: String,
    /// Rises with every change. It is 0 in a layout that no server stores.
    pub epoch: u32,
    /// When it was first recorded, in milliseconds. A second time means that all records were lost in between.
    pub founded: u64,
    /// Whether an operator founded it, with `adopt`. That outweighs what a proxy remembers of an earlier founding.
    #[serde(default, skip_serializing_if = "is_default")]
    pub adopted: bool,
    /// The epoch of the last finished edit. A file from before it is out of date.
    pub edited: u32,
    /// What the file asked for in that edit, by [`Listing::digest`], if a migration carried it out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub edit: String,
    /// Those of `placement` and of the migration's goal.
    pub shards: Vec<Member>,
    pub placement: Placement,
    #[serde(flatten)]
    pub rules: Rules,
    /// The first placement, which says where pinned keys are.
    pub origin: Placement,
    /// The shard that keeps the pinned keys of each origin shard that has retired.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub heirs: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub migration: Option<Underway>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Rules {
    pub keys: Vec<String>,
    pub pinned: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub disposable: bool,
}

/// One shard.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Member {
    pub name: String,
    #[serde(flatten)]
    pub place: Place,
    #[serde(skip_serializing_if = "is_default")]
    pub weight: Option<serde_json::Number>,
    /// How often it has been given another primary. A server whose record has a lower term is no longer the shard.
    #[serde(skip_serializing_if = "is_default")]
    pub term: u32,
    /// Its earlier primaries and Sentinels.
    #[serde(skip_serializing_if = "is_default")]
    pub former: Vec<String>,
    /// An earlier primary that was replaced while it did not answer. Clients watch for it, to fence it when it returns.
    #[serde(skip_serializing_if = "is_default")]
    pub unfenced: Option<String>,
    /// The epoch at which it left the last of them.
    #[serde(skip_serializing_if = "is_default")]
    pub readdressed: u32,
    /// How many times ids have been cut over to it. A server whose record has fewer lacks some of its ids.
    #[serde(skip_serializing_if = "is_default")]
    pub received: u32,
    /// The epoch at which keys that it had given up were last deleted. A server whose record is older has them again.
    #[serde(skip_serializing_if = "is_default")]
    pub trimmed: u32,
}

/// Where a shard's servers are, with no login.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Place {
    #[serde(skip_serializing_if = "is_default")]
    pub primary: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub replicas: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub sentinels: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub master_name: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub database: u32,
}

/// A migration that has begun and not ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Underway {
    /// New when it turns back, so that nothing said about one direction is taken for the other.
    pub id: String,
    pub goal: Placement,
    /// The weights that the goal follows, where they are given.
    #[serde(default, skip_serializing_if = "is_default")]
    pub weights: BTreeMap<String, serde_json::Number>,
    /// The shard that takes the pinned keys of those that retire.
    pub pinned_to: String,
    /// For each shard, the slots of `placement` whose ids are safely with it, as far as the goal gives them to it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub moved: BTreeMap<String, Slots>,
    /// Whether it has been cancelled, so that what has moved goes back.
    #[serde(default, skip_serializing_if = "is_default")]
    pub returning: bool,
    /// Whether 0.1.0 began it, so that a moving id's keys may lie on both shards.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inherited: bool,
}

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

pub(crate) fn now_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
}

pub(crate) fn random_id() -> String {
    format!("{:016x}", fastrand::u64(..))
}

impl Layout {
    /// The layout of servers that have no record yet, whose data follows `placement`.
    pub fn first(listing: &Listing, placement: &Placement) -> Self {
        let (file, listed) = (listing.file(), listing.listed());
        let member = |name: &String| listed.shard(name).map(|shard| Member::of(listing, shard));
        let shards: Vec<_> = placement.names().iter().filter_map(member).collect();
        Self {
            deployment: file.deployment.clone().unwrap_or_else(|| deployment_id(&shards)),
            epoch: file.epoch.unwrap_or(0).max(1),
            founded: now_ms(),
            adopted: false,
            edited: file.epoch.unwrap_or(0),
            edit: String::new(),
            shards,
            placement: placement.clone(),
            rules: Rules::of(listing),
            origin: placement.clone(),
            heirs: BTreeMap::new(),
            migration: None,
        }
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.shards.iter().position(|member| member.name == name)
    }

    pub fn member(&self, name: &str) -> Option<&Member> {
        self.shards.iter().find(|member| member.name == name)
    }

    /// The shard that keeps the pinned keys of an origin shard.
    pub fn keeper_of<'a>(&'a self, origin: &'a String) -> &'a String {
        self.heirs.get(origin).unwrap_or(origin)
    }

    /// Whether it has this shard with another primary.
    pub fn has_other_term(&self, member: &Member) -> bool {
        self.member(&member.name).is_some_and(|ours| ours.term != member.term)
    }

    /// Whether it is only a reading of records of version 1, or of empty servers that could not be marked.
    pub fn is_unrecorded(&self) -> bool {
        self.epoch == 0
    }

    pub fn is_same_deployment(&self, other: &Self) -> bool {
        self.deployment == other.deployment || self.is_unrecorded() || other.is_unrecorded()
    }

    /// After all records were lost, a client that still knows the first founding knows more than a file does.
    pub fn supersedes(&self, other: &Self) -> bool {
        self.epoch > other.epoch || self.epoch == other.epoch && self.founded < other.founded
    }

    /// Whether a proxy that remembers this layout goes by it, and not by what it finds on its file's servers.
    pub fn outranks(&self, found: &Self) -> bool {
        let is_adopted_anew = found.adopted && found.founded > self.founded;
        self.is_same_deployment(found) && self.supersedes(found) && !is_adopted_anew
    }

    /// Whether it still has a primary that a newer layout has replaced. A migration keeps the records up to date by itself.
    pub fn misses_a_switch(&self, newer: &Self) -> bool {
        newer.migration.is_none() && newer.shards.iter().any(|member| member.readdressed > self.epoch)
    }

    /// Takes it as done that these slots have gone from one shard to another.
    pub fn hand_over(&mut self, from: &str, to: &str, slots: &Slots) {
        let Some(migration) = &mut self.migration else { return };
        if migration.returning {
            migration.moved.entry(from.to_owned()).and_modify(|moved| *moved = moved.without(slots));
        } else {
            migration.moved.entry(to.to_owned()).or_default().extend(slots.iter());
        }
        migration.moved.retain(|_, moved| !moved.is_empty());
    }

    /// Makes a placement the one at rest. Shards that it lacks are dropped, and their pinned keys are with `heir`.
    pub fn settle(&mut self, placement: Placement, heir: &str) {
        let stays = |name: &String| placement.names().contains(name);
        for pair in self.origin.names() {
            if !stays(self.keeper_of(pair)) {
                self.heirs.insert(pair.clone(), heir.to_owned());
            }
        }
        self.shards = placement.names().iter().filter_map(|name| self.member(name).cloned()).collect();
        (self.placement, self.migration) = (placement, None);
    }
}

/// It comes from the servers and not from chance, so that clients who race to a first use agree on it, and so do those
/// who outlive the loss of every record.
pub(crate) fn deployment_id(shards: &[Member]) -> String {
    let first = shards.iter().min_by_key(|member| &member.name);
    crate::topology::digest(
        &first.map(|Member { name, place, .. }| (name, place.to_string(), place.sentinels.iter().min())),
    )
}

impl Rules {
    pub fn of(listing: &Listing) -> Self {
        let file = listing.file();
        Self { keys: file.keys.clone(), pinned: file.pinned.clone(), disposable: file.disposable == Some(true) }
    }
}

impl Member {
    pub fn of(listing: &Listing, shard: &Shard) -> Self {
        let weight = listing.entry(shard).weight.clone();
        Self { name: shard.name().to_owned(), place: Place::of(shard), weight, ..Self::default() }
    }

    pub fn was_at(&self, address: &str) -> bool {
        self.former.iter().any(|former| is_same_server(former, address))
    }

    /// Whether a replica, by its `INFO`, follows one of the shard's earlier primaries.
    pub fn is_left_behind(&self, replica: &Info) -> bool {
        let followed = format!("{}:{}", replica.text("master_host"), replica.text("master_port"));
        self.term > 0 && self.place.primary.is_some() && self.was_at(&followed)
    }

    /// Whether a shard in a file has a primary or a Sentinel that this one has left.
    pub fn has_left(&self, listed: &Shard) -> bool {
        Place::of(listed).entrances().any(|address| self.was_at(address))
    }

    /// Gives it another primary, which puts the old one out of use for good. That one `is_silent` if it cannot be told.
    pub fn succeed(&mut self, place: Place, epoch: u32, is_silent: bool) {
        if is_silent {
            self.unfenced = self.place.primary.clone();
        }
        self.readdress(place, epoch);
        self.term += 1;
    }

    /// Files from before this epoch that name an earlier address are out of date afterwards.
    pub fn readdress(&mut self, place: Place, epoch: u32) {
        self.readdressed = epoch;
        self.former.extend(std::mem::replace(&mut self.place, place).entrances().cloned());
        self.former.retain(|former| self.place.entrances().all(|present| !is_same_server(present, former)));
        self.former.drain(..self.former.len().saturating_sub(FORMER_PRIMARIES));
        self.unfenced.take_if(|address| !self.former.contains(address));
    }
}

impl Place {
    pub fn of(shard: &Shard) -> Self {
        let texts = |addresses: &[Address]| addresses.iter().map(Address::to_string).collect();
        let place = Self { database: shard.settings().database, ..Self::default() };
        match shard.servers() {
            Servers::Fixed { primary, replicas } => {
                Self { primary: Some(primary.to_string()), replicas: texts(replicas), ..place }
            }
            Servers::Sentinel { sentinels, master_name } => {
                Self { sentinels: texts(sentinels), master_name: Some(master_name.clone()), ..place }
            }
        }
    }

    /// The addresses by which its primary is found.
    pub fn entrances(&self) -> impl Iterator<Item = &String> {
        self.primary.iter().chain(&self.sentinels)
    }

    /// Whether both lead to one primary and database, whatever their replicas.
    pub fn is_same(&self, other: &Self) -> bool {
        let shares_sentinel =
            || self.sentinels.iter().any(|ours| other.sentinels.iter().any(|theirs| is_same_server(ours, theirs)));
        self.database == other.database
            && match (&self.primary, &other.primary) {
                (Some(ours), Some(theirs)) => is_same_server(ours, theirs),
                _ => self.master_name == other.master_name && shares_sentinel(),
            }
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.primary {
            Some(primary) => f.write_str(primary)?,
            None => write!(f, "the Sentinels' master {:?}", self.master_name.as_deref().unwrap_or_default())?,
        }
        if self.database == 0 { Ok(()) } else { write!(f, ", database {}", self.database) }
    }
}

pub(crate) fn is_same_server(left: &str, right: &str) -> bool {
    left.trim_start_matches("rediss://") == right.trim_start_matches("rediss://")
}

/// Whether recorded text is an address and nothing more. A record must not bring a login or a parameter with it.
pub(super) fn is_plain_address(text: &str) -> bool {
    Address::parse(text, 1, false, &Credentials::default()).is_ok_and(|(address, _)| address.to_string() == text)
}
