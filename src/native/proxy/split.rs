//! `MGET`, `MSET`, `DEL`, `UNLINK`, `EXISTS` and `TOUCH`, whose keys may be on many shards.

use super::caller::Caller;
use super::local::integer;
use crate::native::Result;
use crate::native::commands::Keys;
use crate::native::engine::{Call, Request, Role, Stall, Target, View};
use crate::native::guard::record::is_reserved;
use crate::native::resp::write;
use crate::native::resp::{Command, Item, Reader};
use bytes::Bytes;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Values,
    Pairs,
    Count,
}

/// How to make one reply of those to a command's parts.
pub(super) struct Merge {
    /// How many replies of the session come before those.
    pub starts_at: u64,
    kind: Kind,
    /// For each key, the part that has it.
    part_of_key: Vec<u16>,
    parts: usize,
    replies: Vec<Bytes>,
}

/// The keys of a command that are on one shard.
struct Part {
    shard: usize,
    targets: Vec<Target>,
    positions: Vec<usize>,
}

impl Kind {
    /// `None` unless the command has several keys and may be split.
    #[inline]
    fn of(call: &Call<'_>) -> Option<Self> {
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

    fn step(self) -> usize {
        if self == Self::Pairs { 2 } else { 1 }
    }
}

impl Part {
    fn write(&self, command: Command<'_>, kind: Kind) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(command.bytes.len() / 2);
        write::array(&mut bytes, 1 + self.positions.len() * kind.step());
        write::bulk(&mut bytes, command.argument(0));
        for position in self.positions.iter().flat_map(|&key| key..key + kind.step()) {
            write::bulk(&mut bytes, command.argument(position));
        }
        bytes
    }
}

impl Caller {
    /// The parts and how to merge them, or `None` if the command is not one to split.
    fn divide(&self, view: &View, call: &Call<'_>) -> Result<Option<(Vec<Part>, Merge)>, Stall> {
        let (command, Some(kind)) = (call.command, Kind::of(call)) else { return Ok(None) };
        if command.arguments().skip(1).step_by(kind.step()).any(is_reserved) {
            return Ok(None);
        }
        let (mut parts, mut part_of_key) = (Vec::<Part>::new(), Vec::with_capacity(command.len()));
        for position in (1..command.len()).step_by(kind.step()) {
            let target = view.aim_key(&self.home, command.argument(position))?;
            let shard = view.locate(&target)?.shard;
            let part = parts.iter().position(|part| part.shard == shard).unwrap_or_else(|| {
                let room = command.len().min(256);
                parts.push(Part { shard, targets: Vec::with_capacity(room), positions: Vec::with_capacity(room) });
                parts.len() - 1
            });
            parts[part].targets.push(target);
            parts[part].positions.push(position);
            part_of_key.push(part as u16);
        }
        let starts_at = self.taken + self.session.pending() as u64;
        let merge =
            Merge { starts_at, kind, part_of_key, parts: parts.len(), replies: Vec::with_capacity(parts.len()) };
        Ok(Some((parts, merge)))
    }

    /// Says whether the command was one to split, and has been started. It starts all parts or none.
    pub fn try_split(&mut self, view: &Arc<View>, call: &Call<'_>, started: Instant) -> Result<bool, Stall> {
        let Some((parts, merge)) = self.divide(view, call)? else { return Ok(false) };
        if let [_, _, ..] = parts[..] {
            parts.iter().try_for_each(|part| view.require_ready(part.shard, self.protocol(), self.role()))?;
        }
        let is_whole = parts.len() == 1;
        for mut part in parts {
            let bytes = (!is_whole).then(|| part.write(call.command, merge.kind));
            // Under this view one key stands for all of its part. But a read may be tried again under another.
            let target =
                if self.role() == Role::Read { Target::Several(part.targets) } else { part.targets.swap_remove(0) };
            match self
                .session
                .send(view, Request::new(&target, self.role(), bytes.as_deref().unwrap_or(call.command.bytes), started))
            {
                Err(stall) if is_whole => return Err(stall),
                Err(stall) => self.answer(stall.into_error().to_frame()),
                Ok(_) => {}
            }
        }
        self.merges.extend((!is_whole).then_some(merge));
        self.sample(view, call);
        Ok(true)
    }

    /// For a command that is too large for a shared connection. Its parts run one after the other.
    pub async fn run_split(&mut self, call: &Call<'_>) -> Result<Option<Bytes>> {
        let Some((parts, mut merge)) = self.engine.when_ready(Instant::now(), |view| self.divide(view, call)).await?
        else {
            return Ok(None);
        };
        for part in parts {
            let (bytes, target) = (part.write(call.command, merge.kind), Target::Several(part.targets));
            let reply = self.run_request(Request::new(&target, self.role(), &bytes, Instant::now())).await;
            merge.replies.push(reply.map_or_else(|error| error.to_frame(), |mut replies| replies.remove(0)));
        }
        Ok(Some(merge.finish()))
    }

    pub fn poll_merged(&mut self, cx: &mut Context<'_>) -> Poll<Bytes> {
        let merge = self.merges.front_mut().expect("one is due");
        while merge.replies.len() < merge.parts {
            merge.replies.extend(ready!(self.session.poll_reply(cx, None)));
            self.taken += 1;
        }
        Poll::Ready(self.merges.pop_front().expect("one is due").finish())
    }
}

impl Merge {
    fn finish(self) -> Bytes {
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
