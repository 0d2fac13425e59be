//! Key patterns, matched on raw bytes in time linear in the key.

use memchr::{memchr, memmem};
use std::ops::Range;
use std::str::FromStr;

/// The longest pattern, in bytes.
pub const MAX_PATTERN_BYTES: usize = 1024;

const ID: &str = "<id>";
const HASH_TAG: &str = "hash-tag";

/// Why text is not a pattern.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages explain the variants")]
pub enum PatternError {
    #[error("the pattern is longer than the limit of {MAX_PATTERN_BYTES} bytes")]
    TooLong,
    #[error("the rule has no <id>")]
    NoId,
    #[error("the rule has more than one <id>")]
    ManyIds,
    #[error("a pinned key belongs to no id, but the pattern has <id>")]
    IdInPinned,
}

/// An entry of `keys`: a pattern with one `<id>`, or `hash-tag`.
#[derive(Debug, Clone)]
pub struct KeyRule {
    text: String,
    /// What stands before and after `<id>`; `None` for `hash-tag`.
    around_id: Option<(Glob, Glob)>,
}

/// An entry of `pinned`: a pattern in which `*` is any text.
#[derive(Debug, Clone)]
pub struct PinnedPattern {
    text: String,
    glob: Glob,
}

/// Literal text around stars.
#[derive(Debug, Clone)]
enum Glob {
    Literal(String),
    Starred { first: String, middle: Vec<String>, last: String },
}

impl Glob {
    fn new(text: &str) -> Self {
        let mut parts: Vec<String> = text.split('*').map(str::to_owned).collect();
        let last = parts.pop().unwrap_or_default();
        if parts.is_empty() {
            Self::Literal(last)
        } else {
            Self::Starred { first: parts.remove(0), middle: parts, last }
        }
    }
}

/// Empty text is common in patterns, and `memcmp` on its dangling pointer takes a slow path in some processors.
fn starts_with(key: &[u8], text: &str) -> bool {
    text.is_empty() || key.starts_with(text.as_bytes())
}

/// Where `text` starts, if the key ends with it.
fn before_suffix(key: &[u8], text: &str) -> Option<usize> {
    key.len().checked_sub(text.len()).filter(|&start| starts_with(&key[start..], text))
}

/// Where the shortest start of `key` that matches `first*middle*…` ends.
fn earliest_end(first: &str, middle: &[String], key: &[u8]) -> Option<usize> {
    let start = starts_with(key, first).then_some(first.len())?;
    middle.iter().try_fold(start, |at, part| Some(at + memmem::find(&key[at..], part.as_bytes())? + part.len()))
}

/// Where the shortest end of `key` that matches `…*middle*last` starts.
fn latest_start(middle: &[String], last: &str, key: &[u8]) -> Option<usize> {
    let end = before_suffix(key, last)?;
    middle.iter().rev().try_fold(end, |at, part| memmem::rfind(&key[..at], part.as_bytes()))
}

fn starts_character(byte: &u8) -> bool {
    byte & 0xC0 != 0x80
}

fn count_characters(text: &[u8]) -> usize {
    text.iter().filter(|byte| starts_character(byte)).count()
}

/// The first place at or after `from` where `text` starts. Empty text is never found inside a character.
fn find_from(key: &[u8], from: usize, text: &str) -> Option<usize> {
    match text.as_bytes() {
        [] => (from..=key.len()).find(|&at| key.get(at).is_none_or(starts_character)),
        // The usual separator. Preparing a search for a longer text takes more time than a short key does.
        &[byte] => Some(from + memchr(byte, key.get(from..)?)?),
        text => Some(from + memmem::find(key.get(from..)?, text)?),
    }
}

impl KeyRule {
    /// The rule as the topology writes it.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The id that `hash-tag` finds in a key.
    #[cfg(feature = "native")]
    pub(crate) fn hash_tag_of(key: &[u8]) -> &[u8] {
        &key[hash_tag(key)]
    }

    /// The span of the shortest id that lets the rule match the whole key, and the leftmost of equals.
    pub(super) fn find_id(&self, key: &[u8]) -> Option<Range<usize>> {
        let Some((before, after)) = &self.around_id else { return Some(hash_tag(key)) };
        let end_limit = match after {
            Glob::Literal(text) => before_suffix(key, text)?,
            Glob::Starred { middle, last, .. } => latest_start(middle, last, key)?,
        };
        // The first place at or after `from` where the id can end.
        let end_from = |from: usize| match after {
            Glob::Literal(_) => (from <= end_limit).then_some(end_limit),
            Glob::Starred { first, .. } => find_from(key, from, first).filter(|end| end + first.len() <= end_limit),
        };
        let (mut from, marker) = match before {
            Glob::Literal(text) => {
                return starts_with(key, text).then(|| Some(text.len()..end_from(text.len() + 1)?))?;
            }
            Glob::Starred { first, middle, last } => (earliest_end(first, middle, key)?, last),
        };
        // Both edges of the candidate only move right, so its length in characters is kept by counting what they pass.
        let (mut shortest, mut fewest) = (None, usize::MAX);
        let (mut start, mut end, mut characters) = (0, 0, 0);
        while let Some(found) = find_from(key, from, marker) {
            let next_start = found + marker.len();
            if end <= next_start {
                let Some(next_end) = end_from(next_start + 1) else { break };
                characters += count_characters(&key[end..next_end]);
                end = next_end;
            }
            characters -= count_characters(&key[start..next_start]);
            start = next_start;
            if characters < fewest {
                (shortest, fewest) = (Some(start..end), characters);
            }
            from = found + 1;
        }
        shortest
    }
}

/// Redis Cluster's rule: what stands between the first `{` and the next `}`, or the whole key if that is nothing.
fn hash_tag(key: &[u8]) -> Range<usize> {
    let tag = memchr(b'{', key).and_then(|open| Some(open + 1..open + memchr(b'}', &key[open..])?));
    tag.filter(|tag| !tag.is_empty()).unwrap_or(0..key.len())
}

impl FromStr for KeyRule {
    type Err = PatternError;

    fn from_str(text: &str) -> Result<Self, PatternError> {
        let around_id = match within_limit(text)?.split_once(ID) {
            None if text == HASH_TAG => None,
            None => return Err(PatternError::NoId),
            Some((_, after)) if after.contains(ID) => return Err(PatternError::ManyIds),
            Some((before, after)) => Some((Glob::new(before), Glob::new(after))),
        };
        Ok(Self { text: text.to_owned(), around_id })
    }
}

impl PinnedPattern {
    /// The pattern as the topology writes it.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub(super) fn matches(&self, key: &[u8]) -> bool {
        match &self.glob {
            Glob::Literal(text) => key == text.as_bytes(),
            Glob::Starred { first, middle, last } => {
                earliest_end(first, middle, key).is_some_and(|end| before_suffix(&key[end..], last).is_some())
            }
        }
    }
}

impl FromStr for PinnedPattern {
    type Err = PatternError;

    fn from_str(text: &str) -> Result<Self, PatternError> {
        if within_limit(text)?.contains(ID) {
            return Err(PatternError::IdInPinned);
        }
        Ok(Self { text: text.to_owned(), glob: Glob::new(text) })
    }
}

fn within_limit(text: &str) -> Result<&str, PatternError> {
    if text.len() > MAX_PATTERN_BYTES { Err(PatternError::TooLong) } else { Ok(text) }
}
