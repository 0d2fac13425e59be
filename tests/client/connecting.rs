//! Reaching servers, losing them, and what a caller is told.

use crate::support::relay::Relay;
use crate::support::tls::Authority;
use crate::support::*;
use futures_util::FutureExt;
use serde_json::json;
use shardwise::native::redis::Value;
use shardwise::native::{Client, Options};
use std::sync::{Arc, Mutex};

#[tokio::test]
async fn a_shard_that_is_down_fails_only_its_own_ids_and_is_never_ejected() {
    let [a, mut b] = servers();
    let file = file_of([&a, &b]);
    let (on_a, on_b) = (id_on(&file, "a"), id_on(&file, "b"));
    send::<()>(client(&file).write(&on_a), "SET mine 1").await.unwrap();
    b.kill();

    let client = client(&file);
    assert_fails(send::<()>(client.write(&on_b), "SET theirs 1").await, "UNAVAILABLE", "shard b");
    let results = client.write_batch([(&on_b, command("SET theirs 1")), (&on_a, command("INCR mine"))]).await;
    assert_eq!((results[0].as_ref().unwrap_err().code(), &results[1]), (Some("UNAVAILABLE"), &Ok(Value::Int(2))));

    b.restart().unwrap();
    until("b serves again", async || send::<()>(client.write(&on_b), "SET theirs 1").await.is_ok()).await;
    assert_eq!((a.keys(), b.keys()), (vec!["mine".to_owned()], vec!["theirs".to_owned()]));
}

#[tokio::test]
async fn a_silent_shard_meets_the_deadline_and_holds_up_no_other() {
    let [a, b] = servers();
    let relay = Relay::to(&b);
    let mut file = file_at([a.address(), relay.address()]);
    send::<()>(client(&file).write("0"), "PING").await.unwrap();
    file["shards"][1]["timeout_ms"] = json!(3000);
    relay.set(|faults| faults.loses_replies = true);
    let client = client(&file);
    let stuck = tokio::spawn(send::<()>(client.write(&id_on(&file, "b")), "SET x 1"));
    send::<()>(client.write(&id_on(&file, "a")), "SET x 1").await.unwrap();
    assert!(!stuck.is_finished());
    assert_fails(stuck.await.unwrap(), "UNAVAILABLE", "timed out");
    assert_eq!(b.keys(), [""; 0]);
}

async fn connected_through_relay(server: &shardwise::native::local::LocalServer) -> (Relay, Client) {
    let relay = Relay::to(server);
    let mut file = file_at([relay.address()]);
    file["defaults"]["timeout_ms"] = json!(2000);
    let client = client(&file);
    send::<()>(client.write("1"), "PING").await.unwrap();
    (relay, client)
}

#[tokio::test]
async fn a_command_whose_reply_is_lost_is_not_sent_again() {
    let a = server();
    let (relay, client) = connected_through_relay(&a).await;

    relay.set(|faults| faults.cuts_after = Some("INCR"));
    assert_fails(send::<u32>(client.write("1"), "INCR n").await, "OUTCOMEUNKNOWN", "outcome unknown");
    relay.set(|faults| faults.cuts_after = None);
    until("the count is in", async || send::<u32>(client.write("1"), "GET n").await.is_ok_and(|n| n == 1)).await;

    relay.set(|faults| faults.loses_replies = true);
    assert_fails(send::<u32>(client.write("1"), "INCR n").await, "OUTCOMEUNKNOWN", "did not answer");
    assert_eq!(a.get("n").unwrap(), "2");
}

#[tokio::test]
async fn a_late_reply_is_not_taken_for_the_next_commands() {
    let a = server();
    let (relay, client) = connected_through_relay(&a).await;
    relay.set(|faults| faults.holds = Some("slow".to_owned()));
    assert_fails(send::<String>(client.write("1"), "ECHO slow").await, "OUTCOMEUNKNOWN", "in time");
    relay.set(|faults| faults.holds = None);
    assert_eq!(send::<String>(client.write("1"), "ECHO next").await.unwrap(), "next");
}

#[tokio::test]
async fn a_reconnect_keeps_the_database_and_costs_no_error() {
    let a = server();
    let mut file = file_of([&a]);
    file["defaults"]["database"] = json!(3);
    let client = client(&file);
    send::<()>(client.write("1"), "SET before 1").await.unwrap();
    a.exec("CLIENT KILL TYPE normal");
    // The hang-up has arrived by now. Any sleep has the runtime read it, and then run the task that it wakes.
    for _ in 0..2 {
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    }
    send::<()>(client.write("1"), "SET after 1").await.unwrap();
    assert_eq!(a.run::<u32>("DBSIZE"), 0);
    assert_eq!(format!("{}/3", a.url()).keys(), ["after", "before"]);
}

#[tokio::test]
async fn a_name_is_resolved_again_on_reconnect() {
    let [mut first, second] = servers();
    let port = Arc::new(Mutex::new(first.port()));
    let (mut options, current) = (Options::default(), port.clone());
    options.resolver = Some(Arc::new(move |_, _| {
        std::future::ready(Ok(vec![([127, 0, 0, 1], *current.lock().unwrap()).into()])).boxed()
    }));
    let client = Client::with_options(topology(&file_at(["localhost:1".to_owned()])), options).unwrap();
    send::<()>(client.write("1"), "SET x 1").await.unwrap();
    *port.lock().unwrap() = second.port();
    first.kill();
    until("the new server is used", async || send::<()>(client.write("1"), "SET x 2").await.is_ok()).await;
    assert_eq!(second.get("x").unwrap(), "2");
}

