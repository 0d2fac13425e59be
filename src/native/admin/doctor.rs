//! Compares the live servers with their records and with a file, changing nothing.

use super::census::{self, Method, Sizing, list_shapes};
use super::inspection::{Node, NodeReport, NodeRole, inspect};
use super::snapshot::ClusterSnapshot;
use crate::Shard;

use crate::native::guard::layout::{Member, Place};
use crate::native::guard::record::{Loss, Record};
use crate::native::guard::{self, Listing};
use crate::native::net::{Network, concurrently};
use crate::native::{Error, Phase};
use crate::topology::TopologyFile;
use serde::Serialize;

/// A replica that is this far behind is worth a warning.
const LAG_WARNING_BYTES: u64 = 16 * 1024 * 1024;
/// So many keys of each shard are held against the placement.
const SAMPLED_KEYS: u64 = 5000;

/// What [`diagnose`] found.
#[derive(Debug, Default, Serialize)]
pub struct Diagnosis {
    /// Every server, shard by shard.
    pub nodes: Vec<NodeReport>,
    /// What needs the operator.
    pub problems: Vec<String>,
    /// What is worth knowing.
    pub warnings: Vec<String>,
    /// How far a migration has come, if one is under way or the file is a moving one.
    pub migration: Option<Phase>,
    /// The servers' epoch, if they have a record of version 2.
    pub epoch: Option<u32>,
    /// A record that one of the servers holds.
    #[serde(skip)]
    pub record: Option<Record>,
    /// The topology that the servers follow.
    #[serde(skip)]
    pub live: Option<TopologyFile>,
}

/// Visits every primary, replica and Sentinel that the servers' records or the file name.
pub async fn diagnose(topology: impl Into<Listing>) -> Diagnosis {
    let (network, listing) = (Network::default(), topology.into());
    let mut diagnosis = Diagnosis::default();
    let looked = ClusterSnapshot::look(&network, &listing).await;
    let mut shards = Vec::new();
    match &looked {
        Ok(snapshot) => {
            shards.extend(snapshot.findings.iter().map(|finding| finding.shard.clone()));
            diagnosis.judge_records(snapshot);
            diagnosis.sample_keys(snapshot).await;
        }
        Err(error) => diagnosis.problems.push(error.to_string()),
    }
    let is_visited = |listed: &&Shard| {
        shards.iter().any(|shard| shard.name() == listed.name() && Place::of(shard).is_same(&Place::of(listed)))
    };
    // A shard that has retired may have been shut down.
    let others = Vec::from_iter(listing.listed().shards().iter().filter(|listed| !is_visited(listed)).cloned());
    shards.extend(others);
    let nodes = inspect(&network, &shards).await;
    if !listing.listed().is_disposable() {
        diagnosis.warnings.extend(nodes.chunk_by(|one, next| std::ptr::eq(one.shard, next.shard)).flat_map(risks));
    }
    nodes.into_iter().for_each(|node| diagnosis.note(node));
    diagnosis
}

impl Diagnosis {
    fn add_problem(&mut self, problem: String) {
        if !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }

