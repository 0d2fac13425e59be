//! Sockets, TLS and secrets.

use crate::Shard;
use crate::native::{Error, Result};
use crate::topology::{Address, Credentials, Password, Servers};
use rustls::pki_types::{CertificateDer, ServerName, pem::PemObject};
use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

/// Looks up a host and port in place of the system's resolver. It is asked again for every new connection.
pub type Resolver =
    Arc<dyn Fn(&str, u16) -> futures_util::future::BoxFuture<'static, io::Result<Vec<SocketAddr>>> + Send + Sync>;

pub(super) trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Socket for T {}

pub(super) struct Dialer {
    resolver: Option<Resolver>,
    /// By CA file, since reading certificates costs more than a handshake.
    connectors: Mutex<HashMap<Option<String>, TlsConnector>>,
}

impl Dialer {
    pub fn new(resolver: Option<Resolver>) -> Self {
        Self { resolver, connectors: Mutex::default() }
    }

    pub fn check(&self, shard: &Shard) -> Result<()> {
        let addresses: Vec<_> = match shard.servers() {
            Servers::Fixed { primary, replicas } => replicas.iter().chain([primary]).collect(),
            Servers::Sentinel { sentinels, .. } => {
                password(shard, &shard.settings().credentials)?;
                sentinels.iter().collect()
            }
        };
        for address in addresses {
            password(shard, address.credentials())?;
            self.connector(shard, address)?;
        }
        Ok(())
    }

    /// The outer error is in the settings, and the inner one on the network.
    pub async fn dial(&self, shard: &Shard, address: &Address) -> Result<io::Result<Box<dyn Socket>>> {
        let connector = self.connector(shard, address)?;
        let dial = async {
            let stream = match &self.resolver {
                Some(resolve) => TcpStream::connect(&resolve(address.host(), address.port()).await?[..]).await?,
                None => TcpStream::connect((address.host(), address.port())).await?,
            };
            stream.set_nodelay(true)?;
            let Some(connector) = connector else { return Ok(Box::new(stream) as Box<dyn Socket>) };
            let name = ServerName::try_from(address.host().to_owned()).map_err(io::Error::other)?;
            Ok(Box::new(connector.connect(name, stream).await?))
        };
        Ok(dial.await)
    }

    fn connector(&self, shard: &Shard, address: &Address) -> Result<Option<TlsConnector>> {
        if !address.is_tls() {
            return Ok(None);
        }
        let ca_file = &shard.settings().ca_file;
        let mut connectors = self.connectors.lock().expect("no holder panics");
        if !connectors.contains_key(ca_file) {
            let connector = tls_connector(ca_file.as_deref()).map_err(|cause| {
                let source = ca_file.as_deref().unwrap_or("the system's certificates");
                Error::Config(format!("shard {}: cannot use {source} for TLS: {cause}", shard.name()))
            })?;
            connectors.insert(ca_file.clone(), connector);
        }
        Ok(connectors.get(ca_file).cloned())
    }
}

fn tls_connector(ca_file: Option<&str>) -> Result<TlsConnector, Box<dyn std::error::Error>> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(match ca_file {
        Some(path) => CertificateDer::pem_file_iter(path)?.collect::<Result<_, _>>()?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    if roots.is_empty() {
        return Err("there is no PEM certificate".into());
    }
    // Naming the provider leaves the choice of a process-wide one to the application.
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds in seconds")]
    let config = rustls::ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    Ok(Arc::new(config.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth())
        .into())
}

pub(super) fn password(shard: &Shard, credentials: &Credentials) -> Result<Option<String>> {
    match &credentials.password {
        // Without a password redis-rs would not log in at all, and commands would run as the default user.
        None => Ok(credentials.username.as_ref().map(|_| String::new())),
        Some(Password::Text(text)) => Ok(Some(text.expose().to_owned())),
        Some(Password::Env(name)) => std::env::var(name).map(Some).map_err(|_| {
            // A name with small letters may be the password itself, written in the wrong field.
            let name = if name.contains(|c: char| c.is_ascii_lowercase()) { "that the topology names" } else { name };
            Error::Config(format!(
                "shard {} takes a password from the environment variable {name}, which is not set",
                shard.name()
            ))
        }),
    }
}
