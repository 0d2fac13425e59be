//! What a file asks for, given what the servers say now. This does no I/O.

use super::Options;
use crate::native::admin::adopt::{BECOMES_A_CACHE, is_same_placement};
use crate::native::admin::planner;
use crate::native::admin::snapshot::ClusterSnapshot;
use crate::native::guard::layout::{Layout, Member, Place, Rules, Underway, random_id};
use crate::native::guard::{self, Listing, reach};
use crate::native::{Error, Result};
use crate::placement::Kind;
use crate::plan::rebalance::rebalance;
use crate::{Placement, Shard};

pub(super) struct Intent {
    /// The placement to end with.
    pub goal: Placement,
    /// Whether ids move, or shards come or go.
    pub moves: bool,
    pub changes_rules: bool,
    /// Shards that the file gives another primary, as it lists them.
    pub replaced: Vec<Shard>,
}

impl Intent {
    pub fn of(snapshot: &ClusterSnapshot<'_>, options: &Options) -> Result<Self> {
        let (live, listing) = (&*snapshot.deployment, snapshot.listing);
        planner::require_whole_picture(&snapshot.discovery, live, listing)?;
        let elsewhere = |(index, member)| reach::elsewhere(member, listing).filter(|_| !snapshot.is_alias(index));
        let replaced: Vec<Shard> = live.shards.iter().enumerate().filter_map(elsewhere).collect();
        let out_of_date = || Error::Refused(guard::remedy(live, listing));
        let is_dated =
            guard::is_out_of_date(live, listing) && !(options.adopts_cache && listing.file().epoch.is_none());
        let goal = goal(live, listing, options.modulo).map_err(|error| if is_dated { out_of_date() } else { error })?;
        let (moves, changes_rules) = (!is_same_placement(&live.placement, &goal), live.rules != Rules::of(listing));
        // A moving file says for itself what it starts from. One that was planned from a file of 0.1.0 has no epoch.
        let is_reviewed =
            listing.listed().previous().is_some() && listing.file().epoch.is_none() && replaced.is_empty();
        if is_dated && (moves || changes_rules || !replaced.is_empty()) && !(is_reviewed && moves) {
            return Err(out_of_date());
        }
        if let Some(migration) =
            live.migration.as_ref().filter(|it| it.returning || !is_same_placement(&it.goal, &goal))
        {
            let (goal, doing) = (&migration.goal, if migration.returning { "being cancelled" } else { "under way" });
            let finish =
                if migration.returning { "" } else { "finish it with the file that `shardwise export` prints, or " };
            // A dead primary must be replaceable, with any file, before anything else can go on.
            if replaced.is_empty() {
                return Err(Error::Refused(format!(
                    "a migration to {goal} is {doing}; {finish}run `shardwise migrate --cancel`"
                )));
            }
        }
        if moves && listing.listed().is_disposable() && !live.rules.disposable {
            return Err(Error::Refused(BECOMES_A_CACHE.to_owned()));
        }
        require_own_servers(live, listing)?;
        if let Some(name) = options.pinned_to.as_ref().filter(|&name| !goal.names().contains(name)) {
            return Err(Error::Refused(format!("pinned keys cannot go to {name:?}, which is not a shard that stays")));
        }
        Ok(Self { goal, moves, changes_rules, replaced })
    }

    /// The layout in which the migration is under way, and nothing has moved.
    pub fn begun(&self, live: &Layout, listing: &Listing, options: &Options) -> Layout {
        let mut layout = Layout { rules: Rules::of(listing), ..live.clone() };
        if self.moves && layout.migration.is_none() {
            let shards = listing.listed().shards();
            let joining = shards.iter().filter(|shard| live.member(shard.name()).is_none());
            layout.shards.extend(joining.map(|shard| Member::of(listing, shard)));
            let weight = |shard: &Shard| Some((shard.name().to_owned(), listing.entry(shard).weight.clone()?));
            layout.migration = Some(Underway {
                id: random_id(),
                goal: self.goal.clone(),
                weights: shards.iter().filter_map(weight).collect(),
                pinned_to: options.pinned_to.clone().unwrap_or_else(|| self.goal.names()[0].clone()),
                moved: Default::default(),
                returning: false,
                inherited: false,
            });
        }
        layout
    }

