//! Commands for many ids at once.

use super::Client;
use super::handle::trace_choice;
use super::routing::{Destination, Needs, Role, Routing};
use crate::native::commands::{self, Class, classify};
use crate::native::net::{Request, concurrently};
use crate::native::{Error, Result};
use futures_util::future::{BoxFuture, join_all};
use redis::{Cmd, Pipeline, RedisResult, Value};
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

/// Each pipeline has a deadline of its own, so a batch of any size can finish.
const COMMANDS_PER_PIPELINE: usize = 1000;

type Results = Vec<RedisResult<Value>>;

impl Client {
    /// Runs each command on its id's primary, and gives one result for each, in the same order.
    ///
    /// Commands are grouped by shard and pipelined, and the shards work at the same time. The commands of one id run in
    /// order. A failed command or shard fails no other.
    #[must_use = "nothing is sent until this is awaited"]
    pub fn write_batch<I: AsRef<str>>(
        &self,
        commands: impl IntoIterator<Item = (I, Cmd)>,
    ) -> BoxFuture<'static, Results> {
        self.batch(Role::Write, commands.into_iter())
    }

    /// Like [`write_batch`](Self::write_batch), on the servers that [`read`](Self::read) would use.
    #[must_use = "nothing is sent until this is awaited"]
    pub fn read_batch<I: AsRef<str>>(
        &self,
        commands: impl IntoIterator<Item = (I, Cmd)>,
    ) -> BoxFuture<'static, Results> {
        self.batch(Role::Read, commands.into_iter())
    }

    /// Groups at once, so that the future holds nothing of the caller's and can be sent to any thread.
    fn batch<I: AsRef<str>>(
        &self,
        role: Role,
        commands: impl Iterator<Item = (I, Cmd)>,
    ) -> BoxFuture<'static, Results> {
        let mut batch = Batch::new(self.routing(), role, commands.size_hint().0);
        for (id, command) in commands {
            let queued = batch.queue(id.as_ref(), command);
            batch.results.push(queued.map(|()| Value::Nil).map_err(Into::into));
        }
        Box::pin(batch.run())
    }
}

struct Batch {
    routing: Arc<Routing>,
    role: Role,
    results: Results,
    /// By shard.
    staying: Vec<Option<Group>>,
    /// By hash: a moving id's keys are found one command at a time.
    moving: HashMap<Option<u32>, Group>,
    expected_per_shard: usize,
}

/// Commands that go to the same place, in order.
struct Group {
    destination: Destination,
    parts: Vec<Part>,
}

/// One pipeline, and where in the batch each of its commands stands.
struct Part {
    pipeline: Pipeline,
    positions: Vec<usize>,
    needs: Needs,
    is_closed: bool,
}

impl Batch {
    fn new(routing: Arc<Routing>, role: Role, expected: usize) -> Self {
        let staying = routing.shards.iter().map(|_| None).collect();
        let expected_per_shard = (expected / routing.shards.len() * 5 / 4).min(COMMANDS_PER_PIPELINE);
        Self {
            routing,
            role,
            results: Vec::with_capacity(expected),
            staying,
            moving: HashMap::new(),
            expected_per_shard,
        }
    }

    #[inline]
    fn queue(&mut self, id: &str, command: Cmd) -> Result<()> {
        let class = classify(&command)?;
        if matches!(class, Class::Blocking | Class::Wait | Class::Watch | Class::Unwatch) {
            let name = commands::name(&command);
            return Err(Error::Refused(format!("{name} needs a connection to itself; send it outside the batch")));
        }
        let hash = crate::ids::checked_hash(id.as_bytes());
        let selection = self.routing.select(&Destination::Id(hash))?;
        trace_choice("", id, self.role, selection);
        let new_group = || Group { destination: Destination::Id(hash), parts: Vec::new() };
        let group = match selection.moving {
            None => self.staying[selection.nodes.index].get_or_insert_with(new_group),
            Some(_) => self.moving.entry(hash.ok()).or_insert_with(new_group),
        };
        // A command that may be refused goes by itself, so that it takes no other with it.
        let is_alone = selection.moving.is_some() || self.role == Role::Read && !class.is_read();
        if is_alone || group.parts.last().is_none_or(|part| part.is_closed) {
            let capacity = if is_alone { 1 } else { self.expected_per_shard };
            let (pipeline, positions) = (Pipeline::with_capacity(capacity), Vec::with_capacity(capacity));
            group.parts.push(Part { pipeline, positions, needs: Needs::NONE, is_closed: false });
        }
        let part = group.parts.last_mut().expect("there is one now");
        part.pipeline.add_command(command);
        part.positions.push(self.results.len());
        part.needs = part.needs.with(class);
        part.is_closed = is_alone || part.positions.len() == COMMANDS_PER_PIPELINE;
        Ok(())
    }

    async fn run(self) -> Results {
        let results = Mutex::new(self.results);
        let run = |group: Group| group.run(&self.routing, self.role, &results);
        let staying = join_all(self.staying.into_iter().flatten().map(run));
        futures_util::join!(staying, concurrently(self.moving.into_values().map(run)));
        results.into_inner().expect("no holder panics")
    }
}

impl Group {
    async fn run(self, routing: &Routing, role: Role, results: &Mutex<Results>) {
        let mut selection = routing.select(&self.destination);
        for Part { pipeline, positions, needs, .. } in self.parts {
            let replies = match &selection {
                Ok(selection) => selection.run(role, Request::Pipeline(&pipeline), needs).await,
                Err(error) => Err(error.clone()),
            };
            let mut results = results.lock().expect("no holder panics");
            match replies {
                Ok(replies) => {
                    for (position, reply) in positions.into_iter().zip(replies.into_sequence().unwrap_or_default()) {
                        results[position] = reply.extract_error();
                    }
                }
                Err(error) => {
                    positions.into_iter().for_each(|position| results[position] = Err(error.clone().into()));
                    // A later command must not overtake one that may still run, nor wait out a dead shard again.
                    if matches!(error, Error::OutcomeUnknown(_) | Error::Unavailable(_)) {
                        selection = Err(error.before_sending());
                    }
                }
            }
        }
    }
}
