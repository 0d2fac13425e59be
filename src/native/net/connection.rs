//! One pipelined connection. It never reconnects and never sends anything twice.

use super::dial::Socket;
use super::driver::Driver;
use super::inbox::{Overflow, Replies};
use super::queue::{BACKLOG_BYTES, ENDLESS, Queue, Shared, State, Timeout, Waiting};
use super::{Info, outbox::Outbox};
use crate::native::resp::write::Commands;
use crate::native::resp::{Item, Reader, to_value};
use crate::native::{Error, Result};
use bytes::Bytes;
use parking_lot::MutexGuard;
use redis::{Cmd, FromRedisValue, Pipeline, Value};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

/// Dropping it closes the socket, which makes Redis forget what the connection watched or waited for.
pub(crate) struct Connection {
    shared: Arc<Shared>,
    /// Such as `shard a at 127.0.0.1:7001`.
    pub server: Arc<str>,
    /// The server's `CLIENT ID` for it, if it has said.
    pub id: Option<u64>,
    /// The silence that is borne by the methods that take no timeout.
    pub timeout: Duration,
}

impl Connection {
    pub(super) fn new(socket: Box<dyn Socket>, server: Arc<str>, timeout: Duration) -> Self {
        let shared = Arc::<Shared>::default();
        tokio::spawn(Driver::new(shared.clone(), server.clone(), socket));
        Self { shared, server, id: None, timeout }
    }

    /// Queues `count` commands whose replies nobody wants. It fails, with nothing queued, if the connection has closed.
    pub fn send(&self, bytes: &[u8], count: usize) -> Result<()> {
        self.enqueue(|out| out.copy(bytes), count, 0, None, None)
    }

    /// Like [`send`](Self::send), but all replies after the first `unwanted` reach `replies`, or else errors in their place.
    #[inline]
    pub fn request(
        &self,
        bytes: &[u8],
        unwanted: usize,
        count: usize,
        replies: &Replies,
        timeout: Option<Timeout>,
    ) -> Result<()> {
        self.enqueue(|out| out.copy(bytes), unwanted, count - unwanted, Some(replies), timeout)
    }

    #[inline]
    fn enqueue(
        &self,
        write: impl FnOnce(&mut Outbox),
        unwanted: usize,
        count: usize,
        replies: Option<&Replies>,
        timeout: Option<Timeout>,
    ) -> Result<()> {
        let mut guard = self.shared.queue.lock();
        let queue = &mut *guard;
        if !matches!(queue.state, State::Open) {
            return Err(self.closed_error(&queue.state));
        }
        let (start, before, inbox) = (queue.offset, queue.out.len(), replies.map(|replies| &replies.inbox));
        write(&mut queue.out);
        queue.offset += (queue.out.len() - before) as u64;
        if queue.out.len() > BACKLOG_BYTES {
            self.shared.is_congested.store(true, Relaxed);
        }
        let bytes = start..queue.offset;
        if unwanted > 0 {
            queue.waiting.push_back(Waiting { inbox: None, replies: unwanted, timeout, bytes: bytes.clone() });
        }
        match queue.waiting.back_mut() {
            _ if count == 0 => {}
            Some(last) if last.timeout == timeout && last.inbox.as_ref().map(Arc::as_ptr) == inbox.map(Arc::as_ptr) => {
                (last.replies, last.bytes.end) = (last.replies + count, bytes.end);
            }
            _ => queue.waiting.push_back(Waiting { inbox: inbox.cloned(), replies: count, timeout, bytes }),
        }
        wake_driver(guard);
        Ok(())
    }

    /// Gives every frame that comes after the replies already asked for, and one error when the connection closes.
    /// From now on commands are sent with a count of 0.
    pub fn listen(&self) -> Result<Replies> {
        let replies = Replies::new(Overflow::Keep);
        self.request(&[], 0, ENDLESS, &replies, None)?;
        Ok(replies)
    }

    #[inline]
    pub fn is_closed(&self) -> bool {
        self.shared.is_closed.load(Acquire)
    }

    /// Whether the server is silent or has a backlog, so that more requests would only pile up.
    #[inline]
    pub fn is_congested(&self) -> bool {
        self.shared.is_congested.load(Relaxed)
    }

    /// When the server was last heard, if it owes a reply and that is a noticeable time ago.
    pub fn silent_since(&self) -> Option<Instant> {
        self.shared.queue.lock().silent_since
    }

    /// Whether a request with this timeout would have failed by now.
    #[cfg(feature = "proxy")]
    pub fn has_been_silent_for(&self, timeout: Duration) -> bool {
        let queue = self.shared.queue.lock();
        queue.silent_since.is_some_and(|since| since.max(queue.heard_elsewhere_at.unwrap_or(since)).elapsed() > timeout)
    }

    /// Starts the timeouts again, since the server has shown on another connection that it is at work.
    pub fn restart_timeouts(&self) {
        let mut queue = self.shared.queue.lock();
        queue.heard_elsewhere_at = Some(Instant::now());
        wake_driver(queue);
    }

