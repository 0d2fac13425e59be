//! What an engine knows at one moment, and how that routes a command.

use super::aim::{Home, Target, apart};
use super::link::Link;
use super::nodes::ShardNodes;
use super::stall::Stall;
use crate::native::Error;
use crate::native::guard::deployment::{Deployment, Passage, Unit};
use crate::native::guard::record::is_reserved;
use crate::native::guard::slots::Slots;
use crate::native::resp::Protocol;
use std::sync::{Arc, OnceLock};

pub(crate) struct View {
    pub deployment: Deployment,
    /// In the order of the deployment's shards, as are `states`.
    pub(super) shards: Vec<Arc<ShardNodes>>,
    pub(super) states: Vec<ShardState>,
    /// Whether the layout alone says where everything is.
    pub(super) is_quiet: bool,
    /// Why the migration must not cut over, if a caller has shown that.
    pub(super) objection: Arc<OnceLock<String>>,
}

/// What a shard's own record adds to the layout.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct ShardState {
    /// The revision of its record, if that asks clients to answer.
    pub cutting: Option<String>,
    /// By target: the slots that are on offer to it, while it may still take them or has yet to say.
    pub held: Vec<(usize, Slots)>,
    /// By source: the slots that it has taken.
    pub taken: Vec<(usize, Slots)>,
    /// Whether its primary is about to change, and whether it is changing now.
    pub will_pause: bool,
    pub is_paused: bool,
    /// Who owned what in the old data that it has loaded, if it has gained ids since.
    pub had: Option<Deployment>,
    pub has_stale_keys: bool,
    /// How many cut-overs to it the layout does not count yet.
    pub received: u32,
}

/// The shard that a target is on now.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Location {
    pub shard: usize,
    /// Whether it has only just come there, so that the replicas may not have its keys.
    pub is_new: bool,
    /// Whether a cut-over is near that may take it elsewhere.
    pub is_leaving: bool,
}

fn lists(slots: &[(usize, Slots)], shard: usize, slot: u32) -> bool {
    slots.iter().any(|(listed, slots)| *listed == shard && slots.contains(slot))
}

fn unknown(shard: &dyn std::fmt::Debug) -> Error {
    Error::Refused(format!("there is no shard {shard:?}"))
}

/// `None` for a target that stands for no keys of its own.
fn unit_in(deployment: &Deployment, target: &Target) -> Option<Result<Unit, Error>> {
    Some(match target {
        Target::Id(hash) => Ok(Unit::Id(*hash)),
        Target::Pair(pair) => deployment.pinned_of_pair(*pair).ok_or_else(|| unknown(pair)),
        Target::Shard(name) => {
            let heir = || deployment.position(deployment.heirs.get(&**name)?);
            deployment.position(name).or_else(heir).map(Unit::Pinned).ok_or_else(|| unknown(name))
        }
        _ => return None,
    })
}

impl View {
    #[inline]
    pub fn locate(&self, target: &Target) -> Result<Location, Stall> {
        match *target {
            Target::Id(hash) if self.is_quiet => {
                Ok(Location { shard: self.deployment.owner(Unit::Id(hash)), is_new: false, is_leaving: false })
            }
            _ => self.locate_slowly(target),
        }
    }

    fn locate_slowly(&self, target: &Target) -> Result<Location, Stall> {
        let deployment = &self.deployment;
        match target {
            Target::Id(_) | Target::Pair(_) | Target::Shard(_) => {
                let location = self.locate_unit(self.unit(target)?)?;
                self.require_data(target, location.shard).map(|()| location)
            }
            #[cfg(feature = "proxy")]
            Target::Channels => match self.locate_unit(Unit::Id(0)) {
                Ok(location) if self.shards[location.shard].failure().is_none() => Ok(location),
                Err(wait @ Stall::Wait { .. }) => Err(wait),
                _ => {
                    let is_fit =
                        |&shard: &usize| deployment.owns_anything(shard) && self.shards[shard].failure().is_none();
                    self.enter((0..self.shards.len()).find(is_fit).unwrap_or(0), false, false)
                }
            },
            Target::Server(name) => self.enter(deployment.position(name).ok_or_else(|| unknown(name))?, false, false),
            Target::Anywhere => {
                let is_fit = |shard: &usize| deployment.owns_anything(*shard) && !self.states[*shard].is_paused;
                let fit = || (0..self.shards.len()).filter(is_fit);
                let responsive = fit().find(|&shard| self.shards[shard].is_responsive());
                let shard = responsive.or_else(|| fit().find(|&shard| self.shards[shard].failure().is_none()));
                self.enter(shard.unwrap_or(0), false, false)
            }
            Target::Several(targets) => {
                let locations = targets.iter().map(|target| self.locate(target)).collect::<Result<Vec<_>, _>>()?;
                locations[1..].iter().try_fold(locations[0], |all, one| {
                    if all.shard != one.shard {
                        return Err(apart(deployment.name(all.shard), deployment.name(one.shard)).into());
                    }
                    Ok(Location {
                        is_new: all.is_new || one.is_new,
                        is_leaving: all.is_leaving || one.is_leaving,
                        ..all
                    })
                })
            }
        }
    }

