//! `MGET`, `JSON.MGET`, `MSET`, `DEL`, `UNLINK`, `EXISTS` and `TOUCH`, whose keys may be on many shards.

use super::caller::{Caller, Deferred};
use super::merge::{Kind, Merge};
use crate::native::Result;
use crate::native::engine::{Call, Request, Role, Stall, Target, View};
use crate::native::guard::record::is_reserved;
use crate::native::resp::Command;
use crate::native::resp::write;
use bytes::Bytes;
use std::sync::Arc;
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
        write::array(&mut bytes, 1 + self.positions.len() * kind.step() + kind.trailing());
        write::bulk(&mut bytes, command.argument(0));
        let keys = self.positions.iter().flat_map(|&key| key..key + kind.step());
        for position in keys.chain(command.len() - kind.trailing()..command.len()) {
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
        for position in (1..command.len() - kind.trailing()).step_by(kind.step()) {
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
        let merge = Merge { kind, part_of_key, parts: parts.len(), replies: Vec::with_capacity(parts.len()) };
        Ok(Some((parts, merge)))
    }

    /// Says whether the command was one to split, and has been started. It starts all parts or none.
    pub fn try_split(&mut self, view: &Arc<View>, call: &Call<'_>, started: Instant) -> Result<bool, Stall> {
        let Some((parts, merge)) = self.divide(view, call)? else { return Ok(false) };
        if let [_, _, ..] = parts[..] {
            parts.iter().try_for_each(|part| self.session.require_ready(view, part.shard, self.role()))?;
        }
        let (is_whole, position) = (parts.len() == 1, self.next_position());
        for mut part in parts {
            let bytes = (!is_whole).then(|| part.write(call.command, merge.kind));
            // Under this view one key stands for all of its part. But a read may be tried again under another.
            let target =
                if self.role() == Role::Read { Target::Several(part.targets) } else { part.targets.swap_remove(0) };
            let request = self.request(&target, call, started);
            match self.session.send(view, Request { bytes: bytes.as_deref().unwrap_or(request.bytes), ..request }) {
                Err(stall) if is_whole => return Err(stall),
                Err(stall) => self.session.answer(Err(stall.into_error())),
                Ok(_) => {}
            }
        }
        self.deferred.extend((!is_whole).then_some((position, Deferred::Merge(merge))));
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
            let request = Request { bytes: &bytes, ..self.request(&target, call, Instant::now()) };
            merge.replies.push(self.run_request(request).await);
        }
        merge.finish().map(Some)
    }
}
