//! The read-only check that comes before a migration.

use super::ledger::Ledger;
use super::room::Memory;
use super::{Event, Listener, Migration, Step, compatibility, connections, pinned};
use crate::native::admin::census::{self, Census, Sizing};
use crate::native::admin::{KeyShape, diagnose};
use crate::native::{Phase, Result};
use serde::Serialize;
use std::time::Duration;

/// A key of this size is named by the check, and is moved by itself.
pub const BIG_KEY_BYTES: u64 = 1024 * 1024;

/// Runs beside the scan, so it seldom adds to the time.
const LOOK_FOR_CONNECTIONS: Duration = Duration::from_millis(400);
const SHAPES_IN_A_MESSAGE: usize = 10;

/// What the check found.
#[derive(Debug, Clone, Serialize)]
pub struct Check {
    /// How far the migration has come, on the shard that is furthest ahead.
    pub phase: Phase,
    /// Each primary.
    pub servers: Vec<ServerReport>,
    /// The keys, unless the migration has begun and they were checked then.
    pub census: Option<Census>,
    /// What stops the migration.
    pub problems: Vec<String>,
}

/// One primary, as the check found it.
#[derive(Debug, Clone, Serialize)]
pub struct ServerReport {
    /// Its shard's name.
    pub shard: String,
    /// Such as `Redis 8.2.1`.
    pub version: String,
    /// Whether it has `appendfsync always`, so that a crash in the migration loses nothing.
    pub durable: bool,
    /// The memory that it uses.
    pub memory_bytes: u64,
    /// Its `maxmemory`, or else the machine's memory.
    pub memory_limit_bytes: u64,
}

pub(super) async fn run(migration: &Migration, listener: Listener<'_>) -> Result<Check> {
    let Migration { deployment, options } = migration;
    let topology = &deployment.topology;
    let ledger = Ledger::open(deployment, options).await?;
    let records = ledger.read().await?;
    let (mut servers, mut memories) = (Vec::new(), Vec::new());
    for ((shard, primary), run) in topology.all_shards().iter().zip(&ledger.primaries).zip(&ledger.runs) {
        let memory = Memory::of(primary).await?;
        let (shard, version) = (shard.name().to_owned(), primary.info("server").await?.version());
        servers.push(ServerReport {
            shard,
            version,
            durable: run.durable,
            memory_bytes: memory.used,
            memory_limit_bytes: memory.limit,
        });
        memories.push(memory);
    }
    let resumed = |records: &super::ledger::Records| {
        let problems = ledger.restart_problems(records);
        Check { phase: records.greatest_phase(), servers: servers.clone(), census: None, problems }
    };
    if records.greatest_phase() >= Phase::Committed {
        return Ok(resumed(&records));
    }

    let mut problems = diagnose(topology.clone()).await.problems;
    if topology.rules().keys().is_empty() {
        let advice = "add rules such as \"keys\": [\"user:<id>:*\"]; `shardwise analyze --live` suggests them";
        problems.push(format!("the topology has no \"keys\", so no key can be traced to its id; {advice}"));
    }
    let progress = |scanned, total| listener(Event::Progress { step: Step::Checking, scanned, total, moved: 0 });
    let look = async {
        futures_util::try_join!(
            connections::unaware(deployment, options, LOOK_FOR_CONNECTIONS),
            compatibility::problems(topology, &ledger.primaries),
            census::take(topology, &ledger.primaries, Sizing::Leaving, false, &progress),
        )
    };
    let (unaware, incompatible, census) = tokio::select! {
        found = look => found?,
        lost = ledger.keep_watch() => return Err(lost),
    };
    problems.extend(unaware.into_iter().chain(incompatible));
    problems.extend(compatibility::oversized(topology, &ledger.primaries, &census.biggest).await?);
    problems.extend(unmatched_problem(&census.unmatched));
    problems.extend(misplaced_problem(&census.misplaced).filter(|_| options.orphans_folder.is_none()));
    problems.extend(pinned::problems(topology, &ledger.primaries, &census, options.pinned_to.as_deref()).await?);
    for (shard, memory) in census.shards.iter().zip(memories) {
        problems.extend(memory.shortage(&shard.shard, shard.arriving_bytes).or_else(|| memory.refusal(&shard.shard)));
    }

    // Another migrator may have begun meanwhile, and then the keys that it has moved only look misplaced.
    let records = ledger.read().await?;
    if records.greatest_phase() >= Phase::Committed {
        return Ok(resumed(&records));
    }
    Ok(Check { phase: records.greatest_phase(), servers, census: Some(census), problems })
}

pub(super) fn unmatched_problem(shapes: &[KeyShape]) -> Option<String> {
    list_shapes("match no rule; add a rule to \"keys\", or a pattern to \"pinned\" if they belong to no id", shapes)
}

pub(super) fn misplaced_problem(shapes: &[KeyShape]) -> Option<String> {
    let cause = "are not on the shard that their id predicts, and could clash with keys that move there; correct the rule, or \
                 if they are orphans of an earlier resize, save and delete them with --orphans FOLDER";
    list_shapes(cause, shapes)
}

fn list_shapes(what: &str, shapes: &[KeyShape]) -> Option<String> {
    let count: u64 = shapes.iter().map(|shape| shape.keys).sum();
    let lines: String = shapes.iter().take(SHAPES_IN_A_MESSAGE).map(|shape| format!("\n  {shape}")).collect();
    (count > 0).then(|| format!("{count} keys {what}:{lines}"))
}
