//! One caller of the proxy: what it has said about itself, and what is done with each of its commands.

use super::footprint::Footprint;
use super::mailbox::{Mailbox, Recipient};
use super::merge::Merge;
use super::pubsub::add_receivers;
use super::queued::Transaction;
use super::refusals;
use super::shared::Shared;
use super::subscriptions::Subscriptions;
use super::tracking::Tracking;
use crate::native::commands::{Class, Keys};
use crate::native::engine::{
    Call, Effect, Engine, Home, Request, Role, SHARED_REQUEST_BYTES, Session, Stall, Target, View, Watch,
};
use crate::native::guard::record::is_reserved;
use crate::native::net::outbox::Outbox;
use crate::native::net::{Allowance, Overflow};
use crate::native::resp::{Command, OwnedCommand, Protocol, write};
use crate::native::{Error, Result};
use bytes::Bytes;
use std::collections::VecDeque;
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, ready};
use std::time::Instant;
use tokio_util::sync::CancellationToken;

/// What a caller may do, and where its reads go.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Full,
    /// Reads only, from replicas.
    Replicas,
    /// Reads only, from primaries.
    Reads,
}

/// What must happen before the next command.
pub(super) enum Next {
    Nothing,
    /// This one has not been started, and is to be tried again.
    Stall(Stall),
    /// The same, once all before it have been answered.
    AwaitReplies,
    /// The same, once the connection has passed the barrier.
    Barrier,
    /// This one is for [`Caller::run_slowly`], once all before it have been answered.
    Slow,
    /// The connection ends with this reply.
    Close(&'static [u8]),
}

/// What must be done with a reply of the session before the caller gets it.
pub(super) enum Deferred {
    Merge(Merge),
    /// Adds this many to the count that `PUBLISH` gives.
    Receivers(usize),
    /// Waits until the servers have confirmed it.
    Subscription,
}

pub(super) struct Caller {
    pub engine: Arc<Engine>,
    pub shared: Arc<Shared>,
    pub session: Session,
    pub allowance: Arc<Allowance>,
    pub access: Access,
    /// What its port says, and what it has said since.
    pub first_home: Home,
    pub home: Home,
    pub is_admitted: bool,
    pub name: Vec<u8>,
    pub id: u64,
    pub transaction: Option<Box<Transaction>>,
    pub watch: Option<Box<Watch>>,
    pub watched: Footprint,
    /// False over HTTP, where nothing outlasts a request.
    pub has_connection: bool,
    /// On a read port: where it could send writes.
    pub write_port: Option<SocketAddr>,
    /// From the first time that it could be sent anything but replies.
    pub mailbox: Option<Mailbox>,
    pub tracking: Option<Box<Tracking>>,
    pub subscriptions: Option<Box<Subscriptions>>,
    /// The last change of any subscription that came before the command in hand, if that is known.
    pub subscription_serial: Option<u64>,
    /// In order, each with the position of its reply among all of the session's.
    pub deferred: VecDeque<(u64, Deferred)>,
    /// The positions of the replies that `CLIENT REPLY` has turned off.
    pub muted: VecDeque<Range<u64>>,
    /// How many replies have been taken from the session.
    pub taken: u64,
    pub until_sample: u32,
}

impl Caller {
    /// For one request over HTTP, whose token has been checked.
    pub fn new(
        engine: Arc<Engine>,
        shared: Arc<Shared>,
        home: Home,
        access: Access,
        allowance: Arc<Allowance>,
    ) -> Self {
        // Two proxies may share a port, and an id from one must mean nothing to the other. It fits in a JavaScript number.
        static NEXT_ID: LazyLock<AtomicU64> = LazyLock::new(|| AtomicU64::new(fastrand::u64(1..1 << 52)));
        Self {
            session: Session::new(engine.clone(), Protocol::Resp2, Overflow::Refuse(allowance.clone())),
            is_admitted: true,
            engine,
            shared,
            allowance,
            access,
            first_home: home.clone(),
            home,
            name: Vec::new(),
            id: NEXT_ID.fetch_add(1, Relaxed),
            transaction: None,
            watch: None,
            watched: Footprint::default(),
            has_connection: false,
            write_port: None,
            mailbox: None,
            tracking: None,
            subscriptions: None,
            subscription_serial: None,
            deferred: VecDeque::new(),
            muted: VecDeque::new(),
            taken: 0,
            until_sample: super::hot::next_gap(),
        }
    }

