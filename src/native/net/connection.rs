//! One multiplexed connection. It never reconnects and never sends anything twice.

use super::dial::{self, Dialer};
use super::{Deadline, Info};
use crate::Shard;
use crate::native::{Error, Result};
use crate::topology::Address;
use redis::aio::{AsyncPushSender, MultiplexedConnection};
use redis::{AsyncConnectionConfig, Cmd, FromRedisValue, Pipeline, ProtocolVersion, RedisConnectionInfo, Value};
use std::sync::Arc;
use std::time::Duration;

/// Room for many callers' commands to leave in one write.
const QUEUED_REQUESTS: usize = 1024;
const WRITE_BUFFER_BYTES: usize = 128 * 1024;

/// What a caller sends in one go. A pipeline's reply is an array, and a transaction's is the reply to `EXEC`.
#[derive(Clone, Copy)]
pub(crate) enum Request<'a> {
    Command(&'a Cmd),
    Pipeline(&'a Pipeline),
}

impl<'a> Request<'a> {
    pub fn commands(self) -> impl Iterator<Item = &'a Cmd> + Send {
        match self {
            Self::Command(command) => Some(command).into_iter().chain(None.into_iter().flatten()),
            Self::Pipeline(pipeline) => None.into_iter().chain(Some(pipeline.cmd_iter()).into_iter().flatten()),
        }
    }

    pub fn is_transaction(self) -> bool {
        matches!(self, Self::Pipeline(pipeline) if pipeline.is_transaction())
    }
}

pub(crate) struct Connection {
    multiplexed: MultiplexedConnection,
    /// Driving the socket ourselves shows when it has closed, so a command is never lost on one known to be dead.
    driver: tokio::task::AbortHandle,
    /// Such as `shard a at 127.0.0.1:7001`.
    pub server: String,
    /// For the methods that take no deadline.
    pub timeout: Duration,
}

impl Connection {
    pub(super) async fn open(
        dialer: &Dialer,
        shard: &Shard,
        address: &Address,
        database: u32,
        name: &str,
        timeout: Duration,
        pushes: Option<Arc<dyn AsyncPushSender>>,
    ) -> Result<Self> {
        let server = format!("shard {} at {address}", shard.name());
        let unreachable =
            |cause: &dyn std::fmt::Display| Error::Unavailable(format!("cannot connect to {server}: {cause}"));
        let mut login = RedisConnectionInfo::default().set_db(database.into()).set_skip_set_lib_name();
        if let Some(username) = &address.credentials().username {
            login = login.set_username(username);
        }
        if let Some(password) = dial::password(shard, address.credentials())? {
            login = login.set_password(password);
        }
        let mut config = AsyncConnectionConfig::new()
            .set_response_timeout(None)
            .set_pipeline_buffer_size(QUEUED_REQUESTS)
            .set_write_backpressure_boundary(WRITE_BUFFER_BYTES);
        if let Some(pushes) = pushes {
            login = login.set_protocol(ProtocolVersion::RESP3);
            config = config.set_push_sender(move |push| pushes.send(push));
        }
        let open = async {
            // TLS reports a certificate that it does not trust as invalid data.
            let socket = dialer.dial(shard, address).await?.map_err(|error| match error.kind() {
                std::io::ErrorKind::InvalidData => misconfigured(&server, error),
                _ => unreachable(&error),
            })?;
            let opened = MultiplexedConnection::new_with_config(&login, socket, config).await;
            let (multiplexed, driver) = opened.map_err(|error| login_failure(&server, &error))?;
            let connection =
                Self { multiplexed, driver: tokio::spawn(driver).abort_handle(), server: server.clone(), timeout };
            connection.rename(name).await.map_err(Error::before_sending)?;
            Ok(connection)
        };
        Deadline::after(timeout).limit(open).await.unwrap_or_else(|| Err(unreachable(&"timed out")))
    }

    pub async fn rename(&self, name: &str) -> Result<()> {
        match self.query(redis::cmd("CLIENT").arg("SETNAME").arg(name)).await {
            Err(Error::Redis(error)) if error.code() == Some("NOAUTH") => Err(login_failure(&self.server, &error)),
            // A user who may not set a name still works. A migration then counts it as unaware, which is safe.
            Err(Error::Redis(_)) => Ok(()),
            result => result,
        }
    }

