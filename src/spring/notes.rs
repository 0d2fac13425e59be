//! What an import tells the operator beside the topology.

use super::bean::Bean;
use super::files::{File, Location};
use super::quoted;
use std::collections::{BTreeMap, BTreeSet};

/// The most beans that one note names.
const NAMED: usize = 4;

#[derive(Default)]
pub(super) struct Notes {
    pub has_jdk_keys: bool,
    list: Vec<String>,
    /// For each thing not carried over, the beans that have it.
    left: BTreeMap<String, BTreeSet<String>>,
}

impl Notes {
    pub fn add(&mut self, note: String) {
        if !self.list.contains(&note) {
            self.list.push(note);
        }
    }

    /// Only the service knows every file that a wildcard matches.
    pub fn record_wildcard(&mut self, written: &str, location: &Location, found: &[&File<'_>]) {
        if location.has_wildcard {
            let names: Vec<_> = found.iter().map(|file| quoted(file.source.name)).collect();
            self.add(format!("{} was taken to match only {}, in that order", quoted(written), names.join(", ")));
        }
    }

    pub fn leave(&mut self, what: &str, bean: &str) {
        self.left.entry(what.to_owned()).or_default().insert(bean.to_owned());
    }

    /// Records the properties that nothing took, by name alone: a value could be a secret.
    pub fn leave_rest(&mut self, bean: &Bean<'_>) {
        bean.properties.keys().for_each(|name| self.leave(&format!("property {}", quoted(name)), &bean.label));
    }

    pub fn finish(mut self) -> Vec<String> {
        for (what, beans) in &self.left {
            let mut owners = beans.iter().take(NAMED).cloned().collect::<Vec<_>>().join(", ");
            if beans.len() > NAMED {
                owners += &format!(" and {} more", beans.len() - NAMED);
            }
            self.list.push(format!("not carried over: {what} ({owners})"));
        }
        if self.has_jdk_keys {
            let note = "the templates write JDK-serialized keys; reach them with `shardwise exec --jdk-keys`";
            self.list.push(note.to_owned());
        }
        self.list
    }
}
