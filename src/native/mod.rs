//! Real Redis connections: the [`Client`], the `proxy`, live [`migration`], and the operator's tools in [`admin`].
//!
//! ```no_run
//! use shardwise::native::{Client, redis::AsyncCommands};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let client = Client::from_file("topology.json")?;
//! let () = client.write("user1").set("cart:user1", 3).await?;
//! let items: Option<u32> = client.read("user1").get("cart:user1").await?;
//! # Ok(()) }
//! ```

// From the bottom up. Each of these uses only those above it in this list.
mod keys;

mod error;

mod resp;

mod commands;

mod net;

mod guard;

mod engine;

mod client;
#[cfg(feature = "proxy")]
pub mod proxy;

pub mod admin;

pub mod migration;

pub mod local;

pub use client::{Client, FileWatch, Handle, Options, Subscription};
pub use error::{Error, Result};
pub use guard::record::{RECORD_KEY, Record};
pub use guard::{Listing, Phase};
pub use net::Resolver;
/// The version of redis-rs whose commands and pipelines work on a [`Handle`].
pub use redis;
#[doc(hidden)]
pub use resp::words;
