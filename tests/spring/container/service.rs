//! Makes up a service's configuration. Values are random, so one from the wrong source shows.

use fastrand::Rng;
use std::fmt;

/// Each location, with the files that it can stand for.
const LOCATIONS: [(&str, &[&str]); 6] = [
    ("classpath:a.properties", &["a.properties"]),
    ("classpath:b.properties", &["b.properties"]),
    ("classpath:c.xml", &["c.xml"]),
    ("classpath:live/a.properties", &["live/a.properties"]),
    ("classpath:${stage:live}/a.properties", &["live/a.properties", "test/a.properties"]),
    ("classpath*:all/*.properties", &["all/1.properties", "all/2.properties"]),
];
const FACTORY: &str = "org.springframework.data.redis.connection.jedis.JedisConnectionFactory";
const CONFIG: &str = "org.springframework.beans.factory.config";

pub struct Service {
    /// The first is the one that Spring loads.
    pub files: Vec<(String, String)>,
    pub profiles: Vec<String>,
    /// A file that the operator does not give to the import.
    pub forgotten: Option<String>,
}

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "profiles {:?}, without {:?}", self.profiles, self.forgotten)?;
        self.files.iter().try_for_each(|(name, text)| writeln!(f, "--- {name}\n{text}"))
    }
}

impl Service {
    pub fn generate(seed: u64) -> Self {
        let mut maker = Maker { rng: Rng::with_seed(seed), files: Vec::new(), beans_made: 0 };
        let mut beans = vec![maker.router(), maker.factory("east"), maker.factory("west"), maker.configurer()];
        maker.rng.shuffle(&mut beans);
        let app = maker.document(beans, "", 0);
        if maker.one_in(3) {
            let stage = maker.pick(&["stage=live\n", "stage=test\n", ""]);
            let values = maker.values(4).into_iter().map(|(key, value)| format!("{key}={value}\n"));
            maker.files.push(("system.properties".to_owned(), values.collect::<String>() + stage));
        }
        maker.rng.shuffle(&mut maker.files);
        // Nothing shows that a system property, or one of the files of a wildcard, is missing.
        let named = maker
            .files
            .iter()
            .map(|(name, _)| name)
            .find(|name| !name.starts_with("all/") && !name.starts_with("system"));
        let forgotten = named.cloned().filter(|_| maker.one_in(6));
        let profiles =
            maker.pick(&["", "default", "dev", "live", "dev,live"]).split_terminator(',').map(str::to_owned).collect();
        maker.files.insert(0, ("app.xml".to_owned(), app));
        Self { files: maker.files, profiles, forgotten }
    }
}

struct Maker {
    rng: Rng,
    files: Vec<(String, String)>,
    beans_made: u32,
}

impl Maker {
    fn one_in(&mut self, chances: u8) -> bool {
        self.rng.u8(..chances) == 0
    }

