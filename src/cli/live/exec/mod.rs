//! `shardwise exec`

mod batch;
mod reply;

use crate::context::Context;
use anyhow::{Context as _, Result, bail};
use shardwise::keys::jdk;
use shardwise::native::redis::{self, Arg, Cmd, Value};
use shardwise::native::{Client, Error, Handle};
use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

/// Run a Redis command on an id's shard
#[derive(clap::Args)]
#[command(after_help = "\
Options go before the command, whose words are sent to Redis as they are.

Examples:
  shardwise exec user1 SET cart:user1 3
  shardwise exec --read user1 LRANGE history:user1 0 -1
  printf 'user1 INCR visits:user1\\nuser2 GET \"a key\"\\n' | shardwise exec --batch")]
pub struct Args {
    /// Use a replica, which may lag, and refuse writes
    #[arg(long)]
    read: bool,
    /// Read lines of `ID COMMAND…` from stdin, quoted as in redis-cli, and answer each on one line
    #[arg(long, conflicts_with_all = ["id", "command", "raw"])]
    batch: bool,
    /// Take ID as a shard's name, to reach pinned keys on its primary
    #[arg(long, conflicts_with_all = ["read", "batch"])]
    shard: bool,
    /// Serialize the command's keys as Spring's RedisTemplate does
    #[arg(long)]
    jdk_keys: bool,
    /// Print a string reply's bytes exactly, with no quoting and no newline
    #[arg(long)]
    raw: bool,
    /// The id whose shard runs the command
    #[arg(required_unless_present = "batch", allow_negative_numbers = true)]
    id: Option<String>,
    /// The command and its arguments
    #[arg(required_unless_present = "batch", trailing_var_arg = true, allow_hyphen_values = true)]
    command: Vec<OsString>,
}

impl Args {
    pub async fn run(self, context: &Context) -> Result<ExitCode> {
        let is_option = |word: &&OsString| {
            ["--json", "--read", "--raw", "--shard", "--jdk-keys", "-t", "--topology"]
                .iter()
                .any(|option| word.to_string_lossy().split('=').next() == Some(option))
        };
        if let Some(option) =
            self.command.iter().find(is_option).filter(|_| !std::env::args_os().any(|word| word == "--"))
        {
            eprintln!("error: put {} before the id; to send it to Redis, write -- before the id", option.display());
            return Ok(ExitCode::from(2));
        }
        let client = Client::with_options(context.load_listing()?, Default::default());
        let Some(id) = &self.id else { return batch::run(&self, context, &client?).await };
        let mut command = Cmd::new();
        self.command.iter().for_each(|word| _ = command.arg(word.as_encoded_bytes()));
        let result = async {
            let client = client?;
            let command = self.encode_keys(&client, id, command).await?;
            let mut handle = self.handle(&client, id);
            Ok::<Value, Error>(command.query_async(&mut handle).await?)
        }
        .await;
        let mut out = Vec::new();
        match &result {
            _ if context.json => reply::write_json(&mut out, &result),
            Ok(Value::BulkString(bytes)) if self.raw => out.extend_from_slice(bytes),
            Ok(Value::Array(items)) if !items.is_empty() => {
                items.iter().for_each(|item| reply::write_line(&mut out, item))
            }
            Ok(value) => reply::write_line(&mut out, value),
            Err(error) => bail!("{}", reply::describe(error)),
        }
        let mut stdout = std::io::stdout().lock();
        stdout.write_all(&out).and_then(|()| stdout.flush()).context("cannot print the reply")?;
        Ok(if result.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    fn handle(&self, client: &Client, id: &str) -> Handle {
        match (self.shard, self.read) {
            (true, _) => client.shard(id),
            (_, true) => client.read(id),
            _ => client.write(id),
        }
    }

    async fn encode_keys(&self, client: &Client, id: &str, command: Cmd) -> Result<Cmd, Error> {
        if !self.jdk_keys {
            return Ok(command);
        }
        let keys = self.handle(client, id).key_positions(&command).await?;
        let words = Vec::from_iter(
            command
                .args_iter()
                .filter_map(|argument| if let Arg::Simple(bytes) = argument { Some(bytes) } else { None }),
        );
        let is = |position: usize, word: &str| words[position].eq_ignore_ascii_case(word.as_bytes());
        let is_pattern = |position: usize| {
            is(0, "KEYS") && position == 1 || is(0, "SCAN") && position > 2 && is(position - 1, "MATCH")
        };
        let mut encoded = redis::Cmd::new();
        for (position, &bytes) in words.iter().enumerate() {
            if keys.contains(&position) || is_pattern(position) {
                let text = str::from_utf8(bytes)
                    .map_err(|_| Error::Refused("a JDK-serialized key must be UTF-8 text".to_owned()))?;
                encoded.arg(if is_pattern(position) { jdk::encode_pattern(text) } else { jdk::encode(text) });
            } else {
                encoded.arg(bytes);
            }
        }
        Ok(encoded)
    }
}
