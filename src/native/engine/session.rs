//! One caller's commands: each is queued on its shard's shared connection, and the replies come back in the caller's order.

use super::link::Link;
use super::nodes::ShardNodes;
use super::scripts::Script;
use super::window::Window;
use super::writes::{Effect, Writes};
use super::{Engine, Role, SHARED_REQUEST_BYTES, Stall, Target, View};
use crate::native::net::outbox::{Outbox, SHARE_BYTES};
use crate::native::net::{Overflow, Replies, Timeout};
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
    pub effect: Effect,
    /// When it began to wait.
    pub started: Instant,
}

impl<'a> Request<'a> {
    #[inline]
    pub fn new(target: &'a Target, role: Role, bytes: &'a [u8], started: Instant) -> Self {
        let effect = Effect::None;
        Self { target, role, bytes, count: 1, unwanted: 0, scripts: &[], needs_primary: false, effect, started }
    }

    #[inline]
    pub fn on_primary(self, needs_primary: bool) -> Self {
        Self { needs_primary, ..self }
    }
}

pub(crate) struct Session {
    pub(super) engine: Arc<Engine>,
    pub protocol: Protocol,
    pub(super) overflow: Overflow,
    pub writes: Writes,
    /// Whether its requests bear any silence, unless the file states a timeout. See [`Self::give_up_on_silent_shard`].
    pub is_patient: bool,
    lanes: SmallVec<[Lane; 1]>,
    /// Where each of the replies to come will be found. The first stands apart, since most sessions have only one.
    next: Option<Run>,
    later: VecDeque<Run>,
    pub window: Window,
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
    /// Whether the session's `writes` already say that it has written here.
    has_noted_write: bool,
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
    Later(parking_lot::Mutex<BoxFuture<'static, Result<Bytes>>>),
    Ready(Result<Bytes>),
}

impl Session {
    #[inline]
    pub fn new(engine: Arc<Engine>, protocol: Protocol, overflow: Overflow) -> Self {
        let (lanes, later) = (SmallVec::new(), VecDeque::new());
        let (writes, window) = (Writes::default(), Window::default());
        Self { engine, protocol, overflow, writes, is_patient: false, lanes, next: None, later, window, turn: None }
    }

    /// How many replies have yet to be taken.
    #[inline]
    pub fn pending(&self) -> usize {
        self.window.pending()
    }

    /// Whether more may be sent before replies are taken.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.window.has_room()
    }

    /// Puts a reply in line that needs no server.
    pub fn answer(&mut self, reply: Result<Bytes>) {
        self.window.add(1, 0);
        self.push(Run::Ready(reply));
    }

    /// Puts a server's reply to a `PING` in line. Unlike other commands it does not wait behind a long script.
    #[cfg(feature = "proxy")]
    pub fn ping(&mut self, view: &View, target: &Target, command: &[u8]) -> Result<(), Stall> {
        let (link, _) = view.route(target, self.protocol)?;
        link.require_room()?;
        let pong = link.connection.exchange(Commands { bytes: command.to_vec(), count: 1 });
        let reply = async move {
            tokio::select! {
                biased;
                pong = pong => pong,
                error = link.busy_error() => Err(error),
            }
        };
        self.window.add(1, command.len());
        self.push(Run::Later(reply.boxed().into()));
        Ok(())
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
            // A replica that is silent fails its reads soon, and they are tried elsewhere.
            if !lane.is_replica {
                lane.link.require_room()?;
            }
            lane.send(request, self.is_patient)
                .map_err(|error| Stall::Wait { cause: error.to_string(), timeout: nodes.timeout() })?;
            self.window.add(wanted, request.bytes.len());
            match request.effect {
                Effect::None => {}
                Effect::Write if !std::mem::replace(&mut lane.has_noted_write, true) => {
                    self.writes.note(view, nodes, &lane.link, Effect::Write);
                }
                _ => self.writes.pipeline.reach(nodes),
            }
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
                self.push(Run::Replica { lane, retry });
            }
            Ok((lane, false)) => match self.later.back_mut().or(self.next.as_mut()) {
                Some(Run::Lane { lane: last, count }) if *last == lane => *count += wanted,
                _ => self.push(Run::Lane { lane, count: wanted }),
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
        self.require_drained(nodes)?;
        let link = replica.map_or_else(|| nodes.primary(self.protocol), Ok)?;
        let (replies, timed) = (Replies::new(self.overflow.clone()), (request.started, 0));
        let nodes = nodes.clone();
        let lane =
            Lane { nodes, link, is_replica, role, replies, pending: 0, timed, uncounted: 0, has_noted_write: false };
        let spent = self.lanes.iter().position(|old| old.pending == 0 && old.link.connection.is_closed());
        match spent {
            Some(index) => self.lanes[index] = lane,
            None => self.lanes.push(lane),
        }
        Ok(spent.unwrap_or(self.lanes.len() - 1))
    }

