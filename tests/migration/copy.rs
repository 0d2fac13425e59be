//! What happens to the servers while the copy is kept in step.

use crate::change::*;
use crate::support::relay::Relay;
use crate::support::*;
use futures_util::TryStreamExt;
use serde_json::json;

#[tokio::test(flavor = "multi_thread")]
async fn a_key_that_is_deleted_or_expires_after_its_copy_is_gone_from_the_target() {
    let [a, b] = servers();
    let change = Change::split(&a, &b, 20).await;
    let id = change.moving_id();
    let [deleted, expired, kept] = ["deleted", "expired", "kept"].map(|name| format!("k:{id}:{name}"));
    a.exec(&format!("MSET {deleted} 1 {expired} 1"));
    a.exec(&format!("SET {kept} 1 EX 1000"));
    let (migrator, caller) = change.copy(&a);
    assert_eq!(b.run::<u32>(&format!("EXISTS {deleted} {expired} {kept}")), 3);
    [format!("DEL {deleted}"), format!("PEXPIRE {expired} 1"), format!("PERSIST {kept}")]
        .iter()
        .for_each(|line| a.exec(line));
    drop(caller);
    change.assert_finished(migrator.end()).await;
    assert_eq!((b.get(&deleted), b.get(&expired), b.run::<i64>(&format!("TTL {kept}"))), (None, None, -1));
}

