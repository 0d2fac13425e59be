//! Commands for many ids at once.

use super::handle::{Handle, decode, send_call, shares_connection};
use super::{Client, policy};
use crate::ids::IdError;
use crate::native::commands::Class;
use crate::native::engine::{Call, Home, Role, Session, Stall, View};
use crate::native::net::Overflow;
use crate::native::resp::{OwnedCommand, Protocol};
use crate::native::{Error, Result};
use futures_util::future::BoxFuture;
use redis::{Cmd, RedisResult, Value};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

type Results = Vec<RedisResult<Value>>;

struct Line {
    home: Result<Home, IdError>,
    /// Kept only while something listens for the events that show it.
    traced_id: Option<Box<str>>,
    command: Cmd,
}

impl Client {
    /// Runs each command on its id's primary, and gives one result for each, in the same order.
    ///
    /// Commands are pipelined, and the shards work at the same time. The commands of one id run in order. A failed
    /// command or shard fails no other.
    #[must_use = "nothing is sent until this is awaited"]
    pub fn write_batch<I: AsRef<str>>(
        &self,
        commands: impl IntoIterator<Item = (I, Cmd)>,
    ) -> BoxFuture<'static, Results> {
        self.collect(Role::Write, lines(commands))
    }

    /// Like [`write_batch`](Self::write_batch), on the servers that [`read`](Self::read) would use.
    #[must_use = "nothing is sent until this is awaited"]
    pub fn read_batch<I: AsRef<str>>(
        &self,
        commands: impl IntoIterator<Item = (I, Cmd)>,
    ) -> BoxFuture<'static, Results> {
        self.collect(Role::Read, lines(commands))
    }

    /// Like [`write_batch`](Self::write_batch), or [`read_batch`](Self::read_batch) if it `only_reads`, but hands over
    /// each result as it comes. Memory stays bounded however large the replies are: while `each` is slow the client's
    /// connections wait for it, and so do their other callers.
    pub async fn stream_batch<I: AsRef<str>>(
        &self,
        only_reads: bool,
        commands: impl IntoIterator<Item = (I, Cmd)>,
        each: impl FnMut(RedisResult<Value>),
    ) {
        let role = if only_reads { Role::Read } else { Role::Write };
        Batch::new(self.clone(), role, Overflow::Pause).run(&lines(commands), each).await;
    }

    /// The future holds nothing of the caller's, so it can be sent to any thread.
    fn collect(&self, role: Role, lines: Vec<Line>) -> BoxFuture<'static, Results> {
        let batch = Batch::new(self.clone(), role, Overflow::Keep);
        Box::pin(async move {
            let mut results = Vec::with_capacity(lines.len());
            batch.run(&lines, |result| results.push(result)).await;
            results
        })
    }
}

fn lines<I: AsRef<str>>(commands: impl IntoIterator<Item = (I, Cmd)>) -> Vec<Line> {
    let is_traced = tracing::enabled!(target: "shardwise::route", tracing::Level::DEBUG);
    let line = |(id, command): (I, Cmd)| Line {
        home: policy::home_of(id.as_ref()),
        traced_id: is_traced.then(|| id.as_ref().into()),
        command,
    };
    commands.into_iter().map(line).collect()
}

struct Batch {
    client: Client,
    role: Role,
    session: Session,
    command: OwnedCommand,
    /// The shards that have failed. A later command must not overtake one that may still run, nor wait for them again.
    failed: HashMap<String, Error>,
}

impl Batch {
    fn new(client: Client, role: Role, overflow: Overflow) -> Self {
        let session = Session::new(client.engine().clone(), Protocol::Resp2, overflow);
        Self { client, role, session, command: OwnedCommand::default(), failed: HashMap::new() }
    }

