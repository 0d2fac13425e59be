//! The read-only check that comes before a migration.

use super::ledger::Ledger;
use super::room::Memory;
use super::{Event, Listener, Migration, Step, connections, pinned};
use crate::native::admin::census::{self, Census, Sizing};
use crate::native::admin::{KeyShape, diagnose};
use crate::native::net::{Connection, parse};
use crate::native::{Error, Phase, RECORD_KEY, Result};
use redis::Value;
use serde::Serialize;
use std::collections::BTreeSet;
use std::time::Instant;

/// A key of this size is named by the check, and is moved by itself.
pub const BIG_KEY_BYTES: u64 = 1024 * 1024;

/// Keys expire at the same moment on the target's clock, so the clocks must agree about this well.
const CLOCK_TOLERANCE_MS: u64 = 1000;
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
    let ledger = Ledger::open(deployment).await?;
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
        let problems = ledger.restart_problems(records, options);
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
    problems.extend(connections::unaware(deployment, options).await?);
    for (source, target) in topology.transfers() {
        problems.extend(incompatibility(&ledger.primaries[source], &ledger.primaries[target]).await?);
    }
    let progress = |scanned, total| listener(Event::Progress { step: Step::Checking, scanned, total, moved: 0 });
    let census = tokio::select! {
        census = census::take(topology, &ledger.primaries, Sizing::Leaving, false, &progress) => census?,
        lost = ledger.keep_alive() => return Err(lost),
    };
    problems.extend(unmatched_problem(&census.unmatched));
    problems.extend(misplaced_problem(&census.misplaced).filter(|_| options.orphans_file.is_none()));
    problems.extend(pinned::problems(topology, &ledger.primaries, &census, options.pinned_to.as_deref()).await?);
    for (shard, memory) in census.shards.iter().zip(memories).filter(|(shard, _)| shard.arriving_bytes > 0) {
        problems.extend(memory.shortage(&shard.shard, shard.arriving_bytes));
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
                 if they are orphans of an earlier resize, save and delete them with --orphans FILE";
    list_shapes(cause, shapes)
}

fn list_shapes(what: &str, shapes: &[KeyShape]) -> Option<String> {
    let count: u64 = shapes.iter().map(|shape| shape.keys).sum();
    let lines: String = shapes.iter().take(SHAPES_IN_A_MESSAGE).map(|shape| format!("\n  {shape}")).collect();
    (count > 0).then(|| format!("{count} keys {what}:{lines}"))
}

/// Why the target could not take over the source's keys, if it could not.
async fn incompatibility(source: &Connection, target: &Connection) -> Result<Option<String>> {
    let (from, to) = (&source.server, &target.server);
    // Trying a real payload beats a table of versions. One that has already expired is decoded and never stored.
    let payload: Option<Vec<u8>> = source.query(redis::cmd("DUMP").arg(RECORD_KEY)).await?;
    if let Some(payload) = payload {
        let probe = redis::cmd("RESTORE").arg(format!("{RECORD_KEY}:probe")).arg(1).arg(payload).arg("ABSTTL").take();
        match target.query::<()>(&probe).await {
            // A lack of room has its own message.
            Err(error) if error.is_reply("OOM") => {}
            Err(Error::Redis(error)) => {
                let (source, target) = (source.info("server").await?.version(), target.info("server").await?.version());
                return Ok(Some(format!(
                    "{to} ({target}) cannot restore keys from {from} ({source}); check their versions: {error}"
                )));
            }
            result => result?,
        }
    }
    let started = Instant::now();
    let apart_ms = clock_ms(source).await?.abs_diff(clock_ms(target).await?);
    if apart_ms > CLOCK_TOLERANCE_MS + started.elapsed().as_millis() as u64 {
        return Ok(Some(format!(
            "the clocks of {from} and {to} are {apart_ms} ms apart, which would shift the expiry of moved keys"
        )));
    }
    let missing: Vec<_> =
        function_libraries(source).await.difference(&function_libraries(target).await).cloned().collect();
    Ok((!missing.is_empty())
        .then(|| format!("{to} lacks function libraries that {from} has; load {}", missing.join(", "))))
}

async fn clock_ms(server: &Connection) -> Result<u64> {
    Ok(crate::native::handoff::time_ms(server.query(&redis::cmd("TIME")).await?))
}

/// A server before Redis 7 has none.
async fn function_libraries(server: &Connection) -> BTreeSet<String> {
    let libraries: Vec<Vec<Value>> = server.query(redis::cmd("FUNCTION").arg("LIST")).await.unwrap_or_default();
    libraries.into_iter().filter_map(|fields| parse(fields.into_iter().nth(1)?).ok()).collect()
}
