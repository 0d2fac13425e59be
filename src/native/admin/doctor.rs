//! Holds the live servers against a topology, changing nothing.

use crate::native::guard::record::Record;
use crate::native::guard::store;
use crate::native::guard::verdict::{Holding, Verdict, judge_unmarked};
use crate::native::net::{Deployment, Info, concurrently};
use crate::native::{Error, Phase, Result};
use crate::topology::{Address, Servers};
use crate::{Shard, Topology};
use serde::Serialize;
use std::time::Instant;

/// A replica that is this far behind is worth a warning.
const LAG_WARNING_BYTES: u64 = 16 * 1024 * 1024;

/// What [`diagnose`] found.
#[derive(Debug, Default, Serialize)]
pub struct Diagnosis {
    /// Every server, shard by shard.
    pub nodes: Vec<NodeReport>,
    /// What keeps the topology from serving rightly.
    pub problems: Vec<String>,
    /// What is worth knowing.
    pub warnings: Vec<String>,
    /// How far a moving topology's migration has come, on the shard that is furthest behind.
    pub migration: Option<Phase>,
    /// A record that one of the servers holds.
    #[serde(skip)]
    pub record: Option<Record>,
}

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
    /// How far a moving topology's migration has come on a primary.
    pub phase: Option<Phase>,
    /// What is wrong with it.
    pub problems: Vec<String>,
    #[serde(skip)]
    pub(super) is_down: bool,
    #[serde(skip)]
    pub(super) is_cut_off: bool,
}

struct Visit<'a> {
    shard: &'a Shard,
    report: NodeReport,
    info: Option<Info>,
    holding: Result<Holding>,
}

/// Visits every primary, replica and Sentinel.
pub async fn diagnose(topology: Topology) -> Diagnosis {
    let deployment = &Deployment::new(topology, None);
    let visits =
        concurrently(deployment.topology.all_shards().iter().map(|shard| visit_shard(deployment, shard))).await;
    let mut visits: Vec<Visit<'_>> = visits.into_iter().flatten().collect();
    let mut diagnosis = Diagnosis::default();
    for position in 0..visits.len() {
        let (problems, lag_bytes) = judge_server(&visits, position);
        visits[position].report.problems.extend(problems);
        visits[position].report.lag_bytes = lag_bytes;
    }
    judge_placement(deployment, &mut visits, &mut diagnosis);
    for Visit { report, info, .. } in visits {
        let server = format!("{} (shard {})", report.address, report.shard);
        if report.reachable && info.is_none() && report.role != NodeRole::Sentinel {
            diagnosis.warnings.push(format!(
                "the user may not run INFO on {server}, so its role is unchecked and clients read from primaries only"
            ));
        }
        if let Some(databases) = info
            .as_ref()
            .map(Info::databases)
            .filter(|used| !used.is_empty() && diagnosis.record.is_none() && report.keys == Some(0))
        {
            diagnosis.warnings.push(format!(
                "{server} is empty in the shard's database, and holds keys in {databases:?}; is \"database\" right?"
            ));
        }
        if let Some(lag) = report.lag_bytes.filter(|&lag| lag > LAG_WARNING_BYTES) {
            diagnosis.warnings.push(format!("{server} is {lag} bytes behind its primary"));
        }
        for problem in &report.problems {
            if !diagnosis.problems.contains(problem) {
                diagnosis.problems.push(problem.clone());
            }
        }
        diagnosis.nodes.push(report);
    }
    diagnosis
}

async fn visit_shard<'a>(deployment: &Deployment, shard: &'a Shard) -> Vec<Visit<'a>> {
    let (primary, replicas) =
        futures_util::join!(deployment.primary_address(shard), deployment.replica_addresses(shard));
    let mut servers = vec![(NodeRole::Primary, primary)];
    servers.extend(replicas.unwrap_or_default().into_iter().map(|address| (NodeRole::Replica, Ok(address))));
    if let Servers::Sentinel { sentinels, .. } = shard.servers() {
        servers.extend(sentinels.iter().map(|address| (NodeRole::Sentinel, Ok(address.clone()))));
    }
    concurrently(servers.into_iter().map(|(role, address)| visit(deployment, shard, role, address))).await
}

