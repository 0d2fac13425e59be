//! `shardwise check`

use crate::context::{Context, print_json, print_line};
use serde_json::json;
use shardwise::Topology;
use std::process::ExitCode;

pub fn run(context: &Context) -> anyhow::Result<ExitCode> {
    if context.json {
        let result = Topology::parse(&context.topology_text()?);
        print_json(&match &result {
            Ok(topology) => json!({
                "valid": true,
                "shards": topology.shards().len(),
                "moving": topology.previous().is_some(),
                "fingerprint": topology.fingerprint(),
                "warnings": topology.warnings(),
            }),
            Err(invalid) => json!({ "valid": false, "problems": invalid.problems }),
        })?;
        return Ok(if result.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE });
    }
    let topology = context.load_topology()?;
    for warning in topology.warnings() {
        eprintln!("warning: {warning}");
    }
    let moving = topology.previous().map(|previous| format!(", moving from {previous}")).unwrap_or_default();
    print_line(format_args!("{} is valid: {}{moving}", context.topology.display(), topology.placement()))?;
    Ok(ExitCode::SUCCESS)
}
