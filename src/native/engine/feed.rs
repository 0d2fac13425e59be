//! One subscribed connection. Channels belong to a server and not to a database, so there is one for each server.
//!
//! It speaks RESP3, which tells messages from replies, and lets it take the name of a new link to the same server.

use super::keyspace_events::{Author, KeyspaceEvent};
use super::link::Link;
use super::{Engine, View};
use crate::native::guard::record::{MARK_CHANNEL, is_reserved};
use crate::native::net::{Connection, Replies, parse};
use crate::native::resp::write::Commands;
use crate::native::resp::{Protocol, Reader};
use crate::native::{Error, Result};
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

/// A feed is pinged this often, which shows that it is alive, and keeps anything on the way from closing it as idle.
const PING_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Topic {
    Channel,
    Pattern,
    ShardChannel,
    /// The names of all keys that are written. It has one name, which is empty.
    Writes,
}

impl Topic {
    /// The command that starts or ends a subscription, which is also the word in its reply.
    pub fn verb(self, subscribes: bool) -> String {
        let prefix = match self {
            Self::Pattern => "p",
            Self::ShardChannel => "s",
            _ => "",
        };
        format!("{prefix}{}subscribe", if subscribes { "" } else { "un" })
    }

    pub(super) fn may_bring_events(self, name: &[u8]) -> bool {
        name.starts_with(b"__") || self == Self::Pattern && name.first().is_some_and(|first| b"_*?[".contains(first))
    }
}

/// Subscriptions to start or to end, in one command.
#[derive(Clone)]
pub(crate) struct Change {
    pub topic: Topic,
    pub subscribes: bool,
    pub names: Vec<Vec<u8>>,
}

