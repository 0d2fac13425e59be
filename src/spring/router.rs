//! Finds the router bean, and pairs its write servers with its read servers.

use super::bean::{Bean, label, lineage, property_names};
use super::container::Container;
use super::notes::Notes;
use super::server::Server;
use super::value::Value;
use super::xml::Element;
use super::{ImportError, Source, quoted};
use crate::placement::MAX_SHARDS;
use std::collections::HashSet;

/// The properties that give one side's order and its templates.
struct Side {
    list: &'static str,
    map: &'static str,
}

const WRITE: Side = Side { list: "writeRedisKeys", map: "writeRedisTemplateKeyInstancePairs" };
const READ: Side = Side { list: "readRedisKeys", map: "readRedisTemplateKeyInstancePairs" };

/// What the Java router has at one position of its lists.
pub(super) struct Pair {
    pub write_key: String,
    pub write: Server,
    pub read: Server,
}

/// A fault that has no line is laid at `first_file`.
pub(super) fn pairs(
    container: &Container<'_>,
    first_file: Source<'_>,
    chosen: Option<&str>,
    notes: &mut Notes,
) -> Result<Vec<Pair>, ImportError> {
    let element = match chosen {
        Some(name) => container.find(name).map_err(|cause| first_file.fault(cause))?,
        None => find_router(container)?.ok_or_else(|| {
            first_file.fault(format_args!("no bean has the property {} or {}", WRITE.list, READ.list))
        })?,
    };
    let mut router = Bean::new(container, element)?;
    let (writes, reads) = (WRITE.templates(container, &mut router)?, READ.templates(container, &mut router)?);
    if writes.len() != reads.len() {
        let lengths = format!("{} has {} keys and {} has {}", WRITE.list, writes.len(), READ.list, reads.len());
        return Err(router.fault(format_args!(
            "{lengths}, which sends reads to the wrong pair; list one read node for each master, or the master itself"
        )));
    }
    notes.leave_rest(&router);
    let pair = |((write_key, write), (_, read))| {
        let (write, read) = (Server::new(container, &write, notes)?, Server::new(container, &read, notes)?);
        Ok(Pair { write_key, write, read })
    };
    writes.into_iter().zip(reads).map(pair).collect()
}

impl Side {
    fn templates<'xml>(
        &self,
        container: &Container<'xml>,
        router: &mut Bean<'xml>,
    ) -> Result<Vec<(String, Value<'xml>)>, ImportError> {
        let (list, map) = (router.require(self.list)?, router.require(self.map)?);
        let (keys, entries) = (list.texts(container)?, map.entries(container)?);
        if !(1..=MAX_SHARDS).contains(&keys.len()) {
            return Err(list.fault(format_args!("it has {} keys, and needs 1 to {MAX_SHARDS}", keys.len())));
        }
        let mut seen = HashSet::new();
        if let Some(key) = keys.iter().find(|&key| !seen.insert(key)) {
            return Err(list.fault(format_args!("the key {} is listed twice", quoted(key))));
        }
        for position in 0..keys.len().max(entries.len()) {
            let (listed, mapped) = (keys.get(position), entries.get(position).map(|(key, _)| key));
            if listed != mapped {
                let [listed, mapped] = [listed, mapped].map(|key| key.map_or("missing".to_owned(), |key| quoted(key)));
                return Err(list.fault(format_args!(
                    "key {} is {listed} here but {mapped} in {}; both need the same keys in the same order",
                    position + 1,
                    self.map
                )));
            }
        }
        Ok(entries)
    }
}

/// The one bean, inner or not, that sets or inherits any of the router's properties.
fn find_router<'xml>(container: &Container<'xml>) -> Result<Option<&'xml Element>, ImportError> {
    let mut beans = Vec::new();
    container.definitions.iter().for_each(|definition| collect_beans(definition, &mut beans));
    let is_routers = |name: String| [WRITE.list, WRITE.map, READ.list, READ.map].contains(&name.as_str());
    let setters = beans.iter().filter(|bean| property_names(bean).any(is_routers));
    let setters: HashSet<*const Element> = setters.map(|&bean| std::ptr::from_ref(bean)).collect();
    // The parents of an unrelated bean may well be in another file.
    let mut routers = beans.into_iter().filter(|&bean| {
        let lineage = lineage(container, bean).unwrap_or_else(|_| vec![bean]);
        bean.attribute("abstract") != Some("true")
            && lineage.into_iter().any(|definition| setters.contains(&std::ptr::from_ref(definition)))
    });
    let Some(first) = routers.next() else { return Ok(None) };
    // A file that is imported twice gives the same router twice.
    match routers.find(|&other| !std::ptr::eq(other, first)) {
        None => Ok(Some(first)),
        Some(second) => {
            let both = format!("{} and {}", label(first), label(second));
            Err(second.origin.fault(format_args!("{both} are both routers; choose one with --bean")))
        }
    }
}

fn collect_beans<'xml>(element: &'xml Element, beans: &mut Vec<&'xml Element>) {
    if element.name == "bean" {
        beans.push(element);
    }
    element.children.iter().for_each(|child| collect_beans(child, beans));
}
