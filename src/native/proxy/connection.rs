//! One connection in the Redis protocol: finds its commands, hands them to its [`Caller`], and writes the replies.

use super::PortKind;
use super::caller::{Access, Caller, Next};
use super::shared::Shared;
use super::wire::{End, PAST_MEMORY_LIMIT, Wire};
use crate::native::commands::{Class, Keys};
use crate::native::engine::{Engine, Home, Pipeline, Stall};
use crate::native::net::dial::Socket;
use crate::native::resp::{Command, Limits, Malformed, OwnedCommand, Parser, words, write};
use bytes::Buf;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};
use tokio::time::Sleep;

const MAX_ARGUMENTS: usize = 4 * 1024 * 1024;
const MAX_INLINE_BYTES: usize = 64 * 1024;
/// Before `AUTH`: enough for `HELLO 3 AUTH user password SETNAME name`.
const STRANGER_LIMITS: Limits = Limits { arguments: 10, bytes: 16 * 1024 };
const STRANGER_WAIT: Duration = Duration::from_secs(10);
/// How long a blocked command gets to end cleanly when its caller has ended its requests.
const UNBLOCK_WAIT: Duration = Duration::from_millis(50);
const GIVING_UP_WAIT: Duration = Duration::from_millis(200);
const LAST_REPLIES_WAIT: Duration = Duration::from_secs(10);

/// While so much waits to be written, no more commands are started.
const OUTPUT_BYTES: usize = 1024 * 1024;
/// While commands wait their turn, no more than this is read, unless the caller must write before it will read.
const READ_AHEAD_BYTES: usize = 256 * 1024;
/// An input buffer that has held more is given back as soon as it is empty.
const KEPT_INPUT_BYTES: usize = 512 * 1024;
/// How often an idle connection gives back memory, and looks whether the proxy is shutting down.
const TICK: Duration = Duration::from_secs(1);
/// A caller whose turn it is to finish a request in a full proxy must not keep the others waiting.
const OVERDRAFT_TICKS: u32 = 10;

struct Connection {
    wire: Wire,
    caller: Caller,
    parser: Parser,
    /// How much of the input had arrived when the caller last passed the barrier.
    behind_barrier: usize,
    /// The length of the command at the start of the input, while that is stalled.
    stalled_bytes: usize,
    tick: Pin<Box<Sleep>>,
    idle_ticks: u32,
    is_shutting_down: bool,
    /// Whether it starts no more commands, and closes after the replies so far.
    is_closing: bool,
    opened: Instant,
}

/// Why no more commands can be started now.
enum Pause {
    NeedsInput,
    IsFull,
    AwaitsReplies,
    Barrier,
    /// The command at the start of the input, which has this length, must wait.
    Stalled(Stall, usize),
    Slow(OwnedCommand),
    Closes(Vec<u8>),
}

pub(super) async fn serve(
    socket: Box<dyn Socket>,
    kind: PortKind,
    write_port: Option<SocketAddr>,
    engine: Arc<Engine>,
    shared: Arc<Shared>,
) {
    let (home, only_reads) = match kind {
        PortKind::Pair { pair, only_reads } => (Home::Pair(pair), only_reads),
        kind => (Home::Unsaid, kind == PortKind::Redis { only_reads: true }),
    };
    let allowance = shared.caller_allowance();
    let access = if only_reads { Access::Replicas } else { Access::Full };
    let caller = Caller::connected(engine, shared, home, access, allowance.clone(), write_port);
    let (wire, tick) = (Wire::new(socket, allowance), Box::pin(tokio::time::sleep(TICK)));
    let mut connection = Connection {
        wire,
        caller,
        parser: Parser::default(),
        behind_barrier: 0,
        stalled_bytes: 0,
        tick,
        idle_ticks: 0,
        is_shutting_down: false,
        is_closing: false,
        opened: Instant::now(),
    };
    let outcome = connection.run().await;
    let mut wire = connection.into_wire();
    match outcome {
        Err(End::Lost) => return,
        Err(End::Refused(error)) => {
            tracing::warn!(error, "closing a caller's connection");
            wire.out.copy(&write::error(error));
        }
        Err(End::HangUp) => _ = Box::pin(tokio::time::timeout(LAST_REPLIES_WAIT, wire.flush())).await,
        Ok(()) => {}
    }
    wire.input = Default::default();
    _ = Box::pin(tokio::time::timeout(TICK / 4, wire.close())).await;
}

