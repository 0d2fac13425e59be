//! Finds the placeholder configurers, and the properties that each one reads.

use super::bean::{Bean, label, lineage, property_names};
use super::container::Container;
use super::files::{Files, Location};
use super::notes::Notes;
use super::placeholders::{Configurer, Layer};
use super::value::Value;
use super::xml::Element;
use super::{ImportError, MAX_DEPTH, properties, quoted};
use encoding_rs::Encoding;
use std::collections::HashSet;
use std::rc::Rc;

/// The configurer that puts system properties before its own, and that `<context:property-placeholder>` stands for.
const MODERN: &str = "PropertySourcesPlaceholderConfigurer";
const CLASSIC: [&str; 2] = ["PropertyPlaceholderConfigurer", "PreferencesPlaceholderConfigurer"];
const LOADER: &str = "PropertiesFactoryBean";
/// Each may read every file again, so their number is bounded.
const MAX_PROPERTY_SOURCES: usize = 1024;

/// The system properties: the active profiles, and the files that no XML names, of which later ones override.
pub(super) fn environment(files: &Files<'_>, profiles: &[&str]) -> Result<Configurer, ImportError> {
    let unnamed = files.all.iter().filter(|file| !file.is_named && file.beans().is_none());
    let mut layers = unnamed.rev().map(|file| properties::read(file, None)).collect::<Result<Vec<_>, _>>()?;
    if !profiles.is_empty() {
        let values = [("spring.profiles.active".to_owned(), profiles.join(","))];
        layers.insert(0, Layer::Values { file: "--profile".into(), values: Rc::new(values.into()) });
    }
    Ok(Configurer::new(layers))
}

/// In the order in which Spring runs them.
pub(super) fn find<'xml>(
    container: &Container<'xml>,
    files: &Files<'xml>,
    environment: Configurer,
    notes: &mut Notes,
) -> Result<Vec<Configurer>, ImportError> {
    let mut reader = Reader { container, files, environment: environment.into(), notes, sources_read: 0 };
    let mut found = Vec::new();
    for &element in container.definitions.iter().filter(|element| element.attribute("abstract") != Some("true")) {
        let lineage = lineage(container, element).unwrap_or_else(|_| vec![element]);
        let class = lineage.iter().find_map(|definition| definition.attribute("class")).unwrap_or_default().trim();
        if element.name == "property-override" || class.ends_with("PropertyOverrideConfigurer") {
            let cause = "a property override can change any bean; write its values as placeholders and remove it";
            return Err(element.origin.fault(cause));
        } else if element.name == "property-placeholder" {
            found.push(reader.configurer(Bean::from_attributes(element, MODERN))?);
        } else if class.to_ascii_lowercase().ends_with("placeholderconfigurer") || class.ends_with("PropertyConfigurer")
        {
            found.push(reader.configurer(Bean::new(container, element)?)?);
        }
    }
    let has_configurer = !found.is_empty();
    if !has_configurer {
        found.push((0, reader.stand_in()?));
    }
    for file in files.unreached() {
        let name = quoted(file.source.name);
        if file.is_named || file.beans().is_some() {
            reader.notes.add(format!("{name} was not read, since nothing that is active loads it"));
        } else if has_configurer {
            reader.notes.add(format!("the XML does not name {name}, so it was taken for system properties"));
        }
    }
    found.sort_by_key(|&(order, _)| order);
    Ok(found.into_iter().map(|(_, configurer)| configurer).collect())
}

struct Reader<'run, 'xml> {
    container: &'run Container<'xml>,
    files: &'run Files<'xml>,
    environment: Rc<Configurer>,
    notes: &'run mut Notes,
    sources_read: usize,
}

