//! Sentinels that disagree, and clients that are cut off together with a primary.

use crate::site::*;
use crate::support::relay::Relay;
use crate::support::*;
use serde_json::{Value, json};
use shardwise::native::local::LocalServer;
use std::time::{Duration, Instant};

/// A Sentinel that names this server whatever happens, as one does that is cut off with it.
fn sentinel_naming(primary: &LocalServer) -> LocalServer {
    let monitor = format!("sentinel monitor main 127.0.0.1 {} 9", primary.port());
    LocalServer::start_program("redis-server", &[&monitor], &["--sentinel"]).unwrap()
}

fn file_under(sentinels: &[LocalServer]) -> Value {
    let mut file = file_at([]);
    let sentinels = Vec::from_iter(sentinels.iter().map(LocalServer::address));
    file["shards"] = json!([{ "name": "a", "sentinels": sentinels, "master_name": "main" }]);
    file
}

#[test]
fn clients_go_by_the_majority_of_the_sentinels_and_not_by_the_first() {
    let [deposed, primary] = servers();

    let sentinels = [&deposed, &primary, &primary].map(sentinel_naming);
    let file = file_under(&sentinels);
    fill(&file, "written");
    assert_eq!((filled(&deposed).len(), filled(&primary).len()), (0, IDS));
}

#[test]
fn with_a_minority_of_the_sentinels_nothing_is_cut_over_and_a_primary_serves_only_while_it_has_replicas() {
    let [old, b] = servers();
    let (replica, mut sentinels) = (replica_of(&old), [&old; 3].map(sentinel_naming));
    let file = file_under(&sentinels);
    let (cli, callers) = (Cli::new(&file), Callers::start(&file));
    fill(&file, "kept");
    edit(&cli, |file| file["shards"].as_array_mut().unwrap().push(json!({ "name": "b", "primary": b.address() })));
    let migrator = cli.command("migrate --yes --rate 100 --replica-wait 1").spawn().unwrap();
    eventually("the copy begins", || !filled(&b).is_empty());
    sentinels[1..].iter_mut().for_each(LocalServer::kill);
    Outcome::from(migrator.wait_with_output().unwrap()).fails().says("no majority");
    assert!(b.record()["handover"]["taken"].is_null());
    callers.await_service();

    replica.exec("REPLICAOF NO ONE");
    eventually("the callers leave the primary", || {
        let before = old.get("k:c0:n");
        std::thread::sleep(Duration::from_secs(1));
        old.get("k:c0:n") == before
    });
    cli.run("exec 1 SET k:1:v lost").fails().says("no majority");
}

#[test]
fn a_client_leaves_its_only_primary_soon_after_a_partition_that_the_primary_has_not_noticed() {
    let [old, new] = servers();
    let (replication, for_operator) = (Relay::to(&old), Relay::to(&old));
    new.exec(&format!("REPLICAOF {}", replication.address().replace(':', " ")));
    let mut first = file_at([for_operator.address()]);
    first["shards"][0]["replicas"] = json!([new.address()]);
    fill(&first, "before");
    new.wait_until_following(&old);
    let (cli, mut nearby) = (Cli::new(&first), first.clone());
    nearby["shards"][0]["primary"] = old.address().into();
    let callers = Callers::start(&nearby);
    // The primary hears no more from its replica, and still counts it as connected.
    replication.set(|faults| faults.holds = Some("ACK".to_owned()));
    replication.wait_until_holding();
    drop(for_operator);
    new.exec("REPLICAOF NO ONE");
    edit(&cli, |file| place(file, &new, &[]));
    cli.run("adopt --yes").succeeds();
    let (before, started) = (new.get("k:c0:n"), Instant::now());
    eventually("the callers write to the successor", || new.get("k:c0:n") != before);
    assert!(started.elapsed() < Duration::from_secs(10) && old.info("connected_slaves") == "1");
    callers.stop();
}
