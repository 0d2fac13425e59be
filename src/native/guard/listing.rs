//! What a topology file lists: the servers to ask first, and how to log in to them.

use crate::native::{Error, Result};
use crate::placement::Kind;
use crate::topology::{MAX_FILE_BYTES, ShardEntry, TopologyFile};
use crate::{InvalidTopology, Shard, Topology};
use std::io::Read;
use std::path::Path;

/// A topology file as those who can ask the servers take it.
///
/// Every [`Topology`] is one. So is a file whose slots do not add up, because a shard has been added or deleted and
/// `shardwise migrate` has yet to run.
#[derive(Debug, Clone)]
pub struct Listing {
    file: TopologyFile,
    /// The file itself if its slots add up, and otherwise the same shards with no slots.
    listed: Topology,
    is_placed: bool,
    /// Where the deployment is now, if the operator has said so.
    source: Option<Box<Listing>>,
}

impl Listing {
    /// Reads and validates JSON text.
    pub fn parse(text: &str) -> Result<Self, InvalidTopology> {
        Topology::parse(text).map(Self::from).or_else(|invalid| {
            let has_slots = |file: &TopologyFile| file.placement.is_some_and(|placement| placement.kind == Kind::Slots);
            let file = TopologyFile::parse(text).ok().filter(|file| has_slots(file) && file.previous.is_none());
            let listed = file.clone().and_then(|mut file| {
                file.placement = None;
                file.shards.iter_mut().for_each(|shard| shard.slots = None);
                Topology::try_from(file).ok()
            });
            file.zip(listed).map(|(file, listed)| Self { file, listed, is_placed: false, source: None }).ok_or(invalid)
        })
    }

    /// Reads and validates a file.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::parse(&Self::read_text(path)?).map_err(|invalid| Error::Config(format!("{}: {invalid}", path.display())))
    }

    /// The text of a topology file. It reads no further than just past the size limit, which the parser then reports.
    pub fn read_text(path: &Path) -> Result<String> {
        let unread = |cause: &dyn std::fmt::Display| Error::Config(format!("cannot read {}: {cause}", path.display()));
        let mut bytes = Vec::new();
        // UTF-16 takes two bytes for each of UTF-8's.
        let read =
            std::fs::File::open(path).and_then(|file| file.take(2 * MAX_FILE_BYTES as u64 + 8).read_to_end(&mut bytes));
        read.map_err(|error| unread(&error))?;
        Ok(crate::text::decode(&bytes).map_err(|error| unread(&error))?.into_owned())
    }

    /// Also looks for the deployment at an address, or at the servers of another file, and takes from there the login of a
    /// shard that this file no longer lists.
    pub fn starting_from(self, address_or_file: &str) -> Result<Self> {
        let source = if Path::new(address_or_file).is_file() {
            Self::read(address_or_file)?
        } else {
            let entry =
                ShardEntry { name: "--from".to_owned(), primary: Some(address_or_file.into()), ..Default::default() };
            let file = TopologyFile { defaults: self.file.defaults.clone(), shards: vec![entry], ..Default::default() };
            let unread =
                || Error::Config("--from takes HOST:PORT, a Redis URL, or a topology file that exists".to_owned());
            Topology::try_from(file).ok().filter(|_| address_or_file.contains(':')).ok_or_else(unread)?.into()
        };
        Ok(Self { source: Some(Box::new(source)), ..self })
    }

    pub(crate) fn source(&self) -> Option<&Self> {
        self.source.as_deref()
    }

    /// The servers to ask first.
    pub(crate) fn entry_points(&self) -> Vec<Shard> {
        [Some(self), self.source()].into_iter().flatten().flat_map(|it| it.listed.all_shards()).cloned().collect()
    }

    /// The file as it was written.
    pub fn file(&self) -> &TopologyFile {
        &self.file
    }

    /// Stands for the placement that it asks for, and the epoch that it starts from. No login goes into it.
    pub(crate) fn digest(&self) -> String {
        let shards = Vec::from_iter(self.file.shards.iter().map(|shard| (&shard.name, &shard.slots, &shard.weight)));
        crate::topology::digest(&(self.file.epoch, shards))
    }

    /// The topology, if the file's slots add up.
    pub fn topology(&self) -> Option<&Topology> {
        self.is_placed.then_some(&self.listed)
    }

    /// Its shards and key rules. The placement means nothing unless there is a [`topology`](Self::topology).
    pub(crate) fn listed(&self) -> &Topology {
        &self.listed
    }

    /// How the file writes one of its shards.
    pub(crate) fn entry(&self, shard: &Shard) -> &ShardEntry {
        let retiring = || self.file.previous.iter().flat_map(|previous| &previous.shards);
        let entry = self.file.shards.get(shard.index()).or_else(|| retiring().find(|entry| entry.name == shard.name()));
        entry.expect("every shard comes from an entry")
    }
}

impl From<Topology> for Listing {
    fn from(topology: Topology) -> Self {
        Self { file: topology.file().clone(), listed: topology, is_placed: true, source: None }
    }
}
