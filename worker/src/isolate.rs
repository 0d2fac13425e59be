//! What is worked out from the bindings once, and kept between requests.

use crate::access::Access;
use crate::reply::Replies;
use crate::source::Source;
use std::cell::RefCell;
use std::rc::Rc;
use wasm_bindgen::prelude::*;
use worker::js_sys::{JSON, Reflect};

#[wasm_bindgen]
extern "C" {
    /// The Worker's variables, secrets and KV namespace.
    #[derive(Clone)]
    pub type Bindings;

    #[wasm_bindgen(method, getter = API_TOKEN)]
    fn api_token(this: &Bindings) -> JsValue;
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
}

pub struct Isolate {
    env: Bindings,
    token: JsValue,
    pub access: Access,
    pub source: Source,
    pub replies: Replies,
}

thread_local!(static CURRENT: RefCell<Option<Rc<Isolate>>> = const { RefCell::new(None) });

impl Isolate {
    /// Cloudflare may keep an isolate running when only its bindings change, so they are compared on each request.
    pub fn current(env: &Bindings) -> Rc<Self> {
        let token = env.api_token();
        CURRENT.with_borrow_mut(|current| {
            current.take_if(|isolate| *isolate.env != **env || isolate.token != token);
            let start = || {
                let (access, source) = (Access::new(env), Source::new(env));
                Rc::new(Self { env: env.clone(), token, access, source, replies: Replies::default() })
            };
            Rc::clone(current.get_or_insert_with(start))
        })
    }
}
