//! Which keyspace events are passed on. One counts only if a caller has caused it, on the shard that owned its key then.
//! The others tell of a migration's copies and its trim.

use super::link::Link;
use super::{Engine, Request, Role, Session, Target, View};
use crate::native::guard::deployment::Unit;
use crate::native::guard::record::{OPENING_MARK, is_reserved};
use crate::native::net::Overflow;
use crate::native::resp::Protocol;
use crate::native::resp::write::Commands;
use std::sync::Arc;
use std::time::Instant;

/// Who has caused the events that a server is sending, by the last mark of a migrator that came before them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Author {
    /// There has been no mark, perhaps because one of the two users may not use that channel.
    Unknown,
    Migrator,
    Caller,
}

impl Author {
    pub fn after(mark: &[u8]) -> Self {
        if mark == OPENING_MARK { Self::Migrator } else { Self::Caller }
    }
}

pub(super) struct KeyspaceEvent<'a> {
    database: u32,
    key: &'a [u8],
    name: &'a [u8],
}

impl<'a> KeyspaceEvent<'a> {
    /// `None` for any other message.
    pub fn parse(channel: &'a [u8], payload: &'a [u8]) -> Option<Self> {
        let (kind, rest) = split(channel.strip_prefix(b"__")?, b"@")?;
        let (database, rest) = split(rest, b"__:")?;
        let (key, name) = match kind {
            b"keyspace" => (rest, payload),
            b"keyevent" => (payload, rest),
            b"subkeyspace" => (rest, split(payload, b"|")?.0),
            b"subkeyspaceitem" => (split(rest, b"\n")?.0, payload),
            b"subkeyspaceevent" => split(rest, b"|").map(|(name, key)| (key, name))?,
            b"subkeyevent" => {
                let (length, key) = split(payload, b":")?;
                (key.get(..str::from_utf8(length).ok()?.parse().ok()?)?, rest)
            }
            _ => return None,
        };
        Some(Self { database: str::from_utf8(database).ok()?.parse().ok()?, key, name })
    }

    /// It has come from the server of `link`, and no earlier than the view `since`.
    pub async fn counts(&self, engine: &Arc<Engine>, link: &Link, since: &View, author: Author) -> bool {
        if is_reserved(self.key) || author == Author::Migrator && self.name != b"expired" {
            return false;
        }
        let Some(mut view) = engine.view() else { return true };
        let Some(Unit::Id(hash)) = view.deployment.unit_of(self.key, 0) else { return true };
        if !(0..view.shards.len()).any(|shard| view.database(shard) == self.database) {
            return true;
        }
        let is_from_owner = |view: &View| {
            let owner = view.holder(Unit::Id(hash));
            view.database(owner) == self.database
                && view.shards[owner].primary(Protocol::Resp2).is_ok_and(|other| link.is_to_same_server(&other))
        };
        let (target, now) = (Target::Id(hash), Instant::now());
        if self.name == b"expired" && (view.deployment.migration.is_some() || since.deployment.migration.is_some()) {
            // The owner may not notice for minutes, and after a cut-over nobody would hear it. A look makes it notice.
            let look = Commands::of(&[b"EXISTS", self.key]);
            let mut session = Session::new(engine.clone(), Protocol::Resp2, Overflow::Keep);
            let tell_owner = |view: &Arc<View>| match is_from_owner(view) {
                true => Ok(true),
                false => session.send(view, Request::new(&target, Role::Write, &look.bytes, now)).map(|_| false),
            };
            return is_from_owner(since) || engine.when_ready(now, tell_owner).await.unwrap_or(false);
        }
        if author == Author::Caller && is_from_owner(since) {
            return true;
        }
        // During a hold, only its outcome shows whose event this is. A `del` may even be from the trim that follows it.
        if view.locate(&target).is_err() && (self.name == b"del" || !is_from_owner(&view)) {
            view = engine.when_ready(now, |view| view.locate(&target).map(|_| view.clone())).await.unwrap_or(view);
        }
        is_from_owner(&view)
    }
}

fn split<'a>(bytes: &'a [u8], separator: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    memchr::memmem::find(bytes, separator).map(|at| (&bytes[..at], &bytes[at + separator.len()..]))
}
