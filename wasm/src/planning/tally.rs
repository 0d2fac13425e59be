//! Takes every measure that was asked for in one pass over the ids.

use super::plan::CorePlan;
use crate::exchange::{input_hash, input_text, with_input};
use crate::router::CoreTopology;
use crate::to_json;
use serde::Serialize;
use shardwise::analysis::{Analysis, Distribution, MAX_SWEEP, Sweep, SweepPoint};
use shardwise::plan::{Plan, Sample, SampleMovement};
use wasm_bindgen::prelude::*;

/// Where a source puts its ids.
#[wasm_bindgen]
#[derive(Default)]
pub struct CoreTally {
    analysis: Option<Analysis>,
    sweep: Option<Sweep>,
    sample: Option<Sample>,
    list: Option<Vec<String>>,
}

#[derive(Serialize)]
struct Report<'tally> {
    #[serde(skip_serializing_if = "Option::is_none")]
    distribution: Option<Distribution<'tally>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sweep: Option<Vec<SweepPoint>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sample: Option<SampleMovement<'tally>>,
}

/// The largest shard count in a sweep.
#[wasm_bindgen]
pub fn max_sweep() -> u32 {
    MAX_SWEEP
}

#[wasm_bindgen]
impl CoreTally {
    /// Starts with no measure.
    #[wasm_bindgen(constructor)]
    pub fn new() -> Self {
        Self::default()
    }

    /// Counts ids by shard.
    pub fn analyze(&mut self, topology: &CoreTopology) {
        self.analysis = Some(Analysis::new(topology.0.placement().clone()));
    }

    /// Counts ids under `modulo` at every shard count up to this one.
    pub fn sweep(&mut self, max_shards: u32) {
        self.sweep = Some(Sweep::new(max_shards));
    }

    /// Counts where a plan sends ids.
    pub fn sample(&mut self, plan: &CorePlan) {
        self.sample = plan.0.as_ref().ok().map(Plan::sample);
    }

    /// Keeps ids from now on, and gives the JSON of those kept since the last call.
    pub fn take_ids(&mut self) -> String {
        to_json(&self.list.replace(Vec::new()).unwrap_or_default())
    }

    /// Counts the id in the input and gives its hash, which is negative if it is too long.
    pub fn add_input(&mut self, length: i32) -> i32 {
        let hash = input_hash(length);
        match usize::try_from(length) {
            _ if (hash as i32) < 0 => {}
            Ok(length) => with_input(length, |id| self.add(id, hash)),
            Err(_) => self.add(input_text(length.unsigned_abs() as usize).as_bytes(), hash),
        }
        hash as i32
    }

    /// The JSON of the results so far.
    pub fn report(&mut self) -> String {
        to_json(&Report {
            distribution: self.analysis.as_ref().map(Analysis::distribution),
            sweep: self.sweep.as_mut().map(Sweep::points),
            sample: self.sample.as_ref().map(Sample::movement),
        })
    }
}

impl CoreTally {
    #[inline(always)]
    pub(super) fn add(&mut self, id: &[u8], hash: u32) {
        if let Some(analysis) = &mut self.analysis {
            analysis.add(id, hash);
        }
        if let Some(sweep) = &mut self.sweep {
            sweep.add(hash);
        }
        if let Some(sample) = &mut self.sample {
            sample.add(hash);
        }
        if let Some(list) = &mut self.list {
            list.push(String::from_utf8_lossy(id).into_owned());
        }
    }
}
