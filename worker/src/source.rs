//! Where the topology comes from: a variable that is read once, or KV, which is read again and again.

use crate::isolate::Bindings;
use crate::routes::Routes;
use futures_util::future::{Either, select};
use shardwise::Topology;
use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;
use worker::js_sys::Date;
use worker::{Delay, KvStore, console_error};

const KV_KEY: &str = "topology";
const KV_DEADLINE: Duration = Duration::from_secs(2);
const DEFAULT_REFRESH_SECONDS: u32 = 30;
/// How soon to look again while there is nothing to serve.
const RETRY_MS: f64 = 1000.0;

/// Why the latest topology is not the one being served.
#[derive(Clone, PartialEq)]
pub struct Fault {
    /// Names no server, so anyone may read it.
    pub brief: &'static str,
    /// The same, with the details.
    pub full: String,
}

impl Fault {
    fn new(brief: &'static str, detail: &str) -> Self {
        Self { brief, full: format!("{brief}: {detail}") }
    }
}

#[derive(Default)]
pub struct Source {
    kv: Option<KvStore>,
    refresh_ms: f64,
    due_at: Cell<f64>,
    reads_started: Cell<u64>,
    last_read_applied: Cell<u64>,
    /// The last text that was parsed, and its fault if it had one.
    parsed: RefCell<Option<(String, Option<Fault>)>>,
    routes: RefCell<Option<Rc<Routes>>>,
    fault: RefCell<Option<Fault>>,
}

impl Source {
    pub fn new(env: &Bindings) -> Self {
        let mut source = Self::default();
        let outcome = match (env.text("TOPOLOGY"), env.has("TOPOLOGY_KV")) {
            (Some(text), false) => source.load(text),
            (None, true) => source.connect(env),
            (Some(_), true) => Err(Fault::new("both TOPOLOGY and TOPOLOGY_KV are set", "remove one of them")),
            (None, false) => Err(Fault::new("neither TOPOLOGY nor TOPOLOGY_KV is set", "run `make deploy`")),
        };
        source.report(outcome.err());
        source
    }

    fn connect(&mut self, env: &Bindings) -> Result<(), Fault> {
        let seconds = env.text("TOPOLOGY_REFRESH_SECONDS").map_or(Ok(DEFAULT_REFRESH_SECONDS), |text| text.parse());
        let seconds = seconds.map_err(|_| Fault::new("TOPOLOGY_REFRESH_SECONDS is wrong", "write a whole number"))?;
        self.refresh_ms = f64::from(seconds) * 1000.0;
        let kv = KvStore::from_this(env, "TOPOLOGY_KV");
        self.kv = Some(kv.map_err(|_| Fault::new("TOPOLOGY_KV is wrong", "bind a KV namespace to it"))?);
        Ok(())
    }

    /// The last good topology.
    pub fn routes(&self) -> Option<Rc<Routes>> {
        self.routes.borrow().clone()
    }

    pub fn fault(&self) -> Option<Fault> {
        self.fault.borrow().clone()
    }

    pub fn is_stale(&self) -> bool {
        self.kv.is_some() && Date::now() >= self.due_at.get()
    }

    /// Each request that finds the topology stale reads for itself. An isolate may have been idle for hours, so none
    /// may go ahead with the old one, and workerd does not let one request wait on another's I/O.
    pub async fn refresh(&self) {
        let Some(kv) = self.kv.as_ref().filter(|_| self.is_stale()) else { return };
        let turn = self.reads_started.get() + 1;
        self.reads_started.set(turn);
        let text = read(kv).await;
        if turn < self.last_read_applied.get() {
            return;
        }
        if text.is_ok() {
            self.last_read_applied.set(turn);
        }
        self.report(text.and_then(|text| self.load(text)).err());
        let wait = if self.routes().is_some() { self.refresh_ms } else { self.refresh_ms.min(RETRY_MS) };
        self.due_at.set(Date::now() + wait);
    }

    fn load(&self, text: String) -> Result<(), Fault> {
        let mut parsed = self.parsed.borrow_mut();
        parsed.take_if(|(last, _)| *last != text);
        let (_, fault) = parsed.get_or_insert_with(|| {
            let serve = |topology| self.routes.replace(Some(Rc::new(Routes::new(topology))));
            let error = Topology::parse(&text).map(serve).err();
            (text, error.map(|error| Fault::new("the published topology is not valid", &error.to_string())))
        });
        fault.clone().map_or(Ok(()), Err)
    }

    fn report(&self, fault: Option<Fault>) {
        if let Some(Fault { full, .. }) = &fault {
            let serving = self.routes().map_or("no topology".to_owned(), |routes| routes.fingerprint.clone());
            console_error!("shardwise is serving {serving}, since {full}");
        }
        self.fault.replace(fault);
    }
}

async fn read(kv: &KvStore) -> Result<String, Fault> {
    const UNREACHABLE: &str = "KV could not be read";
    match select(pin!(kv.get(KV_KEY).text()), pin!(Delay::from(KV_DEADLINE))).await {
        Either::Left((Ok(Some(text)), _)) => Ok(text),
        Either::Left((Ok(None), _)) => Err(Fault::new("KV has no key \"topology\"", "run `make deploy`")),
        Either::Left((Err(error), _)) => Err(Fault::new(UNREACHABLE, &error.to_string())),
        Either::Right(_) => Err(Fault::new(UNREACHABLE, "it gave no answer in time")),
    }
}
