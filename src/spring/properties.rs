//! Reads a properties file as Java does.

use super::ImportError;
use super::files::File;
use super::placeholders::Layer;
use super::xml::Element;
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use java_properties::{LineContent, PropertiesIter};
use std::collections::HashMap;

pub(super) const BAD_ESCAPE: &str = "\\u is not followed by the hex digits of a character; write a backslash as \\\\";

pub(super) fn read(file: &File<'_>, encoding: Option<&'static Encoding>) -> Result<Layer, ImportError> {
    let source = file.source;
    let values = match &file.root {
        Some(root) if root.name == "properties" => {
            let entry = |entry: &Element| (entry.attribute("key").unwrap_or_default().to_owned(), entry.text.clone());
            root.children_named("entry").map(entry).collect()
        }
        Some(_) => return Err(source.fault("it is named as a properties file, but its root is not <properties>")),
        None => {
            // Java heeds a byte order mark only in UTF-16. Any other stays in front of the first key.
            let text = match encoding {
                Some(encoding) if [UTF_16LE, UTF_16BE].contains(&encoding) => encoding.decode(source.bytes).0,
                Some(encoding) => encoding.decode_without_bom_handling(source.bytes).0,
                None => encoding_rs::mem::decode_latin1(source.bytes),
            };
            if text.contains('\0') {
                return Err(source.fault("it is UTF-16 or binary, in which Java finds no key; save it as ISO-8859-1"));
            }
            parse(&text).map_err(|line| ImportError { line, ..source.fault(BAD_ESCAPE) })?
        }
    };
    Ok(Layer::Values { file: source.name.into(), values: values.into() })
}

/// Fails with the line of a bad escape.
pub(super) fn parse(text: &str) -> Result<HashMap<String, String>, Option<usize>> {
    let mut values = HashMap::new();
    let text = join_surrogates(text).replace("\r\n", "\n").replace('\r', "\n") + "\n";
    let lines: Vec<&str> = text.lines().collect();
    let is_comment = |line: usize| lines.get(line - 1).is_some_and(|line| line.trim_start().starts_with(['#', '!']));
    for line in PropertiesIter::new_with_encoding(text.as_bytes(), UTF_8) {
        match line.map(|line| line.consume_content()).map_err(|error| error.line_number()) {
            Ok(LineContent::KVPair(key, value)) => _ = values.insert(key, value),
            Ok(LineContent::Comment(_)) => {}
            // Unlike Java, the library reads escapes in comments, and so trips over `# see C:\users`.
            Err(Some(line)) if is_comment(line) => {}
            Err(line) => return Err(line),
        }
    }
    Ok(values)
}

/// Java writes an emoji as two `\u` escapes, which the library would refuse one by one.
fn join_surrogates(text: &str) -> String {
    let unit = |escape: &str| u16::from_str_radix(escape.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let pair = |escapes: &str| {
        let character = char::decode_utf16([unit(escapes)?, unit(escapes.get(6..)?)?]).next()?.ok()?;
        (character.len_utf16() == 2).then_some(character)
    };
    let (mut joined, mut rest) = (String::new(), text);
    while let Some(start) = rest.find('\\') {
        let (before, escape) = rest.split_at(start);
        joined += before;
        if let Some(character) = pair(escape) {
            joined.push(character);
            rest = &escape[12..];
        } else {
            let length = if escape.starts_with("\\\\") { 2 } else { 1 };
            joined += &escape[..length];
            rest = &escape[length..];
        }
    }
    joined + rest
}
