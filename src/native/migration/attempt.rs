//! One try at taking a migration to its end, from whatever the records say. Any lost connection ends it.

use super::fence::{FENCE_KEY, transaction};
use super::progress::Progress;
use super::server::Server;
use super::{Listener, Options};
use crate::native::admin::site::Site;
use crate::native::guard::deployment::{Deployment, Unit};
use crate::native::guard::layout::{Layout, random_id};
use crate::native::guard::record::{Handover, Own};
use crate::native::guard::verdict::is_trusted;
use crate::native::guard::{Listing, reach, store};
use crate::native::net::{Network, concurrently, try_concurrently};
use crate::native::{Error, Result};
use futures_util::future::select_all;
use parking_lot::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// What lasts from one attempt to the next.
pub(super) struct Run<'a> {
    pub id: String,
    pub progress: Progress<'a>,
    pub listener: Listener<'a>,
    /// Whether it has been in charge of every server, so that another token means that it has been displaced.
    pub has_taken_charge: AtomicBool,
    /// Whether it is the run that began the migration, and whether any slot has been cut over since.
    pub has_begun_it: AtomicBool,
    pub has_cut_over: AtomicBool,
    pub known: Mutex<Option<Deployment>>,
}

pub(super) struct Attempt<'a> {
    pub network: &'a Network,
    pub options: &'a Options,
    pub progress: &'a Progress<'a>,
    pub listener: Listener<'a>,
    pub listing: &'a Listing,
    pub run: &'a Run<'a>,
    /// In the order of the deployment's shards. Only a migration that is being cancelled can do without one.
    pub servers: Vec<Result<Server>>,
    deployment: Mutex<Deployment>,
}

impl<'a> Attempt<'a> {
    /// Takes charge of the site's primaries, and of those that `layout` adds.
    pub async fn open(
        site: &Site<'a>,
        layout: &Layout,
        options: &'a Options,
        run: &'a Run<'a>,
        is_cancel: bool,
    ) -> Result<Self> {
        let (network, token) = (site.network, &format!("{}:{}", run.id, random_id()));
        let may_displace = !run.has_taken_charge.load(Relaxed);
        let open = async |shard: crate::Shard| {
            let index = shard.index();
            let known = (index < site.findings.len()).then(|| site.primary(index)).transpose()?;
            let shard = if known.is_some() { site.shard(index).clone() } else { shard };
            let address = network.primary_address(&shard).await?;
            // Where no key moves, a replica that is down, such as a primary that has just been replaced, is no obstacle.
            let needs_replicas = layout.migration.is_some() || layout.rules != site.deployment.rules;
            let shard = if !shard.has_sentinels() && !needs_replicas { shard.on(address.clone()) } else { shard };
            let server = Server::open(network, shard, address, token, &run.id, may_displace).await?;
            // Only now that nobody else can write it is the record final.
            let (found, info) = (store::read(&server.reader).await?, server.reader.info("default").await?);
            let (name, process) = (server.name(), info.run());
            let own = match (known, found.record) {
                _ if info.is_replica() => None,
                (None, _) => Some(Own { shard: name.to_owned(), ..Own::default() }),
                (_, Some(record)) if record.version_1.is_some() && site.deployment.is_unrecorded() => Some(record.own),
                (_, record) => record
                    .filter(|record| {
                        is_trusted(record, process, &site.deployment, name)
                            && !record.deployment.supersedes(&site.deployment)
                    })
                    .map(|record| record.own),
            };
            let own = own.ok_or_else(|| {
                Error::Unavailable(format!("the record on {} has just changed", server.reader.server))
            })?;
            server.set_record(Own { run: process.to_owned(), ..own }, found.head);
            Ok(server)
        };
        let mut openings = Vec::new();
        for shard in reach::shards(layout, site.listing)? {
            openings.push(open(shard));
        }
        let servers: Vec<Result<Server>> = concurrently(openings).await;
        for (index, error) in
            servers.iter().enumerate().filter_map(|(index, server)| Some((index, server.as_ref().err()?)))
        {
            let has_offer = |server: &Server| server.own().handover.offers.contains_key(&layout.shards[index].name);
            let is_needed =
                !is_cancel || site.deployment.owns_anything(index) || servers.iter().flatten().any(has_offer);
            if is_needed || matches!(error, Error::Refused(_)) {
                return Err(error.clone());
            }
        }
        run.has_taken_charge.store(true, Relaxed);
        let (progress, listener, deployment) = (&run.progress, run.listener, Mutex::new(site.deployment.clone()));
        Ok(Self { network, options, progress, listener, listing: site.listing, run, servers, deployment })
    }

    pub fn deployment(&self) -> Deployment {
        self.deployment.lock().clone()
    }

    pub fn server(&self, shard: usize) -> Result<&Server> {
        self.servers[shard].as_ref().map_err(Error::clone)
    }

    pub fn present(&self) -> Vec<(usize, &Server)> {
        self.servers.iter().enumerate().filter_map(|(index, server)| Some((index, server.as_ref().ok()?))).collect()
    }

    pub fn note_cut_over(&self) {
        self.run.has_cut_over.store(true, Relaxed);
    }

    /// Does some work, unless a server is lost first.
    pub async fn guard<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let losses = Vec::from_iter(self.present().into_iter().map(|(_, server)| Box::pin(server.lost(self.network))));
        tokio::select! {
            outcome = work => outcome,
            (lost, ..) = select_all(losses) => Err(lost),
        }
    }

    /// Servers that have gone back in time must pass the file's epoch again, or it would never look out of date.
    pub fn next(&self, layout: &Layout) -> Layout {
        let next = layout.next();
        Layout { epoch: next.epoch.max(self.listing.file().epoch.unwrap_or(0) + 1), ..next }
    }

    /// Writes a layout on every primary. It must show every cut-over, since the records then no longer do.
    pub async fn publish(&self, layout: Layout, is_last: bool) -> Result<()> {
        let (earlier, deployment) = (self.deployment(), Deployment::new(layout));
        let migration = deployment.migration.as_ref().map(|migration| migration.id.clone()).unwrap_or_default();
        let write = async |index: usize, server: &Server| {
            let mut commands = transaction();
            commands.add(&[b"DEL", store::SPARE_KEY.as_bytes()]);
            if is_last {
                commands.add(&[b"DEL", FENCE_KEY]);
            }
            let handover = Handover { migration: migration.clone(), ..Handover::default() };
            let heir = (is_last && earlier.is_retiring(index))
                .then(|| earlier.name(earlier.owner(Unit::Pinned(index))).to_owned());
            server.write_record(&deployment, commands, |own| (own.handover, own.heir) = (handover, heir)).await
        };
        // A shard that joins has its record before any other names it.
        let (joining, others): (Vec<_>, Vec<_>) =
            self.present().into_iter().partition(|(index, _)| *index >= earlier.shards.len());
        for servers in [joining, others] {
            let mut writes = Vec::new();
            for (index, server) in servers {
                writes.push(write(index, server));
            }
            try_concurrently(writes).await?;
        }
        *self.run.known.lock() = Some(deployment.clone());
        *self.deployment.lock() = deployment;
        Ok(())
    }
}
