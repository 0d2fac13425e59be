//! Seeing one id, and finding the load.

use crate::site::*;
use crate::support::*;
use serde_json::{Value, json};
use shardwise::keys::jdk;
use std::io::{BufRead, BufReader};
use std::process::Child;

struct Running(Child);

impl Running {
    fn lines(&mut self) -> impl Iterator<Item = Value> + use<> {
        BufReader::new(self.0.stdout.take().unwrap()).lines().map(|line| serde_json::from_str(&line.unwrap()).unwrap())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
fn one_ids_keys_are_shown_and_erased_wherever_they_lie() {
    let [a, mut b] = servers();
    let file = file_of([&a, &b]);
    let (cli, callers, id) = (Cli::new(&file), Callers::start(&file), id_on(&file, "a"));
    fill(&file, "kept");
    a.try_run::<()>(("HSET", jdk::encode(&format!("k:{id}:java")), "field", 1)).unwrap();
    a.exec(&format!("EXPIRE {} 5000", key(&id)));
    b.exec(&format!("RPUSH k:{id}:stray 1"));
    let keys = cli.run(&format!("keys {id} --json")).succeeds().json_lines();
    let facts = keys.iter().map(|key| json!([key["key"], key["type"], key["misplaced"], key["ttl_ms"].is_u64()]));
    let expected = json!([
        [key(&id), "string", false, true],
        [format!("jdk:k:{id}:java"), "hash", false, false],
        [format!("k:{id}:stray"), "list", true, false]
    ]);
    assert_eq!(facts.collect::<Value>(), expected);
    cli.run("keys k:77:v").succeeds().says("a key of the id \"77\"");
    cli.run(&format!("keys {id} --delete")).fails().says("b (misplaced)").says("nothing was changed");
    cli.run_with_input(&format!("keys {id} --delete"), b"yes\n").succeeds().says("Deleted 3 keys");
    cli.run(&format!("keys {id} --delete")).succeeds().says("has 0 keys");
    assert_eq!(count(&file, "kept"), IDS - 1);
    callers.noticed_nothing(&file);

    b.kill();
    let other = ids_on(&file, "a").nth(1).unwrap();
    cli.run(&format!("keys {other}")).succeeds().says("not searched").says(&key(&other));
    cli.run(&format!("keys {other} --delete --yes")).fails().says("shard b");
    assert!(a.get(&key(&other)).is_some());
}

#[test]
fn the_heaviest_id_need_not_have_the_biggest_key() {
    let shards = servers::<2>();
    let file = file_of(&shards);
    fill(&file, "small");
    let set = |id: &str, name: usize, bytes| {
        (id.to_owned(), shardwise::native::redis::Cmd::set(format!("k:{id}:{name}"), vec![0u8; bytes]))
    };
    batch(&file, (0..200).map(|name| set("many", name, 1000)).chain([set("big", 0, 50_000)]));
    let census = Cli::new(&file).run("analyze --live --json").succeeds().json();
    assert_eq!(census["biggest"][0]["key"], "k:big:0");
    let [first, second] = [0, 1].map(|rank| &census["heaviest"][rank]);
    assert_eq!(json!([first["id"], first["keys"], second["id"]]), json!(["many", 200, "big"]));
    Cli::new(&file).run("analyze --live").succeeds().says("HEAVIEST IDS");
}

#[test]
fn top_shows_the_load_and_follows_a_migration_and_a_dead_shard() {
    let [a, mut b, c] = servers();
    let (replica, mut file) = (replica_of(&a), file_of([&a, &b]));
    file["shards"][0]["replicas"] = json!([replica.address()]);
    let (cli, callers) = (Cli::new(&file), Callers::start(&file));
    fill(&file, "kept");
    cli.run("top --count 1 --interval 0.1").succeeds().says("COMMANDS/S").says(&b.address());
    let mut top = Running(cli.command("top --json --interval 0.1 --count 1200").spawn().unwrap());
    let mut readings = top.lines();
    let busy = readings.find(|load| load["shards"][0]["commands_per_second"].as_u64() > Some(100)).unwrap();
    assert!(busy["shards"][0]["lag_bytes"].is_u64() && busy["shards"][1]["keys"].as_u64() > Some(100), "{busy}");

    edit(&cli, |file| file["shards"].as_array_mut().unwrap().push(json!({ "name": "c", "primary": c.address() })));
    let migration = Running(cli.command("migrate --yes --rate 1").spawn().unwrap());
    assert!(
        readings.any(|load| load["migration"]["slots_left"].as_u64() > Some(0) && load["shards"][2]["shard"] == "c")
    );
    drop(migration);
    for command in ["repair --yes", "keys 1 --delete --yes"] {
        cli.run(command).fails().says("a migration is under way");
    }
    assert_eq!(cli.run("keys 1 --json").succeeds().json_lines().len(), 1);
    cli.run("migrate --yes").succeeds();
    callers.noticed_nothing(&file);
    b.kill();
    assert!(readings.any(|load| load["migration"].is_null() && load["shards"][1]["problem"].is_string()));
}

#[test]
fn top_names_the_hottest_id_of_a_proxy() {
    let shards = servers::<2>();
    let mut cli = Cli::new(&file_of(&shards));
    cli.env.push(("SHARDWISE_PROXY_TOKEN", "a-token-for-the-test".to_owned()));
    let proxy = crate::support::proxy::Proxy::start(&cli, "--http 127.0.0.1:0");
    let http = proxy.http_address();
    let mut top =
        Running(cli.command(&format!("top --json --interval 0.2 --count 300 --proxy http://{http}")).spawn().unwrap());
    let (mut connection, mut reads) = (proxy.connect().unwrap(), shardwise::native::redis::pipe());
    (0..1000).for_each(|id| _ = reads.get("k:star:v").get(key(id)));
    assert!(top.lines().any(|load| {
        reads.exec(&mut connection).unwrap();
        load["hot_ids"][0]["id"] == "star"
    }));
    cli.env.clear();
    cli.run(&format!("top --proxy http://{http}")).fails().says("SHARDWISE_PROXY_TOKEN");
}
