//! Real Redis connections: the [`Client`], the operator's tools in [`admin`], and live [`migration`].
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

pub mod admin;
mod client;
mod commands;
mod error;
mod guard;
mod handoff;
pub mod local;
pub mod migration;
mod net;

pub use client::{Client, FileWatch, Handle, Options, Subscription};
pub use error::{Error, Result};
pub use guard::record::{Phase, RECORD_KEY, Record};
pub use net::Resolver;
/// The version of redis-rs whose commands and pipelines work on a [`Handle`].
pub use redis;
