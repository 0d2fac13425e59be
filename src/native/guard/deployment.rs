//! A [`Layout`] made ready for use: who owns what, and what has yet to move. This does no I/O.

use super::layout::{Layout, Member, is_plain_address};
use super::slots::{FIRST_PINNED_SLOT, Slots};
use crate::Placement;
use crate::keys::{KeyOwner, KeyRules};
use crate::placement::Kind;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

/// What moves as one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unit {
    /// The keys of the ids with this hash.
    Id(u32),
    /// The pinned keys of the shard at this position.
    Pinned(usize),
}

/// A unit's way between two shards, given by their positions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Passage {
    pub from: usize,
    pub to: usize,
    pub slot: u32,
}

/// Clones are cheap.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(into = "Layout", try_from = "Layout")]
pub(crate) struct Deployment(Arc<Tables>);

#[derive(Debug)]
struct Tables {
    layout: Layout,
    rules: KeyRules,
    /// For each name of the placement, the shard's position.
    placed: Vec<usize>,
    /// For each name of the origin, the shard that keeps its pinned keys.
    keepers: Vec<usize>,
    moving: Option<Moving>,
}

#[derive(Debug)]
struct Moving {
    /// The placement as a slot table, whose slots the cut-overs go by.
    table: Placement,
    goal: Placement,
    goal_positions: Vec<usize>,
    /// By shard.
    moved: Vec<Slots>,
    /// By shard: itself if it stays.
    heirs: Vec<usize>,
    is_returning: bool,
    /// By shard: those to which the goal gives some of what it has.
    receivers: OnceLock<Vec<Vec<usize>>>,
}

impl TryFrom<Layout> for Deployment {
    type Error = &'static str;

    fn try_from(layout: Layout) -> Result<Self, Self::Error> {
        let is_plain = |Member { place, .. }: &Member| {
            place.primary.iter().chain(&place.replicas).chain(&place.sentinels).all(|text| is_plain_address(text))
        };
        let positions: HashMap<&String, usize> = layout.shards.iter().map(|member| &member.name).zip(0..).collect();
        if positions.len() < layout.shards.len() || !layout.shards.iter().all(is_plain) {
            return Err("a shard is listed twice, or has a damaged address");
        }
        let position = |name: &String| positions.get(name).copied().ok_or("a shard is placed and not listed");
        let all = |placement: &Placement| placement.names().iter().map(position).collect::<Result<Vec<_>, _>>();
        let keeper = |pair| position(layout.keeper_of(pair));
        let placed = all(&layout.placement)?;
        let moving = layout.migration.as_ref().map(|migration| {
            let (goal_positions, pinned_to) = (all(&migration.goal)?, position(&migration.pinned_to)?);
            let moved = |member: &Member| migration.moved.get(&member.name).cloned().unwrap_or_default();
            let mut heirs = vec![pinned_to; layout.shards.len()];
            goal_positions.iter().for_each(|&stays| heirs[stays] = stays);
            Ok::<_, Self::Error>(Moving {
                table: layout.placement.to_slots(),
                goal: migration.goal.clone(),
                goal_positions,
                moved: layout.shards.iter().map(moved).collect(),
                heirs,
                is_returning: migration.returning,
                receivers: OnceLock::new(),
            })
        });
        let rules = KeyRules { keys: patterns(&layout.rules.keys)?, pinned: patterns(&layout.rules.pinned)? };
        let (keepers, moving) =
            (layout.origin.names().iter().map(keeper).collect::<Result<_, _>>()?, moving.transpose()?);
        Ok(Self(Arc::new(Tables { rules, placed, keepers, moving, layout })))
    }
}

fn patterns<T: std::str::FromStr>(texts: &[String]) -> Result<Vec<T>, &'static str> {
    texts.iter().map(|text| text.parse().map_err(|_| "a key rule is damaged")).collect()
}

impl From<Deployment> for Layout {
    fn from(deployment: Deployment) -> Self {
        deployment.0.layout.clone()
    }
}

impl std::ops::Deref for Deployment {
    type Target = Layout;

    #[inline]
    fn deref(&self) -> &Layout {
        &self.0.layout
    }
}

impl PartialEq for Deployment {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || **self == **other
    }
}

impl Deployment {
    /// For a layout that this program has made.
    pub fn new(layout: Layout) -> Self {
        layout.try_into().expect("the layout comes from valid parts")
    }

    #[inline]
    pub fn key_rules(&self) -> &KeyRules {
        &self.0.rules
    }

    pub fn name(&self, shard: usize) -> &str {
        &self.shards[shard].name
    }

    /// The pinned keys of the origin shard at this position.
    pub fn pinned_of_pair(&self, pair: usize) -> Option<Unit> {
        self.0.keepers.get(pair).map(|&keeper| Unit::Pinned(keeper))
    }

    /// What a key that lies on this shard moves with, or `None` if no rule matches it.
    #[inline]
    pub fn unit_of(&self, key: &[u8], holder: usize) -> Option<Unit> {
        match self.0.rules.owner(key) {
            KeyOwner::Id { id, .. } => Some(Unit::Id(crate::hash(&id))),
            KeyOwner::Pinned(_) => Some(Unit::Pinned(holder)),
            KeyOwner::Unmatched => None,
        }
    }

