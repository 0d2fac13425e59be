//! Migrations that go through: what survives, and over which kinds of server.

use crate::fixture::*;
use crate::support::relay::Relay;
use crate::support::tls::Authority;
use crate::support::*;
use serde_json::json;
use shardwise::keys::jdk;
use shardwise::native::redis::{self, Value};

#[tokio::test(flavor = "multi_thread")]
async fn every_type_binary_keys_and_ttls_survive() {
    let [a, b] = servers();
    let change = Change::rebalance(file_of([&a]), file_of([&a, &b]), 200).await;
    let id = change.moving_id();
    let kinds = [
        ("SET {} \u{0}text PX 500000", "GET {}"),
        ("RPUSH {} x y z", "LRANGE {} 0 -1"),
        ("HSET {} f 1 g 2", "HMGET {} f g"),
        ("SADD {} 1 2 3", "SMEMBERS {}"),
        ("ZADD {} 1.5 x", "ZRANGE {} 0 -1 WITHSCORES"),
        ("XGROUP CREATE {} readers 0 MKSTREAM", "XINFO GROUPS {}"),
        ("PFADD {} x y", "PFCOUNT {}"),
    ];
    let with_key = |line: &str, kind: usize| line.replace("{}", &format!("k:{id}:{kind}"));
    kinds.iter().enumerate().for_each(|(kind, (write, _))| a.exec(&with_key(write, kind)));
    let raw_keys = [jdk::encode(&format!("k:{id}:😀")), [format!("k:{id}:").as_bytes(), b"\xff\x00\r\n"].concat()];
    raw_keys.iter().for_each(|key| a.try_run(("SET", key, &b"\xfe"[..])).unwrap());
    let read_all = |server: &dyn Fn(&str) -> Value| {
        kinds.iter().enumerate().map(|(kind, (_, read))| server(&with_key(read, kind))).collect::<Vec<_>>()
    };
    let (before, expiry) = (read_all(&|line| a.run(line)), a.run::<u64>(&with_key("PEXPIRETIME {}", 0)));

    let events = change.finish("--json").await.json_lines();
    assert_eq!(read_all(&|line| b.run(line)), before);
    assert!(b.run::<u64>(&with_key("PEXPIRETIME {}", 0)).abs_diff(expiry) < 100);
    assert_eq!(b.run::<i64>(&with_key("PTTL {}", 1)), -1);
    raw_keys.iter().for_each(|key| assert_eq!(b.try_run::<Vec<u8>>(("GET", key)).unwrap(), b"\xfe"));
    let phases: Vec<_> =
        events.iter().filter(|event| event["event"] == "phase").map(|event| event["phase"].as_str().unwrap()).collect();
    assert_eq!(phases, ["waiting", "fenced", "committed", "moving", "settled"]);
    assert_eq!(events.last().unwrap()["moved"], b.keys().len());

    assert_fails(send::<()>(client(&change.old).write("0"), "PING").await, "PLACEMENT", "would hide");
    change.assert_all_served(&client(&change.moving)).await;
    change.cli.run("-t moving.json doctor").succeeds().says("migration: done");
    change.migrate("").succeeds().says("Moved 0 keys");
}

