//! Key rules that are wrong or change, orphans, and pinned keys.

use crate::change::*;
use crate::support::*;
use serde_json::json;
use shardwise::native::Client;
use shardwise::native::redis::Value;

#[tokio::test(flavor = "multi_thread")]
async fn a_client_objects_to_a_rule_that_splits_its_id_wrongly() {
    let [a, b] = servers();
    let change = Change::split(&a, &b, 20).await;
    let count_all = async |running: &Client, expected: u32| {
        for id in (0..20).map(|number| format!("sso:{number}")) {
            assert_eq!(send::<u32>(running.write(&id), &format!("INCR k:{id}:n")).await.unwrap(), expected);
        }
    };
    count_all(&client(&change.old), 1).await;
    let (migrator, caller) = change.copy(&a);
    let running = client(&change.old);
    count_all(&running, 2).await;
    drop(caller);
    migrator.end().fails().says("could not be tested").says("objects").says("k:sso:");
    count_all(&running, 3).await;
    assert_eq!(user_keys(&b).len(), 0);

    change.edit(|file| file["keys"] = json!(["k:<id>:n", "k:<id>:v"]));
    change.finish("").await;
    count_all(&running, 4).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn orphans_are_saved_to_a_restorable_file_and_deleted_only_on_request() {
    let [a, b, c, archive] = servers();
    let change = Change::new(file_of([&a, &b]), file_of([&a, &b, &c]), 100).await;
    let orphans = Vec::from_iter(ids_on(&change.old, "b").take(30).map(|id| format!("k:{id}:v")));
    orphans.iter().for_each(|key| a.exec(&format!("SET {key} stale")));
    change.migrate("").fails().says("30 keys are not on the shard").says("--orphans FOLDER");
    change.finish("--orphans orphans").await.says(r#""keys":30"#);
    let saved = std::fs::File::open(change.cli.path("orphans/a.resp")).unwrap();
    let restore = std::process::Command::new("redis-cli").args(["-u", &archive.url(), "--pipe"]).stdin(saved).output();
    Outcome::from(restore.unwrap()).succeeds();
    assert!(orphans.iter().all(|key| archive.get(key).unwrap() == "stale"));
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_that_a_wrong_rule_misplaces_are_not_taken_for_orphans() {
    let shards = servers::<4>();
    let rules = json!(["k:<id>:*", "order:<id>"]);
    let [old, new] = [file_of(&shards[..3]), file_of(&shards)].map(|file| with(file, "keys", rules.clone()));
    let change = Change::new(old, new, 100).await;
    let mut random = fastrand::Rng::with_seed(1);
    for shard in &shards[..3] {
        let orders = Vec::from_iter((0..500).map(|_| (format!("order:{}", random.u32(..)), 1)));
        shard.try_run::<()>(("MSET", orders)).unwrap();
    }
    change.migrate("--orphans orphans").fails().says("order:<id>").says("is wrong");
    assert_eq!(shards.iter().map(|shard| shard.keys().len()).sum::<usize>(), 1600);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_of_rules_that_would_put_keys_out_of_view_is_refused() {
    let [a, b] = servers();
    let change = Change::split(&a, &b, 100).await;
    change.finish("").await;
    let current = change.cli.load("topology.json");
    let edits = [
        (with(current.clone(), "pinned", json!(["k:*"])), "out of view"),
        (with(current.clone(), "keys", json!(["cart:<id>"])), "out of view"),
        (with(current.clone(), "keys", json!(["k:<id>"])), "keys"),
    ];
    for (file, words) in edits {
        Cli::new(&file).run("migrate --yes").fails().says(words).says("the check failed");
        change.assert_served(&client(&file)).await;
    }
    change.edit(|file| file["keys"] = json!(["cart:<id>", "k:<id>:*"]));
    change.finish("").await;
    assert_eq!(a.record().to_string().matches("cart:<id>").count(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn pinned_keys_on_a_removed_shard_need_a_destination_where_they_do_not_clash() {
    let [a, b] = servers();
    let [old, new] = [file_of([&a, &b]), file_of([&a])].map(|file| with(file, "pinned", json!(["stats:*"])));
    let change = Change::new(old, new, 50).await;
    b.exec("MSET stats:b 2 stats:total 2");
    a.exec("SET stats:total 1");
    change.migrate("").fails().says("--pinned-to");
    change.migrate("--pinned-to b").fails().says("not a shard that stays");
    change.migrate("--pinned-to a").fails().says("stats:total would clash");
    b.exec("DEL stats:total");
    change.finish("--pinned-to a").await;
    assert_eq!(a.run::<(u32, u32)>("MGET stats:b stats:total"), (2, 1));
    assert_eq!(a.keys().len(), 52, "nothing of the migration's own is left");
}

#[tokio::test(flavor = "multi_thread")]
async fn pinned_keys_stay_in_view_through_an_id_or_a_pair_as_shards_come_and_go() {
    let [a, b, c, d] = servers();
    let [old, new] = [file_of([&a, &b]), file_of([&a, &b, &c])].map(|file| with(file, "pinned", json!(["stats:*"])));
    let change = Change::new(old, new, 50).await;
    let (running, mut round) = (client(&change.old), 0);
    let mut count_all = async || {
        for client in [&running, &client(&change.cli.load("topology.json"))] {
            round += 1;
            for id in (0..40).map(|id| id.to_string()) {
                assert_eq!(send(client.write(&id), &format!("INCR stats:{id}")).await.ok(), Some(round), "id {id}");
            }
        }
    };
    change.finish("").await;
    count_all().await;
    change.edit(|file| remove_shard(file, "b"));
    change.finish("--pinned-to c").await;
    count_all().await;
    change.edit(|file| {
        remove_shard(file, "c");
        add_shard(file, "d", &d);
    });
    change.finish("--pinned-to d").await;
    count_all().await;
    let key = format!("stats:{}", id_on(&change.old, "b"));
    assert_eq!(d.get(&key).unwrap(), "6");
    assert_eq!(send::<Value>(running.shard("b"), &format!("GET {key}")).await.unwrap(), Value::BulkString(b"6".into()));
}

#[tokio::test(flavor = "multi_thread")]
async fn cancelling_takes_copies_of_pinned_keys_away_and_leaves_the_targets_own() {
    let [a, b] = servers();
    let [old, new] = [file_of([&a, &b]), file_of([&a])].map(|file| with(file, "pinned", json!(["stats:*"])));
    let change = Change::new(old, new, 50).await;
    a.exec("SET stats:a 1");
    b.exec("SET stats:b 2");
    let (before, caller) = (a.keys(), named_connection(&b, "legacy"));
    let mut migrator = change.start("--wait --pinned-to a");
    migrator.until(r#""event":"waiting""#);
    assert_eq!(a.get("stats:b").unwrap(), "2");
    migrator.kill();
    drop(caller);
    change.migrate("--cancel").succeeds();
    assert_eq!(a.keys(), before);
}
