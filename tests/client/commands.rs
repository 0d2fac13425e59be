//! Commands, pipelines, transactions, blocking, subscriptions and batches.

use crate::support::*;
use futures_util::TryStreamExt;
use serde_json::json;
use shardwise::native::redis::{self, AsyncCommands, Cmd, Value};

#[tokio::test]
async fn commands_pipelines_transactions_and_scripts_run_on_the_ids_shard() {
    let [a, b] = servers();
    let client = client(&file_of([&a, &b]));
    let mut handle = client.write("user2");
    let () = handle.set("x", 1).await.unwrap();
    let piped: (u32, u32) =
        redis::pipe().incr("x", 1).set("y", 5).ignore().get("y").query_async(&mut handle).await.unwrap();
    let atomic: (u32, u32) = redis::pipe().atomic().incr("x", 1).incr("y", 1).query_async(&mut handle).await.unwrap();
    let script = redis::Script::new("return redis.call('INCRBY', KEYS[1], ARGV[1])");
    let scripted: u32 = script.key("x").arg(10).invoke_async(&mut handle).await.unwrap();
    assert_eq!((piped, atomic, scripted), ((2, 5), (3, 6), 13));
    assert_eq!((a.keys(), b.keys()), (vec![], vec!["x".to_owned(), "y".to_owned()]));
}

#[tokio::test]
async fn a_batch_sends_each_command_to_its_own_shard_and_answers_in_order() {
    let shards = servers::<3>();
    let file = file_of(&shards);
    let client = client(&file);
    let counts =
        client.write_batch((0..5000).map(|n| ((n % 100).to_string(), Cmd::incr(format!("k:{}:n", n % 100), 1)))).await;
    assert_eq!(counts, (0..5000).map(|n| Ok(Value::Int(n / 100 + 1))).collect::<Vec<_>>());
    for id in (0..100).map(|id| id.to_string()) {
        assert_eq!(shards[topology(&file).route(&id).index].get(&format!("k:{id}:n")).unwrap(), "50");
    }
    let mut scanned: Vec<(String, Vec<u8>)> = client.scan("k:*").try_collect().await.unwrap();
    scanned.dedup();
    assert_eq!(scanned.len(), 100);
    assert_eq!(client.scan("*").try_collect::<Vec<_>>().await.unwrap().len(), 100, "the placement record is hidden");
    let pongs = client.on_every_shard::<String>(&command("PING")).await;
    assert_eq!(pongs, ["a", "b", "c"].map(|name| (name.to_owned(), Ok("PONG".to_owned()))));
}

#[tokio::test]
async fn one_error_spoils_nothing_else_in_a_batch() {
    let shards = servers::<2>();
    let client = client(&file_of(&shards));
    client.write_batch([("1", command("SET hit 7")), ("1", command("RPUSH list x"))]).await;
    let lines = ["GET miss", "GET list", "SELECT 1", "BLPOP list 0", "SET hit 8", "GET hit"];
    let results = client.read_batch(lines.map(|line| ("1", command(line)))).await;
    let codes: Vec<_> = results.iter().map(|result| result.as_ref().err().and_then(|error| error.code())).collect();
    assert_eq!(codes, [None, Some("WRONGTYPE"), Some("REFUSED"), Some("REFUSED"), Some("REFUSED"), None]);
    assert_eq!((&results[0], &results[5]), (&Ok(Value::Nil), &Ok(Value::BulkString(b"7".to_vec()))));
    assert_eq!(send::<u32>(client.write("1"), "INCR hit").await.unwrap(), 8);
}

