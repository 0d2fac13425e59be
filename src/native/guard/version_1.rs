//! Placement records of version 1, as 0.1.0 wrote them. They are read as they are until `migrate` or `adopt` runs.

use super::Listing;
use super::deployment::Deployment;
use super::layout::{Layout, Member, Place, Rules, Underway, is_same_server};
use crate::native::{Error, Result};
use crate::{Placement, Shard};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

const SENTINEL_PREFIX: &str = "sentinel:";

/// How far a migration has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    /// It has not begun.
    Waiting,
    /// Keys are being copied, and every id is still with its source.
    Fenced,
    /// The copy is whole, and the cut-overs begin.
    Committed,
    /// Ids have gone to their targets, and the sources still have their copies.
    Moving,
    /// It has ended.
    Settled,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Version1 {
    version: u32,
    pub(super) revision: String,
    pub(super) shard: String,
    placement: Placement,
    servers: BTreeMap<String, KnownServer>,
    /// The migration that led to `placement`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    arrived_by: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    migration: Option<Migration>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct KnownServer {
    /// The primary's address, or `sentinel:` and the master name.
    address: String,
    database: u32,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Migration {
    /// The digest of a moving topology's two placements.
    id: String,
    phase: Phase,
    runs: serde_json::Value,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pinned_to: Option<String>,
}

impl Version1 {
    /// What the record says with no file beside it.
    pub(super) fn own_layout(&self) -> Layout {
        self.layout(self.placement.names().iter().map(|name| self.member(name)).collect())
    }

    fn member(&self, name: &str) -> Member {
        let place = self.servers.get(name).map(|KnownServer { address, database }| {
            let master_name = address.strip_prefix(SENTINEL_PREFIX).map(str::to_owned);
            let primary = master_name.is_none().then(|| address.clone());
            Place { primary, master_name, database: *database, ..Place::default() }
        });
        Member { name: name.to_owned(), place: place.unwrap_or_default(), ..Member::default() }
    }

    fn layout(&self, shards: Vec<Member>) -> Layout {
        Layout {
            deployment: String::new(),
            epoch: 0,
            founded: 0,
            adopted: false,
            edited: 0,
            edit: String::new(),
            shards,
            placement: self.placement.clone(),
            rules: Rules::default(),
            origin: self.placement.clone(),
            heirs: BTreeMap::new(),
            migration: None,
        }
    }

    /// The migration in which keys may have moved, if it is in one.
    fn commitment(&self) -> Option<&Migration> {
        self.migration.as_ref().filter(|migration| migration.phase >= Phase::Committed)
    }

    /// How well it speaks for the deployment. A retired shard's record is never written again, so it can be out of date.
    pub(super) fn rank(&self) -> (bool, bool) {
        (self.migration.is_some() || self.placement.names().contains(&self.shard), self.commitment().is_some())
    }

    /// Whether the record knows the shard at the place that the file gives.
    pub(super) fn knows(&self, shard: &Shard) -> bool {
        let (known, listed) = (self.member(shard.name()).place, Place::of(shard));
        let is_same =
            known.primary.as_ref().zip(listed.primary.as_ref()).map(|(known, listed)| is_same_server(known, listed));
        known.database == listed.database
            && is_same.unwrap_or(known.master_name.is_some() && known.master_name == listed.master_name)
    }

    /// The deployment that it describes. The file gives what it lacks, and the places of the shards that `is_at_home`
    /// there, since 0.1.0 let a shard change its address freely.
    pub(super) fn deployment(&self, listing: &Listing, is_at_home: impl Fn(&Shard) -> bool) -> Result<Deployment> {
        let listed = listing.listed();
        let member = |name: &String| {
            let recorded = self.member(name);
            match listed.shard(name) {
                Some(shard)
                    if is_at_home(shard)
                        && self.servers.contains_key(name)
                        && recorded.place.database != shard.settings().database =>
                {
                    Err(Error::Placement(format!(
                        "the file mixes two deployments: it gives shard {name} database {}, and shard {} knows it in database {}",
                        shard.settings().database,
                        self.shard,
                        recorded.place.database
                    )))
                }
                Some(shard) if recorded.place.primary.is_none() || self.knows(shard) || is_at_home(shard) => {
                    Ok(Member { weight: None, ..Member::of(listing, shard) })
                }
                _ => Ok(recorded),
            }
        };
        let mut names = self.placement.names().to_vec();
        let migration = self.commitment().map(|migration| {
            let id = listed.previous().map(|previous| crate::topology::digest(&(previous, listed.placement())));
            if id.as_ref() != Some(&migration.id) {
                return Err(Error::Placement(
                    "shardwise 0.1.0 has left a migration half-way; finish it with `shardwise -t MOVING_FILE migrate`"
                        .to_owned(),
                ));
            }
            let goal = listed.placement().clone();
            names.extend(goal.names().iter().filter(|name| !self.placement.names().contains(name)).cloned());
            let pinned_to = migration.pinned_to.clone().unwrap_or_else(|| goal.names()[0].clone());
            let (id, weights, moved) = (migration.id.clone(), BTreeMap::new(), BTreeMap::new());
            Ok(Underway { id, goal, weights, pinned_to, moved, returning: false, inherited: true })
        });
        let migration = migration.transpose()?;
        let shards = names.iter().map(member).collect::<Result<_>>()?;
        let layout = Layout { rules: Rules::of(listing), migration, ..self.layout(shards) };
        layout.try_into().map_err(|cause| Error::Placement(format!("the placement record is damaged: {cause}")))
    }

    /// Whether this server's data follows a layout that was read from a record of version 1.
    pub(super) fn agrees_with(&self, layout: &Layout) -> bool {
        match layout.migration.as_ref().filter(|migration| migration.inherited) {
            Some(migration) => {
                [&layout.placement, &migration.goal].iter().any(|ends| ends.is_equivalent(&self.placement))
            }
            None => self.commitment().is_none() && layout.placement.is_equivalent(&self.placement),
        }
    }

    /// For a server that has lost the only record there was.
    pub(super) fn of(layout: &Layout) -> Self {
        let known = |Member { name, place, .. }: &Member| {
            let sentinel = || format!("{SENTINEL_PREFIX}{}", place.master_name.as_deref().unwrap_or_default());
            (
                name.clone(),
                KnownServer { address: place.primary.clone().unwrap_or_else(sentinel), database: place.database },
            )
        };
        let (placement, servers) = (layout.placement.clone(), layout.shards.iter().map(known).collect());
        Self {
            version: 1,
            revision: String::new(),
            shard: String::new(),
            placement,
            servers,
            arrived_by: None,
            migration: None,
        }
    }
}
