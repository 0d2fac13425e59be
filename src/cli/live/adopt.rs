//! `shardwise adopt`

use super::census::{scan_bar, show_progress, strays_text};
use super::confirm;
use crate::context::{Context, print_json, print_line, save_topology};
use anyhow::{Result, bail};
use serde_json::json;
use shardwise::native::admin::Adoption;
use std::process::ExitCode;

/// Record this placement on servers that already hold data
///
/// Clients refuse such servers until this has run once. For a topology with "disposable": true it also changes the
/// placement, and deletes the keys that a shard no longer owns.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  shardwise adopt\n  shardwise -t cache.json adopt --yes")]
pub struct Args {
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    /// Adopt even where that hides data, as when a lost shard is dropped for good
    #[arg(long)]
    force: bool,
}

impl Args {
    pub async fn run(self, context: &Context) -> Result<ExitCode> {
        let topology = context.load_topology()?;
        let bar = scan_bar("scanning");
        let adoption =
            Adoption::prepare(topology.clone(), &|scanned, total| show_progress(&bar, scanned, total)).await?;
        drop(bar);
        let census = adoption.census().clone();
        for (shard, record) in census.shards.iter().zip(adoption.records()) {
            let record = record.as_ref().map_or("no record".to_owned(), |record| {
                format!("recorded as shard {} of {}", record.shard(), record.placement())
            });
            let misplaced = if topology.rules().keys().is_empty() {
                String::new()
            } else {
                format!("{} misplaced, ", shard.misplaced)
            };
            eprintln!("shard {}: {} keys, {misplaced}{record}", shard.shard, shard.keys);
        }
        if topology.rules().keys().is_empty() {
            eprintln!("The topology has no \"keys\", so whether the data follows this placement was not checked.");
        } else {
            eprint!("{}", strays_text(&census));
        }
        if let Some(objection) = adoption.objection().filter(|_| !self.force) {
            bail!("{objection}\n(--force adopts it all the same)");
        }
        for address in adoption.silent_servers() {
            eprintln!(
                "warning: the earlier server at {address} did not answer; keep it down while any client has the old file"
            );
        }
        let purge = if adoption.purges() { ", and delete every key that may be stale under it" } else { "" };
        confirm(&format!("Record {}{purge}?", topology.placement()), self.yes)?;
        let purged = adoption.commit().await?;
        if topology.previous().is_some() {
            let out = context.final_path();
            save_topology(&out, topology.settled().file())?;
            eprintln!("Wrote {}. Roll it out to every client.", out.display());
        }
        if context.json {
            print_json(&json!({ "adopted": true, "purged": purged, "shards": census.shards }))?;
        } else {
            let purged = if purged > 0 { format!(", and purged {purged} keys") } else { String::new() };
            print_line(format_args!("Recorded {}{purged}.", topology.placement()))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
