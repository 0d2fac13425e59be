//! Ids and numbers, as the terminal shows them.

use std::borrow::Cow;

/// Escapes control characters, so that an id cannot drive the terminal or add a column.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(char::is_control) {
        return text.into();
    }
    let escape = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(escape).collect()
}

/// A fraction as a percentage. One that is too small for two decimals is still told from zero.
pub fn percent(fraction: f64) -> String {
    if fraction > 0.0 && fraction < 0.00005 { "<0.01%".to_owned() } else { format!("{:.2}%", 100.0 * fraction) }
}

/// A bar of up to `width` columns, drawn in eighths.
pub fn bar(fraction: f64, width: usize) -> String {
    let eighths = (fraction * 8.0 * width as f64).round() as usize;
    "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]
}
