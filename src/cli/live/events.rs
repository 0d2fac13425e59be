//! What a running migration shows.

use super::bytes;
use super::census::{scan_bar, show_progress};
use super::counted;
use crate::context::print_json;
use indicatif::ProgressBar;
use shardwise::native::migration::{Event, Step};
use std::sync::Mutex;
use std::time::{Duration, Instant};

const JSON_PROGRESS_INTERVAL: Duration = Duration::from_millis(250);
const CALLERS_SHOWN: usize = 20;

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
                bar.set_message(format!(
                    "{moved} copied, {:.0}/s",
                    moved as f64 / bar.elapsed().as_secs_f64().max(1.0)
                ));
            }
            is_due = is_new || printed_at.elapsed() >= JSON_PROGRESS_INTERVAL;
            if is_due {
                *printed_at = Instant::now();
            }
        }
        let say = |text: String| match &*current {
            Some((_, bar, _)) => bar.suspend(|| eprintln!("{text}")),
            None => eprintln!("{text}"),
        };
        match event {
            // A reader that has gone away is no reason to stop moving.
            _ if self.json && is_due => _ = print_json(&event),
            Event::Orphans { keys } => say(format!("Saved and deleted {}.", counted(keys, "orphan"))),
            Event::Waiting { callers } => say(format!(
                "The copy is ready and is kept in step. The cut-over follows once it no longer finds {}:\n  {}",
                counted(callers.len(), "other connection"),
                callers[..callers.len().min(CALLERS_SHOWN)].join("\n  ")
            )),
            Event::BigKey { key, shard, bytes: size } => {
                say(format!(
                    "The key {key} on shard {shard} ({}) keeps changing, so its slot waits while it is copied.",
                    bytes(size)
                ));
            }
            Event::Kept { shard, keys } => say(format!(
                "Kept {} on shard {shard} that a script or another program wrote there after the cut-over. Run `shardwise repair`.",
                counted(keys, "key")
            )),
            Event::Retrying { cause } => say(format!("Trying again, since {cause}")),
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
            Step::Moving => scan_bar("copying"),
            Step::Trimming => scan_bar("trimming"),
        }
    }
}
