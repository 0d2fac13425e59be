//! `shardwise adopt`

use super::census::{scan_bar, show_progress, strays_text};
use super::confirm;
use crate::context::{Context, print_json, print_line, save_topology};
use anyhow::{Result, bail};
use serde_json::json;
use shardwise::native::admin::Adoption;
use shardwise::native::migration::{Migration, Options};
use shardwise::native::{Error, Listing};
use shardwise::topology::TopologyFile;
use std::process::ExitCode;

/// Write this topology to the servers without moving data
///
/// Clients refuse servers that hold data and have no record until this has run once. It also records a primary that was
/// replaced by hand, and accepts a loss of data that `doctor` has found.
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
        let listing = context.load_listing()?;
        let bar = scan_bar("scanning");
        let mut adoption =
            Adoption::prepare(listing.clone(), &|scanned, total| show_progress(&bar, scanned, total)).await?;
        let (has_rules, placement) = (!listing.file().keys.is_empty(), adoption.placement().clone());
        drop(bar);
        let census = adoption.census().clone();
        for (shard, record) in census.shards.iter().zip(adoption.records()) {
            let record = record.as_ref().map_or("no record".to_owned(), |record| {
                format!("recorded as shard {} of {}", record.shard(), record.placement())
            });
            let misplaced = if !has_rules { String::new() } else { format!("{} misplaced, ", shard.misplaced) };
            eprintln!("shard {}: {} keys, {misplaced}{record}", shard.shard, shard.keys);
        }
        if !has_rules {
            eprintln!("The topology has no \"keys\", so whether the data follows this placement was not checked.");
        } else {
            eprint!("{}", strays_text(&census));
        }
        if let Some(objection) = adoption.objection().filter(|_| !self.force) {
            bail!(Error::Refused(format!("{objection}\n(--force adopts it all the same)")));
        }
        if self.force {
            adoption.overrule_proxies();
        }
        adoption
            .losses()
            .iter()
            .for_each(|loss| eprintln!("To be accepted: {}.", loss.split(';').next().unwrap_or(loss)));
        for address in adoption.retired_servers() {
            eprintln!("The earlier primary at {address} is retired. Its keys stay, and clients no longer use it.");
        }
        for address in adoption.silent_servers() {
            eprintln!("The earlier primary at {address} did not answer. Should it come back, it is put out of use.");
        }
        if let Some(original) = adoption.copied_deployment() {
            eprintln!(
                "The servers hold backups of deployment {original}, and become a new deployment, which its clients will not \
                 follow. To replace it instead, stop its servers, and put \"deployment\": \"{original}\" in the file."
            );
        }
        let purges = adoption.purges() && adoption.silent_servers().next().is_none() && !self.force;
        let purge = if purges { ", and delete every key that may be stale under it" } else { "" };
        confirm(&format!("Record {placement}{purge}?"), self.yes)?;
        let (file, purged) = match purges {
            true => switch_cache(listing.clone()).await.map(|(file, purged)| (Some(file), purged))?,
            false => (adoption.file(), adoption.commit().await?),
        };
        if let Some(file) = file {
            let out = if listing.file().previous.is_some() { context.final_path() } else { context.topology.clone() };
            match save_topology(&out, &file) {
                Ok(()) => eprintln!("Wrote {}, with the new epoch.", out.display()),
                Err(error) => eprintln!("warning: {error:#}; get the current file with `shardwise export`"),
            }
        }
        if context.json {
            print_json(&json!({ "adopted": true, "purged": purged, "shards": census.shards }))?;
        } else {
            let purged = if purged > 0 { format!(", and purged {purged} keys") } else { String::new() };
            print_line(format_args!("Recorded {placement}{purged}."))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// A cache takes the placement just as the file writes it. Gives the resulting file, and how many keys were deleted.
async fn switch_cache(listing: Listing) -> Result<(TopologyFile, u64)> {
    let mut options = Options::default();
    options.modulo =
        listing.topology().is_some_and(|topology| topology.placement().kind() == shardwise::placement::Kind::Modulo);
    options.adopts_cache = true;
    let migration = Migration::new(listing, options)?;
    let purged = migration.run(&migration.check(&|_| ()).await?, &|_| ()).await?;
    Ok((migration.live_file().await?, purged))
}
