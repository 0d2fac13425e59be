//! No command deletes the last copy of a write, hides keys, or brings deleted ones back.

use crate::site::*;
use crate::support::relay::Relay;
use crate::support::*;
use serde_json::{Value, json};
use shardwise::native::local::LocalServer;
use shardwise::native::redis::Cmd;
use std::process::Child;

/// Words of the request that begins a server's save.
const SAVE: &str = "*1\r\n$6\r\nBGSAVE";

/// One filled shard, and a file that adds a second.
fn about_to_grow(source: String, target: String) -> (Value, Cli) {
    let first = file_at([source.clone()]);
    fill(&first, "old");
    (first, Cli::new(&file_at([source, target])))
}

/// Runs a command until the relay holds a request with these words.
fn run_until(cli: &Cli, line: &str, relay: &Relay, words: &str) -> Child {
    relay.set(|faults| faults.holds = Some(words.to_owned()));
    let child = cli.command(line).spawn().unwrap();
    relay.wait_until_holding();
    child
}

fn go_on(relay: &Relay, child: Child) -> Outcome {
    relay.set(|faults| faults.holds = None);
    child.wait_with_output().unwrap().into()
}

fn kill(relay: &Relay, mut child: Child) {
    child.kill().unwrap();
    go_on(relay, child);
}

fn await_record(server: &LocalServer) {
    eventually("a client puts the record back", || !server.record().is_null());
}

#[test]
fn a_cut_over_is_forgotten_with_the_keys_of_a_target_that_is_flushed() {
    let (a, b) = (server(), server_with(&["save 3600 1"]));
    let relay = Relay::to(&b);
    let (first, cli) = about_to_grow(a.address(), relay.address());
    let callers = Callers::start(&first);
    kill(&relay, run_until(&cli, "migrate --yes", &relay, SAVE));
    callers.await_service();
    assert!(!b.record()["handover"]["taken"].is_null());
    b.exec("FLUSHALL");
    await_record(&b);
    cli.run("migrate --yes").succeeds();
    assert_eq!(count(&first, "old"), IDS);
}

