//! The topology being served, and when to read it again.

use crate::bindings::Bindings;
use crate::epochs::Epochs;
use crate::failure::Fault;
use crate::feed::Feed;
use crate::routes::Routes;
use shardwise::Topology;
use std::cell::RefCell;
use std::rc::Rc;
use wasm_bindgen::prelude::*;
use worker::console_error;
use worker::js_sys::{Date, Promise};
use worker::wasm_bindgen_futures::future_to_promise;

const KV_REFRESH_SECONDS: u32 = 30;
const PROXY_REFRESH_SECONDS: u32 = 5;
const PROXY_MAX_AGE_SECONDS: u32 = 30;
/// How soon to look again while there is nothing to serve, or a read in the background has not ended.
const RETRY_MS: f64 = 1000.0;

#[wasm_bindgen(raw_module = "cloudflare:workers")]
extern "C" {
    /// Keeps the current request's I/O running after its reply has gone.
    #[wasm_bindgen(js_name = waitUntil)]
    fn wait_until(work: &Promise);
}

pub struct Source {
    /// A variable has none, since it never changes.
    following: Option<Following>,
    state: RefCell<State>,
}

struct Following {
    feed: Feed,
    refresh_ms: f64,
    /// How long a topology is served after the feed last gave it.
    max_age_ms: f64,
}

#[derive(Default)]
struct State {
    routes: Option<Rc<Routes>>,
    fault: Option<Fault>,
    /// The last text that was read, and what it parsed to.
    parsed: Option<(String, Result<Rc<Routes>, Fault>)>,
    epochs: Epochs,
    confirmed_at: f64,
    due_at: f64,
    next_background_read_at: f64,
    reads_started: u64,
    last_read_applied: u64,
}

impl Following {
    fn kv(env: &Bindings) -> Result<Self, Fault> {
        Ok(Self { refresh_ms: refresh_ms(env, KV_REFRESH_SECONDS)?, max_age_ms: f64::INFINITY, feed: Feed::kv(env)? })
    }

    fn proxy(env: &Bindings) -> Result<Self, Fault> {
        const WRONG: &str = "TOPOLOGY_MAX_AGE_SECONDS is wrong";
        let refresh_ms = refresh_ms(env, PROXY_REFRESH_SECONDS)?;
        let max_age_ms = milliseconds(env.text("TOPOLOGY_MAX_AGE_SECONDS"), PROXY_MAX_AGE_SECONDS, WRONG)?;
        if max_age_ms <= refresh_ms {
            return Err(Fault::new(WRONG, "it must be more than TOPOLOGY_REFRESH_SECONDS"));
        }
        Ok(Self { feed: Feed::Proxy(env.clone()), refresh_ms, max_age_ms })
    }

    fn is_proxy(&self) -> bool {
        matches!(self.feed, Feed::Proxy(_))
    }
}

fn refresh_ms(env: &Bindings, default_seconds: u32) -> Result<f64, Fault> {
    milliseconds(env.text("TOPOLOGY_REFRESH_SECONDS"), default_seconds, "TOPOLOGY_REFRESH_SECONDS is wrong")
}

fn milliseconds(seconds: Option<String>, default: u32, brief: &'static str) -> Result<f64, Fault> {
    let seconds = seconds.map_or(Ok(default), |text| text.parse());
    Ok(1000.0 * f64::from(seconds.map_err(|_| Fault::new(brief, "write a whole number"))?))
}

impl Source {
    pub fn new(env: &Bindings) -> Self {
        let mut state = State::default();
        let following = match (env.text("TOPOLOGY_URL"), env.text("TOPOLOGY"), env.has("TOPOLOGY_KV")) {
            // The others are no fallback: they would hold the placement of the day that they were published.
            (Some(_), _, _) => Following::proxy(env).map(Some),
            (None, None, true) => Following::kv(env).map(Some),
            (None, Some(text), false) => state.parse(text).map(|routes| state.routes = Some(routes)).map(|()| None),
            (None, Some(_), true) => Err(Fault::new("both TOPOLOGY and TOPOLOGY_KV are set", "remove one of them")),
            (None, None, false) => Err(Fault::new(
                "none of TOPOLOGY_URL, TOPOLOGY and TOPOLOGY_KV is set",
                "set TOPOLOGY_URL, or run `make deploy`",
            )),
        };
        state.report(following.as_ref().err().cloned());
        Self { following: following.unwrap_or(None), state: RefCell::new(state) }
    }

    /// The last good topology.
    pub fn routes(&self) -> Option<Rc<Routes>> {
        self.state.borrow().routes.clone()
    }

    pub fn fault(&self) -> Option<Fault> {
        self.state.borrow().fault.clone()
    }

    /// Drops a topology that is past its age, and starts a read in the background if one is due and that will do.
    /// It gives `false` if the request must wait for [`read`](Self::read) instead.
    pub fn is_ready(self: &Rc<Self>) -> bool {
        let Some(following) = &self.following else { return true };
        let (now, mut state) = (Date::now(), self.state.borrow_mut());
        if now - state.confirmed_at >= following.max_age_ms && state.routes.take().is_some() {
            state.due_at = 0.0;
        }
        if now < state.due_at {
            return true;
        }
        // KV's topology has no greatest age, so an isolate that was idle for hours must not go ahead with it.
        if state.routes.is_none() || !following.is_proxy() {
            return false;
        }
        // This is a time and not a flag, since the runtime may cancel a read without a word.
        if now >= state.next_background_read_at {
            state.next_background_read_at = now + RETRY_MS;
            let source = Rc::clone(self);
            wait_until(&future_to_promise(async move {
                source.read().await;
                Ok(JsValue::UNDEFINED)
            }));
        }
        true
    }

    /// Each request that must wait reads for itself, since workerd does not let one wait on another's I/O.
    pub async fn read(&self) {
        let Some(following) = &self.following else { return };
        let turn = self.state.borrow_mut().take_turn();
        let text = following.feed.read().await;
        let (now, mut state) = (Date::now(), self.state.borrow_mut());
        if turn < state.last_read_applied {
            return;
        }
        if text.is_ok() {
            state.last_read_applied = turn;
        }
        let outcome = text.and_then(|text| state.parse(text)).and_then(|routes| {
            if following.is_proxy() {
                state.epochs.advance(routes.topology.file())?;
            }
            (state.routes, state.confirmed_at) = (Some(routes), now);
            Ok(())
        });
        // With a read in the background no caller waits, so a failed one can be tried again soon.
        let is_urgent = outcome.is_err() && (state.routes.is_none() || following.is_proxy());
        state.due_at = now + if is_urgent { following.refresh_ms.min(RETRY_MS) } else { following.refresh_ms };
        state.next_background_read_at = now;
        state.report(outcome.err());
    }
}

impl State {
    fn take_turn(&mut self) -> u64 {
        self.reads_started += 1;
        self.reads_started
    }

    fn parse(&mut self, text: String) -> Result<Rc<Routes>, Fault> {
        self.parsed.take_if(|(last, _)| *last != text);
        let (_, outcome) = self.parsed.get_or_insert_with(|| {
            let routes = Topology::parse(&text).map(|topology| Rc::new(Routes::new(topology)));
            (text, routes.map_err(|error| Fault::new("the published topology is not valid", &error.to_string())))
        });
        outcome.clone()
    }

    fn report(&mut self, fault: Option<Fault>) {
        if let Some(Fault { full, .. }) = &fault {
            let serving = self.routes.as_ref().map_or("no topology", |routes| &routes.fingerprint);
            console_error!("shardwise is serving {serving}, since {full}");
        }
        self.fault = fault;
    }
}
