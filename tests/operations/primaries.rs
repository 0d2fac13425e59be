//! Replacing a primary.

use crate::site::*;
use crate::support::*;
use serde_json::json;
use shardwise::native::local::LocalServer;

#[test]
fn a_replica_takes_over_and_hands_back_with_no_write_lost() {
    let [old, b] = servers();
    let (new, other, mut first) = (replica_of(&old), replica_of(&old), file_of([&old, &b]));
    place(&mut first, &old, &[&new, &other]);
    let (cli, callers) = (Cli::new(&first), Callers::start(&first));
    for (from, to) in [(&old, &new), (&new, &old)] {
        cli.save("before.json", &cli.load("topology.json"));
        edit(&cli, |file| place(file, to, &[from, &other]));
        cli.run("doctor").fails().says("shardwise migrate");
        cli.run("adopt --yes").fails().says("`shardwise migrate` promotes it");
        cli.run("migrate").fails().says("switches to its replica").says("nothing was changed");
        cli.run("migrate --yes").succeeds();
        from.wait_until_following(to);
        other.wait_until_following(to);
        cli.run("migrate --yes").succeeds().says("match");
        cli.run("-t before.json migrate --yes").fails().says("out of date");
        await_health(&cli);
        callers.await_service();
    }
    callers.noticed_nothing(&first);
}

#[test]
fn an_empty_server_takes_over_a_shard_with_a_password_and_a_full_one_is_refused() {
    let [old, new, full] = std::array::from_fn(|_| server_with(&["requirepass s3cret"]));
    let direct = |server: &LocalServer| format!("redis://:s3cret@{}", server.address());
    let mut first = file_of([&old]);
    first["defaults"]["password"] = "s3cret".into();
    let (cli, callers) = (Cli::new(&first), Callers::start(&first));
    fill(&first, "kept");
    direct(&full).exec("SET theirs 1");
    edit(&cli, |file| place(file, &full, &[]));
    cli.run("migrate --yes").fails();
    assert_eq!(direct(&full).keys(), ["theirs"]);

    cli.save("topology.json", &first);
    let exported = cli.run("export").succeeds().json();
    edit(&cli, |file| {
        (file["deployment"], file["epoch"]) = (exported["deployment"].clone(), exported["epoch"].clone())
    });
    edit(&cli, |file| place(file, &new, &[]));
    cli.run("migrate --yes").fails().says("every server in the file is empty").says("--from");
    edit(&cli, |file| place(file, &new, &[&old]));
    cli.run("migrate --yes").succeeds().says("as its replica");
    direct(&old).wait_until_following(&direct(&new));
    assert_eq!(count(&first, "kept"), IDS);
    callers.noticed_nothing(&cli.load("topology.json"));
}

#[test]
fn a_shard_moves_to_an_empty_server_and_the_old_one_is_shut_down() {
    let [mut old, b, new, full] = servers();
    let first = file_of([&old, &b]);
    let (cli, callers) = (Cli::new(&first), Callers::start(&first));
    fill(&first, "kept");
    full.exec("SET theirs 1");
    edit(&cli, |file| place(file, &full, &[]));
    cli.run("migrate --yes").fails().says("holds other data");
    edit(&cli, |file| place(file, &new, &[]));
    cli.run("adopt --yes").fails().says("`shardwise migrate` takes them");
    cli.run("migrate --yes").succeeds();
    callers.await_service();
    old.kill();
    cli.run("doctor").succeeds();
    assert_eq!(count(&first, "kept"), IDS);
    callers.noticed_nothing(&first);
}

