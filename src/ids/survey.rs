//! Works out a CSV file's separator, header and id column from its first rows.

use super::records::Records;
use super::{Column, FileError};

const SURVEYED_ROWS: usize = 100;
const TITLE_ROWS: usize = 10;

/// The first rows of a file, cut at one separator.
pub(super) struct Survey {
    pub separator: u8,
    /// The rows that are not blank, each with its line.
    rows: Vec<(u64, Vec<String>)>,
    /// The usual number of cells in a row.
    width: usize,
    /// How many rows have that width.
    regular: usize,
    /// Whether commas would cut the rows just as well as semicolons.
    is_ambiguous: bool,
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
    fn below((line, cells): &(u64, Vec<String>), column: usize) -> Self {
        let follows_space = column > 0 && cells[1..].iter().all(|cell| cell.starts_with(' '));
        let header = Some(cells.get(column).cloned().unwrap_or_default());
        Self { column, width: cells.len(), header_line: *line, header, follows_space }
    }
}

impl Survey {
    /// Takes the separator that cuts the most rows into equally many cells. Among equals it takes the one least likely
    /// in text, since commas stand inside names and numbers.
    pub fn new(head: &[u8], is_whole_file: bool) -> Self {
        let fit = |survey: &Self| {
            (survey.is_table(), !survey.is_table() && survey.is_ragged(), survey.width == 1, survey.regular)
        };
        let [commas, semicolons, tabs] = b",;\t".map(|separator| Self::with_separator(head, is_whole_file, separator));
        let is_tie = commas.is_table() && fit(&commas) == fit(&semicolons);
        let mut best = [commas, semicolons, tabs].into_iter().max_by_key(fit).expect("there are three separators");
        best.is_ambiguous = is_tie && best.separator == b';' && !best.has_commas_only_in_text();
        best
    }

    /// Whether every comma stands between digits or before a space.
    fn has_commas_only_in_text(&self) -> bool {
        let is_text = |around: &[u8]| {
            around[1] != b',' || around[2] == b' ' || around[0].is_ascii_digit() && around[2].is_ascii_digit()
        };
        self.rows.iter().flat_map(|(_, cells)| cells).all(|cell| cell.as_bytes().windows(3).all(is_text))
    }

    /// Whether the first row and another have the same cells, although most rows leave their last ones off.
    fn is_ragged(&self) -> bool {
        let mut widths = self.rows.iter().map(|(_, cells)| cells.len());
        widths.next().is_some_and(|first| first > 1 && widths.any(|width| width == first))
    }

    fn with_separator(head: &[u8], is_whole_file: bool, separator: u8) -> Self {
        let (mut records, mut rows) = (Records::new(separator), Vec::new());
        for part in [head, if is_whole_file { b"\n" } else { b"" }] {
            // Reading the ids reports the same fault, if the file proves to be CSV.
            _ = records.push(part, &mut |row| {
                if rows.len() < SURVEYED_ROWS && !row.is_blank() {
                    let cells = (0..row.width()).map(|index| String::from_utf8_lossy(row.cell(index)).into_owned());
                    rows.push((row.line, cells.collect::<Vec<_>>()));
                }
                Ok(())
            });
        }
        let widths = || rows.iter().map(|(_, cells)| cells.len());
        let usual = widths().map(|width| (widths().filter(|&other| other == width).count(), width)).max();
        let (regular, width) = usual.unwrap_or((0, 1));
        Self { separator, rows, width, regular, is_ambiguous: false }
    }

    fn is_table(&self) -> bool {
        self.width > 1 && 2 * self.regular >= self.rows.len()
    }

    /// Whether these are rows of cells, and not ids of which some hold a separator.
    pub fn is_plainly_csv(&self, head: &[u8]) -> bool {
        let quotes = head.iter().filter(|&&byte| byte == b'"').count();
        let cells_hold_quotes = self.rows.iter().flat_map(|(_, cells)| cells).any(|cell| cell.contains('"'));
        let is_quoted = quotes >= 2 * self.rows.len() && !cells_hold_quotes;
        self.regular > 1 && (self.is_table() || is_quoted)
    }

    /// The rows from the header on. A title above it has fewer cells, or only one with text.
    fn table(&self) -> &[(u64, Vec<String>)] {
        let filled = |cells: &[String]| cells.iter().filter(|cell| !cell.trim().is_empty()).count();
        let most = self.rows.iter().map(|(_, cells)| filled(cells)).max().unwrap_or(0);
        let is_full = |(_, cells): &(u64, Vec<String>)| {
            filled(cells) >= if cells.len() < self.width { most } else { most.min(2) }
        };
        &self.rows[self.rows.iter().position(is_full).unwrap_or(0)..]
    }