    /// For a connection in the Redis protocol.
    pub fn connected(
        engine: Arc<Engine>,
        shared: Arc<Shared>,
        home: Home,
        access: Access,
        allowance: Arc<Allowance>,
        write_port: Option<SocketAddr>,
    ) -> Self {
        let mut caller = Self::new(engine, shared, home, access, allowance);
        caller.is_admitted = caller.shared.options.password.is_none();
        (caller.has_connection, caller.write_port) = (true, write_port);
        caller
    }

    #[inline]
    pub fn protocol(&self) -> Protocol {
        self.session.protocol
    }

    #[inline]
    pub fn role(&self) -> Role {
        if self.access == Access::Replicas { Role::Read } else { Role::Write }
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.session.has_room()
    }

    #[inline]
    pub fn has_replies(&self) -> bool {
        self.session.pending() > 0
    }

    /// Whether closing its connection now would cut nothing short.
    pub fn is_at_rest(&self) -> bool {
        !self.has_replies() && self.transaction.is_none() && self.watch.is_none()
    }

    #[inline]
    pub fn memory(&self) -> usize {
        let queued = self.transaction.as_ref().map_or(0, |transaction| transaction.commands.bytes.len());
        queued + self.session.window.request_bytes()
    }

    pub fn mailbox(&mut self) -> &Mailbox {
        self.mailbox.get_or_insert_with(|| {
            let mailbox = Mailbox::default();
            self.shared.tracker.add_mailbox(self.id, mailbox.clone());
            mailbox
        })
    }

    pub fn recipient(&self) -> Recipient {
        // Under RESP2 it counts as a subscriber only once it has been told that it is one.
        let is_subscriber = self.subscriptions.as_ref().is_some_and(|all| all.is_confirmed());
        Recipient { protocol: self.protocol(), is_subscriber, replies: self.taken }
    }

    /// The position that the next command's reply will have among all of the session's.
    pub fn next_position(&self) -> u64 {
        self.taken + self.session.pending() as u64
    }

    pub fn answer(&mut self, frame: impl Into<Bytes>) {
        self.session.answer(Ok(frame.into()));
    }

    /// Answers a command that could not be started.
    pub fn fail(&mut self, error: Error) {
        let error = self.failure_in_transaction(error);
        self.abandon_transaction();
        self.session.answer(Err(error));
    }

    /// Moves the next reply into `out`, or else gives it.
    #[inline]
    pub fn poll_reply(&mut self, cx: &mut Context<'_>, out: Option<&mut Outbox>) -> Poll<Option<Result<Bytes>>> {
        if self.deferred.front().is_some_and(|(position, _)| *position <= self.taken) {
            return self.poll_deferred(cx, out).map(Some);
        }
        let reply = ready!(self.session.poll_reply(cx, out));
        self.taken += 1;
        Poll::Ready(reply)
    }

    /// Whether the next reply is not to be written. As in Redis, one that confirms a subscription always is.
    #[inline]
    pub fn is_muted(&mut self) -> bool {
        if self.muted.is_empty() {
            return false;
        }
        // A split command's reply has the position of its first part.
        let position = self.deferred.front().map_or(self.taken, |(position, _)| self.taken.min(*position));
        while self.muted.front().is_some_and(|positions| positions.end <= position) {
            self.muted.pop_front();
        }
        self.muted.front().is_some_and(|positions| positions.contains(&position))
            && self.unconfirmed_subscriptions() == 0
    }

