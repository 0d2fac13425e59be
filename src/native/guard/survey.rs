//! Visits servers, and follows their records to the newest one.

use super::deployment::Deployment;
use super::layout::{Place, is_same_server};
use super::record::{Own, RECORD_KEY, Record};
use super::store::{self, Found};
use super::{Listing, reach};
use crate::Shard;
use crate::native::net::{Connection, Info, Network, concurrently, convert, housekeeping_timeout};
use crate::native::{Error, Result};
use crate::topology::{Address, Servers};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use std::time::Duration;

/// How many servers a quick look asks, and how long it waits for the rest once one has answered.
const SAMPLE: usize = 12;
const STRAGGLER_WAIT: Duration = Duration::from_millis(100);

/// A look at a server that may be a shard's primary.
#[derive(Debug, Clone)]
pub(crate) struct Visit {
    pub shard: Shard,
    pub place: Place,
    pub seen: Result<Seen>,
}

#[derive(Debug, Clone)]
pub(crate) struct Seen {
    pub address: Address,
    /// Empty if the user may not ask.
    pub info: Info,
    pub found: Found,
    /// If it has no record: what that said at a cut-over which is not final yet.
    pub spare: Option<Own>,
    /// Not counting the record. `None` if the user may not ask.
    pub keys: Option<u64>,
    /// If it is empty: another database of its server that is recorded as this shard.
    pub other_database: Option<u32>,
}

impl Seen {
    pub fn run(&self) -> &str {
        self.info.run()
    }

    pub fn is_same_process(&self, other: &Self) -> bool {
        self.info.is_same_process(&other.info)
    }

    /// Whether a switch has made it a primary, and may have stopped before its decision. The old one has then gone on.
    pub fn is_half_promoted(&self) -> bool {
        let is_paused_elsewhere = |own: &Own| own.handover.is_switching() && own.run != self.run();
        !self.info.is_replica() && self.found.record.as_ref().is_some_and(|record| is_paused_elsewhere(&record.own))
    }
}

impl Visit {
    pub fn record(&self) -> Option<&Record> {
        self.seen.as_ref().ok()?.found.record.as_ref()
    }

    /// Its record, if it is a primary that says that it is this shard.
    pub fn claim(&self, name: &str) -> Option<(&Seen, &Record)> {
        let seen = self.seen.as_ref().ok().filter(|seen| !seen.info.is_replica())?;
        Some((seen, seen.found.record.as_ref().filter(|record| record.shard() == name)?))
    }

    /// Whether its record is at home here. One that came with a backup to another set of servers is not.
    fn is_anchored(&self) -> bool {
        let (Ok(seen), Some(record)) = (&self.seen, self.record()) else { return false };
        record.version_1.is_some()
            || record.own.run == seen.run()
            || seen.info.is_replica()
            || record.deployment.member(record.shard()).is_none_or(|member| member.place.is_same(&self.place))
    }

    /// Whether its record has never heard of this address. A replica's or a former primary's proves little either way, since
    /// addresses are used again.
    fn is_foreign(&self) -> bool {
        let (Ok(seen), Some(record)) = (&self.seen, self.record()) else { return false };
        let members = record.deployment.member(record.shard()).into_iter();
        let mut known = members.flat_map(|member| member.place.replicas.iter().chain(&member.former));
        !self.is_anchored()
            && !seen.is_half_promoted()
            && !known.any(|known| is_same_server(known, &seen.address.to_string()))
    }
}

