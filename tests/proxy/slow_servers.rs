//! A server that is slow is not dead.

use crate::caller::{pack, words};
use crate::oracle::{as_on_one_redis, spin};
use crate::site::{Site, signal};
use crate::support::relay::Relay;
use crate::support::*;
use std::thread::sleep;
use std::time::Duration;

/// It takes about two milliseconds.
const SLOW_INCR: &str = "for·_=1,4e5·do·end·return·redis.call('INCR',KEYS[1])";

#[test]
fn a_long_pipeline_of_slow_scripts_runs_in_order_and_lets_others_in() {
    let (is_in_order, let_others_in) = as_on_one_redis(|stage| {
        let (count, mut others) = (stage.key("n"), [stage.caller(), stage.caller()]);
        let script = pack(words(&format!("EVAL {SLOW_INCR} 1 {count}")));
        let mut caller = stage.caller();
        caller.pipeline((0..5000).map(|_| format!("SET {count} 0")));
        std::thread::scope(|scope| {
            let pipeline = scope.spawn(|| {
                caller.write(&script.repeat(2500)).next() == "1" && (2..=2500).all(|at| caller.next() == at.to_string())
            });
            let mut read = |at: usize| others[at % 2].ask(&format!("GET {count}")).parse::<u32>().unwrap();
            let (mut seen, mut longest_wait) = (0, 0);
            for at in 0.. {
                let now = read(at);
                (longest_wait, seen) = (longest_wait.max(now - seen), now);
                if seen == 2500 {
                    break;
                }
            }
            (pipeline.join().unwrap(), longest_wait < 1000)
        })
    });
    assert!(is_in_order && let_others_in);
}

#[test]
fn a_stall_of_eleven_seconds_fails_nothing() {
    as_on_one_redis(|stage| {
        let [mut early, mut late, mut watcher, mut subscriber] = std::array::from_fn(|_| stage.caller());
        let (count, list, process) = (stage.key("n"), stage.key("l"), stage.server.info("process_id"));
        subscriber.gets("SUBSCRIBE c", "[subscribe c 1]");
        watcher
            .gets(&format!("WATCH {}", stage.key("w")), "OK")
            .gets("MULTI", "OK")
            .gets(&format!("RPUSH {list} x"), "QUEUED");
        signal(&process, "STOP");
        early.send(&format!("INCR {count}"));
        watcher.send("EXEC");
        sleep(Duration::from_secs(3));
        let mut popper = stage.caller();
        popper.send(&format!("BLPOP {list} 30"));
        late.send("PING").send("PUBLISH c hello");
        sleep(Duration::from_secs(8));
        signal(&process, "CONT");
        [early.next(), watcher.next(), popper.next(), late.next(), late.next(), subscriber.next()]
    });
}

#[test]
fn a_reply_that_holds_up_no_other_shard_is_waited_for_however_long() {
    as_on_one_redis(|stage| {
        let (list, mut caller, process) = (stage.key("l"), stage.caller(), stage.server.info("process_id"));
        caller.gets(&format!("RPUSH {list} one two"), "2");
        signal(&process, "STOP");
        caller.send(&format!("LPOP {list}"));
        sleep(Duration::from_secs(20));
        signal(&process, "CONT");
        caller.next()
    });
}

#[test]
fn jobs_and_messages_from_a_slow_script_all_arrive() {
    let heard = as_on_one_redis(|stage| {
        let (list, mut subscriber) = (stage.key("jobs"), stage.caller());
        subscriber.gets("SUBSCRIBE c", "[subscribe c 1]");
        let mut waiters = Vec::new();
        for count in 1..=5 {
            waiters.push(stage.caller());
            waiters[count - 1].send(&format!("BLPOP {list} 3"));
            eventually("it has blocked", || stage.server.info("blocked_clients") == count.to_string());
        }
        let push = "redis.call('RPUSH',KEYS[1],1,2,3,4,5)·redis.call('PUBLISH','c','pushed')";
        stage.caller().gets(&format!("EVAL {push}·{} 1 {list}", spin(4500)), "nil");
        Vec::from_iter(waiters.iter_mut().chain([&mut subscriber]).map(|caller| caller.next()))
    });
    assert!(heard[4].ends_with("5]"), "{heard:?}");
}

#[test]
fn a_script_outlasts_the_timeout_while_its_server_says_that_it_is_busy() {
    let site = Site::edited("", |file, shards| {
        file["defaults"]["timeout_ms"] = 4000.into();
        shards[0].exec("CONFIG SET lua-time-limit 100");
    });
    let (key, mut caller, mut subscriber) = (site.key_on("a", "x"), site.caller(), site.caller());
    subscriber.gets("SUBSCRIBE c", "[subscribe c 1]");
    caller.gets(&format!("EVAL {}·return·7 1 {key}", spin(6000)), "7").gets("PUBLISH c after", "1");
    assert_eq!(subscriber.next(), "[message c after]");
    assert!(!site.proxy.log().contains("lost the connection"), "{}", site.proxy.log());
}

#[test]
fn a_write_that_is_stuck_on_a_lost_connection_never_runs_after_a_later_one() {
    for bytes in [10, 2_000_000] {
        let mut relays = Vec::new();
        let site = Site::edited("", |file, shards| {
            relays.push(Relay::to(&shards[0]));
            (file["shards"][0]["primary"], file["shards"][0]["timeout_ms"]) = (relays[0].address().into(), 1000.into());
        });
        let (key, mut caller) = (site.key_on("a", "x"), site.caller());
        eventually("it is set", || caller.ask(&format!("SET {key} first")) == "OK");
        relays[0].set(|faults| faults.holds = Some("stuck".to_owned()));
        caller.is_refused(&format!("SET {key} stuck{}", "x".repeat(bytes)), "OUTCOMEUNKNOWN");
        eventually("a new connection serves", || caller.ask(&format!("SET {key} last")) == "OK");
        relays[0].set(|faults| faults.holds = None);
        sleep(Duration::from_millis(500));
        assert_eq!(site.shards[0].get(&key).unwrap().len(), "last".len());
    }
}

#[test]
fn a_pipeline_keeps_its_order_when_new_settings_replace_the_connection() {
    let site = Site::new("");
    let (count, mut caller, mut subscriber) = (site.key_on("a", "n"), site.caller(), site.caller());
    subscriber.gets("SUBSCRIBE c", "[subscribe c 1]");
    caller.write(&pack(words(&format!("EVAL {SLOW_INCR} 1 {count}"))).repeat(1000));
    for at in 1..=1000 {
        if at % 200 == 1 {
            let mut file = site.file.clone();
            file["defaults"]["timeout_ms"] = (TIMEOUT_MS + at).into();
            site.cli.save("topology.json", &file);
        }
        assert_eq!(caller.next(), at.to_string());
    }
    caller.gets("PUBLISH c still", "1");
    assert_eq!(subscriber.next(), "[message c still]");
}
