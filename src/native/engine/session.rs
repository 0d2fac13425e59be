//! One caller's commands: each is queued on its shard's shared connection, and the replies come back in the caller's order.

use super::link::Link;
use super::nodes::ShardNodes;
use super::scripts::Script;
use super::{Engine, Role, Stall, Target, View};
use crate::native::net::outbox::{Outbox, SHARE_BYTES};
use crate::native::net::{DROPPED, Overflow, Replies};
use crate::native::resp::Protocol;
use crate::native::resp::write::Commands;
use crate::native::{Error, Result};
use bytes::Bytes;
use futures_util::future::{BoxFuture, FutureExt};
use smallvec::SmallVec;
use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

/// A caller may have replies of about this size in all on their way, judging by those that it has had.
const WINDOW_BYTES: usize = 4 * 1024 * 1024;
const FIRST_GUESS_BYTES: usize = 32 * 1024;
const WINDOW_REPLIES: std::ops::Range<usize> = 2..2048;

/// Commands that must run on one shard, with nothing in between.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub target: &'a Target,
    /// With `Read`, a single command may go to a replica.
    pub role: Role,
    pub bytes: &'a [u8],
    pub count: usize,
    /// How many of the first replies nobody wants, as those to `MULTI` and to what it queues.
    pub unwanted: usize,
    pub scripts: &'a [Arc<Script>],
    /// Whether it must go to the primary even if it only reads.
    pub needs_primary: bool,
    /// When its deadline began.
    pub started: Instant,
}

impl<'a> Request<'a> {
    #[inline]
    pub fn new(target: &'a Target, role: Role, bytes: &'a [u8], started: Instant) -> Self {
        Self { target, role, bytes, count: 1, unwanted: 0, scripts: &[], needs_primary: false, started }
    }

    #[inline]
    pub fn on_primary(self, needs_primary: bool) -> Self {
        Self { needs_primary, ..self }
    }
}

pub(crate) struct Session {
    engine: Arc<Engine>,
    pub protocol: Protocol,
    overflow: Overflow,
    lanes: SmallVec<[Lane; 1]>,
    /// Where each of the replies to come will be found. The first stands apart, since most sessions have only one.
    next: Option<Run>,
    later: VecDeque<Run>,
    pending: usize,
    typical_bytes: usize,
    /// Which replica its reads go to until it is next idle.
    turn: Option<usize>,
}

/// The caller's share of one link.
struct Lane {
    nodes: Arc<ShardNodes>,
    link: Arc<Link>,
    is_replica: bool,
    role: Role,
    replies: Replies,
    pending: usize,
    /// The commands that are being timed: when they started, and how many replies they still lack.
    timed: (Instant, usize),
    uncounted: usize,
}

#[derive(Clone)]
struct Read {
    target: Target,
    bytes: Vec<u8>,
    scripts: Vec<Arc<Script>>,
    started: Instant,
}

enum Run {
    Lane {
        lane: usize,
        count: usize,
    },
    /// A read from a replica, with what it takes to try the primary.
    Replica {
        lane: usize,
        retry: Box<Read>,
    },
    /// The lock is never taken. It lets a session be shared between threads.
    Retry(parking_lot::Mutex<BoxFuture<'static, Bytes>>),
    Ready(Bytes),
}

impl Session {
    #[inline]
    pub fn new(engine: Arc<Engine>, protocol: Protocol, overflow: Overflow) -> Self {
        let (lanes, later) = (SmallVec::new(), VecDeque::new());
        Self {
            engine,
            protocol,
            overflow,
            lanes,
            next: None,
            later,
            pending: 0,
            typical_bytes: FIRST_GUESS_BYTES,
            turn: None,
        }
    }

    /// How many replies have yet to be taken.
    #[inline]
    pub fn pending(&self) -> usize {
        self.pending
    }

    /// Whether more may be sent before replies are taken, without their filling memory.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.pending < WINDOW_REPLIES.start
            || self.pending < WINDOW_REPLIES.end && self.pending * self.typical_bytes < WINDOW_BYTES
    }

    /// Puts a reply in line that needs no server.
    pub fn answer(&mut self, frame: Bytes) {
        self.push(Run::Ready(frame), 1);
    }

