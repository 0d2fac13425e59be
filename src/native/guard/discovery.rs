//! The observer: it probes servers, and follows their records to the newest one.

use super::deployment::Deployment;
use super::layout::{Layout, Place, is_same_server};
use super::record::{Own, RECORD_KEY, Record, Stage};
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
pub(crate) struct Probe {
    pub shard: Shard,
    pub place: Place,
    pub status: Result<NodeStatus>,
}

#[derive(Debug, Clone)]
pub(crate) struct NodeStatus {
    pub address: Address,
    /// Empty if the user may not ask.
    pub info: Info,
    pub found: Found,
    /// If it has no record: what that said at a cut-over which is not final yet.
    pub spare: Option<Own>,
    /// If it has no record: whether the token of an operator's command shows that it has not been flushed.
    pub is_locked: bool,
    /// Not counting the record. `None` if the user may not ask.
    pub keys: Option<u64>,
    /// If it is empty: another database of its server that is recorded as this shard.
    pub other_database: Option<u32>,
}

impl NodeStatus {
    pub fn run(&self) -> &str {
        self.info.run()
    }

    pub fn is_same_process(&self, other: &Self) -> bool {
        self.info.is_same_process(&other.info)
    }

    /// Whether it is the replica of a real server.
    pub fn is_following(&self) -> bool {
        self.info.is_replica() && !self.info.is_fenced()
    }

    /// A database with keys beside this one. A change of role takes the whole server.
    pub fn database_beside(&self, database: u32) -> Option<u32> {
        self.info.databases().into_iter().find(|&other| other != database)
    }

    /// Whether a switch has made it a primary, and may have stopped before its decision. The old one has then gone on.
    pub fn is_half_promoted(&self) -> bool {
        let is_successor = |own: &Own| match &own.handover.stage {
            Stage::Switching { successor } => {
                own.run != self.run()
                    && successor.as_ref().is_none_or(|successor| is_same_server(successor, &self.address.to_string()))
            }
            _ => false,
        };
        !self.info.is_replica() && self.found.record.as_ref().is_some_and(|record| is_successor(&record.own))
    }
}

impl Probe {
    pub fn record(&self) -> Option<&Record> {
        self.status.as_ref().ok()?.found.record.as_ref()
    }

    /// Its record, if it is a primary that says that it is this shard.
    pub fn claim(&self, name: &str) -> Option<(&NodeStatus, &Record)> {
        let status = self.status.as_ref().ok().filter(|status| !status.info.is_replica())?;
        Some((status, status.found.record.as_ref().filter(|record| record.shard() == name)?))
    }

    /// Whether its record is at home here. One that came with a backup to another set of servers is not.
    fn is_anchored(&self) -> bool {
        let (Ok(status), Some(record)) = (&self.status, self.record()) else { return false };
        record.version_1.is_some()
            || record.own.run == status.run()
            || status.info.is_replica()
            || record.deployment.member(record.shard()).is_none_or(|member| member.place.is_same(&self.place))
    }

    /// Whether its record has never heard of this address. A replica's or a former primary's proves little either way, since
    /// addresses are used again.
    fn is_foreign(&self) -> bool {
        let (Ok(status), Some(record)) = (&self.status, self.record()) else { return false };
        let members = record.deployment.member(record.shard()).into_iter();
        let mut known = members.flat_map(|member| member.place.replicas.iter().chain(&member.former));
        !self.is_anchored()
            && !status.is_half_promoted()
            && !known.any(|known| is_same_server(known, &status.address.to_string()))
    }
}

/// A silent server costs half of its timeout, which leaves a caller the rest.
pub(crate) async fn probe(network: &Network, shard: Shard) -> Probe {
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
        let (spare, is_locked) = match found.record {
            None => futures_util::try_join!(store::read_spare(&connection), store::is_locked(&connection))?,
            Some(_) => (None, false),
        };
        Ok(NodeStatus { address, info, found, spare: spare.map(|spare| spare.own), is_locked, keys, other_database })
    };
    let silent = |_| Err(Error::Unavailable(format!("shard {} at {} timed out", shard.name(), Place::of(&shard))));
    let status = tokio::time::timeout(housekeeping_timeout(&shard) / 2, look).await.unwrap_or_else(silent);
    Probe { place: Place::of(&shard), shard, status }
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

