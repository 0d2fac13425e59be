//! A file of ids, whether lines or CSV.

use super::column::Location;
use super::layout::Settled;
use super::records::{Records, Row};
use super::screen::{Rules, Screen};
use super::{Doubt, FileError, IdLines, Layout, LineError, Warning, checked_hash};
use crate::text::Decoder;

/// How much of a file is read before its layout is settled.
const HEAD_BYTES: usize = 128 * 1024;
const LINE_DIVIDERS: &[char] = &[' ', '\t', ',', ';', '|'];

/// Finds the ids in a text file that arrives in chunks of any size. Ids are exact: zeros and spaces are kept.
///
/// ```
/// use shardwise::ids::{IdFile, Layout};
///
/// let mut file = IdFile::new(Layout::Csv { column: Some("user".into()), has_header: None });
/// let mut ids = Vec::new();
/// file.push(b"Orders in May\n\ntotal;User\n9,50;007\n3,00;NULL\n12,00;008\n", |id, _hash| ids.push(id.to_vec()))?;
/// file.finish(|id, _hash| ids.push(id.to_vec()))?;
/// assert_eq!(ids, [b"007", b"008"]);
/// assert_eq!(file.warnings()[0].message, r#"line 5: "NULL" marks a missing value, so it is left out"#);
/// # Ok::<(), shardwise::ids::FileError>(())
/// ```
pub struct IdFile {
    decoder: Decoder,
    state: State,
    screen: Screen,
}

enum State {
    Head(Layout, Vec<u8>),
    ExactLines(IdLines),
    Lines { lines: IdLines, header_line: u64 },
    Csv(Box<Records>, Location),
}

type Visit<'a> = &'a mut dyn FnMut(&[u8], u32);

impl IdFile {
    /// Starts on a file.
    pub fn new(layout: Layout) -> Self {
        let keeps_all = layout == Layout::LinesWithWarnings;
        let decoder = if layout == Layout::Lines { Decoder::allowing_zeros() } else { Decoder::default() };
        let state = match layout {
            Layout::Lines => State::ExactLines(IdLines::default()),
            Layout::LinesWithWarnings => State::Lines { lines: IdLines::default(), header_line: 0 },
            _ => State::Head(layout, Vec::new()),
        };
        let screen = Screen::new(Rules { header: None, dividers: LINE_DIVIDERS, keeps_all });
        Self { decoder, state, screen }
    }

    /// Calls `visit` with the UTF-8 bytes and the hash of each id that is known after this chunk.
    #[inline]
    pub fn push(&mut self, chunk: &[u8], visit: impl FnMut(&[u8], u32)) -> Result<(), FileError> {
        let text = self.decoder.push(chunk)?;
        self.read(&text, visit)
    }

    /// Ends the file, and visits the ids that are left.
    pub fn finish(&mut self, mut visit: impl FnMut(&[u8], u32)) -> Result<(), FileError> {
        self.decoder.finish()?;
        // A line feed ends the last line or row, unless it falls inside quotes.
        self.read(b"\n", &mut visit as Visit<'_>)?;
        self.read_head(&mut visit)?;
        if let State::Csv(records, _) = &self.state { records.check_closed() } else { Ok(()) }
    }

    /// The header of the column that was read, if it has one.
    pub fn header(&self) -> Option<&str> {
        self.screen.rules.header.as_deref()
    }

    /// How many rows were passed over because they hold other text but no id.
    pub fn rows_without_id(&self) -> u64 {
        self.screen.times(Doubt::NoId)
    }

    /// What was left out, and what was hashed although it may not be an id. Show these to the user.
    pub fn warnings(&self) -> Vec<Warning> {
        self.screen.warnings()
    }

    #[inline]
    fn read(&mut self, mut text: &[u8], mut visit: impl FnMut(&[u8], u32)) -> Result<(), FileError> {
        if let State::Head(_, head) = &mut self.state {
            head.extend_from_slice(text.split_off(..text.len().min(HEAD_BYTES - head.len())).unwrap_or_default());
            if head.len() == HEAD_BYTES {
                self.read_head(&mut visit)?;
            }
        }
        let screen = &mut self.screen;
        match &mut self.state {
            State::Head(..) => Ok(()),
            State::ExactLines(lines) => Ok(lines.push(text, visit)?),
            &mut State::Lines { ref mut lines, header_line } => Ok(lines.push_numbered(
                text,
                #[inline(always)]
                |line, id, hash| {
                    if line > header_line {
                        screen.pass(line, id, hash, &mut visit);
                    }
                },
            )?),
            State::Csv(records, location) => records.push(text, &mut |row| read_row(row, location, screen, &mut visit)),
        }
    }

    fn read_head(&mut self, visit: Visit<'_>) -> Result<(), FileError> {
        let State::Head(layout, head) = &mut self.state else { return Ok(()) };
        let (settled, head, rules) = (layout.settle(head)?, std::mem::take(head), &mut self.screen.rules);
        self.state = match settled {
            Settled::Lines { header } => {
                let header_line = header.as_ref().map_or(0, |header| header.number);
                rules.header = header.map(|header| header.text);
                State::Lines { lines: IdLines::default(), header_line }
            }
            Settled::Csv { separator, mut location } => {
                rules.header = location.header.take();
                // Bars with no header are not taken for separators, so a lone column may hide several.
                rules.dividers = if location.width == 1 { &['|'] } else { &[] };
                State::Csv(Box::new(Records::new(separator)), location)
            }
        };
        self.read(&head, visit)
    }
}

fn read_row(
    row: &Row<'_>,
    location: &Location,
    screen: &mut Screen,
    visit: &mut impl FnMut(&[u8], u32),
) -> Result<(), FileError> {
    let (line, width) = (row.line, location.width);
    if line <= location.header_line || row.is_blank() {
        return Ok(());
    }
    // A separator outside quotes shifts the cells after it, and the id may be among them.
    if (width..row.width()).any(|extra| !row.cell(extra).is_empty()) {
        return Err(FileError::ExtraCells { line, width });
    }
    let cell = row.cell(location.column);
    // After a space, the parser takes quotes for text.
    let spaced = cell.strip_prefix(b" ").filter(|_| location.follows_space);
    let unquoted = spaced.and_then(|cell| cell.strip_prefix(b"\"")?.strip_suffix(b"\""));
    let unquoted = unquoted.and_then(|text| Some(str::from_utf8(text).ok()?.replace("\"\"", "\"")));
    let id = unquoted.as_ref().map(String::as_bytes).or(spaced).unwrap_or(cell);
    screen.pass(line, id, checked_hash(id).map_err(|cause| LineError { line, cause })?, visit);
    Ok(())
}
