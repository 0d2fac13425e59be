//! Finds a table's column of ids, and its header.

use super::FileError;
use super::error::quoted;
use super::shape::{has_digit, is_null, names_ids};
use super::survey::{Survey, SurveyedRow};
use std::fmt;

/// How far down a header is looked for.
pub(super) const TITLE_ROWS: usize = 10;

/// A column of a CSV file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Column {
    /// The text of its header, in any letter case, and with spaces, `_` or `-` between its words.
    Name(String),
    /// Its position, from 1.
    Number(usize),
}

/// Digits are a number, and any other text is a name.
impl From<&str> for Column {
    fn from(text: &str) -> Self {
        text.parse().map_or_else(|_| Self::Name(text.to_owned()), Self::Number)
    }
}

impl fmt::Display for Column {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(&quoted(name)),
            Self::Number(number) => number.fmt(f),
        }
    }
}

/// Where the ids are.
#[derive(Default)]
pub(super) struct Location {
    pub column: usize,
    /// The number of cells in a row.
    pub width: usize,
    /// The line of the header, or 0 if there is none. The ids come after it.
    pub header_line: u64,
    pub header: Option<String>,
    /// Whether the header shows that a space follows every separator, and so is no part of the id.
    pub follows_space: bool,
}

impl Location {
    fn below(header: &SurveyedRow, column: usize) -> Self {
        let follows_space = column > 0 && header.cells[1..].iter().all(|cell| cell.starts_with(' '));
        let (width, header_line) = (header.cells.len(), header.line);
        Self { column, width, header_line, header: Some(header.cell(column).to_owned()), follows_space }
    }
}

impl Column {
    pub(super) fn locate(&self, survey: &Survey, has_header: Option<bool>) -> Result<Location, FileError> {
        let found = match *self {
            _ if survey.rows.is_empty() => Some(Location::default()),
            Self::Name(ref name) => by_name(survey, name)?,
            Self::Number(_) if survey.is_ambiguous => return Err(FileError::UnclearSeparator),
            Self::Number(number) => by_number(survey, number, has_header)?,
        };
        found.ok_or_else(|| FileError::NoSuchColumn { column: self.clone(), first_row: survey.first_row() })
    }
}

/// The table's first row is tried first, then the next few, then the title.
fn by_name(survey: &Survey, name: &str) -> Result<Option<Location>, FileError> {
    let (title, table) = survey.title_and_table();
    for (position, row) in table.iter().take(TITLE_ROWS + 1).chain(title).enumerate() {
        // Below the table's first row, the name could be a value.
        let is_header = |column| {
            position == 0
                || row.line < table[0].line
                || survey.is_one_column()
                || heads(row, &table[position + 1..], column)
        };
        match columns_named(row, name)[..] {
            [column] if is_header(column) => return Ok(Some(Location::below(row, column))),
            [first, second, ..] if position == 0 => {
                return Err(FileError::RepeatedName { first: first + 1, second: second + 1 });
            }
            _ => {}
        }
    }
    Ok(None)
}

/// A name as written is preferred to one in another letter case or with other marks between its words.
fn columns_named(row: &SurveyedRow, name: &str) -> Vec<usize> {
    let plain = |text: &str| text.replace([' ', '_', '-'], "").to_ascii_lowercase();
    let is_exact = row.cells.iter().any(|cell| cell == name);
    let is_named = |cell: &str| if is_exact { cell == name } else { plain(cell) == plain(name) };
    (0..row.cells.len()).filter(|&column| is_named(row.cell(column))).collect()
}

/// A cell heads its column if it is above ids with digits, or if its row is all words and it does not come again.
fn heads(row: &SurveyedRow, below: &[SurveyedRow], column: usize) -> bool {
    let cells_below = || below.iter().map(|other| other.cell(column));
    2 * cells_below().filter(|cell| has_digit(cell)).count() > below.len()
        || !row.cells.iter().any(|cell| has_digit(cell)) && cells_below().all(|cell| cell != row.cell(column))
}

fn by_number(survey: &Survey, number: usize, has_header: Option<bool>) -> Result<Option<Location>, FileError> {
    let first = &survey.title_and_table().1[0];
    let width = survey.width.max(first.cells.len());
    let Some(column) = number.checked_sub(1).filter(|&column| column < width) else { return Ok(None) };
    match has_header.or_else(|| guess_header(survey, column)) {
        Some(true) => Ok(Some(Location::below(first, column))),
        Some(false) => Ok(Some(Location { column, width, ..Location::default() })),
        None => Err(FileError::UnclearHeader { line: first.line, cell: first.cell(column).to_owned() }),
    }
}

/// A word above ids that nearly all have digits is a header, and a cell with digits that looks like the next is an id.
fn guess_header(survey: &Survey, column: usize) -> Option<bool> {
    let (title, table) = survey.title_and_table();
    let first = table[0].cell(column).trim();
    let is_value = |cell: &&str| !cell.is_empty() && !is_null(cell);
    let below: Vec<_> = table[1..].iter().map(|row| row.cell(column).trim()).filter(is_value).collect();
    let words_among = |rows: usize| below.iter().take(rows).filter(|cell| !has_digit(cell)).count();
    if names_ids(first) {
        Some(true)
    } else if survey.is_one_column() && words_among(TITLE_ROWS) > 0 {
        // The second word may be the real header, below a title.
        None
    } else if !has_digit(first) {
        (10 * words_among(below.len()) < table.len()).then_some(true)
    } else {
        let classes = |cell: &str| {
            [u8::is_ascii_digit, u8::is_ascii_alphabetic, u8::is_ascii_whitespace]
                .map(|test| cell.as_bytes().iter().any(test))
        };
        (title.is_empty() && below.first().is_none_or(|next| classes(next) == classes(first))).then_some(false)
    }
}
