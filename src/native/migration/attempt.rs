//! One try at taking a migration to its end, from whatever the records say. Any lost connection ends it.

use super::progress::Progress;
use super::server::Server;
use super::{Listener, Options};
use crate::native::admin::lock::transaction;
use crate::native::admin::snapshot::ClusterSnapshot;
use crate::native::admin::writer::{self, LockedPrimary, Owner, Target};
use crate::native::guard::deployment::{Deployment, Unit};
use crate::native::guard::layout::Layout;
use crate::native::guard::record::{FENCE_KEY, Handover, Own};

use crate::native::guard::{Listing, reach, store, transition};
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
        snapshot: &ClusterSnapshot<'a>,
        layout: &Layout,
        options: &'a Options,
        run: &'a Run<'a>,
        is_cancel: bool,
    ) -> Result<Self> {
        let (network, live) = (snapshot.network, &snapshot.deployment);
        let mut targets = Vec::from_iter((0..snapshot.findings.len()).map(|index| snapshot.target(index)));
        for shard in reach::shards(layout, snapshot.listing)?.into_iter().skip(targets.len()) {
            let own = Own { shard: shard.name().to_owned(), ..Own::default() };
            targets.push(network.primary_address(&shard).await.map(|address| Target {
                shard,
                address,
                own,
                status: None,
            }));
        }
        let owner = Owner { id: run.id.clone(), may_displace: !run.has_taken_charge.load(Relaxed) };
        // Where no key moves, a replica that is down, such as a primary that has just been replaced, is no obstacle.
        let needs_replicas = layout.migration.is_some() || layout.rules != live.rules;
        let open =
            |primary: Result<LockedPrimary>| async move { Server::open(network, primary?, needs_replicas).await };
        let primaries = writer::lock(network, Some(live), targets, &owner).await;
        let servers = concurrently(Vec::from_iter(primaries.into_iter().map(open))).await;
        for (index, error) in
            servers.iter().enumerate().filter_map(|(index, server)| Some((index, server.as_ref().err()?)))
        {
            let has_offer = |server: &Server| server.own().handover.offers.contains_key(&layout.shards[index].name);
            let is_needed =
                !is_cancel || snapshot.deployment.owns_anything(index) || servers.iter().flatten().any(has_offer);
            if is_needed || matches!(error, Error::Refused(_)) {
                return Err(error.clone());
            }
        }
        run.has_taken_charge.store(true, Relaxed);
        let (progress, listener, deployment) = (&run.progress, run.listener, Mutex::new(snapshot.deployment.clone()));
        Ok(Self { network, options, progress, listener, listing: snapshot.listing, run, servers, deployment })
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

    /// An edited layout at the next epoch.
    pub fn next(&self, layout: &Layout) -> Deployment {
        transition::next(layout, self.listing, |_| ())
    }

    /// Writes a layout on every primary. It must show every cut-over, since the records then no longer do.
    pub async fn publish(&self, deployment: Deployment, is_last: bool) -> Result<()> {
        let earlier = self.deployment();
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