    /// What is still in flight on an earlier link to a shard must run before anything more is sent there.
    fn require_drained(&self, nodes: &ShardNodes) -> Result<(), Stall> {
        let is_earlier = |old: &&Lane| old.pending > 0 && !old.is_replica && old.nodes.key == nodes.key;
        let is_draining = |old: &&Lane| old.link.connection.is_closed() && !old.link.connection.has_ended();
        let draining = self.lanes.iter().filter(is_earlier).find(is_draining);
        draining.map_or(Ok(()), |old| Err(Stall::until(old.link.clone().ended_or_silent())))
    }

    /// Stalls until a command for this shard could be sent at once.
    #[cfg(feature = "proxy")]
    pub fn require_ready(&self, view: &View, shard: usize, role: Role) -> Result<(), Stall> {
        let nodes = &view.shards[shard];
        self.require_drained(nodes)?;
        let has_replica = role == Role::Read && nodes.replica(self.protocol, 0, &view.deployment)?.is_some();
        if has_replica { Ok(()) } else { nodes.primary(self.protocol)?.require_room() }
    }

    #[inline]
    fn push(&mut self, run: Run) {
        match self.next {
            None => self.next = Some(run),
            Some(_) => self.later.push_back(run),
        }
    }

    /// Fails what a silent shard owes, if that holds up other shards' replies, or a caller of several shards `has_more` to send.
    /// Otherwise the caller waits as it would for one Redis, and loses no reply to a server that wakes.
    #[cfg(feature = "proxy")]
    pub fn give_up_on_silent_shard(&mut self, has_more: bool) {
        let Some(&Run::Lane { lane, .. }) = self.next.as_ref() else { return };
        let key = self.lanes[lane].nodes.key;
        let holds_up_others = self.lanes.iter().any(|other| other.nodes.key != key && (other.pending > 0 || has_more));
        let Lane { link, replies, pending, .. } = &mut self.lanes[lane];
        if link.timeouts.command.is_some_and(|timeout| link.connection.has_been_silent_for(timeout)) && holds_up_others
        {
            let cause = format!("{} did not answer in time", link.connection.server);
            replies.give_up(Error::OutcomeUnknown(cause), *pending);
        }
    }

    #[cfg(feature = "proxy")]
    pub fn has_used_several_shards(&self) -> bool {
        self.lanes.iter().any(|lane| lane.nodes.key != self.lanes[0].nodes.key)
    }

    /// Has the next write on each shard noted again, since a `WAIT` is about to confirm those so far.
    #[cfg(feature = "proxy")]
    pub(super) fn note_writes_anew(&mut self) {
        self.lanes.iter_mut().for_each(|lane| lane.has_noted_write = false);
    }

    /// Sends a request while nothing else is pending, and gives its replies. Redis's errors are among them.
    pub async fn run(&mut self, request: Request<'_>) -> Result<Vec<Bytes>> {
        if request.bytes.len() > SHARED_REQUEST_BYTES {
            return Box::pin(self.run_alone(request, Duration::ZERO)).await;
        }
        self.engine.clone().when_ready(request.started, |view| self.send(view, request)).await?;
        let mut replies = Vec::with_capacity(self.pending());
        while self.pending() > 0 {
            replies.push(self.next().await);
        }
        replies.into_iter().collect()
    }

    /// The next reply. One must be pending.
    pub async fn next(&mut self) -> Result<Bytes> {
        std::future::poll_fn(|cx| self.poll_reply(cx, None)).await.expect("it has not been moved")
    }

    /// Moves the next reply into `out`, or else gives it. A failure is always given. One must be pending.
    #[inline]
    pub fn poll_reply(&mut self, cx: &mut Context<'_>, mut out: Option<&mut Outbox>) -> Poll<Option<Result<Bytes>>> {
        let reply = loop {
            match self.next.as_mut().expect("a reply is pending") {
                Run::Lane { lane, count } => {
                    let lane = &mut self.lanes[*lane];
                    let reply = ready!(lane.poll_reply(cx, out.as_deref_mut(), &mut self.window));
                    if let Some(Err(Error::OutcomeUnknown(_))) = reply {
                        self.writes.note_failure(&lane.nodes, &lane.link.connection);
                    }
                    *count -= 1;
                    if *count == 0 {
                        self.next = self.later.pop_front();
                    }
                    break reply;
                }
                Run::Replica { lane, retry } => {
                    let lane = &mut self.lanes[*lane];
                    let reply = ready!(lane.poll_reply(cx, None, &mut self.window)).expect("it has not been moved");
                    let needs_primary = match &reply {
                        Ok(frame) if frame.starts_with(b"-LOADING") || frame.starts_with(b"-MASTERDOWN") => Some(true),
                        Err(Error::Unavailable(_) | Error::OutcomeUnknown(_)) => Some(false),
                        _ => None,
                    };
                    self.next = Some(needs_primary.map_or(Run::Ready(reply), |needs_primary| {
                        if needs_primary {
                            lane.link.doubt_role()
                        } else {
                            lane.link.close("it failed a read")
                        }
                        let retry = retry_read(self.engine.clone(), self.protocol, (**retry).clone(), needs_primary);
                        Run::Later(retry.boxed().into())
                    }));
                }
                Run::Later(reply) => self.next = Some(Run::Ready(ready!(reply.get_mut().poll_unpin(cx)))),
                Run::Ready(reply) => {
                    let reply = std::mem::replace(reply, Ok(Bytes::new()));
                    self.next = self.later.pop_front();
                    break Some(reply);
                }
            }
        };
        self.window.remove();
        if self.window.pending() == 0 {
            self.turn = None;
        }
        Poll::Ready(match (reply, out) {
            (Some(Ok(frame)), Some(out)) => {
                out.share(frame);
                None
            }
            (reply, _) => reply,
        })
    }
}

