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
mod configurers;
mod container;
mod files;
mod notes;
mod placeholders;
mod profiles;
mod properties;
mod router;
mod server;
mod shards;
mod value;
mod xml;

use crate::topology::TopologyFile;
use files::{File, Files};
use std::fmt;
use std::rc::Rc;

/// The largest XML or properties file, in bytes.
pub const MAX_SOURCE_BYTES: usize = 8 * 1024 * 1024;
/// The deepest nesting of elements, and the longest chain of placeholders, parents, aliases or imports.
pub const MAX_DEPTH: usize = 32;
/// The most text, in bytes, that placeholders may expand to in one import.
pub const MAX_EXPANDED_BYTES: usize = 2 * MAX_SOURCE_BYTES;

/// The most profiles that are tried when none is chosen.
const MAX_TRIED_PROFILES: usize = 32;

/// A file as it was saved.
#[derive(Clone, Copy)]
pub struct Source<'file> {
    /// Its path, whose end is matched with the locations in the XML.
    pub name: &'file str,
    /// Its contents.
    pub bytes: &'file [u8],
}

/// What the files may leave open.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// The active Spring profiles. With none, a topology that depends on the choice is refused.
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

/// Imports the Spring XML file that a service loads. `others` holds the XML that it imports, and its properties files.
///
/// The XML decides which files are read, and in which order. A properties file that it does not name holds system
/// properties, and among those a later file overrides an earlier one.
pub fn import(xml: Source<'_>, others: &[Source<'_>], options: &Options) -> Result<Imported, ImportError> {
    let files = files::read(&[&[xml], others].concat())?;
    let named = profiles::named(&files);
    let under = |profiles: &[&str]| import_under(&files, profiles, options.router.as_deref());
    let chosen: Vec<_> = options.profiles.iter().map(|profile| profile.trim()).collect();
    let mut imported = under(&chosen);
    if chosen.is_empty() && !named.is_empty() {
        // The service may run under any profiles, so each alone and all together must give the same.
        let all: Vec<_> = named.into_iter().collect();
        let topology = |result: Result<Imported, ImportError>| result.map(|imported| imported.file);
        let is_same = |profiles: &[&str]| topology(under(profiles)) == topology(imported.clone());
        if all.len() > MAX_TRIED_PROFILES || !all.chunks(1).chain([&all[..]]).all(is_same) {
            let list = all.iter().take(MAX_TRIED_PROFILES).map(|name| quoted(name)).collect::<Vec<_>>().join(", ");
            let fix = "name the active ones with --profile, or give --profile default if none is";
            return Err(xml.fault(format_args!("the result depends on the profiles {list}; {fix}")));
        }
    } else if let Ok(imported) = &mut imported {
        let unknown = chosen.iter().filter(|&&profile| profile != profiles::DEFAULT && !named.contains(profile));
        imported.notes.extend(unknown.map(|profile| format!("no <beans> has the profile {}", quoted(profile))));
    }
    imported
}

fn import_under(all: &[File<'_>], profiles: &[&str], router: Option<&str>) -> Result<Imported, ImportError> {
    let (files, mut notes) = (Files::new(all), notes::Notes::default());
    let environment = configurers::environment(&files, profiles)?;
    let mut container = container::Loader::load(&files, profiles, &environment, &mut notes)?;
    let configurers = configurers::find(&container, &files, environment, &mut notes)?;
    container.placeholders = placeholders::Placeholders::new(configurers);
    let pairs = router::pairs(&container, all[0].source, router, &mut notes)?;
    let file = shards::topology(&pairs, &mut notes)?;
    container.placeholders.note_defaults(&mut notes);
    Ok(Imported { file, notes: notes.finish() })
}

impl Source<'_> {
    fn fault(self, cause: impl fmt::Display) -> ImportError {
        ImportError { file: self.name.to_owned(), line: None, cause: cause.to_string() }
    }
}

/// Where something is written.
#[derive(Clone, Default)]
struct Origin {
    file: Rc<str>,
    line: usize,
}

impl Origin {
    fn fault(&self, cause: impl fmt::Display) -> ImportError {
        ImportError { file: self.file.to_string(), line: Some(self.line), cause: cause.to_string() }
    }
}

/// A name from the files, made short and safe for a terminal.
fn quoted(name: &str) -> String {
    match name.char_indices().nth(100) {
        Some((end, _)) => format!("{:?}…", &name[..end]),
        None => format!("{name:?}"),
    }
}
