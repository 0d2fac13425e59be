//! One connection in the Redis protocol: finds its commands, hands them to its [`Caller`], and writes the replies.

use super::PortKind;
use super::caller::{Access, Caller, Next};
use super::mail::Mailbox;
use super::shared::Shared;
use super::wire::{End, PAST_MEMORY_LIMIT, Wire};
use crate::native::engine::{Engine, Home, Stall};
use crate::native::net::dial::Socket;
use crate::native::resp::{Command, Limits, Malformed, OwnedCommand, Parser, words, write};
use bytes::Buf;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};
use tokio::time::Sleep;

const MAX_ARGUMENTS: usize = 4 * 1024 * 1024;
const MAX_INLINE_BYTES: usize = 64 * 1024;
/// Before `AUTH`: enough for `HELLO 3 AUTH user password SETNAME name`.
const STRANGER_LIMITS: Limits = Limits { arguments: 10, bytes: 16 * 1024 };
const STRANGER_WAIT: Duration = Duration::from_secs(10);

/// While so much waits to be written, no more commands are started.
const OUTPUT_BYTES: usize = 1024 * 1024;
/// While commands wait their turn, no more than this is read, unless the caller must write before it will read.
const READ_AHEAD_BYTES: usize = 256 * 1024;
/// How often an idle connection gives back memory, and looks whether the proxy is shutting down.
const TICK: Duration = Duration::from_secs(1);

struct Connection {
    wire: Wire,
    caller: Caller,
    parser: Parser,
    mailbox: Mailbox,
    tick: Pin<Box<Sleep>>,
    has_been_active: bool,
    opened: Instant,
}

/// Why no more commands can be started now.
enum Pause {
    NeedsInput,
    IsFull,
    /// The command at the start of the input, which has this length, must wait.
    Stalled(Stall, usize),
    Slow(OwnedCommand),
    Closes(Vec<u8>),
}

