//! What redis-rs's commands and pipelines run on.

use super::{Client, policy};
use crate::ids::IdError;
use crate::native::commands::{Class, Keys, blocking};
use crate::native::engine::{Call, Home, Request, Role, SHARED_REQUEST_BYTES, Session, Stall, Target, View, Watch};
use crate::native::net::Overflow;
use crate::native::resp::write::{self, Commands};
use crate::native::resp::{OwnedCommand, Protocol, to_value};
use crate::native::{Error, Result};
use bytes::Bytes;
use redis::aio::ConnectionLike;
use redis::{Cmd, Pipeline, RedisFuture, Value};
use std::borrow::Cow;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio_util::sync::CancellationToken;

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
    home: Result<Home, IdError>,
    role: Role,
    label: Cow<'static, str>,
    /// Kept only while something listens for the events that show it.
    traced_id: Option<Box<str>>,
    watch: Option<Box<Watch>>,
}

impl Handle {
    pub(super) fn new(client: &Client, home: Result<Home, IdError>, role: Role) -> Self {
        Self { client: client.clone(), home, role, label: Cow::Borrowed(""), traced_id: None, watch: None }
    }

    pub(super) fn for_id(client: &Client, id: &str, role: Role) -> Self {
        let traced_id = tracing::enabled!(target: "shardwise::route", tracing::Level::DEBUG).then(|| id.into());
        Self { traced_id, ..Self::new(client, policy::home_of(id), role) }
    }

    /// Names the caller in the `shardwise::route` events that this handle's commands give.
    #[must_use]
    pub fn label(self, label: impl Into<Cow<'static, str>>) -> Self {
        Self { label: label.into(), ..self }
    }

    /// Which of a command's arguments are keys. The command's name is at 0.
    pub async fn key_positions(&self, command: &Cmd) -> Result<Vec<usize>> {
        let command = OwnedCommand::from(command);
        let mut call = Call::new(command.borrow());
        self.client.engine().describe(&mut call).await?;
        Ok(call.key_positions().into_vec())
    }

    pub(super) fn home(&self) -> Result<&Home> {
        self.home.as_ref().map_err(|error| policy::refuse_id(*error))
    }

    async fn command(&mut self, source: &Cmd) -> Result<Value> {
        let command = OwnedCommand::from(source);
        let mut call = self.client.engine().call(command.borrow());
        policy::require_shareable(source, &call)?;
        match call.spec.class {
            Class::Connection if call.command.has(0, "WATCH") => return Box::pin(self.start_watch(&call)).await,
            Class::Connection => {
                self.watch.take().into_iter().for_each(|watch| watch.end());
                return Ok(Value::Okay);
            }
            Class::Wait => {
                let cause = "alone, WAIT would not know which writes to wait for; put it in one pipeline with them";
                return Err(Error::Refused(cause.to_owned()));
            }
            _ if !policy::is_plain(&call, self.role) => {
                Box::pin(policy::admit(self.client.engine(), &mut call, self.home()?, self.role)).await?;
            }
            _ => {}
        }
        if !shares_connection(&call) {
            return Box::pin(self.run_by_itself(&call)).await;
        }
        let (mut session, started) = (self.session(), Instant::now());
        self.client.engine().when_ready(started, |view| self.send(view, &mut session, &call, started)).await?;
        decode(session.next().await)
    }

    async fn start_watch(&mut self, call: &Call<'_>) -> Result<Value> {
        if self.role == Role::Read {
            return Err(Error::Refused("WATCH needs the primary; use write(id)".to_owned()));
        }
        let started = Instant::now();
        let target = self.aim(std::slice::from_ref(call), started).await?;
        let request = Request::new(&target, self.role, call.command.bytes, started);
        let mut session = self.session();
        decode(Watch::add(&mut self.watch, &mut session, request).await)
    }

    fn session(&self) -> Session {
        Session::new(self.client.engine().clone(), Protocol::Resp2, Overflow::Keep)
    }

    #[inline]
    fn send(&self, view: &View, session: &mut Session, call: &Call<'_>, started: Instant) -> Result<usize, Stall> {
        let shard = send_call(&self.client, view, session, self.home()?, self.role, call, started)?;
        policy::trace(&self.label, self.traced_id.as_deref().unwrap_or_default(), self.role, view, shard);
        Ok(shard)
    }

