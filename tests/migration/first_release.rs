//! Deployments of 0.1.0, and its runbook.
//!
//! Each file in `first_release/` holds the topology files, records and keys that the binary of 0.1.0 left behind for the
//! ids 0 to 39. Only the addresses are changed here.

use crate::change::*;
use crate::support::*;
use serde_json::Value;
use shardwise::native::RECORD_KEY;
use shardwise::native::local::LocalServer;

const USERS: usize = 40;

struct Deployment {
    cli: Cli,
    shards: Vec<LocalServer>,
    _sentinel: Option<LocalServer>,
}

impl Deployment {
    fn restore(name: &str) -> Self {
        let path = format!("{}/tests/migration/first_release/{name}.json", env!("CARGO_MANIFEST_DIR"));
        let mut text = std::fs::read_to_string(path).unwrap();
        let written: Value = serde_json::from_str(&text).unwrap();
        let mut readdress = |old: &Value, server: LocalServer| {
            text = text.replace(old.as_str().unwrap(), &server.address());
            server
        };
        let shards = Vec::from_iter(
            written["servers"].as_array().unwrap().iter().map(|old| readdress(&old["address"], server())),
        );
        let sentinel = written.get("sentinel").map(|address| {
            let monitor = format!("sentinel monitor main 127.0.0.1 {} 1", shards[0].port());
            readdress(address, LocalServer::start_program("redis-server", &[&monitor], &["--sentinel"]).unwrap())
        });
        let (written, cli): (Value, _) = (serde_json::from_str(&text).unwrap(), Cli::new(&Value::Null));
        for (name, text) in written["files"].as_object().unwrap() {
            replace_file(&cli.path(name), text.as_str().unwrap());
        }
        for (shard, old) in shards.iter().zip(written["servers"].as_array().unwrap()) {
            let strings = old["strings"].as_object().unwrap().iter().map(|(key, value)| (key.as_str(), value));
            let pairs =
                strings.chain([(RECORD_KEY, &old["record"])]).map(|(key, value)| (key, value.as_str().unwrap()));
            shard.try_run::<()>(("MSET", Vec::from_iter(pairs))).unwrap();
        }
        Self { cli, shards, _sentinel: sentinel }
    }

    fn records(&self) -> Vec<Option<String>> {
        self.shards.iter().map(|shard| shard.get(RECORD_KEY)).collect()
    }

    /// A client of one of its files, with time for a busy machine.
    fn client(&self, file: &str) -> shardwise::native::Client {
        client(&with(self.cli.load(file), "defaults", serde_json::json!({ "timeout_ms": TIMEOUT_MS })))
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deployment_at_rest_opens_unchanged_and_then_grows() {
    for name in ["modulo", "slots", "sentinel"] {
        let (old, new_server) = (Deployment::restore(name), server());
        let (records, running) = (old.records(), old.client("topology.json"));
        assert_served(&running, USERS).await;
        for line in ["doctor", "analyze --live", "export", "exec 1 GET k:1:v", "migrate --check"] {
            old.cli.run(line).succeeds();
        }
        assert_eq!(old.records(), records, "{name}");

        let mut file = old.cli.load("topology.json");
        add_shard(&mut file, "new", &new_server);
        old.cli.save("topology.json", &file);
        old.cli.run("migrate --yes").succeeds().says("upgraded from version 1");
        assert_served(&running, USERS).await;
        assert_served(&old.client("topology.json"), USERS).await;
        assert!(old.shards.iter().all(|shard| shard.record()["version"] == 2));
        assert_eq!(old.shards.iter().chain([&new_server]).map(|shard| shard.keys().len()).sum::<usize>(), USERS);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_moving_file_of_a_finished_move_still_serves() {
    let old = Deployment::restore("slots");
    assert_served(&old.client("moving.json"), USERS).await;
    old.cli.run("-t moving.json migrate --yes --out final.json").succeeds();
    assert_served(&old.client("final.json"), USERS).await;
    old.cli.run("migrate").succeeds().says("The servers match the file");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_move_that_was_left_half_way_is_finished() {
    let old = Deployment::restore("half_way");
    let records = old.records();
    old.cli.run("migrate --yes").fails().says("half-way").says("MOVING_FILE");
    _ = old.cli.run("-t moving.json doctor");
    assert_eq!(old.records(), records);
    old.cli.run("-t moving.json migrate --cancel").fails().says("too late");
    assert_eq!(old.records(), records);

    old.cli.run("-t moving.json migrate --yes --out final.json").succeeds();
    for file in ["topology.json", "moving.json", "final.json"] {
        assert_served(&old.client(file), USERS).await;
    }
    old.cli.run("-t final.json analyze --live").succeeds().says("Every key is where it belongs");
    assert_eq!(old.shards.iter().map(|shard| shard.keys().len()).sum::<usize>(), USERS);
}

#[tokio::test(flavor = "multi_thread")]
async fn no_record_is_upgraded_while_a_client_of_the_first_release_is_connected() {
    let old = Deployment::restore("modulo");
    let (records, connection) = (old.records(), named_connection(&old.shards[1], "shardwise"));
    for line in ["migrate --yes", "migrate --yes --wait", "migrate --yes --allow-connection shardwise", "adopt --yes"] {
        old.cli.run(line).fails().says("clients of shardwise 0.1.0 are connected");
    }
    assert_eq!(old.records(), records);
    drop(connection);
    old.cli.run("migrate --yes").succeeds();
    assert_served(&old.client("topology.json"), USERS).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_runbook_with_a_moving_file_works_twice_in_a_row() {
    let (old, new_servers) = (Deployment::restore("modulo"), servers::<2>());
    let running = old.client("topology.json");
    for (name, new_server) in ["c", "d"].into_iter().zip(&new_servers) {
        let mut new = old.cli.load("topology.json");
        add_shard(&mut new, name, new_server);
        old.cli.save("new.json", &new);
        old.cli.run("plan --to new.json --rebalance --out moving.json").succeeds();
        running.reload(topology(&old.cli.load("moving.json"))).await.unwrap();
        assert_served(&running, USERS).await;
        old.cli.run("-t moving.json migrate --check").succeeds();
        old.cli.run("-t moving.json migrate --yes --out final.json").succeeds();
        assert_served(&running, USERS).await;
        old.cli.run("-t moving.json migrate --yes --out final.json").succeeds();
        old.cli.save("topology.json", &old.cli.load("final.json"));
        running.reload(topology(&old.cli.load("topology.json"))).await.unwrap();
        assert_served(&running, USERS).await;
        old.cli.run("doctor").succeeds();
        assert!(!new_server.keys().is_empty());
    }
}
