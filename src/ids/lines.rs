//! One id on each line.

use super::{BOM, IdError, MAX_ID_BYTES, checked_hash};

/// A line that holds no valid id.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct LineError {
    /// Its number, from 1.
    pub line: u64,
    /// What is wrong with it.
    pub cause: IdError,
}

/// Finds one id on each line of a stream that arrives in chunks of any size.
///
/// Lines end in LF, CRLF or CR. A byte order mark at the start and blank lines are passed over. Spaces around
/// other text are part of the id.
#[derive(Debug, Default)]
pub struct IdLines {
    unfinished: Vec<u8>,
    lines_ended: u64,
    after_cr: bool,
}

impl IdLines {
    /// Calls `visit` with the UTF-8 bytes and the hash of each id that this chunk completes.
    #[inline]
    pub fn push(&mut self, chunk: &[u8], mut visit: impl FnMut(&[u8], u32)) -> Result<(), LineError> {
        self.push_numbered(
            chunk,
            #[inline(always)]
            |_, id, hash| visit(id, hash),
        )
    }

    /// The same, with each id's line first.
    #[inline]
    pub(super) fn push_numbered(
        &mut self,
        chunk: &[u8],
        mut visit: impl FnMut(u64, &[u8], u32),
    ) -> Result<(), LineError> {
        let mut start = 0;
        for end in super::line_ends::find(chunk) {
            let line = &chunk[start..end];
            start = end + 1;
            // Nearly every line is whole, is not the first, and starts with its id.
            if let (Some(b'!'..), true) = (line.first(), self.unfinished.is_empty() && self.lines_ended > 0) {
                self.after_cr = chunk[end] == b'\r';
                visit(self.lines_ended + 1, line, checked_hash(line).map_err(|cause| self.error(cause))?);
                self.lines_ended += 1;
                continue;
            }
            let completes_crlf = self.after_cr && line.is_empty() && chunk[end] == b'\n';
            self.after_cr = chunk[end] == b'\r';
            if completes_crlf {
                continue;
            }
            if self.unfinished.is_empty() {
                self.visit_line(line, &mut visit)?;
            } else {
                self.hold(line)?;
                let held = std::mem::take(&mut self.unfinished);
                self.visit_line(&held, &mut visit)?;
            }
            self.lines_ended += 1;
        }
        self.after_cr &= start == chunk.len();
        self.hold(&chunk[start..])
    }

    /// Ends the stream, whose last line may lack a line ending.
    pub fn finish(&mut self, mut visit: impl FnMut(&[u8], u32)) -> Result<(), LineError> {
        let line = std::mem::take(&mut self.unfinished);
        self.visit_line(&line, &mut |_, id, hash| visit(id, hash))
    }

    fn hold(&mut self, part: &[u8]) -> Result<(), LineError> {
        if self.unfinished.len() + part.len() > MAX_ID_BYTES + BOM.len() {
            return Err(self.error(IdError::TooLong));
        }
        self.unfinished.extend_from_slice(part);
        Ok(())
    }

    #[inline(always)]
    fn visit_line(&self, line: &[u8], visit: &mut impl FnMut(u64, &[u8], u32)) -> Result<(), LineError> {
        let id = if self.lines_ended == 0 { line.strip_prefix(BOM.as_bytes()).unwrap_or(line) } else { line };
        if !id.iter().all(u8::is_ascii_whitespace) {
            visit(self.lines_ended + 1, id, checked_hash(id).map_err(|cause| self.error(cause))?);
        }
        Ok(())
    }

    fn error(&self, cause: IdError) -> LineError {
        LineError { line: self.lines_ended + 1, cause }
    }
}
