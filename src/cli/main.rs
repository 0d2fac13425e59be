//! The `shardwise` command.

mod context;
mod import;
mod live;
mod offline;

use clap::{CommandFactory, Parser, Subcommand};
use context::Context;
use std::io::{ErrorKind, Write};
use std::process::ExitCode;

/// Replies are many small allocations, which the system allocator is slow at.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Redis sharding by configuration alone
#[derive(Parser)]
#[command(version, after_help = EXAMPLES)]
struct Cli {
    #[command(flatten)]
    context: Context,
    #[command(subcommand)]
    command: Command,
}

const EXAMPLES: &str = "\
Examples:
  shardwise demo                          start two local shards and use them
  shardwise proxy                         serve ./topology.json to any Redis client, on 127.0.0.1:6380
  shardwise migrate                       make the servers match the file, with callers running
  shardwise doctor                        hold the servers against the file
  shardwise top                           watch the load on each shard
  shardwise route user1                   show the shard of an id
  shardwise exec user1 SET cart:user1 3   run a command on that shard";

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Offline(offline::Command),
    #[command(flatten)]
    Live(live::Command),
    Import(import::Args),
    /// Print the JSON Schema of a topology file, for editors
    #[command(after_help = "Example:\n  shardwise schema > topology.schema.json")]
    Schema,
    /// Print a completion script for a shell
    #[command(
        after_help = "Example:\n  shardwise completions bash > ~/.local/share/bash-completion/completions/shardwise"
    )]
    Completions {
        shell: clap_complete::Shell,
    },
}

fn run(Cli { context, command }: Cli) -> anyhow::Result<ExitCode> {
    match command {
        Command::Offline(offline::Command::Analyze(args)) if args.live => live::block_on(live::census::run(&context)),
        Command::Offline(command) => command.run(&context),
        Command::Live(command) => command.run(&context),
        Command::Import(args) => args.run(&context),
        Command::Schema => print(shardwise::topology::TopologyFile::json_schema().as_bytes()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "shardwise", &mut script);
            print(&script)
        }
    }
}

fn print(text: &[u8]) -> anyhow::Result<ExitCode> {
    std::io::stdout().write_all(text)?;
    Ok(ExitCode::SUCCESS)
}

/// The last line of a command that fails under `--json`.
fn print_json_error(message: &str, kind: &str) {
    _ = context::print_json(&serde_json::json!({ "event": "error", "error": message, "kind": kind }));
}

fn kind(error: &anyhow::Error) -> &'static str {
    match error.downcast_ref::<shardwise::native::Error>() {
        Some(error) => error.code(),
        None if error.is::<shardwise::InvalidTopology>() => "CONFIG",
        None => "FAILED",
    }
}

fn main() -> ExitCode {
    let cli = Cli::try_parse().unwrap_or_else(|error| {
        let wants_json = std::env::args_os().take_while(|word| word != "--").any(|word| word == "--json");
        if wants_json && error.use_stderr() {
            print_json_error(error.to_string().trim_start_matches("error: ").trim_end(), "USAGE");
        }
        error.exit()
    });
    let is_json = cli.context.json;
    let is_listing = match &cli.command {
        Command::Offline(command) => !matches!(command, offline::Command::Check),
        Command::Live(live::Command::Top(_)) => true,
        command => !matches!(command, Command::Live(_)),
    };
    run(cli).unwrap_or_else(|error| {
        // A reader such as `head` has all that it wants of a listing. Other commands' exit codes are verdicts.
        if is_listing
            && error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
        {
            return ExitCode::SUCCESS;
        }
        eprintln!("error: {error:#}");
        if is_json {
            print_json_error(&format!("{error:#}"), kind(&error));
        }
        ExitCode::FAILURE
    })
}
