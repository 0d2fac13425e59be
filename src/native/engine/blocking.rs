//! Blocking commands. Each stays blocked on a dedicated connection, and so keeps its turn among the server's waiters.
//!
//! When its keys are about to move, or its link ends, `CLIENT UNBLOCK` takes it back. The server then gives either an
//! element or nothing, so no element is lost, and sending the command again is not a second try. For a user who may not
//! unblock, it is sent in short slices.

use super::dedicated::{BLOCK_SLACK, Dedicated, InFlight, Presence};
use super::link::Link;
use super::reconnect::DRAIN_WAIT;
use super::waiters::Place;
use super::{Call, Effect, Request, Session, View};
use crate::native::commands::blocking;
use crate::native::net::{Overflow, Timeout};
use crate::native::resp::write::{self, Commands};
use crate::native::resp::{Command, Item, OwnedCommand, Protocol, Reader};
use crate::native::{Error, Result};
use bytes::Bytes;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

const SLICE: Duration = Duration::from_secs(1);
/// While its id is about to be cut over, a command is tried this often without blocking.
const POLL_INTERVAL: Duration = Duration::from_millis(10);
const OUTAGE_INTERVAL: Duration = Duration::from_millis(100);

struct Blocked<'a> {
    request: Request<'a>,
    command: Command<'a>,
    /// `None` for a command that the table lacks, whose timeout only the server can find.
    timeout: Option<Duration>,
    place: Place<'a>,
    stop: &'a CancellationToken,
    has_been_sent: bool,
    /// A link on which it was blocked when its connection broke, and how.
    lost: Option<(Arc<Link>, Error)>,
}

impl Session {
    /// Gives `None` if it is told to `stop`, and has popped nothing.
    pub async fn block(
        &mut self,
        request: Request<'_>,
        call: &Call<'_>,
        stop: &CancellationToken,
    ) -> Result<Option<Bytes>> {
        let (engine, command) = (self.engine.clone(), call.command);
        let timeout = call.is_listed().then(|| blocking::timeout(command));
        // Redis takes a few timeouts that are no number here, such as 0x10, and refuses the others.
        if timeout == Some(None) {
            return self.run_without_blocking(request).await.map(Some);
        }
        let place = match timeout {
            Some(_) => {
                engine.options.waiters.join(request.target, blocking::with_timeout(command, SLICE).borrow().bytes)
            }
            None => engine.options.waiters.join(request.target, command.bytes),
        };
        let command = self.pin_stream_ends(request, command).await?;
        let (command, timeout) = (command.borrow(), timeout.flatten());
        let mut blocked = Blocked { request, command, timeout, place, stop, has_been_sent: false, lost: None };
        while !stop.is_cancelled() {
            match blocked.attempt(self).await {
                Ok(Some(reply)) => return Ok(Some(reply)),
                Ok(None) if blocked.time_left().is_zero() => {
                    return Ok(Some(Bytes::from_static(write::null_array(self.protocol))));
                }
                Ok(None) => {}
                Err(Error::Unavailable(_)) if engine.options.serves_connections && !blocked.time_left().is_zero() => {
                    sleep(OUTAGE_INTERVAL).await;
                }
                Err(error) => return Err(error),
            }
        }
        // A caller that has only ended its requests still reads the reply to one that need not block.
        let is_untried = !blocked.has_been_sent && request.started.elapsed() < OUTAGE_INTERVAL;
        if is_untried { blocked.poll(self).await } else { Ok(None) }
    }

    /// In a transaction a blocking command returns at once.
    pub async fn run_without_blocking(&mut self, request: Request<'_>) -> Result<Bytes> {
        let mut transaction = Commands::default();
        transaction.add_packed(write::MULTI).add_packed(request.bytes).add_packed(write::EXEC);
        let request = Request { bytes: &transaction.bytes, count: 3, started: Instant::now(), ..request };
        let mut replies = self.run(request).await?;
        let reply = replies[2].strip_prefix(b"*1\r\n").map(|inner| replies[2].slice_ref(inner));
        Ok(reply.unwrap_or_else(|| replies.remove(1)))
    }

    /// Replaces each `$` of an `XREAD` with the stream's last id, or entries added while it is taken back would be skipped.
    async fn pin_stream_ends(&self, request: Request<'_>, command: Command<'_>) -> Result<OwnedCommand> {
        let mut last_ids = Vec::new();
        for (key, position) in blocking::streams_read_from_end(command) {
            let last = Commands::of(&[b"XREVRANGE", key, b"+", b"-", b"COUNT", b"1"]);
            let frames =
                self.engine.run(request.target, Protocol::Resp2, &last).await.map_err(Error::before_sending)?;
            let mut reader = Reader(&frames[0]);
            let has_entry = reader.count() == 1 && reader.count() == 2;
            last_ids.push((position, if has_entry { reader.text() } else { b"0-0" }.to_vec()));
        }
        Ok(command.replacing(&last_ids))
    }
}