/// A silent server costs half of its timeout, which leaves a caller the rest.
pub(crate) async fn visit(network: &Network, shard: Shard) -> Visit {
    let look = async {
        let address = network.primary_address(&shard).await?;
        let connection = network.connect_admin(&shard, &address).await?;
        // Counting first means that keys written just after a first use are never seen without their record.
        let keys = connection.query::<u64>(&redis::cmd("DBSIZE")).await.ok();
        let (info, found) = futures_util::join!(store::read_info(&connection, "default"), store::read(&connection));
        let info = info?;
        if info.number("cluster_enabled") == 1 {
            let server = &connection.server;
            return Err(Error::Config(format!("{server} is in cluster mode; shardwise needs standalone servers")));
        }
        let found = found?;
        let other_database = match (&found.record, keys) {
            (None, Some(0)) => find_in_other_database(&connection, &shard, &info).await,
            _ => None,
        };
        let keys = keys.map(|keys| keys.saturating_sub(found.record.is_some().into()));
        let spare = match found.record {
            None => store::read_spare(&connection).await?.map(|spare| spare.own),
            Some(_) => None,
        };
        Ok(Seen { address, info, found, spare, keys, other_database })
    };
    let silent = |_| Err(Error::Unavailable(format!("shard {} at {} timed out", shard.name(), Place::of(&shard))));
    let seen = tokio::time::timeout(housekeeping_timeout(&shard) / 2, look).await.unwrap_or_else(silent);
    Visit { place: Place::of(&shard), shard, seen }
}

/// Another database of the server whose record says that it is this shard. Then `database` is more likely a slip than
/// the shard new.
async fn find_in_other_database(connection: &Connection, shard: &Shard, info: &Info) -> Option<u32> {
    for database in info.databases().into_iter().filter(|&database| database != shard.settings().database) {
        let mut replies = connection.replies(redis::pipe().cmd("SELECT").arg(database).get(RECORD_KEY)).await.ok()?;
        let record = Record::parse(&convert::<Vec<u8>>(replies.pop()?).ok()?);
        if record.is_ok_and(|record| record.shard() == shard.name() && record.deployment.member(shard.name()).is_some())
        {
            return Some(database);
        }
    }
    None
}

pub(crate) fn replicas_as_primaries(shard: &Shard) -> Vec<Shard> {
    let Servers::Fixed { replicas, .. } = shard.servers() else { return Vec::new() };
    replicas.iter().map(|replica| shard.on(replica.clone())).collect()
}

/// The newest deployment that a few of these shards' servers know of. A silent one costs little.
///
/// The replicas of the first are asked too, since one of them may have taken over from its primary.
pub(crate) async fn glance(
    network: &Network,
    listing: &Listing,
    known: Option<&Deployment>,
    shards: &[Shard],
) -> Result<Option<Deployment>> {
    let mut sample = fastrand::choose_multiple(shards.iter().skip(1).cloned(), SAMPLE);
    sample.extend(shards.iter().take(1).flat_map(|first| [vec![first.clone()], replicas_as_primaries(first)].concat()));
    let mut pending: FuturesUnordered<_> = sample.into_iter().map(|shard| visit(network, shard)).collect();
    let (mut visits, mut deadline) = (Vec::new(), tokio::time::Instant::now() + Duration::from_secs(86_400));
    while let Ok(Some(visit)) = tokio::time::timeout_at(deadline, pending.next()).await {
        if visit.is_anchored() {
            deadline = deadline.min(tokio::time::Instant::now() + STRAGGLER_WAIT);
        }
        visits.push(visit);
    }
    let survey = Survey { visits, deployment: None };
    let newest = survey.newest(listing, known)?.filter(|newest| !newest.is_unrecorded());
    Ok(newest.filter(|_| !survey.is_copy()))
}

/// A visit to every server that may be a primary.
#[derive(Debug)]
pub(crate) struct Survey {
    pub visits: Vec<Visit>,
    /// The newest that any of them knows, or that was known before.
    pub deployment: Option<Deployment>,
}

impl Survey {
    /// Visits the file's servers, and nothing that their records lead to.
    pub async fn of_file(network: &Network, listing: &Listing) -> Self {
        let mut survey = Self { visits: Vec::new(), deployment: None };
        survey.add(network, listing.listed().all_shards().to_vec()).await;
        survey
    }

