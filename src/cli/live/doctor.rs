//! `shardwise doctor`

use super::{bytes, worker};
use crate::context::{Context, print_json, print_line, print_table};
use anyhow::Result;
use serde_json::json;
use shardwise::native::Phase;
use shardwise::native::admin::{NodeReport, NodeRole, diagnose};
use std::process::ExitCode;

/// Compare the servers with the topology file, changing nothing
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  shardwise doctor\n  API_TOKEN=… shardwise doctor --worker http://127.0.0.1:8787")]
pub struct Args {
    /// Also compare what this Worker serves; its token is read from API_TOKEN
    #[arg(long, value_name = "URL")]
    worker: Option<String>,
}

impl Args {
    pub async fn run(self, context: &Context) -> Result<ExitCode> {
        let mut diagnosis = diagnose(context.load_listing()?).await;
        if let Some(url) = &self.worker {
            let compare = || {
                let live =
                    diagnosis.live.clone().map_or_else(|| context.load_topology(), |live| Ok(live.try_into()?))?;
                worker::compare(url, &live)
            };
            let problem = compare().err().map(|error| format!("{error:#}"));
            diagnosis.problems.extend(problem);
        }
        let is_healthy = diagnosis.problems.is_empty();
        if context.json {
            let mut report = json!(diagnosis);
            report["ok"] = is_healthy.into();
            print_json(&report)?;
        } else {
            let header = ["SHARD", "ROLE", "ADDRESS", "STATE", "VERSION", "LATENCY", "KEYS", "MEMORY", "LAG"];
            print_table(&header, diagnosis.nodes.iter().map(row))?;
            if let Some(phase) = diagnosis.migration {
                print_line(format_args!("\nmigration: {}", status(phase)))?;
            }
            diagnosis.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
            diagnosis.problems.iter().try_for_each(|problem| print_line(format_args!("problem: {problem}")))?;
            if is_healthy {
                let others = if self.worker.is_some() { " and the Worker" } else { "" };
                print_line(format_args!("\nThe servers{others} agree with the topology."))?;
            }
        }
        Ok(if is_healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

fn row(node: &NodeReport) -> Vec<String> {
    let role = match node.role {
        NodeRole::Primary => "primary",
        NodeRole::Replica => "replica",
        NodeRole::Sentinel => "sentinel",
    };
    let state = match (node.reachable, node.problems.is_empty()) {
        (false, _) => "NO CONNECTION",
        (true, false) => "PROBLEM",
        (true, true) => "ok",
    };
    let figures = [
        node.version.clone(),
        node.latency_ms.map(|latency| format!("{latency:.2} ms")),
        node.keys.map(|keys| keys.to_string()),
        node.memory_bytes.map(bytes),
        node.lag_bytes.map(bytes),
    ];
    let facts = [node.shard.as_str(), role, &node.address, state].map(str::to_owned);
    facts.into_iter().chain(figures.map(|figure| figure.unwrap_or_else(|| "-".to_owned()))).collect()
}

fn status(phase: Phase) -> &'static str {
    match phase {
        Phase::Waiting => "waiting; run `shardwise migrate`",
        Phase::Fenced | Phase::Committed => {
            "copying; if no `shardwise migrate` is running, run it again, or with --cancel"
        }
        Phase::Moving => "moving; if no `shardwise migrate` is running, run it again to finish",
        Phase::Settled => "done; use the final file that `shardwise migrate` writes",
    }
}
