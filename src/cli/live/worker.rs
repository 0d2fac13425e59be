//! `--worker`: whether a Worker sends callers to the servers that hold the data.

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
    epoch: Option<u32>,
}

/// Holds the Worker against the topology that the servers follow.
pub fn compare(url: &str, topology: &Topology) -> Result<()> {
    let served = fetch(url).context("cannot ask the Worker for its topology")?;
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

/// Ends when the Worker serves this topology or a later one.
pub async fn wait_for(url: &str, topology: &Topology) -> Result<()> {
    /// Each request may reach another isolate.
    const IN_A_ROW: u32 = 5;
    let (mut agreed, mut reported) = (0, String::new());
    while agreed < IN_A_ROW {
        let (url, topology) = (url.to_owned(), topology.clone());
        let ask = move || match fetch(&url).ok().and_then(|served| served.epoch) {
            Some(epoch) if Some(epoch) > topology.file().epoch => Ok(()),
            _ => compare(&url, &topology),
        };
        let problem = tokio::task::spawn_blocking(ask).await?.err().map(|error| format!("{error:#}"));
        agreed = if problem.is_none() { agreed + 1 } else { 0 };
        if let Some(problem) = problem.filter(|problem| *problem != reported) {
            eprintln!("Waiting for the Worker: {problem}");
            reported = problem;
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    Ok(())
}

fn fetch(url: &str) -> Result<Served> {
    super::http::get(url, "/v1/topology", "API_TOKEN", "Worker")
}
