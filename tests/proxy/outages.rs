//! What callers see of a shard that is away.

use crate::caller::{Caller, pack};
use crate::site::{Site, signal};
use crate::support::*;
use std::thread::sleep;
use std::time::{Duration, Instant};

/// Gives the proxy time to notice, so that nothing is in flight.
fn crash(site: &mut Site, shard: usize) {
    site.shards[shard].save();
    site.shards[shard].kill();
    sleep(Duration::from_millis(500));
}

fn give_up(site: &Site, command: &str) {
    let mut caller = site.caller();
    caller.send(command);
    sleep(Duration::from_secs(1));
}

#[test]
fn commands_of_every_kind_wait_out_a_restart() {
    let mut site = Site::with_defaults("", |_, _| ());
    let (key, other) = (site.key_on("a", "n"), site.key_on("b", "n"));
    let mut callers = Vec::from_iter((0..6).map(|_| site.caller()));
    callers[0].gets(&format!("SET {key} 0"), "OK");
    crash(&mut site, 0);
    callers[0].write(&pack(["INCR", &key]).repeat(1000));
    callers[1].send("MULTI").send(&format!("SET {key}:t 1")).send("EXEC");
    callers[2].send(&format!("MSET {key}:m 1 {other} 1"));
    callers[3].send(&format!("WATCH {key}:w"));
    callers[4].send("SUBSCRIBE c");
    sleep(Duration::from_millis(500));
    callers[5].send("PUBLISH c hello");
    site.caller().gets(&format!("INCR {other}:n"), "1").gets("PING", "PONG");
    sleep(Duration::from_secs(3));
    site.shards[0].restart().unwrap();
    (1..=1000).for_each(|count| assert_eq!(callers[0].next(), count.to_string()));
    let replies = [1, 1, 1, 2, 3, 4, 4, 5].map(|caller| callers[caller].next());
    assert_eq!(replies, ["OK", "QUEUED", "[OK]", "OK", "OK", "[subscribe c 1]", "[message c hello]", "1"]);
}

#[test]
fn a_command_whose_caller_gives_up_never_runs_and_one_that_wants_no_reply_does() {
    for is_crash in [true, false] {
        let mut site = Site::with_defaults("", |_, _| ());
        let (key, mut caller, process) = (site.key_on("a", "n"), site.caller(), site.shards[0].info("process_id"));
        caller.gets(&format!("SET {key} 0"), "OK");
        if is_crash {
            crash(&mut site, 0)
        } else {
            signal(&process, "STOP")
        }
        sleep(Duration::from_millis(1500));
        site.caller().send(&format!("INCRBY {key} 10"));
        give_up(&site, &format!("INCR {key}"));
        give_up(&site, &format!("APPEND {key} {}", "0".repeat(2_000_000)));
        sleep(Duration::from_millis(500));
        if is_crash {
            site.shards[0].restart().unwrap()
        } else {
            signal(&process, "CONT")
        }
        eventually("the shard is back", || caller.ask(&format!("GET {key}")) != "0");
        sleep(Duration::from_millis(500));
        caller.gets(&format!("GET {key}"), "10");
    }
}

#[test]
fn a_failover_fails_no_command_that_was_not_in_flight() {
    for (fault, noticed) in [("KILL", 300), ("STOP", 1500)] {
        let (site, others) = Site::with_sentinels();
        others[1..].iter().for_each(|sentinel| sentinel.exec("SENTINEL SET main down-after-milliseconds 5000"));
        let mut callers = Vec::from_iter((0..20).map(|at| (site.caller(), site.key_on("a", &at.to_string()))));
        callers.iter_mut().for_each(|(caller, key)| _ = caller.gets(&format!("INCR {key}"), "1"));
        others[0].wait_until_following(&site.shards[0]);
        signal(&site.shards[0].info("process_id"), fault);
        sleep(Duration::from_millis(noticed));
        give_up(&site, &format!("INCR {}", callers[0].1));
        for (caller, key) in &mut callers {
            caller.write(&pack(["INCR", key]).repeat(3));
            sleep(Duration::from_millis(200));
        }
        for (caller, _) in &mut callers {
            assert_eq!([caller.next(), caller.next(), caller.next()], ["2", "3", "4"], "{fault}");
        }
        assert_eq!(others[0].get(&callers[0].1).unwrap(), "4", "the caller that left has no effect");
    }
}

