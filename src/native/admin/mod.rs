//! The operator's tools: look at the servers, record a placement on them, and put their keys right.

pub(crate) mod adopt;
pub(crate) mod callers;
pub(crate) mod census;
pub(crate) mod doctor;
mod donor;
pub(crate) mod durability;
pub(crate) mod expiry;
mod heaviest;
mod id_keys;
pub(crate) mod inspection;
mod load;
pub(crate) mod lock;
#[cfg(test)]
mod model;
pub(crate) mod planner;
pub(crate) mod promotion;
mod repair;
pub(crate) mod room;
pub(crate) mod scan;
pub(crate) mod shapes;
pub(crate) mod snapshot;
pub(crate) mod strays;
pub(crate) mod writer;

pub use adopt::Adoption;
pub use census::{BigKey, Census, RuleUse, ShardCensus};
pub use doctor::{Diagnosis, diagnose};
pub use heaviest::HeavyId;
pub use id_keys::{IdKey, IdKeys};
pub use inspection::{NodeReport, NodeRole};
pub use load::{Load, MigrationProgress, Monitor, ShardLoad};
pub use repair::{Fate, Fates, Misplaced, Repair, RepairOptions, RepairPlan, Witness};
pub use shapes::KeyShape;

use crate::native::guard::deployment::Deployment;
use crate::native::guard::discovery::Discovery;
use crate::native::guard::layout::{Layout, Rules};
use crate::native::guard::verdict::Verdict;
use crate::native::guard::{Listing, difference, is_out_of_date};
use crate::native::net::Network;
use crate::native::{Error, Phase, Result};
use crate::topology::TopologyFile;
use census::{Method, Sizing};
use snapshot::ClusterSnapshot;

/// Told how many keys have been scanned, and of about how many.
pub type Progress<'a> = &'a (dyn Fn(u64, u64) + Sync);

fn require_no_migration(layout: &Layout) -> Result<()> {
    let cause =
        "a migration is under way; finish it with `shardwise migrate`, or undo it with `shardwise migrate --cancel`";
    if layout.migration.is_some() { Err(Error::Refused(cause.to_owned())) } else { Ok(()) }
}

fn require_rules(layout: &Layout) -> Result<()> {
    let cause = "the servers know no \"keys\" rules, so no key can be traced to its id; add rules to the file, which \
                 `shardwise analyze --live` suggests, and run `shardwise migrate`";
    if layout.rules.keys.is_empty() { Err(Error::Refused(cause.to_owned())) } else { Ok(()) }
}

/// Scans every primary, and holds each key against the file's rules and the placement that the data follows.
pub async fn take_census(topology: impl Into<Listing>, progress: Progress<'_>) -> Result<Census> {
    let (network, listing) = (Network::default(), topology.into());
    let discovery = Discovery::take(&network, &listing, None).await?;
    let snapshot = match discovery.deployment {
        Some(_) => ClusterSnapshot::judge(&network, &listing, discovery)?,
        None => {
            let listed = listing.listed();
            let layout = Layout::first(&listing, listed.previous().unwrap_or(listed.placement()));
            let verdict = Verdict::unmarked(&discovery, layout, &listing)?;
            ClusterSnapshot::of(&network, &listing, discovery, verdict)
        }
    };
    let deployment = &Deployment::new(Layout { rules: Rules::of(&listing), ..Layout::clone(&snapshot.deployment) });
    let method =
        Method { deployment, sizing: Sizing::Every, has_begun: true, earlier_rules: None, limit: &|_| u64::MAX };
    census::take(&method, &Vec::from_iter(snapshot.connect_all().await?.iter().map(Some)), progress).await
}

/// The live topology, for a router that cannot ask the servers or in place of a lost file.
#[derive(Debug, Clone)]
pub struct Export {
    /// It keeps the logins and settings of the file that it was found with.
    pub file: TopologyFile,
    /// What is wrong with servers that it names, and how the given file differs from it.
    pub warnings: Vec<String>,
}

/// Asks the servers for their topology. If they are all empty it marks them, since a router's callers are about to write
/// where no record would say how.
///
/// It fails if a listed replica would give wrong data.
pub async fn export(topology: impl Into<Listing>) -> Result<Export> {
    let (network, listing) = (Network::default(), topology.into());
    let snapshot = ClusterSnapshot::reconcile(&network, &listing, None).await?;
    let shards = Vec::from_iter(snapshot.findings.iter().map(|finding| finding.shard.clone()));
    let mut warnings = Vec::from_iter(difference(&snapshot.deployment, &listing));
    for node in inspection::inspect(&network, &shards).await {
        match node.report.problems.first() {
            Some(problem) if node.gives_wrong_data => return Err(Error::Refused(problem.clone())),
            problem => warnings.extend(problem.map(|problem| format!("not checked: {problem}"))),
        }
    }
    // A moving file that has yet to be carried out lets a router refuse the ids that are about to move.
    let is_due = doctor::phase(&snapshot) == Some(Phase::Waiting) && !is_out_of_date(&snapshot.deployment, &listing);
    Ok(Export { file: if is_due { listing.file().clone() } else { snapshot.file(&snapshot.deployment) }, warnings })
}
