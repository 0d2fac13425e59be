//! Odd replies, odd timing and large deployments.

use crate::support::*;
use serde_json::json;
use shardwise::keys::jdk;
use shardwise::native::redis::{self, AsyncCommands, Cmd, Value};
use std::io::{Read, Write};
use std::process::{Command, Stdio};

#[tokio::test]
async fn an_error_that_echoes_a_binary_key_fails_only_its_own_command() {
    let a = server();
    let client = client(&file_of([&a]));
    let pending = redis::cmd("XPENDING").arg(jdk::encode("events")).arg("readers").take();
    let results =
        client.write_batch([Cmd::incr("n", 1), pending, Cmd::incr("n", 1)].map(|command| ("1", command))).await;
    assert_eq!(
        (&results[0], results[1].as_ref().unwrap_err().code(), &results[2]),
        (&Ok(Value::Int(1)), Some("NOGROUP"), &Ok(Value::Int(2)))
    );
}

#[tokio::test]
async fn a_block_that_redis_ends_late_gives_nil_under_a_short_deadline() {
    let a = server_with(&["hz 2", "dynamic-hz no"]);
    let mut file = file_of([&a]);
    file["defaults"]["timeout_ms"] = json!(50);
    let client = client(&file);
    // On a busy machine even connecting can take longer than that, which is no matter here.
    until("a block has run its course", async || match send::<Value>(client.write("1"), "BLPOP queue 0.01").await {
        Err(error) if error.code() == "UNAVAILABLE" => false,
        reply => reply.map(|reply| reply == Value::Nil).unwrap(),
    })
    .await;
}

#[tokio::test]
async fn a_script_runs_by_its_hash_on_a_replica() {
    let primary = server();
    let replica = replica_of(&primary);
    let mut file = file_of([&primary]);
    file["shards"][0]["replicas"] = json!([replica.address()]);
    let client = client(&file);
    let sha: String =
        redis::cmd("SCRIPT").arg("LOAD").arg("return 7").query_async(&mut client.write("1")).await.unwrap();
    until("the replica has run it", async || {
        assert_eq!(send::<u32>(client.read("1"), &format!("EVALSHA_RO {sha} 0")).await.unwrap(), 7);
        replica.calls("evalsha_ro") > 0
    })
    .await;
}

#[tokio::test]
async fn commands_with_no_deadline_end_when_sentinels_replace_a_primary_that_hangs() {
    let primary = server();
    let _replica = replica_of(&primary);
    let sentinels = sentinels_of(&primary);
    let addresses = sentinels.each_ref().map(|sentinel| sentinel.address());
    let client =
        client(&json!({ "shards": [{ "name": "a", "sentinels": addresses, "master_name": "main", "timeout_ms": 0 }] }));
    send::<()>(client.write("1"), "SET x 1").await.unwrap();
    assert!(Command::new("kill").args(["-STOP", &primary.info("process_id")]).status().unwrap().success());
    let stuck = tokio::time::timeout(std::time::Duration::from_secs(60), send::<()>(client.write("1"), "SET x 2"));
    assert_fails(stuck.await.unwrap(), "OUTCOMEUNKNOWN", "promoted");
    send::<()>(client.write("1"), "SET x 3").await.unwrap();
}

#[tokio::test]
async fn only_harmless_client_subcommands_reach_a_shared_connection() {
    let a = server();
    let client = client(&file_of([&a]));
    for line in ["CLIENT IMPORT-SOURCE ON", "CLIENT NOT-YET-INVENTED", "CLIENT CAPA redirect"] {
        assert_fails(send::<()>(client.write("1"), line).await, "REFUSED", "share");
    }
    assert!(send::<String>(client.write("1"), "CLIENT LIST").await.unwrap().contains("name=shardwise/"));
}

#[tokio::test]
async fn a_value_past_the_servers_limit_fails_no_other_caller() {
    let a = server_with(&["proto-max-bulk-len 1mb"]);
    let client = client(&file_of([&a]));
    let before: u64 = send(client.write("1"), "CLIENT ID").await.unwrap();
    assert!(client.write("1").set::<_, _, ()>("x", vec![0u8; 2 << 20]).await.is_err());
    assert_eq!(send::<u64>(client.write("1"), "CLIENT ID").await.unwrap(), before);
}

