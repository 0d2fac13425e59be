//! One caller's subscriptions, and the changes to them that the servers have yet to confirm.

use super::fanout::{Fanout, SubscriberId};
use super::frames::{bulk, integer};
use super::mailbox::Mailbox;
use crate::native::engine::Topic;
use crate::native::net::{Allowance, Charge};
use crate::native::resp::{Protocol, write};
use crate::native::{Error, Result};
use futures_util::future::{BoxFuture, FutureExt};
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

/// A name is kept for the caller, for the fan-out and for the listener, each with its bookkeeping.
fn memory_for(name: &[u8]) -> usize {
    3 * name.len() + 512
}

type Named = Vec<(Vec<u8>, SubscriberId)>;

/// Dropping it ends them.
pub(super) struct Subscriptions {
    fanout: Arc<Fanout>,
    mailbox: Mailbox,
    /// By topic.
    names: [BTreeMap<Vec<u8>, SubscriberId>; 3],
    charge: Charge,
    unconfirmed: VecDeque<Unconfirmed>,
}

struct Unconfirmed {
    topic: Topic,
    subscribes: bool,
    subscriptions: Named,
    /// The lock is never taken. It lets a caller be shared between threads.
    confirmation: parking_lot::Mutex<BoxFuture<'static, Result<()>>>,
}

impl Subscriptions {
    pub fn new(fanout: Arc<Fanout>, mailbox: Mailbox, allowance: &Arc<Allowance>) -> Self {
        Self { fanout, mailbox, names: Default::default(), charge: allowance.charge(), unconfirmed: VecDeque::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.names.iter().all(BTreeMap::is_empty)
    }

    /// Whether the caller has been told of any that it still has.
    pub fn is_confirmed(&self) -> bool {
        let count = |subscribes: bool| -> usize {
            self.unconfirmed.iter().filter(|it| it.subscribes == subscribes).map(|it| it.subscriptions.len()).sum()
        };
        self.names.iter().map(BTreeMap::len).sum::<usize>() + count(false) > count(true)
    }

    pub fn unconfirmed(&self) -> usize {
        self.unconfirmed.len()
    }

    /// Sends a change to the servers, and gives the frames with which to answer once they have confirmed it.
    pub fn change(
        &mut self,
        topic: Topic,
        subscribes: bool,
        mut names: Vec<Vec<u8>>,
        id: SubscriberId,
        protocol: Protocol,
    ) -> Result<Vec<u8>> {
        let is_new = |name: &&Vec<u8>| subscribes && !self.names[topic as usize].contains_key(*name);
        if !self.charge.has_room(names.iter().filter(is_new).map(|name| memory_for(name)).sum()) {
            return Err(Error::Refused("so many subscriptions pass the proxy's limit on memory".to_owned()));
        } else if names.is_empty() {
            names.extend(self.names[topic as usize].keys().cloned());
        }
        let start = [
            if protocol == Protocol::Resp3 { b">3\r\n" } else { b"*3\r\n" },
            &bulk(topic.verb(subscribes).as_bytes())[..],
        ];
        let (mut reply, mut changed) = (Vec::new(), Named::new());
        if names.is_empty() {
            reply.extend([&start.concat(), write::null(protocol), &integer(self.count(topic))].concat());
        }
        for name in names {
            reply.extend([start.concat(), bulk(&name)].concat());
            let id = if subscribes { self.add(topic, &name, id) } else { self.remove(topic, &name) };
            changed.extend(id.map(|id| (name, id)));
            reply.extend(integer(self.count(topic)));
        }
        let receipt = match subscribes {
            true => {
                let names = Vec::from_iter(changed.iter().map(|(name, _)| name.clone()));
                self.fanout.subscribe(topic, &names, id, &self.mailbox)
            }
            false => self.fanout.unsubscribe(topic, &changed),
        };
        let confirmation = self.fanout.listener.confirmed(receipt).boxed().into();
        self.unconfirmed.push_back(Unconfirmed { topic, subscribes, subscriptions: changed, confirmation });
        Ok(reply)
    }

    /// Waits for the oldest change. A subscription that fails is undone, and nothing keeps one from ending.
    pub fn poll_confirmation(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let outcome = ready!(self.unconfirmed[0].confirmation.get_mut().poll_unpin(cx));
        let Unconfirmed { topic, subscribes, mut subscriptions, .. } =
            self.unconfirmed.pop_front().expect("one is due");
        if !subscribes {
            self.fanout.forget(topic, &subscriptions);
            return Poll::Ready(Ok(()));
        } else if outcome.is_err() {
            subscriptions.retain(|(name, id)| self.names[topic as usize].get(name) == Some(id));
            self.end(topic, subscriptions);
            // The answers to later changes have counted on this one.
            if !self.unconfirmed.is_empty() {
                self.mailbox.disconnect();
            }
        }
        Poll::Ready(outcome)
    }

    /// Redis counts the channels of shards apart from the others.
    fn count(&self, topic: Topic) -> usize {
        let [channels, patterns, shard_channels] = self.names.each_ref().map(BTreeMap::len);
        if topic == Topic::ShardChannel { shard_channels } else { channels + patterns }
    }

    /// `None` if it has the subscription already.
    fn add(&mut self, topic: Topic, name: &[u8], id: SubscriberId) -> Option<SubscriberId> {
        let names = &mut self.names[topic as usize];
        (!names.contains_key(name)).then(|| {
            self.charge.force(memory_for(name));
            *names.entry(name.to_vec()).or_insert(id)
        })
    }

    fn remove(&mut self, topic: Topic, name: &[u8]) -> Option<SubscriberId> {
        self.names[topic as usize].remove(name).inspect(|_| self.charge.remove(memory_for(name)))
    }

    fn end(&mut self, topic: Topic, subscriptions: Named) {
        if !subscriptions.is_empty() {
            subscriptions.iter().for_each(|(name, _)| _ = self.remove(topic, name));
            self.fanout.unsubscribe(topic, &subscriptions);
            self.fanout.forget(topic, &subscriptions);
        }
    }
}

impl Drop for Subscriptions {
    fn drop(&mut self) {
        for topic in [Topic::Channel, Topic::Pattern, Topic::ShardChannel] {
            self.end(topic, self.names[topic as usize].clone().into_iter().collect());
        }
        for ending in self.unconfirmed.iter().filter(|change| !change.subscribes) {
            self.fanout.forget(ending.topic, &ending.subscriptions);
        }
    }
}
