//! Sockets, TLS and secrets.

use crate::Shard;
use crate::native::{Error, Result};
use crate::topology::{Address, Credentials, Password, Servers, Settings};
use parking_lot::Mutex;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject};
use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

/// Reading certificates costs more than a handshake, but renewed ones must be taken up with no restart.
const CERTIFICATE_LIFE: Duration = Duration::from_secs(10);
/// A blocked command may be quiet for hours, and nothing on the way may forget its connection.
const KEEPALIVE: Duration = Duration::from_secs(15);

/// Looks up a host and port in place of the system's resolver. It is asked again for every new connection.
pub type Resolver =
    Arc<dyn Fn(&str, u16) -> futures_util::future::BoxFuture<'static, io::Result<Vec<SocketAddr>>> + Send + Sync>;

pub(crate) trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Socket for T {}

type TlsFiles = [Option<String>; 3];

#[derive(Default)]
pub(crate) struct Dialer {
    resolver: Option<Resolver>,
    connectors: Mutex<HashMap<TlsFiles, (TlsConnector, Instant)>>,
}

impl Dialer {
    pub fn new(resolver: Option<Resolver>) -> Self {
        Self { resolver, ..Self::default() }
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
            #[cfg(unix)]
            if let Some(path) = address.socket_path() {
                return Ok(Box::new(tokio::net::UnixStream::connect(path).await?) as Box<dyn Socket>);
            }
            let stream = match &self.resolver {
                Some(resolve) => TcpStream::connect(&resolve(address.host(), address.port()).await?[..]).await?,
                None => TcpStream::connect((address.host(), address.port())).await?,
            };
            stream.set_nodelay(true)?;
            socket2::SockRef::from(&stream).set_tcp_keepalive(&socket2::TcpKeepalive::new().with_time(KEEPALIVE))?;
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
        let settings = shard.settings();
        let files = [&settings.ca_file, &settings.cert_file, &settings.key_file].map(Clone::clone);
        let mut connectors = self.connectors.lock();
        if connectors.get(&files).is_none_or(|(_, read_at)| read_at.elapsed() > CERTIFICATE_LIFE) {
            let connector =
                tls_connector(settings).map_err(|cause| Error::Config(format!("shard {}: {cause}", shard.name())))?;
            connectors.insert(files.clone(), (connector, Instant::now()));
        }
        Ok(Some(connectors[&files].0.clone()))
    }
}

fn tls_connector(settings: &Settings) -> Result<TlsConnector, String> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(match &settings.ca_file {
        Some(path) => certificates(path)?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    if roots.is_empty() {
        return Err(unusable(settings.ca_file.as_deref().unwrap_or("the system's certificates"), "none is valid"));
    }
    let config = rustls::ClientConfig::builder_with_provider(tls_provider()).with_safe_default_protocol_versions();
    let config = config.map_err(|error| error.to_string())?.with_root_certificates(roots);
    let config = match &settings.cert_file {
        Some(path) => {
            let (chain, key) = identity(path, settings.key_file.as_ref().unwrap_or(path))?;
            config.with_client_auth_cert(chain, key).map_err(|error| unusable(path, error))?
        }
        None => config.with_no_client_auth(),
    };
    Ok(Arc::new(config).into())
}

/// Naming the provider leaves the choice of a process-wide one to the application.
pub(crate) fn tls_provider() -> Arc<rustls::crypto::CryptoProvider> {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds in seconds")]
    Arc::new(rustls::crypto::ring::default_provider())
}

/// A chain of certificates and its private key, from PEM files.
pub(crate) fn identity(
    chain: &str,
    key: &str,
) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>), String> {
    Ok((certificates(chain)?, PrivateKeyDer::from_pem_file(key).map_err(|error| unusable(key, error))?))
}

fn certificates(path: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(none) if none.is_empty() => Err(unusable(path, "there is no PEM certificate")),
        found => found.map_err(|error| unusable(path, error)),
    }
}

fn unusable(source: &str, cause: impl std::fmt::Display) -> String {
    format!("cannot use {source} for TLS: {cause}")
}

pub(crate) fn password(shard: &Shard, credentials: &Credentials) -> Result<Option<String>> {
    let missing = |source: String| Error::Config(format!("shard {} takes a password from {source}", shard.name()));
    match &credentials.password {
        // Without logging in, commands would run as the default user.
        None => Ok(credentials.username.as_ref().map(|_| String::new())),
        Some(Password::Text(text)) => Ok(Some(text.expose().to_owned())),
        Some(Password::Env(name)) => std::env::var(name).map(Some).map_err(|_| {
            // A name with small letters may be the password itself, written in the wrong field.
            let name = if name.contains(|c: char| c.is_ascii_lowercase()) { "that the topology names" } else { name };
            missing(format!("the environment variable {name}, which is not set"))
        }),
        Some(Password::File(path)) => {
            let unread =
                |cause: String| missing(format!("the file in \"password_file\", which cannot be read: {cause}"));
            let bytes = std::fs::read(path).map_err(|error| unread(error.to_string()))?;
            let text = crate::text::decode(&bytes).map_err(|error| unread(error.to_string()))?;
            Ok(Some(text.trim_end_matches(['\r', '\n']).to_owned()))
        }
    }
}