async fn visit<'a>(deployment: &Deployment, shard: &'a Shard, role: NodeRole, address: Result<Address>) -> Visit<'a> {
    let mut report = NodeReport {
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
        is_down: false,
        is_cut_off: false,
    };
    let mut info = None;
    let look = async {
        let connection = match role {
            NodeRole::Sentinel => deployment.connect_to_sentinel(shard, &address?).await?,
            _ => deployment.connect_admin(shard, &address?).await?,
        };
        report.reachable = true;
        for _ in 0..3 {
            let started = Instant::now();
            connection.replies(redis::pipe().ping()).await?;
            report.latency_ms =
                Some(report.latency_ms.unwrap_or(f64::MAX).min(started.elapsed().as_micros() as f64 / 1000.0));
        }
        info = connection.info("default").await.ok();
        if role == NodeRole::Sentinel {
            return Ok(Holding { record: None, keys: None, other_database: None });
        }
        if info.as_ref().is_some_and(|info| info.number("cluster_enabled") == 1) {
            return Err(Error::Config(format!(
                "{} is in cluster mode; shardwise needs standalone servers",
                connection.server
            )));
        }
        store::read_holding(&connection, shard).await
    };
    let holding = look.await.map_err(Error::before_sending);
    report.problems.extend(holding.as_ref().err().map(Error::to_string));
    report.is_down = !report.reachable && matches!(holding, Err(Error::Unavailable(_)));
    report.is_cut_off = info.as_ref().is_some_and(|info| info.text("master_link_status") == "down");
    report.keys = holding.as_ref().ok().and_then(|holding| holding.keys);
    report.version = info.as_ref().map(Info::version);
    report.memory_bytes = info.as_ref().map(|info| info.number("used_memory")).filter(|&bytes| bytes > 0);
    Visit { shard, report, info, holding }
}

/// A server's problems of role and identity, and a replica's lag. Servers are told apart by the ids that they report,
/// since one server can have many addresses.
fn judge_server(visits: &[Visit<'_>], position: usize) -> (Vec<String>, Option<u64>) {
    let Visit { shard, report, info: Some(info), .. } = &visits[position] else { return (Vec::new(), None) };
    let named = |report: &NodeReport| format!("{} (shard {})", report.address, report.shard);
    let shares = |other: &Visit<'_>, field: &str| {
        other.info.as_ref().is_some_and(|theirs| theirs.text(field) == info.text(field))
    };
    let (server, mut problems, mut lag) = (named(report), Vec::new(), None);
    let twin = visits[..position].iter().find(|other| {
        let same_data =
            other.shard.settings().database == shard.settings().database || other.report.role != report.role;
        report.role != NodeRole::Sentinel && same_data && shares(other, "run_id") && !info.text("run_id").is_empty()
    });
    problems.extend(twin.map(|twin| format!("{server} and {} are one server", named(&twin.report))));
    let follows = format!("{}:{}", info.text("master_host"), info.text("master_port"));
    match (report.role, info.text("role").as_str()) {
        (NodeRole::Primary, "slave") => {
            problems.push(format!("{server} is listed as a primary, but is a replica of {follows}"))
        }
        (NodeRole::Replica, "master") => {
            problems.push(format!("{server} is listed as a replica, but follows no primary"))
        }
        (NodeRole::Replica, _) if report.is_cut_off => {
            problems.push(format!("{server} is cut off from {follows}, or is still copying it"));
        }
        (NodeRole::Replica, _) => {
            let primaries = || visits.iter().filter(|other| other.report.role == NodeRole::Primary);
            let own = primaries().find(|other| other.shard.index() == shard.index());
            match own.and_then(|own| Some((own, own.info.as_ref()?))) {
                Some((own, theirs)) if shares(own, "master_replid") => {
                    lag = Some(theirs.number("master_repl_offset").saturating_sub(info.number("slave_repl_offset")));
                }
                Some(_) => problems.push(match primaries().find(|other| shares(other, "master_replid")) {
                    Some(other) => format!("{server} follows the primary of shard {}, not its own", other.report.shard),
                    None => format!("{server} follows {follows}, which is not its shard's primary"),
                }),
                None => {}
            }
        }
        _ => {}
    }
    (problems, lag)
}

fn judge_placement(deployment: &Deployment, visits: &mut [Visit<'_>], diagnosis: &mut Diagnosis) {
    let mut primaries: Vec<_> = visits.iter_mut().filter(|visit| visit.report.role == NodeRole::Primary).collect();
    let holdings: Vec<_> = primaries.iter().map(|visit| visit.holding.clone()).collect();
    for visit in &mut primaries {
        let (Ok(holding), name) = (&visit.holding, visit.shard.name()) else { continue };
        let phase = match &holding.record {
            Some(record) => {
                diagnosis.record.get_or_insert_with(|| record.clone());
                record.phase(deployment, visit.shard)
            }
            None => judge_unmarked(deployment, visit.shard, &holdings, false).and_then(|verdict| {
                match &verdict {
                    Verdict::FirstUse => diagnosis
                        .warnings
                        .push(format!("shard {name} is empty and unmarked; its first use will mark it")),
                    Verdict::Restore(_) => diagnosis
                        .warnings
                        .push(format!("shard {name} has lost its placement record; its next use will mark it again")),
                    Verdict::Joining => {}
                }
                verdict.phase(deployment, visit.shard)
            }),
        };
        match phase {
            Ok(phase) => visit.report.phase = deployment.migration_id.as_ref().map(|_| phase),
            Err(error) => visit.report.problems.push(error.to_string()),
        }
    }
    diagnosis.migration = primaries.iter().filter_map(|visit| visit.report.phase).min();
}
