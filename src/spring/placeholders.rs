//! Expands `${name}` and `${name:default}` as Spring does: each configurer in turn rewrites the whole text.

use super::files::SYSTEM_FILE;
use super::notes::Notes;
use super::{MAX_DEPTH, MAX_EXPANDED_BYTES, quoted};
use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

/// Charged for each step, so that placeholders which multiply into nothing still meet the limit.
const STEP_BYTES: usize = 16;
const MARKS: [&str; 2] = ["\u{FEFF}", "ï»¿"];

/// One place where a configurer looks for a name.
#[derive(Clone)]
pub(super) enum Layer {
    /// The values of a file, or those in the XML.
    Values { file: Rc<str>, values: Rc<HashMap<String, String>> },
    /// Spring's environment, which expands its own values before it gives them.
    Environment(Rc<Configurer>),
    /// A file that was not given, and so could define anything.
    Missing { location: String },
}

pub(super) struct Configurer {
    /// The first that has a name gives its value.
    pub layers: Vec<Layer>,
    pub prefix: String,
    pub suffix: String,
    pub separator: Option<String>,
    pub ignores_unresolvable: bool,
    pub null_value: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum PlaceholderError {
    #[error("no properties file defines {}; add the file that does, or give it in {SYSTEM_FILE}", quoted(.0))]
    Unresolved(String),
    #[error(
        "the first configurer does not define {} and does not ignore what it cannot resolve, so Spring would not start",
        quoted(.0)
    )]
    ResolvedTooLate(String),
    #[error("{} could define {}, so give that file too, even if it is empty", quoted(.1), quoted(.0))]
    InMissingFile(String, String),
    #[error(
        "{} begins with a byte order mark, which hides its first key {} from Java; remove the mark or that line",
        quoted(.1),
        quoted(.0)
    )]
    BehindMark(String, String),
    #[error("the placeholder {} refers to itself", quoted(.0))]
    Circular(String),
    #[error("a placeholder in the password is undefined or refers to itself")]
    InSecret,
    #[error("it comes to the configurer's null-value; leave the property out")]
    Null,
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
    spent: usize,
}

/// The container's configurers, in the order in which they run.
#[derive(Default)]
pub(super) struct Placeholders {
    configurers: Vec<Configurer>,
    spent: Cell<usize>,
    defaulted: RefCell<BTreeSet<String>>,
}

impl Placeholders {
    pub fn new(configurers: Vec<Configurer>) -> Self {
        Self { configurers, ..Self::default() }
    }

    pub fn expand(&self, text: &str) -> Result<String, PlaceholderError> {
        let (expanded, defaulted) = self.run_all(text)?;
        self.defaulted.borrow_mut().extend(defaulted);
        Ok(expanded)
    }

    /// What looks like a placeholder may be part of a password, so only one that is the whole text is ever named.
    pub fn expand_secret(&self, text: &str) -> Result<String, PlaceholderError> {
        use PlaceholderError::*;
        self.run_all(text).map(|(expanded, _)| expanded).map_err(|error| match &error {
            Unresolved(name)
            | ResolvedTooLate(name)
            | Circular(name)
            | InMissingFile(name, _)
            | BehindMark(name, _)
                if text != format!("${{{name}}}") && !text.starts_with(&format!("${{{name}:")) =>
            {
                InSecret
            }
            _ => error,
        })
    }

    fn run_all(&self, text: &str) -> Result<(String, Vec<String>), PlaceholderError> {
        let (mut text, mut trail) = (text.to_owned(), Trail { spent: self.spent.get(), ..Trail::default() });
        for configurer in &self.configurers {
            text = configurer.expand(&text, &mut trail).map_err(|error| match error {
                PlaceholderError::Unresolved(name) if self.file_defining(&name).is_some() => {
                    PlaceholderError::ResolvedTooLate(name)
                }
                error => error,
            })?;
            if configurer.null_value.as_ref() == Some(&text) {
                return Err(PlaceholderError::Null);
            }
        }
        self.spent.set(trail.spent);
        // Spring would hand the bean a placeholder that is left as text, which no server's setting can be.
        match Configurer::new(Vec::new()).next_placeholder(&text) {
            Some((_, inside, _)) => Err(PlaceholderError::Unresolved(inside.split(':').take(1).collect())),
            None => Ok((text, trail.defaulted)),
        }
    }

    fn file_defining(&self, name: &str) -> Option<&str> {
        self.configurers.iter().flat_map(|configurer| &configurer.layers).find_map(|layer| match layer {
            Layer::Values { file, values } if values.contains_key(name) => Some(&**file),
            _ => None,
        })
    }

    pub fn note_defaults(&self, notes: &mut Notes) {
        for name in self.defaulted.borrow().iter() {
            notes.add(match (quoted(name), self.file_defining(name).map(quoted)) {
                (name, None) => format!("no properties file defines {name}, so its default was used"),
                (name, Some(file)) => {
                    format!("{file} defines {name}, but an earlier configurer gives it its default, as in Spring")
                }
            });
        }
    }
}