#[cfg_attr(not(feature = "proxy"), allow(dead_code, reason = "only the proxy fans messages out"))]
pub(crate) enum Heard<'a> {
    /// It came through this subscription, after its server had made the change with this serial number.
    Message { frame: &'a [u8], topic: Topic, name: &'a [u8], serial: u64 },
    /// The frame of a list of keys that have been written, or a null for all.
    Written(&'a [u8]),
    /// Messages may have been missed.
    Gap(&'a Error),
}

/// Where the first error is left that a server gives to a change.
pub(super) type Refusal = Arc<OnceLock<Error>>;

/// What a feed tells its listener, and needs from it.
pub(super) trait Owner: Send + Sync {
    fn deliver(&self, heard: Heard<'_>);
    /// Hands a feed its connection, and sends it all present subscriptions.
    fn catch_up(&self, feed: &Feed, connection: Arc<Connection>);
    /// Sends a change again, as far as it still holds.
    fn repeat(&self, feed: &Feed, change: Change);
    fn note_confirmation(&self);
    fn note_start_or_end(&self);
}

pub(super) struct Feed {
    state: Mutex<State>,
}

struct State {
    link: Arc<Link>,
    connection: Option<Arc<Connection>>,
    expected: VecDeque<Expected>,
    /// The last change that the server has made.
    confirmed: Option<u64>,
    /// All that was published before this view's cut-overs has been heard.
    since: Arc<View>,
    end: Option<Error>,
}

enum Expected {
    /// One confirmation for each name, or one error for all.
    Change { change: Change, left: usize, refusal: Option<Refusal> },
    /// One reply, after which the feed has reached this.
    Reply(Milestone),
}

pub(super) enum Milestone {
    None,
    Serial(u64),
    /// The subscriptions that it began with are in place, unless one has been refused.
    CaughtUp(u64, Refusal),
    View(Arc<View>),
    /// It has heard all that it was needed for.
    End,
}

impl Feed {
    pub fn new(link: Arc<Link>, since: Arc<View>) -> Arc<Self> {
        let state = State { link, connection: None, expected: VecDeque::new(), confirmed: None, since, end: None };
        Arc::new(Self { state: Mutex::new(state) })
    }

    pub fn is_on(&self, link: &Link) -> bool {
        self.state.lock().link.is_to_same_server(link)
    }

    pub fn is_connected(&self) -> bool {
        self.state.lock().connection.is_some()
    }

    pub fn confirmed(&self) -> Option<u64> {
        self.state.lock().confirmed
    }

    /// Why it has ended, if it has.
    pub fn end(&self) -> Option<Error> {
        self.state.lock().end.clone()
    }

    /// Whether it has ended before it began, though its server is up.
    pub fn was_refused(&self) -> bool {
        let state = self.state.lock();
        state.end.is_some() && state.confirmed.is_none() && !state.link.connection.is_closed()
    }

    pub fn connect(&self, connection: Arc<Connection>) {
        self.state.lock().connection = Some(connection);
    }

    /// A refusal of our own channels is no caller's concern. Before it is connected this does nothing.
    pub fn send(&self, change: &Change, refusal: &Refusal) {
        let Some(first) = change.names.first() else { return };
        let mut command = Commands::default();
        match (change.topic, change.subscribes) {
            (Topic::Writes, true) => command.add(&[b"CLIENT", b"TRACKING", b"ON", b"BCAST"]),
            (Topic::Writes, false) => command.add(&[b"CLIENT", b"TRACKING", b"OFF"]),
            (topic, subscribes) => {
                command.add_with(&[topic.verb(subscribes).as_bytes()], change.names.iter().map(Vec::as_slice))
            }
        };
        let refusal = (change.subscribes && !is_reserved(first)).then(|| refusal.clone());
        self.state
            .lock()
            .send(&command, Expected::Change { change: change.clone(), left: change.names.len(), refusal });
    }

    /// Reaches a milestone once the server has run all that was sent so far.
    pub fn ping(&self, milestone: Milestone) {
        self.state.lock().send(&Commands::of(&[b"PING"]), Expected::Reply(milestone));
    }

    /// Keeps up with a new view, and with a new link to its server, which answers for it in a cut-over.
    pub fn follow(&self, link: &Arc<Link>, view: &Arc<View>) {
        let mut state = self.state.lock();
        let is_successor = !Arc::ptr_eq(&state.link, link) && state.link.shard.name() == link.shard.name();
        if is_successor && state.connection.is_some() {
            state.link = link.clone();
            let rename = Commands::of(&[b"CLIENT", b"SETNAME", link.name(None).as_bytes()]);
            state.send(&rename, Expected::Reply(Milestone::None));
        }
        if state.since.cut_overs() == view.cut_overs() || state.connection.is_none() {
            state.since = view.clone();
        } else {
            state.send(&Commands::of(&[b"PING"]), Expected::Reply(Milestone::View(view.clone())));
        }
    }

    pub async fn run(self: Arc<Self>, engine: Arc<Engine>, owner: Arc<impl Owner>) {
        let link = self.state.lock().link.clone();
        let listen = async {
            let _permit = link.permit(Instant::now()).await?;
            let connection = Arc::new(link.open_another(&engine.network, Protocol::Resp3).await?);
            let frames = connection.listen()?;
            owner.catch_up(&self, connection);
            self.hear(frames, &engine, &*owner, link.timeouts.blocked()).await
        };
        let Err(error): Result<std::convert::Infallible> = listen.await;
        let mut state = self.state.lock();
        (state.end, state.connection) = (Some(error.before_sending()), None);
        drop(state);
        owner.note_start_or_end();
    }

    async fn hear(
        &self,
        mut frames: Replies,
        engine: &Arc<Engine>,
        owner: &impl Owner,
        patience: Duration,
    ) -> Result<std::convert::Infallible> {
        let (mut author, mut refused_while_busy) = (Author::Unknown, Vec::new());
        let (mut silence, mut tick) = (Duration::ZERO, std::pin::pin!(tokio::time::sleep(PING_INTERVAL)));
        loop {
            let frame = tokio::select! {
                biased;
                frame = frames.next() => frame?,
                () = &mut tick => {
                    if silence > patience {
                        return Err(self.state.lock().link.connection.silent_error());
                    }
                    silence += PING_INTERVAL;
                    refused_while_busy.drain(..).for_each(|change| owner.repeat(self, change));
                    self.ping(Milestone::None);
                    tick.as_mut().reset((Instant::now() + PING_INTERVAL).into());
                    continue;
                }
            };
            silence = Duration::ZERO;
            let mut reader = Reader(&frame);
            let topic = match (frame[0], reader.count(), reader.text()) {
                (b'>', 3, b"message") => Topic::Channel,
                (b'>', 3, b"smessage") => Topic::ShardChannel,
                (b'>', 4, b"pmessage") => Topic::Pattern,
                (b'>', 2, b"invalidate") => {
                    owner.deliver(Heard::Written(reader.0));
                    continue;
                }
                _ => {
                    refused_while_busy.extend(self.take_reply(&frame, owner)?);
                    continue;
                }
            };
            let name = reader.text();
            let (channel, payload) = (if topic == Topic::Pattern { reader.text() } else { name }, reader.text());
            if channel == MARK_CHANNEL {
                author = Author::after(payload);
            }
            let counts = match KeyspaceEvent::parse(channel, payload) {
                Some(event) => {
                    let (link, since) = {
                        let state = self.state.lock();
                        (state.link.clone(), state.since.clone())
                    };
                    event.counts(engine, &link, &since, author).await
                }
                None => !is_reserved(channel),
            };
            if counts {
                owner.deliver(Heard::Message { frame: &frame, topic, name, serial: self.confirmed().unwrap_or(0) });
            }
        }
    }

    /// Gives a change that must be sent again, since the server was busy with a script and no caller will hear of that.
    fn take_reply(&self, frame: &[u8], owner: &impl Owner) -> Result<Option<Change>> {
        let mut state = self.state.lock();
        let error = (frame[0] == b'-').then(|| parse::<()>(frame).err()).flatten();
        if let (Some(Expected::Change { left: left @ 2.., .. }), None) = (state.expected.front_mut(), &error) {
            *left -= 1;
            return Ok(None);
        }
        match (state.expected.pop_front(), error) {
            (Some(Expected::Change { refusal: Some(refusal), .. }), Some(error)) => _ = refusal.set(error),
            (Some(Expected::Change { change, .. }), Some(error)) if error.is_reply("BUSY") => return Ok(Some(change)),
            (Some(Expected::Reply(Milestone::View(view))), _) => state.since = view,
            (Some(Expected::Reply(Milestone::End)), _) => return Err(Error::Unavailable("it has left".to_owned())),
            (Some(Expected::Reply(Milestone::CaughtUp(_, refusal))), _) if refusal.get().is_some() => {
                return Err(refusal.get().expect("it is set").clone());
            }
            (Some(Expected::Reply(Milestone::Serial(serial) | Milestone::CaughtUp(serial, _))), _) => {
                let is_first = state.confirmed.replace(serial).is_none();
                if is_first { owner.note_start_or_end() } else { owner.note_confirmation() }
            }
            _ => {}
        }
        Ok(None)
    }
}

impl State {
    fn send(&mut self, command: &Commands, expected: Expected) {
        if self.connection.as_ref().is_some_and(|connection| connection.send(&command.bytes, 0).is_ok()) {
            self.expected.push_back(expected);
        }
    }
}
