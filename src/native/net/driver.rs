//! The task behind a connection: writes what is queued, hands out the replies in order, and times the server's silence.

use super::dial::Socket;
use super::inbox::Overflow;
use super::outbox::Outbox;
use super::queue::{BACKLOG_BYTES, ENDLESS, Shared, State, Waiting};
use crate::native::Error;
use crate::native::resp::{Progress, Scanner};
use bytes::{Buf, BytesMut};
use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};
use tokio::time::Sleep;

/// The buffer starts small, since most dedicated connections are idle, and doubles whenever a read fills it.
const LEAST_READ_BYTES: usize = 2048;
const MOST_READ_BYTES: usize = 256 * 1024;
/// After so much, callers get a turn to take their replies.
const BYTES_PER_TURN: usize = 1024 * 1024;
/// Dropping so little would save nothing.
const ALWAYS_KEPT_BYTES: usize = 16 * 1024;
/// Past this the server counts as silent. Requests that then stay with their callers can still go to its successor.
const NOTICEABLE_SILENCE: Duration = Duration::from_millis(100);

pub(super) struct Driver {
    shared: Arc<Shared>,
    server: Arc<str>,
    socket: Box<dyn Socket>,
    out: Outbox,
    /// All the bytes ever taken from the queue.
    offset: u64,
    waiting: VecDeque<Waiting>,
    /// How many at the front of `waiting` are past their timeout, or have none.
    expired: usize,
    input: BytesMut,
    read_bytes: usize,
    scanner: Scanner,
    /// How much of `input` the scanner has passed.
    scanned: usize,
    /// Whether the start of the frame in hand has been thrown away.
    is_dropping: bool,
    timer: Pin<Box<Sleep>>,
    timer_at: Option<Instant>,
    /// When the server last made progress, or began to owe a reply.
    heard_at: Instant,
    has_progressed: bool,
    heard_elsewhere_at: Option<Instant>,
    /// The `heard_at` that callers have been told of as the start of a silence.
    silent_since: Option<Instant>,
    /// How it ends. This stands if its runtime drops it.
    end: State,
}

impl Driver {
    pub fn new(shared: Arc<Shared>, server: Arc<str>, socket: Box<dyn Socket>) -> Self {
        Self {
            shared,
            server,
            socket,
            out: Outbox::default(),
            offset: 0,
            waiting: VecDeque::new(),
            expired: 0,
            input: BytesMut::new(),
            read_bytes: LEAST_READ_BYTES,
            scanner: Scanner::default(),
            scanned: 0,
            is_dropping: false,
            timer: Box::pin(tokio::time::sleep(Duration::ZERO)),
            timer_at: None,
            heard_at: Instant::now(),
            has_progressed: false,
            heard_elsewhere_at: None,
            silent_since: None,
            end: State::Closed("the runtime has shut down".to_owned()),
        }
    }

    /// Says whether it has been told to finish, and has had its last reply. An error is the cause with which it ends.
    fn turn(&mut self, cx: &mut Context<'_>) -> Result<bool, String> {
        self.has_progressed |= self.waiting.is_empty();
        let is_finishing = self.take_queue(cx)?;
        // Reading first finds a hang-up while the new commands are still unsent, and so safe to send again.
        let has_read_all = self.read(cx)?;
        let written = self.written();
        if let Poll::Ready(Err(error)) = self.out.poll_write(&mut self.socket, cx) {
            self.read(cx)?;
            return Err(error.to_string());
        }
        // The system takes some bytes even for a frozen server, so only those of the oldest request count.
        let is_uploading = self.written() > written && self.waiting.front().is_some_and(|it| it.bytes.end > written);
        // The time that a caller keeps the connection waiting is not the server's fault.
        if std::mem::take(&mut self.has_progressed) || is_uploading || !has_read_all {
            self.heard_at = Instant::now();
        }
        let silent_since = self.watch_silence(cx);
        self.report_congestion(silent_since);
        Ok(is_finishing && !self.is_owed_a_reply())
    }

