//! Server addresses: `host[:port]`, `[v6]:port`, a URL, or the path of a Unix socket.

use super::parameters::{self, Meaning};
use super::shard::{Credentials, Password};
use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr};

/// Where a server listens, and how to log in to it. `Display` and `Serialize` give no credential.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Address {
    /// A host, or the path of a Unix socket.
    host: String,
    /// 0 for a Unix socket.
    port: u16,
    tls: bool,
    credentials: Credentials,
}

/// Why text is not an address. No message quotes the text, since it may hold a password.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum AddressError {
    #[error("the scheme is not redis://, rediss://, valkey://, valkeys:// or unix://")]
    Scheme,
    #[error("the host is missing, or is not a host name or an IP address")]
    Host,
    #[error("the address has several colons, but is not an IPv6 address in brackets")]
    Colons,
    #[error("the port is not a number from 1 to 65535")]
    Port,
    #[error("what follows the port is not a database number")]
    Database,
    #[error("the user or password is not percent-encoded UTF-8 in a redis:// or rediss:// URL")]
    Credentials,
    #[error("what stands before the @ could be a user or a password, without a colon after or before it")]
    LoneLogin,
    #[error("the parameter \"{0}\" would weaken TLS, and shardwise always encrypts and verifies a TLS connection")]
    Weakens(String),
    #[error("shardwise does not know the parameter \"{0}\"")]
    UnknownParameter(String),
    #[error("what follows the address is not a list of parameters such as name=value")]
    MalformedParameter,
    #[error("the path of a Unix socket must start with /, and hold no ?, # or comma")]
    SocketPath,
}

impl Address {
    /// Reads an address, and the database if it names one. What the text leaves out comes from the other arguments.
    pub(crate) fn parse(
        text: &str,
        default_port: u16,
        default_tls: bool,
        credentials: &Credentials,
    ) -> Result<(Self, Option<u32>), AddressError> {
        let (server, parameters) = parameters::split(text.trim());
        let (scheme, rest) = server.split_once("://").map_or((None, server), |(scheme, rest)| (Some(scheme), rest));
        let (is_socket, mut tls) = match scheme.map(str::to_ascii_lowercase).as_deref() {
            None if rest.starts_with('/') => (true, false),
            None if rest.contains('@') => return Err(AddressError::Credentials),
            None => (false, default_tls),
            Some("redis" | "valkey") => (false, false),
            Some("rediss" | "valkeys") => (false, true),
            Some("unix" | "redis+unix" | "valkey+unix") => (true, false),
            Some(_) => return Err(AddressError::Scheme),
        };
        // A URL that has lost its scheme would pass for a path, and paths are printed.
        if rest.starts_with('/') && rest.rsplit_once('@').is_some_and(|(before, _)| before.contains(':')) {
            return Err(AddressError::Credentials);
        }
        let (login, rest) = rest.rsplit_once('@').filter(|_| !rest.starts_with('/')).unwrap_or(("", rest));
        // redis-cli takes a lone word here for the password, and redis-rs for the user.
        if !login.is_empty() && !login.contains(':') {
            return Err(AddressError::LoneLogin);
        }
        let (mut username, mut password) = login.split_once(':').unwrap_or((login, ""));
        let (server, mut database) = rest.split_once('/').filter(|_| !is_socket).unwrap_or((rest, ""));
        for parameter in &parameters {
            match parameter.meaning()? {
                Meaning::Database(number) if database.is_empty() || database == number => database = number,
                Meaning::Database(_) => return Err(AddressError::Database),
                Meaning::Username(text) => username = text,
                Meaning::Password(text) => password = text,
                Meaning::Tls(false) if tls => return Err(AddressError::Weakens(parameter.text.into())),
                Meaning::Tls(true) if is_socket => return Err(AddressError::UnknownParameter(parameter.text.into())),
                Meaning::Tls(is_on) => tls = is_on,
                Meaning::Nothing => {}
            }
        }
        let decode = |text: &str| if scheme.is_some() { percent_decode(text) } else { Ok(text.to_owned()) };
        let mut credentials = credentials.clone();
        if !username.is_empty() {
            credentials.username = Some(decode(username)?);
        }
        if !password.is_empty() {
            credentials.password = Some(Password::Text(decode(password)?.into()));
        }
        let (host, port) = if is_socket {
            let is_plain = !server.contains(['?', ',', '#']) && !server.contains("://") && server.trim_end() == server;
            ((server.starts_with('/') && is_plain).then(|| server.to_owned()).ok_or(AddressError::SocketPath)?, 0)
        } else {
            let (host, port) = split_server(server)?;
            (host, port.map_or(Some(default_port), digits).filter(|&port| port != 0).ok_or(AddressError::Port)?)
        };
        let database = if database.is_empty() { None } else { Some(digits(database).ok_or(AddressError::Database)?) };
        Ok((Self { host, port, tls, credentials }, database))
    }

    /// A server that was learned of at run time, as from a Sentinel.
    pub fn new(host: &str, port: u16, tls: bool, credentials: Credentials) -> Self {
        Self { host: host.to_ascii_lowercase(), port, tls, credentials }
    }

    /// The path, if this is a Unix socket.
    pub fn socket_path(&self) -> Option<&str> {
        (self.port == 0).then_some(&self.host)
    }

    /// Whether both name one host and port, whatever the login and TLS.
    pub fn is_same_server(&self, other: &Self) -> bool {
        self.port == other.port && self.host == other.host
    }

    /// The host name in lower case, the IP address without brackets, or a Unix socket's path.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// The port, or 0 for a Unix socket.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Whether connections use TLS.
    pub fn is_tls(&self) -> bool {
        self.tls
    }

    /// The credentials in the URL, or else the shard's.
    pub fn credentials(&self) -> &Credentials {
        &self.credentials
    }
}

/// The host in its one spelling, so that equal servers compare equal, and the text of the port.
fn split_server(server: &str) -> Result<(String, Option<&str>), AddressError> {
    if let Some(bracketed) = server.strip_prefix('[') {
        let (host, rest) = bracketed.split_once(']').ok_or(AddressError::Host)?;
        let host: Ipv6Addr = host.parse().map_err(|_| AddressError::Host)?;
        let port = if rest.is_empty() { None } else { Some(rest.strip_prefix(':').ok_or(AddressError::Port)?) };
        return Ok((host.to_string(), port));
    }
    let (host, port) = server.split_once(':').map_or((server, None), |(host, port)| (host, Some(port)));
    if port.is_some_and(|port| port.contains(':')) {
        return Err(AddressError::Colons);
    }
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    let is_valid = if host.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
        host.parse::<Ipv4Addr>().is_ok()
    } else {
        host.len() <= 254 && host.strip_suffix('.').unwrap_or(host).split('.').all(is_label)
    };
    if is_valid { Ok((host.to_ascii_lowercase(), port)) } else { Err(AddressError::Host) }
}

fn digits<T: std::str::FromStr>(text: &str) -> Option<T> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

fn percent_decode(text: &str) -> Result<String, AddressError> {
    percent_encoding::percent_decode_str(text).decode_utf8().map(String::from).map_err(|_| AddressError::Credentials)
}

/// `host:port`, with `rediss://` before it for TLS, or `unix://` and a path.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(path) = self.socket_path() {
            return write!(f, "unix://{path}");
        }
        let scheme = if self.tls { "rediss://" } else { "" };
        let (open, close) = if self.host.contains(':') { ("[", "]") } else { ("", "") };
        write!(f, "{scheme}{open}{}{close}:{}", self.host, self.port)
    }
}

impl serde::Serialize for Address {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
