//! The reply to `INFO`.

use super::parse;
use crate::native::Result;

#[derive(Debug, Clone, Default)]
pub(crate) struct Info(String);

impl Info {
    pub fn from_frame(frame: &[u8]) -> Result<Self> {
        Ok(Self(String::from_utf8_lossy(&parse::<Vec<u8>>(frame)?).into_owned()))
    }

    pub fn fields(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.lines().filter_map(|line| line.split_once(':'))
    }

    /// Empty if the field is absent.
    pub fn text(&self, field: &str) -> &str {
        self.fields().find(|(name, _)| *name == field).map_or("", |(_, value)| value)
    }

    /// Zero if the field is absent.
    pub fn number(&self, field: &str) -> u64 {
        self.text(field).parse().unwrap_or_default()
    }

    /// The databases that hold keys, from the section `keyspace`.
    pub fn databases(&self) -> Vec<u32> {
        self.fields().filter_map(|(field, _)| field.strip_prefix("db")?.parse().ok()).collect()
    }

    /// How many keys of a database expire, from the section `keyspace`.
    pub fn expiring_keys(&self, database: u32) -> u64 {
        let mut counts = self.text(&format!("db{database}")).split(',');
        counts.find_map(|count| count.strip_prefix("expires=")?.parse().ok()).unwrap_or_default()
    }

    /// The id of the server's process, from the section `server`. Empty if the user may not ask.
    pub fn run(&self) -> &str {
        self.text("run_id")
    }

    pub fn is_same_process(&self, other: &Self) -> bool {
        !self.run().is_empty() && self.run() == other.run()
    }

    pub fn is_replica(&self) -> bool {
        self.text("role") == "slave"
    }

    /// Whether it has been made the replica of nothing, so that it refuses writes.
    pub fn is_fenced(&self) -> bool {
        self.is_replica() && self.text("master_port") == "0"
    }

    /// Whether this is a replica with a live link to any primary.
    pub fn is_fed(&self) -> bool {
        self.text("master_link_status") == "up"
    }

    /// Whether this is a replica with a live link to that primary.
    pub fn follows(&self, primary: &Self) -> bool {
        self.is_fed() && self.text("master_replid") == primary.text("master_replid")
    }

    /// Whether it may have been a replica since it started, from the section `stats`. Redis 6.2 does not say.
    pub fn may_have_followed(&self) -> bool {
        self.text("total_net_repl_input_bytes") != "0"
    }

    /// Whether a primary has surely been a replica since it started. Since Redis 7 a snapshot brings a second offset too.
    pub fn was_promoted(&self) -> bool {
        self.may_have_followed() && self.number("second_repl_offset") > 0
    }

    /// Such as `Redis 8.2.1`. Valkey also reports a Redis version, which is not its own.
    pub fn version(&self) -> String {
        match self.text("valkey_version") {
            "" => format!("Redis {}", self.text("redis_version")),
            version => format!("Valkey {version}"),
        }
    }
}
