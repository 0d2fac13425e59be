//! What the proxy answers by itself is what Redis would answer in its place.

use crate::caller::Caller;
use crate::oracle::as_on_one_redis;
use crate::site::{Site, signal};
use crate::support::proxy::Proxy;
use crate::support::*;

/// Shard `a` has no replica, and shard `b` has this one.
fn half_replicated(options: &str) -> (Site, shardwise::native::local::LocalServer) {
    let mut replica = None;
    let site = Site::edited(options, |file, shards| {
        file["defaults"]["timeout_ms"] = 3000.into();
        file["shards"][1]["replicas"] = vec![replica.insert(replica_of(&shards[1])).address()].into();
    });
    (site, replica.unwrap())
}

#[test]
fn wait_covers_a_write_whichever_connection_it_took() {
    let (site, replica) = half_replicated("");
    let large = "v".repeat(2_000_000);
    let writes = |key: &str| {
        [
            vec![format!("SET {key} 1")],
            vec![format!("WATCH {key}"), "MULTI".to_owned(), format!("SET {key} 2"), "EXEC".to_owned()],
            vec![format!("SET {key} {large}")],
            vec![format!("BLMOVE {key}:l {key}:l LEFT RIGHT 1")],
        ]
    };
    let (of_a, of_b, process) = (site.key_on("a", "x"), site.key_on("b", "x"), replica.info("process_id"));
    site.caller().pipeline([&of_a, &of_b].map(|key| format!("RPUSH {key}:l one two")));
    for (on_a, on_b) in writes(&of_a).into_iter().zip(writes(&of_b)) {
        let mut caller = site.caller();
        caller.gets(&format!("EXISTS {of_a}:none"), "0");
        signal(&process, "STOP");
        caller.pipeline(on_b);
        caller.gets("WAIT 1 300", "0");
        signal(&process, "CONT");
        caller.gets("WAIT 1 0", "1").gets("WAIT 1 0", "1").pipeline(on_a);
        caller.gets("WAIT 1 100", "0");
    }
}

#[test]
fn wait_is_true_for_a_user_with_no_channels() {
    let outcome = as_on_one_redis(|stage| {
        let replica = replica_of(stage.server);
        stage.server.exec("ACL SETUSER default resetchannels");
        let (process, mut caller) = (replica.info("process_id"), stage.caller());
        signal(&process, "STOP");
        let stopped = caller.gets(&format!("SET {} 1", stage.key("x")), "OK").ask("WAIT 1 300");
        signal(&process, "CONT");
        let running = caller.ask("WAIT 1 0");
        drop(replica);
        eventually("it has gone", || stage.server.info("connected_slaves") == "0");
        [stopped, running, caller.ask("WAIT 1 100")]
    });
    assert_eq!(outcome, ["0", "1", "0"]);
}

#[test]
fn waitaof_waits_for_the_disk() {
    as_on_one_redis(|stage| {
        stage.server.exec("CONFIG SET appendonly yes");
        eventually("it has its file", || stage.server.info("aof_rewrite_in_progress") == "0");
        stage.server.exec("CONFIG SET appendfsync no");
        let mut caller = stage.caller();
        let unsynced = caller.gets(&format!("SET {} 1", stage.key("x")), "OK").ask("WAITAOF 1 0 300");
        stage.server.exec("CONFIG SET appendfsync always");
        let synced = caller.gets(&format!("SET {} 2", stage.key("x")), "OK").ask("WAITAOF 1 0 0");
        // Before Redis 7.2 both are errors, which quote their arguments.
        [unsynced, synced].map(|reply| reply.chars().take(20).collect::<String>())
    });
}

#[test]
fn wait_asks_only_the_shards_that_have_unconfirmed_writes() {
    let (mut site, _replica) = half_replicated("");
    let (of_a, of_b, mut caller) = (site.key_on("a", "x"), site.key_on("b", "x"), site.caller());
    caller.gets(&format!("GET {of_a}"), "nil");
    site.shards[0].kill();
    caller.gets(&format!("SET {of_b} 1"), "OK").gets("WAIT 1 0", "1");
}

#[test]
fn wait_follows_writes_that_have_moved() {
    let (mut site, _replica) = half_replicated("");
    let mut caller = site.caller();
    caller.pipeline(ids_on(&site.file, "b").take(50).map(|id| format!("SET k:{id}:x 1")));
    caller.gets("WAIT 1 0", "1");
    site.grow();
    caller.gets("WAIT 1 100", "0");
}

