//! A shared connection that the guard has admitted, and the dedicated connections that go with it.

use super::aim::Target;
use super::scripts::Loaded;
use super::ticket::ticket;
use crate::Shard;
use crate::native::guard::names::{Answer, Name};
use crate::native::guard::store;
use crate::native::net::{Connection, Network};
use crate::native::resp::Protocol;
use crate::native::{Error, Result};
use crate::topology::Address;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use tokio::sync::{Notify, Semaphore};

pub(super) struct Link {
    pub connection: Connection,
    pub shard: Shard,
    pub address: Address,
    pub protocol: Protocol,
    client: String,
    number: u64,
    pub scripts: Loaded,
    /// The server's `run_id`, or nothing if the user may not ask.
    pub run: String,
    #[cfg(feature = "proxy")]
    pub version: String,
    /// The head of the record that the engine has taken in.
    pub head: Mutex<Vec<u8>>,
    /// Asks its keeper to read the record now, and tells when it has.
    pub wants_check: Notify,
    pub checked: Notify,
    /// For a replica: the epoch of its record, and whether it has lost its primary.
    pub epoch: AtomicU32,
    pub is_cut_off: AtomicBool,
    /// A permit for each dedicated connection.
    pub permits: Arc<Semaphore>,
    pub idle: Mutex<Vec<Arc<Connection>>>,
    dedicated: Mutex<Vec<Weak<Connection>>>,
    /// What is in flight on them, by ticket.
    pub in_flight: Mutex<BTreeMap<u64, Target>>,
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
    ) -> Result<Self> {
        let number = ticket();
        let name = Name { client, link: &number.to_string(), answer: None }.to_string();
        let connection = network.connect(shard, &address, &name, protocol).await?;
        let info = store::read_info(&connection, "server").await?;
        Ok(Self {
            connection,
            shard: shard.clone(),
            address,
            protocol,
            client: client.to_owned(),
            number,
            scripts: Loaded::default(),
            run: info.run().to_owned(),
            #[cfg(feature = "proxy")]
            version: info.text("redis_version").to_owned(),
            head: Mutex::default(),
            wants_check: Notify::new(),
            checked: Notify::new(),
            epoch: AtomicU32::new(0),
            is_cut_off: AtomicBool::new(false),
            permits: Arc::new(Semaphore::new(pool_size)),
            idle: Mutex::default(),
            dedicated: Mutex::default(),
            in_flight: Mutex::default(),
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

    /// Another connection to the same server, for which this link answers in a cut-over.
    pub async fn open_dedicated(&self, network: &Network, protocol: Protocol) -> Result<Arc<Connection>> {
        let connection = Arc::new(network.connect(&self.shard, &self.address, &self.name(None), protocol).await?);
        // A cut-over may have ended this link a moment ago, unnoticed, and this connection is too young to have been ended.
        let (head, info) =
            futures_util::try_join!(store::read_head(&connection), store::read_info(&connection, "server"))?;
        if info.run() != self.run {
            self.connection.finish();
        } else if head != *self.head.lock() {
            self.check().await;
        }
        let mut dedicated = self.dedicated.lock();
        dedicated.retain(|other| other.strong_count() > 0);
        dedicated.push(Arc::downgrade(&connection));
        match self.connection.is_closed() {
            true => Err(Error::Unavailable(format!("the connection to {} has closed", self.connection.server))),
            false => Ok(connection),
        }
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
