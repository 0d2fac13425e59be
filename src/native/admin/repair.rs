//! Puts right the keys that sit where their id does not belong.
//!
//! A stray was written to the wrong shard, and is the only copy of that write, so it goes home. A stale copy came back with
//! a backup after its id had moved away. Its id's shard may have deleted it since, so it goes home only if the operator says.

use super::census::{self, Method, Sizing, Standing};
use super::donor::Donor;
use super::durability::{make_lasting, replicate, save_change};
use super::scan::{Scan, exist};
use super::snapshot::ClusterSnapshot;
use super::strays::{self, KEYS_AT_ONCE, Remover};
use super::writer;
use crate::Shard;
use crate::native::guard::deployment::Deployment;
use crate::native::guard::layout::{now_ms, random_id};
use crate::native::guard::record::{Loss, Own};
use crate::native::guard::{self, Listing, transition, verdict};
use crate::native::keys::show_key;
use crate::native::net::{Connection, Network, try_concurrently};
use crate::native::{Error, Result};
use bytes::Bytes;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// So many keys of each shard are enough to tell a wrong rule.
const SAMPLED_KEYS: u64 = 10_000;
const REPLICA_WAIT: Duration = Duration::from_secs(30);

/// The operator's choices for a [`Repair`].
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct RepairOptions {
    /// A folder in which to save every key that is taken off a shard. Without it, see [`Repair::deleted_keys_folder`].
    pub folder: Option<PathBuf>,
    /// Delete strays, and do not send them home.
    pub deletes: bool,
    /// Shards that have lost their data, and take the stale copies of their keys.
    pub revived: Vec<String>,
    /// The addresses of servers that hold old data. If there are any, the revived shards get copies of their keys from
    /// there, and nothing else is repaired.
    pub donors: Vec<String>,
}

/// What becomes of a misplaced key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Fate {
    /// It moves to its id's shard.
    Send,
    /// Its id's shard has a key of that name, so both are kept.
    Conflict,
    /// It is a stale copy, and is deleted.
    Stale,
    /// It is a stray, and is deleted as the operator has asked.
    Delete,
}

/// A key on a shard where its id does not belong.
#[derive(Debug, Clone, Serialize)]
pub struct Misplaced<'a> {
    /// The key, safe to print.
    pub key: String,
    /// The key as it is stored.
    #[serde(skip)]
    pub bytes: &'a [u8],
    /// The shard that holds it, or the address of a server with old data.
    pub shard: &'a str,
    /// Its id's shard, which is not known for a cache's key that matches no rule.
    pub home: Option<&'a str>,
    /// What becomes of it.
    pub fate: Fate,
}

/// How many keys meet each [`Fate`].
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[allow(missing_docs, reason = "each field counts the fate of its name")]
pub struct Fates {
    pub send: u64,
    pub conflict: u64,
    pub stale: u64,
    pub delete: u64,
}

/// What a repair would do.
#[derive(Debug, Clone, Default, Serialize)]
pub struct RepairPlan {
    /// The keys.
    #[serde(flatten)]
    pub fates: Fates,
    /// Why it might hide or destroy data that is wanted.
    pub objection: Option<String>,
}

