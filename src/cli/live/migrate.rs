//! `shardwise migrate`

use super::census::{rules_text, scan_bar, show_progress};
use super::{bytes, confirm};
use crate::context::{Context, print_json, print_line, require_writable, save_topology};
use anyhow::{Context as _, Result, bail};
use indicatif::ProgressBar;
use serde_json::json;
use shardwise::Topology;
use shardwise::native::Phase;
use shardwise::native::migration::{BIG_KEY_BYTES, Check, Event, Migration, Options, Step};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Mutex;
use std::time::{Duration, Instant};

const JSON_PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

/// Carry out a moving topology with clients running, and write the final one
///
/// A read-only check comes first. If the migration stops for any reason, run it again.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  shardwise -t moving.json migrate --check
  shardwise -t moving.json migrate --out final.json
  shardwise -t moving.json migrate --yes --rate 20000 --allow-connection redis_exporter")]
pub struct Args {
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    /// Where to write the final topology [default: the moving file's name, ending in .final.json]
    #[arg(long, value_name = "FINAL")]
    out: Option<PathBuf>,
    /// Only check, and change nothing
    #[arg(long, conflicts_with = "cancel")]
    check: bool,
    /// Stop a migration that has not started moving, so that old clients can connect again
    #[arg(long)]
    cancel: bool,
    /// The most keys to move in a second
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
    /// Go on although this shard restarted without persisting every write (repeatable)
    #[arg(long, value_name = "SHARD")]
    accept_restart: Vec<String>,
    /// How long replicas get to catch up at the end
    #[arg(long, value_name = "SECONDS", default_value_t = Options::default().replica_wait.as_secs())]
    replica_wait: u64,
}

impl Args {
    pub async fn run(self, context: &Context) -> Result<ExitCode> {
        let topology = context.load_topology()?;
        let mut options = Options::default();
        options.allowed_connections = self.allow_connection;
        options.keys_per_second = self.rate;
        options.pinned_to = self.pinned_to;
        options.orphans_folder = self.orphans.clone();
        options.accepted_restarts = self.accept_restart;
        options.replica_wait = Duration::from_secs(self.replica_wait);
        let migration = Migration::new(topology.clone(), options)?;
        if self.cancel {
            migration.cancel().await?;
            return finish(
                context,
                &json!({ "event": "cancelled" }),
                "Cancelled. Clients of either topology can connect.",
            );
        }

        let out = self.out.unwrap_or_else(|| context.final_path());
        if !self.check {
            require_writable(&out)?;
        }
        let display = Display::new(context.json);
        let check = migration.check(&|event| display.show(event)).await?;
        display.clear();
        if context.json {
            let mut event = json!(check);
            event["event"] = "checked".into();
            _ = print_json(&event);
        } else {
            describe(&topology, &check, self.orphans.as_deref());
        }
        if !check.problems.is_empty() {
            check.problems.iter().for_each(|problem| eprintln!("problem: {problem}"));
            let fence = if check.phase == Phase::Fenced {
                "; an earlier run still keeps old clients out, which --cancel undoes"
            } else {
                ""
            };
            bail!("the check failed, and nothing was changed{fence}");
        }
        if self.check {
            return finish(context, &json!({ "event": "ready" }), "The check passed.");
        }
        confirm("Migrate?", self.yes || check.phase == Phase::Settled)?;

        let started = Instant::now();
        let show = |event| display.show(event);
        let moved = tokio::select! {
            moved = migration.run(&check, &show) => moved.map_err(anyhow::Error::from),
            Ok(()) = tokio::signal::ctrl_c() => Err(anyhow::anyhow!("interrupted")),
        };
        display.clear();
        let moved = moved
            .context("the migration has stopped; clients go on serving, and running it again goes on from here")?;
        save_topology(&out, topology.settled().file())?;
        let seconds = started.elapsed().as_secs_f64();
        let text = format!("Moved {moved} keys in {seconds:.1} s, and none is misplaced. Roll out {}.", out.display());
        finish(context, &json!({ "event": "done", "moved": moved, "seconds": seconds, "out": out }), &text)
    }
}

