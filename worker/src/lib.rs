//! The routing API as a Cloudflare Worker. `docs/openapi.json` describes it.

mod access;
mod api;
mod batch;
mod bindings;
mod epochs;
mod failure;
mod feed;
mod isolate;
mod query;
mod reply;
mod routes;
mod source;

use api::{Call, Operation};
use bindings::Bindings;
use isolate::Isolate;
use wasm_bindgen::prelude::*;
use worker::wasm_bindgen_futures::future_to_promise;
use worker::web_sys::Request;

/// Answers a request. It gives a `Response`, or the promise of one only if there is a body or a topology to wait for.
#[wasm_bindgen]
pub fn handle(request: Request, env: Bindings) -> JsValue {
    let isolate = Isolate::current(&env);
    let call = Call::new(request, isolate);
    match call.admit() {
        Err(failure) => call.reply(Err(failure)),
        Ok(operation) if operation != Operation::RouteBatch && call.isolate.source.is_ready() => {
            call.reply(call.answer(operation, &[]))
        }
        Ok(operation) => {
            future_to_promise(async move { Ok(call.reply(call.fetch_and_answer(operation).await)) }).into()
        }
    }
}

/// Has the next call go to a new instance of the module, with nothing kept from this one.
#[wasm_bindgen]
pub fn schedule_restart() {
    wasm_bindgen::handler::schedule_reinit();
}

/// Is that next call. A waiting future's callback must not be, since it would take old addresses into new memory.
#[wasm_bindgen]
pub fn finish_restart() {}
