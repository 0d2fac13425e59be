//! The placement guard: no connection serves until its server's record agrees with the topology.

pub(crate) mod record;
pub(crate) mod store;
pub(crate) mod verdict;

use crate::Shard;
use crate::native::net::{Connection, Deadline, Deployment, concurrently, patience, try_concurrently};
use crate::native::{Error, Result};
use record::{KnownServer, Phase, Record, is_joining};
use std::sync::{Arc, Mutex};
use verdict::{Holding, Verdict};

/// How often a client looks at each server again, and so how long a change there can go unnoticed.
pub(crate) const CHECK_INTERVAL: std::time::Duration = std::time::Duration::from_millis(500);

/// Guards one server, and remembers the last record seen there.
pub(crate) struct Guard {
    pub deployment: Arc<Deployment>,
    shard: usize,
    /// The record's head, and what it meant.
    seen: Mutex<Option<(Vec<u8>, Phase)>>,
}

impl Guard {
    pub fn new(deployment: &Arc<Deployment>, shard: usize) -> Self {
        Self { deployment: deployment.clone(), shard, seen: Mutex::default() }
    }

    pub fn shard(&self) -> &Shard {
        self.deployment.shard(self.shard)
    }

    /// The phase when the record was last read.
    pub fn last_phase(&self) -> Option<Phase> {
        self.seen.lock().expect("no holder panics").as_ref().map(|(_, phase)| *phase)
    }

    /// The phase, given a head just read on this connection, or `None` if the record has gone.
    pub async fn phase(&self, connection: &Connection, head: &[u8]) -> Result<Option<Phase>> {
        let known =
            self.seen.lock().expect("no holder panics").as_ref().filter(|(seen, _)| seen == head).map(|seen| seen.1);
        match known {
            Some(phase) => Ok(Some(phase)),
            None => Ok(self.read(connection).await?.map(|(_, phase)| phase)),
        }
    }

    /// Reads the record and holds it against the topology.
    pub async fn read(&self, connection: &Connection) -> Result<Option<(Record, Phase)>> {
        let (Some(record), head) = store::read(connection).await? else { return Ok(None) };
        let phase = record.phase(&self.deployment, self.shard())?;
        self.remember(head, phase);
        Ok(Some((record, phase)))
    }

    /// Lets a primary serve, first giving it a record if it has none and may have one.
    pub async fn admit(&self, connection: &Connection) -> Result<Phase> {
        let verified = self.last_phase().is_some();
        if let Some((record, phase)) = self.read(connection).await? {
            let server = KnownServer::of(self.shard());
            if self.deployment.migration_id.is_none() && record.servers.get(self.shard().name()) != Some(&server) {
                announce_address(&self.deployment, self.shard()).await;
            }
            return Ok(phase);
        }
        let unmarked_phase = mark(&self.deployment, self.shard(), verified).await?;
        match (self.read(connection).await?, unmarked_phase) {
            (Some((_, phase)), _) => Ok(phase),
            (None, Some(phase)) => {
                self.remember(Vec::new(), phase);
                Ok(phase)
            }
            (None, None) => Err(Error::Placement(format!("{} has lost its placement record", connection.server))),
        }
    }

    fn remember(&self, head: Vec<u8>, phase: Phase) {
        *self.seen.lock().expect("no holder panics") = Some((head, phase));
    }
}

/// What every primary holds. A silent one costs half of its timeout, which leaves the caller the rest.
pub(crate) async fn survey(deployment: &Deployment) -> Vec<Result<Holding>> {
    concurrently(deployment.topology.all_shards().iter().map(|shard| async move {
        let look = async { store::read_holding(&deployment.connect_admin_to_primary(shard).await?, shard).await };
        let silent = || Err(Error::Unavailable(format!("shard {} did not answer in time", shard.name())));
        Deadline::after(patience(shard)).halved().limit(look).await.unwrap_or_else(silent)
    }))
    .await
}

/// Gives an unmarked primary its record. The result is the phase in which it may serve even without one, as it must for
/// a user who cannot write.
pub(crate) async fn mark(deployment: &Deployment, shard: &Shard, verified: bool) -> Result<Option<Phase>> {
    let is_moving = deployment.migration_id.is_some();
    let connection = deployment.connect_admin_to_primary(shard).await?;
    if is_moving {
        // What the peers say could be out of date by the time that it is written.
        store::watch(&connection).await?;
    }
    let holdings = survey(deployment).await;
    if matches!(holdings[shard.index()], Ok(Holding { record: Some(_), .. })) {
        return Ok(None);
    }
    let written = match verdict::judge_unmarked(deployment, shard, &holdings, verified)? {
        Verdict::Joining => return Ok(Some(Phase::Waiting)),
        Verdict::FirstUse => mark_all(deployment).await,
        Verdict::Restore(record) => {
            tracing::warn!(shard = shard.name(), "the placement record is missing, and is written again");
            match is_moving {
                true => store::replace(&connection, Some(&record)).await.map(drop),
                false => store::create(&connection, &record).await.map(drop),
            }
        }
    };
    match written {
        Ok(()) => Ok(is_joining(deployment, shard).then_some(Phase::Waiting)),
        Err(Error::Redis(_)) if !is_moving => Ok(Some(Phase::Settled)),
        Err(error) => Err(error.before_sending()),
    }
}

/// The first shard by name goes first, so that of two different topologies racing here one fails before it serves.
async fn mark_all(deployment: &Deployment) -> Result<()> {
    let topology = &deployment.topology;
    let placement = topology.previous().unwrap_or(topology.placement());
    let mark_one = |shard| async move {
        let connection = deployment.connect_admin_to_primary(shard).await?;
        if !store::create(&connection, &Record::new(deployment, shard.name(), placement)).await?
            && let (Some(earlier), _) = store::read(&connection).await?
        {
            earlier.phase(deployment, shard)?;
        }
        Ok(())
    };
    let mut shards: Vec<_> = topology.all_shards().iter().filter(|shard| !is_joining(deployment, shard)).collect();
    shards.sort_by_key(|shard| shard.name());
    mark_one(shards[0]).await?;
    try_concurrently(shards.into_iter().skip(1).map(mark_one)).await.map(drop)
}

/// Tells every primary that a shard, with its record intact, has a new address. Failing costs at worst an `adopt` later,
/// so it gets little time.
async fn announce_address(deployment: &Deployment, moved: &Shard) {
    let tell = |shard| async move {
        let connection = deployment.connect_admin_to_primary(shard).await?;
        store::watch(&connection).await?;
        while let (Some(mut record), _) = store::read(&connection).await? {
            record.phase(deployment, shard)?;
            record.servers.insert(moved.name().to_owned(), KnownServer::of(moved));
            if store::replace(&connection, Some(&record)).await? {
                break;
            }
            store::watch(&connection).await?;
        }
        Ok::<(), Error>(())
    };
    let everyone = concurrently(deployment.topology.shards().iter().map(tell));
    Deadline::after(patience(moved) / 8).limit(everyone).await;
}
