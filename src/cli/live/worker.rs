//! `--worker`: whether a Worker sends callers to the servers that hold the data.

use super::http::{self, Mistake};
use anyhow::{Context as _, Result, bail};
use serde::Deserialize;
use serde_json::{Value, json};
use shardwise::{Placement, Topology};
use std::time::Duration;

#[derive(Deserialize)]
struct Served {
    fingerprint: String,
    placement: Placement,
    previous: Option<Placement>,
    endpoints: Vec<Value>,
    problem: Option<String>,
    deployment: Option<String>,
    epoch: Option<u32>,
}

/// Holds the Worker against the topology that the servers follow.
pub fn compare(url: &str, topology: &Topology) -> Result<()> {
    require_same_routes(&fetch(url)?, topology)
}

fn require_same_routes(served: &Served, topology: &Topology) -> Result<()> {
    if let Some(problem) = &served.problem {
        bail!("the Worker is serving its last good topology, since: {}", problem.escape_debug());
    }
    let advice = format!(
        "it serves {}, and the live topology is {}; publish that and allow a minute for KV, or have it follow a proxy",
        served.fingerprint,
        topology.fingerprint()
    );
    // While keys are only being copied, the placement from before is still right.
    let is_right = |placement: &Placement| served.placement.is_equivalent(placement);
    if served.previous.is_some() && topology.previous().is_none() {
        bail!("the Worker has a moving topology, and no migration is under way: {advice}");
    } else if topology.previous().is_some_and(|previous| served.previous.is_none() && is_right(previous)) {
        return Ok(());
    } else if !is_right(topology.placement()) {
        bail!("the Worker routes by {}, but the data follows {}: {advice}", served.placement, topology.placement());
    }
    for shard in topology.all_shards() {
        let expected = json!(shard.endpoints());
        let agrees = |theirs: &Value| {
            ["shard", "primary", "replicas", "database", "sentinels", "master_name"]
                .iter()
                .all(|field| theirs[field] == expected[field])
        };
        if !served.endpoints.iter().any(agrees) {
            bail!("the Worker gives other servers for shard {}: {advice}", shard.name());
        }
    }
    Ok(())
}

/// For after a migration: ends when the Worker serves this topology or a later one.
pub async fn wait_for(url: &str, topology: &Topology) -> Result<()> {
    // The migration has taken over Ctrl-C, so it no longer ends the process by itself.
    let outcome = tokio::select! {
        outcome = ask_until_current(url, topology) => outcome,
        Ok(()) = tokio::signal::ctrl_c() => Err(anyhow::anyhow!("interrupted")),
    };
    outcome.context("the migration has finished, but the Worker may not follow it yet; run this again to wait for that")
}

async fn ask_until_current(url: &str, topology: &Topology) -> Result<()> {
    /// Each request may reach another isolate.
    const IN_A_ROW: u32 = 5;
    let (mut agreed, mut reported) = (0, String::new());
    while agreed < IN_A_ROW {
        let url = url.to_owned();
        let served = tokio::task::spawn_blocking(move || fetch(&url)).await?;
        match served.and_then(|served| require_current(&served, topology)) {
            Ok(()) => agreed += 1,
            Err(error) if error.is::<Mistake>() => return Err(error),
            Err(error) => {
                let problem = format!("{error:#}");
                if problem != reported {
                    eprintln!("Waiting for the Worker: {problem}");
                }
                (agreed, reported) = (0, problem);
            }
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    Ok(())
}

/// A topology with no epoch can be judged only by its routes.
fn require_current(served: &Served, topology: &Topology) -> Result<()> {
    let file = topology.file();
    match served.epoch.zip(file.epoch) {
        Some(_) if served.deployment != file.deployment => {
            bail!(Mistake("the Worker serves the topology of another deployment".to_owned()))
        }
        Some((theirs, ours)) if theirs < ours => {
            bail!("it serves epoch {theirs}, and the servers are at {ours}; if it follows no proxy, run `make deploy`")
        }
        Some((theirs, ours)) if theirs > ours => Ok(()),
        _ => require_same_routes(served, topology),
    }
}

fn fetch(url: &str) -> Result<Served> {
    http::get(url, "/v1/topology", "API_TOKEN", "Worker").context("cannot ask the Worker for its topology")
}