impl<'xml> Reader<'_, 'xml> {
    /// The service has its configurer elsewhere, or under a class of its own. It is taken to read the one bean that
    /// loads properties, if there is one, and then the files that no XML names.
    fn stand_in(&mut self) -> Result<Configurer, ImportError> {
        let loads_files = |element: &&&Element| {
            element.name == "properties"
                || property_names(element).any(|name| name == "location" || name == "locations")
        };
        let mut layers = self.environment.layers.clone();
        if let [loader] = self.container.definitions.iter().filter(loads_files).collect::<Vec<_>>()[..] {
            self.notes.add(format!("no configurer is defined, so placeholders were read from {}", label(loader)));
            layers.extend(self.loaded_by(loader, 0)?);
        }
        Ok(Configurer::new(layers))
    }

    fn configurer(&mut self, mut bean: Bean<'xml>) -> Result<(i32, Configurer), ImportError> {
        let container = self.container;
        if let Some(value) = bean.take("propertySources").or(bean.take("environment")) {
            return Err(value.fault("it is not read; give the configurer locations"));
        }
        let is_modern = bean.class.ends_with(MODERN);
        if bean.class != MODERN && !CLASSIC.contains(&bean.class) {
            let (label, class) = (&bean.label, quoted(bean.class));
            self.notes.add(format!("{label} has the service's own class {class}, which was taken to act as Spring's"));
        }
        let own_wins = self.flag(&mut bean, "localOverride")?;
        let mut configurer = Configurer::new(self.layers(&mut bean, own_wins, 0)?);
        configurer.ignores_unresolvable =
            self.flag(&mut bean, "ignoreUnresolvablePlaceholders")? || self.flag(&mut bean, "ignoreUnresolvable")?;
        for (name, mark) in
            [("placeholderPrefix", &mut configurer.prefix), ("placeholderSuffix", &mut configurer.suffix)]
        {
            if let Some(value) = bean.take(name) {
                *mark = Some(value.written()?)
                    .filter(|it| !it.is_empty())
                    .ok_or_else(|| value.fault("it is empty"))?
                    .into();
            }
        }
        if let Some(value) = bean.properties.remove("valueSeparator") {
            configurer.separator = value.written().ok().map(str::to_owned);
        }
        configurer.null_value = bean.take("nullValue").map(|value| value.written().map(str::to_owned)).transpose()?;

        let mode = bean.take("systemPropertiesModeName").or(bean.take("systemPropertiesMode"));
        let mode = mode.map(|value| value.text(container)).transpose()?;
        let (own, plain) = (&mut configurer.layers, self.environment.layers.iter().cloned());
        match mode.as_deref().map(|mode| mode.trim_start_matches("SYSTEM_PROPERTIES_MODE_")) {
            Some("NEVER" | "0") => {}
            Some("OVERRIDE" | "2") => _ = own.splice(..0, plain),
            None | Some("ENVIRONMENT") if is_modern => {
                own.insert(if own_wins { own.len() } else { 0 }, Layer::Environment(self.environment.clone()));
            }
            _ => own.extend(plain),
        }
        let order = bean.take("order").map(|value| value.number(container, "a whole number")).transpose()?;
        Ok((order.unwrap_or(i32::MAX), configurer))
    }

    fn flag(&self, bean: &mut Bean<'xml>, name: &str) -> Result<bool, ImportError> {
        bean.take(name).map_or(Ok(false), |value| value.flag(self.container))
    }

    /// What a configurer or a `PropertiesFactoryBean` reads, with what overrides first.
    fn layers(&mut self, bean: &mut Bean<'xml>, inline_wins: bool, depth: usize) -> Result<Vec<Layer>, ImportError> {
        let encoding = bean.take("fileEncoding").map(|value| self.encoding(&value)).transpose()?;
        let (mut loaded, mut seen) = (Vec::new(), HashSet::new());
        for item in self.one_or_many(bean, "location", "locations")? {
            let list = self.environment.expand_location(item.written()?, self.notes);
            for written in list.split(',').map(str::trim).filter(|written| !written.is_empty()) {
                // A location that is listed again keeps its first place.
                if seen.insert(Location::new(written)) {
                    loaded.extend(self.load(written, &item, encoding)?);
                }
            }
        }
        let mut inline = Vec::new();
        for value in self.one_or_many(bean, "properties", "propertiesArray")? {
            inline.extend(self.inline(&value, depth + 1)?.into_iter().rev());
        }
        let weakest_first = if inline_wins { [loaded, inline] } else { [inline, loaded] };
        Ok(weakest_first.into_iter().flatten().rev().collect())
    }

    fn one_or_many(&self, bean: &mut Bean<'xml>, one: &str, many: &str) -> Result<Vec<Value<'xml>>, ImportError> {
        match (bean.take(one), bean.take(many)) {
            (Some(_), Some(_)) => Err(bean.fault(format_args!("it has both {one} and {many}; keep one"))),
            (None, Some(list)) if !list.is_text() => list.items(self.container),
            (one, many) => Ok(one.or(many).into_iter().collect()),
        }
    }

    fn load(
        &mut self,
        written: &str,
        item: &Value<'xml>,
        encoding: Option<&'static Encoding>,
    ) -> Result<Vec<Layer>, ImportError> {
        let location = Location::new(written);
        let found =
            self.files.find(&location).map_err(|cause| item.fault(format_args!("{}: {cause}", quoted(written))))?;
        self.count_sources(found.len().max(1), item)?;
        if found.is_empty() {
            return Ok(vec![Layer::Missing { location: written.to_owned() }]);
        }
        self.notes.record_wildcard(written, &location, &found);
        found.into_iter().map(|file| properties::read(file, encoding)).collect()
    }

    /// Properties as text, as `<props>` or a `<map>`, or from a bean that loads files.
    fn inline(&mut self, value: &Value<'xml>, depth: usize) -> Result<Vec<Layer>, ImportError> {
        self.count_sources(1, value)?;
        if depth > MAX_DEPTH {
            return Err(value.fault(format_args!("it is circular, or nested deeper than the limit of {MAX_DEPTH}")));
        }
        let layer = |values| Layer::Values { file: value.origin.file.clone(), values: Rc::new(values) };
        if value.is_text() {
            return Ok(vec![layer(
                properties::parse(value.written()?).map_err(|_| value.fault(properties::BAD_ESCAPE))?,
            )]);
        }
        let element = value.element(self.container)?;
        match element.name.as_str() {
            "props" => Ok(vec![layer(value.members(self.container, &["props"])?.into_iter().map(prop).collect())]),
            "map" => {
                let entries = value.entries(self.container)?.into_iter();
                let entries = entries.map(|(key, value)| Ok((key, value.written()?.to_owned())));
                Ok(vec![layer(entries.collect::<Result<_, ImportError>>()?)])
            }
            name if name == "properties" || value.bean(self.container)?.class == LOADER => {
                self.loaded_by(element, depth)
            }
            _ => Err(value.fault("Java code makes these properties; write them in a file, and name it in the XML")),
        }
    }

    /// The properties of a `<util:properties>`, or of the bean that it stands for.
    fn loaded_by(&mut self, element: &'xml Element, depth: usize) -> Result<Vec<Layer>, ImportError> {
        let is_bean = element.name == "bean";
        let mut bean =
            if is_bean { Bean::new(self.container, element)? } else { Bean::from_attributes(element, LOADER) };
        let inline_wins = self.flag(&mut bean, "localOverride")?;
        let mut layers = self.layers(&mut bean, inline_wins, depth)?;
        let values = Rc::new(element.children_named("prop").map(prop).collect());
        layers.insert(
            if inline_wins { 0 } else { layers.len() },
            Layer::Values { file: element.origin.file.clone(), values },
        );
        Ok(layers)
    }

    fn encoding(&self, value: &Value<'xml>) -> Result<&'static Encoding, ImportError> {
        let label = value.text(self.container)?;
        let unknown = || value.fault(format_args!("the encoding {} is unknown", quoted(&label)));
        Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(unknown)
    }

    fn count_sources(&mut self, more: usize, value: &Value<'xml>) -> Result<(), ImportError> {
        self.sources_read += more;
        if self.sources_read > MAX_PROPERTY_SOURCES {
            return Err(value
                .fault(format_args!("the XML reads more properties files than the limit of {MAX_PROPERTY_SOURCES}")));
        }
        Ok(())
    }
}

fn prop(prop: &Element) -> (String, String) {
    (prop.attribute("key").unwrap_or_default().to_owned(), prop.text.trim().to_owned())
}
