//! A shard's settings and servers, and that no server has two jobs.

use crate::topology::problem::Problems;
use crate::topology::{
    Address, AddressError, Credentials, Password, Sensitive, Servers, Settings, SettingsEntry, Shard, ShardEntry,
};
use fnv::FnvHashMap;
use std::time::Duration;

const DEFAULT_TIMEOUT_MS: u32 = 2000;
const DEFAULT_POOL_SIZE: u32 = 32;
const REDIS_PORT: u16 = 6379;
const SENTINEL_PORT: u16 = 26379;
const MAX_WEIGHT: f64 = 1e9;

/// Builds shards one by one, remembering which servers are taken.
pub(super) struct ShardBuilder {
    defaults: SettingsEntry,
    uses: FnvHashMap<String, Vec<Use>>,
}

struct Use {
    path: String,
    database: u32,
    is_primary: bool,
}

/// An address, its path, and the database that it names.
type Listed = (Address, String, Option<u32>);

impl ShardBuilder {
    pub fn new(defaults: SettingsEntry, problems: &mut Problems) -> Self {
        check_settings("$.defaults", &defaults, problems);
        Self { defaults, uses: FnvHashMap::default() }
    }

    pub fn build(&mut self, path: &str, index: usize, entry: &ShardEntry, problems: &mut Problems) -> Option<Shard> {
        check_settings(path, &entry.settings, problems);
        let weight = entry.weight.as_ref().and_then(serde_json::Number::as_f64).unwrap_or(1.0);
        if weight <= 0.0 || weight > MAX_WEIGHT {
            let fix = "write a number above 0 and up to a billion; to empty a shard, remove it from the list";
            problems.add(&format!("{path}.weight"), "the weight is out of range", fix);
        }
        let mut settings = self.settings(&entry.settings);
        let servers = if entry.sentinels.is_empty() && entry.master_name.is_none() {
            self.fixed_servers(path, entry, &mut settings, problems)
        } else {
            self.sentinel_servers(path, entry, &settings, problems)
        };
        Some(Shard { index, name: entry.name.clone(), weight, servers: servers?, settings })
    }

    fn settings(&self, own: &SettingsEntry) -> Settings {
        let defaults = &self.defaults;
        let password_of = |entry: &SettingsEntry| {
            let text = entry.password.clone().map(Password::Text);
            let variable = entry.password_env.clone().map(Password::Env);
            text.or(variable).or(entry.password_file.clone().map(Password::File))
        };
        let stated_timeout_ms = own.timeout_ms.or(defaults.timeout_ms);
        let timeout_ms = stated_timeout_ms.unwrap_or(DEFAULT_TIMEOUT_MS);
        Settings {
            database: own.database.or(defaults.database).unwrap_or(0),
            timeout: (timeout_ms > 0).then(|| Duration::from_millis(timeout_ms.into())),
            has_stated_timeout: stated_timeout_ms.is_some(),
            pool_size: own.pool_size.or(defaults.pool_size).unwrap_or(DEFAULT_POOL_SIZE),
            credentials: Credentials {
                username: either(&own.username, &defaults.username),
                password: password_of(own).or_else(|| password_of(defaults)),
            },
            tls: own.tls.or(defaults.tls).unwrap_or(false),
            ca_file: either(&own.ca_file, &defaults.ca_file),
            cert_file: either(&own.cert_file, &defaults.cert_file),
            key_file: if own.cert_file.is_some() { &own.key_file } else { &defaults.key_file }.clone(),
            stale_reads: own.stale_reads.or(defaults.stale_reads).unwrap_or(false),
        }
    }

    fn fixed_servers(
        &mut self,
        path: &str,
        entry: &ShardEntry,
        settings: &mut Settings,
        problems: &mut Problems,
    ) -> Option<Servers> {
        let primary_path = format!("{path}.primary");
        let primary = match &entry.primary {
            Some(text) => {
                address(primary_path.clone(), text, REDIS_PORT, settings.tls, &settings.credentials, problems)
            }
            None => {
                let fix = "add \"primary\": \"host:port\", or \"sentinels\" and \"master_name\"";
                problems.add(&primary_path, "the shard has no primary", fix);
                None
            }
        };
        let replicas_path = format!("{path}.replicas");
        let replicas =
            addresses(&replicas_path, &entry.replicas, REDIS_PORT, settings.tls, &settings.credentials, problems);
        let primary_database = primary.as_ref().and_then(|(_, _, database)| *database);
        settings.database = entry.settings.database.or(primary_database).unwrap_or(settings.database);
        for (address, path, database) in primary.iter().chain(&replicas) {
            if let Some(database) = database.filter(|&database| database != settings.database) {
                let cause = format!("the URL names database {database}, but the shard uses {}", settings.database);
                problems.add(path, &cause, "use one database for the whole shard");
            }
            let server = format!("{}:{}", address.host(), address.port());
            let usage = Use { path: path.clone(), database: settings.database, is_primary: *path == primary_path };
            self.claim(server, usage, problems);
        }
        Some(Servers::Fixed { primary: primary?.0, replicas: replicas.into_iter().map(|listed| listed.0).collect() })
    }

