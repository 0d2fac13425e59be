//! Commands that need no server.

mod analyze;
mod check;
mod id_file;
mod plan;
mod route;
mod text;

use crate::context::Context;
use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Validate the topology file, without contacting any server
    #[command(after_help = "Examples:\n  shardwise check\n  shardwise -t staging.json check --json")]
    Check,
    Route(route::Args),
    Analyze(analyze::Args),
    Plan(plan::Args),
}

impl Command {
    pub fn run(self, context: &Context) -> anyhow::Result<ExitCode> {
        match self {
            Self::Check => check::run(context),
            Self::Route(args) => args.run(context),
            Self::Analyze(args) => args.run(context),
            Self::Plan(args) => args.run(context),
        }
    }
}
