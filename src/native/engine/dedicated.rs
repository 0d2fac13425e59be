//! Connections that one caller has to itself: for `WATCH`, for commands that block, and for huge ones.

use super::link::Link;
use super::nodes::ShardNodes;
use super::ticket::ticket;
use super::{Engine, Request, Stall, Target};
use crate::native::net::{Connection, Overflow, Replies};
use crate::native::resp::Protocol;
use crate::native::resp::write::{self, Commands};
use crate::native::{Error, Result};
use bytes::Bytes;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::OwnedSemaphorePermit;

/// A longer request might pass a server's `proto-max-bulk-len`, and have it close a connection that others share.
pub(crate) const SHARED_REQUEST_BYTES: usize = 1024 * 1024;

/// Redis ends a block up to a tenth of a second late, and more if its `hz` is low.
const BLOCK_SLACK: Duration = Duration::from_secs(1);

/// Dropping it closes the connection, which ends whatever it watched or waited for.
pub(super) struct Dedicated {
    engine: Arc<Engine>,
    nodes: Arc<ShardNodes>,
    link: Arc<Link>,
    connection: Arc<Connection>,
    _permit: OwnedSemaphorePermit,
}

/// Lets a cut-over wait for a request.
struct InFlight<'a>(&'a Link, u64);

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.in_flight.lock().remove(&self.1);
    }
}

impl Link {
    /// Takes one of the shard's `pool_size` places.
    pub(super) async fn permit(&self, started: Instant) -> Result<OwnedSemaphorePermit> {
        let settings = self.shard.settings();
        let left = settings.timeout.map_or(Duration::MAX, |timeout| timeout.saturating_sub(started.elapsed()));
        let permit = tokio::time::timeout(left, self.permits.clone().acquire_owned()).await.ok().and_then(Result::ok);
        permit.ok_or_else(|| {
            let (size, server) = (settings.pool_size, &self.connection.server);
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
            let route = |view: &Arc<super::View>| {
                view.route(target, protocol).map(|(link, location)| (link, view.shards[location.shard].clone()))
            };
            let (link, nodes) = self.when_ready(started, route).await?;
            let permit = link.permit(started).await?;
            let idle = std::iter::from_fn(|| link.idle.lock().pop()).find(|connection| !connection.is_closed());
            let connection = match idle {
                Some(connection) => connection,
                None => match link.open_dedicated(&self.network, protocol).await {
                    Err(_)
                        if link.connection.is_closed() && nodes.timeout().is_none_or(|it| started.elapsed() < it) =>
                    {
                        continue;
                    }
                    opened => opened?,
                },
            };
            return Ok(Dedicated { engine: self.clone(), nodes, link, connection, _permit: permit });
        }
    }

    /// Runs a request on a connection of its own, where it may block for this long.
    pub async fn run_alone(
        self: &Arc<Self>,
        request: Request<'_>,
        protocol: Protocol,
        blocks_for: Duration,
        overflow: &Overflow,
    ) -> Result<Vec<Bytes>> {
        loop {
            let dedicated = self.reserve(request.target, protocol, request.started).await?;
            let replies = dedicated.send(request, blocks_for, false, overflow).await?;
            dedicated.release();
            if let Some(replies) = replies {
                return Ok(replies);
            }
        }
    }
}

impl Dedicated {
    /// Gives `None`, with nothing sent, if the target is no longer on this connection's server. It does the same for a
    /// target that is about to leave, if the request `must_stay` for long.
    pub async fn send(
        &self,
        request: Request<'_>,
        blocks_for: Duration,
        must_stay: bool,
        overflow: &Overflow,
    ) -> Result<Option<Vec<Bytes>>> {
        let mut replies = Replies::new(overflow.clone());
        let extra = if blocks_for.is_zero() { blocks_for } else { blocks_for.saturating_add(BLOCK_SLACK) };
        let deadline =
            self.nodes.timeout().and_then(|timeout| request.started.checked_add(timeout.saturating_add(extra)));
        let send = |view: &Arc<super::View>| -> Result<_, Stall> {
            let location = view.locate(request.target)?;
            let is_here = Arc::ptr_eq(&view.shards[location.shard], &self.nodes) && !self.link.connection.is_closed();
            if !is_here || must_stay && location.is_leaving {
                return Ok(None);
            }
            let in_flight = InFlight(&self.link, ticket());
            self.link.in_flight.lock().insert(in_flight.1, request.target.clone());
            let sent = request.scripts.iter().try_for_each(|script| script.load_on(&self.connection));
            let sent = sent.and(self.connection.send_skipping(
                request.bytes,
                request.unwanted,
                request.count,
                &replies,
                deadline,
            ));
            Ok(sent.ok().map(|()| in_flight))
        };
        let Some(_in_flight) = self.engine.when_ready(request.started, send).await? else { return Ok(None) };
        let mut frames = Vec::new();
        for _ in request.unwanted..request.count {
            frames.push(replies.next().await);
        }
        self.nodes.meters.record(request.role, request.count, request.started);
        match frames.iter().find_map(|frame| Error::from_frame(frame)) {
            Some(error) => {
                self.nodes.meters.record_errors(request.role, error.code(), request.count);
                self.connection.close("a request on it failed");
                Err(error)
            }
            None => Ok(Some(frames)),
        }
    }

