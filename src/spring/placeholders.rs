//! Expands `${name}` and `${name:default}`, which may nest in the name, the default and the value.

use super::{MAX_DEPTH, MAX_EXPANDED_BYTES, quoted};
use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};

/// Charged for each step, so that placeholders which multiply into nothing still meet the limit.
const STEP_BYTES: usize = 16;

#[derive(Default)]
pub(super) struct Placeholders {
    values: HashMap<String, String>,
    spent: Cell<usize>,
    /// The names that no file defines, and that took their default.
    pub defaulted: RefCell<BTreeSet<String>>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum PlaceholderError {
    #[error("no properties file defines {}; add the file that does", quoted(.0))]
    Unresolved(String),
    #[error("the placeholder {} refers to itself", quoted(.0))]
    Circular(String),
    #[error("a placeholder in the password is undefined or refers to itself")]
    InSecret,
    #[error("placeholders are nested deeper than the limit of {MAX_DEPTH}")]
    TooDeep,
    #[error("placeholders expand past the limit of {MAX_EXPANDED_BYTES} bytes")]
    TooLarge,
}

/// What one expansion has met so far.
#[derive(Default)]
struct Trail {
    open: Vec<String>,
    defaulted: Vec<String>,
}

impl Placeholders {
    pub fn new(values: HashMap<String, String>) -> Self {
        Self { values, ..Self::default() }
    }

    pub fn expand(&self, text: &str) -> Result<String, PlaceholderError> {
        let mut trail = Trail::default();
        let expanded = self.expand_at(0, text, &mut trail)?;
        self.defaulted.borrow_mut().extend(trail.defaulted);
        Ok(expanded)
    }

    /// What looks like a placeholder may be part of a password, so only one that is the whole text is ever named.
    pub fn expand_secret(&self, text: &str) -> Result<String, PlaceholderError> {
        self.expand_at(0, text, &mut Trail::default()).map_err(|error| match &error {
            PlaceholderError::Unresolved(name) | PlaceholderError::Circular(name) if text != format!("${{{name}}}") => {
                PlaceholderError::InSecret
            }
            _ => error,
        })
    }

    fn expand_at(&self, depth: usize, mut text: &str, trail: &mut Trail) -> Result<String, PlaceholderError> {
        self.spent.set(self.spent.get().saturating_add(text.len() + STEP_BYTES));
        if self.spent.get() > MAX_EXPANDED_BYTES {
            return Err(PlaceholderError::TooLarge);
        }
        if depth > MAX_DEPTH {
            return Err(PlaceholderError::TooDeep);
        }
        let mut expanded = String::new();
        while let Some((before, rest)) = text.split_once("${") {
            let Some((inside, after)) = split_outside_braces(rest, '}') else { break };
            expanded += before;
            expanded += &self.look_up(depth + 1, inside, trail)?;
            text = after;
        }
        Ok(expanded + text)
    }

    fn look_up(&self, depth: usize, inside: &str, trail: &mut Trail) -> Result<String, PlaceholderError> {
        // As in Spring, a name that itself holds a colon comes before reading the colon as the start of a default.
        let split = split_outside_braces(inside, ':').filter(|_| !self.values.contains_key(inside));
        let name = self.expand_at(depth, split.map_or(inside, |(name, _)| name), trail)?;
        match (self.values.get(&name), split) {
            (Some(_), _) if trail.open.contains(&name) => Err(PlaceholderError::Circular(name)),
            (Some(value), _) => {
                trail.open.push(name);
                let expanded = self.expand_at(depth, value, trail);
                trail.open.pop();
                expanded
            }
            (None, Some((_, default))) => {
                trail.defaulted.push(name);
                self.expand_at(depth, default, trail)
            }
            (None, None) => Err(PlaceholderError::Unresolved(name)),
        }
    }
}

fn split_outside_braces(text: &str, separator: char) -> Option<(&str, &str)> {
    let mut open = 0;
    for (at, character) in text.char_indices() {
        match character {
            _ if character == separator && open == 0 => return Some((&text[..at], &text[at + 1..])),
            '{' => open += 1,
            '}' => open -= 1,
            _ => {}
        }
    }
    None
}
