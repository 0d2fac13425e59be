//! Keys of every type and size arrive as they were.

use crate::change::*;
use crate::support::*;
use shardwise::keys::jdk;
use shardwise::native::local::LocalServer;
use shardwise::native::redis::Value;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

fn digest(server: &impl Direct, key: &str) -> Vec<String> {
    server.run(&format!("DEBUG DIGEST-VALUE {key}"))
}

#[tokio::test(flavor = "multi_thread")]
async fn every_type_binary_keys_and_expiries_survive() {
    let [a, b] = [(); 2].map(|()| server_with(&[DEBUG]));
    let change = Change::split(&a, &b, 200).await;
    let id = change.moving_id();
    let writes = [
        "SET {} \u{0}text PX 500000",
        "SET {} ",
        "RPUSH {} x y z",
        "HSET {} f 1 g 2",
        "SADD {} 1 2 3",
        "ZADD {} 1.5 x -inf y",
        "XGROUP CREATE {} readers 0 MKSTREAM",
        "PFADD {} x y",
    ];
    let keys = Vec::from_iter((0..writes.len()).map(|kind| format!("k:{id}:{kind}")));
    writes.iter().zip(&keys).for_each(|(write, key)| a.exec(&write.replace("{}", key)));
    a.exec(&format!("EXPIRE {} 500", keys[2]));
    let raw_keys = [jdk::encode(&format!("k:{id}:😀")), [format!("k:{id}:").as_bytes(), b"\xff\x00\r\n"].concat()];
    raw_keys.iter().for_each(|key| a.try_run(("SET", key, &b"\xfe"[..])).unwrap());
    let expiry = |server, key: &String| Direct::run::<i64>(server, &format!("PEXPIRETIME {key}"));
    let before = Vec::from_iter(keys.iter().map(|key| (digest(&a, key), expiry(&a, key))));

    let events = change.finish("").await.json_lines();
    for (key, (value, at)) in keys.iter().zip(before) {
        assert_eq!(digest(&b, key), value, "{key}");
        assert!(expiry(&b, key).abs_diff(at) < 1000, "{key}");
    }
    raw_keys.iter().for_each(|key| assert_eq!(b.try_run::<Vec<u8>>(("GET", key)).unwrap(), b"\xfe"));
    let phases = Vec::from_iter(events.iter().filter(|event| event["event"] == "phase").map(|event| &event["phase"]));
    assert_eq!(phases, ["fenced", "committed", "moving", "settled"]);
    assert_eq!(events.last().unwrap()["moved"], b.keys().len());
}

