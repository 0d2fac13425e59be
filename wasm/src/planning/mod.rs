//! Analysis and planning.

mod plan;
mod sources;
mod tally;

use crate::router::CoreTopology;
use crate::to_json;
use serde::Serialize;
use shardwise::placement::fmix32;
use wasm_bindgen::prelude::*;

#[derive(Serialize)]
struct Arithmetic {
    hash: u32,
    base: u32,
    row: u32,
    row_length: u32,
    mix: u32,
    slot: u32,
}

#[wasm_bindgen]
impl CoreTopology {
    /// The JSON of the steps from a hash to its slot.
    pub fn arithmetic(&self, hash: u32) -> String {
        let placement = self.0.placement();
        let (base, slot) = (placement.base(), placement.slot(hash));
        let row_length = placement.owners().len() as u32 / base;
        to_json(&Arithmetic { hash, base, row: slot / row_length, row_length, mix: fmix32(hash), slot })
    }

    /// The JSON of its file, with no user or password.
    pub fn without_credentials(&self) -> String {
        to_json(&self.0.file().without_credentials())
    }
}
