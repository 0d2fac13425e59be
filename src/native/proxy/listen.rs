//! The proxy's ports, and handing each new connection to a thread.

use super::shared::{Options, Seat, Shared};
use super::worker::{Arrival, Worker};
use crate::native::guard::deployment::Deployment;
use crate::native::resp::write::Commands;
use crate::native::{Error, Result};
use parking_lot::Mutex;
use std::io::Write;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::oneshot;

const BACKLOG: u32 = 4096;

/// One address that a proxy listens on.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
pub struct Port {
    /// With the port that the system chose, if 0 was asked for.
    pub address: SocketAddr,
    /// What it is for.
    #[serde(flatten)]
    pub kind: PortKind,
    /// For a pair: the origin shard's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shard: Option<String>,
    /// For a pair: the address that callers have had for it, if that shard is still there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaces: Option<String>,
}

/// What a port is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
#[allow(missing_docs, reason = "the variants explain their fields")]
pub enum PortKind {
    /// The Redis protocol, for any key.
    Redis { only_reads: bool },
    /// The Redis protocol, in place of the master or the slave of the origin shard at this position.
    Pair { pair: usize, only_reads: bool },
    /// HTTP.
    Http,
}

/// Beyond loopback anyone could connect, so a port there needs its secret.
pub(super) fn require_closed_doors(options: &Options) -> Result<()> {
    if options.read_token.is_some() && options.read_token == options.token {
        let cause = "SHARDWISE_PROXY_READ_TOKEN is the same as SHARDWISE_PROXY_TOKEN, so it could write; change one";
        return Err(Error::Config(cause.to_owned()));
    }
    let is_open = |address: &Option<SocketAddr>| address.filter(|address| !address.ip().to_canonical().is_loopback());
    let redis = [options.listen, options.read_listen, options.pairs]
        .iter()
        .find_map(is_open)
        .filter(|_| options.password.is_none());
    let http = is_open(&options.http).filter(|_| options.token.is_none());
    match redis.map(|address| (address, "PASSWORD")).or(http.map(|address| (address, "TOKEN"))) {
        Some((address, secret)) => {
            Err(Error::Config(format!("{address} is not a loopback address, so set SHARDWISE_PROXY_{secret} first")))
        }
        None => Ok(()),
    }
}

pub(super) async fn bind_all(shared: &Shared, deployment: &Deployment) -> Result<Vec<(Port, TcpListener)>> {
    let options = &shared.options;
    let plain =
        |address: Option<SocketAddr>, kind| address.map(|address| Port { address, kind, shard: None, replaces: None });
    let mut ports = Vec::from_iter(plain(options.listen, PortKind::Redis { only_reads: false }));
    ports.extend(plain(options.read_listen, PortKind::Redis { only_reads: true }));
    for (first, (pair, name)) in options
        .pairs
        .into_iter()
        .flat_map(|first| std::iter::repeat(first).zip(deployment.origin.names().iter().enumerate()))
    {
        for only_reads in [false, true] {
            let port = u16::try_from(usize::from(first.port()) + 2 * pair + usize::from(only_reads))
                .ok()
                .filter(|_| first.port() > 0);
            let port = port.ok_or_else(|| {
                Error::Config("--pairs needs a first port from 1 on, with room for two ports a pair".to_owned())
            })?;
            let place = deployment.member(name).map(|member| &member.place);
            let replaces = place
                .and_then(|place| place.replicas.first().filter(|_| only_reads).or(place.primary.as_ref()))
                .cloned();
            ports.push(Port {
                address: (first.ip(), port).into(),
                kind: PortKind::Pair { pair, only_reads },
                shard: Some(name.clone()),
                replaces,
            });
        }
    }
    ports.extend(plain(options.http, PortKind::Http));
    let mut bound: Vec<(Port, TcpListener)> = Vec::new();
    for mut port in ports {
        let unusable =
            |cause: &dyn std::fmt::Display| Error::Config(format!("cannot listen on {}: {cause}", port.address));
        if bound.iter().any(|(other, _)| other.address == port.address) {
            return Err(unusable(&"two of the proxy's own ports are the same"));
        } else if let Some(other) = other_deployment(&port, shared)
            .await
            .filter(|other| *other != deployment.deployment && !deployment.is_unrecorded())
        {
            return Err(unusable(&format_args!("a proxy of another deployment, {other}, is listening there")));
        }
        let listener = bind(port.address).map_err(|error| unusable(&error))?;
        port.address = listener.local_addr().map_err(|error| unusable(&error))?;
        bound.push((port, listener));
    }
    Ok(bound)
}

