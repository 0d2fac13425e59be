//! Subscriptions that follow their shards through reconnects, failovers and migrations.
//!
//! A message is published on one server, so listening on every server where that could happen gives each exactly once.
//! Whenever one of those has not been heard for a moment, the listener reports a gap.

use super::feed::{Change, Feed, Heard, Milestone, Owner, Refusal, Topic};
use super::link::Link;
use super::reconnect::DRAIN_WAIT;
use super::view::ShardState;
use super::{Engine, Stall, Target, Task, View};
use crate::native::guard::record::MARK_CHANNEL;
use crate::native::net::Connection;
use crate::native::resp::Protocol;
use crate::native::{Error, Result};
use futures_util::FutureExt;
use parking_lot::Mutex;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};
use tokio::sync::Notify;

const RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// Dropping it ends its subscriptions.
pub(crate) struct Listener {
    shared: Arc<Shared>,
    _task: Task,
}

/// Stands for a change that has been sent to the servers.
pub(crate) struct Receipt {
    pub serial: u64,
    refusal: Refusal,
}

struct Shared {
    target: Target,
    deliver: Box<dyn Fn(Heard<'_>) + Send + Sync>,
    state: Mutex<State>,
    /// Tells that a feed has confirmed a change, or that a shard's coverage has changed.
    progress: Notify,
    /// Tells that a feed has started or ended.
    feed_changed: Notify,
}

#[derive(Default)]
struct State {
    topics: BTreeSet<(Topic, Vec<u8>)>,
    /// Counts the changes.
    serial: u64,
    feeds: Vec<(Arc<Feed>, Task)>,
    /// By shard. It is empty until there is a view.
    coverage: HashMap<Arc<str>, Coverage>,
    /// Why there is no view.
    failure: Option<Error>,
}

/// How one shard is heard.
#[derive(Default)]
struct Coverage {
    status: Status,
    /// A gap to report as soon as something can be published there unheard.
    looming_gap: Option<Error>,
    /// Whether a gap has been reported since the shard was last heard.
    is_reported: bool,
}

#[derive(Default, Clone)]
enum Status {
    #[default]
    AwaitsLink,
    Fed(Arc<Feed>),
    /// Nothing can be published there, so it is no reason not to hear the others.
    Down(Error),
    /// It is up, but a feed could not be opened at this time.
    Unheard(Error, Instant),
}

impl Listener {
    /// Listens on a target's shard, or with `Anywhere` on every shard. `deliver` must not wait for anything.
    pub fn new(engine: &Arc<Engine>, target: Target, deliver: impl Fn(Heard<'_>) + Send + Sync + 'static) -> Self {
        let reached = Arc::new(AtomicU32::new(0));
        let mut listeners = engine.listeners.lock();
        listeners.retain(|listener| listener.strong_count() > 0);
        listeners.push(Arc::downgrade(&reached));
        let (state, progress, feed_changed) = Default::default();
        let shared = Arc::new(Shared { target, deliver: Box::new(deliver), state, progress, feed_changed });
        Self { _task: Task::spawn(shared.clone().keep_feeds(engine.clone(), reached)), shared }
    }

    /// Sends changes to the servers at once.
    pub fn change(&self, changes: &[Change]) -> Receipt {
        let (mut state, refusal) = (self.shared.state.lock(), Refusal::default());
        let needs_marks = |it: &Change| it.subscribes && it.names.iter().any(|name| it.topic.may_bring_events(name));
        let marks = Change { topic: Topic::Channel, subscribes: true, names: vec![MARK_CHANNEL.to_vec()] };
        for change in changes.iter().any(needs_marks).then_some(&marks).into_iter().chain(changes) {
            for topic in change.names.iter().map(|name| (change.topic, name.clone())) {
                _ = if change.subscribes { state.topics.insert(topic) } else { state.topics.remove(&topic) };
            }
            state.feeds.iter().for_each(|(feed, _)| feed.send(change, &refusal));
        }
        state.serial += 1;
        state.feeds.iter().for_each(|(feed, _)| feed.ping(Milestone::Serial(state.serial)));
        Receipt { serial: state.serial, refusal }
    }

    /// Ends when every server has made a change.
    pub fn confirmed(&self, receipt: Receipt) -> impl Future<Output = Result<()>> + use<> {
        let shared = self.shared.clone();
        async move {
            shared.until(|state| state.outcome(receipt.serial, shared.target == Target::Anywhere)).await?;
            for (shard, coverage) in &mut shared.state.lock().coverage {
                // This subscriber will miss what is published there between the server's return and that of the feed.
                if let Status::Down(_) = &coverage.status {
                    let cause = Error::Unavailable(format!("shard {shard} was down, and is heard only from now on"));
                    (coverage.looming_gap, coverage.is_reported) = (Some(cause), false);
                }
            }
            receipt.refusal.get().cloned().map_or(Ok(()), Err)
        }
    }

    /// The serial number of the last change.
    #[cfg(feature = "proxy")]
    pub fn serial(&self) -> u64 {
        self.shared.state.lock().serial
    }

    /// Stalls until what is published at a target would reach the subscriptions up to a change. A shard that has been
    /// given up counts as heard, since its subscribers are told of the gap.
    #[cfg(feature = "proxy")]
    pub fn require_heard(&self, view: &View, target: &Target, protocol: Protocol, serial: u64) -> Result<(), Stall> {
        self.require(view.route(target, protocol)?.0, move |status, link| {
            serial == 0 || matches!(status, Status::Down(_) | Status::Unheard(..)) || status.is_fed(link, serial)
        })
    }

    /// Stalls until a target's server has made a change, and is being heard.
    #[cfg(feature = "proxy")]
    pub fn require_fed(&self, view: &View, target: &Target, protocol: Protocol, serial: u64) -> Result<(), Stall> {
        self.require(view.route(target, protocol)?.0, move |status, link| status.is_fed(link, serial))
    }

    #[cfg(feature = "proxy")]
    fn require(
        &self,
        link: Arc<Link>,
        holds: impl Fn(&Status, &Link) -> bool + Send + Sync + 'static,
    ) -> Result<(), Stall> {
        let holds = move |state: &State, link: &Link| {
            holds(state.coverage.get(link.shard.name()).map_or(&Status::AwaitsLink, |it| &it.status), link)
        };
        if holds(&self.shared.state.lock(), &link) {
            return Ok(());
        }
        let shared = self.shared.clone();
        Err(Stall::until(async move {
            let heard = shared.until(|state| holds(state, &link).then_some(()));
            tokio::select! {
                heard = tokio::time::timeout(link.timeouts.connect(), heard) => {
                    heard.map_err(|_| link.connection.silent_error())
                }
                _ = link.connection.closed() => Ok(()),
            }
        }))
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.shared.state.lock().feeds.clear();
    }
}

impl std::fmt::Debug for Listener {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Listener").finish_non_exhaustive()
    }
}

impl State {
    /// `None` while a server has yet to make the change.
    fn outcome(&self, serial: u64, may_lack_some: bool) -> Option<Result<()>> {
        let (mut is_heard, mut down) = (false, self.failure.as_ref());
        for coverage in self.coverage.values() {
            match &coverage.status {
                Status::Fed(feed) if feed.confirmed() >= Some(serial) => is_heard = true,
                Status::Fed(_) | Status::AwaitsLink => return None,
                Status::Down(error) if may_lack_some => down = Some(error),
                Status::Down(error) | Status::Unheard(error, _) => return Some(Err(error.clone())),
            }
        }
        if is_heard { Some(Ok(())) } else { down.cloned().map(Err) }
    }
}

#[cfg(feature = "proxy")]
impl Status {
    fn is_fed(&self, link: &Link, serial: u64) -> bool {
        matches!(self, Self::Fed(feed) if feed.is_on(link) && feed.confirmed() >= Some(serial) && feed.is_connected())
    }
}

impl Shared {
    async fn until<T>(&self, check: impl Fn(&State) -> Option<T>) -> T {
        loop {
            let progress = self.progress.notified();
            if let Some(found) = check(&self.state.lock()) {
                return found;
            }
            progress.await;
        }
    }

