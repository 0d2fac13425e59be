//! The proxy's options, and what its threads have in common.

use super::barrier::Barrier;
use super::fanout::Fanout;
use super::hot::HotIds;
use super::tracker::Tracker;
use crate::native::engine::{self, Engine, Scripts, Waiters};
use crate::native::guard::state_folder::StateFolder;
use crate::native::net::{Allowance, dial};
use crate::native::{Error, Result};
use crate::topology::Sensitive;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use subtle::ConstantTimeEq;
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

const LATENCY_BUCKETS: [f64; 12] = [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.5, 2.0];

/// Where a proxy listens, whom it lets in, and how much they may ask.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Options {
    /// Looks like one Redis. Commands go to primaries.
    pub listen: Option<SocketAddr>,
    /// The same, but reads go to replicas and writes are refused.
    pub read_listen: Option<SocketAddr>,
    /// The first of two ports for each origin shard, as the Java router has them.
    pub pairs: Option<SocketAddr>,
    /// Health, metrics, the topology, and commands over HTTP.
    pub http: Option<SocketAddr>,
    /// The default is one for each core.
    pub threads: Option<NonZeroUsize>,
    /// PEM files of a certificate and its key, with which every port speaks TLS.
    pub tls: Option<(String, String)>,
    /// What callers must give with `AUTH`.
    pub password: Option<Sensitive>,
    /// What HTTP callers must give.
    pub token: Option<Sensitive>,
    /// A second token, with which they may only read.
    pub read_token: Option<Sensitive>,
    /// The most callers at once.
    pub max_callers: usize,
    /// The most that one caller's requests and replies may take in memory, which is also the largest request.
    pub max_caller_bytes: usize,
    /// The same for all callers together.
    pub max_bytes: usize,
    /// A topology file from which to take new logins and settings whenever it changes.
    pub watched_file: Option<PathBuf>,
    /// A folder in which to remember the topology, so that a restart with an old file cannot go back in time.
    pub state_folder: Option<PathBuf>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            listen: Some(([127, 0, 0, 1], 6380).into()),
            read_listen: None,
            pairs: None,
            http: None,
            threads: None,
            tls: None,
            password: None,
            token: None,
            read_token: None,
            max_callers: 20_000,
            max_caller_bytes: 256 << 20,
            max_bytes: 1 << 30,
            watched_file: None,
            state_folder: None,
        }
    }
}

pub(super) struct Shared {
    pub options: Options,
    pub tls: Option<TlsAcceptor>,
    pub memory: Arc<Allowance>,
    pub callers: AtomicUsize,
    /// While memory is full, the one caller that holds this may read a request to its end.
    pub overdraft: Arc<Semaphore>,
    pub barrier: Barrier,
    pub tracker: Arc<Tracker>,
    pub shutdown: CancellationToken,
    pub started: Instant,
    /// The id of the deployment that it serves.
    pub deployment: OnceLock<String>,
    pub hot: HotIds,
    pub metrics: Option<&'static PrometheusHandle>,
    pub state: Option<Arc<StateFolder>>,
    scripts: Arc<Scripts>,
    waiters: Arc<Waiters>,
    fanout: OnceLock<Arc<Fanout>>,
}

impl Shared {
    pub fn new(options: Options) -> Result<Self> {
        let tls = options.tls.as_ref().map(|(chain, key)| {
            let (chain, key) = dial::identity(chain, key)?;
            let config =
                rustls::ServerConfig::builder_with_provider(dial::tls_provider()).with_safe_default_protocol_versions();
            let config = config.and_then(|config| config.with_no_client_auth().with_single_cert(chain, key));
            config
                .map(|config| TlsAcceptor::from(Arc::new(config)))
                .map_err(|error| format!("cannot use the certificate: {error}"))
        });
        Ok(Self {
            tls: tls.transpose().map_err(Error::Config)?,
            memory: Allowance::new(options.max_bytes, None),
            callers: AtomicUsize::new(0),
            overdraft: Arc::new(Semaphore::new(1)),
            barrier: Barrier::default(),
            tracker: Arc::default(),
            shutdown: CancellationToken::new(),
            started: Instant::now(),
            deployment: OnceLock::new(),
            hot: HotIds::default(),
            metrics: options.http.and_then(|_| recorder()),
            state: options.state_folder.clone().map(StateFolder::new),
            scripts: Arc::default(),
            waiters: Arc::default(),
            fanout: OnceLock::new(),
            options,
        })
    }

    pub fn engine_options(&self) -> engine::Options {
        let (scripts, waiters) = (self.scripts.clone(), self.waiters.clone());
        engine::Options { resolver: None, serves_connections: true, is_quiet: false, scripts, waiters }
    }

    /// The first engine to ask listens for all.
    pub fn start_fanout(&self, engine: &Arc<Engine>) {
        self.fanout.get_or_init(|| Arc::new(Fanout::new(engine, self.memory.clone(), self.tracker.clone())));
    }

    pub fn fanout(&self) -> &Arc<Fanout> {
        self.fanout.get().expect("it starts before any port opens")
    }

    pub fn caller_allowance(&self) -> Arc<Allowance> {
        Allowance::new(self.options.max_caller_bytes, Some(self.memory.clone()))
    }

    /// Timings pile up in the recorder until this puts them into their buckets.
    pub async fn keep_up(self: Arc<Self>) {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            self.hot.tick();
            metrics::gauge!("shardwise_proxy_callers").set(self.callers.load(Relaxed) as f64);
            self.metrics.inspect(|metrics| metrics.run_upkeep());
        }
    }
}

fn recorder() -> Option<&'static PrometheusHandle> {
    static RECORDER: OnceLock<Option<PrometheusHandle>> = OnceLock::new();
    RECORDER
        .get_or_init(|| PrometheusBuilder::new().set_buckets(&LATENCY_BUCKETS).ok()?.install_recorder().ok())
        .as_ref()
}

/// It takes as long whichever byte is wrong.
pub(super) fn is_secret(secret: Option<&Sensitive>, given: &[u8]) -> bool {
    secret.is_some_and(|secret| secret.expose().as_bytes().ct_eq(given).into())
}

/// Counts as one of the proxy's callers while it lives.
pub(super) struct Seat(Arc<Shared>);

impl Seat {
    pub fn take(shared: &Arc<Shared>) -> Option<Self> {
        let (before, seat) = (shared.callers.fetch_add(1, Relaxed), Self(shared.clone()));
        (before < shared.options.max_callers).then_some(seat)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.callers.fetch_sub(1, Relaxed);
    }
}