    async fn run(mut self, lines: &[Line], mut each: impl FnMut(RedisResult<Value>)) {
        let engine = self.client.engine().clone();
        let (mut sent, mut answered, mut stalled_at) = (0, 0, None);
        while answered < lines.len() {
            let (version, started, sent_before) = (engine.version(), stalled_at.unwrap_or_else(Instant::now), sent);
            let outcome = engine.with_view(|view| self.send_some(view, lines, &mut sent, started));
            stalled_at = stalled_at.filter(|_| sent == sent_before);
            if self.session.pending() > 0 {
                // Taking half of the replies leaves the servers work to do while more is sent.
                let keep = if outcome.is_ok() && sent < lines.len() { self.session.pending() / 2 } else { 0 };
                while self.session.pending() > keep {
                    let result = decode(self.session.next().await);
                    each(self.conclude(&lines[answered], result));
                    answered += 1;
                }
                continue;
            }
            let result = match outcome {
                Ok(()) => Box::pin(self.run_by_itself(&lines[sent])).await,
                Err(stall) => {
                    match engine.outwait(stall, version, *stalled_at.get_or_insert_with(Instant::now)).await {
                        Ok(()) => continue,
                        Err(error) => Err(error),
                    }
                }
            };
            each(self.conclude(&lines[sent], result));
            (sent, answered, stalled_at) = (sent + 1, answered + 1, None);
        }
    }

    /// Sends until the session is full, or a line needs more than to be queued.
    fn send_some(&mut self, view: &Arc<View>, lines: &[Line], sent: &mut usize, started: Instant) -> Result<(), Stall> {
        while let Some(line) = lines.get(*sent).filter(|_| self.session.has_room()) {
            self.command.load(&line.command);
            let call = self.client.engine().call(self.command.borrow());
            let is_plain = policy::is_plain(&call, self.role) && shares_connection(&call);
            let home =
                require_batchable(line, &call).and_then(|home| self.require_sound_shard(view, home).map(|()| home));
            let outcome = match home {
                Ok(_) if !is_plain => return Ok(()),
                Ok(home) => send_call(&self.client, view, &mut self.session, home, self.role, &call, started),
                Err(error) => Err(error.into()),
            };
            match outcome {
                Ok(shard) => policy::trace("", line.traced_id.as_deref().unwrap_or_default(), self.role, view, shard),
                Err(Stall::Fail(error)) => self.session.answer(Err(error)),
                Err(wait) => {
                    // Connecting to the other shards meanwhile keeps their waits from adding up.
                    view.prepare(lines[*sent..].iter().take(4096).filter_map(|line| line.home.as_ref().ok()));
                    return Err(wait);
                }
            }
            *sent += 1;
        }
        Ok(())
    }

    async fn run_by_itself(&mut self, line: &Line) -> Result<Value> {
        let mut handle = Handle::new(&self.client, line.home.clone(), self.role);
        Ok(redis::aio::ConnectionLike::req_packed_command(&mut handle, &line.command).await?)
    }

    fn require_sound_shard(&self, view: &View, home: &Home) -> Result<()> {
        let failure = || self.failed.get(view.home_shard(home)?);
        if self.failed.is_empty() { Ok(()) } else { failure().cloned().map_or(Ok(()), Err) }
    }

    fn conclude(&mut self, line: &Line, result: Result<Value>) -> RedisResult<Value> {
        if let (Err(error @ (Error::OutcomeUnknown(_) | Error::Unavailable(_))), Ok(home)) = (&result, &line.home)
            && let Some(view) = self.client.engine().view()
            && let Some(shard) = view.home_shard(home)
        {
            self.failed.entry(shard.to_owned()).or_insert_with(|| error.clone().before_sending());
        }
        result?.extract_error()
    }
}

fn require_batchable<'a>(line: &'a Line, call: &Call<'_>) -> Result<&'a Home> {
    policy::require_shareable(&line.command, call)?;
    if matches!(call.spec.class, Class::Blocking | Class::Wait | Class::Connection) {
        let name = call.command.word(0);
        return Err(Error::Refused(format!("{name} needs a connection to itself; send it outside the batch")));
    }
    line.home.as_ref().map_err(|error| policy::refuse_id(*error))
}
