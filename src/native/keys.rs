//! Keys as they are shown to people.

use crate::keys::jdk;

const SHOWN_CHARACTERS: usize = 120;

/// A key as short, printable text. One that Java serialized is marked `jdk:`.
pub(crate) fn show_key(key: &[u8]) -> String {
    let text = match (jdk::decode(key), str::from_utf8(key)) {
        (Some(text), _) => format!("jdk:{}", text.escape_debug()),
        (None, Ok(text)) => text.escape_debug().to_string(),
        (None, Err(_)) => key.escape_ascii().to_string(),
    };
    match text.char_indices().nth(SHOWN_CHARACTERS) {
        Some((cut, _)) => format!("{}…", &text[..cut]),
        None => text,
    }
}

/// A rule that would place a key, taking its first part with a digit for the id, or else its last part.
#[cfg(feature = "proxy")]
pub(crate) fn guess_rule(key: &[u8]) -> String {
    let text = show_key(&jdk::unwrap(key));
    if crate::keys::KeyRule::hash_tag_of(text.as_bytes()).len() < text.len() {
        return "hash-tag".to_owned();
    }
    let parts: Vec<&str> = text.split(':').collect();
    let id = parts.iter().position(|part| part.contains(|c: char| c.is_ascii_digit())).unwrap_or(parts.len() - 1);
    let rest = (id + 1 < parts.len()).then_some("*");
    parts[..id].iter().copied().chain(["<id>"]).chain(rest).collect::<Vec<_>>().join(":")
}
