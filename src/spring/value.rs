//! The many ways to write the value of a property, and what each comes to.

use super::bean::{Bean, label};
use super::container::Container;
use super::xml::Element;
use super::{Fault, quoted};
use std::fmt::Display;

/// A property's name is copied for every bean that inherits it, so it is cut here. No name that matters is as long.
const MAX_NAME_BYTES: usize = 128;

pub(super) struct Value<'xml> {
    form: Form<'xml>,
    line: usize,
    /// What messages call it.
    place: String,
    /// The parent bean's value, which a collection may extend.
    inherited: Option<Box<Value<'xml>>>,
}

#[derive(Clone, Copy)]
pub(super) enum Form<'xml> {
    Text(&'xml str),
    Reference(&'xml str),
    Inner(&'xml Element),
    Null,
    Missing,
}

/// Spring takes `host-name` and `HostName` for `hostName`.
pub(super) fn camel_case(name: &str) -> String {
    let mut camel = String::new();
    for word in name[..name.floor_char_boundary(MAX_NAME_BYTES)].trim().split('-') {
        let mut letters = word.chars();
        let recase = if camel.is_empty() { char::to_ascii_lowercase } else { char::to_ascii_uppercase };
        camel.extend(letters.next().as_ref().map(recase).into_iter().chain(letters));
    }
    camel
}

impl<'xml> Form<'xml> {
    fn of(element: &'xml Element) -> Self {
        let target = ["bean", "local", "parent"].into_iter().find_map(|name| element.attribute(name));
        match element.name.as_str() {
            "value" => Self::Text(&element.text),
            "ref" => target.map_or(Self::Missing, Self::Reference),
            "idref" => target.map_or(Self::Missing, Self::Text),
            "null" => Self::Null,
            _ => Self::Inner(element),
        }
    }

    /// The value that an element gives in one of two attributes, or as its child.
    pub fn inside(holder: &'xml Element, text: &str, reference: &str) -> Self {
        let attributes = [holder.attribute(text).map(Self::Text), holder.attribute(reference).map(Self::Reference)];
        let children = holder.contents().filter(|child| child.name != "key").map(Self::of);
        let mut forms = attributes.into_iter().flatten().chain(children);
        forms.next().filter(|_| forms.next().is_none()).unwrap_or(Self::Missing)
    }

    pub fn shorthand(name: &str, text: &'xml str) -> (String, Self) {
        match name.strip_suffix("-ref") {
            Some(name) => (camel_case(name), Self::Reference(text)),
            None => (camel_case(name), Self::Text(text)),
        }
    }
}

impl<'xml> Value<'xml> {
    pub fn new(form: Form<'xml>, line: usize, place: String, inherited: Option<Self>) -> Self {
        Self { form, line, place, inherited: inherited.map(Box::new) }
    }

    pub fn from_attribute(element: &'xml Element, name: &str, owner: &str) -> Option<Self> {
        let (_, form) = Form::shorthand(name, element.attribute(name)?);
        Some(Self::new(form, element.line, format!("{name} of {owner}"), None))
    }

    pub fn fault(&self, cause: impl Display) -> Fault {
        Fault::at(self.line, format!("{}: {cause}", self.place))
    }

    pub fn is_text(&self) -> bool {
        matches!(self.form, Form::Text(_))
    }

    pub fn is_null(&self) -> bool {
        matches!(self.form, Form::Null)
    }

    fn expected(&self, kind: &str) -> Fault {
        match self.form {
            Form::Missing => self.fault("it needs exactly one value, reference or inner element"),
            _ => self.fault(format_args!("it is not {kind}")),
        }
    }

    /// The text with its placeholders expanded and its ends trimmed.
    pub fn text(&self, container: &Container<'xml>) -> Result<String, Fault> {
        let Form::Text(text) = self.form else { return Err(self.expected("text")) };
        let text = container.placeholders.expand(text).map_err(|error| self.fault(error))?;
        if text.contains("#{") {
            return Err(self.fault("a #{…} expression is not evaluated; write its value or a ${…} placeholder"));
        }
        if text.contains(char::REPLACEMENT_CHARACTER) {
            return Err(self.fault("its bytes are not in the declared encoding; declare the one that the file has"));
        }
        Ok(text.trim().to_owned())
    }

    /// A password, as text or as the argument of a `RedisPassword`. It is only for comparing with others.
    pub fn secret(&self, container: &Container<'xml>) -> Result<String, Fault> {
        let wrapped = if self.is_text() { None } else { self.bean(container)?.arguments.pop() };
        let Form::Text(text) = wrapped.map_or(self.form, |(_, argument)| argument.form) else {
            return Err(self.expected("text"));
        };
        container.placeholders.expand_secret(text).map_err(|error| self.fault(error))
    }

    pub fn number<T: std::str::FromStr>(&self, container: &Container<'xml>, kind: &str) -> Result<T, Fault> {
        self.text(container)?.parse().map_err(|_| self.expected(kind))
    }

    pub fn flag(&self, container: &Container<'xml>) -> Result<bool, Fault> {
        match self.text(container)?.to_ascii_lowercase().as_str() {
            "true" | "on" | "yes" | "1" => Ok(true),
            "false" | "off" | "no" | "0" => Ok(false),
            _ => Err(self.expected("true or false")),
        }
    }

    /// The inner element, or the definition that a reference leads to.
    pub fn element(&self, container: &Container<'xml>) -> Result<&'xml Element, Fault> {
        match self.form {
            Form::Reference(name) => container.find(name).map_err(|cause| self.fault(cause)),
            Form::Inner(element) => Ok(element),
            _ => Err(self.expected("a reference or an inner element")),
        }
    }

    pub fn bean(&self, container: &Container<'xml>) -> Result<Bean<'xml>, Fault> {
        match self.element(container)? {
            element if element.name != "bean" => Err(self.expected("a bean")),
            element if element.attribute("abstract") == Some("true") => {
                Err(self.fault(format_args!("{} is abstract", label(element))))
            }
            element => Bean::new(container, element),
        }
    }

    /// The texts in a list, or in one text with commas.
    pub fn texts(&self, container: &Container<'xml>) -> Result<Vec<String>, Fault> {
        if self.is_text() {
            return Ok(self.text(container)?.split(',').map(|text| text.trim().to_owned()).collect());
        }
        let items = self.members(container, &["list", "set", "array"])?;
        items.into_iter().map(|item| self.part(Form::of(item), item.line, "an item").text(container)).collect()
    }

    /// The keys and values in a map, in order.
    pub fn entries(&self, container: &Container<'xml>) -> Result<Vec<(String, Self)>, Fault> {
        let entry = |entry: &'xml Element| {
            let child = entry.children_named("key").next().map(|key| Form::inside(key, "", ""));
            let key = entry.attribute("key").map(Form::Text).or(child).unwrap_or(Form::Missing);
            let key = self.part(key, entry.line, "a key").text(container)?;
            let name = format!("entry {}", quoted(&key));
            Ok((key, self.part(Form::inside(entry, "value", "value-ref"), entry.line, &name)))
        };
        self.members(container, &["map"])?.into_iter().map(entry).collect()
    }

    fn members(&self, container: &Container<'xml>, kinds: &[&str]) -> Result<Vec<&'xml Element>, Fault> {
        let collection = self.element(container)?;
        if !kinds.contains(&collection.name.as_str()) {
            return Err(self.expected(&format!("a <{}>", kinds[0])));
        }
        let merges = matches!(self.form, Form::Inner(_))
            && collection
                .attribute("merge")
                .and_then(|merge| merge.parse().ok())
                .unwrap_or(container.merges_by_default);
        let mut members = match &self.inherited {
            Some(inherited) if merges => inherited.members(container, kinds)?,
            _ => Vec::new(),
        };
        members.extend(collection.contents());
        Ok(members)
    }

    fn part(&self, form: Form<'xml>, line: usize, name: &str) -> Self {
        Self::new(form, line, format!("{name} in {}", self.place), None)
    }
}
