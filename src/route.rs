//! Where an id goes, and the route object that every interface gives for it.

use crate::append::append;
use crate::topology::{Address, Servers, Shard, Topology};
use serde::Serialize;

/// Enough for a route object's hash, and the names and punctuation around its id and fields.
const FRAME_BYTES: usize = 64;

/// The shard of an id.
#[derive(Debug, Clone, Copy)]
pub struct Route<'topology> {
    /// The id's hash.
    pub hash: u32,
    /// The shard's position in [`Topology::shards`].
    pub index: usize,
    /// The shard that owns the id.
    pub shard: &'topology Shard,
    /// The shard that the id is leaving, if the topology is moving it. Its keys may then be on either one.
    pub leaving: Option<&'topology Shard>,
}

/// A shard's part of a route object. It holds no credential.
#[derive(Debug, Serialize)]
pub struct Endpoints<'shard> {
    /// The shard's position in [`Topology::all_shards`].
    pub index: usize,
    /// The shard's name.
    pub shard: &'shard str,
    /// Its primary, or `None` if Sentinels name it.
    pub primary: Option<&'shard Address>,
    /// Its replicas.
    pub replicas: &'shard [Address],
    /// Its database number.
    pub database: u32,
    /// The Sentinels to ask for the primary.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sentinels: Option<&'shard [Address]>,
    /// The name to ask the Sentinels for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub master_name: Option<&'shard str>,
}

impl Shard {
    /// This shard's part of a route object.
    pub fn endpoints(&self) -> Endpoints<'_> {
        let (primary, replicas, sentinels, master_name) = match self.servers() {
            Servers::Fixed { primary, replicas } => (Some(primary), &replicas[..], None, None),
            Servers::Sentinel { sentinels, master_name } => {
                (None, &[][..], Some(&sentinels[..]), Some(&master_name[..]))
            }
        };
        let (index, shard, database) = (self.index(), self.name(), self.settings().database);
        Endpoints { index, shard, primary, replicas, database, sentinels, master_name }
    }
}

/// Fields that an interface adds to route objects, rendered once. See [`RouteWriter::write_with`].
#[derive(Debug, Clone, Default)]
pub struct Fields(Vec<u8>);

impl Fields {
    /// Adds a field.
    ///
    /// # Panics
    /// If the value cannot be written as JSON.
    pub fn with(mut self, name: &str, value: &(impl Serialize + ?Sized)) -> Self {
        self.0.push(b',');
        serde_json::to_writer(&mut self.0, name).expect("a vector takes every write");
        self.0.push(b':');
        serde_json::to_writer(&mut self.0, value).expect("the value is plain data");
        self
    }
}

/// Writes route objects as JSON, rendering each shard's part once.
///
/// An id that stays put gives `{"id", "hash", …}` with the fields of [`Endpoints`]. One that is moving gives
/// `{"id", "hash", "moving": true, "from", "to"}`, with no endpoint at the top that a caller could write to by mistake.
#[derive(Debug)]
pub struct RouteWriter {
    /// Each shard's [`Endpoints`], without the braces.
    fields: Vec<String>,
}

impl RouteWriter {
    /// Prepares to write routes of this topology.
    pub fn new(topology: &Topology) -> Self {
        let fields_of = |shard: &Shard| {
            let object = serde_json::to_string(&shard.endpoints()).expect("endpoints are plain data");
            object[1..object.len() - 1].to_owned()
        };
        Self { fields: topology.all_shards().iter().map(fields_of).collect() }
    }

    /// Appends the route object of `id`, whose route comes from the same topology.
    #[inline]
    pub fn write(&self, out: &mut Vec<u8>, id: &str, route: &Route<'_>) {
        self.write_with(out, id, route, []);
    }

    /// The same, with more fields at the end of the object.
    #[inline]
    pub fn write_with<'more>(
        &self,
        out: &mut Vec<u8>,
        id: &str,
        route: &Route<'_>,
        more: impl IntoIterator<Item = &'more Fields, IntoIter: Clone>,
    ) {
        // Looking at every byte, with no early exit, lets the compiler take many at a time.
        if id.bytes().fold(false, |found, byte| found | (byte < b' ') | (byte == b'"') | (byte == b'\\')) {
            let quoted = serde_json::to_string(id).expect("text is plain data");
            self.write_escaped(out, &quoted[1..quoted.len() - 1], route, more);
        } else {
            self.write_escaped(out, id, route, more);
        }
    }

    /// The same for an id as it stands between the quotes of a JSON string. It is copied with no check.
    #[inline(always)]
    pub fn write_escaped<'more>(
        &self,
        out: &mut Vec<u8>,
        escaped_id: &str,
        route: &Route<'_>,
        more: impl IntoIterator<Item = &'more Fields, IntoIter: Clone>,
    ) {
        let owner = self.fields[route.index].as_bytes();
        let source = route.leaving.map(|source| self.fields[source.index()].as_bytes());
        let more = more.into_iter().map(|Fields(fields)| fields);
        let fields = owner.len() + source.map_or(0, <[u8]>::len) + more.clone().map(Vec::len).sum::<usize>();
        let most = FRAME_BYTES + escaped_id.len() + fields;
        append(
            out,
            most,
            #[inline(always)]
            |room| {
                room.put(b"{\"id\":\"");
                room.put(escaped_id.as_bytes());
                room.put(b"\",\"hash\":");
                room.put_number(route.hash);
                match source {
                    None => {
                        room.put(b",");
                        room.put(owner);
                    }
                    Some(source) => {
                        for part in [b",\"moving\":true,\"from\":{", source, b"},\"to\":{", owner, b"}"] {
                            room.put(part);
                        }
                    }
                }
                for fields in more {
                    room.put(fields);
                }
                room.put(b"}");
            },
        );
    }
}

/// What a topology amounts to, as the Worker and the npm package report it. It holds no credential.
#[derive(Debug, Serialize)]
pub struct Summary<'topology> {
    /// [`Topology::fingerprint`].
    pub fingerprint: String,
    /// The deployment that the file names, if it does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deployment: Option<&'topology str>,
    /// The file's epoch, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub epoch: Option<u32>,
    /// The number of shards that own ids.
    pub shards: usize,
    /// The number of replicas listed for them.
    pub read_nodes: usize,
    /// The number of their primaries.
    pub write_nodes: usize,
    /// Where ids belong.
    pub placement: &'topology crate::Placement,
    /// The placement being left, if the topology is moving.
    pub previous: Option<&'topology crate::Placement>,
    /// Those of [`Topology::all_shards`].
    pub endpoints: Vec<Endpoints<'topology>>,
}

impl Topology {
    /// Its counts, placement and servers.
    pub fn summary(&self) -> Summary<'_> {
        Summary {
            fingerprint: self.fingerprint(),
            deployment: self.file().deployment.as_deref(),
            epoch: self.file().epoch,
            shards: self.shards().len(),
            read_nodes: self.shards().iter().map(|shard| shard.endpoints().replicas.len()).sum(),
            write_nodes: self.shards().len(),
            placement: self.placement(),
            previous: self.previous(),
            endpoints: self.all_shards().iter().map(Shard::endpoints).collect(),
        }
    }
}