fn finish(context: &Context, event: &serde_json::Value, text: &str) -> Result<ExitCode> {
    if context.json { print_json(event) } else { print_line(text) }.map(|()| ExitCode::SUCCESS)
}

fn describe(topology: &Topology, check: &Check, orphans: Option<&Path>) {
    if let Some(previous) = topology.previous() {
        eprintln!("From {previous} to {}.", topology.placement());
    }
    for (index, server) in check.servers.iter().enumerate() {
        let keys = check.census.as_ref().map(|census| &census.shards[index]);
        let keys = keys.map(|shard| {
            format!("; {} keys, {} leave, {} arrive", shard.keys, shard.leaving, bytes(shard.arriving_bytes))
        });
        let durability = if server.durable { "persists every write" } else { "does not persist every write" };
        let (used, limit) = (bytes(server.memory_bytes), bytes(server.memory_limit_bytes));
        eprintln!(
            "  {}: {}, {used} of {limit}, {durability}{}",
            server.shard,
            server.version,
            keys.unwrap_or_default()
        );
    }
    if check.servers.iter().any(|server| !server.durable) {
        eprintln!("A crash of a server without `appendfsync always` can lose keys that have just moved.");
    }
    eprintln!("A failover during the move can too, since replication is asynchronous.");
    let Some(census) = &check.census else {
        return eprintln!(
            "{}",
            if check.phase == Phase::Settled {
                "The migration has already finished."
            } else {
                "The migration has already begun, and goes on from there."
            }
        );
    };
    eprint!("{}", rules_text(census));
    for shard in census.shards[..topology.shards().len()].iter().filter(|shard| shard.pinned > 0 && shard.leaving > 0) {
        eprintln!(
            "{} pinned keys stay on shard {}. Code that reaches them through an id that moves will miss them.",
            shard.pinned, shard.shard
        );
    }
    for key in census.biggest.iter().filter(|key| key.bytes >= BIG_KEY_BYTES) {
        eprintln!(
            "Big key: {} on shard {}, {}. It moves alone, and holds up both servers meanwhile.",
            key.key,
            key.shard,
            bytes(key.bytes)
        );
    }
    if let Some(folder) = orphans {
        census.misplaced.iter().for_each(|shape| eprintln!("To be saved in {} and deleted: {shape}", folder.display()));
    }
}

/// Shows events as a progress bar, or as JSON lines.
pub struct Display {
    json: bool,
    step: Mutex<Option<(Step, ProgressBar, Instant)>>,
}

impl Display {
    pub fn new(json: bool) -> Self {
        Self { json, step: Mutex::default() }
    }

    pub fn show(&self, event: Event) {
        let mut current = self.step.lock().expect("no holder panics");
        let mut is_due = true;
        if let Event::Progress { step, scanned, total, moved } = event {
            let is_new = current.take_if(|(shown, ..)| *shown != step).is_some() || current.is_none();
            let (_, bar, printed_at) = current.get_or_insert_with(|| (step, self.bar(step), Instant::now()));
            show_progress(bar, scanned, total);
            if step == Step::Moving {
                bar.set_message(format!("{moved} moved, {:.0}/s", moved as f64 / bar.elapsed().as_secs_f64().max(1.0)));
            }
            is_due = is_new || printed_at.elapsed() >= JSON_PROGRESS_INTERVAL;
            if is_due {
                *printed_at = Instant::now();
            }
        }
        match event {
            // A reader that has gone away is no reason to stop moving.
            _ if self.json && is_due => _ = print_json(&event),
            Event::Orphans { keys } => eprintln!("Saved and deleted {keys} orphans."),
            _ => {}
        }
    }

    pub fn clear(&self) {
        self.step.lock().expect("no holder panics").take();
    }

    fn bar(&self, step: Step) -> ProgressBar {
        match step {
            _ if self.json => ProgressBar::hidden(),
            Step::Checking => scan_bar("checking"),
            Step::Moving => scan_bar("moving"),
            Step::Verifying => scan_bar("verifying"),
        }
    }
}
