//! A [`TopologyFile`] to a [`Topology`]: the version, names, placements and key rules.

mod servers;

use super::file::{PlacementEntry, PreviousEntry, ShardEntry, TopologyFile};
use super::problem::Problems;
use super::{FORMAT_VERSION, MAX_NAME_BYTES, Previous, Shard, Topology};
use crate::keys::{KeyRules, PatternError};
use crate::placement::{Kind, MAX_SHARDS, Placement, PlacementError, SlotRanges};
use servers::ShardBuilder;

/// Gives `None` only after adding a problem.
pub(super) fn validate(file: TopologyFile, problems: &mut Problems) -> Option<Topology> {
    if let Some(version) = file.version.filter(|&version| version != FORMAT_VERSION) {
        let fix = format!("this release reads version {FORMAT_VERSION}, so write that or upgrade shardwise");
        problems.add("$.version", &format!("version {version} is unknown"), &fix);
    }
    let rules = KeyRules {
        keys: patterns("$.keys", &file.keys, "write a pattern such as \"user:<id>:*\", or \"hash-tag\"", problems),
        pinned: patterns("$.pinned", &file.pinned, "write a pattern such as \"stats:*\"", problems),
    };
    let mut builder = ShardBuilder::new(file.defaults.clone().unwrap_or_default(), problems);
    let mut shards = Vec::new();
    for (index, entry) in file.shards.iter().enumerate() {
        shards.push(builder.build(&format!("$.shards[{index}]"), index, entry, problems));
    }
    let placement = placement("$", file.placement, &file.shards, problems);
    let previous =
        file.previous.as_ref().map(|entry| previous(entry, &file.shards, &mut shards, &mut builder, problems));
    let previous = match previous {
        Some(invalid_or_valid) => Some(invalid_or_valid?),
        None => None,
    };
    Some(Topology { shards: shards.into_iter().collect::<Option<_>>()?, placement: placement?, previous, rules, file })
}

fn patterns<T: std::str::FromStr<Err = PatternError>>(
    path: &str,
    texts: &[String],
    fix: &str,
    problems: &mut Problems,
) -> Vec<T> {
    let parse = |(index, text): (usize, &String)| {
        text.parse()
            .map_err(|error: PatternError| problems.add(&format!("{path}[{index}]"), &error.to_string(), fix))
            .ok()
    };
    texts.iter().enumerate().filter_map(parse).collect()
}

/// Finds each earlier shard among those listed, and adds the retiring ones to `shards`.
fn previous(
    entry: &PreviousEntry,
    listed: &[ShardEntry],
    shards: &mut Vec<Option<Shard>>,
    builder: &mut ShardBuilder,
    problems: &mut Problems,
) -> Option<Previous> {
    let mut positions = Vec::new();
    for (index, shard) in entry.shards.iter().enumerate() {
        let path = format!("$.previous.shards[{index}]");
        if let Some(position) = listed.iter().position(|listed| listed.name == shard.name) {
            if *shard != (ShardEntry { name: shard.name.clone(), slots: shard.slots.clone(), ..ShardEntry::default() })
            {
                let cause = format!("shard \"{}\" stays, so its addresses and settings belong in $.shards", shard.name);
                problems.add(&path, &cause, "keep only \"name\" and \"slots\" here");
            }
            positions.push(position);
        } else {
            positions.push(shards.len());
            shards.push(builder.build(&path, shards.len(), shard, problems));
        }
    }
    Some(Previous { placement: placement("$.previous", entry.placement, &entry.shards, problems)?, shards: positions })
}

/// The placement that the object at `parent` gives with its `placement` and `shards`.
fn placement(
    parent: &str,
    entry: Option<PlacementEntry>,
    shards: &[ShardEntry],
    problems: &mut Problems,
) -> Option<Placement> {
    check_names(parent, shards, problems);
    let slots_path = |index: usize| format!("{parent}.shards[{index}].slots");
    let base_path = format!("{parent}.placement.base");
    let names = shards.iter().map(|shard| shard.name.clone());
    let result = match entry {
        None if problems.is_unread(&format!("{parent}.placement")) => return None,
        Some(PlacementEntry { kind: Kind::Slots, base }) => {
            let ranges = |(index, shard): (usize, &ShardEntry)| slot_ranges(&slots_path(index), shard, problems);
            let ranges: Vec<_> = shards.iter().enumerate().map(ranges).collect();
            let ranges: Vec<_> =
                ranges.into_iter().collect::<Option<_>>().filter(|_| !problems.is_unread(&base_path))?;
            Placement::slots(base.unwrap_or(1), names.zip(ranges).collect())
        }
        _ => {
            let fix = "remove it, or set \"placement\" to {\"kind\": \"slots\"}";
            if entry.is_some_and(|entry| entry.base.is_some()) {
                problems.add(&base_path, "a modulo placement has no base", fix);
            }
            if let Some(index) = shards.iter().position(|shard| shard.slots.is_some()) {
                problems.add(&slots_path(index), "a modulo placement has no slots", fix);
            }
            Placement::modulo(names.collect()).map_err(|error| vec![error])
        }
    };
    for error in result.as_ref().err().into_iter().flatten() {
        let (path, fix) = match *error {
            PlacementError::ShardCount(_) => {
                (format!("{parent}.shards"), "list shards such as {\"name\": \"a\", \"primary\": \"127.0.0.1:6379\"}")
            }
            PlacementError::Base(_) => (base_path.clone(), "write the number of shards that modulo had, or 1"),
            PlacementError::OutOfRange { shard, .. } => (slots_path(shard), "end the range there, or correct the base"),
            PlacementError::Overlap { shard, .. } => (slots_path(shard), "give each slot to one shard"),
            PlacementError::Gap(_) => (
                format!("{parent}.shards"),
                "add them to a shard's \"slots\", or have `shardwise plan --to FILE --rebalance` work them out",
            ),
        };
        problems.add(&path, &error.to_string(), fix);
    }
    result.ok()
}

fn slot_ranges(path: &str, shard: &ShardEntry, problems: &mut Problems) -> Option<SlotRanges> {
    let Some(text) = &shard.slots else {
        let fix = "list its ranges, or have `shardwise plan --to FILE --rebalance` work them out";
        problems.add(path, "under a slots placement every shard lists its slots", fix);
        return None;
    };
    let fix = "write ranges such as \"0-5460,9000-9100\"";
    text.parse::<SlotRanges>().map_err(|error| problems.add(path, &error.to_string(), fix)).ok()
}

fn check_names(parent: &str, shards: &[ShardEntry], problems: &mut Problems) {
    let mut first_uses = fnv::FnvHashMap::default();
    for (index, ShardEntry { name, .. }) in shards.iter().enumerate().take(MAX_SHARDS) {
        let first_use = *first_uses.entry(name.clone()).or_insert(index);
        let cause = if name.trim().is_empty() {
            "the shard has no name".to_owned()
        } else if name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
            format!("the name has a control character or more than {MAX_NAME_BYTES} bytes")
        } else if first_use != index {
            format!("the name \"{name}\" is already used by {parent}.shards[{first_use}]")
        } else {
            continue;
        };
        problems.add(&format!("{parent}.shards[{index}].name"), &cause, "give each shard a short name of its own");
    }
}
