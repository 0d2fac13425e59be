//! What a piece of text looks like: an id of some kind, or something that a tool printed around ids.

/// The classes of character in a text.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Shape(u8);

const DIGIT: u8 = 1;
const LETTER: u8 = 2;
const AT_SIGN: u8 = 4;
/// Punctuation that is usual within ids.
const JOINER: u8 = 8;
/// Punctuation that is also usual within numbers.
const POINT: u8 = 16;
const SPACE: u8 = 32;
/// Punctuation that tools put around ids.
const FRAME: u8 = 64;
const BEYOND_ASCII: u8 = 128;

static CLASSES: [u8; 256] = {
    let mut classes = [0; 256];
    let mut byte = 0;
    while byte < classes.len() {
        classes[byte] = match byte as u8 {
            b'0'..=b'9' => DIGIT,
            b'@' => AT_SIGN,
            b'.' | b'+' => POINT,
            ..=b' ' => SPACE,
            b'"' | b'\'' | b'`' | b'~' | b',' | b';' | b'|' | b'(' | b'[' | b']' | b'{' | b'}' | b'<' | b'>' => FRAME,
            // These begin the UTF-8 of curly quotes, box drawings, other spaces and the byte order mark.
            0xC2 | 0xE2 | 0xE3 | 0xEF => FRAME,
            b'a'..=b'z' | b'A'..=b'Z' => LETTER,
            0x80.. => BEYOND_ASCII,
            _ => JOINER,
        };
        byte += 1;
    }
    classes
};

/// The ids of one file are nearly always of one kind.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Number,
    /// Digits among other characters.
    Code,
    Word,
    Email,
    Phrase,
}

impl Kind {
    pub const ALL: [Self; 5] = [Self::Number, Self::Code, Self::Word, Self::Email, Self::Phrase];

    /// Whether text of this kind is out of place among ids of the `usual` kind.
    pub fn is_stray_among(self, usual: Self) -> bool {
        match usual {
            Self::Number | Self::Email => self != usual,
            Self::Code => !matches!(self, Self::Number | Self::Code),
            Self::Word => self == Self::Phrase,
            Self::Phrase => false,
        }
    }
}

impl Shape {
    #[inline(always)]
    pub fn of(text: &[u8]) -> Self {
        Self(text.iter().fold(0, |classes, &byte| classes | CLASSES[usize::from(byte)]))
    }

    #[inline(always)]
    pub fn kind(self) -> Kind {
        match self.0 {
            DIGIT => Kind::Number,
            classes if classes & SPACE != 0 => Kind::Phrase,
            classes if classes & AT_SIGN != 0 => Kind::Email,
            classes if classes & DIGIT != 0 => Kind::Code,
            _ => Kind::Word,
        }
    }

    /// A quick test that nearly every id passes. None of the tests below holds for a text that does.
    #[inline(always)]
    pub fn is_plain(self, text: &[u8]) -> bool {
        match self.0 {
            DIGIT => !is_rounded(text),
            classes if classes & (SPACE | FRAME) != 0 => false,
            classes if classes & (AT_SIGN | BEYOND_ASCII) != 0 => true,
            classes if classes & DIGIT != 0 => classes & POINT == 0,
            classes => classes & LETTER != 0 && !str::from_utf8(text).is_ok_and(is_null),
        }
    }
}

