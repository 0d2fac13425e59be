//! The routing API as a Cloudflare Worker. `docs/openapi.json` describes it.

mod access;
mod api;
mod batch;
mod failure;
mod isolate;
mod query;
mod reply;
mod routes;
mod source;

use api::{Call, Operation};
use isolate::{Bindings, Isolate};
use wasm_bindgen::prelude::*;
use worker::wasm_bindgen_futures::future_to_promise;
use worker::web_sys::Request;

/// Answers a request. It gives a `Response`, or the promise of one only if there is a body or KV to wait for.
#[wasm_bindgen]
pub fn handle(request: Request, env: Bindings) -> JsValue {
    let isolate = Isolate::current(&env);
    let call = Call::new(request, isolate);
    match call.admit() {
        Err(failure) => call.reply(Err(failure)),
        Ok(operation) if operation != Operation::RouteBatch && !call.isolate.source.is_stale() => {
            call.reply(call.answer(operation, &[]))
        }
        Ok(operation) => {
            future_to_promise(async move { Ok(call.reply(call.fetch_and_answer(operation).await)) }).into()
        }
    }
}
