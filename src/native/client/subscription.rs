//! Subscriptions on an id's shard, as streams of redis-rs's messages.

use super::{Client, Handle};
use crate::native::engine::{Change, Heard, Listener, Topic};
use crate::native::resp::to_value;
use crate::native::{Error, Result};
use futures_util::Stream;
use redis::{Msg, ToRedisArgs};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll};
use tokio::sync::mpsc;

/// Messages that may wait for a slow reader. Past that they are dropped, and the reader is told.
const BACKLOG: usize = 65_536;

/// A stream of the messages published on an id's shard. Dropping it unsubscribes.
///
/// An `Err` item says that messages may have been missed, as after a lost connection. The stream goes on after it.
#[derive(Debug)]
pub struct Subscription {
    messages: mpsc::Receiver<Result<Msg>>,
    has_overflowed: Arc<AtomicBool>,
    _listener: Listener,
    _client: Client,
}

impl Stream for Subscription {
    type Item = Result<Msg>;

    fn poll_next(mut self: std::pin::Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.has_overflowed.swap(false, Relaxed) {
            let cause = format!("messages were dropped, since {BACKLOG} were unread");
            return Poll::Ready(Some(Err(Error::Unavailable(cause))));
        }
        self.messages.poll_recv(context)
    }
}

impl Subscription {
    /// Waits for the next message.
    pub async fn next_message(&mut self) -> Result<Msg> {
        let ended = || Err(Error::Unavailable("the runtime has shut down".to_owned()));
        futures_util::StreamExt::next(self).await.unwrap_or_else(ended)
    }
}

impl Handle {
    /// Subscribes to channels on this shard's primary, on a dedicated connection.
    pub async fn subscribe(self, channels: impl ToRedisArgs) -> Result<Subscription> {
        self.listen(Topic::Channel, channels.to_redis_args()).await
    }

    /// Like [`subscribe`](Self::subscribe), for the channels that match patterns.
    pub async fn psubscribe(self, patterns: impl ToRedisArgs) -> Result<Subscription> {
        self.listen(Topic::Pattern, patterns.to_redis_args()).await
    }

    async fn listen(self, topic: Topic, names: Vec<Vec<u8>>) -> Result<Subscription> {
        let (sender, messages) = mpsc::channel(BACKLOG);
        let has_overflowed = Arc::new(AtomicBool::new(false));
        let overflow = has_overflowed.clone();
        let listener = Listener::new(self.client.engine(), self.home()?.target(), move |heard| {
            let item = match heard {
                Heard::Message { frame, .. } => Msg::from_owned_value(to_value(frame)).map(Ok),
                Heard::Written(_) => None,
                Heard::Gap(error) => Some(Err(error.clone())),
            };
            if item.is_some_and(|item| sender.try_send(item).is_err()) {
                overflow.store(true, Relaxed);
            }
        });
        let receipt = listener.change(&[Change { topic, subscribes: true, names }]);
        listener.confirmed(receipt).await?;
        Ok(Subscription { messages, has_overflowed, _listener: listener, _client: self.client })
    }
}
