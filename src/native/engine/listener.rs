//! Subscriptions that follow their shards through reconnects, failovers and migrations.
//!
//! A message is published on one server, so listening on every server where that could happen gives each exactly once.

use super::keyspace_events::{Author, KeyspaceEvent};
use super::link::Link;
use super::{Engine, Stall, Target, Task, View};
use crate::native::guard::record::{MARK_CHANNEL, is_reserved};
use crate::native::net::{Connection, Overflow, Replies, housekeeping_timeout, parse};
use crate::native::resp::write::Commands;
use crate::native::resp::{Item, Protocol, Reader};
use crate::native::{Error, Result};
use bytes::Bytes;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::task::Poll;
use std::time::{Duration, Instant};
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};

const RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// A subscribed connection is pinged this often, so that nothing on the way closes it as idle.
const PING_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Topic {
    Channel,
    Pattern,
    #[cfg(feature = "proxy")]
    ShardChannel,
}

impl Topic {
    /// The command that starts or ends a subscription, which is also the word in its reply.
    pub fn verb(self, subscribes: bool) -> String {
        let prefix = ["", "p", "s"][self as usize];
        format!("{prefix}{}subscribe", if subscribes { "" } else { "un" })
    }

    fn may_bring_events(self, name: &[u8]) -> bool {
        name.starts_with(b"__key") || self == Self::Pattern && name.starts_with(b"*")
    }
}

pub(crate) enum Heard {
    /// A message, as RESP2 has it.
    Message(Bytes),
    /// Messages may have been missed.
    Gap(Error),
}

struct Change {
    topic: Topic,
    subscribes: bool,
    names: Vec<Vec<u8>>,
    done: oneshot::Sender<Result<()>>,
}

/// Dropping it ends its subscriptions.
#[derive(Debug)]
pub(crate) struct Listener {
    changes: mpsc::UnboundedSender<Change>,
    _task: Task,
}

impl Listener {
    /// Listens on a target's shard, or with `Anywhere` on every shard. `deliver` must not wait for anything.
    pub fn new(engine: &Arc<Engine>, target: Target, deliver: impl FnMut(Heard) + Send + 'static) -> Self {
        let (changes, receiver) = mpsc::unbounded_channel();
        let reached = Arc::new(AtomicU32::new(0));
        let mut listeners = engine.listeners.lock();
        listeners.retain(|listener| listener.strong_count() > 0);
        listeners.push(Arc::downgrade(&reached));
        let (engine, deliver) = (engine.clone(), Box::new(deliver));
        let hearing = Hearing { engine, target, deliver, reached, topics: BTreeSet::new(), feeds: Vec::new() };
        Self { changes, _task: Task::spawn(hearing.run(receiver)) }
    }

    /// Ends when the servers have confirmed the change.
    pub fn change(
        &self,
        topic: Topic,
        subscribes: bool,
        names: Vec<Vec<u8>>,
    ) -> impl Future<Output = Result<()>> + use<> {
        let (done, outcome) = oneshot::channel();
        _ = self.changes.send(Change { topic, subscribes, names, done });
        async { outcome.await.unwrap_or_else(|_| Err(Error::Unavailable("the runtime has shut down".to_owned()))) }
    }
}

struct Hearing {
    engine: Arc<Engine>,
    target: Target,
    deliver: Box<dyn FnMut(Heard) + Send>,
    /// The epoch whose shards it listens on.
    reached: Arc<AtomicU32>,
    topics: BTreeSet<(Topic, Vec<u8>)>,
    feeds: Vec<Feed>,
}

/// A subscribed connection. Channels belong to a server and not to a database, so there is one for each server.
struct Feed {
    link: Arc<Link>,
    connection: Arc<Connection>,
    frames: Replies,
    /// All that was published before this view's cut-overs has been heard.
    since: Arc<View>,
    author: Author,
    _permit: OwnedSemaphorePermit,
}

