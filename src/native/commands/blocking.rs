//! Where blocking commands keep their timeouts.

use crate::native::resp::{Command, OwnedCommand};
use std::time::Duration;

/// The position of a blocking command's timeout, and how many of its units make a second.
fn timeout_position(command: Command<'_>) -> Option<(usize, f64)> {
    match command.word(0).as_str() {
        "BLMPOP" | "BZMPOP" => Some((1, 1.0)),
        "XREAD" | "XREADGROUP" => Some((stream_option(command, "BLOCK")? + 1, 1000.0)),
        "WAIT" | "WAITAOF" => Some((command.len() - 1, 1000.0)),
        _ => Some((command.len() - 1, 1.0)),
    }
}

/// The position of one of the options of `XREAD` or `XREADGROUP`, which end at `STREAMS`.
pub(super) fn stream_option(command: Command<'_>, option: &str) -> Option<usize> {
    let mut position = 1;
    while position < command.len() {
        let is = |word| command.has(position, word);
        if is(option) || is("STREAMS") {
            return is(option).then_some(position);
        }
        position += if is("GROUP") {
            3
        } else if is("NOACK") {
            1
        } else {
            2
        };
    }
    None
}

/// How long a blocking command may wait: `Duration::MAX` for ever, and `None` if its timeout is not a plain number.
pub(crate) fn timeout(command: Command<'_>) -> Option<Duration> {
    let (position, per_second) = timeout_position(command)?;
    let units = if per_second == 1.0 { command.number(position)? } else { command.number::<u64>(position)? as f64 };
    if units == 0.0 { Some(Duration::MAX) } else { Duration::try_from_secs_f64(units / per_second).ok() }
}

/// The same command, blocking for this long.
pub(crate) fn with_timeout(command: Command<'_>, timeout: Duration) -> OwnedCommand {
    // Redis reads less than a millisecond as "for ever".
    let milliseconds = timeout.as_millis().max(2) as f64;
    let replacement = timeout_position(command)
        .map(|(position, per_second)| (position, (milliseconds * per_second / 1000.0).to_string().into_bytes()));
    command.replacing(replacement.as_slice())
}

/// The streams that an `XREAD` reads from `$`, each with the position of its `$`.
pub(crate) fn streams_read_from_end(command: Command<'_>) -> Vec<(&[u8], usize)> {
    let Some(streams) = stream_option(command, "STREAMS").filter(|_| command.has(0, "XREAD")) else {
        return Vec::new();
    };
    let count = (command.len() - streams - 1) / 2;
    let pairs = (streams + 1..).take(count).map(|key| (command.argument(key), key + count));
    pairs.filter(|&(_, id)| command.argument(id) == b"$").collect()
}
