//! Messages and keyspace events.

use crate::caller::{Caller, pack};
use crate::site::{Site, sorted};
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
    assert!(site.shards.iter().all(|shard| (1..10).contains(&shard.calls("publish"))));
    // WAIT publishes a mark of its own.
    publisher.gets("WAIT 0 1", "0");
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
    let (mut subscriber, mut publisher, mut round) = (site.caller(), site.caller(), 0);
    subscriber.gets("PSUBSCRIBE c*", "[psubscribe c* 1]");
    site.list_new_shard(&[]);
    site.migrate("", || {
        round += 1;
        assert_eq!(publisher.pipeline((0..20).map(|channel| format!("PUBLISH c{channel} {round}"))), ["1"; 20]);
        let expected = sorted((0..20).map(|channel| format!("[pmessage c* c{channel} {round}]")));
        assert_eq!(sorted((0..20).map(|_| subscriber.next())), expected);
    });
    assert!(site.shards[2].calls("publish") > 0);
}

#[test]
fn keyspace_events_pass_only_from_the_owner_so_a_copy_and_a_trim_are_silent() {
    let mut site = Site::new("");
    site.fill(600);
    let (mut subscriber, mut caller) = (site.caller(), site.caller());
    caller.gets("CONFIG SET notify-keyspace-events Egx", "OK");
    subscriber.gets("PSUBSCRIBE __keyevent@0__:*", "[psubscribe __keyevent@0__:* 1]");
    site.grow();
    assert!(site.shards[0].keys().len() < 250);
    for id in ["a", "b", "c"].map(|shard| site.ids_now_on(shard, 600)[0]) {
        caller.gets(&format!("DEL k:{id}:v"), "1");
        assert_eq!(subscriber.next(), format!("[pmessage __keyevent@0__:* __keyevent@0__:del k:{id}:v]"));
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
fn subscriptions_blocked_pops_and_watches_follow_a_failover() {
    let (mut site, others) = Site::with_sentinels();
    let (list, watched) = (site.key_on("a", "list"), site.key_on("a", "watched"));
    let [mut subscriber, mut popper, mut watcher, mut caller]: [Caller; 4] = std::array::from_fn(|_| site.caller());
    subscriber.gets("SUBSCRIBE c", "[subscribe c 1]");
    watcher.gets(&format!("WATCH {watched}"), "OK");
    popper.send(&format!("BLPOP {list} 0"));
    site.wait_until_blocked(1);
    site.fail_over(&others[0]);

    eventually("the caller's thread follows", || !caller.ask(&format!("RPUSH {list} job")).starts_with("-UNAVAILABLE"));
    assert_eq!(popper.next(), format!("[{list} job]"));
    watcher.gets("MULTI", "OK").gets(&format!("INCR {watched}"), "QUEUED").gets("EXEC", "nil");
    eventually("the subscriber is on the new primary", || others[0].run::<u32>("PUBLISH c again") == 1);
    assert_eq!(subscriber.next(), "[message c again]");
}