#[test]
fn a_dead_primary_is_replaced_and_takes_no_write_when_it_returns() {
    let [mut old, b, empty] = servers();
    let (new, other, mut first) = (replica_of(&old), replica_of(&old), file_of([&old, &b]));
    place(&mut first, &old, &[&new, &other]);
    let (cli, callers) = (Cli::new(&first), Callers::start(&first));
    fill(&first, "before");
    [&new, &other].iter().for_each(|replica| replica.wait_until_following(&old));
    old.save();
    old.kill();
    cli.run("doctor").fails().says("make a replica its primary");
    edit(&cli, |file| place(file, &empty, &[]));
    cli.run("migrate --yes").fails().says("has writes that this server may lack");
    edit(&cli, |file| place(file, &new, &[&old, &other]));
    cli.run("migrate --yes --replica-wait 5").succeeds().says("is promoted").says("lost the primary");
    other.wait_until_following(&new);
    callers.await_service();

    old.restart().unwrap();
    fill(&first, "after");
    callers.stop();
    assert_eq!(count(&cli.load("topology.json"), "after"), IDS);
    assert!(filled(&old).iter().all(|key| old.get(key).unwrap() == "before"));
    cli.run("doctor").fails().says("REPLICAOF");
    old.exec(&format!("REPLICAOF 127.0.0.1 {}", new.port()));
    await_health(&cli);
}

#[test]
fn a_primary_promoted_by_hand_is_adopted_and_old_files_follow() {
    for dies in [false, true] {
        let [mut old, b] = servers();
        let (new, first) = (replica_of(&old), file_of([&old, &b]));
        let (cli, callers) = (Cli::new(&first), Callers::start(&first));
        fill(&first, "before");
        new.wait_until_following(&old);
        old.save();
        if dies {
            old.kill();
        }
        new.exec("REPLICAOF NO ONE");
        edit(&cli, |file| place(file, &new, &[]));
        if !dies {
            cli.run("doctor").fails().says("two primaries");
            cli.run("migrate --yes").fails().says("REPLICAOF").says("shardwise adopt");
            callers.await_service();
            cli.run("adopt --yes").fails().says("those writes would be lost");
        }
        cli.run(if dies { "adopt --yes" } else { "adopt --yes --force" }).succeeds();
        cli.run("adopt --yes").succeeds();
        if dies {
            old.restart().unwrap();
        }
        fill(&first, "after");
        let counts = |server: &LocalServer| server.run::<Vec<Option<String>>>("MGET k:c0:n k:c1:n k:c2:n k:c3:n");
        callers.await_service();
        eventually("the running clients have fenced it", || old.info("role") == "slave");
        let (on_old, on_new) = (counts(&old), counts(&new));
        callers.stop();
        assert!(counts(&old) == on_old && counts(&new) != on_new);
        assert_eq!(count(&cli.load("topology.json"), "after"), IDS);
        cli.run("doctor").succeeds();
        for command in ["doctor", "adopt --yes", "migrate --yes"] {
            Cli::new(&first).run(command).fails().says("out of date");
        }
        cli.save("topology.json", &cli.run("export").succeeds().json());
        edit(&cli, |file| place(file, &old, &[]));
        for command in ["adopt --yes", "migrate --yes"] {
            cli.run(command).fails().says("REPLICAOF");
        }
    }
}

#[test]
fn reads_go_on_from_a_cut_off_replica_only_if_the_file_says_so() {
    let [mut primary, b] = servers();
    let (replica, mut file) = (replica_of(&primary), file_of([&primary, &b]));
    place(&mut file, &primary, &[&replica]);
    let (cli, id) = (Cli::new(&file), id_on(&file, "a"));
    fill(&file, "stale");
    replica.wait_until_following(&primary);
    primary.kill();
    eventually("the replica is cut off", || replica.info("master_link_status") == "down");
    let read = format!("exec --read {id} GET {}", key(&id));
    cli.run(&read).fails();
    edit(&cli, |file| file["defaults"]["stale_reads"] = true.into());
    assert_eq!(cli.run(&read).succeeds().stdout, "stale\n");
    cli.run(&format!("exec {id} GET {}", key(&id))).fails();
    drop(b);
    assert_eq!(cli.run(&read).succeeds().stdout, "stale\n");
}

