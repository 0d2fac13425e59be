//! Makes the servers match a topology file while callers keep running. docs/migration.md says why this is safe.
//!
//! A source stays in charge of its ids while they are copied, gives them up in one short hold, and keeps its copy until
//! the target is as safe as it was. All state is in the placement records, so a migration that stops for any reason is
//! finished by running it again.

mod attempt;
mod check;
mod compatibility;
mod courier;
mod cutover;
mod fading;

mod followers;
mod hold;
mod intent;
mod outflow;
mod packing;
mod pause;
mod pieces;
mod problems;
mod progress;
mod server;
mod spool;
mod stages;
mod switch;
mod switch_plan;
mod tracker;
mod trim;

pub use check::{BIG_KEY_BYTES, Check, ServerReport};

use crate::native::admin::census::{self, Method, Sizing};
use crate::native::admin::snapshot::ClusterSnapshot;
use crate::native::admin::{strays, writer};
use crate::native::guard::deployment::Deployment;
use crate::native::guard::layout::{Layout, Rules, random_id};
use crate::native::guard::{self, CHECK_INTERVAL, Listing, transition};
use crate::native::net::Network;
use crate::native::{Error, Phase, Result};
use crate::topology::TopologyFile;
use attempt::{Attempt, Run};
use intent::Intent;
use progress::Progress;
use serde::Serialize;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// After a lost server, attempts are made this often.
const RETRY_INTERVAL: Duration = Duration::from_millis(250);
/// Clients have read a new record within this time.
const FOLLOWING_TIME: Duration = CHECK_INTERVAL.saturating_add(Duration::from_millis(100));
/// A copy that is voided this often is not going to finish.
const MAX_VOIDED_COPIES: u32 = 20;

/// The operator's choices. The defaults stop at anything doubtful.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Options {
    /// Keep the `modulo` placement, for callers that route by themselves, and move as much as that takes.
    pub modulo: bool,
    /// Keep the copy in step until programs that reach Redis by themselves have gone, and cut over then.
    pub wait: bool,
    /// The operator's word that every caller is down, for servers that do not allow `CLIENT`.
    pub stopped: bool,
    /// Connections that touch no moving key, each by its name, user, host, or host and port.
    pub allowed_connections: Vec<String>,
    /// The most keys to copy in a second.
    pub keys_per_second: Option<NonZeroU32>,
    /// The shard that takes the pinned keys of those being retired.
    pub pinned_to: Option<String>,
    /// A folder in which to save each shard's keys that sit where their id does not belong, before they are deleted.
    pub orphans_folder: Option<PathBuf>,
    /// Shards that have restarted empty, and whose loss the operator accepts.
    pub accepted_restarts: Vec<String>,
    /// How long replicas get to catch up, and a lost server to return.
    pub replica_wait: Duration,
    /// A shard whose Sentinels are to promote a replica, while its commands wait.
    pub failover: Option<String>,
    /// Have the check read every key, where a sample would do.
    pub checks_every_key: bool,
    /// Take a cache's file at its word even if it has no epoch, as `adopt` does.
    pub adopts_cache: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            modulo: false,
            wait: false,
            stopped: false,
            allowed_connections: Vec::new(),
            keys_per_second: None,
            pinned_to: None,
            orphans_folder: None,
            accepted_restarts: Vec::new(),
            replica_wait: Duration::from_secs(60),
            failover: None,
            checks_every_key: false,
            adopts_cache: false,
        }
    }
}

/// A long step of a migration.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    /// Holding keys against the rules, before anything changes.
    Checking,
    /// Copying keys to their targets.
    Moving,
    /// Deleting copies from shards that do not own them.
    Trimming,
}

/// What a running migration reports.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
#[allow(missing_docs, reason = "the variants explain their fields")]
#[non_exhaustive]
pub enum Event {
    /// A step has scanned this many keys of about this many, and this run has moved this many in all.
    Progress { step: Step, scanned: u64, total: u64, moved: u64 },
    /// The migration has reached this phase.
    Phase { phase: Phase },
    /// This many orphans were saved and deleted.
    Orphans { keys: u64 },
    /// The copy is in step, and the cut-over waits for these connections to go.
    Waiting { callers: Vec<String> },
    /// This key is about to be copied under a hold of its own slot, since it keeps changing.
    BigKey { key: String, shard: String, bytes: u64 },
    /// This many keys were written on a source after their cut-over, so they stay there as strays.
    Kept { shard: String, keys: u64 },
    /// Something was lost, and what is not yet final is done again.
    Retrying { cause: String },
}

/// Told of each [`Event`].
pub type Listener<'a> = &'a (dyn Fn(Event) + Sync);

