//! A client's part in a migration: finding where a moving id's keys are, and running its request there.
//!
//! Until the source's record says `moving`, a request runs on the source, in a transaction that watches the record.
//! From then on its keys are first handed to the target, and it runs there.

pub(super) mod cursor;
mod keys;

use super::link::Link;
use super::pool::{Lease, Pool};
use super::routing::{Needs, Routing};
use super::shard::{ShardNodes, send_to_primary};
use crate::native::commands::has_word;
use crate::native::guard::store;
use crate::native::handoff::{End, KEYS_PER_HANDOFF, hand_off};
use crate::native::net::{Deadline, Request, parse};
use crate::native::{Error, Phase, Result};
use redis::{Cmd, Pipeline, Value};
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
        let mut rejected = vec![None; request.commands().count()];
        loop {
            match self.prepare(deadline, self.place(|link| &link.for_moves, deadline)).await? {
                Place::Source(lease) => {
                    if let Some(reply) = run_watched(lease, request, &mut rejected, deadline).await? {
                        return Ok((reply, Side::Source));
                    }
                }
                Place::Leaving(source) => {
                    let presence = match needs.only_reads {
                        true => read_if_present(&source, request, &keys, deadline).await?,
                        false => Presence::Some,
                    };
                    match presence {
                        Presence::All(reply) => return Ok((reply, Side::Source)),
                        Presence::Some => self.prepare(deadline, self.bring(&source, &keys, deadline)).await?,
                        Presence::None => {}
                    }
                    break;
                }
                Place::Arrived => break,
            }
        }
        on_target(self.prepare(deadline, self.target_link(deadline)).await?).await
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
        let target_phase = self.target.primary.optional_link(deadline).await.map(|link| link.phase());
        let source = self.any_link(deadline).await?;
        let mut phase = source.phase();
        while phase < Phase::Moving {
            let lease = source.lease(pool(&source), deadline).await?;
            let watch = redis::pipe().add_command(store::watch_command()).add_command(store::head_command()).clone();
            let (_, head): (Value, Vec<u8>) = lease.connection.query_all(&watch).await?;
            match source.guard.phase(&lease.connection, &head).await? {
                Some(Phase::Waiting | Phase::Fenced) if target_phase >= Some(Phase::Moving) => {
                    return Err(Error::Placement(format!(
                        "the placement record on {} has gone back in time, so the server has lost writes; run `shardwise migrate`",
                        source.connection.server
                    )));
                }
                Some(Phase::Waiting | Phase::Fenced | Phase::Committed) => return Ok(Place::Source(lease)),
                _ => lease.unwatch().await,
            }
            phase = source.check().await?;
        }
        match (self.hash, phase) {
            (None, _) => Err(Error::Refused(format!(
                "the keys of shard {} are moving to another shard",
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

    /// On success, none of the keys is on the source.
    async fn bring(self, source: &Link, keys: &[&[u8]], deadline: Deadline) -> Result<()> {
        if keys.is_empty() || source.connection.query::<usize>(&Cmd::exists(keys)).await? == 0 {
            return Ok(());
        }
        let target = self.target_link(deadline).await?;
        let (from, to) = (source.lease(&source.for_moves, deadline), target.lease(&target.for_moves, deadline));
        // In one order for everybody, or moves in opposite directions could each hold what the other waits for.
        let (from, to) = if self.source.shard().index() < self.target.shard().index() {
            (from.await?, to.await?)
        } else {
            let to = to.await?;
            (from.await?, to)
        };
        for keys in keys.chunks(KEYS_PER_HANDOFF) {
            let source_end = End { connection: &from.connection, guard: &source.guard };
            let target_end = End { connection: &to.connection, guard: &target.guard };
            match hand_off(source_end, target_end, keys).await {
                Err(Error::Placement(_)) => {
                    // Checking writes a lost record again, if the peers can vouch for it.
                    futures_util::try_join!(source.check(), target.check())?;
                    hand_off(source_end, target_end, keys).await?
                }
                result => result?,
            };
        }
        from.release();
        to.release();
        Ok(())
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

/// Runs a request as a transaction, and gives its reply as if it were none. `None` means that nothing ran, so it must be
/// tried again.
///
/// A command that Redis will not even queue aborts a transaction, but spoils nothing else in a pipeline. So its error is
/// kept in `rejected`, and the next try leaves it out.
async fn run_watched(
    lease: Lease,
    request: Request<'_>,
    rejected: &mut [Option<Value>],
    deadline: Deadline,
) -> Result<Option<Value>> {
    let mut transaction = Pipeline::new();
    for (command, _) in request.commands().zip(&*rejected).filter(|(_, error)| error.is_none()) {
        transaction.add_command(command.clone());
    }
    let result = lease.connection.send(Request::Pipeline(transaction.atomic()), deadline).await;
    if matches!(result, Ok(_) | Err(Error::Redis(_))) {
        lease.release();
    }
    match result {
        Ok(Value::Nil) => Ok(None),
        Ok(Value::Array(replies)) if !request.is_transaction() => {
            let mut replies = replies.into_iter();
            let mut merged = rejected.iter_mut().filter_map(|error| error.take().or_else(|| replies.next()));
            Ok(if let Request::Command(_) = request { merged.next() } else { Some(Value::Array(merged.collect())) })
        }
        Err(Error::Redis(aborted)) if !request.is_transaction() => {
            let mut sent: Vec<_> = rejected.iter_mut().filter(|error| error.is_none()).collect();
            for (position, error) in aborted.clone().into_server_errors().as_deref().unwrap_or_default() {
                **sent.get_mut(*position).ok_or_else(|| Error::Redis(aborted.clone()))? =
                    Some(Value::ServerError(error.clone()));
            }
            Ok(None)
        }
        result => result.map(Some),
    }
}

enum Presence {
    /// Every key is on the source, which gave this reply.
    All(Value),
    /// Some may be.
    Some,
    None,
}

/// A key that is still on the source has not been written on the target, so it can be read without moving it. That keeps
/// reads quick for big keys, and served when the target is full.
async fn read_if_present(source: &Link, request: Request<'_>, keys: &[&[u8]], deadline: Deadline) -> Result<Presence> {
    if keys.is_empty() {
        return Ok(Presence::None);
    }
    // The keys are frozen, so even a transaction's reads need no MULTI.
    let mut pipeline = Pipeline::new();
    request.commands().for_each(|command| _ = pipeline.add_command(command.clone()));
    pipeline.exists(keys);
    let replies = source.send(Request::Pipeline(&pipeline), deadline).await.map_err(Error::before_sending)?;
    let mut replies = replies.into_sequence().unwrap_or_default();
    Ok(match parse::<usize>(replies.pop().unwrap_or_default())? {
        0 => Presence::None,
        present if present < keys.len() => Presence::Some,
        _ if matches!(request, Request::Command(_)) => Presence::All(replies.pop().unwrap_or_default()),
        _ => Presence::All(Value::Array(replies)),
    })
}
