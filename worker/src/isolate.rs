//! What is worked out from the bindings once, and kept between requests.

use crate::access::Access;
use crate::bindings::Bindings;
use crate::source::Source;
use std::cell::RefCell;
use std::rc::Rc;
use wasm_bindgen::JsValue;

pub struct Isolate {
    env: Bindings,
    token: JsValue,
    pub access: Access,
    pub source: Rc<Source>,
}

thread_local!(static CURRENT: RefCell<Option<Rc<Isolate>>> = const { RefCell::new(None) });

impl Isolate {
    /// Cloudflare may keep an isolate running when only its bindings change, so they are compared on each request.
    pub fn current(env: &Bindings) -> Rc<Self> {
        let token = env.api_token();
        CURRENT.with_borrow_mut(|current| {
            current.take_if(|isolate| *isolate.env != **env || isolate.token != token);
            let start = || {
                let (access, source) = (Access::new(env), Rc::new(Source::new(env)));
                Rc::new(Self { env: env.clone(), token, access, source })
            };
            Rc::clone(current.get_or_insert_with(start))
        })
    }
}
