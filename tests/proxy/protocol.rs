//! What the proxy answers itself, and what it does with bytes that are no command.

use crate::caller::{Caller, pack};
use crate::site::Site;
use crate::support::*;
use serde_json::json;
use shardwise::native::RECORD_KEY;

#[test]
fn it_answers_for_the_connection_as_one_redis_would() {
    let site = Site::edited("", |file, _| file["defaults"]["database"] = json!(3));
    let mut caller = site.caller();
    caller.gets("SELECT 3", "OK").gets("SET k:1:x 1", "OK").gets("SELECT 0", "OK").gets("GET k:1:x", "1");
    caller.is_refused("SELECT 1", "serves only database 3").is_refused("HELLO 4", "NOPROTO");
    assert!(caller.ask("HELLO 3 SETNAME shop").contains("proto 3"));
    assert_eq!(caller.gets("CLIENT GETNAME", "shop").send("GET k:1:none").reply().bytes, b"_\r\n");
    let (info, version) = (caller.ask("INFO"), site.shards[0].info("redis_version"));
    assert!(info.contains(&format!("redis_version:{version}\r")) && info.contains("shards:2"), "{info}");
    caller.gets("MULTI", "OK").gets("RESET", "RESET").is_refused("EXEC", "without MULTI");
    assert_eq!(caller.send("CLIENT GETNAME").reply().bytes, b"$-1\r\n");
    assert_eq!(
        caller.write(b"\r\n*0\r\nset k:1:x \"a b\"\nGET k:1:x\r\nQUIT\r\nPING\r\n").last_words(),
        "+OK\r\n$3\r\na b\r\n+OK\r\n"
    );
}

#[test]
fn the_record_and_other_databases_are_out_of_reach() {
    let site = Site::new("--pairs");
    let record = site.shards[0].record();
    for mut caller in [site.caller(), Caller::to(&site.proxy.master_address(0))] {
        for line in
            ["GET @", "DEL @", "DEL k:1:x @", "MSET k:1:x 1 @ 1", "RENAME k:1:x @", "EVAL return·1 1 @", "WATCH @"]
        {
            caller.is_refused(&line.replace('@', RECORD_KEY), "shardwise's own");
        }
        caller.is_refused("MOVE k:1:x 1", "one database").is_refused("COPY k:1:x k:1:y DB 1", "one database");
        caller.gets("MULTI", "OK").is_refused("FLUSHALL", "cannot hold").is_refused("EXEC", "EXECABORT");
        caller.is_refused("CONFIG GET requirepass", "directly").is_refused("CONFIG SET maxmemory 1", "directly");
    }
    assert!(record.is_object() && site.shards[0].record() == record);
}

#[test]
fn a_command_that_the_table_lacks_needs_a_key_or_an_id() {
    let config = ["rename-command GETDEL TAKE", "rename-command LOLWUT ART"];
    let shards = [server_with(&config), server_with(&config)];
    let proxy = proxy::Proxy::start(&Cli::new(&file_of(&shards)), "");
    let mut caller = Caller::to(&proxy.address());
    for id in 0..4 {
        caller.gets(&format!("SET k:{id}:x {id}"), "OK").gets(&format!("TAKE k:{id}:x"), &id.to_string());
    }
    caller.is_refused("ART", "SHARDWISE ID").is_refused("NONSENSE", "unknown command").gets("SHARDWISE ID 1", "OK");
    assert!(caller.ask("ART").contains("Redis ver"));
}

#[test]
fn malformed_input_ends_only_its_connection_after_the_replies_before_it() {
    let site = Site::new("");
    let mut bystander = site.caller();
    let nested = "*1\r\n".repeat(100_000);
    for bad in
        ["*x\r\n", "*1\r\n:1\r\n", "*1\r\n$-1\r\n", "*1\r\n$01\r\na\r\n", "*1\r\n$1\r\nab\r\n", "GET \"a\r\n", &nested]
    {
        let mut caller = site.caller();
        _ = caller.send("GET k:1:x").try_write(bad.as_bytes());
        let said = caller.last_words();
        assert!(said.starts_with("$-1\r\n-ERR Protocol error: "), "{said}");
        bystander.gets("GET k:1:x", "nil");
    }
    assert_eq!(site.caller().write(b"POST / HTTP/1.1\r\nHost: localhost\r\n\r\nSET k:1:x 1\r\n").last_words(), "");
    bystander.gets("GET k:1:x", "nil");
}

#[test]
fn random_requests_harm_no_other_caller() {
    let site = Site::new("--pairs");
    let samples = Vec::from_iter(crate::differential::samples().flat_map(|sample| sample.commands(1)));
    let odd = ["", "0", "1", "-1", "2", "0.01", "k:2:s", "*", "$", "STREAMS", "BLOCK", "STORE", "\u{0}\r\n", "é"];
    let (mut rng, mut bystander) = (fastrand::Rng::with_seed(13), site.caller());
    for round in 1..=200 {
        let mut bytes = Vec::new();
        for _ in 0..20 {
            let mut words = rng.choice(&samples).unwrap().clone();
            let (at, word) = (rng.usize(..words.len()), rng.choice(odd).unwrap().to_owned());
            match rng.u8(..6) {
                0 => words.truncate(at),
                1 => words[at] = word,
                2 => words.insert(at, word),
                3 => _ = words.remove(at),
                _ => {}
            }
            bytes.extend(pack(words));
        }
        if round % 3 == 0 {
            let at = rng.usize(..bytes.len());
            bytes[at] = rng.u8(..);
        }
        let mut caller = Caller::to(site.proxy.ports[rng.usize(..3)]["address"].as_str().unwrap());
        _ = caller.try_write(&bytes).and_then(|()| caller.socket().shutdown(std::net::Shutdown::Write));
        caller.last_words();
        bystander.gets("INCR k:1:bystander", &round.to_string());
    }
    assert!(!site.proxy.log().contains("panicked"));
}
