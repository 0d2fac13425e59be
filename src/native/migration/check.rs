//! The read-only check that comes before a migration.

use super::durability::Persistence;
use super::intent::Intent;
use super::room::Memory;
use super::{Event, Listener, Migration, Options, Step, compatibility, switch};
use crate::native::admin::KeyShape;
use crate::native::admin::callers::{self, Other, other_programs};
use crate::native::admin::census::{self, Census, Method, Sizing, list_shapes};
use crate::native::admin::doctor::{describe_loss, phase};
use crate::native::admin::inspection::inspect;
use crate::native::admin::scan::Scan;
use crate::native::admin::site::Site;
use crate::native::guard::deployment::{Deployment, Unit};
use crate::native::guard::layout::Layout;
use crate::native::guard::reach;
use crate::native::guard::record::{Loss, Record};
use crate::native::guard::survey::Survey;
use crate::native::keys::show_key;
use crate::native::net::{Connection, convert, try_concurrently};
use crate::native::{Error, Phase, Result};
use crate::{Placement, Shard};
use serde::Serialize;
use std::time::Duration;

/// A key of this size is named by the check.
pub const BIG_KEY_BYTES: u64 = 1024 * 1024;

/// Of a shard that only gives keys, the check reads this many. The copy holds every one against the rules anyway, and
/// stops before any cut-over.
const SAMPLED_KEYS: u64 = 10_000;
/// With `--check`, long enough to find programs that connect anew for each request.
const LOOK_FOR_CALLERS: Duration = Duration::from_millis(400);

/// What the check found.
#[derive(Debug, Clone, Serialize)]
pub struct Check {
    /// How far the migration has come.
    pub phase: Phase,
    /// The placement that the data follows, or followed when the migration began.
    pub from: Placement,
    /// The placement that it will follow.
    pub to: Placement,
    /// The share of all ids that change their shard.
    pub moved_fraction: f64,
    /// What else will be done, and what the operator should know before saying yes.
    pub notes: Vec<String>,
    /// Each primary.
    pub servers: Vec<ServerReport>,
    /// The keys, if any move or the rules change.
    pub census: Option<Census>,
    /// What stops the migration.
    pub problems: Vec<String>,
}

/// One primary, as the check found it.
#[derive(Debug, Clone, Serialize)]
pub struct ServerReport {
    /// Its shard's name.
    pub shard: String,
    /// Such as `Redis 8.2.1`.
    pub version: String,
    /// Whether it has `appendfsync always`.
    pub durable: bool,
    /// The memory that it uses.
    pub memory_bytes: u64,
    /// Its `maxmemory`, or else the machine's memory.
    pub memory_limit_bytes: u64,
}

pub(super) async fn run(migration: &Migration, listener: Listener<'_>) -> Result<Check> {
    let Migration { network, listing, options } = migration;
    let (site, survey) = Site::look(network, listing).await?;
    let (intent, live) = (Intent::of(&site, options)?, &site.deployment);
    let flows = live.placement.flows(&intent.goal).into_iter();
    let moves = flows.filter(|flow| live.placement.names()[flow.from] != intent.goal.names()[flow.to]);
    let is_due = intent.moves || intent.changes_rules || !intent.replaced.is_empty() || options.failover.is_some();
    let mut check = Check {
        phase: phase(&site).filter(|_| live.migration.is_some()).unwrap_or(if is_due {
            Phase::Waiting
        } else {
            Phase::Settled
        }),
        from: live.placement.clone(),
        to: intent.goal.clone(),
        moved_fraction: moves.fold(0.0, |sum, flow| sum + flow.share),
        notes: Vec::new(),
        servers: Vec::new(),
        census: None,
        problems: Vec::new(),
    };
    if live.is_unrecorded() {
        check.notes.push(
            "The placement record is upgraded from version 1, after which shardwise 0.1.0 cannot read it.".to_owned(),
        );
        for index in (0..site.findings.len()).filter(|&index| site.primary(index).is_ok()) {
            let refusal =
                callers::require_no_first_release(&site.connect(index).await?, site.shard(index).settings().database)
                    .await;
            check.problems.extend(refusal.err().map(|error| error.to_string()));
        }
    }
    // Until the primaries are the right ones, nothing else can be checked.
    if !intent.replaced.is_empty() || options.failover.is_some() {
        for planned in switch::plan_all(&site, &survey, &intent, options).await {
            match planned {
                Ok(switch) => check.notes.push(switch.to_string()),
                Err(error) => check.problems.push(error.to_string()),
            }
        }
        return Ok(check);
    }
    for index in 0..site.findings.len() {
        let primary = site.primary(index).map_err(|error| match error {
            Error::Config(cause) if listing.listed().shard(live.name(index)).is_none() => Error::Config(format!(
                "{cause}; the file no longer lists that shard, so it is reached with \"defaults\"; if it has a login of its own, \
                 put it back, and use `shardwise plan --to NEW --rebalance --out MOVING`, whose moving file keeps that login"
            )),
            other => other,
        })?;
        check.problems.extend(loss_problem(live.name(index), primary.record.own.loss.as_ref(), options));
    }
    // A migration that has begun was checked then, and the copy checks each key again.
    if intent.changes_rules || intent.moves && live.migration.is_none() {
        let begun = Deployment::new(intent.begun(live, listing, options));
        Checker { site: &site, survey: &survey, intent: &intent, begun, options, check: &mut check }
            .run(listener)
            .await?;
    }
    Ok(check)
}