#[test]
fn a_replica_that_still_follows_a_retired_primary_is_not_read() {
    // A ping to its replicas just after the promotion would count as a write.
    let (old, b) = (server_with(&["repl-ping-replica-period 3600"]), server());
    let (new, left, mut file) = (replica_of(&old), replica_of(&old), file_of([&old, &b]));
    place(&mut file, &old, &[&left]);
    let (cli, id) = (Cli::new(&file), id_on(&file, "a"));
    fill(&file, "before");
    new.wait_until_following(&old);
    new.exec("REPLICAOF NO ONE");
    edit(&cli, |file| place(file, &new, &[&left]));
    cli.run("adopt --yes").succeeds();
    fill(&file, "after");
    assert_eq!(cli.run(&format!("exec --read {id} GET {}", key(&id))).succeeds().stdout, "after\n");
    cli.run("doctor").fails().says("REPLICAOF");
}

#[test]
fn a_switch_that_is_killed_at_any_moment_loses_nothing_and_is_finished_by_another_run() {
    let ([first_primary, b], mut random) = (servers(), fastrand::Rng::with_seed(14));
    let (pair, mut first) = ([&replica_of(&first_primary), &first_primary], file_of([&first_primary, &b]));
    place(&mut first, pair[1], &[pair[0]]);
    let (cli, callers) = (Cli::new(&first), Callers::start(&first));
    for round in 0..6 {
        let (to, from) = (pair[round % 2], pair[1 - round % 2]);
        edit(&cli, |file| place(file, to, &[from]));
        let mut migrate = cli.command("migrate --yes").spawn().unwrap();
        let has_reached = || match round / 2 {
            0 => from.record()["handover"]["paused"] == true,
            1 => to.info("role") == "master",
            _ => from.record()["topology"]["shards"][0]["primary"] == to.address(),
        };
        while migrate.try_wait().unwrap().is_none() && !has_reached() {}
        std::thread::sleep(std::time::Duration::from_micros(random.u64(0..1500)));
        migrate.kill().and_then(|()| migrate.wait()).unwrap();
        callers.await_service();
        cli.run("migrate --yes").succeeds();
        await_health(&cli);
    }
    callers.noticed_nothing(&first);
}

#[test]
fn a_source_that_dies_in_a_migration_is_replaced_and_the_migration_goes_on() {
    let [mut old, b, c] = servers();
    let (new, mut first) = (replica_of(&old), file_of([&old, &b]));
    place(&mut first, &old, &[&new]);
    let (cli, callers) = (Cli::new(&first), Callers::start(&first));
    fill(&first, "kept");
    abandon_growth(&cli, &old, &c);
    new.wait_until_following(&old);
    old.kill();
    edit(&cli, |file| place(file, &new, &[]));
    cli.run("migrate --yes").succeeds();
    callers.stop();
    assert!(count(&first, "kept") == IDS && !filled(&c).is_empty());
    cli.run("doctor").succeeds();
}

#[test]
fn a_switch_that_stops_after_its_decision_is_finished_by_another_run() {
    let [old, b] = servers();
    let (new, mut first) = (replica_of(&old), file_of([&old, &b]));
    place(&mut first, &old, &[&new]);
    let (cli, callers) = (Cli::new(&first), Callers::start(&first));
    edit(&cli, |file| place(file, &new, &[&old]));
    old.exec("ACL SETUSER default -replicaof");
    cli.run("migrate --yes").fails().says("refuses REPLICAOF");
    callers.await_service();
    old.exec("ACL SETUSER default +replicaof");
    cli.run("migrate --yes").succeeds();
    old.wait_until_following(&new);
    cli.run("doctor").succeeds();
    callers.noticed_nothing(&first);
}