    fn poll_deferred(&mut self, cx: &mut Context<'_>, out: Option<&mut Outbox>) -> Poll<Result<Bytes>> {
        let recipient = self.recipient();
        let mut poll_next = |cx: &mut Context<'_>| {
            let reply = ready!(self.session.poll_reply(cx, None)).expect("it has not been moved");
            self.taken += 1;
            Poll::Ready(reply)
        };
        let reply = match &mut self.deferred[0].1 {
            Deferred::Merge(merge) => {
                while merge.replies.len() < merge.parts {
                    merge.replies.push(ready!(poll_next(cx)));
                }
                merge.finish()
            }
            Deferred::Receivers(uncounted) => ready!(poll_next(cx)).map(|reply| add_receivers(reply, *uncounted)),
            Deferred::Subscription => {
                let subscriptions = self.subscriptions.as_mut().expect("it has changed them");
                let outcome = ready!(subscriptions.poll_confirmation(cx));
                self.mailbox.iter().zip(out).for_each(|(mailbox, out)| mailbox.flush(out, recipient));
                self.subscriptions.take_if(|all| all.is_empty() && all.unconfirmed() == 0);
                outcome.and(ready!(poll_next(cx)))
            }
        };
        self.deferred.pop_front();
        Poll::Ready(reply)
    }

    /// Starts a command under a view that the engine has lent.
    #[inline]
    pub fn start(&mut self, view: &Arc<View>, command: Command<'_>, started: Instant) -> Next {
        let call = self.engine.call(command);
        let outcome = match self.shared.tracker.is_active() {
            true => self.start_tracked(view, &call, started),
            false => self.dispatch(view, &call, started),
        };
        match outcome {
            Ok(next) => next,
            Err(Stall::Fail(error)) if self.outwaits(&error) => Next::AwaitReplies,
            Err(Stall::Fail(error)) => {
                self.fail(error);
                Next::Nothing
            }
            Err(wait) => Next::Stall(wait),
        }
    }

    #[inline]
    pub fn dispatch(&mut self, view: &Arc<View>, call: &Call<'_>, started: Instant) -> Result<Next, Stall> {
        let is_ordinary = matches!(call.spec.class, Class::Read | Class::Write)
            && !matches!(call.spec.keys, Keys::None | Keys::Unknown);
        let is_plain_state = self.is_admitted
            && self.transaction.is_none()
            && (self.subscriptions.is_none() || !self.is_only_subscriber() && self.unconfirmed_subscriptions() == 0);
        if is_ordinary && is_plain_state {
            self.forward(view, call, started)
        } else {
            self.start_special(view, call, started)
        }
    }

    /// For a command that has keys and needs nothing but to reach them.
    #[inline]
    pub fn forward(&mut self, view: &Arc<View>, call: &Call<'_>, started: Instant) -> Result<Next, Stall> {
        let command = call.command;
        if self.access != Access::Full && !call.is_read() {
            return self.forward_as_read(view, call, started);
        } else if command.bytes.len() > SHARED_REQUEST_BYTES {
            return self.require_shard(view, call).map(|()| Next::Slow);
        } else if call.spec.keys != Keys::FIRST && self.try_split(view, call, started)? {
            return Ok(Next::Nothing);
        }
        if call.spec.is_script() {
            self.session.window.expect_script();
        }
        let (target, script) = (self.aim(view, call)?, self.engine.note_script(command));
        self.session.send(view, Request { scripts: script.as_slice(), ..self.request(&target, call, started) })?;
        self.sample(view, call);
        Ok(Next::Nothing)
    }

    #[inline]
    pub fn request<'a>(&self, target: &'a Target, call: &Call<'a>, started: Instant) -> Request<'a> {
        Request { effect: effect_of(call), ..Request::new(target, self.role(), call.command.bytes, started) }
    }

    /// Stalls until the primary of a command's keys could take it, if they are of one id.
    pub fn require_shard(&self, view: &View, call: &Call<'_>) -> Result<(), Stall> {
        match view.aim(&self.home, call) {
            Ok(Target::Anywhere | Target::Several(_)) | Err(_) => Ok(()),
            Ok(target) => self.session.require_ready(view, view.locate(&target)?.shard, Role::Write),
        }
    }

