//! `shardwise analyze --live`, and the parts of a census that other commands show too.

use super::bytes;
use crate::context::{Context, print_json, print_line, print_table, progress_bar};
use anyhow::Result;
use indicatif::ProgressBar;
use shardwise::native::admin::{Census, KeyShape, take_census};
use std::fmt::Write;
use std::process::ExitCode;

const SHAPES_SHOWN: usize = 20;

pub async fn run(context: &Context) -> Result<ExitCode> {
    let bar = scan_bar("scanning");
    let census = take_census(context.load_listing()?, &|scanned, total| show_progress(&bar, scanned, total)).await?;
    drop(bar);
    if context.json {
        let mut report = serde_json::json!(census);
        report["counts"] = census.shards.iter().map(|shard| (shard.shard.clone(), shard.keys)).collect();
        print_json(&report)?;
        return Ok(ExitCode::SUCCESS);
    }
    let row = |shard: &shardwise::native::admin::ShardCensus| {
        let counts = [shard.pinned, shard.unmatched, shard.misplaced].map(|count| count.to_string());
        [shard.shard.clone(), shard.keys.to_string(), bytes(shard.bytes)].into_iter().chain(counts).collect()
    };
    print_table(&["SHARD", "KEYS", "MEMORY", "PINNED", "UNMATCHED", "MISPLACED"], census.shards.iter().map(row))?;
    if !census.biggest.is_empty() {
        print_line("")?;
        let rows = census.biggest.iter().map(|key| vec![key.key.clone(), key.shard.clone(), bytes(key.bytes)]);
        print_table(&["BIGGEST KEYS", "SHARD", "MEMORY"], rows)?;
    }
    if !census.heaviest.is_empty() {
        print_line("")?;
        let rows = census
            .heaviest
            .iter()
            .map(|id| vec![id.id.clone(), id.shard.clone(), id.keys.to_string(), bytes(id.bytes)]);
        print_table(&["HEAVIEST IDS", "SHARD", "KEYS", "MEMORY"], rows)?;
        if census.heaviest_shortfall_bytes > 0 {
            let shortfall = bytes(census.heaviest_shortfall_bytes);
            print_line(format_args!("With so many ids, each figure may be short by up to {shortfall}."))?;
        }
    }
    let verdict = if census.unmatched.is_empty() && census.misplaced.is_empty() {
        "\nEvery key is where it belongs."
    } else {
        ""
    };
    print_line(format!("{}{}{verdict}", rules_text(&census), strays_text(&census)).trim_end())?;
    Ok(ExitCode::SUCCESS)
}

pub fn scan_bar(step: &'static str) -> ProgressBar {
    progress_bar(Some(0), "{prefix:9} {wide_bar} {percent:>3}%, {eta} left, {msg}").with_prefix(step)
}

pub fn show_progress(bar: &ProgressBar, scanned: u64, total: u64) {
    bar.set_length(total.max(scanned));
    bar.set_position(scanned);
    bar.set_message(format!("{scanned} keys"));
}

/// What each rule takes for the id, which only a person can confirm.
pub fn rules_text(census: &Census) -> String {
    let mut text = String::new();
    for rule in &census.rules {
        let end = if rule.examples.is_empty() { '.' } else { ':' };
        _ = writeln!(text, "\nThe rule {:?} matches {} keys{end}", rule.rule, rule.keys);
        rule.examples.iter().for_each(|(key, id)| _ = writeln!(text, "  {key} belongs to the id {id}"));
    }
    text
}

pub fn strays_text(census: &Census) -> String {
    let section = |title: &str, shapes: &[KeyShape]| {
        let lines: String = shapes.iter().take(SHAPES_SHOWN).map(|shape| format!("  {shape}\n")).collect();
        if shapes.is_empty() { lines } else { format!("\n{title}:\n{lines}") }
    };
    section(
        "Keys that match no rule (add one to \"keys\", or to \"pinned\" if they belong to no id)",
        &census.unmatched,
    ) + &section("Keys on a shard where their id does not belong", &census.misplaced)
}
