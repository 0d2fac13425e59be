//! Whether each target can take over its sources' keys.

use crate::Topology;
use crate::keys::KeyOwner;
use crate::native::admin::BigKey;
use crate::native::guard::record::PROBE_KEY;
use crate::native::handoff::time_ms;
use crate::native::net::{Connection, parse, try_concurrently};
use crate::native::{Error, RECORD_KEY, Result};
use redis::Value;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::{SystemTime, UNIX_EPOCH};

/// Keys expire at the same moment on the target's clock, so the clocks must agree about this well.
const CLOCK_TOLERANCE_MS: i64 = 1000;
/// For a server that hides its settings.
const DEFAULT_MAX_BULK_BYTES: u64 = 512 * 1024 * 1024;

/// Read once from each server, since a change of modulo pairs every shard with every other.
struct Traits {
    version: String,
    /// The least and the most that its clock can be ahead of ours.
    clock_lead_ms: (i64, i64),
    function_libraries: BTreeSet<String>,
    /// Something that it has dumped.
    payload: Option<Vec<u8>>,
}

pub(super) async fn problems(topology: &Topology, primaries: &[Connection]) -> Result<Vec<String>> {
    let traits = try_concurrently(primaries.iter().map(read_traits)).await?;
    let (mut problems, mut probed, mut faulted) = (Vec::new(), HashSet::new(), HashSet::new());
    for (source, target) in topology.sources_and_targets() {
        let (from, to) = (&primaries[source].server, &primaries[target].server);
        let (sender, taker) = (&traits[source], &traits[target]);
        let apart_ms =
            (sender.clock_lead_ms.0 - taker.clock_lead_ms.1).max(taker.clock_lead_ms.0 - sender.clock_lead_ms.1);
        let missing: Vec<_> = sender.function_libraries.difference(&taker.function_libraries).cloned().collect();
        let problem = if probed.insert((&sender.version, target))
            && let Some(error) = restore_failure(&primaries[target], sender.payload.as_deref()).await?
        {
            format!(
                "{to} ({}) cannot restore keys from {from} ({}); check their versions: {error}",
                taker.version, sender.version
            )
        } else if apart_ms > CLOCK_TOLERANCE_MS {
            format!("the clocks of {from} and {to} are {apart_ms} ms apart, which would shift the expiry of moved keys")
        } else if !missing.is_empty() {
            format!("{to} lacks function libraries that {from} has; load {}", missing.join(", "))
        } else {
            continue;
        };
        problems.extend(faulted.insert(target).then_some(problem));
    }
    Ok(problems)
}

async fn read_traits(server: &Connection) -> Result<Traits> {
    let now_ms = || SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64);
    let (before, clock, after) = (now_ms(), time_ms(server.query(&redis::cmd("TIME")).await?) as i64, now_ms());
    // A server before Redis 7 has no functions.
    let libraries: Vec<Vec<Value>> = server.query(redis::cmd("FUNCTION").arg("LIST")).await.unwrap_or_default();
    Ok(Traits {
        version: server.info("server").await?.version(),
        clock_lead_ms: (clock - after, clock - before),
        function_libraries: libraries.into_iter().filter_map(|fields| parse(fields.into_iter().nth(1)?).ok()).collect(),
        payload: server.query(redis::cmd("DUMP").arg(RECORD_KEY)).await?,
    })
}

/// Trying a real payload beats a table of versions. One that has already expired is decoded and never stored.
async fn restore_failure(target: &Connection, payload: Option<&[u8]>) -> Result<Option<redis::RedisError>> {
    let Some(payload) = payload else { return Ok(None) };
    match target.query(redis::cmd("RESTORE").arg(PROBE_KEY).arg(1).arg(payload).arg("ABSTTL")).await {
        // A lack of room has its own message.
        Err(Error::Redis(error)) => Ok(Some(error).filter(|error| error.code() != Some("OOM"))),
        result => result.map(|()| None),
    }
}

/// Keys that their targets would not accept in one piece.
pub(super) async fn oversized(
    topology: &Topology,
    primaries: &[Connection],
    biggest: &[BigKey],
) -> Result<Vec<String>> {
    let mut problems = Vec::new();
    for key in biggest.iter().filter(|key| key.bytes >= super::BIG_KEY_BYTES) {
        let KeyOwner::Id { id, .. } = topology.rules().owner(&key.exact) else { continue };
        let route = topology.route(&id);
        let (source, target) = (&primaries[route.leaving.unwrap_or(route.shard).index()], &primaries[route.index]);
        for setting in ["proto-max-bulk-len", "client-query-buffer-limit"] {
            let values: HashMap<String, u64> =
                target.query(redis::cmd("CONFIG").arg("GET").arg(setting)).await.unwrap_or_default();
            let limit = values.get(setting).copied().unwrap_or(DEFAULT_MAX_BULK_BYTES);
            // A dump is often far smaller than the key in memory, so one that looks too big is measured.
            if key.bytes > limit
                && source.query::<Vec<u8>>(redis::cmd("DUMP").arg(&key.exact)).await?.len() as u64 > limit
            {
                problems.push(format!(
                    "the key {} is too big for {}; raise its {setting}, which is {limit}",
                    key.key, target.server
                ));
                break;
            }
        }
    }
    Ok(problems)
}
