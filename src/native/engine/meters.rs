//! Per-shard figures, through the `metrics` facade.

use metrics::{Counter, Histogram, SharedString};
use std::time::{Duration, Instant};

/// Whether a command may write.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Write,
    Read,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Write => "write",
            Self::Read => "read",
        }
    }
}

/// Registered once, since looking a metric up costs more than routing a command.
pub(super) struct Meters {
    shard: SharedString,
    by_role: [(Counter, Histogram); 2],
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
        Self { by_role: [Role::Write, Role::Read].map(register), shard }
    }

    /// Gives the time that they have taken.
    pub fn record(&self, role: Role, commands: usize, started: Instant) -> Duration {
        let ((count, latency), elapsed) = (&self.by_role[role as usize], started.elapsed());
        count.increment(commands as u64);
        latency.record(elapsed);
        elapsed
    }

    pub fn record_errors(&self, role: Role, kind: &'static str, errors: usize) {
        metrics::counter!("shardwise_errors_total", "shard" => self.shard.clone(), "role" => role.name(), "kind" => kind)
            .increment(errors as u64);
    }
}
