//! What is wrong with a topology, where, and how to fix it.

use serde::Serialize;
use std::fmt;

/// The most problems that one report lists.
pub const MAX_PROBLEMS: usize = 200;

/// A place in the text.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Position {
    /// The line, from 1.
    pub line: usize,
    /// The character in that line, from 1.
    pub column: usize,
}

/// One fault in a topology, or one warning about it. It never quotes a credential.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Problem {
    /// The JSON path, such as `$.shards[1].primary`.
    pub path: String,
    /// What is wrong.
    pub cause: String,
    /// What to do about it.
    pub fix: String,
    /// Where it starts, if the topology came from text.
    #[serde(flatten)]
    pub start: Option<Position>,
    /// Just past where it ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end: Option<Position>,
}

impl Problem {
    pub(super) fn new(path: &str, cause: &str, fix: &str) -> Self {
        Self { path: path.to_owned(), cause: cause.to_owned(), fix: fix.to_owned(), start: None, end: None }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.path)?;
        if let Some(Position { line, column }) = self.start {
            write!(f, " (line {line}, column {column})")?;
        }
        write!(f, ": {}; {}", self.cause, self.fix)
    }
}

/// Every problem that keeps a topology from being valid.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct InvalidTopology {
    /// At least one, and at most [`MAX_PROBLEMS`].
    pub problems: Vec<Problem>,
}

impl fmt::Display for InvalidTopology {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.problems.len() {
            1 => f.write_str("the topology has 1 problem:")?,
            MAX_PROBLEMS => write!(f, "the topology has {MAX_PROBLEMS} problems or more:")?,
            count => write!(f, "the topology has {count} problems:")?,
        }
        self.problems.iter().try_for_each(|problem| write!(f, "\n  {problem}"))
    }
}

impl std::error::Error for InvalidTopology {}

/// Collects problems while reading and validating go on.
#[derive(Default)]
pub(super) struct Problems {
    pub list: Vec<Problem>,
    /// Paths whose values could not be read. What follows from that, such as their being absent, is not reported.
    unread: Vec<String>,
}

impl Problems {
    pub fn add(&mut self, path: &str, cause: &str, fix: &str) {
        if !self.is_full() && !self.unread.iter().any(|unread| is_within(path, unread)) {
            self.list.push(Problem::new(path, cause, fix));
        }
    }

    pub fn mark_unread(&mut self, path: &str) {
        if !self.is_full() {
            self.unread.push(path.to_owned());
        }
    }

    pub fn is_unread(&self, path: &str) -> bool {
        self.unread.iter().any(|unread| is_within(path, unread))
    }

    pub fn is_full(&self) -> bool {
        self.list.len() == MAX_PROBLEMS
    }

    /// The value, which is present whenever no problem was found.
    pub fn finish<T>(self, value: Option<T>) -> Result<T, InvalidTopology> {
        value.filter(|_| self.list.is_empty()).ok_or(InvalidTopology { problems: self.list })
    }
}

/// Whether `path` is `outer` or lies inside it.
pub(super) fn is_within(path: &str, outer: &str) -> bool {
    path.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}