impl Connection {
    fn into_wire(self) -> Wire {
        self.wire
    }

    async fn run(&mut self) -> Result<(), End> {
        let mut stalled_at = None;
        loop {
            let (version, waiting) = (self.caller.engine.version(), self.wire.input.len());
            let pause = self.start_commands(stalled_at);
            let has_progressed = waiting != self.wire.input.len();
            stalled_at = stalled_at.filter(|_| !has_progressed);
            match pause {
                Pause::NeedsInput => {
                    self.wire.shrink(false, waiting > KEPT_INPUT_BYTES);
                    if self.caller.transaction.is_none() && (has_progressed || self.wire.input.is_empty()) {
                        self.wire.end_overdraft();
                    }
                    if !poll_fn(|cx| self.poll_input(cx)).await? {
                        return self.finish_replies(true).await;
                    }
                }
                Pause::IsFull => {
                    poll_fn(|cx| self.poll_until(cx, Self::has_room)).await?;
                }
                Pause::AwaitsReplies => self.finish_replies(false).await?,
                Pause::Barrier => {
                    let (shared, arrived) = (self.caller.shared.clone(), self.wire.input.len());
                    self.keep_going_during(shared.barrier.pass()).await?;
                    self.behind_barrier = arrived;
                    self.caller.subscription_serial = Some(shared.fanout().listener.serial());
                }
                Pause::Stalled(stall, length) => {
                    let started = *stalled_at.get_or_insert_with(Instant::now);
                    if Box::pin(self.outwait(stall, length, version, started)).await? {
                        stalled_at = None;
                    }
                }
                Pause::Slow(command) => {
                    self.finish_replies(false).await?;
                    Box::pin(self.run_slowly(command)).await?;
                }
                Pause::Closes(last_reply) => {
                    self.caller.answer(last_reply);
                    return self.finish_replies(true).await;
                }
            }
        }
    }

    /// Waits for the command of this length at the start of the input. Says whether its wait is over for good.
    async fn outwait(&mut self, stall: Stall, length: usize, version: u64, started: Instant) -> Result<bool, End> {
        let (engine, had_ended) = (self.caller.engine.clone(), self.wire.ended_at.is_some());
        self.stalled_bytes = length;
        let outcome = self.keep_going_during(engine.outwait(stall, version, started)).await?;
        self.stalled_bytes = 0;
        // A caller that has waited and given up may send its command again. One that left at once wanted no reply.
        let waited = self.wire.ended_at.filter(|_| !had_ended).map(|at| at - started.max(self.wire.heard_at));
        if waited > Some(GIVING_UP_WAIT) && self.caller.muted.is_empty() {
            return self.finish_replies(true).await.and(Err(End::HangUp));
        }
        match outcome {
            Ok(()) => return Ok(false),
            Err(error) if self.caller.outwaits(&error) => self.finish_replies(false).await?,
            Err(error) => {
                self.caller.fail(error);
                self.wire.input.advance(length);
                self.behind_barrier = self.behind_barrier.saturating_sub(length);
            }
        }
        Ok(true)
    }

    async fn keep_going_during<T>(&mut self, wait: impl Future<Output = T>) -> Result<T, End> {
        let mut wait = Box::pin(wait);
        poll_fn(|cx| match self.poll_until(cx, |_| false) {
            Poll::Ready(Err(end)) => Poll::Ready(Err(end)),
            _ => wait.as_mut().poll(cx).map(Ok),
        })
        .await
    }

