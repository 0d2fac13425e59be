//! Watches the ids of a file go by, leaves out what is certainly no id, and warns of what may not be one.

use super::error::quoted;
use super::shape::{self, Kind, SPREADSHEET_DIGITS, Shape};
use super::{BOM, is_padded};
use serde::Serialize;

/// Why some lines may not hold ids.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Doubt {
    /// The row has other text, but its cell for the id is empty.
    NoId,
    /// A mark for a missing value, such as `NULL`.
    Null,
    /// A table's border, a count of its rows, or a Markdown fence.
    Decoration,
    /// The header again, as where two files were joined.
    RepeatedHeader,
    /// White space before or after the id.
    Padded,
    /// Quotes, brackets or a list's marks around the id.
    Wrapped,
    /// A number in a spreadsheet's notation.
    FormattedNumber,
    /// Long numbers that all end in zeros.
    RoundedNumber,
    /// A separator within the line.
    Divided,
    /// A few lines of another kind than the rest.
    Stray,
}

impl Doubt {
    fn is_certain(self) -> bool {
        matches!(self, Self::NoId | Self::Null | Self::Decoration | Self::RepeatedHeader)
    }

    /// What a line looks like, and the way out.
    fn explain(self) -> (&'static str, &'static str) {
        const AS_TEXT: &str = "export the ids again, or give their column the format Text before filling it";
        match self {
            Self::NoId => ("the row has no id", ""),
            Self::Null => ("marks a missing value", ""),
            Self::Decoration => ("is printed around a table", ""),
            Self::RepeatedHeader => ("repeats the header", ""),
            Self::Padded => ("begins or ends with white space", "remove the space unless the id has it"),
            Self::Wrapped => ("has quotes or other marks around it", "remove them unless the id has them"),
            Self::FormattedNumber => ("looks like a number that a spreadsheet has rewritten", AS_TEXT),
            Self::RoundedNumber => ("looks like a number that a spreadsheet has cut to 15 digits", AS_TEXT),
            Self::Divided => ("looks like several cells or words", "export the ids alone, or as CSV with a header"),
            Self::Stray => ("does not look like the other ids", "remove it if it is a header, a total or a note"),
        }
    }
}

/// Lines that were left out, or that were hashed although they may not be ids.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Warning {
    /// What is the matter with them.
    pub code: Doubt,
    /// The first of them, from 1.
    pub line: u64,
    /// How many there are.
    pub count: u64,
    /// Whether they were left out.
    pub left_out: bool,
    /// All of this in a sentence, with the way out.
    pub message: String,
}

/// How many texts had something in common, and the first of them.
#[derive(Clone, Default)]
struct Sightings {
    count: u64,
    line: u64,
    text: String,
}

impl Sightings {
    #[inline(always)]
    fn add(&mut self, line: u64, text: &[u8]) {
        if self.count == 0 {
            (self.line, self.text) = (line, String::from_utf8_lossy(text).into_owned());
        }
        self.count += 1;
    }
}

/// Texts are counted by length up to this one.
const LONG: usize = 63;

pub(super) struct Rules {
    pub header: Option<String>,
    /// The characters which suggest that a text is several cells.
    pub dividers: &'static [char],
    /// Whether a caller waits for an answer to every line, so that none may be left out.
    pub keeps_all: bool,
}

pub(super) struct Screen {
    pub rules: Rules,
    doubts: Vec<(Doubt, Sightings)>,
    by_kind_and_length: Box<[[Sightings; LONG + 1]; Kind::ALL.len()]>,
}

impl Screen {
    pub fn new(rules: Rules) -> Self {
        let by_kind_and_length = Box::new(Kind::ALL.map(|_| std::array::from_fn(|_| Sightings::default())));
        Self { rules, doubts: Vec::new(), by_kind_and_length }
    }

    /// Visits the id in a line or a cell, unless it holds none. The text is UTF-8, and `hash` is its hash.
    #[inline(always)]
    pub fn pass(&mut self, line: u64, text: &[u8], hash: u32, visit: &mut impl FnMut(&[u8], u32)) {
        let shape = Shape::of(text);
        let (id, hash) = if shape.is_plain(text) && !self.is_header(text) {
            self.count(shape.kind(), line, text);
            (text, hash)
        } else {
            let Some(id) = self.examine(line, text) else { return };
            (id.as_bytes(), if id.len() == text.len() { hash } else { crate::hash(id) })
        };
        visit(id, hash);
    }

    #[inline(always)]
    fn is_header(&self, text: &[u8]) -> bool {
        self.rules.header.as_ref().is_some_and(|header| header.as_bytes() == text)
    }

    #[inline(always)]
    fn count(&mut self, kind: Kind, line: u64, id: &[u8]) {
        self.by_kind_and_length[kind as usize][id.len().min(LONG)].add(line, id);
    }

