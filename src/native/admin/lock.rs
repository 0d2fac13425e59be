//! Transactions that run only while this command has the lock.
//!
//! An operator's command puts a token of its own on every primary, and all that it writes watches that token. So a write
//! from a command that was paused or killed does nothing once another has started.

use crate::native::guard::record::{CLOSING_MARK, FENCE_KEY, HEAD_BYTES, MARK_CHANNEL, OPENING_MARK};
use crate::native::net::{Connection, parse};
use crate::native::resp::write::{self, Commands};
use crate::native::resp::{Item, Reader};
use crate::native::{Error, Result};

/// The start of a transaction, to which commands are added.
pub(crate) fn transaction() -> Commands {
    let mut commands = Commands::default();
    commands.add_packed(write::MULTI);
    commands
}

pub(crate) struct LockedConnection {
    pub connection: std::sync::Arc<Connection>,
    token: String,
    /// Whether the token is watched, and was seen to be ours after that.
    is_armed: bool,
    /// Whether its user may publish the marks that tell its keyspace events from callers'.
    may_mark: bool,
}

pub(crate) async fn may_mark(server: &Connection) -> Result<bool> {
    Ok(!server.exchange(Commands::of(&[b"PUBLISH", MARK_CHANNEL, CLOSING_MARK])).await?.starts_with(b"-"))
}

fn add_marks(transaction: &mut Commands) {
    let opening = Commands::of(&[b"PUBLISH", MARK_CHANNEL, OPENING_MARK]);
    transaction.bytes.splice(write::MULTI.len()..write::MULTI.len(), opening.bytes);
    transaction.count += opening.count;
    transaction.add(&[b"PUBLISH", MARK_CHANNEL, CLOSING_MARK]);
}

impl LockedConnection {
    pub fn new(connection: std::sync::Arc<Connection>, token: &str, may_mark: bool) -> Self {
        Self { connection, token: token.to_owned(), is_armed: false, may_mark }
    }

    /// Runs a [`transaction`], and fails with the first error among its replies.
    pub async fn run(&mut self, commands: Commands) -> Result<()> {
        self.try_run(commands).await?.then_some(()).ok_or_else(|| self.displaced())
    }

    /// Makes the next transaction depend on these keys too, and gives the first bytes of each.
    pub async fn watch(&mut self, keys: &[&[u8]]) -> Result<Vec<Vec<u8>>> {
        self.arm().await?;
        self.is_armed = false;
        let (mut watch, last) = (Commands::default(), (HEAD_BYTES - 1).to_string());
        watch.add_with(&[b"WATCH"], keys.iter().copied());
        keys.iter().for_each(|key| _ = watch.add(&[b"GETRANGE", key, b"0", last.as_bytes()]));
        let frames = self.connection.exchange(watch).await?;
        let mut replies = Reader(&frames);
        parse::<()>(replies.frame())?;
        keys.iter().map(|_| parse(replies.frame())).collect()
    }

    /// Runs a [`transaction`] straight after [`watch`](Self::watch). Returns whether it committed.
    pub async fn run_watched(&mut self, commands: Commands) -> Result<bool> {
        self.is_armed = true;
        self.try_run(commands).await
    }

    async fn try_run(&mut self, mut commands: Commands) -> Result<bool> {
        self.arm().await?;
        self.is_armed = false;
        if self.may_mark {
            add_marks(&mut commands);
        }
        let queued = commands.count;
        // Watching again in the same round trip spares the next transaction one.
        commands.add_packed(write::EXEC).add(&[b"WATCH", FENCE_KEY]).add(&[b"GET", FENCE_KEY]);
        let frames = self.connection.exchange(commands).await?;
        let mut replies = Reader(&frames);
        let require_no_error = |frame: &[u8]| if frame.starts_with(b"-") { parse::<()>(frame) } else { Ok(()) };
        (0..queued).try_for_each(|_| require_no_error(replies.frame()))?;
        let executed = replies.frame();
        require_no_error(executed)?;
        replies.frame();
        self.is_armed = replies.item() == Item::Bulk(self.token.as_bytes());
        let mut results = Reader(executed);
        let Item::Sequence(count) = results.item() else { return Ok(false) };
        (0..count).try_for_each(|_| require_no_error(results.frame())).map(|()| true)
    }

    /// Fails if another command has taken the lock.
    pub async fn arm(&mut self) -> Result<()> {
        if !self.is_armed {
            let mut watch = Commands::of(&[b"UNWATCH"]);
            watch.add(&[b"WATCH", FENCE_KEY]).add(&[b"GET", FENCE_KEY]);
            let frames = self.connection.exchange(watch).await?;
            let mut replies = Reader(&frames);
            (0..2).try_for_each(|_| parse::<()>(replies.frame()))?;
            self.is_armed = replies.item() == Item::Bulk(self.token.as_bytes());
        }
        self.is_armed.then_some(()).ok_or_else(|| self.displaced())
    }

    fn displaced(&self) -> Error {
        Error::Unavailable(format!("{} no longer has this command's token", self.connection.server))
    }
}
