//! The given files, and which of them a location in the XML stands for.
//!
//! A service's class path is not known, so a location is matched with the end of each file's path.

use super::xml::{self, Element};
use super::{ImportError, MAX_SOURCE_BYTES, Source, quoted};
use std::cell::RefCell;
use std::collections::HashSet;
use wildmatch::WildMatch;

/// No wildcard or placeholder is taken to mean a file of this name.
pub(super) const SYSTEM_FILE: &str = "system.properties";
/// Each file is held against each location, so their number is bounded.
const MAX_LOCATIONS: usize = 4096;

pub(super) struct File<'source> {
    pub source: Source<'source>,
    /// Its root element, if it is XML.
    pub root: Option<Element>,
    path: Location,
    /// How well the closest location in any XML matches its path.
    best_match: usize,
    /// Whether any location could stand for it, under any profile.
    pub is_named: bool,
}

impl File<'_> {
    pub fn beans(&self) -> Option<&Element> {
        self.root.as_ref().filter(|root| root.name == "beans")
    }
}

/// The first source is the XML that the service loads.
pub(super) fn read<'source>(sources: &[Source<'source>]) -> Result<Vec<File<'source>>, ImportError> {
    let mut files: Vec<File<'_>> = Vec::new();
    for &source in sources {
        if source.bytes.len() > MAX_SOURCE_BYTES {
            return Err(source.fault(format_args!("the file is larger than the limit of {MAX_SOURCE_BYTES} bytes")));
        }
        // A shell's wildcard easily gives a file again.
        if files.iter().any(|file| (file.source.name, file.source.bytes) == (source.name, source.bytes)) {
            continue;
        }
        let is_xml = files.is_empty() || source.name.to_ascii_lowercase().ends_with(".xml");
        let root = is_xml.then(|| xml::parse(source)).transpose()?;
        if root.as_ref().is_some_and(|root| root.name != "beans" && (root.name != "properties" || files.is_empty())) {
            return Err(source.fault("the root element is not <beans>, so this is not a Spring configuration"));
        }
        files.push(File { source, root, path: Location::new(source.name), best_match: 0, is_named: false });
    }
    let mut locations = HashSet::new();
    files.iter().filter_map(File::beans).for_each(|root| collect_locations(root, false, &mut locations));
    if locations.len() > MAX_LOCATIONS {
        return Err(sources[0].fault(format_args!("the XML names more files than the limit of {MAX_LOCATIONS}")));
    }
    for file in &mut files {
        let matches = locations.iter().map(|location| (location.matches(&file.path), location.has_wildcard));
        for (score, has_wildcard) in matches.filter(|&(score, _)| score > 0) {
            file.is_named = true;
            file.best_match = file.best_match.max(if has_wildcard { 0 } else { score });
        }
    }
    Ok(files)
}

fn collect_locations(element: &Element, is_in_location: bool, found: &mut HashSet<Location>) {
    let is_location = |name: &str| matches!(name, "location" | "locations");
    let is_in_location = is_in_location || element.attribute("name").is_some_and(is_location);
    let values = [element.attribute("value"), Some(&element.text)].into_iter().flatten().filter(|_| is_in_location);
    let shorthands = element.shorthands("p").filter(|(name, _)| is_location(name)).map(|(_, text)| text);
    let lists = values.chain(shorthands).chain(element.attribute("location"));
    found.extend(lists.flat_map(|list| list.split(',')).map(Location::new));
    found.extend(element.attribute("resource").map(|resource| Location::imported(element, resource)));
    element.children.iter().for_each(|child| collect_locations(child, is_in_location, found));
}

/// The folders and the name in a path. A placeholder that is left in it matches any text.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Location {
    parts: Vec<String>,
    is_outside_class_path: bool,
    /// Whether it stands for every file that matches, and not for one.
    pub has_wildcard: bool,
}

