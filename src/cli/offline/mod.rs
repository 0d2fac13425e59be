//! Commands that need no server.

mod check;

use crate::context::Context;
use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Validate the topology file, without contacting any server
    Check,
}

impl Command {
    pub fn run(self, context: &Context) -> anyhow::Result<ExitCode> {
        match self {
            Self::Check => check::run(context),
        }
    }
}
