//! Valid JSON text, as the type that a field needs. serde's typed entry points and `RawValue` word an error for every
//! other type, and the float formatting in that wording alone would be a sixth of the npm package.

use serde::de::{Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};

/// An object's fields in order, repeats included, each with the text of its value.
pub(super) type Fields<'text> = Vec<(String, &'text str)>;

pub(super) trait FromJson<'text>: Sized {
    /// Gives `None` if the value is of another type.
    fn from_json(json: &'text str) -> Option<Self>;
}

macro_rules! from_literal {
    ($($type:ty),*) => {$(
        impl FromJson<'_> for $type {
            fn from_json(json: &str) -> Option<Self> {
                json.parse().ok()
            }
        }
    )*};
}

from_literal!(bool, u32, serde_json::Number);

impl FromJson<'_> for String {
    fn from_json(json: &str) -> Option<Self> {
        serde_json::Deserializer::from_str(json).deserialize_any(Text).ok()?
    }
}

impl<'text> FromJson<'text> for Vec<&'text str> {
    fn from_json(json: &'text str) -> Option<Self> {
        json.strip_prefix('[').map(values)
    }
}

impl<'text> FromJson<'text> for Fields<'text> {
    fn from_json(json: &'text str) -> Option<Self> {
        let keys_and_values = values(json.strip_prefix('{')?);
        keys_and_values.as_chunks().0.iter().map(|&[key, value]| Some((String::from_json(key)?, value))).collect()
    }
}

/// The text of each value up to the closing bracket.
fn values(mut rest: &str) -> Vec<&str> {
    let mut values = Vec::new();
    loop {
        rest = rest.trim_ascii_start();
        if rest.starts_with([']', '}']) {
            return values;
        }
        rest = rest.strip_prefix([',', ':']).unwrap_or(rest).trim_ascii_start();
        let mut stream = serde_json::Deserializer::from_str(rest).into_iter::<IgnoredAny>();
        let Some(Ok(_)) = stream.next() else { return values };
        let (value, after) = rest.split_at(stream.byte_offset());
        values.push(value);
        rest = after;
    }
}

struct Text;

macro_rules! visit_others {
    ($($method:ident($($type:ty)?)),*) => {$(
        fn $method<E: Error>(self $(, _: $type)?) -> Result<Self::Value, E> {
            Ok(None)
        }
    )*};
}

impl<'text> Visitor<'text> for Text {
    type Value = Option<String>;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("any value")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Some(text.to_owned()))
    }

    visit_others!(visit_unit(), visit_bool(bool), visit_u64(u64), visit_i64(i64), visit_f64(f64));

    fn visit_seq<A: SeqAccess<'text>>(self, _: A) -> Result<Self::Value, A::Error> {
        Ok(None)
    }

    fn visit_map<A: MapAccess<'text>>(self, _: A) -> Result<Self::Value, A::Error> {
        Ok(None)
    }
}