    fn judge_records(&mut self, snapshot: &ClusterSnapshot<'_>) {
        let ClusterSnapshot { deployment, listing, discovery, .. } = snapshot;
        if discovery.deployment.is_none() {
            return self.warnings.push("the servers are empty and unmarked; their first use will mark them".to_owned());
        }
        self.epoch = Some(deployment.epoch).filter(|&epoch| epoch > 0);
        self.record = (0..snapshot.findings.len()).find_map(|index| Some(snapshot.primary(index).ok()?.record.clone()));
        self.live = Some(snapshot.file(deployment));
        self.migration = phase(snapshot);
        self.problems.extend(guard::difference(deployment, listing));
        for (index, member) in deployment.shards.iter().enumerate() {
            match snapshot.primary(index) {
                Ok(primary) => {
                    self.problems.extend(primary.record.own.loss.as_ref().map(|loss| describe_loss(&member.name, loss)))
                }
                Err(error) => {
                    self.add_problem(error.to_string());
                    if matches!(error, Error::Unavailable(_)) && member.place.primary.is_some() {
                        let answers = discovery.at(snapshot.shard(index)).is_some_and(|probe| probe.status.is_ok());
                        self.problems.push(describe_outage(member, answers));
                    }
                }
            }
        }
        for succession in snapshot.successions() {
            let (Member { name, place: recorded, .. }, place) =
                (&deployment.shards[succession.index], Place::of(&succession.listed));
            if succession.is_alias(deployment) {
                self.warnings
                    .push(format!("the file reaches shard {name} at {place}, and the servers know it at {recorded}"));
                continue;
            }
            let is_dated = guard::is_out_of_date(deployment, listing);
            let advice = if is_dated { guard::remedy(deployment, listing) } else { succession.advice() };
            let place = if place.to_string() == recorded.to_string() {
                "other Sentinels".to_owned()
            } else {
                place.to_string()
            };
            self.problems.push(format!("shard {name} is at {recorded}, and the file names {place}; {advice}"));
        }
        self.problems.extend(snapshot.deposed.iter().map(|deposed| {
            format!(
                "the earlier primary of shard {} is back at {}, and could take writes from clients with an old file; run \
                 `shardwise migrate`, which fences it",
                deposed.record.shard(),
                deposed.status.address
            )
        }));
    }

    /// A caller with an old shard list shows only in the keys that it writes.
    async fn sample_keys(&mut self, snapshot: &ClusterSnapshot<'_>) {
        let deployment = &snapshot.deployment;
        if deployment.rules.keys.is_empty() || deployment.rules.disposable {
            return;
        }
        let connections = concurrently((0..snapshot.findings.len()).map(|index| snapshot.connect(index))).await;
        let has_stale_keys = |index| snapshot.loss(index).is_some();
        let primaries = connections
            .iter()
            .enumerate()
            .map(|(index, connection)| connection.as_ref().ok().filter(|_| !has_stale_keys(index)));
        let method =
            Method { deployment, sizing: Sizing::None, has_begun: true, earlier_rules: None, limit: &|_| SAMPLED_KEYS };
        if let Ok(census) = census::take(&method, &Vec::from_iter(primaries), &|_, _| ()).await {
            let what = "of a sample are on a shard where their id does not belong, so a caller has an old shard list or a \
                        rule is wrong; stop that caller or correct the rule, then run `shardwise repair`";
            self.problems.extend(list_shapes(what, &census.misplaced));
        }
    }

    fn note(&mut self, node: Node<'_>) {
        let (server, Node { shard, mut report, info, lacks, is_watched, .. }) = (node.name(), node);
        if report.reachable && info.is_none() && report.role != NodeRole::Sentinel {
            self.warnings.push(format!(
                "the user may not run INFO on {server}, so its role is unchecked and clients read from primaries only"
            ));
        }
        let databases = info.map(|info| info.databases()).unwrap_or_default();
        if !databases.is_empty() && self.record.is_none() && report.keys == Some(0) {
            self.warnings.push(format!(
                "{server} is empty in the shard's database, and holds keys in {databases:?}; is \"database\" right?"
            ));
        }
        if let Some(lag) = report.lag_bytes.filter(|&lag| lag > LAG_WARNING_BYTES) {
            self.warnings.push(format!("{server} is {lag} bytes behind its primary"));
        }
        if report.role == NodeRole::Primary {
            report.phase = self.migration;
            if is_watched && !shard.has_sentinels() {
                self.warnings.push(format!(
                    "Sentinels watch {server}, and clients would not follow their failover; name them in the file and run \
                     `shardwise migrate`, or run SENTINEL REMOVE on each"
                ));
            }
            self.warnings.extend(
                lacks.into_iter().map(|command| format!("{server} does not allow {command}; {}", way_round(command))),
            );
        }
        report.problems.iter().for_each(|problem| self.add_problem(problem.clone()));
        self.nodes.push(report);
    }
}

