//! The migration's state: the placement records of all its shards, read and advanced together.

use super::Options;
use crate::Shard;
use crate::native::admin::connect_to_primaries;
use crate::native::guard::record::{Record, Run, Underway, is_joining};
use crate::native::guard::verdict::{Verdict, judge_unmarked};
use crate::native::guard::{self, store};
use crate::native::net::{Connection, Deployment, FAILOVER_INTERVAL, concurrently, try_concurrently};
use crate::native::{Error, Phase, Result};
use crate::topology::Address;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

/// Its connections are never made again, so while it works no primary has restarted.
pub(super) struct Ledger {
    deployment: Arc<Deployment>,
    accepted_restarts: Vec<String>,
    /// Where the primaries were when the connections were made.
    addresses: Vec<Address>,
    pub primaries: Vec<Connection>,
    pub runs: Vec<Run>,
}

/// Each shard's record and phase. Only a shard that has yet to join, or a first use, has no record.
pub(super) struct Records(Vec<(Option<Record>, Phase)>);

impl Records {
    pub fn least_phase(&self) -> Phase {
        self.0.iter().map(|(_, phase)| *phase).min().expect("a topology has shards")
    }

    pub fn greatest_phase(&self) -> Phase {
        self.0.iter().map(|(_, phase)| *phase).max().expect("a topology has shards")
    }

    pub fn pinned_to(&self) -> Option<&str> {
        self.commitment()?.pinned_to.as_deref()
    }

    /// The primaries' processes when the migration was committed. One is durable only if every record still says so.
    fn runs(&self) -> BTreeMap<String, Run> {
        let mut runs = BTreeMap::new();
        for (shard, run) in self.commitments().flat_map(|commitment| &commitment.runs) {
            runs.entry(shard.clone()).or_insert_with(|| run.clone()).durable &= run.durable;
        }
        runs
    }

    fn commitment(&self) -> Option<&Underway> {
        self.commitments().next()
    }

    fn commitments(&self) -> impl Iterator<Item = &Underway> {
        self.0
            .iter()
            .filter_map(|(record, phase)| record.as_ref()?.migration.as_ref().filter(|_| *phase >= Phase::Committed))
    }
}

impl Ledger {
    pub async fn open(deployment: &Arc<Deployment>, options: &Options) -> Result<Self> {
        let addresses = primary_addresses(deployment).await.into_iter().collect::<Result<_>>()?;
        let primaries = connect_to_primaries(deployment).await?;
        let runs = try_concurrently(primaries.iter().map(current_run)).await?;
        Ok(Self {
            deployment: deployment.clone(),
            accepted_restarts: options.accepted_restarts.clone(),
            addresses,
            primaries,
            runs,
        })
    }

    /// The records, with any that is missing as its peers would restore it. This writes nothing.
    pub async fn read(&self) -> Result<Records> {
        Ok(self.read_noting_lost().await?.0)
    }

    /// Restores any lost record, then reads them all and watches them for [`advance`](Self::advance).
    pub async fn watch(&self) -> Result<Records> {
        const RESTORE_ROUNDS: usize = 5;
        for _ in 0..RESTORE_ROUNDS {
            try_concurrently(self.primaries.iter().map(store::watch)).await?;
            let (records, lost) = self.read_noting_lost().await?;
            if lost.is_empty() {
                return Ok(records);
            }
            for index in lost {
                guard::mark(
                    &self.deployment,
                    self.deployment.shard(index),
                    self.is_accepted(self.deployment.shard(index)),
                )
                .await?;
            }
        }
        Err(Error::Placement(
            "a placement record is lost as fast as it is written; is a server evicting keys?".to_owned(),
        ))
    }

    async fn read_noting_lost(&self) -> Result<(Records, Vec<usize>)> {
        let servers = self.primaries.iter().zip(self.deployment.topology.all_shards());
        let holdings = concurrently(servers.map(|(primary, shard)| store::read_holding(primary, shard))).await;
        let (mut records, mut lost) = (Vec::new(), Vec::new());
        for (shard, holding) in self.deployment.topology.all_shards().iter().zip(&holdings) {
            if let Some(record) = holding.clone()?.record {
                let phase = record.phase(&self.deployment, shard)?;
                records.push((Some(record), phase));
                continue;
            }
            let verdict = judge_unmarked(&self.deployment, shard, &holdings, self.is_accepted(shard))?;
            let phase = verdict.phase(&self.deployment, shard)?;
            if !matches!(verdict, Verdict::Joining) {
                lost.push(shard.index());
            }
            records.push((if let Verdict::Restore(record) = verdict { Some(*record) } else { None }, phase));
        }
        Ok((Records(records), lost))
    }

