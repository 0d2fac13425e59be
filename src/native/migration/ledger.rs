//! The migration's state: the placement records of all its shards, read and advanced together.

use super::Options;
use crate::native::admin::connect_to_primaries;
use crate::native::guard::record::{Migration, Record, Run, is_joining};
use crate::native::guard::verdict::{Verdict, judge_unmarked};
use crate::native::guard::{self, CHECK_INTERVAL, store};
use crate::native::net::{Connection, Deployment, concurrently};
use crate::native::{Error, Phase, Result};
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

/// Its connections are never made again, so while it works no primary has restarted.
pub(super) struct Ledger {
    deployment: Arc<Deployment>,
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

    fn commitment(&self) -> Option<&Migration> {
        self.0
            .iter()
            .find_map(|(record, phase)| record.as_ref()?.migration.as_ref().filter(|_| *phase >= Phase::Committed))
    }
}

impl Ledger {
    pub async fn open(deployment: &Arc<Deployment>) -> Result<Self> {
        let primaries = connect_to_primaries(deployment).await?;
        let runs = concurrently(primaries.iter().map(current_run)).await.into_iter().collect::<Result<_>>()?;
        Ok(Self { deployment: deployment.clone(), primaries, runs })
    }

    /// The records, with any that is missing as its peers would restore it. This writes nothing.
    pub async fn read(&self) -> Result<Records> {
        Ok(self.read_noting_lost().await?.0)
    }

    /// Restores any lost record, then reads them all and watches them for [`advance`](Self::advance).
    pub async fn watch(&self) -> Result<Records> {
        const RESTORE_ROUNDS: usize = 5;
        for _ in 0..RESTORE_ROUNDS {
            concurrently(self.primaries.iter().map(store::watch)).await.into_iter().collect::<Result<()>>()?;
            let (records, lost) = self.read_noting_lost().await?;
            if lost.is_empty() {
                return Ok(records);
            }
            for index in lost {
                guard::mark(&self.deployment, self.deployment.shard(index), false).await?;
            }
        }
        Err(Error::Placement(
            "a placement record is lost as fast as it is written; is a server evicting keys?".to_owned(),
        ))
    }

    async fn read_noting_lost(&self) -> Result<(Records, Vec<usize>)> {
        let holdings = concurrently(self.primaries.iter().map(store::read_holding)).await;
        let (mut records, mut lost) = (Vec::new(), Vec::new());
        for (shard, holding) in self.deployment.topology.all_shards().iter().zip(&holdings) {
            if let Some(record) = holding.clone()?.record {
                let phase = record.phase(&self.deployment, shard)?;
                records.push((Some(record), phase));
                continue;
            }
            let verdict = judge_unmarked(&self.deployment, shard, &holdings, false)?;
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
            Some(commitment) => commitment.runs.clone(),
            None => topology.all_shards().iter().map(|shard| shard.name().to_owned()).zip(self.runs.clone()).collect(),
        };
        let migration = Migration { id: id.clone(), phase: next, runs, pinned_to: pinned_to.map(str::to_owned) };
        for index in self.write_order().filter(|&index| records.0[index].1 < next) {
            let name = deployment.shard(index).name();
            let record = if next == Phase::Settled {
                Record { arrived_by: Some(id.clone()), ..Record::new(deployment, name, topology.placement()) }
            } else {
                let arrived_by = records.0[index].0.as_ref().and_then(|record| record.arrived_by.clone());
                Record { arrived_by, migration: Some(migration.clone()), ..Record::new(deployment, name, previous) }
            };
            if !store::replace(&self.primaries[index], Some(&record)).await? {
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
                if !store::replace(
                    &self.primaries[index],
                    record.map(|record| Record { migration: None, ..record }).as_ref(),
                )
                .await?
                {
                    continue 'again;
                }
            }
            return Ok(());
        }
    }

    /// The same for every migrator, so the first record decides a race between committing and cancelling.
    fn write_order(&self) -> impl Iterator<Item = usize> + use<> {
        let mut order: Vec<usize> = (0..self.primaries.len()).collect();
        order.sort_by_key(|&index| self.deployment.shard(index).name());
        order.into_iter()
    }

    /// Primaries that may have lost writes since the migration was committed.
    pub fn restart_problems(&self, records: &Records, options: &Options) -> Vec<String> {
        let Some(commitment) = records.commitment() else { return Vec::new() };
        let problem = |(shard, now): (&crate::Shard, &Run)| {
            let (name, then) = (shard.name(), commitment.runs.get(shard.name())?);
            let is_safe = then.run_id == now.run_id
                || then.durable && now.durable
                || options.accepted_restarts.iter().any(|accepted| accepted == name);
            (!is_safe).then(|| {
                format!(
                    "shard {name} has restarted or failed over during the migration without `appendfsync always`, so it may have \
                     lost moved keys or brought deleted ones back; check its data, then go on with --accept-restart {name}"
                )
            })
        };
        self.deployment.topology.all_shards().iter().zip(&self.runs).filter_map(problem).collect()
    }

    /// Keeps the connections from idling out and the records from being evicted, and ends when a primary is lost.
    pub async fn keep_alive(&self) -> Error {
        let head = &store::head_command();
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            let beats = concurrently(self.primaries.iter().map(|primary| primary.query::<redis::Value>(head))).await;
            if let Some(error) = beats.into_iter().find_map(Result::err) {
                return error;
            }
        }
    }
}

async fn current_run(primary: &Connection) -> Result<Run> {
    let run_id = primary.info("server").await?.text("run_id");
    // Hosted servers often hide their settings, and then promise nothing.
    let settings: HashMap<String, String> =
        primary.query(redis::cmd("CONFIG").arg("GET").arg("*append*")).await.unwrap_or_default();
    let is = |name: &str, value: &str| settings.get(name).is_some_and(|given| given == value);
    Ok(Run {
        run_id,
        durable: is("appendonly", "yes") && is("appendfsync", "always") && is("no-appendfsync-on-rewrite", "no"),
    })
}
