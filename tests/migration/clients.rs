//! What a client does with a moving id in each phase.

use crate::fixture::*;
use crate::support::*;
use futures_util::TryStreamExt;
use shardwise::native::redis::{self, AsyncCommands, Value};
use std::collections::BTreeSet;

#[tokio::test(flavor = "multi_thread")]
async fn every_kind_of_request_gives_the_same_answers_in_every_phase() {
    let [a, b] = servers();
    let change = Change::rebalance(file_of([&a]), file_of([&a, &b]), 200).await;
    let client = client(&change.moving);
    let mut ids = change.moving_ids().skip(10);
    for step in [|_: &Change| (), Change::stall, |change: &Change| drop(change.migrate("").succeeds())] {
        step(&change);
        let id = ids.next().unwrap();
        let (number, mut handle): (u32, _) = (id.parse().unwrap(), client.write(&id));
        let [v, x, y] = ["v", "x", "y"].map(|name| format!("k:{id}:{name}"));
        assert_eq!(client.read(&id).mget::<_, Vec<Option<u32>>>(&[&x, &v]).await.unwrap(), [None, Some(number)]);
        let () = handle.rename(&v, &x).await.unwrap();
        let script = redis::Script::new("redis.call('SET', KEYS[2], 7) return redis.call('GET', KEYS[1])");
        assert_eq!(script.key(&x).key(&y).invoke_async::<u32>(&mut handle).await.unwrap(), number);
        let atomic: (u32, u32) = redis::pipe().atomic().incr(&y, 1).incr(&y, 1).query_async(&mut handle).await.unwrap();
        let piped: Vec<redis::RedisResult<Value>> = redis::pipe()
            .ignore_errors()
            .llen(&y)
            .cmd("HSET")
            .arg(&y)
            .rename(&x, &v)
            .get(&y)
            .query_async(&mut handle)
            .await
            .unwrap();
        assert_eq!(atomic, (8, 9));
        assert_eq!(piped.iter().map(Result::is_ok).collect::<Vec<_>>(), [false, false, true, true], "{piped:?}");
        assert_fails(send::<Value>(client.write(&id), &format!("HSET {y}")).await, "REDIS", "wrong number");
        change.assert_all_served(&client).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn ids_that_stay_pay_no_extra_round_trip() {
    let [a, b] = servers();
    let change = Change::rebalance(file_of([&a]), file_of([&a, &b]), 100).await;
    change.stall();
    let (client, id) = (client(&change.moving), id_on(&change.moving, "a"));
    send::<()>(client.write(&id), "PING").await.unwrap();
    let count =
        || [&a, &b].iter().map(|server| server.info("total_commands_processed").parse::<u64>().unwrap()).sum::<u64>();
    let before = count();
    for _ in 0..1000 {
        send::<u32>(client.write(&id), &format!("INCR k:{id}:n")).await.unwrap();
    }
    assert!(count() - before < 1100);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scan_of_one_key_misses_nothing_when_the_key_moves_half_way() {
    let [a, b] = servers();
    let change = Change::rebalance(file_of([&a]), file_of([&a, &b]), 10).await;
    let (client, id) = (client(&change.moving), change.moving_id());
    let (key, members) = (format!("k:{id}:set"), (0..2000).map(|n| format!("member{n}")).collect::<BTreeSet<_>>());
    let mut handle = client.write(&id);
    let _: u32 = handle.sadd(&key, &members).await.unwrap();
    let (mut scan, mut seen) = (handle.sscan::<_, String>(&key).await.unwrap(), Vec::new());
    while let Some(member) = scan.next_item().await {
        seen.push(member.unwrap());
        if seen.len() == 1000 {
            change.migrate("").succeeds();
        }
    }
    assert_eq!(BTreeSet::from_iter(seen), members);
}

#[tokio::test(flavor = "multi_thread")]
async fn work_on_whole_shards_cannot_disturb_keys_that_are_moving() {
    let [a, b] = servers();
    let change = Change::rebalance(file_of([&a]), file_of([&a, &b]), 100).await;
    let client = client(&change.moving);
    assert_eq!(client.scan("*").try_collect::<Vec<_>>().await.unwrap().len(), 100);
    change.stall();
    assert_fails(client.scan("*").try_collect::<Vec<_>>().await, "REFUSED", "keys are moving");
    assert_fails(send::<()>(client.shard("a"), "FLUSHDB").await, "REFUSED", "moving");
    assert_fails(
        send::<()>(client.shard("a"), &format!("DEL k:{}:v", change.moving_id())).await,
        "REFUSED",
        "write(id)",
    );
    let sizes = client.on_every_shard::<u32>(&command("DBSIZE")).await;
    assert!(sizes.into_iter().all(|(_, size)| size.is_ok()));
    change.finish("").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_with_the_wrong_address_for_the_new_shard_writes_nothing_there() {
    let [a, b, stranger] = servers();
    let change = Change::rebalance(file_of([&a]), file_of([&a, &b]), 100).await;
    let mut mistaken = change.moving.clone();
    mistaken["shards"][1]["primary"] = stranger.address().into();
    let (client, id) = (client(&mistaken), change.moving_id());
    send::<()>(client.write(&id), &format!("SET k:{id}:x 1")).await.unwrap();
    change.stall();
    assert_fails(send::<()>(client.write(&id), &format!("SET k:{id}:new 1")).await, "PLACEMENT", "address");
    assert_eq!(stranger.run::<u32>("DBSIZE"), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_that_matches_no_rule_is_not_taken_from_the_ids_that_stay() {
    let [a, b] = servers();
    let change = Change::rebalance(file_of([&a]), file_of([&a, &b]), 10).await;
    change.stall();
    a.exec("SET hits 100");
    assert_fails(
        send::<u32>(client(&change.moving).write(&change.moving_id()), "INCR hits").await,
        "REFUSED",
        "matches no rule",
    );
    change.migrate("").fails().says("1 keys match no rule");
    let mut file = change.moving.clone();
    file["pinned"] = serde_json::json!(["hits"]);
    change.cli.save("moving.json", &file);
    change.finish("").await;
    assert_eq!(a.get("hits").unwrap(), "100");
}

#[tokio::test(flavor = "multi_thread")]
async fn wait_counts_only_replicas_that_have_a_moving_ids_write() {
    let [a, b] = servers();
    let relay = crate::support::relay::Relay::to(&a);
    let replica = server_with(&[&format!("replicaof {}", relay.address().replace(':', " "))]);
    let change = Change::rebalance(file_of([&a]), file_of([&a, &b]), 10).await;
    replica.wait_until_following(&a);
    relay.set(|faults| faults.loses_replies = true);
    let (id, mut pipeline) = (change.moving_id(), redis::pipe());
    pipeline.incr(format!("k:{id}:n"), 1).cmd("WAIT").arg(1).arg(100).get(format!("k:{id}:n"));
    let replies: (u32, u32, u32) = pipeline.query_async(&mut client(&change.moving).write(&id)).await.unwrap();
    assert_eq!(replies, (1, 0, 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn many_writers_of_one_key_copy_it_once() {
    let [a, b] = servers();
    let change = Change::rebalance(file_of([&a]), file_of([&a, &b]), 1000).await;
    let (client, id) = (client(&change.moving), change.moving_ids().nth(2000).unwrap());
    a.exec(&format!("SET k:{id}:n 1"));
    change.stall();
    let (count, dumps) = (format!("INCR k:{id}:n"), a.calls("dump"));
    send::<()>(client.write(&id), "PING").await.unwrap();
    futures_util::future::try_join_all((0..32).map(|_| send::<u32>(client.write(&id), &count))).await.unwrap();
    assert_eq!(b.get(&format!("k:{id}:n")).unwrap(), "33");
    assert!(a.calls("dump") - dumps <= 2, "one copy, and one probe of the client's permissions");
}
