//! One pipelined connection. It never reconnects and never sends anything twice.

use super::dial::Socket;
use super::driver::Driver;
use super::inbox::{Overflow, Replies};
use super::queue::{ENDLESS, Queue, Shared, State, Waiting};
use super::{Info, outbox::Outbox};
use crate::native::resp::write::Commands;
use crate::native::resp::{Item, Reader, to_value};
use crate::native::{Error, Result};
use bytes::Bytes;
use parking_lot::MutexGuard;
use redis::{Cmd, FromRedisValue, Pipeline, Value};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Duration, Instant};

/// Dropping it closes the socket, which makes Redis forget what the connection watched or waited for.
pub(crate) struct Connection {
    shared: Arc<Shared>,
    /// Such as `shard a at 127.0.0.1:7001`.
    pub server: Arc<str>,
    /// For the methods that take no deadline.
    pub timeout: Duration,
}

impl Connection {
    pub(super) fn new(socket: Box<dyn Socket>, server: Arc<str>, timeout: Duration) -> Self {
        let shared = Arc::<Shared>::default();
        tokio::spawn(Driver::new(shared.clone(), server.clone(), socket));
        Self { shared, server, timeout }
    }

    /// Queues `count` commands. Exactly that many frames reach `replies`, with errors in place of any that cannot.
    ///
    /// It fails, with nothing queued, if the connection has closed.
    #[inline]
    pub fn send(&self, bytes: &[u8], count: usize, replies: Option<&Replies>, deadline: Option<Instant>) -> Result<()> {
        self.enqueue(|out| out.copy(bytes), 0, count, replies, deadline)
    }

    /// Like [`send`](Self::send), but the first `unwanted` replies are thrown away.
    #[inline]
    pub fn send_skipping(
        &self,
        bytes: &[u8],
        unwanted: usize,
        count: usize,
        replies: &Replies,
        deadline: Option<Instant>,
    ) -> Result<()> {
        self.enqueue(|out| out.copy(bytes), unwanted, count - unwanted, Some(replies), deadline)
    }

    #[inline]
    fn enqueue(
        &self,
        write: impl FnOnce(&mut Outbox),
        unwanted: usize,
        count: usize,
        replies: Option<&Replies>,
        deadline: Option<Instant>,
    ) -> Result<()> {
        let mut guard = self.shared.queue.lock();
        let queue = &mut *guard;
        if !matches!(queue.state, State::Open) {
            return Err(self.closed_error(&queue.state));
        }
        let (offset, before, inbox) = (queue.offset, queue.out.len(), replies.map(|replies| &replies.inbox));
        write(&mut queue.out);
        queue.offset += (queue.out.len() - before) as u64;
        if unwanted > 0 {
            queue.waiting.push_back(Waiting { inbox: None, replies: unwanted, deadline, offset });
        }
        match queue.waiting.back_mut() {
            _ if count == 0 => {}
            Some(last)
                if last.deadline == deadline && last.inbox.as_ref().map(Arc::as_ptr) == inbox.map(Arc::as_ptr) =>
            {
                last.replies += count;
            }
            _ => queue.waiting.push_back(Waiting { inbox: inbox.cloned(), replies: count, deadline, offset }),
        }
        wake_driver(guard);
        Ok(())
    }

    /// Gives every frame that comes after the replies already asked for, and one error when the connection closes.
    /// From now on commands are sent with a count of 0.
    pub fn listen(&self, overflow: Overflow) -> Result<Replies> {
        let replies = Replies::new(overflow);
        self.send(&[], ENDLESS, Some(&replies), None)?;
        Ok(replies)
    }

    #[inline]
    pub fn is_closed(&self) -> bool {
        self.shared.is_closed.load(Acquire)
    }

    /// Waits until it takes no more commands, and gives the cause.
    pub async fn closed(&self) -> Error {
        let closed = self.shared.closed.notified();
        if !self.is_closed() {
            closed.await;
        }
        self.closed_error(&self.shared.queue.lock().state)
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
        if !matches!(queue.state, State::Closed(_)) {
            queue.state = state;
            self.shared.is_closed.store(true, Release);
            wake_driver(queue);
            self.shared.closed.notify_waiters();
        }
    }

    #[cold]
    fn closed_error(&self, state: &State) -> Error {
        let cause = if let State::Closed(cause) = state { cause } else { "it was given up" };
        Error::Unavailable(format!("the connection to {} has closed ({cause})", self.server))
    }

    /// Sends commands at once, and gives a future of their replies end to end. Redis's errors are among them.
    pub fn exchange(&self, commands: Commands) -> impl Future<Output = Result<Bytes>> + use<> {
        let (replies, count) = (Replies::new(Overflow::Keep), commands.count);
        let deadline = Instant::now().checked_add(self.timeout);
        let sent = self.enqueue(|out| out.share(commands.bytes.into()), 0, count, Some(&replies), deadline);
        async move {
            sent?;
            let frames = replies.joined(count).await;
            // A failure of the connection takes the place of every reply from some point on, and so of the last.
            let last_line = memchr::memrchr(b'\n', &frames[..frames.len().saturating_sub(1)]).map_or(0, |at| at + 1);
            if Error::from_frame(&frames[last_line..]).is_some() {
                let mut reader = Reader(&frames);
                (0..count).find_map(|_| Error::from_frame(reader.frame())).map_or(Ok(()), Err)?;
            }
            Ok(frames)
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
