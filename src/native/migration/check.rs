//! The read-only check that comes before a migration.

use super::intent::Intent;
use super::problems::{
    clash, has_retired, loss_problem, misplaced_problem, other_callers, require_stopped, unmatched_problem,
};
use super::{Event, Listener, Migration, Options, Step, compatibility, followers, switch_plan};
use crate::native::admin::callers::{self};
use crate::native::admin::census::{self, Census, Method, Sizing, list_shapes};
use crate::native::admin::doctor::phase;
use crate::native::admin::durability::syncs_every_write;
use crate::native::admin::inspection::{Node, inspect};
use crate::native::admin::room::Memory;
use crate::native::admin::scan::{Scan, exist};
use crate::native::admin::shapes::{KeyShape, Shapes};
use crate::native::admin::snapshot::ClusterSnapshot;
use crate::native::guard::deployment::{Deployment, Unit};

use crate::native::guard::reach;
use crate::native::guard::verdict::Deposed;
use crate::native::net::{Connection, try_concurrently};
use crate::native::{Error, Phase, Result};
use crate::topology::Address;
use crate::{Placement, Shard};
use serde::Serialize;

/// A key of this size is named by the check.
pub const BIG_KEY_BYTES: u64 = 1024 * 1024;

/// Of a shard that only gives keys, the check reads this many. The copy holds every one against the rules anyway, and
/// stops before any cut-over.
const SAMPLED_KEYS: u64 = 10_000;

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
    /// Whether the key rules change.
    pub changes_rules: bool,
    /// What else will be done, and what the operator should know before saying yes.
    pub notes: Vec<String>,
    /// Each primary.
    pub servers: Vec<ServerReport>,
    /// The keys, if any move or the rules change.
    pub census: Option<Census>,
    /// What stops the migration.
    pub problems: Vec<String>,
    /// The shards of which the notes say that a replica is promoted, so that writes may be lost.
    #[serde(skip)]
    pub(super) promotions: Vec<usize>,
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
    let snapshot = ClusterSnapshot::look_at_recorded(network, listing).await?;
    let (intent, live) = (Intent::of(&snapshot, options)?, &snapshot.deployment);
    let flows = live.placement.flows(&intent.goal).into_iter();
    let moves = flows.filter(|flow| live.placement.names()[flow.from] != intent.goal.names()[flow.to]);
    let stranded = followers::stranded(&snapshot).await;
    let is_due = !stranded.is_empty()
        || !snapshot.deposed.is_empty()
        || listing.file().epoch > Some(live.epoch)
        || intent.moves
        || intent.changes_rules
        || !intent.replaced.is_empty()
        || options.failover.is_some();
    let mut check = Check {
        phase: phase(&snapshot).filter(|_| live.migration.is_some()).unwrap_or(if is_due {
            Phase::Waiting
        } else {
            Phase::Settled
        }),
        from: live.placement.clone(),
        to: intent.goal.clone(),
        moved_fraction: moves.fold(0.0, |sum, flow| sum + flow.share),
        changes_rules: intent.changes_rules,
        notes: Vec::new(),
        servers: Vec::new(),
        census: None,
        problems: Vec::new(),
        promotions: Vec::new(),
    };
    if intent.moves && listing.listed().is_disposable() {
        check
            .notes
            .push("This is a cache, so the keys that change their shard are deleted, and not copied.".to_owned());
    } else if listing.listed().is_disposable() && !live.rules.disposable {
        check.notes.push("The data becomes disposable, so later changes of the shards will delete keys.".to_owned());
    }
    check.notes.extend(stranded.iter().map(|(index, address)| {
        format!(
            "The server {address} becomes a replica of the present primary of shard {}, which replaces its data.",
            live.name(*index)
        )
    }));
    check.notes.extend(snapshot.deposed.iter().map(|Deposed { status, record, .. }| {
        format!(
            "The earlier primary of shard {}, at {}, is put out of use. Its keys stay.",
            record.shard(),
            status.address
        )
    }));
    let has_retiring_shard = live.placement.names().iter().any(|name| !intent.goal.names().contains(name));
    if options.pinned_to.is_some() && !has_retiring_shard {
        check.notes.push("No shard is being removed, so --pinned-to moves nothing.".to_owned());
    }
    if live.is_unrecorded() {
        check.notes.push(
            "The placement record is upgraded from version 1, after which shardwise 0.1.0 cannot read it.".to_owned(),
        );
        for index in (0..snapshot.findings.len()).filter(|&index| snapshot.primary(index).is_ok()) {
            let refusal = callers::require_no_first_release(
                &snapshot.connect(index).await?,
                snapshot.shard(index).settings().database,
            )
            .await;
            check.problems.extend(refusal.err().map(|error| error.to_string()));
        }
    }
    // Until the primaries are the right ones, nothing else can be checked.
    if !intent.replaced.is_empty() || options.failover.is_some() {
        for planned in switch_plan::plan_all(&snapshot, options).await {
            match planned {
                Ok(switch) => {
                    check.promotions.extend(switch.may_lose_writes().then_some(switch.index));
                    check.notes.push(switch.to_string());
                }
                Err(error) => check.problems.push(error.to_string()),
            }
        }
        if intent.moves || intent.changes_rules {
            check.notes.push("The rest of the edit is checked after that, and made only if it passes.".to_owned());
        }
        return Ok(check);
    }
    for index in 0..snapshot.findings.len() {
        let primary = snapshot.primary(index).map_err(|error| match error {
            Error::Config(cause) if listing.listed().shard(live.name(index)).is_none() => Error::Config(format!(
                "{cause}; the file no longer lists that shard, so it is reached with \"defaults\"; if it has a login of its own, \
                 give it with --from, as a URL or as the file from before the edit"
            )),
            other => other,
        })?;
        check.problems.extend(loss_problem(live.name(index), primary.record.own.loss.as_ref(), options));
    }
    // A migration that has begun was checked then, and the copy checks each key again.
    if intent.changes_rules || intent.moves && live.migration.is_none() {
        let begun = Deployment::new(intent.begun(live, listing, options));
        Checker { snapshot: &snapshot, intent: &intent, begun, options, check: &mut check }
            .run(&stranded, listener)
            .await?;
    }
    Ok(check)
}

