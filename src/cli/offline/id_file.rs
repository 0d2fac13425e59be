//! Reads ids from a file or stdin, in constant memory.

use super::text::printable;
use crate::context::{decoded, progress_bar};
use anyhow::{Context as _, Result, anyhow};
use indicatif::ProgressBar;
use shardwise::analysis::PaddedIds;
use shardwise::ids::{Column, FileError, IdError, IdFile, Layout, LineError};
use std::fs::File;
use std::io::{BufRead, BufReader, IsTerminal, Read};
use std::path::Path;

const CHUNK_BYTES: usize = 64 * 1024;

/// What a command does with ids.
pub trait IdSink {
    /// Whether it prints a result for each id as it comes.
    const STREAMS: bool = false;

    /// Takes an id's UTF-8 bytes and its hash.
    fn add(&mut self, id: &[u8], hash: u32);

    /// Called before each wait for more input, and at the end.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}

// How to read the file of a command's `--ids`.
#[derive(clap::Args)]
#[command(next_help_heading = "Reading --ids")]
pub struct IdFormat {
    /// Read this column of a CSV file: its header, or its number from 1
    #[arg(long, requires = "ids", value_name = "NAME|NUMBER")]
    column: Option<String>,
    /// Whether a column given by number has a header, if the file leaves that unclear
    #[arg(long, requires = "ids", value_name = "yes|no", value_parser = clap::builder::BoolishValueParser::new())]
    #[arg(hide_possible_values = true)]
    header: Option<bool>,
    /// Take each whole line as an id, even if the file looks like CSV
    #[arg(long, requires = "ids", conflicts_with_all = ["column", "header"])]
    lines: bool,
}

impl IdFormat {
    pub fn read<Sink: IdSink>(&self, path: &Path, sink: &mut Sink) -> Result<()> {
        let is_stdin = path == Path::new("-");
        let name = if is_stdin { "stdin".to_owned() } else { path.display().to_string() };
        let has_csv_name =
            path.extension().is_some_and(|it| ["csv", "tsv"].iter().any(|csv| it.eq_ignore_ascii_case(csv)));
        let mut file = IdFile::new(self.layout(has_csv_name, is_stdin && Sink::STREAMS));
        let is_terminal_busy =
            is_stdin && std::io::stdin().is_terminal() || Sink::STREAMS && std::io::stdout().is_terminal();
        let progress = match path.metadata() {
            _ if is_terminal_busy => ProgressBar::hidden(),
            Ok(it) if it.is_file() && !is_stdin => {
                progress_bar(Some(it.len()), "{wide_bar} {bytes}/{total_bytes} {eta}")
            }
            _ => progress_bar(None, "{spinner} {bytes} read"),
        };
        let input = if is_stdin { open_stdin(&progress) } else { open_file(path, &progress) };
        let mut input = input.with_context(|| format!("cannot read {name}"))?;
        let mut chunk = vec![0; CHUNK_BYTES];
        loop {
            let length = input.read(&mut chunk).with_context(|| format!("cannot read {name}"))?;
            let visit = |id: &[u8], hash| sink.add(id, hash);
            let result = if length == 0 { file.finish(visit) } else { file.push(&chunk[..length], visit) };
            sink.flush()?;
            result.map_err(|error| anyhow!("{name}: {}{}", printable(&error.to_string()), fix(&error)))?;
            if length == 0 {
                break;
            }
        }
        progress.finish_and_clear();
        if let Some(header) = file.header().filter(|_| !matches!(self.column(), Some(Column::Name(_)))) {
            eprintln!("note: \"{}\" is read as the header, not as an id", printable(header));
        }
        if file.rows_without_id() > 0 {
            eprintln!("warning: rows of {name} left out for having no id: {}", file.rows_without_id());
        }
        Ok(())
    }

    fn column(&self) -> Option<Column> {
        self.column.as_deref().map(Column::from)
    }

    fn layout(&self, has_csv_name: bool, must_answer_at_once: bool) -> Layout {
        if self.lines {
            Layout::Lines
        } else if has_csv_name || self.column.is_some() || self.header.is_some() {
            Layout::Csv { column: self.column(), has_header: self.header }
        } else if must_answer_at_once {
            Layout::Lines
        } else {
            Layout::LinesUnlessCsv
        }
    }
}

pub fn warn_of_padding(padded: &PaddedIds) {
    if let Some(example) = padded.examples.first() {
        eprintln!(
            "warning: white space begins or ends {} of the ids, such as {:?}; it is hashed as part of the id",
            padded.count,
            &example[..example.floor_char_boundary(80)]
        );
    }
}

fn open_file(path: &Path, progress: &ProgressBar) -> std::io::Result<Box<dyn Read>> {
    Ok(Box::new(decoded(progress.wrap_read(File::open(path)?))))
}

fn open_stdin(progress: &ProgressBar) -> std::io::Result<Box<dyn Read>> {
    // The decoder waits for three bytes, which would hold up the answer to a first line of two.
    let mut stdin = BufReader::new(progress.wrap_read(std::io::stdin()));
    Ok(if stdin.fill_buf()?.is_ascii() { Box::new(stdin) } else { Box::new(decoded(stdin)) })
}

fn fix(error: &FileError) -> &'static str {
    match error {
        FileError::ColumnNeeded { .. } => "; add --column NAME or --column NUMBER, or --lines if each line is one id",
        FileError::UnclearHeader { .. } => "; give --column the header's name, or add --header yes or --header no",
        FileError::Id(LineError { cause: IdError::NotUtf8, .. }) => "; save the file as UTF-8",
        _ => "",
    }
}
