//! A valid topology, and the replies that come from it.

use crate::batch::Id;
use crate::failure::{Code, Failure};
use crate::reply::{Reply, Stamp};
use shardwise::ids::checked_hash;
use shardwise::{Fields, Route, RouteWriter, Shard, Topology};
use std::borrow::Cow;

/// What the caller means to do on the shard.
#[derive(Clone, Copy)]
pub enum Role {
    Read,
    Write,
}

impl Role {
    pub fn parse(word: &str) -> Result<Self, Failure> {
        match word.to_ascii_lowercase().as_str() {
            "read" => Ok(Self::Read),
            "write" => Ok(Self::Write),
            _ => Err(Failure::new(Code::BadRole, "the role must be read or write")),
        }
    }
}

pub struct Routes {
    pub topology: Topology,
    pub fingerprint: String,
    pub stamp: Stamp,
    writer: RouteWriter,
    /// The field `fingerprint`.
    fingerprint_field: Fields,
    /// For each shard, the field `endpoint` of its primary and then of its replicas. Under Sentinels there is only `null`.
    endpoint_fields: Vec<Vec<Fields>>,
}

impl Routes {
    pub fn new(topology: Topology) -> Self {
        let endpoint_fields = |shard: &Shard| {
            let endpoints = shard.endpoints();
            let servers = [endpoints.primary].into_iter().chain(endpoints.replicas.iter().map(Some));
            servers.map(|server| Fields::default().with("endpoint", &server)).collect()
        };
        let fingerprint = topology.fingerprint();
        Self {
            stamp: Stamp::new(&fingerprint, topology.file().epoch),
            writer: RouteWriter::new(&topology),
            fingerprint_field: Fields::default().with("fingerprint", &fingerprint),
            endpoint_fields: topology.shards().iter().map(endpoint_fields).collect(),
            fingerprint,
            topology,
        }
    }

    /// A moving id is a conflict, so that a caller who checks only the status does not go on to write.
    pub fn one(&self, id: &str, role: Option<Role>) -> Result<Reply, Failure> {
        let hash = checked_hash(id.as_bytes()).map_err(|error| Failure::new(Code::BadId, &error.to_string()))?;
        let route = self.topology.route_hash(hash);
        let conflict = route.leaving.map(|_| {
            Fields::default()
                .with("code", "moving")
                .with("error", "the id is changing shard; its keys may be on either")
        });
        let more = [self.endpoint(&route, role), conflict.as_ref(), Some(&self.fingerprint_field)];
        let mut body = Vec::with_capacity(512);
        self.writer.write_with(&mut body, id, &route, more.into_iter().flatten());
        Ok(Reply { status: if conflict.is_some() { 409 } else { 200 }, body })
    }

    pub fn many(&self, ids: &[Id<'_>], role: Option<Role>) -> Result<Reply, Failure> {
        // In a loop of their own the hashes overlap in the processor, and writing never waits for one.
        let mut hashes = Vec::with_capacity(ids.len());
        for (position, Id(id)) in ids.iter().enumerate() {
            let bad = |cause: &str| Failure::new(Code::BadId, &format!("ids[{position}]: {cause}"));
            let id = id.as_deref().map_err(|cause| bad(cause))?;
            hashes.push(checked_hash(id.as_bytes()).map_err(|error| bad(&error.to_string()))?);
        }
        let mut body = Vec::with_capacity(64 + 200 * ids.len());
        body.extend_from_slice(br#"{"routes":["#);
        for (position, (id, hash)) in ids.iter().flat_map(|Id(id)| id).zip(hashes).enumerate() {
            if position > 0 {
                body.push(b',');
            }
            let route = self.topology.route_hash(hash);
            match id {
                // The parser lends only a string that had no escapes, and so needs none.
                Cow::Borrowed(id) => self.writer.write_escaped(&mut body, id, &route, self.endpoint(&route, role)),
                Cow::Owned(id) => self.writer.write_with(&mut body, id, &route, self.endpoint(&route, role)),
            }
        }
        for part in [r#"],"fingerprint":""#, &self.fingerprint, r#""}"#] {
            body.extend_from_slice(part.as_bytes());
        }
        Ok(Reply { status: 200, body })
    }

    /// An id always reads from the same replica, so it never sees its data go back in time. A moving id has no endpoint.
    #[inline(always)]
    fn endpoint(&self, route: &Route<'_>, role: Option<Role>) -> Option<&Fields> {
        let role = role.filter(|_| route.leaving.is_none())?;
        let (primary, replicas) = self.endpoint_fields[route.index].split_first().expect("a shard has a primary");
        Some(match role {
            // The low bits of the mix, since its high bits pick the slot, and the hash's own remainder the shard.
            Role::Read if !replicas.is_empty() => {
                &replicas[self.topology.placement().arithmetic(route.hash).mix as usize % replicas.len()]
            }
            _ => primary,
        })
    }
}
