//! Keys that a caller with an old shard list has written.

use crate::site::*;
use crate::support::*;
use shardwise::native::local::LocalServer;
use shardwise::native::redis;
use std::io::{BufRead, BufReader};

fn write_directly(server: &LocalServer, keys: impl Iterator<Item = String>) {
    let mut pipeline = redis::pipe();
    keys.for_each(|key| _ = pipeline.set(key, "stray"));
    pipeline.exec(&mut server.connect().unwrap()).unwrap();
}

#[test]
fn strays_go_home_and_conflicts_are_kept_until_they_are_saved_and_deleted() {
    let [mut a, b] = servers();
    let file = file_of([&a, &b]);
    let (cli, callers) = (Cli::new(&file), Callers::start(&file));
    fill(&file, "home");
    let ids = Vec::from_iter(ids_on(&file, "b").take(30));
    write_directly(&a, ids.iter().map(|id| format!("k:{id}:stray")).chain([key(&ids[0])]));
    let (expiring, binary) = (format!("k:{}:hash", ids[1]), [format!("k:{}:", ids[2]).as_bytes(), b"\xff\n"].concat());
    a.exec(&format!("HSET {expiring} field 1"));
    a.exec(&format!("EXPIRE {expiring} 5000"));
    a.try_run::<()>(("SET", &binary, "stray")).unwrap();
    let backup = back_up(&a);

    cli.run("doctor").fails().says("shardwise repair");
    let lines = cli.run("repair --check --json").fails().json_lines();
    assert_eq!(lines.iter().filter(|line| line["event"] == "found" && line["home"] == "b").count(), 33);
    cli.run("repair").fails().says("32 to send home; 1 in conflict").says("13 more");
    cli.run_with_input("repair", b"y\n").fails().says("32 sent home").says("--delete --save");
    assert_eq!(b.try_run::<String>(("GET", &binary)).unwrap(), "stray");
    assert!((4000..=5001).contains(&b.run::<i64>(&format!("TTL {expiring}"))));
    assert_eq!([&a, &b].map(|server| server.get(&key(&ids[0])).unwrap()), ["stray", "home"]);

    cli.run("repair --yes --delete --save topology.json").fails().says("cannot write");
    cli.run("repair --yes --delete --save removed").succeeds().says("1 saved and deleted");
    cli.run("doctor").succeeds();
    cli.run("migrate").succeeds();
    assert_eq!(count(&file, "home"), IDS);
    callers.noticed_nothing(&file);
    let (other, mut pipe) = (server(), std::process::Command::new("redis-cli"));
    pipe.args(["-p", &other.port().to_string(), "--pipe"])
        .stdin(std::fs::File::open(cli.path("removed/a.resp")).unwrap());
    Outcome::from(pipe.output().unwrap()).succeeds();
    assert_eq!(other.keys(), [key(&ids[0])]);

    // A backup from before the repair must not have the same keys sent home again.
    b.exec(&format!("DEL {expiring}"));
    restore(&mut a, &backup);
    assert_eq!(cli.run("repair --yes --save stale --json").succeeds().json()["stale"], 33);
    assert!(!b.run::<bool>(&format!("EXISTS {expiring}")));
}

#[test]
fn strays_outlast_a_crash_of_their_home_after_the_repair_and_during_it() {
    let (a, mut b) = (server(), server_with(&["save 3600 1"]));
    let file = file_of([&a, &b]);
    let cli = Cli::new(&file);
    fill(&file, "home");
    let strays = |name: &str| Vec::from_iter(ids_on(&file, "b").take(5).map(|id| format!("k:{id}:{name}")));
    write_directly(&a, strays("first").into_iter());
    cli.run("repair --yes").succeeds();
    b.restart().unwrap();
    assert!(strays("first").iter().all(|key| b.get(key).is_some()));

    write_directly(&a, strays("second").into_iter());
    b.exec("ACL SETUSER default -bgsave");
    let failed = cli.run("repair --yes").fails();
    b.restart().unwrap();
    let folder = failed.stderr.split(' ').find(|word| word.contains("shardwise-repair-")).unwrap();
    let mut pipe = std::process::Command::new("redis-cli");
    pipe.args(["-p", &a.port().to_string(), "--pipe"]).stdin(std::fs::File::open(format!("{folder}/a.resp")).unwrap());
    Outcome::from(pipe.output().unwrap()).succeeds();
    cli.run("repair --yes").succeeds();
    assert!(strays("second").iter().all(|key| b.get(key).is_some()));
}

