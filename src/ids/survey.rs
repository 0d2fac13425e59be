//! Cuts the first rows of a file into cells, at the separator that fits them best.

use super::records::Records;
use super::shape::{has_digit, is_decoration};
use super::{BOM, FileError};

pub(super) const SURVEYED_ROWS: usize = 100;
const SURVEY_STEP_BYTES: usize = 1024;

pub(super) struct SurveyedRow {
    pub line: u64,
    pub cells: Vec<String>,
}

impl SurveyedRow {
    /// A cell past the end of the row is empty.
    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", String::as_str)
    }

    fn filled_cells(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.trim().is_empty()).count()
    }
}

/// How well a separator cuts the rows, from worst to best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    Uneven,
    /// Most rows do not hold it.
    OneColumn,
    /// The first row and another have the same cells, although most rows leave their last ones off.
    Ragged,
    /// Most rows have the same cells.
    Table,
}

pub(super) struct Survey {
    pub separator: u8,
    /// Without blank rows and decoration.
    pub rows: Vec<SurveyedRow>,
    /// The usual number of cells in a row.
    pub width: usize,
    /// How many rows have that width.
    regular_rows: usize,
    fit: Fit,
    /// Whether commas would cut the rows just as well as semicolons.
    pub is_ambiguous: bool,
}

impl Survey {
    /// Among equal separators it takes the one least likely in text, since commas stand inside names and numbers.
    pub fn new(head: &[u8]) -> Result<Self, FileError> {
        let cut = |separator| Self::cut(head, separator);
        let rank = |survey: &Self| (survey.fit, survey.regular_rows);
        let (commas, semicolons, tabs) = (cut(b',')?, cut(b';')?, cut(b'\t')?);
        let is_tie = commas.is_table() && rank(&commas) == rank(&semicolons);
        // A bar is also common within ids, so it takes a header to show that it is a separator.
        let bars = Some(cut(b'|')?).filter(Self::begins_with_names);
        let mut best = bars.into_iter().chain([commas, semicolons, tabs]).max_by_key(rank).expect("there are some");
        best.is_ambiguous = is_tie && best.separator == b';' && !best.has_commas_only_in_text();
        Ok(best)
    }

    fn cut(head: &[u8], separator: u8) -> Result<Self, FileError> {
        let rows = first_rows(head, separator)?;
        let rows_as_wide = |row: &SurveyedRow| rows.iter().filter(|other| other.cells.len() == row.cells.len()).count();
        let (regular_rows, width) = rows.iter().map(|row| (rows_as_wide(row), row.cells.len())).max().unwrap_or((0, 1));
        let fit = if width > 1 && 2 * regular_rows >= rows.len() {
            Fit::Table
        } else if rows.first().is_some_and(|first| first.cells.len() > 1 && rows_as_wide(first) > 1) {
            Fit::Ragged
        } else if width == 1 {
            Fit::OneColumn
        } else {
            Fit::Uneven
        };
        Ok(Self { separator, rows, width, regular_rows, fit, is_ambiguous: false })
    }

    fn cells(&self) -> impl Iterator<Item = &String> {
        self.rows.iter().flat_map(|row| &row.cells)
    }

    fn begins_with_names(&self) -> bool {
        let [first, second, ..] = &self.rows[..] else { return false };
        let is_name = |(column, cell): (usize, &String)| !has_digit(cell) && cell != second.cell(column);
        self.is_table() && first.cells.len() == self.width && first.cells.iter().enumerate().all(is_name)
    }

    /// Whether every comma stands between digits or before a space.
    fn has_commas_only_in_text(&self) -> bool {
        let is_text = |around: &[u8]| matches!(around, [b'0'..=b'9', _, b'0'..=b'9'] | [_, _, b' ']);
        self.cells().flat_map(|cell| cell.as_bytes().windows(3)).filter(|around| around[1] == b',').all(is_text)
    }

    pub fn is_table(&self) -> bool {
        self.fit == Fit::Table
    }

    /// Whether only the first column has any text.
    pub fn is_one_column(&self) -> bool {
        self.fit == Fit::OneColumn || self.rows.iter().all(|row| row.cells[1..].iter().all(String::is_empty))
    }

    /// Whether these are rows of cells, and not ids of which some hold a separator or a quote.
    pub fn is_plainly_csv(&self, head: &[u8]) -> bool {
        let quotes = head.iter().filter(|&&byte| byte == b'"').count();
        let is_quoted = quotes > self.rows.len() && !self.cells().any(|cell| cell.contains('"'));
        self.regular_rows > 1 && (is_quoted || self.is_table() && !self.is_one_column())
    }

    /// The rows of any title, and those of the table below it. A title has fewer cells, or only one with text.
    pub fn title_and_table(&self) -> (&[SurveyedRow], &[SurveyedRow]) {
        let most = self.rows.iter().map(SurveyedRow::filled_cells).max().unwrap_or(0);
        let is_full =
            |row: &SurveyedRow| row.filled_cells() >= if row.cells.len() < self.width { most } else { most.min(2) };
        self.rows.split_at(self.rows.iter().position(is_full).unwrap_or(0))
    }

    /// The cells of the table's first row, for a message.
    pub fn first_row(&self) -> Vec<String> {
        self.title_and_table().1.first().map(|row| row.cells.clone()).unwrap_or_default()
    }
}

fn first_rows(head: &[u8], separator: u8) -> Result<Vec<SurveyedRow>, FileError> {
    let (mut records, mut rows) = (Records::new(separator), Vec::new());
    for part in head.chunks(SURVEY_STEP_BYTES) {
        let outcome = records.push(part, &mut |row| {
            let cell = |column| String::from_utf8_lossy(row.cell(column)).replace(BOM, "");
            let cells: Vec<_> = (0..row.width()).map(cell).collect();
            if cells.iter().map(|cell| cell.trim()).any(|cell| !cell.is_empty() && !is_decoration(cell)) {
                rows.push(SurveyedRow { line: row.line, cells });
            }
            Ok(())
        });
        match outcome {
            Err(wide @ FileError::WideRow { .. }) => return Err(wide),
            Ok(()) if rows.len() < SURVEYED_ROWS => {}
            // Any other fault may come from the wrong separator. If it is the right one, reading meets the fault again.
            _ => break,
        }
    }
    rows.truncate(SURVEYED_ROWS);
    Ok(rows)
}