impl Hearing {
    async fn run(mut self, mut changes: mpsc::UnboundedReceiver<Change>) {
        let engine = self.engine.clone();
        loop {
            let version = engine.version();
            let is_whole = self.align().await.is_ok();
            let rest = tokio::time::sleep(if is_whole { PING_INTERVAL } else { RETRY_INTERVAL });
            let changed = engine.changed_since(version);
            tokio::pin!(rest, changed);
            loop {
                let next_frame = std::future::poll_fn(|cx| {
                    // Starting at a random feed keeps a busy one from starving the others.
                    let (count, first) = (self.feeds.len(), fastrand::usize(..));
                    let mut order = (0..count).map(|step| first.wrapping_add(step) % count);
                    let ready = order.find_map(|feed| match self.feeds[feed].frames.poll_next(cx) {
                        Poll::Ready(frame) => Some((feed, frame)),
                        Poll::Pending => None,
                    });
                    ready.map_or(Poll::Pending, Poll::Ready)
                });
                tokio::select! {
                    (feed, frame) = next_frame => if self.hear(feed, frame).await.is_err() { break },
                    Some(change) = changes.recv() => {
                        let outcome = self.change(change.topic, change.subscribes, change.names).await;
                        _ = change.done.send(outcome);
                    }
                    () = &mut changed => break,
                    () = &mut rest => {
                        let ping = Commands::of(&[b"PING"]);
                        self.feeds.iter().for_each(|feed| _ = feed.connection.send(&ping.bytes, 0, None, None));
                        break;
                    }
                }
            }
        }
    }

    async fn change(&mut self, topic: Topic, subscribes: bool, names: Vec<Vec<u8>>) -> Result<()> {
        let started = Instant::now();
        loop {
            let version = self.engine.version();
            match self.align().await {
                Ok(()) => break,
                // Of all shards, one that is down is no reason not to hear the others.
                Err(Stall::Fail(_)) if !self.feeds.is_empty() && self.target == Target::Anywhere => break,
                Err(_) if !subscribes => break,
                Err(stall) => match self.engine.outwait(stall, version, started).await {
                    Err(_) if !self.feeds.is_empty() && self.target == Target::Anywhere => break,
                    waited => waited?,
                },
            }
        }
        let mut command = Commands::default();
        command.add_with(&[topic.verb(subscribes).as_bytes()], names.iter().map(Vec::as_slice));
        let needs_marks = subscribes && names.iter().any(|name| topic.may_bring_events(name));
        for feed in (0..self.feeds.len()).rev() {
            if let Err(refusal @ Error::Redis(_)) = self.subscribe(feed, command.clone(), needs_marks).await {
                return Err(refusal);
            }
        }
        for name in names {
            _ = if subscribes { self.topics.insert((topic, name)) } else { self.topics.remove(&(topic, name)) };
        }
        Ok(())
    }

    /// Listens wherever a message could be published: for an id that is about to move, on both ends.
    async fn align(&mut self) -> Result<(), Stall> {
        let view = self.engine.with_view(|view| Ok(view.clone()))?;
        for feed in (0..self.feeds.len()).rev() {
            if self.feeds[feed].link.connection.is_closed() {
                let cause = self.feeds[feed].link.connection.closed().await;
                self.lose(feed, cause).await;
            } else if self.feeds[feed].since.cut_overs() == view.cut_overs()
                || self.confirm(feed, Commands::default()).await.is_ok()
            {
                self.feeds[feed].since = view.clone();
            }
        }
        let (mut links, mut outcome) = (Vec::new(), Ok(()));
        for shard in self.shards(&view)? {
            match view.shards[shard].primary(Protocol::Resp2) {
                Ok(link) => links.push(link),
                Err(_) if matches!(outcome, Err(Stall::Wait { .. })) => {}
                Err(stall) => outcome = Err(stall),
            }
        }
        for link in &links {
            if !self.feeds.iter().any(|feed| feed.link.is_to_same_server(link))
                && let Err(error) = self.open(link, &view).await
            {
                outcome = outcome.and(Err(error.before_sending().into()));
            }
        }
        if !matches!(outcome, Err(Stall::Wait { .. })) {
            self.reached.store(view.deployment.epoch, SeqCst);
        }
        if outcome.is_ok() {
            for feed in (0..self.feeds.len()).rev() {
                // What has been published there is heard first.
                if !links.iter().any(|link| self.feeds[feed].link.is_to_same_server(link))
                    && self.confirm(feed, Commands::default()).await.is_ok()
                {
                    self.feeds.remove(feed);
                }
            }
        }
        outcome
    }