#[test]
fn the_new_primary_has_saved_the_data_and_sends_the_same_keyspace_events() {
    let (old, b) = (server_with(&["save 3600 1", "notify-keyspace-events Egx"]), server());
    let mut new = server_with(&["save 3600 1", &format!("replicaof 127.0.0.1 {}", old.port())]);
    new.wait_until_following(&old);
    let mut first = file_of([&old, &b]);
    place(&mut first, &old, &[&new]);
    let cli = Cli::new(&first);
    fill(&first, "saved");
    edit(&cli, |file| place(file, &new, &[&old]));
    cli.run("migrate --yes").succeeds();
    let events = |server: &LocalServer| server.run::<Vec<String>>("CONFIG GET notify-keyspace-events");
    assert_eq!(events(&new), events(&old));
    new.restart().unwrap();
    assert_eq!(count(&cli.load("topology.json"), "saved"), IDS);
}

#[test]
fn a_server_that_an_interrupted_switch_has_promoted_never_takes_over_by_itself() {
    let mut old = server_with(&["appendonly yes", "appendfsync always"]);
    let new = server_with(&["appendonly yes"]);
    let (relay, mut first) = (relay::Relay::to(&old), file_of([&old]));
    first["shards"][0]["primary"] = relay.address().into();
    let cli = Cli::new(&first);
    fill(&first, "before");
    edit(&cli, |file| {
        (file["shards"][0]["primary"], file["shards"][0]["replicas"]) = (new.address().into(), json!([relay.address()]))
    });
    // The decision is the first request to name the spare record.
    relay.set(|faults| faults.holds = Some("MSET".to_owned()));
    let mut migrate = cli.command("migrate --yes").spawn().unwrap();
    relay.wait_until_holding();
    migrate.kill().and_then(|()| migrate.wait()).unwrap();
    let edited = cli.load("topology.json");
    fill(&first, "after");
    assert!(!cli.run("doctor").fails().says("shardwise migrate").stdout.contains("REPLICAOF"));

    old.kill();
    let mut impatient = edited.clone();
    impatient["defaults"]["timeout_ms"] = 1000.into();
    assert!(on_every_id(&impatient, shardwise::native::redis::Cmd::get).iter().all(Result::is_err));
    cli.run("migrate --yes").fails();
    old.restart().unwrap();
    relay.set(|faults| faults.holds = None);
    // It could as well have come back with less than the promoted server has.
    cli.run("migrate --yes").fails().says("either may have the later data");
    new.exec(&format!("REPLICAOF 127.0.0.1 {}", old.port()));
    new.wait_until_following(&old);
    cli.run("migrate --yes").succeeds();
    assert_eq!((count(&edited, "after"), filled(&new).len()), (IDS, IDS));
}

#[test]
fn a_pause_that_an_interrupted_switch_has_left_does_not_stop_a_promotion() {
    let mut old = server();
    let (new, mut first) = (replica_of(&old), file_of([&old]));
    place(&mut first, &old, &[&new]);
    let cli = Cli::new(&first);
    fill(&first, "kept");
    let mut record = old.record();
    record["handover"] = json!({ "cutting": true, "paused": true });
    old.try_run::<()>(("SET", shardwise::native::RECORD_KEY, record.to_string())).unwrap();
    new.wait_until_following(&old);
    old.kill();
    edit(&cli, |file| place(file, &new, &[]));
    cli.run("migrate --yes").succeeds();
    assert_eq!(count(&first, "kept"), IDS);
}

#[test]
fn a_failover_by_hand_is_adopted_with_no_write_lost() {
    let [old, b] = servers();
    let (new, mut first) = (replica_of(&old), file_of([&old, &b]));
    place(&mut first, &old, &[&new]);
    let (cli, callers) = (Cli::new(&first), Callers::start(&first));
    new.wait_until_following(&old);
    old.exec("FAILOVER");
    old.wait_until_following(&new);
    cli.run("doctor").fails().says("shardwise adopt");
    edit(&cli, |file| place(file, &new, &[&old]));
    assert!(!cli.run("adopt --yes").succeeds().stderr.contains("To be accepted"));
    assert_eq!(callers.stop().setbacks, 0);
    await_health(&cli);
}