    fn has_room(&self) -> bool {
        self.caller.has_room() && self.wire.out.len() < OUTPUT_BYTES
    }

    /// Starts the commands that have arrived, all under one view.
    #[inline]
    fn start_commands(&mut self, stalled_at: Option<Instant>) -> Pause {
        if self.wire.input.is_empty() {
            return Pause::NeedsInput;
        } else if self.is_closing {
            return Pause::AwaitsReplies;
        }
        let Self { wire, caller, parser, behind_barrier, .. } = self;
        caller.session.is_patient = true;
        let (engine, mut started, mut at) = (caller.engine.clone(), stalled_at.unwrap_or_else(Instant::now), 0);
        let pause = engine.with_view(|view| {
            Ok(loop {
                let bytes = &wire.input[at..];
                if bytes.is_empty() {
                    break Pause::NeedsInput;
                } else if !caller.has_room() || wire.out.len() >= OUTPUT_BYTES {
                    break Pause::IsFull;
                }
                let limits = if caller.is_admitted {
                    Limits { arguments: MAX_ARGUMENTS, bytes: wire.allowance.limit }
                } else {
                    STRANGER_LIMITS
                };
                let mut inline = OwnedCommand::default();
                let parsed = match bytes[0] {
                    b'*' => {
                        parser.parse(bytes, limits).map(|command| command.map(|command| (command, command.bytes.len())))
                    }
                    _ => parse_inline(bytes, limits, &mut inline),
                };
                let (command, length) = match parsed {
                    Ok(Some(parsed)) => parsed,
                    Ok(None) => break Pause::NeedsInput,
                    Err(cause) => break Pause::Closes(write::error(&format!("ERR Protocol error: {cause}"))),
                };
                if at + length > *behind_barrier {
                    caller.subscription_serial = None;
                }
                let next = match caller.start(view, command, started) {
                    Next::Stall(stall) => break Pause::Stalled(stall, length),
                    Next::AwaitReplies => break Pause::AwaitsReplies,
                    Next::Barrier => break Pause::Barrier,
                    next => next,
                };
                if at == 0 && stalled_at.is_some() {
                    started = Instant::now();
                }
                at += length;
                match next {
                    Next::Slow => break Pause::Slow(command.to_owned()),
                    Next::Close(last_reply) => break Pause::Closes(last_reply.to_vec()),
                    _ => {}
                }
            })
        });
        wire.input.advance(at);
        *behind_barrier = behind_barrier.saturating_sub(at);
        pause.unwrap_or_else(|stall| match stall {
            Stall::Fail(error) => Pause::Closes(error.to_frame().into()),
            wait => Pause::Stalled(wait, 0),
        })
    }

    /// Passes on the replies and messages that have come.
    #[inline]
    fn poll_output(&mut self, cx: &mut Context<'_>) -> Result<(), End> {
        loop {
            let out = &mut self.wire.out;
            while out.len() < OUTPUT_BYTES && self.caller.has_replies() {
                let is_muted = self.caller.is_muted();
                let frame = match self.caller.poll_reply(cx, (!is_muted).then_some(out)) {
                    Poll::Pending => break,
                    Poll::Ready(None) => continue,
                    Poll::Ready(Some(Ok(frame))) => frame,
                    Poll::Ready(Some(Err(error))) => {
                        self.caller.report(&error, self.wire.input.is_empty()).ok_or(End::HangUp)?
                    }
                };
                if !is_muted {
                    out.share(frame);
                }
            }
            if let Some(mailbox) = &self.caller.mailbox {
                match mailbox.poll_deliver(cx, out, self.caller.recipient(), OUTPUT_BYTES) {
                    Err(End::HangUp) => self.is_closing = true,
                    outcome => outcome?,
                }
            }
            // A library sends again whatever has had no reply.
            if self.is_closing && !self.caller.has_replies() {
                return Err(End::HangUp);
            }
            let was_full = out.len() >= OUTPUT_BYTES;
            self.wire.poll_write(cx);
            if !was_full || self.wire.is_clogged {
                self.wire.charge_beside(self.caller.memory() + self.parser.memory());
                return Ok(());
            }
        }
    }