    async fn until<T>(&self, check: impl Fn(&Queue) -> Option<T>) -> T {
        loop {
            let changed = self.shared.changed.notified();
            if let Some(found) = check(&self.shared.queue.lock()) {
                return found;
            }
            changed.await;
        }
    }

    /// Waits until the server has been silent for so long, and never for `None`.
    pub async fn silent_for(&self, duration: Option<Duration>) {
        loop {
            let (since, duration) = self.until(|queue| queue.silent_since.zip(duration)).await;
            let ends = self.until(|queue| (queue.silent_since != Some(since)).then_some(()));
            if tokio::time::timeout_at((since + duration).into(), ends).await.is_err() {
                return;
            }
        }
    }

    /// Waits until it has closed or is no longer congested. It fails after `timeout`, if the server is silent that long.
    pub async fn uncongested(&self, timeout: Option<Duration>) -> Result<()> {
        let timed_out = async {
            tokio::time::sleep(timeout.unwrap_or_default()).await;
            self.silent_for(timeout).await;
        };
        tokio::select! {
            biased;
            () = self.until(|_| (self.is_closed() || !self.is_congested()).then_some(())) => Ok(()),
            () = timed_out => Err(self.silent_error()),
        }
    }

    /// Waits until it takes no more commands, and gives the cause.
    pub async fn closed(&self) -> Error {
        self.until(|queue| self.is_closed().then(|| self.closed_error(&queue.state))).await
    }

    /// Waits until no more replies can come, and says whether all have.
    pub async fn ended(&self) -> bool {
        self.until(|queue| queue.state.has_ended().then_some(matches!(queue.state, State::Drained))).await
    }

    pub fn has_ended(&self) -> bool {
        self.shared.queue.lock().state.has_ended()
    }

    /// Takes no more commands. Those in flight still get their replies.
    pub fn finish(&self) {
        self.end(State::Finishing);
    }

    /// Fails every command in flight.
    pub fn close(&self, cause: &str) {
        self.end(State::Closed(cause.to_owned()));
    }

    fn end(&self, state: State) {
        let mut queue = self.shared.queue.lock();
        if !queue.state.has_ended() {
            queue.state = state;
            self.shared.is_closed.store(true, Release);
            wake_driver(queue);
            self.shared.changed.notify_waiters();
        }
    }

    #[cold]
    fn closed_error(&self, state: &State) -> Error {
        Error::Unavailable(format!("the connection to {} has closed ({})", self.server, state.cause()))
    }

    pub fn silent_error(&self) -> Error {
        Error::Unavailable(format!("{} does not answer", self.server))
    }

    /// Sends commands at once, and gives a future of their replies end to end. Redis's errors are among them.
    pub fn exchange(&self, commands: Commands) -> impl Future<Output = Result<Bytes>> + use<> {
        let (replies, count) = (Replies::new(Overflow::Keep), commands.count);
        let timeout = Timeout { since: Instant::now(), silence: self.timeout };
        let sent = self.enqueue(|out| out.share(commands.bytes.into()), 0, count, Some(&replies), Some(timeout));
        async move {
            sent?;
            replies.joined(count).await
        }
    }

    pub async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        parse(&self.exchange(Commands { bytes: command.get_packed_command(), count: 1 }).await?)
    }

    /// One reply for each command, error replies among them.
    pub async fn replies(&self, pipeline: &Pipeline) -> Result<Vec<Value>> {
        let count = pipeline.len() + 2 * usize::from(pipeline.is_transaction());
        let frames = self.exchange(Commands { bytes: pipeline.get_packed_pipeline(), count }).await?;
        let mut reader = Reader(&frames);
        Ok((0..count).map(|_| to_value(reader.frame())).collect())
    }

    /// The error that the server gives to every command, if it is running a long script.
    pub async fn busy_error(&self) -> Option<Error> {
        self.query::<()>(&redis::cmd("PING")).await.err().filter(|error| error.is_reply("BUSY"))
    }

    pub async fn info(&self, section: &str) -> Result<Info> {
        Info::from_frame(&self.exchange(Commands::of(&[b"INFO", section.as_bytes()])).await?)
    }

    /// One of the server's settings, or `None` if it does not show them.
    pub async fn setting(&self, name: &str) -> Result<Option<String>> {
        let frame = self.exchange(Commands::of(&[b"CONFIG", b"GET", name.as_bytes()])).await?;
        let mut reader = Reader(&frame);
        let is_shown = reader.item() == Item::Sequence(2) && !reader.text().is_empty();
        Ok(is_shown.then(|| String::from_utf8_lossy(reader.text()).into_owned()))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.close("it was given up");
    }
}

#[inline]
fn wake_driver(mut queue: MutexGuard<'_, Queue>) {
    if let Some(driver) = queue.driver.take() {
        drop(queue);
        driver.wake();
    }
}

pub(crate) fn parse<T: FromRedisValue>(frame: &[u8]) -> Result<T> {
    convert(to_value(frame))
}

pub(crate) fn convert<T: FromRedisValue>(reply: Value) -> Result<T> {
    Ok(redis::from_redis_value(reply.extract_error()?)?)
}
