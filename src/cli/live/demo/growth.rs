//! The demo's second act: a third shard joins while a stock Redis client keeps counting through the proxy.

use crate::context::{Context, print_json, print_line};
use crate::live::events::Display;
use anyhow::{Result, ensure};
use serde_json::json;
use shardwise::Topology;
use shardwise::native::migration::{Migration, Options};
use shardwise::native::redis::{self, AsyncCommands};
use shardwise::topology::ShardEntry;
use std::cell::Cell;
use std::time::Duration;

const USERS: usize = 30_000;

/// Gives the final topology.
pub async fn show(context: &Context, old: &Topology, proxy_port: u16, joining: ShardEntry) -> Result<Topology> {
    let config = redis::AsyncConnectionConfig::new().set_response_timeout(None).set_connection_timeout(None);
    let mut redis =
        redis::Client::open(("127.0.0.1", proxy_port))?.get_multiplexed_async_connection_with_config(&config).await?;
    let keys = Vec::from_iter((0..USERS).map(|user| format!("visits:{user}")));
    let () = redis.mset(&Vec::from_iter(keys.iter().map(|key| (key, 0)))).await?;

    let mut edited = old.file().clone();
    edited.shards.push(joining);
    let (migration, display) = (Migration::new(Topology::try_from(edited)?, Options::default())?, Display::new(false));
    let mut check = migration.check(&|_| ()).await?;
    // The check fails while the new shard's replica is still making its first copy.
    for _ in 0..200 {
        if check.problems.is_empty() {
            break;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
        check = migration.check(&|_| ()).await?;
    }
    eprintln!(
        "Adding shard c to {USERS} users' data, while a stock Redis client keeps writing through the proxy. {:.0}% of them move.",
        check.moved_fraction * 100.0
    );

    let is_done = Cell::new(false);
    let migrate = async {
        let moved = migration.run(&check, &|event| display.show(event)).await?;
        is_done.set(true);
        Ok::<_, anyhow::Error>(moved)
    };
    let count_visits = async {
        let mut visits = vec![0u64; USERS];
        while !is_done.get() {
            let user = fastrand::usize(..USERS);
            let _: u64 = redis.incr(&keys[user], 1).await?;
            visits[user] += 1;
        }
        Ok(visits)
    };
    let (moved, visits) = tokio::try_join!(migrate, count_visits)?;
    display.clear();

    ensure!(
        redis.mget::<_, Vec<u64>>(&keys).await? == visits,
        "the counters differ from the writes that were acknowledged"
    );
    let writes: u64 = visits.iter().sum();
    if context.json {
        print_json(&json!({ "moved": moved, "writes": writes, "users": USERS }))?;
    } else {
        print_line(format_args!(
            "Moved {moved} keys beside {writes} writes. All {USERS} counters are exact: none lost, none applied twice."
        ))?;
    }
    Ok(migration.live_file().await?.try_into()?)
}
