//! A deployment as the operator's tools find it.

use super::planner::{self, Succession};
use super::writer::{self, LockedPrimary, Target};
use crate::Shard;
use crate::native::guard::deployment::Deployment;
use crate::native::guard::discovery::Discovery;
use crate::native::guard::layout::{Layout, Place};
use crate::native::guard::record::Loss;
use crate::native::guard::verdict::{self, Deposed, Finding, Primary, Verdict, Witnessed};
use crate::native::guard::{self, Listing, reach};
use crate::native::net::{Connection, Network, try_concurrently};
use crate::native::{Error, Result};
use crate::topology::TopologyFile;

pub(crate) struct ClusterSnapshot<'a> {
    pub network: &'a Network,
    pub listing: &'a Listing,
    pub discovery: Discovery,
    pub deployment: Deployment,
    /// In the order of the deployment's shards.
    pub findings: Vec<Finding>,
    pub deposed: Vec<Deposed>,
}

impl<'a> ClusterSnapshot<'a> {
    /// Finds the servers, and changes nothing. Empty ones are taken as a first use would mark them.
    pub async fn look(network: &'a Network, listing: &'a Listing) -> Result<Self> {
        let discovery = Discovery::take(network, listing, None).await?;
        Self::judge(network, listing, discovery.with_replaced_primaries(network, listing).await?)
    }

    /// Like [`look`](Self::look), for work that makes no sense on servers that have never been used.
    pub async fn look_at_recorded(network: &'a Network, listing: &'a Listing) -> Result<Self> {
        let snapshot = Self::look(network, listing).await?;
        let cause = "the servers in this file are empty and have never been used; name the right file with -t FILE, or if the \
                     data is on servers that it no longer lists, give `shardwise migrate` one of them with --from";
        if snapshot.discovery.deployment.is_some() { Ok(snapshot) } else { Err(Error::Refused(cause.to_owned())) }
    }

    pub fn judge(network: &'a Network, listing: &'a Listing, discovery: Discovery) -> Result<Self> {
        let verdict = match &discovery.deployment {
            Some(found) => verdict::judge(&discovery, found, listing, &Witnessed::new())?,
            None => Verdict::unmarked(&discovery, verdict::first_use(&discovery, listing)?, listing)?,
        };
        Ok(Self::of(network, listing, discovery, verdict))
    }

    /// Finds the servers, and marks or mends their records as a client would.
    pub async fn reconcile(network: &'a Network, listing: &'a Listing, known: Option<&Deployment>) -> Result<Self> {
        let (discovery, verdict) = guard::reconcile(network, listing, known, &Witnessed::new()).await?;
        Ok(Self::of(network, listing, discovery, verdict))
    }

    pub fn of(network: &'a Network, listing: &'a Listing, discovery: Discovery, verdict: Verdict) -> Self {
        let Verdict { deployment, findings, deposed } = verdict;
        Self { network, listing, discovery, deployment, findings, deposed }
    }

    /// The plan for each shard that the file lists at another place.
    pub fn successions(&self) -> Vec<Succession<'_>> {
        planner::successions(&self.discovery, &self.deployment, &self.findings, self.listing)
    }

    pub fn shard(&self, index: usize) -> &Shard {
        &self.findings[index].shard
    }

    pub fn primary(&self, index: usize) -> Result<&Primary> {
        self.findings[index].primary.as_ref().map_err(Error::clone)
    }

    /// What has happened to a shard's data, as far as is known.
    pub fn loss(&self, index: usize) -> Option<&Loss> {
        self.primary(index).ok()?.record.own.loss.as_ref()
    }

    /// A connection to a shard's primary, for long work.
    pub async fn connect(&self, index: usize) -> Result<Connection> {
        self.network.connect_for_long_work(self.shard(index), &self.primary(index)?.status.address).await
    }

    pub async fn connect_all(&self) -> Result<Vec<Connection>> {
        try_concurrently((0..self.findings.len()).map(|index| self.connect(index))).await
    }

    /// A shard's primary, to be locked.
    pub fn target(&self, index: usize) -> Result<Target> {
        let Primary { status, record, .. } = self.primary(index)?;
        let own = guard::record::Own { run: status.run().to_owned(), ..record.own.clone() };
        Ok(Target {
            shard: self.shard(index).clone(),
            address: status.address.clone(),
            own,
            status: Some(status.clone()),
        })
    }

    /// Locks the primaries that are up, and any others. One that is down learns of the change when it returns.
    pub async fn lock(&self, others: Option<Target>) -> Result<Vec<LockedPrimary>> {
        let targets = (0..self.findings.len()).filter_map(|index| self.target(index).ok()).chain(others);
        writer::lock_all(self.network, Some(&self.deployment), targets.collect()).await
    }

    /// Whether the file knows a shard's recorded primary by another address. Other Sentinels, or none, are an edit.
    pub fn is_alias(&self, index: usize) -> bool {
        let (recorded, reached) = (&self.deployment.shards[index].place, Place::of(self.shard(index)));
        recorded.primary.is_some() && reached.primary.is_some() && !recorded.is_same(&reached)
    }

    /// A layout of this deployment as a file. It keeps the logins and settings of this one, and its names for the servers.
    pub fn file(&self, layout: &Layout) -> TopologyFile {
        let mut layout = layout.clone();
        for index in (0..self.findings.len()).filter(|&index| self.is_alias(index)) {
            if let Some(position) = layout.position(self.deployment.name(index)) {
                layout.shards[position].place = Place::of(self.shard(index));
            }
        }
        reach::file(&layout, self.listing, true)
    }
}
