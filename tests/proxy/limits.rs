//! Each limit, tried just past it, with a cap on the most memory that the process ever has.

use crate::caller::{Caller, pack};
use crate::site::Site;
use crate::support::proxy::Proxy;
use crate::support::*;

const MIB: usize = 1 << 20;
const SMALL: &str = "--max-caller-memory 8 --max-memory 32";

#[track_caller]
fn assert_peak_below(site: &Site, megabytes: usize) {
    let status = std::fs::read_to_string(format!("/proc/{}/status", site.proxy.id())).unwrap();
    let peak = status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap();
    let peak = peak.parse::<usize>().unwrap() * 1024 / 1_000_000;
    println!("{}: the proxy took {peak} MB", std::thread::current().name().unwrap());
    assert!(peak < megabytes);
}

#[track_caller]
fn assert_ends(mut caller: Caller, bytes: &[u8], cause: &str) {
    _ = caller.try_write(bytes);
    let said = caller.last_words();
    assert!(said.contains(cause), "{said}");
}

fn set(key: &str, bytes: usize) -> Vec<u8> {
    pack([b"SET", key.as_bytes(), &vec![b'v'; bytes]])
}

#[test]
fn ten_thousand_idle_callers_take_under_100_mb() {
    assert!(rlimit::increase_nofile_limit(u64::MAX).unwrap() > 12_000);
    let site = Site::new("");
    let mut callers = Vec::new();
    for _ in 0..100 {
        let mut batch = Vec::from_iter((0..100).map(|_| site.caller()));
        batch.iter_mut().for_each(|caller| _ = caller.send("MGET k:1:x k:2:x"));
        batch.iter_mut().for_each(|caller| assert_eq!(caller.next(), "[nil nil]"));
        callers.extend(batch);
    }
    assert!(callers[0].ask("INFO clients").contains("connected_clients:10000"));
    assert_peak_below(&site, 100);
}

#[test]
fn a_caller_too_many_is_told_so_and_gets_in_when_another_leaves() {
    let site = Site::new("--max-callers 3");
    let mut callers = Vec::from_iter((0..3).map(|_| site.caller()));
    callers.iter_mut().for_each(|caller| _ = caller.gets("PING", "PONG"));
    assert_ends(site.caller(), b"", "max number of clients");
    callers.pop();
    eventually("there is a seat", || site.caller().send("PING").try_reply().is_ok_and(|reply| reply.text == "PONG"));
}

#[test]
fn a_request_is_refused_by_its_header() {
    let site = Site::new("");
    assert_ends(site.caller(), format!("*2\r\n$4\r\nECHO\r\n${}\r\n", 256 * MIB).as_bytes(), "larger than the limit");
    assert_ends(site.caller(), format!("*{}\r\n", 4 * MIB + 1).as_bytes(), "more arguments than the limit");
    assert_ends(site.caller(), &vec![b'x'; 64 * 1024], "too big inline");
    // A header within the limits is only a promise, and takes no memory.
    let mut promises = Vec::from_iter((0..50).map(|_| site.caller()));
    let promise = format!("*{}\r\n${}\r\nx", 4 * MIB, 255 * MIB);
    promises.iter_mut().for_each(|caller| _ = caller.write(promise.as_bytes()));
    assert_eq!(site.caller().write(format!("ECHO {}\r\n", "x".repeat(65_000)).as_bytes()).next().len(), 65_000);
    assert_peak_below(&site, 60);
}

#[test]
fn a_request_a_transaction_and_a_reply_must_fit_the_caller_s_memory() {
    let site = Site::new(SMALL);
    let (key, mut caller) = (site.key_on("a", "x"), site.caller());
    assert_eq!(caller.write(&set(&key, 8 * MIB - 1000)).next(), "OK");
    assert_eq!(caller.ask(&format!("GET {key}")).len(), 8 * MIB - 1000);
    assert_ends(site.caller(), &set(&key, 8 * MIB)[..100], "larger than the limit");

    site.shards[0].exec(&format!("SETRANGE {key} {} v", 8 * MIB));
    caller.is_refused(&format!("GET {key}"), "limit");
    site.shards[0].exec(&format!("SETRANGE {key} {} v", 150 * MIB));
    caller.is_refused(&format!("GET {key}"), "limit").gets(&format!("DEL {key}"), "1").gets("MULTI", "OK");
    let queue = |_| caller.try_write(&set(&key, 100_000)).and_then(|()| caller.try_reply()).ok();
    let refusal = (0..90).map_while(queue).find(|reply| reply.text != "QUEUED").unwrap();
    assert!(refusal.text.contains("limit on memory"), "{}", refusal.text);
    site.caller().gets("DBSIZE", "0");
    assert_peak_below(&site, 120);
}

