//! The copy of all that leaves one source, and keeping it in step.

use super::attempt::Attempt;
use super::courier::{Courier, Parcel, Remark, Shipment};
use super::fading::Fading;
use super::server::Server;
use super::spool::Spool;
use super::tracker::{Names, Tracker};
use super::trim::Leftovers;
use super::{BIG_KEY_BYTES, Event, problems};
use crate::native::admin::census::Standing;
use crate::native::admin::room::Memory;
use crate::native::admin::scan::{KEYS_PER_PAGE, Scan, exist};
use crate::native::admin::shapes::Shapes;
use crate::native::guard::deployment::{Deployment, Passage, Unit};
use crate::native::guard::slots::Slots;
use crate::native::keys::show_key;
use crate::native::net::convert;
use crate::native::{Error, Result};
use bytes::Bytes;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use tokio::sync::mpsc;

/// When so many names have gathered, their keys are copied again before the scan goes on. This bounds their memory.
const MAX_WAITING_NAMES: usize = 50_000;

pub(super) struct Outflow<'a> {
    pub attempt: &'a Attempt<'a>,
    pub source: usize,
    pub server: &'a Server,
    deployment: Deployment,
    /// Absent if the source takes no writes, or is a cache.
    tracker: Option<Tracker>,
    /// By target: the slots that have yet to be cut over. No other key may be copied, since its copy is live.
    pub remaining: BTreeMap<usize, Slots>,
    /// Keys that are copied once more under the hold, and not before.
    pub restless: HashMap<Bytes, (Passage, u64)>,
    /// Targets in another database of this server. The tracker would report each copy as a write, so all that goes to them
    /// is restless.
    neighbours: Vec<usize>,
    /// Whether no other shard is on its server. A tracker cannot tell the databases of one server apart.
    is_alone: bool,
    /// Big keys, with their size and how often they have been copied.
    big: HashMap<Bytes, (u64, u32)>,
    pub copied: Spool,
    counts_uses: bool,
    fading: Option<Arc<Fading>>,
}

/// The set on a target that lists the copies of a source's pinned keys.
pub(super) fn journal_key(source: &str) -> Vec<u8> {
    format!("{}:copies:{source}", crate::native::RECORD_KEY).into_bytes()
}

/// Whether no write on a source needs to be copied.
fn is_frozen(deployment: &Deployment) -> bool {
    deployment.rules.disposable || deployment.migration.as_ref().is_some_and(|migration| migration.inherited)
}

impl<'a> Outflow<'a> {
    pub async fn start(attempt: &'a Attempt<'a>, source: usize, sources: usize) -> Result<Self> {
        let (deployment, server) = (attempt.deployment(), attempt.server(source)?);
        let tracker = match is_frozen(&deployment) {
            true => None,
            false => match Tracker::start(attempt.network, server, deployment.clone(), source).await {
                Err(Error::Redis(_)) => {
                    problems::require_stopped(&server.reader, &server.shard, attempt.options).await.map(|()| None)?
                }
                tracker => Some(tracker?),
            },
        };
        let counts_uses = Memory::of(&server.reader, server.shard.settings().database).await?.counts_uses;
        let run = server.own().run;
        let is_neighbour =
            |&target: &usize| attempt.server(target).is_ok_and(|it| !run.is_empty() && it.own().run == run);
        let targets = deployment.receivers(source).iter().copied().filter(|_| tracker.is_some());
        let neighbours = targets.filter(is_neighbour).collect();
        let is_alone = !(0..attempt.servers.len()).any(|other| other != source && is_neighbour(&other));
        let (remaining, copied) = (deployment.departures(source).into_iter().collect(), Spool::new(sources));
        Ok(Self {
            attempt,
            source,
            server,
            deployment,
            tracker,
            remaining,
            restless: HashMap::new(),
            neighbours,
            is_alone,
            big: HashMap::new(),
            copied,
            counts_uses,
            fading: Fading::of(&server.reader).await?.map(Arc::new),
        })
    }

    /// Without a tracker, a client that has connected since the start would write unnoticed.
    pub async fn require_known_writes(&self) -> Result<()> {
        if self.tracker.is_some() || is_frozen(&self.deployment) {
            return Ok(());
        }
        problems::require_stopped(&self.server.reader, &self.server.shard, self.attempt.options).await
    }

