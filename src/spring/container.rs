//! The definitions that Spring would load, found by id, name or alias.

use super::files::{Files, Location};
use super::notes::Notes;
use super::placeholders::{Configurer, Placeholders};
use super::xml::Element;
use super::{ImportError, MAX_DEPTH, profiles, quoted};
use std::collections::{HashMap, HashSet};

/// A file counts each time that it is imported, so imports that multiply meet this limit.
const MAX_DEFINITIONS: usize = 500_000;

#[derive(Default)]
pub(super) struct Container<'xml> {
    /// In Spring's order, where a bean that overrides another takes its place.
    pub definitions: Vec<&'xml Element>,
    pub placeholders: Placeholders,
    positions: HashMap<&'xml str, usize>,
    aliases: HashMap<&'xml str, &'xml str>,
}

impl<'xml> Container<'xml> {
    /// The definition that a reference leads to, or why there is none.
    pub fn find(&self, reference: &str) -> Result<&'xml Element, String> {
        let expand = |name: &str| self.placeholders.expand(name).map_err(|error| error.to_string());
        let mut name = expand(reference)?;
        for _ in 0..=MAX_DEPTH {
            // An alias hides a bean of the same name.
            match (self.aliases.get(name.trim()), self.positions.get(name.trim())) {
                (Some(target), _) if *target != name.trim() => name = expand(target)?,
                (_, Some(&position)) => return Ok(self.definitions[position]),
                (Some(_), None) => break,
                (None, None) => return Err(format!("no bean is named {}", quoted(&name))),
            }
        }
        Err(format!("the alias {} is circular, or more than {MAX_DEPTH} steps from its bean", quoted(&name)))
    }

    fn define(&mut self, element: &'xml Element) {
        let mut names = names_of(element);
        let Some(name) = names.next() else { return self.definitions.push(element) };
        self.aliases.extend(names.map(|alias| (alias, name)));
        match *self.positions.entry(name).or_insert(self.definitions.len()) {
            position if position < self.definitions.len() => self.definitions[position] = element,
            _ => self.definitions.push(element),
        }
    }
}

/// Reads the first file, and each `<import>` where it stands.
pub(super) struct Loader<'run, 'xml> {
    files: &'run Files<'xml>,
    profiles: &'run [&'run str],
    environment: &'run Configurer,
    notes: &'run mut Notes,
    container: Container<'xml>,
    elements_read: usize,
}

impl<'run, 'xml> Loader<'run, 'xml> {
    pub fn load(
        files: &'run Files<'xml>,
        profiles: &'run [&'run str],
        environment: &'run Configurer,
        notes: &'run mut Notes,
    ) -> Result<Container<'xml>, ImportError> {
        let mut loader =
            Self { files, profiles, environment, notes, container: Container::default(), elements_read: 0 };
        loader.read_scope(files.all[0].beans().expect("the first file was checked"), 0)?;
        Ok(loader.container)
    }

    fn read_scope(&mut self, scope: &'xml Element, depth: usize) -> Result<(), ImportError> {
        if !profiles::is_active(scope, self.profiles)? {
            return Ok(());
        }
        let mut names = HashSet::new();
        for element in scope.contents() {
            self.elements_read += 1;
            if self.elements_read > MAX_DEFINITIONS {
                return Err(element.origin.fault(format!("there are more beans than the limit of {MAX_DEFINITIONS}")));
            }
            match element.name.as_str() {
                "beans" => self.read_scope(element, depth)?,
                "import" => self.import(element, depth + 1)?,
                "alias" => self.container.aliases.extend(element.attribute("alias").zip(element.attribute("name"))),
                kind => {
                    let own: HashSet<_> = names_of(element).filter(|_| kind == "bean").collect();
                    if let Some(name) = own.intersection(&names).min() {
                        let cause = format!("bean {} is defined twice in one <beans>; remove one", quoted(name));
                        return Err(element.origin.fault(cause));
                    }
                    names.extend(own);
                    self.container.define(element);
                }
            }
        }
        Ok(())
    }

    fn import(&mut self, import: &'xml Element, depth: usize) -> Result<(), ImportError> {
        let written = import.attribute("resource").unwrap_or_default();
        let fault = |cause: &str| import.origin.fault(format_args!("<import> of {}: {cause}", quoted(written)));
        if depth > MAX_DEPTH {
            return Err(fault(&format!("imports are circular, or deeper than the limit of {MAX_DEPTH}")));
        }
        let location = Location::imported(import, &self.environment.expand_location(written, self.notes));
        let found = self.files.find(&location).map_err(|cause| fault(&cause))?;
        if found.is_empty() {
            return Err(fault("it could override any bean, so give that file too, even if it is only <beans/>"));
        }
        self.notes.record_wildcard(written, &location, &found);
        found
            .into_iter()
            .try_for_each(|file| self.read_scope(file.beans().ok_or_else(|| fault("it has no <beans>"))?, depth))
    }
}

/// A bean's own name, and then its aliases.
pub(super) fn names_of(element: &Element) -> impl Iterator<Item = &str> {
    element.attribute("id").into_iter().chain(words(element.attribute("name").unwrap_or_default()))
}

pub(super) fn words(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', ';', ' ']).filter(|word| !word.is_empty())
}
