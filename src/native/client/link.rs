//! A shared connection that the guard has admitted, and the checks that keep it fit to serve.

use super::permissions;
use super::pool::{Lease, Pool};
use crate::native::guard::{CHECK_INTERVAL, Guard, store};
use crate::native::net::{Connection, Deadline, Deployment, FAILOVER_INTERVAL, Request};
use crate::native::{Error, Phase, Result};
use crate::topology::{Address, Servers};
use redis::Value;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

pub(super) struct Link {
    pub connection: Connection,
    pub address: Address,
    pub guard: Guard,
    /// For callers' WATCH, blocking commands and subscriptions.
    pub dedicated: Pool,
    /// For a migration's steps, which must not queue behind those.
    pub for_moves: Pool,
    /// Under a moving topology, a command that the migration needs and the user may not run.
    pub lacks: OnceLock<&'static str>,
    is_replica: bool,
    may_ask_role: AtomicBool,
    is_retired: AtomicBool,
}

impl Link {
    /// Connects to this replica of a shard, or else to its primary.
    pub async fn open(deployment: &Arc<Deployment>, shard: usize, replica: Option<&Address>) -> Result<Arc<Self>> {
        let guard = Guard::new(deployment, shard);
        let address = match replica {
            Some(address) => address.clone(),
            None => deployment.primary_address(guard.shard()).await?,
        };
        let pool = || Pool::new(deployment.shard(shard).settings().pool_size);
        let link = Arc::new(Self {
            // The connection has its name before it reads the record, so a migration either sees it or is seen by it.
            connection: deployment.connect(guard.shard(), &address, None).await?,
            address,
            guard,
            dedicated: pool(),
            for_moves: pool(),
            lacks: OnceLock::new(),
            is_replica: replica.is_some(),
            may_ask_role: AtomicBool::new(true),
            is_retired: AtomicBool::new(false),
        });
        if !link.is_replica && deployment.migration_id.is_some() {
            link.declare_permissions().await.map_err(Error::before_sending)?;
        }
        link.check().await?;
        tokio::spawn(monitor(
            Arc::downgrade(&link),
            CHECK_INTERVAL,
            |link| async move { link.check().await.map(drop) },
        ));
        if !link.is_replica && matches!(link.guard.shard().servers(), Servers::Sentinel { .. }) {
            tokio::spawn(monitor(Arc::downgrade(&link), FAILOVER_INTERVAL, Self::require_no_failover));
        }
        Ok(link)
    }

    pub fn is_live(&self) -> bool {
        !self.is_retired.load(Relaxed) && !self.connection.is_closed()
    }

    /// Sends no more commands here. Those in flight still get their replies.
    pub fn retire(&self, cause: &Error) {
        if !self.is_retired.swap(true, Relaxed) {
            tracing::warn!(server = self.connection.server, %cause, "giving up a connection");
        }
    }

    /// The phase when the record was last read.
    pub fn phase(&self) -> Phase {
        self.guard.last_phase().expect("a link reads the record before it serves")
    }

    pub async fn send(&self, request: Request<'_>, deadline: Deadline) -> Result<Value> {
        let result = self.connection.send(request, deadline).await;
        self.notice(&result);
        result
    }

    /// Retires the link if a reply shows that its primary has been deposed.
    pub fn notice(&self, result: &Result<Value>) {
        let is_read_only = |reply: &Value| matches!(reply, Value::ServerError(error) if error.code() == "READONLY");
        let is_deposed = match result {
            Ok(Value::Array(replies)) => replies.iter().any(is_read_only),
            Ok(reply) => is_read_only(reply),
            Err(Error::Redis(aborted)) => {
                aborted.clone().into_server_errors().is_some_and(|errors| errors[0].1.code() == "READONLY")
            }
            Err(_) => false,
        };
        if is_deposed && !self.is_replica {
            self.retire(&Error::Unavailable("the primary has become a replica".to_owned()));
        }
    }

    /// A connection of its own to the same server, from one of this link's pools.
    pub async fn lease(&self, pool: &Pool, deadline: Deadline) -> Result<Lease> {
        let open = async {
            let connection = self.guard.deployment.connect(self.guard.shard(), &self.address, None).await?;
            self.guard.read(&connection).await?;
            Ok(connection)
        };
        pool.lease(&self.connection.server, deadline, Box::pin(open)).await
    }

    /// Looks at the server again, and retires the link if it may no longer serve.
    pub async fn check(&self) -> Result<Phase> {
        let result = if self.is_replica { self.check_replica().await } else { self.check_primary().await };
        result.map_err(Error::before_sending).inspect_err(|error| {
            if self.guard.last_phase().is_some() {
                self.retire(error);
            }
        })
    }

    /// A client that could not do its part does not claim to know of the migration, which then refuses to start.
    async fn declare_permissions(&self) -> Result<()> {
        let Some(command) = permissions::first_lacking(&self.connection).await? else { return Ok(()) };
        self.lacks.get_or_init(|| command);
        self.connection.rename(&format!("shardwise-may-not-run-{command}")).await
    }

    async fn check_primary(&self) -> Result<Phase> {
        self.require_primary().await?;
        if self.guard.last_phase().is_some()
            && let Some(phase) = self.current_phase().await?
        {
            return Ok(phase);
        }
        self.guard.admit(&self.connection).await
    }

    /// The record reaches a replica with the data, so it also shows one that is empty or follows another shard.
    async fn check_replica(&self) -> Result<Phase> {
        let unfit = |cause: &str| Error::Unavailable(format!("the replica of {} {cause}", self.connection.server));
        let replication = self.connection.info("replication").await?;
        if replication.text("master_link_status") != "up" {
            return Err(unfit("is not following a primary"));
        }
        self.current_phase().await?.ok_or_else(|| unfit("has no placement record"))
    }

    async fn current_phase(&self) -> Result<Option<Phase>> {
        let head: Vec<u8> = self.connection.query(&store::head_command()).await?;
        self.guard.phase(&self.connection, &head).await
    }

    async fn require_primary(&self) -> Result<()> {
        if !self.may_ask_role.load(Relaxed) {
            return Ok(());
        }
        match self.connection.info("replication").await {
            Ok(info) if info.is_replica() => {
                Err(Error::Unavailable(format!("{} is a replica, not a primary", self.connection.server)))
            }
            // A user who may not ask finds out from the next write.
            Err(Error::Redis(_)) => {
                self.may_ask_role.store(false, Relaxed);
                Ok(())
            }
            result => result.map(drop),
        }
    }

    async fn require_no_failover(self: Arc<Self>) -> Result<()> {
        match self.guard.deployment.primary_address(self.guard.shard()).await {
            Ok(primary) if primary != self.address => {
                Err(Error::Unavailable(format!("the Sentinels have promoted {primary}")))
            }
            // Silent Sentinels are no reason to leave a primary that answers.
            _ => Ok(()),
        }
    }
}

/// Repeats a check until it fails or the link goes out of use.
async fn monitor<F: Future<Output = Result<()>>>(link: Weak<Link>, interval: Duration, check: impl Fn(Arc<Link>) -> F) {
    loop {
        tokio::time::sleep(interval).await;
        let Some(link) = link.upgrade().filter(|link| link.is_live()) else { return };
        if let Err(error) = check(link.clone()).await {
            return link.retire(&error);
        }
    }
}
