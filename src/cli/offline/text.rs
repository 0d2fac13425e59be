//! Users' text, as the terminal shows it.

use std::borrow::Cow;

/// Escapes control characters, so that an id cannot drive the terminal or add a column.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(char::is_control) {
        return text.into();
    }
    let escape = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(escape).collect()
}
