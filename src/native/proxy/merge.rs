//! Makes one reply of those to the parts of a command that was split.

use super::frames::integer;
use crate::native::commands::Keys;
use crate::native::engine::Call;
use crate::native::resp::write;
use crate::native::resp::{Item, Reader};
use bytes::Bytes;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Values,
    Pairs,
    Count,
}

/// How to make one reply of those to a command's parts.
pub(super) struct Merge {
    /// How many replies of the session come before those.
    pub starts_at: u64,
    pub kind: Kind,
    /// For each key, the part that has it.
    pub part_of_key: Vec<u16>,
    pub parts: usize,
    pub replies: Vec<Bytes>,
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
            _ => None,
        }
    }

    pub fn step(self) -> usize {
        if self == Self::Pairs { 2 } else { 1 }
    }
}

impl Merge {
    pub fn finish(self) -> Bytes {
        if let Some(error) = self.replies.iter().find(|reply| reply[0] == b'-') {
            // That code says that nothing ran.
            let has_run_in_part = error.starts_with(b"-UNAVAILABLE ")
                && self.kind != Kind::Values
                && self.replies.iter().any(|reply| reply[0] != b'-');
            let cause = || String::from_utf8_lossy(&error[b"-UNAVAILABLE ".len()..]).trim_end().to_owned();
            return if has_run_in_part {
                write::error(&format!("OUTCOMEUNKNOWN it ran on some shards only: {}", cause())).into()
            } else {
                error.clone()
            };
        }
        let mut readers = Vec::from_iter(self.replies.iter().map(|reply| Reader(reply)));
        match self.kind {
            Kind::Pairs => Bytes::from_static(write::OK),
            Kind::Count => integer(
                readers
                    .iter_mut()
                    .map(|reader| if let Item::Integer(count) = reader.item() { count } else { 0 })
                    .sum::<i64>(),
            )
            .into(),
            Kind::Values => {
                let mut reply = Vec::with_capacity(self.replies.iter().map(Bytes::len).sum::<usize>() + 16);
                readers.iter_mut().for_each(|reader| _ = reader.count());
                write::array(&mut reply, self.part_of_key.len());
                self.part_of_key.iter().for_each(|&part| reply.extend_from_slice(readers[usize::from(part)].frame()));
                reply.into()
            }
        }
    }
}