    #[inline(never)]
    fn examine<'text>(&mut self, line: u64, text: &'text [u8]) -> Option<&'text str> {
        // Where files were joined, each brings its own byte order mark.
        let id = str::from_utf8(text).ok()?.trim_start_matches(BOM);
        if id.is_empty() && !text.is_empty() {
            return None;
        }
        let doubt = self.doubt(id);
        if let Some(doubt) = doubt {
            let known = self.doubts.iter().position(|(known, _)| *known == doubt).unwrap_or_else(|| {
                self.doubts.push((doubt, Sightings::default()));
                self.doubts.len() - 1
            });
            self.doubts[known].1.add(line, id.as_bytes());
        }
        match doubt {
            None | Some(Doubt::RoundedNumber) => self.count(Shape::of(id.as_bytes()).kind(), line, id.as_bytes()),
            Some(doubt) if self.leaves_out(doubt) => return None,
            Some(_) => {}
        }
        Some(id)
    }

    fn leaves_out(&self, doubt: Doubt) -> bool {
        doubt.is_certain() && !self.rules.keeps_all
    }

    fn doubt(&self, id: &str) -> Option<Doubt> {
        let bare = id.trim_ascii();
        Some(match () {
            () if bare.is_empty() => Doubt::NoId,
            () if self.is_header(id.as_bytes()) => Doubt::RepeatedHeader,
            () if shape::is_null(bare) => Doubt::Null,
            () if shape::is_decoration(bare) => Doubt::Decoration,
            () if shape::is_formatted_number(bare) => Doubt::FormattedNumber,
            () if shape::wrapping(bare).is_some() => Doubt::Wrapped,
            () if is_padded(id.as_bytes()) => Doubt::Padded,
            () if id.contains(self.rules.dividers) || id.contains(BOM) => Doubt::Divided,
            () if id.bytes().all(|it| it.is_ascii_digit()) && shape::is_rounded(id.as_bytes()) => Doubt::RoundedNumber,
            () => return None,
        })
    }

    pub fn times(&self, doubt: Doubt) -> u64 {
        self.doubts.iter().find(|(known, _)| *known == doubt).map_or(0, |(_, sightings)| sightings.count)
    }

    /// In the order of their first lines.
    pub fn warnings(&self) -> Vec<Warning> {
        // One long number in ten ends in a zero by chance.
        let long_numbers = total(&self.by_kind_and_length[Kind::Number as usize][SPREADSHEET_DIGITS + 1..]);
        let is_chance = |doubt, count| doubt == Doubt::RoundedNumber && (count < 2 || 10 * count < 9 * long_numbers);
        let mut found = self.doubts.clone();
        found.retain(|(doubt, sightings)| !is_chance(*doubt, sightings.count));
        if let Some(strays) = self.strays() {
            let position = found.partition_point(|(_, sightings)| sightings.line < strays.line);
            found.insert(position, (Doubt::Stray, strays));
        }
        found.iter().map(|(doubt, sightings)| self.warning(*doubt, sightings)).collect()
    }

    /// The texts that are out of place among the usual kind, if they are few. Many are a second kind of id.
    fn strays(&self) -> Option<Sightings> {
        let of = |kind: Kind| &self.by_kind_and_length[kind as usize];
        let rewritten = |kind| if kind == Kind::Number { self.times(Doubt::FormattedNumber) } else { 0 };
        let (usual, count) =
            Kind::ALL.map(|kind| (kind, total(of(kind)) + rewritten(kind))).into_iter().max_by_key(|it| it.1)?;
        // Random codes of one length now and then have no digit.
        let is_by_chance = |length: usize| usual == Kind::Code && length >= 8 && 2 * of(usual)[length].count > count;
        let strays: Vec<_> = (Kind::ALL.into_iter().filter(|kind| kind.is_stray_among(usual)))
            .flat_map(|kind| of(kind).iter().enumerate().filter(move |it| kind != Kind::Word || !is_by_chance(it.0)))
            .map(|(_, sightings)| sightings)
            .filter(|sightings| sightings.count > 0)
            .collect();
        let (first, stray_count) = (*strays.iter().min_by_key(|it| it.line)?, total(strays));
        (stray_count < count && stray_count <= (count / 20).max(5))
            .then(|| Sightings { count: stray_count, ..first.clone() })
    }

    fn warning(&self, code: Doubt, &Sightings { count, line, ref text }: &Sightings) -> Warning {
        let ((look, way_out), left_out) = (code.explain(), self.leaves_out(code));
        let place = if count == 1 { format!("line {line}") } else { format!("line {line} and {} more", count - 1) };
        let subject = if code == Doubt::NoId { String::new() } else { quoted(text) + " " };
        let fate = if left_out { "so it is left out" } else { "but is hashed as it stands" };
        let joint = if way_out.is_empty() { "" } else { "; " };
        Warning { code, line, count, left_out, message: format!("{place}: {subject}{look}, {fate}{joint}{way_out}") }
    }
}

fn total<'all>(all: impl IntoIterator<Item = &'all Sightings>) -> u64 {
    all.into_iter().map(|sightings| sightings.count).sum()
}
