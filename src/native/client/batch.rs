//! Commands for many ids at once.

use super::Client;
use super::handle::trace_choice;
use super::routing::{Destination, Needs, Role, Target};
use crate::native::commands::{self, Class, classify};
use crate::native::net::{Request, concurrently, parse};
use crate::native::{Error, Result};
use redis::{Cmd, Pipeline, RedisResult, Value};
use std::collections::HashMap;
use std::time::Duration;

/// Each pipeline has a deadline of its own, so a batch of any size can finish.
const COMMANDS_PER_PIPELINE: usize = 1000;

/// Commands that go to the same place, in order, each with its position in the batch.
struct Group<'a> {
    target: Target<'a>,
    commands: Vec<(usize, Cmd, Class)>,
}

impl Client {
    /// Runs each command on its id's primary, and gives one result for each, in the same order.
    ///
    /// Commands are grouped by shard and pipelined, and the shards work at the same time. The commands of one id run in
    /// order. A failed command or shard fails no other.
    pub async fn write_batch<I: AsRef<str>>(
        &self,
        commands: impl IntoIterator<Item = (I, Cmd)>,
    ) -> Vec<RedisResult<Value>> {
        self.batch(Role::Write, commands).await
    }

    /// Like [`write_batch`](Self::write_batch), on the servers that [`read`](Self::read) would use.
    pub async fn read_batch<I: AsRef<str>>(
        &self,
        commands: impl IntoIterator<Item = (I, Cmd)>,
    ) -> Vec<RedisResult<Value>> {
        self.batch(Role::Read, commands).await
    }

    async fn batch<I: AsRef<str>>(
        &self,
        role: Role,
        commands: impl IntoIterator<Item = (I, Cmd)>,
    ) -> Vec<RedisResult<Value>> {
        let routing = self.routing();
        let mut results = Vec::new();
        // A moving id is a group of its own, since its keys are found one command at a time.
        let mut groups: HashMap<(usize, Option<u32>), Group<'_>, fnv::FnvBuildHasher> = HashMap::default();
        for (position, (id, command)) in commands.into_iter().enumerate() {
            let hash = crate::ids::checked_hash(id.as_ref().as_bytes());
            let queued = batch_class(&command).and_then(|class| {
                let target = routing.target(&Destination::Id(hash))?;
                trace_choice("", id.as_ref(), role, target);
                let key = (target.nodes.shard().index(), target.moving.and(hash.ok()));
                groups
                    .entry(key)
                    .or_insert_with(|| Group { target, commands: Vec::new() })
                    .commands
                    .push((position, command, class));
                Ok(Value::Nil)
            });
            results.push(queued.map_err(Into::into));
        }
        let (moving, staying): (Vec<_>, Vec<_>) = groups.into_values().partition(|group| group.target.moving.is_some());
        let staying =
            futures_util::future::join_all(staying.into_iter().map(|group| group.run(role, COMMANDS_PER_PIPELINE)));
        let (staying, moving) =
            futures_util::join!(staying, concurrently(moving.into_iter().map(|group| group.run(role, 1))));
        for (position, result) in staying.into_iter().chain(moving).flatten() {
            results[position] = result.map_err(Into::into);
        }
        results
    }
}

fn batch_class(command: &Cmd) -> Result<Class> {
    match classify(command)? {
        Class::Blocking | Class::Wait | Class::Watch | Class::Unwatch => Err(Error::Refused(format!(
            "{} needs a connection to itself; send it outside the batch",
            commands::name(command)
        ))),
        class => Ok(class),
    }
}

impl Group<'_> {
    async fn run(self, role: Role, pipeline_length: usize) -> Vec<(usize, Result<Value>)> {
        let mut results = Vec::with_capacity(self.commands.len());
        let mut commands = self.commands.into_iter();
        while commands.len() > 0 {
            let mut pipeline = Pipeline::with_capacity(commands.len().min(pipeline_length));
            let (mut positions, mut needs) = (Vec::with_capacity(commands.len().min(pipeline_length)), Needs::NONE);
            for (position, command, class) in commands.by_ref().take(pipeline_length) {
                if role == Role::Read
                    && !class.is_read()
                    && let Err(error) =
                        self.target.require_read(&command, self.target.nodes.deadline(Duration::ZERO)).await
                {
                    results.push((position, Err(error)));
                    continue;
                }
                pipeline.add_command(command);
                positions.push(position);
                needs = needs.with(class);
            }
            match self.target.run(role, Request::Pipeline(&pipeline), needs).await.map(Value::into_sequence) {
                Ok(replies) => {
                    results.extend(positions.into_iter().zip(replies.unwrap_or_default().into_iter().map(parse)))
                }
                Err(error) => {
                    results.extend(positions.into_iter().map(|position| (position, Err(error.clone()))));
                    // A later command must not overtake one that may still run, nor wait out a dead shard again.
                    if matches!(error, Error::OutcomeUnknown(_) | Error::Unavailable(_)) {
                        let unsent = error.before_sending();
                        results.extend(commands.by_ref().map(|(position, ..)| (position, Err(unsent.clone()))));
                    }
                }
            }
        }
        results
    }
}
