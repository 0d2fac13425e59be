//! Joins the two halves of a topology. The record says where a shard is, and the file says how to connect to it.

use super::Listing;
use super::layout::{Layout, Member, Place};
use crate::native::{Error, Result};
use crate::placement::Kind;
use crate::topology::{Address, Password, PlacementEntry, PreviousEntry, Sensitive, Servers, ShardEntry, TopologyFile};
use crate::{Placement, Shard, Topology};

/// How to reach each shard of a layout, in its order.
pub(crate) fn shards(layout: &Layout, listing: &Listing) -> Result<Vec<Shard>> {
    let shard = |(index, member): (usize, &Member)| {
        if let Some(listed) =
            listing.listed().shard(&member.name).filter(|listed| member.place.is_same(&Place::of(listed)))
        {
            return Ok(listed.at(index));
        }
        let (listing, entry) = entry_in_source(member, listing).unwrap_or_else(|| (listing, entry(member, listing)));
        let (defaults, shards) = (listing.file().defaults.clone(), vec![entry]);
        let alone = Topology::try_from(TopologyFile { defaults, shards, ..TopologyFile::default() });
        alone.map(|alone| alone.shards()[0].at(index)).map_err(|_| {
            Error::Placement(format!(
                "the data follows {}, and neither the record nor this file says where shard {} is; list it in the file",
                layout.placement, member.name
            ))
        })
    };
    layout.shards.iter().enumerate().map(shard).collect()
}

/// How the file that `--from` has named writes a shard, under whatever name.
fn entry_in_source<'a>(member: &Member, listing: &'a Listing) -> Option<(&'a Listing, ShardEntry)> {
    let source = listing.source()?;
    let shard = source.listed().all_shards().iter().find(|shard| member.place.is_same(&Place::of(shard)))?;
    let mut entry = ShardEntry { name: member.name.clone(), slots: None, ..source.entry(shard).clone() };
    if entry.primary.is_some() && entry.replicas.is_empty() {
        entry.replicas = member.place.replicas.iter().map(Sensitive::from).collect();
    }
    Some((source, entry))
}

/// The primary that a shard has replaced without fencing it, reached with the login of the present one.
pub(crate) fn unfenced(member: &Member, shard: &Shard) -> Option<Shard> {
    let Servers::Fixed { primary, .. } = shard.servers() else { return None };
    let (address, _) = Address::parse(member.unfenced.as_ref()?, 1, primary.is_tls(), primary.credentials()).ok()?;
    Some(shard.on(Address::new(address.host(), address.port(), primary.is_tls(), primary.credentials().clone())))
}

/// The other place that the file gives for a shard. It may be another name of the same server, or an edit.
pub(crate) fn elsewhere(member: &Member, listing: &Listing) -> Option<Shard> {
    listing.listed().shard(&member.name).filter(|listed| !member.place.is_same(&Place::of(listed))).cloned()
}

/// The same, if a client may turn to it. Sentinels know better than a file from before they were recorded.
pub(crate) fn fallback(member: &Member, listing: &Listing) -> Option<Shard> {
    elsewhere(member, listing).filter(|listed| member.place.primary.is_some() || !member.has_left(listed))
}

/// How a file would write a shard, with the settings that this file has for it.
fn entry(member: &Member, listing: &Listing) -> ShardEntry {
    let (place, listed) = (&member.place, listing.listed().shard(&member.name));
    let mut entry = listed.map(|shard| listing.entry(shard).clone()).unwrap_or_default();
    (entry.name, entry.slots, entry.weight) = (member.name.clone(), None, member.weight.clone());
    if listed.is_some_and(|listed| place.is_same(&Place::of(listed))) {
        return entry;
    }
    let texts = |addresses: &[String]| addresses.iter().map(Sensitive::from).collect();
    (entry.primary, entry.replicas) = (place.primary.as_ref().map(Sensitive::from), texts(&place.replicas));
    (entry.sentinels, entry.master_name) = (texts(&place.sentinels), place.master_name.clone());
    let defaults = listing.file().defaults.clone().unwrap_or_default();
    let settings = &mut entry.settings;
    settings.database = (place.database != defaults.database.unwrap_or(0)).then_some(place.database);
    // A record must not be able to turn TLS off.
    let is_tls = |shard: &Shard| first_address(shard).is_tls();
    let was_tls = listed.map_or_else(|| listing.listed().shards().iter().all(is_tls), is_tls);
    let is_spelled_out =
        place.primary.iter().chain(&place.replicas).chain(&place.sentinels).all(|text| text.contains("://"));
    if was_tls && !is_spelled_out {
        settings.tls = Some(true);
    }
    // A login in the URL of the earlier primary is the best guess for its successor.
    if let Some(shard) = listed.filter(|shard| matches!(shard.servers(), Servers::Fixed { .. })) {
        let login = first_address(shard).credentials();
        if let (Some(Password::Text(password)), false) = (&login.password, *login == shard.settings().credentials) {
            (settings.username, settings.password) = (login.username.clone(), Some(password.clone()));
            (settings.password_env, settings.password_file) = (None, None);
        }
    }
    entry
}

fn first_address(shard: &Shard) -> &Address {
    match shard.servers() {
        Servers::Fixed { primary, .. } => primary,
        Servers::Sentinel { sentinels, .. } => &sentinels[0],
    }
}

/// A layout as a topology file, with the logins and settings of this one. If it `shows_migration`, it is a moving file.
pub(crate) fn file(layout: &Layout, listing: &Listing, shows_migration: bool) -> TopologyFile {
    let entries = |placement: &Placement| {
        let entry = |(name, slots): (&String, crate::placement::SlotRanges)| {
            let slots = (placement.kind() == Kind::Slots).then(|| slots.to_string());
            Some(ShardEntry { slots, ..entry(layout.member(name)?, listing) })
        };
        placement.names().iter().zip(placement.ranges()).filter_map(entry).collect::<Vec<_>>()
    };
    let kind = |placement: &Placement| match placement.kind() {
        Kind::Slots => Some(PlacementEntry { kind: Kind::Slots, base: Some(placement.base()) }),
        Kind::Modulo => listing.file().placement.map(|_| PlacementEntry { kind: Kind::Modulo, base: None }),
    };
    let is_recorded = !layout.is_unrecorded();
    let mut file = TopologyFile {
        deployment: is_recorded.then(|| layout.deployment.clone()),
        epoch: is_recorded.then_some(layout.epoch),
        placement: kind(&layout.placement),
        keys: layout.rules.keys.clone(),
        pinned: layout.rules.pinned.clone(),
        disposable: layout.rules.disposable.then_some(true),
        shards: entries(&layout.placement),
        previous: None,
        ..listing.file().clone()
    };
    if let Some(migration) = layout.migration.as_ref().filter(|_| shows_migration) {
        let mut shards = std::mem::replace(&mut file.shards, entries(&migration.goal));
        file.shards.iter_mut().for_each(|shard| shard.weight = migration.weights.get(&shard.name).cloned());
        for stays in shards.iter_mut().filter(|shard| migration.goal.names().contains(&shard.name)) {
            *stays = ShardEntry { name: stays.name.clone(), slots: stays.slots.take(), ..ShardEntry::default() };
        }
        let placement = std::mem::replace(&mut file.placement, kind(&migration.goal));
        file.previous = Some(PreviousEntry { placement, shards });
    }
    file
}