    /// Gives the connection back for others to use. Nothing may be watched or in flight on it.
    pub fn release(self) {
        const KEPT_IDLE: usize = 1024;
        let mut idle = self.link.idle.lock();
        if !self.connection.is_closed() && idle.len() < KEPT_IDLE {
            idle.push(self.connection.clone());
        }
    }
}

/// The connection that a caller holds from `WATCH` to `EXEC`.
pub(crate) struct Watch {
    dedicated: Dedicated,
    target: Target,
    /// Whether a key could not be watched, since its id had left. Then the transaction must abort.
    is_broken: bool,
}

impl Engine {
    /// Sends a `WATCH`, which starts a watch or adds to it, and gives the reply.
    pub async fn watch(
        self: &Arc<Self>,
        watch: &mut Option<Box<Watch>>,
        request: Request<'_>,
        protocol: Protocol,
    ) -> Result<Bytes> {
        loop {
            let is_first = watch.is_none();
            let current = match watch {
                Some(current) => current,
                None => {
                    let dedicated = self.reserve(request.target, protocol, request.started).await?;
                    watch.insert(Box::new(Watch { dedicated, target: Target::Anywhere, is_broken: false }))
                }
            };
            let target = current.target.clone().and(request.target.clone());
            let sent = current
                .dedicated
                .send(Request { target: &target, ..request }, Duration::ZERO, false, &Overflow::Keep)
                .await;
            match sent {
                Ok(Some(mut replies)) => {
                    current.target = target;
                    return Ok(replies.remove(0));
                }
                Ok(None) if is_first => *watch = None,
                Ok(None) => {
                    current.is_broken = true;
                    return Ok(Bytes::from_static(write::OK));
                }
                Err(error) => {
                    watch.take_if(|_| is_first);
                    return Err(error.before_sending());
                }
            }
        }
    }
}

impl Watch {
    /// Sends a transaction. It aborts, as for a changed key, if the watch has been lost to a cut-over or a reconnect.
    pub async fn commit(self, request: Request<'_>, overflow: &Overflow) -> Result<Vec<Bytes>> {
        let (target, protocol) = (self.target.clone().and(request.target.clone()), self.dedicated.link.protocol);
        let replies = match self.is_broken {
            true => None,
            false => {
                self.dedicated.send(Request { target: &target, ..request }, Duration::ZERO, false, overflow).await?
            }
        };
        match replies {
            Some(_) => self.dedicated.release(),
            None => self.end(),
        }
        Ok(replies.unwrap_or_else(|| vec![Bytes::from_static(write::null_array(protocol))]))
    }

    pub fn end(self) {
        if self.dedicated.connection.send(&Commands::of(&[b"UNWATCH"]).bytes, 1, None, None).is_ok() {
            self.dedicated.release();
        }
    }

    #[cfg(feature = "proxy")]
    pub fn protocol(&self) -> Protocol {
        self.dedicated.link.protocol
    }
}