#[test]
fn wait_confirms_no_write_that_a_failover_may_have_lost() {
    let (mut site, others) = Site::with_sentinels();
    let (key, mut caller) = (site.key_on("a", "x"), site.caller());
    caller.gets(&format!("SET {key} 1"), "OK");
    site.fail_over(&others[0]);
    let _replica = replica_of(&others[0]);
    caller.gets("WAIT 1 5000", "0").gets(&format!("SET {key} 2"), "OK").gets("WAIT 1 0", "1");
}

#[test]
fn each_port_answers_as_the_server_that_it_stands_in_for() {
    let (mut site, _replica) = half_replicated("--pairs --read-listen 127.0.0.1:0");
    let port = |address: String| address.rsplit(':').next().unwrap().to_owned();
    for (replica, primary) in
        [(site.proxy.read_address(), site.proxy.address()), (site.proxy.slave_address(1), site.proxy.master_address(1))]
    {
        let mut caller = Caller::to(&replica);
        caller
            .gets("ROLE", &format!("[slave 127.0.0.1 {} connected 0]", port(primary)))
            .is_refused("WAIT 0 0", "replica");
        assert!(caller.ask("INFO replication").contains("role:slave") && caller.ask("HELLO").contains("role replica"));
    }
    let mut pairs = [0, 1].map(|pair| Caller::to(&site.proxy.master_address(pair)));
    eventually("it has seen the replica", || pairs[1].ask("INFO").contains("connected_slaves:1"));
    pairs[1].gets("WAIT 1 0", "1");
    assert!(site.caller().ask("INFO").contains("connected_slaves:0"));
    site.shards[0].kill();
    site.wait_until_down("a");
    pairs[0].is_refused("PING", "LOADING").is_refused("INFO", "LOADING");
    pairs[1].gets("PING", "PONG");
}

#[test]
fn a_script_s_error_is_only_a_reply() {
    let site = Site::new("");
    let (key, mut caller, mut watcher) = (site.key_on("a", "x"), site.caller(), site.caller());
    watcher.gets(&format!("WATCH {key}"), "OK");
    for code in ["READONLY", "UNAVAILABLE", "OUTCOMEUNKNOWN", "LOADING"] {
        caller.gets(&format!("EVAL return·{{err='{code}·says·Lua'}} 1 {key}"), &format!("-{code} says Lua"));
    }
    std::thread::sleep(std::time::Duration::from_millis(200));
    watcher.gets("MULTI", "OK").gets(&format!("INCR {key}"), "QUEUED").gets("EXEC", "[1]");
    assert!(!site.proxy.log().contains("lost the connection"));
}

#[test]
fn keys_of_several_ids_get_crossslot_and_are_named() {
    let site = Site::new("");
    let named = "-CROSSSLOT the keys k:1:a (id 1) and k:2:b (id 2)";
    let mut caller = site.caller();
    caller.is_refused("SUNION k:1:a k:1:b k:2:b", named).is_refused("GET unplaced", "-REFUSED no rule");
    caller
        .gets("MULTI", "OK")
        .gets("GET k:1:a", "QUEUED")
        .is_refused("GET k:2:b", named)
        .is_refused("EXEC", "EXECABORT");
    caller.gets("WATCH k:1:a", "OK").is_refused("WATCH k:2:b", named);
}

/// Renamed commands stand in for those of modules and of later servers.
#[test]
fn a_command_that_the_table_lacks_goes_by_its_flags() {
    let renames = ["BLMOVE BLMOVELATER", "INCRBY MODULE.ADD", "SINTERCARD MODULE.COUNT", "MGET JSON.MGET"];
    let config = renames.map(|rename| format!("rename-command {rename}"));
    let shards = [(); 2].map(|()| server_with(&Vec::from_iter(config.iter().map(String::as_str))));
    let proxy = Proxy::start(&Cli::new(&file_of(&shards)), "--threads 1");
    let (mut blocked, mut caller) = (Caller::to(&proxy.address()), Caller::to(&proxy.address()));

    blocked.send("BLMOVELATER k:1:from k:1:to LEFT LEFT 0");
    eventually("it has blocked", || shards.iter().any(|shard| shard.info("blocked_clients") == "1"));
    caller.gets("RPUSH k:1:from job", "1").gets("BLMOVELATER k:1:from k:1:to LEFT LEFT 0.1", "nil");
    assert_eq!(blocked.next(), "job");

    let reads = || shards.iter().map(|shard| shard.info("total_reads_processed").parse::<u32>().unwrap()).sum::<u32>();
    let before = reads();
    let counts = caller.pipeline((0..2000).map(|at| format!("MODULE.ADD k:{}:n 1", at % 4)));
    assert!(counts[1999] == "500" && reads() - before < 1000, "they are pipelined");

    caller.gets("JSON.MGET k:0:n k:1:n k:9:n k:2:n $", "[500 500 nil 500]");
    caller.gets("SADD k:1:s x", "1").gets("MODULE.COUNT 2 k:1:s k:1:s LIMIT 5", "1");
    caller.is_refused("MODULE.COUNT 2 k:1:s k:2:s", "CROSSSLOT");
}

