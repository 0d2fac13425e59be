//! The task behind a connection: writes what is queued, hands out the replies in order, and keeps the deadlines.

use super::dial::Socket;
use super::inbox::Overflow;
use super::outbox::Outbox;
use super::queue::{ENDLESS, Shared, State, Waiting};
use crate::native::Error;
use crate::native::resp::{Progress, Scanner};
use bytes::{Buf, Bytes, BytesMut};
use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};
use tokio::time::Sleep;

/// The buffer starts small, since most dedicated connections are idle, and doubles whenever a read fills it.
const LEAST_READ_BYTES: usize = 2048;
const MOST_READ_BYTES: usize = 256 * 1024;
/// After so much, callers get a turn to take their replies.
const BYTES_PER_TURN: usize = 1024 * 1024;

pub(crate) const DROPPED: &[u8] =
    b"-TOOBIG the command ran, but its reply would pass the limit on memory; ask for less at once\r\n";

pub(super) struct Driver {
    shared: Arc<Shared>,
    server: Arc<str>,
    socket: Box<dyn Socket>,
    out: Outbox,
    /// All the bytes ever taken from the queue.
    offset: u64,
    waiting: VecDeque<Waiting>,
    /// How many at the front of `waiting` are past their deadline.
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
    paused_at: Option<Instant>,
    /// Why it ends. This stands if its runtime drops it.
    cause: String,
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
            paused_at: None,
            cause: "the runtime has shut down".to_owned(),
        }
    }

    /// An error is the cause with which the connection ends.
    fn turn(&mut self, cx: &mut Context<'_>) -> Result<(), String> {
        let is_finishing = self.take_queue(cx)?;
        // Reading first finds a hang-up while the new commands are still unsent, and so safe to send again.
        let has_read_all = self.read(cx)?;
        if let Poll::Ready(Err(error)) = self.out.poll_write(&mut self.socket, cx) {
            self.read(cx)?;
            return Err(error.to_string());
        }
        if has_read_all {
            self.expire(cx);
        }
        let is_wanted = |waiting: &Waiting| waiting.inbox.is_some() && waiting.replies != ENDLESS;
        if is_finishing && !self.waiting.iter().any(is_wanted) { Err("it was given up".to_owned()) } else { Ok(()) }
    }

    fn take_queue(&mut self, cx: &Context<'_>) -> Result<bool, String> {
        let mut queue = self.shared.queue.lock();
        if let State::Closed(cause) = &queue.state {
            return Err(cause.clone());
        }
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
                self.paused_at.get_or_insert_with(Instant::now);
                return Ok(false);
            }
            // The time that a caller kept the connection waiting is not the server's fault.
            if let Some(pause) = self.paused_at.take().map(|since| since.elapsed()) {
                self.waiting.iter_mut().filter_map(|waiting| waiting.deadline.as_mut()).for_each(|at| *at += pause);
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
                    total += length;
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
                Some(Overflow::Refuse(allowance)) => allowance.has_room(bytes),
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
                (Some(inbox), false) if has_room(end) => inbox.push(frames, count),
                (Some(inbox), _) => {
                    (0..count).for_each(|_| inbox.push(Bytes::from_static(DROPPED), 1));
                }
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

    /// Deadlines pass in the order of the queue, so one timer serves them all, and is set again only when it has run out.
    fn expire(&mut self, cx: &mut Context<'_>) {
        while let Some(waiting) = self.waiting.get_mut(self.expired) {
            if waiting.inbox.is_some() {
                let Some(deadline) = waiting.deadline else { return };
                if self.timer_at.is_none_or(|at| at > deadline) {
                    self.timer.as_mut().reset(deadline.into());
                    self.timer_at = Some(deadline);
                }
                if self.timer.as_mut().poll(cx).is_pending() {
                    return;
                }
                if deadline > Instant::now() {
                    self.timer_at = None;
                    continue;
                }
                fail(waiting, &Error::OutcomeUnknown(format!("{} did not answer in time", self.server)));
            }
            self.expired += 1;
        }
    }
}

fn fail(waiting: &mut Waiting, error: &Error) {
    if let Some(inbox) = waiting.inbox.take() {
        let (frame, count) = (error.to_frame(), if waiting.replies == ENDLESS { 1 } else { waiting.replies });
        (0..count).for_each(|_| inbox.push(frame.clone(), 1));
    }
}

impl Future for Driver {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Err(cause) = self.turn(cx) else { return Poll::Pending };
        self.cause = cause;
        Poll::Ready(())
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        let mut queue = self.shared.queue.lock();
        queue.state = State::Closed(self.cause.clone());
        self.shared.is_closed.store(true, Release);
        self.waiting.append(&mut queue.waiting);
        queue.out = Outbox::default();
        drop(queue);
        self.shared.closed.notify_waiters();
        let cause = format!("lost the connection to {} ({})", self.server, self.cause);
        let (sent, unsent) = (Error::OutcomeUnknown(cause.clone()), Error::Unavailable(cause));
        let written = self.offset - self.out.len() as u64;
        for waiting in &mut self.waiting {
            fail(waiting, if waiting.offset < written { &sent } else { &unsent });
        }
    }
}