/// Told of a misplaced key. An error stops the repair.
pub type Witness<'a> = &'a mut dyn FnMut(Misplaced<'_>) -> Result<()>;

/// Connections to every primary, which are never made again, so while they work nothing has restarted.
pub struct Repair {
    network: Network,
    listing: Listing,
    options: RepairOptions,
    deployment: Deployment,
    shards: Vec<Shard>,
    primaries: Vec<Connection>,
    losses: Vec<Option<Loss>>,
    revived: Vec<usize>,
    donors: Vec<Donor>,
    default_folder: PathBuf,
}

/// Some keys of one shard that have one home, and one fate unless they conflict.
struct Batch {
    home: Option<usize>,
    fate: Fate,
    keys: Vec<Bytes>,
}

impl Repair {
    /// Finds the servers. It refuses a file that places keys otherwise than they do.
    pub async fn prepare(topology: impl Into<Listing>, options: RepairOptions) -> Result<Self> {
        let (network, listing) = (Network::default(), topology.into());
        let snapshot = ClusterSnapshot::look_at_recorded(&network, &listing).await?;
        let snapshot = ClusterSnapshot::reconcile(&network, &listing, Some(&snapshot.deployment)).await?;
        let (deployment, primaries) = (snapshot.deployment.clone(), snapshot.connect_all().await?);
        let losses = Vec::from_iter((0..primaries.len()).map(|shard| snapshot.loss(shard).cloned()));
        let has_stale_copies = losses.iter().any(|loss| matches!(loss, Some(Loss::Restored { .. })));
        if let Some(name) = options.revived.iter().find(|name| deployment.position(name).is_none()) {
            return Err(Error::Refused(format!("there is no shard {name:?} to revive; `shardwise doctor` lists them")));
        }
        verdict::require_as_new_as_file(&deployment, &listing)?;
        // Stale copies and lost data stop a migration, so they must be repairable while one is due or under way.
        if !has_stale_copies && (options.revived.is_empty() || deployment.migration.is_none()) {
            super::require_no_migration(&deployment)?;
            guard::difference(&deployment, &listing).map_or(Ok(()), |cause| Err(Error::Refused(cause)))?;
            super::require_rules(&deployment)?;
        }
        let revived = Vec::from_iter(options.revived.iter().filter_map(|name| deployment.position(name)));
        let mut donors = Vec::new();
        for address in &options.donors {
            let like = revived.first().ok_or_else(|| Error::Config("name the shard to revive".to_owned()))?;
            donors.push(Donor::open(&snapshot, *like, address).await?);
        }
        // Nothing is overwritten, so the newest copy of a key must come first.
        donors.sort_by_key(|donor| std::cmp::Reverse(donor.epoch));
        let shards = Vec::from_iter(snapshot.findings.into_iter().map(|finding| finding.shard));
        let default_folder = format!("shardwise-deleted-{}", now_ms() / 1000).into();
        Ok(Self { network, listing, options, deployment, shards, primaries, losses, revived, donors, default_folder })
    }

    /// Where keys are saved before they are deleted. A cache's are saved only if the operator has named a folder.
    pub fn deleted_keys_folder(&self) -> Option<&Path> {
        self.options.folder.as_deref().or((!self.deployment.rules.disposable).then_some(&self.default_folder))
    }

    /// A server that was found without its record may have loaded a backup from before it had one.
    fn is_restored(&self, shard: usize) -> bool {
        self.losses[shard].is_some()
    }

    fn has_lost(&self, shard: usize) -> bool {
        matches!(self.losses[shard], Some(Loss::Emptied | Loss::Restored { lacks_ids: true, .. }))
    }

    /// The shards to put right, by position.
    fn holders(&self) -> impl Iterator<Item = (usize, &Connection)> {
        self.primaries.iter().enumerate().filter(|_| self.donors.is_empty())
    }

    /// Whether any shard is marked as having stale copies, which only a run clears, even one that finds none.
    pub fn has_marks(&self) -> bool {
        self.holders().any(|(shard, _)| self.is_restored(shard) && !self.has_lost(shard))
    }

    fn fate(&self, key: &[u8], holder: usize) -> Option<(Option<usize>, Fate)> {
        let (deployment, unit) = (&self.deployment, self.deployment.unit_of(key, holder));
        let (home, is_cache) = (unit.map(|unit| deployment.owner(unit)), deployment.rules.disposable);
        let is_revived = || home.is_some_and(|home| self.revived.contains(&home));
        let fate = match Standing::of(deployment, unit, holder) {
            Standing::Unmatched if is_cache && self.is_restored(holder) => Fate::Stale,
            // A cache's key may have been invalidated at its home.
            Standing::Misplaced if is_cache => Fate::Stale,
            Standing::Misplaced if self.is_restored(holder) && is_revived() => Fate::Send,
            Standing::Misplaced if self.is_restored(holder) => Fate::Stale,
            Standing::Copy if is_revived() && home.is_some_and(|home| self.has_lost(home)) => Fate::Send,
            _ if deployment.migration.is_some() => return None,
            Standing::Misplaced if self.options.deletes => Fate::Delete,
            Standing::Misplaced => Fate::Send,
            _ => return None,
        };
        Some((home, fate))
    }

    fn donation(&self, key: &[u8], donor: &Donor) -> Option<(Option<usize>, Fate)> {
        let home = donor.home_of(key, &self.deployment).filter(|home| self.revived.contains(home))?;
        Some((Some(home), Fate::Send))
    }

    fn describe<'a>(&'a self, key: &'a [u8], shard: &'a str, home: Option<usize>, fate: Fate) -> Misplaced<'a> {
        Misplaced { key: show_key(key), bytes: key, shard, home: home.map(|home| self.deployment.name(home)), fate }
    }

    /// Tells of every misplaced key, and changes none.
    pub async fn plan(&self, witness: Witness<'_>) -> Result<RepairPlan> {
        let (mut fates, mut objection, mut has_strays) = (Fates::default(), None, false);
        for (holder, server) in self.holders() {
            let mut scan = Scan::new(server);
            while let Some(page) = scan.next_page().await? {
                for batch in batches(page, |key| self.fate(key, holder)) {
                    has_strays |= !self.is_restored(holder);
                    if let Some(home) = batch.home.filter(|_| batch.fate == Fate::Stale && objection.is_none()) {
                        let has_twins = !exist(&self.primaries[home], &batch.keys).await?.contains(&false);
                        objection = self.objection_to_deleting(holder, home, has_twins);
                    }
                    self.foresee(batch, self.deployment.name(holder), &mut fates, witness).await?;
                }
            }
        }
        for donor in &self.donors {
            let mut scan = Scan::new(&donor.server);
            while let Some(page) = scan.next_page().await? {
                for batch in batches(page, |key| self.donation(key, donor)) {
                    self.foresee(batch, &donor.address, &mut fates, witness).await?;
                }
            }
        }
        objection = objection.or_else(|| self.objection_to_reviving());
        if has_strays && objection.is_none() {
            objection = self.objection_to_rules().await?;
        }
        Ok(RepairPlan { fates, objection })
    }

    async fn foresee(&self, batch: Batch, holder: &str, fates: &mut Fates, witness: Witness<'_>) -> Result<()> {
        let Batch { home, fate, keys } = batch;
        let is_at_home = match home.filter(|_| fate == Fate::Send) {
            Some(home) => strays::conflicts(&self.primaries[home], &keys).await?,
            None => vec![false; keys.len()],
        };
        keys.iter().zip(is_at_home).try_for_each(|(key, is_at_home)| {
            let fate = if is_at_home { Fate::Conflict } else { fate };
            fates.add(fate, 1);
            witness(self.describe(key, holder, home, fate))
        })
    }

    fn objection_to_reviving(&self) -> Option<String> {
        let name = self.deployment.name(*self.revived.iter().find(|&&shard| !self.has_lost(shard))?);
        Some(format!(
            "shard {name} has lost no data, or its loss has been accepted, so reviving it may only bring back keys that \
             were deleted; `shardwise doctor` names the shards that have"
        ))
    }

    /// A key that its home lacks may have been deleted there since, or may be the only copy of a write.
    fn objection_to_deleting(&self, holder: usize, home: usize, has_twins: bool) -> Option<String> {
        let has_lost = self.has_lost(home);
        let (holder, home) = (self.deployment.name(holder), self.deployment.name(home));
        if self.options.folder.is_some() || self.deployment.rules.disposable {
            None
        } else if has_lost {
            Some(format!(
                "shard {home} has lost data, so the stale copies on shard {holder} may be all that is left of it; send \
                 them there with `shardwise repair --revive {home}`, or keep them in a file with --save FOLDER"
            ))
        } else {
            (!has_twins).then(|| format!(
                "shard {home} lacks some of the keys that shard {holder} has stale copies of; if it has only deleted them, \
                 run `shardwise repair --save FOLDER`, and if it has lost them, `shardwise repair --revive {home} --force`"
            ))
        }
    }

    /// Under a wrong rule, keys are where their callers look for them, and sending them elsewhere would hide them.
    async fn objection_to_rules(&self) -> Result<Option<String>> {
        let deployment = &self.deployment;
        let method =
            Method { deployment, sizing: Sizing::None, has_begun: true, earlier_rules: None, limit: &|_| SAMPLED_KEYS };
        let primaries = self.primaries.iter().enumerate().map(|(shard, it)| (!self.is_restored(shard)).then_some(it));
        let census = census::take(&method, &Vec::from_iter(primaries), &|_, _| ()).await?;
        Ok(census.rules.iter().find(|rule| rule.fits_only_by_chance(deployment)).map(|rule| {
            format!(
                "about as many keys of the rule {:?} are misplaced as chance would give, so the rule is more likely wrong \
                 than the keys; correct it in the file, and run `shardwise migrate`",
                rule.rule
            )
        }))
    }

    /// Carries the repair out, whatever the plan's objection, and tells of each conflict.
    ///
    /// Once `must_stop` says so it ends between two keys, and another run does the rest.
    pub async fn run(&self, witness: Witness<'_>, must_stop: &dyn Fn() -> bool) -> Result<Fates> {
        if let Some(folder) = &self.options.folder {
            return self.carry_out(folder, witness, must_stop).await;
        }
        // A key that has been sent home is on no server's disk until that one has saved.
        let refuge = std::env::temp_dir().join(format!("shardwise-repair-{}", random_id()));
        match self.carry_out(&refuge, witness, must_stop).await {
            Err(error) if refuge.exists() => Err(Error::Refused(format!(
                "{error}; if a server has lost keys that it was sent, load each file in {} into the shard of its name with \
                 `redis-cli --pipe`, and repair again",
                refuge.display()
            ))),
            outcome => outcome.inspect(|_| _ = std::fs::remove_dir_all(&refuge)),
        }
    }

    /// The keys that are sent home are saved in `refuge` first.
    async fn carry_out(&self, refuge: &Path, witness: Witness<'_>, must_stop: &dyn Fn() -> bool) -> Result<Fates> {
        let (mut fates, mut homes) = (Fates::default(), BTreeSet::new());
        let (mut trimmed, mut cleaned) = (Vec::new(), Vec::new());
        for (holder, server) in self.holders() {
            let [mut sender, mut remover] = [Some(refuge), self.deleted_keys_folder()]
                .map(|folder| Remover::new(&self.deployment, holder, server, folder));
            let (mut scan, before) = (Scan::new(server), fates.clone());
            while let Some(page) = scan.next_page().await?.filter(|_| !must_stop()) {
                for Batch { home, fate, keys } in
                    batches(page, |key| self.fate(key, holder)).into_iter().take_while(|_| !must_stop())
                {
                    let (count, conflicts) = match home.filter(|_| fate == Fate::Send) {
                        Some(home) => {
                            if homes.insert(home) {
                                self.await_replicas(home).await?;
                            }
                            sender.send(&keys, &self.primaries[home]).await?
                        }
                        None => (remover.delete(&keys).await?, Vec::new()),
                    };
                    fates.add(fate, count);
                    fates.add(Fate::Conflict, conflicts.len() as u64);
                    conflicts.iter().try_for_each(|key| {
                        witness(self.describe(key, self.deployment.name(holder), home, Fate::Conflict))
                    })?;
                }
            }
            trimmed.extend((fates.removed() > before.removed()).then_some(holder));
            cleaned.extend((!must_stop() && fates.conflict == before.conflict).then_some(holder));
        }
        if cleaned.len() == self.primaries.len() {
            let forget = redis::Cmd::del(strays::JOURNAL_KEY);
            try_concurrently(self.primaries.iter().map(|primary| primary.query::<()>(&forget))).await?;
        }
        for donor in &self.donors {
            self.copy_from(donor, &mut fates, must_stop).await?;
        }
        self.record_outcome(&cleaned, &trimmed).await?;
        try_concurrently(homes.into_iter().map(|home| self.await_replicas(home))).await?;
        let save = |primary| async move {
            match fates.send {
                0 => save_change(primary, &self.deployment.rules).await,
                _ => make_lasting(primary, 0, primary.timeout).await,
            }
        };
        try_concurrently(self.primaries.iter().filter(|_| fates.removed() > 0).map(save)).await?;
        Ok(fates)
    }

    /// A replica that is down or cut off could be promoted without the keys that its shard has been sent.
    async fn await_replicas(&self, home: usize) -> Result<()> {
        let (shard, primary) = (&self.shards[home], &self.primaries[home]);
        let mut replicas = Vec::new();
        for (address, _) in self.network.all_replicas(shard).await? {
            replicas.push(self.network.connect_admin(shard, &address).await?);
        }
        replicate(primary, &replicas, REPLICA_WAIT).await
    }

    async fn copy_from(&self, donor: &Donor, fates: &mut Fates, must_stop: &dyn Fn() -> bool) -> Result<()> {
        let mut scan = Scan::new(&donor.server);
        while let Some(page) = scan.next_page().await?.filter(|_| !must_stop()) {
            for Batch { home, keys, .. } in batches(page, |key| self.donation(key, donor)) {
                let home = &self.primaries[home.expect("a donated key has a home")];
                let (count, conflicts) = strays::copy(&self.deployment, &keys, &donor.server, home).await?;
                fates.add(Fate::Send, count);
                fates.add(Fate::Conflict, conflicts.len() as u64);
            }
        }
        Ok(())
    }

    /// Clears the marks of the shards that are `cleaned` of stale copies. That a shard lacks ids is for `adopt` to accept.
    ///
    /// Should an earlier backup bring back the keys of those that are `trimmed`, they must be known as stale copies.
    async fn record_outcome(&self, cleaned: &[usize], trimmed: &[usize]) -> Result<()> {
        let live = &self.deployment;
        let is_cleared = |shard: usize| cleaned.contains(&shard) && self.is_restored(shard) && !self.has_lost(shard);
        let notes_trim = !trimmed.is_empty() && live.migration.is_none();
        if live.is_unrecorded() || !notes_trim && !(0..self.primaries.len()).any(is_cleared) {
            return Ok(());
        }
        let snapshot = ClusterSnapshot::reconcile(&self.network, &self.listing, Some(live)).await?;
        if snapshot.deployment != *live {
            return Ok(());
        }
        let clear_mark = |own: &mut Own| {
            if live.position(&own.shard).is_some_and(|shard| is_cleared(shard) && own.loss == self.losses[shard]) {
                own.loss = None;
            }
        };
        // Every record must have the epoch before any says that a shard without it has gone back in time.
        let repaired = if notes_trim { transition::next(live, &self.listing, |_| ()) } else { live.clone() };
        let primaries = snapshot.lock(None).await?;
        writer::commit(&primaries, &repaired, clear_mark).await?;
        if notes_trim {
            let noted = transition::next(&repaired, &self.listing, |layout| {
                trimmed.iter().for_each(|&shard| layout.shards[shard].trimmed = repaired.epoch)
            });
            writer::commit(&primaries, &noted, |_| ()).await?;
        }
        writer::release(&primaries, live).await
    }
}

impl Fates {
    fn add(&mut self, fate: Fate, keys: u64) {
        *match fate {
            Fate::Send => &mut self.send,
            Fate::Conflict => &mut self.conflict,
            Fate::Stale => &mut self.stale,
            Fate::Delete => &mut self.delete,
        } += keys;
    }

    /// The keys that leave the shard that holds them.
    pub fn removed(&self) -> u64 {
        self.send + self.stale + self.delete
    }
}

/// Sorts the keys that have a fate by their homes.
fn batches(page: Vec<Bytes>, fate: impl Fn(&[u8]) -> Option<(Option<usize>, Fate)>) -> Vec<Batch> {
    let mut by_home: BTreeMap<Option<usize>, (Fate, Vec<Bytes>)> = BTreeMap::new();
    for key in page {
        if let Some((home, fate)) = fate(&key) {
            by_home.entry(home).or_insert((fate, Vec::new())).1.push(key);
        }
    }
    let batches = by_home.iter().flat_map(|(&home, (fate, keys))| {
        keys.chunks(KEYS_AT_ONCE).map(move |keys| Batch { home, fate: *fate, keys: keys.to_vec() })
    });
    batches.collect()
}
