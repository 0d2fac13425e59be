//! The Worker's variables, secrets and KV namespace.

use wasm_bindgen::prelude::*;
use worker::js_sys::{JSON, Reflect};

#[wasm_bindgen]
extern "C" {
    #[derive(Clone)]
    pub type Bindings;

    /// Every request reads it, and a getter costs less than a lookup by name.
    #[wasm_bindgen(method, getter = API_TOKEN)]
    pub fn api_token(this: &Bindings) -> JsValue;
}

impl Bindings {
    pub(crate) fn has(&self, name: &str) -> bool {
        Reflect::has(self, &name.into()).unwrap_or(false)
    }

    /// A variable as text. TOML tables, lists, numbers and booleans arrive as values, and become JSON.
    pub(crate) fn text(&self, name: &str) -> Option<String> {
        let value = Reflect::get(self, &name.into()).ok()?;
        value.as_string().or_else(|| JSON::stringify(&value).ok()?.as_string()).filter(|text| !text.is_empty())
    }

    /// A secret that was piped from a file ends in a newline, which no header can carry.
    pub(crate) fn secret(&self, name: &str) -> Option<String> {
        self.text(name).map(|secret| secret.trim().to_owned()).filter(|secret| !secret.is_empty())
    }
}
