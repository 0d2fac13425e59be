//! Generators and files, which feed a tally with no id crossing to JavaScript.

use super::tally::CoreTally;
use crate::exchange::with_input;
use crate::to_json;
use serde::Serialize;
use shardwise::analysis::{Generator, IdKind};
use shardwise::ids::{Column, FileError, IdFile, Layout, Warning};
use wasm_bindgen::prelude::*;

/// Made-up ids.
#[wasm_bindgen]
pub struct CoreGenerator(Generator);

#[wasm_bindgen]
impl CoreGenerator {
    /// Throws a message if there is no such kind.
    #[wasm_bindgen(constructor)]
    pub fn new(kind: &str, seed: u32, prefix: Option<String>, start: u64) -> Result<Self, String> {
        let kind = kind.parse::<IdKind>().map_err(|error| error.to_string())?;
        let generator = Generator::new(kind, seed).with_start(start);
        Ok(Self(match prefix {
            Some(prefix) => generator.with_prefix(&prefix),
            None => generator,
        }))
    }

    /// Counts the next ids.
    pub fn feed(&mut self, tally: &mut CoreTally, count: u32) {
        self.0.generate(count, |id, hash| tally.add(id, hash));
    }
}

/// A file of ids. Its methods throw the JSON of `{message, code, columns}`.
#[wasm_bindgen]
pub struct CoreFile(IdFile);

#[derive(Serialize)]
struct Notes<'file> {
    header: Option<&'file str>,
    rows_without_id: u64,
    warnings: Vec<Warning>,
}

#[wasm_bindgen]
impl CoreFile {
    /// With no `is_csv`, the file is read as lines unless it is plainly CSV.
    #[wasm_bindgen(constructor)]
    pub fn new(is_csv: Option<bool>, name: Option<String>, number: Option<usize>, has_header: Option<bool>) -> Self {
        Self(IdFile::new(match is_csv {
            Some(true) => Layout::Csv { column: name.map(Column::Name).or(number.map(Column::Number)), has_header },
            Some(false) => Layout::Lines,
            None => has_header.map_or(Layout::LinesUnlessCsv, |has_header| Layout::OneColumn { has_header }),
        }))
    }

    /// Counts the ids that are known after the chunk in the input.
    pub fn push(&mut self, tally: &mut CoreTally, length: usize) -> Result<(), String> {
        with_input(length, |chunk| self.0.push(chunk, |id, hash| tally.add(id, hash))).map_err(refusal)
    }

    /// Ends the file, and gives the JSON of `{header, rows_without_id, warnings}`.
    pub fn finish(&mut self, tally: &mut CoreTally) -> Result<String, String> {
        self.0.finish(|id, hash| tally.add(id, hash)).map_err(refusal)?;
        Ok(to_json(&Notes {
            header: self.0.header(),
            rows_without_id: self.0.rows_without_id(),
            warnings: self.0.warnings(),
        }))
    }
}

fn refusal(error: FileError) -> String {
    #[derive(Serialize)]
    struct Refusal {
        message: String,
        code: &'static str,
        columns: Vec<String>,
    }
    let message = error.to_string();
    let (code, columns) = match error {
        FileError::ColumnNeeded { first_row } => ("column_needed", first_row),
        FileError::NoSuchColumn { first_row, .. } => ("no_such_column", first_row),
        FileError::UnclearHeader { .. } => ("unclear_header", Vec::new()),
        FileError::Json | FileError::PrintedTable { .. } | FileError::Wrapped { .. } => ("not_plain_ids", Vec::new()),
        _ => ("bad_file", Vec::new()),
    };
    to_json(&Refusal { message, code, columns })
}
