//! `shardwise top`

use super::{bytes, http};
use crate::context::{Context, print_json, print_line, print_table};
use anyhow::{Context as _, Result};
use serde::{Deserialize, Serialize};
use serde_json::json;
use shardwise::native::admin::{Load, Monitor, ShardLoad};
use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::Duration;

const HOT_IDS_SHOWN: usize = 10;
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

/// Watch each shard's commands, memory, latency and lag
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  shardwise top
  SHARDWISE_PROXY_TOKEN=… shardwise top --proxy http://127.0.0.1:8380
  shardwise top --json --count 1")]
pub struct Args {
    /// Also show the hottest ids, from this proxy's --http port; its token is read from SHARDWISE_PROXY_TOKEN
    #[arg(long, value_name = "URL")]
    proxy: Option<String>,
    /// The time between readings
    #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = interval)]
    interval: Duration,
    /// Stop after this many readings [default: go on until Ctrl-C]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
}

#[derive(Serialize, Deserialize)]
struct HotId {
    id: String,
    shard: String,
    commands_per_second: u64,
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.1..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("write a number of seconds from 0.1 to 3600")
}

impl Args {
    pub async fn run(self, context: &Context) -> Result<ExitCode> {
        // A slip in the URL or the token ends the command. A proxy that goes away later does not.
        self.hot_ids().await?;
        let mut monitor = Monitor::new(context.load_listing()?).await?;
        monitor.read().await?;
        for _ in 0..self.count.unwrap_or(u64::MAX) {
            tokio::time::sleep(self.interval).await;
            let (load, hot) = (monitor.read().await?, self.hot_ids().await);
            let problem = hot.as_ref().err().map(|error| format!("{error:#}"));
            let hot = hot.unwrap_or_default();
            if context.json {
                let mut line = json!(load);
                (line["hot_ids"], line["proxy_problem"]) = (json!(hot), json!(problem));
                print_json(&line)?;
            } else {
                draw(&load, &hot.unwrap_or_default(), problem)?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }

    async fn hot_ids(&self) -> Result<Option<Vec<HotId>>> {
        #[derive(Deserialize)]
        struct Hot {
            ids: Vec<HotId>,
        }
        let Some(url) = self.proxy.clone() else { return Ok(None) };
        let ask = move || http::get::<Hot>(&url, "/v1/hot", "SHARDWISE_PROXY_TOKEN", "proxy");
        let hot = tokio::task::spawn_blocking(ask).await?;
        Ok(Some(hot.context("cannot ask the proxy's --http port for the hottest ids")?.ids))
    }
}

fn draw(load: &Load, hot: &[HotId], proxy_problem: Option<String>) -> Result<()> {
    let clear = if std::io::stdout().is_terminal() { CLEAR_SCREEN } else { "" };
    let migration = load.migration.as_ref().map(|it| match it.returning {
        true => format!(", cancelling a migration: {} slots have yet to go back", it.slots_left),
        false => format!(", migrating: {} of {} slots have moved", it.slots_moved, it.slots_moved + it.slots_left),
    });
    print_line(format_args!("{clear}Epoch {}{}", load.epoch, migration.unwrap_or_default()))?;
    print_table(&["SHARD", "PRIMARY", "COMMANDS/S", "KEYS", "MEMORY", "LATENCY", "LAG"], load.shards.iter().map(row))?;
    if !hot.is_empty() {
        let row = |hot: &HotId| {
            let printable = |text: &str| text.replace(char::is_control, " ");
            vec![printable(&hot.id), printable(&hot.shard), hot.commands_per_second.to_string()]
        };
        print_line("")?;
        print_table(&["HOTTEST IDS", "SHARD", "COMMANDS/S"], hot.iter().take(HOT_IDS_SHOWN).map(row))?;
    }
    let mut problems = load.shards.iter().filter_map(|shard| shard.problem.clone()).chain(proxy_problem);
    problems.try_for_each(|problem| print_line(format_args!("problem: {problem}")))?;
    print_line("")
}

fn row(shard: &ShardLoad) -> Vec<String> {
    let limit = shard.memory_limit_bytes.map(|limit| format!(" of {}", bytes(limit))).unwrap_or_default();
    let cells = [
        Some(shard.shard.clone()),
        shard.address.clone(),
        shard.commands_per_second.map(|rate| rate.to_string()),
        shard.keys.map(|keys| keys.to_string()),
        shard.memory_bytes.map(|used| bytes(used) + &limit),
        shard.latency_ms.map(|latency| format!("{latency:.2} ms")),
        shard.lag_bytes.map(bytes),
    ];
    cells.map(|cell| cell.unwrap_or_else(|| "-".to_owned())).into()
}
