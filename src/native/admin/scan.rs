//! Pages of keys from one server, and their sizes.

use crate::native::Result;
use crate::native::guard::record::is_reserved;
use crate::native::net::{Connection, convert, parse};
use crate::native::resp::write::Commands;
use crate::native::resp::{Item, Reader};
use bytes::Bytes;
use futures_util::future::BoxFuture;

/// A page holds the server for well under a millisecond.
pub(crate) const KEYS_PER_PAGE: usize = 1000;

/// A key up to this size is dumped and restored without holding a server up.
pub(crate) const SMALL_KEY_BYTES: u64 = 256 * 1024;

/// Up to so many elements are measured, and not guessed from a few. A collection with more is large in any case.
const SAMPLES: &[u8] = b"1024";

/// Every key that exists throughout the scan comes at least once. Those of shardwise itself are left out.
pub(crate) struct Scan<'a> {
    connection: &'a Connection,
    /// Each page is asked for as soon as the one before it has come.
    next: Option<BoxFuture<'static, Result<Bytes>>>,
}

impl<'a> Scan<'a> {
    pub fn new(connection: &'a Connection) -> Self {
        Self { connection, next: Some(ask(connection, b"0")) }
    }

    pub fn has_ended(&self) -> bool {
        self.next.is_none()
    }

    pub async fn next_page(&mut self) -> Result<Option<Vec<Bytes>>> {
        let Some(next) = self.next.take() else { return Ok(None) };
        let frame = next.await?;
        let mut reader = Reader(&frame);
        if reader.count() != 2 {
            parse::<()>(&frame)?;
        }
        let cursor = reader.text();
        self.next = (cursor != b"0").then(|| ask(self.connection, cursor));
        let keys = (0..reader.count()).map(|_| reader.text()).filter(|key| !is_reserved(key));
        Ok(Some(keys.map(|key| frame.slice_ref(key)).collect()))
    }
}

fn ask(connection: &Connection, cursor: &[u8]) -> BoxFuture<'static, Result<Bytes>> {
    Box::pin(connection.exchange(Commands::of(&[b"SCAN", cursor, b"COUNT", KEYS_PER_PAGE.to_string().as_bytes()])))
}

/// The memory that a key takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Size {
    Bytes(u64),
    Gone,
    /// The server does not allow `MEMORY`.
    Unknown,
}

impl Size {
    pub fn bytes(self) -> u64 {
        if let Self::Bytes(bytes) = self { bytes } else { 0 }
    }
}

pub(crate) async fn sizes<'a>(connection: &Connection, keys: impl Iterator<Item = &'a [u8]>) -> Result<Vec<Size>> {
    let mut commands = Commands::default();
    for key in keys {
        commands.add(&[b"MEMORY", b"USAGE", key, b"SAMPLES", SAMPLES]);
    }
    let (count, frames) = (commands.count, connection.exchange(commands).await?);
    let mut reader = Reader(&frames);
    let size = |_| match reader.item() {
        Item::Integer(bytes) => Size::Bytes(bytes.unsigned_abs()),
        Item::Nil => Size::Gone,
        _ => Size::Unknown,
    };
    Ok((0..count).map(size).collect())
}

/// An estimate that costs the server half of what [`sizes`] does. `None` unless all are strings with something in them.
pub(crate) async fn string_sizes(connection: &Connection, keys: &[&[u8]]) -> Result<Option<Vec<Size>>> {
    /// What a server spends on a key beside its name and its value.
    const OVERHEAD: u64 = 48;
    let mut commands = Commands::default();
    keys.iter().for_each(|key| _ = commands.add(&[b"STRLEN", key]));
    let frames = connection.exchange(commands).await?;
    let mut reader = Reader(&frames);
    let size = |key: &&[u8]| match reader.item() {
        Item::Integer(length @ 1..) => Some(Size::Bytes(length.unsigned_abs() + key.len() as u64 + OVERHEAD)),
        _ => None,
    };
    Ok(keys.iter().map(size).collect())
}

pub(crate) async fn count_keys(connection: &Connection) -> Result<u64> {
    connection.query(&redis::cmd("DBSIZE")).await
}

/// Whether each of these keys exists.
pub(crate) async fn exist(connection: &Connection, keys: &[Bytes]) -> Result<Vec<bool>> {
    let mut questions = redis::pipe();
    keys.iter().for_each(|key| _ = questions.exists(&key[..]));
    connection.replies(&questions).await?.into_iter().map(convert).collect()
}
