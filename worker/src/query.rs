//! The query string. The usual decoders replace what is wrongly encoded, which would route some other id.

use crate::failure::{Code, Failure};
use crate::routes::Role;
use std::borrow::Cow;

pub fn id(query: &str) -> Result<Cow<'_, str>, Failure> {
    let missing = || Failure::new(Code::BadId, "the id is missing; ask for /v1/route?id=ID");
    parameter(query, "id", Code::BadId)?.ok_or_else(missing)
}

pub fn role(query: &str) -> Result<Option<Role>, Failure> {
    parameter(query, "role", Code::BadRole)?.as_deref().map(Role::parse).transpose()
}

fn parameter<'query>(query: &'query str, name: &str, code: Code) -> Result<Option<Cow<'query, str>>, Failure> {
    let mut values = query.split('&').filter_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
    let Some(value) = values.next() else { return Ok(None) };
    if values.next().is_some() {
        return Err(Failure::new(code, &format!("the {name} is given more than once; to route many ids, use POST")));
    }
    let wrongly_encoded = || Failure::new(code, &format!("the {name} is not percent-encoded UTF-8; write % as %25"));
    decode(value).map(Some).ok_or_else(wrongly_encoded)
}

fn decode(value: &str) -> Option<Cow<'_, str>> {
    if !value.bytes().any(|byte| byte == b'%' || byte == b'+') {
        return Some(value.into());
    }
    let is_escape = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    if !value.split('%').skip(1).all(is_escape) {
        return None;
    }
    Some(percent_encoding::percent_decode_str(&value.replace('+', " ")).decode_utf8().ok()?.into_owned().into())
}
