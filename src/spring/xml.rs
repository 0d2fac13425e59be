//! Bytes to a tree of elements, within the limits of size and nesting.

use super::{Fault, MAX_DEPTH, quoted};
use encoding_rs::{Encoding, UTF_8};
use xml::attribute::OwnedAttribute;
use xml::common::Position;
use xml::reader::{ParserConfig, XmlEvent};

/// The parser copies every namespace for every element, so their number and length are bounded.
const MAX_NAMESPACES: usize = 64;
const MAX_NAMESPACE_BYTES: usize = 256;

#[derive(Default)]
pub(super) struct Element {
    /// The name without its prefix, so `<util:list>` is a `list`.
    pub name: String,
    pub line: usize,
    pub attributes: Vec<OwnedAttribute>,
    pub children: Vec<Element>,
    pub text: String,
}

impl Element {
    pub fn attribute(&self, name: &str) -> Option<&str> {
        let is_wanted = |found: &&OwnedAttribute| found.name.prefix.is_none() && found.name.local_name == name;
        self.attributes.iter().find(is_wanted).map(|attribute| attribute.value.as_str())
    }

    /// The attributes in one of Spring's shorthand namespaces, `p` or `c`.
    pub fn shorthands(&self, schema: &str) -> impl Iterator<Item = (&str, &str)> {
        self.attributes.iter().filter_map(move |OwnedAttribute { name, value }| {
            let found = name.namespace.as_deref()?.strip_prefix("http://www.springframework.org/schema/")?;
            (found == schema).then_some((name.local_name.as_str(), value.as_str()))
        })
    }

    /// The children that are not commentary.
    pub fn contents(&self) -> impl Iterator<Item = &Element> {
        self.children.iter().filter(|child| !matches!(child.name.as_str(), "description" | "meta"))
    }

    pub fn children_named(&self, name: &str) -> impl Iterator<Item = &Element> {
        self.children.iter().filter(move |child| child.name == name)
    }
}

pub(super) fn parse(bytes: &[u8]) -> Result<Element, Fault> {
    let (text, ..) = declared_encoding(bytes)?.decode(bytes);
    let mut reader = config().override_encoding(Some(xml::Encoding::Utf8)).create_reader(text.as_bytes());
    let (mut open, mut current) = (Vec::new(), Element::default());
    loop {
        // The parser's own message can quote part of a password.
        let event = reader.next().map_err(|error| {
            let column = error.position().column + 1;
            let hint = "check tags, quotes and entities, and write & as &amp; and < as &lt;";
            Fault::at(error.position().row as usize + 1, format!("this is not XML at column {column}; {hint}"))
        })?;
        let line = reader.position().row as usize + 1;
        match event {
            // The parser would take an external entity for empty text, and so lose a host or a password in silence.
            XmlEvent::Doctype { syntax } if syntax.contains("<!ENTITY") => {
                return Err(Fault::at(
                    line,
                    "entities are not expanded; write their text in place, or use placeholders",
                ));
            }
            XmlEvent::StartElement { name, attributes, namespace } => {
                let is_long = |(prefix, uri): (&str, &str)| prefix.len() + uri.len() > MAX_NAMESPACE_BYTES;
                if namespace.0.len() > MAX_NAMESPACES || namespace.iter().any(is_long) {
                    let limit = format!("the limit of {MAX_NAMESPACES}, each of {MAX_NAMESPACE_BYTES} bytes");
                    return Err(Fault::at(line, format!("the namespaces are past {limit}")));
                }
                let child = Element { name: name.local_name, line, attributes, ..Element::default() };
                open.push(std::mem::replace(&mut current, child));
            }
            XmlEvent::EndElement { .. } => {
                let child = std::mem::replace(&mut current, open.pop().unwrap_or_default());
                current.children.push(child);
            }
            XmlEvent::Characters(text) => current.text += &text,
            XmlEvent::EndDocument => break,
            _ => {}
        }
        if open.len() > MAX_DEPTH {
            return Err(Fault::at(line, format!("elements are nested deeper than the limit of {MAX_DEPTH}")));
        }
    }
    let root = current.children.pop().filter(|root| root.name == "beans");
    root.ok_or_else(|| Fault::at(1, "the root element is not <beans>, so this is not a Spring configuration"))
}

fn config() -> ParserConfig {
    ParserConfig::new()
        .ignore_invalid_encoding_declarations(true)
        .allow_multiple_root_elements(false)
        .cdata_to_characters(true)
        .coalesce_characters(false)
        .max_attributes(256)
        .max_attribute_length(1 << 20)
        .max_data_length(1 << 20)
}

/// A byte order mark overrides this when the text is decoded.
fn declared_encoding(bytes: &[u8]) -> Result<&'static Encoding, Fault> {
    let Ok(XmlEvent::StartDocument { encoding: label, .. }) = config().create_reader(bytes).next() else {
        return Ok(UTF_8);
    };
    let encoding = Encoding::for_label_no_replacement(label.as_bytes()).map(Encoding::output_encoding);
    encoding.ok_or_else(|| Fault::at(1, format!("the encoding {} is unknown", quoted(&label))))
}
