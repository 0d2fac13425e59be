//! Subscriptions that follow an id through reconnects, failovers, reloads and migrations.

use super::Handle;
use super::link::Link;
use super::routing::Routing;
use crate::native::guard::CHECK_INTERVAL;
use crate::native::net::{Connection, Deadline};
use crate::native::{Error, Result};
use futures_util::Stream;
use redis::{Cmd, Msg, PushInfo, ToRedisArgs, Value};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::Duration;
use tokio::sync::{OwnedSemaphorePermit, mpsc};

/// Messages that may wait for a slow reader. Past that they are dropped, and the reader is told.
const BACKLOG: usize = 65_536;

/// A stream of the messages published on an id's shard. Dropping it unsubscribes.
///
/// An `Err` item says that messages may have been missed, as after a lost connection. The stream goes on after it.
#[derive(Debug)]
pub struct Subscription {
    messages: mpsc::Receiver<Result<Msg>>,
    has_overflowed: Arc<AtomicBool>,
    task: tokio::task::AbortHandle,
}

impl Stream for Subscription {
    type Item = Result<Msg>;

    fn poll_next(mut self: std::pin::Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.has_overflowed.swap(false, Relaxed) {
            return Poll::Ready(Some(Err(Error::Unavailable(format!(
                "messages were dropped, since {BACKLOG} were unread"
            )))));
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

impl Drop for Subscription {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Handle {
    /// Subscribes to channels on this shard's primary, on a dedicated connection.
    pub async fn subscribe(self, channels: impl ToRedisArgs) -> Result<Subscription> {
        self.listen("SUBSCRIBE", channels.to_redis_args()).await
    }

    /// Like [`subscribe`](Self::subscribe), for the channels that match patterns.
    pub async fn psubscribe(self, patterns: impl ToRedisArgs) -> Result<Subscription> {
        self.listen("PSUBSCRIBE", patterns.to_redis_args()).await
    }

    async fn listen(self, verb: &str, names: Vec<Vec<u8>>) -> Result<Subscription> {
        let (sender, messages) = mpsc::channel(BACKLOG);
        let has_overflowed = Arc::new(AtomicBool::new(false));
        let commands = names.iter().map(|name| redis::cmd(verb).arg(name).take()).collect();
        let mut listener =
            Listener { handle: self, commands, sender, has_overflowed: has_overflowed.clone(), ears: Vec::new() };
        listener.align().await?;
        Ok(Subscription { messages, has_overflowed, task: tokio::spawn(listener.run()).abort_handle() })
    }
}

struct Listener {
    handle: Handle,
    commands: Vec<Cmd>,
    sender: mpsc::Sender<Result<Msg>>,
    has_overflowed: Arc<AtomicBool>,
    ears: Vec<Ear>,
}

/// A subscribed connection. Channels belong to a server and not to a database, so there is one for each address.
struct Ear {
    connection: Connection,
    address: String,
    /// The topology that the connection's name announces.
    routing: Weak<Routing>,
    _place: OwnedSemaphorePermit,
}

impl Listener {
    async fn run(mut self) {
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            for ear in std::mem::take(&mut self.ears) {
                match ear.connection.query::<Value>(&redis::cmd("PING")).await {
                    Ok(_) => self.ears.push(ear),
                    Err(error) => self.report(error.before_sending()).await,
                }
            }
            if let Err(error @ Error::Placement(_)) = self.align().await
                && !std::mem::take(&mut self.ears).is_empty()
            {
                self.report(error).await;
            }
        }
    }

    async fn report(&self, error: Error) {
        _ = self.sender.send(Err(error)).await;
    }

    /// Listens wherever a message could be published: for a moving id, on both ends. Each message goes to one of them.
    /// The target comes first, so that the source's connection admits the migration only once both are heard.
    async fn align(&mut self) -> Result<()> {
        let routing = self.handle.client.routing();
        let selection = routing.select(&self.handle.destination)?;
        let deadline = selection.nodes.deadline(Duration::ZERO);
        let mut links = vec![selection.nodes.primary.link(deadline).await?];
        if let Some(moving) = selection.moving.filter(|moving| !moving.target.is_settled()) {
            links.push(moving.source.primary.link(deadline).await?);
        }
        for link in &links {
            self.listen_on(link, &routing, deadline).await.map_err(Error::before_sending)?;
        }
        self.ears.retain(|ear| links.iter().any(|link| link.address.to_string() == ear.address));
        Ok(())
    }

    async fn listen_on(&mut self, link: &Link, routing: &Arc<Routing>, deadline: Deadline) -> Result<()> {
        let address = link.address.to_string();
        let ear = self.ears.iter_mut().find(|ear| ear.address == address);
        if ear.as_ref().is_some_and(|ear| ear.routing.as_ptr() == Arc::as_ptr(routing)) {
            return Ok(());
        }
        let place = link.dedicated.reserve(&link.connection.server, deadline).await?;
        if let Some(ear) = ear {
            // Keeping the connection through a reload neither drops a message nor repeats one.
            ear.connection.rename(&routing.deployment.client_name()).await?;
            (ear.routing, ear._place) = (Arc::downgrade(routing), place);
            return Ok(());
        }
        let (sender, has_overflowed) = (self.sender.clone(), self.has_overflowed.clone());
        let deliver = move |push: PushInfo| {
            if Msg::from_push_info(push).is_some_and(|message| sender.try_send(Ok(message)).is_err()) {
                has_overflowed.store(true, Relaxed);
            }
            Ok::<(), redis::aio::SendError>(())
        };
        let connection = routing.deployment.connect(link.guard.shard(), &link.address, Some(Arc::new(deliver))).await?;
        link.guard.read(&connection).await?;
        for command in &self.commands {
            connection.query::<Value>(command).await?;
        }
        self.ears.push(Ear { connection, address, routing: Arc::downgrade(routing), _place: place });
        Ok(())
    }
}
