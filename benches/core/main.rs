//! Benchmarks of what needs no server: `cargo bench --features cli --bench core [FEATURE]`. They need Java and Python.

mod compare;
mod inputs;
mod routing;

use std::path::{Path, PathBuf};
use std::time::Duration;

/// The least time that one side runs in a round.
const ROUND: Duration = Duration::from_millis(25);

fn script(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/core").join(name)
}

fn main() {
    if compare::is_selected("route") {
        routing::run();
    }
}