    /// Ready with `true` when there is more input, and with `false` when there will be none.
    #[inline]
    fn poll_input(&mut self, cx: &mut Context<'_>) -> Poll<Result<bool, End>> {
        self.poll_output(cx)?;
        if !self.wire.input.is_empty() || self.caller.transaction.is_some() {
            self.wire.poll_overdraft(cx, &self.caller.shared.overdraft);
        } else if !self.caller.has_replies() && !self.wire.is_clogged {
            self.caller.session.writes.pipeline = Pipeline::HasNoEffect;
        }
        if self.wire.ended_at.is_some() {
            return Poll::Ready(Ok(false));
        } else if self.wire.poll_read(cx, self.parser.expected_length(), self.caller.has_replies())? {
            self.idle_ticks = 0;
            return Poll::Ready(Ok(true));
        }
        while self.poll_tick(cx, false)? {
            if self.idle_ticks > OVERDRAFT_TICKS && self.wire.has_overdraft() {
                return Poll::Ready(Err(End::Refused(PAST_MEMORY_LIMIT)));
            } else if self.idle_ticks > 0 {
                self.wire.shrink(true, false);
                self.parser.shrink();
            }
            self.idle_ticks = self.idle_ticks.saturating_add(1);
        }
        // A caller that has only just connected has yet to send what it came for.
        let may_end = || self.wire.input.is_empty() && self.caller.is_at_rest() && self.opened.elapsed() > TICK / 4;
        if self.is_shutting_down && may_end() { Poll::Ready(Ok(false)) } else { Poll::Pending }
    }

    /// Says whether a tick has passed. The caller `has_more` if its next command waits for nothing but its earlier replies.
    #[inline]
    fn poll_tick(&mut self, cx: &mut Context<'_>, has_more: bool) -> Result<bool, End> {
        if self.tick.as_mut().poll(cx).is_pending() {
            return Ok(false);
        } else if !self.caller.is_admitted && self.opened.elapsed() > STRANGER_WAIT {
            return Err(End::Refused("NOAUTH Authentication required, and it did not come in time"));
        }
        self.tick.as_mut().reset((Instant::now() + TICK).into());
        self.is_shutting_down = self.caller.shared.shutdown.is_cancelled();
        // Whatever has come is taken first, so that only what is really missing is given up.
        self.poll_output(cx)?;
        if self.wire.out.len() < OUTPUT_BYTES {
            self.caller.session.give_up_on_silent_shard(has_more);
        }
        self.poll_output(cx).map(|()| true)
    }

    /// Keeps the socket going until a condition holds.
    fn poll_until(&mut self, cx: &mut Context<'_>, holds: impl Fn(&Self) -> bool) -> Poll<Result<(), End>> {
        self.poll_output(cx)?;
        while self.poll_tick(cx, self.stalled_bytes == 0)? {}
        if holds(self) {
            return Poll::Ready(Ok(()));
        }
        read_ahead(&mut self.wire, cx, self.caller.is_admitted, self.stalled_bytes)?;
        Poll::Pending
    }

    async fn finish_replies(&mut self, and_write: bool) -> Result<(), End> {
        let is_done =
            |this: &Self| !this.caller.has_replies() && this.wire.out.len() < if and_write { 1 } else { OUTPUT_BYTES };
        poll_fn(|cx| self.poll_until(cx, is_done)).await
    }

