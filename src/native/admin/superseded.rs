//! Servers that the records name and the topology being adopted no longer does.
//!
//! A client with the old file would go on using such a server, so its record must come to refuse that file too.

use crate::Topology;
use crate::native::guard::record::{KnownServer, Record};
use crate::native::guard::store;
use crate::native::net::{Connection, Deployment, concurrently};
use crate::native::{Error, Result};
use crate::topology::{SettingsEntry, ShardEntry, TopologyFile};
use std::collections::BTreeMap;

pub(super) struct Superseded {
    pub shard: String,
    pub address: String,
    /// Its keys, and a connection, or why it could not be looked at.
    pub found: Result<(u64, Connection)>,
}

/// `records` are those of the topology's own shards. One that holds a shard's record vouches for that shard.
pub(super) async fn find(topology: &Topology, records: &[Option<Record>]) -> Vec<Superseded> {
    let shards = topology.shards();
    let is_current = |name: &str, server: &KnownServer| {
        records.iter().flatten().any(|record| record.shard == name)
            || shards
                .iter()
                .any(|shard| KnownServer::of(shard) == *server && (shard.name() == name || !server.is_sentinel()))
    };
    let mut servers = BTreeMap::new();
    for record in records.iter().flatten() {
        servers.extend(record.placement.names().iter().filter_map(|name| record.servers.get_key_value(name)));
    }
    servers.retain(|name, server| !is_current(name, server));
    let visits = servers.into_iter().map(|(name, server)| async move {
        let found = visit(topology.file(), name, server).await.transpose()?;
        Some(Superseded { shard: name.clone(), address: server.address.clone(), found })
    });
    concurrently(visits).await.into_iter().flatten().collect()
}

/// `None` if the server is no longer that shard's primary.
async fn visit(file: &TopologyFile, name: &str, server: &KnownServer) -> Result<Option<(u64, Connection)>> {
    let mut retiring = file.previous.iter().flat_map(|previous| &previous.shards);
    let entry = match (file.shards.iter().find(|shard| shard.name == name), retiring.find(|shard| shard.name == name)) {
        (None, Some(retiring)) => ShardEntry { slots: None, ..retiring.clone() },
        (listed, _) => {
            let settings = SettingsEntry {
                database: Some(server.database),
                ..listed.map(|shard| shard.settings.clone()).unwrap_or_default()
            };
            ShardEntry {
                name: name.to_owned(),
                primary: Some(server.address.as_str().into()),
                settings,
                ..Default::default()
            }
        }
    };
    let alone = TopologyFile { defaults: file.defaults.clone(), shards: vec![entry], ..Default::default() };
    let alone =
        alone.try_into().map_err(|_| Error::Config("the topology no longer says how to reach it".to_owned()))?;
    let alone = Deployment::new(alone, None);
    let connection = alone.connect_admin_to_primary(alone.shard(0)).await?;
    let holding = store::read_holding(&connection, alone.shard(0)).await?;
    let is_that_shard = holding.record.is_some_and(|record| record.shard == name)
        && !connection.info("replication").await?.is_replica();
    Ok(is_that_shard.then(|| (holding.keys.unwrap_or(0), connection)))
}

impl Superseded {
    /// Its keys stay as they are.
    pub async fn retire(&self, deployment: &Deployment) -> Result<()> {
        let Ok((_, connection)) = &self.found else { return Ok(()) };
        let record = Record::new(deployment, &format!("{} (retired)", self.shard), deployment.topology.placement());
        connection.query(&redis::Cmd::set(crate::native::RECORD_KEY, record.encode())).await
    }
}
