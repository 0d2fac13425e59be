//! `SUBSCRIBE` and its kin.

use super::caller::Caller;
use super::frames::{bulk, integer};
use super::mail::Subscriptions;
use super::refusals::wrong_arguments;
use crate::native::Result;
use crate::native::engine::{Listener, Target, Topic};
use crate::native::resp::{Command, Protocol};
use std::collections::BTreeSet;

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