#[tokio::test(flavor = "multi_thread")]
async fn big_keys_go_in_pieces_and_arrive_equal() {
    let [a, b] = [(); 2].map(|()| server_with(&[DEBUG]));
    let change = Change::split(&a, &b, 20).await;
    let key = |name: &str| format!("k:{}:{name}", change.moving_id());
    let fills = [
        ("hash", "'HSET', KEYS[1], n, n"),
        ("list", "'RPUSH', KEYS[1], n .. string.rep('x', 30)"),
        ("set", "'SADD', KEYS[1], n"),
        ("sorted", "'ZADD', KEYS[1], n / 7, n"),
    ];
    let mut keys = Vec::from_iter(fills.map(|(name, fill)| {
        let key = key(name);
        script::<()>(&a, &format!("for n = 1, 40000 do redis.call({fill}) end"), &key);
        key
    }));
    keys.push(key("string"));
    a.try_run::<()>(("SET", &keys[4], &noise(3_000_001)[..], "EX", 1000)).unwrap();
    // Fields can expire since Redis 7.4.
    let fields_expire = a.run::<Vec<Value>>("COMMAND INFO HEXPIRE") != [Value::Nil];
    if fields_expire {
        a.exec(&format!("HEXPIRE {} 1000 FIELDS 2 7 39999", keys[0]));
    }
    a.exec(&format!("ZADD {} inf top -inf bottom", keys[3]));
    let field_expiries = format!("HPEXPIRETIME {} FIELDS 3 7 8 39999", keys[0]);
    let contents = |server: &LocalServer| {
        let digests = Vec::from_iter(keys.iter().map(|key| digest(server, key)));
        (digests, fields_expire.then(|| server.run::<Value>(&field_expiries)))
    };
    let before = contents(&a);

    change.cli.run("migrate --check").succeeds().says(&format!("Big key: {}", keys[4]));
    let dumps = a.calls("dump");
    change.finish("").await;
    assert_eq!(contents(&b), before);
    assert!((900..=1000).contains(&b.run::<i64>(&format!("TTL {}", keys[4]))));
    assert_eq!(a.calls("dump") - dumps, 1, "only the check's probe is dumped");
    assert!(["hset", "rpush", "sadd", "zadd", "append"].iter().all(|command| b.calls(command) > 5));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_big_key_that_is_written_without_pause_is_named_and_holds_only_its_own_slot() {
    let [a, b] = servers();
    let change = Change::split(&a, &b, 200).await;
    let (id, running) = (change.moving_id(), client(&change.old));
    let key = format!("k:{id}:big");
    script::<()>(&a, "for n = 1, 40000 do redis.call('HSET', KEYS[1], n, n) end", &key);
    static HAS_ENDED: AtomicBool = AtomicBool::new(false);
    let count = format!("HINCRBY {key} count 1");
    let writer = tokio::spawn(async move {
        let mut expected = 0;
        while !HAS_ENDED.load(Relaxed) {
            expected += 1;
            assert_eq!(send::<u64>(running.write(&id), &count).await.unwrap(), expected);
        }
        expected
    });
    change.finish("").await.says(r#""event":"big_key""#).says(&key);
    HAS_ENDED.store(true, Relaxed);
    let written = writer.await.unwrap();
    assert_eq!((b.run(&format!("HGET {key} count")), b.run(&format!("HLEN {key}"))), (written, 40_001));
    assert!(b.record()["received"].as_u64().unwrap() >= 2, "the other slots went first: {}", b.record());
}

#[tokio::test(flavor = "multi_thread")]
#[cfg(target_os = "linux")]
async fn the_migrators_memory_does_not_grow_with_the_size_of_keys() {
    let [a, b] = servers();
    let change = Change::split(&a, &b, 20).await;
    let id = change.moving_id();
    a.exec(&format!("SETRANGE k:{id}:string 80000000 x"));
    // Its first elements say nothing of the later ones.
    let uneven = "for n = 1, 4000 do redis.call('RPUSH', KEYS[1], string.rep('x', n > 3000 and 80000 or 1)) end";
    script::<()>(&a, uneven, &format!("k:{id}:list"));
    script::<()>(&a, "for n = 1, 800 do redis.call('SETRANGE', KEYS[1] .. n, 100000, 'x') end", &format!("k:{id}:"));
    let (migrator, caller) = change.copy(&a);
    let status = std::fs::read_to_string(format!("/proc/{}/status", migrator.id())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    assert!(peak.trim_end_matches("kB").trim().parse::<u32>().unwrap() < 64_000, "{peak}");
    drop(caller);
    change.assert_finished(migrator.end()).await;
    assert_eq!((b.run(&format!("STRLEN k:{id}:string")), b.run(&format!("LLEN k:{id}:list"))), (80_000_001, 4000));
}

#[tokio::test(flavor = "multi_thread")]
async fn small_hot_keys_keep_their_counts_under_an_lfu_policy() {
    let [a, b] = [(); 2].map(|()| server_with(&["maxmemory-policy allkeys-lfu", "lfu-log-factor 1"]));
    let change = Change::split(&a, &b, 20).await;
    let key = format!("k:{}:v", change.moving_id());
    script::<()>(&a, "for n = 1, 3000 do redis.call('STRLEN', KEYS[1]) end", &key);
    let count: u32 = a.run(&format!("OBJECT FREQ {key}"));
    change.migrate("").succeeds();
    assert!(count > 50 && b.run::<u32>(&format!("OBJECT FREQ {key}")) + 3 >= count);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_target_gets_the_sources_functions_and_keyspace_events() {
    let [a, b] = [server_with(&["notify-keyspace-events Ex"]), server()];
    let change = Change::split(&a, &b, 10).await;
    let library = "#!lua name=carts\nredis.register_function('one', function() return 1 end)";
    a.try_run::<String>(&["FUNCTION", "LOAD", library]).unwrap();
    change.finish("").await;
    assert_eq!(b.run::<u32>("FCALL one 0"), 1);
    assert_eq!(b.run::<Value>("CONFIG GET notify-keyspace-events"), a.run("CONFIG GET notify-keyspace-events"));
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_are_copied_from_a_server_that_does_not_allow_memory() {
    let [a, b] = [server_with(&["rename-command MEMORY \"\""]), server()];
    let change = Change::split(&a, &b, 50).await;
    change.finish("").await.says("does not allow MEMORY");
}
