//! Opens a connection: the socket, the login, the protocol, the name and the database, in one round trip.

use super::Connection;
use super::dial::{self, Dialer};
use crate::Shard;
use crate::native::resp::write::Commands;
use crate::native::resp::{Item, Protocol, Reader};
use crate::native::{Error, Result};
use crate::topology::Address;
use std::time::Duration;

pub(super) struct Login<'a> {
    pub shard: &'a Shard,
    pub address: &'a Address,
    pub name: &'a str,
    pub protocol: Protocol,
    pub is_sentinel: bool,
    pub timeout: Duration,
}

impl Login<'_> {
    pub async fn open(self, dialer: &Dialer) -> Result<Connection> {
        let server = format!("shard {} at {}", self.shard.name(), self.address);
        let opened = tokio::time::timeout(self.timeout, self.connect(dialer, &server)).await;
        let with_server = |cause: String| format!("cannot connect to {server}: {cause}");
        opened.unwrap_or_else(|_| Ok(Err(Error::Unavailable("timed out".to_owned()))))?.map_err(|error| match error {
            Error::Unavailable(cause) => Error::Unavailable(with_server(cause)),
            other => Error::Config(with_server(other.to_string())),
        })
    }

    /// The outer error is in the settings, and the inner one is the server's.
    async fn connect(&self, dialer: &Dialer, server: &str) -> Result<Result<Connection>> {
        let commands = self.commands()?;
        let mut connection = match dialer.dial(self.shard, self.address).await? {
            Ok(socket) => Connection::new(socket, server.into(), self.timeout * 2),
            // TLS reports a certificate that it does not trust as invalid data.
            Err(error) if error.kind() == std::io::ErrorKind::InvalidData => {
                return Ok(Err(Error::Config(error.to_string())));
            }
            Err(error) => return Ok(Err(Error::Unavailable(error.to_string()))),
        };
        let exchanges =
            Vec::from_iter(commands.into_iter().map(|(name, command)| (name, connection.exchange(command))));
        for (name, exchange) in exchanges {
            let failure = match exchange.await {
                Ok(frame) => {
                    // Only `CLIENT ID` gives a number.
                    if let Item::Integer(id) = Reader(&frame).item() {
                        connection.id = id.try_into().ok();
                    }
                    self.refusal(name, &frame)
                }
                Err(_) => Some(lost(&connection.closed().await.to_string())),
            };
            if let Some(failure) = failure {
                return Ok(Err(failure));
            }
        }
        connection.timeout = self.timeout;
        Ok(Ok(connection))
    }

    fn commands(&self) -> Result<Vec<(&'static str, Commands)>> {
        let mut commands = Vec::new();
        let mut add = |name: &'static str, arguments: &[&str]| {
            let mut command = Commands::default();
            command.add_with(&[name.as_bytes()], arguments.iter().map(|argument| argument.as_bytes()));
            commands.push((name, command));
        };
        let credentials = self.address.credentials();
        match (&credentials.username, dial::password(self.shard, credentials)?) {
            (Some(username), Some(password)) => add("AUTH", &[username, &password]),
            (None, Some(password)) => add("AUTH", &[&password]),
            (_, None) => {}
        }
        add("CLIENT", &["SETNAME", self.name]);
        add("CLIENT", &["ID"]);
        if self.protocol == Protocol::Resp3 {
            add("HELLO", &["3"]);
        }
        if self.shard.settings().database != 0 && !self.is_sentinel {
            add("SELECT", &[&self.shard.settings().database.to_string()]);
        }
        // Where CLIENT is disabled, this is what shows that a login is needed.
        add("PING", &[]);
        Ok(commands)
    }

    /// Redis echoes the arguments of a command that it does not know, so its words about a login are never passed on.
    fn refusal(&self, command: &str, frame: &[u8]) -> Option<Error> {
        let Item::Error(text) = Reader(frame).item() else { return None };
        let text = String::from_utf8_lossy(text);
        let setting = if self.is_sentinel { "sentinel_password_env" } else { "password_env" };
        Some(match command {
            _ if text.starts_with("ERR max number of clients") => Error::Unavailable(AT_MAXCLIENTS.to_owned()),
            _ if text.starts_with("DENIED") => Error::Config("it is in protected mode; give it a password".to_owned()),
            "AUTH" => Error::Config("authentication failed; check the user and password".to_owned()),
            _ if text.starts_with("NOAUTH") => Error::Config(format!("authentication is required; set \"{setting}\"")),
            "HELLO" => Error::Config("it does not speak RESP3, as Redis 6.2 and later do".to_owned()),
            "SELECT" => Error::Unavailable(format!("it refuses the database: {text}")),
            // A user who may not set a name still works. A migration then counts it as another program, which is safe.
            _ => return None,
        })
    }
}

const AT_MAXCLIENTS: &str = "it has reached its maxclients";

/// Under TLS 1.3 a server turns a client's certificate down only after the handshake.
fn lost(cause: &str) -> Error {
    if cause.contains("max number of clients") {
        Error::Unavailable(AT_MAXCLIENTS.to_owned())
    } else if cause.contains("CertificateRequired") {
        Error::Config("it asks for a client certificate; set \"cert_file\" and \"key_file\"".to_owned())
    } else if cause.contains("fatal alert") {
        Error::Config(format!("it refuses the client certificate in \"cert_file\": {cause}"))
    } else {
        Error::Unavailable(cause.to_owned())
    }
}
