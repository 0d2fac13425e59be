//! `SUBSCRIBE`, `PUBLISH`, `PUBSUB` and their kin.

use super::caller::{Caller, Deferred, Next};
use super::fanout::{COUNT_DIGITS, count_channel};
use super::frames::integer;
use super::refusals::wrong_arguments;
use super::subscriptions::Subscriptions;
use crate::native::Result;
use crate::native::engine::{Effect, Home, Request, Role, SHARED_REQUEST_BYTES, Stall, Target, Topic, View};
use crate::native::guard::record::is_reserved;
use crate::native::net::parse;
use crate::native::resp::write::{self, Commands};
use crate::native::resp::{Command, Protocol};
use bytes::Bytes;
use std::time::Instant;

impl Caller {
    /// Under RESP2 a connection that has subscribed can do little else.
    #[inline]
    pub fn is_only_subscriber(&self) -> bool {
        self.subscriptions.as_ref().is_some_and(|all| !all.is_empty()) && self.protocol() == Protocol::Resp2
    }

    pub fn unconfirmed_subscriptions(&self) -> usize {
        self.subscriptions.as_ref().map_or(0, |all| all.unconfirmed())
    }

    pub fn change_subscriptions(&mut self, name: &str, command: Command<'_>) -> Result<Next> {
        let subscribes = !name.ends_with("UNSUBSCRIBE");
        let topic = match name {
            "SUBSCRIBE" | "UNSUBSCRIBE" => Topic::Channel,
            _ if name.starts_with('P') => Topic::Pattern,
            _ => Topic::ShardChannel,
        };
        if subscribes && command.len() == 1 {
            return Err(wrong_arguments(command));
        } else if self.session.pending() > self.unconfirmed_subscriptions() {
            return Ok(Next::AwaitReplies);
        }
        let (position, protocol, mailbox) = (self.next_position(), self.protocol(), self.mailbox().clone());
        let new = || Box::new(Subscriptions::new(self.shared.fanout().clone(), mailbox, &self.allowance));
        let names = command.arguments().skip(1).map(<[u8]>::to_vec).collect();
        let subscriptions = self.subscriptions.get_or_insert_with(new);
        let reply = subscriptions.change(topic, subscribes, names, (self.id, position + 1), protocol)?;
        self.deferred.push_back((position, Deferred::Subscription));
        self.answer(reply);
        Ok(Next::Nothing)
    }

    /// Every subscriber hears every shard, so a message is published on just one.
    pub fn channel_target(&self) -> Target {
        if self.home == Home::Unsaid { Target::Channels } else { self.home.target() }
    }

    /// Says whether every subscription that reached the proxy before this command is in place at a target.
    ///
    /// One Redis runs commands in the order of their arrival, and programs rely on that across connections.
    pub fn has_earlier_subscriptions(&self, view: &View, target: &Target) -> Result<bool, Stall> {
        let Some(serial) = self.subscription_serial else { return Ok(false) };
        let fanout = self.shared.fanout();
        fanout.listener.require_heard(view, target, self.protocol(), serial.max(fanout.checkpoint())).map(|()| true)
    }

    /// For `PUBLISH`, `SPUBLISH` and `PUBSUB`.
    pub fn start_on_channels(&mut self, view: &View, command: Command<'_>, started: Instant) -> Result<Next, Stall> {
        let target = self.channel_target();
        if !self.has_earlier_subscriptions(view, &target)? {
            return Ok(Next::Barrier);
        } else if command.has(0, "PUBSUB") || command.bytes.len() > SHARED_REQUEST_BYTES {
            return Ok(Next::Slow);
        }
        let (position, uncounted) = (self.next_position(), self.uncounted(command));
        let request = Request::new(&target, Role::Write, command.bytes, started);
        self.session.send(view, Request { effect: Effect::Message, ..request })?;
        self.shared.fanout().note_published(command.bytes.len());
        self.deferred.extend((uncounted > 0).then_some((position, Deferred::Receivers(uncounted))));
        Ok(Next::Nothing)
    }

    fn uncounted(&self, publish: Command<'_>) -> usize {
        let topic = if publish.has(0, "PUBLISH") { Topic::Channel } else { Topic::ShardChannel };
        self.shared.fanout().uncounted(topic, publish.argument(1))
    }

    pub async fn run_on_channels(&mut self, command: Command<'_>) -> Result<Bytes> {
        let target = self.channel_target();
        let request = Request::new(&target, Role::Write, command.bytes, Instant::now());
        match command.word(1).as_str() {
            _ if !command.has(0, "PUBSUB") => {
                let uncounted = self.uncounted(command);
                let reply = self.run_request(Request { effect: Effect::Message, ..request }).await?;
                self.shared.fanout().note_published(command.bytes.len());
                Ok(add_receivers(reply, uncounted))
            }
            "NUMSUB" | "SHARDNUMSUB" => self.count_subscribers(request, command).await,
            "CHANNELS" | "SHARDCHANNELS" => {
                let frame = self.run_request(request).await?;
                let Ok(channels) = parse::<Vec<Vec<u8>>>(&frame) else { return Ok(frame) };
                let (channels, mut reply) = (channels.iter().map(Vec::as_slice), Vec::new());
                write::strings(&mut reply, &Vec::from_iter(channels.filter(|channel| !is_reserved(channel))));
                Ok(reply.into())
            }
            _ => self.run_request(request).await,
        }
    }

    async fn count_subscribers(&mut self, request: Request<'_>, command: Command<'_>) -> Result<Bytes> {
        let with_digits = |name: &[u8]| {
            Vec::from_iter([name.to_vec()].into_iter().chain((0..COUNT_DIGITS).map(|digit| count_channel(name, digit))))
        };
        let (names, mut question) = (command.arguments().skip(2), Commands::default());
        let channels = Vec::from_iter(names.clone().flat_map(with_digits));
        question.add_with(&[b"PUBSUB", command.argument(1)], channels.iter().map(Vec::as_slice));
        let frame = self.run_request(Request { bytes: &question.bytes, ..request }).await?;
        let Ok(counts) = parse::<Vec<(Vec<u8>, u64)>>(&frame) else { return Ok(frame) };
        let mut reply = Vec::new();
        write::array(&mut reply, 2 * names.len());
        for counts in counts.chunks(1 + COUNT_DIGITS as usize) {
            let others = counts[1..].iter().enumerate().map(|(digit, (_, proxies))| proxies << digit);
            write::bulk(&mut reply, &counts[0].0);
            reply.extend(integer(counts[0].1 + others.sum::<u64>()));
        }
        Ok(reply.into())
    }
}

/// Completes a server's count of those who have received a message.
pub(super) fn add_receivers(reply: Bytes, uncounted: usize) -> Bytes {
    match parse::<usize>(&reply) {
        Ok(counted @ 1..) => integer(counted + uncounted).into(),
        _ => reply,
    }
}
