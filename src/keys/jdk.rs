//! Strings as Java's `ObjectOutputStream` writes them, which is how Spring's `RedisTemplate` writes keys by default.

use std::borrow::Cow;

const SHORT_STRING: &[u8] = b"\xAC\xED\x00\x05\x74";
const LONG_STRING: &[u8] = b"\xAC\xED\x00\x05\x7C";

/// The bytes that Java writes for this string.
///
/// ```
/// assert_eq!(shardwise::keys::jdk::encode("42"), b"\xAC\xED\x00\x05\x74\x00\x0242");
/// ```
pub fn encode(text: &str) -> Vec<u8> {
    let body = cesu8::to_java_cesu8(text);
    match u16::try_from(body.len()) {
        Ok(length) => [SHORT_STRING, &length.to_be_bytes(), &body].concat(),
        Err(_) => [LONG_STRING, &(body.len() as u64).to_be_bytes(), &body].concat(),
    }
}

/// The Redis pattern that matches the serialized form of every string, up to 64 KiB, that this pattern matches.
pub fn encode_pattern(pattern: &str) -> Vec<u8> {
    [SHORT_STRING, b"??", &cesu8::to_java_cesu8(pattern)].concat()
}

/// The string in these bytes, if they are exactly one JDK-serialized string with no lone surrogate.
pub fn decode(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let (length, body) = if let Some(rest) = bytes.strip_prefix(SHORT_STRING) {
        rest.split_first_chunk().map(|(length, body)| (u16::from_be_bytes(*length).into(), body))?
    } else {
        bytes
            .strip_prefix(LONG_STRING)?
            .split_first_chunk()
            .map(|(length, body)| (u64::from_be_bytes(*length), body))?
    };
    if length != body.len() as u64 {
        return None;
    }
    cesu8::from_java_cesu8(body).ok()
}

/// The UTF-8 text of a JDK-serialized key, or any other key as it is.
pub fn unwrap(key: &[u8]) -> Cow<'_, [u8]> {
    match decode(key) {
        Some(Cow::Borrowed(text)) => Cow::Borrowed(text.as_bytes()),
        Some(Cow::Owned(text)) => Cow::Owned(text.into_bytes()),
        None => Cow::Borrowed(key),
    }
}
