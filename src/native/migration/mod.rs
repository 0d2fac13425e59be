//! Carries out a moving topology while clients keep running. docs/migration.md says why this is safe.
//!
//! All state is in the placement records, and every step is safe to repeat, so a migration that stops for any reason is
//! finished by running it again.

mod check;
mod compatibility;
mod connections;
mod lane;
mod ledger;
mod orphans;
mod pinned;
mod replicas;
mod room;
mod sweep;

pub use check::{BIG_KEY_BYTES, Check, ServerReport};

use crate::Topology;
use crate::native::net::Deployment;
use crate::native::{Error, Phase, Result};
use ledger::Ledger;
use serde::Serialize;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use sweep::Sweep;

/// The operator's choices. The defaults stop at anything doubtful.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Options {
    /// Connections that touch no moving key, each by its name, user, host, or host and port.
    pub allowed_connections: Vec<String>,
    /// The most keys to move in a second.
    pub keys_per_second: Option<NonZeroU32>,
    /// The shard that takes the pinned keys of those being retired.
    pub pinned_to: Option<String>,
    /// A folder in which to save each shard's keys that sit where their id does not belong, before they are deleted.
    pub orphans_folder: Option<PathBuf>,
    /// Shards that have restarted without `appendfsync always`, and whose losses the operator accepts.
    pub accepted_restarts: Vec<String>,
    /// How long replicas get to catch up at the end.
    pub replica_wait: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            allowed_connections: Vec::new(),
            keys_per_second: None,
            pinned_to: None,
            orphans_folder: None,
            accepted_restarts: Vec::new(),
            replica_wait: Duration::from_secs(60),
        }
    }
}

/// A long step of a migration.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    /// Holding every key against the rules, before anything changes.
    Checking,
    /// Handing keys to their targets.
    Moving,
    /// Scanning every shard for a key that is still misplaced.
    Verifying,
}

/// What a running migration reports.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
#[allow(missing_docs, reason = "the variants explain their fields")]
pub enum Event {
    /// A step has scanned this many keys of about this many, and this run has moved this many in all.
    Progress { step: Step, scanned: u64, total: u64, moved: u64 },
    /// Every shard has reached this phase.
    Phase { phase: Phase },
    /// This many orphans were saved and deleted.
    Orphans { keys: u64 },
}

/// Told of each [`Event`].
pub type Listener<'a> = &'a (dyn Fn(Event) + Sync);

/// A moving topology, and the options to carry it out with.
pub struct Migration {
    deployment: Arc<Deployment>,
    options: Options,
}

impl Migration {
    /// Contacts no server yet.
    pub fn new(topology: Topology, options: Options) -> Result<Self> {
        if topology.previous().is_none() {
            let advice = "write one with `shardwise plan --to NEW --rebalance --out MOVING`";
            return Err(Error::Refused(format!("this is not a moving topology; {advice}")));
        }
        if let Some(name) = options.pinned_to.as_ref().filter(|&name| !topology.placement().names().contains(name)) {
            return Err(Error::Refused(format!("pinned keys cannot go to {name:?}, which is not a shard that stays")));
        }
        Ok(Self { deployment: Deployment::new(topology, None), options })
    }

    /// Looks for anything that would make the migration unsafe, and changes nothing.
    pub async fn check(&self, listener: Listener<'_>) -> Result<Check> {
        check::run(self, listener).await.map_err(Error::before_sending)
    }

    /// Takes the migration from wherever it is to its end, and gives the number of keys that this call moved.
    pub async fn run(&self, check: &Check, listener: Listener<'_>) -> Result<u64> {
        if let Some(problem) = check.problems.first() {
            return Err(Error::Refused(problem.clone()));
        }
        let run = async {
            let ledger = Ledger::open(&self.deployment, &self.options).await?;
            tokio::select! {
                moved = self.advance(&ledger, check, listener) => moved,
                lost = ledger.keep_watch() => Err(lost),
            }
        };
        run.await.map_err(Error::before_sending)
    }

    /// Lets clients of the old topology connect again. It fails once the migration is committed.
    pub async fn cancel(&self) -> Result<()> {
        Ledger::open(&self.deployment, &self.options).await?.cancel().await
    }

    /// Each turn reads the records and watches them, so it acts on what is still true, or not at all.
    async fn advance(&self, ledger: &Ledger, check: &Check, listener: Listener<'_>) -> Result<u64> {
        if let Some(folder) = &self.options.orphans_folder {
            listener(Event::Orphans { keys: orphans::save_and_delete(&self.deployment, folder).await? });
        }
        let sweep = Sweep::new(self, check, listener);
        let mut announced = None;
        loop {
            let records = ledger.watch().await?;
            let phase = records.least_phase();
            if announced >= Some(Phase::Fenced)
                && records.greatest_phase() < Phase::Committed
                && phase == Phase::Waiting
            {
                return Err(Error::Refused("someone has cancelled it".to_owned()));
            }
            if announced.replace(phase) != Some(phase) {
                listener(Event::Phase { phase });
            }
            if let Some(problem) = ledger.restart_problems(&records).into_iter().next() {
                return Err(Error::Refused(problem));
            }
            let pinned_to = self.options.pinned_to.as_deref().or(records.pinned_to());
            let next = match phase {
                Phase::Waiting => Phase::Fenced,
                Phase::Fenced => {
                    if let Some(problem) = connections::unaware(&self.deployment, &self.options, Duration::ZERO).await?
                    {
                        if records.greatest_phase() < Phase::Committed {
                            ledger.cancel().await?;
                        }
                        return Err(Error::Refused(problem));
                    }
                    Phase::Committed
                }
                Phase::Committed => Phase::Moving,
                Phase::Moving => {
                    sweep.run(pinned_to).await?;
                    replicas::wait(&self.deployment, self.options.replica_wait).await?;
                    ledger.require_same_primaries().await?;
                    Phase::Settled
                }
                Phase::Settled => return Ok(sweep.moved()),
            };
            ledger.advance(&records, next, pinned_to).await?;
        }
    }
}
