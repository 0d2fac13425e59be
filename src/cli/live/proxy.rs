//! `shardwise proxy`

use crate::context::{Context, print_json, print_line};
use anyhow::Result;
use shardwise::native::proxy::{Options, Port, PortKind, Proxy};
use std::net::{SocketAddr, ToSocketAddrs};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

/// Serve the shards as one Redis, to clients in any language
///
/// It follows the servers, so it needs no restart when they change. Run any number.
#[derive(clap::Args)]
#[command(after_help = "\
Environment:
  SHARDWISE_PROXY_PASSWORD     what callers must give with AUTH; needed to listen beyond loopback
  SHARDWISE_PROXY_TOKEN        the bearer token for HTTP; needed for commands, and beyond loopback
  SHARDWISE_PROXY_READ_TOKEN   a second token that may only read

Examples:
  shardwise proxy
  shardwise proxy --listen 127.0.0.1:6380 --read-listen 127.0.0.1:6381 --http 127.0.0.1:8380
  shardwise proxy --pairs 127.0.0.1:7100")]
pub struct Args {
    /// Looks like one Redis; commands go to primaries [default: 127.0.0.1:6380, unless another Redis port is given]
    #[arg(long, value_name = "ADDRESS", value_parser = address)]
    listen: Option<SocketAddr>,
    /// The same, but reads go to replicas and writes are refused
    #[arg(long, value_name = "ADDRESS", value_parser = address)]
    read_listen: Option<SocketAddr>,
    /// For the Java router and its copies: origin pair i has its master at PORT + 2i and its slave at PORT + 2i + 1
    #[arg(long, value_name = "HOST:PORT", value_parser = address)]
    pairs: Option<SocketAddr>,
    /// /healthz, /metrics, /v1/topology, and commands over HTTP
    #[arg(long, value_name = "ADDRESS", value_parser = address)]
    http: Option<SocketAddr>,
    /// [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// A PEM file of the certificate with which every port speaks TLS
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<String>,
    /// A PEM file of its private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<String>,
    /// The most callers at once
    #[arg(long, value_name = "N", default_value_t = Options::default().max_callers)]
    max_callers: usize,
    /// The most that one caller's requests and replies may take in memory, which is also the largest request
    #[arg(long, value_name = "MIB", default_value_t = (Options::default().max_caller_bytes >> 20) as u32, value_parser = clap::value_parser!(u32).range(1..))]
    max_caller_memory: u32,
    /// The same for all callers together
    #[arg(long, value_name = "MIB", default_value_t = (Options::default().max_bytes >> 20) as u32, value_parser = clap::value_parser!(u32).range(1..))]
    max_memory: u32,
    /// Where to remember the topology across restarts [default: shardwise in XDG_STATE_HOME, or in ~/.local/state]
    #[arg(long, value_name = "FOLDER")]
    state: Option<PathBuf>,
    /// The least important events to log on stderr
    #[arg(long, value_name = "LEVEL", env = "SHARDWISE_LOG", default_value = "info")]
    log: tracing::Level,
}

/// A port alone is on loopback.
fn address(text: &str) -> Result<SocketAddr, String> {
    let found =
        text.parse::<u16>().map_or_else(|_| text.to_socket_addrs(), |port| ("127.0.0.1", port).to_socket_addrs());
    found
        .ok()
        .and_then(|found| found.min_by_key(SocketAddr::is_ipv6))
        .ok_or_else(|| "write HOST:PORT, such as 127.0.0.1:6380".to_owned())
}

fn default_state_folder() -> Option<PathBuf> {
    let named = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    Some(named.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?.join("shardwise"))
}

impl Args {
    pub async fn run(self, context: &Context) -> Result<ExitCode> {
        tracing_subscriber::fmt().with_max_level(self.log).with_target(false).with_writer(std::io::stderr).init();
        let secret = |name: &str| {
            std::env::var(format!("SHARDWISE_PROXY_{name}")).ok().filter(|text| !text.is_empty()).map(Into::into)
        };
        let mut options = Options::default();
        options.listen = self.listen.or(options.listen.filter(|_| self.read_listen.is_none() && self.pairs.is_none()));
        (options.read_listen, options.pairs, options.http, options.threads) =
            (self.read_listen, self.pairs, self.http, self.threads);
        (options.password, options.token, options.read_token) =
            (secret("PASSWORD"), secret("TOKEN"), secret("READ_TOKEN"));
        options.tls = self.tls_cert.zip(self.tls_key);
        options.max_callers = self.max_callers;
        (options.max_caller_bytes, options.max_bytes) =
            ((self.max_caller_memory as usize) << 20, (self.max_memory as usize) << 20);
        options.watched_file = Some(context.topology.clone());
        options.state_folder = self.state.or_else(default_state_folder);
        if options.state_folder.is_none() {
            tracing::warn!("there is no home folder, so a restart forgets the topology; name a folder with --state");
        }

        let mut stop = std::pin::pin!(stop_signal());
        let proxy = tokio::select! {
            biased;
            stopped = &mut stop => return Ok(stopped.map(|()| ExitCode::SUCCESS)?),
            proxy = Proxy::start(context.load_listing()?, options) => proxy?,
        };
        // Nobody reading the output is no reason to stop serving.
        _ = match context.json {
            true => print_json(&serde_json::json!({ "event": "listening", "ports": proxy.ports() })),
            false => proxy.ports().iter().try_for_each(|port| print_line(describe(port))),
        };
        stop.await?;
        tracing::info!("finishing what is in flight");
        proxy.shut_down().await;
        Ok(ExitCode::SUCCESS)
    }
}

/// Like Redis it outlives its terminal, so a hang-up is caught and is no reason to stop.
async fn stop_signal() -> std::io::Result<()> {
    #[cfg(unix)]
    {
        use tokio::signal::unix::{SignalKind, signal};
        let (_hangup, mut terminate) = (signal(SignalKind::hangup())?, signal(SignalKind::terminate())?);
        tokio::select! {
            interrupted = tokio::signal::ctrl_c() => interrupted,
            _ = terminate.recv() => Ok(()),
        }
    }
    #[cfg(not(unix))]
    tokio::signal::ctrl_c().await
}

fn describe(Port { address, kind, shard, replaces }: &Port) -> String {
    match *kind {
        PortKind::Redis { only_reads: false } => {
            format!("{address} is one Redis for all shards. Try: redis-cli -h {} -p {}", address.ip(), address.port())
        }
        PortKind::Redis { only_reads: true } => format!("{address} reads from their replicas."),
        PortKind::Pair { pair, only_reads } => {
            let (role, shard) = (if only_reads { "slave" } else { "master" }, shard.as_deref().unwrap_or_default());
            let old = replaces.as_ref().map(|old| format!("{old}, ")).unwrap_or_default();
            format!("{address} replaces {old}the {role} of pair {pair} ({shard}).")
        }
        PortKind::Http => format!("{address} is HTTP: /healthz, /metrics, /v1/topology and commands."),
    }
}
