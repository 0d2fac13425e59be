//! Per-shard figures, through the `metrics` facade.

use super::routing::Role;
use crate::native::Result;
use metrics::{Counter, Histogram, SharedString};
use redis::Value;
use std::time::Instant;

/// Registered once, since looking a metric up costs more than routing a command.
pub(super) struct Meters {
    shard: SharedString,
    write: (Counter, Histogram),
    read: (Counter, Histogram),
}

impl Meters {
    pub fn new(shard: &str) -> Self {
        let shard = SharedString::from_shared(shard.into());
        let register = |role: Role| {
            (
                metrics::counter!("shardwise_commands_total", "shard" => shard.clone(), "role" => role.name()),
                metrics::histogram!("shardwise_request_seconds", "shard" => shard.clone(), "role" => role.name()),
            )
        };
        Self { write: register(Role::Write), read: register(Role::Read), shard }
    }

    pub fn record(&self, role: Role, commands: usize, started: Instant, result: &Result<Value>) {
        let (count, latency) = if role == Role::Write { &self.write } else { &self.read };
        count.increment(commands as u64);
        latency.record(started.elapsed());
        let is_error = |reply: &&Value| matches!(reply, Value::ServerError(_));
        let (kind, errors) = match result {
            Err(error) => (error.code(), commands),
            Ok(Value::Array(replies)) if commands > 1 => ("REDIS", replies.iter().filter(is_error).count()),
            Ok(reply) => ("REDIS", is_error(&reply).into()),
        };
        if errors > 0 {
            metrics::counter!("shardwise_errors_total", "shard" => self.shard.clone(), "role" => role.name(), "kind" => kind)
                .increment(errors as u64);
        }
    }
}
