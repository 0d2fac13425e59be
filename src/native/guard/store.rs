//! Reads and writes placement records.

use super::record::{FENCE_KEY, HEAD_BYTES, LEASE_KEY, RECORD_KEY, Record};
use super::transition;
use crate::native::net::{Connection, Info, parse};
use crate::native::resp::write::Commands;
use crate::native::resp::{Item, Reader};
use crate::native::{Error, Result};

/// A copy of the record from a target's last cut-over, kept until that is final. No other server knows of the cut-over, so
/// without this the loss of one key would undo every write since.
pub(crate) const SPARE_KEY: &str = "shardwise:placement:spare";

/// A record as it was found, with enough of its first bytes to see later whether it has changed.
#[derive(Debug, Clone, Default)]
pub(crate) struct Found {
    pub record: Option<Record>,
    /// Empty if there is no record.
    pub head: Vec<u8>,
}

pub(crate) async fn read(connection: &Connection) -> Result<Found> {
    let frame =
        connection.exchange(Commands::of(&[b"GET", RECORD_KEY.as_bytes()])).await.map_err(Error::before_sending)?;
    let bytes = text(connection, &frame)?;
    let record = bytes.map(Record::parse).transpose();
    let record = record.map_err(|error| Error::Placement(format!("{}: {error}", connection.server)))?;
    Ok(Found { record, head: head_of(bytes.unwrap_or_default()) })
}

/// `None` also if the user may not ask.
pub(crate) async fn read_spare(connection: &Connection) -> Result<Option<Record>> {
    let frame =
        connection.exchange(Commands::of(&[b"GET", SPARE_KEY.as_bytes()])).await.map_err(Error::before_sending)?;
    Ok(if let Item::Bulk(bytes) = Reader(&frame).item() { Record::parse(bytes).ok() } else { None })
}

/// Whether the server has the token of an operator's command, which a flush would have taken with it.
pub(crate) async fn is_locked(connection: &Connection) -> Result<bool> {
    let frame = connection.exchange(Commands::of(&[b"GET", FENCE_KEY])).await.map_err(Error::before_sending)?;
    Ok(matches!(Reader(&frame).item(), Item::Bulk(_)))
}

pub(crate) fn head_of(record: &[u8]) -> Vec<u8> {
    record[..record.len().min(HEAD_BYTES)].to_vec()
}

pub(crate) async fn read_head(connection: &Connection) -> Result<Vec<u8>> {
    let last = (HEAD_BYTES - 1).to_string();
    let frame = connection.exchange(Commands::of(&[b"GETRANGE", RECORD_KEY.as_bytes(), b"0", last.as_bytes()])).await;
    Ok(text(connection, &frame.map_err(Error::before_sending)?)?.unwrap_or_default().to_vec())
}

/// Whether the server's lease lives, or `None` if the user may not ask. It is sent at once, before the future is polled.
pub(crate) fn read_lease(connection: &Connection) -> impl Future<Output = Result<Option<bool>>> + use<> {
    let (reply, server) =
        (connection.exchange(Commands::of(&[b"GET", LEASE_KEY.as_bytes()])), connection.server.clone());
    async move {
        Ok(match Reader(&reply.await.map_err(Error::before_sending)?).item() {
            Item::Error(error) if error.starts_with(b"BUSY") => return Err(busy(&server)),
            Item::Error(_) => None,
            item => Some(item != Item::Nil),
        })
    }
}

/// Empty if the user may not ask.
pub(crate) async fn read_info(connection: &Connection, section: &str) -> Result<Info> {
    match connection.info(section).await {
        Err(error) if error.is_reply("BUSY") => Err(busy(&connection.server)),
        Err(Error::Redis(_)) => Ok(Info::default()),
        result => result.map_err(Error::before_sending),
    }
}

fn busy(server: &str) -> Error {
    Error::Unavailable(format!("{server} is busy with a script"))
}

fn text<'a>(connection: &Connection, frame: &'a [u8]) -> Result<Option<&'a [u8]>> {
    let server = &connection.server;
    match Reader(frame).item() {
        Item::Bulk(bytes) => Ok(Some(bytes)),
        Item::Error(error) if error.starts_with(b"NOPERM") => Err(Error::Config(format!(
            "the user may not read the placement record on {server}; allow GET and GETRANGE on {RECORD_KEY}"
        ))),
        Item::Error(error) => {
            Err(Error::Unavailable(format!("{server} cannot serve: {}", String::from_utf8_lossy(error))))
        }
        _ => Ok(None),
    }
}

/// Makes a server the replica of nothing. It keeps its data, refuses writes and feeds no replica.
pub(crate) const FENCE: [&[u8]; 3] = [b"REPLICAOF", b"127.0.0.1", b"0"];
pub(crate) const UNFENCE: [&[u8]; 3] = [b"REPLICAOF", b"NO", b"ONE"];

/// Fails if writing a record over what was found would break an invariant.
pub(crate) fn check_write(connection: &Connection, found: &Found, record: &Record) -> Result<()> {
    transition::check(found.record.as_ref(), record).map_err(|violation| {
        Error::Unavailable(format!("the record on {} {violation}; run the command again", connection.server))
    })
}

/// Gives a server a layout that exists already, if its record is still as it was found. Returns whether it was.
///
/// If it `fences`, the same transaction does that. A new layout is written only under the lock, by `admin::writer`.
pub(crate) async fn replace(connection: &Connection, found: &Found, record: &Record, fences: bool) -> Result<bool> {
    check_write(connection, found, record)?;
    let (key, value) = (RECORD_KEY.as_bytes(), record.encode());
    if found.head.is_empty() {
        return parse(&connection.exchange(Commands::of(&[b"SET", key, &value, b"NX"])).await?);
    }
    parse::<()>(&connection.exchange(Commands::of(&[b"WATCH", key])).await?)?;
    if read_head(connection).await? != found.head {
        return Ok(false);
    }
    let mut transaction = Commands::of(&[b"MULTI"]);
    transaction.add(&[b"SET", key, &value]);
    if fences {
        transaction.add(&FENCE);
    }
    let queued = transaction.count;
    transaction.add(&[b"EXEC"]);
    let frames = connection.exchange(transaction).await?;
    let mut replies = Reader(&frames);
    (0..queued).try_for_each(|_| parse::<()>(replies.frame()))?;
    Ok(replies.item() != Item::Nil)
}

/// Gives a primary that is being replaced its last record. If it `is_fenced`, the fence is lifted just for that, in one
/// request, so that no other client gets a turn.
pub(crate) async fn depose(connection: &Connection, record: &Record, is_fenced: bool) -> Result<()> {
    if !is_fenced {
        while !replace(connection, &read(connection).await?, record, false).await? {}
        return Ok(());
    }
    check_write(connection, &read(connection).await?, record)?;
    let mut commands = Commands::of(&UNFENCE);
    commands.add(&[b"SET", RECORD_KEY.as_bytes(), &record.encode()]).add(&FENCE);
    let frames = connection.exchange(commands).await?;
    let mut replies = Reader(&frames);
    (0..3).try_for_each(|_| parse(replies.frame()))
}
