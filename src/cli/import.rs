//! `shardwise import`

use crate::context::{Context, print_json, print_line};
use anyhow::{Context as _, Result};
use shardwise::spring::{self, MAX_SOURCE_BYTES, Options, Source};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

/// Print the topology that equals another router's configuration
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Format {
    /// Import the Java router's Spring configuration, and list on stderr what is not carried over
    #[command(
        after_help = "Example:\n  shardwise import spring app.xml redis.xml *.properties --profile live > topology.json"
    )]
    Spring {
        /// The XML file that the service loads
        xml: PathBuf,
        /// The XML files that it imports, and the properties files that they name. Any other holds system properties
        files: Vec<PathBuf>,
        /// The active Spring profiles, or "default" if none is
        #[arg(long = "profile", value_name = "NAME", value_delimiter = ',')]
        profiles: Vec<String>,
        /// The router bean, if the file has several
        #[arg(long, value_name = "ID")]
        bean: Option<String>,
    },
}

impl Args {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let Format::Spring { xml, files, profiles, bean } = self.format;
        let is_xml = |path: &PathBuf| path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("xml"));
        anyhow::ensure!(
            is_xml(&xml) || !files.iter().any(is_xml),
            "the XML file goes first, and then the properties files"
        );
        let files = [xml].iter().chain(&files).map(|path| read(path)).collect::<Result<Vec<_>>>()?;
        let sources: Vec<_> = files.iter().map(|(name, bytes)| Source { name, bytes }).collect();
        let imported = spring::import(sources[0], &sources[1..], &Options { profiles, router: bean })?;
        if context.json {
            print_json(&imported.file)?;
        } else {
            print_line(imported.file.to_json().trim_end())?;
        }
        for note in imported.notes {
            eprintln!("note: {note}");
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// The file's name and contents. Reads no further than just past the size limit, which the import then reports.
fn read(path: &Path) -> Result<(String, Vec<u8>)> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_SOURCE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    Ok((path.display().to_string(), bytes))
}