/// A topology file, and the options to make the servers match it with.
pub struct Migration {
    network: Network,
    listing: Listing,
    options: Options,
}

impl Migration {
    /// Contacts no server yet. The topology may be an edited file, or a moving one from `shardwise plan`.
    pub fn new(topology: impl Into<Listing>, options: Options) -> Result<Self> {
        let (network, listing) = (Network::default(), topology.into());
        network.check_settings(listing.listed().all_shards())?;
        Ok(Self { network, listing, options })
    }

    /// Works out what the file asks for, looks for anything that would make that unsafe, and changes nothing.
    pub async fn check(&self, listener: Listener<'_>) -> Result<Check> {
        check::run(self, listener).await.map_err(Error::before_sending)
    }

    /// Takes the migration from wherever it is to its end, and gives the number of keys that this call moved.
    ///
    /// If it is refused before anything has been cut over, it leaves the servers as it found them.
    pub async fn run(&self, check: &Check, listener: Listener<'_>) -> Result<u64> {
        let require_passed =
            |check: &Check| check.problems.first().map_or(Ok(()), |problem| Err(Error::Refused(problem.clone())));
        require_passed(check)?;
        let has_switched = Box::pin(self.switch_primaries(check)).await.map_err(Error::before_sending)?;
        // Keys that new rules would hide may have been written while the operator read the plan.
        if has_switched && check.moved_fraction > 0.0 || check.changes_rules {
            let rest = Self {
                network: Network::default(),
                listing: self.listing.clone(),
                options: Options { failover: None, ..self.options.clone() },
            };
            require_passed(&rest.check(listener).await?)?;
        }
        if let Some(folder) = &self.options.orphans_folder {
            listener(Event::Orphans { keys: self.remove_orphans(folder).await? });
        }
        let run = self.new_run(listener);
        let outcome = self.repeat(&run, Some(check)).await;
        if matches!(outcome, Err(Error::Refused(_)))
            && run.has_begun_it.load(Relaxed)
            && !run.has_cut_over.load(Relaxed)
        {
            // Should this fail too, running the migration again goes on from there.
            _ = self.attempt(&run, None).await;
        }
        outcome?;
        if check.changes_rules {
            self.require_all_in_view().await?;
        }
        Ok(run.progress.moved())
    }

    /// Finds keys of a new shape that callers wrote between the check and their learning of the new rules.
    async fn require_all_in_view(&self) -> Result<()> {
        let snapshot = self.reconcile(None).await?;
        if snapshot.deployment.rules.disposable {
            return Ok(());
        }
        tokio::time::sleep(FOLLOWING_TIME).await;
        let (deployment, primaries) = (&snapshot.deployment, snapshot.connect_all().await?);
        let method =
            Method { deployment, sizing: Sizing::None, has_begun: true, earlier_rules: None, limit: &|_| u64::MAX };
        let census = census::take(&method, &Vec::from_iter(primaries.iter().map(Some)), &|_, _| ()).await?;
        let cause = "were written under the old rules just as the new ones took effect; run `shardwise repair` to send them home";
        census::list_shapes(cause, &census.misplaced).map_or(Ok(()), |problem| Err(Error::Refused(problem)))
    }

    /// Undoes a migration that has not finished. Ids that have moved go back in the same way, with callers running.
    pub async fn cancel(&self) -> Result<()> {
        self.repeat(&self.new_run(&|_| ()), None).await
    }

    /// The topology that the servers follow now, with this file's logins and settings.
    pub async fn live_file(&self) -> Result<TopologyFile> {
        let snapshot = ClusterSnapshot::look(&self.network, &self.listing).await?;
        Ok(snapshot.file(&snapshot.deployment))
    }

