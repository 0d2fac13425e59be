//! A bean merged with its parents.

use super::container::{Container, names_of};
use super::value::{Form, Value, camel_case};
use super::xml::Element;
use super::{ImportError, MAX_DEPTH, Origin, quoted};
use std::collections::BTreeMap;
use std::fmt::Display;

/// The most properties and constructor arguments of a bean that the router leads to.
const MAX_SETTINGS: usize = 256;

pub(super) struct Bean<'xml> {
    /// What messages call it.
    pub label: String,
    pub origin: Origin,
    /// The class without its package.
    pub class: &'xml str,
    /// Whether Java code makes it, from settings that the file may not show.
    pub is_from_factory: bool,
    /// The properties not yet taken.
    pub properties: BTreeMap<String, Value<'xml>>,
    pub arguments: Vec<Argument<'xml>>,
    pub autowires: bool,
}

/// An argument of a bean's constructor.
pub(super) struct Argument<'xml> {
    /// Its name, or else its position.
    pub key: String,
    /// The Java type that it is declared to have.
    pub class: Option<&'xml str>,
    pub value: Value<'xml>,
}

impl<'xml> Bean<'xml> {
    pub fn new(container: &Container<'xml>, element: &'xml Element) -> Result<Self, ImportError> {
        let mut bean = Self::empty(element, label(element), "");
        let mut count = 0;
        for definition in lineage(container, element)?.into_iter().rev() {
            count += definition.children.len() + definition.attributes.len();
            if count > MAX_SETTINGS {
                return Err(bean.fault(format_args!("it has more settings than the limit of {MAX_SETTINGS}")));
            }
            bean.apply(definition);
        }
        Ok(bean)
    }

    /// The bean that an element such as `<context:property-placeholder>` stands for.
    pub fn from_attributes(element: &'xml Element, class: &'xml str) -> Self {
        let mut bean = Self::empty(element, format!("<{}>", element.name), class);
        for attribute in &element.attributes {
            let (name, form) = Form::shorthand(&attribute.name.local_name, &attribute.value);
            let place = format!("{} of {}", quoted(&attribute.name.local_name), bean.label);
            bean.properties.insert(name, Value::new(form, &element.origin, place, None));
        }
        bean
    }

    fn empty(element: &Element, label: String, class: &'xml str) -> Self {
        let (origin, autowires, (properties, arguments)) =
            (element.origin.clone(), element.autowires, Default::default());
        Self { label, origin, class, is_from_factory: false, properties, arguments, autowires }
    }

    fn apply(&mut self, definition: &'xml Element) {
        self.class =
            definition.attribute("class").and_then(|class| class.trim().rsplit('.').next()).unwrap_or(self.class);
        self.is_from_factory |= definition.attribute("factory-method").is_some();
        for (name, form, origin) in properties_of(definition) {
            let place = format!("property {} of {}", quoted(&name), self.label);
            let inherited = self.properties.remove(&name);
            self.properties.insert(name, Value::new(form, origin, place, inherited));
        }
        let written = definition.children_named("constructor-arg").map(|argument| {
            let key = argument.attribute("name").or(argument.attribute("index"));
            (
                key.map(str::to_owned),
                argument.attribute("type"),
                Form::inside(argument, "value", "ref"),
                &argument.origin,
            )
        });
        let short = definition.shorthands("c").map(|(name, text)| {
            let (key, form) = Form::shorthand(name.trim_start_matches('_'), text);
            (Some(key), None, form, &definition.origin)
        });
        for (key, class, form, origin) in written.chain(short) {
            let key = key.unwrap_or_else(|| self.arguments.len().to_string());
            let place = format!("constructor argument {} of {}", quoted(&key), self.label);
            self.arguments.push(Argument { key, class, value: Value::new(form, origin, place, None) });
        }
    }

    /// Removes a property, so that those left at the end are the ones not carried over.
    pub fn take(&mut self, name: &str) -> Option<Value<'xml>> {
        self.properties.remove(name).filter(|value| !value.is_null())
    }

    pub fn require(&mut self, name: &str) -> Result<Value<'xml>, ImportError> {
        self.take(name).ok_or_else(|| self.fault(format_args!("the property \"{name}\" is missing")))
    }

    pub fn fault(&self, cause: impl Display) -> ImportError {
        self.origin.fault(format_args!("{}: {cause}", self.label))
    }
}

pub(super) fn label(element: &Element) -> String {
    names_of(element)
        .next()
        .map_or_else(|| format!("the bean on line {}", element.origin.line), |name| format!("bean {}", quoted(name)))
}

/// A definition, then its parent, and so on.
pub(super) fn lineage<'xml>(
    container: &Container<'xml>,
    element: &'xml Element,
) -> Result<Vec<&'xml Element>, ImportError> {
    let (mut lineage, mut child) = (vec![element], element);
    while let Some(name) = child.attribute("parent") {
        let fault = |cause: &str| child.origin.fault(format_args!("the parent of {}: {cause}", label(child)));
        let parent = container.find(name).map_err(|cause| fault(&cause))?;
        if lineage.iter().any(|&descendant| std::ptr::eq(descendant, parent)) {
            return Err(fault(&format!("{} is its own ancestor, a circular reference", label(parent))));
        }
        if lineage.len() > MAX_DEPTH {
            return Err(fault(&format!("the chain of parents is longer than the limit of {MAX_DEPTH}")));
        }
        lineage.push(parent);
        child = parent;
    }
    Ok(lineage)
}

/// The names of the properties that a definition sets itself.
pub(super) fn property_names(definition: &Element) -> impl Iterator<Item = String> {
    properties_of(definition).map(|(name, ..)| name)
}

fn properties_of(definition: &Element) -> impl Iterator<Item = (String, Form<'_>, &Origin)> {
    let written = definition.children_named("property").map(|property| {
        let name = camel_case(property.attribute("name").unwrap_or_default());
        (name, Form::inside(property, "value", "ref"), &property.origin)
    });
    written.chain(definition.shorthands("p").map(|(name, text)| {
        let (name, form) = Form::shorthand(name, text);
        (name, form, &definition.origin)
    }))
}
