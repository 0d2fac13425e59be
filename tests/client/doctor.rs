//! `shardwise doctor`

use crate::support::*;
use serde_json::json;

#[test]
fn healthy_servers_are_described_and_left_untouched() {
    let [a, b] = servers();
    let replica = replica_of(&a);
    let mut file = file_of([&a, &b]);
    file["shards"][0]["replicas"] = json!([replica.address()]);
    let cli = Cli::new(&file);
    cli.run("doctor").succeeds().says("agree with the topology").says("first use");
    assert_eq!(a.run::<u32>("DBSIZE"), 0);
    cli.run("exec user1 SET x 1").succeeds();
    replica.wait_until_following(&a);
    let report = cli.run("doctor --json").succeeds().json();
    let node = &report["nodes"][1];
    assert_eq!((&report["ok"], &node["role"], &node["keys"]), (&json!(true), &json!("replica"), &json!(1)));
    assert!(
        node["lag_bytes"].is_u64()
            && node["memory_bytes"].is_u64()
            && node["latency_ms"].is_f64()
            && node["version"].is_string()
    );
}

#[test]
fn replicas_that_could_not_keep_the_data_get_a_warning() {
    let primary = server();
    let replica = replica_of(&primary);
    let mut file = file_of([&primary]);
    file["shards"][0]["replicas"] = json!([replica.address()]);
    let cli = Cli::new(&file);
    cli.run("exec user1 SETRANGE x 9000000 1").succeeds();
    replica.exec("CONFIG SET maxmemory 5mb");
    cli.run("doctor").succeeds().says("saves nothing").says("if it took over");
    replica.exec("CONFIG SET maxmemory 0");
    primary.try_run::<()>(&["CONFIG", "SET", "save", "3600 1"]).unwrap();
    assert_eq!(cli.run("doctor --json").succeeds().json()["warnings"], json!([]));
}

#[test]
fn a_primary_that_follows_a_dead_server_is_told_how_to_lead_again() {
    let [primary, mut dead] = servers();
    let cli = Cli::new(&file_of([&primary]));
    cli.run("exec user1 SET x 1").succeeds();
    dead.kill();
    primary.exec(&format!("REPLICAOF 127.0.0.1 {}", dead.port()));
    cli.run("doctor").fails().says("REPLICAOF NO ONE");
    primary.exec("REPLICAOF NO ONE");
    cli.run("exec user1 GET x").succeeds().says("1");
}

#[test]
fn each_kind_of_problem_is_found() {
    let [a, b, alone, mut dead] = servers();
    let follows_b = replica_of(&b);
    let clustered = server_with(&["cluster-enabled yes"]);
    dead.kill();
    Cli::new(&file_of([&a, &b])).run("exec user1 SET x 1").succeeds();
    let with_replica = |replica: String| {
        let mut file = file_of([&a, &b]);
        file["shards"][0]["replicas"] = json!([replica]);
        file
    };
    let cases = [
        (with_replica(follows_b.address()), "follows the primary of shard b"),
        (with_replica(format!("localhost:{}", a.port())), "but is a primary"),
        (with_replica(alone.address()), "follows no primary"),
        (with_replica(dead.address()), "NO CONNECTION"),
        (file_at([a.address(), format!("localhost:{}", a.port())]), "are one server"),
        (file_of([&a, &follows_b]), "is listed as a primary, but is a replica"),
        (file_of([&clustered]), "cluster mode"),
        (file_of([&a]), "follows modulo over a, b"),
    ];
    for (file, words) in cases {
        Cli::new(&file).run("doctor").fails().says(words);
    }
}

#[test]
fn a_closed_pipe_does_not_turn_a_problem_into_success() {
    let mut dead = server();
    dead.kill();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert_eq!(Cli::new(&file_of([&dead])).command("doctor").stdout(writer).output().unwrap().status.code(), Some(1));
}
