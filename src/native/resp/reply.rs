//! What a whole reply holds, for the few that are read and not just passed on.

use super::{Scanner, length_at};
use crate::native::Error;
use redis::Value;

/// As deep as redis-rs reads.
const MAX_DEPTH: usize = 100;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Item<'a> {
    /// A status, or a type of RESP3 that is one line of text.
    Line(&'a [u8]),
    Error(&'a [u8]),
    Integer(i64),
    Bulk(&'a [u8]),
    Nil,
    /// This many values follow. A map counts its keys and its values.
    Sequence(usize),
}

/// Goes through frames that the scanner has passed, one item at a time.
#[derive(Clone)]
pub(crate) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    /// `Nil` past the end.
    #[inline]
    pub fn item(&mut self) -> Item<'a> {
        let (item, length) = first_item(self.0).unwrap_or((Item::Nil, self.0.len()));
        self.0 = self.0.get(length..).unwrap_or_default();
        item
    }

    /// The next item's text, or nothing if it has none.
    #[inline]
    pub fn text(&mut self) -> &'a [u8] {
        match self.item() {
            Item::Bulk(text) | Item::Line(text) => text,
            _ => &[],
        }
    }

    /// The number of values in the next item, or 0 if it is no sequence.
    pub fn count(&mut self) -> usize {
        if let Item::Sequence(count) = self.item() { count } else { 0 }
    }

    /// The bytes of the next value, with all that it holds.
    pub fn frame(&mut self) -> &'a [u8] {
        self.0.split_off(..Scanner::frame_length(self.0)).unwrap_or_default()
    }

    /// The frame of one value in the map that comes next, which RESP2 sends as a list.
    pub fn field(mut self, name: &[u8]) -> Option<&'a [u8]> {
        (0..self.count() / 2).map(|_| (self.text(), self.frame())).find(|(key, _)| *key == name).map(|(_, value)| value)
    }

    fn value(&mut self, depth: usize) -> Value {
        match self.item() {
            Item::Line(b"OK") => Value::Okay,
            Item::Line(text) => Value::SimpleString(String::from_utf8_lossy(text).into_owned()),
            Item::Error(text) => error_value(text),
            Item::Integer(number) => Value::Int(number),
            Item::Bulk(bytes) => Value::BulkString(bytes.to_vec()),
            Item::Nil => Value::Nil,
            Item::Sequence(count) if depth == MAX_DEPTH => {
                (0..count).for_each(|_| _ = self.frame());
                error_value(b"ERR the reply is nested deeper than the limit of 100")
            }
            Item::Sequence(count) => {
                Value::Array((0..count.min(self.0.len())).map(|_| self.value(depth + 1)).collect())
            }
        }
    }
}

#[inline]
fn first_item(bytes: &[u8]) -> Option<(Item<'_>, usize)> {
    let kind = *bytes.first()?;
    if matches!(kind, b'$' | b'=' | b'!' | b'*' | b'~' | b'>' | b'%' | b'|') {
        let (length, start) = length_at(bytes, 1).ok()??;
        let Ok(length) = usize::try_from(length) else { return Some((Item::Nil, start)) };
        let (text, end) = (bytes.get(start..start + length), start + length + 2);
        return Some(match kind {
            b'$' => (Item::Bulk(text?), end),
            // The text follows three letters for its format, and a colon.
            b'=' => (Item::Bulk(text?.get(4..)?), end),
            b'!' => (Item::Error(text?), end),
            b'%' | b'|' => (Item::Sequence(2 * length), start),
            _ => (Item::Sequence(length), start),
        });
    }
    let end = bytes.iter().position(|&byte| byte == b'\n')?;
    let line = bytes.get(1..end.checked_sub(1)?)?;
    let item = match kind {
        b'-' => Item::Error(line),
        b':' => Item::Integer(str::from_utf8(line).ok()?.parse().ok()?),
        b'_' => Item::Nil,
        _ => Item::Line(line),
    };
    Some((item, end + 1))
}

/// A reply as redis-rs would give it under RESP2.
pub(crate) fn to_value(frame: &[u8]) -> Value {
    Reader(frame).value(0)
}

/// redis-rs alone can make its errors, and takes only UTF-8, but Redis echoes binary keys in some.
fn error_value(text: &[u8]) -> Value {
    let text = String::from_utf8_lossy(text).replace(['\r', '\n'], " ");
    // A script chooses its error's code, and must not pass for a failure that is safe to retry.
    let has_our_code = Error::from_code(text.split(' ').next().unwrap_or_default(), "").is_some();
    let line = format!("-{}{text}\r\n", if has_our_code { "ERR " } else { "" });
    redis::parse_redis_value(line.as_bytes()).unwrap_or(Value::Nil)
}
