//! Visits every primary, replica and Sentinel, and holds each against the job that it is given.

use super::durability::Persistence;
use super::room::Memory;
use crate::Shard;
use crate::native::guard::store;
use crate::native::net::{Connection, Info, Network, concurrently};
use crate::native::{Error, Phase, Result};
use crate::topology::{Address, Servers};
use serde::Serialize;
use std::time::Instant;

const REFOLLOW: &str =
    "run REPLICAOF on it, which replaces its data, or take it out of the file and run `shardwise migrate`";

/// The job that the topology gives a server.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs, reason = "the names explain the variants")]
pub enum NodeRole {
    Primary,
    Replica,
    Sentinel,
}

/// One server. What could not be learned is `None`.
#[derive(Debug, Serialize)]
pub struct NodeReport {
    /// Its shard's name.
    pub shard: String,
    /// Its job in the topology.
    pub role: NodeRole,
    /// Its address.
    pub address: String,
    /// Whether it could be connected to and logged in to.
    pub reachable: bool,
    /// Such as `Redis 8.2.1`.
    pub version: Option<String>,
    /// The quickest of three round trips.
    pub latency_ms: Option<f64>,
    /// The keys in the shard's database, not counting the placement record.
    pub keys: Option<u64>,
    /// The memory that the whole server uses.
    pub memory_bytes: Option<u64>,
    /// How much of its primary's writes a replica has yet to apply.
    pub lag_bytes: Option<u64>,
    /// How far a migration has come on a primary.
    pub phase: Option<Phase>,
    /// What is wrong with it.
    pub problems: Vec<String>,
}

pub(crate) struct Node<'a> {
    pub shard: &'a Shard,
    pub report: NodeReport,
    pub info: Option<Info>,
    /// Whether a caller who read from it would get another shard's data, or none.
    pub gives_wrong_data: bool,
    /// The commands that tools need and that it does not allow.
    pub lacks: Vec<&'static str>,
    /// Whether any Sentinel watches it, in the topology or not.
    pub is_watched: bool,
    /// Whether it is a primary with no persistence.
    pub saves_nothing: bool,
}

impl Node<'_> {
    pub fn name(&self) -> String {
        format!("{} (shard {})", self.report.address, self.report.shard)
    }

    pub fn memory(&self) -> Option<Memory> {
        self.info.as_ref().map(|info| Memory::from_info(info, info, self.shard.settings().database))
    }
}

pub(crate) async fn inspect<'a>(network: &Network, shards: &'a [Shard]) -> Vec<Node<'a>> {
    let nodes = concurrently(shards.iter().map(|shard| visit_shard(network, shard))).await;
    let mut nodes: Vec<Node<'_>> = nodes.into_iter().flatten().collect();
    for position in 0..nodes.len() {
        let twin = find_twin(&nodes, position);
        let (problem, lag_bytes) = judge_role(&nodes, position);
        let node = &mut nodes[position];
        let is_cut_off = node.info.as_ref().is_some_and(|info| info.text("master_link_status") == "down");
        let is_listed = !node.shard.has_sentinels();
        node.gives_wrong_data = problem.is_some() && node.report.role == NodeRole::Replica && is_listed && !is_cut_off;
        node.report.problems.extend(twin.into_iter().chain(problem));
        node.report.lag_bytes = lag_bytes;
    }
    nodes
}

async fn visit_shard<'a>(network: &Network, shard: &'a Shard) -> Vec<Node<'a>> {
    let (primary, replicas) = futures_util::join!(network.primary_address(shard), network.all_replicas(shard));
    // Just after a failover a Sentinel still lists the promoted server among the replicas.
    let replicas =
        replicas.unwrap_or_default().into_iter().filter(|(address, _)| primary.as_ref().ok() != Some(address));
    let mut servers = Vec::from_iter(replicas.map(|(address, _)| (NodeRole::Replica, Ok(address))));
    servers.insert(0, (NodeRole::Primary, primary));
    if let Servers::Sentinel { sentinels, .. } = shard.servers() {
        servers.extend(sentinels.iter().map(|address| (NodeRole::Sentinel, Ok(address.clone()))));
    }
    concurrently(servers.into_iter().map(|(role, address)| visit(network, shard, role, address))).await
}

async fn visit<'a>(network: &Network, shard: &'a Shard, role: NodeRole, address: Result<Address>) -> Node<'a> {
    let report = NodeReport {
        shard: shard.name().to_owned(),
        role,
        address: address.as_ref().map_or_else(|_| "unknown".to_owned(), Address::to_string),
        reachable: false,
        version: None,
        latency_ms: None,
        keys: None,
        memory_bytes: None,
        lag_bytes: None,
        phase: None,
        problems: Vec::new(),
    };
    let mut node = Node {
        shard,
        report,
        info: None,
        gives_wrong_data: false,
        lacks: Vec::new(),
        is_watched: false,
        saves_nothing: false,
    };
    let look = async {
        let connection = match role {
            NodeRole::Sentinel => network.connect_to_sentinel(shard, &address?).await?,
            _ => network.connect_admin(shard, &address?).await?,
        };
        node.report.reachable = true;
        node.read(&connection).await
    };
    let outcome = look.await.map_err(Error::before_sending);
    let advice = match (role, &outcome) {
        (NodeRole::Replica, Err(Error::Unavailable(_))) if shard.has_sentinels() => {
            "; start this replica, or run SENTINEL RESET on each Sentinel to forget it"
        }
        (NodeRole::Replica, Err(Error::Unavailable(_))) => "; start this replica, or take it out of the file",
        _ => "",
    };
    node.report.problems.extend(outcome.err().map(|error| format!("{error}{advice}")));
    node
}

