//! A retired primary never takes its shard back, and its successor never falls back to it.

use crate::site::*;
use crate::support::*;
use serde_json::{Value, json};
use shardwise::native::admin::Adoption;
use shardwise::native::local::LocalServer;

/// A deployment whose shard `a` has a primary and one replica.
pub fn with_replica(old: &LocalServer, new: &LocalServer, others: &[&LocalServer]) -> (Value, Cli) {
    let mut first = file_of([&[old], others].concat());
    place(&mut first, old, &[new]);
    fill(&first, "before");
    new.wait_until_following(old);
    (first.clone(), Cli::new(&first))
}

fn starts_as_replica(server: &LocalServer) -> bool {
    std::fs::read_to_string(server.folder().join("redis.conf")).unwrap().contains("replicaof")
}

#[test]
fn an_old_file_does_not_lead_back_to_a_former_primary_while_the_present_one_is_down() {
    let [mut old, b] = servers();
    let mut new = replica_of(&old);
    let (first, cli) = with_replica(&old, &new, &[&b]);
    let configuration = std::fs::read(old.folder().join("redis.conf")).unwrap();
    edit(&cli, |file| place(file, &new, &[&old]));
    cli.run("migrate --yes").succeeds();
    old.wait_until_following(&new);
    old.save();
    std::fs::write(old.folder().join("redis.conf"), configuration).unwrap();
    old.restart().unwrap();
    fill(&first, "after");
    new.save();
    new.kill();
    let id = id_on(&first, "a");
    Cli::new(&first).run(&format!("exec {id} GET {}", key(&id))).fails();
    new.restart().unwrap();
    assert_eq!(count(&first, "after"), IDS);
}

#[test]
fn a_client_that_was_cut_off_with_its_only_primary_finds_the_successor() {
    let (old, new) = (server(), server());
    let relay = relay::Relay::to(&old);
    new.exec(&format!("REPLICAOF 127.0.0.1 {}", old.port()));
    let mut first = file_of([&old]);
    place(&mut first, &old, &[&new]);
    first["shards"][0]["primary"] = relay.address().into();
    let (cli, mut elsewhere) = (Cli::new(&first), first.clone());
    fill(&first, "before");
    new.wait_until_following(&old);
    // It alone still reaches the old primary.
    elsewhere["shards"][0]["primary"] = old.address().into();
    let callers = Callers::start(&elsewhere);
    drop(relay);
    new.exec("REPLICAOF NO ONE");
    edit(&cli, |file| place(file, &new, &[]));
    cli.run("adopt --yes").succeeds();
    let before = new.get("k:c0:n");
    eventually("the callers write to the successor", || new.get("k:c0:n") != before);
    callers.stop();
}

#[test]
fn adopt_refuses_for_writes_while_it_asks_and_for_those_that_a_restart_hides() {
    // A ping to its replica could fall just after the promotion, and count as a write.
    let mut old = server_with(&["repl-ping-replica-period 3600"]);
    let new = replica_of(&old);
    let (first, cli) = with_replica(&old, &new, &[]);
    new.exec("REPLICAOF NO ONE");
    let mut promoted = first.clone();
    place(&mut promoted, &new, &[]);
    block_on(async {
        let adoption = Adoption::prepare(topology(&promoted), &|_, _| ()).await.unwrap();
        assert_eq!(adoption.objection(), None);
        old.exec(&format!("SET {} meanwhile", key(0)));
        assert!(adoption.commit().await.unwrap_err().to_string().contains("would be lost"));
    });
    old.save();
    old.restart().unwrap();
    cli.save("topology.json", &promoted);
    cli.run("adopt --yes").fails().says("a restart has hidden");
    assert_eq!(count(&first, "meanwhile"), 1);
}

#[test]
fn a_promotion_by_hand_is_noted_in_the_configuration_file() {
    let mut old = server();
    let new = replica_of(&old);
    let (_, cli) = with_replica(&old, &new, &[]);
    old.kill();
    new.exec("REPLICAOF NO ONE");
    edit(&cli, |file| place(file, &new, &[]));
    cli.run("adopt --yes").succeeds();
    assert!(!starts_as_replica(&new));
}

#[test]
fn a_replica_that_a_restart_would_demote_is_refused_or_if_its_primary_is_dead_reported() {
    let [mut old, b] = servers();
    let new = server_with(&[
        &format!("replicaof 127.0.0.1 {}", old.port()),
        "user default on nopass ~* &* +@all -config|rewrite",
    ]);
    let (first, cli) = with_replica(&old, &new, &[&b]);
    edit(&cli, |file| place(file, &new, &[]));
    cli.run("migrate --yes").fails().says("start it without replicaof");
    assert_eq!(new.info("role"), "slave");
    old.kill();
    cli.run("migrate --yes").fails().says("is the primary now").says("remove replicaof");
    assert_eq!(count(&first, "before"), IDS);
    cli.run("migrate --yes").succeeds();
}