    /// The layout at rest that the file asks for, once every id is where it should be.
    pub fn finished(&self, live: &Layout, listing: &Listing) -> Layout {
        let mut layout = live.clone();
        if live.migration.is_none() && guard::is_out_of_date(live, listing) {
            return layout;
        }
        let heir = live.migration.as_ref().map_or(&self.goal.names()[0], |migration| &migration.pinned_to);
        layout.rules = Rules::of(listing);
        layout.settle(self.goal.clone(), heir);
        for member in &mut layout.shards {
            let Some(listed) = listing.listed().shard(&member.name).map(|shard| Member::of(listing, shard)) else {
                continue;
            };
            member.weight = listed.weight;
            if member.place.is_same(&listed.place) {
                member.place = listed.place;
            }
        }
        layout
    }
}

fn goal(live: &Layout, listing: &Listing, is_modulo: bool) -> Result<Placement> {
    let (listed, now) = (listing.listed(), &live.placement);
    if let Some(previous) = listed.previous() {
        let is_fit = is_same_placement(previous, now) || is_same_placement(listed.placement(), now);
        return is_fit.then(|| listed.placement().clone()).ok_or_else(|| {
            Error::Refused(format!(
                "this moving file is out of date: it starts from {previous}, and the data follows {now}; get the current \
                 file with `shardwise export`"
            ))
        });
    }
    let names = Vec::from_iter(listed.shards().iter().map(|shard| shard.name().to_owned()));
    if is_modulo {
        return Placement::modulo(names).map_err(|error| Error::Refused(error.to_string()));
    }
    // A run may have stopped after its last change of the servers, and before it wrote the new slots into the file.
    if live.edit == listing.digest() {
        return Ok(now.clone());
    }
    let weight = |member: &Member| member.weight.as_ref().and_then(serde_json::Number::as_f64).unwrap_or(1.0);
    let is_as_recorded = |shard: &Shard| {
        now.names().iter().any(|name| name == shard.name())
            && live.member(shard.name()).map(weight) == Some(shard.weight())
    };
    let is_same_list = names.len() == now.names().len() && listed.shards().iter().all(is_as_recorded);
    match listing.topology().map(|topology| topology.placement()) {
        Some(written) if written.kind() == Kind::Slots && (is_same_list || !is_same_placement(written, now)) => {
            return Ok(written.clone());
        }
        Some(_) if is_same_list => return Ok(now.clone()),
        Some(_) => {}
        None => require_live_slots(now, listing)?,
    }
    Ok(rebalance(now, listed.shards()))
}

/// The slots of a file that do not add up must be the live ones, or it is not the live file with edits.
fn require_live_slots(now: &Placement, listing: &Listing) -> Result<()> {
    let (table, file) = (now.to_slots(), listing.file());
    let ranges = table.ranges();
    for shard in &file.shards {
        let owned = table.names().iter().position(|name| *name == shard.name).map(|position| &ranges[position]);
        if shard.slots.as_ref().is_some_and(|text| text.parse().ok().as_ref() != owned) {
            let fix = if owned.is_some() {
                "get the current file with `shardwise export`"
            } else {
                "leave out \"slots\" on a new shard"
            };
            return Err(Error::Refused(format!(
                "the file's slots do not add up, and those of shard {} are not the ones that it owns; {fix}",
                shard.name
            )));
        }
    }
    Ok(())
}

/// A shard's identity is its name. These are the edits that would part a name from its data.
fn require_own_servers(live: &Layout, listing: &Listing) -> Result<()> {
    for shard in listing.listed().shards() {
        let (name, place) = (shard.name(), Place::of(shard));
        if let Some(other) = live.shards.iter().find(|other| other.name != name && other.place.is_same(&place)) {
            return Err(Error::Refused(format!(
                "shard {name} is on the server and database of shard {}; a shard's identity is its name, so keep each name \
                 with its servers, or rename it with `shardwise adopt`",
                other.name
            )));
        }
        if let Some(member) = live.member(name).filter(|member| member.place.database != place.database) {
            return Err(Error::Refused(format!(
                "shard {name} changes from database {} to {}, which would hide its data; keep the database, or give the \
                 shard a new name so that its keys are moved",
                member.place.database, place.database
            )));
        }
    }
    Ok(())
}