impl Location {
    pub fn new(text: &str) -> Self {
        let (mut pattern, mut open) = (String::new(), 0usize);
        for character in text.trim().replace("${", "{").chars() {
            match character {
                '{' => {
                    pattern.extend((open == 0).then_some('*'));
                    open += 1;
                }
                '}' => open = open.saturating_sub(1),
                _ if open == 0 => pattern.push(character),
                _ => {}
            }
        }
        let mut parts = Vec::new();
        for part in pattern.rsplit(':').next().unwrap_or_default().split(['/', '\\']) {
            match part {
                "" | "." => {}
                ".." => _ = parts.pop(),
                _ => parts.push(part.to_owned()),
            }
        }
        let has_wildcard = text.trim().trim_start_matches("classpath*:").contains(['*', '?']);
        Self { parts, is_outside_class_path: pattern.starts_with("file:"), has_wildcard }
    }

    /// With no `classpath:` or the like, an `<import>` starts from the folder of its own file.
    pub fn imported(import: &Element, resource: &str) -> Self {
        let is_absolute = resource.split("${").next().is_some_and(|start| start.contains(':'));
        if is_absolute { Self::new(resource) } else { Self::new(&format!("{}/../{resource}", import.origin.file)) }
    }

    /// 0 for another file. It grows with the number of last parts that are shared, and then with having no others.
    fn matches(&self, path: &Self) -> usize {
        if path.parts.last().is_some_and(|name| name == SYSTEM_FILE) && self.parts.last() != path.parts.last() {
            return 0;
        }
        let is_match = |(pattern, part): &(&String, &String)| WildMatch::new(pattern).matches(part);
        let shared = self.parts.iter().rev().zip(path.parts.iter().rev()).take_while(is_match).count();
        // A copy of one file may lie in any folder, but a wildcard must not take in files from elsewhere.
        let is_inside = match self.parts.iter().position(|part| part == "**") {
            Some(at) if shared > 0 => {
                let has_folder = self.parts[..at].last().is_none_or(|folder| path.parts.contains(folder));
                return if has_folder { usize::MAX } else { 0 };
            }
            _ => !self.has_wildcard || shared >= self.parts.len().min(2),
        };
        if shared > 0 && is_inside { 2 * shared + usize::from(shared == self.parts.len()) } else { 0 }
    }
}

/// The files as one choice of profiles reads them.
pub(super) struct Files<'xml> {
    pub all: &'xml [File<'xml>],
    /// For each file, the last location that led to it.
    reached: RefCell<Vec<Option<Location>>>,
}

impl<'xml> Files<'xml> {
    pub fn new(all: &'xml [File<'xml>]) -> Self {
        Self { all, reached: vec![None; all.len()].into() }
    }

    /// The files at a location, in Spring's order. There are none if the caller left them out.
    pub fn find(&self, location: &Location) -> Result<Vec<&'xml File<'xml>>, String> {
        let score = |index: &usize| location.matches(&self.all[*index].path);
        let is_candidate = |index: &usize| score(index) >= self.all[*index].best_match.max(1);
        let mut found: Vec<_> = (0..self.all.len()).filter(is_candidate).collect();
        if location.has_wildcard {
            found.sort_by_key(|&index| &self.all[index].path.parts);
        } else {
            let most = found.iter().map(score).max();
            found.retain(|index| Some(score(index)) == most);
            if let [first, second, ..] = found[..] {
                let [first, second] = [first, second].map(|index| quoted(self.all[index].source.name));
                return Err(format!("it could be {first} or {second}; give only the one that the service reads"));
            }
        }
        for &index in &found {
            let (file, earlier) = (&self.all[index], self.reached.borrow_mut()[index].replace(location.clone()));
            let is_another =
                |earlier: Location| earlier != *location && !earlier.has_wildcard && !location.has_wildcard;
            if file.beans().is_none() && earlier.is_some_and(is_another) {
                let name = quoted(file.source.name);
                return Err(format!(
                    "{name} could be this or an earlier file of that name; give both, in their folders"
                ));
            }
        }
        Ok(found.into_iter().map(|index| &self.all[index]).collect())
    }

    /// The files, other than the first, that no location has led to.
    pub fn unreached(&self) -> Vec<&'xml File<'xml>> {
        let reached = self.reached.borrow();
        self.all
            .iter()
            .zip(&*reached)
            .skip(1)
            .filter(|(_, location)| location.is_none())
            .map(|(file, _)| file)
            .collect()
    }
}
