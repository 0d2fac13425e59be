//! A placement as JSON, the way the placement record stores it and the Worker reports it.

use super::{Kind, Placement};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(super) struct Stored {
    kind: Kind,
    base: u32,
    shards: Vec<String>,
    /// In the order of `shards`, and absent under `modulo`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    slots: Vec<String>,
}

impl From<Placement> for Stored {
    fn from(placement: Placement) -> Self {
        let slots = match placement.kind {
            Kind::Modulo => Vec::new(),
            Kind::Slots => placement.ranges().iter().map(ToString::to_string).collect(),
        };
        Self { kind: placement.kind, base: placement.base, shards: placement.names, slots }
    }
}

impl TryFrom<Stored> for Placement {
    type Error = String;

    fn try_from(stored: Stored) -> Result<Self, String> {
        if stored.kind == Kind::Modulo {
            return Placement::modulo(stored.shards).map_err(|error| error.to_string());
        }
        if stored.slots.len() != stored.shards.len() {
            return Err("the lists of shards and slots differ in length".to_owned());
        }
        let ranges: Result<Vec<_>, super::RangeError> = stored.slots.iter().map(|slots| slots.parse()).collect();
        let shards = stored.shards.into_iter().zip(ranges.map_err(|error| error.to_string())?).collect();
        Placement::slots(stored.base, shards).map_err(|errors| errors[0].to_string())
    }
}
