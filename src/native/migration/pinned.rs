//! Pinned keys on a shard that is being retired, which go where the operator says.

use crate::Topology;
use crate::keys::KeyOwner;
use crate::native::admin::Census;
use crate::native::admin::scan::Scan;
use crate::native::admin::shapes::show_key;
use crate::native::net::Connection;
use crate::native::{Error, Result};
use std::collections::HashMap;

pub(super) fn needs_destination(shard: &str) -> String {
    format!(
        "shard {shard} is being removed, and holds pinned keys; name the shard that takes them with --pinned-to SHARD"
    )
}

pub(super) async fn problems(
    topology: &Topology,
    primaries: &[Connection],
    census: &Census,
    destination: Option<&str>,
) -> Result<Vec<String>> {
    let (mut problems, mut taken) = (Vec::new(), HashMap::new());
    for (shard, source) in
        census.shards.iter().zip(primaries).skip(topology.shards().len()).filter(|(shard, _)| shard.pinned > 0)
    {
        let Some(destination) = destination.and_then(|name| topology.shard(name)) else {
            problems.push(needs_destination(&shard.shard));
            continue;
        };
        let mut scan = Scan::all();
        'shard: while let Some(mut page) = scan.next_page(source).await? {
            page.retain(|key| matches!(topology.rules().owner(key), KeyOwner::Pinned(_)));
            for key in page {
                let is_there = primaries[destination.index()].query(&redis::Cmd::exists(&key)).await?;
                if is_there || *taken.entry(key.clone()).or_insert(&shard.shard) != &shard.shard {
                    problems.push(clash(&key, destination.name()));
                    break 'shard;
                }
            }
        }
    }
    Ok(problems)
}

/// An id's key on both sides is always two equal copies, but a pinned one may have been written on each.
pub(super) async fn require_no_clash(
    source: &Connection,
    target: &Connection,
    key: &[u8],
    destination: &str,
) -> Result<()> {
    let dump = redis::cmd("DUMP").arg(key).take();
    match (source.query::<Option<Vec<u8>>>(&dump).await?, target.query::<Option<Vec<u8>>>(&dump).await?) {
        (Some(leaving), Some(there)) if leaving != there => Err(Error::Refused(clash(key, destination))),
        _ => Ok(()),
    }
}

fn clash(key: &[u8], destination: &str) -> String {
    format!(
        "the pinned key {} would clash with another of that name on shard {destination}; rename or delete one",
        show_key(key)
    )
}
