//! Turns a reply into a `Response`, with the headers that every one carries.

use serde::Serialize;
use wasm_bindgen::prelude::*;
use worker::js_sys::{Object, Reflect};
use worker::web_sys::ResponseInit;

#[wasm_bindgen]
extern "C" {
    type Response;

    /// The constructor copies the bytes, so a view of our memory will do.
    #[wasm_bindgen(constructor)]
    fn new(body: Option<&[u8]>, init: &ResponseInit) -> Response;
}

pub struct Reply {
    pub status: u16,
    /// JSON, or nothing.
    pub body: Vec<u8>,
}

impl Reply {
    pub fn json(status: u16, value: &impl Serialize) -> Self {
        Self { status, body: serde_json::to_vec(value).expect("the value is plain data") }
    }

    pub fn response(&self, stamp: Option<&Stamp>, extra: &[(&str, &str)]) -> JsValue {
        let body = Some(&self.body[..]).filter(|body| !body.is_empty());
        match stamp {
            Some(stamp) if self.status == 200 && extra.is_empty() => Response::new(body, &stamp.plain),
            _ => Response::new(body, &options(self.status, stamp.map_or(&[], |stamp| &stamp.headers), extra)),
        }
        .into()
    }
}

/// The headers that say which topology a reply came from.
pub struct Stamp {
    headers: Vec<(&'static str, String)>,
    /// The options of a plain 200, which nearly every reply is.
    plain: ResponseInit,
}

impl Stamp {
    pub fn new(fingerprint: &str, epoch: Option<u32>) -> Self {
        let mut headers = vec![("shardwise-fingerprint", fingerprint.to_owned())];
        headers.extend(epoch.map(|epoch| ("shardwise-epoch", epoch.to_string())));
        Self { plain: options(200, &headers, &[]), headers }
    }
}

fn options(status: u16, stamp: &[(&str, String)], extra: &[(&str, &str)]) -> ResponseInit {
    const ALWAYS: [(&str, &str); 3] =
        [("content-type", "application/json"), ("cache-control", "no-store"), ("x-content-type-options", "nosniff")];
    let stamp = stamp.iter().map(|(name, value)| (*name, value.as_str()));
    let headers = Object::new();
    for (name, value) in ALWAYS.into_iter().chain(stamp).chain(extra.iter().copied()) {
        Reflect::set(&headers, &name.into(), &value.into()).expect("a new object takes any property");
    }
    let options = ResponseInit::new();
    options.set_status(status);
    options.set_headers(&headers);
    options
}
