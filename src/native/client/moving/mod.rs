//! A client's part in a migration: finding where a moving id's keys are, and running its request there.
//!
//! Until the source's record says `moving`, a request runs on the source, in a transaction that watches the record.
//! From then on its keys are first handed to the target, and it runs there.

mod bring;
pub(super) mod cursor;
mod keys;
mod source;

pub(super) use bring::Turns;

use super::link::Link;
use super::permissions::FOR_WAITING;
use super::pool::{Lease, Pool};
use super::routing::{Needs, Routing};
use super::shard::{ShardNodes, send_to_primary};
use crate::native::commands::has_word;
use crate::native::guard::store;
use crate::native::net::{Deadline, Request};
use crate::native::{Error, Phase, Result};
use redis::{Cmd, Value};
use source::{read_then_ask, run_watched};
use std::sync::Arc;

/// The two ends between which a request's keys may be.
#[derive(Clone, Copy)]
pub(super) struct Move<'a> {
    routing: &'a Routing,
    /// `None` for a request to a shard by name, which is then both ends.
    hash: Option<u32>,
    pub source: &'a Arc<ShardNodes>,
    pub target: &'a Arc<ShardNodes>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Source,
    Target,
}

/// Where a request may run just now.
enum Place {
    /// On this connection to the source, in a transaction. It is watching the record.
    Source(Lease),
    /// On the target, once its keys have left this source.
    Leaving(Arc<Link>),
    /// On the target.
    Arrived,
}

impl<'a> Move<'a> {
    pub fn of_id(routing: &'a Routing, hash: u32, source: &'a Arc<ShardNodes>, target: &'a Arc<ShardNodes>) -> Self {
        Self { routing, hash: Some(hash), source, target }
    }

    pub fn on_shard(routing: &'a Routing, shard: &'a Arc<ShardNodes>) -> Self {
        Self { routing, hash: None, source: shard, target: shard }
    }

    pub async fn run(self, request: Request<'_>, needs: Needs, deadline: Deadline) -> Result<(Value, Side)> {
        let on_target =
            async |link: Arc<Link>| Ok((send_to_primary(&link, request, needs.blocks, deadline).await?, Side::Target));
        if let Request::Command(command) = request
            && has_word(command, 1, "LOAD")
            && (has_word(command, 0, "SCRIPT") || has_word(command, 0, "FUNCTION"))
            && self.hash.is_some()
        {
            return Ok((self.run_on_both(request, deadline).await?, Side::Target));
        }
        let keys = self.prepare(deadline, self.checked_keys(request, deadline)).await?;
        let Some(keys) = keys else { return on_target(self.target.primary.link(deadline).await?).await };
        if needs.only_reads
            && let Some(reply) = self.prepare(deadline, self.read_while_waiting(request, deadline)).await?
        {
            return Ok((reply, Side::Source));
        }
        let mut replies = vec![None; request.commands().count()];
        loop {
            match self.prepare(deadline, self.place(|link| &link.for_moves, deadline)).await? {
                Place::Source(lease) => {
                    if let Some(reply) = run_watched(lease, request, &mut replies, deadline).await? {
                        return Ok((reply, Side::Source));
                    }
                }
                // A key that is still on the source has not been written on the target, so it can be read where it is.
                // That keeps reads quick for big keys, and served when the target is full.
                Place::Leaving(source) if needs.only_reads && !keys.is_empty() => {
                    match read_then_ask::<usize>(&source, request, Cmd::exists(&keys), deadline).await? {
                        (reply, present) if present == keys.len() => return Ok((reply, Side::Source)),
                        (_, 0) => break,
                        _ => break self.prepare(deadline, self.bring(&source, &keys, deadline)).await?,
                    }
                }
                Place::Leaving(source) => break self.prepare(deadline, self.bring(&source, &keys, deadline)).await?,
                Place::Arrived => break,
            }
        }
        on_target(self.prepare(deadline, self.target_link(deadline)).await?).await
    }

    /// A read needs no watch: it was current if the record, read just after it, does not yet say `moving`.
    async fn read_while_waiting(self, request: Request<'_>, deadline: Deadline) -> Result<Option<Value>> {
        let (source, target_phase) = self.source_and_target_phase(deadline).await?;
        if source.phase() >= Phase::Moving {
            return Ok(None);
        }
        let (reply, head): (_, Vec<u8>) = read_then_ask(&source, request, store::head_command(), deadline).await?;
        Ok(is_waiting(&source, &head, target_phase).await?.then_some(reply))
    }

    /// The target is looked at first, so a source that is behind it has lost writes, and is not merely seen earlier.
    async fn source_and_target_phase(self, deadline: Deadline) -> Result<(Arc<Link>, Option<Phase>)> {
        let target_phase = self.target.primary.optional_link(deadline).await.map(|link| link.phase());
        Ok((self.any_link(deadline).await?, target_phase))
    }

