//! Where one caller's writes have gone. That decides which servers `WAIT` asks, and whether its pipeline may be sent again.

use super::View;
use super::link::Link;
use super::nodes::ShardNodes;
use crate::native::net::Connection;
use std::sync::Arc;

/// What a request leaves behind. The Rust client has no use for that, and always says `None`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(not(feature = "proxy"), allow(dead_code))]
pub(crate) enum Effect {
    None,
    Message,
    Write,
}

#[derive(Default)]
pub(crate) struct Writes {
    pub(super) by_shard: Vec<ShardWrites>,
    pub pipeline: Pipeline,
}

/// The caller's writes on one shard.
#[cfg_attr(not(feature = "proxy"), allow(dead_code, reason = "only the proxy answers a lone WAIT"))]
pub(super) struct ShardWrites {
    /// The link that the last of them went through.
    pub link: Arc<Link>,
    /// Whether earlier ones went to a server that has since been replaced, and may have been lost with it.
    pub may_be_lost: bool,
    /// The view's count of cut-overs when they were last known to be on this shard.
    pub cut_overs: u64,
    /// How many are known to have all of them: replicas, the primary's disk, and replicas' disks.
    pub confirmed: Option<[u64; 3]>,
}

/// What the commands have done that a caller has sent since it last had all its replies.
///
/// A library that loses its connection may send all of those again. That is what it would do to one Redis, but it must not
/// repeat a write on one shard because another has failed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Pipeline {
    #[default]
    HasNoEffect,
    /// Its writes are all on the shard with this key.
    OnOneShard(u64),
    /// The same, and that shard has left a command unanswered.
    OnFailedShard(u64),
    MustNotRepeat,
}

impl Pipeline {
    #[inline]
    pub(super) fn reach(&mut self, nodes: &ShardNodes) {
        *self = match *self {
            Self::HasNoEffect => Self::OnOneShard(nodes.key),
            Self::OnOneShard(key) | Self::OnFailedShard(key) if key == nodes.key => *self,
            _ => Self::MustNotRepeat,
        };
    }
}

impl Writes {
    pub(super) fn note(&mut self, view: &View, nodes: &ShardNodes, link: &Arc<Link>, effect: Effect) {
        if effect != Effect::None {
            self.pipeline.reach(nodes);
        }
        if effect == Effect::Write {
            let writes = self.on(view, link);
            let is_safe = writes.confirmed.is_some_and(|counts| counts != [0; 3]);
            writes.may_be_lost |= !is_safe && !writes.link.is_to_same_server(link);
            (writes.link, writes.confirmed) = (link.clone(), None);
        }
    }

    /// The entry for a link's shard.
    pub(super) fn on(&mut self, view: &View, link: &Arc<Link>) -> &mut ShardWrites {
        let known = self.by_shard.iter().position(|writes| writes.link.shard.name() == link.shard.name());
        let position = known.unwrap_or_else(|| {
            self.by_shard.push(ShardWrites {
                link: link.clone(),
                may_be_lost: false,
                cut_overs: view.cut_overs(),
                confirmed: None,
            });
            self.by_shard.len() - 1
        });
        &mut self.by_shard[position]
    }

    /// For a request that has had no reply. While its connection lasts it may yet run.
    pub(super) fn note_failure(&mut self, nodes: &ShardNodes, connection: &Connection) {
        self.pipeline.reach(nodes);
        self.pipeline = match self.pipeline == Pipeline::MustNotRepeat || !connection.has_ended() {
            true => Pipeline::MustNotRepeat,
            false => Pipeline::OnFailedShard(nodes.key),
        };
    }
}