#[test]
fn jdk_keys_are_found_by_a_pattern() {
    let a = server();
    let cli = Cli::new(&file_of([&a]));
    cli.run("exec --jdk-keys 1 SET cart:17 3").succeeds();
    cli.run("exec --jdk-keys 1 KEYS cart:1*").succeeds().says("cart:17");
    cli.run("exec --jdk-keys 1 SCAN 0 MATCH cart:1*").succeeds().says("cart:17");
    assert!(!cli.run("exec --jdk-keys 1 KEYS cart:2*").succeeds().stdout.contains("cart"));
}

/// Runs `exec --batch`, and gives how many bytes it printed and its peak memory in megabytes.
#[cfg(target_os = "linux")]
fn measure_batch(cli: &Cli, input: Vec<u8>, lines: usize) -> (usize, u64) {
    let mut child = cli.command("exec --batch").stderr(Stdio::inherit()).spawn().unwrap();
    let (mut stdin, mut stdout) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
    let writer = std::thread::spawn(move || stdin.write_all(&input).map(|()| stdin).unwrap());
    let (mut buffer, mut printed, mut answered) = (vec![0; 1 << 20], 0, 0);
    while answered < lines {
        let length = stdout.read(&mut buffer).unwrap();
        assert!(length > 0, "it ended after {answered} lines");
        (printed, answered) = (printed + length, answered + memchr::memchr_iter(b'\n', &buffer[..length]).count());
    }
    let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    drop(writer.join().unwrap());
    child.wait().unwrap();
    (printed, peak.split_whitespace().next().unwrap().parse::<u64>().unwrap() / 1024)
}

#[cfg(target_os = "linux")]
#[test]
fn a_batch_takes_bounded_memory_whatever_the_replies_and_the_words() {
    let shards = servers::<2>();
    let file = file_of(&shards);
    let (cli, ids) = (Cli::new(&file), [id_on(&file, "a"), id_on(&file, "b")]);
    cli.run("exec 1 PING").succeeds();
    shards.iter().for_each(|shard| shard.try_run(("SET", "big", "x".repeat(900_000))).unwrap());
    // Small replies come first, so that the large ones take the window by surprise.
    let lines = [
        format!("{} GET none\n", ids[0]).repeat(3000),
        format!("{} GET big\n", ids[0]).repeat(40),
        format!("{} GET big\n", ids[1]).repeat(40),
    ];
    let (printed, peak) = measure_batch(&cli, lines.concat().into_bytes(), 3080);
    assert!(printed > 80 * 900_000 && peak < 60, "{printed} bytes in {peak} MB");

    let (printed, peak) = measure_batch(&cli, format!("1 DEL {}\n", "k ".repeat(3 << 20)).into_bytes(), 1);
    assert!(printed < 200 && peak < 100, "{printed} bytes in {peak} MB");
}

#[test]
fn connections_grow_linearly_with_the_shards_on_first_use_and_after_a_restart() {
    const SHARDS: usize = 128;
    let mut a = server_with(&[&format!("databases {SHARDS}"), "appendonly yes"]);
    let shards =
        Vec::from_iter((0..SHARDS).map(|n| json!({ "name": format!("s{n}"), "primary": a.address(), "database": n })));
    let cli = Cli::new(&json!({ "defaults": { "timeout_ms": TIMEOUT_MS }, "shards": shards }));
    let lines: String = (0..2000).map(|id| format!("user{id} INCR k:{id}:n\n")).collect();
    std::fs::write(cli.path("lines"), lines).unwrap();
    for count in 1..=2 {
        let mut limited = Command::new("sh");
        limited.args(["-c", "ulimit -n 1024 && exec \"$0\" exec --batch < lines", BINARY]).current_dir(cli.path("."));
        assert_eq!(Outcome::from(limited.output().unwrap()).succeeds().stdout, format!("{count}\n").repeat(2000));
        let connections: usize = a.info("total_connections_received").parse().unwrap();
        assert!(connections < 8 * SHARDS, "{connections}");
        a.restart().unwrap();
    }
}
