//! Where blocking commands keep their timeouts.

use super::{arguments, has_word, name, with_arguments};
use redis::Cmd;
use std::time::Duration;

/// The position of a command's timeout, and how many of its units make a second.
pub(super) fn timeout_position(upper_name: &[u8], command: &Cmd) -> Option<(usize, f64)> {
    match upper_name {
        b"BLPOP" | b"BRPOP" | b"BZPOPMIN" | b"BZPOPMAX" | b"BRPOPLPUSH" | b"BLMOVE" => {
            Some((arguments(command).len() - 1, 1.0))
        }
        b"BLMPOP" | b"BZMPOP" => Some((1, 1.0)),
        b"XREAD" | b"XREADGROUP" => Some((stream_option(command, "BLOCK")? + 1, 1000.0)),
        b"WAIT" | b"WAITAOF" => Some((arguments(command).len() - 1, 1000.0)),
        _ => None,
    }
}

/// The position of one of the options of `XREAD` or `XREADGROUP`, which end at `STREAMS`.
fn stream_option(command: &Cmd, option: &str) -> Option<usize> {
    let mut position = 1;
    while position < arguments(command).len() {
        let is = |word| has_word(command, position, word);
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

/// How long a command may block: `Duration::MAX` for ever, and `None` if it does not block or Redis will refuse it.
pub(crate) fn timeout(command: &Cmd) -> Option<Duration> {
    let (position, per_second) = timeout_position(name(command).as_bytes(), command)?;
    let units: f64 = str::from_utf8(arguments(command).nth(position)?).ok()?.parse().ok()?;
    if units == 0.0 { Some(Duration::MAX) } else { Duration::try_from_secs_f64(units / per_second).ok() }
}

/// The same command, blocking for this long.
pub(crate) fn with_timeout(command: &Cmd, timeout: Duration) -> Cmd {
    // Redis reads less than a millisecond as "for ever".
    let milliseconds = timeout.as_millis().max(2) as f64;
    let replacement = timeout_position(name(command).as_bytes(), command)
        .map(|(position, per_second)| (position, (milliseconds * per_second / 1000.0).to_string().into_bytes()));
    with_arguments(command, replacement.as_slice())
}

/// The streams that an `XREAD` reads from `$`, each with the position of its `$`.
pub(crate) fn streams_read_from_end(command: &Cmd) -> Vec<(&[u8], usize)> {
    let Some(streams) = stream_option(command, "STREAMS").filter(|_| has_word(command, 0, "XREAD")) else {
        return Vec::new();
    };
    let first_id = streams + 1 + (arguments(command).len() - streams - 1) / 2;
    let keys = arguments(command).skip(streams + 1).zip(first_id..).zip(arguments(command).skip(first_id));
    keys.filter(|(_, id)| *id == b"$").map(|(key, _)| key).collect()
}
