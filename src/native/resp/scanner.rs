//! Finds where each reply ends, without looking at what it holds.

use super::{Malformed, length_at};

/// Keeps its place in a frame that arrives in pieces. It needs no stack, so nesting costs nothing.
#[derive(Debug, Default)]
pub(crate) struct Scanner {
    /// The values that the frame still lacks.
    values_left: u64,
    /// What is still to come of a string and its line end.
    bytes_left: usize,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Progress {
    /// The frame ends after this many of the bytes.
    Ended(usize),
    /// This many bytes are part of the frame, and need not be given again.
    Passed(usize),
}

impl Scanner {
    /// The length of the first of some whole frames.
    #[inline]
    pub fn frame_length(frames: &[u8]) -> usize {
        // Most replies are strings, and a whole one needs no state.
        if frames.first() == Some(&b'$')
            && let Ok(Some((length @ 0.., start))) = length_at(frames, 1)
        {
            return (start + length as usize + 2).min(frames.len());
        }
        match Self::default().scan(frames) {
            Ok(Progress::Ended(length)) => length,
            _ => frames.len(),
        }
    }

    /// How many more bytes are sure to come.
    pub fn expected_bytes(&self) -> usize {
        self.bytes_left
    }

    #[inline]
    pub fn scan(&mut self, bytes: &[u8]) -> Result<Progress, Malformed> {
        let mut at = 0;
        self.values_left = self.values_left.max(1);
        loop {
            if self.bytes_left > 0 {
                let passed = self.bytes_left.min(bytes.len() - at);
                (at, self.bytes_left) = (at + passed, self.bytes_left - passed);
                if self.bytes_left > 0 {
                    return Ok(Progress::Passed(at));
                }
            } else {
                match bytes.get(at) {
                    None => return Ok(Progress::Passed(at)),
                    Some(b'+' | b'-' | b':' | b'_' | b',' | b'#' | b'(') => {
                        let Some(end) = line_end(&bytes[at..]) else { return Ok(Progress::Passed(at)) };
                        at += end + 1;
                    }
                    Some(&kind @ (b'$' | b'=' | b'!' | b'*' | b'~' | b'>' | b'%' | b'|')) => {
                        let Some((length, after)) = length_at(bytes, at + 1)? else { return Ok(Progress::Passed(at)) };
                        at = after;
                        let inner = match (kind, u64::try_from(length)) {
                            (_, Err(_)) => 0,
                            (b'$' | b'=' | b'!', Ok(length)) => {
                                self.bytes_left =
                                    usize::try_from(length + 2).map_err(|_| Malformed("invalid length"))?;
                                continue;
                            }
                            (b'%', Ok(pairs)) => 2 * pairs,
                            // An attribute stands before the value that it describes.
                            (b'|', Ok(pairs)) => 2 * pairs + 1,
                            (_, Ok(items)) => items,
                        };
                        self.values_left = self.values_left.saturating_add(inner);
                    }
                    Some(_) => return Err(Malformed("unknown type of reply")),
                }
            }
            self.values_left -= 1;
            if self.values_left == 0 {
                return Ok(Progress::Ended(at));
            }
        }
    }
}

/// Most lines are a few bytes, for which setting up a vector search costs more than it saves.
#[inline(always)]
fn line_end(bytes: &[u8]) -> Option<usize> {
    const SHORT: usize = 12;
    bytes.iter().take(SHORT).position(|&byte| byte == b'\n').or_else(|| memchr::memchr(b'\n', bytes))
}
