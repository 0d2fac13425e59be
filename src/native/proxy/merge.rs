//! Makes one reply of those to the parts of a command that was split.

use super::frames::integer;
use crate::native::commands::Keys;
use crate::native::engine::Call;
use crate::native::resp::write;
use crate::native::resp::{Item, Reader};
use crate::native::{Error, Result};
use bytes::Bytes;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Values,
    /// Like `Values`, with a path after the keys.
    Documents,
    Pairs,
    Count,
}

/// How to make one reply of those to a command's parts.
pub(super) struct Merge {
    pub kind: Kind,
    /// For each key, the part that has it.
    pub part_of_key: Vec<u16>,
    pub parts: usize,
    pub replies: Vec<Result<Bytes>>,
}

impl Kind {
    /// `None` unless the command has several keys and may be split.
    #[inline]
    pub fn of(call: &Call<'_>) -> Option<Self> {
        let command = call.command;
        match call.spec.keys {
            Keys::Range { last: -1, step: 2, .. } if command.has(0, "MSET") => {
                (command.len() > 3 && command.len() % 2 == 1).then_some(Self::Pairs)
            }
            Keys::Range { last: -1, step: 1, .. } if command.len() > 2 => match command.has(0, "MGET") {
                true => Some(Self::Values),
                false => {
                    ["DEL", "UNLINK", "EXISTS", "TOUCH"].iter().any(|name| command.has(0, name)).then_some(Self::Count)
                }
            },
            Keys::Range { last: -2, .. } if command.has(0, "JSON.MGET") => {
                (command.len() > 3).then_some(Self::Documents)
            }
            _ => None,
        }
    }

    /// How many arguments follow the keys, and go with every part.
    pub fn trailing(self) -> usize {
        usize::from(self == Self::Documents)
    }

    pub fn step(self) -> usize {
        if self == Self::Pairs { 2 } else { 1 }
    }
}

impl Merge {
    pub fn finish(&mut self) -> Result<Bytes> {
        let has_written = matches!(self.kind, Kind::Pairs | Kind::Count)
            && self.replies.iter().any(|reply| !matches!(reply, Err(Error::Unavailable(_))));
        let replies = self.replies.drain(..).collect::<Result<Vec<_>>>().map_err(|error| match error {
            Error::Unavailable(cause) if has_written => {
                Error::OutcomeUnknown(format!("it ran on some shards only: {cause}"))
            }
            other => other,
        })?;
        if let Some(error) = replies.iter().find(|reply| reply[0] == b'-') {
            return Ok(error.clone());
        }
        let mut readers = Vec::from_iter(replies.iter().map(|reply| Reader(reply)));
        Ok(match self.kind {
            Kind::Pairs => Bytes::from_static(write::OK),
            Kind::Count => integer(
                readers
                    .iter_mut()
                    .map(|reader| if let Item::Integer(count) = reader.item() { count } else { 0 })
                    .sum::<i64>(),
            )
            .into(),
            Kind::Values | Kind::Documents => {
                let mut reply = Vec::with_capacity(replies.iter().map(Bytes::len).sum::<usize>() + 16);
                readers.iter_mut().for_each(|reader| _ = reader.count());
                write::array(&mut reply, self.part_of_key.len());
                self.part_of_key.iter().for_each(|&part| reply.extend_from_slice(readers[usize::from(part)].frame()));
                reply.into()
            }
        })
    }
}