/// The earlier primaries that may have come back: those that could not be fenced, and those that are listed as replicas.
pub(crate) fn replaced_primaries(layout: &Layout, shards: &[Shard]) -> Vec<Shard> {
    let of_shard = |(member, shard): (&super::layout::Member, &Shard)| {
        let mut replaced = replicas_as_primaries(shard);
        replaced.retain(|replica| member.has_left(replica));
        replaced.extend(reach::unfenced(member, shard));
        replaced
    };
    layout.shards.iter().zip(shards).flat_map(of_shard).collect()
}

/// The newest deployment that a few of these shards' servers know of. A silent one costs little.
///
/// The replicas of the first are asked too, since one of them may have taken over from its primary.
pub(crate) async fn quick_probe(
    network: &Network,
    listing: &Listing,
    known: Option<&Deployment>,
    shards: &[Shard],
) -> Result<Option<Deployment>> {
    let mut sample = fastrand::choose_multiple(shards.iter().skip(1).cloned(), SAMPLE);
    sample.extend(shards.iter().take(1).flat_map(|first| [vec![first.clone()], replicas_as_primaries(first)].concat()));
    let mut pending: FuturesUnordered<_> = sample.into_iter().map(|shard| probe(network, shard)).collect();
    let (mut probes, mut deadline) = (Vec::new(), tokio::time::Instant::now() + Duration::from_secs(86_400));
    while let Ok(Some(probe)) = tokio::time::timeout_at(deadline, pending.next()).await {
        if probe.is_anchored() {
            deadline = deadline.min(tokio::time::Instant::now() + STRAGGLER_WAIT);
        }
        probes.push(probe);
    }
    let discovery = Discovery { probes, deployment: None };
    let newest = discovery.newest(listing, known)?.filter(|newest| !newest.is_unrecorded());
    Ok(newest.filter(|_| !discovery.is_copy()))
}

/// A probe of every server that may be a primary.
#[derive(Debug, Clone, Default)]
pub(crate) struct Discovery {
    pub probes: Vec<Probe>,
    /// The newest that any of them knows, or that was known before.
    pub deployment: Option<Deployment>,
}

impl Discovery {
    /// Probes the file's servers, and nothing that their records lead to.
    pub async fn of_file(network: &Network, listing: &Listing) -> Self {
        let mut discovery = Self::default();
        discovery.add(network, listing.listed().all_shards().to_vec()).await;
        discovery
    }

    pub async fn take(network: &Network, listing: &Listing, known: Option<&Deployment>) -> Result<Self> {
        let mut discovery = Self::default();
        let recorded = known.map(|known| reach::shards(known, listing)).transpose()?.unwrap_or_default();
        discovery.add(network, [recorded, listing.entry_points()].concat()).await;
        let is_copy = known.is_none() && discovery.is_copy();
        discovery.follow(network, listing, known).await?;
        match discovery.original().filter(|_| is_copy) {
            Some(original) => Err(Error::Placement(format!(
                "the servers in this file hold a copy of a deployment that is still up, with shard {} at {}; if they are \
                 to serve, run `shardwise adopt`",
                original.shard.name(),
                original.place
            ))),
            None => Ok(discovery),
        }
    }

    /// Whether the servers so far have records, all of which were written somewhere else.
    pub fn is_copy(&self) -> bool {
        self.probes.iter().any(Probe::is_foreign) && self.original().is_none()
    }

    /// A server whose record did not come from elsewhere.
    pub fn original(&self) -> Option<&Probe> {
        self.probes.iter().find(|probe| probe.is_anchored())
    }