impl Node<'_> {
    async fn read(&mut self, connection: &Connection) -> Result<()> {
        let report = &mut self.report;
        for _ in 0..3 {
            let started = Instant::now();
            connection.replies(redis::pipe().ping()).await?;
            report.latency_ms =
                Some(report.latency_ms.unwrap_or(f64::MAX).min(started.elapsed().as_micros() as f64 / 1000.0));
        }
        self.info = connection.info("default").await.ok();
        report.version = self.info.as_ref().map(Info::version);
        report.memory_bytes = self.info.as_ref().map(|info| info.number("used_memory")).filter(|&bytes| bytes > 0);
        if let (NodeRole::Sentinel, Servers::Sentinel { master_name, .. }) = (report.role, self.shard.servers()) {
            let question = redis::cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(master_name).take();
            let unmonitored = || {
                Error::Config(format!(
                    "the Sentinel of {} does not monitor {master_name:?}; run SENTINEL MONITOR on it, or take it out of the file",
                    connection.server
                ))
            };
            return connection.query::<Option<Vec<String>>>(&question).await?.map(drop).ok_or_else(unmonitored);
        }
        if self.info.as_ref().is_some_and(|info| info.number("cluster_enabled") == 1) {
            return Err(Error::Config(format!(
                "{} is in cluster mode; shardwise needs standalone servers",
                connection.server
            )));
        }
        let keys = connection.query::<u64>(&redis::cmd("DBSIZE")).await.ok();
        let has_record = !store::read_head(connection).await?.is_empty();
        report.keys = keys.map(|keys| keys.saturating_sub(has_record.into()));
        self.is_watched = is_watched(connection).await;
        self.saves_nothing =
            report.role == NodeRole::Primary && matches!(Persistence::of(connection).await, Ok(Persistence::None));
        let probes =
            [("CLIENT", &["GETNAME"][..]), ("COMMAND", &["COUNT"]), ("MEMORY", &["USAGE", crate::native::RECORD_KEY])];
        for (name, arguments) in probes {
            if let Err(Error::Redis(_)) = connection.query::<()>(redis::cmd(name).arg(arguments)).await {
                self.lacks.push(name);
            }
        }
        Ok(())
    }
}

/// Sentinels find each other through a channel on every server that they watch.
pub(crate) async fn is_watched(server: &Connection) -> bool {
    let watchers = server.query::<(String, u32)>(redis::cmd("PUBSUB").arg("NUMSUB").arg("__sentinel__:hello")).await;
    watchers.is_ok_and(|(_, count)| count > 0)
}

/// Servers are told apart by the ids that they report, since one server can have many addresses.
fn find_twin(nodes: &[Node<'_>], position: usize) -> Option<String> {
    let node = Some(&nodes[position]).filter(|node| node.report.role != NodeRole::Sentinel)?;
    let info = node.info.as_ref()?;
    let twin = nodes[..position].iter().find(|other| {
        let has_same_data =
            other.shard.settings().database == node.shard.settings().database || other.report.role != node.report.role;
        let is_same_listing = other.report.address == node.report.address && other.report.shard == node.report.shard;
        has_same_data && !is_same_listing && other.info.as_ref().is_some_and(|theirs| theirs.is_same_process(info))
    });
    twin.map(|twin| format!("{} and {} are one server; correct an address in the file", node.name(), twin.name()))
}

/// What is wrong with a server's role, and a replica's lag.
fn judge_role(nodes: &[Node<'_>], position: usize) -> (Option<String>, Option<u64>) {
    let node @ Node { shard, report, info: Some(info), .. } = &nodes[position] else { return (None, None) };
    let follows = format!("{}:{}", info.text("master_host"), info.text("master_port"));
    let primaries = || {
        nodes
            .iter()
            .filter(|other| other.report.role == NodeRole::Primary)
            .filter_map(|other| Some((other, other.info.as_ref()?)))
    };
    let problem = match (report.role, info.is_replica()) {
        (NodeRole::Primary, true) => {
            format!("is listed as a primary, but is a replica of {follows}; `shardwise export` shows the one in use")
        }
        (NodeRole::Replica, false) if primaries().any(|(_, primary)| primary.is_same_process(info)) => {
            "is listed as a replica, but is a primary; `shardwise export` shows the servers in use".to_owned()
        }
        (NodeRole::Replica, false) if shard.has_sentinels() => {
            "follows no primary; its Sentinels mend that within a minute".to_owned()
        }
        (NodeRole::Replica, false) => format!(
            "is listed as a replica, but follows no primary; unless it has later data than the listed one, {REFOLLOW}"
        ),
        (NodeRole::Replica, true) if info.is_fenced() => {
            format!("is fenced, since it was replaced as the primary; {REFOLLOW}")
        }
        (NodeRole::Replica, true) if info.text("master_link_status") == "down" => {
            format!(
                "is cut off from {follows}, or is still copying it; its log says which, and if that is not its shard's primary, {REFOLLOW}"
            )
        }
        (NodeRole::Replica, true) => match primaries().find(|(other, _)| std::ptr::eq(other.shard, *shard)) {
            None => return (None, None),
            Some((_, own)) if info.follows(own) => {
                return (None, Some(own.number("master_repl_offset").saturating_sub(info.number("slave_repl_offset"))));
            }
            Some(_) => match primaries().find(|(_, theirs)| info.follows(theirs)) {
                Some((other, _)) => {
                    format!("follows the primary of shard {}, not its own; {REFOLLOW}", other.report.shard)
                }
                None => format!("follows {follows}, which is not its shard's primary; {REFOLLOW}"),
            },
        },
        _ => return (None, None),
    };
    (Some(format!("{} {problem}", node.name())), None)
}
