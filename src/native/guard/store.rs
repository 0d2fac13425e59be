//! Reads and writes placement records.

use super::record::{HEAD_BYTES, RECORD_KEY, Record};
use super::verdict::Holding;
use crate::native::net::{Connection, parse};
use crate::native::{Error, Result};
use redis::{Cmd, Value};

/// Asks for just enough of the record to see whether it has changed. A missing record has an empty head.
pub(crate) fn head_command() -> Cmd {
    Cmd::getrange(RECORD_KEY, 0, HEAD_BYTES as isize - 1)
}

pub(crate) fn watch_command() -> Cmd {
    redis::cmd("WATCH").arg(RECORD_KEY).take()
}

/// The record, if there is one, and its head.
pub(crate) async fn read(connection: &Connection) -> Result<(Option<Record>, Vec<u8>)> {
    decode(connection, connection.query(&Cmd::get(RECORD_KEY)).await)
}

pub(crate) async fn read_holding(connection: &Connection, shard: &crate::Shard) -> Result<Holding> {
    // Counting first means that keys written just after a first use are never seen without their record.
    let mut replies =
        connection.replies(redis::pipe().cmd("DBSIZE").get(RECORD_KEY)).await.map_err(Error::before_sending)?;
    let (record, _) = decode(connection, parse(replies.pop().unwrap_or_default()))?;
    let keys = parse::<u64>(replies.pop().unwrap_or_default()).ok();
    let is_empty = record.is_none() && keys == Some(0);
    let other_database = if is_empty { find_in_other_database(connection, shard).await } else { None };
    Ok(Holding { other_database, keys: keys.map(|keys| keys.saturating_sub(record.is_some().into())), record })
}

fn decode(connection: &Connection, reply: Result<Option<Vec<u8>>>) -> Result<(Option<Record>, Vec<u8>)> {
    let server = &connection.server;
    match reply {
        Ok(None) => Ok((None, Vec::new())),
        Ok(Some(mut bytes)) => {
            let record = Record::parse(&bytes).map_err(|error| Error::Placement(format!("{server}: {error}")))?;
            bytes.truncate(HEAD_BYTES);
            Ok((Some(record), bytes))
        }
        Err(error) if error.is_reply("NOPERM") => Err(Error::Config(format!(
            "the user may not read the placement record on {server}; allow GET and GETRANGE on {RECORD_KEY}"
        ))),
        Err(Error::Redis(error)) => Err(Error::Unavailable(format!("{server} cannot serve: {error}"))),
        Err(error) => Err(error.before_sending()),
    }
}

/// Another database of the server whose record says that it is this shard. Then `database` is more likely a slip than
/// the shard new.
async fn find_in_other_database(connection: &Connection, shard: &crate::Shard) -> Option<u32> {
    let own = shard.settings().database;
    for database in connection.info("keyspace").await.ok()?.databases().into_iter().filter(|&database| database != own)
    {
        let mut look = redis::pipe();
        look.cmd("SELECT").arg(database).get(RECORD_KEY).cmd("SELECT").arg(own);
        let ((), bytes, ()): ((), Vec<u8>, ()) = connection.query_all(&look).await.ok()?;
        if Record::parse(&bytes).is_ok_and(|record| record.shard == shard.name() && !record.is_retired()) {
            return Some(database);
        }
    }
    None
}

/// Starts an update: [`replace`] on this connection will succeed only if nothing touches the record meanwhile.
pub(crate) async fn watch(connection: &Connection) -> Result<()> {
    connection.query_all(redis::pipe().cmd("UNWATCH").add_command(watch_command())).await
}

/// Writes or deletes a watched record, and says whether it was still untouched. The watch ends either way.
pub(crate) async fn replace(connection: &Connection, record: Option<&Record>) -> Result<bool> {
    let change = record.map_or_else(|| Cmd::del(RECORD_KEY), |record| Cmd::set(RECORD_KEY, record.encode()));
    Ok(connection.query_all::<Value>(redis::pipe().atomic().add_command(change)).await? != Value::Nil)
}

/// Writes a record where there is none, and says whether it did.
pub(crate) async fn create(connection: &Connection, record: &Record) -> Result<bool> {
    Ok(connection.query::<Value>(Cmd::set(RECORD_KEY, record.encode()).arg("NX")).await? != Value::Nil)
}
