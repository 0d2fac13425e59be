//! The reply to `INFO`.

pub(crate) struct Info(pub(super) redis::InfoDict);

impl Info {
    /// Empty if the field is absent.
    pub fn text(&self, field: &str) -> String {
        self.0.get(field).unwrap_or_default()
    }

    /// Zero if the field is absent.
    pub fn number(&self, field: &str) -> u64 {
        self.0.get(field).unwrap_or_default()
    }

    /// The databases that hold keys, from the section `keyspace`.
    pub fn databases(&self) -> Vec<u32> {
        self.0.keys().filter_map(|field| field.strip_prefix("db")?.parse().ok()).collect()
    }

    pub fn is_replica(&self) -> bool {
        self.text("role") == "slave"
    }

    /// Such as `Redis 8.2.1`. Valkey also reports a Redis version, which is not its own.
    pub fn version(&self) -> String {
        match self.text("valkey_version") {
            version if version.is_empty() => format!("Redis {}", self.text("redis_version")),
            version => format!("Valkey {version}"),
        }
    }
}