    /// Goes on to the servers that the newest record names, until it names no new ones.
    pub async fn follow(&mut self, network: &Network, listing: &Listing, known: Option<&Deployment>) -> Result<()> {
        loop {
            let leads = self.conclude(listing, known)?;
            if !self.add(network, leads).await {
                return Ok(());
            }
        }
    }

    /// Takes the newest layout among the probes so far, and gives the servers that it leads to.
    pub fn conclude(&mut self, listing: &Listing, known: Option<&Deployment>) -> Result<Vec<Shard>> {
        self.deployment = self.newest(listing, known)?;
        let mut shards = match &self.deployment {
            Some(deployment) => reach::shards(deployment, listing)?,
            None => listing.listed().all_shards().to_vec(),
        };
        let is_doubtful = |shard: &&Shard| {
            self.at(shard).is_some_and(|probe| {
                probe.claim(shard.name()).is_none_or(|(status, record)| record.own.run != status.run())
            })
        };
        let with_listed = |shard| [Some(shard), listing.listed().shard(Shard::name(shard))];
        let doubtful = shards.iter().filter(is_doubtful).flat_map(with_listed).flatten();
        let replicas = Vec::from_iter(doubtful.flat_map(replicas_as_primaries));
        shards.extend(replicas);
        Ok(shards)
    }

    /// Also probes the primaries that have been replaced. One that is gone for good costs a timeout, so only those look
    /// who keep no caller waiting.
    pub async fn with_replaced_primaries(mut self, network: &Network, listing: &Listing) -> Result<Self> {
        if let Some(known) = self.deployment.clone() {
            self.add(network, replaced_primaries(&known, &reach::shards(&known, listing)?)).await;
            self.follow(network, listing, Some(&known)).await?;
        }
        Ok(self)
    }

    /// Returns whether any of them was new.
    async fn add(&mut self, network: &Network, shards: Vec<Shard>) -> bool {
        let mut new: Vec<(Place, Shard)> = Vec::new();
        for shard in shards.into_iter().filter(|shard| self.at(shard).is_none()) {
            let place = Place::of(&shard);
            if !new.iter().any(|(other, _)| other.is_same(&place)) {
                new.push((place, shard));
            }
        }
        let is_new = !new.is_empty();
        self.probes.extend(concurrently(new.into_iter().map(|(_, shard)| probe(network, shard))).await);
        is_new
    }

    pub fn at(&self, shard: &Shard) -> Option<&Probe> {
        let place = Place::of(shard);
        self.probes.iter().find(|probe| probe.place.is_same(&place))
    }

    fn newest(&self, listing: &Listing, known: Option<&Deployment>) -> Result<Option<Deployment>> {
        let mut newest = known.filter(|known| !known.is_unrecorded());
        let mut first = listing.file().deployment.as_ref().map(|id| ("the file".to_owned(), id));
        for (probe, record) in self.probes.iter().filter_map(|probe| Some((probe, probe.record()?))) {
            let found = &record.deployment;
            if found.is_unrecorded() || known.is_some_and(|known| !known.is_same_deployment(found)) {
                continue;
            }
            let (source, id) = first.get_or_insert_with(|| (probe.place.to_string(), &found.deployment));
            if **id != found.deployment && known.is_none() {
                return Err(Error::Placement(format!(
                    "the file mixes two deployments: {source} is of {id}, and {} is of {}; correct the address or \"database\" of shard {}",
                    probe.place,
                    found.deployment,
                    probe.shard.name()
                )));
            }
            newest = newest.filter(|newest| !found.supersedes(newest)).or(Some(found));
        }
        let version_1 = self
            .probes
            .iter()
            .rev()
            .filter_map(|probe| probe.record()?.version_1.as_ref())
            .max_by_key(|old| old.rank());
        match (newest, version_1) {
            (None, Some(old)) => {
                let is_at_home =
                    |shard: &Shard| self.at(shard).is_some_and(|probe| probe.claim(shard.name()).is_some());
                old.deployment(listing, is_at_home).map(Some)
            }
            _ => Ok(newest.or(known.filter(|known| known.deployment.is_empty())).cloned()),
        }
    }
}
