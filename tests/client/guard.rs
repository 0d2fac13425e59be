//! The placement guard: which edits of a topology are served, and which are refused.

use crate::support::relay::Relay;
use crate::support::*;
use serde_json::{Value, json};
use shardwise::native::redis::{self, Cmd};
use shardwise::native::{Error, RECORD_KEY, Record};

/// Writes a key for each of 40 ids.
pub async fn fill(file: &Value) {
    let results = client(file).write_batch((0..40).map(|id| (id.to_string(), Cmd::set(format!("k:{id}:v"), id)))).await;
    results.into_iter().for_each(|result| _ = result.unwrap());
}

async fn read_all(file: &Value) -> Vec<Result<redis::Value, Error>> {
    let results = client(file).write_batch((0..40).map(|id| (id.to_string(), Cmd::get(format!("k:{id}:v"))))).await;
    results.into_iter().map(|result| Ok(result?)).collect()
}

pub async fn assert_serves(file: &Value) {
    for (id, result) in read_all(file).await.into_iter().enumerate() {
        assert_eq!(result.unwrap(), redis::Value::BulkString(id.to_string().into_bytes()));
    }
}

pub async fn assert_refuses(file: &Value, words: &str) {
    read_all(file).await.into_iter().for_each(|result| assert_fails(result, "PLACEMENT", words));
}

#[tokio::test]
async fn a_file_with_a_shard_added_removed_reordered_or_swapped_gives_right_answers() {
    let [a, b, c] = servers();
    let file = file_of([&a, &b]);
    fill(&file).await;
    let mut reordered = file.clone();
    reordered["shards"].as_array_mut().unwrap().reverse();
    for edited in [file_of([&a, &b, &c]), file_of([&a]), reordered] {
        assert_serves(&edited).await;
        Cli::new(&edited).run("doctor").fails().says("the file is ahead of the servers");
    }
    assert_serves(&file_of([&b, &a])).await;
    Cli::new(&file_of([&b, &a])).run("doctor").fails().says("holds the data of shard b; correct the addresses");
    assert_eq!(c.run::<u32>("DBSIZE"), 0);
}

#[tokio::test]
async fn twelve_shards_sorted_as_text_are_served_and_plan_shows_the_move() {
    let a = server();
    let shards: Vec<_> =
        (0..12).map(|n| json!({ "name": format!("s{n}"), "primary": a.address(), "database": n })).collect();
    let file = json!({ "defaults": { "timeout_ms": TIMEOUT_MS }, "shards": shards });
    fill(&file).await;
    let mut sorted = file.clone();
    sorted["shards"].as_array_mut().unwrap().sort_by_key(|shard| shard["name"].to_string());
    assert_serves(&sorted).await;
    let cli = Cli::new(&file);
    cli.save("sorted.json", &sorted);
    let moved = cli.run("plan --to sorted.json --json").succeeds().json()["moved_fraction"].as_f64().unwrap();
    assert!((moved - 10.0 / 12.0).abs() < 1e-6, "{moved}");
}

#[tokio::test]
async fn new_addresses_timeouts_and_an_equivalent_placement_pass() {
    let [a, b] = servers();
    fill(&file_of([&a, &b])).await;
    let relay = Relay::to(&b);
    let mut file = file_at([a.address(), relay.address()]);
    file["placement"] = json!({ "kind": "slots", "base": 2 });
    file["shards"][0]["slots"] = json!("0-8191");
    file["shards"][1]["slots"] = json!("8192-16383");
    file["shards"][1]["timeout_ms"] = json!(0);
    file["shards"].as_array_mut().unwrap().reverse();
    assert_serves(&file).await;
    b.exec(&format!("DEL {RECORD_KEY}"));
    assert_serves(&file).await;
    assert_eq!(b.record()["shard"], "b", "its peer vouches for it at the new address");
}

#[tokio::test]
async fn a_flushed_shard_is_marked_again_and_a_new_machine_needs_adopt() {
    let [a, b, stranger] = servers();
    let file = file_of([&a, &b]);
    fill(&file).await;
    b.exec("FLUSHALL");
    fill(&file).await;
    assert_eq!(b.record()["shard"], "b");

    let moved = file_of([&a, &stranger]);
    assert_serves(&moved).await;
    Cli::new(&moved).run("adopt --yes").fails().says("is up and holds 20 keys");
    Cli::new(&moved).run("adopt --yes --force").succeeds();
    fill(&file).await;
    assert_eq!(stranger.keys().len(), 20);
}

#[tokio::test]
async fn a_machine_that_is_lost_is_replaced_with_one_adopt() {
    let [a, mut b, replacement] = servers();
    fill(&file_of([&a, &b])).await;
    b.kill();
    let file = file_of([&a, &replacement]);
    Cli::new(&file).run("adopt --yes").succeeds().says("did not answer");
    fill(&file).await;
}

