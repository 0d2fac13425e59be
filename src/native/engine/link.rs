//! A shared connection that the guard has admitted, and the dedicated connections that go with it.

use super::aim::Target;
use super::scripts::Loaded;
use super::stall::Stall;
use super::ticket::ticket;
use super::timeouts::Timeouts;
use crate::Shard;
use crate::native::guard::names::{Answer, Name};
use crate::native::guard::store;
use crate::native::net::{Connection, Network};
use crate::native::resp::Protocol;
use crate::native::{Error, Result};
use crate::topology::Address;
use parking_lot::Mutex;
use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};
use tokio::sync::{Notify, Semaphore, watch};

/// A dedicated connection that nobody has used for so long is closed, since each takes one of the server's `maxclients`.
const IDLE_LIFE: Duration = Duration::from_secs(2);
const MOST_IDLE: usize = 1024;

pub(super) struct Link {
    pub connection: Connection,
    pub shard: Shard,
    pub address: Address,
    pub protocol: Protocol,
    pub timeouts: Timeouts,
    client: String,
    number: u64,
    pub scripts: Loaded,
    /// The server's `run_id`, or nothing if the user may not ask.
    pub run: String,
    pub version: String,
    /// The head of the record that the engine has taken in.
    pub head: Mutex<Vec<u8>>,
    /// Asks its keeper to read the record now, and tells when it has.
    pub wants_check: Notify,
    pub checked: Notify,
    /// Has the next reading ask for the server's role too.
    pub doubts_role: AtomicBool,
    /// For a primary: how many replicas followed it at the last look.
    pub replicas: AtomicUsize,
    /// For a replica: the epoch of its record, and whether it has lost its primary.
    pub epoch: AtomicU32,
    pub is_cut_off: AtomicBool,
    /// A permit for each dedicated connection.
    pub permits: Arc<Semaphore>,
    /// The longest unused comes first.
    idle: Mutex<VecDeque<(Arc<Connection>, Instant)>>,
    dedicated: Mutex<Vec<Weak<Connection>>>,
    /// What is in flight on them, by ticket.
    pub in_flight: Mutex<BTreeMap<u64, Target>>,
    /// The server's ids for those that were given up with a request unanswered.
    pub abandoned: Mutex<Vec<u64>>,
    may_unblock: OnceLock<bool>,
    /// The last `BUSY` error that the server has given, and when.
    busy: watch::Sender<Option<(Error, Instant)>>,
    /// For unblocking, once the shared connection takes no more commands.
    spare: tokio::sync::Mutex<Option<Connection>>,
}

impl Link {
    /// The connection has its name before it reads the record, so a migration either sees it or is seen by it.
    pub async fn connect(
        network: &Network,
        client: &str,
        shard: &Shard,
        address: Address,
        protocol: Protocol,
        pool_size: usize,
        timeouts: Timeouts,
    ) -> Result<Self> {
        let number = ticket();
        let name = Name { client, link: &number.to_string(), answer: None }.to_string();
        let mut connection = network.connect_within(shard, &address, &name, protocol, timeouts.connect()).await?;
        let info = store::read_info(&connection, "server").await?;
        connection.timeout = timeouts.connection();
        Ok(Self {
            connection,
            shard: shard.clone(),
            address,
            protocol,
            timeouts,
            client: client.to_owned(),
            number,
            scripts: Loaded::default(),
            run: info.run().to_owned(),
            version: info.text("redis_version").to_owned(),
            head: Mutex::default(),
            wants_check: Notify::new(),
            checked: Notify::new(),
            doubts_role: AtomicBool::new(false),
            replicas: AtomicUsize::new(0),
            epoch: AtomicU32::new(0),
            is_cut_off: AtomicBool::new(false),
            permits: Arc::new(Semaphore::new(pool_size)),
            idle: Mutex::default(),
            dedicated: Mutex::default(),
            in_flight: Mutex::default(),
            abandoned: Mutex::default(),
            may_unblock: OnceLock::new(),
            busy: watch::Sender::default(),
            spare: tokio::sync::Mutex::default(),
        })
    }

    pub fn is_to_same_server(&self, other: &Self) -> bool {
        if self.run.is_empty() { self.address.is_same_server(&other.address) } else { self.run == other.run }
    }

    pub fn name(&self, answer: Option<Answer>) -> String {
        Name { client: &self.client, link: &self.number.to_string(), answer }.to_string()
    }

    #[inline]
    pub fn is_fit_replica(&self, epoch: u32, allows_stale: bool) -> bool {
        self.epoch.load(Relaxed) >= epoch && (allows_stale || !self.is_cut_off.load(Relaxed))
    }

    /// Stalls while the server is silent or has a backlog. Commands then stay with their callers, who stop sending.
    #[inline]
    pub fn require_room(self: &Arc<Self>) -> Result<(), Stall> {
        if !self.connection.is_congested() {
            return Ok(());
        }
        let link = self.clone();
        Err(Stall::until(async move {
            tokio::select! {
                biased;
                error = link.busy_error() => Err(error),
                outcome = link.connection.uncongested(link.timeouts.command) => outcome,
            }
        }))
    }

    /// Ends if the shared connection turns out to be held up by a script, with what the server tells its other clients.
    pub async fn busy_error(&self) -> Error {
        let is_current = |busy: &Option<(Error, Instant)>| {
            busy.as_ref().zip(self.connection.silent_since()).is_some_and(|((_, at), since)| *at > since)
        };
        let busy = self.busy.subscribe().wait_for(is_current).await.ok().and_then(|busy| busy.clone());
        busy.expect("the link holds the sender").0
    }

