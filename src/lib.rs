//! Redis sharding by configuration alone.
//!
//! A [`Topology`] lists shards, each a primary with its replicas. It [`hash`]es an id and gives the [`Route`] to the
//! shard that holds the id's keys.
//!
//! ```
//! let topology = shardwise::Topology::parse(r#"{"shards": [
//!     {"name": "a", "primary": "127.0.0.1:7001"},
//!     {"name": "b", "primary": "127.0.0.1:7003"}
//! ]}"#)?;
//! assert_eq!(topology.route("user1").shard.name(), "a");
//! # Ok::<(), shardwise::InvalidTopology>(())
//! ```
//!
//! With no features the crate does no I/O and builds for any target.
//!
//! | Feature | Adds |
//! |---|---|
//! | `native` | `native::Client` for real Redis servers, and live migration |
//! | `proxy` | `native::proxy`, which serves the shards to any Redis client |
//! | `spring` | Import of the Java router's Spring configuration |
//! | `csv` | Ids from a column of a CSV file |
//! | `schema` | The JSON Schema of a topology file |
//! | `cli` | The `shardwise` binary |

pub mod analysis;
mod append;
mod hash;
pub mod ids;
pub mod keys;
pub mod placement;
pub mod plan;
mod route;
pub mod text;
pub mod topology;

#[cfg(feature = "native")]
pub mod native;
#[cfg(feature = "spring")]
pub mod spring;

pub use hash::{hash, hash_utf8, hash_utf16};
pub use placement::Placement;
pub use route::{Endpoints, Fields, Route, RouteWriter, Summary};
pub use topology::{InvalidTopology, Shard, Topology};

/// Runs the manual's Rust example as a test.
#[cfg(all(doctest, feature = "native"))]
#[doc = include_str!("../docs/client.md")]
struct ClientManual;
