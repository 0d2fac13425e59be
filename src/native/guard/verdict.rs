//! What a primary with no record is, judged from what its peers hold. This does no I/O.

use super::record::{KnownServer, Phase, Record, is_joining};
use crate::Shard;
use crate::native::net::Deployment;
use crate::native::{Error, Result};

/// What one primary holds.
#[derive(Debug, Clone)]
pub(crate) struct Holding {
    pub record: Option<Record>,
    /// Not counting the record. `None` if the user may not ask.
    pub keys: Option<u64>,
    /// If it is empty: another database of its server that is recorded as this shard.
    pub other_database: Option<u32>,
}

pub(crate) enum Verdict {
    /// Nothing is stored anywhere, so any placement is right. Every shard gets its first record.
    FirstUse,
    /// It is the shard that it should be, and gets this record back.
    Restore(Box<Record>),
    /// A migration that has not begun brings it in.
    Joining,
}

impl Verdict {
    /// The phase that the shard is in once the verdict is carried out.
    pub fn phase(&self, deployment: &Deployment, shard: &Shard) -> Result<Phase> {
        match self {
            Self::Restore(record) => record.phase(deployment, shard),
            Self::FirstUse if deployment.migration_id.is_none() => Ok(Phase::Settled),
            Self::FirstUse | Self::Joining => Ok(Phase::Waiting),
        }
    }
}

/// `holdings` has an entry for every shard. `verified` says that the server is known to be the shard: this very
/// connection has seen its record, or the operator says so.
pub(crate) fn judge_unmarked(
    deployment: &Deployment,
    shard: &Shard,
    holdings: &[Result<Holding>],
    verified: bool,
) -> Result<Verdict> {
    let peers =
        || deployment.topology.all_shards().iter().zip(holdings).filter(|(peer, _)| peer.index() != shard.index());
    let mut marked = Vec::new();
    for (peer, holding) in peers() {
        match holding {
            Ok(Holding { record: Some(record), .. }) if record.is_retired() && is_joining(deployment, peer) => {}
            Ok(Holding { record: Some(record), .. }) => marked.push((record.phase(deployment, peer)?, record)),
            Err(damaged @ Error::Placement(_)) => return Err(damaged.clone()),
            _ => {}
        }
    }
    marked.sort_by_key(|(phase, _)| *phase);
    let (Some(&(least, behind)), Some(&(most, ahead))) = (marked.first(), marked.last()) else {
        return judge_without_records(deployment, shard, holdings, verified);
    };
    if least == Phase::Waiting && is_joining(deployment, shard) {
        return Ok(Verdict::Joining);
    }
    let server = KnownServer::of(shard);
    if !verified && !marked.iter().any(|(_, record)| record.servers.get(shard.name()) == Some(&server)) {
        let remedy = match most {
            Phase::Committed | Phase::Moving => format!("migrate --accept-restart {}", shard.name()),
            _ => "adopt".to_owned(),
        };
        return Err(Error::Placement(format!(
            "shard {} at {} has no placement record, and its peers know the shard at another address; if this server \
             really takes its place, run `shardwise {remedy}`",
            shard.name(),
            server.address
        )));
    }
    // No shard starts moving until all have committed. So one that has not proves that the lost record was not moving,
    // and if all have, moving is right whichever it was.
    let mut record = if most >= Phase::Moving { ahead } else { behind }.for_shard(shard);
    if let Some(migration) = record.migration.as_mut().filter(|migration| migration.phase == Phase::Committed) {
        if marked.len() < peers().count() {
            let name = shard.name();
            return Err(Error::Placement(format!(
                "shard {name} lost its placement record in a migration, and rebuilding it needs every peer"
            )));
        }
        migration.phase = Phase::Moving;
    }
    // Whatever took the record may have taken keys, so a restart of this server no longer proves harmless.
    if let Some(run) = record.migration.as_mut().and_then(|migration| migration.runs.get_mut(shard.name())) {
        run.durable = false;
    }
    Ok(Verdict::Restore(Box::new(record)))
}

fn judge_without_records(
    deployment: &Deployment,
    shard: &Shard,
    holdings: &[Result<Holding>],
    verified: bool,
) -> Result<Verdict> {
    let topology = &deployment.topology;
    if verified && topology.previous().is_none() {
        return Ok(Verdict::Restore(Box::new(Record::new(deployment, shard.name(), topology.placement()))));
    }
    for (peer, holding) in topology.all_shards().iter().zip(holdings) {
        if let Ok(Holding { other_database: Some(database), .. }) = holding {
            return Err(Error::Placement(format!(
                "shard {} is empty in database {}, and its server records a shard of that name in database {database}; correct \
                 \"database\", or run `shardwise adopt` if this is another deployment",
                peer.name(),
                peer.settings().database
            )));
        }
        if let Ok(Holding { keys: keys @ (None | Some(1..)), .. }) = holding {
            let data = if keys.is_some() { "holds data" } else { "may hold data" };
            let which = if topology.previous().is_some() { " with the topology that the data follows" } else { "" };
            return Err(Error::Placement(format!(
                "shard {} {data}, and no placement record says how it was placed; run `shardwise adopt` once{which}",
                peer.name()
            )));
        }
    }
    match holdings.iter().find_map(|holding| holding.as_ref().err()) {
        // The silent shard could be the whole of an older, smaller topology.
        Some(error) => Err(Error::Unavailable(format!(
            "no shard has a placement record yet, and the first use must see that all of them are empty: {error}"
        ))),
        None => Ok(Verdict::FirstUse),
    }
}
