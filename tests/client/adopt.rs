//! `shardwise adopt`, `analyze --live` and `export`.

use crate::guard::{assert_refuses, assert_serves, fill};
use crate::support::*;
use serde_json::json;
use shardwise::native::local::LocalServer;

/// Writes keys by `hash % shards`, with no record, as the Java router would have.
fn fill_directly(shards: &[&LocalServer], key: impl Fn(u32) -> String) {
    for id in 0..40 {
        shards[shardwise::hash(&id.to_string()) as usize % shards.len()].exec(&format!("SET {} {id}", key(id)));
    }
}

#[tokio::test]
async fn servers_that_hold_data_need_one_adopt_which_shows_and_asks() {
    let [a, b] = servers();
    fill_directly(&[&a, &b], |id| format!("k:{id}:v"));
    let file = file_of([&a, &b]);
    assert_refuses(&file, "shardwise adopt").await;
    let cli = Cli::new(&file);
    cli.run("export").fails().says("shardwise adopt");
    Cli::new(&file_of([&b, &a])).run("adopt --yes").fails().says("check the order of the shards");
    cli.run("adopt").fails().says("shard a: 20 keys, 0 misplaced").says("nothing was changed");
    assert!(a.record().is_null());
    cli.run_with_input("adopt", b"y\n").succeeds();
    assert_serves(&file).await;
    let exported = cli.run("export").succeeds().json();
    assert_eq!((&exported["shards"], &exported["epoch"]), (&file["shards"], &json!(1)));
}

#[tokio::test]
async fn adopt_is_no_way_around_a_migration() {
    let [a, b, c] = servers();
    let file = file_of([&a, &b]);
    fill(&file).await;
    Cli::new(&file_of([&a, &b, &c])).run("adopt --yes").fails().says("shardwise migrate");
    Cli::new(&file_of([&a])).run("adopt --yes").fails().says("shardwise migrate");
    Cli::new(&file_of([&b, &a])).run("adopt --yes").fails().says("holds the data of shard");
    assert_serves(&file).await;

    let record = b.record();
    b.exec(&format!("DEL {}", shardwise::native::RECORD_KEY));
    Cli::new(&file_of([&a])).run("adopt --yes").fails().says("shardwise migrate");
    b.exec(&format!("SET {} {record}", shardwise::native::RECORD_KEY));

    let mut renamed = file.clone();
    renamed["shards"][0]["name"] = json!("first");
    Cli::new(&renamed).run("adopt --yes").succeeds();
    assert_serves(&renamed).await;
}

#[tokio::test]
async fn a_cache_changes_placement_by_adopt_and_never_gives_a_stale_value() {
    let [a, b, c] = servers();
    let disposable = |mut file: serde_json::Value| {
        (file["disposable"], file["pinned"]) = (json!(true), json!(["stats"]));
        file
    };
    let (two, three) = (disposable(file_of([&a, &b])), disposable(file_of([&a, &b, &c])));
    fill(&two).await;
    a.exec("MSET stats 1 unknown 1");
    for (round, (old, new)) in [(&two, &three), (&three, &two), (&two, &three)].into_iter().enumerate() {
        let straggler = client(old);
        let write = |id: u32| (id.to_string(), command(&format!("SET k:{id}:v {round}")));
        straggler.write_batch((0..40).map(write)).await.into_iter().for_each(|result| _ = result.unwrap());
        Cli::new(new).run("adopt --yes").succeeds();
        for id in (0..40).map(|id| id.to_string()) {
            let value: Option<usize> = send(client(new).write(&id), &format!("GET k:{id}:v")).await.unwrap();
            let stays = topology(old).route(&id).index == topology(new).route(&id).index;
            assert_eq!(value, stays.then_some(round), "id {id} in round {round}");
            assert_eq!(send::<Option<usize>>(straggler.write(&id), &format!("GET k:{id}:v")).await.unwrap(), value);
        }
    }
    assert!(a.get("stats").is_some() && a.get("unknown").is_none());
}

