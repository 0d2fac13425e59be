//! Finds the id in a Redis key, by a topology's `keys` and `pinned` rules.

pub mod jdk;
mod pattern;

pub use pattern::{KeyRule, MAX_PATTERN_BYTES, PatternError, PinnedPattern};
use std::borrow::Cow;

/// The most entries in `keys`, and in `pinned`.
pub const MAX_RULES: usize = 1024;

/// A topology's `keys` and `pinned` lists.
#[derive(Debug, Clone, Default)]
pub struct KeyRules {
    pub(crate) keys: Vec<KeyRule>,
    pub(crate) pinned: Vec<PinnedPattern>,
}

/// What a key belongs to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum KeyOwner<'key> {
    /// It goes where this id goes.
    Id {
        /// The id.
        id: Cow<'key, str>,
        /// The position in `keys` of the rule that found it.
        rule: usize,
    },
    /// It stays where it is, by the pattern at this position in `pinned`.
    Pinned(usize),
    /// No rule matches it.
    Unmatched,
}

impl KeyRules {
    /// The `keys` list.
    pub fn keys(&self) -> &[KeyRule] {
        &self.keys
    }

    /// The `pinned` list.
    pub fn pinned(&self) -> &[PinnedPattern] {
        &self.pinned
    }

    /// Applies `pinned` and then `keys`, in list order, after unwrapping a JDK-serialized key.
    pub fn owner<'key>(&self, key: &'key [u8]) -> KeyOwner<'key> {
        let text = jdk::unwrap(key);
        if let Some(pattern) = self.pinned.iter().position(|pattern| pattern.matches(&text)) {
            return KeyOwner::Pinned(pattern);
        }
        let found = self.keys.iter().enumerate().find_map(|(rule, pattern)| {
            let span = pattern.find_id(&text)?;
            let id = match &text {
                Cow::Borrowed(text) => Cow::Borrowed(str::from_utf8(&text[span]).ok()?),
                Cow::Owned(text) => Cow::Owned(str::from_utf8(&text[span]).ok()?.to_owned()),
            };
            Some(KeyOwner::Id { id, rule })
        });
        found.unwrap_or(KeyOwner::Unmatched)
    }
}