#[test]
fn callers_that_never_read_are_bounded_in_all_and_slow_nobody() {
    let site = Site::new(SMALL);
    let mut bystander = site.caller();
    assert_eq!(bystander.write(&set("k:1:big", 500_000)).next(), "OK");
    let mut readers = Vec::from_iter((0..12).map(|_| site.caller()));
    // The proxy judges how many replies a caller may have on their way by the size of those that it has had.
    readers.iter_mut().for_each(|reader| _ = reader.ask("GET k:1:big"));
    readers.iter_mut().for_each(|reader| _ = reader.write(&pack(["GET", "k:1:big"]).repeat(1000)));
    for count in 1..=20 {
        bystander.gets("INCR k:1:n", &count.to_string());
    }
    let mut flood = site.caller();
    flood.ask("GET k:1:big");
    let requests = pack(["GET", "k:1:big"]).repeat(40_000);
    eventually("the flood is cut off", || flood.try_write(&requests).is_err());
    bystander.gets("INCR k:1:n", "21");
    assert_peak_below(&site, 150);
}

/// Each caller writes its requests while the shard takes none, and then has all of them answered.
fn assert_flood_waits(site: &Site, callers: usize, requests: usize, bytes: usize) {
    let request = set(&site.key_on("a", "x"), bytes);
    site.shards[0].exec("CLIENT PAUSE 3000 WRITE");
    std::thread::scope(|scope| {
        for mut caller in (0..callers).map(|_| site.caller()) {
            let request = &request;
            scope.spawn(move || {
                (0..requests).for_each(|_| _ = caller.write(request));
                (0..requests).for_each(|_| assert_eq!(caller.next(), "OK"));
            });
        }
        std::thread::sleep(std::time::Duration::from_secs(1));
        site.caller().gets(&format!("INCR {}", site.key_on("b", "n")), "1");
    });
}

#[test]
fn a_pipeline_for_a_paused_shard_is_left_unread() {
    let site = Site::new("");
    assert_flood_waits(&site, 1, 500, 900_000);
    assert_peak_below(&site, 80);
}

#[test]
fn a_full_proxy_stops_reading_and_refuses_nobody() {
    let site = Site::new(SMALL);
    assert_flood_waits(&site, 300, 1, 900_000);
    assert_peak_below(&site, 200);
}

#[test]
fn large_requests_that_wait_for_a_server_count_in_the_limit_for_all() {
    let site = Site::new(SMALL);
    assert_flood_waits(&site, 40, 1, 6 * MIB);
    assert_peak_below(&site, 200);
}

#[test]
fn the_names_of_channels_count_in_a_caller_s_memory() {
    let site = Site::new(SMALL);
    let (mut caller, name) = (site.caller(), "c".repeat(100_000));
    let refusal = (0..100).map(|at| caller.ask(&format!("SUBSCRIBE {at}{name}"))).find(|reply| reply.starts_with('-'));
    assert!(refusal.unwrap().contains("limit on memory"));
}

#[test]
fn keys_past_the_limit_names_scan() {
    let site = Site::new(SMALL);
    let script = format!("for i=1,60000 do redis.call('SET','k:'..i..':{}','') end", "x".repeat(100));
    site.shards[0].try_run::<()>(("EVAL", script, 0)).unwrap();
    assert_eq!(site.caller().is_refused("KEYS *", "use SCAN").send("KEYS k:7:*").reply().items.len(), 1);
    assert_peak_below(&site, 80);
}

#[test]
fn a_subscriber_that_falls_far_behind_is_disconnected() {
    let site = Site::new("");
    let (mut subscriber, mut publisher) = (site.caller(), site.caller());
    subscriber.gets("SUBSCRIBE c", "[subscribe c 1]");
    let message = pack(["PUBLISH", "c", &"m".repeat(500_000)]);
    assert!((0..200).position(|_| publisher.write(&message).next() == "0").unwrap() > 64);
    subscriber.last_words();
    assert!(site.proxy.log().contains("too far behind"));
    assert_peak_below(&site, 120);
}

#[test]
fn before_auth_the_limits_are_far_smaller() {
    let mut site = Site::new("");
    site.cli.env.push(("SHARDWISE_PROXY_PASSWORD", "secret".into()));
    site.proxy = Proxy::start(&site.cli, "--threads 2");
    let (silent, mut deaf) = (site.caller(), site.caller());
    assert_ends(site.caller(), b"*11\r\n", "more arguments than the limit");
    assert_ends(site.caller(), b"*2\r\n$4\r\nAUTH\r\n$16384\r\n", "larger than the limit");
    assert_ends(site.caller(), &[b'x'; 16 * 1024], "too big inline");
    let mut caller = site.caller();
    caller.write(&[pack(["AUTH", "secret"]), set("k:1:x", 100_000)].concat());
    assert_eq!([caller.next(), caller.next()], ["OK", "OK"]);

    let pings = pack(["PING"]).repeat(10_000);
    let end = std::iter::repeat_with(|| deaf.try_write(&pings)).find_map(Result::err).unwrap();
    assert_ne!(end.kind(), std::io::ErrorKind::WouldBlock);
    assert_ends(silent, b"", "did not come in time");
    assert_peak_below(&site, 60);
}
