//! A validated shard, with the topology's defaults applied.

use super::{Address, Sensitive};
use std::time::Duration;

/// A primary and its replicas.
#[derive(Debug, Clone, PartialEq)]
pub struct Shard {
    pub(super) index: usize,
    pub(super) name: String,
    pub(super) weight: f64,
    pub(super) servers: Servers,
    pub(super) settings: Settings,
}

impl Shard {
    /// The same shard at another position.
    #[cfg(feature = "native")]
    pub(crate) fn at(&self, index: usize) -> Self {
        Self { index, ..self.clone() }
    }

    /// The same shard, as if this server were its primary.
    #[cfg(feature = "native")]
    pub(crate) fn on(&self, primary: Address) -> Self {
        Self { servers: Servers::Fixed { primary, replicas: Vec::new() }, ..self.clone() }
    }

    /// The same shard, as if it were in another database.
    #[cfg(feature = "native")]
    pub(crate) fn in_database(&self, database: u32) -> Self {
        Self { settings: Settings { database, ..self.settings.clone() }, ..self.clone() }
    }

    /// Its position in [`Topology::all_shards`](super::Topology::all_shards).
    pub fn index(&self) -> usize {
        self.index
    }

    /// Its identity, which outlasts any address.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The share of ids that rebalancing aims for, relative to the other shards.
    pub fn weight(&self) -> f64 {
        self.weight
    }

    /// Where its servers are.
    pub fn servers(&self) -> &Servers {
        &self.servers
    }

    #[cfg(feature = "native")]
    pub(crate) fn has_sentinels(&self) -> bool {
        matches!(self.servers(), Servers::Sentinel { .. })
    }

    /// How to connect to them.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }
}

/// Where a shard's servers are.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Servers {
    /// The topology lists them.
    Fixed {
        /// The server that takes writes.
        primary: Address,
        /// The servers that take reads.
        replicas: Vec<Address>,
    },
    /// Sentinels know them.
    Sentinel {
        /// At least one Sentinel.
        sentinels: Vec<Address>,
        /// The name to ask for.
        master_name: String,
    },
}

/// How to connect to a shard.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Settings {
    /// The database number.
    pub database: u32,
    /// How long a command waits for a connection, and for a server that has gone silent.
    pub timeout: Option<Duration>,
    /// Whether the file states the timeout. If not, the proxy waits longer.
    pub has_stated_timeout: bool,
    /// The most dedicated connections.
    pub pool_size: u32,
    /// The login for servers whose address holds none.
    pub credentials: Credentials,
    /// Whether servers whose address has no scheme use TLS.
    pub tls: bool,
    /// A PEM file of the certificate authorities to trust.
    pub ca_file: Option<String>,
    /// A PEM file of the client's certificate.
    pub cert_file: Option<String>,
    /// A PEM file of that certificate's private key.
    pub key_file: Option<String>,
    /// Whether reads go on from a replica that is cut off, while its primary is down.
    pub stale_reads: bool,
}

/// A login. `Debug` hides the password.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Credentials {
    /// The ACL user.
    pub username: Option<String>,
    /// The password.
    pub password: Option<Password>,
}

/// A password, or where to find it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Password {
    /// The password itself.
    Text(Sensitive),
    /// The name of an environment variable.
    Env(String),
    /// The path of a file.
    File(String),
}
