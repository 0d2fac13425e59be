//! The many ways to write the value of a property, and what each comes to.

use super::bean::{Bean, label};
use super::container::Container;
use super::xml::Element;
use super::{ImportError, Origin, quoted};
use std::fmt::Display;

/// A property's name is copied for every bean that inherits it, so it is cut here. No name that matters is as long.
const MAX_NAME_BYTES: usize = 128;

pub(super) struct Value<'xml> {
    form: Form<'xml>,
    pub origin: Origin,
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
    pub fn new(form: Form<'xml>, origin: &Origin, place: String, inherited: Option<Self>) -> Self {
        Self { form, origin: origin.clone(), place, inherited: inherited.map(Box::new) }
    }

    pub fn fault(&self, cause: impl Display) -> ImportError {
        self.origin.fault(format_args!("{}: {cause}", self.place))
    }

    pub fn is_text(&self) -> bool {
        matches!(self.form, Form::Text(_))
    }

    pub fn is_null(&self) -> bool {
        matches!(self.form, Form::Null)
    }

    fn expected(&self, kind: &str) -> ImportError {
        match self.form {
            Form::Missing => self.fault("it needs exactly one value, reference or inner element"),
            _ => self.fault(format_args!("it is not {kind}")),
        }
    }

    /// The text as it stands in the XML.
    pub fn written(&self) -> Result<&'xml str, ImportError> {
        if let Form::Text(text) = self.form { Ok(text) } else { Err(self.expected("text")) }
    }

    /// The text with its placeholders expanded and its ends trimmed.
    pub fn text(&self, container: &Container<'xml>) -> Result<String, ImportError> {
        let text = container.placeholders.expand(self.written()?).map_err(|error| self.fault(error))?;
        if text.contains("#{") {
            return Err(self.fault("a #{…} expression is not evaluated; write its value or a ${…} placeholder"));
        }
        if text.contains(char::REPLACEMENT_CHARACTER) {
            return Err(self.fault("its bytes are not in the declared encoding; declare the one that the file has"));
        }
        Ok(text.trim().to_owned())
    }

    /// A password, as text or as the argument of a `RedisPassword`. It is only for comparing with others.
    pub fn secret(&self, container: &Container<'xml>) -> Result<String, ImportError> {
        let wrapped = if self.is_text() { None } else { self.bean(container)?.arguments.pop() };
        let text = wrapped.as_ref().map_or(self, |argument| &argument.value).written()?;
        container.placeholders.expand_secret(text).map_err(|error| self.fault(error))
    }

    pub fn number<T: std::str::FromStr>(&self, container: &Container<'xml>, kind: &str) -> Result<T, ImportError> {
        self.text(container)?.parse().map_err(|_| self.expected(kind))
    }

    pub fn flag(&self, container: &Container<'xml>) -> Result<bool, ImportError> {
        match self.text(container)?.to_ascii_lowercase().as_str() {
            "true" | "on" | "yes" | "1" => Ok(true),
            "false" | "off" | "no" | "0" => Ok(false),
            _ => Err(self.expected("true or false")),
        }
    }

    /// The inner element, or the definition that a reference leads to.
    pub fn element(&self, container: &Container<'xml>) -> Result<&'xml Element, ImportError> {
        match self.form {
            Form::Reference(name) => container.find(name).map_err(|cause| self.fault(cause)),
            Form::Inner(element) => Ok(element),
            _ => Err(self.expected("a reference or an inner element")),
        }
    }

    pub fn bean(&self, container: &Container<'xml>) -> Result<Bean<'xml>, ImportError> {
        match self.element(container)? {
            element if element.name != "bean" => Err(self.expected("a bean")),
            element if element.attribute("abstract") == Some("true") => {
                Err(self.fault(format_args!("{} is abstract", label(element))))
            }
            element => Bean::new(container, element),
        }
    }

    /// The texts in a list, or in one text with commas.
    pub fn texts(&self, container: &Container<'xml>) -> Result<Vec<String>, ImportError> {
        if self.is_text() {
            return Ok(self.text(container)?.split(',').map(|text| text.trim().to_owned()).collect());
        }
        self.items(container)?.iter().map(|item| item.text(container)).collect()
    }

    pub fn items(&self, container: &Container<'xml>) -> Result<Vec<Self>, ImportError> {
        let items = self.members(container, &["list", "set", "array"])?;
        Ok(items.into_iter().map(|item| self.part(Form::of(item), &item.origin, "an item")).collect())
    }

    /// The keys and values in a map, in order.
    pub fn entries(&self, container: &Container<'xml>) -> Result<Vec<(String, Self)>, ImportError> {
        let entry = |entry: &'xml Element| {
            let child = entry.children_named("key").next().map(|key| Form::inside(key, "", ""));
            let key = entry.attribute("key").map(Form::Text).or(child).unwrap_or(Form::Missing);
            let key = self.part(key, &entry.origin, "a key").text(container)?;
            let name = format!("entry {}", quoted(&key));
            Ok((key, self.part(Form::inside(entry, "value", "value-ref"), &entry.origin, &name)))
        };
        self.members(container, &["map"])?.into_iter().map(entry).collect()
    }

    pub fn members(&self, container: &Container<'xml>, kinds: &[&str]) -> Result<Vec<&'xml Element>, ImportError> {
        let collection = self.element(container)?;
        if !kinds.contains(&collection.name.as_str()) {
            return Err(self.expected(&format!("a <{}>", kinds[0])));
        }
        let merges = matches!(self.form, Form::Inner(_)) && collection.merges;
        let mut members = match &self.inherited {
            Some(inherited) if merges => inherited.members(container, kinds)?,
            _ => Vec::new(),
        };
        members.extend(collection.contents());
        Ok(members)
    }

    fn part(&self, form: Form<'xml>, origin: &Origin, name: &str) -> Self {
        Self::new(form, origin, format!("{name} in {}", self.place), None)
    }
}
