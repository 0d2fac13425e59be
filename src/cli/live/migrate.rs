//! `shardwise migrate`

use super::census::rules_text;
use super::events::Display;
use super::{bytes, confirm, counted, worker};
use crate::context::{Context, print_json, print_line, require_writable, save_topology};
use anyhow::{Context as _, Result, bail};
use serde_json::json;
use shardwise::native::migration::{BIG_KEY_BYTES, Check, Migration, Options};
use shardwise::native::{Listing, Phase};
use shardwise::placement::Kind;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

/// Make the servers match the file, with callers running
///
/// Edit the file first: add or delete shards, change a weight, give a shard a new primary, or change the key rules. This
/// shows the plan, asks, moves the minimum, and writes the resulting slots back. If it stops for any reason, run it again.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  shardwise migrate
  shardwise migrate --check
  shardwise migrate --yes --rate 20000 --allow-connection redis_exporter
  shardwise migrate --modulo --wait
  shardwise -t moving.json migrate --out final.json")]
pub struct Args {
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    /// Where to write the resulting topology [default: the file itself; for a moving file, its name ending in .final.json]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Where the deployment is now, if the file no longer leads there or lacks the login of a shard that is removed
    #[arg(long, value_name = "ADDRESS|FILE")]
    from: Option<String>,
    /// Only check, reading every key, and change nothing
    #[arg(long, conflicts_with = "cancel")]
    check: bool,
    /// Undo a migration that has not finished
    #[arg(long)]
    cancel: bool,
    /// Keep the modulo placement, for callers that route by themselves; it moves far more
    #[arg(long)]
    modulo: bool,
    /// Copy while programs that reach Redis by themselves are running, and cut over once they have gone
    #[arg(long)]
    wait: bool,
    /// With --wait, end only when this Worker serves the new topology; its token is read from API_TOKEN
    #[arg(long, value_name = "URL", requires = "wait")]
    worker: Option<String>,
    /// Take your word that every caller is down, for servers that do not allow CLIENT
    #[arg(long, conflicts_with = "wait")]
    stopped: bool,
    /// The most keys to copy in a second
    #[arg(long, value_name = "KEYS")]
    rate: Option<NonZeroU32>,
    /// A connection that touches no moving key, such as monitoring, by its name, user or host (repeatable)
    #[arg(long, value_name = "NAME")]
    allow_connection: Vec<String>,
    /// The shard that takes the pinned keys of those being removed
    #[arg(long, value_name = "SHARD")]
    pinned_to: Option<String>,
    /// Save keys that sit where their id does not belong in this folder, one file for each shard, then delete them
    #[arg(long, value_name = "FOLDER")]
    orphans: Option<PathBuf>,
    /// Have this shard's Sentinels promote a replica while its commands wait, so that no write is lost
    #[arg(long, value_name = "SHARD", conflicts_with = "cancel")]
    failover: Option<String>,
    /// Go on although this shard has restarted empty (repeatable)
    #[arg(long, value_name = "SHARD")]
    accept_restart: Vec<String>,
    /// How long replicas get to catch up, and a lost server to return
    #[arg(long, value_name = "SECONDS", default_value_t = Options::default().replica_wait.as_secs())]
    replica_wait: u64,
}

impl Args {
    fn options(&self) -> Options {
        let mut options = Options::default();
        (options.modulo, options.wait, options.stopped) = (self.modulo, self.wait, self.stopped);
        options.allowed_connections = self.allow_connection.clone();
        options.keys_per_second = self.rate;
        options.pinned_to = self.pinned_to.clone();
        options.orphans_folder = self.orphans.clone();
        options.failover = self.failover.clone();
        options.accepted_restarts = self.accept_restart.clone();
        options.replica_wait = Duration::from_secs(self.replica_wait);
        options.checks_every_key = self.check;
        options
    }

