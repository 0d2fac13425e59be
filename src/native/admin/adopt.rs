//! Records a placement on servers that already hold data.

use super::census::{self, Census, ShardCensus, Sizing};
use super::scan::Scan;
use super::superseded::{self, Superseded};
use super::{Progress, connect_to_primaries};
use crate::keys::KeyOwner;
use crate::native::guard::record::{Record, Underway};
use crate::native::guard::{CHECK_INTERVAL, store};
use crate::native::net::{Connection, Deployment, concurrently, migration_id, try_concurrently};
use crate::native::{Error, Phase, Result};
use crate::{Placement, Topology};
use redis::Cmd;
use std::collections::BTreeMap;
use std::sync::Arc;

/// What a cache's record calls the moment between two placements. No topology describes it, so every client stops.
const SWITCH_ID: &str = "adopt";

/// What adopting a topology would do. Nothing changes until [`commit`](Self::commit).
pub struct Adoption {
    deployment: Arc<Deployment>,
    records: Vec<Option<Record>>,
    census: Census,
    disagreement: Option<Error>,
    superseded: Vec<Superseded>,
    /// The id of a cache's moving topology, whose clients are then served too.
    arrived_by: Option<String>,
}

impl Adoption {
    /// Reads every primary's record and keys. A moving topology is taken only for a cache, as the one that it leads to.
    pub async fn prepare(topology: Topology, progress: Progress<'_>) -> Result<Self> {
        if topology.previous().is_some() && !topology.is_disposable() {
            return Err(Error::Refused(
                "this is a moving topology; adopt the one that the data follows now, then migrate".to_owned(),
            ));
        }
        let deployment = Deployment::new(topology.settled(), None);
        let primaries = connect_to_primaries(&deployment).await?;
        let (mut records, mut disagreement, mut owners) = (Vec::new(), None, BTreeMap::new());
        for (shard, primary) in deployment.topology.shards().iter().zip(&primaries) {
            let (record, _) = store::read(primary).await?;
            if let Some(record) = record.as_ref().filter(|record| record.shard == shard.name() || !record.is_retired())
            {
                if record.migration.as_ref().is_some_and(|migration| migration.id != SWITCH_ID) {
                    let advice = "finish it with `shardwise migrate`, or stop it with `shardwise migrate --cancel`";
                    return Err(Error::Refused(format!("shard {} is in a migration; {advice}", shard.name())));
                }
                disagreement = disagreement.or(record.phase(&deployment, shard).err());
            }
            if let Ok(info) = primary.info("server").await
                && let Some(twin) = owners.insert((info.text("run_id"), shard.settings().database), shard.name())
            {
                return Err(Error::Refused(format!("shards {twin} and {} are one server and database", shard.name())));
            }
            records.push(record);
        }
        let census = census::take(&deployment.topology, &primaries, Sizing::None, false, progress).await?;
        let superseded = superseded::find(&topology, &records).await;
        let arrived_by = migration_id(&topology);
        Ok(Self { deployment, records, census, disagreement, superseded, arrived_by })
    }

    /// What the servers hold.
    pub fn census(&self) -> &Census {
        &self.census
    }

    /// Each shard's record as it is now.
    pub fn records(&self) -> &[Option<Record>] {
        &self.records
    }

    /// Whether committing deletes keys, which it does only for a disposable topology whose placement changes.
    pub fn purges(&self) -> bool {
        let has_misplaced = || self.census.shards.iter().any(|shard| shard.misplaced > 0);
        self.deployment.topology.is_disposable() && (self.disagreement.is_some() || has_misplaced())
    }

    /// Why adopting would hide data, or leave old clients with stale data, if it would.
    pub fn objection(&self) -> Option<String> {
        let topology = &self.deployment.topology;
        let records = || self.records.iter().flatten();
        let is_dropped =
            |name: &String| topology.shard(name).is_none() && !records().any(|record| record.shard == *name);
        let drops_a_shard = records().any(|record| record.placement.names().iter().any(is_dropped));
        let all_in_view = self.census.unmatched.is_empty() && self.census.misplaced.is_empty() && !drops_a_shard;
        if let Some(disagreement) = self.disagreement.as_ref().filter(|_| !all_in_view && !topology.is_disposable()) {
            return Some(disagreement.to_string());
        }
        // Orphans leave a shard some keys of its own, and a wrong order leaves it next to none.
        let is_foreign =
            |shard: &&ShardCensus| shard.misplaced * 100 > (shard.keys - shard.pinned - shard.unmatched) * 95;
        if let Some(ShardCensus { shard, .. }) =
            self.census.shards.iter().find(is_foreign).filter(|_| !topology.is_disposable())
        {
            return Some(format!(
                "nearly every key on shard {shard} belongs elsewhere; check the order of the shards, and the \"keys\" rules"
            ));
        }
        self.superseded.iter().find_map(|Superseded { shard, address, found }| match found {
            Ok((keys @ 1.., _)) if !topology.is_disposable() => Some(format!(
                "the earlier server of shard {shard}, at {address}, is up and holds {keys} keys; make the new one its replica and promote it"
            )),
            Ok(_) | Err(Error::Unavailable(_)) => None,
            Err(error) => Some(format!("the earlier server of shard {shard}, at {address}, cannot be told to refuse old clients, so stop them first: {error}")),
        })
    }

