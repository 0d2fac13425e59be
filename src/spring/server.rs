//! Follows a template to its connection factory, and reads the server's address and settings.

use super::bean::{Argument, Bean};
use super::container::Container;
use super::notes::Notes;
use super::value::{Form, Value};
use super::xml::Element;
use super::{ImportError, Origin};
use std::net::Ipv6Addr;
use std::num::NonZeroU16;

const FACTORIES: [&str; 2] = ["JedisConnectionFactory", "LettuceConnectionFactory"];
const SHARD_INFO: &str = "JedisShardInfo";
const DEFAULT_PORT: u16 = 6379;

pub(super) struct Server {
    /// What messages call its connection factory.
    pub label: String,
    pub origin: Origin,
    /// `host:port`, in lower case.
    pub address: String,
    pub tls: bool,
    pub database: u32,
    pub timeout_ms: Option<u32>,
    pub pool_size: Option<u32>,
    pub username: Option<String>,
    /// Only for telling which servers share a password.
    pub password: Option<String>,
}

impl Server {
    pub fn new<'xml>(
        container: &Container<'xml>,
        template: &Value<'xml>,
        notes: &mut Notes,
    ) -> Result<Self, ImportError> {
        let mut factory = connection_factory(container, template.bean(container)?, notes)?;
        apply_arguments(container, &mut factory)?;
        if !FACTORIES.contains(&factory.class) && !factory.properties.contains_key("hostName") {
            return Err(factory.fault("it has no hostName, and is not a Jedis or Lettuce connection factory"));
        }
        apply_shard_info(container, &mut factory, notes)?;
        let is_nested = |name: &str| name.contains('.') && !name.starts_with("poolConfig.");
        if let Some((_, value)) = factory.properties.iter().find(|(name, _)| is_nested(name)) {
            return Err(
                value.fault("a nested property is not read; set hostName, port and database on the connection factory")
            );
        }
        let host = factory.take("hostName").map(|value| host(container, &value)).transpose()?;
        let port = factory.take("port").map(|value| value.number(container, "a port from 1 to 65535")).transpose()?;
        let mut whole_number =
            |name| factory.take(name).map(|value| value.number(container, "a whole number from 0")).transpose();
        let (database, timeout_ms) = (whole_number("database")?.unwrap_or(0), whole_number("timeout")?);
        let username = factory.take("username").map(|value| value.text(container)).transpose()?;
        let password = factory.take("password").map(|value| value.secret(container)).transpose()?;
        let server = Self {
            label: factory.label.clone(),
            origin: factory.origin.clone(),
            address: format!(
                "{}:{}",
                host.as_deref().unwrap_or("localhost"),
                port.map_or(DEFAULT_PORT, NonZeroU16::get)
            ),
            tls: factory.take("useSsl").map(|value| value.flag(container)).transpose()?.unwrap_or(false),
            database,
            timeout_ms,
            pool_size: factory.take("poolConfig").map(|pool| pool_size(container, &pool, notes)).transpose()?.flatten(),
            username: username.filter(|name| !name.is_empty()),
            password: password.filter(|password| !password.is_empty()),
        };
        notes.leave_rest(&factory);
        Ok(server)
    }
}

fn connection_factory<'xml>(
    container: &Container<'xml>,
    mut template: Bean<'xml>,
    notes: &mut Notes,
) -> Result<Bean<'xml>, ImportError> {
    let reference = match template.arguments.pop() {
        Some(argument) => template.take("connectionFactory").unwrap_or(argument.value),
        None => template.require("connectionFactory")?,
    };
    let factory = reference.bean(container)?;
    if factory.properties.contains_key("connectionFactory") {
        let cause = "is a template, not a connection factory: the reference is wrong or circular";
        return Err(reference.fault(format_args!("{} {cause}", factory.label)));
    }
    let serializer = template.properties.get("keySerializer").or(template.properties.get("defaultSerializer"));
    notes.has_jdk_keys |= match serializer {
        Some(value) => value.bean(container).is_ok_and(|bean| bean.class == "JdkSerializationRedisSerializer"),
        None => template.class == "RedisTemplate",
    };
    notes.leave_rest(&template);
    Ok(factory)
}

/// Turns constructor arguments into the properties that they stand for. Any other could change the server.
fn apply_arguments<'xml>(container: &Container<'xml>, bean: &mut Bean<'xml>) -> Result<(), ImportError> {
    let mut given = Vec::new();
    for Argument { key, value: argument, .. } in take_arguments(bean)? {
        if argument.is_text() {
            given.push(address_argument(&key, argument)?);
            continue;
        }
        let mut inner = argument.bean(container)?;
        match inner.class {
            class if class.ends_with("PoolConfig") => given.push(("poolConfig".to_owned(), argument)),
            SHARD_INFO => given.push(("shardInfo".to_owned(), argument)),
            "RedisStandaloneConfiguration" => {
                for Argument { key, value: argument, .. } in take_arguments(&mut inner)? {
                    given.push(address_argument(&key, argument)?);
                }
                given.extend(inner.properties);
            }
            "RedisSentinelConfiguration" => {
                let fix =
                    "give the factory a hostName, import, then write \"sentinels\" and \"master_name\" for the shard";
                return Err(argument.fault(format_args!("Sentinels are not imported; {fix}")));
            }
            _ => return Err(argument.fault("it is not a pool, a JedisShardInfo or a RedisStandaloneConfiguration")),
        }
    }
    // Setters run after the constructor, so they win.
    bean.properties = given.into_iter().chain(std::mem::take(&mut bean.properties)).collect();
    Ok(())
}