    /// Brings the shards that are behind up to a phase. It stops at a record that has changed since it was watched.
    pub async fn advance(&self, records: &Records, next: Phase, pinned_to: Option<&str>) -> Result<()> {
        let (deployment, topology) = (&self.deployment, &self.deployment.topology);
        let (Some(id), Some(previous)) = (&deployment.migration_id, topology.previous()) else {
            unreachable!("the topology is moving")
        };
        let runs: BTreeMap<_, _> = match records.commitment() {
            Some(_) => records.runs(),
            None => topology.all_shards().iter().map(|shard| shard.name().to_owned()).zip(self.runs.clone()).collect(),
        };
        let migration = Underway { id: id.clone(), phase: next, runs, pinned_to: pinned_to.map(str::to_owned) };
        for index in self.write_order().filter(|&index| records.0[index].1 < next) {
            let name = deployment.shard(index).name();
            let record = if next == Phase::Settled {
                Record { arrived_by: Some(id.clone()), ..Record::new(deployment, name, topology.placement()) }
            } else {
                let arrived_by = records.0[index].0.as_ref().and_then(|record| record.arrived_by.clone());
                Record { arrived_by, migration: Some(migration.clone()), ..Record::new(deployment, name, previous) }
            };
            if !self.replace(index, Some(&record)).await? {
                break;
            }
        }
        Ok(())
    }

    pub async fn cancel(&self) -> Result<()> {
        'again: loop {
            let records = self.watch().await?;
            if records.greatest_phase() >= Phase::Committed {
                let advice = "finish it with `shardwise migrate`; the way back is then another migration";
                return Err(Error::Refused(format!("the migration is committed, and cannot be cancelled; {advice}")));
            }
            for index in self.write_order().filter(|&index| records.0[index].1 == Phase::Fenced) {
                let record =
                    records.0[index].0.clone().filter(|_| !is_joining(&self.deployment, self.deployment.shard(index)));
                if !self.replace(index, record.map(|record| Record { migration: None, ..record }).as_ref()).await? {
                    continue 'again;
                }
            }
            return Ok(());
        }
    }

    async fn replace(&self, index: usize, record: Option<&Record>) -> Result<bool> {
        let primary = &self.primaries[index];
        store::replace(primary, record).await.map_err(|error| match error {
            Error::Redis(error) => {
                Error::Unavailable(format!("cannot write the placement record on {}: {error}", primary.server))
            }
            other => other,
        })
    }

    fn is_accepted(&self, shard: &Shard) -> bool {
        self.accepted_restarts.iter().any(|name| name == shard.name())
    }

    /// The same for every migrator, so the first record decides a race between committing and cancelling.
    fn write_order(&self) -> impl Iterator<Item = usize> + use<> {
        let mut order: Vec<usize> = (0..self.primaries.len()).collect();
        order.sort_by_key(|&index| self.deployment.shard(index).name());
        order.into_iter()
    }

    /// Primaries that may have lost writes since the migration was committed.
    pub fn restart_problems(&self, records: &Records) -> Vec<String> {
        let runs = records.runs();
        let problem = |(shard, now): (&Shard, &Run)| {
            let (name, then) = (shard.name(), runs.get(shard.name())?);
            let kept_every_write =
                then.run_id == now.run_id || then.durable && now.durable && then.address == now.address;
            (!kept_every_write && !self.is_accepted(shard)).then(|| {
                format!(
                    "shard {name} has restarted without `appendfsync always`, or has failed over, so it may have lost moved keys \
                     or brought deleted ones back; check its data, then go on with --accept-restart {name}"
                )
            })
        };
        self.deployment.topology.all_shards().iter().zip(&self.runs).filter_map(problem).collect()
    }

    /// Ends when a primary is lost or deposed. Until then it keeps the connections from idling out, and the records from
    /// being evicted.
    pub async fn keep_watch(&self) -> Error {
        loop {
            tokio::time::sleep(FAILOVER_INTERVAL).await;
            if let Err(error) = self.require_same_primaries().await {
                return error;
            }
        }
    }

    /// Keys handed to a deposed primary are lost, so a failover must stop the move at once.
    pub async fn require_same_primaries(&self) -> Result<()> {
        let named_now = primary_addresses(&self.deployment).await;
        let looks = self.primaries.iter().zip(&self.addresses).zip(named_now).map(
            |((primary, address), named_now)| async move {
                primary.query::<redis::Value>(&store::head_command()).await?;
                if primary.info("replication").await?.is_replica() || named_now.is_ok_and(|named| named != *address) {
                    return Err(Error::Unavailable(format!("{} is no longer the primary", primary.server)));
                }
                Ok(())
            },
        );
        try_concurrently(looks).await.map(drop)
    }
}

async fn primary_addresses(deployment: &Deployment) -> Vec<Result<Address>> {
    concurrently(deployment.topology.all_shards().iter().map(|shard| deployment.primary_address(shard))).await
}

async fn current_run(primary: &Connection) -> Result<Run> {
    let run_id = primary.info("server").await?.text("run_id");
    let own_end: String = primary.query(redis::cmd("CLIENT").arg("INFO")).await.unwrap_or_default();
    let address = super::connections::field(&own_end, "laddr").to_owned();
    // Hosted servers often hide their settings, and then promise nothing.
    let settings: HashMap<String, String> =
        primary.query(redis::cmd("CONFIG").arg("GET").arg("*append*")).await.unwrap_or_default();
    let is = |name: &str, value: &str| settings.get(name).is_some_and(|given| given == value);
    Ok(Run {
        run_id,
        address,
        durable: is("appendonly", "yes") && is("appendfsync", "always") && is("no-appendfsync-on-rewrite", "no"),
    })
}
