//! A primary is replaced in the middle of a move.

use crate::fixture::*;
use crate::support::*;
use serde_json::json;

#[tokio::test(flavor = "multi_thread")]
async fn a_sentinel_failover_stops_the_migrator() {
    let [a, b] = servers();
    let replica = replica_of(&b);
    let sentinels = sentinels_of(&b);
    let mut new = file_of([&a, &b]);
    new["shards"][1] = json!({ "name": "b", "sentinels": [sentinels[0].address()], "master_name": "main" });
    let change = Change::rebalance(file_of([&a]), new, 2000).await;
    let migrator = change.start("--rate 20");
    eventually("some keys have moved", || replica.keys().len() > 2);
    eventually("the failover starts", || sentinels[0].try_run::<()>(&["SENTINEL", "FAILOVER", "main"]).is_ok());
    Outcome::from(migrator.wait_with_output().unwrap()).fails().says("is no longer the primary");
    change.migrate("").fails().says("--accept-restart b");
}

#[tokio::test(flavor = "multi_thread")]
async fn persisting_every_write_does_not_excuse_another_server_or_an_empty_one() {
    let durable = || server_with(&["appendonly yes", "appendfsync always"]);
    let [a, mut b, replacement] = [(); 3].map(|()| durable());
    let change = Change::rebalance(file_of([&a]), file_of([&a, &b]), 100).await;
    change.stall();
    b.exec("FLUSHALL");
    b.restart().unwrap();
    change.migrate("").fails().says("--accept-restart b");

    b.kill();
    let mut moved = change.moving.clone();
    moved["shards"][1]["primary"] = replacement.address().into();
    change.cli.save("moving.json", &moved);
    change.migrate("").fails().says("--accept-restart b");
    change.migrate("--accept-restart b").succeeds();
    assert!(replacement.keys().len() > 30);
}
