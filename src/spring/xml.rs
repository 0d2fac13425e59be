//! Bytes to a tree of elements, within the limits of size and nesting.

use super::{ImportError, MAX_DEPTH, Origin, Source, quoted};
use encoding_rs::{Encoding, UTF_8};
use std::rc::Rc;
use xml::attribute::OwnedAttribute;
use xml::common::{Position, TextPosition};
use xml::reader::{ParserConfig, XmlEvent};

/// The parser copies every namespace for every element, so their number and length are bounded.
const MAX_NAMESPACES: usize = 64;
const MAX_NAMESPACE_BYTES: usize = 256;

#[derive(Default)]
pub(super) struct Element {
    /// The name without its prefix, so `<util:list>` is a `list`.
    pub name: String,
    pub origin: Origin,
    /// Whether a collection here extends its parent bean's, by its own `merge` or by its `<beans>`.
    pub merges: bool,
    /// Whether Spring fills in the properties that a bean here leaves out.
    pub autowires: bool,
    pub attributes: Vec<OwnedAttribute>,
    pub children: Vec<Element>,
    pub text: String,
}

impl Element {
    pub fn attribute(&self, name: &str) -> Option<&str> {
        let is_wanted = |found: &&OwnedAttribute| found.name.prefix.is_none() && found.name.local_name == name;
        self.attributes.iter().find(is_wanted).map(|attribute| attribute.value.as_str())
    }

    /// A setting that `<beans>` gives a default for.
    fn is_on(&self, setting: &str, default: bool) -> bool {
        let value =
            if self.name == "beans" { self.attribute(&format!("default-{setting}")) } else { self.attribute(setting) };
        value.filter(|&value| value != "default").map_or(default, |value| !matches!(value, "false" | "no"))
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

pub(super) fn parse(source: Source<'_>) -> Result<Element, ImportError> {
    let file: Rc<str> = source.name.into();
    let at = |position: TextPosition| Origin { file: file.clone(), line: position.row as usize + 1 };
    let (text, ..) = declared_encoding(source)?.decode(source.bytes);
    let mut reader = config().override_encoding(Some(xml::Encoding::Utf8)).create_reader(text.as_bytes());
    let (mut open, mut current) = (Vec::<Element>::new(), Element::default());
    loop {
        // The parser's own message can quote part of a password.
        let event = reader.next().map_err(|error| {
            let column = error.position().column + 1;
            let hint = "check tags, quotes and entities, and write & as &amp; and < as &lt;";
            at(error.position()).fault(format!("this is not XML at column {column}; {hint}"))
        })?;
        let origin = at(reader.position());
        match event {
            // The parser would take an external entity for empty text, and so lose a host or a password in silence.
            XmlEvent::Doctype { syntax } if syntax.contains("<!ENTITY") => {
                return Err(origin.fault("entities are not expanded; write their text in place, or use placeholders"));
            }
            XmlEvent::StartElement { name, attributes, namespace } => {
                let is_long = |(prefix, uri): (&str, &str)| prefix.len() + uri.len() > MAX_NAMESPACE_BYTES;
                if namespace.0.len() > MAX_NAMESPACES || namespace.iter().any(is_long) {
                    let limit = format!("the limit of {MAX_NAMESPACES}, each of {MAX_NAMESPACE_BYTES} bytes");
                    return Err(origin.fault(format!("the namespaces are past {limit}")));
                }
                if open.len() == MAX_DEPTH {
                    return Err(origin.fault(format!("elements are nested deeper than the limit of {MAX_DEPTH}")));
                }
                let mut child = Element { name: name.local_name, origin, attributes, ..Element::default() };
                let scope = open.iter().chain([&current]).rfind(|outer| outer.name == "beans");
                child.merges = child.is_on("merge", scope.is_some_and(|scope| scope.merges));
                child.autowires = child.is_on("autowire", scope.is_some_and(|scope| scope.autowires));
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
    }
    Ok(current.children.pop().unwrap_or_default())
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
fn declared_encoding(source: Source<'_>) -> Result<&'static Encoding, ImportError> {
    let Ok(XmlEvent::StartDocument { encoding: label, .. }) = config().create_reader(source.bytes).next() else {
        return Ok(UTF_8);
    };
    let encoding = Encoding::for_label_no_replacement(label.as_bytes()).map(Encoding::output_encoding);
    encoding.ok_or_else(|| source.fault(format!("the encoding {} is unknown", quoted(&label))))
}
