//! Messages and keyspace events.

use crate::caller::{Caller, pack};
use crate::site::{Site, sorted};
use crate::support::proxy::Proxy;
use crate::support::*;

#[test]
fn a_subscriber_hears_every_shard_once_and_a_message_is_published_on_one() {
    let site = Site::new("");
    let (mut subscriber, mut publisher) = (site.caller(), site.caller());
    subscriber.gets("PSUBSCRIBE *", "[psubscribe * 1]");
    for channel in 0..10 {
        publisher.gets(&format!("PUBLISH c{channel} hello"), "1");
        assert_eq!(subscriber.next(), format!("[pmessage * c{channel} hello]"));
    }
    assert_eq!(site.shards.iter().map(|shard| shard.calls("publish")).sum::<u64>(), 10);
    for shard in &site.shards {
        shard.exec("PUBLISH direct hello");
        assert_eq!(subscriber.next(), "[pmessage * direct hello]");
    }
    subscriber.is_refused("GET k:1:x", "only (P|S)SUBSCRIBE").gets("PUNSUBSCRIBE", "[punsubscribe * 0]");
    subscriber.ask("HELLO 3");
    subscriber.gets("SUBSCRIBE c", "[subscribe c 1]").gets("GET k:1:x", "nil");
    publisher.gets("PUBLISH c pushed", "1");
    assert!(subscriber.reply().bytes.starts_with(b">3\r\n"));
}

#[test]
fn no_message_is_lost_or_repeated_in_a_migration() {
    let mut site = Site::new("");
    site.fill(300);
    site.list_new_shard(&[]);
    assert_every_message_is_heard_once(&site, "");
}

#[test]
fn no_message_is_lost_or_repeated_when_the_shard_that_carries_them_retires() {
    let site = Site::new("");
    site.fill(300);
    let mut file = site.file.clone();
    file["shards"].as_array_mut().unwrap().remove(0);
    site.cli.save("topology.json", &file);
    assert_every_message_is_heard_once(&site, "");
    assert!(site.shards.iter().all(|shard| shard.calls("publish") > 0));
}

#[test]
fn shards_in_one_server_share_a_subscribed_connection_through_a_migration() {
    let site = Site::edited("", |file, shards| {
        (file["shards"][1]["primary"], file["shards"][1]["database"]) = (shards[0].address().into(), 1.into());
    });
    site.fill(300);
    let mut file = site.file.clone();
    let third = serde_json::json!({ "name": "c", "primary": site.shards[0].address(), "database": 2 });
    file["shards"].as_array_mut().unwrap().push(third);
    site.cli.save("topology.json", &file);
    assert_every_message_is_heard_once(&site, "");
}

#[test]
fn messages_go_through_another_shard_while_theirs_is_down() {
    let mut site = Site::impatient("");
    site.shards[0].kill();
    site.wait_until_down("a");
    let (mut subscriber, mut publisher) = (site.caller(), site.caller());
    subscriber.gets("PSUBSCRIBE c*", "[psubscribe c* 1]");
    for channel in 0..10 {
        publisher.gets(&format!("PUBLISH c{channel} hello"), "1");
        assert_eq!(subscriber.next(), format!("[pmessage c* c{channel} hello]"));
    }
    // Another proxy may publish on the shard before this one hears it again.
    site.shards[0].restart().unwrap();
    assert_eq!(subscriber.last_words(), "");
}

#[test]
fn every_deletion_during_a_migration_is_announced_once() {
    let mut site = Site::new("");
    let (mut subscriber, mut caller, mut round) = (site.caller(), site.caller(), 0);
    caller.gets("CONFIG SET notify-keyspace-events Eg", "OK");
    subscriber.gets("SUBSCRIBE __keyevent@0__:del", "[subscribe __keyevent@0__:del 1]");
    site.fill(10);
    for _ in 0..3 {
        site.list_new_shard(&[]);
        site.migrate("", || {
            round += 1;
            let keys = |round| (0..40).map(move |id| format!("k:{id}:{round}"));
            // The older keys have had time to be copied.
            let doomed = Vec::from_iter(keys(round - 1).step_by(2).chain(keys(round).skip(1).step_by(2)));
            caller.pipeline(keys(round).map(|key| format!("SET {key} 1")));
            let counts = caller.pipeline(doomed.iter().map(|key| format!("DEL {key}")));
            let deleted = doomed.iter().zip(counts).filter(|(_, count)| count == "1");
            let expected = sorted(deleted.map(|(key, _)| format!("[message __keyevent@0__:del {key}]")));
            assert_eq!(sorted(expected.iter().map(|_| subscriber.next())), expected);
        });
    }
}

