//! A file of ids, whether lines or CSV.

use super::records::{MAX_COLUMNS, MAX_ROW_BYTES, Records, Row};
use super::survey::{Location, Survey};
use super::{IdLines, LineError, checked_hash};
use std::fmt;

/// How much of a file is read before its layout is settled.
const HEAD_BYTES: usize = 128 * 1024;

/// How a file holds its ids.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Layout {
    /// Each whole line is an id, and is given as soon as it ends.
    Lines,
    /// The same, but a file that is plainly CSV is refused with [`FileError::ColumnNeeded`].
    LinesUnlessCsv,
    /// Cells separated by commas, semicolons or tabs, perhaps below a title.
    Csv {
        /// The column of ids. It may be left out if there is only one.
        column: Option<Column>,
        /// Whether a column given by number has a header. If left out, the first rows must make that plain.
        has_header: Option<bool>,
    },
}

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
            Self::Name(name) => f.write_str(&quoted(std::slice::from_ref(name))),
            Self::Number(number) => number.fmt(f),
        }
    }
}

/// Why a file's ids cannot be read.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages explain the variants")]
pub enum FileError {
    #[error(transparent)]
    Id(#[from] LineError),
    #[error("this is CSV whose first row is {}, and no column of ids was chosen", quoted(.first_row))]
    ColumnNeeded { first_row: Vec<String> },
    #[error("there is no column {column}; the first row is {}", quoted(.first_row))]
    NoSuchColumn { column: Column, first_row: Vec<String> },
    #[error("columns {first} and {second} both have that name; choose one by number")]
    RepeatedName { first: usize, second: usize },
    #[error("line {line}: {} could be a header or an id", quoted(std::slice::from_ref(.cell)))]
    UnclearHeader { line: u64, cell: String },
    #[error(
        "commas and semicolons both cut every row evenly; add a header row, or put quotes around the text that holds one"
    )]
    UnclearSeparator,
    #[error("line {line}: the row has more than the usual {width} cells; put quotes around text with a separator")]
    ExtraCells { line: u64, width: usize },
    #[error("line {line}: a quote is never closed")]
    OpenQuote { line: u64 },
    #[error("line {line}: a quote is never closed, or the row is over {MAX_ROW_BYTES} bytes or {MAX_COLUMNS} cells")]
    LongRow { line: u64 },
}

/// The start of a row, with JSON's escapes for control characters.
fn quoted(cells: &[String]) -> String {
    const SHOWN: usize = 20;
    let quote = |cell: &String| serde_json::to_string(&cell[..cell.floor_char_boundary(60)]).unwrap_or_default();
    cells.iter().take(SHOWN).map(quote).collect::<Vec<_>>().join(", ") + if cells.len() > SHOWN { ", …" } else { "" }
}

/// Finds the ids in a UTF-8 file that arrives in chunks of any size. Ids are exact: zeros and spaces are kept.
///
/// ```
/// use shardwise::ids::{IdFile, Layout};
///
/// let mut file = IdFile::new(Layout::Csv { column: Some("user".into()), has_header: None });
/// let mut ids = Vec::new();
/// file.push(b"Orders in May\n\ntotal;User\n9,50;007\n12,00;008\n", |id, _hash| ids.push(id.to_vec()))?;
/// file.finish(|id, _hash| ids.push(id.to_vec()))?;
/// assert_eq!(ids, [b"007", b"008"]);
/// # Ok::<(), shardwise::ids::FileError>(())
/// ```
pub struct IdFile(State);

enum State {
    Head(Layout, Vec<u8>),
    Lines(IdLines),
    Csv(Box<Records>, Cells),
}

type Visit<'a> = &'a mut dyn FnMut(&[u8], u32);

impl IdFile {
    /// Starts on a file.
    pub fn new(layout: Layout) -> Self {
        Self(if layout == Layout::Lines { State::Lines(IdLines::default()) } else { State::Head(layout, Vec::new()) })
    }

