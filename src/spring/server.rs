//! Follows a template to its connection factory, and reads the server's address and settings.

use super::Fault;
use super::bean::Bean;
use super::container::Container;
use super::notes::Notes;
use super::value::Value;
use std::net::Ipv6Addr;
use std::num::NonZeroU16;

const FACTORIES: [&str; 2] = ["JedisConnectionFactory", "LettuceConnectionFactory"];
const DEFAULT_PORT: u16 = 6379;

pub(super) struct Server {
    /// What messages call its connection factory.
    pub label: String,
    pub line: usize,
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
    pub fn new<'xml>(container: &Container<'xml>, template: &Value<'xml>, notes: &mut Notes) -> Result<Self, Fault> {
        let mut factory = connection_factory(container, template.bean(container)?, notes)?;
        apply_arguments(container, &mut factory)?;
        if !FACTORIES.contains(&factory.class) && !factory.properties.contains_key("hostName") {
            return Err(factory.fault("it has no hostName, and is not a Jedis or Lettuce connection factory"));
        }
        if let Some(value) = factory.take("shardInfo") {
            return Err(value.fault("it is not read; set hostName, port and password on the connection factory"));
        }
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
            line: factory.line,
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
) -> Result<Bean<'xml>, Fault> {
    let reference = match template.arguments.pop() {
        Some((_, argument)) => template.take("connectionFactory").unwrap_or(argument),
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
fn apply_arguments<'xml>(container: &Container<'xml>, bean: &mut Bean<'xml>) -> Result<(), Fault> {
    let mut given = Vec::new();
    for (key, argument) in take_arguments(bean)? {
        if argument.is_text() {
            given.push(address_argument(&key, argument)?);
            continue;
        }
        let mut inner = argument.bean(container)?;
        match inner.class {
            class if class.ends_with("PoolConfig") => given.push(("poolConfig".to_owned(), argument)),
            "RedisStandaloneConfiguration" => {
                for (key, argument) in take_arguments(&mut inner)? {
                    given.push(address_argument(&key, argument)?);
                }
                given.extend(inner.properties);
            }
            "RedisSentinelConfiguration" => {
                let fix =
                    "give the factory a hostName, import, then write \"sentinels\" and \"master_name\" for the shard";
                return Err(argument.fault(format_args!("Sentinels are not imported; {fix}")));
            }
            _ => return Err(argument.fault("it is neither a pool nor a RedisStandaloneConfiguration")),
        }
    }
    // Setters run after the constructor, so they win.
    bean.properties = given.into_iter().chain(std::mem::take(&mut bean.properties)).collect();
    Ok(())
}

fn take_arguments<'xml>(bean: &mut Bean<'xml>) -> Result<Vec<(String, Value<'xml>)>, Fault> {
    if bean.is_from_factory {
        return Err(bean.fault("a factory-method makes it, so its server is unknown; set hostName and port instead"));
    }
    Ok(std::mem::take(&mut bean.arguments))
}

fn address_argument<'xml>(key: &str, argument: Value<'xml>) -> Result<(String, Value<'xml>), Fault> {
    match key {
        "0" | "host" | "hostName" => Ok(("hostName".to_owned(), argument)),
        "1" | "port" => Ok(("port".to_owned(), argument)),
        _ => Err(argument.fault("it is neither the host nor the port")),
    }
}

/// A URL is refused here, since its password would pass into the topology.
fn host<'xml>(container: &Container<'xml>, value: &Value<'xml>) -> Result<String, Fault> {
    let host = value.text(container)?.to_ascii_lowercase();
    match host.trim_matches(['[', ']']).parse::<Ipv6Addr>() {
        Ok(address) => Ok(format!("[{address}]")),
        Err(_) if host.contains([':', '/', '@']) => Err(value.fault("it is not a bare host name or IP address")),
        Err(_) => Ok(host),
    }
}

fn pool_size<'xml>(container: &Container<'xml>, pool: &Value<'xml>, notes: &mut Notes) -> Result<Option<u32>, Fault> {
    let mut pool = pool.bean(container)?;
    let limit = pool.take("maxTotal").or_else(|| pool.take("maxActive"));
    let limit: Option<i32> = limit.map(|value| value.number(container, "a whole number")).transpose()?;
    if limit.is_some_and(|limit| limit < 1) {
        notes.leave("a pool with no limit", &pool.label);
    }
    notes.leave_rest(&pool);
    Ok(limit.filter(|&limit| limit > 0).map(i32::unsigned_abs))
}