    pub fn into_leftovers(self, has_all_names: bool) -> Leftovers {
        let names = self.copied.into_names().filter(|_| has_all_names);
        Leftovers { names, tracker: self.tracker.filter(|_| self.is_alone) }
    }

    fn parcel(&self, key: Bytes, unit: Option<Unit>) -> Option<Parcel> {
        let passage = self.deployment.locate(unit?).1.filter(|passage| passage.from == self.source)?;
        self.remaining.get(&passage.to)?.contains(passage.slot).then_some(Parcel { key, passage })
    }

    /// Scans the source once. It copies what leaves, and holds every key against the rules on the way.
    pub async fn copy_all(&mut self) -> Result<()> {
        if self.deployment.rules.disposable {
            return Ok(());
        }
        let (server, database) = (self.server, self.server.shard.settings().database);
        let nothing_expires = server.reader.info("keyspace").await?.expiring_keys(database) == 0;
        let (mut scan, mut strays) = (Scan::new(&server.reader), Strays::default());
        while !scan.has_ended() {
            let (mut courier, deliveries) = self.courier(nothing_expires);
            let produce = async {
                while self.written_keys() < MAX_WAITING_NAMES
                    && let Some(page) = scan.next_page().await?
                {
                    let (scanned, mut parcels) = (page.len(), Vec::with_capacity(page.len()));
                    for key in page {
                        let unit = self.deployment.unit_of(&key, self.source);
                        strays.note(&self.deployment, &key, unit, self.source);
                        parcels.extend(self.parcel(key, unit));
                    }
                    let deferred = self.defer_to_holds(&mut parcels);
                    // Once the copy is in vain, the scan goes on only to name all that is wrong.
                    let copied = if strays.is_empty() { self.carry(&mut courier, parcels, true).await? } else { 0 };
                    self.attempt.progress.copied(scanned as u64, copied + deferred);
                }
                Ok(std::mem::take(&mut { courier }.remarks))
            };
            let (remarks, ()) = futures_util::try_join!(produce, deliveries)?;
            self.heed(remarks);
            if !scan.has_ended() {
                self.copy_written(|_| true).await?;
            }
        }
        strays.finish()
    }

    /// Takes out the parcels for neighbours, and gives how many of them are new.
    fn defer_to_holds(&mut self, parcels: &mut Vec<Parcel>) -> u64 {
        let before = self.restless.len();
        for Parcel { key, passage } in parcels.extract_if(.., |parcel| self.neighbours.contains(&parcel.passage.to)) {
            self.restless.insert(Bytes::copy_from_slice(&key), (passage, 0));
        }
        (self.restless.len() - before) as u64
    }

    fn written_keys(&self) -> usize {
        self.tracker.as_ref().map_or(0, |tracker| tracker.names.lock().written.len())
    }

    /// The keys that have been written since they were copied, among those that `is_wanted`. They count as copied from now.
    async fn take_written(&mut self, is_wanted: impl Fn(Passage) -> bool) -> Result<Vec<Parcel>> {
        self.announce_expiries().await?;
        let Some(tracker) = &mut self.tracker else { return Ok(Vec::new()) };
        tracker.drain().await?;
        let (names, mut parcels) = (tracker.names.clone(), Vec::new());
        let suspects = {
            let Names { written, late, suspects } = &mut *names.lock();
            written.retain(|key| match self.parcel(key.clone(), self.deployment.unit_of(key, self.source)) {
                Some(parcel) if self.restless.contains_key(&parcel.key) => false,
                Some(parcel) if is_wanted(parcel.passage) => {
                    parcels.push(parcel);
                    false
                }
                Some(_) => true,
                None => {
                    late.insert(key.clone());
                    false
                }
            });
            std::mem::take(suspects)
        };
        self.require_absent(Vec::from_iter(suspects)).await?;
        Ok(parcels)
    }

    /// Copies again what has been written, among the keys that `is_wanted`, and gives how many there were.
    ///
    /// A big key that keeps being written would never be in step, so it is left for a hold of its own.
    pub async fn copy_written(&mut self, is_wanted: impl Fn(Passage) -> bool) -> Result<usize> {
        let mut parcels = self.take_written(is_wanted).await?;
        self.defer_to_holds(&mut parcels);
        parcels.retain(|parcel| match self.big.get(&parcel.key) {
            Some(&(bytes, 2..)) => self.restless.insert(parcel.key.clone(), (parcel.passage, bytes)).is_some(),
            _ => true,
        });
        let count = parcels.len();
        self.copy(parcels).await.map(|()| count)
    }

