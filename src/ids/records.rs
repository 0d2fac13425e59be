//! CSV rows from a stream that arrives in chunks.

use super::FileError;
use csv_core::ReadRecordResult;

/// The most text in one row, and the most columns (a spreadsheet's limit).
pub(super) const MAX_ROW_BYTES: usize = 1024 * 1024;
pub(super) const MAX_COLUMNS: usize = 16384;

/// A row's cells, without their quotes.
pub(super) struct Row<'reader> {
    /// The line on which it ends, from 1.
    pub line: u64,
    text: &'reader [u8],
    ends: &'reader [usize],
}

impl Row<'_> {
    pub fn width(&self) -> usize {
        self.ends.len()
    }

    /// A cell past the end of the row is empty.
    pub fn cell(&self, index: usize) -> &[u8] {
        let Some(&end) = self.ends.get(index) else { return &[] };
        &self.text[if index == 0 { 0 } else { self.ends[index - 1] }..end]
    }

    pub fn is_blank(&self) -> bool {
        self.text.trim_ascii().is_empty()
    }
}

type Visit<'a> = &'a mut dyn FnMut(&Row<'_>) -> Result<(), FileError>;

#[derive(Debug)]
pub(super) struct Records {
    parser: csv_core::Reader,
    text: Vec<u8>,
    ends: Vec<usize>,
    /// How much of `text` and `ends` the unfinished row fills.
    filled: (usize, usize),
    last_line: u64,
}

impl Records {
    pub fn new(separator: u8) -> Self {
        let parser = csv_core::ReaderBuilder::new().delimiter(separator).build();
        Self { parser, text: vec![0; MAX_ROW_BYTES], ends: vec![0; MAX_COLUMNS], filled: (0, 0), last_line: 0 }
    }

    pub fn push(&mut self, mut chunk: &[u8], visit: Visit<'_>) -> Result<(), FileError> {
        while !chunk.is_empty() {
            let (bytes, cells) = self.filled;
            let (result, read, more_bytes, more_cells) =
                self.parser.read_record(chunk, &mut self.text[bytes..], &mut self.ends[cells..]);
            self.filled = (bytes + more_bytes, cells + more_cells);
            match result {
                ReadRecordResult::Record => {
                    // The parser counts line feeds, which a row may or may not have ended with.
                    let line = self.parser.line() - u64::from(chunk[..read].ends_with(b"\n"));
                    self.last_line = line.max(self.last_line + 1);
                    let (bytes, cells) = std::mem::take(&mut self.filled);
                    visit(&Row { line: self.last_line, text: &self.text[..bytes], ends: &self.ends[..cells] })?;
                }
                ReadRecordResult::OutputFull => return Err(FileError::LongRow { line: self.last_line + 1 }),
                ReadRecordResult::OutputEndsFull => return Err(FileError::WideRow { line: self.last_line + 1 }),
                ReadRecordResult::InputEmpty | ReadRecordResult::End => {}
            }
            chunk = &chunk[read..];
        }
        Ok(())
    }

    /// Checks, after a last line feed, that the file did not end inside quotes.
    pub fn check_closed(&self) -> Result<(), FileError> {
        if self.filled == (0, 0) { Ok(()) } else { Err(FileError::OpenQuote { line: self.last_line + 1 }) }
    }
}