struct Checker<'a> {
    site: &'a Site<'a>,
    survey: &'a Survey,
    intent: &'a Intent,
    /// The deployment once the migration has begun.
    begun: Deployment,
    options: &'a Options,
    check: &'a mut Check,
}

impl Checker<'_> {
    async fn run(mut self, listener: Listener<'_>) -> Result<()> {
        let (site, network, begun, options) = (self.site, self.site.network, self.begun.clone(), self.options);
        let mut shards = reach::shards(&begun, site.listing)?;
        shards.iter_mut().zip(&site.findings).for_each(|(shard, finding)| *shard = finding.shard.clone());
        let nodes = inspect(network, &shards).await;
        self.check.problems.extend(nodes.iter().flat_map(|node| node.report.problems.clone()));
        if !self.check.problems.is_empty() {
            return Ok(());
        }
        let connect =
            async |shard: &Shard| network.connect_for_long_work(shard, &network.primary_address(shard).await?).await;
        let mut connections = Vec::new();
        for shard in &shards {
            connections.push(connect(shard));
        }
        let primaries = try_concurrently(connections).await?;
        let flows = Vec::from_iter(
            (0..shards.len()).flat_map(|source| begun.receivers(source).iter().map(move |&target| (source, target))),
        );
        let is_cleared = self.check_joining(&shards);

        let is_thorough = options.checks_every_key || options.orphans_folder.is_some() || self.intent.changes_rules;
        let is_sampled =
            |shard| !is_thorough && !begun.is_retiring(shard) && !flows.iter().any(|&(_, target)| target == shard);
        let method = Method {
            deployment: &begun,
            sizing: if self.intent.moves { Sizing::Leaving } else { Sizing::None },
            has_begun: site.deployment.migration.is_some(),
            earlier_rules: self.intent.changes_rules.then(|| site.deployment.key_rules()),
            limit: &|shard| if is_sampled(shard) { SAMPLED_KEYS } else { u64::MAX },
        };
        let scanned = Vec::from_iter(
            primaries.iter().zip(is_cleared).map(|(primary, is_cleared)| (!is_cleared).then_some(primary)),
        );
        let progress = |scanned, total| listener(Event::Progress { step: Step::Checking, scanned, total, moved: 0 });
        let sources = Vec::from_iter(shards.iter().filter(|shard| !begun.receivers(shard.index()).is_empty()));
        let (census, others) =
            futures_util::join!(census::take(&method, &scanned, &progress), other_callers(site, sources, options));
        let census = census?;
        self.check.problems.extend(others.err().map(|error| error.to_string()));
        if !begun.rules.disposable {
            self.check_keys(&census);
            self.check_pinned(&census, &primaries).await?;
            self.check.problems.extend(compatibility::problems(&flows, &primaries).await?);
        }
        for ((shard, primary), keys) in shards.iter().zip(&primaries).zip(&census.shards) {
            let memory = Memory::of(primary, shard.settings().database).await?;
            let shortage = memory.shortage(shard.name(), keys.arriving_bytes).filter(|_| !begun.rules.disposable);
            self.check.problems.extend(shortage.or_else(|| memory.refusal(shard.name())));
            let is_durable = Persistence::of(primary).await? == Persistence::AppendOnly
                && primary.setting("appendfsync").await?.as_deref() == Some("always");
            let (shard, version) = (shard.name().to_owned(), primary.info("server").await?.version());
            self.check.servers.push(ServerReport {
                shard,
                version,
                durable: is_durable,
                memory_bytes: memory.used,
                memory_limit_bytes: memory.limit,
            });
        }
        for node in nodes
            .iter()
            .filter(|node| node.lacks.contains(&"MEMORY") && flows.iter().any(|flow| flow.0 == node.shard.index()))
        {
            self.check
                .notes
                .push(format!("{} does not allow MEMORY, so its keys are copied slowly, one at a time.", node.name()));
        }
        self.check.census = Some(census);
        Ok(())
    }

    /// Says for each shard whether all that it holds will be deleted first.
    fn check_joining(&mut self, shards: &[Shard]) -> Vec<bool> {
        let (live, mut is_cleared) = (&self.site.deployment, vec![false; shards.len()]);
        for shard in &shards[live.shards.len()..] {
            let Some(seen) = self.survey.at(shard).and_then(|visit| visit.seen.as_ref().ok()) else { continue };
            let (name, keys) = (shard.name(), seen.keys.unwrap_or(0));
            match &seen.found.record {
                Some(record) if has_retired(record, live) => {
                    is_cleared[shard.index()] = true;
                    if keys > 0 {
                        self.check.notes.push(format!("Shard {name} still holds {keys} keys from before its server retired. They are deleted first."));
                    }
                }
                Some(record) => self.check.problems.push(format!(
                    "the server of shard {name} is recorded as shard {} of {}; give the new shard an empty server or database",
                    record.shard(),
                    record.placement()
                )),
                None => {}
            }
        }
        is_cleared
    }

    fn check_keys(&mut self, census: &Census) {
        let (problems, begun) = (&mut self.check.problems, &self.begun);
        if self.intent.moves && begun.rules.keys.is_empty() {
            let advice = "add rules such as \"keys\": [\"user:<id>:*\"]; `shardwise analyze --live` suggests them";
            problems.push(format!("the topology has no \"keys\", so no key can be traced to its id; {advice}"));
        }
        problems.extend(unmatched_problem(&census.unmatched).filter(|_| self.intent.moves));
        problems.extend(list_shapes(
            "would be out of view under the new rules; keep a rule that places them as today",
            &census.hidden,
        ));
        let wrong_rules = census.rules.iter().filter(|rule| rule.fits_only_by_chance(begun));
        let wrong_rules = Vec::from_iter(wrong_rules.map(|rule| {
            format!(
                "the rule {:?} is wrong: on every shard about as many of its keys are misplaced as chance would give, so what \
                 it takes for the id is not what placed them; correct it, or list those keys under \"pinned\"",
                rule.rule
            )
        }));
        problems.extend(
            misplaced_problem(&census.misplaced)
                .filter(|_| self.options.orphans_folder.is_none() || !wrong_rules.is_empty()),
        );
        problems.extend(wrong_rules);
        if self.intent.moves && begun.placement.names().len() == 1 {
            self.check.notes.push(
                "On one shard every rule fits every key, so the rules could not be tested. Read the samples."
                    .to_owned(),
            );
        }
    }

    async fn check_pinned(&mut self, census: &Census, primaries: &[Connection]) -> Result<()> {
        let begun = &self.begun;
        let retiring = Vec::from_iter(
            (0..primaries.len()).filter(|&shard| begun.is_retiring(shard) && census.shards[shard].pinned > 0),
        );
        for (position, &shard) in retiring.iter().enumerate().filter(|_| self.site.deployment.migration.is_none()) {
            let Some(heir) = self.options.pinned_to.as_ref().and_then(|name| begun.position(name)) else {
                let name = begun.name(shard);
                self.check.problems.push(format!("shard {name} is being removed, and holds pinned keys; name the shard that takes them with --pinned-to SHARD"));
                continue;
            };
            let mut scan = Scan::new(&primaries[shard]);
            'shard: while let Some(mut page) = scan.next_page().await? {
                page.retain(|key| matches!(begun.unit_of(key, shard), Some(Unit::Pinned(_))));
                let mut questions = redis::pipe();
                page.iter().for_each(|key| _ = questions.exists(&key[..]));
                for other in [heir].into_iter().chain(retiring[..position].iter().copied()).collect::<Vec<_>>() {
                    let answers = primaries[other].replies(&questions).await?;
                    if let Some((key, _)) =
                        page.iter().zip(answers).find(|(_, exists)| convert(exists.clone()).unwrap_or(false))
                    {
                        self.check.problems.push(clash(key, begun.name(heir)));
                        break 'shard;
                    }
                }
            }
        }
        Ok(())
    }
}

