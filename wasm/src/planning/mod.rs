//! Analysis and planning.

mod plan;
mod sources;
mod tally;

use crate::router::CoreTopology;
use crate::to_json;
use wasm_bindgen::prelude::*;

#[wasm_bindgen]
impl CoreTopology {
    /// The JSON of the steps from a hash to its slot.
    pub fn arithmetic(&self, hash: u32) -> String {
        to_json(&self.0.placement().arithmetic(hash))
    }

    /// The JSON of its file, with no user or password.
    pub fn without_credentials(&self) -> String {
        to_json(&self.0.file().without_credentials())
    }
}
