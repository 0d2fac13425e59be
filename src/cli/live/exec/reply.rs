//! Replies as one line of text or of JSON.

use serde::ser::{Serialize, Serializer};
use shardwise::native::Error;
use shardwise::native::redis::Value;
use shardwise::native::words::quote;
use std::io::Write;

/// An error as Redis or shardwise worded it, on one line.
pub fn describe(error: &Error) -> String {
    let text = match error {
        Error::Redis(error) if error.code().is_some() => {
            format!("{} {}", error.code().unwrap_or_default(), error.detail().unwrap_or_default())
        }
        other => other.to_string(),
    };
    text.replace(char::is_control, " ")
}

/// Text stands as it is, unless it could be taken for something else or act on a terminal. Then it is quoted.
pub fn write_line(out: &mut Vec<u8>, value: &Value) {
    let is_plain = |text: &str| !text.is_empty() && !text.starts_with(['(', '"']) && !text.contains(char::is_control);
    match value {
        Value::BulkString(bytes) if str::from_utf8(bytes).is_ok_and(is_plain) => out.extend_from_slice(bytes),
        other => write_value(out, other),
    }
    out.push(b'\n');
}

fn write_value(out: &mut Vec<u8>, value: &Value) {
    match value {
        Value::Nil => out.extend_from_slice(b"(nil)"),
        Value::Okay => out.extend_from_slice(b"OK"),
        Value::Int(number) => out.extend_from_slice(itoa::Buffer::new().format(*number).as_bytes()),
        Value::SimpleString(text) => out.extend_from_slice(text.replace(char::is_control, " ").as_bytes()),
        Value::BulkString(bytes) => quote(out, bytes),
        Value::Array(items) => {
            out.extend_from_slice(b"(list)");
            for (position, item) in items.iter().enumerate() {
                out.extend_from_slice(if position == 0 { b" [" } else { b", " });
                write_value(out, item);
            }
            out.extend_from_slice(if items.is_empty() { b" []" } else { b"]" });
        }
        other => _ = write!(out, "{other:?}"),
    }
}

pub fn write_json(out: &mut Vec<u8>, result: &Result<Value, Error>) {
    #[derive(serde::Serialize)]
    #[serde(untagged)]
    enum Line<'a> {
        Reply { ok: Json<'a> },
        Failure { error: String, kind: &'static str },
    }
    let line = match result {
        Ok(value) => Line::Reply { ok: Json(value) },
        Err(error) => Line::Failure { error: describe(error), kind: error.code() },
    };
    serde_json::to_writer(&mut *out, &line).expect("a reply is plain data");
    out.push(b'\n');
}

/// Bytes that are not UTF-8 become `{"hex": "…"}`.
struct Json<'a>(&'a Value);

impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Nil => serializer.serialize_none(),
            Value::Okay => serializer.serialize_str("OK"),
            Value::Int(number) => serializer.serialize_i64(*number),
            Value::SimpleString(text) => serializer.serialize_str(text),
            Value::Array(items) => serializer.collect_seq(items.iter().map(Json)),
            Value::BulkString(bytes) => match str::from_utf8(bytes) {
                Ok(text) => serializer.serialize_str(text),
                Err(_) => serializer.collect_map([("hex", hex::encode(bytes))]),
            },
            other => serializer.collect_str(&format_args!("{other:?}")),
        }
    }
}
