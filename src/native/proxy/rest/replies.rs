//! The servers' replies as the body of a response.

use super::commands::Form;
use crate::native::Error;
use crate::native::resp::{Item, Reader};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use bytes::Bytes;
use hyper::{HeaderMap, StatusCode};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    Json,
    /// JSON whose strings are in base64.
    Base64,
    Resp2,
}

impl Format {
    pub fn asked_in(headers: &HeaderMap) -> Result<Self, String> {
        let is =
            |name: &str, value: &str| headers.get(name).map(|it| it.as_bytes().eq_ignore_ascii_case(value.as_bytes()));
        let (is_base64, format) = (is("upstash-encoding", "base64") == Some(true), "upstash-response-format");
        match is(format, "json") {
            None | Some(true) => Ok(if is_base64 { Self::Base64 } else { Self::Json }),
            _ if is(format, "resp2") == Some(true) && !is_base64 => Ok(Self::Resp2),
            _ => Err("Upstash-Response-Format must be json, or resp2 with no Upstash-Encoding".to_owned()),
        }
    }
}

/// The status, the content type and the body, given a reply for each command.
pub(super) fn write(
    form: Form,
    format: Format,
    replies: Vec<Result<Bytes, Error>>,
) -> (StatusCode, &'static str, Vec<u8>) {
    // In a transaction the first error is the cause, and `EXEC` only says that there was one.
    let is_error = |reply: &Result<Bytes, Error>| !reply.as_ref().is_ok_and(|frame| frame[0] != b'-');
    let failed = replies.iter().position(|reply| form != Form::Pipeline && is_error(reply));
    let status = failed.map_or(StatusCode::OK, |at| match replies[at] {
        Err(Error::Unavailable(_)) => StatusCode::SERVICE_UNAVAILABLE,
        Err(Error::OutcomeUnknown(_)) => StatusCode::INTERNAL_SERVER_ERROR,
        _ => StatusCode::BAD_REQUEST,
    });
    let frames = Vec::from_iter(replies.into_iter().map(|reply| reply.unwrap_or_else(|error| error.to_frame())));
    if format == Format::Resp2 && form != Form::Transaction {
        return (status, "application/octet-stream", frames.concat());
    }
    let bytes = Vec::with_capacity(frames.iter().map(|frame| frame.len() * 4 / 3 + 16).sum());
    let mut json = Json { bytes, is_base64: format == Format::Base64 };
    match (failed, form) {
        (Some(at), _) => json.result(&frames[at]),
        (None, Form::One) => json.result(&frames[0]),
        (None, Form::Pipeline) => json.results(frames.iter().map(|frame| &frame[..])),
        (None, Form::Transaction) => {
            let mut executed = Reader(&frames[frames.len() - 1]);
            json.results((0..executed.count()).map(|_| executed.frame()));
        }
    }
    (status, "application/json", json.bytes)
}

struct Json {
    bytes: Vec<u8>,
    is_base64: bool,
}

impl Json {
    fn results<'a>(&mut self, frames: impl Iterator<Item = &'a [u8]>) {
        self.bytes.push(b'[');
        for (position, frame) in frames.enumerate() {
            self.bytes.extend((position > 0).then_some(b','));
            self.result(frame);
        }
        self.bytes.push(b']');
    }

    fn result(&mut self, frame: &[u8]) {
        if let [b'-', error @ .., b'\r', b'\n'] = frame {
            self.bytes.extend_from_slice(br#"{"error":"#);
            self.text(error);
        } else if frame == b"+OK\r\n" {
            // Only here do clients take it as it is. Within an array they decode every string.
            self.bytes.extend_from_slice(br#"{"result":"OK""#);
        } else {
            self.bytes.extend_from_slice(br#"{"result":"#);
            self.value(Reader(frame));
        }
        self.bytes.push(b'}');
    }

    /// It does not recurse, since a script can nest its reply as deep as it likes.
    fn value(&mut self, mut reader: Reader<'_>) {
        // How many values each open array still lacks.
        let mut open = Vec::new();
        loop {
            match reader.item() {
                Item::Sequence(0) => self.bytes.extend_from_slice(b"[]"),
                Item::Sequence(count) => {
                    self.bytes.push(b'[');
                    open.push(count);
                    continue;
                }
                Item::Integer(number) => self.bytes.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
                Item::Line(text) | Item::Bulk(text) | Item::Error(text) if self.is_base64 => self.base64(text),
                Item::Line(text) | Item::Bulk(text) | Item::Error(text) => self.text(text),
                Item::Nil => self.bytes.extend_from_slice(b"null"),
            }
            while open.pop_if(|lacking| *lacking == 1).is_some() {
                self.bytes.push(b']');
            }
            let Some(lacking) = open.last_mut() else { return };
            *lacking -= 1;
            self.bytes.push(b',');
        }
    }

    fn text(&mut self, text: &[u8]) {
        serde_json::to_writer(&mut self.bytes, &String::from_utf8_lossy(text)).expect("a vector takes every write");
    }

    fn base64(&mut self, text: &[u8]) {
        let start = self.bytes.len() + 1;
        self.bytes.resize(start + text.len().div_ceil(3) * 4 + 1, b'"');
        BASE64_STANDARD.encode_slice(text, &mut self.bytes[start..]).expect("there is room");
    }
}