#[test]
fn another_run_notes_the_promotion_and_repoints_a_replica_that_a_switch_has_left_behind() {
    let [old, b] = servers();
    let (new, other) = (replica_of(&old), replica_of(&old));
    let (_, cli) = with_replica(&old, &new, &[&b]);
    other.wait_until_following(&old);
    let configuration = std::fs::read(new.folder().join("redis.conf")).unwrap();
    edit(&cli, |file| place(file, &new, &[&other]));
    [&old, &other].iter().for_each(|server| server.exec("ACL SETUSER default -replicaof"));
    cli.run("migrate --yes").fails().says("refuses REPLICAOF");
    std::fs::write(new.folder().join("redis.conf"), configuration).unwrap();
    other.exec("ACL SETUSER default +replicaof");
    cli.run("migrate --yes").succeeds();
    assert_eq!((other.info("master_port"), starts_as_replica(&new)), (new.port().to_string(), false));
}

#[test]
fn two_shards_switch_back_in_one_edit() {
    let [a, b] = servers();
    let (other_a, other_b, first) = (replica_of(&a), replica_of(&b), file_of([&a, &b]));
    let cli = Cli::new(&first);
    fill(&first, "kept");
    cli.run("migrate --yes").succeeds();
    for pairs in [[(&other_a, &a), (&other_b, &b)], [(&a, &other_a), (&b, &other_b)]] {
        for (shard, (to, from)) in pairs.into_iter().enumerate() {
            to.wait_until_following(from);
            edit(&cli, |file| {
                (file["shards"][shard]["primary"], file["shards"][shard]["replicas"]) =
                    (to.address().into(), json!([from.address()]))
            });
        }
        cli.run("migrate --yes").succeeds();
    }
    assert_eq!(count(&first, "kept"), IDS);
}

fn saving_server() -> LocalServer {
    server_with(&["save 3600 1"])
}

#[test]
fn a_shard_that_crashes_after_a_promotion_still_tells_old_files_of_it() {
    for command in ["migrate --yes", "adopt --yes"] {
        let (mut old, mut b) = (server(), saving_server());
        let (new, first) = (replica_of(&old), file_of([&old, &b]));
        let cli = Cli::new(&first);
        fill(&first, "before");
        new.wait_until_following(&old);
        [&old, &b].iter().for_each(|server| server.save());
        old.kill();
        if command.starts_with("adopt") {
            new.exec("REPLICAOF NO ONE");
        }
        edit(&cli, |file| place(file, &new, &[]));
        cli.run(command).succeeds();
        [&mut old, &mut b].into_iter().for_each(|server| server.restart().unwrap());
        fill(&first, "after");
        assert_eq!(count(&cli.load("topology.json"), "after"), IDS, "{command}");
    }
}

#[test]
fn a_shard_that_was_down_during_a_promotion_is_told_of_it_by_any_client_that_knows() {
    let [mut old, mut b] = servers();
    let (new, first) = (replica_of(&old), file_of([&old, &b]));
    let cli = Cli::new(&first);
    fill(&first, "before");
    new.wait_until_following(&old);
    [&old, &b].iter().for_each(|server| server.save());
    [&mut old, &mut b].into_iter().for_each(LocalServer::kill);
    edit(&cli, |file| place(file, &new, &[]));
    cli.run("migrate --yes --replica-wait 1").fails();
    [&mut old, &mut b].into_iter().for_each(|server| server.restart().unwrap());
    Cli::new(&first).run(&format!("exec {} PING", id_on(&first, "b"))).succeeds();
    assert_eq!((&b.record()["run"], &b.record()["topology"]["epoch"]), (&json!(b.info("run_id")), &json!(1)));
    let callers = Callers::start(&cli.load("topology.json"));
    eventually("the record names the successor", || b.record()["topology"]["shards"][0]["primary"] == new.address());
    callers.stop();
}

#[test]
fn a_replica_that_a_restart_has_made_a_primary_takes_over_only_by_adoption() {
    let [mut old, b, mut new] = servers();
    new.exec(&format!("REPLICAOF 127.0.0.1 {}", old.port()));
    let (first, cli) = with_replica(&old, &new, &[&b]);
    new.save();
    new.restart().unwrap();
    fill(&first, "after");
    old.kill();
    edit(&cli, |file| place(file, &new, &[]));
    cli.run("migrate --yes").fails().says("may lack many writes");
    cli.run("adopt --yes").succeeds();
    assert_eq!(count(&first, "before"), filled(&new).len());
}

#[test]
fn a_shrink_stays_finished_when_the_other_shard_crashes() {
    let (mut a, mut b) = (saving_server(), saving_server());
    let first = file_of([&a, &b]);
    let cli = Cli::new(&first);
    fill(&first, "kept");
    edit(&cli, |file| _ = file["shards"].as_array_mut().unwrap().pop());
    cli.run("migrate --yes").succeeds();
    b.kill();
    a.restart().unwrap();
    cli.run("doctor").succeeds();
    assert_eq!(count(&first, "kept"), IDS);
}

#[test]
fn a_cache_that_returns_to_a_retired_server_has_no_stale_value() {
    let [mut old, b, mut new] = servers();
    let mut first = file_of([&old, &b]);
    first["disposable"] = true.into();
    let cli = Cli::new(&first);
    fill(&first, "stale");
    old.save();
    old.kill();
    edit(&cli, |file| place(file, &new, &[]));
    cli.run("adopt --yes").succeeds();
    fill(&first, "fresh");
    new.kill();
    old.restart().unwrap();
    edit(&cli, |file| place(file, &old, &[]));
    cli.run("adopt --yes").succeeds().says("purged");
    assert_eq!((count(&first, "stale"), count(&first, "fresh")), (0, filled(&b).len()));
}