    /// Queues a request under a view that [`Engine::with_view`] has lent, and gives its shard's position.
    #[inline]
    pub fn send(&mut self, view: &View, request: Request<'_>) -> Result<usize, Stall> {
        let location = view.locate(request.target)?;
        let nodes = &view.shards[location.shard];
        let may_use_replica =
            request.role == Role::Read && request.count == 1 && !request.needs_primary && !location.is_new;
        let wanted = request.count - request.unwanted;
        let sent = self.lane(view, nodes, &request, may_use_replica).and_then(|index| {
            let lane = &mut self.lanes[index];
            lane.send(request).map_err(|error| Stall::Wait { cause: error.to_string(), timeout: nodes.timeout() })?;
            Ok((index, lane.is_replica))
        });
        match sent {
            Ok((lane, true)) => {
                let retry = Box::new(Read {
                    target: request.target.clone(),
                    bytes: request.bytes.to_vec(),
                    scripts: request.scripts.to_vec(),
                    started: request.started,
                });
                self.push(Run::Replica { lane, retry }, 1);
            }
            Ok((lane, false)) => match self.later.back_mut().or(self.next.as_mut()) {
                Some(Run::Lane { lane: last, count }) if *last == lane => {
                    *count += wanted;
                    self.pending += wanted;
                }
                _ => self.push(Run::Lane { lane, count: wanted }, wanted),
            },
            Err(stall) => {
                if let Stall::Fail(error) = &stall {
                    nodes.meters.record(request.role, request.count, request.started);
                    nodes.meters.record_errors(request.role, error.code(), request.count);
                }
                return Err(stall);
            }
        }
        Ok(location.shard)
    }

    #[inline]
    fn lane(
        &mut self,
        view: &View,
        nodes: &Arc<ShardNodes>,
        request: &Request<'_>,
        may_use_replica: bool,
    ) -> Result<usize, Stall> {
        let role = request.role;
        let replica = match may_use_replica {
            true => {
                nodes.replica(self.protocol, *self.turn.get_or_insert_with(|| nodes.next_turn()), &view.deployment)?
            }
            false => None,
        };
        let is_wanted = |lane: &Lane| {
            lane.role == role
                && match &replica {
                    Some(link) => Arc::ptr_eq(&lane.link, link),
                    None => {
                        Arc::ptr_eq(&lane.nodes, nodes)
                            && !lane.is_replica
                            && lane.link.protocol == self.protocol
                            && !lane.link.connection.is_closed()
                    }
                }
        };
        if let Some(index) = self.lanes.iter().position(is_wanted) {
            return Ok(index);
        }
        let is_replica = replica.is_some();
        let link = replica.map_or_else(|| nodes.primary(self.protocol), Ok)?;
        let (replies, timed) = (Replies::new(self.overflow.clone()), (request.started, 0));
        let lane = Lane { nodes: nodes.clone(), link, is_replica, role, replies, pending: 0, timed, uncounted: 0 };
        let spent = self.lanes.iter().position(|old| old.pending == 0 && old.link.connection.is_closed());
        match spent {
            Some(index) => self.lanes[index] = lane,
            None => self.lanes.push(lane),
        }
        Ok(spent.unwrap_or(self.lanes.len() - 1))
    }

    #[inline]
    fn push(&mut self, run: Run, replies: usize) {
        self.pending += replies;
        match self.next {
            None => self.next = Some(run),
            Some(_) => self.later.push_back(run),
        }
    }

    /// The shards whose primaries it has sent to.
    #[cfg(feature = "proxy")]
    pub fn used_shards(&self) -> Vec<Arc<str>> {
        let mut names =
            Vec::from_iter(self.lanes.iter().filter(|lane| !lane.is_replica).map(|lane| lane.nodes.name.clone()));
        names.sort();
        names.dedup();
        names
    }

    /// The next reply. One must be pending.
    pub async fn next(&mut self) -> Bytes {
        std::future::poll_fn(|cx| self.poll_reply(cx, None)).await.unwrap_or_default()
    }

    /// Moves the next reply into `out`, or else gives it. One must be pending.
    #[inline]
    pub fn poll_reply(&mut self, cx: &mut Context<'_>, mut out: Option<&mut Outbox>) -> Poll<Option<Bytes>> {
        let (frame, length) = loop {
            match self.next.as_mut().expect("a reply is pending") {
                Run::Lane { lane, count } => {
                    let taken = ready!(self.lanes[*lane].poll_reply(cx, out.as_deref_mut()));
                    *count -= 1;
                    if *count == 0 {
                        self.next = self.later.pop_front();
                    }
                    break taken;
                }
                Run::Replica { lane, retry } => {
                    let lane = &mut self.lanes[*lane];
                    let frame = ready!(lane.poll_reply(cx, None)).0.unwrap_or_default();
                    self.next = Some(if lacks_data(&frame) {
                        lane.link.close("it failed a read");
                        Run::Retry(retry_read(self.engine.clone(), self.protocol, (**retry).clone()).boxed().into())
                    } else {
                        Run::Ready(frame)
                    });
                }
                Run::Retry(retry) => self.next = Some(Run::Ready(ready!(retry.get_mut().poll_unpin(cx)))),
                Run::Ready(frame) => {
                    let frame = std::mem::take(frame);
                    self.next = self.later.pop_front();
                    let length = frame.len();
                    break (Some(frame), length);
                }
            }
        };
        self.pending -= 1;
        self.typical_bytes = length.max(self.typical_bytes - self.typical_bytes / 16);
        if self.pending == 0 {
            self.turn = None;
        }
        let Some(out) = out else { return Poll::Ready(frame) };
        frame.into_iter().for_each(|frame| out.share(frame));
        Poll::Ready(None)
    }
}