#[test]
fn a_source_is_not_trimmed_once_its_target_has_been_flushed() {
    let [a, b] = servers();
    let relay = Relay::to(&b);
    let (first, cli) = about_to_grow(a.address(), relay.address());
    let _callers = Callers::start(&first);
    let migrator = run_until(&cli, "migrate --yes", &relay, r#""moved""#);
    eventually("the source knows of the cut-over", || !a.record()["topology"]["migration"]["moved"].is_null());
    kill(&relay, migrator);
    eventually("the target knows of it", || !b.record()["topology"]["migration"]["moved"].is_null());
    b.exec("FLUSHALL");
    await_record(&b);
    for command in ["migrate --yes", "migrate --cancel"] {
        cli.run(command).fails().says("repair --revive b");
    }
    cli.run("repair --yes --revive b");
    cli.run("migrate --yes --accept-restart b").succeeds();
    assert_eq!(count(&first, "old"), IDS);
}

#[test]
fn a_key_that_is_written_on_the_source_after_its_cut_over_is_kept() {
    let (a, b) = (server(), server_with(&["save 3600 1"]));
    let relay = Relay::to(&b);
    let (_, cli) = about_to_grow(a.address(), relay.address());
    let migrator = run_until(&cli, "migrate --yes", &relay, SAVE);
    let moved = filled(&b).remove(0);
    a.try_run::<()>(&["EVAL", "redis.call('SET', ARGV[1], 'late')", "0", &moved]).unwrap();
    go_on(&relay, migrator).succeeds().says("Kept 1 key on shard a");
    assert_eq!((a.get(&moved).unwrap().as_str(), filled(&a).len() + filled(&b).len()), ("late", IDS + 1));
    cli.run("doctor").fails().says("shardwise repair");
}

#[test]
fn a_source_is_not_trimmed_while_an_unlisted_replica_of_a_target_that_refuses_wait_is_behind() {
    let (a, b, replica) = (server(), server_with(&["rename-command WAIT \"\""]), server());
    let replication = Relay::to(&b);
    replica.exec(&format!("REPLICAOF {}", replication.address().replace(':', " ")));
    replica.wait_until_following(&b);
    let (first, cli) = about_to_grow(a.address(), b.address());
    replication.set(|faults| faults.holds = Some("ACK".to_owned()));
    cli.run("migrate --yes --replica-wait 1").fails().says("has not caught up");
    assert_eq!(filled(&a).len(), IDS);
    replication.set(|faults| faults.holds = None);
    cli.run("migrate --yes").succeeds();
    assert_eq!((count(&first, "old"), filled(&replica)), (IDS, filled(&b)));
}

#[test]
fn the_check_finds_a_refused_tracking_or_save_and_takes_no_word_against_a_connected_client() {
    let (a, b) = (server(), server_with(&["save 3600 1"]));
    let (first, cli) = about_to_grow(a.address(), b.address());
    b.exec("ACL SETUSER default -bgsave");
    cli.run("migrate --check").fails().says("does not allow BGSAVE");
    b.exec("ACL SETUSER default +bgsave");
    a.exec("ACL SETUSER default -client +client|list +client|setname +client|id");
    cli.run("migrate --check").fails().says("CLIENT TRACKING").says("--stopped");
    let callers = Callers::start(&first);
    cli.run("migrate --yes --stopped").fails().says("a proxy or client is connected");
    callers.noticed_nothing(&first);
    cli.run("migrate --yes --stopped --pinned-to a").succeeds().says("--pinned-to moves nothing");
    assert_eq!(count(&first, "old"), IDS);
}

#[test]
fn a_long_copy_outlasts_a_short_restart_of_its_target() {
    let [a, mut b] = servers();
    let (first, cli) = about_to_grow(a.address(), b.address());
    let migrator = cli.command("migrate --yes --rate 50 --replica-wait 1").spawn().unwrap();
    eventually("the copy has run for over a second", || filled(&b).len() > 60);
    b.restart().unwrap();
    Outcome::from(migrator.wait_with_output().unwrap()).succeeds();
    assert_eq!(count(&first, "old"), IDS);
}

#[test]
fn a_source_that_evicts_all_that_is_unused_keeps_the_migrators_token() {
    let (a, b) = (server_with(&["maxmemory 8mb", "maxmemory-policy allkeys-lru", "maxmemory-samples 64"]), server());
    let (_, cli) = about_to_grow(a.address(), b.address());
    let mut migrator = cli.command("migrate --yes --rate 20").spawn().unwrap();
    eventually("the copy begins", || !filled(&b).is_empty());
    let mut written = 0;
    while migrator.try_wait().unwrap().is_none() {
        a.exec(&format!("SETRANGE k:0:{written} 100000 x"));
        std::thread::sleep(std::time::Duration::from_millis(60));
        written += 1;
    }
    let outcome = Outcome::from(migrator.wait_with_output().unwrap()).succeeds();
    assert!(!outcome.stderr.contains("token") && a.info("evicted_keys") != "0", "{}", outcome.stderr);
}

#[test]
fn adopt_keeps_a_cut_over_that_is_decided_while_it_asks() {
    let (a, b) = (server(), server_with(&["save 3600 1"]));
    let relay = Relay::to(&b);
    let (first, cli) = about_to_grow(a.address(), relay.address());
    let migrator = run_until(&cli, "migrate --yes", &relay, ":v\r\n");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let file = topology(&cli.load("topology.json"));
    let adoption = runtime.block_on(shardwise::native::admin::Adoption::prepare(file, &|_, _| ())).unwrap();
    kill(&relay, migrator);
    kill(&relay, run_until(&cli, "migrate --yes", &relay, SAVE));
    fill(&first, "new");
    runtime.block_on(adoption.commit()).unwrap();
    assert_eq!(count(&first, "new"), IDS);
    cli.run("migrate --yes").succeeds();
    assert_eq!(count(&first, "new"), IDS);
}

#[test]
fn a_cache_gives_no_older_value_when_its_new_shard_crashes_and_the_migrator_dies() {
    let [a, mut b] = servers();
    let relay = Relay::to(&a);
    let [mut first, mut grown] = [file_at([relay.address()]), file_at([relay.address(), b.address()])];
    (first["disposable"], grown["disposable"]) = (true.into(), true.into());
    fill(&first, "old");
    // The source's record goes from asking for answers to none once the target has decided.
    let migrator = run_until(&Cli::new(&grown), "migrate --yes", &relay, r#"","offers":{"b""#);
    fill(&first, "new");
    kill(&relay, migrator);
    assert!(!filled(&b).is_empty());
    restart_empty(&mut b);
    assert_eq!((count(&first, "old"), count(&first, "new") < IDS), (0, true));
}

#[test]
fn a_backup_from_before_the_first_record_has_stale_copies_and_no_strays() {
    let [mut a, b] = servers();
    (0..IDS).for_each(|id| a.exec(&format!("SET {} old", key(id))));
    let (backup, first) = (back_up(&a), file_of([&a]));
    let cli = Cli::new(&first);
    cli.run("adopt --yes").succeeds();
    add_shard(&cli, "b", &b);
    on_every_id(&first, Cmd::del);
    for accepts_first in [false, true] {
        restore(&mut a, &backup);
        if accepts_first {
            cli.run("adopt --yes").succeeds();
        }
        cli.run("repair --yes").fails().says("--save");
        cli.run("repair --yes --force").succeeds().says("saved in shardwise-deleted-");
        assert_eq!(filled(&b), [""; 0]);
    }
    let mut folders = std::fs::read_dir(cli.path("")).unwrap().flatten();
    assert!(folders.any(|folder| folder.path().join("a.resp").metadata().is_ok_and(|file| file.len() > 1000)));
}

#[test]
fn adopt_refuses_data_that_another_hash_has_placed_and_swapped_shards_beside_a_loss() {
    let shards = servers::<3>();
    (0..IDS).for_each(|id| shards[id / 7 % 3].exec(&format!("SET {} 1", key(id))));
    Cli::new(&file_of(&shards)).run("adopt --yes").fails().says("another hash");

    let [mut a, mut b, c] = servers();
    fill(&file_of([&a, &b, &c]), "kept");
    let backups = [back_up(&a), back_up(&b)];
    for (server, backup) in [&mut b, &mut a].into_iter().zip(&backups) {
        restore(server, backup);
        server.exec("DEL shardwise:placement");
    }
    let cli = Cli::new(&file_of([&a, &b, &c]));
    cli.run("adopt --yes").fails().says("check the order of the shards");
}

#[test]
fn keys_that_a_changed_rule_would_misplace_are_no_orphans() {
    let shards = servers::<2>();
    let mut file = file_of(&shards);
    file["keys"] = json!(["doc:<id>"]);
    batch(&file, (0..8).map(|id| (format!("{id}:drafts"), Cmd::set(format!("doc:{id}:drafts"), 1))));
    batch(&file, (0..8).map(|id| (format!("{id}:draft"), Cmd::set(format!("doc:{id}:draft"), 1))));
    file["keys"] = json!(["doc:<id>:*", "doc:<id>"]);
    Cli::new(&file).run("migrate --yes --orphans saved").fails().says("out of view");
    assert_eq!(shards[0].keys().len() + shards[1].keys().len(), 16);
}

#[test]
fn a_stray_that_a_killed_repair_has_sent_is_not_sent_again() {
    let [a, b] = servers();
    let relay = Relay::to(&a);
    let file = file_at([relay.address(), b.address()]);
    let cli = Cli::new(&file);
    fill(&file, "home");
    let strays = Vec::from_iter(ids_on(&file, "b").take(5).map(|id| format!("k:{id}:stray")));
    strays.iter().for_each(|stray| a.exec(&format!("SET {stray} 1")));
    let repair = run_until(&cli, "repair --yes", &relay, "UNLINK");
    // Rewriting a watched key voids the request that the relay still holds.
    a.exec(&format!("SET {} 1", strays[0]));
    kill(&relay, repair);
    assert_eq!(b.run::<usize>(&format!("DEL {}", strays.join(" "))), 5);
    cli.run("repair --yes").fails().says("5 in conflict");
    cli.run("repair --yes --delete --save removed").succeeds();
    assert_eq!(a.keys().len() + b.keys().len(), IDS);
}
