//! What stops a migration before any id has moved.

use crate::change::*;
use crate::support::*;
use serde_json::json;

#[tokio::test(flavor = "multi_thread")]
async fn a_failed_check_or_a_no_changes_nothing() {
    let [a, mut b] = servers();
    let change = Change::split(&a, &b, 100).await;
    let record = a.record();
    change.cli.run("migrate").fails().says("belongs to the id").says("could not be tested").says("nothing was changed");
    change.migrate("--check").succeeds();

    a.exec("SET session:9 x");
    change.migrate("").fails().says("some keys match no rule").says("session:9");
    a.exec("DEL session:9");

    b.exec(&format!("SET k:{}:v clash", change.moving_id()));
    change.migrate("").fails().says("could clash");
    b.kill();
    change.migrate("").fails().says("cannot connect to shard b");
    assert_eq!((a.record(), a.keys().len(), change.cli.load("topology.json")), (record, 100, change.new));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_that_the_sample_misses_stops_the_copy_and_leaves_the_target_empty() {
    let [a, b] = servers();
    let change = Change::split(&a, &b, 100).await;
    let (migrator, caller) = change.copy(&a);
    a.exec("SET hits 100");
    drop(caller);
    migrator.end().fails().says("some keys match no rule");
    assert_eq!((user_keys(&b).len(), a.keys().len()), (0, 101));
    change.edit(|file| file["pinned"] = json!(["hits"]));
    change.finish("").await;
    assert_eq!(a.get("hits").unwrap(), "100");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_with_no_rules_is_refused() {
    let [a, b] = servers();
    let [old, new] = [file_of([&a]), file_of([&a, &b])].map(|file| with(file, "keys", json!([])));
    Change::new(old, new, 20).await.migrate("").fails().says("has no \\\"keys\\\"").says("k:<id>:v");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_that_must_go_whole_and_is_over_the_targets_limit_is_named_without_config() {
    let [a, b] = [server(), server_with(&["proto-max-bulk-len 1mb", "rename-command CONFIG \"\""])];
    let change = Change::split(&a, &b, 20).await;
    let key = format!("k:{}:log", change.moving_id());
    a.try_run::<()>(("XADD", &key, "*", "field", &noise(2_000_000)[..])).unwrap();
    change.migrate("").fails().says(&key).says("proto-max-bulk-len");
    change.assert_served(&client(&change.old)).await;
    assert_eq!((a.keys().len(), user_keys(&b).len()), (21, 0));

    a.exec(&format!("DEL {key}"));
    a.try_run::<()>(("SET", &key, &noise(2_000_000)[..])).unwrap();
    change.migrate("").fails().says(&key).says("proto-max-bulk-len");
    assert_eq!((a.keys().len(), user_keys(&b).len()), (21, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_check_and_the_move_agree_on_a_key_that_nearly_fills_the_target() {
    let kinds = [
        "redis.call('SETRANGE', KEYS[1], 8231000, 'x')",
        "for n = 1, 7850 do redis.call('HSET', KEYS[1], n, string.rep('x', 1000)) end",
        "for n = 1, 7850 do redis.call('XADD', KEYS[1], '*', n, string.rep('x', 1000)) end",
    ];
    for fill in kinds {
        let [a, b] = servers();
        let change = Change::split(&a, &b, 20).await;
        script::<()>(&a, fill, &format!("k:{}:big", change.moving_id()));
        let passes = |megabytes: &u32| {
            b.exec(&format!("CONFIG SET maxmemory {megabytes}mb"));
            change.migrate("").code == Some(0)
        };
        let first_fit = [8, 12, 14, 16, 20, 28, 40].into_iter().find(|megabytes| {
            let has_moved = passes(megabytes);
            assert!(
                has_moved || b.record().is_null(),
                "the check passed {fill} at {megabytes} MiB, and the move stopped"
            );
            has_moved
        });
        assert!(first_fit.unwrap() > 8);
        change.finish("").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_server_that_has_nothing_to_evict_is_refused() {
    for policy in ["noeviction", "volatile-lru"] {
        let [a, b] = servers();
        let change = Change::split(&a, &b, 20).await;
        a.exec(&format!("CONFIG SET maxmemory-policy {policy} maxmemory 500kb"));
        change.migrate("").fails().says("shard a is at its maxmemory").says("the check failed");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_target_that_would_evict_is_refused_though_a_few_samples_look_small() {
    let [a, b] = [server(), server_with(&["maxmemory 6mb", "maxmemory-policy allkeys-lru"])];
    let change = Change::split(&a, &b, 10).await;
    let fill = "for n = 1, 600 do redis.call('HSET', KEYS[1], n, string.rep('x', n % 100 == 0 and 50000 or 70)) end";
    change.moving_ids().take(30).for_each(|id| script(&a, fill, &format!("k:{id}:uneven")));
    change.migrate("").fails().says("shard b has no room");
    assert_eq!((b.keys().len(), b.info("evicted_keys").as_str()), (0, "0"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_target_that_only_takes_snapshots_is_refused_where_its_source_has_an_append_only_file() {
    let [a, b] = [server_with(&["appendonly yes"]), server_with(&["save 3600 1"])];
    let change = Change::split(&a, &b, 100).await;
    change.migrate("").fails().says("only takes snapshots");
    b.exec("CONFIG SET appendonly yes");
    change.finish("").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_target_that_never_saves_is_refused_where_its_source_does() {
    let [a, b] = [server_with(&["save 3600 1"]), server()];
    let change = Change::split(&a, &b, 100).await;
    change.migrate("").fails().says("never saves");
    b.try_run::<()>(&["CONFIG", "SET", "save", "3600 1"]).unwrap();
    change.finish("").await;
    let mut b = b;
    b.restart().unwrap();
    change.assert_served(&client(&change.old)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_from_before_the_last_change_cannot_undo_it() {
    let [a, b, c] = servers();
    let change = Change::split(&a, &b, 100).await;
    change.finish("").await;
    let (current, record) = (change.cli.load("topology.json"), a.record());
    let mut stale_with_an_edit = change.old.clone();
    add_shard(&mut stale_with_an_edit, "c", &c);
    for stale in [&change.old, &stale_with_an_edit, &with(change.new.clone(), "pinned", json!(["stats:*"]))] {
        Cli::new(stale).run("migrate --yes").fails().says("out of date").says("shardwise export");
    }
    assert_eq!(a.record(), record);

    change.edit(|file| add_shard(file, "c", &c));
    change.finish("").await;
    Cli::new(&current).run("migrate --yes").fails().says("out of date").says("shardwise export");
    change.cli.run("-t old.json plan --to new.json --rebalance --out moving.json").succeeds();
    change.cli.run("-t moving.json migrate --yes").fails().says("out of date");
    let exported = change.cli.run("-t old.json export").succeeds().json();
    Cli::new(&exported).run("migrate").succeeds().says("The servers match the file");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "`make test-servers` runs it"]
async fn other_servers_take_keys_only_from_those_that_are_no_newer() {
    let (new, old) = (server(), other_server("REDIS_6_SERVER", &[]));
    Change::split(&new, &old, 10).await.migrate("").fails().says("(Redis 6.2").says("cannot restore keys");
    new.exec("FLUSHALL");
    Change::split(&old, &new, 100).await.finish("").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "`make test-servers` runs it"]
async fn other_servers_that_cannot_take_field_expiries_stop_it_before_the_cut_over() {
    let (a, b) = (server(), other_server("VALKEY_SERVER", &["rdb-version-check relaxed"]));
    let change = Change::split(&a, &b, 20).await;
    let key = format!("k:{}:hash", change.moving_id());
    a.exec(&format!("HSET {key} f 1 g 2"));
    a.exec(&format!("HEXPIRE {key} 1000 FIELDS 1 f"));
    let outcome = change.migrate("").fails().says("does not take");
    assert!(!outcome.stdout.contains("committed"));
    assert_eq!((a.keys().len(), user_keys(&b).len()), (21, 0));
    change.assert_served(&client(&change.old)).await;
}