impl Lane {
    #[inline]
    fn send(&mut self, request: Request<'_>) -> Result<()> {
        let connection = &self.link.connection;
        request.scripts.iter().try_for_each(|script| self.link.scripts.ensure(script, connection))?;
        // A replica that falls silent must leave time for the primary.
        let timeout = match self.nodes.timeout() {
            timeout if self.is_replica => Some(timeout.unwrap_or(Duration::from_secs(10)) / 2),
            timeout => timeout,
        };
        let deadline = timeout.map(|timeout| request.started + timeout);
        connection.send_skipping(request.bytes, request.unwanted, request.count, &self.replies, deadline)?;
        let wanted = request.count - request.unwanted;
        if self.timed.1 == 0 {
            self.timed = (request.started, self.pending + wanted);
        } else if self.timed.0 == request.started {
            self.timed.1 += wanted;
        }
        (self.pending, self.uncounted) = (self.pending + wanted, self.uncounted + request.count);
        Ok(())
    }

    /// Gives the frame unless it has been copied to `out`, and what it weighs in the window.
    #[inline]
    fn poll_reply(&mut self, cx: &Context<'_>, out: Option<&mut Outbox>) -> Poll<(Option<Bytes>, usize)> {
        let frame = ready!(self.replies.poll_peek(cx));
        let length = frame.len();
        let mut weight = length;
        if frame[0] == b'-' {
            // This error stands for a large reply, and must not open the window for more of those.
            weight = if frame == DROPPED { WINDOW_BYTES } else { length };
            self.nodes.meters.record_errors(
                self.role,
                Error::from_frame(frame).map_or("REDIS", |error| error.code()),
                1,
            );
            if frame.starts_with(b"-READONLY") && !self.is_replica {
                self.link.finish();
            }
        }
        let frame = match out {
            Some(out) if length < SHARE_BYTES => {
                out.copy(frame);
                self.replies.skip(length);
                None
            }
            _ => Some(self.replies.take(length)),
        };
        self.pending -= 1;
        if self.timed.1 == 1 || self.pending == 0 {
            self.nodes.meters.record(self.role, std::mem::take(&mut self.uncounted), self.timed.0);
        }
        self.timed.1 = self.timed.1.saturating_sub(1);
        Poll::Ready((frame, weight))
    }
}

/// Whether a replica's reply says nothing about the data.
fn lacks_data(frame: &[u8]) -> bool {
    let is_lost = matches!(Error::from_frame(frame), Some(Error::Unavailable(_) | Error::OutcomeUnknown(_)));
    is_lost || frame.starts_with(b"-LOADING") || frame.starts_with(b"-MASTERDOWN")
}

/// Asking twice is safe, since the request changes nothing. The replica that failed is no longer chosen.
async fn retry_read(engine: Arc<Engine>, protocol: Protocol, Read { target, bytes, scripts, started }: Read) -> Bytes {
    let request = Request { scripts: &scripts, ..Request::new(&target, Role::Read, &bytes, started) };
    let mut session = Session::new(engine.clone(), protocol, Overflow::Keep);
    match engine.when_ready(started, |view| session.send(view, request)).await {
        Ok(_) => session.next().await,
        Err(error) => error.to_frame(),
    }
}

impl Engine {
    /// Sends commands to a target's primary, and gives their replies. Redis's errors are among them.
    pub async fn run(self: &Arc<Self>, target: &Target, protocol: Protocol, commands: &Commands) -> Result<Vec<Bytes>> {
        let request = Request::new(target, Role::Write, &commands.bytes, Instant::now());
        self.run_request(Request { count: commands.count, ..request }, protocol).await
    }

    pub async fn run_request(self: &Arc<Self>, request: Request<'_>, protocol: Protocol) -> Result<Vec<Bytes>> {
        let mut session = Session::new(self.clone(), protocol, Overflow::Keep);
        self.when_ready(request.started, |view| session.send(view, request)).await?;
        let mut frames = Vec::with_capacity(session.pending());
        while session.pending() > 0 {
            let frame = session.next().await;
            Error::from_frame(&frame).map_or(Ok(()), Err)?;
            frames.push(frame);
        }
        Ok(frames)
    }

    /// Ends when the record on a target's primary has been read again, and written back if it had gone.
    pub async fn check_record(self: &Arc<Self>, target: &Target) {
        if let Ok((link, _)) = self.when_ready(Instant::now(), |view| view.route(target, Protocol::Resp2)).await {
            link.check().await;
        }
    }
}
