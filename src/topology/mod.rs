//! The topology: JSON text is read into a [`TopologyFile`], which is validated into a [`Topology`].

mod address;
mod file;
mod json;
mod parameters;
mod problem;
mod read;
mod shard;
mod validate;
mod value;
mod warnings;

pub use address::Address;
use address::AddressError;
pub use file::{PlacementEntry, PreviousEntry, Sensitive, SettingsEntry, ShardEntry, TopologyFile};
pub use problem::{InvalidTopology, MAX_PROBLEMS, Position, Problem};
pub use shard::{Credentials, Password, Servers, Settings, Shard};

use crate::keys::KeyRules;
use crate::{Placement, Route};
use std::hash::Hasher;

/// The version of the topology format that this release reads and writes.
pub const FORMAT_VERSION: u32 = 1;
/// The largest topology file, in bytes.
pub const MAX_FILE_BYTES: usize = 4 * 1024 * 1024;
/// The most replicas, or Sentinels, of one shard.
pub const MAX_REPLICAS: usize = 64;
/// The longest shard name, in bytes.
pub const MAX_NAME_BYTES: usize = 256;

/// A valid topology: its shards, and which ids each owns.
#[derive(Debug, Clone)]
pub struct Topology {
    file: TopologyFile,
    /// The listed shards, then those being retired.
    shards: Vec<Shard>,
    placement: Placement,
    previous: Option<Previous>,
    rules: KeyRules,
}

#[derive(Debug, Clone)]
struct Previous {
    placement: Placement,
    /// For each of its names, the position in `Topology::shards`.
    shards: Vec<usize>,
}

impl Topology {
    /// Reads and validates JSON text, reporting every problem at once.
    pub fn parse(text: &str) -> Result<Self, InvalidTopology> {
        let (file, mut source) = read::read(text)?;
        let topology = validate::validate(file, &mut source.problems);
        source.finish(topology)
    }

    /// The route of an id.
    #[inline(always)]
    pub fn route(&self, id: &str) -> Route<'_> {
        self.route_hash(crate::hash(id))
    }

    /// The route of every id with this hash.
    #[inline(always)]
    pub fn route_hash(&self, hash: u32) -> Route<'_> {
        let index = self.placement.index(hash);
        let source = self.previous.as_ref().map(|previous| previous.shards[previous.placement.index(hash)]);
        let leaving = source.filter(|&source| source != index).and_then(|source| self.shards.get(source));
        Route { hash, index, shard: &self.shards[index], leaving }
    }

    /// The shards that own ids, in list order.
    pub fn shards(&self) -> &[Shard] {
        &self.shards[..self.placement.names().len()]
    }

    /// [`shards`](Self::shards), followed by those that a moving topology is retiring.
    pub fn all_shards(&self) -> &[Shard] {
        &self.shards
    }

    /// The shard of this name, which may be retiring.
    pub fn shard(&self, name: &str) -> Option<&Shard> {
        self.shards.iter().find(|shard| shard.name() == name)
    }

    /// Where ids belong.
    pub fn placement(&self) -> &Placement {
        &self.placement
    }

    /// The placement being left, if this is a moving topology.
    pub fn previous(&self) -> Option<&Placement> {
        self.previous.as_ref().map(|previous| &previous.placement)
    }

    /// The source and target of each stream of ids that this topology moves, as positions in
    /// [`all_shards`](Self::all_shards).
    pub fn sources_and_targets(&self) -> Vec<(usize, usize)> {
        let Some(previous) = &self.previous else { return Vec::new() };
        let flows = previous.placement.flows(&self.placement).into_iter();
        flows.map(|flow| (previous.shards[flow.from], flow.to)).filter(|(source, target)| source != target).collect()
    }

    /// The `keys` and `pinned` rules.
    pub fn rules(&self) -> &KeyRules {
        &self.rules
    }

    /// Whether the data is a pure cache, which `adopt` may purge in place of a migration.
    pub fn is_disposable(&self) -> bool {
        self.file.disposable == Some(true)
    }

    /// The file as it was written, to edit or save.
    pub fn file(&self) -> &TopologyFile {
        &self.file
    }

    /// The topology that follows a moving one: the same without `previous`.
    pub fn settled(&self) -> Self {
        let file = TopologyFile { previous: None, ..self.file.clone() };
        let (placement, rules) = (self.placement.clone(), self.rules.clone());
        Self { file, shards: self.shards().to_vec(), placement, previous: None, rules }
    }

    /// Sixteen hex digits that change whenever any route does. Layout and credentials have no part in them.
    pub fn fingerprint(&self) -> String {
        let endpoints: Vec<_> = self.shards.iter().map(Shard::endpoints).collect();
        digest(&(&self.placement, self.previous(), endpoints))
    }
}

impl TryFrom<TopologyFile> for Topology {
    type Error = InvalidTopology;

    fn try_from(file: TopologyFile) -> Result<Self, InvalidTopology> {
        let mut problems = problem::Problems::default();
        let topology = validate::validate(file, &mut problems);
        problems.finish(topology)
    }
}

/// FNV-1a of a value's JSON, in hex: the same on every target and in every release.
pub(crate) fn digest(value: &impl serde::Serialize) -> String {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(&serde_json::to_vec(value).expect("the value is plain data"));
    format!("{:016x}", hasher.finish())
}
