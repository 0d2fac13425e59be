//! Deletes the copies that a shard holds and does not own.

use super::Event;
use super::attempt::Attempt;
use super::outflow::journal_key;
use super::server::Server;
use super::spool::Names;
use super::tracker::Tracker;
use crate::native::admin::census::Standing;
use crate::native::admin::lock::transaction;
use crate::native::admin::scan::{KEYS_PER_PAGE, Scan, exist};
use crate::native::guard::deployment::Unit;
use crate::native::net::try_concurrently;
use crate::native::{Error, Result};
use bytes::Bytes;

async fn delete(server: &Server, keys: &[Bytes]) -> Result<()> {
    if keys.is_empty() {
        return Ok(());
    }
    let mut commands = transaction();
    commands.add_with(&[b"UNLINK"], keys.iter().map(|key| &key[..]));
    server.writer().await.run(commands).await
}

/// What the run that has cut a source over knows of the copies that are left on it.
#[derive(Default)]
pub(super) struct Leftovers {
    /// Their names, if it knows them all.
    pub names: Option<Names>,
    /// It reports those that have been written since.
    pub tracker: Option<Tracker>,
}

/// Deletes copies, but never one that may be the last of a write.
struct Trimmer<'a> {
    server: &'a Server,
    /// The shards that now own the keys.
    owners: Vec<&'a Server>,
    tracker: Option<Tracker>,
    /// The tracker reports deletions too.
    just_deleted: Vec<Bytes>,
    kept: Vec<Bytes>,
}

impl Trimmer<'_> {
    async fn trim(&mut self, mut keys: Vec<Bytes>) -> Result<()> {
        if keys.is_empty() {
            return Ok(());
        }
        // A flush or a restart of an owner shows in its record, or ends the connection.
        try_concurrently(Vec::from_iter(self.owners.iter().map(|owner| owner.require_same_record()))).await?;
        if let Some(tracker) = &mut self.tracker {
            tracker.drain().await?;
            let mut names = tracker.names.lock();
            self.just_deleted.iter().for_each(|key| _ = names.written.remove(key));
            self.kept.extend(keys.extract_if(.., |key| names.written.contains(key) || names.late.contains(key)));
        }
        let (first, second) = keys.split_at(keys.len().min(KEYS_PER_PAGE));
        futures_util::try_join!(delete(self.server, first), delete(self.server, second))?;
        self.just_deleted = keys;
        Ok(())
    }

    /// Tells the operator of the keys that were kept, but for those that were only reported for expiring.
    async fn finish(mut self, attempt: &Attempt<'_>) -> Result<()> {
        self.kept.sort();
        self.kept.dedup();
        let mut keys = 0;
        for page in self.kept.chunks(KEYS_PER_PAGE) {
            keys += exist(&self.server.reader, page).await?.into_iter().filter(|&exists| exists).count() as u64;
        }
        if keys > 0 {
            (attempt.listener)(Event::Kept { shard: self.server.name().to_owned(), keys });
        }
        Ok(())
    }
}

/// Deletes every key that `is_doomed`.
pub(super) async fn by_scan(attempt: &Attempt<'_>, server: &Server, is_doomed: impl Fn(&[u8]) -> bool) -> Result<()> {
    let mut scan = Scan::new(&server.reader);
    while let Some(mut page) = scan.next_page().await? {
        let scanned = page.len() as u64;
        page.retain(|key| is_doomed(key));
        // A cache's keys are moved by deleting them.
        attempt.progress.copied(scanned, if attempt.deployment().rules.disposable { page.len() as u64 } else { 0 });
        delete(server, &page).await?;
    }
    Ok(())
}

/// Deletes a shard's copies of keys that are another shard's, whether they have yet to come or have left.
pub(super) async fn copies(attempt: &Attempt<'_>, shard: usize, leftovers: Leftovers) -> Result<()> {
    let (deployment, server) = (attempt.deployment(), attempt.server(shard)?);
    // In a cache, a key whose owner is unknown could be stale under either placement.
    let is_doomed = |key: &[u8]| match Standing::of(&deployment, deployment.unit_of(key, shard), shard) {
        Standing::Copy => true,
        Standing::Misplaced | Standing::Unmatched => deployment.rules.disposable,
        Standing::Home | Standing::Leaving(_) => false,
    };
    let is_neighbour =
        |&other: &usize| deployment.receivers(shard).contains(&other) || deployment.receivers(other).contains(&shard);
    let owners = (0..deployment.shards.len()).filter(is_neighbour).filter_map(|other| attempt.server(other).ok());
    let Leftovers { names, tracker } = leftovers;
    let mut trimmer = Trimmer { server, owners: owners.collect(), tracker, just_deleted: Vec::new(), kept: Vec::new() };
    match names {
        _ if deployment.rules.disposable => by_scan(attempt, server, is_doomed).await?,
        Some(mut names) => loop {
            let unread = |error| Error::Unavailable(format!("cannot read a temporary file: {error}"));
            let page = names.next_page(2 * KEYS_PER_PAGE).map_err(unread)?;
            if page.is_empty() {
                return trimmer.finish(attempt).await;
            }
            attempt.progress.trimmed(page.len() as u64);
            trimmer.trim(page).await?;
        },
        None => {
            let mut scan = Scan::new(&server.reader);
            while let Some(mut page) = scan.next_page().await? {
                attempt.progress.trimmed(page.len() as u64);
                page.retain(|key| is_doomed(key));
                trimmer.trim(page).await?;
            }
            trimmer.finish(attempt).await?;
        }
    }
    for giver in
        (0..deployment.shards.len()).filter(|&giver| deployment.is_copy(Unit::Pinned(giver), shard) && giver != shard)
    {
        let journal = journal_key(deployment.name(giver));
        loop {
            let keys: Vec<Vec<u8>> =
                server.reader.query(redis::cmd("SRANDMEMBER").arg(&journal).arg(KEYS_PER_PAGE)).await?;
            if keys.is_empty() {
                break;
            }
            let mut commands = transaction();
            commands
                .add_with(&[b"UNLINK"], keys.iter().map(Vec::as_slice))
                .add_with(&[b"SREM", &journal], keys.iter().map(Vec::as_slice));
            server.writer().await.run(commands).await?;
        }
    }
    Ok(())
}
