//! Which keys a request touches during a migration, and whether it may.

use super::Move;
use crate::keys::KeyOwner;
use crate::native::commands::{self, Class, arguments, classify, has_word};
use crate::native::net::{Deadline, Request};
use crate::native::{Error, Result};
use redis::Cmd;

/// Commands that name no key and touch none.
const HARMLESS: [&str; 8] = ["PING", "ECHO", "TIME", "INFO", "PUBLISH", "SPUBLISH", "WAIT", "WAITAOF"];

impl Move<'_> {
    /// The keys that may be moving, or `None` if the migration does not concern this request.
    pub(super) async fn checked_keys<'r>(
        self,
        request: Request<'r>,
        deadline: Deadline,
    ) -> Result<Option<Vec<&'r [u8]>>> {
        let link = self.any_link(deadline).await?;
        let is_retiring = self.target.shard().index() >= self.routing.deployment.topology.shards().len();
        if self.target.is_settled() && !is_retiring {
            return Ok(None);
        }
        let mut keys = Vec::new();
        for command in request.commands() {
            let refuse = |cause: &str| Error::Refused(format!("{} {cause}", commands::name(command)));
            if matches!(request, Request::Pipeline(_)) && classify(command)? == Class::Cursor && self.hash.is_some() {
                return Err(refuse("cannot keep its cursor in a pipeline while the id is moving; send it by itself"));
            }
            if follows_patterns(command) {
                return Err(refuse("with BY or GET reads keys that it does not name, which a migration cannot follow"));
            }
            if HARMLESS.iter().any(|name| has_word(command, 0, name)) {
                continue;
            }
            let positions = self.routing.commands.key_positions(&link.connection, command).await?;
            if positions.is_empty() && self.hash.is_some() {
                return Err(refuse(
                    "names no key, so it cannot follow an id that is moving; a script must declare its keys",
                ));
            }
            if positions.is_empty()
                && (is_script(command) || self.routing.commands.spec(&link.connection, command).await?.is_write)
            {
                return Err(refuse("could change keys that are moving; wait until the migration has finished"));
            }
            let arguments: Vec<_> = arguments(command).collect();
            for key in positions.into_iter().map(|position| arguments[position]) {
                self.check_owner(key)
                    .map_err(|cause| refuse(&format!("names the key \"{}\", which {cause}", key.escape_ascii())))?;
                keys.push(key);
            }
        }
        Ok((self.hash.is_some() || is_retiring && !keys.is_empty()).then_some(keys))
    }

    /// A key that no rule gives to this id may be shared with ids that stay, so it must not be taken from them.
    pub(super) fn require_rules(self, keys: &[&[u8]]) -> Result<()> {
        let rules = self.routing.deployment.topology.rules();
        keys.iter().find(|key| rules.owner(key) == KeyOwner::Unmatched).map_or(Ok(()), |key| {
            let key = key.escape_ascii();
            Err(Error::Refused(format!(
                "the key \"{key}\" matches no rule, so it cannot move with its id; add one to \"keys\""
            )))
        })
    }

    /// The migrator moves keys by the rules, so a key that they give to someone else would be lost from view.
    fn check_owner(self, key: &[u8]) -> Result<(), String> {
        let topology = &self.routing.deployment.topology;
        match (self.hash, topology.rules().owner(key)) {
            (Some(hash), KeyOwner::Id { id, rule }) if crate::hash(&id) != hash => Err(format!(
                "the rule {:?} gives to another id, {id:?}; correct \"keys\" in the topology",
                topology.rules().keys()[rule].as_str()
            )),
            (Some(_), KeyOwner::Pinned(_)) => {
                Err("is pinned and does not move with this id; use shard(name)".to_owned())
            }
            (None, KeyOwner::Id { id, .. }) if topology.route(&id).leaving.is_some() => {
                Err(format!("is moving with the id {id:?}; use write(id)"))
            }
            _ => Ok(()),
        }
    }
}

fn is_script(command: &Cmd) -> bool {
    ["EVAL", "EVALSHA", "FCALL"].iter().any(|name| has_word(command, 0, name))
}

fn follows_patterns(command: &Cmd) -> bool {
    (has_word(command, 0, "SORT") || has_word(command, 0, "SORT_RO"))
        && arguments(command).skip(2).any(|word| word.contains(&b'*'))
}
