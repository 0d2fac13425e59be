//! The placement record: what each primary stores about itself and its deployment. The format is in docs/guard.md.

use super::deployment::Deployment;
use super::layout::{Layout, is_default, random_id};
use super::slots::Slots;
use super::version_1::Version1;
use crate::Placement;
use crate::native::{Error, Result};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;

/// The key of the placement record, in each shard's database.
pub const RECORD_KEY: &str = "shardwise:placement";

/// While this key lives on a shard, a cut-over to it may yet be decided.
pub(crate) const LEASE_KEY: &str = "shardwise:placement:lease";

/// A migrator that dies or pauses holds ids for this long at most, unless it has asked Sentinels to fail over.
pub(crate) const LEASE: Duration = Duration::from_millis(600);

/// How long it holds a shard at most once it has asked them.
pub(crate) const FAILOVER_LEASE: Duration = Duration::from_secs(15);

/// How long a pause goes on at a new primary at most, while the subscribers come over.
pub(crate) const SUBSCRIBER_WAIT: Duration = Duration::from_secs(1);

/// The lock: the token of the operator's command that is at work on a shard.
pub(crate) const FENCE_KEY: &[u8] = b"shardwise:placement:migrator";

/// On this channel a migrator announces the start and the end of each transaction, so that its keyspace events are known.
pub(crate) const MARK_CHANNEL: &[u8] = FENCE_KEY;
pub(crate) const OPENING_MARK: &[u8] = b"begin";
pub(crate) const CLOSING_MARK: &[u8] = b"end";

/// Set and deleted at once before a proxy's `WAIT`, which then covers every write that came before.
#[cfg(feature = "proxy")]
pub(crate) const WAIT_KEY: &[u8] = b"shardwise:placement:wait";

const VERSION: u32 = 2;

/// How many of a record's first bytes are sure to hold its revision. Comparing these shows whether it has changed.
pub(crate) const HEAD_BYTES: usize = 48;

/// Whether a key is the record's, or one of those that a migration keeps beside it.
#[inline]
pub(crate) fn is_reserved(key: &[u8]) -> bool {
    key.strip_prefix(RECORD_KEY.as_bytes()).is_some_and(|rest| rest.is_empty() || rest[0] == b':')
}

/// What a primary stores about its data.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    /// New with every write.
    pub(crate) revision: String,
    #[serde(flatten)]
    pub(crate) own: Own,
    #[serde(rename = "topology")]
    pub(crate) deployment: Deployment,
    /// The record as 0.1.0 wrote it, if it did.
    #[serde(skip)]
    pub(crate) version_1: Option<Box<Version1>>,
}

/// The part of a record that is about its own server.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Own {
    pub shard: String,
    /// The `run_id` of the process that it was written on. Any other process may have an older state than that one had.
    pub run: String,
    #[serde(skip_serializing_if = "is_default")]
    pub term: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub received: u32,
    /// Whether this is the first record of a first use, and the other shards may not have theirs yet.
    #[serde(skip_serializing_if = "is_default")]
    pub founding: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub handover: Handover,
    #[serde(skip_serializing_if = "is_default")]
    pub loss: Option<Loss>,
    /// If the shard has been removed: the one that took its pinned keys.
    #[serde(skip_serializing_if = "is_default")]
    pub heir: Option<String>,
}

/// The cut-overs that the layout does not show yet, since a failover or a crash of their target could undo them.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Handover {
    /// The migration that `offers` and `taken` are about.
    pub migration: String,
    #[serde(flatten)]
    pub stage: Stage,
    /// By target: the slots that it may have taken. Only its record can say.
    #[serde(skip_serializing_if = "is_default")]
    pub offers: BTreeMap<String, Slots>,
    /// By source: the slots that this shard has taken.
    #[serde(skip_serializing_if = "is_default")]
    pub taken: BTreeMap<String, Slots>,
}

