//! Server addresses: `host[:port]`, `[v6]:port`, or a `redis://` or `rediss://` URL.

use super::shard::{Credentials, Password};
use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr};

/// Where a server listens, and how to log in to it. `Display` and `Serialize` give no credential.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Address {
    host: String,
    port: u16,
    tls: bool,
    credentials: Credentials,
}

/// Why text is not an address. No message quotes the text, since it may hold a password.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(super) enum AddressError {
    #[error("the scheme is not redis:// or rediss://")]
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
}

impl Address {
    /// Reads an address, and the database if it names one. What the text leaves out comes from the other arguments.
    pub(super) fn parse(
        text: &str,
        default_port: u16,
        default_tls: bool,
        credentials: &Credentials,
    ) -> Result<(Self, Option<u32>), AddressError> {
        let mut credentials = credentials.clone();
        let (tls, rest) = match text.trim().split_once("://") {
            None if text.contains('@') => return Err(AddressError::Credentials),
            None => (default_tls, text.trim()),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("redis") => (false, rest),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("rediss") => (true, rest),
            Some(_) => return Err(AddressError::Scheme),
        };
        let (login, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        // redis-cli takes a lone word here for the password, and redis-rs for the user.
        if !login.is_empty() && !login.contains(':') {
            return Err(AddressError::LoneLogin);
        }
        let (username, password) = login.split_once(':').unwrap_or((login, ""));
        if !username.is_empty() {
            credentials.username = Some(percent_decode(username)?);
        }
        if !password.is_empty() {
            credentials.password = Some(Password::Text(percent_decode(password)?.into()));
        }
        let (server, database) = rest.split_once('/').unwrap_or((rest, ""));
        let (host, port) = split_server(server)?;
        let port = port.map_or(Some(default_port), digits).filter(|&port| port != 0).ok_or(AddressError::Port)?;
        let database = if database.is_empty() { None } else { Some(digits(database).ok_or(AddressError::Database)?) };
        Ok((Self { host, port, tls, credentials }, database))
    }

    /// A server that was learned of at run time, as from a Sentinel.
    pub fn new(host: &str, port: u16, tls: bool, credentials: Credentials) -> Self {
        Self { host: host.to_ascii_lowercase(), port, tls, credentials }
    }

    /// The host name in lower case, or the IP address without brackets.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// The port.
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

/// `host:port`, with `rediss://` before it for TLS.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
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
