//! Blocking commands, sent in short slices.
//!
//! A command that stayed blocked on one server would miss a push after a cut-over or a failover, and could not tell a
//! quiet list from a dead link. A slice that ends empty has changed nothing, so the next is not a second try.

use super::{Engine, Request, Role, Target};
use crate::native::commands::blocking;
use crate::native::net::Overflow;
use crate::native::resp::write::{self, Commands};
use crate::native::resp::{Command, Item, OwnedCommand, Protocol, Reader};
use crate::native::{Error, Result};
use bytes::Bytes;
use std::sync::Arc;
use std::time::{Duration, Instant};

const SLICE: Duration = Duration::from_secs(1);
/// While its id is about to be cut over, a command is tried this often without blocking.
const POLL_INTERVAL: Duration = Duration::from_millis(10);
const OUTAGE_INTERVAL: Duration = Duration::from_millis(100);
/// A worker that polls a queue outlives a lost connection, but often not an error reply. So it gets a late answer.
const OUTAGE_WAIT: Duration = Duration::from_secs(60);

impl Engine {
    /// Between two slices, where nothing can be lost, it gives up with `None` if it `should_stop`.
    pub async fn block(
        self: &Arc<Self>,
        target: &Target,
        role: Role,
        protocol: Protocol,
        command: Command<'_>,
        overflow: &Overflow,
        should_stop: impl Fn() -> bool,
    ) -> Result<Option<Bytes>> {
        // Redis takes a few timeouts that are no number here, such as 0x10, and must not block a shared connection on one.
        let Some(timeout) = blocking::timeout(command) else {
            return self.run_without_blocking(target, protocol, command).await.map(Some);
        };
        let (started, command) = (Instant::now(), self.pin_stream_ends(target, command).await?);
        while !should_stop() {
            let slice = timeout.saturating_sub(started.elapsed()).min(SLICE);
            let is_over = || started.elapsed() >= timeout;
            match self.run_slice(target, role, protocol, command.borrow(), slice, overflow).await {
                // A primary that becomes a replica unblocks its callers.
                Ok(frame) if Reader(&frame).item() != Item::Nil && !frame.starts_with(b"-UNBLOCKED") => {
                    return Ok(Some(frame));
                }
                Ok(_) if is_over() => return Ok(Some(Bytes::from_static(write::null_array(protocol)))),
                Ok(_) => {}
                Err(Error::Unavailable(_) | Error::OutcomeUnknown(_))
                    if self.options.serves_connections && started.elapsed() < timeout.max(OUTAGE_WAIT) =>
                {
                    tokio::time::sleep(OUTAGE_INTERVAL).await;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    async fn run_slice(
        self: &Arc<Self>,
        target: &Target,
        role: Role,
        protocol: Protocol,
        command: Command<'_>,
        slice: Duration,
        overflow: &Overflow,
    ) -> Result<Bytes> {
        let (started, command) = (Instant::now(), blocking::with_timeout(command, slice));
        let dedicated = self.reserve(target, protocol, started).await?;
        let request = Request::new(target, role, command.borrow().bytes, started);
        let replies = dedicated.send(request, slice.max(POLL_INTERVAL), true, overflow).await?;
        dedicated.release();
        if let Some(mut replies) = replies {
            return Ok(replies.remove(0));
        }
        let reply = self.run_without_blocking(target, protocol, command.borrow()).await?;
        if Reader(&reply).item() == Item::Nil {
            tokio::time::sleep(POLL_INTERVAL.min(slice)).await;
        }
        Ok(reply)
    }

    /// In a transaction a blocking command returns at once.
    async fn run_without_blocking(
        self: &Arc<Self>,
        target: &Target,
        protocol: Protocol,
        command: Command<'_>,
    ) -> Result<Bytes> {
        let mut transaction = Commands::default();
        transaction.add_packed(write::MULTI).add_packed(command.bytes).add_packed(write::EXEC);
        let mut replies = self.run(target, protocol, &transaction).await?;
        let reply = replies[2].strip_prefix(b"*1\r\n").map(|inner| replies[2].slice_ref(inner));
        Ok(reply.unwrap_or_else(|| replies.remove(1)))
    }

    /// Replaces each `$` of an `XREAD` with the stream's last id, or entries added between two slices would be skipped.
    async fn pin_stream_ends(self: &Arc<Self>, target: &Target, command: Command<'_>) -> Result<OwnedCommand> {
        let mut last_ids = Vec::new();
        for (key, position) in blocking::streams_read_from_end(command) {
            let last = Commands::of(&[b"XREVRANGE", key, b"+", b"-", b"COUNT", b"1"]);
            let frames = self.run(target, Protocol::Resp2, &last).await.map_err(Error::before_sending)?;
            let mut reader = Reader(&frames[0]);
            let has_entry = reader.count() == 1 && reader.count() == 2;
            last_ids.push((position, if has_entry { reader.text() } else { b"0-0" }.to_vec()));
        }
        Ok(command.replacing(&last_ids))
    }
}
