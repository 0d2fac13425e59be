//! The layout that adopting a file records. This does no I/O.

use crate::native::guard::Listing;
use crate::native::guard::layout::{Layout, Member, Place, Rules, deployment_id, now_ms};
use crate::native::guard::record::Record;
use crate::native::guard::survey::Survey;
use crate::native::{Error, Result};

pub(crate) fn is_same_placement(one: &crate::Placement, other: &crate::Placement) -> bool {
    one.names().len() == other.names().len()
        && one.names().iter().all(|name| other.names().contains(name))
        && one.is_equivalent(other)
}

/// What the servers say, with all that the file says in its place.
pub(super) fn adopted_layout(
    live: Option<&Layout>,
    listing: &Listing,
    survey: &Survey,
    is_copy: bool,
) -> Result<Layout> {
    let listed = listing.listed();
    let is_underway = live.is_some_and(|live| live.migration.is_some()) && !Rules::of(listing).disposable;
    let placement = match listing.topology() {
        Some(_) if listed.previous().is_some() && !is_underway && !listed.is_disposable() => {
            return Err(Error::Refused(
                "this is a moving topology; adopt the one that the data follows now, then migrate".to_owned(),
            ));
        }
        None if !is_underway => {
            return Err(Error::Refused(
                "the file's slots do not add up; to move keys, run `shardwise migrate`".to_owned(),
            ));
        }
        _ => listed.placement(),
    };
    let Some(live) = live else {
        let layout = Layout::first(listing, placement);
        return Ok(Layout { deployment: deployment_id(&layout.shards), ..layout });
    };
    let mut layout = live.clone();
    let has_names = |names: &[String]| {
        names.len() == listed.shards().len() && names.iter().all(|name| listed.shard(name).is_some())
    };
    let is_its_file =
        live.migration.as_ref().is_some_and(|it| has_names(it.goal.names()) || has_names(live.placement.names()));
    for shard in listed.shards() {
        let seen = survey.at(shard).and_then(|visit| visit.seen.as_ref().ok());
        let record = seen.and_then(|seen| seen.found.record.as_ref());
        let place = Place::of(shard);
        match layout.position(shard.name()).map(|position| &mut layout.shards[position]) {
            Some(member) if member.place.is_same(&place) => member.place = place,
            Some(member) => {
                let is_alias = record.zip(seen).is_some_and(|(record, seen)| {
                    record.shard() == member.name && record.own.run == seen.run() && record.own.term >= member.term
                });
                match (is_copy, is_alias) {
                    (true, _) => member.place = place,
                    (_, true) => member.readdress(place, live.epoch + 1),
                    _ => member.succeed(place, live.epoch + 1),
                }
            }
            None => {
                layout.shards.push(Member::of(listing, shard));
                // A shard that is only renamed still has its pinned keys.
                let earlier = record.map(Record::shard).filter(|earlier| listed.shard(earlier).is_none());
                for pair in live.origin.names().iter().filter(|&pair| Some(live.keeper_of(pair).as_str()) == earlier) {
                    layout.heirs.insert(pair.clone(), shard.name().to_owned());
                }
            }
        }
    }
    if !is_its_file {
        layout.rules = Rules::of(listing);
        layout.settle(placement.clone(), &placement.names()[0]);
    }
    if is_copy {
        (layout.deployment, layout.founded) = (deployment_id(&layout.shards), now_ms());
    }
    let is_edited =
        !is_its_file && (layout.rules != live.rules || !is_same_placement(&layout.placement, &live.placement));
    let mut next = layout.next();
    let has_new_primary = layout.shards.iter().any(|member| live.has_other_term(member));
    if is_edited || has_new_primary && !is_its_file {
        (next.edited, next.edit) = (next.epoch, String::new());
    }
    Ok(next)
}
