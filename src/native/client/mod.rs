//! The Rust client: redis-rs's commands, on the engine.

mod batch;
mod handle;
mod policy;
mod reload;
mod subscription;

pub use handle::Handle;
pub use reload::FileWatch;
pub use subscription::Subscription;

use crate::Topology;
use crate::native::engine::{self, Engine, Home, Role};
use crate::native::guard::{self, Listing, reach};
use crate::native::net::concurrently;
use crate::native::{Error, Resolver, Result};
use futures_util::{Stream, TryStreamExt, stream};
use redis::{Cmd, FromRedisValue, RedisResult};
use std::path::Path;
use std::sync::Arc;

/// Talks to every shard of a deployment. Clones share their connections, and are cheap.
///
/// The topology says where to start and how to log in. From there the client follows the servers' placement records,
/// so it stays right through a migration with no reload. Connections are made on first use, and a shard that is down
/// fails its own ids and no others.
#[derive(Clone)]
pub struct Client(Arc<Owner>);

/// The engine's own tasks hold it too, so its last reference does not tell when the client has gone.
struct Owner(Arc<Engine>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.close();
    }
}

/// What a topology file cannot say.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Options {
    /// Looks up host names in place of the system's resolver.
    pub resolver: Option<Resolver>,
}

impl Client {
    /// Makes a client without contacting any server. It fails if a secret or certificate that the topology names is missing.
    pub fn new(topology: Topology) -> Result<Self> {
        Self::with_options(topology, Options::default())
    }

    /// Like [`new`](Self::new), with options. It also takes a [`Listing`].
    pub fn with_options(topology: impl Into<Listing>, options: Options) -> Result<Self> {
        let options = engine::Options { resolver: options.resolver, ..engine::Options::default() };
        Ok(Self(Arc::new(Owner(Engine::new(topology.into(), options)?))))
    }

    /// Like [`new`](Self::new), with the topology in this file. The file may be out of date, or edited and not yet migrated.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        Self::with_options(Listing::read(path)?, Options::default())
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
        Handle::new(self, Ok(Home::Shard(name.into())), Role::Write)
    }

    /// The topology in use: the one that it was given, unless the servers have since said otherwise.
    pub fn topology(&self) -> Topology {
        let listing = self.engine().listing();
        let view = self.engine().view().filter(|view| guard::difference(&view.deployment, &listing).is_some());
        let live = view.and_then(|view| Topology::try_from(reach::file(&view.deployment, &listing, true)).ok());
        live.unwrap_or_else(|| listing.listed().clone())
    }

    /// Runs a command on every primary at once, and gives each shard's name and result in list order.
    pub async fn on_every_shard<T: FromRedisValue>(&self, command: &Cmd) -> Vec<(String, RedisResult<T>)> {
        let names = match self.engine().first_view().await {
            Ok(view) => view.owners().iter().map(ToString::to_string).collect(),
            Err(_) => self.engine().listing().listed().placement().names().to_vec(),
        };
        concurrently(names.into_iter().map(|name| async move {
            let result = command.query_async(&mut self.shard(&name)).await;
            (name, result)
        }))
        .await
    }

    /// Every key on every primary that matches a `SCAN` pattern, with its shard's name. A key may come twice.
    ///
    /// If a cut-over or a failover happens meanwhile it ends with an error, since a key could have slipped past it.
    pub fn scan(&self, pattern: &str) -> impl Stream<Item = Result<(String, Vec<u8>)>> + Send + use<> {
        let pages =
            stream::try_unfold((self.clone(), pattern.to_owned(), Some(0)), |(client, pattern, cursor)| async move {
                let Some(cursor) = cursor else { return Ok::<_, Error>(None) };
                let page =
                    client.engine().scan(cursor, &[b"COUNT", b"1000", b"MATCH", pattern.as_bytes()], None).await?;
                let keys = page.keys.into_iter().map(move |key| Ok((page.shard.to_string(), key)));
                Ok(Some((stream::iter(keys), (client, pattern, (page.cursor != 0).then_some(page.cursor)))))
            });
        pages.try_flatten()
    }

    #[inline]
    fn engine(&self) -> &Arc<Engine> {
        &self.0.0
    }
}

impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Client").field("placement", self.topology().placement()).finish_non_exhaustive()
    }
}
