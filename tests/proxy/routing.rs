//! Which shard a command reaches.

use crate::caller::{Caller, pack};
use crate::site::{Site, sorted};
use crate::support::*;
use serde_json::json;

#[test]
fn a_key_goes_to_the_shard_of_its_id_even_when_the_jdk_has_serialized_it() {
    let site = Site::new("");
    for (index, shard) in site.shards.iter().enumerate() {
        let key = site.key_on(&name(index), "x");
        let serialized = [b"\xac\xed\x00\x05t\x00", &[key.len() as u8][..], key.as_bytes()].concat();
        let mut caller = site.caller();
        caller.gets(&format!("SET {key} plain"), "OK");
        assert_eq!(caller.write(&pack([b"SET", &serialized[..], b"java"])).next(), "OK");
        assert_eq!(shard.try_run::<Vec<String>>(("MGET", &key, &serialized)).unwrap(), ["plain", "java"]);
    }
}

#[test]
fn a_key_that_no_rule_places_gets_a_rule_that_would() {
    let site = Site::edited("", |file, _| file["pinned"] = json!(["stats:*"]));
    site.caller()
        .is_refused("SET cart:42 x", "\"cart:<id>\"")
        .is_refused("MSET k:1:a x cart:42 x", "no rule places")
        .is_refused("INCR stats:visits", "SHARDWISE ID")
        .gets("DBSIZE", "0");
}

#[test]
fn a_pair_port_keeps_what_the_java_router_sent_there_through_growth() {
    let mut site = Site::edited("--pairs", |file, _| {
        (file["pinned"], file["defaults"]["database"]) = (json!(["stats:*"]), json!(3));
    });
    let (of_a, server) = (site.key_on("a", "x"), format!("{}/3", site.shards[1].url()));
    assert!(site.proxy.ports.iter().any(|port| port["pair"] == 1 && port["replaces"] == site.shards[1].address()));
    let mut master = Caller::to(&site.proxy.master_address(1));
    master.gets("SELECT 3", "OK").gets(&format!("MSET stats:n 1 loose 2 {of_a} 3"), "OK");
    assert_eq!(server.keys(), [&of_a, "loose", "stats:n"]);
    master.gets("DBSIZE", "3").gets(&format!("DEL loose {of_a}"), "2");

    let own = Vec::from_iter(ids_on(&site.file, "b").take(60).map(|id| format!("k:{id}:x")));
    master.pipeline(own.iter().map(|key| format!("SET {key} {key}")));
    master.gets(&format!("MSETNX {}2 a {}2 b", own[0], own[1]), "1").gets(&format!("DEL {}2 {}2", own[0], own[1]), "2");
    let mut other = Caller::to(&site.proxy.master_address(0));
    other.pipeline(ids_on(&site.file, "a").take(60).map(|id| format!("SET k:{id}:x 0")));
    other.gets("SET stats:n 7", "OK");

    site.grow();
    assert!(server.keys().len() < own.len());
    let mut slave = Caller::to(&site.proxy.slave_address(1));
    for caller in [&mut master, &mut slave] {
        assert_eq!(caller.pipeline(own.iter().map(|key| format!("GET {key}"))), own);
        caller.gets("GET stats:n", "1").gets("DBSIZE", "61");
        assert_eq!(sorted(caller.send("KEYS k:*").reply().texts()), sorted(own.clone()));
    }
    other.gets("GET stats:n", "7").gets("DBSIZE", "61");
    slave.is_refused("SET stats:n 2", "READONLY");
}

#[test]
fn a_connection_with_an_id_sends_any_key_to_its_shard() {
    let site = Site::new("");
    let mut caller = site.caller();
    caller.gets(&format!("SHARDWISE ID {}", id_on(&site.file, "b")), "OK");
    caller.gets("MSET one 1 two 2", "OK").gets("RENAME one three", "OK").gets("EVAL return·7 0", "7");
    assert_eq!(site.shards[1].keys(), ["three", "two"]);
    caller.gets("SHARDWISE ID", "OK").is_refused("GET two", "no rule").is_refused("SHARDWISE", "SHARDWISE ID <id>");
    caller.gets("SHARDWISE ID 1", "OK").gets("RESET", "RESET").is_refused("GET two", "no rule");
}

#[test]
fn six_commands_are_split_however_large_they_are() {
    let site = Site::new("");
    let mut caller = site.caller();
    for (count, padding) in [(7, 0), (300, 5000)] {
        let keys = Vec::from_iter((0..count).map(|id| format!("k:{id}:{}", "x".repeat(padding))));
        let pairs = Vec::from_iter(keys.iter().enumerate().map(|(id, key)| format!("{key} {id}")));
        let (all, total) = (keys.join(" "), count.to_string());
        let values = Vec::from_iter((0..count).map(|id| id.to_string())).join(" ");
        for remove in ["DEL", "UNLINK"] {
            caller.gets(&format!("MSET {}", pairs.join(" ")), "OK");
            assert!(site.shards.iter().all(|shard| !shard.keys().is_empty()));
            caller.gets(&format!("MGET k:1:none {all} {}", keys[0]), &format!("[nil {values} 0]"));
            caller.gets(&format!("EXISTS {all} {}", keys[0]), &(count + 1).to_string());
            caller.gets(&format!("TOUCH {all}"), &total).gets(&format!("{remove} {all} {}", keys[0]), &total);
        }
    }
}

#[test]
fn other_commands_need_one_id_even_if_several_share_a_shard() {
    let site = Site::new("");
    let keys = Vec::from_iter(ids_on(&site.file, "a").take(2).map(|id| format!("k:{id}:x")));
    let (both, cause, mut caller) = (keys.join(" "), "more than one id", site.caller());
    for line in ["RENAME @", "SUNION @", "BLPOP @ 0", "WATCH @", "EVAL return·1 2 @"] {
        caller.is_refused(&line.replace('@', &both), cause);
    }
    caller.gets("MULTI", "OK").gets(&format!("INCR {}", keys[0]), "QUEUED");
    caller.is_refused(&format!("INCR {}", keys[1]), cause).is_refused("EXEC", "EXECABORT").gets("DBSIZE", "0");
    caller.is_refused("EVAL return·1 0", "declare a key").is_refused("SORT k:1:l BY k:*:w", "other shards");
}

#[test]
fn the_read_port_reads_from_replicas_and_from_the_primary_when_they_fail() {
    let mut replicas = Vec::new();
    let site = Site::edited("--read-listen 127.0.0.1:0", |file, shards| {
        replicas.push(replica_of(&shards[0]));
        file["shards"][0]["replicas"] = json!([replicas[0].address()]);
    });
    let (of_a, of_b) = (site.key_on("a", "x"), site.key_on("b", "x"));
    site.caller().gets(&format!("MSET {of_a} 1 {of_b} 2"), "OK");
    replicas[0].wait_until_following(&site.shards[0]);
    let (mut reader, read) = (Caller::to(&site.proxy.read_address()), format!("MGET {of_a} {of_b}"));
    eventually("the replica is read", || reader.ask(&read) == "[1 2]" && replicas[0].calls("mget") > 0);
    reader.is_refused(&format!("DEL {of_a} {of_b}"), "READONLY");
    reader.gets("MULTI", "OK").is_refused(&format!("INCR {of_a}"), "READONLY").is_refused("EXEC", "EXECABORT");
    replicas[0].kill();
    reader.gets(&read, "[1 2]");
}
