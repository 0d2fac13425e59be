//! What a change of topology moves, and the moving topology that carries it out.
//!
//! ```
//! use shardwise::plan::{Plan, Strategy};
//! use shardwise::topology::{Topology, TopologyFile};
//!
//! let old = Topology::parse(r#"{"shards": [{"name": "a", "primary": "127.0.0.1:7001"}]}"#)?;
//! let new = TopologyFile::parse(r#"{"shards": [
//!     {"name": "a", "primary": "127.0.0.1:7001"},
//!     {"name": "b", "primary": "127.0.0.1:7002", "weight": 3}
//! ]}"#)?;
//! let plan = Plan::new(&old, new, Strategy::Rebalance)?;
//! assert_eq!(plan.movement().moved_fraction, 0.75);
//! assert!(plan.topology().previous().is_some());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod identity;
mod merge;
mod movement;
pub(crate) mod rebalance;
mod report;

pub use movement::{Load, Movement, Sample, SampleMovement, Transfer};
pub use report::Report;

use crate::placement::{Kind, Placement};
use crate::topology::{InvalidTopology, Topology, TopologyFile};

/// Where a plan's new placement comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Strategy {
    /// The new file gives it.
    AsWritten,
    /// The new file gives only shards and weights. The slot table starts from today's placement and moves the minimum.
    Rebalance,
}

/// Why a change cannot be planned.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages explain the variants")]
pub enum PlanError {
    #[error("the current topology is still moving; finish it with `shardwise migrate`, and plan from the final file")]
    AlreadyMoving,
    #[error(transparent)]
    Invalid(#[from] InvalidTopology),
    #[error(
        "shard \"{shard}\" changes from database {from} to {to}, which would hide its data; keep the database, or \
         give the shard a new name so that its keys are migrated"
    )]
    DatabaseChanged { shard: String, from: u32, to: u32 },
    #[error(
        "shard \"{to}\" is on the server and database of shard \"{from}\"; a shard's identity is its name, so keep \
         calling it \"{from}\""
    )]
    Renamed { from: String, to: String },
    #[error(
        "shard \"{shard}\" is on a server that holds the data of shard \"{other}\"; a shard's identity is its name, \
         so keep each name with its servers"
    )]
    ServerTaken { shard: String, other: String },
}

/// A change from one topology to another.
#[derive(Debug, Clone)]
pub struct Plan {
    before: Placement,
    topology: Topology,
    /// Staying shards whose primary is another server now.
    relocated: Vec<String>,
}

impl Plan {
    /// Plans the change from `old` to `new`. Top-level settings that `new` leaves out are kept from `old`.
    pub fn new(old: &Topology, new: TopologyFile, strategy: Strategy) -> Result<Self, PlanError> {
        if old.previous().is_some() {
            return Err(PlanError::AlreadyMoving);
        }
        let before = old.placement().clone();
        let mut file = merge::with_old_settings(new, old.file());
        if strategy == Strategy::Rebalance {
            file.placement = None;
            file.shards.iter_mut().for_each(|shard| shard.slots = None);
        }
        let listed = Topology::try_from(file.clone())?;
        let relocated = identity::check(old, &listed)?;
        let after = match strategy {
            Strategy::AsWritten => listed.placement().clone(),
            Strategy::Rebalance => {
                let after = rebalance::rebalance(&before, listed.shards());
                merge::set_slots(&mut file, &after);
                after
            }
        };
        let same_names = before.names().len() == after.names().len()
            && before.names().iter().all(|name| listed.shard(name).is_some());
        if !same_names || !before.is_equivalent(&after) {
            merge::set_previous(&mut file, old);
        }
        Ok(Self { before, topology: file.try_into()?, relocated })
    }

    /// The topology to deploy: a moving one, or the final one if no id moves and no shard comes or goes.
    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    /// Exactly what moves, as shares of all hashes.
    pub fn movement(&self) -> Movement<'_> {
        Movement::new(self, &self.before.flows(self.topology.placement()))
    }

    /// Starts to measure the same for given ids.
    pub fn sample(&self) -> Sample {
        Sample::new(self.clone())
    }

    /// The fraction that [`Strategy::Rebalance`] moves to reach the same shards.
    pub fn rebalanced_fraction(&self) -> f64 {
        let after = rebalance::rebalance(&self.before, self.topology.shards());
        let flows = self.before.flows(&after);
        let moves = flows.iter().filter(|flow| self.before.names()[flow.from] != after.names()[flow.to]);
        moves.fold(0.0, |sum, flow| sum + flow.share)
    }

    /// What the operator should know before deploying it.
    pub fn warnings(&self) -> Vec<String> {
        let topology = &self.topology;
        let mut warnings: Vec<_> = topology.warnings().iter().map(ToString::to_string).collect();
        for name in &self.relocated {
            warnings.push(format!("shard \"{name}\" has a new primary, which must already hold the shard's data"));
        }
        if topology.previous().is_some() && topology.rules().keys().is_empty() && !topology.is_disposable() {
            let fix = "add patterns such as \"keys\": [\"user:<id>:*\"]";
            warnings.push(format!("there are no \"keys\" rules, which `migrate` needs to find each key's id; {fix}"));
        }
        let shards = topology.shards();
        let is_weighted = shards.iter().any(|shard| shard.weight() != shards[0].weight());
        match (self.before.kind(), topology.placement().kind()) {
            (Kind::Modulo, Kind::Slots) => {
                warnings.push("the Java router cannot follow slots; retire it before any key moves".to_owned());
            }
            (_, Kind::Modulo) if is_weighted => {
                warnings.push("modulo ignores the shards' weights; rebalance to follow them".to_owned());
            }
            _ => {}
        }
        warnings
    }
}