    /// The keys that a target goes with.
    pub(super) fn unit(&self, target: &Target) -> Result<Unit, Stall> {
        match unit_in(&self.deployment, target) {
            Some(unit) => Ok(unit?),
            None => Ok(Unit::Pinned(self.locate(target)?.shard)),
        }
    }

    fn locate_unit(&self, unit: Unit) -> Result<Location, Stall> {
        let (owner, passage) = self.deployment.locate(unit);
        match passage {
            None => self.enter(owner, false, false),
            Some(Passage { from, to, slot }) if lists(&self.states[to].taken, from, slot) => {
                self.enter(to, true, false)
            }
            Some(Passage { from, to, slot }) if lists(&self.states[from].held, to, slot) => Err(self.await_word_of(to)),
            Some(_)
                if matches!(unit, Unit::Id(_)) && self.deployment.migration.as_ref().is_some_and(|it| it.inherited) =>
            {
                let cause =
                    "shardwise 0.1.0 has left this id half-way between two shards; run `shardwise migrate` to finish";
                Err(Error::Placement(cause.to_owned()).into())
            }
            Some(_) => self.enter(owner, false, true),
        }
    }

    fn enter(&self, shard: usize, is_new: bool, may_leave: bool) -> Result<Location, Stall> {
        let state = &self.states[shard];
        if state.is_paused {
            let cause = format!("shard {} is changing its primary", self.deployment.name(shard));
            return Err(Stall::Wait { cause, timeout: self.shards[shard].timeout() });
        }
        Ok(Location { shard, is_new, is_leaving: state.cutting.is_some() && (may_leave || state.will_pause) })
    }

    /// Only the target's record can say who owns what is on offer to it.
    fn await_word_of(&self, target: usize) -> Stall {
        let (nodes, name) = (&self.shards[target], self.deployment.name(target));
        nodes.primary(Protocol::Resp2).err().unwrap_or_else(|| Stall::Wait {
            cause: format!("the id is being cut over to shard {name}, and that is taking long"),
            timeout: nodes.timeout(),
        })
    }

    fn require_data(&self, target: &Target, shard: usize) -> Result<(), Stall> {
        let Some(had) = &self.states[shard].had else { return Ok(()) };
        let name = self.deployment.name(shard);
        if matches!(unit_in(had, target), Some(Ok(unit)) if had.name(had.owner(unit)) == name) {
            return Ok(());
        }
        Err(Stall::Fail(Error::Placement(format!(
            "shard {name} has loaded data from epoch {}, before these keys came to it; `shardwise doctor` says what to do",
            had.epoch
        ))))
    }

    /// The link to the primary that a target is on.
    pub(super) fn route(&self, target: &Target, protocol: Protocol) -> Result<(Arc<Link>, Location), Stall> {
        let location = self.locate(target)?;
        Ok((self.shards[location.shard].primary(protocol)?, location))
    }

    /// The oldest version of Redis among the primaries, which is what callers can rely on.
    #[cfg(feature = "proxy")]
    pub fn server_version(&self) -> String {
        let versions = self.shards.iter().filter_map(|nodes| nodes.version());
        let numbers = |version: &String| Vec::from_iter(version.split('.').map(|part| part.parse::<u32>().ok()));
        versions.min_by_key(numbers).unwrap_or_else(|| "6.2.0".to_owned())
    }

    /// Stalls until no slot of this shard is in doubt.
    pub(super) fn require_no_hold(&self, shard: usize) -> Result<(), Stall> {
        self.states[shard].held.first().map_or(Ok(()), |(target, _)| Err(self.await_word_of(*target)))
    }

    /// Whether a shard may hold keys that it does not own, and that must therefore be hidden.
    pub fn may_hold_copies(&self, shard: usize) -> bool {
        self.deployment.migration.is_some() || self.states[shard].has_stale_keys
    }