    fn new_run<'a>(&self, listener: Listener<'a>) -> Run<'a> {
        let progress = Progress::new(listener, self.options.keys_per_second);
        let [has_taken_charge, has_begun_it, has_cut_over] = Default::default();
        Run { id: random_id(), progress, listener, has_taken_charge, has_begun_it, has_cut_over, known: None.into() }
    }

    /// Makes attempts until one succeeds, is refused, or the servers have been away for too long.
    async fn repeat<'a>(&'a self, run: &'a Run<'a>, check: Option<&Check>) -> Result<()> {
        let (mut voided, mut failing_since, mut reported) = (0, None, String::new());
        loop {
            let started = Instant::now();
            let error = match Box::pin(self.attempt(run, check)).await.map_err(Error::before_sending) {
                Err(error) if is_passing(&error) => error,
                outcome => return outcome,
            };
            // An attempt that got some way shows that the servers were back.
            if started.elapsed() > 8 * RETRY_INTERVAL && run.progress.moved() > 0 && !self.options.wait {
                (voided, failing_since) = (voided + 1, None);
            }
            let has_waited_enough = failing_since.get_or_insert_with(Instant::now).elapsed()
                > self.options.replica_wait
                && !self.options.wait;
            if has_waited_enough
                || voided == MAX_VOIDED_COPIES
                || !run.has_taken_charge.load(Relaxed) && check.is_none()
            {
                return Err(error);
            } else if error.to_string() != reported {
                reported = error.to_string();
                (run.listener)(Event::Retrying { cause: reported.clone() });
            }
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
    }

    /// With no check, it cancels.
    async fn attempt<'a>(&'a self, run: &'a Run<'a>, check: Option<&Check>) -> Result<()> {
        let known = run.known.lock().clone();
        let snapshot = self.reconcile(known.clone()).await?;
        let Some(check) = check else {
            if snapshot.deployment.is_unrecorded() && snapshot.deployment.migration.is_none() {
                return Ok(());
            }
            let attempt = Attempt::open(&snapshot, &snapshot.deployment, &self.options, run, true).await?;
            return attempt.guard(attempt.cancel()).await.map(drop);
        };
        let intent = Intent::of(&snapshot, &self.options)?;
        let was_cancelled = known.is_some_and(|known| known.migration.is_some())
            && intent.moves
            && snapshot.deployment.migration.is_none();
        if was_cancelled || !intent.goal.is_equivalent(&check.to) || !intent.replaced.is_empty() {
            return Err(Error::Refused(
                "the servers have been changed since the check; run `shardwise migrate` again".to_owned(),
            ));
        }
        let begun = intent.begun(&snapshot.deployment, &self.listing, &self.options);
        let attempt = Attempt::open(&snapshot, &begun, &self.options, run, false).await?;
        attempt.guard(attempt.migrate(&intent, begun)).await.map(drop)
    }

    /// Mends the records as a client would, but never founds a deployment.
    async fn reconcile(&self, known: Option<Deployment>) -> Result<ClusterSnapshot<'_>> {
        let known = match known {
            Some(known) => known,
            None => ClusterSnapshot::look_at_recorded(&self.network, &self.listing).await?.deployment,
        };
        ClusterSnapshot::reconcile(&self.network, &self.listing, Some(&known)).await
    }

    /// Returns whether there were any to switch.
    async fn switch_primaries(&self, check: &Check) -> Result<bool> {
        let mut options = self.options.clone();
        for switched in 0.. {
            let snapshot = ClusterSnapshot::look_at_recorded(&self.network, &self.listing).await?;
            let intent = Intent::of(&snapshot, &options)?;
            for deposed in &snapshot.deposed {
                guard::fence(&self.network, deposed).await?;
            }
            let Some(switch) = switch_plan::plan_all(&snapshot, &options).await.into_iter().next() else {
                return followers::finish_switches(&snapshot).await.map(|()| switched > 0);
            };
            let (switch, planned_on) = (switch?, snapshot.deployment);
            if switch.may_lose_writes() && !check.promotions.contains(&switch.index) {
                let name = switch.listed.name();
                return Err(Error::Refused(format!(
                    "the primary of shard {name} has gone down since the check; run `shardwise migrate` again"
                )));
            }
            let snapshot = self.reconcile(Some(planned_on.clone())).await?;
            if snapshot.deployment != planned_on {
                continue;
            } else if planned_on.is_unrecorded() {
                let upgraded = transition::next(&planned_on, &self.listing, |_| ());
                writer::commit(&snapshot.lock(None).await?, &upgraded, |_| ()).await?;
                continue;
            }
            switch.run(&snapshot, &options).await?;
            options.failover.take_if(|_| intent.replaced.is_empty());
        }
        unreachable!("each switch leaves one fewer")
    }

    async fn remove_orphans(&self, folder: &std::path::Path) -> Result<u64> {
        let snapshot = self.reconcile(None).await?;
        let deployment =
            Deployment::new(Layout { rules: Rules::of(&self.listing), ..Layout::clone(&snapshot.deployment) });
        let mut deleted = 0;
        for (shard, server) in snapshot.connect_all().await?.iter().enumerate() {
            deleted +=
                strays::save_and_delete(&deployment, snapshot.deployment.key_rules(), shard, server, folder).await?;
        }
        Ok(deleted)
    }
}

/// Whether an error is of a kind that a restart or a failover gives.
fn is_passing(error: &Error) -> bool {
    matches!(error, Error::Unavailable(_))
        || ["READONLY", "LOADING", "MASTERDOWN", "BUSY", "UNBLOCKED"].iter().any(|code| error.is_reply(code))
}
