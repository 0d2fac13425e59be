//! `MGET`, `MSET`, `DEL`, `UNLINK`, `EXISTS` and `TOUCH`, whose keys may be on many shards.

use super::caller::Caller;
use super::merge::{Kind, Merge};
use crate::native::Result;
use crate::native::engine::{Call, Request, Role, Stall, Target, View};
use crate::native::guard::record::is_reserved;
use crate::native::resp::Command;
use crate::native::resp::write;
use bytes::Bytes;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

/// The keys of a command that are on one shard.
struct Part {
    shard: usize,
    targets: Vec<Target>,
    positions: Vec<usize>,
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
