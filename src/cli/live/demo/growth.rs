//! The demo's second act: a third shard joins while a client keeps counting.

use crate::context::{Context, print_json, print_line};
use crate::live::migrate::Display;
use anyhow::{Result, ensure};
use serde_json::json;
use shardwise::Topology;
use shardwise::native::Client;
use shardwise::native::admin::diagnose;
use shardwise::native::migration::{Migration, Options};
use shardwise::native::redis::{self, AsyncCommands, Cmd};
use shardwise::plan::{Plan, Strategy};
use shardwise::topology::ShardEntry;
use std::cell::Cell;
use std::time::Duration;

const USERS: usize = 30_000;

/// Gives the final topology.
pub async fn show(context: &Context, old: &Topology, joining: ShardEntry) -> Result<Topology> {
    let client = Client::new(old.clone())?;
    let for_everyone =
        |command: fn(String) -> Cmd| (0..USERS).map(move |user| (user.to_string(), command(format!("visits:{user}"))));
    client.write_batch(for_everyone(|key| Cmd::set(key, 0))).await.into_iter().collect::<Result<Vec<_>, _>>()?;

    let mut new = old.file().clone();
    new.shards.push(joining);
    let by_modulo = Plan::new(old, new.clone(), Strategy::AsWritten)?.movement().moved_fraction;
    let plan = Plan::new(old, new, Strategy::Rebalance)?;
    let (moving, fraction) = (plan.topology(), plan.movement().moved_fraction);
    eprintln!(
        "Adding shard c to {USERS} users' data while a client keeps writing. Modulo would move {:.0}% of them; slots move {:.0}%.",
        by_modulo * 100.0,
        fraction * 100.0
    );
    client.reload(moving.clone()).await?;
    wait_for_replicas(moving).await;

    let is_done = Cell::new(false);
    let migrate = async {
        let (migration, display) = (Migration::new(moving.clone(), Options::default())?, Display::new(false));
        let check = migration.check(&|event| display.show(event)).await?;
        let moved = migration.run(&check, &|event| display.show(event)).await?;
        client.reload(moving.settled()).await?;
        is_done.set(true);
        Ok::<_, anyhow::Error>(moved)
    };
    let count_visits = async {
        let mut visits = vec![0u64; USERS];
        while !is_done.get() {
            let user = fastrand::usize(..USERS);
            let _: u64 = client.write(&user.to_string()).incr(format!("visits:{user}"), 1).await?;
            visits[user] += 1;
        }
        Ok(visits)
    };
    let (moved, visits) = tokio::try_join!(migrate, count_visits)?;

    let stored =
        client.write_batch(for_everyone(Cmd::get)).await.into_iter().map(|reply| Ok(redis::from_redis_value(reply?)?));
    ensure!(
        stored.collect::<Result<Vec<u64>>>()? == visits,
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
    Ok(moving.settled())
}

/// A migration refuses to start while the new shard's replica is still making its first copy.
async fn wait_for_replicas(topology: &Topology) {
    for _ in 0..200 {
        if diagnose(topology.clone()).await.problems.is_empty() {
            return;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}
