//! What counts as an id: alone, in a file of lines, and in a column of a CSV file.

mod line_ends;
mod lines;

#[cfg(feature = "csv")]
mod column;
#[cfg(feature = "csv")]
mod error;
#[cfg(feature = "csv")]
mod file;
#[cfg(feature = "csv")]
mod layout;
#[cfg(feature = "csv")]
mod records;
#[cfg(feature = "csv")]
mod screen;
#[cfg(feature = "csv")]
mod shape;
#[cfg(feature = "csv")]
mod survey;

pub use lines::{IdLines, LineError};
#[cfg(feature = "csv")]
pub use {
    column::Column,
    error::FileError,
    file::IdFile,
    layout::Layout,
    screen::{Doubt, Warning},
};

/// The longest id that the CLI, the client, the Worker and the npm package accept, in bytes of UTF-8.
pub const MAX_ID_BYTES: usize = 64 * 1024;

const BOM: &str = "\u{FEFF}";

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

/// Whether an id, given as UTF-8, begins or ends with white space.
#[inline(always)]
pub(crate) fn is_padded(id: &[u8]) -> bool {
    let (Some(&first), Some(&last)) = (id.first(), id.last()) else { return false };
    let is_space_of = |length: usize| is_space(&id[..length]) || is_space(&id[id.len() - length..]);
    // As signed bytes, all white space and everything beyond ASCII is at most a space.
    (first as i8).min(last as i8) <= b' ' as i8 && (1..=3).any(|length| length <= id.len() && is_space_of(length))
}

/// Whether this is the UTF-8 of an ASCII, no-break, typographic, zero-width or ideographic space, or a byte order mark.
#[inline(always)]
fn is_space(character: &[u8]) -> bool {
    matches!(
        character,
        [b'\t'..=b'\r' | b' ']
            | [0xC2, 0xA0]
            | [0xE2, 0x80, 0x80..=0x8B | 0xAF]
            | [0xE3, 0x80, 0x80]
            | [0xEF, 0xBB, 0xBF]
    )
}
