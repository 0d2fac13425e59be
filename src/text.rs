//! Bytes of a file to text. The file is UTF-8, or UTF-16 with a byte order mark, and nothing is ever replaced.
//!
//! ```
//! assert_eq!(shardwise::text::decode(b"\xFF\xFE4\x002\x00")?, "42");
//! # Ok::<(), shardwise::text::TextError>(())
//! ```

use infer::MatcherType;
use std::borrow::Cow;

/// A zero byte this near the start shows that a file is not text.
const START_BYTES: usize = 8 * 1024;

/// Why a file is not text. It never quotes the file, which may hold a password.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages explain the variants")]
pub enum TextError {
    #[error("line {line} is not UTF-8 text; save the file as UTF-8")]
    NotUtf8 { line: u64 },
    #[error("line {line} holds half a UTF-16 character, so the file is damaged or cut short")]
    HalfCharacter { line: u64 },
    #[error("the file holds zero bytes, so it is binary, or UTF-16 with no byte order mark; save it as UTF-8")]
    ZeroBytes,
    #[error("this is a workbook or a document, not text; save it as CSV or plain text")]
    Document,
    #[error("this is a {0} archive, not text; unpack it first")]
    Archive(&'static str),
    #[error("this is a {0} picture, not text")]
    Picture(&'static str),
    #[error("this is a .{0} file, not text")]
    Binary(&'static str),
}

/// The text of a whole file, without its byte order mark.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, TextError> {
    let mut decoder = Decoder::default();
    let utf8 = decoder.push(bytes)?;
    let text = str::from_utf8(&utf8).map_err(|error| {
        file_type(bytes).unwrap_or(TextError::NotUtf8 { line: 1 + line_feeds(&utf8[..error.valid_up_to()]) })
    })?;
    decoder.finish()?;
    let text = text.strip_prefix('\u{FEFF}').unwrap_or(text);
    Ok(match utf8 {
        Cow::Borrowed(_) => String::from_utf8_lossy(&bytes[bytes.len() - text.len()..]),
        Cow::Owned(_) => text.to_owned().into(),
    })
}

/// Turns a file that arrives in chunks of any size into UTF-8.
///
/// UTF-8 passes through unchecked, since a reader need check only the parts that it uses. A byte order mark is kept.
#[derive(Debug, Default)]
pub struct Decoder {
    start: Vec<u8>,
    /// The bytes of an unfinished UTF-16 character.
    held: Vec<u8>,
    utf16_lines: u64,
    allows_zeros: bool,
}

impl Decoder {
    /// For text in which U+0000 may be meant. Only a file of a known type is then refused for it.
    pub fn allowing_zeros() -> Self {
        Self { allows_zeros: true, ..Self::default() }
    }

    /// The text that this chunk completes.
    pub fn push<'chunk>(&mut self, chunk: &'chunk [u8]) -> Result<Cow<'chunk, [u8]>, TextError> {
        let room = START_BYTES - self.start.len();
        self.start.extend_from_slice(&chunk[..chunk.len().min(room)]);
        let text = match self.start[..] {
            [0xFF] | [0xFF, 0xFE, ..] => self.transcode(chunk, u16::from_le_bytes)?.into(),
            [0xFE] | [0xFE, 0xFF, ..] => self.transcode(chunk, u16::from_be_bytes)?.into(),
            _ if self.held.is_empty() => Cow::Borrowed(chunk),
            _ => [&std::mem::take(&mut self.held), chunk].concat().into(),
        };
        if text[..text.len().min(room)].contains(&0)
            && let Some(error) = file_type(&self.start).or((!self.allows_zeros).then_some(TextError::ZeroBytes))
        {
            return Err(error);
        }
        Ok(text)
    }

    /// Checks that the file did not end within a character.
    pub fn finish(&self) -> Result<(), TextError> {
        if self.held.is_empty() { Ok(()) } else { Err(TextError::HalfCharacter { line: self.utf16_lines + 1 }) }
    }

    fn transcode(&mut self, chunk: &[u8], unit: impl Fn([u8; 2]) -> u16) -> Result<Vec<u8>, TextError> {
        self.held.extend_from_slice(chunk);
        let mut pairs = self.held.as_chunks().0;
        if let Some((_, before)) = pairs.split_last().filter(|(last, _)| (0xD800..0xDC00).contains(&unit(**last))) {
            pairs = before;
        }
        let mut text = String::with_capacity(chunk.len());
        let decoded = char::decode_utf16(pairs.iter().map(|&pair| unit(pair)))
            .try_for_each(|character| character.map(|character| text.push(character)));
        self.utf16_lines += line_feeds(text.as_bytes());
        decoded.map_err(|_| TextError::HalfCharacter { line: self.utf16_lines + 1 })?;
        self.held.drain(..2 * pairs.len());
        Ok(text.into_bytes())
    }
}

fn line_feeds(text: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', text).count() as u64
}

/// Asked only of a file that is known not to be text, since an id can begin as a picture or a program does.
fn file_type(start: &[u8]) -> Option<TextError> {
    let found = infer::get(start)?;
    match (found.matcher_type(), found.extension()) {
        // An installer and an old workbook begin alike.
        (MatcherType::Doc, _) | (_, "msi" | "pdf") => Some(TextError::Document),
        (_, extension @ ("zip" | "gz" | "bz2" | "xz" | "zst" | "7z" | "tar")) => Some(TextError::Archive(extension)),
        (MatcherType::Image, extension) => Some(TextError::Picture(extension)),
        (MatcherType::Text, _) => None,
        (_, extension) => Some(TextError::Binary(extension)),
    }
}