/// How a shard's replicas could fail to keep its data. Its primary is the first of these servers.
fn risks(servers: &[Node<'_>]) -> Vec<String> {
    let (primary, mut risks) = (&servers[0], Vec::new());
    let replicas = || servers.iter().filter(|node| node.report.role == NodeRole::Replica);
    if primary.saves_nothing && replicas().next().is_some() {
        risks.push(format!(
            "{} saves nothing, so after a restart its replicas would copy an empty server; set \"save\" or \"appendonly\" on it",
            primary.name()
        ));
    }
    risks.extend(replicas().filter_map(|replica| {
        let cause = replica.memory()?.overflow(primary.memory()?)?;
        Some(format!("{} would evict or refuse keys if it took over: {cause}", replica.name()))
    }));
    risks
}

/// A recorded primary that answers and cannot serve is a replica.
fn describe_outage(member: &Member, answers: bool) -> String {
    if answers {
        return format!(
            "shard {} has no primary, since {} is a replica; if another server has taken over from it, name that one in the file \
             and run `shardwise adopt`; if a restart has undone its promotion, run REPLICAOF NO ONE on it, remove replicaof from \
             its configuration, and run `shardwise migrate`",
            member.name, member.place
        );
    }
    let way = match member.place.replicas.is_empty() {
        true => "restore a backup on another server, name that in the file and run `shardwise adopt`",
        false => "make a replica its primary in the file and run `shardwise migrate`",
    };
    format!("shard {} has no primary; start it again, or {way}", member.name)
}

fn way_round(command: &str) -> &'static str {
    match command {
        "CLIENT" => "serving works, but to move keys stop every caller and run `shardwise migrate --stopped`",
        "COMMAND" => "serving works, but through the proxy a module's command needs SHARDWISE ID first",
        _ => "serving works, but `migrate` cannot measure keys, and copies them slowly, one at a time",
    }
}

pub(crate) fn phase(snapshot: &ClusterSnapshot<'_>) -> Option<Phase> {
    let has_taken = |index| snapshot.primary(index).is_ok_and(|primary| !primary.record.own.handover.taken.is_empty());
    match &snapshot.deployment.migration {
        Some(migration)
            if migration.inherited || !migration.moved.is_empty() || (0..snapshot.findings.len()).any(has_taken) =>
        {
            Some(Phase::Moving)
        }
        Some(_) => Some(Phase::Fenced),
        None => {
            let listed = snapshot.listing.listed();
            listed.previous().map(|previous| {
                if previous.is_equivalent(&snapshot.deployment.placement) { Phase::Waiting } else { Phase::Settled }
            })
        }
    }
}

pub(crate) fn describe_loss(shard: &str, loss: &Loss) -> String {
    match loss {
        Loss::Emptied => format!(
            "shard {shard} was found empty, so its data has been lost; restore a backup, or take its keys from older data with \
             `shardwise repair --revive {shard} --from ADDRESS`, which needs no --from if a migration has yet to trim them from \
             their sources, and accept what is still missing with `shardwise adopt`"
        ),
        Loss::Restored { had, lacks_ids: true } => format!(
            "shard {shard} has loaded data from epoch {}, and lacks the ids that it has gained since, which are refused; \
             restore a newer backup, or take their keys from older data with `shardwise repair --revive {shard} --from ADDRESS`, \
             and accept what is still missing with `shardwise adopt`",
            had.epoch
        ),
        Loss::Restored { had, lacks_ids: false } => format!(
            "shard {shard} has loaded data from epoch {}, with keys that may have moved away since; those are out of view, and \
             `shardwise repair` deletes them",
            had.epoch
        ),
    }
}
