//! Walks JSON one level at a time. Unlike a derived deserializer, it goes on after a fault, sees repeated keys, and
//! knows where in the text each value stands.

use super::problem::{InvalidTopology, Position, Problem, Problems, is_within};
use super::value::{Fields, FromJson};
use serde::de::IgnoredAny;
use std::ops::Range;

/// The text being read, and the problems found in it so far.
pub(super) struct Source<'text> {
    text: &'text str,
    spans: Vec<(String, Range<usize>)>,
    pub problems: Problems,
}

/// A value that has not been looked into yet.
pub(super) struct Node<'text> {
    pub path: String,
    raw: &'text str,
}

/// An object whose fields are taken one by one. Those left at the end are unknown.
pub(super) struct Object<'text> {
    path: String,
    fields: Fields<'text>,
    known: Vec<&'static str>,
}

impl<'text> Source<'text> {
    /// Checks the syntax and gives the outermost value.
    pub fn open(text: &'text str) -> Result<(Self, Node<'text>), InvalidTopology> {
        let text = text.strip_prefix('\u{FEFF}').unwrap_or(text);
        serde_json::from_str::<IgnoredAny>(text).map_err(|error| syntax_error(text, &error))?;
        let mut source = Self { text, spans: Vec::new(), problems: Problems::default() };
        let root = source.node("$".to_owned(), text.trim_ascii());
        Ok((source, root))
    }

    /// Gives the value, or the problems with their places in the text.
    pub fn finish<T>(mut self, value: Option<T>) -> Result<T, InvalidTopology> {
        for mut problem in std::mem::take(&mut self.problems.list) {
            // Inner values are met after outer ones, so the last that fits is the nearest.
            if let Some((_, span)) = self.spans.iter().rfind(|(path, _)| is_within(&problem.path, path)) {
                problem.start = Some(position(self.text, span.start));
                problem.end = Some(position(self.text, span.end));
            }
            let place = self.problems.list.partition_point(|earlier| earlier.start <= problem.start);
            self.problems.list.insert(place, problem);
        }
        self.problems.finish(value)
    }

    fn node(&mut self, path: String, raw: &'text str) -> Node<'text> {
        let start = raw.as_ptr().addr() - self.text.as_ptr().addr();
        self.spans.push((path.clone(), start..start + raw.len()));
        Node { path, raw }
    }

    /// Reads a value, or reports that it is not what is `expected`. The value itself is not quoted: it may be a secret.
    pub fn value<T: FromJson<'text>>(&mut self, node: &Node<'text>, expected: &str) -> Option<T> {
        let value = T::from_json(node.raw);
        if value.is_none() {
            let found = match node.raw.as_bytes()[0] {
                b'{' => "an object",
                b'[' => "a list",
                b'"' => "this text",
                b't' | b'f' => "true or false",
                b'n' => "null",
                _ => "this number",
            };
            self.problems.add(&node.path, &format!("{found} is not allowed here"), &format!("write {expected}"));
            self.problems.mark_unread(&node.path);
        }
        value
    }

    pub fn list(&mut self, node: &Node<'text>, limit: usize) -> Vec<Node<'text>> {
        let items: Vec<&str> = self.value(node, "a list in [ ]").unwrap_or_default();
        if items.len() > limit {
            let cause = format!("the list has {} entries", items.len());
            self.problems.add(&node.path, &cause, &format!("keep to the limit of {limit}"));
            self.problems.mark_unread(&node.path);
            return Vec::new();
        }
        items.into_iter().enumerate().map(|(index, item)| self.node(format!("{}[{index}]", node.path), item)).collect()
    }

    pub fn object(&mut self, node: &Node<'text>) -> Object<'text> {
        let fields = self.value(node, "an object in { }").unwrap_or_default();
        Object { path: node.path.clone(), fields, known: Vec::new() }
    }

    /// Takes a field out of an object. `null` counts as absent.
    pub fn field(&mut self, object: &mut Object<'text>, name: &'static str) -> Option<Node<'text>> {
        object.known.push(name);
        let mut found = None;
        for (_, raw) in object.fields.extract_if(.., |(key, _)| key == name) {
            let node = self.node(format!("{}.{name}", object.path), raw);
            if found.is_some() {
                self.problems.add(&node.path, &format!("\"{name}\" is given more than once"), "keep only one");
            }
            found = Some(node);
        }
        found.filter(|node| node.raw != "null")
    }

    /// Reports the fields that nothing took.
    pub fn close(&mut self, object: Object<'text>) {
        for (key, raw) in object.fields {
            if self.problems.is_full() {
                return;
            }
            // Only a plain word is quoted: an address pasted as a key could hold a password.
            let is_word = key.len() <= 40 && key.chars().all(|c| c.is_alphanumeric() || "_-$ ".contains(c));
            let key = if is_word { key.as_str() } else { "…" };
            let node = self.node(format!("{}.{key}", object.path), raw);
            let meant = closest(key, &object.known);
            let fix = match meant {
                Some(name) => format!("did you mean \"{name}\"?"),
                None => format!("remove it, or use one of {}", object.known.join(", ")),
            };
            self.problems.add(&node.path, &format!("\"{key}\" is not a known field"), &fix);
            if let Some(name) = meant {
                self.problems.mark_unread(&format!("{}.{name}", object.path));
            }
        }
    }
}

/// The known name that `word` is a slip or another word for.
fn closest(word: &str, known: &[&'static str]) -> Option<&'static str> {
    let word = word.to_ascii_lowercase();
    let word = match word.as_str() {
        "master" | "host" | "address" | "url" => "primary",
        "slave" | "slaves" => "replicas",
        "db" => "database",
        "timeout" => "timeout_ms",
        "user" => "username",
        "ssl" => "tls",
        "type" => "kind",
        other => other,
    };
    let distances = known.iter().map(|&name| (strsim::osa_distance(word, name), name));
    distances.min().filter(|(distance, name)| *distance <= name.len().div_ceil(4)).map(|(_, name)| name)
}

fn position(text: &str, offset: usize) -> Position {
    let before = &text[..text.floor_char_boundary(offset)];
    let line_start = before.rfind('\n').map_or(0, |newline| newline + 1);
    let line = memchr::memchr_iter(b'\n', before.as_bytes()).count() + 1;
    Position { line, column: before[line_start..].chars().count() + 1 }
}

fn syntax_error(text: &str, error: &serde_json::Error) -> InvalidTopology {
    let message = error.to_string();
    let cause = format!("this is not valid JSON: {}", message.split(" at line ").next().unwrap_or_default());
    let fix = "check the quotes, commas and brackets here; JSON has no comments and no comma after the last entry";
    let line_start: usize = text.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
    let start = position(text, line_start + error.column().saturating_sub(1));
    let end = Position { column: start.column + 1, ..start };
    InvalidTopology { problems: vec![Problem { start: Some(start), end: Some(end), ..Problem::new("$", &cause, fix) }] }
}