    /// For a command that needs more than to be queued. Those before it have been answered.
    async fn run_slowly(&mut self, command: OwnedCommand) -> Result<(), End> {
        let Self { wire, caller, .. } = self;
        let (command, recipient) = (command.borrow(), caller.recipient());
        let (engine, mailbox) = (caller.engine.clone(), caller.mailbox.clone());
        let call_is_keyless = engine.call(command).spec.keys == Keys::None;
        let is_queued = caller.transaction.is_some();
        caller.session.is_patient = !caller.session.has_used_several_shards() && !call_is_keyless;
        let blocks = || !is_queued && matches!(engine.call(command).spec.class, Class::Blocking | Class::Wait);
        // The command has left the input, and must count for as long as it waits for its server.
        wire.shrink(false, command.bytes.len() > KEPT_INPUT_BYTES);
        wire.charge_beside(caller.memory() + command.bytes.len());
        let reply = {
            let (stop, mut last_chance) = (caller.shared.shutdown.child_token(), None);
            let mut work = pin!(caller.run_slowly(command, &stop));
            let turn = |cx: &mut Context<'_>| {
                if let Poll::Ready(reply) = work.as_mut().poll(cx) {
                    return Poll::Ready(Ok(reply));
                } else if let Some(mailbox) = &mailbox {
                    match mailbox.poll_deliver(cx, &mut wire.out, recipient, OUTPUT_BYTES) {
                        Err(End::HangUp) if !blocks() => {}
                        outcome => outcome?,
                    }
                }
                wire.poll_write(cx);
                read_ahead(wire, cx, true, 0)?;
                // Only reading on shows that the caller of a blocked command has left.
                if wire.input.len() >= READ_AHEAD_BYTES && blocks() {
                    read_ahead(wire, cx, true, wire.allowance.limit)?;
                }
                if wire.ended_at.is_none() || !blocks() {
                    return Poll::Pending;
                }
                // Dropping a blocked command closes its connection, so it pops nothing later.
                stop.cancel();
                let last_chance = last_chance.get_or_insert_with(|| Box::pin(tokio::time::sleep(UNBLOCK_WAIT)));
                last_chance.as_mut().poll(cx).map(|()| Err(End::Lost))
            };
            poll_fn(turn).await?
        };
        // A blocked command that a shutdown has ended gets no reply, so its client sends it again elsewhere.
        caller.session.answer(reply.transpose().ok_or(End::HangUp)?);
        if caller.transaction.is_none() {
            wire.end_overdraft();
        }
        Ok(())
    }
}

/// Some clients write a whole pipeline before they read, so while the replies are stuck the requests must be taken.
fn read_ahead(wire: &mut Wire, cx: &mut Context<'_>, is_admitted: bool, in_hand: usize) -> Result<(), End> {
    // A stranger that reads no replies would keep its seat for ever.
    if !is_admitted && wire.is_clogged {
        return Err(End::Lost);
    }
    let has_room = |wire: &Wire| {
        if is_admitted {
            wire.is_clogged || wire.input.len() < in_hand + READ_AHEAD_BYTES
        } else {
            wire.input.len() < STRANGER_LIMITS.bytes
        }
    };
    while has_room(wire) && wire.poll_read(cx, 0, true)? {
        wire.charge();
        wire.heard_at = if wire.ended_at.is_none() { Instant::now() } else { wire.heard_at };
    }
    Ok(())
}

/// A command as a person types it: words on a line.
#[cold]
fn parse_inline<'a>(
    bytes: &[u8],
    limits: Limits,
    command: &'a mut OwnedCommand,
) -> Result<Option<(Command<'a>, usize)>, Malformed> {
    let most = limits.bytes.min(MAX_INLINE_BYTES);
    let Some(end) = memchr::memchr(b'\n', &bytes[..bytes.len().min(most)]) else {
        return if bytes.len() < most { Ok(None) } else { Err(Malformed("too big inline request")) };
    };
    let mut arguments = Vec::new();
    words::split(&bytes[..end], |word| arguments.push(word.to_vec()))
        .map_err(|_| Malformed("unbalanced quotes in request"))?;
    *command = OwnedCommand::new(arguments);
    Ok(Some((command.borrow(), end + 1)))
}