    async fn aim(&self, calls: &[Call<'_>], started: Instant) -> Result<Target> {
        let home = self.home()?;
        let aim = |view: &Arc<View>| {
            let target =
                calls.iter().try_fold(Target::Anywhere, |all, call| view.aim(home, call).map(|one| all.and(one)))?;
            let target = if calls.is_empty() { home.target() } else { target };
            let shard = view.locate(&target)?.shard;
            policy::trace(&self.label, self.traced_id.as_deref().unwrap_or_default(), self.role, view, shard);
            Ok(target)
        };
        self.client.engine().when_ready(started, aim).await
    }

    /// For a command that blocks, is huge, or needs something done after it.
    pub(super) async fn run_by_itself(&self, call: &Call<'_>) -> Result<Value> {
        let (engine, command, started) = (self.client.engine(), call.command, Instant::now());
        let target = self.aim(std::slice::from_ref(call), started).await?;
        let scripts = engine.note_script(command);
        let request =
            Request { scripts: scripts.as_slice(), ..Request::new(&target, self.role, command.bytes, started) };
        let mut session = self.session();
        if call.spec.class == Class::Blocking {
            return decode(
                session.block(request, call, &CancellationToken::new()).await.map(Option::unwrap_or_default),
            );
        } else if command.bytes.len() > SHARED_REQUEST_BYTES {
            return Ok(to_value(&session.run(request).await?[0]));
        }
        if call.spec.class == Class::Cursor && !command.has(0, "SCAN") {
            return decode(engine.scan_key(request, command, &mut session).await);
        }
        let send =
            |view: &Arc<View>| Ok((session.send(view, request.on_primary(!command.has(0, "KEYS")))?, view.clone()));
        let (shard, view) = engine.when_ready(started, send).await?;
        let mut reply = decode(session.next().await)?;
        let keys = match &mut reply {
            _ if call.spec.class == Class::Flush => {
                // Only now is it certain that the server is the same, so the record goes back before any new key.
                engine.check_record(&target).await;
                None
            }
            Value::Array(page) if command.has(0, "SCAN") => page.last_mut(),
            keys => Some(keys),
        };
        if let Some(Value::Array(keys)) = keys {
            keys.retain(|key| !matches!(key, Value::BulkString(key) if !view.shows(shard, key)));
        }
        Ok(reply)
    }

    async fn pipeline(&mut self, pipeline: &Pipeline) -> Result<Vec<Value>> {
        let commands = Vec::from_iter(pipeline.cmd_iter().map(OwnedCommand::from));
        let mut calls = Vec::with_capacity(commands.len());
        for (source, command) in pipeline.cmd_iter().zip(&commands) {
            let mut call = self.client.engine().call(command.borrow());
            policy::require_shareable(source, &call)?;
            if call.spec.class == Class::Connection {
                return Err(Error::Refused("send WATCH and UNWATCH by themselves, not in a pipeline".to_owned()));
            } else if !policy::is_plain(&call, self.role) {
                Box::pin(policy::admit(self.client.engine(), &mut call, self.home()?, self.role)).await?;
            }
            calls.push(call);
        }
        if pipeline.is_transaction() || calls.iter().any(|call| call.spec.class == Class::Wait) {
            return Box::pin(self.run_together(&calls, pipeline.is_transaction())).await;
        }
        let mut replies = Vec::with_capacity(calls.len());
        for run in calls.chunk_by(|one, next| shares_connection(one) && shares_connection(next)) {
            let outcome = match run {
                [call] if !shares_connection(call) => {
                    Box::pin(self.run_by_itself(call)).await.map(|reply| replies.push(reply))
                }
                _ => self.run_shared(run, &mut replies).await,
            };
            match outcome {
                Ok(()) => {}
                Err(error) if replies.is_empty() || matches!(error, Error::OutcomeUnknown(_)) => return Err(error),
                Err(error) => return Err(Error::OutcomeUnknown(format!("only part of the pipeline ran: {error}"))),
            }
        }
        Ok(replies)
    }

    async fn run_shared(&self, calls: &[Call<'_>], replies: &mut Vec<Value>) -> Result<()> {
        let (mut session, started, mut sent) = (self.session(), Instant::now(), 0);
        let send_all = |view: &Arc<View>| {
            while let Some(call) = calls.get(sent) {
                self.send(view, &mut session, call, started)?;
                sent += 1;
            }
            Ok(())
        };
        let outcome = self.client.engine().when_ready(started, send_all).await;
        while session.pending() > 0 {
            replies.push(decode(session.next().await)?);
        }
        outcome
    }

    /// For commands that must share one connection: a transaction, or writes and the `WAIT` for them.
    async fn run_together(&mut self, calls: &[Call<'_>], is_transaction: bool) -> Result<Vec<Value>> {
        let (engine, started, watch) =
            (self.client.engine().clone(), Instant::now(), self.watch.take_if(|_| is_transaction));
        let (target, mut commands) = (self.aim(calls, started).await?, Commands::default());
        let (opening, closing) = (is_transaction.then_some(write::MULTI), is_transaction.then_some(write::EXEC));
        let parts = opening.into_iter().chain(calls.iter().map(|call| call.command.bytes)).chain(closing);
        parts.for_each(|command| _ = commands.add_packed(command));
        let scripts = Vec::from_iter(calls.iter().filter_map(|call| engine.note_script(call.command)));
        let request = Request {
            count: commands.count,
            scripts: &scripts,
            ..Request::new(&target, self.role, &commands.bytes, started)
        };
        let frames = match watch {
            Some(watch) => watch.commit(&mut self.session(), request).await?,
            None if is_transaction => self.session().run(request).await?,
            None => {
                let blocks = calls
                    .iter()
                    .filter(|call| !is_transaction && matches!(call.spec.class, Class::Wait | Class::Blocking));
                let blocks_for = blocks
                    .filter_map(|call| blocking::timeout(call.command))
                    .fold(Duration::ZERO, Duration::saturating_add);
                self.session().run_alone(request, blocks_for).await?
            }
        };
        if calls.iter().any(|call| call.spec.class == Class::Flush) {
            engine.check_record(&target).await;
        }
        if is_transaction {
            transaction_reply(&frames).map(|reply| vec![reply])
        } else {
            Ok(frames.iter().map(|frame| to_value(frame)).collect())
        }
    }
}

/// Whether a command can simply be queued on the shared connection, and its reply passed on.
#[inline]
pub(super) fn shares_connection(call: &Call<'_>) -> bool {
    match call.spec.class {
        Class::Blocking | Class::Flush | Class::Cursor => false,
        Class::Read if call.spec.keys == Keys::None && call.command.has(0, "KEYS") => false,
        _ => call.command.bytes.len() <= SHARED_REQUEST_BYTES,
    }
}

#[inline]
pub(super) fn send_call(
    client: &Client,
    view: &View,
    session: &mut Session,
    home: &Home,
    role: Role,
    call: &Call<'_>,
    started: Instant,
) -> Result<usize, Stall> {
    let (target, script) = (view.aim(home, call)?, client.engine().note_script(call.command));
    let request = Request { scripts: script.as_slice(), ..Request::new(&target, role, call.command.bytes, started) };
    session.send(view, request)
}

/// An error from Redis stays a value, so that each command of a pipeline keeps its own.
#[inline]
pub(super) fn decode(reply: Result<Bytes>) -> Result<Value> {
    reply.map(|frame| to_value(&frame))
}

/// The reply to `EXEC`, or the error that aborted the transaction.
fn transaction_reply(frames: &[Bytes]) -> Result<Value> {
    match frames.last().map(|frame| to_value(frame)).unwrap_or_default() {
        Value::ServerError(aborted) => {
            let refusal = frames.iter().find(|frame| frame[0] == b'-').map(|frame| to_value(frame));
            Err(Error::Redis(refusal.and_then(|value| value.extract_error().err()).unwrap_or_else(|| aborted.into())))
        }
        reply => Ok(reply),
    }
}

impl ConnectionLike for Handle {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        Box::pin(async move { Ok(self.command(command).await?) })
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
        let (engine, Ok(home)) = (self.client.engine(), &self.home) else { return 0 };
        let live = engine.view().and_then(|view| Some(view.database(view.locate(&home.target()).ok()?.shard)));
        let listed = || {
            let listing = engine.listing();
            let shard = match home {
                Home::Id(hash) => Some(listing.listed().route_hash(*hash).shard),
                Home::Shard(name) => listing.listed().shard(name),
                #[cfg(feature = "proxy")]
                _ => None,
            };
            shard.map(|shard| shard.settings().database)
        };
        live.or_else(listed).unwrap_or(0).into()
    }
}

impl std::fmt::Debug for Handle {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Handle").field("home", &self.home).field("role", &self.role).finish_non_exhaustive()
    }
}
