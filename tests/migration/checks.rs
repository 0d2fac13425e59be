//! What stops a migration before anything changes.

use crate::fixture::*;
use crate::support::*;
use serde_json::json;

#[tokio::test(flavor = "multi_thread")]
async fn a_failed_check_or_a_no_changes_nothing() {
    let [a, mut b] = servers();
    let change = Change::rebalance(file_of([&a]), file_of([&a, &b]), 100).await;
    let record = a.record();
    change.cli.run("migrate").fails().says("not a moving topology");
    change
        .cli
        .run("-t moving.json migrate")
        .fails()
        .says("belongs to the id")
        .says("does not persist every write")
        .says("nothing was changed");

    a.exec("SET session:9 x");
    change.migrate("").fails().says("1 keys match no rule").says("session:9");
    a.exec("DEL session:9");

    b.exec(&format!("SET k:{}:v clash", change.moving_id()));
    change.migrate("").fails().says("could clash");
    b.kill();
    change.migrate("").fails().says("cannot connect to shard b");
    assert_eq!((a.record(), a.keys().len()), (record, 100));
}

#[tokio::test(flavor = "multi_thread")]
async fn connections_that_do_not_know_of_the_move_are_listed_and_harmless_ones_can_be_named() {
    let [a, b] = servers();
    let replica = replica_of(&a);
    let with_replica = |mut file: serde_json::Value| {
        file["shards"][0]["replicas"] = json!([replica.address()]);
        file
    };
    let change = Change::rebalance(with_replica(file_of([&a])), with_replica(file_of([&a, &b])), 100).await;
    let mut exporter = replica.connect().unwrap();
    command("CLIENT SETNAME exporter").exec(&mut exporter).unwrap();
    let _other_database = format!("{}/5", a.url()).connect().unwrap();
    let (old_client, new_client) = (client(&change.old), client(&change.moving));

    let id = change.moving_id();
    for (count, client) in (1..).zip([&old_client, &new_client, &old_client, &new_client]) {
        assert_eq!(send::<u32>(client.write(&id), &format!("INCR k:{id}:n")).await.unwrap(), count);
    }
    change.migrate("").fails().says("2 connections do not know").says("name \"exporter\"").says("name \"shardwise\"");
    old_client.reload(topology(&change.moving)).await.unwrap();
    change.migrate("").fails().says("1 connections do not know");
    change.finish("--allow-connection exporter").await;
    assert_eq!(send::<u32>(old_client.write(&id), &format!("INCR k:{id}:n")).await.unwrap(), 5);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_target_that_lacks_the_sources_functions_is_refused() {
    let [a, b] = servers();
    let change = Change::rebalance(file_of([&a]), file_of([&a, &b]), 10).await;
    let library = "#!lua name=carts\nredis.register_function('one', function() return 1 end)";
    a.try_run::<String>(&["FUNCTION", "LOAD", library]).unwrap();
    change.migrate("").fails().says("load carts");
    b.try_run::<String>(&["FUNCTION", "LOAD", library]).unwrap();
    change.finish("").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs REDIS_6_SERVER; `make test-servers` runs it"]
async fn other_servers_cannot_take_keys_from_a_newer_one() {
    let (new, old) = (server(), crate::faults::server_from("REDIS_6_SERVER"));
    let change = Change::rebalance(file_of([&new]), file_of([&new, &old]), 10).await;
    change.migrate("").fails().says("(Redis 6.2").says("cannot restore keys");
    new.exec("FLUSHALL");
    Change::rebalance(file_of([&old]), file_of([&old, &new]), 100).await.finish("").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_program_that_connects_anew_all_the_time_is_found() {
    let [a, b] = servers();
    let change = Change::rebalance(file_of([&a]), file_of([&a, &b]), 10).await;
    let mut migrator = change.start("");
    while migrator.try_wait().unwrap().is_none() {
        let mut connection = a.connect().unwrap();
        command("GET k:1:v").exec(&mut connection).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
    Outcome::from(migrator.wait_with_output().unwrap()).fails().says("last command get");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_whose_user_could_not_do_its_part_holds_the_migration_off() {
    let users = ["user plain on >secret ~* +@all -@dangerous", "user narrow on >secret ~* +@all -multi"];
    let [a, b] = [(); 2].map(|()| server_with(&users));
    let change = Change::rebalance(file_of([&a]), file_of([&a, &b]), 10).await;
    let [plain, narrow] = ["plain", "narrow"].map(|user| {
        let mut file = change.moving.clone();
        (file["defaults"]["username"], file["defaults"]["password"]) = (json!(user), json!("secret"));
        client(&file)
    });
    let (id, count) = (change.moving_id(), format!("INCR k:{}:n", change.moving_id()));
    assert_fails(send::<u32>(narrow.write(&id), &count).await, "CONFIG", "MULTI");
    assert_eq!(send::<u32>(plain.write(&id), &count).await.unwrap(), 1);
    change.migrate("").fails().says("shardwise-may-not-run-RESTORE");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_too_big_for_the_target_and_a_full_source_are_found_first() {
    let [a, b] = [server(), server_with(&["proto-max-bulk-len 1mb"])];
    let change = Change::rebalance(file_of([&a]), file_of([&a, &b]), 10).await;
    let noise: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(2_000_000).collect();
    a.try_run::<()>(("SET", format!("k:{}:big", change.moving_id()), &noise[..])).unwrap();
    a.exec("CONFIG SET maxmemory 1mb");
    change.migrate("").fails().says("raise its proto-max-bulk-len").says("shard a is at its maxmemory");
    change.assert_all_served(&client(&change.moving)).await;
}