    /// Another connection to the same server, for which this link answers in a cut-over.
    pub async fn open_another(&self, network: &Network, protocol: Protocol) -> Result<Connection> {
        let (name, timeout) = (self.name(None), self.timeouts.connect());
        let connection = network.connect_within(&self.shard, &self.address, &name, protocol, timeout).await?;
        // A cut-over may have ended this link a moment ago, unnoticed, and this connection is too young to have been ended.
        let (head, info) =
            futures_util::try_join!(store::read_head(&connection), store::read_info(&connection, "server"))?;
        if info.run() != self.run {
            self.connection.finish();
        } else if head != *self.head.lock() {
            self.check().await;
        }
        self.require_open().map(|()| connection)
    }

    /// Like [`open_another`](Self::open_another), but the connection ends with this link.
    pub async fn open_dedicated(&self, network: &Network) -> Result<Arc<Connection>> {
        let connection = Arc::new(self.open_another(network, self.protocol).await?);
        let mut dedicated = self.dedicated.lock();
        if dedicated.len() == dedicated.capacity() {
            dedicated.retain(|other| other.strong_count() > 0);
        }
        dedicated.push(Arc::downgrade(&connection));
        self.require_open().map(|()| connection)
    }

    fn require_open(&self) -> Result<()> {
        match self.connection.is_closed() {
            true => Err(Error::Unavailable(format!("the connection to {} has closed", self.connection.server))),
            false => Ok(()),
        }
    }

    pub fn take_idle(&self) -> Option<Arc<Connection>> {
        let mut idle = self.idle.lock();
        std::iter::from_fn(|| idle.pop_back()).map(|(connection, _)| connection).find(|it| !it.is_closed())
    }

    pub fn keep_idle(&self, connection: Arc<Connection>) {
        let mut idle = self.idle.lock();
        if !connection.is_closed() && idle.len() < MOST_IDLE {
            idle.push_back((connection, Instant::now()));
        }
    }

    pub fn close_unused(&self) {
        let mut idle = self.idle.lock();
        let unused = idle.partition_point(|(_, since)| since.elapsed() > IDLE_LIFE);
        idle.drain(..unused);
    }

    /// Gives up a dedicated connection whose request may still run. The next link makes sure that it no longer can.
    pub fn abandon(&self, dedicated: &Connection) {
        dedicated.close("a request on it failed");
        self.abandoned.lock().extend(dedicated.id);
        self.connection.finish();
    }

    /// Whether the user may take a blocked command back. The server is asked once, on this idle connection.
    pub async fn may_unblock(&self, dedicated: &Connection) -> bool {
        if self.may_unblock.get().is_none() {
            // No client has the id 0.
            match dedicated.query::<u64>(redis::cmd("CLIENT").arg(&["UNBLOCK", "0"])).await {
                Err(error) if error.is_reply("BUSY") || !matches!(error, Error::Redis(_)) => {}
                answer => _ = self.may_unblock.set(answer.is_ok()),
            }
        }
        self.may_unblock.get() == Some(&true) && dedicated.id.is_some()
    }

    /// Has the server end a dedicated connection's block, as if its time were up.
    pub async fn unblock(&self, network: &Network, dedicated: &Connection) -> Result<()> {
        let Some(id) = dedicated.id.filter(|_| self.may_unblock.get() == Some(&true)) else { return Ok(()) };
        let command = redis::cmd("CLIENT").arg("UNBLOCK").arg(id).take();
        if !self.connection.is_closed() {
            return self.connection.query(&command).await;
        }
        let mut spare = self.spare.lock().await;
        let connection = match spare.take().filter(|connection| !connection.is_closed()) {
            Some(connection) => connection,
            None => network.connect_admin(&self.shard, &self.address).await?,
        };
        // After a restart the id is another program's.
        if store::read_info(&connection, "server").await?.run() != self.run {
            dedicated.close("the server has restarted");
            return Ok(());
        }
        spare.insert(connection).query(&command).await
    }

    /// Has the keeper ask the server what it is, since a reply suggests that it has changed. Scripts can say anything.
    #[cold]
    pub fn doubt_role(&self) {
        if !self.doubts_role.swap(true, Relaxed) {
            self.wants_check.notify_one();
        }
    }

    /// The server has said that it is running a long script, so nothing that is in flight is late.
    pub fn note_busy(&self, error: Error) {
        self.for_each_connection(Connection::restart_timeouts);
        self.busy.send_replace(Some((error, Instant::now())));
    }

    /// Ends when the engine has taken in the record as it is now, or the link has closed.
    pub async fn check(&self) {
        // A reading that is under way may have begun too early.
        for _ in 0..2 {
            let checked = self.checked.notified();
            self.wants_check.notify_one();
            tokio::select! {
                () = checked => {}
                _ = self.connection.closed() => return,
            }
        }
    }

    /// Takes no more commands. Those in flight still get their replies.
    pub fn finish(&self) {
        self.for_each_connection(Connection::finish);
    }

    /// Fails every command in flight.
    pub fn close(&self, cause: &str) {
        self.for_each_connection(|connection| connection.close(cause));
    }

    fn for_each_connection(&self, end: impl Fn(&Connection)) {
        end(&self.connection);
        self.dedicated.lock().iter().filter_map(Weak::upgrade).for_each(|connection| end(&connection));
        self.idle.lock().clear();
    }
}
