//! Whether one server's data includes another's, by replication id and offset. This does no I/O.

use crate::native::net::Info;

/// How a server's history stands to another's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lineage {
    Same,
    /// It has every write of the other, and more.
    Contains,
    /// The other has every write of this one, and more.
    Behind,
    /// They have a common past, and each has writes that the other lacks.
    Diverged,
    /// Nothing ties them together. They are unrelated, or a restart has hidden the tie.
    Unknown,
}

/// A replication id, and an offset in the stream of writes that it names.
type Position<'a> = (&'a str, u64);

impl Lineage {
    /// Both are replies to `INFO replication`.
    pub fn of(server: &Info, other: &Info) -> Self {
        let is_related = || positions(server).any(|(id, _)| positions(other).any(|(theirs, _)| id == theirs));
        match (includes(server, other), includes(other, server)) {
            (true, true) => Self::Same,
            (true, false) => Self::Contains,
            (false, true) => Self::Behind,
            (false, false) if is_related() => Self::Diverged,
            (false, false) => Self::Unknown,
        }
    }

    pub fn has_every_write(self) -> bool {
        matches!(self, Self::Same | Self::Contains)
    }
}

/// Where a server is now, and where it left the stream that it had before a promotion or a restart.
fn positions(server: &Info) -> impl Iterator<Item = Position<'_>> {
    let present = (server.text("master_replid"), server.number("master_repl_offset"));
    let fork = server.number("second_repl_offset").checked_sub(1).map(|offset| (server.text("master_replid2"), offset));
    [present].into_iter().chain(fork).filter(|(id, _)| !id.is_empty())
}

fn includes(server: &Info, other: &Info) -> bool {
    // A server that has written nothing since its fork is at both of its positions.
    let mut ends = positions(other).filter(|&(_, offset)| offset == other.number("master_repl_offset"));
    ends.any(|(id, end)| positions(server).any(|(ours, offset)| ours == id && offset >= end))
}

/// A number that a primary gives for each replica that it feeds, such as `offset` or `lag`.
pub(crate) fn online_replicas<'a>(primary: &'a Info, figure: &'a str) -> impl Iterator<Item = u64> + 'a {
    let online = primary.fields().filter(|(name, state)| name.starts_with("slave") && state.contains("state=online"));
    let read = move |pair: &str| pair.strip_prefix(figure)?.strip_prefix('=')?.parse().ok();
    online.map(move |(_, state)| state.split(',').find_map(read).unwrap_or_default())
}
