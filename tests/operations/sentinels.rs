//! Shards under Sentinels.

use crate::site::*;
use crate::support::*;
use serde_json::{Value, json};
use shardwise::native::local::LocalServer;

/// Two shards, of which `a` has a replica and Sentinels.
struct Watched {
    old: LocalServer,
    new: LocalServer,
    b: LocalServer,
    sentinels: [LocalServer; 3],
    file: Value,
}

/// They do not take a busy machine for a dead primary.
fn patient_sentinels_of(primary: &LocalServer) -> [LocalServer; 3] {
    let sentinels = sentinels_of(primary);
    sentinels.iter().for_each(|it| it.exec("SENTINEL SET main down-after-milliseconds 20000 failover-timeout 20000"));
    sentinels
}

impl Watched {
    fn start() -> Self {
        let [old, b] = servers();
        let (new, mut file) = (replica_of(&old), file_of([&old, &b]));
        let sentinels = patient_sentinels_of(&old);
        let addresses = sentinels.each_ref().map(LocalServer::address);
        file["shards"][0] =
            json!({ "name": "a", "sentinels": addresses, "master_name": "main", "timeout_ms": TIMEOUT_MS });
        Self { old, new, b, sentinels, file }
    }
}

#[test]
fn sentinels_fail_over_with_no_write_lost_and_doctor_finds_what_they_lack() {
    let Watched { mut old, new, sentinels, file, b: _b } = Watched::start();
    let (cli, callers) = (Cli::new(&file), Callers::start(&file));
    cli.run("migrate --yes --failover b").fails().says("edit its address");
    cli.run("migrate --yes --failover a").succeeds();
    assert!(!cli.run("doctor").stdout.contains("one server"));
    old.wait_until_following(&new);
    callers.noticed_nothing(&file);
    await_health(&cli);

    old.kill();
    cli.run("doctor").fails().says(&old.address());
    cli.run("migrate --yes --failover a").fails().says("replica");
    fill(&file, "served");
    sentinels[2].exec("SENTINEL REMOVE main");
    cli.run("doctor").fails().says("does not monitor");
}

#[test]
fn a_running_shard_is_put_under_sentinels_and_the_file_from_before_cannot_undo_that() {
    let Watched { old, new, b, sentinels: _sentinels, file } = Watched::start();
    let mut first = file_of([&old, &b]);
    first["shards"][0]["replicas"] = json!([new.address()]);
    let (cli, callers) = (Cli::new(&file), Callers::start(&first));
    assert!(!cli.run("doctor").fails().says("shardwise migrate").stdout.contains("two primaries"));
    cli.run("migrate --yes").succeeds().says("keeps its primary");
    cli.run("doctor").succeeds();
    cli.run("migrate --yes --failover a").succeeds();
    old.wait_until_following(&new);
    callers.noticed_nothing(&first);
    assert!(!Cli::new(&first).run("doctor").fails().says("out of date").stdout.contains("REPLICAOF"));
    Cli::new(&first).run("migrate --yes").fails().says("out of date");
}

#[test]
fn callers_with_the_file_from_before_the_sentinels_leave_a_primary_that_those_depose() {
    let Watched { old, new, b, sentinels, file } = Watched::start();
    let first = file_of([&old, &b]);
    let (cli, running) = (Cli::new(&file), Callers::start(&first));
    Cli::new(&first).run("doctor").succeeds().says("Sentinels watch");
    Cli::new(&file_of([&new, &b])).run("migrate --yes").fails().says("SENTINEL REMOVE");
    cli.run("migrate --yes").succeeds();
    let counts = || new.run::<Vec<Option<u64>>>("MGET k:c0:n k:c1:n k:c2:n k:c3:n");
    // Nothing but the Sentinels' word is to move the callers.
    old.exec("ACL SETUSER default -replicaof -slaveof");
    sentinels[0].exec("SENTINEL FAILOVER main");
    eventually("the Sentinel names the replica", || sentinels[0].info("master0").contains(&new.address()));
    let before = counts();
    eventually("the callers write to the new primary", || counts() != before);
    running.stop();
    fill(&first, "late");
    assert!(filled(&old).is_empty() && !filled(&new).is_empty());
}