    fn shards(&self, view: &View) -> Result<Vec<usize>, Stall> {
        if self.target == Target::Anywhere {
            return Ok((0..view.shards.len()).collect());
        }
        let (owner, passage) = view.deployment.locate(view.unit(&self.target)?);
        Ok([owner].into_iter().chain(passage.map(|passage| passage.to)).collect())
    }

    async fn open(&mut self, link: &Arc<Link>, view: &Arc<View>) -> Result<()> {
        let permit = link.permit(Instant::now()).await?;
        let connection = link.open_dedicated(&self.engine.network, Protocol::Resp2).await?;
        let frames = connection.listen(Overflow::Keep)?;
        self.feeds.push(Feed {
            link: link.clone(),
            connection,
            frames,
            since: view.clone(),
            author: Author::Unknown,
            _permit: permit,
        });
        let mut commands = Commands::default();
        self.topics.iter().for_each(|(topic, name)| _ = commands.add(&[topic.verb(true).as_bytes(), name]));
        let needs_marks = self.topics.iter().any(|(topic, name)| topic.may_bring_events(name));
        self.subscribe(self.feeds.len() - 1, commands, needs_marks).await
    }

    async fn subscribe(&mut self, feed: usize, commands: Commands, needs_marks: bool) -> Result<()> {
        self.confirm(feed, commands).await?;
        if !needs_marks {
            return Ok(());
        }
        match self.confirm(feed, Commands::of(&[b"SUBSCRIBE", MARK_CHANNEL])).await {
            Err(Error::Redis(_)) => Ok(()),
            outcome => outcome,
        }
    }

    /// Sends commands on a feed, and hears all that comes until the server has run them.
    async fn confirm(&mut self, feed: usize, mut commands: Commands) -> Result<()> {
        const ECHO: &[u8] = b"shardwise-confirm";
        let Feed { connection, link, .. } = &self.feeds[feed];
        _ = connection.send(&commands.add(&[b"PING", ECHO]).bytes, 0, None, None);
        let (timeout, mut outcome) = (housekeeping_timeout(&link.shard), Ok(()));
        loop {
            let Ok(frame) = tokio::time::timeout(timeout, self.feeds[feed].frames.next()).await else {
                self.feeds[feed].connection.close("it does not answer");
                continue;
            };
            let mut reader = Reader(&frame);
            match reader.item() {
                Item::Bulk(ECHO) => return outcome,
                Item::Sequence(2) if reader.text() == b"pong" && reader.text() == ECHO => return outcome,
                // A user who may not ping gets this in place of the echo.
                Item::Error(text) if text.ends_with(b"'ping' command") => return outcome,
                Item::Error(_) if Error::from_frame(&frame).is_none() => outcome = parse(&frame),
                _ => self.hear(feed, frame).await?,
            }
        }
    }

    /// It fails, and the feed is gone, if the frame says that the connection has ended.
    async fn hear(&mut self, feed: usize, frame: Bytes) -> Result<()> {
        if let Some(error) = Error::from_frame(&frame).map(Error::before_sending) {
            self.feeds.remove(feed);
            (self.deliver)(Heard::Gap(error.clone()));
            return Err(error);
        }
        let mut reader = Reader(&frame);
        match (reader.count(), reader.text()) {
            (3, b"message" | b"smessage") => {}
            (4, b"pmessage") => _ = reader.text(),
            _ => return Ok(()),
        }
        let (Feed { link, since, author, .. }, channel, payload) =
            (&mut self.feeds[feed], reader.text(), reader.text());
        if channel == MARK_CHANNEL {
            *author = Author::after(payload);
        }
        let counts = match KeyspaceEvent::parse(channel, payload) {
            Some(event) => event.counts(&self.engine, link, since, *author).await,
            None => !is_reserved(channel),
        };
        if counts {
            (self.deliver)(Heard::Message(frame));
        }
        Ok(())
    }

    /// Hears what a feed still holds, and reports the gap.
    async fn lose(&mut self, feed: usize, cause: Error) {
        self.feeds[feed].connection.close(&cause.to_string());
        loop {
            let frame = self.feeds[feed].frames.next().await;
            if self.hear(feed, frame).await.is_err() {
                return;
            }
        }
    }
}
