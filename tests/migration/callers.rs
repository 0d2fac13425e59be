//! Programs that do not follow the record, and clients that cannot.

use crate::change::*;
use crate::support::*;
use serde_json::json;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

#[tokio::test(flavor = "multi_thread")]
async fn other_programs_are_listed_and_harmless_ones_can_be_named() {
    let [a, b] = servers();
    let replica = replica_of(&a);
    let [old, new] = [file_of([&a]), file_of([&a, &b])].map(|mut file| {
        file["shards"][0]["replicas"] = json!([replica.address()]);
        file
    });
    let change = Change::new(old, new, 100).await;
    let (_exporter, legacy) = (named_connection(&replica, "exporter"), named_connection(&a, "legacy"));
    let _other_database = named_connection(&format!("{}/5", a.url()), "neighbour");
    change.migrate("").fails().says("connections reach Redis").says("name \"exporter\"").says("name \"legacy\"");
    drop(legacy);
    change.finish("--allow-connection exporter").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pooled_connection_that_is_parked_on_database_0_is_a_caller() {
    let [a, b] = servers();
    let [old, new] = [file_of([&a]), file_of([&a, &b])].map(|mut file| {
        file["defaults"]["database"] = json!(3);
        file
    });
    let change = Change::new(old, new, 20).await;
    let mut pooled = a.connect().unwrap();
    ["SELECT 3", "GET k:1:v", "SELECT 0"].iter().for_each(|line| command(line).exec(&mut pooled).unwrap());
    change.migrate("").fails().says("last command select");
    command("GET other").exec(&mut pooled).unwrap();
    change.finish("").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_program_that_connects_anew_for_each_request_is_found() {
    let [a, b] = servers();
    let (change, has_ended) = (Change::split(&a, &b, 10).await, AtomicBool::new(false));
    let outcome = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !has_ended.load(Relaxed) {
                let mut connection = a.connect().unwrap();
                command("GET k:1:v").exec(&mut connection).unwrap();
                std::thread::sleep(std::time::Duration::from_millis(50));
            }
        });
        (change.migrate(""), has_ended.store(true, Relaxed)).0
    });
    outcome.fails().says("reach Redis by themselves");
    assert_eq!(a.keys().len(), 10);
}

#[tokio::test(flavor = "multi_thread")]
async fn wait_lists_the_callers_keeps_the_copy_in_step_and_cuts_over_when_they_have_gone() {
    let [a, b] = servers();
    let change = Change::split(&a, &b, 100).await;
    let key = format!("k:{}:n", change.moving_id());
    let (migrator, mut caller) = change.copy(&a);
    for count in 1..=3 {
        command(&format!("INCR {key}")).exec(&mut caller).unwrap();
        eventually("the copy is in step", || b.get(&key) == Some(count.to_string()));
    }
    assert_eq!(user_keys(&a).len(), 101);
    command(&format!("INCR {key}")).exec(&mut caller).unwrap();
    drop(caller);
    change.assert_finished(migrator.end()).await.says("legacy");
    assert_eq!((a.get(&key), b.get(&key).unwrap().as_str()), (None, "4"));
}

#[tokio::test(flavor = "multi_thread")]
async fn servers_without_client_need_the_operators_word_that_callers_are_down() {
    let [a, b] = [(); 2].map(|()| server_with(&["rename-command CLIENT \"\""]));
    let change = Change::split(&a, &b, 100).await;
    change.migrate("").fails().says("does not allow CLIENT").says("--stopped");
    change.finish("--stopped").await;
    assert!(command("DBSIZE").query::<u32>(&mut b.connect().unwrap()).unwrap() > 20);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_cannot_log_in_to_the_target_stops_the_cut_over_by_name() {
    let [a, b] = [server(), server_with(&["requirepass secret"])];
    let mut new = file_of([&a, &b]);
    new["shards"][1]["password"] = json!("secret");
    let change = Change::new(file_of([&a]), new, 100).await;
    let running = client(&change.old);
    change.assert_served(&running).await;
    let outcome = change.migrate("").fails().says("the client at 127.0.0.1:").says("cannot follow").says("shard b");
    assert!(!format!("{outcome:?}").contains("secret"));
    change.assert_served(&running).await;
    assert_eq!(a.keys().len(), 100);

    running.reload(topology(&change.new)).await.unwrap();
    change.migrate("").succeeds();
    change.assert_served(&running).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cache_waits_for_a_paused_client_so_that_its_deletes_count() {
    use std::io::{BufRead, BufReader, Write};
    let [a, b] = servers();
    let [old, new] = [file_of([&a]), file_of([&a, &b])].map(|file| with(file, "disposable", json!(true)));
    let change = Change::new(old, new, 100).await;
    let ids = Vec::from_iter(change.moving_ids().take(20));
    let mut paused = change.cli.command("-t old.json exec --batch").spawn().unwrap();
    let (mut input, mut answers) =
        (paused.stdin.take().unwrap(), BufReader::new(paused.stdout.take().unwrap()).lines());
    writeln!(input, "0 PING").unwrap();
    answers.next().unwrap().unwrap();
    signal(paused.id(), "STOP");
    let outcome = change.migrate("");
    let fresh = client(&change.old);
    for id in &ids {
        _ = send::<()>(fresh.write(id), &format!("SET k:{id}:v refilled")).await;
        writeln!(input, "{id} DEL k:{id}:v").unwrap();
    }
    signal(paused.id(), "CONT");
    drop(input);
    let answers = Vec::from_iter(answers.map(Result::unwrap));
    paused.wait().unwrap();
    outcome.succeeds();
    assert_eq!(answers.len(), ids.len());
    for (id, answer) in ids.iter().zip(&answers) {
        // A command that met the closed connection may fail, but none may be acknowledged in vain.
        let is_acknowledged = answer.trim_start_matches("(integer) ").parse::<u32>().is_ok();
        assert!(!is_acknowledged || b.get(&format!("k:{id}:v")).is_none(), "{id}: {answer}");
        assert_eq!(a.get(&format!("k:{id}:v")), None);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_that_is_still_in_its_handshake_is_no_caller() {
    let [a, b] = servers();
    let change = Change::split(&a, &b, 100).await;
    let mut replica = a.connect().unwrap();
    command("REPLCONF capa psync2").exec(&mut replica).unwrap();
    change.finish("").await;
}
