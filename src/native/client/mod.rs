//! The client: a topology, and lazily made connections to its servers.

mod batch;
mod blocking;
mod every_shard;
mod handle;
mod link;
mod moving;
mod node;
mod permissions;
mod pool;
mod reload;
mod routing;
mod shard;
mod subscription;
mod telemetry;

pub use handle::Handle;
pub use reload::FileWatch;
pub use subscription::Subscription;

use crate::Topology;
use crate::native::{Resolver, Result};
use arc_swap::ArcSwap;
use routing::{Destination, Role, Routing};
use std::path::Path;
use std::sync::Arc;

/// Talks to every shard of a topology. Clones share their connections, and are cheap.
///
/// Connections are made on first use, so a shard that is down fails its own ids and no others. None serves until the
/// placement record on its server agrees with the topology.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    routing: ArcSwap<Routing>,
    options: Options,
    /// Lets one reload finish before the next begins.
    reloading: tokio::sync::Mutex<()>,
}

/// What a topology file cannot say.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Options {
    /// Looks up host names in place of the system's resolver.
    pub resolver: Option<Resolver>,
}

impl Client {
    /// Makes a client without contacting any server. It fails if a secret or CA file that the topology names is missing.
    pub fn new(topology: Topology) -> Result<Self> {
        Self::with_options(topology, Options::default())
    }

    /// Like [`new`](Self::new), with options.
    pub fn with_options(topology: Topology, options: Options) -> Result<Self> {
        let routing = ArcSwap::from_pointee(Routing::new(topology, &options)?);
        Ok(Self(Arc::new(Shared { routing, options, reloading: Default::default() })))
    }

    /// Like [`new`](Self::new), with the topology in this file.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        Self::new(Topology::parse(&reload::read_file(path.as_ref())?)?)
    }

    /// A handle on the id's primary. Read through this one, too, when you must see your own writes.
    pub fn write(&self, id: &str) -> Handle {
        Handle::for_id(self, id, Role::Write)
    }

    /// A handle that reads from the id's healthy replicas in turn, or from its primary if there is none.
    ///
    /// Replicas lag, so a read may miss the latest writes. Any command that could write is refused.
    pub fn read(&self, id: &str) -> Handle {
        Handle::for_id(self, id, Role::Read)
    }

    /// A handle on the primary of the shard with this name, for keys that belong to no id.
    pub fn shard(&self, name: &str) -> Handle {
        Handle::new(self, Destination::Shard(name.into()), Role::Write)
    }

    /// A copy of the topology in use.
    pub fn topology(&self) -> Topology {
        self.routing().deployment.topology.clone()
    }

    fn routing(&self) -> Arc<Routing> {
        self.0.routing.load_full()
    }
}

impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Client")
            .field("placement", self.routing().deployment.topology.placement())
            .finish_non_exhaustive()
    }
}
