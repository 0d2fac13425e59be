//! Keys that sit where their id does not belong: saved to a file, then deleted.
//!
//! Each shard's file is in the Redis protocol, so `redis-cli --pipe < FILE` restores it to the database that it came from.

use super::census::Standing;
use super::expiry;
use super::scan::Scan;
use crate::native::guard::deployment::Deployment;
use crate::native::guard::record::RECORD_KEY;
use crate::native::guard::store;
use crate::native::net::{Connection, parse};
use crate::native::resp::write::Commands;
use crate::native::resp::{Item, Reader};
use crate::native::{Error, Result};
use bytes::Bytes;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use std::fs::File;
use std::io::Write;
use std::path::Path;

/// Watching many keys at once costs Redis quadratic time.
const KEYS_AT_ONCE: usize = 64;

/// Gives how many keys of this shard it has deleted. It stops if a migration begins, since keys then arrive rightly.
pub(crate) async fn save_and_delete(
    deployment: &Deployment,
    shard: usize,
    server: &Connection,
    folder: &Path,
) -> Result<u64> {
    let unwritable = |error: std::io::Error| Error::Config(format!("cannot write in {}: {error}", folder.display()));
    let (mut scan, mut saved, mut deleted) = (Scan::new(server), None, 0);
    while let Some(mut page) = scan.next_page().await? {
        page.retain(|key| Standing::of(deployment, deployment.unit_of(key, shard), shard) == Standing::Misplaced);
        for keys in page.chunks(KEYS_AT_ONCE) {
            let file = match &mut saved {
                Some(file) => file,
                None => saved.insert(open(folder, deployment, shard).map_err(unwritable)?),
            };
            // A key that is written meanwhile aborts the transaction, and is saved again.
            deleted += loop {
                let restores = watch_and_dump(deployment, server, keys).await?;
                file.write_all(&restores.bytes).and_then(|()| file.sync_all()).map_err(unwritable)?;
                let mut delete = Commands::of(&[b"MULTI"]);
                delete.add_with(&[b"UNLINK"], keys.iter().map(|key| &key[..])).add(&[b"EXEC"]);
                let frames = server.exchange(delete).await?;
                let mut replies = Reader(&frames);
                (0..2).try_for_each(|_| parse::<()>(replies.frame()))?;
                if let Some((count,)) = parse::<Option<(u64,)>>(replies.frame())? {
                    break count;
                }
            };
        }
    }
    Ok(deleted)
}

/// Watches the keys and the record, and gives the commands that would restore the keys.
async fn watch_and_dump(deployment: &Deployment, server: &Connection, keys: &[Bytes]) -> Result<Commands> {
    let mut watch = Commands::default();
    watch.add_with(&[b"WATCH", RECORD_KEY.as_bytes()], keys.iter().map(|key| &key[..]));
    parse::<()>(&server.exchange(watch).await?)?;
    if store::read(server).await?.record.is_some_and(|record| record.deployment.supersedes(deployment)) {
        return Err(Error::Refused("the placement has just changed; run the command again".to_owned()));
    }
    let mut restores = Commands::default();
    for (key, expiry) in keys.iter().zip(expiry::read(server, keys.iter().map(|key| &key[..])).await?) {
        let frame = server.exchange(Commands::of(&[b"DUMP", key])).await?;
        match (Reader(&frame).item(), expiry.milliseconds()) {
            (Item::Bulk(payload), Some(at)) => {
                _ = restores.add(&[b"RESTORE", key, at.to_string().as_bytes(), payload, b"ABSTTL"])
            }
            _ => parse(&frame)?,
        }
    }
    Ok(restores)
}

fn open(folder: &Path, deployment: &Deployment, shard: usize) -> std::io::Result<File> {
    std::fs::create_dir_all(folder)?;
    let member = &deployment.shards[shard];
    let name = utf8_percent_encode(&member.name, &const { NON_ALPHANUMERIC.remove(b'-').remove(b'_') }).to_string();
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    // Appending keeps what an interrupted run has saved and deleted.
    let mut file = options.append(true).create(true).open(folder.join(name + ".resp"))?;
    file.write_all(&Commands::of(&[b"SELECT", member.place.database.to_string().as_bytes()]).bytes)?;
    Ok(file)
}