#[tokio::test]
async fn commands_that_would_change_a_shared_connection_are_refused_with_an_alternative() {
    let a = server();
    let client = client(&file_of([&a]));
    let cases = [
        ("select 1", "\"database\""),
        ("MULTI", "atomic()"),
        ("SUBSCRIBE c", "subscribe()"),
        ("AUTH x", "password_env"),
        ("client reply off", "of your own"),
        ("WAIT 1 0", "one pipeline"),
    ];
    for (line, alternative) in cases {
        assert_fails(send::<Value>(client.write("1"), line).await, "REFUSED", alternative);
    }
    let hidden = redis::pipe().set("x", 1).cmd("SELECT").arg(1).exec_async(&mut client.write("1")).await;
    assert_fails(hidden, "REFUSED", "SELECT");
    assert_fails(send::<Value>(client.write(&"x".repeat(65537)), "PING").await, "REFUSED", "limit");
    assert_eq!(a.keys(), [""; 0]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn watched_transactions_from_many_tasks_do_not_interleave() {
    let a = server();
    let mut file = file_of([&a]);
    file["defaults"]["pool_size"] = json!(3);
    let client = client(&file);
    let tasks = (0..8).map(|_| {
        let mut handle = client.write("1");
        tokio::spawn(async move {
            let mut committed = 0;
            while committed < 25 {
                command("WATCH n").exec_async(&mut handle).await.unwrap();
                let n: Option<u32> = handle.get("n").await.unwrap();
                let done: Option<((),)> =
                    redis::pipe().atomic().set("n", n.unwrap_or(0) + 1).query_async(&mut handle).await.unwrap();
                committed += u32::from(done.is_some());
            }
        })
    });
    futures_util::future::try_join_all(tasks).await.unwrap();
    assert_eq!(a.get("n").unwrap(), "200");
    assert_eq!(a.run::<String>("CLIENT LIST").matches("name=shardwise/").count(), 1 + 3);
}

#[tokio::test]
async fn a_full_pool_fails_in_time_and_a_dropped_watch_frees_its_place() {
    let a = server();
    let mut file = file_of([&a]);
    file["defaults"] = json!({ "pool_size": 1, "timeout_ms": 1500 });
    let client = client(&file);
    let mut holder = client.write("1");
    command("WATCH x").exec_async(&mut holder).await.unwrap();
    assert_fails(send::<()>(client.write("1"), "WATCH y").await, "UNAVAILABLE", "pool_size");
    drop(holder);
    a.exec("SET x changed");
    let mut next = client.write("1");
    command("WATCH y").exec_async(&mut next).await.unwrap();
    let done: Option<(u32,)> = redis::pipe().atomic().incr("y", 1).query_async(&mut next).await.unwrap();
    assert_eq!(done, Some((1,)), "the earlier watch must not linger");
}

#[tokio::test]
async fn a_blocking_command_holds_up_nobody_and_outlasts_the_deadline() {
    let a = server();
    let mut file = file_of([&a]);
    file["defaults"]["timeout_ms"] = json!(1500);
    let client = client(&file);
    let popped = tokio::spawn(send::<(String, String)>(client.write("1"), "BLPOP queue 0"));
    let read = tokio::spawn(send::<Value>(client.read("1"), "XREAD BLOCK 0 STREAMS events $"));
    until("both have blocked", async || a.info("blocked_clients") == "2").await;
    tokio::time::sleep(std::time::Duration::from_secs(3)).await;
    send::<Value>(client.write("1"), "RPUSH queue job").await.unwrap();
    send::<Value>(client.write("1"), "XADD events 5-1 kind created").await.unwrap();
    assert_eq!(popped.await.unwrap().unwrap().1, "job");
    assert!(format!("{:?}", read.await.unwrap().unwrap()).contains("5-1"));
    assert_eq!(send::<Value>(client.write("1"), "BLPOP queue 0.05").await.unwrap(), Value::Nil);
    assert_fails(send::<Value>(client.write("1"), "BLPOP queue soon").await, "REDIS", "timeout");
}

#[tokio::test]
async fn a_script_s_error_cannot_pass_for_one_that_is_safe_to_retry() {
    let a = server();
    let client = client(&file_of([&a]));
    let script = redis::Script::new("redis.call('INCR', 'n') return {err = 'UNAVAILABLE just a word'}");
    let error = shardwise::native::Error::from(script.invoke_async::<_, ()>(&mut client.write("1")).await.unwrap_err());
    assert!(matches!(error.retry_method(), redis::RetryMethod::NoRetry), "{error:?}");
    assert_fails(Err::<(), _>(error), "REDIS", "UNAVAILABLE just a word");
}

#[tokio::test]
async fn a_subscription_reports_a_gap_and_goes_on_after_a_restart() {
    let mut a = server();
    let client = client(&file_of([&a]));
    let mut news = client.write("1").subscribe(&["news", "weather"]).await.unwrap();
    let mut everything = client.write("1").psubscribe("*").await.unwrap();
    assert_eq!(send::<u32>(client.write("1"), "PUBLISH weather rain").await.unwrap(), 2);
    assert_eq!(news.next_message().await.unwrap().get_payload::<String>().unwrap(), "rain");
    assert_eq!(everything.next_message().await.unwrap().get_channel_name(), "weather");
    drop(everything);
    a.restart().unwrap();
    assert!(news.next_message().await.is_err());
    until("it has subscribed again", async || a.run::<u32>("PUBLISH news back") == 1).await;
    assert_eq!(news.next_message().await.unwrap().get_payload::<String>().unwrap(), "back");
}
