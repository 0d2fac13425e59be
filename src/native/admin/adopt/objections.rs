//! Why the operator's word is not enough.

use super::Adoption;
use crate::native::admin::census::{ShardCensus, list_shapes};
use crate::native::admin::require_no_migration;
use crate::native::guard::layout::Member;
use crate::native::guard::record::{RECORD_KEY, Record};
use crate::native::guard::survey::{self, Seen, Visit};
use crate::native::guard::{self, Listing};
use crate::native::{Error, Result};

/// A flag that was copied from another file must not be enough to delete data.
pub(crate) const BECOMES_A_CACHE: &str = "the servers hold data that is not \"disposable\", and this file would delete the keys \
    that change their shard; remove that field, or if this really is a cache, first run `shardwise migrate` with that change alone";

impl Adoption {
    /// Why adopting would hide data, undo a change or leave old clients with stale data, if it would.
    pub fn objection(&self) -> Option<String> {
        let is_cache = self.adopted.rules.disposable;
        if let Some(live) = &self.live {
            let is_dated =
                guard::is_out_of_date(live, &self.listing) && (!is_cache || self.listing.file().epoch.is_some());
            let is_elsewhere = |new: &Member| live.member(&new.name).is_some_and(|old| !old.place.is_same(&new.place));
            if is_dated && (self.adopted.edited != live.edited || self.adopted.shards.iter().any(is_elsewhere)) {
                return Some(guard::remedy(live, &self.listing));
            } else if self.purges() && !live.rules.disposable {
                return Some(BECOMES_A_CACHE.to_owned());
            } else if live.migration.is_some() && self.adopted.migration.is_none() {
                return require_no_migration(live).err().map(|error| error.to_string());
            }
        }
        if is_cache {
            return self.superseded.iter().find_map(|visit| self.objection_to_retiring(visit));
        }
        let records =
            || self.primaries.iter().filter_map(|(shard, seen, _)| Some((shard, seen.found.record.as_ref()?)));
        let drops_a_shard =
            self.live.iter().flat_map(|live| live.placement.names()).any(|name| {
                self.adopted.member(name).is_none() && !records().any(|(_, record)| record.shard() == name)
            });
        let is_all_in_view = self.census.unmatched.is_empty() && self.census.misplaced.is_empty() && !drops_a_shard;
        let is_member = |record: &Record| self.live.as_ref().is_some_and(|live| live.member(record.shard()).is_some());
        let swapped = records().find(|(shard, record)| record.shard() != shard.name() && is_member(record));
        if let Some(live) = self.live.as_ref().filter(|_| self.changes_placement() && !is_all_in_view) {
            return Some(format!(
                "the data follows {}, and this file would hide some of it; to move the keys, run `shardwise migrate`",
                live.placement
            ));
        } else if let Some((shard, record)) = swapped.filter(|_| !is_all_in_view) {
            return Some(format!(
                "the server of shard {} holds the data of shard {}; correct the addresses",
                shard.name(),
                record.shard()
            ));
        }
        // Orphans leave a shard some keys of its own, and a wrong order leaves it next to none.
        let is_foreign =
            |shard: &&ShardCensus| shard.misplaced * 100 > (shard.keys - shard.pinned - shard.unmatched) * 95;
        if let Some(ShardCensus { shard, .. }) =
            self.census.shards.iter().find(is_foreign).filter(|_| self.losses.is_empty())
        {
            return Some(format!(
                "nearly every key on shard {shard} belongs elsewhere; check the order of the shards, and the \"keys\" rules"
            ));
        }
        let hidden =
            [&self.census.hidden[..], if self.changes_rules() { &self.census.misplaced } else { &[] }].concat();
        list_shapes("would be out of view under the new rules", &hidden)
            .or_else(|| self.superseded.iter().find_map(|visit| self.objection_to_retiring(visit)))
    }