struct Checker<'a> {
    snapshot: &'a ClusterSnapshot<'a>,

    intent: &'a Intent,
    /// The deployment once the migration has begun.
    begun: Deployment,
    options: &'a Options,
    check: &'a mut Check,
}

impl Checker<'_> {
    async fn run(mut self, stranded: &[(usize, Address)], listener: Listener<'_>) -> Result<()> {
        let (snapshot, network, begun, options) =
            (self.snapshot, self.snapshot.network, self.begun.clone(), self.options);
        let mut shards = reach::shards(&begun, snapshot.listing)?;
        shards.iter_mut().zip(&snapshot.findings).for_each(|(shard, finding)| *shard = finding.shard.clone());
        let nodes = inspect(network, &shards).await;
        let will_be_mended = |node: &&Node<'_>| stranded.iter().any(|(_, it)| it.to_string() == node.report.address);
        self.check
            .problems
            .extend(nodes.iter().filter(|node| !will_be_mended(node)).flat_map(|node| node.report.problems.clone()));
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
        let is_cleared = self.check_joining(&shards, &primaries).await?;

        let is_thorough = options.checks_every_key || options.orphans_folder.is_some() || self.intent.changes_rules;
        let is_sampled =
            |shard| !is_thorough && !begun.is_retiring(shard) && !flows.iter().any(|&(_, target)| target == shard);
        let method = Method {
            deployment: &begun,
            sizing: if self.intent.moves { Sizing::Leaving } else { Sizing::None },
            has_begun: snapshot.deployment.migration.is_some(),
            earlier_rules: self.intent.changes_rules.then(|| snapshot.deployment.key_rules()),
            limit: &|shard| if is_sampled(shard) { SAMPLED_KEYS } else { u64::MAX },
        };
        let scanned = Vec::from_iter(
            primaries.iter().zip(is_cleared).map(|(primary, is_cleared)| (!is_cleared).then_some(primary)),
        );
        let progress = |scanned, total| listener(Event::Progress { step: Step::Checking, scanned, total, moved: 0 });
        let sources = Vec::from_iter(shards.iter().filter(|shard| !begun.receivers(shard.index()).is_empty()));
        let (census, others) =
            futures_util::join!(census::take(&method, &scanned, &progress), other_callers(snapshot, sources, options));
        let census = census?;
        self.check.problems.extend(others.err().map(|error| error.to_string()));
        if !begun.rules.disposable {
            self.check_keys(&census);
            self.check_pinned(&census, &primaries).await?;
            self.check.problems.extend(compatibility::problems(&flows, &primaries).await?);
            for (shard, source) in
                shards.iter().zip(&primaries).filter(|(it, _)| !begun.receivers(it.index()).is_empty())
            {
                if let Err(Error::Redis(_)) = source.query::<()>(redis::cmd("CLIENT").arg("TRACKING").arg("OFF")).await
                {
                    self.check
                        .problems
                        .extend(require_stopped(source, shard, options).await.err().map(|it| it.to_string()));
                }
            }
        }
        for ((shard, primary), keys) in shards.iter().zip(&primaries).zip(&census.shards) {
            let memory = Memory::of(primary, shard.settings().database).await?;
            let shortage = memory
                .shortage(shard.name(), keys.arriving_bytes + keys.dump_bytes)
                .filter(|_| !begun.rules.disposable);
            self.check.problems.extend(shortage.or_else(|| memory.refusal(shard.name())));
            let (shard, version) = (shard.name().to_owned(), primary.info("server").await?.version());
            self.check.servers.push(ServerReport {
                shard,
                version,
                durable: syncs_every_write(primary).await?,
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
    async fn check_joining(&mut self, shards: &[Shard], primaries: &[Connection]) -> Result<Vec<bool>> {
        let (live, mut is_cleared) = (&self.snapshot.deployment, vec![false; shards.len()]);
        for shard in &shards[live.shards.len()..] {
            let Some(status) = self.snapshot.discovery.at(shard).and_then(|probe| probe.status.as_ref().ok()) else {
                continue;
            };
            let (name, keys) = (shard.name(), status.keys.unwrap_or(0));
            match &status.found.record {
                Some(record) if has_retired(record, live) => {
                    is_cleared[shard.index()] = true;
                    let strangers = unmatched_keys(&self.begun, shard.index(), &primaries[shard.index()]).await?;
                    let cause = format!("are on the server of shard {name} and match no rule, so they may be another program's; delete them, or use another server");
                    self.check.problems.extend(list_shapes(&cause, &strangers).filter(|_| !self.begun.rules.disposable));
                    if keys > 0 {
                        self.check.notes.push(format!("Shard {name} still holds {keys} keys from before its server retired. They are deleted first."));
                    }
                }
                Some(record) => self.check.problems.push(format!(
                    "the server of shard {name} is recorded as shard {} of {}; give the new shard an empty server or database",
                    record.shard(),
                    record.placement()
                )),
                None if keys > 0 && self.begun.rules.disposable => self.check.problems.push(format!(
                    "the server of shard {name} holds {keys} keys that are not this cache's, and they would be deleted; give the new shard an empty server or database"
                )),
                None => {}
            }
        }
        Ok(is_cleared)
    }

    fn check_keys(&mut self, census: &Census) {
        let (problems, begun) = (&mut self.check.problems, &self.begun);
        if self.intent.moves && begun.rules.keys.is_empty() {
            let advice = "add rules such as \"keys\": [\"user:<id>:*\"]; `shardwise analyze --live` suggests them";
            problems.push(format!("the topology has no \"keys\", so no key can be traced to its id; {advice}"));
        }
        problems.extend(unmatched_problem(&census.unmatched).filter(|_| self.intent.moves));
        problems.extend(list_shapes(
            "would be out of view under the new rules; correct the rule, or keep a rule that places them as today",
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
        for (position, &shard) in retiring.iter().enumerate().filter(|_| self.snapshot.deployment.migration.is_none()) {
            let Some(heir) = self.options.pinned_to.as_ref().and_then(|name| begun.position(name)) else {
                let name = begun.name(shard);
                self.check.problems.push(format!("shard {name} is being removed, and holds pinned keys; name the shard that takes them with --pinned-to SHARD"));
                continue;
            };
            let mut scan = Scan::new(&primaries[shard]);
            'shard: while let Some(mut page) = scan.next_page().await? {
                page.retain(|key| matches!(begun.unit_of(key, shard), Some(Unit::Pinned(_))));
                for other in [heir].into_iter().chain(retiring[..position].iter().copied()).collect::<Vec<_>>() {
                    let answers = exist(&primaries[other], &page).await?;
                    if let Some((key, _)) = page.iter().zip(answers).find(|(_, exists)| *exists) {
                        self.check.problems.push(clash(key, begun.name(heir)));
                        break 'shard;
                    }
                }
            }
        }
        Ok(())
    }
}

async fn unmatched_keys(deployment: &Deployment, shard: usize, server: &Connection) -> Result<Vec<KeyShape>> {
    let (mut scan, mut shapes) = (Scan::new(server), Shapes::default());
    while let Some(page) = scan.next_page().await? {
        page.iter().filter(|key| deployment.unit_of(key, shard).is_none()).for_each(|key| shapes.add(key, |_| false));
    }
    Ok(shapes.finish())
}
