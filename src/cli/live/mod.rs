//! Commands that talk to servers.

mod adopt;
pub mod census;
mod demo;
mod doctor;
mod events;
mod exec;
mod http;
mod keys;
mod migrate;
mod proxy;
mod repair;
mod signals;
mod top;
mod worker;

use crate::context::{Context, print_line};
use anyhow::{Result, bail};
use std::io::IsTerminal;
use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    Proxy(Box<proxy::Args>),
    Migrate(migrate::Args),
    Exec(exec::Args),
    Doctor(doctor::Args),
    Top(top::Args),
    Keys(keys::Args),
    Repair(repair::Args),
    Adopt(adopt::Args),
    /// Print the topology that the servers follow, without credentials
    ///
    /// Any file that reaches one of the servers will do, so this recovers a file that is lost or out of date. It is also
    /// what to give a router that cannot ask the servers itself. Servers that are all empty get their first record.
    #[command(after_help = "Example:\n  shardwise -t old.json export > topology.json")]
    Export,
    Demo(demo::Args),
}

impl Command {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        block_on(async {
            match self {
                Self::Proxy(args) => args.run(context).await,
                Self::Exec(args) => args.run(context).await,
                Self::Doctor(args) => args.run(context).await,
                Self::Top(args) => args.run(context).await,
                Self::Keys(args) => args.run(context).await,
                Self::Repair(args) => args.run(context).await,
                Self::Adopt(args) => args.run(context).await,
                Self::Migrate(args) => args.run(context).await,
                Self::Export => export(context).await,
                Self::Demo(args) => args.run(context).await,
            }
        })
    }
}

/// One thread is enough: the servers do the work.
pub fn block_on<T>(job: impl Future<Output = Result<T>>) -> Result<T> {
    // Each shard and each caller takes a file descriptor, and the usual soft limit is 1,024.
    _ = rlimit::increase_nofile_limit(u64::MAX);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(job);
    // A name look-up that hangs must not keep the process alive.
    runtime.shutdown_background();
    result
}

async fn export(context: &Context) -> Result<ExitCode> {
    let export = shardwise::native::admin::export(context.load_listing()?).await?;
    export.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    print_line(serde_json::to_string(&export.file.without_credentials())?)?;
    Ok(ExitCode::SUCCESS)
}

/// Asks on the terminal, or reads one line from a pipe. Anything but yes stops the command.
fn confirm(question: &str, yes: bool) -> Result<()> {
    if yes {
        return Ok(());
    }
    eprint!("{question} [y/N] ");
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    if !std::io::stdin().is_terminal() {
        eprintln!();
    }
    if !["y", "yes"].contains(&answer.trim().to_lowercase().as_str()) {
        bail!(shardwise::native::Error::Refused("nothing was changed; answer yes, or pass --yes".to_owned()));
    }
    Ok(())
}

/// Such as `1 key` and `2 keys`.
fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    match count.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}

fn bytes(count: u64) -> String {
    indicatif::HumanBytes(count).to_string()
}
