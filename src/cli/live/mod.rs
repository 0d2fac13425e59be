//! Commands that talk to servers.

mod adopt;
pub mod census;
mod demo;
mod doctor;
mod exec;
mod migrate;
mod worker;

use crate::context::{Context, print_line};
use anyhow::{Result, bail};
use std::io::IsTerminal;
use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    Exec(exec::Args),
    Doctor(doctor::Args),
    Adopt(adopt::Args),
    Migrate(migrate::Args),
    /// Print the topology without credentials, if the servers' placement records agree with it
    ///
    /// This is what to give a Worker or any other router that cannot check the servers itself. Servers that are all
    /// empty get their first record.
    #[command(after_help = "Example:\n  shardwise export > public-topology.json")]
    Export,
    Demo(demo::Args),
}

impl Command {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        block_on(async {
            match self {
                Self::Exec(args) => args.run(context).await,
                Self::Doctor(args) => args.run(context).await,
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
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(job);
    // A name look-up that hangs must not keep the process alive.
    runtime.shutdown_background();
    result
}

async fn export(context: &Context) -> Result<ExitCode> {
    let topology = context.load_topology()?;
    for outage in shardwise::native::admin::verify(topology.clone()).await? {
        eprintln!("warning: not checked: {outage}");
    }
    print_line(serde_json::to_string(&topology.file().without_credentials())?)?;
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
        bail!("nothing was changed; answer yes, or pass --yes");
    }
    Ok(())
}

fn bytes(count: u64) -> String {
    indicatif::HumanBytes(count).to_string()
}
