//! `adopt` after a disaster: what it tells the operator, and that running proxies follow it.

use crate::site::*;
use crate::support::proxy::Proxy;
use crate::support::*;
use serde_json::json;

#[test]
fn a_running_proxy_follows_a_rollback_to_before_a_growth() {
    let [mut a, mut b] = servers();
    let first = file_of([&a]);
    let (cli, host) = (Cli::new(&first), Cli::new(&first));
    fill(&first, "old");
    let (backup, proxy) = (back_up(&a), Proxy::start(&host, ""));
    add_shard(&cli, "b", &b);
    let moved = key(id_on(&cli.load("topology.json"), "b"));
    proxy.exec(&format!("SET {moved} new"));
    b.kill();
    restore(&mut a, &backup);
    host.run("adopt --yes --force").succeeds();
    eventually("it serves the backup", || proxy.try_run::<String>(&["GET", &moved]).is_ok_and(|value| value == "old"));
}

#[test]
fn a_proxy_s_state_does_not_undo_a_restore_on_new_servers() {
    let [a, b, c, mut new_a, mut new_b] = servers();
    let cli = Cli::new(&file_of([&a, &b]));
    fill(&file_of([&a, &b]), "old");
    let backups = [back_up(&a), back_up(&b)];
    add_shard(&cli, "c", &c);
    let (grown, proxy) = (cli.load("topology.json"), Proxy::start(&cli, ""));
    eventually("the proxy has its state", || {
        std::fs::read_dir(cli.path("state/shardwise")).is_ok_and(|it| it.count() > 0)
    });
    std::thread::sleep(std::time::Duration::from_millis(300));
    drop((proxy, a, b, c));
    restore(&mut new_a, &backups[0]);
    restore(&mut new_b, &backups[1]);
    let mut file = file_of([&new_a, &new_b]);
    file["deployment"] = grown["deployment"].clone();
    cli.save("topology.json", &file);
    cli.run("adopt --yes").succeeds();
    let proxy = Proxy::start(&cli, "");
    assert!((0..20).all(|id| proxy.get(&key(id)).as_deref() == Some("old")));
    cli.run("doctor").succeeds();
}

#[tokio::test]
async fn adopt_stops_if_the_dead_primary_returns_while_it_asks() {
    let [mut a, mut new] = servers();
    let first = file_of([&a]);
    let filled = first.clone();
    std::thread::spawn(move || fill(&filled, "old")).join().unwrap();
    restore(&mut new, &back_up(&a));
    a.save();
    a.kill();
    let adoption = shardwise::native::admin::Adoption::prepare(topology(&file_of([&new])), &|_, _| ()).await.unwrap();
    assert_eq!(adoption.objection(), None);
    a.restart().unwrap();
    assert_fails(adoption.commit().await, "REFUSED", "has come back");
}

#[test]
fn adopt_names_a_replica_that_has_more_than_the_backup() {
    let [mut a, mut new] = servers();
    let (replica, mut file) = (replica_of(&a), file_of([&a]));
    place(&mut file, &a, &[&replica]);
    fill(&file, "old");
    restore(&mut new, &back_up(&a));
    fill(&file, "new");
    replica.wait_until_following(&a);
    a.kill();
    place(&mut file, &new, &[&replica]);
    Cli::new(&file).run("adopt --yes").succeeds().says(&format!("its replica at {} has writes", replica.address()));
}

#[test]
fn the_advice_for_two_primaries_says_that_each_may_have_writes() {
    let mut a = server();
    let (replica, mut file) = (replica_of(&a), file_of([&a]));
    place(&mut file, &a, &[&replica]);
    fill(&file, "old");
    a.save();
    fill(&file, "new");
    replica.wait_until_following(&a);
    a.kill();
    replica.exec("REPLICAOF NO ONE");
    a.restart().unwrap();
    a.exec("SET k:0:v later");
    place(&mut file, &replica, &[]);
    Cli::new(&file).run("adopt --yes").fails().says("you must choose").says("erase the new one's");
}

#[test]
fn adopt_does_not_leave_sentinels_pointing_at_a_dead_primary() {
    let [mut a, mut new] = servers();
    let (replica, sentinels) = (replica_of(&a), sentinels_of(&a));
    let mut file = file_of([&a]);
    file["shards"][0] =
        json!({ "name": "a", "sentinels": sentinels.each_ref().map(|it| it.address()), "master_name": "main" });
    fill(&file, "old");
    restore(&mut new, &back_up(&a));
    drop(replica);
    a.kill();
    let cli = Cli::new(&file_of([&new]));
    cli.run("adopt --yes").fails().says("SENTINEL REMOVE");
    sentinels.iter().for_each(|sentinel| sentinel.exec("SENTINEL REMOVE main"));
    cli.run("adopt --yes").succeeds();
}

#[test]
fn two_operators_who_promote_different_replicas_leave_at_most_one_primary_and_no_cycle() {
    let mut a = server();
    let ([one, other], mut file) = ([replica_of(&a), replica_of(&a)], file_of([&a]));
    place(&mut file, &a, &[&one, &other]);
    fill(&file, "old");
    [&one, &other].iter().for_each(|replica| replica.wait_until_following(&a));
    a.kill();
    let operators = [(&one, &other), (&other, &one)].map(|(primary, replica)| {
        place(&mut file, primary, &[replica]);
        Cli::new(&file)
    });
    let runs = operators.each_ref().map(|cli| cli.command("migrate --yes").spawn().unwrap());
    runs.into_iter().for_each(|run| _ = run.wait_with_output());
    let follows = |replica: &_, primary: &shardwise::native::local::LocalServer| {
        Direct::info(replica, "master_port") == primary.port().to_string()
    };
    assert!(!(follows(&one, &other) && follows(&other, &one)));
    assert!(one.info("role") == "slave" || other.info("role") == "slave");
}
