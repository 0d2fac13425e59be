//! The places that a changing topology is read from.

use crate::bindings::Bindings;
use crate::failure::Fault;
use futures_util::future::{Either, select};
use std::pin::pin;
use std::time::Duration;
use worker::{AbortController, AbortSignal, CacheMode, Delay, Fetch, KvStore, Request, RequestInit, RequestRedirect};

const KV_KEY: &str = "topology";
const DEADLINE: Duration = Duration::from_secs(2);
const KV_UNREADABLE: &str = "KV could not be read";
const PROXY_UNREADABLE: &str = "TOPOLOGY_URL could not be read";

pub enum Feed {
    Kv(KvStore),
    /// A proxy's `/v1/topology`. Its URL and token are looked up for each read, so that a new token is used at once.
    Proxy(Bindings),
}

impl Feed {
    pub fn kv(env: &Bindings) -> Result<Self, Fault> {
        let kv = KvStore::from_this(env, "TOPOLOGY_KV");
        kv.map(Self::Kv).map_err(|_| Fault::new("TOPOLOGY_KV is wrong", "bind a KV namespace to it"))
    }

    /// The text of the topology.
    pub async fn read(&self) -> Result<String, Fault> {
        match self {
            Self::Kv(kv) => in_time(KV_UNREADABLE, read_kv(kv)).await,
            Self::Proxy(env) => {
                let controller = AbortController::default();
                let text = in_time(PROXY_UNREADABLE, read_proxy(env, &controller.signal())).await;
                if text.is_err() {
                    controller.abort();
                }
                text
            }
        }
    }
}

async fn in_time(brief: &'static str, read: impl Future<Output = Result<String, Fault>>) -> Result<String, Fault> {
    match select(pin!(read), pin!(Delay::from(DEADLINE))).await {
        Either::Left((text, _)) => text,
        Either::Right(_) => Err(Fault::new(brief, "it gave no answer in time")),
    }
}

async fn read_kv(kv: &KvStore) -> Result<String, Fault> {
    let text = kv.get(KV_KEY).text().await.map_err(|error| Fault::new(KV_UNREADABLE, &error.to_string()))?;
    text.ok_or_else(|| Fault::new("KV has no key \"topology\"", "run `make deploy`"))
}

/// The runtime's own errors are left out, since they may quote the URL and a credential in it.
async fn read_proxy(env: &Bindings, signal: &AbortSignal) -> Result<String, Fault> {
    let unreadable = |cause: &str| Fault::new(PROXY_UNREADABLE, cause);
    let request = Fetch::Request(proxy_request(env)?);
    let mut response = request.send_with_signal(signal).await.map_err(|_| unreadable("the connection failed"))?;
    match response.status_code() {
        200 => response.text().await.map_err(|_| unreadable("the reply was cut short, or is not UTF-8")),
        401 => Err(Fault::new("the proxy refuses TOPOLOGY_TOKEN", "set it to the token of the proxy's HTTP port")),
        404 => Err(unreadable("the status is 404; give the whole URL, which ends in /v1/topology")),
        503 => Err(unreadable("the status is 503; the proxy knows no topology yet, or is down behind a gateway")),
        status @ 300..=399 => Err(unreadable(&format!("the status is {status}; give the URL that it redirects to"))),
        status => Err(unreadable(&format!("the status is {status}"))),
    }
}

fn proxy_request(env: &Bindings) -> Result<Request, Fault> {
    let token = env.secret("TOPOLOGY_TOKEN");
    let token =
        token.ok_or_else(|| Fault::new("TOPOLOGY_TOKEN is not set", "run `wrangler secret put TOPOLOGY_TOKEN`"))?;
    let mut options = RequestInit::new();
    // A redirect could take the token to another server, and a cache could pass an old topology for a new one.
    options.with_redirect(RequestRedirect::Manual).with_cache(CacheMode::NoStore);
    let authorized = options.headers.set("authorization", &format!("Bearer {token}"));
    authorized.map_err(|_| Fault::new("TOPOLOGY_TOKEN is wrong", "it has a character that a header cannot carry"))?;
    let request = Request::new_with_init(&env.text("TOPOLOGY_URL").unwrap_or_default(), &options).ok();
    let is_http = |request: &Request| request.inner().url().starts_with("http");
    request.filter(is_http).ok_or_else(|| Fault::new("TOPOLOGY_URL is wrong", "write https://HOST/v1/topology"))
}