    async fn keep_feeds(self: Arc<Self>, engine: Arc<Engine>, reached: Arc<AtomicU32>) {
        loop {
            let (version, feed_changed) = (engine.version(), self.feed_changed.notified());
            let mut is_settled = false;
            let view = engine.first_view().await;
            match view.and_then(|view| Ok((self.shards(&view)?, view))) {
                Ok((shards, view)) => {
                    let gap = self.align(&engine, &view, shards);
                    gap.inspect(|error| self.deliver(Heard::Gap(error)));
                    let state = self.state.lock();
                    if state.outcome(0, true).is_some() {
                        reached.store(view.deployment.epoch, SeqCst);
                    }
                    is_settled = !state.coverage.values().any(|it| matches!(it.status, Status::Unheard(..)));
                }
                Err(error) => self.state.lock().failure = Some(error),
            }
            self.progress.notify_waiters();
            tokio::select! {
                () = engine.changed_since(version) => {}
                () = feed_changed => {}
                () = tokio::time::sleep(RETRY_INTERVAL), if !is_settled => {}
            }
        }
    }

    /// Wherever a message could be published: for an id that is about to move, on both ends.
    fn shards(&self, view: &View) -> Result<Vec<usize>> {
        if self.target == Target::Anywhere {
            return Ok((0..view.shards.len()).collect());
        }
        let (owner, passage) = view.deployment.locate(view.unit(&self.target).map_err(Stall::into_error)?);
        Ok([owner].into_iter().chain(passage.map(|passage| passage.to)).collect())
    }