    fn sentinel_servers(
        &mut self,
        path: &str,
        entry: &ShardEntry,
        settings: &Settings,
        problems: &mut Problems,
    ) -> Option<Servers> {
        if entry.primary.is_some() || !entry.replicas.is_empty() {
            problems.add(
                path,
                "the shard has both Sentinels and addresses",
                "keep \"primary\" and \"replicas\", or \"sentinels\" and \"master_name\"",
            );
        }
        let sentinels_path = format!("{path}.sentinels");
        if entry.sentinels.is_empty() {
            problems.add(&sentinels_path, "the shard has a master name but no Sentinels", "list their addresses");
        }
        let (own, defaults) = (&entry.settings, &self.defaults);
        let credentials = Credentials {
            username: either(&own.sentinel_username, &defaults.sentinel_username),
            password: either(&own.sentinel_password_env, &defaults.sentinel_password_env).map(Password::Env),
        };
        let sentinels =
            addresses(&sentinels_path, &entry.sentinels, SENTINEL_PORT, settings.tls, &credentials, problems);
        let name_path = format!("{path}.master_name");
        let Some(master_name) = entry.master_name.clone().filter(|name| !name.is_empty()) else {
            problems.add(&name_path, "the shard has Sentinels but no master name", "add the name that they monitor");
            return None;
        };
        for (sentinel, path, database) in &sentinels {
            if database.is_some() {
                problems.add(path, "a Sentinel has no database", "set \"database\" on the shard");
            }
            let usage = Use { path: path.clone(), database: settings.database, is_primary: true };
            self.claim(format!("master \"{}\" of {sentinel}", master_name.escape_debug()), usage, problems);
        }
        Some(Servers::Sentinel { sentinels: sentinels.into_iter().map(|listed| listed.0).collect(), master_name })
    }

    fn claim(&mut self, server: String, new: Use, problems: &mut Problems) {
        let uses = self.uses.entry(server.clone()).or_default();
        match uses.iter().find(|old| old.is_primary != new.is_primary || old.database == new.database) {
            Some(old) if old.is_primary != new.is_primary => {
                let cause = format!("{server} is both a primary and a replica (see {})", old.path);
                problems.add(&new.path, &cause, "list it once; a shard with no replicas reads from its primary");
            }
            Some(old) => {
                let cause = format!("database {} of {server} is already used by {}", new.database, old.path);
                problems.add(&new.path, &cause, "give each shard its own server or its own database");
            }
            None => uses.push(new),
        }
    }
}

fn either(own: &Option<String>, default: &Option<String>) -> Option<String> {
    own.as_ref().or(default.as_ref()).cloned()
}

fn addresses(
    path: &str,
    texts: &[Sensitive],
    port: u16,
    tls: bool,
    login: &Credentials,
    problems: &mut Problems,
) -> Vec<Listed> {
    let parse = |(index, text)| address(format!("{path}[{index}]"), text, port, tls, login, problems);
    texts.iter().enumerate().filter_map(parse).collect()
}

fn address(
    path: String,
    text: &Sensitive,
    port: u16,
    tls: bool,
    login: &Credentials,
    problems: &mut Problems,
) -> Option<Listed> {
    match Address::parse(text.expose(), port, tls, login) {
        Ok((address, _)) if tls && !address.is_tls() && address.socket_path().is_none() => {
            problems.add(
                &path,
                "redis:// is not encrypted, but \"tls\" is true",
                "write rediss://, or set \"tls\" to false for this shard",
            );
            None
        }
        Ok((address, database)) => Some((address, path, database)),
        Err(error) => {
            let fix = match error {
                AddressError::Credentials | AddressError::LoneLogin => "use \"username\" and \"password_env\"",
                AddressError::Weakens(_) => {
                    "remove it, and name the server's authority in \"ca_file\" if it is private"
                }
                AddressError::UnknownParameter(_) | AddressError::MalformedParameter => {
                    "remove it, or use a setting such as \"ca_file\", \"cert_file\" or \"password_env\""
                }
                AddressError::SocketPath => "write unix:///run/redis/redis.sock",
                _ => "write host:port, [::1]:port, redis://host:port/database or rediss://host:port/database",
            };
            problems.add(&path, &error.to_string(), fix);
            None
        }
    }
}

fn check_settings(path: &str, entry: &SettingsEntry, problems: &mut Problems) {
    if entry.pool_size == Some(0) {
        problems.add(&format!("{path}.pool_size"), "the pool has no room", "write 1 or more");
    }
    if entry.password.is_some() && entry.password_env.is_some() {
        problems.add(&format!("{path}.password"), "\"password\" and \"password_env\" are both given", "keep one");
    }
    if entry.password_file.is_some() && (entry.password.is_some() || entry.password_env.is_some()) {
        problems.add(&format!("{path}.password_file"), "another field gives the password too", "keep one");
    }
    if entry.key_file.is_some() && entry.cert_file.is_none() {
        problems.add(&format!("{path}.key_file"), "a key is of no use alone", "add \"cert_file\" beside it");
    }
    for (field, name) in
        [("password_env", &entry.password_env), ("sentinel_password_env", &entry.sentinel_password_env)]
    {
        let is_variable = |name: &str| {
            name.starts_with(|c: char| !c.is_ascii_digit())
                && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_')
        };
        if name.as_deref().is_some_and(|name| !is_variable(name)) {
            let cause = "this is not the name of an environment variable";
            problems.add(&format!("{path}.{field}"), cause, "write a name such as REDIS_PASSWORD, without a $");
        }
    }
}
