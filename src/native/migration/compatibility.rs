//! Whether each target can take over its sources' keys, and giving it what else they have.

use super::attempt::Attempt;
use crate::native::admin::durability::{Persistence, refuses_snapshots};
use crate::native::admin::expiry::clock_lead_ms;
use crate::native::guard::slots::Slots;
use crate::native::net::{Connection, convert, try_concurrently};
use crate::native::{Error, RECORD_KEY, Result};
use redis::Value;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

/// Keys expire at the same moment on the target's clock, so the clocks must agree about this well.
const CLOCK_TOLERANCE_MS: i64 = 1000;
const EVENTS_SETTING: &str = "notify-keyspace-events";

/// Read once from each server, since a change of modulo pairs every shard with every other.
struct Traits {
    version: String,
    /// The least and the most that its clock can be ahead of ours.
    clock_lead_ms: (i64, i64),
    persistence: Persistence,
    refuses_snapshots: bool,
    /// Something that it has dumped.
    payload: Option<Vec<u8>>,
}

/// `flows` are pairs of a source and a target, as positions in `primaries`.
pub(super) async fn problems(flows: &[(usize, usize)], primaries: &[Connection]) -> Result<Vec<String>> {
    let traits = try_concurrently(primaries.iter().map(read_traits)).await?;
    let (mut problems, mut probed, mut faulted) = (Vec::new(), HashSet::new(), HashSet::new());
    for &(source, target) in flows {
        let (from, to) = (&primaries[source].server, &primaries[target].server);
        let (sender, taker) = (&traits[source], &traits[target]);
        let apart_ms =
            (sender.clock_lead_ms.0 - taker.clock_lead_ms.1).max(taker.clock_lead_ms.0 - sender.clock_lead_ms.1);
        let saves = matches!(sender.persistence, Persistence::Snapshots | Persistence::AppendOnly);
        let problem = if probed.insert((&sender.version, target))
            && let Some(error) = restore_failure(&primaries[target], sender.payload.as_deref()).await?
        {
            format!(
                "{to} ({}) cannot restore keys from {from} ({}); check their versions: {error}",
                taker.version, sender.version
            )
        } else if apart_ms > CLOCK_TOLERANCE_MS {
            format!("the clocks of {from} and {to} are {apart_ms} ms apart, which would shift the expiry of moved keys")
        } else if saves && taker.persistence == Persistence::None {
            format!(
                "{to} never saves its data, and {from} does, so a restart would lose the moved keys; set \"save\" or \"appendonly\" on it"
            )
        } else if (sender.persistence, taker.persistence) == (Persistence::AppendOnly, Persistence::Snapshots) {
            format!(
                "{to} only takes snapshots, and {from} has an append-only file, so a crash would lose writes that it keeps \
                 today; set \"appendonly yes\" on it"
            )
        } else if taker.refuses_snapshots || sender.refuses_snapshots {
            let server = if taker.refuses_snapshots { to } else { from };
            format!(
                "{server} does not allow BGSAVE, so a crash could undo the change; allow the operator's user that command, or \
                 set \"appendonly yes\" on it"
            )
        } else {
            continue;
        };
        problems.extend(faulted.insert(target).then_some(problem));
    }
    Ok(problems)
}

async fn read_traits(server: &Connection) -> Result<Traits> {
    let persistence = Persistence::of(server).await?;
    Ok(Traits {
        version: server.info("server").await?.version(),
        clock_lead_ms: clock_lead_ms(server).await?,
        persistence,
        refuses_snapshots: persistence == Persistence::Snapshots && refuses_snapshots(server).await?,
        payload: server.query(redis::cmd("DUMP").arg(RECORD_KEY)).await?,
    })
}

/// Trying a real payload beats a table of versions. One that has already expired is decoded and never stored.
async fn restore_failure(target: &Connection, payload: Option<&[u8]>) -> Result<Option<redis::RedisError>> {
    let Some(payload) = payload else { return Ok(None) };
    match target
        .query(
            redis::cmd("RESTORE").arg(format!("{RECORD_KEY}:probe")).arg(1).arg(payload).arg("ABSTTL").arg("REPLACE"),
        )
        .await
    {
        // A lack of room has its own message, and a replica has proved itself by copying its primary.
        Err(Error::Redis(error)) => Ok(Some(error).filter(|error| !matches!(error.code(), Some("OOM" | "READONLY")))),
        result => result.map(|()| None),
    }
}

/// Gives each target the function libraries of its sources, and has it send the keyspace events that they do.
pub(super) async fn prepare_targets(attempt: &Attempt<'_>, departures: &[Vec<(usize, Slots)>]) -> Result<()> {
    let mut needs = BTreeMap::<usize, (BTreeMap<String, String>, BTreeSet<char>)>::new();
    for (source, targets) in departures.iter().enumerate().filter(|(_, targets)| !targets.is_empty()) {
        let server = &attempt.server(source)?.reader;
        let (functions, events) = (libraries(server).await?, events(server).await?);
        for (target, _) in targets {
            let (needed_functions, needed_events) = needs.entry(*target).or_default();
            needed_functions.extend(functions.clone());
            needed_events.extend(events.chars());
        }
    }
    for (target, (functions, events)) in needs {
        let target = attempt.server(target)?;
        let present = libraries(&target.reader).await?;
        for (name, code) in functions.iter().filter(|(name, _)| !present.contains_key(*name)) {
            target.reader.query::<()>(redis::cmd("FUNCTION").arg("LOAD").arg(code)).await.map_err(
                |error| match error {
                    Error::Redis(error) => Error::Refused(format!(
                        "{} does not take the function library {name}: {error}",
                        target.reader.server
                    )),
                    other => other,
                },
            )?;
        }
        let events = String::from_iter(events);
        for server in Vec::from_iter([&target.reader].into_iter().chain(&target.replicas)) {
            turn_on_events(server, &events).await?;
        }
    }
    Ok(())
}

/// The kinds of keyspace events that a server sends. Redis does not replicate this setting.
pub(super) async fn events(server: &Connection) -> Result<String> {
    Ok(server.setting(EVENTS_SETTING).await?.unwrap_or_default())
}

/// A server that sends some already is left as its operator has set it.
pub(super) async fn turn_on_events(server: &Connection, events: &str) -> Result<()> {
    if !events.is_empty() && server.setting(EVENTS_SETTING).await?.is_some_and(|present| present.is_empty()) {
        server.query::<()>(redis::cmd("CONFIG").arg("SET").arg(EVENTS_SETTING).arg(events)).await?;
    }
    Ok(())
}

/// The code of each function library, by name. A server before Redis 7 has none.
async fn libraries(server: &Connection) -> Result<BTreeMap<String, String>> {
    let listed: Vec<HashMap<String, Value>> =
        match server.query(redis::cmd("FUNCTION").arg("LIST").arg("WITHCODE")).await {
            Err(Error::Redis(_)) => Vec::new(),
            listed => listed?,
        };
    let library = |mut fields: HashMap<String, Value>| {
        Some((convert(fields.remove("library_name")?).ok()?, convert(fields.remove("library_code")?).ok()?))
    };
    Ok(listed.into_iter().filter_map(library).collect())
}
