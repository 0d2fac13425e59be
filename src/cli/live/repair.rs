//! `shardwise repair`

use super::confirm;
use super::signals::stop_signal;
use crate::context::{Context, print_json, print_line};
use anyhow::{Result, bail};
use serde_json::json;
use shardwise::native::Error;
use shardwise::native::admin::{Fate, Fates, Misplaced, Repair, RepairOptions};
use std::cell::Cell;
use std::path::PathBuf;
use std::process::ExitCode;

/// Before the question, so many keys are shown.
const KEYS_SHOWN: u64 = 20;

/// Put right the keys that sit where their id does not belong
///
/// A key that was written to the wrong shard is sent home, and never overwrites one that is there. A stale copy that a
/// backup has brought back is deleted. This shows the keys and asks first. If it is interrupted, run it again.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  shardwise repair --check
  shardwise repair --save removed
  shardwise repair --delete --save removed
  shardwise repair --revive c --from 127.0.0.1:7009")]
pub struct Args {
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    /// Only list every misplaced key, and exit with 1 if there is any
    #[arg(long)]
    check: bool,
    /// Save each key that is taken off a shard in this folder, one file for each shard [default: those that are deleted, in shardwise-deleted-TIME]
    #[arg(long, value_name = "FOLDER")]
    save: Option<PathBuf>,
    /// Save and delete the keys that would be sent home, and those that conflict
    #[arg(long, requires = "save", conflicts_with = "revive")]
    delete: bool,
    /// Send this shard the stale copies of its keys, since it has lost its own; keys deleted since the backup return (repeatable)
    #[arg(long, value_name = "SHARD")]
    revive: Vec<String>,
    /// With --revive: copy its keys from this server, which holds a backup or is a removed shard, and repair nothing else (repeatable)
    #[arg(long, value_name = "ADDRESS", requires = "revive", conflicts_with = "save")]
    from: Vec<String>,
    /// Go on although a rule looks wrong, stale copies may be the last ones, or a revived shard has lost nothing
    #[arg(long)]
    force: bool,
}

impl Args {
    pub async fn run(self, context: &Context) -> Result<ExitCode> {
        let mut options = RepairOptions::default();
        (options.folder, options.deletes, options.revived) = (self.save.clone(), self.delete, self.revive.clone());
        options.donors = self.from.clone();
        let (repair, mut found) = (Repair::prepare(context.load_listing()?, options).await?, 0);
        let mut list = |key: Misplaced<'_>| {
            found += 1;
            if context.json || self.check || found <= KEYS_SHOWN { show(context, "found", &key) } else { Ok(()) }
        };
        let plan = repair.plan(&mut list).await?;
        if found > KEYS_SHOWN && !context.json && !self.check {
            print_line(format_args!("… and {} more, which --check lists.", found - KEYS_SHOWN))?;
        }
        let verbs = ["to send home", "in conflict, to keep", "stale, to delete", "to save and delete"];
        report(context, "planned", &plan.fates, &format!("Keys: {}.", summary(&plan.fates, verbs)))?;
        if let Some(objection) = plan.objection.filter(|_| !self.force) {
            bail!(Error::Refused(format!("{objection}\n(--force goes on all the same)")));
        } else if found == 0 && !self.revive.is_empty() && self.from.is_empty() && !repair.has_marks() {
            eprintln!("No shard holds copies of those keys. To take them from a backup, name its server with --from.");
        }
        if self.check || found == 0 && !repair.has_marks() {
            return Ok(if found == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE });
        }
        if !self.revive.is_empty() {
            eprintln!("Revived keys are as the backup has them, and those that were deleted since then return.");
        }
        if let Some(folder) = repair.deleted_keys_folder().filter(|_| plan.fates.stale + plan.fates.delete > 0) {
            eprintln!("The keys to delete are first saved in {}.", folder.display());
        }
        confirm("Repair?", self.yes || found == 0)?;

        let must_stop = Cell::new(false);
        let await_signal = async {
            must_stop.set(stop_signal().await.is_ok());
            std::future::pending().await
        };
        let (mut show_conflict, is_stopping) = (|key: Misplaced<'_>| show(context, "kept", &key), || must_stop.get());
        let done = tokio::select! {
            biased;
            never = await_signal => never,
            done = repair.run(&mut show_conflict, &is_stopping) => done?,
        };
        let text = summary(&done, ["sent home", "in conflict, kept", "stale, deleted", "saved and deleted"]);
        report(context, if must_stop.get() { "stopped" } else { "done" }, &done, &format!("Repaired: {text}."))?;
        if must_stop.get() {
            bail!("interrupted; run `shardwise repair` again to do the rest");
        } else if done.conflict > 0 && self.from.is_empty() {
            bail!(Error::Refused(format!(
                "{} keys exist on both shards, and both copies are kept; callers see the one at home, so read the other \
                 with `shardwise exec --shard`, then remove it with `shardwise repair --delete --save FOLDER`",
                done.conflict
            )));
        } else if !self.revive.is_empty() && !self.force {
            eprintln!("When there is nothing more to revive, accept what is still missing with `shardwise adopt`.");
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn show(context: &Context, event: &str, key: &Misplaced<'_>) -> Result<(), Error> {
    let printed = if context.json {
        let mut line = json!(key);
        (line["event"], line["hex"]) = (event.into(), hex::encode(key.bytes).into());
        print_json(&line)
    } else {
        let home = key.home.unwrap_or("?");
        let fate = match key.fate {
            Fate::Send => format!("belongs on {home}"),
            Fate::Conflict => format!("conflicts with the key on {home}"),
            Fate::Stale => "is a stale copy".to_owned(),
            Fate::Delete => format!("belongs on {home}, and is to be deleted"),
        };
        print_line(format_args!("{} on {} {fate}", key.key, key.shard))
    };
    printed.map_err(|error| Error::Config(format!("cannot print the keys: {error}")))
}

fn summary(fates: &Fates, verbs: [&str; 4]) -> String {
    let counts = [fates.send, fates.conflict, fates.stale, fates.delete].into_iter().zip(verbs);
    let parts = Vec::from_iter(counts.filter(|(count, _)| *count > 0).map(|(count, verb)| format!("{count} {verb}")));
    if parts.is_empty() { "none".to_owned() } else { parts.join("; ") }
}

fn report(context: &Context, event: &str, fates: &Fates, text: &str) -> Result<()> {
    let mut line = json!(fates);
    line["event"] = event.into();
    if context.json { print_json(&line) } else { print_line(text) }
}
