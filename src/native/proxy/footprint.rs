//! Which keys may be used together: in one command, one watch or one transaction.

use super::caller::Caller;
use crate::keys::KeyOwner;
use crate::native::engine::{Call, Home, Stall, Target, View};
use crate::native::keys::show_key;
use crate::native::{Error, Result};

/// Where the commands so far must run.
#[derive(Clone)]
pub(super) struct Footprint {
    pub target: Target,
    /// For naming in a refusal.
    first_key: Vec<u8>,
}

impl Default for Footprint {
    fn default() -> Self {
        Self { target: Target::Anywhere, first_key: Vec::new() }
    }
}

impl Caller {
    /// Adds a command's target to a footprint, if they may go together.
    pub fn extend(&self, view: &View, footprint: &mut Footprint, target: Target, call: &Call<'_>) -> Result<()> {
        if footprint.target == Target::Anywhere {
            let first_key = call.key_positions().first().map(|&position| call.command.argument(position));
            *footprint = Footprint { target, first_key: first_key.unwrap_or_default().to_vec() };
            return Ok(());
        }
        let target = footprint.target.clone().and(target);
        if matches!(target, Target::Several(_)) && target != footprint.target {
            self.require_together(view, &target, call, &footprint.first_key)?;
        }
        footprint.target = target;
        Ok(())
    }

    /// Ids that share a shard today may not tomorrow, and growth must not break a program. A caller that has said where its
    /// commands belong needs them only on one shard.
    pub fn require_together(&self, view: &View, target: &Target, call: &Call<'_>, earlier_key: &[u8]) -> Result<()> {
        let needs_one_id = self.home == Home::Unsaid;
        if !needs_one_id && !matches!(view.locate(target), Err(Stall::Fail(Error::Refused(_)))) {
            return Ok(());
        }
        let place = |key: &[u8]| {
            let target = view.aim_key(&self.home, key).ok()?;
            if needs_one_id { Some(Ok(target)) } else { Some(Err(view.locate(&target).ok()?.shard)) }
        };
        let keys = call.key_positions().into_iter().map(|position| call.command.argument(position));
        let mut keys = [earlier_key].into_iter().chain(keys).filter(|key| !key.is_empty());
        let one = keys.next().unwrap_or_default();
        let other = keys.find(|key| place(key) != place(one)).unwrap_or(one);
        let [one, other] = [one, other].map(|key| match view.deployment.key_rules().owner(key) {
            KeyOwner::Id { id, .. } => format!("{} (id {})", show_key(key), show_key(id.as_bytes())),
            _ => format!("{} (no id)", show_key(key)),
        });
        let cause = match needs_one_id {
            true => "are of more than one id, which growth could put on different shards; use keys of one id",
            false => "are on different shards, since they are of different ids or one is pinned; use keys of one shard",
        };
        Err(Error::coded("CROSSSLOT", &format!("the keys {one} and {other} {cause}, or send a command for each")))
    }
}
