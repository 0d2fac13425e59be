//! Connections that one caller has to itself: for `WATCH`, for commands that block, and for huge ones.

use super::link::Link;
use super::nodes::ShardNodes;
use super::ticket::ticket;
use super::{Engine, Request, Session, Stall, Target, View};
use crate::native::net::{Connection, Overflow, Replies, Timeout};
use crate::native::resp::Protocol;
use crate::native::{Error, Result};
use bytes::Bytes;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::OwnedSemaphorePermit;

/// A longer request might pass a server's `proto-max-bulk-len`, and have it close a connection that others share.
pub(crate) const SHARED_REQUEST_BYTES: usize = 1024 * 1024;

/// Redis ends a block up to a tenth of a second late, and more if its `hz` is low.
pub(super) const BLOCK_SLACK: Duration = Duration::from_secs(1);
const REOPEN_INTERVAL: Duration = Duration::from_millis(100);

/// Dropping it closes the connection, which ends whatever it watched or waited for.
pub(super) struct Dedicated {
    pub engine: Arc<Engine>,
    pub nodes: Arc<ShardNodes>,
    pub link: Arc<Link>,
    pub connection: Arc<Connection>,
    _permit: OwnedSemaphorePermit,
}

/// A request that has been sent. A cut-over waits until this is dropped.
pub(super) struct InFlight {
    link: Arc<Link>,
    ticket: u64,
    pub replies: Replies,
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.link.in_flight.lock().remove(&self.ticket);
    }
}

/// Where a target is, as seen from a dedicated connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Presence {
    Here,
    /// Here, but a cut-over or a change of primary is near.
    Leaving,
    Elsewhere,
}

impl Link {
    /// Takes one of the shard's `pool_size` places.
    pub(super) async fn permit(&self, started: Instant) -> Result<OwnedSemaphorePermit> {
        let left = self.timeouts.command.map_or(Duration::MAX, |timeout| timeout.saturating_sub(started.elapsed()));
        let permit = tokio::time::timeout(left, self.permits.clone().acquire_owned()).await.ok().and_then(Result::ok);
        permit.ok_or_else(|| {
            let (size, server) = (self.shard.settings().pool_size, &self.connection.server);
            Error::Unavailable(format!("all {size} dedicated connections to {server} are in use; raise \"pool_size\""))
        })
    }
}

impl Engine {
    /// A connection to the primary that a target is on now.
    pub(super) async fn reserve(
        self: &Arc<Self>,
        target: &Target,
        protocol: Protocol,
        started: Instant,
    ) -> Result<Dedicated> {
        loop {
            let route = |view: &Arc<View>| {
                let (link, location) = view.route(target, protocol)?;
                link.require_room().map(|()| (link, view.shards[location.shard].clone()))
            };
            let (link, nodes) = self.when_ready(started, route).await?;
            let permit = link.permit(started).await?;
            let opened = match link.take_idle() {
                Some(connection) => Ok(connection),
                None => tokio::select! {
                    opened = link.open_dedicated(&self.network) => opened,
                    error = link.connection.closed() => Err(error),
                },
            };
            match opened {
                Ok(connection) => {
                    return Ok(Dedicated { engine: self.clone(), nodes, link, connection, _permit: permit });
                }
                Err(Error::Unavailable(_)) if started.elapsed() < link.timeouts.connect() => {
                    _ = tokio::time::timeout(REOPEN_INTERVAL, link.connection.closed()).await;
                }
                Err(error) => return Err(error),
            }
        }
    }
}

impl Session {
    /// Runs a request on a connection of its own, where it may block for this long.
    pub async fn run_alone(&mut self, request: Request<'_>, blocks_for: Duration) -> Result<Vec<Bytes>> {
        loop {
            let dedicated = self.engine.reserve(request.target, self.protocol, request.started).await?;
            let replies = dedicated.run(self, request, blocks_for).await?;
            dedicated.release();
            if let Some(replies) = replies {
                return Ok(replies);
            }
        }
    }
}

impl Dedicated {
    pub fn presence(&self, view: &View, target: &Target) -> Result<Presence, Stall> {
        let location = view.locate(target)?;
        let is_here = Arc::ptr_eq(&view.shards[location.shard], &self.nodes) && !self.link.connection.is_closed();
        Ok(match is_here {
            true if location.is_leaving => Presence::Leaving,
            true => Presence::Here,
            false => Presence::Elsewhere,
        })
    }

    /// Sends a request under a view that the engine has lent. `None` if the connection has closed.
    pub fn send(&self, request: Request<'_>, timeout: Option<Timeout>, overflow: &Overflow) -> Option<InFlight> {
        let sent = InFlight { link: self.link.clone(), ticket: ticket(), replies: Replies::new(overflow.clone()) };
        self.link.in_flight.lock().insert(sent.ticket, request.target.clone());
        request.scripts.iter().try_for_each(|script| script.load_on(&self.connection)).ok()?;
        self.connection.request(request.bytes, request.unwanted, request.count, &sent.replies, timeout).ok()?;
        Some(sent)
    }

    /// Gives `None`, with nothing sent, if the target is no longer on this connection's server.
    pub async fn run(
        &self,
        session: &mut Session,
        request: Request<'_>,
        blocks_for: Duration,
    ) -> Result<Option<Vec<Bytes>>> {
        let extra = if blocks_for.is_zero() { blocks_for } else { blocks_for.saturating_add(BLOCK_SLACK) };
        let silence = self.link.timeouts.reply(session.is_patient).map(|timeout| timeout.saturating_add(extra));
        let timeout = silence.map(|silence| Timeout { since: request.started, silence });
        let send = |view: &Arc<View>| {
            let is_here = self.presence(view, request.target)? != Presence::Elsewhere;
            let sent = is_here.then(|| self.send(request, timeout, &session.overflow)).flatten();
            Ok(sent.inspect(|_| session.writes.note(view, &self.nodes, &self.link, request.effect)))
        };
        let Some(mut sent) = self.engine.when_ready(request.started, send).await? else { return Ok(None) };
        let mut frames = Vec::new();
        for _ in request.unwanted..request.count {
            frames.push(sent.replies.next().await);
        }
        let frames = frames.into_iter().collect::<Result<Vec<_>>>();
        self.record(request, frames.as_ref().err());
        if let Err(Error::OutcomeUnknown(_)) = frames {
            session.writes.note_failure(&self.nodes, &self.connection);
            self.link.abandon(&self.connection);
        }
        frames.map(Some)
    }

    pub fn record(&self, request: Request<'_>, error: Option<&Error>) {
        self.nodes.meters.record(request.role, request.count, request.started);
        error.inspect(|error| self.nodes.meters.record_errors(request.role, error.code(), request.count));
    }

    /// Gives the connection back for others to use. Nothing may be watched or in flight on it.
    pub fn release(self) {
        self.link.keep_idle(self.connection);
    }
}
