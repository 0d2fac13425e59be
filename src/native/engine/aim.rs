//! What a command is aimed at, given its keys and what its caller has said.

use super::{Call, View};
use crate::keys::KeyOwner;
use crate::native::commands::Keys;
use crate::native::guard::deployment::Unit;
use crate::native::keys::show_key;
use crate::native::{Error, Result};
use std::sync::Arc;

/// Where a command must run. It means the same under every view.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Target {
    /// With the keys of the ids that have this hash.
    Id(u32),
    /// With the pinned keys of the origin shard at this position.
    Pair(usize),
    /// With the pinned keys of this shard.
    Shard(Arc<str>),
    /// On this shard's own server, whatever moves.
    Server(Arc<str>),
    /// With the ids whose hash is 0, or on the first shard that is up while theirs is down. So messages all go through one
    /// server and keep their order, and they change servers only in a cut-over.
    #[cfg(feature = "proxy")]
    Channels,
    /// On any shard, since it touches no key.
    Anywhere,
    /// On the one shard that has all of these.
    Several(Vec<Target>),
}

impl Target {
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Anywhere, one) | (one, Self::Anywhere) => one,
            (one, Self::Several(others)) => others.into_iter().fold(one, Self::and),
            (Self::Several(mut all), other) => {
                // A few repeats cost less than a search through the keys of a huge command.
                if !all.iter().rev().take(8).any(|known| *known == other) {
                    all.push(other);
                }
                Self::Several(all)
            }
            (one, other) if one == other => one,
            (one, other) => Self::Several(vec![one, other]),
        }
    }
}

/// What a caller has said about where its commands belong.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Home {
    /// They are of the id with this hash.
    Id(u32),
    /// They are for the shard with this name.
    Shard(Arc<str>),
    /// They are for the origin shard at this position, as the Java router has worked out.
    #[cfg(feature = "proxy")]
    Pair(usize),
    /// Nothing: each key must name its id.
    #[cfg(feature = "proxy")]
    Unsaid,
}

impl Home {
    /// The target of a command with no key.
    pub fn target(&self) -> Target {
        match self {
            Self::Id(hash) => Target::Id(*hash),
            Self::Shard(name) => Target::Shard(name.clone()),
            #[cfg(feature = "proxy")]
            Self::Pair(pair) => Target::Pair(*pair),
            #[cfg(feature = "proxy")]
            Self::Unsaid => Target::Anywhere,
        }
    }
}

impl View {
    /// Whether a command's keys can change its target. Mostly an id says it all, and they are not even looked at.
    #[inline]
    pub fn heeds_keys(&self, home: &Home) -> bool {
        let deployment = &self.deployment;
        match *home {
            Home::Id(_) | Home::Shard(_) if deployment.migration.is_some() => true,
            Home::Id(hash) => {
                let pinned =
                    || deployment.pinned_of_pair(deployment.origin.index(hash)).map(|unit| deployment.owner(unit));
                // A shard that has loaded a backup may have the id's keys and lack its pinned ones, or the reverse.
                !deployment.rules.pinned.is_empty()
                    && (!self.is_quiet || pinned() != Some(deployment.owner(Unit::Id(hash))))
            }
            Home::Shard(_) => false,
            #[cfg(feature = "proxy")]
            _ => true,
        }
    }

    #[inline]
    pub fn aim(&self, home: &Home, call: &Call<'_>) -> Result<Target> {
        if !self.heeds_keys(home) {
            return Ok(home.target());
        }
        let mut target = Target::Anywhere;
        if call.spec.keys == Keys::FIRST && call.command.len() > 1 {
            return self.aim_key(home, call.command.argument(1));
        }
        let positions = call.key_positions();
        for key in positions.iter().map(|&position| call.command.argument(position)) {
            // Libraries pass an empty name to a script for a key that it is not to use.
            if !key.is_empty() || positions.len() == 1 || !matches!(call.spec.keys, Keys::Counted { .. }) {
                target = target.and(self.aim_key(home, key)?);
            }
        }
        Ok(if target == Target::Anywhere { home.target() } else { target })
    }

    #[inline]
    pub fn aim_key(&self, home: &Home, key: &[u8]) -> Result<Target> {
        let deployment = &self.deployment;
        let (id, is_pinned) = match deployment.key_rules().owner(key) {
            KeyOwner::Id { id, .. } => (Some(crate::hash(&id)), false),
            owner => (None, owner != KeyOwner::Unmatched),
        };
        let target = match (home, id) {
            (Home::Id(hash), None) if is_pinned => Target::Pair(deployment.origin.index(*hash)),
            (Home::Shard(_), Some(id)) if deployment.change(Unit::Id(id)).is_some() => {
                home.target().and(Target::Id(id))
            }
            #[cfg(feature = "proxy")]
            (Home::Pair(pair), Some(id)) if deployment.origin.index(id) == *pair => Target::Id(id),
            #[cfg(feature = "proxy")]
            (Home::Unsaid, Some(id)) => return Ok(Target::Id(id)),
            #[cfg(feature = "proxy")]
            (Home::Unsaid, None) if is_pinned && deployment.origin.names().len() == 1 => Target::Pair(0),
            #[cfg(feature = "proxy")]
            (Home::Unsaid, None) => return Err(unplaced(key, is_pinned)),
            _ => home.target(),
        };
        if let (Some(id), Some(_)) = (id, &deployment.migration) {
            let reached = match target {
                Target::Id(hash) => Some(Unit::Id(hash)),
                Target::Pair(pair) => deployment.pinned_of_pair(pair),
                _ => None,
            };
            if reached.is_some_and(|unit| deployment.change(unit) != deployment.change(Unit::Id(id))) {
                self.object(key);
            }
        }
        Ok(target)
    }

    /// The migration goes by the rules, and would take this key somewhere that its caller will not look.
    #[cold]
    fn object(&self, key: &[u8]) {
        self.objection.get_or_init(|| {
            let id = match self.deployment.key_rules().owner(key) {
                KeyOwner::Id { id, .. } => show_key(id.as_bytes()),
                _ => String::new(),
            };
            format!(
                "the rules give the key {} to the id {id}, but its caller reaches it through another id",
                show_key(key)
            )
        });
    }
}

#[cfg(feature = "proxy")]
#[cold]
fn unplaced(key: &[u8], is_pinned: bool) -> Error {
    let (shown, rule) = (show_key(key), crate::native::keys::guess_rule(key));
    Error::Refused(if is_pinned {
        format!(
            "the key {shown} is pinned, so it has no id to go by; send SHARDWISE ID <id> first, or use a port of --pairs"
        )
    } else {
        format!(
            "no rule places the key {shown}; add one such as {rule:?} to \"keys\" and run `shardwise migrate`, or send \
             SHARDWISE ID <id> first"
        )
    })
}

pub(super) fn apart(one: &str, other: &str) -> Error {
    Error::Refused(format!(
        "the keys are on shards {one} and {other}, since they are of different ids or some are pinned; send them in \
         separate commands or transactions"
    ))
}