    pub fn is_closed(&self) -> bool {
        self.driver.is_finished()
    }

    /// Error replies come back as values, so that each command of a pipeline keeps its own.
    pub async fn send(&self, request: Request<'_>, deadline: Deadline) -> Result<Value> {
        match request {
            Request::Command(command) => self.send_command(command, deadline).await,
            Request::Pipeline(pipeline) => Box::pin(self.send_pipeline(pipeline, deadline)).await,
        }
    }

    pub async fn send_command(&self, command: &Cmd, deadline: Deadline) -> Result<Value> {
        let mut connection = self.if_open()?;
        self.outcome(deadline.limit(connection.send_packed_command(command)).await)
    }

    async fn send_pipeline(&self, pipeline: &Pipeline, deadline: Deadline) -> Result<Value> {
        let mut connection = self.if_open()?;
        // Of a transaction's replies only the last, to EXEC, says anything.
        let (skipped, wanted) = if pipeline.is_transaction() { (pipeline.len() + 1, 1) } else { (0, pipeline.len()) };
        if wanted == 0 {
            return Ok(Value::Array(Vec::new()));
        }
        let mut replies =
            self.outcome(deadline.limit(connection.send_packed_commands(pipeline, skipped, wanted)).await)?;
        Ok(if pipeline.is_transaction() { replies.pop().unwrap_or_default() } else { Value::Array(replies) })
    }

    fn if_open(&self) -> Result<MultiplexedConnection> {
        if self.is_closed() {
            return Err(Error::Unavailable(format!("the connection to {} has closed", self.server)));
        }
        Ok(self.multiplexed.clone())
    }

    fn outcome<T>(&self, reply: Option<redis::RedisResult<T>>) -> Result<T> {
        match reply {
            Some(Ok(value)) => Ok(value),
            Some(Err(error)) if matches!(error.kind(), redis::ErrorKind::Server(_)) => Err(Error::Redis(error)),
            Some(Err(error)) => {
                Err(Error::outcome_unknown(format_args!("lost the connection to {} ({error})", self.server)))
            }
            None => Err(Error::outcome_unknown(format_args!("{} did not answer in time", self.server))),
        }
    }

    pub async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        parse(self.send(Request::Command(command), Deadline::after(self.timeout)).await?)
    }

    pub async fn query_all<T: FromRedisValue>(&self, pipeline: &Pipeline) -> Result<T> {
        parse(self.send(Request::Pipeline(pipeline), Deadline::after(self.timeout)).await?)
    }

    /// One reply for each command, error replies among them.
    pub async fn replies(&self, pipeline: &Pipeline) -> Result<Vec<Value>> {
        Ok(self
            .send(Request::Pipeline(pipeline), Deadline::after(self.timeout))
            .await?
            .into_sequence()
            .unwrap_or_default())
    }

    pub async fn info(&self, section: &str) -> Result<Info> {
        self.query(redis::cmd("INFO").arg(section)).await.map(Info)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

fn misconfigured(server: &str, cause: impl std::fmt::Display) -> Error {
    Error::Config(format!("cannot connect to {server}: {cause}"))
}

/// Redis echoes the arguments of a command that it does not know, so its words about a login are never passed on.
fn login_failure(server: &str, error: &redis::RedisError) -> Error {
    let text = error.to_string();
    match (error.kind(), error.code()) {
        (redis::ErrorKind::Io, _) => Error::Unavailable(format!("cannot connect to {server}: {error}")),
        (redis::ErrorKind::AuthenticationFailed, _) | (_, Some("WRONGPASS")) => {
            misconfigured(server, "authentication failed; check the user and password")
        }
        _ if text.contains("NOAUTH") || text.contains("Authentication required") => {
            misconfigured(server, "authentication is required; set \"password_env\"")
        }
        _ if text.starts_with("Redis server refused to switch database") => {
            Error::Unavailable(format!("cannot connect to {server}: {text}"))
        }
        (_, code) => misconfigured(
            server,
            format_args!(
                "it did not answer the login as Redis 6.2 or later does ({})",
                code.unwrap_or("no error code")
            ),
        ),
    }
}

pub(crate) fn parse<T: FromRedisValue>(reply: Value) -> Result<T> {
    Ok(redis::from_redis_value(reply.extract_error().map_err(Error::Redis)?)?)
}
