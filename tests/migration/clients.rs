//! What callers of the Rust client see during the copy and across a cut-over.

use crate::change::*;
use crate::support::*;
use shardwise::native::redis::{self, AsyncCommands, Value};
use std::collections::BTreeSet;

#[tokio::test(flavor = "multi_thread")]
async fn no_command_is_refused_during_the_copy_and_scripts_may_use_keys_that_they_do_not_declare() {
    let [a, b] = servers();
    let change = Change::split(&a, &b, 100).await;
    let (client, id) = (client(&change.old), change.moving_id());
    let (migrator, caller) = change.copy(&a);
    let undeclared = redis::Script::new("return redis.call('INCRBY', 'k:' .. ARGV[1] .. ':balance', 1000)");
    let pay = async || undeclared.arg(&id).invoke_async::<u32>(&mut client.write(&id)).await.unwrap();
    assert_eq!((pay().await, pay().await), (1000, 2000));
    for line in ["KEYS *", "DBSIZE", "RANDOMKEY", "SCAN 0", "EVAL return 0", "RPUSH k:{}:l 1", "SORT k:{}:l BY k:{}:w*"]
    {
        send::<Value>(client.write(&id), &line.replace("{}", &id)).await.unwrap();
    }
    let mut pipeline = redis::pipe();
    pipeline.atomic().incr(format!("k:{id}:n"), 1).rename(format!("k:{id}:n"), format!("k:{id}:m")).ignore();
    assert_eq!(pipeline.query_async::<(u32,)>(&mut client.write(&id)).await.unwrap(), (1,));
    drop(caller);
    change.assert_finished(migrator.end()).await;
    assert_eq!(pay().await, 3000);
    assert_eq!(b.run::<(u32, Option<u32>, u32)>(&format!("MGET k:{id}:balance k:{id}:n k:{id}:m")), (3000, None, 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scan_of_one_key_misses_nothing_when_the_key_moves_half_way() {
    let [a, b] = servers();
    let change = Change::split(&a, &b, 10).await;
    let (client, id) = (client(&change.old), change.moving_id());
    let members = BTreeSet::from_iter((0..2000).map(|number| format!("member{number}")));
    let ([set, hash], [mut first, mut second]) =
        (["set", "hash"].map(|name| format!("k:{id}:{name}")), [(); 2].map(|()| client.write(&id)));
    let _: u32 = first.sadd(&set, &members).await.unwrap();
    let () = first.hset_multiple(&hash, &Vec::from_iter(members.iter().map(|field| (field, 1)))).await.unwrap();
    let mut set_scan = first.sscan::<_, String>(&set).await.unwrap();
    let mut hash_scan = second.hscan::<_, (String, u32)>(&hash).await.unwrap();
    let (mut in_set, mut in_hash) = (BTreeSet::new(), BTreeSet::new());
    for _ in 0..1000 {
        in_set.insert(set_scan.next_item().await.unwrap().unwrap());
        in_hash.insert(hash_scan.next_item().await.unwrap().unwrap().0);
    }
    change.finish("").await;
    while let Some(member) = set_scan.next_item().await {
        in_set.insert(member.unwrap());
    }
    while let Some(field) = hash_scan.next_item().await {
        in_hash.insert(field.unwrap().0);
    }
    assert!(in_set == members && in_hash == members);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_watch_that_began_on_the_source_aborts_its_transaction() {
    let [a, b] = servers();
    let change = Change::split(&a, &b, 100).await;
    let (client, id) = (client(&change.old), change.moving_id());
    let (mut handle, mut transaction) = (client.write(&id), redis::pipe());
    let watch = command(&format!("WATCH k:{id}:x"));
    transaction.atomic().incr(format!("k:{id}:x"), 1);
    watch.exec_async(&mut handle).await.unwrap();
    change.finish("").await;
    assert_eq!(transaction.query_async::<Option<(u32,)>>(&mut handle).await.unwrap(), None);
    watch.exec_async(&mut handle).await.unwrap();
    assert_eq!(transaction.query_async::<Option<(u32,)>>(&mut handle).await.unwrap(), Some((1,)));
    assert_eq!((a.get(&format!("k:{id}:x")), b.get(&format!("k:{id}:x")).unwrap().as_str()), (None, "1"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_blocked_pop_and_a_subscriber_from_before_the_move_hear_the_target() {
    let [a, b] = servers();
    let change = Change::split(&a, &b, 10).await;
    let (client, id) = (client(&change.old), change.moving_id());
    let popped = tokio::spawn(send::<(String, String)>(client.write(&id), format!("BLPOP k:{id}:queue 0").leak()));
    let mut news = client.write(&id).subscribe("news").await.unwrap();
    let publish = async |text: &str| send::<u32>(client.write(&id), &format!("PUBLISH news {text}")).await.unwrap();
    assert_eq!(publish("before").await, 1);
    change.finish("").await;
    b.exec("CONFIG RESETSTAT");
    assert_eq!((publish("after").await, b.calls("publish")), (1, 1));
    send::<u32>(client.write(&id), &format!("RPUSH k:{id}:queue job")).await.unwrap();
    assert_eq!(popped.await.unwrap().unwrap().1, "job");
    for text in ["before", "after"] {
        assert_eq!(news.next_message().await.unwrap().get_payload::<String>().unwrap(), text);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_queue_loses_and_repeats_no_element_across_the_cut_over() {
    let [a, b] = servers();
    let change = Change::split(&a, &b, 10).await;
    let (id, producer, consumer) = (change.moving_id(), client(&change.old), client(&change.old));
    let (queue, pop, consumer_id) = (format!("k:{id}:queue"), format!("BLPOP k:{id}:queue 0"), id.clone());
    let consumed = tokio::spawn(async move {
        let mut jobs = Vec::new();
        loop {
            match send::<(String, i64)>(consumer.write(&consumer_id), &pop).await.unwrap().1 {
                -1 => return jobs,
                job => jobs.push(job),
            }
        }
    });
    let migrator = change.start("");
    let (ended, mut produced) = (tokio::task::spawn_blocking(|| migrator.end()), 0);
    while !ended.is_finished() {
        let () = producer.write(&id).rpush(&queue, produced).await.unwrap();
        produced += 1;
        tokio::time::sleep(std::time::Duration::from_millis(1)).await;
    }
    let () = producer.write(&id).rpush(&queue, -1).await.unwrap();
    change.assert_finished(ended.await.unwrap()).await;
    assert_eq!(consumed.await.unwrap(), Vec::from_iter(0..produced));
}
