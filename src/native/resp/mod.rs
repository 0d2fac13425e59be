//! The Redis protocol, RESP2 and RESP3: where frames and arguments lie in bytes. Nothing here does I/O.

mod command;
mod reply;
mod scanner;
pub mod words;
pub(crate) mod write;

pub(crate) use command::{Command, OwnedCommand};
#[cfg(any(test, feature = "proxy"))]
pub(crate) use command::{Limits, Parser};
pub(crate) use reply::{Item, Reader, to_value};
pub(crate) use scanner::{Progress, Scanner};

/// The version of the protocol that a connection speaks.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Protocol {
    #[default]
    Resp2,
    Resp3,
}

/// Why bytes are not the Redis protocol, or are past a limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Malformed(pub &'static str);

/// Reads the count or length that follows a type byte, and gives it with the position after its line.
///
/// It takes only what Redis itself takes, so that both find the same end to every command.
#[inline(always)]
fn length_at(bytes: &[u8], start: usize) -> Result<Option<(i64, usize)>, Malformed> {
    const MOST_DIGITS: usize = 12;
    let is_negative = bytes.get(start) == Some(&b'-');
    let first = start + usize::from(is_negative);
    let (mut number, mut at) = (0, first);
    loop {
        match bytes.get(at) {
            Some(digit @ b'0'..=b'9') if at - first < MOST_DIGITS && (at == first || number != 0) => {
                number = number * 10 + i64::from(digit - b'0');
                at += 1;
            }
            Some(b'\r') if at > first && !(is_negative && number == 0) => break,
            Some(_) => return Err(Malformed("invalid length")),
            None => return Ok(None),
        }
    }
    match bytes.get(at + 1) {
        Some(b'\n') => Ok(Some((if is_negative { -number } else { number }, at + 2))),
        Some(_) => Err(Malformed("invalid length")),
        None => Ok(None),
    }
}

#[cfg(test)]
mod tests;
