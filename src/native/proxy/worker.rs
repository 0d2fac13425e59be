//! One of the proxy's threads, with an engine of its own.

use super::shared::{Seat, Shared};
use super::{PortKind, connection, http};
use crate::native::engine::{self, Engine, Task};
use crate::native::net::dial::Socket;
use crate::native::{Error, Listing, Result};
use futures_util::FutureExt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot};

const HANDSHAKE_WAIT: Duration = Duration::from_secs(10);

pub(super) struct Arrival {
    pub stream: std::net::TcpStream,
    pub kind: PortKind,
    /// For a read port: where this caller could send writes.
    pub write_port: Option<SocketAddr>,
    pub seat: Seat,
}

enum Errand {
    Serve(Arrival),
    CatchUp(oneshot::Sender<()>),
}

/// Its thread ends when this is dropped.
pub(super) struct Worker(mpsc::UnboundedSender<Errand>);

impl Worker {
    pub fn start(shared: &Arc<Shared>, listing: Listing, is_first: bool) -> Result<Self> {
        let unstarted = |error: std::io::Error| Error::Config(format!("cannot start a thread: {error}"));
        let options = engine::Options { is_quiet: !is_first, ..shared.engine_options() };
        let (engine, shared) = (Engine::new(listing, options)?, shared.clone());
        engine.keep_state_in(shared.state.clone());
        let (sender, mut errands) = mpsc::unbounded_channel();
        // Asking the system for news less often lets more callers' commands leave in one write.
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .event_interval(256)
            .build()
            .map_err(unstarted)?;
        {
            let _runtime = runtime.enter();
            shared.start_fanout(&engine);
        }
        let work = async move {
            let watched = shared.options.watched_file.clone();
            let _watch = watched.map(|path| Task::spawn(engine.clone().follow_file(path, false, |_| ())));
            let _warmth = Task::spawn(keep_connected(engine.clone()));
            while let Some(errand) = errands.recv().await {
                match errand {
                    Errand::Serve(arrival) => tokio::spawn(serve(arrival, engine.clone(), shared.clone())),
                    // A task that yields goes on after those whose sockets are ready, a new caller's among them.
                    Errand::CatchUp(done) => tokio::spawn(tokio::task::yield_now().map(|()| _ = done.send(()))),
                };
            }
            engine.close();
        };
        let thread = std::thread::Builder::new().name("shardwise-proxy".to_owned()).spawn(move || {
            runtime.block_on(work);
            runtime.shutdown_background();
        });
        thread.map(|_| Self(sender)).map_err(unstarted)
    }

    pub fn take(&self, arrival: Arrival) {
        _ = self.0.send(Errand::Serve(arrival));
    }

    /// Ends when the thread has started the commands that have reached its sockets.
    pub fn catch_up(&self) -> oneshot::Receiver<()> {
        let (done, caught_up) = oneshot::channel();
        _ = self.0.send(Errand::CatchUp(done));
        caught_up
    }
}

/// An idle proxy must still know the topology, for `/v1/topology` and so that its first caller need not wait.
async fn keep_connected(engine: Arc<Engine>) {
    loop {
        if let Ok(view) = engine.first_view().await {
            view.health().for_each(drop);
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

async fn serve(Arrival { stream, kind, write_port, seat: _seat }: Arrival, engine: Arc<Engine>, shared: Arc<Shared>) {
    let open = async {
        stream.set_nonblocking(true).and_then(|()| stream.set_nodelay(true))?;
        let stream = TcpStream::from_std(stream)?;
        Ok::<Box<dyn Socket>, std::io::Error>(match &shared.tls {
            Some(tls) => Box::new(Box::pin(tokio::time::timeout(HANDSHAKE_WAIT, tls.accept(stream))).await??),
            None => Box::new(stream),
        })
    };
    match (open.await, kind) {
        (Ok(socket), PortKind::Http) => Box::pin(http::serve(socket, engine, shared)).await,
        (Ok(socket), _) => connection::serve(socket, kind, write_port, engine, shared).await,
        (Err(error), _) => tracing::debug!(%error, "a connection ended before it began"),
    }
}
