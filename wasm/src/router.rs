//! Validation and routing.

use crate::exchange::{input_hash, with_input, with_output};
use crate::to_json;
use serde::Serialize;
use shardwise::ids::IdLines;
use shardwise::topology::Problem;
use shardwise::{InvalidTopology, Shard, Topology};
use wasm_bindgen::prelude::*;

/// Stands for the index of an id that is changing shard. No shard has it.
const MOVING: u16 = u16::MAX;

/// A valid topology.
#[wasm_bindgen]
pub struct CoreTopology(pub(crate) Topology);

/// The JSON of `{message, problems}`, to throw.
pub(crate) fn rejection(error: InvalidTopology) -> String {
    #[derive(Serialize)]
    struct Rejection {
        message: String,
        problems: Vec<Problem>,
    }
    to_json(&Rejection { message: error.to_string(), problems: error.problems })
}

#[wasm_bindgen]
impl CoreTopology {
    /// Throws the JSON of `{message, problems}` if the text is not a valid topology.
    #[wasm_bindgen(constructor)]
    pub fn new(text: &str) -> Result<Self, String> {
        Topology::parse(text).map(Self).map_err(rejection)
    }

    /// The JSON of its summary.
    pub fn summary(&self) -> String {
        to_json(&self.0.summary())
    }

    /// The JSON of its warnings.
    pub fn warnings(&self) -> String {
        to_json(&self.0.warnings())
    }

    /// What [`route_input`] takes, which spares each call the checks of a method.
    pub fn address(&self) -> *const Topology {
        &self.0
    }
}

/// Gives the hash of the id in the input. The output holds its shard's index, then that of the shard it is on now.
///
/// # Safety
/// `topology` is the address of a [`CoreTopology`] that has not been freed.
#[wasm_bindgen]
pub unsafe fn route_input(topology: *const Topology, length: i32) -> i32 {
    let hash = input_hash(length);
    // SAFETY: the caller keeps it alive.
    let route = unsafe { &*topology }.route_hash(hash & (u32::MAX >> 1));
    with_output(|output| {
        output[0].set(route.index as u16);
        output[1].set(route.leaving.map_or(route.index, Shard::index) as u16);
    });
    hash as i32
}

/// Routes a stream of ids, one on each line.
#[wasm_bindgen]
#[derive(Default)]
pub struct LineRouter(IdLines);

#[wasm_bindgen]
impl LineRouter {
    /// Starts a stream.
    #[wasm_bindgen(constructor)]
    pub fn new() -> Self {
        Self::default()
    }

    /// Routes the ids that the chunk in the input completes, and gives the number of indices in the output.
    pub fn push(&mut self, topology: &CoreTopology, length: usize) -> Result<usize, String> {
        with_output(|output| {
            with_input(length, |chunk| {
                let mut count = 0;
                let visit = |_: &[u8], hash| {
                    let route = topology.0.route_hash(hash);
                    output[count].set(if route.leaving.is_some() { MOVING } else { route.index as u16 });
                    count += 1;
                };
                self.0.push(chunk, visit).map_err(|error| error.to_string())?;
                Ok(count)
            })
        })
    }
}