/// Fails if programs that do not follow the record are connected to these shards, unless the migration is to wait for them.
pub(super) async fn other_callers(site: &Site<'_>, shards: Vec<&Shard>, options: &Options) -> Result<()> {
    let look_for = if options.checks_every_key { LOOK_FOR_CALLERS } else { Duration::ZERO };
    let look = async |shard: &Shard| {
        let (network, mut others) = (site.network, Vec::new());
        let mut addresses = network.replica_addresses(shard).await?;
        addresses.insert(0, network.primary_address(shard).await?);
        for address in addresses {
            let Ok(server) = network.connect_admin(shard, &address).await else { continue };
            match other_programs(&server, shard.settings().database, &options.allowed_connections, look_for).await {
                Err(Error::Redis(_)) if options.stopped => {}
                Err(Error::Redis(_)) => return Err(Error::Refused(lacks_client(&server.server))),
                found => others.extend(found?),
            }
        }
        Ok(others)
    };
    let mut looks = Vec::new();
    for shard in shards {
        looks.push(look(shard));
    }
    let others = try_concurrently(looks).await?.concat();
    if others.is_empty() || options.wait { Ok(()) } else { Err(Error::Refused(callers_problem(&others))) }
}

/// Whether a record shows that its server was once a shard of this deployment, and is none now.
pub(super) fn has_retired(record: &Record, live: &Layout) -> bool {
    let is_ours = record.deployment.is_same_deployment(live)
        && live.member(record.shard()).is_none_or(|member| member.term > record.own.term);
    is_ours && (record.version_1.is_none() || record.deployment.member(record.shard()).is_none())
}