    pub async fn run(self, context: &Context) -> Result<ExitCode> {
        let listing = context.load_listing()?;
        let with_source =
            self.from.iter().try_fold(listing.clone(), |listing, source| listing.starting_from(source))?;
        let migration = Migration::new(with_source, self.options())?;
        if self.cancel {
            let was_at_rest = migration.live_file().await.is_ok_and(|live| live.previous.is_none());
            migration.cancel().await?;
            let text = if was_at_rest {
                "No migration is under way. To undo one that has finished, make the opposite edit and migrate."
            } else {
                "Cancelled. The data follows the placement from before, so undo the edit in the file, or migrate again."
            };
            return finish(context, &json!({ "event": "cancelled" }), text);
        }
        let is_moving_file = listing.file().previous.is_some();
        let out = self
            .out
            .clone()
            .unwrap_or_else(|| if is_moving_file { context.final_path() } else { context.topology.clone() });
        if !self.check {
            require_writable(&out).context("name another place for the resulting file with --out")?;
        }
        let display = Display::new(context.json);
        let check = migration.check(&|event| display.show(event)).await?;
        display.clear();
        self.report(context, &check)?;
        if self.check {
            return finish(context, &json!({ "event": "ready" }), "The check passed.");
        }
        confirm("Migrate?", self.yes || check.phase == Phase::Settled && check.notes.is_empty())?;

        let started = Instant::now();
        let show = |event| display.show(event);
        let moved = tokio::select! {
            moved = migration.run(&check, &show) => moved.map_err(anyhow::Error::from),
            Ok(()) = tokio::signal::ctrl_c() => Err(anyhow::anyhow!("interrupted")),
        };
        display.clear();
        let moved =
            moved.context("the migration has stopped; callers are served, and running it again goes on from here")?;
        let (seconds, file) = (started.elapsed().as_secs_f64(), migration.live_file().await?);
        // Whoever has edited the file meanwhile keeps the edit.
        let was_edited = out == context.topology && Listing::read(&out).is_ok_and(|now| now.file() != listing.file());
        let out = if was_edited { context.final_path() } else { out };
        if out != context.topology || file != *listing.file() {
            save_topology(&out, &file)
                .context("the migration has finished; get the current file with `shardwise export`")?;
        }
        if let Some(url) = &self.worker {
            worker::wait_for(url, &file.clone().try_into()?).await?;
        }
        let done = if check.phase == Phase::Settled {
            "The servers match the file.".to_owned()
        } else if check.moved_fraction == 0.0 {
            "The change is made, and no id has changed its shard.".to_owned()
        } else {
            format!("Moved {} in {seconds:.1} s.", counted(moved, "key"))
        };
        let text = format!(
            "{done} {} is now at epoch {}; keep it, since older copies are out of date.",
            out.display(),
            file.epoch.unwrap_or(0)
        );
        finish(
            context,
            &json!({ "event": "done", "moved": moved, "seconds": seconds, "out": out, "epoch": file.epoch }),
            &text,
        )
    }

    fn report(&self, context: &Context, check: &Check) -> Result<()> {
        if context.json {
            let mut event = json!(check);
            event["event"] = "checked".into();
            _ = print_json(&event);
        } else {
            describe(check, self.orphans.as_deref());
        }
        check.problems.iter().for_each(|problem| eprintln!("problem: {problem}"));
        if !check.problems.is_empty() {
            bail!("the check failed, and nothing was changed");
        }
        Ok(())
    }
}

fn finish(context: &Context, event: &serde_json::Value, text: &str) -> Result<ExitCode> {
    if context.json { print_json(event) } else { print_line(text) }.map(|()| ExitCode::SUCCESS)
}

fn describe(check: &Check, orphans: Option<&Path>) {
    if check.from != check.to {
        eprintln!("From {} to {}: {:.1}% of the ids move.", check.from, check.to, 100.0 * check.moved_fraction);
    }
    if (check.from.kind(), check.to.kind()) == (Kind::Modulo, Kind::Slots) {
        eprintln!(
            "A caller that works out `hash % shards` by itself cannot follow slots. If any remains, use --modulo."
        );
    }
    if !matches!(check.phase, Phase::Waiting | Phase::Settled) {
        eprintln!("The migration has already begun, and goes on from there.");
    }
    for (server, keys) in check.servers.iter().zip(check.census.iter().flat_map(|census| &census.shards)) {
        let (used, limit, about) =
            (bytes(server.memory_bytes), bytes(server.memory_limit_bytes), if keys.is_sampled { "about " } else { "" });
        let movement =
            format!("{} keys, {about}{} leave, {} arrive", keys.keys, keys.leaving, bytes(keys.arriving_bytes));
        eprintln!("  {}: {}, {used} of {limit}; {movement}", server.shard, server.version);
    }
    if let Some(census) = &check.census {
        eprint!("{}", rules_text(census));
        for key in census.biggest.iter().filter(|key| key.bytes >= BIG_KEY_BYTES) {
            let (size, note) = (bytes(key.bytes), "If it keeps changing, its slot waits while it is copied.");
            eprintln!("Big key: {} on shard {}, {size}. {note}", key.key, key.shard);
        }
        for (folder, shape) in
            orphans.iter().flat_map(|folder| census.misplaced.iter().map(move |shape| (folder, shape)))
        {
            eprintln!("To be saved in {} and deleted: {shape}", folder.display());
        }
    }
    check.notes.iter().for_each(|note| eprintln!("{note}"));
}
