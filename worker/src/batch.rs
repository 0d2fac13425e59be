//! The body of `POST /v1/route`.

use crate::access::header;
use crate::failure::{Code, Failure};
use futures_util::StreamExt;
use serde::de::{Deserialize, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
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
    ids: Ids<'body>,
    pub role: Option<String>,
}

/// It keeps one more than the limit at most.
struct Ids<'body>(Vec<Id<'body>>);

/// The text that a JSON value stands for, or why it stands for none.
pub struct Id<'body>(pub Result<Cow<'body, str>, &'static str>);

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
    pub fn ids(&self) -> &[Id<'body>] {
        &self.ids.0
    }

    pub fn parse(body: &'body [u8]) -> Result<Self, Failure> {
        let bad = |cause: &str| Failure::new(Code::BadBody, &format!("the body is not {{\"ids\": […]}}: {cause}"));
        let text = simdutf8::basic::from_utf8(body).map_err(|_| bad("it is not UTF-8"))?;
        let text = text.trim_start_matches('\u{FEFF}');
        // serde would also take a list, as the fields in order.
        if !text.trim_ascii_start().starts_with('{') {
            return Err(bad("it is not a JSON object"));
        }
        let batch: Self = serde_json::from_str(text).map_err(|error| {
            let cause = error.to_string();
            // serde_json has two wordings for a lone surrogate, and they alone mention a hex escape.
            match cause.split_once("hex escape") {
                Some((_, place)) => Failure::new(Code::BadId, &format!("an id has a lone surrogate{place}")),
                None => bad(&cause),
            }
        })?;
        if batch.ids.0.len() > MAX_IDS { Err(too_large("the batch", MAX_IDS, "ids")) } else { Ok(batch) }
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

const WRONG_TYPE: Id<'_> = Id(Err("an id must be a string or a safe integer"));
const UNSAFE_NUMBER: Id<'_> =
    Id(Err("the number is not a safe integer in plain digits, so its text is in doubt; send a string"));

impl<'de> Deserialize<'de> for Id<'de> {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(WRONG_TYPE)
    }
}

/// Its own value is the answer for the types that are no id.
impl<'de> Visitor<'de> for Id<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an id")
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Self, E> {
        Ok(Id(Ok(text.into())))
    }

    fn visit_str<E>(self, text: &str) -> Result<Self, E> {
        Ok(Id(Ok(text.to_owned().into())))
    }

    fn visit_i64<E>(self, integer: i64) -> Result<Self, E> {
        Ok(if integer.unsigned_abs() > MAX_SAFE_INTEGER { UNSAFE_NUMBER } else { Id(Ok(integer.to_string().into())) })
    }

    fn visit_u64<E: Error>(self, integer: u64) -> Result<Self, E> {
        self.visit_i64(integer.try_into().unwrap_or(i64::MAX))
    }

    fn visit_f64<E>(self, _: f64) -> Result<Self, E> {
        Ok(UNSAFE_NUMBER)
    }

    fn visit_bool<E>(self, _: bool) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self, A::Error> {
        IgnoredAny.visit_seq(list).map(|_| self)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self, A::Error> {
        IgnoredAny.visit_map(map).map(|_| self)
    }
}
