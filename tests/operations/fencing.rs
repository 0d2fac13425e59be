//! Only an operator changes a shard's primary, and one that has been replaced takes no write and feeds no replica.

use crate::retired::with_replica;
use crate::site::*;
use crate::support::proxy::Proxy;
use crate::support::*;
use shardwise::native::local::LocalServer;
use shardwise::native::migration::{Migration, Options};

fn is_fenced(server: &LocalServer) -> bool {
    server.info("master_port") == "0"
}

#[test]
fn a_replaced_only_shard_that_returns_is_fenced_by_a_proxy_or_by_migrate() {
    for has_proxy in [false, true] {
        let [mut old, mut new] = servers();
        let first = file_of([&old]);
        let cli = Cli::new(&first);
        fill(&first, "before");
        old.save();
        restore(&mut new, &back_up(&old));
        old.kill();
        edit(&cli, |file| place(file, &new, &[]));
        cli.run("adopt --yes").succeeds();
        let _proxy = has_proxy.then(|| Proxy::start(&cli, ""));
        old.restart().unwrap();
        if !has_proxy {
            cli.run("doctor").fails().says("is back");
            cli.run("migrate --yes").succeeds();
        }
        eventually("it is fenced", || is_fenced(&old));
        cli.run("doctor").succeeds();
        fill(&first, "after");
        assert_eq!((count(&cli.load("topology.json"), "after"), old.get(&key(1)).unwrap().as_str()), (IDS, "before"));
    }
}

#[test]
fn a_client_never_finishes_a_promotion_that_adopt_has_refused() {
    let [mut old, b] = servers();
    let new = replica_of(&old);
    let (first, cli) = with_replica(&old, &new, &[&b]);
    new.exec("REPLICAOF NO ONE");
    fill(&first, "after");
    edit(&cli, |file| place(file, &new, &[]));
    cli.run("adopt --yes").fails().says("would be lost");
    let id = id_on(&first, "a");
    old.save();
    old.kill();
    edit(&cli, |file| file["defaults"]["timeout_ms"] = 1000.into());
    cli.run(&format!("exec {id} GET {}", key(&id))).fails();
    cli.run("migrate --yes").fails().says("shardwise adopt");
    old.restart().unwrap();
    assert_eq!((count(&first, "after"), &b.record()["topology"]["epoch"]), (IDS, &1.into()));
}

#[test]
fn a_promoted_server_that_restarts_as_a_replica_is_not_overwritten_by_the_old_primary() {
    let [mut old, b] = servers();
    let mut new = replica_of(&old);
    let (first, cli) = with_replica(&old, &new, &[&b]);
    let as_replica = std::fs::read(new.folder().join("redis.conf")).unwrap();
    old.save();
    old.kill();
    edit(&cli, |file| place(file, &new, &[]));
    cli.run("migrate --yes").succeeds();
    let _proxy = Proxy::start(&cli, "");
    fill(&first, "after");
    new.save();
    old.restart().unwrap();
    eventually("the old primary is fenced", || is_fenced(&old));
    // As `--replicaof` on its command line would.
    std::fs::write(new.folder().join("redis.conf"), as_replica).unwrap();
    new.restart().unwrap();
    eventually("it is refused a copy", || {
        std::fs::read_to_string(new.folder().join("log")).unwrap().contains("NOMASTERLINK")
    });
    cli.run("doctor").fails().says("REPLICAOF NO ONE");
    new.exec("REPLICAOF NO ONE");
    assert_eq!(count(&first, "after"), IDS);
}

#[test]
fn a_replica_of_a_replaced_primary_is_neither_read_nor_promoted() {
    let [mut old, b] = servers();
    let (mut new, mut other) = (replica_of(&old), replica_of(&old));
    let (first, cli) = with_replica(&old, &new, &[&b]);
    let configurations = [&old, &other].map(|server| std::fs::read(server.folder().join("redis.conf")).unwrap());
    edit(&cli, |file| place(file, &new, &[&other]));
    cli.run("migrate --yes").succeeds();
    old.wait_until_following(&new);
    old.save();
    for (server, configuration) in [&mut old, &mut other].into_iter().zip(configurations) {
        std::fs::write(server.folder().join("redis.conf"), configuration).unwrap();
        server.restart().unwrap();
    }
    other.wait_until_following(&old);
    let id = id_on(&first, "a");
    fill(&cli.load("topology.json"), "after");
    assert_eq!(cli.run(&format!("exec --read {id} GET {}", key(&id))).succeeds().stdout, "after\n");
    [&mut old, &mut new].into_iter().for_each(LocalServer::kill);
    edit(&cli, |file| place(file, &other, &[]));
    cli.run("migrate --yes").fails().says("nothing that was written since");
}

#[test]
fn a_hosted_primarys_name_is_followed_through_two_failovers_and_never_replaced() {
    let nodes = servers::<2>();
    nodes[1].exec(&format!("REPLICAOF 127.0.0.1 {}", nodes[0].port()));
    let name = relay::Relay::to(&nodes[0]);
    let mut file = file_at([name.address()]);
    file["shards"][0]["replicas"] = nodes.iter().map(LocalServer::address).collect();
    let callers = Callers::start(&file);
    for [from, to] in [[&nodes[0], &nodes[1]], [&nodes[1], &nodes[0]]] {
        to.wait_until_following(from);
        from.exec("FAILOVER");
        from.wait_until_following(to);
        std::thread::sleep(std::time::Duration::from_millis(1500));
        name.lead_to(to);
        callers.await_service();
        assert_eq!(to.record()["topology"]["shards"][0]["primary"], name.address());
    }
    assert_eq!(callers.stop().setbacks, 0);
}

#[test]
fn a_fenced_primary_takes_its_shard_back_only_when_the_loss_is_accepted() {
    let [mut old, b] = servers();
    let mut new = replica_of(&old);
    let (first, cli) = with_replica(&old, &new, &[&b]);
    old.save();
    old.kill();
    edit(&cli, |file| place(file, &new, &[]));
    cli.run("migrate --yes").succeeds();
    let callers = Callers::start(&first);
    old.restart().unwrap();
    eventually("it is fenced", || is_fenced(&old));
    new.kill();
    edit(&cli, |file| place(file, &old, &[]));
    cli.run("migrate --yes").fails().says("shardwise adopt");
    cli.run("adopt --yes").succeeds().says("To be accepted");
    callers.stop();
    assert_eq!((count(&first, "before"), is_fenced(&old)), (IDS, false));
}

#[test]
fn a_switch_that_was_agreed_to_does_not_become_a_promotion() {
    let [mut old, b] = servers();
    let new = replica_of(&old);
    let (mut file, _) = with_replica(&old, &new, &[&b]);
    place(&mut file, &new, &[]);
    block_on(async {
        let migration = Migration::new(topology(&file), Options::default()).unwrap();
        let check = migration.check(&|_| ()).await.unwrap();
        old.kill();
        eventually("the replica notices", || new.info("master_link_status") == "down");
        assert_fails(migration.run(&check, &|_| ()).await, "REFUSED", "has gone down since the check");
    });
    assert_eq!(new.info("role"), "slave");
}