    /// A dedicated connection on which to watch the request's keys, and whether it leads to the source.
    pub async fn lease_for_watch(self, request: Request<'_>, deadline: Deadline) -> Result<(Lease, bool)> {
        let lease = async {
            let link = match self.checked_keys(request, deadline).await? {
                None => self.target.primary.link(deadline).await?,
                Some(keys) => {
                    match self.place(|link| &link.dedicated, deadline).await? {
                        Place::Source(lease) => return Ok((lease, true)),
                        Place::Leaving(source) => self.bring(&source, &keys, deadline).await?,
                        Place::Arrived => {}
                    }
                    self.target_link(deadline).await?
                }
            };
            Ok((link.lease(&link.dedicated, deadline).await?, false))
        };
        self.prepare(deadline, lease).await
    }

    /// Makes a further request safe to send on the connection that [`lease_for_watch`](Self::lease_for_watch) gave.
    pub async fn prepare_watched(self, request: Request<'_>, is_on_source: bool, deadline: Deadline) -> Result<()> {
        let prepare = async {
            let Some(keys) = self.checked_keys(request, deadline).await?.filter(|_| !is_on_source) else {
                return Ok(());
            };
            match self.place(|link| &link.for_moves, deadline).await? {
                Place::Leaving(source) => self.bring(&source, &keys, deadline).await,
                Place::Arrived => Ok(()),
                Place::Source(_) => {
                    Err(Error::Refused("WATCH every key of this transaction in one command".to_owned()))
                }
            }
        };
        self.prepare(deadline, prepare).await
    }

    /// The source, unless the migration is over, after which it may be gone for good.
    pub async fn any_link(self, deadline: Deadline) -> Result<Arc<Link>> {
        if !self.target.is_settled() {
            let source = self.source.primary.link(deadline.halved()).await;
            if source.is_ok() || !self.has_settled(deadline).await {
                return source;
            }
        }
        self.target.primary.link(deadline).await
    }

    async fn has_settled(self, deadline: Deadline) -> bool {
        let Ok(target) = self.target.primary.link(deadline).await else { return false };
        target.check().await.is_ok_and(|phase| phase == Phase::Settled)
    }

    /// Runs a step that comes before the caller's own request, whose failure therefore leaves no doubt.
    async fn prepare<T>(self, deadline: Deadline, step: impl Future<Output = Result<T>>) -> Result<T> {
        let result = if deadline.has_passed() { None } else { deadline.limit(step).await };
        let late = || {
            let (source, target) = (self.source.shard().name(), self.target.shard().name());
            Err(Error::Unavailable(format!("timed out finding keys that move from shard {source} to shard {target}")))
        };
        result.unwrap_or_else(late).map_err(Error::before_sending)
    }

    async fn place(self, pool: fn(&Link) -> &Pool, deadline: Deadline) -> Result<Place> {
        let (source, target_phase) = self.source_and_target_phase(deadline).await?;
        let mut phase = source.phase();
        while phase < Phase::Moving {
            if let Some(command) = source.lacks.get().filter(|command| FOR_WAITING.contains(command)) {
                return Err(Error::Config(format!(
                    "a moving id needs {command}, which the user may not run on {}",
                    source.connection.server
                )));
            }
            let lease = source.lease(pool(&source), deadline).await?;
            let watch = redis::pipe().add_command(store::watch_command()).add_command(store::head_command()).clone();
            let (_, head): (Value, Vec<u8>) = lease.connection.query_all(&watch).await?;
            if is_waiting(&source, &head, target_phase).await? {
                return Ok(Place::Source(lease));
            }
            lease.unwatch().await;
            phase = source.check().await?;
        }
        match (self.hash, phase) {
            (None, _) => Err(Error::Refused(format!(
                "shard {} is being retired, and its keys go to other shards",
                self.source.shard().name()
            ))),
            (_, Phase::Moving) => Ok(Place::Leaving(source)),
            _ => Ok(Place::Arrived),
        }
    }

    /// The target, which must be the server that the migration committed to.
    async fn target_link(self, deadline: Deadline) -> Result<Arc<Link>> {
        let link = self.target.primary.link(deadline).await?;
        if link.phase() < Phase::Committed && link.check().await? < Phase::Committed {
            let server = &link.connection.server;
            return Err(Error::Placement(format!(
                "{server} is not the server that the migration moves keys to; check its address"
            )));
        }
        Ok(link)
    }

    /// Loads a script wherever the call that follows may run.
    async fn run_on_both(self, request: Request<'_>, deadline: Deadline) -> Result<Value> {
        let source = self.any_link(deadline).await?;
        let reply = source.send(request, deadline).await?;
        if let Some(target) =
            self.target.primary.optional_link(deadline).await.filter(|target| !Arc::ptr_eq(target, &source))
        {
            target.send(request, deadline).await?;
        }
        Ok(reply)
    }
}

/// Whether the source may still serve the ids that leave it, given the head of its record.
async fn is_waiting(source: &Link, head: &[u8], target_phase: Option<Phase>) -> Result<bool> {
    match source.guard.phase(&source.connection, head).await? {
        Some(Phase::Waiting | Phase::Fenced) if target_phase >= Some(Phase::Moving) => Err(Error::Placement(format!(
            "the placement record on {} has gone back in time, so the server has lost writes; run `shardwise migrate`",
            source.connection.server
        ))),
        // A record that was missing at that moment proves nothing, whatever has been written since.
        phase => Ok(!head.is_empty() && phase.is_some_and(|phase| phase < Phase::Moving)),
    }
}
