//! Which server a read goes to.

use crate::support::relay::Relay;
use crate::support::*;
use serde_json::{Value, json};
use shardwise::native::Client;
use shardwise::native::local::LocalServer;
use shardwise::native::redis::{self, AsyncCommands};
use std::collections::BTreeSet;

/// The ports of the servers that some reads in a row go to.
async fn readers(client: &Client, id: &str) -> BTreeSet<u16> {
    let mut ports = BTreeSet::new();
    for _ in 0..6 {
        ports.insert(send::<redis::InfoDict>(client.read(id), "INFO server").await.unwrap().get("tcp_port").unwrap());
    }
    ports
}

async fn wait_for_readers(client: &Client, id: &str, servers: &[&LocalServer]) {
    let ports = servers.iter().map(|server| server.port()).collect();
    until("reads go to the right servers", async || readers(client, id).await == ports).await;
}

fn with_replicas(mut file: Value, replicas: &[String]) -> Value {
    file["shards"][0]["replicas"] = json!(replicas);
    file
}

#[tokio::test]
async fn reads_spread_over_replicas_skip_dead_ones_and_fall_back_to_the_primary() {
    let primary = server();
    let [mut first, mut second] = [replica_of(&primary), replica_of(&primary)];
    let client = client(&with_replicas(file_of([&primary]), &[first.address(), second.address()]));
    wait_for_readers(&client, "1", &[&first, &second]).await;
    first.kill();
    assert_eq!(readers(&client, "1").await, [second.port()].into());
    second.kill();
    assert_eq!(readers(&client, "1").await, [primary.port()].into());
    for line in ["SET x 1", "GETDEL x", "EVAL return 0", "BLPOP x 1", "NOSUCHCOMMAND"] {
        assert_fails(send::<()>(client.read("1"), line).await, "REFUSED", "read handle");
    }
    assert_eq!(
        send::<String>(client.read("1"), "SUBSTR x 0 1").await.unwrap(),
        "",
        "the server says that it only reads"
    );
    first.restart().unwrap();
    wait_for_readers(&client, "1", &[&first]).await;
}

#[tokio::test]
async fn a_replica_that_restarts_empty_or_is_loading_never_answers_nil() {
    let primary = server();
    let mut replica = server_with(&[
        &format!("replicaof 127.0.0.1 {}", primary.port()),
        "key-load-delay 1000",
        "loading-process-events-interval-bytes 1024",
    ]);
    let client = client(&with_replicas(file_of([&primary]), &[replica.address()]));
    client.write_batch((0..1000).map(|n| ("1", redis::Cmd::set(n, "v".repeat(15))))).await;
    replica.wait_until_following(&primary);
    wait_for_readers(&client, "1", &[&replica]).await;
    replica.kill();
    std::fs::remove_file(replica.folder().join("dump.rdb")).unwrap();
    primary.exec("CONFIG SET repl-diskless-sync-delay 1");
    replica.restart().unwrap();
    let mut saw_loading = false;
    until("the replica serves again", async || {
        saw_loading |= replica.info("loading") == "1";
        assert!(send::<Option<String>>(client.read("1"), "GET 999").await.unwrap().is_some());
        readers(&client, "1").await == [replica.port()].into()
    })
    .await;
    assert!(saw_loading);
}

#[tokio::test]
async fn a_replica_that_is_cut_off_or_follows_another_shard_is_skipped() {
    let [a, b] = servers();
    let replica = replica_of(&a);
    let file = with_replicas(file_of([&a, &b]), &[replica.address()]);
    let (client, id) = (client(&file), id_on(&file, "a"));
    wait_for_readers(&client, &id, &[&replica]).await;
    replica.exec(&format!("REPLICAOF 127.0.0.1 {}", shardwise::native::local::free_port().unwrap()));
    wait_for_readers(&client, &id, &[&a]).await;
    replica.exec(&format!("REPLICAOF 127.0.0.1 {}", b.port()));
    replica.wait_until_following(&b);
    assert_eq!(readers(&crate::support::client(&file), &id).await, [a.port()].into());
    assert_eq!(readers(&client, &id).await, [a.port()].into());
}

#[tokio::test]
async fn a_replica_that_goes_silent_leaves_time_for_the_primary() {
    let primary = server();
    let replica = replica_of(&primary);
    let relay = Relay::to(&replica);
    let mut file = with_replicas(file_of([&primary]), &[relay.address()]);
    file["defaults"]["timeout_ms"] = json!(3000);
    let client = client(&file);
    wait_for_readers(&client, "1", &[&replica]).await;
    relay.set(|faults| faults.loses_replies = true);
    assert_eq!(readers(&client, "1").await, [primary.port()].into());
}

#[tokio::test]
async fn a_scan_on_a_read_handle_keeps_to_one_server() {
    let primary = server();
    let replicas = [replica_of(&primary), replica_of(&primary)];
    let client = client(&with_replicas(file_of([&primary]), &replicas.each_ref().map(LocalServer::address)));
    let members: BTreeSet<String> = (0..2000).map(|n| format!("member{n}")).collect();
    let _: u32 = client.write("1").sadd("set", &members).await.unwrap();
    wait_for_readers(&client, "1", &[&replicas[0], &replicas[1]]).await;
    let mut handle = client.read("1");
    let (mut scan, mut seen) = (handle.sscan::<_, String>("set").await.unwrap(), BTreeSet::new());
    while let Some(member) = scan.next_item().await {
        seen.insert(member.unwrap());
    }
    assert_eq!(seen, members);
}