/// A factory with a `shardInfo` takes its address, password and timeout from that, and ignores its own.
fn apply_shard_info<'xml>(
    container: &Container<'xml>,
    factory: &mut Bean<'xml>,
    notes: &mut Notes,
) -> Result<(), ImportError> {
    let Some(value) = factory.take("shardInfo") else {
        let is_shard_info = |element: &&Element| element.attribute("class").is_some_and(|it| it.ends_with(SHARD_INFO));
        if factory.autowires && container.definitions.iter().any(is_shard_info) {
            return Err(factory.fault("autowiring could give it a shardInfo; set autowire=\"no\", or set the property"));
        }
        return Ok(());
    };
    let mut info = value.bean(container)?;
    if info.class != SHARD_INFO {
        return Err(value.fault("it is not a JedisShardInfo"));
    }
    for name in ["hostName", "port", "password", "timeout"] {
        if factory.take(name).is_some() {
            notes.leave(&format!("property \"{name}\", which shardInfo overrides"), &factory.label);
        }
    }
    let arguments = take_arguments(&mut info)?;
    let count = arguments.len();
    if count == 1 {
        // Unlike the others, the constructor that takes only a host sets no default timeout.
        factory.properties.insert("timeout".to_owned(), Value::new(Form::Text("0"), &info.origin, String::new(), None));
    }
    for Argument { key, class, value } in arguments {
        let name = match (key.as_str(), class) {
            ("host", _) | ("0", None | Some("String" | "java.lang.String")) => "hostName",
            ("port", _) | ("1", Some("int")) => "port",
            ("1", None) if count == 3 || value.text(container)?.parse() == Ok(DEFAULT_PORT) => "port",
            ("1", None) if count == 2 => {
                let cause = "with no type, Spring passes it as the shard's name, and uses port 6379";
                return Err(value.fault(format_args!("{cause}; if it is the port, add type=\"int\"")));
            }
            ("timeout" | "soTimeout", _) | ("2", Some("int")) if count < 5 => "timeout",
            ("name" | "weight", _) | ("1" | "2", Some("String" | "java.lang.String")) => continue,
            _ => return Err(value.fault("its meaning is unclear; give it the name host, port, timeout or name")),
        };
        factory.properties.insert(name.to_owned(), value);
    }
    for (own, name) in [("password", "password"), ("timeout", "timeout"), ("soTimeout", "timeout")] {
        factory.properties.extend(info.take(own).map(|value| (name.to_owned(), value)));
    }
    notes.leave_rest(&info);
    Ok(())
}

fn take_arguments<'xml>(bean: &mut Bean<'xml>) -> Result<Vec<Argument<'xml>>, ImportError> {
    if bean.is_from_factory {
        return Err(bean.fault("a factory-method makes it, so its server is unknown; set hostName and port instead"));
    }
    Ok(std::mem::take(&mut bean.arguments))
}

fn address_argument<'xml>(key: &str, argument: Value<'xml>) -> Result<(String, Value<'xml>), ImportError> {
    match key {
        "0" | "host" | "hostName" => Ok(("hostName".to_owned(), argument)),
        "1" | "port" => Ok(("port".to_owned(), argument)),
        _ => Err(argument.fault("it is neither the host nor the port")),
    }
}

/// A URL is refused here, since its password would pass into the topology.
fn host<'xml>(container: &Container<'xml>, value: &Value<'xml>) -> Result<String, ImportError> {
    let host = value.text(container)?.to_ascii_lowercase();
    match host.trim_matches(['[', ']']).parse::<Ipv6Addr>() {
        Ok(address) => Ok(format!("[{address}]")),
        Err(_) if host.contains([':', '/', '@']) => Err(value.fault("it is not a bare host name or IP address")),
        Err(_) => Ok(host),
    }
}

fn pool_size<'xml>(
    container: &Container<'xml>,
    pool: &Value<'xml>,
    notes: &mut Notes,
) -> Result<Option<u32>, ImportError> {
    let mut pool = pool.bean(container)?;
    let limit = pool.take("maxTotal").or_else(|| pool.take("maxActive"));
    let limit: Option<i32> = limit.map(|value| value.number(container, "a whole number")).transpose()?;
    if limit.is_some_and(|limit| limit < 1) {
        notes.leave("a pool with no limit", &pool.label);
    }
    notes.leave_rest(&pool);
    Ok(limit.filter(|&limit| limit > 0).map(i32::unsigned_abs))
}
