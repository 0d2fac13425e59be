//! The body of `POST /v1/route`.

use crate::access::header;
use crate::failure::{Code, Failure};
use futures_util::StreamExt;
use serde::de::{Deserialize, Deserializer, SeqAccess, Visitor};
use serde_json::value::RawValue;
use std::borrow::Cow;
use worker::ByteStream;
use worker::js_sys::Uint8Array;
use worker::wasm_bindgen_futures::JsFuture;
use worker::web_sys::Request;

const MAX_BODY_BYTES: usize = 4 * 1024 * 1024;
const MAX_IDS: usize = 50_000;
const MAX_SAFE_INTEGER: u64 = (1 << 53) - 1;

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Batch<'body> {
    #[serde(borrow)]
    pub ids: Ids<'body>,
    pub role: Option<String>,
}

/// Values that have not been looked into yet. It keeps one more than the limit at most.
pub struct Ids<'body>(pub Vec<&'body RawValue>);

/// Reads the body, and no more of it than the limit.
pub async fn read(request: &Request) -> Result<Vec<u8>, Failure> {
    let too_large = || too_large("the body", MAX_BODY_BYTES, "bytes");
    let cut_short = || Failure::new(Code::BadBody, "the body was cut short");
    if let Some(length) = header(request, "content-length").and_then(|length| length.parse::<u64>().ok()) {
        if length > MAX_BODY_BYTES as u64 {
            return Err(too_large());
        }
        let buffer = JsFuture::from(request.array_buffer().map_err(|_| cut_short())?).await.map_err(|_| cut_short())?;
        return Ok(Uint8Array::new(&buffer).to_vec());
    }
    let mut body = Vec::new();
    let Some(mut chunks) = request.body().map(ByteStream::from) else { return Ok(body) };
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(|_| cut_short())?;
        if body.len() + chunk.len() > MAX_BODY_BYTES {
            return Err(too_large());
        }
        body.extend(chunk);
    }
    Ok(body)
}

fn too_large(what: &str, limit: usize, unit: &str) -> Failure {
    Failure::new(Code::TooLarge, &format!("{what} is past the limit of {limit} {unit}; send several batches"))
}

impl<'body> Batch<'body> {
    pub fn parse(body: &'body [u8]) -> Result<Self, Failure> {
        let bad = |cause: &str| Failure::new(Code::BadBody, &format!("the body is not {{\"ids\": […]}}: {cause}"));
        let text = str::from_utf8(body).map_err(|_| bad("it is not UTF-8"))?;
        let text = text.trim_start_matches('\u{FEFF}');
        // serde would also take a list, as the fields in order.
        if !text.trim_ascii_start().starts_with('{') {
            return Err(bad("it is not a JSON object"));
        }
        let batch: Self = serde_json::from_str(text).map_err(|error| bad(&error.to_string()))?;
        if batch.ids.0.len() > MAX_IDS { Err(too_large("the batch", MAX_IDS, "ids")) } else { Ok(batch) }
    }
}

/// The id that a JSON value stands for, or why it stands for none.
#[inline]
pub fn id_text(value: &RawValue) -> Result<Cow<'_, str>, &'static str> {
    let json = value.get();
    match json.as_bytes()[0] {
        b'"' if !json.as_bytes().contains(&b'\\') => Ok(json[1..json.len() - 1].into()),
        b'"' => serde_json::from_str::<String>(json).map(Cow::from).map_err(|_| "the id has a lone surrogate"),
        b'-' | b'0'..=b'9' => match json.parse::<i64>() {
            Ok(0) => Ok("0".into()),
            Ok(integer) if integer.unsigned_abs() <= MAX_SAFE_INTEGER => Ok(json.into()),
            _ => Err("the number is not a safe integer in plain digits, so its text is in doubt; send a string"),
        },
        _ => Err("an id must be a string or a safe integer"),
    }
}

impl<'de: 'body, 'body> Deserialize<'de> for Ids<'body> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Ids(Vec::new()))
    }
}

impl<'de: 'body, 'body> Visitor<'de> for Ids<'body> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a list of ids")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while let Some(id) = list.next_element()? {
            if self.0.len() <= MAX_IDS {
                self.0.push(id);
            }
        }
        Ok(self)
    }
}
