//! Order and deadlines, where other proxies have gone wrong.

use crate::caller::pack;
use crate::site::Site;
use crate::support::relay::Relay;
use crate::support::*;
use serde_json::json;

#[test]
fn a_pipeline_runs_in_order_across_a_cut_over() {
    let mut site = Site::new("");
    let (mut caller, mut done) = (site.caller(), 0);
    site.fill(300);
    site.list_new_shard(&[]);
    site.migrate("", || {
        let replies = caller.pipeline((0..1000).map(|at| format!("INCR k:{}:n", at % 20)));
        assert_eq!(replies, Vec::from_iter((0..1000).map(|at| (done + 1 + at / 20).to_string())));
        done += 50;
    });
}

#[test]
fn any_split_of_the_bytes_gives_the_same_replies() {
    let site = Site::new("");
    let bytes = [pack(["SET", "k:1:x", ""]), b"ECHO ''\r\n".to_vec(), pack(["MGET", "k:1:x", "k:2:x"])].concat();
    let mut caller = site.caller();
    for cut in 1..bytes.len() {
        caller.write(&bytes[..cut]);
        std::thread::sleep(std::time::Duration::from_millis(2));
        caller.write(&bytes[cut..]);
        assert_eq!([caller.next(), caller.next(), caller.next()], ["OK", "", "[ nil]"]);
    }
}

#[test]
fn a_caller_may_write_200_000_commands_before_it_reads() {
    let site = Site::new("");
    let (mut caller, value) = (site.caller(), "v".repeat(100));
    let keys = ["a", "b"].map(|shard| site.key_on(shard, &"x".repeat(50)));
    caller.gets(&format!("MSET {} {value} {} {value}", keys[0], keys[1]), "OK");
    caller.write(&keys.map(|key| pack(["GET", &key])).concat().repeat(100_000));
    assert!((0..200_000).all(|_| caller.next() == value));
}

#[test]
fn a_reply_after_its_deadline_is_given_to_no_other_command() {
    let mut relays = Vec::new();
    let site = Site::edited("", |file, shards| {
        relays.push(Relay::to(&shards[0]));
        (file["shards"][0]["primary"], file["shards"][0]["timeout_ms"]) = (json!(relays[0].address()), json!(1000));
    });
    let (late, next, mut caller) = (site.key_on("a", "late"), site.key_on("a", "next"), site.caller());
    eventually("both are set", || caller.ask(&format!("MSET {late} late {next} next")) == "OK");
    relays[0].set(|faults| faults.holds = Some(late.clone()));
    caller.is_refused(&format!("GET {late}"), "OUTCOMEUNKNOWN").gets(&format!("GET {}", site.key_on("b", "x")), "nil");
    relays[0].set(|faults| faults.holds = None);
    eventually("the shard answers again", || {
        let reply = caller.ask(&format!("GET {next}"));
        assert!(reply == "next" || reply.starts_with('-'), "{reply}");
        reply == "next"
    });
}
