//! How a server saves its data.

use crate::native::Result;
use crate::native::net::Connection;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Persistence {
    None,
    Snapshots,
    AppendOnly,
    /// It has no append-only file, and does not show whether it takes snapshots.
    Hidden,
}

impl Persistence {
    pub async fn of(server: &Connection) -> Result<Self> {
        if server.info("persistence").await?.number("aof_enabled") == 1 {
            return Ok(Self::AppendOnly);
        }
        Ok(server
            .setting("save")
            .await?
            .map_or(Self::Hidden, |points| if points.is_empty() { Self::None } else { Self::Snapshots }))
    }
}