#[tokio::test]
async fn a_running_client_restores_the_record_of_its_only_shard() {
    let a = server();
    let client = client(&file_of([&a]));
    send::<()>(client.write("1"), "FLUSHDB").await.unwrap();
    assert_eq!(a.record()["shard"], "a");
    send::<()>(client.write("1"), "SET x 1").await.unwrap();
    a.exec(&format!("DEL {RECORD_KEY}"));
    until("the record is back", async || a.record()["shard"] == "a").await;
}

#[tokio::test]
async fn a_first_use_waits_for_every_shard_since_a_silent_one_may_hold_the_data() {
    let [mut a, b] = servers();
    let file = file_of([&a, &b]);
    a.kill();
    assert_fails(send::<()>(client(&file).write(&id_on(&file, "b")), "SET x 1").await, "UNAVAILABLE", "first use");
    assert_eq!(b.run::<u32>("DBSIZE"), 0);
}

#[tokio::test]
async fn a_forgotten_database_is_not_taken_for_a_first_use() {
    let [a, b] = servers();
    let mut file = file_of([&a, &b]);
    file["defaults"]["database"] = json!(3);
    fill(&file).await;
    assert_refuses(&file_of([&a, &b]), "in database 3").await;
    Cli::new(&file_of([&a, &b])).run("adopt --yes").succeeds();
    fill(&file_of([&a, &b])).await;
}

#[tokio::test]
async fn many_clients_can_make_the_first_use_at_once() {
    let shards = servers::<3>();
    let file = file_of(&shards);
    futures_util::future::join_all((0..8).map(|_| fill(&file))).await;
    assert_serves(&file).await;
}

#[tokio::test]
async fn read_only_credentials_are_guarded_too() {
    let [a, b, c] = [(); 3].map(|()| server_with(&["user reader on >secret ~* -@all +@read"]));
    let as_reader = |mut file: Value| {
        (file["defaults"]["username"], file["defaults"]["password"]) = (json!("reader"), json!("secret"));
        file
    };
    let file = file_of([&a, &b]);
    assert_eq!(send::<Option<u32>>(client(&as_reader(file.clone())).read("1"), "GET x").await.unwrap(), None);
    assert_eq!(a.record(), Value::Null);
    fill(&file).await;
    b.exec(&format!("DEL {RECORD_KEY}"));
    assert_serves(&as_reader(file)).await;
    assert_serves(&as_reader(file_of([&a, &b, &c]))).await;
}

#[tokio::test]
async fn the_guard_costs_nothing_per_command() {
    let a = server();
    let client = client(&file_of([&a]));
    send::<()>(client.write("1"), "PING").await.unwrap();
    let before: u64 = a.info("total_commands_processed").parse().unwrap();
    for _ in 0..2000 {
        send::<u32>(client.write("1"), "INCR n").await.unwrap();
    }
    let others = a.info("total_commands_processed").parse::<u64>().unwrap() - before - 2000;
    assert!(others < 100, "{others}");
}

#[tokio::test]
async fn a_record_of_version_1_keeps_opening_and_an_unknown_one_is_refused() {
    let [a, b] = servers();
    let stored = |shard: &str| {
        format!(
            r#"{{"version":1,"revision":"00000000000000a1","shard":"{shard}","placement":{{"kind":"slots","base":2,"shards":["a","b"],"slots":["0-8191","8192-16383"]}},"servers":{{"a":{{"address":"127.0.0.1:7001","database":0}}}},"arrived_by":"0123456789abcdef"}}"#
        )
    };
    a.exec(&format!("SET {RECORD_KEY} {}", stored("a")));
    b.exec(&format!("SET {RECORD_KEY} {}", stored("b")));
    let file = file_of([&a, &b]);
    fill(&file).await;
    for (text, words) in [(r#"{"version":3}"#, "upgrade shardwise"), ("junk", "not a placement record")] {
        [&a, &b].iter().for_each(|server| server.exec(&format!("SET {RECORD_KEY} {text}")));
        assert_refuses(&file, words).await;
    }

    let mut rng = fastrand::Rng::with_seed(9);
    let alphabet = b"0123456789-,\"[]{}:ab";
    for _ in 0..3000 {
        let mut bytes = stored("a").into_bytes();
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..bytes.len());
            bytes.splice(at..at + rng.usize(..2), (0..rng.usize(..3)).map(|_| alphabet[rng.usize(..alphabet.len())]));
        }
        if let Ok(record) = Record::parse(&bytes) {
            assert!(record.placement().index(rng.u32(..1 << 31)) < record.placement().names().len());
        }
    }
}
