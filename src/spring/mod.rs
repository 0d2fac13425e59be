//! Turns the Java router's Spring configuration into the topology that sends every id to the same server.
//!
//! Nothing is fetched and no environment variable is read: the result depends on the given bytes alone.
//!
//! ```
//! use shardwise::spring::{Options, Source, import};
//!
//! let xml = br#"<beans xmlns:p="http://www.springframework.org/schema/p">
//!   <bean id="server" class="JedisConnectionFactory" p:hostName="127.0.0.1" p:port="${port}"/>
//!   <bean id="template" p:connectionFactory-ref="server"/>
//!   <bean p:writeRedisKeys="a" p:readRedisKeys="a">
//!     <property name="writeRedisTemplateKeyInstancePairs"><map><entry key="a" value-ref="template"/></map></property>
//!     <property name="readRedisTemplateKeyInstancePairs"><map><entry key="a" value-ref="template"/></map></property>
//!   </bean>
//! </beans>"#;
//! let properties = [Source { name: "redis.properties", bytes: b"port=7001" }];
//! let imported = import(Source { name: "redis.xml", bytes: xml }, &properties, &Options::default())?;
//! assert_eq!(imported.file.shards[0].primary, Some("127.0.0.1:7001".into()));
//! # Ok::<(), shardwise::spring::ImportError>(())
//! ```

mod bean;
mod container;
mod notes;
mod placeholders;
mod properties;
mod router;
mod server;
mod shards;
mod value;
mod xml;

use crate::topology::TopologyFile;
use std::fmt;

/// The largest XML or properties file, in bytes.
pub const MAX_SOURCE_BYTES: usize = 8 * 1024 * 1024;
/// The deepest nesting of elements, and the longest chain of placeholders, parents or aliases.
pub const MAX_DEPTH: usize = 32;
/// The most text, in bytes, that placeholders may expand to in one import.
pub const MAX_EXPANDED_BYTES: usize = 2 * MAX_SOURCE_BYTES;

/// A file as it was saved.
#[derive(Clone, Copy)]
pub struct Source<'file> {
    /// What messages call it.
    pub name: &'file str,
    /// Its contents.
    pub bytes: &'file [u8],
}

/// What the files may leave open.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// The active Spring profiles. With none, a bean that depends on the choice is refused.
    pub profiles: Vec<String>,
    /// The id of the router bean, where there are several.
    pub router: Option<String>,
}

/// The result of an import. It holds no password.
#[derive(Debug, Clone, PartialEq)]
pub struct Imported {
    /// A valid topology, with one shard for each write key and named after it.
    pub file: TopologyFile,
    /// What the operator has left to do, and what was not carried over.
    pub notes: Vec<String>,
}

/// Why a configuration was refused. It names beans and properties, and never quotes a setting's value.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ImportError {
    /// The [`Source::name`] of the file at fault.
    pub file: String,
    /// The line in it, from 1.
    pub line: Option<usize>,
    /// What is wrong.
    pub cause: String,
}

impl fmt::Display for ImportError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}, line {line}: {}", self.file, self.cause),
            None => write!(f, "{}: {}", self.file, self.cause),
        }
    }
}

impl std::error::Error for ImportError {}

/// Imports a Spring XML file. Later properties files override earlier ones.
pub fn import(xml: Source<'_>, properties: &[Source<'_>], options: &Options) -> Result<Imported, ImportError> {
    if let Some(source) = properties.iter().chain([&xml]).find(|source| source.bytes.len() > MAX_SOURCE_BYTES) {
        let cause = format!("the file is larger than the limit of {MAX_SOURCE_BYTES} bytes");
        return Err(Fault { line: None, cause }.in_file(*source));
    }
    let root = xml::parse(xml.bytes).map_err(|fault| fault.in_file(xml))?;
    let mut container = container::Container::new(&root, &options.profiles).map_err(|fault| fault.in_file(xml))?;
    let configurer = properties::Configurer::find(&container).map_err(|fault| fault.in_file(xml))?;
    configurer.check_order(properties).map_err(|fault| fault.in_file(xml))?;
    container.placeholders = placeholders::Placeholders::new(configurer.read(properties)?);

    let mut notes = notes::Notes::default();
    let file = router::pairs(&container, options.router.as_deref(), &mut notes)
        .and_then(|pairs| shards::topology(&pairs, &mut notes))
        .map_err(|fault| fault.in_file(xml))?;
    Ok(Imported { file, notes: notes.finish(&container) })
}

/// An [`ImportError`] whose file the caller knows.
struct Fault {
    line: Option<usize>,
    cause: String,
}

impl Fault {
    fn at(line: usize, cause: impl Into<String>) -> Self {
        Self { line: Some(line), cause: cause.into() }
    }

    fn in_file(self, source: Source<'_>) -> ImportError {
        ImportError { file: source.name.to_owned(), line: self.line, cause: self.cause }
    }
}

/// A name from the files, made short and safe for a terminal.
fn quoted(name: &str) -> String {
    match name.char_indices().nth(100) {
        Some((end, _)) => format!("{:?}…", &name[..end]),
        None => format!("{name:?}"),
    }
}
