//! `shardwise import`

use crate::context::Context;
use std::process::ExitCode;

/// Print the topology that equals another router's configuration
#[derive(clap::Args)]
pub struct Args {}

impl Args {
    pub fn run(self, _context: &Context) -> anyhow::Result<ExitCode> {
        anyhow::bail!("import is not built yet")
    }
}
