//! What counts as an id: alone, in a file of lines, and in a column of a CSV file.

mod line_ends;
mod lines;

#[cfg(feature = "csv")]
mod file;
#[cfg(feature = "csv")]
mod records;
#[cfg(feature = "csv")]
mod survey;

#[cfg(feature = "csv")]
pub use file::{Column, FileError, IdFile, Layout};
pub use lines::{IdLines, LineError};

/// The longest id that the CLI, the client, the Worker and the npm package accept, in bytes of UTF-8.
pub const MAX_ID_BYTES: usize = 64 * 1024;

/// Why some bytes are not an id.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum IdError {
    /// It is longer than [`MAX_ID_BYTES`].
    #[error("the id is longer than the limit of {MAX_ID_BYTES} bytes")]
    TooLong,
    /// It is not UTF-8, so which characters Java would hash is unknown.
    #[error("the id is not UTF-8 text")]
    NotUtf8,
}

/// Hashes an id that comes from outside the program.
#[inline(always)]
pub fn checked_hash(id: &[u8]) -> Result<u32, IdError> {
    if id.len() > MAX_ID_BYTES {
        return Err(IdError::TooLong);
    }
    crate::hash_utf8(id).ok_or(IdError::NotUtf8)
}
