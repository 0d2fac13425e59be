//! A change of topology.

use crate::router::{CoreTopology, rejection};
use crate::to_json;
use serde::Serialize;
use shardwise::plan::{Plan, PlanError, Report, Strategy};
use shardwise::topology::TopologyFile;
use wasm_bindgen::prelude::*;

/// A plan, or why a valid topology cannot be reached.
#[wasm_bindgen]
pub struct CorePlan(pub(super) Result<Plan, PlanError>);

#[derive(Serialize)]
struct Outcome<'plan> {
    #[serde(flatten)]
    report: Report<'plan>,
    topology: &'plan TopologyFile,
}

#[wasm_bindgen]
impl CorePlan {
    /// Throws as [`CoreTopology::new`] does if `new` is not valid.
    #[wasm_bindgen(constructor)]
    pub fn new(old: &CoreTopology, new: &str, rebalance: bool) -> Result<Self, String> {
        let strategy = if rebalance { Strategy::Rebalance } else { Strategy::AsWritten };
        match Plan::new(&old.0, TopologyFile::parse(new).map_err(rejection)?, strategy) {
            Err(PlanError::Invalid(error)) => Err(rejection(error)),
            result => Ok(Self(result)),
        }
    }

    /// The JSON of what it moves, with the topology to deploy. Throws the message of a refusal.
    pub fn report(&self) -> Result<String, String> {
        let plan = self.0.as_ref().map_err(ToString::to_string)?;
        Ok(to_json(&Outcome { report: plan.report(None), topology: plan.topology().file() }))
    }
}