/// What a record asks of the shard's clients.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredStage", into = "StoredStage")]
pub(crate) enum Stage {
    #[default]
    Serving,
    /// They say, in their connections' names, that they have seen this revision.
    CuttingOver,
    /// They do that, and all commands wait while the shard's lease lives, since its primary is about to change. The
    /// successor is not known if Sentinels choose it.
    Switching { successor: Option<String> },
    /// The primary has changed, and commands wait while the lease lives, until the subscribers have come over.
    Switched,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct StoredStage {
    #[serde(skip_serializing_if = "is_default")]
    cutting: bool,
    #[serde(skip_serializing_if = "is_default")]
    paused: bool,
    #[serde(skip_serializing_if = "is_default")]
    successor: Option<String>,
}

impl From<StoredStage> for Stage {
    fn from(StoredStage { cutting, paused, successor }: StoredStage) -> Self {
        match (cutting, paused) {
            (false, false) => Self::Serving,
            (true, false) => Self::CuttingOver,
            (true, true) => Self::Switching { successor },
            (false, true) => Self::Switched,
        }
    }
}

impl From<Stage> for StoredStage {
    fn from(stage: Stage) -> Self {
        let (cutting, paused) = (stage.wants_answers(), stage.pauses());
        Self { cutting, paused, successor: if let Stage::Switching { successor } = stage { successor } else { None } }
    }
}

impl Stage {
    pub fn wants_answers(&self) -> bool {
        matches!(self, Self::CuttingOver | Self::Switching { .. })
    }

    pub fn pauses(&self) -> bool {
        matches!(self, Self::Switching { .. } | Self::Switched)
    }
}

/// What has happened to a shard's data, kept until the operator has dealt with it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Loss {
    /// The server was found with no record.
    Emptied,
    /// The server has loaded its data from before a migration.
    Restored {
        /// Who owned what in that data.
        had: Deployment,
        /// Whether ids have come to it since, whose keys it therefore lacks.
        lacks_ids: bool,
    },
}

impl Handover {
    pub fn is_about(&self, layout: &Layout) -> bool {
        layout.migration.as_ref().is_some_and(|migration| migration.id == self.migration)
    }
}

impl Record {
    pub(crate) fn new(own: Own, deployment: Deployment) -> Self {
        Self { version: VERSION, revision: random_id(), own, deployment, version_1: None }
    }

    /// Reads the value of [`RECORD_KEY`].
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let damaged = |line: usize, column: usize| {
            Error::Placement(format!(
                "the key {RECORD_KEY} is not a placement record (line {line}, column {column}); delete it, then run \
                 `shardwise doctor`"
            ))
        };
        let unread = |error: serde_json::Error| damaged(error.line(), error.column());
        match serde_json::from_slice::<Versioned>(bytes).map_err(unread)?.version {
            VERSION => serde_json::from_slice(bytes).map_err(unread),
            1 => serde_json::from_slice::<Version1>(bytes).map_err(unread)?.into_record().ok_or_else(|| damaged(1, 1)),
            version => Err(Error::Placement(format!(
                "the placement record has version {version}; upgrade shardwise to read it"
            ))),
        }
    }

    /// The name of the shard that the server is.
    pub fn shard(&self) -> &str {
        &self.own.shard
    }

    /// The placement that its data follows, or followed when a running migration began.
    pub fn placement(&self) -> &Placement {
        &self.deployment.placement
    }

    /// How many times the deployment had changed when this was written. It is 0 in a record of version 1.
    pub fn epoch(&self) -> u32 {
        self.deployment.epoch
    }

    /// Whether it is this shard's record, in this deployment.
    pub(crate) fn is_of(&self, shard: &str, layout: &Layout) -> bool {
        self.shard() == shard && self.deployment.is_same_deployment(layout)
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let json = self.version_1.as_ref().map_or_else(|| serde_json::to_vec(self), serde_json::to_vec);
        json.expect("a record is plain data")
    }

    /// Who owns what in this server's data: its layout, and what it has taken since.
    pub(crate) fn holdings(&self) -> Deployment {
        let (mut layout, handover) = (Layout::clone(&self.deployment), &self.own.handover);
        for (source, slots) in handover.taken.iter().filter(|_| handover.is_about(&self.deployment)) {
            layout.hand_over(source, &self.own.shard, slots);
        }
        Deployment::new(layout)
    }
}

impl Version1 {
    pub(super) fn into_record(self) -> Option<Record> {
        let own = Own { shard: self.shard.clone(), ..Own::default() };
        let mut record = Record::new(own, self.own_layout().try_into().ok()?);
        (record.revision, record.version_1) = (self.revision.clone(), Some(Box::new(self)));
        Some(record)
    }

    /// The same facts, for another shard to hold.
    pub(super) fn for_shard(&self, name: &str) -> Option<Record> {
        let mut copy = self.clone();
        (copy.shard, copy.revision) = (name.to_owned(), random_id());
        copy.into_record()
    }
}
