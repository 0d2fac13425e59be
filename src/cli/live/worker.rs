//! `shardwise doctor --worker`: whether a Worker sends callers to the servers that hold the data.

use anyhow::{Context as _, Result, bail};
use serde::Deserialize;
use serde_json::{Value, json};
use shardwise::native::Record;
use shardwise::{Placement, Topology};
use std::time::Duration;
use ureq::tls::{Certificate, TlsConfig};

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
struct Served {
    fingerprint: String,
    placement: Placement,
    previous: Option<Placement>,
    endpoints: Vec<Value>,
    problem: Option<String>,
}

/// The file has been held against the servers, so the Worker is held against their record and the file's addresses.
pub fn compare(url: &str, topology: &Topology, record: Option<&Record>) -> Result<()> {
    let served = fetch(url).context("cannot ask the Worker for its topology")?;
    if let Some(problem) = &served.problem {
        bail!("the Worker is serving its last good topology, since: {}", problem.escape_debug());
    }
    let advice = format!(
        "it serves {}, and this file is {}; publish the file, and allow a minute for KV",
        served.fingerprint,
        topology.fingerprint()
    );
    let recorded = record.map_or(topology.placement(), Record::placement);
    if served.previous.is_some() != topology.previous().is_some() {
        bail!("only one of the Worker and this file has a moving topology: {advice}");
    }
    if served.previous.is_none() && !served.placement.is_equivalent(recorded) {
        bail!("the Worker routes by {}, but the data follows {recorded}: {advice}", served.placement);
    }
    if !served.placement.is_equivalent(topology.placement()) {
        bail!("the Worker routes by {}, but this file by {}: {advice}", served.placement, topology.placement());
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

fn fetch(url: &str) -> Result<Served> {
    anyhow::ensure!(url.contains("://"), "start the URL with https:// or http://");
    #[allow(deprecated, reason = "the provider that the Redis connections use, so that only one is built")]
    let provider = rustls::crypto::ring::default_provider();
    let roots = rustls_native_certs::load_native_certs().certs;
    let roots = roots.iter().map(|root| Certificate::from_der(root).to_owned());
    let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(provider.into()).root_certs(roots.into()).build();
    let config =
        ureq::Agent::config_builder().tls_config(tls).timeout_global(Some(TIMEOUT)).http_status_as_error(false);
    let agent: ureq::Agent = config.build().into();
    let mut request = agent.get(format!("{}/v1/topology", url.trim_end_matches('/')));
    if let Ok(token) = std::env::var("API_TOKEN") {
        request = request.header("Authorization", format!("Bearer {token}"));
    }
    let mut response = request.call()?;
    match response.status().as_u16() {
        200 => Ok(serde_json::from_slice(&response.body_mut().read_to_vec()?)
            .context("the reply is not a shardwise Worker's")?),
        401 => bail!("it refuses the token in API_TOKEN, which is wrong or not set"),
        404 => bail!("there is no /v1/topology; give the Worker's base URL"),
        status => bail!("it answers with status {status}"),
    }
}