pub(super) fn has_digit(text: &str) -> bool {
    text.bytes().any(|byte| byte.is_ascii_digit())
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// What databases, languages and spreadsheets write for a missing value.
pub(super) fn is_null(text: &str) -> bool {
    let bare = text.trim_matches(['(', ')', '[', ']', '<', '>']);
    bare.eq_ignore_ascii_case("null")
        || matches!(bare, "\\N" | "None" | "NaN" | "nan" | "NA" | "N/A" | "n/a" | "undefined" | "-")
        || matches!(text, "(nil)" | "#N/A" | "#REF!" | "#VALUE!")
}

/// A line of a table's frame.
pub(super) fn is_border(text: &str) -> bool {
    let is_stroke = |mark: char| matches!(mark, '-' | '=' | '─'..='╿');
    text.chars().all(|mark| is_stroke(mark) || "+|: ".contains(mark)) && text.matches(is_stroke).count() >= 2
}

/// A border, a Markdown fence, or a count of rows such as `(3 rows)`.
pub(super) fn is_decoration(text: &str) -> bool {
    let is_count =
        |(count, rest): (&str, &str)| is_digits(count) && matches!(rest.split([' ', ')']).next(), Some("row" | "rows"));
    text.starts_with("```")
        || text.starts_with("~~~")
        || is_border(text)
        || text.trim_start_matches('(').split_once(' ').is_some_and(is_count)
}

/// The quotes, brackets or list marks before and after a text, if it has any.
pub(super) fn wrapping(text: &str) -> Option<(&str, &str)> {
    let is_list_mark =
        |mark: &str| matches!(mark, "-" | "*" | "•") || mark.strip_suffix([')', '.']).is_some_and(is_digits);
    let item = text.split_once(' ').filter(|(mark, _)| is_list_mark(mark)).map_or(text, |(_, item)| item);
    let item = item.strip_prefix("=\"").unwrap_or(item);
    let opened = item.trim_start_matches(['"', '\'', '`', '“', '‘', '(', '[', '{', '<', '|', '│']);
    let inner = opened.trim_end_matches(['"', '\'', '`', '”', '’', ']', '}', '>', '|', '│', ',', ';']);
    (inner.len() < text.len()).then(|| (&text[..text.len() - opened.len()], &opened[inner.len()..]))
}

/// A whole number as a spreadsheet shows it: `9.00001E+13`, `1007.0` or `1,007`.
pub(super) fn is_formatted_number(text: &str) -> bool {
    let mut groups = text.split(['.', ',', '\'', ' ', '\u{A0}', '\u{202F}']);
    let (first, rest) = (groups.next().unwrap_or_default(), groups.collect::<Vec<_>>());
    let is_scientific =
        |(mantissa, exponent): (&str, &str)| mantissa.split(['.', ',']).all(is_digits) && is_digits(exponent);
    let has_zero_fraction =
        matches!(rest[..], [fraction] if is_digits(fraction) && fraction.bytes().all(|it| it == b'0'));
    let is_address = text.parse::<std::net::Ipv4Addr>().is_ok();
    let is_grouped = first.len() <= 3 && !rest.is_empty() && rest.iter().all(|it| it.len() == 3 && is_digits(it));
    text.split_once("E+").or_else(|| text.split_once("e+")).is_some_and(is_scientific)
        || is_digits(first) && (has_zero_fraction || is_grouped && !is_address)
}

/// A spreadsheet keeps this many digits of a number, and writes zeros for the rest.
pub(super) const SPREADSHEET_DIGITS: usize = 15;

#[inline(always)]
pub(super) fn is_rounded(digits: &[u8]) -> bool {
    digits.len() > SPREADSHEET_DIGITS && digits[SPREADSHEET_DIGITS..].iter().all(|&digit| digit == b'0')
}

/// Whether a text is beyond doubt the name of a column of ids, such as `user_id`, `UserID` or `email`.
pub(super) fn names_ids(text: &str) -> bool {
    const NAMES: [&str; 10] = ["id", "ids", "uid", "uuid", "guid", "userid", "username", "login", "email", "phone"];
    let last_word = text.trim().rsplit([' ', '_', '.']).next().unwrap_or_default();
    let before_id = last_word.strip_suffix("Id").or(last_word.strip_suffix("ID"));
    let ends_in_id =
        before_id.is_some_and(|word| word.len() > 2 && word.bytes().skip(1).all(|it| it.is_ascii_lowercase()));
    !has_digit(text) && !text.contains('@') && (ends_in_id || NAMES.iter().any(|it| it.eq_ignore_ascii_case(last_word)))
}