    /// Earlier servers that did not answer. Should one come back, it would serve clients that have the old file.
    pub fn silent_servers(&self) -> impl Iterator<Item = &str> {
        self.superseded.iter().filter(|server| server.found.is_err()).map(|server| server.address.as_str())
    }

    /// Writes the records, whatever [`objection`](Self::objection) says, and gives the number of keys purged.
    pub async fn commit(self) -> Result<u64> {
        let deployment = &self.deployment;
        let primaries = connect_to_primaries(deployment).await?;
        let settled = |shard: &str| Record {
            arrived_by: self.arrived_by.clone(),
            ..Record::new(deployment, shard, deployment.topology.placement())
        };
        self.retire_superseded().await?;
        if !self.purges() {
            return self.write(&primaries, &self.records, |shard, _| settled(shard)).await.map(|_| 0);
        }
        // First what a client of the new placement would find stale, while the old clients still serve.
        let purged = self.purge(&primaries, false).await?;
        let switching = |shard: &str, record: Option<&Record>| Record {
            shard: shard.to_owned(),
            migration: Some(Underway {
                id: SWITCH_ID.to_owned(),
                phase: Phase::Fenced,
                runs: BTreeMap::new(),
                pinned_to: None,
            }),
            ..record.or(self.records.iter().flatten().next()).cloned().unwrap_or_else(|| settled(shard))
        };
        let fences = self.write(&primaries, &self.records, switching).await?;
        tokio::time::sleep(CHECK_INTERVAL * 3).await;
        self.write(&primaries, &fences, |shard, _| settled(shard)).await?;
        // Then what the old clients left behind, which no client reads any more.
        Ok(purged + self.purge(&primaries, true).await?)
    }

    /// Replaces each record if it is still the one expected, and gives the new ones.
    async fn write(
        &self,
        primaries: &[Connection],
        expected: &[Option<Record>],
        make: impl Fn(&str, Option<&Record>) -> Record,
    ) -> Result<Vec<Option<Record>>> {
        let mut written = Vec::new();
        for ((shard, primary), expected) in self.deployment.topology.shards().iter().zip(primaries).zip(expected) {
            store::watch(primary).await?;
            let (found, _) = store::read(primary).await?;
            let record = make(shard.name(), found.as_ref());
            // A client may have written the same thing first, from the records that its peers have just been given.
            let is_as_expected = found.is_none()
                || found == *expected
                || found.is_some_and(|found| found.phase(&self.deployment, shard).is_ok());
            if !is_as_expected || !store::replace(primary, Some(&record)).await? {
                return Err(Error::Refused(format!(
                    "the record on {} has just changed; run `shardwise adopt` again",
                    primary.server
                )));
            }
            written.push(store::read(primary).await?.0);
        }
        Ok(written)
    }

    /// Deletes the keys that a shard does not own: before the switch under any recorded placement, and after it under
    /// the new one. A key whose id is unknown could be either.
    async fn purge(&self, primaries: &[Connection], has_switched: bool) -> Result<u64> {
        let topology = &self.deployment.topology;
        let mut placements: Vec<&Placement> = self.records.iter().flatten().map(Record::placement).collect();
        placements.dedup();
        let placements = &if has_switched { vec![topology.placement()] } else { placements };
        let purges =
            topology.shards().iter().zip(primaries).zip(&self.records).map(|((shard, primary), record)| async move {
                let name = record.as_ref().filter(|_| !has_switched).map_or(shard.name(), Record::shard);
                let is_stale = |key: &Vec<u8>| match topology.rules().owner(key) {
                    KeyOwner::Id { id, .. } => {
                        let hash = crate::hash(&id);
                        placements.iter().any(|placement| placement.names()[placement.index(hash)] != name)
                    }
                    KeyOwner::Unmatched => self.disagreement.is_some(),
                    KeyOwner::Pinned(_) => false,
                };
                let (mut scan, mut purged) = (Scan::all(), 0);
                while let Some(mut page) = scan.next_page(primary).await? {
                    page.retain(is_stale);
                    if !page.is_empty() {
                        purged += primary.query::<u64>(&Cmd::unlink(&page)).await?;
                    }
                }
                Ok(purged)
            });
        concurrently(purges).await.into_iter().sum()
    }

    async fn retire_superseded(&self) -> Result<()> {
        try_concurrently(self.superseded.iter().map(|server| server.retire(&self.deployment))).await.map(drop)
    }
}
