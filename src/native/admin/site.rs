//! A deployment as the operator's tools find it.

use super::durability::save_change;
use crate::Shard;
use crate::native::guard::deployment::Deployment;
use crate::native::guard::layout::{Layout, Place};
use crate::native::guard::record::{Loss, Own, Record};
use crate::native::guard::survey::Survey;
use crate::native::guard::verdict::{self, Finding, Primary, Verdict, Witnessed};
use crate::native::guard::{self, Listing, reach, store};
use crate::native::net::{Connection, Network, concurrently, try_concurrently};
use crate::native::{Error, Result};
use crate::topology::TopologyFile;

pub(crate) struct Site<'a> {
    pub network: &'a Network,
    pub listing: &'a Listing,
    pub deployment: Deployment,
    /// In the order of the deployment's shards.
    pub findings: Vec<Finding>,
}

impl<'a> Site<'a> {
    /// Finds the servers, and changes nothing. Empty ones are taken as a first use would mark them.
    pub async fn look(network: &'a Network, listing: &'a Listing) -> Result<(Self, Survey)> {
        let survey = Survey::take(network, listing, None).await?;
        Ok((Self::judge(network, listing, &survey)?, survey))
    }

    /// Like [`look`](Self::look), for work that makes no sense on servers that have never been used.
    pub async fn look_at_recorded(network: &'a Network, listing: &'a Listing) -> Result<Self> {
        let (site, survey) = Self::look(network, listing).await?;
        let cause = "the servers in this file are empty and have never been used; name the right file with -t FILE";
        if survey.deployment.is_some() { Ok(site) } else { Err(Error::Refused(cause.to_owned())) }
    }

    pub fn judge(network: &'a Network, listing: &'a Listing, survey: &Survey) -> Result<Self> {
        let verdict = match &survey.deployment {
            Some(found) => verdict::judge(survey, found, listing, &Witnessed::new())?,
            None => Verdict::unmarked(survey, verdict::first_use(survey, listing)?, listing)?,
        };
        Ok(Self::of(network, listing, verdict))
    }

    /// Finds the servers, and marks or mends their records as a client would.
    pub async fn settle(network: &'a Network, listing: &'a Listing, known: Option<&Deployment>) -> Result<Self> {
        Ok(Self::of(network, listing, guard::settle(network, listing, known, &Witnessed::new()).await?))
    }

    pub fn of(network: &'a Network, listing: &'a Listing, verdict: Verdict) -> Self {
        Self { network, listing, deployment: verdict.deployment, findings: verdict.findings }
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
        self.network.connect_for_long_work(self.shard(index), &self.primary(index)?.seen.address).await
    }

    pub async fn connect_all(&self) -> Result<Vec<Connection>> {
        try_concurrently((0..self.findings.len()).map(|index| self.connect(index))).await
    }

    /// Has the primaries that are up save their records.
    pub async fn save(&self) -> Result<()> {
        let save = |index| async move { save_change(&self.connect(index).await?, &self.deployment.rules).await };
        try_concurrently((0..self.findings.len()).filter(|&index| self.primary(index).is_ok()).map(save))
            .await
            .map(drop)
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

    /// Gives a new deployment to the primaries that are up, but for those that have it already. `change` may alter what
    /// each says of itself. A server that is down learns of it when it returns.
    pub async fn announce(&self, deployment: &Deployment, change: impl Fn(&mut Own) + Sync) -> Result<()> {
        let tell = async |Finding { shard, primary }: &Finding| {
            let Ok(Primary { seen, record: judged, .. }) = primary else { return Ok(()) };
            let connection = self.network.connect_admin(shard, &seen.address).await?;
            loop {
                let found = store::read(&connection).await?;
                let stored =
                    found.record.as_ref().filter(|record| record.version_1.is_none() && record.own.run == seen.run());
                if stored.is_some_and(|record| record.deployment.supersedes(deployment)) {
                    return Err(Error::Refused(format!(
                        "the record on {} has just changed; run the command again",
                        connection.server
                    )));
                }
                let mut own = Own { run: seen.run().to_owned(), ..stored.unwrap_or(judged).own.clone() };
                change(&mut own);
                if store::replace(&connection, &found.head, &Record::new(own, deployment.clone())).await? {
                    return Ok(());
                }
            }
        };
        let mut tellings = Vec::new();
        for finding in &self.findings {
            tellings.push(tell(finding));
        }
        concurrently(tellings).await.into_iter().collect()
    }
}
