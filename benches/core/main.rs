//! Benchmarks of what needs no server: `cargo bench --features cli --bench core [GROUP]`. They need Java and Python.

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

const GROUPS: [(&str, fn()); 7] = [
    ("route-crates", routing::against_crates),
    ("route-java", routing::against_java),
    ("route-files", id_files::route),
    ("analyze", id_files::analyze),
    ("validate", topologies::validate),
    ("import", topologies::import),
    ("plan", topologies::plan),
];

fn script(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/core").join(name)
}

/// An argument runs the group of that name, and those whose names go on from it after a dash.
fn main() {
    let chosen: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let selects = |choice: &str, group: &str| group == choice || group.starts_with(&format!("{choice}-"));
    if let Some(unknown) = chosen.iter().find(|choice| !GROUPS.iter().any(|(group, _)| selects(choice, group))) {
        eprintln!("there is no group {unknown}; the groups are {}", GROUPS.map(|(group, _)| group).join(", "));
        std::process::exit(2);
    }
    for (group, run) in GROUPS {
        if chosen.is_empty() || chosen.iter().any(|choice| selects(choice, group)) {
            run();
        }
    }
}
