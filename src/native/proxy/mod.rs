//! `shardwise proxy`: the engine behind the Redis protocol and HTTP, for callers in any language. See docs/proxy.md.
//!
//! It keeps no data of its own. Each thread has an engine and its share of the callers, so threads wait for each
//! other only to keep messages behind subscriptions.

mod barrier;
mod caller;
mod connection;
mod every_shard;
mod failures;
mod fanout;
mod footprint;
mod frames;
mod glob;
mod hot;
mod http;
mod identity;
mod listen;
mod local;
mod mailbox;
mod merge;
mod pubsub;
mod queued;
mod refusals;
mod rest;
mod sampling;
mod shared;
mod split;
mod subscriptions;
mod tracker;
mod tracking;
mod transaction;
mod wire;
mod worker;

pub use listen::{Port, PortKind};
pub use shared::Options;

use crate::native::engine::{Engine, Task};
use crate::native::{Error, Listing, Result};
use shared::Shared;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use worker::Worker;

/// How long callers get to finish what they have begun.
const DRAIN_WAIT: Duration = Duration::from_secs(10);

/// A running proxy. Dropping it ends its callers' connections at once.
pub struct Proxy {
    shared: Arc<Shared>,
    ports: Vec<Port>,
    acceptors: Vec<listen::Acceptor>,
    _workers: Arc<[Worker]>,
    _upkeep: Task,
}

impl Proxy {
    /// Waits until the servers have given their topology, and then listens.
    ///
    /// It installs the process's `metrics` recorder if it is to serve HTTP, and there is none yet.
    pub async fn start(topology: impl Into<Listing>, options: Options) -> Result<Self> {
        let (listing, shared) = (topology.into(), Arc::new(Shared::new(options)?));
        listen::require_closed_doors(&shared.options)?;
        let engine = Engine::new(listing.clone(), shared.engine_options())?;
        engine.keep_state_in(shared.state.clone());
        let view = first_view(&engine).await;
        engine.close();
        let deployment = view?.deployment.clone();
        _ = shared.deployment.set(deployment.deployment.clone());

        let (ports, sockets): (Vec<_>, Vec<_>) = listen::bind_all(&shared, &deployment).await?.into_iter().unzip();
        let threads = shared.options.threads.or(std::thread::available_parallelism().ok()).map_or(1, usize::from);
        let workers: Arc<[Worker]> =
            (0..threads).map(|index| Worker::start(&shared, listing.clone(), index == 0)).collect::<Result<_>>()?;
        let listen = |(port, socket)| listen::Listener::new(socket, port, &ports, shared.clone(), workers.clone());
        let listeners = Vec::from_iter(ports.iter().zip(sockets).map(listen));
        shared.barrier.cover(&Vec::from_iter(listeners.iter().filter(|it| it.speaks_redis()).cloned()), &workers);
        let acceptors = listeners.into_iter().map(listen::Acceptor::start).collect::<Result<_>>()?;
        Ok(Self { _upkeep: Task::spawn(shared.clone().keep_up()), shared, ports, acceptors, _workers: workers })
    }

    /// What it listens on.
    pub fn ports(&self) -> &[Port] {
        &self.ports
    }

    /// Takes no more callers, and ends when each has had the replies to what it has sent.
    pub async fn shut_down(mut self) {
        for acceptor in self.acceptors.drain(..) {
            acceptor.stop().await;
        }
        self.shared.shutdown.cancel();
        let started = Instant::now();
        while self.shared.callers.load(Relaxed) > 0 && started.elapsed() < DRAIN_WAIT {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}

/// Servers that are still starting are worth waiting for. Any other failure needs the operator.
async fn first_view(engine: &Arc<Engine>) -> Result<Arc<crate::native::engine::View>> {
    let mut reported = String::new();
    loop {
        match engine.first_view().await {
            Err(Error::Unavailable(cause)) => {
                if cause != reported {
                    tracing::warn!(cause, "waiting for the servers");
                }
                reported = cause;
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
            outcome => return outcome,
        }
    }
}