    fn objection_to_retiring(&self, visit: &Visit) -> Option<String> {
        let earlier = format!("the earlier server of shard {}, at {}", visit.shard.name(), visit.place);
        let has_successor = self.records.iter().flatten().any(|record| record.shard() == visit.shard.name());
        match &visit.seen {
            Ok(Seen { keys: Some(keys @ 1..), .. }) if !has_successor && !self.adopted.rules.disposable => {
                Some(format!("{earlier}, is up and holds {keys} keys; `shardwise migrate` takes them to the new one"))
            }
            Ok(old) if self.is_replaced_by_backup(visit.shard.name(), old) => Some(format!(
                "{earlier}, is still serving, and the new one holds only a backup of it; to replace it with no write lost, \
                 empty the new server and run `shardwise migrate`; to use the backup as a deployment of its own, delete \
                 the key {RECORD_KEY} there and adopt again"
            )),
            Ok(_) if self.is_replaced_by_former(visit) => Some(format!(
                "{earlier}, is still serving, and the new one has only what it held when it was retired; make that a \
                 replica with REPLICAOF, and run `shardwise migrate`"
            )),
            Ok(old) => self.lead_over_successor(visit.shard.name(), old).map(|lead| format!(
                "{earlier}, {lead}, and those writes would be lost; to keep them, make the new one its replica again with \
                 REPLICAOF, and run `shardwise migrate`"
            )),
            Err(Error::Unavailable(_)) => None,
            Err(error) => Some(format!("{earlier}, cannot be told to refuse old clients, so stop them first: {error}")),
        }
    }

    /// Why the earlier primary may have writes that the new one lacks, if it may.
    fn lead_over_successor(&self, name: &str, old: &Seen) -> Option<&'static str> {
        let has_record = |seen: &Seen| seen.found.record.as_ref().is_some_and(|record| record.shard() == name);
        let (_, new, _) = self.primaries.iter().find(|(shard, new, _)| shard.name() == name && has_record(new))?;
        if new.info.text("master_replid2") == old.info.text("master_replid") {
            (old.info.number("master_repl_offset") >= new.info.number("second_repl_offset"))
                .then_some("has gone on serving since the new one was promoted")
        } else {
            (old.keys != Some(0))
                .then_some("is serving, and a restart has hidden whether it has writes that the new one lacks")
        }
    }

    fn is_replaced_by_former(&self, visit: &Visit) -> bool {
        let is_former = |old: &Record, new: &Record| new.shard() == old.shard() && new.own.term < old.own.term;
        visit.record().is_some_and(|old| self.records.iter().flatten().any(|new| is_former(old, new)))
    }

    /// Whether a shard's new server has its data from a process that is still running, and was never its replica.
    fn is_replaced_by_backup(&self, name: &str, old: &Seen) -> bool {
        self.primaries.iter().any(|(shard, new, _)| {
            let is_from_old = new.found.record.as_ref().is_some_and(|record| record.own.run == old.run());
            // Since Redis 7 a snapshot brings its primary's replication id along.
            let was_replica =
                new.info.text("master_replid2") == old.info.text("master_replid") && new.info.may_have_followed();
            shard.name() == name && is_from_old && !was_replica
        })
    }

    /// Callers have been running while the operator made up their mind.
    pub(super) async fn require_no_new_objection(&self) -> Result<()> {
        let refuse = |objection: Option<String>| objection.map_or(Ok(()), |cause| Err(Error::Refused(cause)));
        if (self.changes_rules() || self.changes_placement()) && !self.purges() && self.objection().is_none() {
            refuse(Self::prepare(Listing::clone(&self.listing), &|_, _| ()).await?.objection())?;
        }
        for earlier in self.superseded.iter().filter(|visit| self.objection_to_retiring(visit).is_none()) {
            refuse(self.objection_to_retiring(&survey::visit(&self.network, earlier.shard.clone()).await))?;
        }
        Ok(())
    }
}
