//! Moves keys from a source to a target so that no write is lost and no deleted key returns.
//!
//! The migrator and the clients all run this, any number at once, and any of them may stall or die at any step:
//!
//! 1. `WATCH` the keys on the target.
//! 2. `DUMP` them on the source, whose record must say that they are frozen.
//! 3. `RESTORE` them on the target in a transaction, never replacing a key.
//! 4. Delete them on the source in a transaction that watches its record.
//!
//! A client writes a key on the target only once it has gone from the source. So if step 2 found the key, every such
//! write comes after step 1, and aborts a step 3 that arrives late. While a key is on both sides, the copies are equal.

use crate::native::guard::{Guard, store};
use crate::native::net::{Connection, parse};
use crate::native::{Error, Phase, Result};
use redis::{Pipeline, Value};

/// Watching many keys at once costs Redis quadratic time, and clients wait while it works.
pub(crate) const KEYS_PER_HANDOFF: usize = 96;

/// One step can meet a huge key, so it gets longer than a client's command.
pub(crate) const STEP_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(60);

/// A connection that nothing else uses meanwhile, and the guard of its server.
#[derive(Clone, Copy)]
pub(crate) struct End<'a> {
    pub connection: &'a Connection,
    pub guard: &'a Guard,
}

/// A key's value and the moment when it expires, as `RESTORE … ABSTTL` takes them.
pub(crate) struct Dump<'key> {
    pub key: &'key [u8],
    expires_at_ms: u64,
    payload: Vec<u8>,
}

impl Dump<'_> {
    pub fn restore_command(&self) -> redis::Cmd {
        let mut command = redis::Cmd::with_capacity(5, self.key.len() + self.payload.len() + 32);
        command.arg("RESTORE").arg(self.key).arg(self.expires_at_ms).arg(&self.payload[..]);
        if self.expires_at_ms != 0 {
            command.arg("ABSTTL");
        }
        command
    }
}

/// On success none of the keys is left on the source. Gives how many this call moved, and leaves nothing watched.
pub(crate) async fn hand_off(source: End<'_>, target: End<'_>, keys: &[&[u8]]) -> Result<usize> {
    let mut keys = keys.to_vec();
    loop {
        watch(target, &keys, Phase::Committed).await?;
        let source_phase = watch(source, &[], Phase::Moving).await?;
        let dumps = if source_phase == Phase::Moving { dump(source.connection, &keys).await? } else { Vec::new() };
        if dumps.is_empty() {
            let unwatch = redis::cmd("UNWATCH");
            return futures_util::try_join!(source.connection.query(&unwatch), target.connection.query(&unwatch))
                .map(|((), ())| 0);
        }
        // An abort means that someone else got a key across. The next round leaves it out, so hot keys cannot stall us.
        keys = dumps.iter().map(|dump| dump.key).collect();
        if restore(target.connection, dumps).await? {
            let deleted: Option<(usize,)> = source.connection.query_all(redis::pipe().atomic().unlink(&keys)).await?;
            if let Some((deleted,)) = deleted {
                return Ok(deleted);
            }
        }
    }
}

/// Watches the record and these keys, and requires that the migration has reached a phase.
async fn watch(end: End<'_>, keys: &[&[u8]], least: Phase) -> Result<Phase> {
    let mut pipeline = redis::pipe();
    pipeline.cmd("UNWATCH").add_command(store::watch_command()).arg(keys).add_command(store::head_command());
    let ((), _, head): ((), Value, Vec<u8>) = end.connection.query_all(&pipeline).await?;
    end.guard.phase(end.connection, &head).await?.filter(|&phase| phase >= least).ok_or_else(|| {
        Error::Placement(format!(
            "the placement record on {} is missing, or has gone back in time",
            end.connection.server
        ))
    })
}

/// Dumps those of the keys that exist. Nothing may be writing them.
pub(crate) async fn dump<'key>(connection: &Connection, keys: &[&'key [u8]]) -> Result<Vec<Dump<'key>>> {
    let mut pipeline = Pipeline::with_capacity(2 * keys.len() + 1);
    // The clock is read right beside the times to live, since dumping a big key takes a while.
    keys.iter().for_each(|key| _ = pipeline.add_command(command_on("PTTL", key)));
    pipeline.cmd("TIME");
    keys.iter().for_each(|key| _ = pipeline.add_command(command_on("DUMP", key)));
    let mut lives = connection.replies(&pipeline).await?;
    let payloads = lives.split_off(keys.len() + 1);
    let now_ms = time_ms(parse(lives.pop().unwrap_or_default())?);
    let mut dumps = Vec::with_capacity(keys.len());
    for ((key, life), payload) in keys.iter().zip(lives).zip(payloads) {
        if let Some(payload) = parse(payload)? {
            let expires_at_ms = u64::try_from(parse::<i64>(life)?).map_or(0, |left_ms| now_ms + left_ms);
            dumps.push(Dump { key, expires_at_ms, payload });
        }
    }
    Ok(dumps)
}

/// Allocates once, which counts when it is done for every key.
fn command_on(name: &str, key: &[u8]) -> redis::Cmd {
    let mut command = redis::Cmd::with_capacity(2, name.len() + key.len());
    command.arg(name).arg(key);
    command
}

/// The reply to `TIME`, in milliseconds.
pub(crate) fn time_ms((seconds, microseconds): (u64, u64)) -> u64 {
    seconds * 1000 + microseconds / 1000
}

/// Says whether the transaction ran, in which case every key is on the target.
async fn restore(connection: &Connection, dumps: Vec<Dump<'_>>) -> Result<bool> {
    let mut transaction = Pipeline::with_capacity(dumps.len());
    dumps.into_iter().for_each(|dump| _ = transaction.add_command(dump.restore_command()));
    let refusal = |error: &redis::ServerError| {
        Error::Unavailable(format!("{} does not take the keys: {error}", connection.server))
    };
    let replies = connection.replies(transaction.atomic()).await.map_err(|error| match error {
        Error::Redis(aborted) => {
            aborted.clone().into_server_errors().map_or(Error::Redis(aborted), |errors| refusal(&errors[0].1))
        }
        other => other,
    })?;
    for reply in &replies {
        // BUSYKEY: an earlier handoff got this far.
        if let Value::ServerError(error) = reply
            && error.code() != "BUSYKEY"
        {
            return Err(refusal(error));
        }
    }
    Ok(!replies.is_empty())
}