    /// Who owned it before the migration.
    #[inline]
    fn first_owner(&self, unit: Unit) -> usize {
        match unit {
            Unit::Id(hash) => self.0.placed[self.placement.index(hash)],
            Unit::Pinned(shard) => shard,
        }
    }

    /// Where the migration's goal takes a unit, whether it has gone or not.
    #[inline]
    pub fn change(&self, unit: Unit) -> Option<Passage> {
        let moving = self.0.moving.as_ref()?;
        let (to, slot) = match unit {
            Unit::Id(hash) => (moving.goal_positions[moving.goal.index(hash)], moving.table.slot(hash)),
            Unit::Pinned(shard) => (moving.heirs[shard], FIRST_PINNED_SLOT + shard as u32),
        };
        let from = self.first_owner(unit);
        (from != to).then_some(Passage { from, to, slot })
    }

    /// A unit's owner, and the way that it has yet to go, if any.
    #[inline]
    pub fn locate(&self, unit: Unit) -> (usize, Option<Passage>) {
        let (Some(moving), Some(Passage { from, to, slot })) = (&self.0.moving, self.change(unit)) else {
            return (self.first_owner(unit), None);
        };
        match (moving.moved[to].contains(slot), moving.is_returning) {
            (false, false) => (from, Some(Passage { from, to, slot })),
            (true, true) => (to, Some(Passage { from: to, to: from, slot })),
            (has_moved, _) => (if has_moved { to } else { from }, None),
        }
    }

    #[inline]
    pub fn owner(&self, unit: Unit) -> usize {
        self.locate(unit).0
    }

    /// Whether a key of this unit on this shard can be one that the migration has copied or left behind.
    pub fn is_copy(&self, unit: Unit, holder: usize) -> bool {
        self.change(unit).is_some_and(|change| [change.from, change.to].contains(&holder)) && self.owner(unit) != holder
    }

    pub fn owns_anything(&self, shard: usize) -> bool {
        self.0.placed.contains(&shard) || self.0.moving.as_ref().is_some_and(|moving| !moving.moved[shard].is_empty())
    }

    /// Whether the migration has made this shard the owner of ids whose keys another may still have copies of.
    pub fn has_received_ids(&self, shard: usize) -> bool {
        self.0.moving.as_ref().is_some_and(|moving| match moving.is_returning {
            true => self.receivers(shard).iter().any(|&target| self.shards[target].received > 0),
            false => !moving.moved[shard].is_empty(),
        })
    }

    /// Whether the migration's goal has no place for this shard.
    pub fn is_retiring(&self, shard: usize) -> bool {
        self.0.moving.as_ref().is_some_and(|moving| !moving.is_returning && moving.heirs[shard] != shard)
    }

    /// The shards to which the goal gives some of what this one had before the migration.
    pub fn receivers(&self, shard: usize) -> &[usize] {
        let Some(moving) = &self.0.moving else { return &[] };
        let receivers = moving.receivers.get_or_init(|| {
            let mut receivers = vec![Vec::new(); self.shards.len()];
            let flows = self.placement.flows(&moving.goal).into_iter();
            let pinned = self.0.placed.iter().map(|&shard| (shard, moving.heirs[shard]));
            for (from, to) in flows.map(|flow| (self.0.placed[flow.from], moving.goal_positions[flow.to])).chain(pinned)
            {
                if from != to && !receivers[from].contains(&to) {
                    receivers[from].push(to);
                }
            }
            receivers
        });
        &receivers[shard]
    }

    /// What has yet to leave a shard: each target, with the slots.
    pub fn departures(&self, source: usize) -> Vec<(usize, Slots)> {
        let Some(moving) = &self.0.moving else { return Vec::new() };
        let mut departures: Vec<(usize, Slots)> = if moving.is_returning {
            let givers = (0..self.shards.len()).filter(|&giver| self.receivers(giver).contains(&source));
            let moved =
                |giver| self.slots_between(moving, giver, source).filter(|&slot| moving.moved[source].contains(slot));
            givers.map(|giver| (giver, moved(giver).collect())).collect()
        } else {
            let left = |target| {
                self.slots_between(moving, source, target).filter(move |&slot| !moving.moved[target].contains(slot))
            };
            self.receivers(source).iter().map(|&target| (target, left(target).collect())).collect()
        };
        departures.retain(|(_, slots)| !slots.is_empty());
        departures
    }

    /// The slots of one shard in which the goal may give ids to another. Unless both tables have the same slots, that is
    /// all of them.
    fn slots_between<'a>(&'a self, moving: &'a Moving, from: usize, to: usize) -> impl Iterator<Item = u32> + 'a {
        let is_aligned = moving.goal.kind() == Kind::Slots && moving.goal.base() == moving.table.base();
        let goes_there =
            move |slot: usize| !is_aligned || moving.goal_positions[usize::from(moving.goal.owners()[slot])] == to;
        let slots = moving.table.owners().iter().enumerate();
        let slots = slots.filter(move |&(slot, &owner)| self.0.placed[usize::from(owner)] == from && goes_there(slot));
        slots.map(|(slot, _)| slot as u32).chain((moving.heirs[from] == to).then_some(FIRST_PINNED_SLOT + from as u32))
    }
}
