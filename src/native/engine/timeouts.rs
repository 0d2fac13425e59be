//! How long a shard is waited for.

use crate::Shard;
use std::time::Duration;

/// The proxy's callers have timeouts of their own, and on one Redis they would outwait a stall, a restart or a failover.
const PROXY_DEFAULT: Duration = Duration::from_secs(15);
const LEAST: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy)]
pub(super) struct Timeouts {
    /// How long a command waits for a connection, and for a server that has gone silent.
    pub command: Option<Duration>,
    /// Whether the file has chosen that.
    pub is_stated: bool,
    pub is_proxy: bool,
    /// For so long after a primary is lost its commands wait for it. After that they fail at once.
    pub outage: Duration,
}

impl Timeouts {
    pub fn new(shard: &Shard, is_proxy: bool) -> Self {
        let is_stated = shard.settings().has_stated_timeout;
        let command = if is_proxy && !is_stated { Some(PROXY_DEFAULT) } else { shard.settings().timeout };
        let outage = if is_proxy { command.unwrap_or(PROXY_DEFAULT).max(LEAST) } else { LEAST };
        Self { command, is_stated, is_proxy, outage }
    }

    /// The silence that a command bears once it has been sent.
    #[inline]
    pub fn reply(self, is_patient: bool) -> Option<Duration> {
        self.command.filter(|_| self.is_stated || !is_patient)
    }

    /// The silence after which a connection is given up.
    pub fn connection(self) -> Duration {
        self.command.map_or(Duration::MAX, |timeout| timeout.max(LEAST))
    }

    /// How long one attempt to connect may take.
    pub fn connect(self) -> Duration {
        self.connection().min(PROXY_DEFAULT)
    }

    /// The silence that a blocking command bears past its own timeout. Giving up can lose an element that has been popped.
    pub fn blocked(self) -> Duration {
        self.connection().max(PROXY_DEFAULT)
    }
}
