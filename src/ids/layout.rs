//! Settles how a file is read, from what the caller said and from the file's first lines.

use super::column::{Location, TITLE_ROWS};
use super::shape::{is_border, is_decoration, names_ids, wrapping};
use super::survey::{SURVEYED_ROWS, Survey};
use super::{Column, FileError, IdLines};

/// How a file holds its ids.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Layout {
    /// Each whole line is an id, whatever it looks like, and is given as soon as it ends.
    Lines,
    /// The same, with warnings about lines that do not look like ids.
    LinesWithWarnings,
    /// One id on each line, perhaps below a header such as `user_id`. What is certainly no id is left out, and a file
    /// that is plainly CSV is refused with [`FileError::ColumnNeeded`].
    LinesUnlessCsv,
    /// One column, as lines or as CSV, whose header is not guessed.
    OneColumn {
        /// Whether its first line is a header.
        has_header: bool,
    },
    /// Cells separated by commas, semicolons, tabs or bars, perhaps below a title.
    Csv {
        /// The column of ids. It may be left out if there is only one.
        column: Option<Column>,
        /// Whether a column given by number has a header. If left out, the first rows must make that plain.
        has_header: Option<bool>,
    },
}

pub(super) enum Settled {
    Lines { header: Option<Line> },
    Csv { separator: u8, location: Location },
}

#[derive(Clone)]
pub(super) struct Line {
    pub number: u64,
    pub text: String,
}

impl Layout {
    /// `head` is the start of the file, in which only the lines that end are looked at.
    pub(super) fn settle(&self, head: &[u8]) -> Result<Settled, FileError> {
        let (survey, lines) = (Survey::new(head)?, first_lines(head));
        refuse_other_formats(&survey, &lines)?;
        let (column, has_header) = match *self {
            Self::Csv { ref column, has_header } => (column.as_ref(), has_header),
            Self::OneColumn { has_header } if survey.is_plainly_csv(head) => (None, Some(has_header)),
            Self::OneColumn { has_header } => return settle_lines(lines, Some(has_header)),
            _ if survey.is_plainly_csv(head) => return Err(FileError::ColumnNeeded { first_row: survey.first_row() }),
            _ => return settle_lines(lines, None),
        };
        let column = column.or(survey.is_one_column().then_some(&Column::Number(1)));
        let column = column.ok_or_else(|| FileError::ColumnNeeded { first_row: survey.first_row() })?;
        Ok(Settled::Csv { separator: survey.separator, location: column.locate(&survey, has_header)? })
    }
}

fn first_lines(head: &[u8]) -> Vec<Line> {
    let mut lines = Vec::new();
    // Reading the ids meets the same fault, if it is in one.
    _ = IdLines::default().push_numbered(head, |number, text, _| {
        if lines.len() < SURVEYED_ROWS {
            lines.push(Line { number, text: String::from_utf8_lossy(text).into_owned() });
        }
    });
    lines
}

fn refuse_other_formats(survey: &Survey, lines: &[Line]) -> Result<(), FileError> {
    let mut marks = lines.iter().flat_map(|line| line.text.bytes()).filter(|byte| !byte.is_ascii_whitespace());
    if let (Some(b'{' | b'['), Some(b'"' | b'{')) = (marks.next(), marks.next()) {
        return Err(FileError::Json);
    }
    // Above real CSV, a border only underlines a title.
    let is_csv = survey.is_table() && survey.separator != b'|';
    match lines.iter().take(TITLE_ROWS).find(|line| is_border(&line.text)) {
        Some(border) if !is_csv => Err(FileError::PrintedTable { line: border.number }),
        _ => Ok(()),
    }
}

fn settle_lines(mut lines: Vec<Line>, has_header: Option<bool>) -> Result<Settled, FileError> {
    lines.retain(|line| !is_decoration(line.text.trim()));
    let has_header = has_header.unwrap_or_else(|| lines.len() > 1 && names_ids(&lines[0].text));
    let (header, ids) = lines.split_at(lines.len().min(has_header.into()));
    let wrapped: Vec<_> = ids.iter().filter_map(|line| Some((line.number, wrapping(line.text.trim())?))).collect();
    match wrapped.first() {
        Some(&(line, (before, after))) if 2 * wrapped.len() > ids.len() => {
            Err(FileError::Wrapped { line, marks: format!("{before:.8}…{after:.8}") })
        }
        _ => Ok(Settled::Lines { header: header.first().cloned() }),
    }
}
