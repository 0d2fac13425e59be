//! Subscribers share the proxy's connections, and cannot tell.

use crate::caller::{Caller, pack, words};
use crate::oracle::as_on_one_redis;
use crate::site::Site;
use crate::support::proxy::Proxy;
use crate::support::*;

#[test]
fn a_subscription_that_is_not_waited_for_hears_what_is_published_after_a_round_trip() {
    let site = Site::new("");
    let (mut publisher, mut regular) = (site.caller(), site.caller());
    for round in 0..300 {
        let mut newcomer = (round % 2 == 0).then(|| site.caller());
        let subscriber = newcomer.as_mut().unwrap_or(&mut regular);
        subscriber.send(&format!("SUBSCRIBE c{round}"));
        publisher.gets("PING", "PONG");
        let publish = format!("PUBLISH c{round} hello");
        match round % 3 {
            0 => publisher
                .gets("MULTI", "OK")
                .gets("SET k:3:x 1", "QUEUED")
                .gets(&publish, "QUEUED")
                .gets("EXEC", "[OK 1]"),
            _ => publisher.gets(&publish, "1"),
        };
        assert!(subscriber.next().starts_with("[subscribe"));
        assert_eq!(subscriber.next(), format!("[message c{round} hello]"));
        subscriber.gets("UNSUBSCRIBE", &format!("[unsubscribe c{round} 0]"));
        publisher.gets(&publish, "0");
    }
}

#[test]
fn a_thousand_subscribers_take_no_more_connections_than_one() {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let site = Site::new("");
    let mut subscribers = Vec::from_iter((0..1000).map(|_| site.caller()));
    subscribers.iter_mut().enumerate().for_each(|(at, it)| _ = it.send(&format!("SUBSCRIBE all own{at}")));
    subscribers.iter_mut().for_each(|subscriber| _ = [subscriber.next(), subscriber.next()]);
    assert!(site.shards.iter().all(|shard| shard.info("connected_clients").parse::<u32>().unwrap() < 10));
    site.caller().gets("PUBLISH all hello", "1000").gets("PUBLISH own7 you", "1");
    subscribers.iter_mut().for_each(|subscriber| assert_eq!(subscriber.next(), "[message all hello]"));
    assert_eq!(subscribers[7].next(), "[message own7 you]");
    drop(subscribers);
    eventually("all have gone", || site.shards.iter().all(|shard| shard.info("pubsub_channels") == "0"));
}

#[test]
fn one_publisher_s_messages_keep_their_order_across_channels() {
    let site = Site::new("");
    let mut subscriber = site.caller();
    subscriber.gets("PSUBSCRIBE c*", "[psubscribe c* 1]");
    site.caller().pipeline((0..5000).map(|at| format!("PUBLISH c{} {at}", at % 7)));
    (0..5000).for_each(|at| assert_eq!(subscriber.next(), format!("[pmessage c* c{} {at}]", at % 7)));
}

#[test]
fn any_proxy_counts_the_subscribers_of_all() {
    let site = Site::new("");
    let other = Proxy::start(&site.cli, "--threads 1");
    let mut subscribers = Vec::new();
    for count in 1..=20 {
        subscribers.push(if count % 3 == 0 { site.caller() } else { Caller::to(&other.address()) });
        subscribers[count - 1].gets("SUBSCRIBE c", "[subscribe c 1]");
        site.caller().gets("PUBSUB NUMSUB c none", &format!("[c {count} none 0]")).gets("PUBSUB CHANNELS", "[c]");
    }
    while let Some(mut subscriber) = subscribers.pop() {
        subscriber.gets("UNSUBSCRIBE", "[unsubscribe c 0]");
        Caller::to(&other.address()).gets("PUBSUB NUMSUB c", &format!("[c {}]", subscribers.len()));
    }
}

/// Callers subscribe, leave and publish at random. Each subscriber's frames are compared, as are the counts.
#[test]
fn random_subscriptions_hear_what_they_would_on_one_redis() {
    const NAMES: [&str; 4] = ["ab", "b", "a*", "a-"];
    const PATTERNS: [&str; 8] = ["*", "a*", "?b", "[^a]", "[b-a]*", "a\\*", "*b*", "a[*-]"];
    for seed in 0..4 {
        as_on_one_redis(|stage| {
            let (mut rng, mut publisher) = (fastrand::Rng::with_seed(seed), stage.caller());
            let (mut subscribers, mut log) = (Vec::from_iter((0..5).map(|_| stage.caller())), Vec::new());
            subscribers.iter_mut().step_by(2).for_each(|subscriber| _ = subscriber.ask("HELLO 3"));
            for step in 0..150 {
                let mut pipeline = Vec::new();
                for _ in 0..rng.usize(1..4) {
                    let verb = rng.choice(["SUBSCRIBE", "UNSUBSCRIBE", "PSUBSCRIBE", "PUNSUBSCRIBE"]).unwrap();
                    let names = if verb.starts_with('P') { &PATTERNS[..] } else { &NAMES[..] };
                    let [one, other] = [(); 2].map(|()| rng.choice(names).unwrap());
                    pipeline.extend(pack(words(&format!("{verb} {one} {other}"))));
                }
                let subscriber = &mut subscribers[rng.usize(..5)];
                subscriber.write(&[pipeline, pack(["PING", "end"])].concat());
                let frames = std::iter::repeat_with(|| subscriber.next()).take_while(|frame| !frame.contains("end"));
                let mut frames = Vec::from_iter(frames);
                // Redis goes through the patterns that match a message in no set order.
                frames
                    .chunk_by_mut(|one, next| one.contains("message") && next.contains("message"))
                    .for_each(<[_]>::sort);
                let name = rng.choice(NAMES).unwrap();
                log.push((
                    frames,
                    publisher.ask(&format!("PUBLISH {name} {step}")),
                    publisher.ask("PUBSUB NUMSUB ab b"),
                ));
            }
            log
        });
    }
}