    /// Under the hold of these slots, makes the target's copies exact. It says `false`, and leaves them as they are, if a
    /// big key has just been written that would hold up the other slots.
    pub async fn copy_held(&mut self, target: usize, slots: &Slots) -> Result<bool> {
        let is_held = |passage: Passage| passage.to == target && slots.contains(passage.slot);
        let mut parcels = self.take_written(is_held).await?;
        if slots.iter().nth(1).is_some() && parcels.iter().any(|parcel| self.big.contains_key(&parcel.key)) {
            for Parcel { key, passage } in parcels {
                match (self.big.get(&key), &self.tracker) {
                    (Some(&(bytes, _)), _) => _ = self.restless.insert(key, (passage, bytes)),
                    (None, tracker) => {
                        tracker.iter().for_each(|tracker| _ = tracker.names.lock().written.insert(key.clone()))
                    }
                }
            }
            return Ok(false);
        }
        let restless = self.restless.iter().filter(|(_, (passage, _))| is_held(*passage));
        parcels.extend(restless.map(|(key, &(passage, _))| Parcel { key: key.clone(), passage }));
        self.copy(parcels).await?;
        self.announce_expiries().await.map(|()| true)
    }

    async fn announce_expiries(&self) -> Result<()> {
        let Some(fading) = &self.fading else { return Ok(()) };
        fading.announce(&self.server.reader).await
    }

    /// Tells the operator of the big keys that a hold of these slots must wait for.
    pub fn name_big_keys(&self, target: usize, slots: &Slots) {
        for (key, &(passage, bytes)) in &self.restless {
            if bytes >= BIG_KEY_BYTES && passage.to == target && slots.contains(passage.slot) {
                (self.attempt.listener)(Event::BigKey {
                    key: show_key(key),
                    shard: self.server.name().to_owned(),
                    bytes,
                });
            }
        }
    }

    /// It is not paced, since it must outrun the callers' writes.
    async fn copy(&mut self, parcels: Vec<Parcel>) -> Result<()> {
        let (mut courier, deliveries) = self.courier(false);
        let produce = async {
            for page in parcels.chunks(KEYS_PER_PAGE) {
                self.carry(&mut courier, page.to_vec(), false).await?;
            }
            Ok(std::mem::take(&mut { courier }.remarks))
        };
        let (remarks, ()) = futures_util::try_join!(produce, deliveries)?;
        self.heed(remarks);
        Ok(())
    }

    /// A courier, and the work of delivering what it ships. That is in order, so an older copy never follows a newer.
    fn courier(&self, nothing_expires: bool) -> (Courier<'a>, impl Future<Output = Result<()>> + use<'a>) {
        let ((shipments, mut arrivals), attempt) = (mpsc::channel(1), self.attempt);
        let deletes = self.deployment.migration.as_ref().is_some_and(|migration| !migration.inherited);
        let (counts_uses, journal) = (self.counts_uses, journal_key(self.server.name()));
        let courier = Courier {
            source: self.server,
            shipments,
            nothing_expires,
            counts_uses,
            deletes,
            journal,
            expects_strings: false,
            fading: self.fading.clone(),
            remarks: Vec::new(),
        };
        (courier, async move {
            while let Some(shipment) = arrivals.recv().await {
                deliver(attempt.server(shipment.target)?, shipment).await?;
            }
            Ok(())
        })
    }

    async fn carry(&mut self, courier: &mut Courier<'_>, mut parcels: Vec<Parcel>, is_paced: bool) -> Result<u64> {
        if parcels.iter().any(Parcel::is_pinned) && courier.deletes {
            parcels = self.without_namesakes(parcels, &courier.journal).await?;
        }
        parcels.iter().for_each(|parcel| self.copied.push(&parcel.key));
        let (pace, mut copied) = (self.attempt.progress.batch_limit().filter(|_| is_paced), 0);
        while !parcels.is_empty() {
            let rest = parcels.split_off(pace.unwrap_or(usize::MAX).min(parcels.len()));
            if is_paced {
                self.attempt.progress.pace(parcels.len()).await;
            }
            copied += courier.carry(std::mem::replace(&mut parcels, rest)).await?;
        }
        Ok(copied)
    }

