//! The layout that adopting a file records. This does no I/O.

use crate::native::admin::planner::{Step, Succession};
use crate::native::guard::deployment::Deployment;
use crate::native::guard::discovery::Discovery;
use crate::native::guard::layout::{Layout, Member, Place, Rules, deployment_id, now_ms};
use crate::native::guard::record::Record;
use crate::native::guard::{Listing, transition};
use crate::native::{Error, Result};

pub(crate) fn is_same_placement(one: &crate::Placement, other: &crate::Placement) -> bool {
    one.names().len() == other.names().len()
        && one.names().iter().all(|name| other.names().contains(name))
        && one.is_equivalent(other)
}

/// What the servers say, with all that the file says in its place.
pub(crate) fn adopted_layout(
    live: Option<&Layout>,
    listing: &Listing,
    discovery: &Discovery,
    successions: &[Succession<'_>],
    is_copy: bool,
) -> Result<Deployment> {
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
        return Ok(Deployment::new(Layout { deployment: deployment_id(&layout.shards), adopted: true, ..layout }));
    };

    let has_names = |names: &[String]| {
        names.len() == listed.shards().len() && names.iter().all(|name| listed.shard(name).is_some())
    };
    let is_its_file =
        live.migration.as_ref().is_some_and(|it| has_names(it.goal.names()) || has_names(live.placement.names()));
    Ok(transition::next(live, listing, |layout| {
        for Succession { index, listed, incumbent, plan } in successions {
            let (member, place) = (&mut layout.shards[*index], Place::of(listed));
            match plan {
                _ if is_copy => (member.place, member.unfenced) = (place, None),
                Ok(Step::Readdress) => member.readdress(place, layout.epoch),
                _ => member.succeed(place, layout.epoch, incumbent.status.is_err()),
            }
        }
        for shard in listed.shards() {
            if let Some(position) = layout.position(shard.name()) {
                layout.shards[position].place = Place::of(shard);
                continue;
            }
            layout.shards.push(Member::of(listing, shard));
            // A shard that is only renamed still has its pinned keys.
            let record = discovery.at(shard).and_then(|probe| probe.record());
            let earlier = record.map(Record::shard).filter(|earlier| listed.shard(earlier).is_none());
            for pair in live.origin.names().iter().filter(|&pair| Some(live.keeper_of(pair).as_str()) == earlier) {
                layout.heirs.insert(pair.clone(), shard.name().to_owned());
            }
        }
        if is_copy {
            (layout.deployment, layout.founded, layout.adopted) = (deployment_id(&layout.shards), now_ms(), true);
        }
        if is_its_file {
            return;
        }
        layout.rules = Rules::of(listing);
        layout.settle(placement.clone(), &placement.names()[0]);
        let has_new_primary = layout.shards.iter().any(|member| live.has_other_term(member));
        if has_new_primary || layout.rules != live.rules || !is_same_placement(&layout.placement, &live.placement) {
            (layout.edited, layout.edit) = (layout.epoch, String::new());
        }
    }))
}