    /// Has a feed on the primary of each shard, and no others. Gives the cause of a gap, if there has been one.
    fn align(self: &Arc<Self>, engine: &Arc<Engine>, view: &Arc<View>, shards: Vec<usize>) -> Option<Error> {
        let (mut state, mut gap, owners) = (self.state.lock(), None, view.owners());
        let (mut earlier, mut wanted) = (std::mem::take(&mut state.coverage), Vec::new());
        state.failure = None;
        for shard in shards {
            let nodes = &view.shards[shard];
            let (mut coverage, link) =
                (earlier.remove(&nodes.name).unwrap_or_default(), nodes.primary(Protocol::Resp2));
            let was_down = matches!(coverage.status, Status::Down(_));
            let loss = coverage.drop_lost_feed(&link);
            match link {
                Ok(link) => coverage.feed_from(&link, view, || self.feed_on(&mut state, engine, &link, view)),
                Err(Stall::Fail(error)) => coverage.status = Status::Down(error),
                Err(_) if matches!(coverage.status, Status::Fed(_)) => {}
                Err(_) => coverage.status = Status::AwaitsLink,
            }
            // Nothing is published on a shard before it is given keys.
            let cause = coverage.judge(loss, was_down, &view.states[shard]).filter(|_| owners.contains(&nodes.name));
            gap = gap.or(cause.filter(|_| !std::mem::replace(&mut coverage.is_reported, true)));
            wanted.extend(if let Status::Fed(feed) = &coverage.status { Some(feed.clone()) } else { None });
            state.coverage.insert(nodes.name.clone(), coverage);
        }
        for (feed, task) in state.feeds.extract_if(.., |(feed, _)| !wanted.iter().any(|it| Arc::ptr_eq(it, feed))) {
            // What has been published there is heard first.
            feed.ping(Milestone::End);
            if feed.is_connected() {
                tokio::spawn(tokio::time::sleep(DRAIN_WAIT).map(|()| drop(task)));
            }
        }
        gap
    }

    fn feed_on(
        self: &Arc<Self>,
        state: &mut State,
        engine: &Arc<Engine>,
        link: &Arc<Link>,
        view: &Arc<View>,
    ) -> Arc<Feed> {
        if let Some((feed, _)) = state.feeds.iter().find(|(feed, _)| feed.is_on(link) && feed.end().is_none()) {
            return feed.clone();
        }
        let feed = Feed::new(link.clone(), view.clone());
        state.feeds.push((feed.clone(), Task::spawn(feed.clone().run(engine.clone(), self.clone()))));
        feed
    }
}

impl Coverage {
    /// Gives the cause if its feed has ended, or is no longer on the shard's primary.
    fn drop_lost_feed(&mut self, link: &Result<Arc<Link>, Stall>) -> Option<Error> {
        let Status::Fed(feed) = &self.status else { return None };
        self.is_reported &= feed.confirmed().is_none();
        let cause = match (feed.end(), link) {
            (Some(error), _) => error,
            (None, Ok(link)) if !feed.is_on(link) => {
                Error::Unavailable(format!("shard {} has another primary", link.shard.name()))
            }
            (None, Err(Stall::Fail(error))) => error.clone(),
            _ => return None,
        };
        self.status =
            if feed.was_refused() { Status::Unheard(cause.clone(), Instant::now()) } else { Status::AwaitsLink };
        Some(cause)
    }

    fn feed_from(&mut self, link: &Arc<Link>, view: &Arc<View>, open: impl FnOnce() -> Arc<Feed>) {
        match &self.status {
            Status::Fed(feed) => feed.follow(link, view),
            Status::Unheard(_, at) if at.elapsed() < RETRY_INTERVAL => {}
            _ => self.status = Status::Fed(open()),
        }
    }

    /// Gives the cause of a gap. While a primary hands over its commands wait, so a feed that is back in time misses nothing.
    fn judge(&mut self, loss: Option<Error>, was_down: bool, shard: &ShardState) -> Option<Error> {
        if loss.is_some() && !shard.will_pause {
            self.looming_gap = None;
            return loss;
        }
        self.looming_gap = self.looming_gap.take().or(loss);
        match &self.status {
            Status::Fed(feed) if feed.is_connected() => self.looming_gap.take().and(None),
            Status::Fed(_) if shard.is_paused => None,
            Status::AwaitsLink => None,
            Status::Down(_) if was_down => None,
            _ => self.looming_gap.take(),
        }
    }
}

impl Owner for Shared {
    fn deliver(&self, heard: Heard<'_>) {
        (self.deliver)(heard);
    }

    fn catch_up(&self, feed: &Feed, connection: Arc<Connection>) {
        let (state, refusal) = (self.state.lock(), Refusal::default());
        feed.connect(connection);
        for (topic, name) in &state.topics {
            feed.send(&Change { topic: *topic, subscribes: true, names: vec![name.clone()] }, &refusal);
        }
        feed.ping(Milestone::CaughtUp(state.serial, refusal));
        self.feed_changed.notify_one();
    }

    fn repeat(&self, feed: &Feed, mut change: Change) {
        let state = self.state.lock();
        change.names.retain(|name| state.topics.contains(&(change.topic, name.clone())) == change.subscribes);
        feed.send(&change, &Refusal::default());
    }

    fn note_confirmation(&self) {
        self.progress.notify_waiters();
    }

    fn note_start_or_end(&self) {
        self.feed_changed.notify_one();
    }
}