    /// Whether callers may see a key that lies on this shard.
    pub fn shows(&self, shard: usize, key: &[u8]) -> bool {
        let unit = || self.deployment.unit_of(key, shard).filter(|_| self.may_hold_copies(shard));
        !is_reserved(key) && unit().is_none_or(|unit| self.holder(unit) == shard)
    }

    /// A unit's owner as far as is known. One that is on offer has not left yet.
    pub(super) fn holder(&self, unit: Unit) -> usize {
        match self.deployment.locate(unit) {
            (_, Some(Passage { from, to, slot })) if lists(&self.states[to].taken, from, slot) => to,
            (owner, _) => owner,
        }
    }

    /// The name of the shard that an id is on, as far as is known.
    pub fn home_shard(&self, home: &Home) -> Option<&str> {
        if let Home::Id(hash) = home { Some(self.deployment.name(self.holder(Unit::Id(*hash)))) } else { None }
    }

    /// Starts to connect to the shards of these homes.
    pub fn prepare<'a>(&self, homes: impl Iterator<Item = &'a Home>) {
        let mut is_started = vec![false; self.shards.len()];
        for location in homes.filter_map(|home| self.locate(&home.target()).ok()) {
            if !std::mem::replace(&mut is_started[location.shard], true) {
                _ = self.shards[location.shard].primary(Protocol::Resp2);
            }
        }
    }

    /// The shards that own anything, by name.
    pub fn owners(&self) -> Vec<Arc<str>> {
        let owns = |&shard: &usize| self.deployment.owns_anything(shard) || !self.states[shard].taken.is_empty();
        (0..self.shards.len()).filter(owns).map(|shard| self.shards[shard].name.clone()).collect()
    }

    #[cfg(feature = "proxy")]
    pub(super) fn is_up(&self, shard: &str) -> bool {
        self.deployment.position(shard).is_some_and(|shard| self.shards[shard].is_open())
    }

    /// Whether a target's primary is connected and keeping up.
    #[cfg(feature = "proxy")]
    pub fn is_responsive(&self, target: &Target) -> bool {
        self.locate(target).is_ok_and(|location| self.shards[location.shard].is_responsive())
    }

    /// The fewest replicas that follow a connected primary, among those that a target stands for.
    #[cfg(feature = "proxy")]
    pub fn least_replicas(&self, target: &Target) -> usize {
        let all = (*target == Target::Anywhere).then(|| self.owners().into_iter().map(Target::Server).collect());
        let targets: Vec<_> = all.unwrap_or_else(|| vec![target.clone()]);
        let links = targets.iter().filter_map(|target| self.route(target, Protocol::Resp2).ok());
        links.map(|(link, _)| link.replicas.load(std::sync::atomic::Ordering::Relaxed)).min().unwrap_or(0)
    }

    /// Whether no shard can be reached, and the wait for each is over.
    #[cfg(feature = "proxy")]
    pub fn is_all_down(&self, role: super::Role) -> bool {
        let is_down = |nodes: &Arc<ShardNodes>| {
            let has_replica = || matches!(nodes.replica(Protocol::Resp2, 0, &self.deployment), Ok(Some(_)));
            matches!(nodes.failure(), Some(Error::Unavailable(_))) && (role == super::Role::Write || !has_replica())
        };
        self.shards.iter().all(is_down)
    }

    /// Whether any cut-over has happened or is near.
    #[cfg(feature = "proxy")]
    pub fn is_cutting_over(&self) -> bool {
        let has_moved = self.deployment.migration.as_ref().is_some_and(|it| !it.moved.is_empty() || it.inherited);
        has_moved || self.states.iter().any(|state| !state.taken.is_empty() || !state.held.is_empty())
    }

    /// A number that grows with every cut-over.
    pub(super) fn cut_overs(&self) -> u64 {
        let members = self.deployment.shards.iter().zip(&self.states);
        members.map(|(member, state)| u64::from(member.received + state.received)).sum()
    }

    pub fn database(&self, shard: usize) -> u32 {
        self.deployment.shards[shard].place.database
    }

    /// Each shard's name, and whether its primary is connected. Asking starts the connection.
    #[cfg(feature = "proxy")]
    pub fn health(&self) -> impl Iterator<Item = (&str, bool)> {
        self.shards.iter().map(|nodes| (&*nodes.name, nodes.primary(Protocol::Resp2).is_ok()))
    }
}
