//! The keys of one id, wherever they lie.

use super::census::Standing;
use super::scan::{Scan, Size, sizes};
use super::snapshot::ClusterSnapshot;
use super::strays::{KEYS_AT_ONCE, Remover};
use crate::keys::KeyOwner;
use crate::native::Result;
use crate::native::guard::Listing;
use crate::native::guard::deployment::{Deployment, Unit};
use crate::native::keys::show_key;
use crate::native::net::{Connection, Network, concurrently, convert, try_concurrently};
use bytes::Bytes;
use serde::Serialize;
use std::collections::BTreeSet;

/// One of an id's keys.
#[derive(Debug, Clone, Serialize)]
pub struct IdKey {
    /// The key, safe to print. One that Java serialized is decoded, and marked `jdk:`.
    pub key: String,
    /// The key as it is stored.
    #[serde(skip)]
    pub stored: Bytes,
    /// The shard that holds it.
    pub shard: String,
    /// Whether that is not the id's shard, so that callers do not see it.
    pub misplaced: bool,
    /// Such as `hash`.
    #[serde(rename = "type")]
    pub kind: String,
    /// Its memory, if the server tells.
    pub bytes: Option<u64>,
    /// The time that it has left, if it expires.
    pub ttl_ms: Option<u64>,
}

/// What a scan of every primary found for one id. Erasing an id must also take the copies that a repair could send home.
pub struct IdKeys {
    deployment: Deployment,
    home: usize,
    primaries: Vec<Result<Connection>>,
    keys: Vec<IdKey>,
}

impl IdKeys {
    /// Goes by the servers' rules. Of the shards, only the id's own must be up.
    pub async fn find(topology: impl Into<Listing>, id: &str) -> Result<Self> {
        let (network, listing) = (Network::default(), topology.into());
        let snapshot = ClusterSnapshot::look_at_recorded(&network, &listing).await?;
        let (deployment, unit) = (snapshot.deployment.clone(), Unit::Id(crate::hash(id)));
        super::require_rules(&deployment)?;
        // A shard's own record is the first to tell of a cut-over to it.
        let has_taken =
            |&target: &usize| snapshot.primary(target).is_ok_and(|it| it.record.holdings().owner(unit) == target);
        let (owner, passage) = deployment.locate(unit);
        let home = passage.map(|passage| passage.to).filter(has_taken).unwrap_or(owner);
        let primaries = concurrently((0..snapshot.findings.len()).map(|shard| snapshot.connect(shard))).await;
        primaries[home].as_ref().map_err(Clone::clone)?;
        let is_searched =
            |shard: usize| shard == home || Standing::of(&deployment, Some(unit), shard) == Standing::Misplaced;
        let servers = primaries.iter().enumerate().filter(|(shard, _)| is_searched(*shard));
        let searches =
            servers.filter_map(|(shard, server)| Some(search(&deployment, shard, server.as_ref().ok()?, id)));
        let mut keys = try_concurrently(searches).await?.concat();
        keys.iter_mut().for_each(|key| key.misplaced = key.shard != deployment.name(home));
        keys.sort_by_key(|key| key.misplaced);
        Ok(Self { deployment, home, primaries, keys })
    }

    /// The name of the id's shard.
    pub fn shard(&self) -> &str {
        self.deployment.name(self.home)
    }

    /// Those on the id's shard come first.
    pub fn keys(&self) -> &[IdKey] {
        &self.keys
    }

    /// The id in a text that is itself a key, which is an easy thing to give in place of an id.
    pub fn id_in(&self, text: &str) -> Option<String> {
        match self.deployment.key_rules().owner(text.as_bytes()) {
            KeyOwner::Id { id, .. } if id != text => Some(id.into_owned()),
            _ => None,
        }
    }

    /// Why each shard that was not searched could not be.
    pub fn unsearched(&self) -> impl Iterator<Item = String> {
        self.primaries.iter().filter_map(|primary| Some(primary.as_ref().err()?.to_string()))
    }

    /// Fails if deleting the keys that were found might leave others.
    pub fn require_erasable(&self) -> Result<()> {
        super::require_no_migration(&self.deployment)?;
        self.primaries.iter().try_for_each(|primary| primary.as_ref().map(drop).map_err(Clone::clone))
    }

    /// Deletes the keys that were found, and gives how many were still there.
    pub async fn delete(&self) -> Result<u64> {
        self.require_erasable()?;
        let mut deleted = 0;
        for (shard, server) in self.primaries.iter().flatten().enumerate() {
            let keys = self.keys.iter().filter(|key| key.shard == self.deployment.name(shard));
            for keys in Vec::from_iter(keys.map(|key| key.stored.clone())).chunks(KEYS_AT_ONCE) {
                deleted += Remover::new(&self.deployment, shard, server, None).delete(keys).await?;
            }
        }
        Ok(deleted)
    }
}

async fn search(deployment: &Deployment, shard: usize, server: &Connection, wanted: &str) -> Result<Vec<IdKey>> {
    let is_wanted = |key: &&Bytes| matches!(deployment.key_rules().owner(key), KeyOwner::Id { id, .. } if id == wanted);
    let (mut scan, mut names) = (Scan::new(server), BTreeSet::new());
    while let Some(page) = scan.next_page().await? {
        // A slice would keep its whole page in memory.
        names.extend(page.iter().filter(is_wanted).map(|key| Bytes::copy_from_slice(key)));
    }
    let mut keys = Vec::new();
    for names in Vec::from_iter(names).chunks(KEYS_AT_ONCE) {
        let mut questions = redis::pipe();
        names.iter().for_each(|key| _ = questions.cmd("TYPE").arg(&key[..]).pttl(&key[..]));
        let (answers, sizes) =
            (server.replies(&questions).await?, sizes(server, names.iter().map(|key| &key[..])).await?);
        for ((key, answers), size) in names.iter().zip(answers.chunks(2)).zip(sizes) {
            let (kind, ttl): (String, i64) = (convert(answers[0].clone())?, convert(answers[1].clone())?);
            keys.extend((kind != "none").then(|| IdKey {
                key: show_key(key),
                stored: key.clone(),
                shard: deployment.name(shard).to_owned(),
                misplaced: false,
                kind,
                bytes: (size != Size::Unknown).then(|| size.bytes()),
                ttl_ms: ttl.try_into().ok(),
            }));
        }
    }
    Ok(keys)
}
