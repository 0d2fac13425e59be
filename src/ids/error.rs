//! Why a file's ids cannot be read.

use super::records::{MAX_COLUMNS, MAX_ROW_BYTES};
use super::{Column, LineError};
use crate::text::TextError;

const PLAIN_EXPORT: &str = "export plain values, as with psql --csv, mysql --batch, sqlite3 -csv or redis-cli --raw";

/// Why a file's ids cannot be read.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages explain the variants")]
#[non_exhaustive]
pub enum FileError {
    #[error(transparent)]
    Text(#[from] TextError),
    #[error(transparent)]
    Id(#[from] LineError),
    #[error("this is JSON, not a list of ids; write one id on each line, as jq -r does")]
    Json,
    #[error("line {line} is the border of a printed table, whose padding cannot be told from its ids; {PLAIN_EXPORT}")]
    PrintedTable { line: u64 },
    #[error("line {line}: most lines have marks around them, as in {marks}; remove them, or {PLAIN_EXPORT}")]
    Wrapped { line: u64, marks: String },
    #[error("this is CSV whose first row is {}, and no column of ids was chosen", quoted_row(.first_row))]
    ColumnNeeded { first_row: Vec<String> },
    #[error("there is no column {column}; the first row is {}", quoted_row(.first_row))]
    NoSuchColumn { column: Column, first_row: Vec<String> },
    #[error("columns {first} and {second} both have that name; choose one by number")]
    RepeatedName { first: usize, second: usize },
    #[error("line {line}: {} could be a header or an id", quoted(.cell))]
    UnclearHeader { line: u64, cell: String },
    #[error(
        "commas and semicolons both cut every row evenly; add a header row, or put quotes around the text that holds one"
    )]
    UnclearSeparator,
    #[error("line {line}: the row has more than the usual {width} cells; put quotes around text with a separator")]
    ExtraCells { line: u64, width: usize },
    #[error("line {line}: a quote is never closed")]
    OpenQuote { line: u64 },
    #[error("line {line}: a quote is never closed, or the row is longer than the limit of {MAX_ROW_BYTES} bytes")]
    LongRow { line: u64 },
    #[error("line {line}: the row has more than the limit of {MAX_COLUMNS} cells; put each id on a line of its own")]
    WideRow { line: u64 },
}

/// The start of a text, with JSON's escapes for control characters.
pub(super) fn quoted(text: &str) -> String {
    serde_json::to_string(&text[..text.floor_char_boundary(60)]).unwrap_or_default()
}

fn quoted_row(cells: &[String]) -> String {
    const SHOWN: usize = 20;
    let shown: Vec<_> = cells.iter().take(SHOWN).map(|cell| quoted(cell)).collect();
    shown.join(", ") + if cells.len() > SHOWN { ", …" } else { "" }
}
