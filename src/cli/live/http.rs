//! Asks a Worker or a proxy for JSON.

use anyhow::{Context as _, Result, bail};
use serde::de::DeserializeOwned;
use std::time::Duration;
use ureq::tls::{Certificate, TlsConfig};

const TIMEOUT: Duration = Duration::from_secs(10);

/// A failure that asking again will not mend.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Mistake(pub String);

/// `variable` is the environment variable that holds the token, and `peer` is what messages call the other side.
pub fn get<T: DeserializeOwned>(url: &str, path: &str, variable: &str, peer: &str) -> Result<T> {
    anyhow::ensure!(url.contains("://"), Mistake("start the URL with https:// or http://".to_owned()));
    #[allow(deprecated, reason = "the provider that the Redis connections use, so that only one is built")]
    let provider = rustls::crypto::ring::default_provider();
    let roots = rustls_native_certs::load_native_certs().certs;
    let roots = roots.iter().map(|root| Certificate::from_der(root).to_owned());
    let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(provider.into()).root_certs(roots.into()).build();
    let config =
        ureq::Agent::config_builder().tls_config(tls).timeout_global(Some(TIMEOUT)).http_status_as_error(false);
    let agent: ureq::Agent = config.build().into();
    let mut request = agent.get(format!("{}{path}", url.trim_end_matches('/')));
    if let Ok(token) = std::env::var(variable) {
        request = request.header("Authorization", format!("Bearer {token}"));
    }
    let mut response = request.call()?;
    match response.status().as_u16() {
        200 => Ok(serde_json::from_slice(&response.body_mut().read_to_vec()?)
            .with_context(|| Mistake(format!("the reply is not a shardwise {peer}'s")))?),
        401 => bail!(Mistake(format!("it refuses the token in {variable}, which is wrong or not set"))),
        404 => bail!(Mistake(format!("there is no {path}; give the {peer}'s base URL"))),
        status => bail!("it answers with status {status}"),
    }
}