    /// Calls `visit` with the UTF-8 bytes and the hash of each id that is known after this chunk.
    #[inline]
    pub fn push(&mut self, mut chunk: &[u8], mut visit: impl FnMut(&[u8], u32)) -> Result<(), FileError> {
        if let State::Head(_, head) = &mut self.0 {
            head.extend_from_slice(chunk.split_off(..chunk.len().min(HEAD_BYTES - head.len())).unwrap_or_default());
            if head.len() == HEAD_BYTES {
                self.read_head(&mut visit)?;
            }
        }
        match &mut self.0 {
            State::Head(..) => Ok(()),
            State::Lines(lines) => Ok(lines.push(chunk, visit)?),
            State::Csv(records, cells) => records.push(chunk, &mut |row| cells.read(row, &mut visit)),
        }
    }

    /// Ends the file, and visits the ids that are left.
    pub fn finish(&mut self, mut visit: impl FnMut(&[u8], u32)) -> Result<(), FileError> {
        self.read_head(&mut visit)?;
        match &mut self.0 {
            State::Head(..) => Ok(()),
            State::Lines(lines) => Ok(lines.finish(visit)?),
            State::Csv(records, cells) => records.finish(&mut |row| cells.read(row, &mut visit)),
        }
    }

    /// The header of the column that was read, if it has one.
    pub fn header(&self) -> Option<&str> {
        if let State::Csv(_, cells) = &self.0 { cells.location.header.as_deref() } else { None }
    }

    /// How many rows were passed over because they hold other text but no id.
    pub fn rows_without_id(&self) -> u64 {
        if let State::Csv(_, cells) = &self.0 { cells.rows_without_id } else { 0 }
    }

    fn read_head(&mut self, visit: Visit<'_>) -> Result<(), FileError> {
        let State::Head(layout, head) = &mut self.0 else { return Ok(()) };
        let survey = Survey::new(head, head.len() < HEAD_BYTES);
        let next = match layout {
            Layout::Csv { column, has_header } if column.is_some() || survey.is_one_column() => {
                let location = survey.locate(column.as_ref().unwrap_or(&Column::Number(1)), *has_header)?;
                State::Csv(Box::new(Records::new(survey.separator)), Cells { location, rows_without_id: 0 })
            }
            Layout::LinesUnlessCsv if !survey.is_plainly_csv(head) => State::Lines(IdLines::default()),
            _ => return Err(FileError::ColumnNeeded { first_row: survey.first_row() }),
        };
        let head = std::mem::take(head);
        self.0 = next;
        self.push(&head, visit)
    }
}

/// Takes the id from each row.
struct Cells {
    location: Location,
    rows_without_id: u64,
}

impl Cells {
    fn read(&mut self, row: &Row<'_>, visit: &mut impl FnMut(&[u8], u32)) -> Result<(), FileError> {
        let (line, width) = (row.line, self.location.width);
        if line <= self.location.header_line || row.is_blank() {
            return Ok(());
        }
        // A separator outside quotes shifts the cells after it, and the id may be among them.
        if (width..row.width()).any(|extra| !row.cell(extra).is_empty()) {
            return Err(FileError::ExtraCells { line, width });
        }
        let cell = row.cell(self.location.column);
        // After a space, the parser takes quotes for text.
        let spaced = cell.strip_prefix(b" ").filter(|_| self.location.follows_space);
        let unquoted = spaced.and_then(|cell| cell.strip_prefix(b"\"")?.strip_suffix(b"\""));
        let unquoted = unquoted.and_then(|text| Some(str::from_utf8(text).ok()?.replace("\"\"", "\"")));
        match unquoted.as_ref().map(String::as_bytes).or(spaced).unwrap_or(cell) {
            [] => self.rows_without_id += 1,
            id => visit(id, checked_hash(id).map_err(|cause| LineError { line, cause })?),
        }
        Ok(())
    }
}