#[tokio::test]
async fn a_dropped_cache_shard_that_cannot_be_reached_stops_adopt() {
    let [a, b] = [server(), server_with(&["requirepass secret"])];
    let mut old = file_of([&a, &b]);
    (old["disposable"], old["shards"][1]["password"]) = (json!(true), json!("secret"));
    fill(&old).await;
    let mut new = file_of([&a]);
    new["disposable"] = json!(true);
    Cli::new(&new).run("adopt --yes").fails().says("cannot be told to refuse old clients");
}

#[tokio::test]
async fn a_cache_can_be_rebalanced_with_plan_and_adopt() {
    let [a, b] = [server(), server_with(&["requirepass secret"])];
    let mut old = file_of([&a, &b]);
    (old["disposable"], old["shards"][1]["password"]) = (json!(true), json!("secret"));
    fill(&old).await;
    let cli = Cli::new(&old);
    cli.save("new.json", &file_of([&a]));
    cli.run("plan --to new.json --rebalance --out moving.json").succeeds().says("moving.json adopt");
    cli.run("-t moving.json adopt --yes").succeeds();
    assert_eq!(a.keys().len(), 20);
    fill(&cli.load("moving.final.json")).await;
    assert_serves(&cli.load("moving.json")).await;
}

#[tokio::test]
async fn export_gives_the_live_servers_and_refuses_a_replica_that_would_give_wrong_data() {
    let [a, mut b, mut dead] = servers();
    let (file, follows_b) = (file_of([&a, &b]), replica_of(&b));
    Cli::new(&file).run("export").succeeds();
    assert_eq!(b.record()["shard"], "b");
    let mut wrong_login = file.clone();
    wrong_login["shards"][1]["password"] = json!("mistake");
    Cli::new(&wrong_login).run("export").succeeds().says("authentication failed");
    let mut mispaired = file.clone();
    mispaired["shards"][0]["replicas"] = json!([follows_b.address()]);
    Cli::new(&mispaired).run("export").fails().says("follows the primary of shard b");
    dead.kill();
    for wrong in [&follows_b, &dead] {
        assert_eq!(Cli::new(&file_of([&a, wrong])).run("export").succeeds().json()["shards"], file["shards"]);
    }
    b.kill();
    eventually("the replica notices", || follows_b.info("master_link_status") == "down");
    let mut file = file;
    file["shards"][1]["replicas"] = json!([follows_b.address()]);
    Cli::new(&file).run("export").succeeds().says("not checked");
}

#[test]
fn analyze_live_groups_stray_keys_and_suggests_rules() {
    let [a, b, c] = servers();
    fill_directly(&[&a, &b, &c], |id| format!("k:{id}:v"));
    fill_directly(&[&a, &b, &c], |id| format!("order:{}:{id}:lines", id * 7919 % 1000));
    fill_directly(&[&a, &b, &c], |id| format!("cart{{{id}}}"));
    let file = file_of([&a, &b, &c]);
    a.exec(&format!("SET k:{}:orphan {}", id_on(&file, "b"), "x".repeat(5000)));
    let cli = Cli::new(&file);
    let report = cli.run("analyze --live --json").succeeds().json();
    assert_eq!(report["counts"]["a"], a.keys().len());
    assert_eq!(
        (&report["misplaced"][0]["keys"], &report["biggest"][0]["key"]),
        (&json!(1), &report["misplaced"][0]["examples"][0])
    );
    let shapes: Vec<_> = report["unmatched"]
        .as_array()
        .unwrap()
        .iter()
        .map(|shape| json!([shape["pattern"], shape["keys"], shape["suggested_rule"]]))
        .collect();
    assert_eq!(shapes, [json!(["cart*", 40, "hash-tag"]), json!(["order:*:*:lines", 40, "order:*:<id>:lines"])]);
    cli.run("analyze --live").succeeds().says("they fit the rule \"order:*:<id>:lines\"");
}