#[tokio::test]
async fn an_ipv6_address_connects() {
    let a = server_with(&["bind 127.0.0.1 ::1"]);
    send::<()>(client(&file_at([format!("[::1]:{}", a.port())])).write("1"), "SET x 1").await.unwrap();
    assert_eq!(a.keys(), ["x"]);
}

#[test]
fn an_awkward_password_authenticates_and_is_never_printed() {
    const PASSWORD: &str = "p@:/#%+ x";
    let a = server_with(&[&format!("requirepass \"{PASSWORD}\""), &format!("user app on \">{PASSWORD}\" ~* &* +@all")]);
    let mut file = file_of([&a]);
    let mut cli = Cli::new(&file);
    cli.run("exec 1 PING").fails().says("authentication is required");

    file["defaults"]["password_env"] = json!("SHARD_PASSWORD");
    cli.save("topology.json", &file);
    cli.run("exec 1 PING").fails().says("SHARD_PASSWORD, which is not set");
    cli.env.push(("SHARD_PASSWORD", PASSWORD.to_owned()));
    let mut outcomes = vec![cli.run("exec 1 ACL WHOAMI").succeeds().says("default")];

    cli.save("url.json", &file_at([format!("redis://app:p%40%3A%2F%23%25+%20x@{}", a.address())]));
    outcomes.push(cli.run("-t url.json exec 1 ACL WHOAMI").succeeds().says("app"));
    outcomes.extend(
        ["doctor", "doctor --json", "export", "route 1 --json", "adopt --yes"]
            .map(|line| cli.run(&format!("-t url.json {line}")).succeeds()),
    );
    cli.env = vec![("SHARD_PASSWORD", format!("{PASSWORD}!"))];
    outcomes.extend(["exec 1 PING", "doctor"].map(|line| cli.run(line).fails().says("authentication failed")));
    let record = format!("redis://:p%40%3A%2F%23%25+%20x@{}", a.address()).record();
    let shown = format!("{outcomes:?} {record} {:?}", client(&cli.load("url.json")));
    assert!(!shown.contains("p@:") && !shown.contains("p%40"), "{shown}");
}

#[tokio::test]
async fn tls_verifies_the_authority_and_the_name() {
    let authority = Authority::new();
    let (a, port) = authority.server(&[]);
    let file = |host: &str, authority: &Authority| {
        let mut file = file_at([format!("rediss://{host}:{port}")]);
        file["defaults"]["ca_file"] = json!(authority.file("ca"));
        file
    };
    send::<()>(client(&file("localhost", &authority)).write("1"), "SET x 1").await.unwrap();
    assert_eq!(a.keys(), ["x"]);
    assert_fails(send::<()>(client(&file("127.0.0.1", &authority)).write("1"), "PING").await, "CONFIG", "certificate");
    assert_fails(
        send::<()>(client(&file("localhost", &Authority::new())).write("1"), "PING").await,
        "CONFIG",
        "certificate",
    );
    let mut missing = file("localhost", &authority);
    missing["defaults"]["ca_file"] = json!("absent.pem");
    assert_fails(Client::new(topology(&missing)), "CONFIG", "absent.pem");
}

#[tokio::test]
async fn the_client_follows_a_sentinel_failover() {
    let mut primary = server();
    let replica = replica_of(&primary);
    let mut sentinels = sentinels_of(&primary);
    let addresses = sentinels.each_ref().map(|sentinel| sentinel.address());
    let file =
        json!({ "shards": [{ "name": "a", "sentinels": addresses, "master_name": "main", "timeout_ms": TIMEOUT_MS }] });
    let client = client(&file);
    send::<()>(client.write("1"), "SET x 1").await.unwrap();
    replica.wait_until_following(&primary);
    until("reads reach the replica", async || {
        send::<String>(client.read("1"), "INFO replication").await.unwrap().contains("role:slave")
    })
    .await;
    assert_eq!(Cli::new(&file).run("doctor --json").succeeds().json()["nodes"].as_array().unwrap().len(), 5);

    primary.kill();
    until("writes reach the new primary", async || send::<()>(client.write("1"), "SET y 2").await.is_ok()).await;
    assert_eq!(replica.keys(), ["x", "y"]);
    sentinels[0].kill();
    let fresh = crate::support::client(&file);
    until("a new client gets past a dead Sentinel", async || {
        send::<u32>(fresh.read("1"), "GET y").await.is_ok_and(|y| y == 2)
    })
    .await;
}

#[tokio::test]
async fn a_server_that_echoes_the_login_does_not_get_the_password_printed() {
    let a = server_with(&["requirepass hunter2", "rename-command AUTH \"\""]);
    let mut file = file_of([&a]);
    file["defaults"]["password"] = json!("hunter2");
    let error = client(&file).write("1").subscribe("news").await.unwrap_err();
    assert!(!format!("{error:?}").contains("hunter2"), "{error:?}");
}

#[tokio::test]
async fn a_primary_that_becomes_a_replica_is_given_up() {
    let [a, other] = servers();
    let client = client(&file_of([&a]));
    send::<()>(client.write("1"), "SET x 1").await.unwrap();
    a.exec(&format!("REPLICAOF 127.0.0.1 {}", other.port()));
    let is_refused = |error: shardwise::native::Error| error.to_string().contains("is a replica, not a primary");
    until("reads of the primary stop", async || send::<Value>(client.write("1"), "GET x").await.is_err_and(is_refused))
        .await;
}
