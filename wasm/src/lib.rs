//! The bindings behind the npm package. `js/src` gives them their public, typed form.
//!
//! The `planning` feature adds those of its larger entry, `shardwise/planning`.

mod exchange;
#[cfg(feature = "planning")]
mod planning;
mod router;

use serde::Serialize;

/// Structured results cross to JavaScript as JSON text, which costs less code and time than building objects.
fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("the value is plain data")
}
