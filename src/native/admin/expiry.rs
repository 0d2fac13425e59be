//! When keys expire, as a moment on their server's clock.

use crate::native::Result;
use crate::native::guard::layout::now_ms;
use crate::native::net::{Connection, parse};
use crate::native::resp::write::Commands;
use crate::native::resp::{Item, Reader};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Expiry {
    Never,
    /// In milliseconds since 1970.
    At(u64),
    Gone,
}

impl Expiry {
    /// As `RESTORE … ABSTTL` takes it, unless the key has gone.
    pub fn milliseconds(self) -> Option<u64> {
        match self {
            Self::Never => Some(0),
            Self::At(milliseconds) => Some(milliseconds),
            Self::Gone => None,
        }
    }
}

/// The question is sent at once, before the future is polled.
pub(crate) fn read<'a, I: Iterator<Item = &'a [u8]>>(
    server: &Connection,
    keys: I,
) -> futures_util::future::BoxFuture<'static, Result<Vec<Expiry>>> {
    // Redis 6.2 gives only the time that is left. The clock is read every few keys, in case the server pauses in between.
    const KEYS_PER_CLOCK: usize = 128;
    let (mut commands, mut count) = (Commands::default(), 0);
    for key in keys {
        if count % KEYS_PER_CLOCK == 0 {
            commands.add(&[b"TIME"]);
        }
        commands.add(&[b"PTTL", key]);
        count += 1;
    }
    let frames = server.exchange(commands);
    Box::pin(async move {
        let (frames, mut now, mut expiries) = (frames.await?, 0, Vec::with_capacity(count));
        let mut reader = Reader(&frames);
        for position in 0..count {
            if position % KEYS_PER_CLOCK == 0 {
                now = time_ms(parse(reader.frame())?);
            }
            let frame = reader.frame();
            expiries.push(match Reader(frame).item() {
                Item::Integer(-1) => Expiry::Never,
                // Both readings are rounded down, and a key must not go early.
                Item::Integer(left @ 0..) => Expiry::At((now + left.unsigned_abs() + 1).min(i64::MAX as u64)),
                _ => parse::<i64>(frame).map(|_| Expiry::Gone)?,
            });
        }
        Ok(expiries)
    })
}

/// The least and the most that a server's clock can be ahead of ours.
pub(crate) async fn clock_lead_ms(server: &Connection) -> Result<(i64, i64)> {
    let (before, clock, after) = (now_ms(), time_ms(server.query(&redis::cmd("TIME")).await?), now_ms());
    Ok((clock as i64 - after as i64, clock as i64 - before as i64))
}

/// The reply to `TIME`, in milliseconds.
fn time_ms((seconds, microseconds): (u64, u64)) -> u64 {
    seconds * 1000 + microseconds / 1000
}