    fn written(&self) -> u64 {
        self.offset - self.out.len() as u64
    }

    fn is_owed_a_reply(&self) -> bool {
        self.waiting.front().is_some_and(|waiting| waiting.replies != ENDLESS)
    }

    fn take_queue(&mut self, cx: &Context<'_>) -> Result<bool, String> {
        let mut queue = self.shared.queue.lock();
        if let State::Closed(cause) = &queue.state {
            return Err(cause.clone());
        }
        self.heard_elsewhere_at = queue.heard_elsewhere_at;
        self.out.append(&mut queue.out);
        self.waiting.append(&mut queue.waiting);
        self.offset = queue.offset;
        if queue.driver.is_none() {
            queue.driver = Some(cx.waker().clone());
        }
        Ok(matches!(queue.state, State::Finishing))
    }

    /// Says whether it has read all that has arrived.
    fn read(&mut self, cx: &mut Context<'_>) -> Result<bool, String> {
        let mut total = 0;
        while total < BYTES_PER_TURN {
            if self.waiting.front().and_then(|waiting| waiting.inbox.as_ref()).is_some_and(|inbox| inbox.pauses(cx)) {
                self.has_progressed = true;
                return Ok(false);
            }
            let expected = if self.is_dropping { 0 } else { self.scanner.expected_bytes() };
            if self.input.capacity() - self.input.len() < expected.max(self.read_bytes / 2) {
                self.input.reserve(expected + self.read_bytes);
            }
            let room = self.input.capacity() - self.input.len();
            match tokio_util::io::poll_read_buf(Pin::new(&mut self.socket), cx, &mut self.input) {
                Poll::Pending => return Ok(true),
                Poll::Ready(Ok(0)) => return Err("the server closed it".to_owned()),
                Poll::Ready(Err(error)) => return Err(error.to_string()),
                Poll::Ready(Ok(length)) => {
                    (total, self.has_progressed) = (total + length, true);
                    if length == room {
                        self.read_bytes = (self.read_bytes * 2).min(MOST_READ_BYTES);
                    }
                    let was_large = self.input.len() > 2 * MOST_READ_BYTES;
                    self.deliver()?;
                    if was_large && self.input.is_empty() {
                        self.input = BytesMut::new();
                    }
                }
            }
        }
        cx.waker().wake_by_ref();
        Ok(false)
    }

    fn deliver(&mut self) -> Result<(), String> {
        while self.scanned < self.input.len() {
            let Some(waiting) = self.waiting.front_mut() else {
                // Such as the refusal of a server that has too many clients.
                let line = self.input[..].split(|&byte| byte == b'\r').next().unwrap_or_default();
                return Err(format!("it said {}", line[..line.len().min(200)].escape_ascii()));
            };
            let most = if self.is_dropping { 1 } else { waiting.replies };
            let (mut count, mut end) = (0, 0);
            while count < most && self.scanned < self.input.len() {
                match self.scanner.scan(&self.input[self.scanned..]) {
                    Ok(Progress::Ended(length)) => {
                        self.scanned += length;
                        (count, end) = (count + 1, self.scanned);
                    }
                    Ok(Progress::Passed(length)) => {
                        self.scanned += length;
                        break;
                    }
                    Err(_) => return Err("it does not speak the Redis protocol".to_owned()),
                }
            }
            let has_room = |bytes| match waiting.inbox.as_ref().map(|inbox| &inbox.overflow) {
                Some(Overflow::Refuse(allowance)) => bytes <= ALWAYS_KEPT_BYTES || allowance.has_room(bytes),
                other => other.is_some(),
            };
            if count == 0 {
                if self.is_dropping || !has_room(self.scanned + self.scanner.expected_bytes()) {
                    self.input.advance(std::mem::take(&mut self.scanned));
                    self.is_dropping = true;
                }
                break;
            }
            let frames = self.input.split_to(end).freeze();
            self.scanned -= end;
            match (&waiting.inbox, std::mem::take(&mut self.is_dropping)) {
                (Some(inbox), false) if has_room(end) => inbox.push(Ok(frames), count),
                (Some(inbox), _) => inbox.push(Err(reply_too_big()), count),
                (None, _) => {}
            }
            if waiting.replies != ENDLESS {
                waiting.replies -= count;
            }
            if waiting.replies == 0 {
                self.waiting.pop_front();
                self.expired = self.expired.saturating_sub(1);
            }
        }
        Ok(())
    }

