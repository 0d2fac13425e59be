//! A topology as it is written. These doc comments become the descriptions in the JSON Schema.

use super::InvalidTopology;
use crate::placement::Kind;
use serde::Serialize;
use std::fmt;

/// A shardwise topology: the shards, and which ids each owns.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[cfg_attr(
    feature = "schema",
    derive(schemars::JsonSchema),
    schemars(deny_unknown_fields, title = "shardwise topology")
)]
pub struct TopologyFile {
    /// Where an editor finds the JSON Schema.
    #[serde(rename = "$schema", skip_serializing_if = "Option::is_none")]
    pub schema: Option<String>,
    /// The version of the format.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "schema", schemars(range(min = 1, max = super::FORMAT_VERSION)))]
    pub version: Option<u32>,
    /// The deployment that this file describes. `shardwise migrate` and `shardwise export` write it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deployment: Option<String>,
    /// The epoch of the servers when shardwise wrote this file. It shows when a copy of the file is out of date.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub epoch: Option<u32>,
    /// How ids are placed on shards. The default is modulo.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub placement: Option<PlacementEntry>,
    /// Settings for every shard that does not give its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub defaults: Option<SettingsEntry>,
    /// How a migration finds the id in a key: patterns such as `user:<id>:*`, or `hash-tag`. The first match wins.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub keys: Vec<String>,
    /// Patterns such as `stats:*` for keys that belong to no id and stay where they are.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pinned: Vec<String>,
    /// True for a pure cache, where `adopt` purges keys in place of a migration.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disposable: Option<bool>,
    /// The shards. Under modulo their order decides where ids go.
    #[cfg_attr(feature = "schema", schemars(length(min = 1, max = crate::placement::MAX_SHARDS)))]
    pub shards: Vec<ShardEntry>,
    /// The placement being left, which makes this a moving topology. `shardwise plan --out` writes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous: Option<PreviousEntry>,
}

/// How ids are placed on shards.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(deny_unknown_fields))]
pub struct PlacementEntry {
    /// The rule.
    pub kind: Kind,
    /// Under slots, the number of shards that modulo had before. The default is 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "schema", schemars(range(min = 1, max = crate::placement::MAX_SHARDS)))]
    pub base: Option<u32>,
}

/// A primary and its replicas.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(deny_unknown_fields))]
pub struct ShardEntry {
    /// The shard's identity. Its addresses may change, but its name may not.
    pub name: String,
    /// The server that takes writes: `host[:port]`, `[v6]:port`, a URL, or the path of a Unix socket.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub primary: Option<Sensitive>,
    /// The servers that take reads.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replicas: Vec<Sensitive>,
    /// Sentinels to ask for the servers, in place of `primary` and `replicas`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sentinels: Vec<Sensitive>,
    /// The name by which the Sentinels know this shard.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub master_name: Option<String>,
    /// Under slots, the ranges that the shard owns, such as `0-5460,9000-9100`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slots: Option<String>,
    /// The share of ids that `shardwise plan --rebalance` aims for, relative to the other shards. The default is 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weight: Option<serde_json::Number>,
    /// Settings that override `defaults`.
    #[serde(flatten)]
    pub settings: SettingsEntry,
}

/// How to connect.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(deny_unknown_fields))]
pub struct SettingsEntry {
    /// The database number. The default is 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub database: Option<u32>,
    /// How long a command waits for a connection or a silent server. The default is 15000 in the proxy, else 2000. 0 is no limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_ms: Option<u32>,
    /// The most dedicated connections to a shard, for WATCH, blocking commands and subscriptions. The default is 32.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "schema", schemars(range(min = 1)))]
    pub pool_size: Option<u32>,
    /// The ACL user.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub username: Option<String>,
    /// The password itself. `password_env` keeps it out of the file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password: Option<Sensitive>,
    /// The environment variable that holds the password.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password_env: Option<String>,
    /// A file that holds the password. It is read again for every new connection.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password_file: Option<String>,
    /// True to use TLS for addresses that have no scheme.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls: Option<bool>,
    /// A PEM file of the certificate authorities to trust, in place of the system's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca_file: Option<String>,
    /// A PEM file of the client's certificate, for servers that ask for one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cert_file: Option<String>,
    /// A PEM file of that certificate's private key. The default is `cert_file`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_file: Option<String>,
    /// True to go on reading from a replica that is cut off, while its primary is down.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stale_reads: Option<bool>,
    /// The ACL user on the Sentinels.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sentinel_username: Option<String>,
    /// The environment variable that holds the Sentinels' password.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sentinel_password_env: Option<String>,
}

/// The placement that a moving topology leaves.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(deny_unknown_fields))]
pub struct PreviousEntry {
    /// How ids were placed. The default is modulo.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub placement: Option<PlacementEntry>,
    /// The shards by name, with their slots. Only those being retired have addresses and settings.
    pub shards: Vec<ShardEntry>,
}

/// Text that may hold a credential, and that `Debug` therefore hides.
#[derive(Clone, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(inline, description = ""))]
#[serde(transparent)]
pub struct Sensitive(String);

impl Sensitive {
    /// The text, which must not reach a log or a reply.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl<T: Into<String>> From<T> for Sensitive {
    fn from(text: T) -> Self {
        Self(text.into())
    }
}

impl fmt::Debug for Sensitive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

impl TopologyFile {
    /// Reads JSON text, checking its fields and their types but not whether they make a valid topology.
    pub fn parse(text: &str) -> Result<Self, InvalidTopology> {
        let (file, source) = super::read::read(text)?;
        source.finish(Some(file))
    }

    /// The file as indented JSON, with any credentials that it holds.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a topology file is plain data") + "\n"
    }

    /// The same file with no user or password, whether in a field or in a URL.
    pub fn without_credentials(&self) -> Self {
        let mut file = self.clone();
        let strip_login = |settings: &mut SettingsEntry| {
            (settings.username, settings.password, settings.sentinel_username) = (None, None, None);
        };
        file.defaults.iter_mut().for_each(strip_login);
        for shard in file.shards.iter_mut().chain(file.previous.iter_mut().flat_map(|previous| &mut previous.shards)) {
            strip_login(&mut shard.settings);
            for Sensitive(address) in shard.primary.iter_mut().chain(&mut shard.replicas).chain(&mut shard.sentinels) {
                *address = super::parameters::without_login(address);
            }
        }
        file
    }

    /// Whether the file holds a user or a password.
    pub fn has_credentials(&self) -> bool {
        *self != self.without_credentials()
    }

    /// The JSON Schema of a topology file.
    #[cfg(feature = "schema")]
    pub fn json_schema() -> String {
        serde_json::to_string_pretty(&schemars::schema_for!(Self)).expect("a schema is plain data") + "\n"
    }
}
