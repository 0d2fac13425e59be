//! Who is connected to a shard's server, from `CLIENT LIST`.

use crate::native::guard::names::{Answer, Name};
use crate::native::net::{ADMIN_NAME, Connection};
use crate::native::{Error, Result};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// A connection that has just opened has no name yet. It is another program's only if it stays so for this long.
const GRACE: Duration = Duration::from_millis(1200);
/// Long enough to find programs that connect anew for each request.
pub(crate) const THOROUGH_LOOK: Duration = Duration::from_millis(400);
const PAUSE: Duration = Duration::from_millis(25);
const NAMED_IN_A_MESSAGE: usize = 20;

/// The connections that could use one database of a server.
#[derive(Debug, Default)]
pub(crate) struct Callers {
    /// Those of clients that follow the record, by client and link.
    pub links: BTreeMap<(String, String), Link>,
    /// Those of other programs, by connection id.
    pub others: BTreeMap<String, Other>,
    /// How many connections of the clients that follow the record have subscriptions.
    pub subscribers: usize,
}

#[derive(Debug, Default)]
pub(crate) struct Link {
    pub connections: Vec<String>,
    pub address: String,
    pub answer: Option<Answer>,
}

#[derive(Debug, Clone)]
pub(crate) struct Other {
    pub description: String,
    /// Whether it has begun to work, so that it cannot be one of ours that has yet to give its name.
    pub is_certain: bool,
    pub is_first_release: bool,
}

impl Callers {
    /// It fails with `Redis` if the server does not allow `CLIENT`.
    pub async fn of(server: &Connection, database: u32, allowed: &[String]) -> Result<Self> {
        let list: Vec<u8> = server.query(redis::cmd("CLIENT").arg("LIST")).await?;
        let mut callers = Self::default();
        String::from_utf8_lossy(&list).lines().for_each(|line| callers.add(line, &server.server, database, allowed));
        Ok(callers)
    }

    fn add(&mut self, line: &str, server: &str, database: u32, allowed: &[String]) {
        let field = |name: &str| {
            line.split(' ').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')).unwrap_or_default()
        };
        let (id, name, address, user, command) =
            (field("id"), field("name"), field("addr"), field("user"), field("cmd"));
        let is_here = field("db") == database.to_string();
        if let Some(Name { client, link, answer }) = Name::parse(name) {
            if is_here {
                let link = self.links.entry((client.to_owned(), link.to_owned())).or_default();
                link.connections.push(id.to_owned());
                (link.address, link.answer) = (address.to_owned(), link.answer.take().or(answer));
                self.subscribers += usize::from(field("flags").contains('P'));
            }
            return;
        }
        // Spring Data Redis 1.8 selects database 0 before it gives a connection back to its pool.
        let is_parked = field("db") == "0" && command == "select";
        // A replica gets its flag only at the end of its handshake, which begins with a ping.
        let is_replication = field("flags").contains(['S', 'M']) && !field("flags").contains('O')
            || ["replconf", "psync", "sync"].contains(&command);
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host.trim_matches(['[', ']']));
        let is_allowed = allowed
            .iter()
            .any(|allowed| !allowed.is_empty() && [name, address, host, user].contains(&allowed.as_str()));
        if (is_here || is_parked)
            && !is_replication
            && !is_allowed
            && name != ADMIN_NAME
            && !name.starts_with("sentinel-")
        {
            let is_opening =
                name.is_empty() && (["NULL", "auth"].contains(&command) || command == "ping" && field("age") == "0");
            let description =
                format!("on {server}: from {address}, name {name:?}, user {user:?}, last command {command}");
            let other =
                Other { description, is_certain: !is_opening, is_first_release: Name::is_of_first_release(name) };
            self.others.insert(id.to_owned(), other);
        }
    }
}

/// The other programs that are connected. Looking for a while also finds those that connect anew for each request.
pub(crate) async fn other_programs(
    server: &Connection,
    database: u32,
    allowed: &[String],
    look_for: Duration,
) -> Result<Vec<Other>> {
    let started = Instant::now();
    let mut found = Callers::of(server, database, allowed).await?.others;
    while started.elapsed() < look_for || started.elapsed() < GRACE && found.values().any(|other| !other.is_certain) {
        tokio::time::sleep(PAUSE).await;
        let mut now = Callers::of(server, database, allowed).await?.others;
        found.retain(|id, other| other.is_certain || now.contains_key(id));
        now.retain(|_, other| other.is_certain);
        found.append(&mut now);
    }
    Ok(found.into_values().collect())
}

pub(crate) fn list(others: &[Other]) -> String {
    let named = others.iter().take(NAMED_IN_A_MESSAGE).map(|other| format!("\n  {}", other.description));
    let rest =
        (others.len() > NAMED_IN_A_MESSAGE).then(|| format!("\n  and {} more", others.len() - NAMED_IN_A_MESSAGE));
    named.chain(rest).collect()
}

/// A record of version 2 would stop every client of 0.1.0, so none may be connected when the first is written.
pub(crate) async fn require_no_first_release(server: &Connection, database: u32) -> Result<()> {
    let others = match Callers::of(server, database, &[]).await {
        Err(Error::Redis(_)) => return Ok(()),
        callers => callers?.others,
    };
    let old = Vec::from_iter(others.into_values().filter(|other| other.is_first_release));
    if old.is_empty() {
        return Ok(());
    }
    Err(Error::Refused(format!(
        "clients of shardwise 0.1.0 are connected, and cannot read the record that this would write; upgrade them first:{}",
        list(&old)
    )))
}

/// Ends connections, so that their client must read the record again before it sends anything more.
pub(crate) async fn end(server: &Connection, connections: impl IntoIterator<Item = &String>) -> Result<()> {
    let mut pipeline = redis::pipe();
    connections.into_iter().for_each(|id| _ = pipeline.cmd("CLIENT").arg("KILL").arg("ID").arg(id));
    server.replies(&pipeline).await?.into_iter().try_for_each(crate::native::net::convert::<()>)
}