#[test]
fn a_shard_is_taken_away_from_its_sentinels_and_the_file_from_before_cannot_undo_that() {
    let Watched { old, b, file, new: _new, sentinels } = Watched::start();
    let (cli, callers) = (Cli::new(&file_of([&old, &b])), Callers::start(&file));
    cli.run("migrate --yes").fails().says("SENTINEL REMOVE");
    sentinels.iter().for_each(|sentinel| sentinel.exec("SENTINEL REMOVE main"));
    eventually("they have left", || old.run::<(String, u32)>("PUBSUB NUMSUB __sentinel__:hello").1 == 0);
    cli.run("migrate --yes").succeeds();
    assert_eq!(old.record()["topology"]["shards"][0]["primary"], old.address());
    Cli::new(&file).run("migrate --yes").fails().says("out of date");
    callers.noticed_nothing(&file);
}

#[test]
fn a_failover_loses_no_write_if_its_migrator_dies_once_the_sentinels_have_been_asked() {
    let Watched { old: _old, new, sentinels, file, b: _b } = Watched::start();
    let (cli, callers) = (Cli::new(&file), Callers::start(&file));
    let mut migrate = cli.command("migrate --yes --failover a").spawn().unwrap();
    let has_begun = || std::fs::read_to_string(sentinels[0].folder().join("log")).unwrap().contains("+try-failover");
    eventually("the Sentinels begin", has_begun);
    migrate.kill().and_then(|()| migrate.wait()).unwrap();
    // A script that tries again at once must not end the pause.
    cli.run("migrate --yes").succeeds();
    for sentinel in &sentinels {
        eventually("the Sentinel names the replica", || sentinel.info("master0").contains(&new.address()));
    }
    callers.noticed_nothing(&file);
}

#[test]
fn a_failover_is_refused_if_it_would_lose_data() {
    let Watched { old, new, sentinels: _sentinels, file, b: _b } = Watched::start();
    let cli = Cli::new(&file);
    fill(&file, &"v".repeat(30_000));
    new.exec("CONFIG SET maxmemory 3mb");
    cli.run("migrate --yes --failover a").fails().says(&new.address()).says("raise its maxmemory");
    new.exec("CONFIG SET maxmemory 0");
    format!("{}/1", old.url()).exec("SET another program");
    cli.run("migrate --yes --failover a").fails().says("also holds database 1");
    assert_eq!(old.info("role"), "master");
}

#[test]
fn sentinels_that_have_died_are_replaced_by_new_ones() {
    let Watched { old, new: _new, b: _b, sentinels, file } = Watched::start();
    let (cli, callers) = (Cli::new(&file), Callers::start(&file));
    drop(sentinels);
    let others = patient_sentinels_of(&old);
    let addresses = json!(others.each_ref().map(LocalServer::address));
    edit(&cli, |file| file["shards"][0]["sentinels"] = addresses.clone());
    cli.run("doctor").fails().says("other Sentinels");
    cli.run("migrate --yes").succeeds();
    assert_eq!(old.record()["topology"]["shards"][0]["sentinels"], addresses);
    cli.run("doctor").succeeds();
    callers.stop();
}

#[test]
fn when_the_sentinels_have_died_adopt_does_not_retire_the_primary_that_they_promoted() {
    let Watched { mut old, new, b: _b, sentinels, file } = Watched::start();
    let cli = Cli::new(&file);
    fill(&file, "before");
    old.save();
    let configuration = std::fs::read(old.folder().join("redis.conf")).unwrap();
    cli.run("migrate --yes --failover a").succeeds();
    old.kill();
    fill(&file, "after");
    drop(sentinels);
    std::fs::write(old.folder().join("redis.conf"), configuration).unwrap();
    old.restart().unwrap();
    edit(&cli, |file| {
        file["shards"][0] = json!({ "name": "a", "primary": old.address(), "replicas": [new.address()] })
    });
    cli.run("adopt --yes").fails().says(&new.address());
    edit(&cli, |file| place(file, &new, &[]));
    cli.run("adopt --yes").succeeds();
    assert_eq!(count(&cli.load("topology.json"), "after"), IDS);
}
