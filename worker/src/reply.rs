//! Turns a reply into a `Response`, with the headers that every one carries.

use serde::Serialize;
use std::cell::RefCell;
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
}

/// Keeps the options of a plain 200 for the current fingerprint, since nearly every reply is one.
#[derive(Default)]
pub struct Replies(RefCell<Option<(String, ResponseInit)>>);

impl Replies {
    pub fn response(&self, reply: &Reply, fingerprint: Option<&str>, extra: &[(&str, &str)]) -> JsValue {
        let body = Some(&reply.body[..]).filter(|body| !body.is_empty());
        let Some(fingerprint) = fingerprint.filter(|_| reply.status == 200 && extra.is_empty()) else {
            return Response::new(body, &options(reply.status, fingerprint, extra)).into();
        };
        let mut kept = self.0.borrow_mut();
        kept.take_if(|(kept_for, _)| kept_for != fingerprint);
        let (_, options) = kept.get_or_insert_with(|| (fingerprint.to_owned(), options(200, Some(fingerprint), &[])));
        Response::new(body, options).into()
    }
}

fn options(status: u16, fingerprint: Option<&str>, extra: &[(&str, &str)]) -> ResponseInit {
    const ALWAYS: [(&str, &str); 3] =
        [("content-type", "application/json"), ("cache-control", "no-store"), ("x-content-type-options", "nosniff")];
    let fingerprint = fingerprint.map(|fingerprint| ("shardwise-fingerprint", fingerprint));
    let headers = Object::new();
    for &(name, value) in ALWAYS.iter().chain(&fingerprint).chain(extra) {
        Reflect::set(&headers, &name.into(), &value.into()).expect("a new object takes any property");
    }
    let options = ResponseInit::new();
    options.set_status(status);
    options.set_headers(&headers);
    options
}
