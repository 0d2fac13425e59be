//! The definitions in a file, found by id, name or alias.

use super::placeholders::Placeholders;
use super::xml::Element;
use super::{Fault, MAX_DEPTH, quoted};
use std::collections::HashMap;

pub(super) struct Container<'xml> {
    /// Every element directly inside a `<beans>` that may be active.
    pub definitions: Vec<&'xml Element>,
    pub placeholders: Placeholders,
    /// Whether a collection extends its parent bean's unless it says otherwise.
    pub merges_by_default: bool,
    names: HashMap<&'xml str, Named<'xml>>,
    /// The definitions inside a profile, if none was chosen.
    conditional: Vec<&'xml Element>,
}

struct Named<'xml> {
    element: &'xml Element,
    /// The `<beans>` that holds it.
    scope: &'xml Element,
    /// The line of another definition that may be the one meant.
    rival: Option<usize>,
}

impl<'xml> Container<'xml> {
    pub fn new(root: &'xml Element, profiles: &[String]) -> Result<Self, Fault> {
        let mut container = Self {
            definitions: Vec::new(),
            placeholders: Placeholders::default(),
            merges_by_default: root.attribute("default-merge") == Some("true"),
            names: HashMap::new(),
            conditional: Vec::new(),
        };
        container.add_scope(root, profiles)?;
        Ok(container)
    }

    fn add_scope(&mut self, scope: &'xml Element, profiles: &[String]) -> Result<(), Fault> {
        if !may_be_active(scope, profiles)? {
            return Ok(());
        }
        for element in scope.contents() {
            if element.name == "beans" {
                let before = self.definitions.len();
                self.add_scope(element, profiles)?;
                if profiles.is_empty() && element.attribute("profile").is_some() {
                    self.conditional.extend(&self.definitions[before..]);
                }
                continue;
            }
            self.definitions.push(element);
            for name in names_of(element) {
                let earlier = self.names.get(name).filter(|earlier| !std::ptr::eq(earlier.element, element));
                let rival = earlier.filter(|earlier| profiles.is_empty() || std::ptr::eq(earlier.scope, scope));
                self.names.insert(name, Named { element, scope, rival: rival.map(|rival| rival.element.line) });
            }
        }
        Ok(())
    }

    pub fn depends_on_profile(&self, definition: &Element) -> bool {
        self.conditional.iter().any(|&conditional| std::ptr::eq(conditional, definition))
    }

    /// The definition that a reference leads to, or why there is none.
    pub fn find(&self, reference: &str) -> Result<&'xml Element, String> {
        let mut name = self.placeholders.expand(reference).map_err(|error| error.to_string())?;
        for _ in 0..=MAX_DEPTH {
            match self.names.get(name.trim()) {
                None => return Err(self.missing(&name)),
                Some(&Named { element, rival: Some(rival), .. }) => {
                    let (name, line) = (quoted(&name), element.line);
                    return Err(format!(
                        "bean {name} is defined on lines {rival} and {line}; remove one, or choose with --profile"
                    ));
                }
                Some(Named { element, .. }) if element.name == "alias" => {
                    let target = element.attribute("name").unwrap_or_default();
                    name = self.placeholders.expand(target).map_err(|error| error.to_string())?;
                }
                Some(named) => return Ok(named.element),
            }
        }
        Err(format!("the alias {} is circular, or more than {MAX_DEPTH} steps from its bean", quoted(&name)))
    }

    /// The `<import>` elements, whose files are not read.
    pub fn imports(&self) -> impl Iterator<Item = &'xml Element> {
        self.definitions.iter().copied().filter(|element| element.name == "import")
    }

    /// Advice for when something is not in this file.
    pub fn import_hint(&self) -> &'static str {
        self.imports().next().map_or("", |_| "; <import> is not followed, so copy the beans into one file")
    }

    fn missing(&self, name: &str) -> String {
        format!("no bean is named {}{}", quoted(name), self.import_hint())
    }
}

pub(super) fn names_of(element: &Element) -> impl Iterator<Item = &str> {
    let (id, others) = match element.name.as_str() {
        "alias" => (element.attribute("alias"), None),
        _ => (element.attribute("id"), element.attribute("name")),
    };
    id.into_iter().chain(words(others.unwrap_or_default()))
}

fn words(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', ';', ' ']).filter(|word| !word.is_empty())
}

/// With no profile chosen, any may be the active one.
fn may_be_active(scope: &Element, profiles: &[String]) -> Result<bool, Fault> {
    let Some(wanted) = scope.attribute("profile").filter(|wanted| !wanted.is_empty() && !profiles.is_empty()) else {
        return Ok(true);
    };
    if wanted.contains(['&', '|', '(']) {
        return Err(Fault::at(scope.line, "a profile expression is not evaluated; list the profiles with commas"));
    }
    let is_active = |name: &str| profiles.iter().any(|profile| profile == name);
    Ok(words(wanted).any(|word| word.strip_prefix('!').map_or(is_active(word), |name| !is_active(name))))
}