#[test]
fn a_crash_closes_a_connection_only_if_its_pipeline_may_be_sent_again() {
    let mut site = Site::with_defaults("", |_, _| ());
    let (of_a, of_b) = (site.key_on("a", "n"), site.key_on("b", "n"));
    let (mut alone, mut mixed) = (site.caller(), site.caller());
    for caller in [&mut alone, &mut mixed] {
        caller.gets(&format!("DEL {of_a} {of_b}"), "0");
    }
    site.shards[0].exec("CLIENT PAUSE 60000 WRITE");
    alone.send(&format!("INCR {of_a}"));
    mixed.write(&[pack(["INCR", &of_a]), pack(["INCR", &of_b])].concat());
    eventually("both are in flight", || {
        site.shards[1].get(&of_b).is_some() && site.shards[0].info("blocked_clients") == "2"
    });
    site.shards[0].kill();
    assert_eq!(alone.last_words(), "");
    assert!(mixed.next().starts_with("-OUTCOMEUNKNOWN"));
    assert_eq!(mixed.next(), "1");
}

#[test]
fn a_dead_shard_fails_only_its_own_commands() {
    let mut site = Site::impatient("");
    let (of_a, of_b, mut caller) = (site.key_on("a", "x"), site.key_on("b", "x"), site.caller());
    eventually("both are set", || caller.ask(&format!("MSET {of_a} 1 {of_b} 1")) == "OK");
    site.shards[0].kill();
    site.wait_until_down("a");
    caller.is_refused(&format!("MSET {of_a} 2 {of_b} 2"), "LOADING UNAVAILABLE").gets(&format!("GET {of_b}"), "1");
    caller.is_refused("DBSIZE", "LOADING UNAVAILABLE").gets("PING", "PONG");
    caller.gets("MULTI", "OK").is_refused(&format!("INCR {of_a}"), "LOADING").is_refused("EXEC", "EXECABORT");
    // After `LOADING` a library would send all three again.
    let replies = caller.pipeline([&of_b, &of_a, &of_b].map(|key| format!("INCR {key}")));
    assert!(replies[0] == "2" && replies[1].starts_with("-UNAVAILABLE") && replies[2] == "3", "{replies:?}");
}

#[test]
fn a_shard_that_hangs_stops_the_others_only_once() {
    let site = Site::with_defaults("", |_, _| ());
    let (of_a, of_b, mut caller) = (site.key_on("a", "n"), site.key_on("b", "n"), site.caller());
    caller.gets(&format!("DEL {of_a} {of_b}"), "0");
    signal(&site.shards[0].info("process_id"), "STOP");
    let (started, mut later) = (Instant::now(), site.caller());
    later.send(&format!("INCR {of_a}")).send(&format!("GET {of_b}:none"));
    assert!(site.caller().ask("HELLO 3").contains("proto 3") && started.elapsed().as_secs() < 10);
    for count in 1..=50 {
        let replies = caller.pipeline([&of_a, &of_b].map(|key| format!("INCR {key}")));
        assert!(replies[0].starts_with('-') && replies[1] == count.to_string(), "{replies:?}");
    }
    assert!(later.next().starts_with('-') && later.next() == "nil");
    assert!(site.proxy.log().contains("a shard is not answering"));
    assert!((10..45).contains(&started.elapsed().as_secs()));
}

#[test]
fn with_every_shard_dead_the_proxy_is_as_a_redis_that_is_down() {
    let mut site = Site::impatient("");
    let version = |caller: &mut Caller| caller.ask("INFO server").lines().nth(1).unwrap().to_owned();
    let before = version(&mut site.caller());
    site.shards[0].kill();
    site.wait_until_down("a");
    assert_eq!(version(&mut site.caller()), before);
    crash(&mut site, 1);
    for command in ["PING", "INFO", "GET k:1:x", "HELLO 3", "CLIENT SETNAME x", "SUBSCRIBE c"] {
        eventually("it hangs up", || site.caller().send(command).try_reply().is_err());
    }
    site.shards[1].restart().unwrap();
    eventually("it is back", || site.caller().send("PING").try_reply().is_ok_and(|reply| reply.text == "PONG"));
}