#[tokio::test(flavor = "multi_thread")]
async fn it_works_with_tls_and_acl_users_where_migrate_and_scripts_are_disabled() {
    let authority = Authority::new();
    let config =
        ["user default off", "user app on \">p@ss w\" ~* &* +@all -config -@scripting", "rename-command MIGRATE \"\""];
    let [(_a, a_port), (_b, b_port)] = [(); 2].map(|()| authority.server(&config));
    let file = |ports: &[u16]| {
        let mut file = file_at(ports.iter().map(|port| format!("rediss://localhost:{port}")));
        file["defaults"] = json!({ "username": "app", "password": "p@ss w", "ca_file": authority.file("ca"), "database": 2, "timeout_ms": TIMEOUT_MS });
        file
    };
    let change = Change::rebalance(file(&[a_port]), file(&[a_port, b_port]), 300).await;
    change.stall();
    let id = change.moving_ids().nth(5).unwrap();
    send::<u32>(client(&change.moving).write(&id), &format!("INCRBY k:{id}:v 0")).await.unwrap();
    assert!(!format!("{:?}", change.finish("").await).contains("p@ss"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shard_can_leave_be_shut_down_and_the_way_back_is_another_migration() {
    let [a, mut b, c] = servers();
    let mut without_b = file_of([&a, &b, &c]);
    without_b["shards"].as_array_mut().unwrap().remove(1);
    let change = Change::rebalance(file_of([&a, &b, &c]), without_b, 300).await;
    change.finish("").await;
    assert_eq!(b.keys(), [""; 0]);
    let retired = b.record();
    b.kill();
    change.assert_all_served(&client(&change.moving)).await;

    b.restart().unwrap();
    b.exec(&format!("SET {} {retired}", shardwise::native::RECORD_KEY));
    let back = Change::as_written(change.cli.load("final.json"), change.old.clone(), 300).await;
    back.finish("").await;
    change.assert_all_served(&client(&change.old)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn several_migrators_at_once_do_no_harm() {
    let shards = servers::<3>();
    let change = Change::as_written(file_of(&shards[..2]), file_of(&shards), 5000).await;
    for migrator in [(); 4].map(|()| change.start("")) {
        Outcome::from(migrator.wait_with_output().unwrap()).succeeds();
    }
    change.finish("").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn it_can_be_cancelled_while_fenced_and_not_once_moving() {
    let [a, b] = servers();
    let relay = Relay::to(&a);
    let change = Change::rebalance(file_at([relay.address()]), file_at([relay.address(), b.address()]), 50).await;
    relay.set(|faults| faults.holds = Some(r#""phase":"committed""#.to_owned()));
    let migrator = change.start("");
    relay.wait_until_holding();
    assert_eq!([phase(&a), phase(&b)], ["fenced", "fenced"]);
    assert_fails(send::<()>(client(&change.old).write("0"), "PING").await, "PLACEMENT", "use the moving topology");
    change.assert_all_served(&client(&change.moving)).await;
    change.cli.run("-t moving.json doctor").succeeds().says("migration: fenced");

    change.migrate("--cancel").succeeds();
    assert_eq!(b.run::<u32>("DBSIZE"), 0);
    let old_client = client(&change.old);
    change.assert_all_served(&old_client).await;
    relay.set(|faults| faults.holds = None);
    Outcome::from(migrator.wait_with_output().unwrap()).fails().says("cancelled");
    assert_eq!([phase(&a), phase(&b)], ["none", "none"], "the late commit must not land");

    drop(old_client);
    change.stall();
    change.migrate("--cancel").fails().says("cannot be cancelled");
    change.finish("").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_new_placement_is_recorded_only_when_replicas_have_caught_up() {
    let [a, b] = servers();
    let replica = replica_of(&b);
    let mut new = file_of([&a, &b]);
    new["shards"][1]["replicas"] = json!([replica.address()]);
    let change = Change::rebalance(file_of([&a]), new, 100).await;
    change.stall();
    replica.exec("REPLICAOF NO ONE");
    change.migrate("--replica-wait 0").fails().says("has not caught up");
    assert_eq!(phase(&b), "moving");
    replica.exec(&format!("REPLICAOF 127.0.0.1 {}", b.port()));
    change.finish("").await;
    assert_eq!(replica.keys(), b.keys());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_huge_key_is_named_beforehand_moves_alone_and_can_be_resumed() {
    let [a, b] = servers();
    let relay = Relay::to(&b);
    let change = Change::rebalance(file_of([&a]), file_at([a.address(), relay.address()]), 100).await;
    let key = format!("k:{}:huge", change.moving_id());
    let fill = redis::Script::new("for n = 1, 1000000 do redis.call('HSET', KEYS[1], n, n) end");
    fill.key(&key).invoke::<()>(&mut a.connect().unwrap()).unwrap();
    change.migrate("--check").succeeds().says(&format!("Big key: {key}"));

    relay.set(|faults| faults.holds = Some(format!("RESTORE\r\n${}\r\n{key}", key.len())));
    let mut migrator = change.start("");
    relay.wait_until_holding();
    migrator.kill().unwrap();
    migrator.wait().unwrap();
    relay.cut();
    relay.set(|faults| faults.holds = None);
    change.finish("").await;
    assert_eq!(b.run::<u32>(&format!("HLEN {key}")), 1_000_000);
}
