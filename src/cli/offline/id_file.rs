//! Reads ids from a file or stdin, in constant memory.

use super::text::printable;
use crate::context::progress_bar;
use anyhow::{Context as _, Result, anyhow, bail};
use indicatif::ProgressBar;
use shardwise::ids::{Column, Doubt, FileError, IdError, IdFile, Layout, LineError, Warning};
use std::fs::File;
use std::io::{IsTerminal, Read};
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
    /// Whether the first row is a header, where the file leaves that unclear or the guess is wrong
    #[arg(long, requires = "ids", value_name = "yes|no", value_parser = clap::builder::BoolishValueParser::new())]
    #[arg(hide_possible_values = true)]
    header: Option<bool>,
    /// Take each whole line as an id, whatever it looks like
    #[arg(long, requires = "ids", conflicts_with_all = ["column", "header"])]
    lines: bool,
}

impl IdFormat {
    /// Gives the warnings about the file, for the caller to show after its result.
    pub fn read<Sink: IdSink>(&self, path: &Path, sink: &mut Sink) -> Result<Vec<String>> {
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
        let input: Box<dyn Read> = if is_stdin {
            Box::new(std::io::stdin())
        } else {
            Box::new(File::open(path).with_context(|| format!("cannot read {name}"))?)
        };
        let (mut input, mut has_ids) = (progress.wrap_read(input), false);
        let mut chunk = vec![0; CHUNK_BYTES];
        loop {
            let length = input.read(&mut chunk).with_context(|| format!("cannot read {name}"))?;
            let result = if length == 0 {
                file.finish(|id, hash| add(sink, &mut has_ids, id, hash))
            } else {
                file.push(
                    &chunk[..length],
                    #[inline(always)]
                    |id, hash| add(sink, &mut has_ids, id, hash),
                )
            };
            sink.flush()?;
            result.map_err(|error| anyhow!("{name}: {}{}", printable(&error.to_string()), fix(&error)))?;
            if length == 0 {
                break;
            }
        }
        progress.finish_and_clear();
        if let Some(header) = file.header().filter(|_| !matches!(self.column(), Some(Column::Name(_)))) {
            eprintln!("note: \"{}\" is read as the header; add --header no if it is an id", printable(header));
        }
        let describe = |it: &Warning| format!("{name}: {}{}", printable(&it.message), self.option_for(it));
        let warnings: Vec<_> = file.warnings().iter().map(describe).collect();
        if !has_ids && !Sink::STREAMS {
            print_warnings(&warnings);
            bail!("--ids gave no ids");
        }
        Ok(warnings)
    }

    fn option_for(&self, warning: &Warning) -> &'static str {
        match warning.code {
            Doubt::Stray if warning.line == 1 => ", or add --header yes",
            _ if self.column.is_some() => "",
            Doubt::Null | Doubt::Padded | Doubt::Wrapped | Doubt::Divided => " (--lines takes each line as it is)",
            _ => "",
        }
    }

    fn column(&self) -> Option<Column> {
        self.column.as_deref().map(Column::from)
    }

    fn layout(&self, has_csv_name: bool, must_answer_at_once: bool) -> Layout {
        if self.lines {
            Layout::Lines
        } else if has_csv_name || self.column.is_some() {
            Layout::Csv { column: self.column(), has_header: self.header }
        } else if let Some(has_header) = self.header {
            Layout::OneColumn { has_header }
        } else if must_answer_at_once {
            Layout::LinesWithWarnings
        } else {
            Layout::LinesUnlessCsv
        }
    }
}

#[inline(always)]
fn add(sink: &mut impl IdSink, has_ids: &mut bool, id: &[u8], hash: u32) {
    *has_ids = true;
    sink.add(id, hash);
}

pub fn print_warnings(warnings: &[String]) {
    warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
}

fn fix(error: &FileError) -> &'static str {
    match error {
        FileError::ColumnNeeded { .. } => "; add --column NAME or --column NUMBER, or --lines if each line is one id",
        FileError::Json | FileError::PrintedTable { .. } | FileError::Wrapped { .. } => {
            "; or add --lines if each line is one id"
        }
        FileError::UnclearHeader { .. } => "; give --column the header's name, or add --header yes or --header no",
        FileError::Id(LineError { cause: IdError::NotUtf8, .. }) => "; save the file as UTF-8",
        _ => "",
    }
}
