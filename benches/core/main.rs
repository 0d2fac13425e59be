//! Benchmarks of what needs no server: `cargo bench --features cli --bench core [FEATURE]`. They need Java and Python.

mod compare;
mod folder;
mod id_files;
mod inputs;
mod routing;
mod topologies;

use std::path::{Path, PathBuf};
use std::time::Duration;

/// The least time that one side runs in a round.
const ROUND: Duration = Duration::from_millis(25);

fn script(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/core").join(name)
}

fn main() {
    let benchmarks: [(&str, fn()); _] = [
        ("route", routing::run),
        ("route", id_files::route),
        ("analyze", id_files::analyze),
        ("validate", topologies::validate),
        ("import", topologies::import),
        ("plan", topologies::plan),
    ];
    benchmarks.into_iter().filter(|(feature, _)| compare::is_selected(feature)).for_each(|(_, run)| run());
}