impl Lane {
    #[inline]
    fn send(&mut self, request: Request<'_>, is_patient: bool) -> Result<()> {
        let connection = &self.link.connection;
        request.scripts.iter().try_for_each(|script| self.link.scripts.ensure(script, connection))?;
        // A replica that falls silent must leave time for the primary.
        let silence = match self.is_replica {
            true => Some(self.link.shard.settings().timeout.unwrap_or(Duration::from_secs(10)) / 2),
            false => self.nodes.timeouts.reply(is_patient),
        };
        let timeout = silence.map(|silence| Timeout { since: request.started, silence });
        connection.request(request.bytes, request.unwanted, request.count, &self.replies, timeout)?;
        let wanted = request.count - request.unwanted;
        if self.timed.1 == 0 {
            self.timed = (request.started, self.pending + wanted);
        } else if self.timed.0 == request.started {
            self.timed.1 += wanted;
        }
        (self.pending, self.uncounted) = (self.pending + wanted, self.uncounted + request.count);
        Ok(())
    }

    /// Gives the reply unless it has been copied to `out`.
    #[inline]
    fn poll_reply(
        &mut self,
        cx: &Context<'_>,
        out: Option<&mut Outbox>,
        window: &mut Window,
    ) -> Poll<Option<Result<Bytes>>> {
        let reply = match ready!(self.replies.poll_peek(cx)) {
            Ok(frame) => {
                let length = frame.len();
                window.weigh(length);
                if frame[0] == b'-' {
                    self.nodes.meters.record_errors(self.role, "REDIS", 1);
                    if frame.starts_with(b"-READONLY") && !self.is_replica {
                        self.link.doubt_role();
                    }
                }
                match out {
                    Some(out) if length < SHARE_BYTES => {
                        out.copy(frame);
                        self.replies.skip(length);
                        None
                    }
                    _ => Some(Ok(self.replies.take(length))),
                }
            }
            Err(error) => {
                let error = error.clone();
                Some(Err(self.failure(error, window)))
            }
        };
        self.pending -= 1;
        if self.timed.1 == 1 || self.pending == 0 {
            let elapsed = self.nodes.meters.record(self.role, std::mem::take(&mut self.uncounted), self.timed.0);
            window.time(elapsed);
        }
        self.timed.1 = self.timed.1.saturating_sub(1);
        Poll::Ready(reply)
    }

    #[cold]
    fn failure(&self, error: Error, window: &mut Window) -> Error {
        self.nodes.meters.record_errors(self.role, error.code(), 1);
        match error {
            // This stands for a reply that was too large, and must not open the window for more of those.
            Error::Redis(_) => window.weigh(usize::MAX),
            // To the proxy's caller it was in flight from the moment that it was queued.
            Error::Unavailable(cause) if self.link.timeouts.is_proxy => return Error::OutcomeUnknown(cause),
            _ => {}
        }
        error
    }
}

impl Link {
    async fn ended_or_silent(self: Arc<Self>) -> Result<()> {
        tokio::select! {
            _ = self.connection.ended() => Ok(()),
            () = self.connection.silent_for(self.timeouts.command) => Err(self.connection.silent_error()),
        }
    }
}

/// Asking twice is safe, since the request changes nothing.
async fn retry_read(engine: Arc<Engine>, protocol: Protocol, read: Read, needs_primary: bool) -> Result<Bytes> {
    let request = Request::new(&read.target, Role::Read, &read.bytes, read.started).on_primary(needs_primary);
    let mut session = Session::new(engine, protocol, Overflow::Keep);
    Ok(session.run(Request { scripts: &read.scripts, ..request }).await?.remove(0))
}

impl Engine {
    /// Sends commands to a target's primary, and gives their replies. Redis's errors are among them.
    pub async fn run(self: &Arc<Self>, target: &Target, protocol: Protocol, commands: &Commands) -> Result<Vec<Bytes>> {
        let request = Request::new(target, Role::Write, &commands.bytes, Instant::now());
        Session::new(self.clone(), protocol, Overflow::Keep).run(Request { count: commands.count, ..request }).await
    }

    /// Ends when the record on a target's primary has been read again, and written back if it had gone.
    pub async fn check_record(self: &Arc<Self>, target: &Target) {
        if let Ok((link, _)) = self.when_ready(Instant::now(), |view| view.route(target, Protocol::Resp2)).await {
            link.check().await;
        }
    }
}