    /// Fails the requests that have timed out, and gives the start of a noticeable silence. Their replies are dropped if
    /// they come after all, and the connection stays in use, so that later requests cannot overtake them.
    fn watch_silence(&mut self, cx: &mut Context<'_>) -> Option<Instant> {
        let is_owed = self.is_owed_a_reply();
        let has_been_reported = self.silent_since == Some(self.heard_at);
        let is_silent = is_owed && (has_been_reported || self.has_passed(self.heard_at + NOTICEABLE_SILENCE, cx));
        let alive_at = self.heard_elsewhere_at.map_or(self.heard_at, |at| at.max(self.heard_at));
        // Timeouts pass in the order of the queue.
        while let Some(waiting) = self.waiting.get(self.expired) {
            let timeout = waiting.timeout.filter(|_| waiting.inbox.is_some());
            if let Some(deadline) = timeout.and_then(|it| it.since.max(alive_at).checked_add(it.silence)) {
                if !self.has_passed(deadline, cx) {
                    break;
                }
                let error = Error::OutcomeUnknown(format!("{} did not answer in time", self.server));
                fail(&mut self.waiting[self.expired], &error);
            }
            self.expired += 1;
        }
        is_silent.then_some(self.heard_at)
    }

    /// If not, the task is woken by then. One timer serves all, and is set again only when it would be late or has run out.
    fn has_passed(&mut self, moment: Instant, cx: &mut Context<'_>) -> bool {
        loop {
            if self.timer_at.is_none_or(|at| at > moment) {
                self.timer.as_mut().reset(moment.into());
                self.timer_at = Some(moment);
            }
            if self.timer.as_mut().poll(cx).is_pending() {
                return false;
            }
            self.timer_at = None;
            if moment <= Instant::now() {
                return true;
            }
        }
    }

    fn report_congestion(&mut self, silent_since: Option<Instant>) {
        let is_congested = silent_since.is_some() || self.out.len() > BACKLOG_BYTES;
        if silent_since != self.silent_since || is_congested != self.shared.is_congested.load(Relaxed) {
            let mut queue = self.shared.queue.lock();
            (self.silent_since, queue.silent_since) = (silent_since, silent_since);
            self.shared.is_congested.store(is_congested || queue.out.len() > BACKLOG_BYTES, Relaxed);
            drop(queue);
            self.shared.changed.notify_waiters();
        }
    }
}

#[cold]
fn reply_too_big() -> Box<Error> {
    Error::coded("TOOBIG", "the command ran, but its reply would pass the limit on memory; ask for less at once").into()
}

fn fail(waiting: &mut Waiting, error: &Error) {
    if let Some(inbox) = waiting.inbox.take() {
        inbox.push(Err(error.clone().into()), if waiting.replies == ENDLESS { 1 } else { waiting.replies });
    }
}

impl Future for Driver {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        self.end = match self.turn(cx) {
            Ok(false) => return Poll::Pending,
            Ok(true) => State::Drained,
            Err(cause) => State::Closed(cause),
        };
        Poll::Ready(())
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        let mut queue = self.shared.queue.lock();
        queue.state = self.end.clone();
        self.shared.is_closed.store(true, Release);
        self.waiting.append(&mut queue.waiting);
        queue.out = Outbox::default();
        drop(queue);
        let cause = format!("lost the connection to {} ({})", self.server, self.end.cause());
        let (sent, unsent) = (Error::OutcomeUnknown(cause.clone()), Error::Unavailable(cause));
        let written = self.written();
        for waiting in &mut self.waiting {
            fail(waiting, if waiting.bytes.start < written { &sent } else { &unsent });
        }
        self.shared.changed.notify_waiters();
    }
}
