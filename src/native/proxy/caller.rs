//! One caller of the proxy: what it has said about itself, and what is done with each of its commands.

use super::mail::{Postbox, Subscriptions};
use super::merge::Merge;
use super::queued::Transaction;
use super::refusals;
use super::shared::Shared;
use crate::native::commands::{Class, Keys, Spec};
use crate::native::engine::{
    Call, Engine, Home, Request, Role, SHARED_REQUEST_BYTES, Session, Stall, Target, View, Watch,
};
use crate::native::guard::record::is_reserved;
use crate::native::net::outbox::Outbox;
use crate::native::net::{Allowance, Overflow};
use crate::native::resp::{Command, OwnedCommand, Protocol, write};
use crate::native::{Error, Result};
use bytes::Bytes;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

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
    /// This one is for [`Caller::run_slowly`], once all before it have been answered.
    Slow,
    /// The connection ends with this reply.
    Close(&'static [u8]),
}

pub(super) struct Caller {
    pub engine: Arc<Engine>,
    pub shared: Arc<Shared>,
    pub session: Session,
    pub overflow: Overflow,
    pub access: Access,
    /// What its port says, and what it has said since.
    pub first_home: Home,
    pub home: Home,
    pub is_admitted: bool,
    pub name: Vec<u8>,
    pub id: u64,
    pub transaction: Option<Box<Transaction>>,
    pub watch: Option<Box<Watch>>,
    pub watched: Target,
    /// Absent over HTTP, where nothing outlasts a request.
    pub postbox: Option<Postbox>,
    pub subscriptions: Option<Box<Subscriptions>>,
    /// The commands that were split, in order.
    pub merges: VecDeque<Merge>,
    /// How many replies have been taken from the session.
    pub taken: u64,
    pub until_sample: u32,
}

impl Caller {
    pub fn new(
        engine: Arc<Engine>,
        shared: Arc<Shared>,
        home: Home,
        access: Access,
        allowance: Arc<Allowance>,
        postbox: Option<Postbox>,
    ) -> Self {
        static NEXT_ID: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(1);
        let overflow = Overflow::Refuse(allowance);
        Self {
            session: Session::new(engine.clone(), Protocol::Resp2, overflow.clone()),
            is_admitted: shared.options.password.is_none() || postbox.is_none(),
            engine,
            shared,
            overflow,
            access,
            first_home: home.clone(),
            home,
            name: Vec::new(),
            id: NEXT_ID.fetch_add(1, Relaxed),
            transaction: None,
            watch: None,
            watched: Target::Anywhere,
            postbox,
            subscriptions: None,
            merges: VecDeque::new(),
            taken: 0,
            until_sample: super::hot::next_gap(),
        }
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
        self.transaction.as_ref().map_or(0, |transaction| transaction.commands.bytes.len())
    }

    pub fn answer(&mut self, frame: impl Into<Bytes>) {
        self.session.answer(frame.into());
    }

    /// Answers a command that could not be started.
    pub fn fail(&mut self, error: &Error) {
        self.abandon_transaction();
        self.answer(refusals::frame(error));
    }

    /// Moves the next reply into `out`, or else gives it.
    #[inline]
    pub fn poll_reply(&mut self, cx: &mut Context<'_>, out: Option<&mut Outbox>) -> Poll<Option<Bytes>> {
        if self.merges.front().is_some_and(|merge| merge.starts_at <= self.taken) {
            let reply = ready!(self.poll_merged(cx));
            let Some(out) = out else { return Poll::Ready(Some(reply)) };
            out.share(reply);
            return Poll::Ready(None);
        }
        let reply = ready!(self.session.poll_reply(cx, out));
        self.taken += 1;
        Poll::Ready(reply)
    }