#[test]
fn a_copy_and_a_trim_are_silent_even_where_the_migrator_may_not_mark_them() {
    let mut site = Site::new("");
    site.fill(600);
    site.list_new_shard(&[]);
    site.shards.iter().for_each(|shard| shard.exec("ACL SETUSER default resetchannels &__keyevent@0__:*"));
    let (mut subscriber, mut caller) = (site.caller(), site.caller());
    caller.gets("CONFIG SET notify-keyspace-events Egx", "OK");
    subscriber.gets("PSUBSCRIBE __keyevent@0__:*", "[psubscribe __keyevent@0__:* 1]");
    site.migrate("", || ());
    assert!(site.shards[0].keys().len() < 250);
    for id in ["a", "b", "c"].map(|shard| site.ids_now_on(shard, 600)[0]) {
        caller.gets(&format!("DEL k:{id}:v"), "1");
        assert_eq!(subscriber.next(), format!("[pmessage __keyevent@0__:* __keyevent@0__:del k:{id}:v]"));
    }
}

/// Publishes through one proxy to the subscribers of another, for as long as `migrate` runs.
fn assert_every_message_is_heard_once(site: &Site, options: &str) {
    site.cli.save("first.json", &site.file);
    let other = Proxy::start(&site.cli, "-t first.json --threads 1");
    let (mut subscriber, mut publisher, mut round) = (Caller::to(&other.address()), site.caller(), 0);
    subscriber.gets("PSUBSCRIBE c*", "[psubscribe c* 1]");
    site.migrate(options, || {
        round += 1;
        assert_eq!(publisher.pipeline((0..20).map(|channel| format!("PUBLISH c{channel} {round}"))), ["1"; 20]);
        let expected = sorted((0..20).map(|channel| format!("[pmessage c* c{channel} {round}]")));
        assert_eq!(sorted((0..20).map(|_| subscriber.next())), expected);
    });
}

#[test]
fn no_message_is_lost_or_repeated_when_a_primary_hands_over() {
    let site = Site::new("");
    let (replica, mut file) = (replica_of(&site.shards[0]), site.file.clone());
    site.fill(10);
    file["shards"][0]["primary"] = replica.address().into();
    site.cli.save("topology.json", &file);
    assert_every_message_is_heard_once(&site, "");
    assert_eq!(replica.info("role"), "master");
}

#[test]
fn no_message_is_lost_or_repeated_when_a_shard_is_put_under_sentinels() {
    let site = Site::new("");
    let (_replica, sentinels) = (replica_of(&site.shards[0]), sentinels_of(&site.shards[0]));
    let (addresses, mut file) = (sentinels.each_ref().map(|sentinel| sentinel.address()), site.file.clone());
    site.fill(10);
    file["shards"][0] = serde_json::json!({ "name": "a", "sentinels": addresses, "master_name": "main" });
    site.cli.save("topology.json", &file);
    assert_every_message_is_heard_once(&site, "");
    assert_eq!(site.shards[0].record()["topology"]["shards"][0]["master_name"], "main");
}

#[test]
fn no_message_is_lost_or_repeated_in_a_planned_failover() {
    let (site, others) = Site::with_sentinels();
    others[1..]
        .iter()
        .for_each(|sentinel| sentinel.exec("SENTINEL SET main down-after-milliseconds 20000 failover-timeout 20000"));
    site.fill(10);
    assert_every_message_is_heard_once(&site, "--failover a");
    assert_eq!(others[0].info("role"), "master");
}