#[test]
fn replies_can_be_turned_off_and_skipped() {
    as_on_one_redis(|stage| {
        let (incr, mut caller) = (format!("INCR {}", stage.key("n")), stage.caller());
        let script = [
            "CLIENT REPLY OFF",
            &incr,
            "MGET k:1:x k:2:x",
            "NONSENSE",
            "CLIENT REPLY SKIP",
            "CLIENT REPLY ON",
            &incr,
            "CLIENT REPLY SKIP",
            "MGET k:1:x k:2:x",
            &incr,
            "CLIENT REPLY SKIP",
            "CLIENT REPLY ON",
            "CLIENT REPLY MAYBE",
            "CLIENT REPLY OFF",
            "SUBSCRIBE c",
            "RESET",
            "ECHO end",
        ];
        script.into_iter().for_each(|line| _ = caller.send(line));
        Vec::from_iter(std::iter::repeat_with(|| caller.next()).take_while(|reply| reply != "end"))
    });
}

#[test]
fn a_script_that_never_ends_makes_its_server_busy_until_it_is_killed() {
    let outcome = as_on_one_redis(|stage| {
        stage.server.exec("CONFIG SET lua-time-limit 100");
        let (key, mut runner, mut others) = (stage.key("x"), stage.caller(), [stage.caller(), stage.caller()]);
        others.iter_mut().for_each(|other| _ = other.gets(&format!("GET {key}"), "nil"));
        runner.send(&format!("EVAL while·true·do·end 1 {key}"));
        eventually("it is busy", || stage.server.connect().is_ok_and(|mut it| command("PING").exec(&mut it).is_err()));
        std::thread::sleep(std::time::Duration::from_secs(1));
        let mut replies = Vec::from_iter(others.iter_mut().map(|other| other.ask(&format!("GET {key}"))));
        replies.extend([others[0].ask("SCRIPT KILL"), runner.next(), others[1].ask("SCRIPT KILL")]);
        Vec::from_iter(replies.iter().map(|reply| reply.split(' ').next().unwrap().to_owned()))
    });
    assert_eq!(outcome, ["-BUSY", "-BUSY", "OK", "-ERR", "-NOTBUSY"]);
}

#[test]
fn the_commands_of_a_caller_that_reads_no_reply_all_run() {
    as_on_one_redis(|stage| {
        let (count, list) = (stage.key("n"), stage.key("l"));
        stage.caller().write(&crate::caller::pack(["INCR", &count]).repeat(400));
        let lines =
            ["SELECT 0".to_owned(), format!("WATCH {list}"), "MULTI".into(), format!("RPUSH {list} x"), "EXEC".into()];
        stage.caller().write(&lines.map(|line| crate::caller::pack(crate::caller::words(&line))).concat());
        eventually("all have run", || {
            stage.server.get(&count).as_deref() == Some("400") && stage.server.keys().len() == 2
        });
        let mut popper = stage.caller();
        popper.send(&format!("BLPOP {list} 0")).socket().shutdown(std::net::Shutdown::Write).unwrap();
        popper.last_words()
    });
}

#[test]
fn asking_again_counts_no_replica_that_lacks_the_write() {
    let outcome = as_on_one_redis(|stage| {
        let (replicas, mut caller) = ([replica_of(stage.server), replica_of(stage.server)], stage.caller());
        signal(&replicas[0].info("process_id"), "STOP");
        caller.gets(&format!("SET {} 1", stage.key("x")), "OK").gets("WAIT 1 0", "1");
        std::thread::sleep(std::time::Duration::from_secs(3));
        [caller.ask("WAIT 1 0"), caller.ask("WAIT 2 100")]
    });
    assert_eq!(outcome, ["1", "1"]);
}