    fn pick<'text>(&mut self, choices: &[&'text str]) -> &'text str {
        choices[self.rng.usize(..choices.len())]
    }

    fn sometimes(&mut self, chances: u8, text: impl fmt::Display) -> String {
        if self.one_in(chances) { text.to_string() } else { String::new() }
    }

    fn name(&mut self) -> String {
        self.beans_made += 1;
        format!("bean{}", self.beans_made)
    }

    fn number(&mut self) -> String {
        self.rng.u16(1024..).to_string()
    }

    /// Text that comes to a number.
    fn setting(&mut self) -> String {
        let (key, other, number) = (self.rng.u8(..4), self.rng.u8(..4), self.number());
        match self.rng.u8(..24) {
            0..4 => number,
            4..10 => format!("${{n{key}:{number}}}"),
            10 | 11 => format!("${{none:${{n{key}}}}}"),
            12 => format!("${{n{key}:${{n{other}}}}}"),
            13 => "${n${digit}}".to_owned(),
            14 if self.one_in(4) => format!("#[n{key}]"),
            _ => format!("${{n{key}}}"),
        }
    }

    /// Leaves out all but one key in `rarity`, or else a few of them.
    fn values(&mut self, rarity: u8) -> Vec<(String, String)> {
        let mut values = vec![("digit".to_owned(), self.rng.u8(..4).to_string())];
        values.push(("host".to_owned(), format!("127.0.0.{}", self.rng.u8(1..))));
        for key in 0..4 {
            values.push((format!("n{key}"), if self.one_in(10) { self.setting() } else { self.number() }));
        }
        self.rng.shuffle(&mut values);
        values.retain(|_| self.one_in(rarity) && !self.one_in(8));
        values
    }

    fn props(&mut self) -> String {
        self.values(2).iter().map(|(key, value)| format!("<prop key='{key}'> {value} </prop>")).collect()
    }

    fn location(&mut self) -> String {
        let (written, files) = LOCATIONS[self.rng.usize(..LOCATIONS.len())];
        for &name in files {
            if self.files.iter().all(|(known, _)| known != name) {
                let text = self.properties_file(name);
                self.files.push((name.to_owned(), text));
            }
        }
        written.to_owned()
    }

    fn properties_file(&mut self, name: &str) -> String {
        let values = self.values(1).into_iter();
        if name.ends_with(".xml") {
            let entries: String = values.map(|(key, value)| format!("<entry key='{key}'>{value}</entry>")).collect();
            let doctype = "<!DOCTYPE properties SYSTEM \"http://java.sun.com/dtd/properties.dtd\">";
            return format!("<?xml version='1.0' encoding='UTF-8'?>{doctype}<properties>{entries}</properties>");
        }
        let start = self.sometimes(8, '\u{FEFF}') + &self.sometimes(2, "# Redis\n");
        let (joint, end) = (self.pick(&["=", " = ", ":", " ", "=\\\n  "]), self.pick(&["\n", "\r\n"]));
        values.fold(start, |text, (key, value)| text + &key + joint + &value + end)
    }

    fn locations(&mut self) -> Vec<String> {
        (0..self.rng.usize(1..4)).map(|_| self.location()).collect()
    }

    /// The properties that configurers and `PropertiesFactoryBean` share.
    fn loader_properties(&mut self, may_nest: bool) -> String {
        let list: String = self.locations().iter().map(|location| format!("<value>{location}</value>")).collect();
        let inline = match self.rng.u8(..6) {
            0 => format!("<props>{}</props>", self.props()),
            1 => format!("<value>n0={}\nn1={}</value>", self.number(), self.number()),
            2 if may_nest => {
                format!("<bean class='{CONFIG}.PropertiesFactoryBean'>{}</bean>", self.loader_properties(false))
            }
            _ => "<props/>".to_owned(),
        };
        format!(
            "<property name='locations'><list>{list}</list></property><property name='properties'>{inline}</property>"
        ) + &self.sometimes(3, "<property name='localOverride' value='true'/>")
    }

    fn configurer(&mut self) -> String {
        let (order, ignores) = (self.rng.u8(..3), !self.one_in(4));
        if self.rng.bool() {
            let mut settings =
                format!("ignore-unresolvable='{ignores}'") + &self.sometimes(2, format!(" order='{order}'"));
            settings += &self.sometimes(4, " local-override='true'");
            settings += &self.sometimes(6, " system-properties-mode='FALLBACK'");
            let mut source = String::new();
            if self.one_in(3) {
                let (id, wins) = (self.name(), self.rng.bool());
                let (locations, props) = (self.locations().join(","), self.props());
                source = format!(
                    "<util:properties id='{id}' location='{locations}' local-override='{wins}'>{props}</util:properties>"
                );
                settings += &format!(" properties-ref='{id}'");
            }
            return format!(
                "{source}<context:property-placeholder location='{}' {settings}/>",
                self.locations().join(", ")
            );
        }
        let mut settings = format!("p:ignoreUnresolvablePlaceholders='{ignores}'");
        settings += &self.sometimes(2, format!(" p:order='{order}'"));
        settings += &self.sometimes(2, " id='configurer'");
        settings += &self.sometimes(8, " p:placeholderPrefix='#[' p:placeholderSuffix=']'");
        let class = if self.rng.bool() {
            let mode = self.pick(&["NEVER", "OVERRIDE"]);
            settings += &self.sometimes(2, format!(" p:systemPropertiesModeName='SYSTEM_PROPERTIES_MODE_{mode}'"));
            format!("{CONFIG}.PropertyPlaceholderConfigurer")
        } else {
            "org.springframework.context.support.PropertySourcesPlaceholderConfigurer".to_owned()
        };
        format!("<bean class='{class}' {settings}>{}</bean>", self.loader_properties(true))
    }

    fn factory(&mut self, id: &str) -> String {
        let host = self.pick(&["127.0.0.1", "${host}", "${host:127.0.0.2}"]);
        let (port, database, timeout) = (self.setting(), self.setting(), self.number());
        let password = self.sometimes(2, "p:password='sesame'");
        let start = format!("<bean id='{id}' class='{FACTORY}' p:usePool='false' p:database='{database}'");
        let (host_is, port_is) =
            (format!("<constructor-arg value='{host}'/>"), format!("<constructor-arg value='{port}'"));
        let arguments = match self.rng.u8(..16) {
            0 => format!("{host_is}{port_is} type='int'/>"),
            1 => format!("{port_is} name='port'/><constructor-arg name='host' value='{host}'/>"),
            2 => format!("{host_is}{port_is} index='1' type='int'/><property name='soTimeout' value='{timeout}'/>"),
            3 => format!("{host_is}{port_is} type='int'/><constructor-arg type='int' value='{timeout}'/>"),
            4 if self.one_in(3) => format!("{host_is}{port_is}/>"),
            4 => host_is,
            _ => return format!("{start} p:hostName='{host}' p:port='{port}' p:timeout='{timeout}' {password}/>"),
        };
        let info = format!("<bean class='redis.clients.jedis.JedisShardInfo' {password}>{arguments}</bean>");
        let (opening, closing) = if self.rng.bool() {
            ("property name='shardInfo'", "property")
        } else {
            ("constructor-arg", "constructor-arg")
        };
        let ignored = self.sometimes(2, "p:port='7001' p:password='unused' p:timeout='5'");
        format!("{start} {ignored}><{opening}>{info}</{closing}></bean>")
    }

    fn router(&mut self) -> String {
        let keys = if self.rng.bool() { ["east", "west"] } else { ["west", "east"] };
        let template = "org.springframework.data.redis.core.StringRedisTemplate";
        let entries = keys.map(|key| {
            format!("<entry key='{key}'><bean class='{template}' p:connectionFactory-ref='{key}'/></entry>")
        });
        let sides = ["write", "read"].map(|side| {
            let list = keys.map(|key| format!("<value>{key}</value>")).concat();
            let map = format!(
                "<property name='{side}RedisTemplateKeyInstancePairs'><map>{}</map></property>",
                entries.concat()
            );
            format!("<property name='{side}RedisKeys'><list>{list}</list></property>{map}")
        });
        format!("<bean id='router' class='Container$Router'>{}</bean>", sides.concat())
    }

    /// Definitions that override those of other scopes.
    fn overrides(&mut self) -> Vec<String> {
        let id = self.pick(&["east", "west"]);
        let choices = [Self::configurer, Self::configurer, Self::router];
        let mut beans = if self.rng.bool() { vec![choices[self.rng.usize(..3)](self)] } else { Vec::new() };
        beans.extend(self.rng.bool().then(|| self.factory(id)));
        beans
    }

    /// `folder` is that of the file, from which an import may start.
    fn scope(&mut self, mut beans: Vec<String>, folder: &str, depth: u8) -> String {
        while depth < 2 && self.one_in(3) {
            let (name, subfolder) = (self.name() + ".xml", self.pick(&["", "more/"]));
            let (overrides, path) = (self.overrides(), format!("{folder}{subfolder}"));
            let text = self.document(overrides, &path, depth + 1);
            self.files.push((format!("{path}{name}"), text));
            let resource =
                if self.rng.bool() { format!("classpath:{path}{name}") } else { format!("{subfolder}{name}") };
            beans.insert(self.rng.usize(..=beans.len()), format!("<import resource='{resource}'/>"));
        }
        while depth < 2 && self.one_in(3) {
            let (profile, overrides) = (self.pick(&["dev", "live", "!dev", "default", "dev,live"]), self.overrides());
            beans.push(format!("<beans profile='{profile}'>\n{}\n</beans>", self.scope(overrides, folder, depth + 1)));
        }
        beans.join("\n")
    }

    fn document(&mut self, mut beans: Vec<String>, folder: &str, depth: u8) -> String {
        if depth == 0 && self.rng.bool() {
            let another = self.configurer();
            beans.insert(self.rng.usize(..=beans.len()), another);
        }
        let schema = "http://www.springframework.org/schema";
        let locations =
            ["beans", "context", "util"].map(|name| format!("{schema}/{name} {schema}/{name}/spring-{name}.xsd"));
        format!(
            "<beans xmlns='{schema}/beans' xmlns:p='{schema}/p' xmlns:context='{schema}/context' xmlns:util='{schema}/util' \
             xmlns:xsi='http://www.w3.org/2001/XMLSchema-instance' xsi:schemaLocation='{}' {}>\n{}\n</beans>",
            locations.join(" "),
            if depth > 0 { self.sometimes(5, "profile='live'") } else { String::new() },
            self.scope(beans, folder, depth)
        )
    }
}
