//! Keys left behind by earlier resizes of the Java router: saved, then deleted.
//!
//! Each shard's file is in the Redis protocol, so `redis-cli --pipe < FILE` restores it to the database that it came from.

use crate::native::admin::census::Standing;
use crate::native::admin::connect_for_long_work;
use crate::native::admin::scan::Scan;
use crate::native::guard::{Guard, store};
use crate::native::handoff::dump;
use crate::native::net::Deployment;
use crate::native::{Error, Phase, Result};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

const KEYS_AT_ONCE: usize = 64;

pub(super) async fn save_and_delete(deployment: &Arc<Deployment>, folder: &Path) -> Result<u64> {
    let unwritable = |error: std::io::Error| Error::Config(format!("cannot write in {}: {error}", folder.display()));
    let (topology, mut deleted) = (&deployment.topology, 0);
    for shard in topology.all_shards() {
        let (server, guard) = (connect_for_long_work(deployment, shard).await?, Guard::new(deployment, shard.index()));
        let (mut scan, mut saved) = (Scan::all(), None);
        while let Some(page) = scan.next_page(&server).await? {
            // Once another migrator commits, keys arrive here rightly. Watching the record keeps those from being deleted.
            store::watch(&server).await?;
            let has_begun = guard.read(&server).await?.is_some_and(|(_, phase)| phase >= Phase::Committed);
            let is_orphan = |key: &&[u8]| {
                Standing::of(topology, &topology.rules().owner(key), shard.index(), has_begun) == Standing::Misplaced
            };
            let orphans: Vec<&[u8]> = page.iter().map(Vec::as_slice).filter(is_orphan).collect();
            if orphans.is_empty() {
                continue;
            }
            let file = match &mut saved {
                Some(file) => file,
                None => saved.insert(open(folder, shard).map_err(unwritable)?),
            };
            for keys in orphans.chunks(KEYS_AT_ONCE) {
                let mut commands = Vec::new();
                dump(&server, keys)
                    .await?
                    .iter()
                    .for_each(|dump| dump.restore_command().write_packed_command(&mut commands));
                file.write_all(&commands).map_err(unwritable)?;
            }
            file.sync_all().map_err(unwritable)?;
            let count: Option<(u64,)> = server.query_all(redis::pipe().atomic().unlink(&orphans)).await?;
            deleted +=
                count.ok_or_else(|| Error::Refused("another migrator has begun; run this one again".to_owned()))?.0;
        }
    }
    Ok(deleted)
}

fn open(folder: &Path, shard: &crate::Shard) -> std::io::Result<File> {
    std::fs::create_dir_all(folder)?;
    let name = utf8_percent_encode(shard.name(), &const { NON_ALPHANUMERIC.remove(b'-').remove(b'_') }).to_string();
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    // Appending keeps what an interrupted run has saved and deleted.
    let mut file = options.append(true).create(true).open(folder.join(name + ".resp"))?;
    file.write_all(&redis::cmd("SELECT").arg(shard.settings().database).get_packed_command())?;
    Ok(file)
}