    /// A pinned key must not overwrite another of its name on the target.
    async fn without_namesakes(&self, parcels: Vec<Parcel>, journal: &[u8]) -> Result<Vec<Parcel>> {
        let (pinned, mut kept): (Vec<_>, Vec<_>) = parcels.into_iter().partition(Parcel::is_pinned);
        let (target, mut questions) = (self.attempt.server(pinned[0].passage.to)?, redis::pipe());
        pinned.iter().for_each(|parcel| _ = questions.exists(&parcel.key[..]).sismember(journal, &parcel.key[..]));
        let answers: Vec<(bool, bool)> = convert(redis::Value::Array(target.reader.replies(&questions).await?))?;
        for (parcel, (exists, is_copy)) in pinned.into_iter().zip(answers) {
            if !exists || is_copy {
                kept.push(parcel);
            } else if self.server.reader.query(&redis::Cmd::exists(&parcel.key[..])).await? {
                return Err(Error::Refused(problems::clash(&parcel.key, target.name())));
            }
        }
        Ok(kept)
    }

    fn heed(&mut self, remarks: Vec<Remark>) {
        for Remark { parcel: Parcel { key, passage }, bytes, changes_in_silence } in remarks {
            // A slice of a page would keep the whole page in memory.
            let key = Bytes::copy_from_slice(&key);
            if !changes_in_silence {
                let copies = self.big.get(&key).map_or(0, |(_, copies)| *copies);
                self.big.insert(key, (bytes, copies + 1));
            } else if self.tracker.is_some() {
                self.restless.insert(key, (passage, bytes));
            }
        }
    }

    /// Fails if any of these keys, which no rule takes anywhere, is really in this database.
    async fn require_absent(&self, keys: Vec<Bytes>) -> Result<()> {
        let mut strays = Strays::default();
        for page in keys.chunks(KEYS_PER_PAGE) {
            for (key, exists) in page.iter().zip(exist(&self.server.reader, page).await?) {
                if exists {
                    strays.note(&self.deployment, key, self.deployment.unit_of(key, self.source), self.source);
                }
            }
        }
        strays.finish()
    }
}

async fn deliver(target: &Server, Shipment { commands, bytes, sole_key, .. }: Shipment) -> Result<()> {
    /// No server's `proto-max-bulk-len` is lower.
    const LEAST_BULK_LIMIT: usize = 1024 * 1024;
    target.make_room(bytes).await?;
    let (length, server) = (commands.bytes.len(), &target.reader.server);
    let what = sole_key.map_or_else(|| "the keys".to_owned(), |key| format!("the key {}", show_key(&key)));
    match target.writer().await.run(commands).await {
        Err(Error::Redis(error)) if ["READONLY", "LOADING", "BUSY"].contains(&error.code().unwrap_or_default()) => {
            Err(Error::Redis(error))
        }
        Err(Error::Redis(error)) if !error.to_string().contains("bulk") => {
            Err(Error::Refused(format!("{server} does not take {what}: {error}")))
        }
        // A server that closes one connection and answers on another has refused what was sent.
        Err(_) if length > LEAST_BULK_LIMIT && target.require_same_record().await.is_ok() => {
            Err(Error::Refused(format!(
                "{server} does not take {what}, which needs {length} bytes in one piece; raise its proto-max-bulk-len and \
             client-query-buffer-limit"
            )))
        }
        Err(Error::Redis(error)) => Err(Error::Refused(format!("{server} does not take {what}: {error}"))),
        outcome => outcome,
    }
}

/// Keys that stop a migration.
#[derive(Default)]
struct Strays {
    unmatched: Shapes,
    misplaced: Shapes,
    count: u64,
}

impl Strays {
    #[inline]
    fn note(&mut self, deployment: &Deployment, key: &[u8], unit: Option<Unit>, holder: usize) {
        let shapes = match Standing::of(deployment, unit, holder) {
            Standing::Unmatched => &mut self.unmatched,
            Standing::Misplaced => &mut self.misplaced,
            _ => return,
        };
        shapes.add(key, |hash| deployment.owner(Unit::Id(hash)) == holder);
        self.count += 1;
    }

    fn is_empty(&self) -> bool {
        self.count == 0
    }

    fn finish(self) -> Result<()> {
        let problem = problems::unmatched_problem(&self.unmatched.finish())
            .or(problems::misplaced_problem(&self.misplaced.finish()));
        problem.map_or(Ok(()), |problem| Err(Error::Refused(problem)))
    }
}