impl Blocked<'_> {
    fn time_left(&self) -> Duration {
        match self.timeout {
            None | Some(Duration::MAX) => Duration::MAX,
            Some(timeout) => timeout.saturating_sub(self.request.started.elapsed()),
        }
    }

    /// Gives the reply, or `None` if nothing has been popped and the caller is back in its queue.
    async fn attempt(&mut self, session: &mut Session) -> Result<Option<Bytes>> {
        let (engine, target, started) = (session.engine.clone(), self.request.target, Instant::now());
        let reserve = async {
            let dedicated = engine.reserve(target, session.protocol, started).await?;
            let may_unblock = dedicated.link.may_unblock(&dedicated.connection).await;
            _ = timeout(self.time_left(), self.place.turn()).await;
            Ok::<_, Error>((dedicated, may_unblock))
        };
        let Some((dedicated, may_unblock)) = self.stop.run_until_cancelled(reserve).await.transpose()? else {
            return Ok(None);
        };
        // A server that has lived on may have popped an element for the broken connection, and the caller must hear of that.
        if let Some((_, error)) = self.lost.take().filter(|(link, _)| link.is_to_same_server(&dedicated.link)) {
            return Err(error);
        }
        let blocks_for = if may_unblock { self.time_left() } else { self.time_left().min(SLICE) };
        let is_whole = self.timeout.is_none_or(|timeout| blocks_for == timeout || may_unblock && !self.has_been_sent);
        let shortened = (!is_whole).then(|| blocking::with_timeout(self.command, blocks_for));
        let command = shortened.as_ref().map_or(self.command, OwnedCommand::borrow);
        // Those who are sent again all come at once, so each waits until the server has the one before.
        let mut commands = if self.has_been_sent { Commands::of(&[b"PING"]) } else { Commands::default() };
        commands.add_packed(command.bytes);
        let request = Request { bytes: &commands.bytes, count: commands.count, started, ..self.request };
        // The proxy's caller has a timeout of its own, if it wants one.
        let silence = blocks_for.saturating_add(BLOCK_SLACK).saturating_add(dedicated.link.timeouts.blocked());
        let silence = (!engine.options.serves_connections).then_some(Timeout { since: started, silence });
        let send = |view: &Arc<View>| {
            let presence = dedicated.presence(view, target)?;
            // What has been popped is delivered, however full memory is.
            let sent = (presence == Presence::Here).then(|| dedicated.send(request, silence, &Overflow::Keep));
            let note = |_: &InFlight| session.writes.note(view, &dedicated.nodes, &dedicated.link, request.effect);
            Ok(sent.flatten().inspect(note).ok_or(presence))
        };
        let (reply, was_taken_back) = match engine.when_ready(Instant::now(), send).await? {
            Ok(sent) => self.await_reply(&dedicated, sent, commands.count).await,
            Err(Presence::Leaving) => {
                dedicated.release();
                return self.poll(session).await;
            }
            Err(_) => return Ok(None),
        };
        self.has_been_sent = true;
        dedicated.record(Request { count: 1, ..request }, reply.as_ref().err());
        // A primary that becomes a replica unblocks its callers.
        let is_empty = |frame: &Bytes| Reader(frame).item() == Item::Nil || frame.starts_with(b"-UNBLOCKED force");
        let reply = match reply {
            Ok(frame) if is_empty(&frame) && (was_taken_back || self.timeout.is_some() || frame[0] == b'-') => None,
            Ok(frame) => Some(frame),
            Err(error @ Error::OutcomeUnknown(_)) if engine.options.serves_connections => {
                self.place.come_back();
                session.writes.note_failure(&dedicated.nodes, &dedicated.connection);
                dedicated.link.check().await;
                if self.time_left().is_zero() {
                    return Err(error);
                }
                self.lost = (self.request.effect != Effect::None).then(|| (dedicated.link.clone(), error));
                return Ok(None);
            }
            Err(error) => return Err(error),
        };
        if reply.is_none() {
            self.place.come_back();
        }
        // An `UNBLOCK` that is still on its way must not meet another caller's command.
        if !was_taken_back {
            dedicated.release();
        }
        Ok(reply)
    }

    /// One try that does not block, for keys that are about to be cut over.
    async fn poll(&self, session: &mut Session) -> Result<Option<Bytes>> {
        let reply = session.run_without_blocking(Request { bytes: self.command.bytes, ..self.request }).await?;
        if Reader(&reply).item() != Item::Nil {
            return Ok(Some(reply));
        }
        sleep(POLL_INTERVAL.min(self.time_left())).await;
        Ok(None)
    }

    /// Gives the last of `count` replies, and whether it has asked the server to end the block.
    async fn await_reply(&self, dedicated: &Dedicated, mut sent: InFlight, count: usize) -> (Result<Bytes>, bool) {
        let mut reply = std::pin::pin!(async {
            if count > 1 {
                _ = sent.replies.next().await;
            }
            self.place.leave();
            sent.replies.next().await
        });
        tokio::select! {
            biased;
            reply = &mut reply => return (reply, false),
            () = self.must_move(dedicated) => self.place.come_back(),
        }
        let unblock = async {
            loop {
                // It does nothing if it overtakes the command.
                let is_sent = dedicated.link.unblock(&dedicated.engine.network, &dedicated.connection).await.is_ok();
                sleep(if is_sent { POLL_INTERVAL } else { OUTAGE_INTERVAL }).await;
            }
        };
        tokio::select! {
            biased;
            reply = &mut reply => return (reply, true),
            () = unblock => {}
            () = self.server_replaced(dedicated) => dedicated.connection.close("another server has been promoted"),
        }
        (reply.await, true)
    }

    async fn must_move(&self, dedicated: &Dedicated) {
        let stays = |view: &View| matches!(dedicated.presence(view, self.request.target), Ok(Presence::Here));
        tokio::select! {
            () = dedicated.engine.until_view(|view| !stays(view)) => {}
            _ = dedicated.link.connection.closed() => {}
            () = self.stop.cancelled() => {}
        }
    }

    /// A server that hangs never answers, but it is waited for as long as it is the primary.
    async fn server_replaced(&self, dedicated: &Dedicated) {
        let link = &dedicated.link;
        let route = |view: &View| view.route(self.request.target, link.protocol).ok();
        dedicated.engine.until_view(|view| route(view).is_some_and(|(other, _)| !other.is_to_same_server(link))).await;
        sleep(DRAIN_WAIT).await;
    }
}
