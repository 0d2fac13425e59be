//! Why the operator's word is not enough.

use super::Adoption;
use crate::native::Error;
use crate::native::admin::census::{ShardCensus, list_shapes};
use crate::native::admin::planner::{Obstacle, Step, Succession};
use crate::native::admin::require_no_migration;
use crate::native::guard;
use crate::native::guard::discovery::Discovery;

use crate::native::guard::layout::Member;
use crate::native::guard::record::{Loss, Record};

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
        if let Some(shard) = &self.still_watched {
            return Some(format!(
                "the Sentinels of shard {shard} still name its dead primary, and clients would follow them if that returned; \
                 run SENTINEL REMOVE on each first"
            ));
        } else if is_cache {
            return self.objection_to_retiring(&self.discovery);
        }
        let records = || {
            self.adopted
                .shards
                .iter()
                .zip(&self.records)
                .filter_map(|(member, record)| Some((&member.name, record.as_ref()?)))
        };
        let drops_a_shard =
            self.live.iter().flat_map(|live| live.placement.names()).any(|name| {
                self.adopted.member(name).is_none() && !records().any(|(_, record)| record.shard() == name)
            });
        let is_all_in_view = self.census.unmatched.is_empty() && self.census.misplaced.is_empty() && !drops_a_shard;
        let is_member = |record: &Record| self.live.as_ref().is_some_and(|live| live.member(record.shard()).is_some());
        let swapped = records().find(|(name, record)| record.shard() != *name && is_member(record));
        if let Some(live) = self.live.as_ref().filter(|_| self.changes_placement() && !is_all_in_view) {
            return Some(format!(
                "the data follows {}, and this file would hide some of it; to move the keys, run `shardwise migrate`",
                live.placement
            ));
        } else if let Some((name, record)) = swapped.filter(|_| !is_all_in_view) {
            return Some(format!(
                "the server of shard {name} holds the data of shard {}; correct the addresses",
                record.shard()
            ));
        }
        // Orphans leave a shard some keys of its own, and a wrong order leaves it next to none.
        let is_foreign =
            |shard: &&ShardCensus| shard.misplaced * 100 > (shard.keys - shard.pinned - shard.unmatched) * 95;
        let has_stale_keys =
            Vec::from_iter(self.primaries.iter().map(|it| matches!(it.own.loss, Some(Loss::Restored { .. }))));
        let current =
            self.census.shards.iter().zip(&has_stale_keys).filter_map(|(shard, is_stale)| (!is_stale).then_some(shard));
        if let Some(ShardCensus { shard, .. }) = { current }.find(is_foreign) {
            return Some(format!(
                "nearly every key on shard {shard} belongs elsewhere; check the order of the shards, and the \"keys\" rules"
            ));
        }
        let is_unproven = self.live.is_none() && !has_stale_keys.contains(&true);
        if let Some(rule) = self.census.rules.iter().find(|rule| is_unproven && rule.fits_only_by_chance(&self.adopted))
        {
            return Some(format!(
                "about as many keys of the rule {:?} are misplaced as chance would give, and would be out of view; either the \
                 rule is wrong, or another hash has placed the data",
                rule.rule
            ));
        }
        let cause = "would be out of view under the new rules";
        list_shapes(cause, &self.census.hidden)
            .or_else(|| list_shapes(cause, &self.census.misplaced).filter(|_| self.changes_rules()))
            .or_else(|| self.objection_to_retiring(&self.discovery))
    }

    /// Why the servers that the file no longer names must stay in use, by these probes of them.
    pub(super) fn objection_to_retiring(&self, discovery: &Discovery) -> Option<String> {
        let is_cache = self.adopted.rules.disposable;
        let objection = |succession: &Succession<'_>| {
            let keys_of = |shard| discovery.at(shard).and_then(|probe| probe.status.as_ref().ok()?.keys).unwrap_or(0);
            let (old_keys, new_keys) = (keys_of(&succession.incumbent.shard), keys_of(&succession.listed));
            match &succession.plan {
                Ok(Step::Switchover { .. }) | Err(Obstacle::OtherData) if old_keys == 0 || is_cache && new_keys == 0 => None,
                Ok(Step::Switchover { .. }) | Err(Obstacle::OtherData) => Some(succession.refusal(format_args!(
                    "the earlier server, at {}, is up and holds {old_keys} keys; `shardwise migrate` takes them to the new one",
                    succession.incumbent.place
                ))),
                Ok(_) | Err(Obstacle::MayLoseWrites(_)) => None,
                Err(obstacle) => Some(succession.refusal(obstacle)),
            }
        };
        let is_retired =
            |it: &&Succession<'_>| self.superseded.iter().any(|old| old.place.is_same(&it.incumbent.place));
        let unreadable = self.superseded.iter().find_map(|old| match &old.status {
            Ok(_) | Err(Error::Unavailable(_)) => None,
            Err(error) => Some(format!("shard {}: {}", old.shard.name(), Obstacle::IncumbentUnreadable(error.clone()))),
        });
        unreadable.or_else(|| self.successions(discovery).iter().filter(is_retired).find_map(objection))
    }
}