    /// Starts a command under a view that the engine has lent.
    #[inline]
    pub fn start(&mut self, view: &Arc<View>, command: Command<'_>, started: Instant) -> Next {
        let call = Call::new(command);
        let is_ordinary = matches!(call.spec.class, Class::Read | Class::Write)
            && !matches!(call.spec.keys, Keys::None | Keys::Unknown);
        let is_plain_state = self.is_admitted
            && self.transaction.is_none()
            && (self.subscriptions.is_none() || !self.is_only_subscriber());
        let outcome = if is_ordinary && is_plain_state {
            self.forward(view, &call, started)
        } else {
            self.start_special(view, &call, started)
        };
        match outcome {
            Ok(next) => next,
            Err(Stall::Fail(error)) => {
                self.fail(&error);
                Next::Nothing
            }
            Err(wait) => Next::Stall(wait),
        }
    }

    /// For a command that has keys and needs nothing but to reach them.
    #[inline]
    pub fn forward(&mut self, view: &Arc<View>, call: &Call<'_>, started: Instant) -> Result<Next, Stall> {
        let command = call.command;
        if self.access != Access::Full && !call.is_read() {
            return self.forward_as_read(view, call, started);
        } else if command.bytes.len() > SHARED_REQUEST_BYTES {
            return Ok(Next::Slow);
        } else if call.spec.keys != Keys::FIRST && self.try_split(view, call, started)? {
            return Ok(Next::Nothing);
        }
        let (target, script) = (self.aim(view, call)?, self.engine.note_script(command));
        let request =
            Request { scripts: script.as_slice(), ..Request::new(&target, self.role(), command.bytes, started) };
        self.session.send(view, request)?;
        self.sample(view, call);
        Ok(Next::Nothing)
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
        self.require_one_id(&target).map(|()| target)
    }

    /// Ids that share a shard today may not tomorrow, and growth must not break a program.
    #[inline]
    pub fn require_one_id(&self, target: &Target) -> Result<()> {
        match (&self.home, target) {
            (Home::Unsaid, Target::Several(_)) => Err(refusals::several_ids()),
            _ => Ok(()),
        }
    }

    pub fn blocks(command: Command<'_>) -> bool {
        matches!(Spec::of(command).class, Class::Blocking | Class::Wait)
    }

    /// Gives the reply, which for a subscription is several frames. `None` if a shutdown has ended a blocked command.
    pub async fn run_slowly(&mut self, command: Command<'_>) -> Option<Bytes> {
        match self.try_slowly(command).await {
            Ok(reply) => reply,
            Err(error) => {
                self.abandon_transaction();
                Some(refusals::frame(&error))
            }
        }
    }

    async fn try_slowly(&mut self, command: Command<'_>) -> Result<Option<Bytes>> {
        let (engine, mut call, started) = (self.engine.clone(), Call::new(command), Instant::now());
        match engine.describe(&mut call).await {
            Err(Error::Config(_)) if self.home != Home::Unsaid => {}
            described => described?,
        }
        let name = command.word(0);
        let view = engine.first_view().await?;
        if self.transaction.is_some() && name != "EXEC" && name != "RESET" {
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
        if call.spec.class == Class::Blocking {
            let is_draining = || self.shared.is_draining.load(Relaxed);
            return engine.block(&target, self.role(), self.protocol(), command, &self.overflow, is_draining).await;
        }
        let request =
            Request { scripts: script.as_slice(), ..Request::new(&target, self.role(), command.bytes, started) };
        if call.spec.class == Class::Cursor {
            let mut session = Session::new(engine.clone(), self.protocol(), self.overflow.clone());
            return engine.scan_key(request, command, &mut session).await.map(Some);
        }
        Ok(self.run_request(request).await?.pop())
    }

    pub async fn run_request(&mut self, request: Request<'_>) -> Result<Vec<Bytes>> {
        if request.bytes.len() > SHARED_REQUEST_BYTES {
            return self.engine.run_alone(request, self.protocol(), Duration::ZERO, &self.overflow).await;
        }
        self.engine.clone().when_ready(request.started, |view| self.session.send(view, request)).await?;
        let mut replies = Vec::new();
        while self.session.pending() > 0 {
            replies.push(self.session.next().await);
            self.taken += 1;
        }
        Ok(replies)
    }

    pub fn ok(&mut self) -> Next {
        self.answer(write::OK);
        Next::Nothing
    }
}
