//! Import of the Java router's Spring configuration.
#![cfg(feature = "spring")]

mod beans;
#[cfg(feature = "cli")]
mod cli;
mod container;
mod files;
mod properties;
mod refusals;

use shardwise::spring::{ImportError, Imported, Options, Source};
use shardwise::topology::TopologyFile;

const XML: &str = include_str!("fixtures/shop.xml");
const PROPERTIES: &str = include_str!("fixtures/shop.properties");

fn expected() -> TopologyFile {
    TopologyFile::parse(include_str!("fixtures/shop.json")).unwrap()
}

/// Imports with the shop's properties, then `overrides`. Every password in these tests holds `SECRET`.
fn import_with(xml: impl AsRef<[u8]>, overrides: impl AsRef<[u8]>, options: &Options) -> Result<Imported, ImportError> {
    let properties = [
        Source { name: "shop.properties", bytes: PROPERTIES.as_bytes() },
        Source { name: "overrides.properties", bytes: overrides.as_ref() },
    ];
    let result = shardwise::spring::import(Source { name: "shop.xml", bytes: xml.as_ref() }, &properties, options);
    let shown = result.as_ref().map(|imported| (imported.file.to_json(), &imported.notes));
    assert!(!format!("{shown:?}").to_uppercase().contains("SECRET"), "{shown:?}");
    result
}

fn import(xml: impl AsRef<[u8]>, overrides: impl AsRef<[u8]>) -> Result<Imported, ImportError> {
    import_with(xml, overrides, &Options::default())
}

#[track_caller]
fn edited(old: &str, new: &str) -> String {
    assert!(XML.contains(old), "{old}");
    XML.replacen(old, new, 1)
}

fn with_beans(xml: &str, beans: &str) -> String {
    xml.replace("</beans>", &format!("{beans}</beans>"))
}

#[track_caller]
fn assert_refused(result: Result<Imported, ImportError>, words: &[&str]) {
    let message = result.unwrap_err().to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message}");
}