pub(super) async fn serve(socket: Box<dyn Socket>, kind: PortKind, engine: Arc<Engine>, shared: Arc<Shared>) {
    let (home, only_reads) = match kind {
        PortKind::Pair { pair, only_reads } => (Home::Pair(pair), only_reads),
        kind => (Home::Unsaid, kind == PortKind::Redis { only_reads: true }),
    };
    let allowance = shared.caller_allowance();
    let (mailbox, postbox) = Mailbox::new(allowance.clone());
    let access = if only_reads { Access::Replicas } else { Access::Full };
    let caller = Caller::new(engine, shared, home, access, allowance.clone(), Some(postbox));
    let (wire, tick) = (Wire::new(socket, allowance), Box::pin(tokio::time::sleep(TICK)));
    let mut connection = Connection {
        wire,
        caller,
        parser: Parser::default(),
        mailbox,
        tick,
        has_been_active: true,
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
            stalled_at = stalled_at.filter(|_| waiting == self.wire.input.len());
            match pause {
                Pause::NeedsInput => {
                    self.wire.shrink(false, waiting > OUTPUT_BYTES);
                    if !poll_fn(|cx| self.poll_input(cx)).await? {
                        return self.finish_replies(true).await;
                    }
                }
                Pause::IsFull => {
                    poll_fn(|cx| self.poll_until(cx, Self::has_room)).await?;
                }
                Pause::Stalled(stall, length) => {
                    let (engine, started) = (self.caller.engine.clone(), *stalled_at.get_or_insert_with(Instant::now));
                    let mut wait = Box::pin(engine.outwait(stall, version, started));
                    let outcome = poll_fn(|cx| match self.poll_until(cx, |_| false) {
                        Poll::Ready(Err(end)) => Poll::Ready(Err(end)),
                        _ => wait.as_mut().poll(cx).map(Ok),
                    });
                    if let Err(error) = outcome.await? {
                        self.caller.fail(&error);
                        self.wire.input.advance(length);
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

    fn has_room(&self) -> bool {
        self.caller.has_room() && self.wire.out.len() < OUTPUT_BYTES
    }

    /// Starts the commands that have arrived, all under one view.
    #[inline]
    fn start_commands(&mut self, stalled_at: Option<Instant>) -> Pause {
        if self.wire.input.is_empty() {
            return Pause::NeedsInput;
        }
        let Self { wire, caller, parser, .. } = self;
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
                let next = caller.start(view, command, started);
                if let Next::Stall(stall) = next {
                    break Pause::Stalled(stall, length);
                } else if at == 0 && stalled_at.is_some() {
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
            while out.len() < OUTPUT_BYTES
                && self.caller.has_replies()
                && self.caller.poll_reply(cx, Some(out)).is_ready()
            {}
            // A message must not overtake the reply that confirms its subscription.
            if self.caller.subscriptions.is_some() && !self.caller.has_replies() {
                self.mailbox.poll_deliver(cx, out, self.caller.protocol(), OUTPUT_BYTES)?;
            }
            let was_full = out.len() >= OUTPUT_BYTES;
            self.wire.poll_write(cx)?;
            if !was_full || self.wire.is_clogged {
                self.wire.charge(self.caller.memory() + self.parser.memory());
                return Ok(());
            }
        }
    }

    /// Ready with `true` when there is more input, and with `false` when there will be none.
    #[inline]
    fn poll_input(&mut self, cx: &mut Context<'_>) -> Poll<Result<bool, End>> {
        self.poll_output(cx)?;
        if self.wire.has_ended {
            return Poll::Ready(Ok(false));
        } else if self.wire.poll_read(cx, self.parser.expected_length())? {
            self.has_been_active = true;
            return Poll::Ready(Ok(true));
        }
        while self.tick.as_mut().poll(cx).is_ready() {
            self.tick.as_mut().reset((Instant::now() + TICK).into());
            if !self.caller.is_admitted && self.opened.elapsed() > STRANGER_WAIT {
                return Poll::Ready(Err(End::Refused("NOAUTH Authentication required, and it did not come in time")));
            } else if !std::mem::take(&mut self.has_been_active) {
                self.wire.shrink(true, false);
                self.parser.shrink();
            }
        }
        // A caller that has only just connected has yet to send what it came for.
        let may_end = || self.wire.input.is_empty() && self.caller.is_at_rest() && self.opened.elapsed() > TICK / 4;
        if self.caller.shared.is_draining.load(Relaxed) && may_end() { Poll::Ready(Ok(false)) } else { Poll::Pending }
    }

    /// Keeps the socket going until a condition holds.
    fn poll_until(&mut self, cx: &mut Context<'_>, holds: impl Fn(&Self) -> bool) -> Poll<Result<(), End>> {
        self.poll_output(cx)?;
        if holds(self) {
            return Poll::Ready(Ok(()));
        }
        read_ahead(&mut self.wire, cx, self.caller.is_admitted)?;
        Poll::Pending
    }

    async fn finish_replies(&mut self, and_write: bool) -> Result<(), End> {
        let is_done =
            |this: &Self| !this.caller.has_replies() && this.wire.out.len() < if and_write { 1 } else { OUTPUT_BYTES };
        poll_fn(|cx| self.poll_until(cx, is_done)).await
    }

    /// For a command that needs more than to be queued. Those before it have been answered.
    async fn run_slowly(&mut self, command: OwnedCommand) -> Result<(), End> {
        let Self { wire, caller, mailbox, .. } = self;
        let (command, protocol) = (command.borrow(), caller.protocol());
        let (blocks, subscribes) = (Caller::blocks(command), command.word(0).ends_with("SUBSCRIBE"));
        // The command has left the input, and must count for as long as it waits for its server.
        wire.charge(caller.memory());
        let mut held = wire.allowance.charge();
        if !held.add(command.bytes.len()) {
            return Err(End::Refused(PAST_MEMORY_LIMIT));
        }
        let reply = {
            let mut work = pin!(caller.run_slowly(command));
            let turn = |cx: &mut Context<'_>| {
                if let Poll::Ready(reply) = work.as_mut().poll(cx) {
                    return Poll::Ready(Ok(reply));
                } else if !subscribes {
                    mailbox.poll_deliver(cx, &mut wire.out, protocol, OUTPUT_BYTES)?;
                }
                wire.poll_write(cx)?;
                read_ahead(wire, cx, true)?;
                // Dropping a blocked command closes its connection, so it pops nothing later.
                if blocks && wire.has_ended { Poll::Ready(Err(End::Lost)) } else { Poll::Pending }
            };
            poll_fn(turn).await?
        };
        // A blocked command that a shutdown has ended gets no reply, so its client sends it again elsewhere.
        let Some(reply) = reply else { return Err(End::Lost) };
        if command.word(0).ends_with("UNSUBSCRIBE") {
            poll_fn(|cx| Poll::Ready(mailbox.poll_deliver(cx, &mut wire.out, protocol, usize::MAX))).await?;
        }
        caller.answer(reply);
        Ok(())
    }
}

/// Some clients write a whole pipeline before they read, so while the replies are stuck the requests must be taken.
fn read_ahead(wire: &mut Wire, cx: &mut Context<'_>, is_admitted: bool) -> Result<(), End> {
    // A stranger that reads no replies would keep its seat for ever.
    if !is_admitted && wire.is_clogged {
        return Err(End::Lost);
    }
    let has_room = |wire: &Wire| {
        if is_admitted {
            wire.is_clogged || wire.input.len() < READ_AHEAD_BYTES
        } else {
            wire.input.len() < STRANGER_LIMITS.bytes
        }
    };
    while has_room(wire) && wire.poll_read(cx, 0)? {
        wire.charge(0);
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
