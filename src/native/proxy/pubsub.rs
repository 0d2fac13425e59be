//! A caller's subscriptions, and the messages on their way to it.

use super::caller::Caller;
use super::local::{bulk, integer};
use super::refusals::wrong_arguments;
use super::wire::End;
use crate::native::Result;
use crate::native::engine::{Heard, Listener, Target, Topic};
use crate::native::net::outbox::Outbox;
use crate::native::net::{Allowance, Charge};
use crate::native::resp::{Command, Protocol, Reader};
use bytes::Bytes;
use parking_lot::Mutex;
use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::task::{Context, Waker};

/// A subscriber that falls this far behind is disconnected, as Redis would do.
const BACKLOG_BYTES: usize = 32 * 1024 * 1024;

pub(super) struct Subscriptions {
    listener: Listener,
    topics: BTreeSet<(Topic, Vec<u8>)>,
}

struct Mail {
    messages: VecDeque<Bytes>,
    charge: Charge,
    has_overflowed: bool,
    reader: Option<Waker>,
}

/// Where a caller's messages are put.
#[derive(Clone)]
pub(super) struct Postbox(Arc<Mutex<Mail>>);

/// Where its connection takes them from.
pub(super) struct Mailbox(Arc<Mutex<Mail>>);

impl Postbox {
    /// A caller that is no longer a subscriber would take a message for the reply to its next command.
    pub fn empty(&self) {
        let mut mail = self.0.lock();
        let bytes = mail.charge.bytes();
        mail.messages.clear();
        mail.charge.remove(bytes);
    }

    fn put(&self, heard: Heard) {
        let message = match heard {
            // The channel of the record's name carries only the proxy's own marks.
            Heard::Message(message) if is_mark(&message) => return,
            Heard::Message(message) => Bytes::copy_from_slice(&message),
            Heard::Gap(cause) => return tracing::debug!(%cause, "a subscriber may have missed messages"),
        };
        let mut mail = self.0.lock();
        mail.has_overflowed |= mail.charge.bytes() > BACKLOG_BYTES || !mail.charge.add(message.len());
        if !mail.has_overflowed {
            mail.messages.push_back(message);
        }
        mail.reader.take().into_iter().for_each(Waker::wake);
    }
}

fn is_mark(message: &[u8]) -> bool {
    let mut reader = Reader(message);
    (0..reader.count().saturating_sub(1)).map(|_| reader.text()).last() == Some(crate::native::RECORD_KEY.as_bytes())
}

impl Mailbox {
    pub fn new(allowance: Arc<Allowance>) -> (Self, Postbox) {
        let mail = Arc::new(Mutex::new(Mail {
            messages: VecDeque::new(),
            charge: allowance.charge(),
            has_overflowed: false,
            reader: None,
        }));
        (Self(mail.clone()), Postbox(mail))
    }

    /// Moves messages into `out` until that holds `most` bytes.
    pub fn poll_deliver(
        &mut self,
        cx: &Context<'_>,
        out: &mut Outbox,
        protocol: Protocol,
        most: usize,
    ) -> Result<(), End> {
        let mut mail = self.0.lock();
        if mail.has_overflowed {
            return Err(End::Refused("ERR the subscriber has fallen too far behind its messages"));
        }
        while let Some(message) = (out.len() < most).then(|| mail.messages.pop_front()).flatten() {
            mail.charge.remove(message.len());
            out.copy(if protocol == Protocol::Resp3 { b">" } else { b"*" });
            out.share(message.slice(1..));
        }
        mail.reader = Some(cx.waker().clone());
        Ok(())
    }
}

impl Caller {
    /// Under RESP2 a connection that has subscribed can do little else.
    #[inline]
    pub fn is_only_subscriber(&self) -> bool {
        self.subscriptions.is_some() && self.protocol() == Protocol::Resp2
    }

    pub async fn change_subscriptions(&mut self, name: &str, command: Command<'_>) -> Result<Vec<u8>> {
        let (prefix, subscribes) = name
            .strip_suffix("UNSUBSCRIBE")
            .map_or((&name[..name.len() - "SUBSCRIBE".len()], true), |prefix| (prefix, false));
        let topic = match prefix {
            "P" => Topic::Pattern,
            "S" => Topic::ShardChannel,
            _ => Topic::Channel,
        };
        if subscribes && command.len() == 1 {
            return Err(wrong_arguments(command));
        }
        let (kind, null) = (if self.protocol() == Protocol::Resp3 { b">3\r\n" } else { b"*3\r\n" }, self.null());
        let mut topics = self.subscriptions.as_mut().map(|all| std::mem::take(&mut all.topics)).unwrap_or_default();
        let mut names = Vec::from_iter(command.arguments().skip(1).map(<[u8]>::to_vec));
        if names.is_empty() {
            names.extend(topics.iter().filter(|(of, _)| *of == topic).map(|(_, name)| name.clone()));
        }
        let (postbox, engine) = (self.postbox.clone().expect("only a connection gets here"), &self.engine);
        let listen = || {
            Box::new(Subscriptions {
                listener: Listener::new(engine, Target::Anywhere, move |heard| postbox.put(heard)),
                topics: BTreeSet::new(),
            })
        };
        let all =
            if subscribes { Some(self.subscriptions.get_or_insert_with(listen)) } else { self.subscriptions.as_mut() };
        let outcome = match all.filter(|_| !names.is_empty()) {
            Some(all) => all.listener.change(topic, subscribes, names.clone()).await,
            None => Ok(()),
        };
        // Redis counts the channels of shards apart from the others.
        let is_counted = |(of, _): &&(Topic, Vec<u8>)| (*of == Topic::ShardChannel) == (topic == Topic::ShardChannel);
        let (mut count, mut reply) = (topics.iter().filter(is_counted).count(), Vec::new());
        let mut confirm = |name: &[u8], count: usize| {
            reply.extend([kind, &bulk(topic.verb(subscribes).as_bytes())[..], name, &integer(count)].concat())
        };
        if names.is_empty() {
            confirm(null, count);
        }
        for name in names.into_iter().filter(|_| outcome.is_ok()) {
            let frame = bulk(&name);
            count = if subscribes {
                count + usize::from(topics.insert((topic, name)))
            } else {
                count - usize::from(topics.remove(&(topic, name)))
            };
            confirm(&frame, count);
        }
        self.subscriptions.take_if(|_| topics.is_empty());
        self.subscriptions.iter_mut().for_each(|all| all.topics = std::mem::take(&mut topics));
        outcome.map(|()| reply)
    }
}