impl Configurer {
    pub fn new(layers: Vec<Layer>) -> Self {
        let (prefix, suffix, separator) = ("${".to_owned(), "}".to_owned(), Some(":".to_owned()));
        Self { layers, prefix, suffix, separator, ignores_unresolvable: false, null_value: None }
    }

    /// A location sees only system properties. One that is not known is left in it, to match whichever file was given.
    pub fn expand_location(&self, text: &str, notes: &mut Notes) -> String {
        let mut trail = Trail::default();
        let lenient = Self { ignores_unresolvable: true, ..Self::new(self.layers.clone()) };
        let expanded = lenient.expand(text, &mut trail).unwrap_or_else(|_| text.to_owned());
        for name in trail.defaulted {
            notes.add(format!("{SYSTEM_FILE} does not define {}, so a location has its default", quoted(&name)));
        }
        expanded
    }

    fn expand(&self, mut text: &str, trail: &mut Trail) -> Result<String, PlaceholderError> {
        trail.spent += text.len() + STEP_BYTES;
        if trail.spent > MAX_EXPANDED_BYTES {
            return Err(PlaceholderError::TooLarge);
        }
        if trail.open.len() > MAX_DEPTH {
            return Err(PlaceholderError::TooDeep);
        }
        let mut expanded = String::new();
        while let Some((before, inside, after)) = self.next_placeholder(text) {
            if trail.open.iter().any(|open| open == inside) {
                return Err(PlaceholderError::Circular(self.split(inside).0.to_owned()));
            }
            trail.open.push(inside.to_owned());
            match self.resolve(inside, trail)? {
                Some(value) => expanded.extend([before, &value]),
                None => expanded += &text[..text.len() - after.len()],
            }
            trail.open.pop();
            text = after;
        }
        Ok(expanded + text)
    }

    /// Gives `None` to leave the placeholder for the next configurer.
    fn resolve(&self, inside: &str, trail: &mut Trail) -> Result<Option<String>, PlaceholderError> {
        let inside = self.expand(inside, trail)?;
        let (name, default) = self.split(&inside);
        // A key that itself holds the separator comes before reading that as the start of a default.
        let is_key = |layer: &Layer| matches!(layer, Layer::Values { values, .. } if values.contains_key(&inside));
        let value = match (self.look_up(if self.layers.iter().any(is_key) { &inside } else { name }, trail)?, default) {
            (Some(value), _) => value,
            (None, Some(default)) => {
                trail.defaulted.push(name.to_owned());
                default.to_owned()
            }
            (None, None) if self.ignores_unresolvable => return Ok(None),
            (None, None) => return Err(PlaceholderError::Unresolved(inside)),
        };
        self.expand(&value, trail).map(Some)
    }

    fn look_up(&self, name: &str, trail: &mut Trail) -> Result<Option<String>, PlaceholderError> {
        for layer in &self.layers {
            match layer {
                Layer::Values { values, .. } if values.contains_key(name) => return Ok(values.get(name).cloned()),
                Layer::Values { file, values }
                    if MARKS.iter().any(|mark| values.contains_key(&[mark, name].concat())) =>
                {
                    return Err(PlaceholderError::BehindMark(name.to_owned(), file.to_string()));
                }
                Layer::Values { .. } => {}
                Layer::Environment(environment) => {
                    if let Some(value) = environment.look_up(name, trail)? {
                        return environment.expand(&value, trail).map(Some);
                    }
                }
                Layer::Missing { location } => {
                    return Err(PlaceholderError::InMissingFile(name.to_owned(), location.clone()));
                }
            }
        }
        Ok(None)
    }

    /// A placeholder's name, and its default.
    fn split<'text>(&self, inside: &'text str) -> (&'text str, Option<&'text str>) {
        let parts = self.separator.as_ref().and_then(|separator| inside.split_once(separator));
        parts.map_or((inside, None), |(name, default)| (name, Some(default)))
    }

    /// The text before the first placeholder, inside it, and after it.
    fn next_placeholder<'text>(&self, text: &'text str) -> Option<(&'text str, &'text str, &'text str)> {
        // Within a placeholder, a bare bracket nests as a whole prefix does.
        let bracket = [("{", "}"), ("[", "]"), ("(", ")")]
            .into_iter()
            .find(|&(opening, closing)| self.prefix.ends_with(opening) && self.suffix == closing);
        let opening = bracket.map_or(&*self.prefix, |(opening, _)| opening);
        let (before, rest) = text.split_once(&self.prefix)?;
        let mut open = 0;
        for (at, _) in rest.char_indices() {
            match rest[at..].strip_prefix(&self.suffix) {
                Some(after) if open == 0 => return Some((before, &rest[..at], after)),
                Some(_) => open -= 1,
                None => open += usize::from(rest[at..].starts_with(opening)),
            }
        }
        None
    }
}
