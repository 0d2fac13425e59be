//! The values that placeholders stand for: properties files, and those that the XML lists itself.

use super::bean::Bean;
use super::container::Container;
use super::value::Value;
use super::xml::Element;
use super::{Fault, ImportError, Source, quoted};
use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};
use java_properties::{LineContent, PropertiesIter};
use std::collections::HashMap;

/// What the XML says about its properties.
#[derive(Default)]
pub(super) struct Configurer {
    encoding: Option<&'static Encoding>,
    inline: HashMap<String, String>,
    inline_wins: bool,
    /// The properties files that it names, without their folders, and the line that names each.
    locations: Vec<(String, usize)>,
}

impl Configurer {
    pub fn find(container: &Container<'_>) -> Result<Self, Fault> {
        let mut configurer = Self::default();
        for &element in &container.definitions {
            let class = element.attribute("class").unwrap_or_default();
            if element.name == "property-override" || class.ends_with("PropertyOverrideConfigurer") {
                let cause = "a property override can change any bean; write its values as placeholders and remove it";
                return Err(Fault::at(element.line, cause));
            }
            let (encoding, inline, inline_wins) = if element.name == "property-placeholder" {
                let setting = |name| Value::from_attribute(element, name, "<property-placeholder>");
                (setting("file-encoding"), setting("properties-ref"), setting("local-override"))
            } else if class.ends_with("PlaceholderConfigurer") {
                let mut bean = Bean::new(container, element)?;
                (bean.take("fileEncoding"), bean.take("properties"), bean.take("localOverride"))
            } else {
                continue;
            };
            configurer.locations.extend(locations(element).into_iter().map(|name| (name, element.line)));
            if inline.is_some() && container.depends_on_profile(element) {
                return Err(Fault::at(
                    element.line,
                    "these properties hold only in some profiles; choose with --profile",
                ));
            }
            if let Some(text) = inline.as_ref().filter(|value| value.is_text()) {
                read_file(&text.text(container)?, &mut configurer.inline).map_err(|fault| text.fault(fault.cause))?;
            }
            if let Some(value) = encoding {
                let label = value.text(container)?;
                let unknown = || value.fault(format_args!("the encoding {} is unknown", quoted(&label)));
                configurer.encoding = Some(Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(unknown)?);
            }
            // Whatever else supplies properties reads them from files, which the caller names.
            let listed = inline.and_then(|value| value.element(container).ok());
            for entry in listed.iter().flat_map(|listed| listed.children_named("prop")) {
                let key = entry.attribute("key").unwrap_or_default();
                let value = entry.text.trim();
                if configurer.inline.insert(key.to_owned(), value.to_owned()).is_some_and(|other| other != value) {
                    let cause = format!("{} has two values; remove one, or choose with --profile", quoted(key));
                    return Err(Fault::at(entry.line, cause));
                }
            }
            configurer.inline_wins |= inline_wins.map(|value| value.flag(container)).transpose()?.unwrap_or(false);
        }
        Ok(configurer)
    }

    /// Refuses files that Spring would read in another order, or that it would override with one that was not given.
    pub fn check_order(&self, files: &[Source<'_>]) -> Result<(), Fault> {
        let (mut last_given, mut taken) = (None, Vec::new());
        for (name, line) in &self.locations {
            // Files of one name in several folders are taken to be given in the order listed.
            let position =
                (0..files.len()).find(|&at| base_name(files[at].name) == name && !taken.contains(&(at, line)));
            taken.extend(position.map(|at| (at, line)));
            // Only one configurer's own list has an order.
            if let Some((earlier, earlier_name, _)) = last_given.filter(|&(_, _, of)| of == line) {
                let (name, earlier_name) = (quoted(name), quoted(earlier_name));
                match position {
                    None => {
                        return Err(Fault::at(
                            *line,
                            format!("{name} overrides {earlier_name}; give it too, even if empty"),
                        ));
                    }
                    Some(position) if position < earlier => {
                        return Err(Fault::at(
                            *line,
                            format!("{name} overrides {earlier_name}; give them in that order"),
                        ));
                    }
                    Some(_) => {}
                }
            }
            last_given = position.map(|position| (position, name.as_str(), line));
        }
        Ok(())
    }

    pub fn read(self, files: &[Source<'_>]) -> Result<HashMap<String, String>, ImportError> {
        let mut values = self.inline.clone();
        for &file in files {
            let (text, ..) = self.encoding.unwrap_or(WINDOWS_1252).decode(file.bytes);
            read_file(&text, &mut values).map_err(|fault| fault.in_file(file))?;
        }
        if self.inline_wins {
            values.extend(self.inline);
        }
        Ok(values)
    }
}

/// Names with a wildcard or a placeholder are left out, since they could stand for any file.
fn locations(configurer: &Element) -> Vec<String> {
    fn texts(element: &Element) -> Vec<&str> {
        let own = [element.attribute("value").unwrap_or_default(), &element.text];
        own.into_iter().chain(element.children.iter().flat_map(texts)).collect()
    }
    let is_location = |name: &str| name == "location" || name == "locations";
    let written =
        configurer.children_named("property").filter(|property| property.attribute("name").is_some_and(is_location));
    let short = configurer.shorthands("p").filter(|(name, _)| is_location(name)).map(|(_, text)| text);
    let lists = configurer.attribute("location").into_iter().chain(short).chain(written.flat_map(texts));
    let names = lists.flat_map(|list| list.split(',')).map(|path| base_name(path.trim()));
    names.filter(|name| !name.is_empty() && !name.contains(['*', '$', '}'])).map(str::to_owned).collect()
}

fn base_name(path: &str) -> &str {
    path.rsplit(['/', '\\', ':']).next().unwrap_or(path)
}

fn read_file(text: &str, values: &mut HashMap<String, String>) -> Result<(), Fault> {
    let text = join_surrogates(text).replace("\r\n", "\n").replace('\r', "\n") + "\n";
    let lines: Vec<&str> = text.lines().collect();
    let is_comment = |line: usize| lines.get(line - 1).is_some_and(|line| line.trim_start().starts_with(['#', '!']));
    for line in PropertiesIter::new_with_encoding(text.as_bytes(), UTF_8) {
        match line.map(|line| line.consume_content()).map_err(|error| error.line_number()) {
            Ok(LineContent::KVPair(key, value)) => _ = values.insert(key, value),
            Ok(LineContent::Comment(_)) => {}
            // Unlike Java, the library reads escapes in comments, and so trips over `# see C:\users`.
            Err(Some(line)) if is_comment(line) => {}
            Err(line) => {
                let cause = "\\u is not followed by the hex digits of a character; write a backslash as \\\\";
                return Err(Fault { line, cause: cause.to_owned() });
            }
        }
    }
    Ok(())
}

/// Java writes an emoji as two `\u` escapes, which the library would refuse one by one.
fn join_surrogates(text: &str) -> String {
    let unit = |escape: &str| u16::from_str_radix(escape.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let pair = |escapes: &str| {
        let character = char::decode_utf16([unit(escapes)?, unit(escapes.get(6..)?)?]).next()?.ok()?;
        (character.len_utf16() == 2).then_some(character)
    };
    let (mut joined, mut rest) = (String::new(), text);
    while let Some(start) = rest.find('\\') {
        let (before, escape) = rest.split_at(start);
        joined += before;
        if let Some(character) = pair(escape) {
            joined.push(character);
            rest = &escape[12..];
        } else {
            let length = if escape.starts_with("\\\\") { 2 } else { 1 };
            joined += &escape[..length];
            rest = &escape[length..];
        }
    }
    joined + rest
}