/// Deletes one copied key and changes another while the migrator is paused, after `event` has happened.
async fn survives(
    event: impl FnOnce(&mut shardwise::native::local::LocalServer, &mut shardwise::native::local::LocalServer),
) {
    let [mut a, mut b] = [(); 2].map(|()| server_with(&["appendonly yes", "appendfsync always"]));
    let change = Change::split(&a, &b, 100).await;
    let id = change.moving_id();
    a.exec(&format!("MSET k:{id}:deleted 1 k:{id}:changed 1"));
    let (migrator, caller) = change.copy(&a);
    signal(migrator.id(), "STOP");
    event(&mut a, &mut b);
    a.exec(&format!("DEL k:{id}:deleted"));
    a.exec(&format!("INCR k:{id}:changed"));
    drop(caller);
    signal(migrator.id(), "CONT");
    change.assert_finished(migrator.end()).await.says("retrying");
    assert_eq!(b.run::<(Option<u32>, u32)>(&format!("MGET k:{id}:deleted k:{id}:changed")), (None, 2));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lost_tracking_connection_starts_the_copy_again() {
    survives(|a, _| {
        let list: String = a.run("CLIENT LIST");
        let tracker = list.lines().find(|line| line.contains("flags=tB")).unwrap();
        a.exec(&format!("CLIENT KILL ID {}", tracker.split([' ', '=']).nth(1).unwrap()));
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flush_of_the_target_starts_the_copy_again() {
    survives(|_, b| b.exec("FLUSHALL")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restart_of_the_source_starts_the_copy_again() {
    survives(|a, _| a.restart().unwrap()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restart_of_the_target_starts_the_copy_again() {
    survives(|_, b| b.restart().unwrap()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_that_are_flushed_or_swapped_out_of_the_source_do_not_live_on_in_the_target() {
    for line in ["FLUSHDB", "SWAPDB 0 1"] {
        let [a, b] = servers();
        let change = Change::split(&a, &b, 100).await;
        let (migrator, caller) = change.copy(&a);
        a.exec(line);
        drop(caller);
        migrator.end().fails().says("shard a was found empty");
        assert_eq!((user_keys(&a), user_keys(&b)), (vec![], vec![]), "{line}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_target_that_has_evicted_is_not_cut_over_to() {
    let [a, b] = [server(), server_with(&["maxmemory-policy volatile-lru"])];
    let change = Change::split(&a, &b, 100).await;
    let key = format!("k:{}:expiring", change.moving_id());
    a.exec(&format!("SET {key} 1 EX 1000"));
    let (migrator, caller) = change.copy(&a);
    signal(migrator.id(), "STOP");
    b.exec("CONFIG SET maxmemory 1");
    eventually("the copy is evicted", || b.get(&key).is_none());
    b.exec("CONFIG SET maxmemory 0");
    drop(caller);
    signal(migrator.id(), "CONT");
    migrator.end().fails().says("has evicted 1 keys");
    assert_eq!(a.keys().len(), 101);
    change.finish("").await;
    assert_eq!(b.get(&key).unwrap(), "1");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_target_that_fills_up_half_way_stops_the_move_with_everything_served() {
    let [a, b] = [server(), server_with(&["maxmemory 8mb"])];
    let change = Change::split(&a, &b, 100).await;
    let (migrator, _caller) = change.copy(&a);
    change.moving_ids().take(100).for_each(|id| a.exec(&format!("SETRANGE k:{id}:pad 100000 x")));
    migrator.end().fails().says("shard b has no room");
    change.assert_served(&client(&change.old)).await;
    assert_eq!((a.keys().len(), user_keys(&b).len()), (200, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn copies_show_in_no_scan_and_never_become_live() {
    let [a, b] = servers();
    let relay = Relay::to(&a);
    let change = Change::new(file_at([relay.address()]), file_at([relay.address(), b.address()]), 100).await;
    let key = format!("k:{}:deleted", change.moving_id());
    let scan = async || client(&change.old).scan("k:*").try_collect::<Vec<_>>().await.unwrap().len();
    a.exec(&format!("SET {key} 1"));
    let (migrator, caller) = change.copy(&a);
    assert_eq!((scan().await, b.get(&key).is_some()), (101, true));
    migrator.kill();
    drop(caller);
    a.exec(&format!("DEL {key}"));

    relay.set(|faults| faults.holds = Some("UNLINK".to_owned()));
    let migrator = change.start("");
    relay.wait_until_holding();
    assert_eq!((scan().await, user_keys(&a).len()), (100, 100));
    relay.set(|faults| faults.holds = None);
    change.assert_finished(migrator.end()).await;
    assert_eq!(b.get(&key), None);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slow_rate_outlasts_the_servers_idle_timeout() {
    let [a, b] = [(); 2].map(|()| server_with(&["timeout 1"]));
    let change = Change::split(&a, &b, 8).await;
    let outcome = change.finish("--rate 1").await;
    assert!(outcome.json()["seconds"].as_f64().unwrap() > 2.5 && !outcome.stdout.contains("retrying"), "{outcome:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_source_is_trimmed_only_when_the_targets_replica_has_the_keys() {
    let [a, b] = servers();
    let link = Relay::to(&b);
    let replica = server_with(&[&format!("replicaof {}", link.address().replace(':', " "))]);
    replica.wait_until_following(&b);
    let mut new = file_of([&a, &b]);
    new["shards"][1]["replicas"] = json!([replica.address()]);
    let change = Change::new(file_of([&a]), new, 100).await;
    link.set(|faults| faults.loses_replies = true);
    change.migrate("--replica-wait 1").fails().says("has not caught up");
    assert_eq!(user_keys(&a).len(), 100);
    link.set(|faults| faults.loses_replies = false);
    link.cut();
    replica.wait_until_following(&b);
    change.finish("").await;
    assert_eq!(user_keys(&replica), b.keys());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_target_has_written_its_first_append_only_file_before_the_trim() {
    let [a, b] = servers();
    let change = Change::split(&a, &b, 20).await;
    let (migrator, caller) = change.copy(&a);
    b.exec("CONFIG SET rdb-key-save-delay 300000");
    b.exec("CONFIG SET appendonly yes");
    drop(caller);
    let outcome = migrator.end();
    assert_eq!(b.info("aof_rewrite_in_progress"), "0");
    change.assert_finished(outcome).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_with_the_latest_possible_expiry_moves() {
    let [a, b] = servers();
    let change = Change::split(&a, &b, 20).await;
    let key = format!("k:{}:lasting", change.moving_id());
    a.exec(&format!("SET {key} 1 PXAT {}", i64::MAX));
    change.finish("").await;
    assert!(b.run::<i64>(&format!("PEXPIRETIME {key}")) > i64::MAX - 1000);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flush_of_another_database_does_not_start_the_copy_again() {
    let [a, b] = servers();
    let change = Change::split(&a, &b, 100).await;
    let (migrator, caller) = change.copy(&a);
    let mut elsewhere = named_connection(&a, "shardwise-admin");
    ["SELECT 1", "SET other 1", "FLUSHDB"].iter().for_each(|line| command(line).exec(&mut elsewhere).unwrap());
    drop(caller);
    let outcome = change.assert_finished(migrator.end()).await;
    assert!(!outcome.stdout.contains("flushed"), "{outcome:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_source_keeps_its_keys_while_sentinels_find_a_replica_of_the_target_down() {
    let [a, b] = servers();
    let mut replica = replica_of(&b);
    let (sentinels, mut new) = (sentinels_of(&b), file_of([&a, &b]));
    let addresses = Vec::from_iter(sentinels.iter().map(|sentinel| sentinel.address()));
    new["shards"][1] = json!({ "name": "b", "sentinels": addresses, "master_name": "main" });
    let change = Change::new(file_of([&a]), new, 100).await;
    change.copy(&a).0.kill();
    replica.kill();
    for sentinel in &sentinels {
        let replicas = || format!("{:?}", sentinel.run::<shardwise::native::redis::Value>("SENTINEL REPLICAS main"));
        eventually("the Sentinel finds it down", || replicas().contains("s_down"));
    }
    change.migrate("--replica-wait 1").fails().says(&replica.address()).says("SENTINEL RESET");
    assert_eq!(user_keys(&a).len(), 100);
    change.assert_served(&client(&change.old)).await;
    sentinels.iter().for_each(|sentinel| sentinel.exec("SENTINEL RESET main"));
    change.finish("").await;
}