    /// The cells of the table's first row, for a message.
    pub fn first_row(&self) -> Vec<String> {
        self.table().first().map(|(_, cells)| cells.clone()).unwrap_or_default()
    }

    /// Whether only the first column has any text.
    pub fn is_one_column(&self) -> bool {
        self.width == 1 && !self.is_ragged()
            || self.rows.iter().all(|(_, cells)| cells[1..].iter().all(String::is_empty))
    }

    pub fn locate(&self, column: &Column, has_header: Option<bool>) -> Result<Location, FileError> {
        let missing = || FileError::NoSuchColumn { column: column.clone(), first_row: self.first_row() };
        let Some(first @ (line, cells)) = self.table().first() else { return Ok(Location::default()) };
        match *column {
            Column::Name(ref name) => {
                // The table's own rows go before any title. One below the first could be data that equals the name.
                let table = self.table();
                let is_header = |position: usize, location: &Location| {
                    let is_wordy = || self.is_one_column() || could_be_header(&table[position..], location.column);
                    position == 0 || position <= TITLE_ROWS && is_wordy()
                };
                let in_table = table.iter().enumerate().find_map(|(position, row)| {
                    find_name(row, name)
                        .filter(|found| found.as_ref().map_or(position == 0, |location| is_header(position, location)))
                });
                let in_title =
                    || self.rows[..self.rows.len() - table.len()].iter().find_map(|row| find_name(row, name));
                in_table.or_else(in_title).ok_or_else(missing)?
            }
            Column::Number(_) if self.is_ambiguous => Err(FileError::UnclearSeparator),
            Column::Number(number) => {
                let width = self.width.max(cells.len());
                let column = number.checked_sub(1).filter(|&column| column < width).ok_or_else(missing)?;
                match has_header.or_else(|| self.has_header(column)) {
                    Some(true) => Ok(Location::below(first, column)),
                    Some(false) => Ok(Location { column, width, ..Location::default() }),
                    None => {
                        let cell = cells.get(column).cloned().unwrap_or_default();
                        Err(FileError::UnclearHeader { line: *line, cell })
                    }
                }
            }
        }
    }

    /// A word above ids that nearly all have digits is a header, and a cell with digits that looks like the next is an id.
    fn has_header(&self, column: usize) -> Option<bool> {
        let table = self.table();
        let mut cells = table.iter().map(|(_, cells)| cells.get(column).map_or("", |cell| cell.trim()));
        let first = cells.next()?;
        let mut rest = cells.filter(|cell| !cell.is_empty()).peekable();
        let has = |cell: &str, test: fn(&u8) -> bool| cell.as_bytes().iter().any(test);
        let is_word = |cell: &&str| !has(cell, u8::is_ascii_digit);
        // In a file of one column, a second word near the top may be the real header, below a title.
        if self.is_one_column() && rest.clone().take(TITLE_ROWS).any(|cell| is_word(&cell)) {
            return None;
        }
        if is_word(&first) {
            return (10 * rest.filter(is_word).count() < table.len()).then_some(true);
        }
        let tests = [u8::is_ascii_digit, u8::is_ascii_alphabetic, u8::is_ascii_whitespace];
        let is_like_next = rest.peek().is_none_or(|next| tests.iter().all(|&test| has(first, test) == has(next, test)));
        (is_like_next && table.len() == self.rows.len()).then_some(false)
    }
}

/// Whether the first row's cell in this column heads it, and is not one more value. It does above ids with digits, or if
/// its row is all words and it does not come again.
fn could_be_header(rows: &[(u64, Vec<String>)], column: usize) -> bool {
    let has_digit = |cell: &&String| cell.bytes().any(|byte| byte.is_ascii_digit());
    let (first, below) = (&rows[0].1, || rows[1..].iter().filter_map(|(_, cells)| cells.get(column)));
    2 * below().filter(has_digit).count() >= rows.len()
        || !first.iter().any(|cell| has_digit(&cell)) && below().all(|cell| *cell != first[column])
}

/// A name as written is preferred to one in another letter case or with other marks between its words.
fn find_name(row @ (_, cells): &(u64, Vec<String>), name: &str) -> Option<Result<Location, FileError>> {
    let plain = |text: &str| -> Vec<u8> {
        text.bytes().filter(|byte| !b" _-".contains(byte)).map(|byte| byte.to_ascii_lowercase()).collect()
    };
    let is_exact = cells.iter().any(|cell| cell == name);
    let is_named = |cell: &str| if is_exact { cell == name } else { plain(cell) == plain(name) };
    let mut named = (0..cells.len()).filter(|&column| is_named(&cells[column]));
    let column = named.next()?;
    Some(match named.next() {
        None => Ok(Location::below(row, column)),
        Some(other) => Err(FileError::RepeatedName { first: column + 1, second: other + 1 }),
    })
}
