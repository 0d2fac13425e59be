//! The server's whole table of write commands, held against the copy.

use crate::change::*;
use crate::support::*;
use shardwise::native::local::LocalServer;
use shardwise::native::redis::{self, Value};
use std::collections::BTreeSet;

/// Each line has keys of its own, `$` and `$2`. What comes before `=>` is run before the copy, and the rest after it.
///
/// A `BITFIELD` that fails and only pads with zeros is left out: Redis tells neither trackers nor replicas of it.
const WRITES: &str = include_str!("writes.txt");

/// Commands that write no key, or all keys, which other tests cover.
const KEYLESS: [&str; 12] = [
    "flushall",
    "flushdb",
    "swapdb",
    "function",
    "migrate",
    "restore-asking",
    "pfdebug",
    "sflush",
    "trimslots",
    "cluster",
    "sunsubscribe",
    "debug",
];

/// Everything about a key that a caller could find out, but for times.
fn contents(server: &LocalServer, key: &str) -> Vec<Value> {
    let ask = |line: &str| server.try_run(Vec::from_iter(line.replace('$', key).split(' '))).unwrap_or(Value::Nil);
    let mut contents = Vec::from(["DEBUG DIGEST-VALUE $", "HPEXPIRETIME $ FIELDS 1 f"].map(ask));
    contents.push(Value::Int((server.run::<i64>(&format!("TTL {key}")) + 500) / 1000));
    if ask("TYPE $") == Value::SimpleString("stream".to_owned()) {
        contents.push(ask("XINFO STREAM $ FULL"));
    }
    contents
}

async fn every_write_reaches_the_target(a: LocalServer, b: LocalServer) {
    let change = Change::split(&a, &b, 10).await;
    let table: Vec<Vec<Value>> = a.run("COMMAND");
    let text = |value: &Value| redis::from_redis_value_ref::<String>(value).unwrap().to_lowercase();
    let known = BTreeSet::from_iter(table.iter().map(|entry| text(&entry[0])));
    let name = |line: &str| line.split(' ').next().unwrap().to_lowercase();
    let (id, mut connection) = (change.moving_id(), named_connection(&a, "shardwise-admin"));
    let cases = WRITES.lines().map(|line| line.split_once("=> ").unwrap()).enumerate();
    let cases = cases.map(|(number, (before, write))| (format!("k:{id}:{number}:"), before, write));
    let cases = Vec::from_iter(cases.filter(|(_, before, write)| {
        before.split(';').chain([*write]).map(str::trim).all(|line| line.is_empty() || known.contains(&name(line)))
    }));
    a.exec(&format!("SET k:{id}:dumped value"));
    let payload: Vec<u8> = a.run(&format!("DUMP k:{id}:dumped"));
    let mut run = |key: &str, line: &str| {
        let word = |word: &str| if word == "PAYLOAD" { payload.clone() } else { word.replace('$', key).into_bytes() };
        let words = Vec::from_iter(line.split_whitespace().map(word));
        if !words.is_empty() {
            redis::Cmd::new().arg(words).exec(&mut connection).unwrap_or_else(|error| panic!("{line}: {error}"));
        }
    };
    let writes =
        table.iter().filter(|entry| format!("{:?}", entry[2]).contains("\"write\"")).map(|entry| text(&entry[0]));
    let is_covered = |command: &String| {
        KEYLESS.contains(&command.as_str()) || cases.iter().any(|(_, _, write)| name(write) == *command)
    };
    assert_eq!(Vec::from_iter(writes.filter(|command| !is_covered(command))), [""; 0], "writes.txt lacks these");

    cases.iter().for_each(|(key, before, _)| before.split(';').for_each(|line| run(key, line)));
    let (migrator, caller) = change.copy(&a);
    cases.iter().for_each(|(key, _, write)| run(key, write));
    let both = |server, key: &str| [contents(server, key), contents(server, &format!("{key}2"))];
    let expected = Vec::from_iter(cases.iter().map(|(key, ..)| both(&a, key)));
    drop(caller);
    change.assert_finished(migrator.end()).await;
    let differing = cases.iter().zip(expected).map(|((key, _, write), expected)| (write, expected, both(&b, key)));
    assert_eq!(Vec::from_iter(differing.filter(|(_, expected, found)| expected != found)), []);
}

#[tokio::test(flavor = "multi_thread")]
async fn every_write_during_the_copy_reaches_the_target() {
    every_write_reaches_the_target(server_with(&[DEBUG]), server_with(&[DEBUG])).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn every_write_reaches_the_target_with_io_threads() {
    every_write_reaches_the_target(server_with(&[DEBUG, "io-threads 2"]), server_with(&[DEBUG])).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "`make test-servers` runs it"]
async fn other_servers_report_every_write_too() {
    let threads = ["io-threads 2", "io-threads-do-reads yes"];
    for (program, config) in [("REDIS_6_SERVER", &threads[..]), ("VALKEY_SERVER", &[DEBUG, threads[0]])] {
        every_write_reaches_the_target(other_server(program, config), other_server(program, config)).await;
    }
}