    /// A replica runs a script that only reads, whatever the command is called.
    #[cold]
    fn forward_as_read(&mut self, view: &Arc<View>, call: &Call<'_>, started: Instant) -> Result<Next, Stall> {
        let name = call.command.word(0);
        if !["EVAL", "EVALSHA", "FCALL"].contains(&name.as_str()) {
            return Err(refusals::read_only().into());
        }
        let command: OwnedCommand = call.command.replacing(&[(0, format!("{name}_RO").into_bytes())]);
        self.forward(view, &Call::new(command.borrow()), started)
    }

    /// Where a command must run, if the proxy may run it at all.
    #[inline]
    pub fn aim(&self, view: &View, call: &Call<'_>) -> Result<Target> {
        let command = call.command;
        let names_ours = match call.spec.keys {
            Keys::FIRST => is_reserved(command.argument(1)),
            _ => call.key_positions().iter().any(|&position| is_reserved(command.argument(position))),
        };
        if names_ours {
            return Err(Error::Refused(
                "that key is shardwise's own; `shardwise export` shows what it says".to_owned(),
            ));
        }
        refusals::require_known_keys(call, &self.home)?;
        let target = view.aim(&self.home, call)?;
        if matches!(target, Target::Several(_)) {
            self.require_together(view, &target, call, &[])?;
        }
        Ok(target)
    }

    /// `None` if a blocked command has been told to `stop`.
    pub async fn run_slowly(&mut self, command: Command<'_>, stop: &CancellationToken) -> Result<Option<Bytes>> {
        self.try_slowly(command, stop).await.inspect_err(|_| self.abandon_transaction())
    }

    async fn try_slowly(&mut self, command: Command<'_>, stop: &CancellationToken) -> Result<Option<Bytes>> {
        let (engine, mut call, started) = (self.engine.clone(), Call::new(command), Instant::now());
        match engine.describe(&mut call).await {
            Err(Error::Config(_)) if self.home != Home::Unsaid => {}
            described => described?,
        }
        let name = command.word(0);
        let view = engine.first_view().await?;
        if !call.is_listed() && call.spec.keys == Keys::None {
            // No server knows it, so any gives the right error.
            self.abandon_transaction();
            return self
                .run_request(Request::new(&Target::Anywhere, Role::Write, command.bytes, started))
                .await
                .map(Some);
        } else if self.transaction.is_some() && name != "EXEC" && name != "RESET" {
            if engine.fits_arity(command).is_none() && (call.is_listed() || call.is_described()) {
                // Without an answer, the server still checks at `EXEC`.
                _ = engine.learn_arity(&view.aim(&self.home, &call).unwrap_or(Target::Anywhere), command).await;
            }
            return self.queue(&view, &call).map(|()| Some(Bytes::from_static(b"+QUEUED\r\n")));
        } else if let Some(reply) = self.run_named(&view, &name, &call).await? {
            return Ok(Some(reply));
        } else if self.access != Access::Full && !call.is_read() {
            return Err(refusals::read_only());
        } else if let Some(reply) = self.run_split(&call).await? {
            return Ok(Some(reply));
        }
        let (target, script) = (self.aim(&view, &call)?, engine.note_script(command));
        self.sample(&view, &call);
        let request = Request { scripts: script.as_slice(), ..self.request(&target, &call, started) };
        match call.spec.class {
            Class::Blocking if !self.has_connection => Err(refusals::needs_connection(&name)),
            Class::Blocking => self.session.block(request, &call, stop).await,
            Class::Cursor => engine.scan_key(request, command, &mut self.session).await.map(Some),
            _ => self.run_request(request).await.map(Some),
        }
    }

    /// Gives the last reply. Nothing else may be pending.
    pub async fn run_request(&mut self, request: Request<'_>) -> Result<Bytes> {
        Ok(self.session.run(request).await?.pop().expect("a request has a reply"))
    }

    pub fn ok(&mut self) -> Next {
        self.answer(write::OK);
        Next::Nothing
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        self.stop_tracking();
        if self.mailbox.is_some() {
            self.shared.tracker.remove_mailbox(self.id);
        }
    }
}

#[inline]
pub(super) fn effect_of(call: &Call<'_>) -> Effect {
    if call.spec.class != Class::Write && call.is_read() { Effect::None } else { Effect::Write }
}