#[test]
fn an_expiry_that_only_the_copy_has_noticed_is_announced_by_the_owner() {
    let (source, target) = (server_with(&["enable-debug-command yes", "notify-keyspace-events Ex"]), server());
    let cli = Cli::new(&file_of([&source]));
    let proxy = Proxy::start(&cli, "--threads 1");
    let (mut subscriber, mut caller) = (Caller::to(&proxy.address()), Caller::to(&proxy.address()));
    caller.pipeline((0..20).map(|id| format!("SET k:{id}:v 1")));
    subscriber.gets("SUBSCRIBE __keyevent@0__:expired", "[subscribe __keyevent@0__:expired 1]");
    // A server with many keys that expire can take minutes to notice one.
    source.exec("DEBUG SET-ACTIVE-EXPIRE 0");
    let mut legacy = source.connect().unwrap();
    command("CLIENT SETNAME legacy").exec(&mut legacy).unwrap();
    cli.save("topology.json", &file_of([&source, &target]));
    let mut migrator = cli.command("migrate --yes --wait").spawn().unwrap();
    let copy = || target.keys().into_iter().find(|key| key.starts_with("k:"));
    eventually("a key is copied", || copy().is_some());
    eventually("the subscriber is on the target", || target.info("pubsub_channels") != "0");
    let key = copy().unwrap();
    caller.gets(&format!("PEXPIRE {key} 3000"), "1");
    assert_eq!(subscriber.next(), format!("[message __keyevent@0__:expired {key}]"));
    drop(legacy);
    assert!(migrator.wait().unwrap().success());
}

#[test]
fn every_key_that_expires_during_a_migration_is_announced() {
    const KEYS: usize = 3000;
    let mut site = Site::new("");
    let (mut subscriber, mut caller) = (site.caller(), site.caller());
    caller.gets("CONFIG SET notify-keyspace-events Ex", "OK");
    subscriber.gets("SUBSCRIBE __keyevent@0__:expired", "[subscribe __keyevent@0__:expired 1]");
    site.list_new_shard(&[]);
    caller.pipeline((0..KEYS).map(|id| format!("SET k:{id}:v 1 PX {}", id + 1)));
    site.migrate("", || ());
    let mut heard = std::collections::HashSet::new();
    while heard.len() < KEYS {
        heard.insert(subscriber.next());
    }
}

#[test]
fn a_reset_leaves_no_message_to_be_taken_for_a_reply() {
    let site = Site::new("");
    let (mut subscriber, mut publisher) = (site.caller(), site.caller());
    subscriber.gets("SUBSCRIBE c", "[subscribe c 1]");
    let message = pack(["PUBLISH", "c", &"m".repeat(100_000)]);
    for _ in 0..200 {
        assert_eq!(publisher.write(&message).next(), "1");
    }
    subscriber.send("RESET");
    while subscriber.next() != "RESET" {}
    subscriber.gets("DBSIZE", "0").gets("PING", "PONG");
}

#[test]
fn a_failover_keeps_a_blocked_pop_and_ends_watches_and_subscriptions() {
    let (mut site, others) = Site::with_sentinels();
    let (list, watched) = (site.key_on("a", "list"), site.key_on("a", "watched"));
    let [mut subscriber, mut popper, mut watcher, mut caller]: [Caller; 4] = std::array::from_fn(|_| site.caller());
    subscriber.gets("SUBSCRIBE c", "[subscribe c 1]");
    watcher.gets(&format!("WATCH {watched}"), "OK");
    popper.send(&format!("BLPOP {list} 0"));
    site.wait_until_blocked(1);
    site.fail_over(&others[0]);

    caller.gets(&format!("RPUSH {list} job"), "1");
    assert_eq!(popper.next(), format!("[{list} job]"));
    watcher.gets("MULTI", "OK").gets(&format!("INCR {watched}"), "QUEUED").gets("EXEC", "nil");
    assert_eq!(subscriber.last_words(), "");
    subscriber = site.caller();
    subscriber.gets("SUBSCRIBE c", "[subscribe c 1]");
    assert_eq!(others[0].run::<u32>("PUBLISH c again"), 1);
    assert_eq!(subscriber.next(), "[message c again]");
}
