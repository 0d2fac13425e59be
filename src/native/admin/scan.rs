//! Pages of keys from one server, and their sizes.

use crate::native::net::{Connection, parse};
use crate::native::{RECORD_KEY, Result};
use redis::{Pipeline, Value};

/// A page holds the server for well under a millisecond.
pub(crate) const KEYS_PER_PAGE: usize = 1000;

/// Every key that exists throughout the scan comes at least once. The placement record is left out.
pub(crate) struct Scan {
    cursor: Option<u64>,
    pattern: Option<String>,
}

impl Scan {
    pub fn all() -> Self {
        Self { cursor: Some(0), pattern: None }
    }

    pub fn matching(pattern: &str) -> Self {
        Self { pattern: Some(pattern.to_owned()), ..Self::all() }
    }

    pub async fn next_page(&mut self, connection: &Connection) -> Result<Option<Vec<Vec<u8>>>> {
        let Some(cursor) = self.cursor else { return Ok(None) };
        let mut command = redis::cmd("SCAN");
        command
            .arg(cursor)
            .arg("COUNT")
            .arg(KEYS_PER_PAGE)
            .arg(self.pattern.as_ref().map(|pattern| ("MATCH", pattern)));
        let (next, mut keys): (u64, Vec<Vec<u8>>) = connection.query(&command).await?;
        self.cursor = (next != 0).then_some(next);
        keys.retain(|key| key != RECORD_KEY.as_bytes());
        Ok(Some(keys))
    }
}

/// The memory that each key takes, which Redis estimates from a few elements of a collection. A key that has gone takes 0.
pub(crate) async fn sizes(connection: &Connection, keys: &[impl AsRef<[u8]>]) -> Result<Vec<u64>> {
    let mut pipeline = Pipeline::with_capacity(keys.len());
    for key in keys {
        let mut command = redis::Cmd::with_capacity(3, key.as_ref().len() + 16);
        command.arg("MEMORY").arg("USAGE").arg(key.as_ref());
        pipeline.add_command(command);
    }
    let size = |reply: Value| Ok(parse::<Option<u64>>(reply)?.unwrap_or(0));
    connection.replies(&pipeline).await?.into_iter().map(size).collect()
}

pub(crate) async fn count_keys<'a>(connections: impl IntoIterator<Item = &'a Connection>) -> Result<u64> {
    let mut total = 0;
    for connection in connections {
        total += connection.query::<u64>(&redis::cmd("DBSIZE")).await?;
    }
    Ok(total)
}
