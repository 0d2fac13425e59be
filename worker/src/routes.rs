//! A valid topology, and the replies that come from it.

use crate::batch::Id;
use crate::failure::{Code, Failure};
use crate::reply::Reply;
use shardwise::ids::{IdError, checked_hash};
use shardwise::placement::fmix32;
use shardwise::topology::Address;
use shardwise::{Route, RouteWriter, Shard, Topology};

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
    writer: RouteWriter,
    /// For each shard, its primary and then its replicas as JSON. Under Sentinels there is only `null`.
    servers: Vec<Vec<String>>,
}

impl Routes {
    pub fn new(topology: Topology) -> Self {
        let servers_of = |shard: &Shard| {
            let endpoints = shard.endpoints();
            let json = |server: Option<&Address>| serde_json::to_string(&server).expect("an address is text");
            [endpoints.primary].into_iter().chain(endpoints.replicas.iter().map(Some)).map(json).collect()
        };
        let servers = topology.shards().iter().map(servers_of).collect();
        Self { fingerprint: topology.fingerprint(), writer: RouteWriter::new(&topology), servers, topology }
    }

    /// A moving id is a conflict, so that a caller who checks only the status does not go on to write.
    pub fn one(&self, id: &str, role: Option<Role>) -> Result<Reply, Failure> {
        let mut body = Vec::with_capacity(512);
        let route = self.write(&mut body, id, role).map_err(|error| Failure::new(Code::BadId, &error.to_string()))?;
        body.pop();
        if route.leaving.is_some() {
            body.extend_from_slice(
                br#","code":"moving","error":"the id is changing shard; its keys may be on either""#,
            );
        }
        Ok(Reply { status: if route.leaving.is_some() { 409 } else { 200 }, body: self.close(body) })
    }

    pub fn many(&self, ids: &[Id<'_>], role: Option<Role>) -> Result<Reply, Failure> {
        let mut body = Vec::with_capacity(64 + 200 * ids.len());
        body.extend_from_slice(br#"{"routes":["#);
        for (position, Id(id)) in ids.iter().enumerate() {
            let bad = |cause: &str| Failure::new(Code::BadId, &format!("ids[{position}]: {cause}"));
            if position > 0 {
                body.push(b',');
            }
            self.write(&mut body, id.as_deref().map_err(|cause| bad(cause))?, role)
                .map_err(|error| bad(&error.to_string()))?;
        }
        body.push(b']');
        Ok(Reply { status: 200, body: self.close(body) })
    }

    #[inline]
    fn write(&self, body: &mut Vec<u8>, id: &str, role: Option<Role>) -> Result<Route<'_>, IdError> {
        let route = self.topology.route_hash(checked_hash(id.as_bytes())?);
        self.writer.write(body, id, &route);
        if let (Some(role), None) = (role, route.leaving) {
            body.pop();
            body.extend_from_slice(br#","endpoint":"#);
            body.extend_from_slice(self.endpoint(&route, role).as_bytes());
            body.push(b'}');
        }
        Ok(route)
    }

    /// An id always reads from the same replica, so it never sees its data go back in time.
    fn endpoint(&self, route: &Route<'_>, role: Role) -> &str {
        let (primary, replicas) = self.servers[route.index].split_first().expect("a shard has a primary");
        match role {
            // The low bits of the mix, since its high bits pick the slot, and the hash's own remainder the shard.
            Role::Read if !replicas.is_empty() => &replicas[fmix32(route.hash) as usize % replicas.len()],
            _ => primary,
        }
    }

    fn close(&self, mut body: Vec<u8>) -> Vec<u8> {
        for part in [r#","fingerprint":""#, &self.fingerprint, r#""}"#] {
            body.extend_from_slice(part.as_bytes());
        }
        body
    }
}
