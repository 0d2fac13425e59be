//! What redis-rs's commands and pipelines run on.

mod shortcut;
mod watch;

use super::routing::{Destination, Needs, Role, Selection};
use super::{Client, blocking, moving};
use crate::native::commands::{Class, classify, has_word};
use crate::native::net::Request;
use crate::native::{Error, Result};
use redis::aio::ConnectionLike;
use redis::{Cmd, Pipeline, RedisFuture, Value};
use std::borrow::Cow;
use std::time::Duration;
use watch::Watch;

/// An id's shard, as a connection for redis-rs's [`AsyncCommands`](redis::AsyncCommands), pipelines and scripts.
///
/// A handle costs next to nothing to make, and looks up its shard again for every command, so it follows reloads,
/// failovers and migrations.
///
/// - A transaction is `redis::pipe().atomic()`. After `WATCH` the handle holds a dedicated connection until its next
///   transaction, which gives `None` if a watched key has changed.
/// - A blocking command gets a dedicated connection by itself.
/// - A command that would change a shared connection, such as `SELECT` or a bare `MULTI`, is refused.
/// - A command that may have written is never sent twice. See [`Error::OutcomeUnknown`].
pub struct Handle {
    pub(super) client: Client,
    pub(super) destination: Destination,
    role: Role,
    label: Cow<'static, str>,
    /// Kept only while something listens for the events that show it.
    traced_id: Option<Box<str>>,
    watch: Option<Box<Watch>>,
}

impl Handle {
    pub(super) fn new(client: &Client, destination: Destination, role: Role) -> Self {
        Self { client: client.clone(), destination, role, label: Cow::Borrowed(""), traced_id: None, watch: None }
    }

    pub(super) fn for_id(client: &Client, id: &str, role: Role) -> Self {
        let traced_id = tracing::enabled!(target: "shardwise::route", tracing::Level::DEBUG).then(|| id.into());
        Self { traced_id, ..Self::new(client, Destination::Id(crate::ids::checked_hash(id.as_bytes())), role) }
    }

    /// Names the caller in the `shardwise::route` events that this handle's commands give.
    #[must_use]
    pub fn label(self, label: impl Into<Cow<'static, str>>) -> Self {
        Self { label: label.into(), ..self }
    }

    /// Which of a command's arguments are keys, as the server sees it. The command's name is at 0.
    pub async fn key_positions(&self, command: &Cmd) -> Result<Vec<usize>> {
        let routing = self.client.routing();
        let selection = routing.select(&self.destination)?;
        let link = selection.any_link(selection.nodes.deadline(Duration::ZERO)).await?;
        routing.commands.key_positions(&link.connection, command).await
    }

    async fn command(&mut self, command: &Cmd) -> Result<Value> {
        match classify(command)? {
            Class::Watch => Box::pin(self.start_watch(command)).await,
            Class::Unwatch => Box::pin(self.end_watch()).await,
            Class::Blocking => Box::pin(blocking::run(self, command)).await,
            Class::Cursor if !has_word(command, 0, "SCAN") => Box::pin(moving::cursor::run(self, command)).await,
            Class::Wait => Err(Error::Refused(
                "alone, WAIT would not know which writes to wait for; put it in one pipeline with them".to_owned(),
            )),
            class => self.run(Request::Command(command), Needs::NONE.with(class)).await,
        }
    }

    async fn pipeline(&mut self, pipeline: &Pipeline) -> Result<Vec<Value>> {
        let (mut needs, mut pops) = (Needs::NONE, false);
        for command in pipeline.cmd_iter() {
            let class = classify(command)?;
            if matches!(class, Class::Watch | Class::Unwatch) {
                return Err(Error::Refused("send WATCH and UNWATCH by themselves, not in a pipeline".to_owned()));
            }
            (needs, pops) = (needs.with(class), pops || class == Class::Blocking);
        }
        if pipeline.is_transaction() {
            return Ok(vec![match self.watch.take() {
                Some(watch) => Box::pin(watch.commit(self, pipeline)).await?,
                None => self.run(Request::Pipeline(pipeline), needs).await?,
            }]);
        }
        if pops && self.client.routing().select(&self.destination)?.moving.is_some() {
            return Box::pin(self.one_by_one(pipeline)).await;
        }
        Ok(self.run(Request::Pipeline(pipeline), needs).await?.into_sequence().unwrap_or_default())
    }

    /// A moving id's keys may change shard while a command blocks, so each is routed by itself.
    async fn one_by_one(&mut self, pipeline: &Pipeline) -> Result<Vec<Value>> {
        let mut replies = Vec::new();
        for command in pipeline.cmd_iter() {
            match self.command(command).await {
                Ok(reply) => replies.push(reply),
                Err(error) if replies.is_empty() => return Err(error),
                Err(error) => return Err(Error::OutcomeUnknown(format!("only part of the pipeline ran: {error}"))),
            }
        }
        Ok(replies)
    }

    pub(super) async fn run(&self, request: Request<'_>, needs: Needs) -> Result<Value> {
        let routing = self.client.routing();
        let selection = routing.select(&self.destination)?;
        self.trace(selection);
        // What is read under a watch decides a write, so it must not lag.
        let role = if self.watch.is_some() { Role::Write } else { self.role };
        selection.run(role, request, needs).await
    }

    pub(super) fn trace(&self, selection: Selection<'_>) {
        trace_choice(&self.label, self.traced_id.as_deref().unwrap_or_default(), self.role, selection);
    }
}

pub(super) fn trace_choice(label: &str, id: &str, role: Role, selection: Selection<'_>) {
    let (shard, moving) = (selection.nodes.shard(), selection.moving.is_some());
    tracing::debug!(target: "shardwise::route", label, id, role = role.name(), index = shard.index(), shard = shard.name(), moving);
}

impl ConnectionLike for Handle {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        match self.shortcut(command) {
            Some(shortcut) => Box::pin(shortcut.send(command)),
            None => Box::pin(async move { Ok(self.command(command).await?) }),
        }
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        pipeline: &'a Pipeline,
        _: usize,
        _: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        Box::pin(async move { Ok(self.pipeline(pipeline).await?) })
    }

    fn get_db(&self) -> i64 {
        self.client
            .routing()
            .select(&self.destination)
            .map_or(0, |selection| selection.nodes.shard().settings().database.into())
    }
}

impl std::fmt::Debug for Handle {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Handle")
            .field("destination", &self.destination)
            .field("role", &self.role)
            .finish_non_exhaustive()
    }
}