    pub async fn take(network: &Network, listing: &Listing, known: Option<&Deployment>) -> Result<Self> {
        let mut survey = Self { visits: Vec::new(), deployment: None };
        let recorded = known.map(|known| reach::shards(known, listing)).transpose()?.unwrap_or_default();
        survey.add(network, [&recorded, listing.listed().all_shards()].concat()).await;
        let is_copy = known.is_none() && survey.is_copy();
        survey.follow(network, listing, known).await?;
        match survey.visits.iter().find(|visit| visit.is_anchored()).filter(|_| is_copy) {
            Some(original) => Err(Error::Placement(format!(
                "the servers in this file hold a copy of a deployment that is still up, with shard {} at {}; if they are \
                 to serve, run `shardwise adopt`",
                original.shard.name(),
                original.place
            ))),
            None => Ok(survey),
        }
    }

    /// Whether the servers so far have records, all of which were written somewhere else.
    pub fn is_copy(&self) -> bool {
        self.visits.iter().any(Visit::is_foreign) && !self.visits.iter().any(Visit::is_anchored)
    }

    /// Goes on to the servers that the newest record names, until it names no new ones.
    pub async fn follow(&mut self, network: &Network, listing: &Listing, known: Option<&Deployment>) -> Result<()> {
        loop {
            self.deployment = self.newest(listing, known)?;
            let mut shards = match &self.deployment {
                Some(deployment) => reach::shards(deployment, listing)?,
                None => listing.listed().all_shards().to_vec(),
            };
            let is_doubtful = |shard: &&Shard| {
                self.at(shard).is_some_and(|visit| {
                    visit.claim(shard.name()).is_none_or(|(seen, record)| record.own.run != seen.run())
                })
            };
            let replicas = Vec::from_iter(shards.iter().filter(is_doubtful).flat_map(replicas_as_primaries));
            shards.extend(replicas);
            if !self.add(network, shards).await {
                return Ok(());
            }
        }
    }

    /// Says whether any of them was new.
    async fn add(&mut self, network: &Network, shards: Vec<Shard>) -> bool {
        let mut new: Vec<(Place, Shard)> = Vec::new();
        for shard in shards.into_iter().filter(|shard| self.at(shard).is_none()) {
            let place = Place::of(&shard);
            if !new.iter().any(|(other, _)| other.is_same(&place)) {
                new.push((place, shard));
            }
        }
        let is_new = !new.is_empty();
        self.visits.extend(concurrently(new.into_iter().map(|(_, shard)| visit(network, shard))).await);
        is_new
    }

    pub fn at(&self, shard: &Shard) -> Option<&Visit> {
        let place = Place::of(shard);
        self.visits.iter().find(|visit| visit.place.is_same(&place))
    }

    fn newest(&self, listing: &Listing, known: Option<&Deployment>) -> Result<Option<Deployment>> {
        let mut newest = known.filter(|known| !known.is_unrecorded());
        let mut first = listing.file().deployment.as_ref().map(|id| ("the file".to_owned(), id));
        for (visit, record) in self.visits.iter().filter_map(|visit| Some((visit, visit.record()?))) {
            let found = &record.deployment;
            if found.is_unrecorded() || known.is_some_and(|known| !known.is_same_deployment(found)) {
                continue;
            }
            let (source, id) = first.get_or_insert_with(|| (visit.place.to_string(), &found.deployment));
            if **id != found.deployment && known.is_none() {
                return Err(Error::Placement(format!(
                    "the file mixes two deployments: {source} is of {id}, and {} is of {}; correct the address or \"database\" of shard {}",
                    visit.place,
                    found.deployment,
                    visit.shard.name()
                )));
            }
            newest = newest.filter(|newest| !found.supersedes(newest)).or(Some(found));
        }
        let version_1 = self
            .visits
            .iter()
            .rev()
            .filter_map(|visit| visit.record()?.version_1.as_ref())
            .max_by_key(|old| old.rank());
        match (newest, version_1) {
            (None, Some(old)) => {
                let is_at_home =
                    |shard: &Shard| self.at(shard).is_some_and(|visit| visit.claim(shard.name()).is_some());
                old.deployment(listing, is_at_home).map(Some)
            }
            _ => Ok(newest.or(known.filter(|known| known.deployment.is_empty())).cloned()),
        }
    }
}