pub(super) fn loss_problem(shard: &str, loss: Option<&Loss>, options: &Options) -> Option<String> {
    let is_accepted =
        |loss: &&Loss| **loss == Loss::Emptied && options.accepted_restarts.iter().any(|name| name == shard);
    loss.filter(|loss| !is_accepted(loss)).map(|loss| describe_loss(shard, loss))
}

pub(super) fn callers_problem(others: &[Other]) -> String {
    format!(
        "{} connections reach Redis by themselves, and would not follow; put them behind `shardwise proxy`, or run with \
         --wait and stop them when the copy is ready, or name harmless ones with --allow-connection NAME|USER|HOST:{}",
        others.len(),
        callers::list(others)
    )
}

pub(super) fn lacks_client(server: &str) -> String {
    format!(
        "{server} does not allow CLIENT, so neither its callers nor their writes can be seen; stop every caller, and run again with --stopped"
    )
}

pub(super) fn clash(key: &[u8], heir: &str) -> String {
    format!(
        "the pinned key {} would clash with another of that name on shard {heir}; rename or delete one",
        show_key(key)
    )
}

pub(super) fn unmatched_problem(shapes: &[KeyShape]) -> Option<String> {
    list_shapes("match no rule; add a rule to \"keys\", or a pattern to \"pinned\" if they belong to no id", shapes)
}

pub(super) fn misplaced_problem(shapes: &[KeyShape]) -> Option<String> {
    let cause = "are not on the shard that their id predicts, and could clash with keys that move there; correct the rule, or \
                 if they are orphans of an earlier resize, save and delete them with --orphans FOLDER";
    list_shapes(cause, shapes)
}