#[test]
fn a_subscription_that_a_server_refuses_is_refused_and_disturbs_no_other() {
    let site = Site::edited("", |_, shards| shards[1].exec("ACL SETUSER default resetchannels &open"));
    let (mut subscriber, mut other) = (site.caller(), site.caller());
    other.gets("SUBSCRIBE open", "[subscribe open 1]");
    subscriber.is_refused("SUBSCRIBE open secret", "NOPERM").gets("PUBLISH secret x", "0").gets("PUBLISH open x", "1");
    assert_eq!(other.next(), "[message open x]");
}

#[test]
fn a_subscriber_that_cannot_hear_a_shard_is_disconnected_and_then_refused() {
    let site = Site::new("");
    let (mut subscriber, mut admin) = (site.caller(), Caller::to(&site.shards[1].address()));
    subscriber.gets("SUBSCRIBE c", "[subscribe c 1]");
    admin.gets("CONFIG SET maxclients 1", "OK").gets("CLIENT KILL TYPE pubsub", "1");
    assert_eq!(subscriber.last_words(), "");
    eventually("it says why", || {
        site.caller().send("SUBSCRIBE c").try_reply().is_ok_and(|it| it.text.contains("maxclients"))
    });
    admin.gets("CONFIG SET maxclients 100", "OK");
    eventually("it hears again", || {
        site.caller().send("SUBSCRIBE c").try_reply().is_ok_and(|it| it.text == "[subscribe c 1]")
    });
}

#[test]
fn a_migration_announces_no_field_of_a_hash() {
    let mut site = Site::new("");
    let (mut subscriber, mut caller) = (site.caller(), site.caller());
    // Servers before Redis 8.8 have events only for whole keys.
    let has_subkeys = caller.ask("CONFIG SET notify-keyspace-events ASTIV") == "OK";
    if !has_subkeys {
        caller.gets("CONFIG SET notify-keyspace-events AE", "OK");
    }
    // A hash this large is copied field by field.
    caller.pipeline((0..20 * 100).map(|at| format!("HSET k:{}:h f{at} {}", at % 20, "v".repeat(4000))));
    subscriber.gets("PSUBSCRIBE __*", "[psubscribe __* 1]");
    site.grow();
    let id = site.ids_now_on("c", 20)[0];
    caller.gets(&format!("HSET k:{id}:h last 1"), "1");
    for _ in 0..if has_subkeys { 4 } else { 1 } {
        let event = subscriber.next();
        assert!(event.contains(if has_subkeys { "last" } else { "hset" }), "{event}");
    }
}

#[test]
fn a_burst_that_is_small_for_each_subscriber_does_not_overflow_their_shared_connection() {
    let site = Site::new("");
    let (mut subscribers, message) = (Vec::from_iter((0..100).map(|_| site.caller())), "m".repeat(900_000));
    subscribers.iter_mut().enumerate().for_each(|(at, subscriber)| _ = subscriber.ask(&format!("SUBSCRIBE c{at}")));
    assert_eq!(site.caller().pipeline((0..100).map(|at| format!("PUBLISH c{at} {message}"))), ["1"; 100]);
    subscribers.iter_mut().for_each(|subscriber| assert!(subscriber.reply().items[2].text == message));
}

#[test]
fn a_message_counts_in_memory_once_however_many_get_it() {
    let site = Site::new("--max-memory 16");
    let (mut subscribers, message) = (Vec::from_iter((0..100).map(|_| site.caller())), "m".repeat(2_000_000));
    subscribers.iter_mut().for_each(|subscriber| _ = subscriber.ask("SUBSCRIBE c"));
    let mut publisher = site.caller();
    publisher.gets(&format!("PUBLISH c {message}"), "100").gets(&format!("PUBLISH c {message}"), "100");
    subscribers
        .iter_mut()
        .for_each(|it| assert!([it.reply(), it.reply()].iter().all(|reply| reply.items[2].text == message)));
}

#[test]
fn a_subscriber_that_is_disconnected_first_gets_the_replies_to_its_writes() {
    let mut site = Site::new("");
    let (key, mut caller) = (site.key_on("b", "n"), site.caller());
    caller.ask("HELLO 3");
    caller.gets("SUBSCRIBE c", "[subscribe c 1]");
    site.shards[1].exec("CLIENT PAUSE 60000 WRITE");
    caller.send(&format!("INCR {key}"));
    site.wait_until_blocked(1);
    site.shards[0].kill();
    eventually("the proxy notices", || site.proxy.log().contains("disconnecting the subscribers"));
    caller.send(&format!("INCR {key}"));
    site.shards[1].exec("CLIENT UNPAUSE");
    assert_eq!((caller.last_words(), site.shards[1].get(&key).unwrap()), (":1\r\n".to_owned(), "1".to_owned()));
}
