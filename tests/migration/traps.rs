//! Ways in which a live migration is known to go wrong.

use crate::fixture::*;
use crate::support::relay::Relay;
use crate::support::*;
use serde_json::json;
use shardwise::native::redis::{self, Value};

#[tokio::test(flavor = "multi_thread")]
async fn a_wrong_rule_that_passes_by_parity_is_shown_to_the_operator_and_refused_by_clients() {
    let [a, b, c] = servers();
    let (mut old, mut new) = (file_of([&a, &b]), file_of([&a, &b, &c]));
    (old["keys"], new["keys"]) = (json!([]), json!([]));
    let mut change = Change::rebalance(old, new, 0).await;
    for id in 0..20 {
        change.cli.run(&format!("exec {id} SET cart:{id} 1")).succeeds();
    }
    change.migrate("").fails().says("has no \"keys\"");

    change.moving["keys"] = json!(["hash-tag"]);
    change.cli.save("moving.json", &change.moving);
    change.migrate("--check").succeeds().says("belongs to the id cart:");
    let id = change.moving_id();
    assert_fails(
        send::<Value>(client(&change.moving).write(&id), &format!("GET cart:{id}")).await,
        "REFUSED",
        "another id",
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_move_in_both_directions_at_once_without_freezing() {
    let [a, b] = servers();
    let mut old = file_of([&a, &b]);
    old["defaults"]["pool_size"] = json!(1);
    let mut swapped = old.clone();
    swapped["shards"].as_array_mut().unwrap().reverse();
    let change = Change::as_written(old, swapped, 2000).await;
    change.stall();
    let migrator = change.start("");
    let touches = (0..2000).map(|id| (id.to_string(), command(&format!("INCRBY k:{id}:v 0"))));
    let values = client(&change.moving).write_batch(touches).await;
    assert_eq!(values, (0..2000).map(|id| Ok(Value::Int(id))).collect::<Vec<_>>());
    Outcome::from(migrator.wait_with_output().unwrap()).succeeds();
    change.finish("").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_move_between_two_databases_of_one_server() {
    let a = server();
    let mut new = file_of([&a, &a]);
    new["shards"][1]["database"] = json!(1);
    Change::rebalance(file_of([&a]), new, 500).await.finish("").await;
    assert_eq!(a.keys().len() + format!("{}/1", a.url()).keys().len(), 500);
}

/// Whether a deleted key is back after a dead migrator's RESTORE arrives late.
async fn late_restore_revives_a_key(strips_watch: bool) -> bool {
    let [a, b] = servers();
    let relay = Relay::to(&b);
    let change = Change::rebalance(file_of([&a]), file_at([a.address(), relay.address()]), 20).await;
    let id = change.moving_id();
    let key = format!("k:{id}:v");
    change.stall();
    relay.set(|faults| faults.rewrites = strips_watch.then_some(("\nWATCH\r", "\nTOUCH\r")));
    relay.set(|faults| faults.holds = Some("RESTORE".to_owned()));
    a.exec(&format!("SET {key} doomed"));
    let mut migrator = change.start("");
    relay.wait_until_holding();
    migrator.kill().unwrap();
    migrator.wait().unwrap();

    send::<u32>(client(&change.moving).write(&id), &format!("DEL {key}")).await.unwrap();
    let transactions = b.calls("exec");
    relay.set(|faults| faults.holds = None);
    eventually("the late transaction arrives", || b.calls("exec") > transactions);
    change.migrate("").succeeds();
    b.get(&key).is_some()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_late_restore_does_not_bring_a_deleted_key_back() {
    assert!(!late_restore_revives_a_key(false).await);
    assert!(late_restore_revives_a_key(true).await, "without WATCH this test must see the fault");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restart_goes_unremarked_only_if_the_server_persists_every_write() {
    let [mut a, mut b] = [(); 2].map(|()| server_with(&["appendonly yes", "appendfsync always"]));
    let change = Change::rebalance(file_of([&a]), file_of([&a, &b]), 200).await;
    change.migrate("--check").succeeds().says("persists every write");
    let migrator = change.start("--rate 10");
    eventually("some keys have moved", || b.keys().len() > 2);
    a.restart().unwrap();
    b.restart().unwrap();
    Outcome::from(migrator.wait_with_output().unwrap()).fails().says("running it again");
    change.finish("").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_comes_back_with_older_data_stops_the_migration_and_its_clients() {
    let [mut a, b] = servers();
    let change = Change::rebalance(file_of([&a]), file_of([&a, &b]), 50).await;
    a.exec("SAVE");
    change.stall();
    let id = change.moving_id();
    send::<()>(client(&change.moving).write(&id), &format!("SET k:{id}:v newer")).await.unwrap();
    a.restart().unwrap();
    assert_fails(
        send::<Value>(client(&change.moving).write(&id), &format!("GET k:{id}:v")).await,
        "PLACEMENT",
        "back in time",
    );
    change.migrate("").fails().says("shard a has restarted");
    change.migrate("--accept-restart a").succeeds();
    assert_eq!(b.get(&format!("k:{id}:v")).unwrap(), "newer");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_record_lost_in_the_move_is_rebuilt_from_peers_or_fails_closed() {
    let [a, b] = servers();
    let change = Change::rebalance(file_of([&a]), file_of([&a, &b]), 100).await;
    let client = client(&change.moving);
    change.assert_all_served(&client).await;
    change.stall();
    for (server, id) in [&a, &b].into_iter().zip(change.moving_ids().skip(10)) {
        lose_record(server);
        let reply = send::<String>(client.write(&id), &format!("GETSET k:{id}:v {id}")).await;
        assert_eq!(reply.unwrap(), id);
        assert_eq!((phase(server), b.get(&format!("k:{id}:v"))), ("moving".to_owned(), Some(id)));
    }
    drop(client);
    let kept = b.record();
    [&a, &b].into_iter().for_each(lose_record);
    assert_fails(
        send::<()>(crate::support::client(&change.moving).write("0"), "PING").await,
        "PLACEMENT",
        "no placement record",
    );
    b.exec(&format!("SET {} {kept}", shardwise::native::RECORD_KEY));
    change.finish("").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_target_that_would_evict_is_refused() {
    let [a, b] = [server(), server_with(&["maxmemory 4mb", "maxmemory-policy allkeys-lru"])];
    let change = Change::rebalance(file_of([&a]), file_of([&a, &b]), 10).await;
    change.moving_ids().take(50).for_each(|id| a.exec(&format!("SETRANGE k:{id}:pad 100000 x")));
    change.migrate("").fails().says("shard b has no room");
    assert_eq!(b.run::<u32>("DBSIZE"), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_transaction_that_spans_the_start_of_the_move_aborts_whole() {
    let [a, b] = servers();
    let change = Change::rebalance(file_of([&a]), file_of([&a, &b]), 100).await;
    let (client, id) = (client(&change.moving), change.moving_ids().nth(10).unwrap());
    let mut handle = client.write(&id);
    let (watch, mut transaction) = (command(&format!("WATCH k:{id}:x")), redis::pipe());
    transaction.atomic().incr(format!("k:{id}:x"), 1).incr(format!("k:{id}:v"), 0);
    watch.exec_async(&mut handle).await.unwrap();
    change.stall();
    assert_eq!(transaction.query_async::<Option<(u32, u32)>>(&mut handle).await.unwrap(), None);
    watch.exec_async(&mut handle).await.unwrap();
    assert_eq!(
        transaction.query_async::<Option<(u32, u32)>>(&mut handle).await.unwrap(),
        Some((1, id.parse().unwrap()))
    );
    for keyless in ["EVAL return 0", "KEYS *", "FLUSHDB", "DBSIZE"] {
        assert_fails(send::<Value>(client.write(&id), keyless).await, "REFUSED", "names no key");
    }
    assert_fails(send::<Value>(client.write(&id), &format!("SORT k:{id}:l BY w*")).await, "REFUSED", "does not name");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_blocked_pop_and_a_subscriber_from_before_the_move_hear_the_target() {
    let [a, b] = servers();
    let change = Change::rebalance(file_of([&a]), file_of([&a, &b]), 10).await;
    let (client, id) = (client(&change.old), change.moving_id());
    let popped = tokio::spawn(send::<(String, String)>(client.write(&id), format!("BLPOP k:{id}:queue 0").leak()));
    let mut news = client.write(&id).subscribe("news").await.unwrap();
    let publish = async |text: &str| {
        assert_eq!(send::<u32>(client.write(&id), &format!("PUBLISH news {text}")).await.unwrap(), 1)
    };
    publish("old").await;
    client.reload(topology(&change.moving)).await.unwrap();
    publish("waiting").await;
    until("every connection knows of the move", async || !a.run::<String>("CLIENT LIST").contains("name=shardwise "))
        .await;
    change.finish("").await;
    publish("moved").await;
    send::<u32>(client.write(&id), &format!("RPUSH k:{id}:queue job")).await.unwrap();
    assert_eq!(popped.await.unwrap().unwrap().1, "job");
    for text in ["old", "waiting", "moved"] {
        assert_eq!(news.next_message().await.unwrap().get_payload::<String>().unwrap(), text);
    }
    assert_eq!(b.calls("publish"), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn orphans_are_saved_to_a_restorable_file_and_deleted_only_on_request() {
    let [a, b, c, archive] = servers();
    let change = Change::rebalance(file_of([&a, &b]), file_of([&a, &b, &c]), 100).await;
    let orphans: Vec<_> = ids_on(&change.old, "b").take(30).map(|id| format!("k:{id}:v")).collect();
    orphans.iter().for_each(|key| a.exec(&format!("SET {key} stale")));
    change.migrate("").fails().says("30 keys are not on the shard").says("--orphans FOLDER");
    change.finish("--orphans orphans").await.says("deleted 30 orphans");
    let saved = std::fs::File::open(change.cli.path("orphans/a.resp")).unwrap();
    Outcome::from(
        std::process::Command::new("redis-cli").args(["-u", &archive.url(), "--pipe"]).stdin(saved).output().unwrap(),
    )
    .succeeds();
    assert!(orphans.iter().all(|key| archive.get(key).unwrap() == "stale"));
}

#[tokio::test(flavor = "multi_thread")]
async fn pinned_keys_on_a_removed_shard_need_a_destination() {
    let [a, b] = servers();
    let mut old = file_of([&a, &b]);
    old["pinned"] = json!(["stats:*"]);
    let change = Change::rebalance(old, file_of([&a]), 50).await;
    send::<()>(client(&change.moving).shard("b"), "MSET stats:b 2 stats:total 2").await.unwrap();
    a.exec("SET stats:total 1");
    change.migrate("").fails().says("--pinned-to");
    change.migrate("--pinned-to a").fails().says("stats:total would clash");
    b.exec("DEL stats:total");
    change.finish("--pinned-to a").await;
    assert_fails(send::<Value>(client(&change.moving).shard("b"), "INCR stats:b").await, "REFUSED", "retired");
    assert_eq!(
        (a.get("stats:b").unwrap(), a.get("stats:total").unwrap(), b.keys().len()),
        ("2".to_owned(), "1".to_owned(), 0)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_target_that_fills_up_half_way_stops_the_move_with_everything_served() {
    let [a, b] = servers();
    let change = Change::rebalance(file_of([&a]), file_of([&a, &b]), 400).await;
    change.moving_ids().take(200).for_each(|id| a.exec(&format!("SETRANGE k:{id}:pad 100000 x")));
    change.stall();
    b.exec("CONFIG SET maxmemory 16mb");
    change.migrate("").fails().says("shard b has no room");
    assert!((10..400).contains(&b.keys().len()));
    let (client, id) = (client(&change.moving), change.moving_id());
    send::<()>(client.write(&id), &format!("SET k:{id}:new 1")).await.unwrap();
    b.exec("CONFIG SET maxmemory 1");
    change.assert_all_served(&client).await;
    b.exec("CONFIG SET maxmemory 0");
    change.finish("").await;
}
