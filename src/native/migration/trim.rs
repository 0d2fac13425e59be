//! Deletes the copies that a shard holds and does not own.

use super::attempt::Attempt;
use super::fence::transaction;
use super::outflow::journal_key;
use super::server::Server;
use super::spool::Names;
use crate::native::admin::census::Standing;
use crate::native::admin::scan::{KEYS_PER_PAGE, Scan};
use crate::native::guard::deployment::Unit;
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

/// Deletes the keys that were copied from a source.
pub(super) async fn by_name(attempt: &Attempt<'_>, server: &Server, mut names: Names) -> Result<()> {
    let mut next_page = || {
        names
            .next_page(KEYS_PER_PAGE)
            .map_err(|error| Error::Unavailable(format!("cannot read a temporary file: {error}")))
    };
    loop {
        let (first, second) = (next_page()?, next_page()?);
        if first.is_empty() {
            return Ok(());
        }
        futures_util::try_join!(delete(server, &first), delete(server, &second))?;
        attempt.progress.trimmed((first.len() + second.len()) as u64);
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
pub(super) async fn copies(attempt: &Attempt<'_>, shard: usize) -> Result<()> {
    let (deployment, server) = (attempt.deployment(), attempt.server(shard)?);
    // In a cache, a key whose owner is unknown could be stale under either placement.
    let is_doomed = |key: &[u8]| match Standing::of(&deployment, deployment.unit_of(key, shard), shard) {
        Standing::Copy => true,
        Standing::Misplaced | Standing::Unmatched => deployment.rules.disposable,
        Standing::Home | Standing::Leaving(_) => false,
    };
    by_scan(attempt, server, is_doomed).await?;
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
