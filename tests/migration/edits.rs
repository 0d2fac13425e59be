//! The edits that an operator makes, and the servers that they are made on.

use crate::change::*;
use crate::support::tls::Authority;
use crate::support::*;
use serde_json::json;

#[tokio::test(flavor = "multi_thread")]
async fn export_gives_a_moving_file_until_it_has_been_carried_out() {
    let [a, b] = servers();
    let change = Change::split(&a, &b, 10).await;
    let (plan, export) = (change.plan(), || change.cli.run("-t moving.json export").succeeds().json());
    assert_eq!(export()["previous"], plan["previous"]);
    change.finish("").await;
    assert!(export()["previous"].is_null());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_weight_moves_only_its_share_and_can_be_taken_back() {
    let [a, b] = servers();
    let mut new = file_of([&a, &b]);
    new["shards"][1]["weight"] = json!(3);
    let change = Change::new(file_of([&a, &b]), new, 2000).await;
    let on_b = b.keys().len();
    let moved = change.finish("").await.json()["moved"].clone();
    assert_eq!(moved, b.keys().len() - on_b);
    assert!((1350..1650).contains(&b.keys().len()), "{}", b.keys().len());
    change.cli.run("migrate").succeeds().says("The servers match the file");

    change.edit(|file| _ = file["shards"][1].as_object_mut().unwrap().remove("weight"));
    change.finish("").await;
    assert!((850..1150).contains(&b.keys().len()), "{}", b.keys().len());
}

#[tokio::test(flavor = "multi_thread")]
async fn modulo_puts_each_key_where_a_caller_that_routes_by_itself_looks() {
    let shards = servers::<3>();
    let change = Change::new(file_of(&shards[..2]), file_of(&shards), 500).await;
    change.finish("--modulo").await;
    for (index, shard) in shards.iter().enumerate() {
        assert!(shard.keys().iter().all(|key| shardwise::hash(key.split(':').nth(1).unwrap()) as usize % 3 == index));
    }
    assert!(change.cli.load("topology.json")["shards"][0]["slots"].is_null());
}

#[tokio::test(flavor = "multi_thread")]
async fn out_leaves_the_edited_file_alone_and_must_be_writable_beforehand() {
    let [a, b] = servers();
    let change = Change::split(&a, &b, 100).await;
    change.migrate("--out missing/final.json").fails().says("missing");
    assert_eq!(b.run::<u32>("DBSIZE"), 0);
    change.migrate("--out final.json").succeeds();
    assert_eq!(change.cli.load("topology.json"), change.new);
    change.cli.run("-t final.json doctor").succeeds();
    let written = change.cli.load("final.json");
    assert!(ids_on(&written, "b").take(10).all(|id| b.get(&format!("k:{id}:v")).is_some()));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_edit_that_is_made_meanwhile_is_kept() {
    let [a, b] = servers();
    let change = Change::split(&a, &b, 100).await;
    let (migrator, caller) = change.copy(&a);
    change.edit(|file| file["shards"][1]["weight"] = json!(2));
    drop(caller);
    migrator.end().succeeds().says("topology.final.json");
    assert_eq!(change.cli.load("topology.json")["shards"][1]["weight"], 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shard_that_retires_keeps_its_keys_and_joins_again_without_them() {
    let [a, b, c] = servers();
    let mut without_b = file_of([&a, &b, &c]);
    remove_shard(&mut without_b, "b");
    let change = Change::new(file_of([&a, &b, &c]), without_b, 300).await;
    let (running, ids) = (client(&change.old), Vec::from_iter(ids_on(&change.old, "b").take(30)));
    ids.iter().for_each(|id| b.exec(&format!("SET k:{id}:deleted 1")));
    let backup = b.keys();
    change.finish("").await;
    assert_eq!(b.keys(), backup);
    for id in &ids {
        assert_eq!(send::<u32>(running.write(id), &format!("DEL k:{id}:deleted")).await.unwrap(), 1);
    }

    change.edit(|file| add_shard(file, "b", &b));
    change.finish("").await.says("from before its server retired");
    change.assert_served(&running).await;
    assert_eq!([&a, &b, &c].map(Direct::keys).concat().len(), 300);
}

#[tokio::test(flavor = "multi_thread")]
async fn every_shard_can_be_replaced_at_once_and_then_shut_down() {
    let [mut a, b, c] = servers();
    let mut new = file_of([&a, &b, &c]);
    remove_shard(&mut new, "a");
    let change = Change::new(file_of([&a]), new, 300).await;
    let running = client(&change.old);
    change.assert_served(&running).await;
    // Nothing in the edited file leads to the old shard, so it is planned from the old file.
    change.plan();
    change.cli.run("-t moving.json migrate --yes --out topology.json").succeeds();
    change.assert_served(&running).await;
    a.kill();
    change.assert_served(&running).await;
    change.assert_served(&client(&change.cli.load("topology.json"))).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_move_between_two_databases_of_one_server() {
    let a = server();
    let mut new = file_of([&a, &a]);
    new["shards"][1]["database"] = json!(1);
    let change = Change::new(file_of([&a]), new, 500).await;
    let running = client(&change.old);
    change.assert_served(&running).await;
    change.finish("").await;
    change.assert_served(&running).await;
    let second = format!("{}/1", a.url()).keys().len();
    assert!(second > 100 && a.keys().len() + second == 500);
    assert!(a.calls("mset") < 8, "its own copies must not be taken for writes, and copied again");
}

#[tokio::test(flavor = "multi_thread")]
async fn it_works_with_tls_and_acl_users_where_config_migrate_and_scripts_are_disabled() {
    let authority = Authority::new();
    let config =
        ["user default off", "user app on \">p@ss w\" ~* &* +@all -config -@scripting", "rename-command MIGRATE \"\""];
    let [(_a, a_port), (_b, b_port)] = [(); 2].map(|()| authority.server(&config));
    let file = |ports: &[u16]| {
        let login = json!({ "username": "app", "password": "p@ss w", "ca_file": authority.file("ca"), "database": 2, "timeout_ms": TIMEOUT_MS });
        with(file_at(ports.iter().map(|port| format!("rediss://localhost:{port}"))), "defaults", login)
    };
    let change = Change::new(file(&[a_port]), file(&[a_port, b_port]), 300).await;
    let running = client(&change.old);
    change.assert_served(&running).await;
    assert!(!format!("{:?}", change.finish("").await).contains("p@ss"));
    change.assert_served(&running).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_needs_no_dangerous_command_to_follow() {
    let [a, b] = [(); 2].map(|()| server_with(&["user plain on >secret ~* &* +@all -@dangerous"]));
    let change = Change::split(&a, &b, 100).await;
    let login = json!({ "username": "plain", "password": "secret", "timeout_ms": TIMEOUT_MS });
    let running = client(&with(change.old.clone(), "defaults", login));
    change.assert_served(&running).await;
    change.finish("").await;
    change.assert_served(&running).await;
}