/// Two proxies may share a port, so that a new one takes over with no connection refused.
fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    #[cfg(unix)]
    socket.set_reuseaddr(true).and_then(|()| socket.set_reuseport(address.port() != 0))?;
    socket.bind(address)?;
    socket.listen(BACKLOG)?.into_std()
}

/// The deployment of a proxy that is already on this port. The system would deal callers out between the two in silence.
async fn other_deployment(port: &Port, shared: &Shared) -> Option<String> {
    let ask = async {
        let mut stream = BufReader::new(TcpStream::connect(port.address).await.ok()?);
        stream.write_all(&Commands::of(&[b"SHARDWISE", b"DEPLOYMENT"]).bytes).await.ok()?;
        let mut line = String::new();
        stream.read_line(&mut line).await.ok()?;
        Some(line.strip_prefix('+')?.trim().to_owned()).filter(|id| !id.is_empty())
    };
    let can_ask = port.kind != PortKind::Http && port.address.port() != 0 && shared.tls.is_none();
    tokio::time::timeout(Duration::from_secs(1), can_ask.then_some(ask)?).await.ok()?
}

/// A listening socket. Any thread may take the connections that wait at it.
pub(super) struct Listener {
    /// Held until a connection is with its thread, so that none is on its way unseen.
    socket: Mutex<TcpListener>,
    kind: PortKind,
    write_port: Option<SocketAddr>,
    shared: Arc<Shared>,
    workers: Arc<[Worker]>,
}

impl Listener {
    pub fn new(
        listener: TcpListener,
        port: &Port,
        ports: &[Port],
        shared: Arc<Shared>,
        workers: Arc<[Worker]>,
    ) -> Arc<Self> {
        let for_writes = match port.kind {
            PortKind::Pair { pair, .. } => PortKind::Pair { pair, only_reads: false },
            _ => PortKind::Redis { only_reads: false },
        };
        let write_port = ports.iter().find(|port| port.kind == for_writes).map(|port| port.address);
        Arc::new(Self { socket: Mutex::new(listener), kind: port.kind, write_port, shared, workers })
    }

    pub fn speaks_redis(&self) -> bool {
        self.kind != PortKind::Http
    }

    /// Admits those who wait now, whether or not the acceptor has heard of them.
    pub fn admit_waiting(&self) {
        let listener = self.socket.lock();
        std::iter::from_fn(|| listener.accept().ok()).for_each(|(stream, _)| self.admit(stream));
    }

    fn admit(&self, mut stream: std::net::TcpStream) {
        static TURN: AtomicUsize = AtomicUsize::new(0);
        let Some(seat) = Seat::take(&self.shared) else {
            _ = stream.write(match self.kind {
                PortKind::Http => b"HTTP/1.1 503 Service Unavailable\r\ncontent-length: 0\r\n\r\n",
                _ => b"-ERR max number of clients reached\r\n",
            });
            return;
        };
        let reachable = |port: SocketAddr| match stream.local_addr() {
            Ok(here) if port.ip().is_unspecified() => (here.ip(), port.port()).into(),
            _ => port,
        };
        let arrival = Arrival { write_port: self.write_port.map(reachable), stream, kind: self.kind, seat };
        self.workers[TURN.fetch_add(1, Relaxed) % self.workers.len()].take(arrival);
    }
}

pub(super) struct Acceptor {
    stop: oneshot::Sender<()>,
    task: tokio::task::JoinHandle<()>,
}

impl Acceptor {
    pub fn start(listener: Arc<Listener>) -> Result<Self> {
        let watched = listener.socket.lock().try_clone().and_then(tokio::net::TcpListener::from_std);
        let watched = watched.map_err(|error| Error::Config(format!("cannot listen: {error}")))?;
        let (stop, mut stopped) = oneshot::channel();
        let task = tokio::spawn(async move {
            loop {
                let admit_next = std::future::poll_fn(|cx| {
                    let _turn = listener.socket.lock();
                    watched.poll_accept(cx).map(|accepted| accepted?.0.into_std().map(|stream| listener.admit(stream)))
                });
                let admitted = tokio::select! {
                    admitted = admit_next => admitted,
                    _ = &mut stopped => break,
                };
                if let Err(error) = admitted {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
            // Closing the port would reset the connections that are waiting in its queue.
            drop(watched);
            listener.admit_waiting();
        });
        Ok(Self { stop, task })
    }

    pub async fn stop(self) {
        _ = self.stop.send(());
        _ = self.task.await;
    }
}