#[test]
fn no_stray_is_sent_to_a_shard_whose_replica_is_down() {
    let [a, b] = servers();
    let (mut replica, mut file) = (replica_of(&a), file_of([&a, &b]));
    place(&mut file, &a, &[&replica]);
    fill(&file, "home");
    let stray = format!("k:{}:stray", id_on(&file, "a"));
    write_directly(&b, [stray.clone()].into_iter());
    replica.kill();
    Cli::new(&file).run("repair --yes").fails().says(&replica.address());
    assert_eq!((a.get(&stray), b.get(&stray).is_some()), (None, true));
}

#[test]
fn an_interrupted_repair_leaves_each_key_in_one_place() {
    const STRAYS: usize = 20_000;
    let [a, b] = servers();
    let file = file_of([&a, &b]);
    let (cli, id) = (Cli::new(&file), id_on(&file, "b"));
    fill(&file, "home");
    write_directly(&a, (0..STRAYS).map(|number| format!("k:{id}:{number}")));
    let size = |server: &LocalServer| server.run::<usize>("DBSIZE");
    let (total, before) = (size(&a) + size(&b), size(&b));
    // The first key cannot arrive until the signal has been sent.
    b.exec("CLIENT PAUSE 60000 WRITE");
    let mut repair = cli.command("repair --yes").spawn().unwrap();
    let mut lines = BufReader::new(repair.stdout.take().unwrap()).lines().map(Result::unwrap);
    eventually("the repair waits", || b.info("blocked_clients") == "1");
    assert!(
        std::process::Command::new("sh")
            .args(["-c", &format!("kill -INT {}", repair.id())])
            .status()
            .unwrap()
            .success()
    );
    b.exec("CLIENT UNPAUSE");
    assert!(lines.any(|line| line.starts_with("Repaired")));
    Outcome::from(repair.wait_with_output().unwrap()).fails().says("run `shardwise repair` again");
    assert!(size(&a) + size(&b) == total && size(&b) < before + STRAYS);
    cli.run("repair --yes").succeeds();
    assert_eq!((size(&a) + size(&b), size(&b)), (total, before + STRAYS));
}

#[test]
fn a_home_that_is_full_loses_no_key() {
    let [a, b] = servers();
    let file = file_of([&a, &b]);
    let (cli, stray) = (Cli::new(&file), format!("k:{}:stray", id_on(&file, "b")));
    fill(&file, "home");
    write_directly(&a, [stray.clone()].into_iter());
    b.exec("CONFIG SET maxmemory 1");
    cli.run("repair --yes").fails().says("shard b").says("maxmemory");
    assert_eq!(a.get(&stray).unwrap(), "stray");
}

#[test]
fn a_wrong_rule_or_file_moves_nothing() {
    let [a, b, unused] = servers();
    let file = file_of([&a, &b]);
    let cli = Cli::new(&file);
    batch(&file, (0..1000).map(|id| (id.to_string(), redis::Cmd::set(format!("k:{}:order", id / 2 + 7), 1))));
    let before = a.keys();
    cli.run("repair --yes").fails().says("more likely wrong");
    edit(&cli, |file| file["keys"][0] = "k:*:<id>".into());
    cli.run("repair --yes").fails().says("shardwise migrate");
    assert_eq!(a.keys(), before);
    Cli::new(&file_of([&unused])).run("repair --yes").fails().says("never been used");
    assert!(unused.record().is_null());
}
