//! What every command shares: the topology file, and how results are shown and saved.

use anyhow::{Context as _, Result};
use indicatif::{ProgressBar, ProgressStyle};
use shardwise::Topology;
use shardwise::native::Listing;
use shardwise::topology::TopologyFile;
use std::io::Write;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Context {
    /// The topology file
    #[arg(
        short,
        long,
        global = true,
        value_name = "FILE",
        env = "SHARDWISE_TOPOLOGY",
        default_value = "topology.json"
    )]
    pub topology: PathBuf,
    /// Print JSON, one line for each result
    #[arg(long, global = true)]
    pub json: bool,
}

impl Context {
    pub fn load_topology(&self) -> Result<Topology> {
        Topology::parse(&self.topology_text()?).with_context(|| self.topology.display().to_string())
    }

    /// Where the topology that follows a moving one goes, unless the user says.
    pub fn final_path(&self) -> PathBuf {
        self.topology.with_extension("final.json")
    }

    /// For commands that ask the servers, and so can take a file that has been edited and not yet migrated.
    pub fn load_listing(&self) -> Result<Listing> {
        Listing::parse(&self.topology_text()?).with_context(|| self.topology.display().to_string())
    }

    pub fn topology_text(&self) -> Result<String> {
        read_topology_text(&self.topology).context("no topology (name one with -t FILE or SHARDWISE_TOPOLOGY)")
    }
}

pub fn read_topology_text(path: &Path) -> Result<String> {
    Ok(Listing::read_text(path)?)
}

/// Replaces the file in one step, so that a client watching it never reads half. It keeps a symbolic link and the file's
/// permissions, except that credentials go only where they were already, or in a file private to its owner.
pub fn save_topology(path: &Path, file: &TopologyFile) -> Result<()> {
    let save = || -> std::io::Result<()> {
        let path = &path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let mut draft = tempfile::Builder::new();
        #[cfg(unix)]
        if !file.has_credentials() {
            draft.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
        }
        let mut draft = draft.tempfile_in(folder_of(path))?;
        let held_credentials = || {
            read_topology_text(path).is_ok_and(|text| TopologyFile::parse(&text).is_ok_and(|old| old.has_credentials()))
        };
        if let Some(existing) = path.metadata().ok().filter(|_| !file.has_credentials() || held_credentials()) {
            draft.as_file().set_permissions(existing.permissions())?;
        }
        draft.write_all(file.to_json().as_bytes())?;
        draft.persist(path)?.sync_all()
    };
    save().with_context(|| format!("cannot write {}", path.display()))
}

/// Finds a slip in a path before long work rather than after it.
pub fn require_writable(path: &Path) -> Result<()> {
    anyhow::ensure!(!path.is_dir(), "cannot write {}: it is a folder", path.display());
    tempfile::tempfile_in(folder_of(path)).map(drop).with_context(|| format!("cannot write {}", path.display()))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Prints a line of results. Unlike `println!`, it reports a closed pipe and does not panic.
pub fn print_line(line: impl std::fmt::Display) -> Result<()> {
    Ok(writeln!(std::io::stdout().lock(), "{line}")?)
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print_line(serde_json::to_string(value)?)
}

pub fn print_table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> Result<()> {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(header).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    print_line(table.trim_fmt())
}

/// A bar on stderr, drawn only on a terminal and cleared when dropped. `template` is indicatif's.
pub fn progress_bar(length: Option<u64>, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is a constant");
    length
        .map_or_else(ProgressBar::no_length, ProgressBar::new)
        .with_style(style)
        .with_finish(indicatif::ProgressFinish::AndClear)
}
