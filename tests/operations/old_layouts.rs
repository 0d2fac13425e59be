//! Nothing is served from a layout that is older than the file, or than one that a proxy has seen.

use crate::site::*;
use crate::support::proxy::Proxy;
use crate::support::*;
use serde_json::json;

fn get(proxy: &Proxy, id: &str) -> Option<String> {
    proxy.try_run(&["GET", &key(id)]).ok().flatten()
}

/// Starts a proxy that keeps the first file, and waits until it has noted an epoch.
fn proxy_at_epoch(host: &Cli, epoch: &serde_json::Value) -> Proxy {
    let proxy = Proxy::start(host, "");
    eventually("the proxy has noted the epoch", || {
        let mut files = std::fs::read_dir(host.path("state/shardwise")).into_iter().flatten().flatten();
        files.any(|file| {
            let is_noted =
                std::fs::read_to_string(file.path()).is_ok_and(|it| it.contains(&format!("\"epoch\":{epoch},")));
            is_noted && file.path().extension().is_some_and(|it| it == "json")
        })
    });
    proxy
}

#[test]
fn a_restarted_proxy_with_an_old_file_remembers_a_shard_that_its_server_has_forgotten() {
    for is_restored in [false, true] {
        let [mut a, b] = servers();
        let first = file_of([&a]);
        let (cli, host) = (Cli::new(&first), Cli::new(&first));
        fill(&first, "old");
        let backup = back_up(&a);
        add_shard(&cli, "b", &b);
        fill(&first, "new");
        let grown = cli.load("topology.json");
        drop(proxy_at_epoch(&host, &grown["epoch"]));
        if is_restored {
            restore(&mut a, &backup)
        } else {
            restart_empty(&mut a)
        }
        let proxy = Proxy::start(&host, "");
        assert!(ids_on(&grown, "b").take(20).all(|id| get(&proxy, &id).as_deref() == Some("new")));
    }
}

#[test]
fn a_proxy_that_starts_before_the_shard_which_knows_better_waits_for_it() {
    let [mut a, mut b] = servers();
    let first = file_of([&a]);
    let cli = Cli::new(&first);
    fill(&first, "old");
    let backup = back_up(&a);
    add_shard(&cli, "b", &b);
    fill(&first, "new");
    let id = id_on(&cli.load("topology.json"), "b");
    b.save();
    b.kill();
    restore(&mut a, &backup);
    for command in [&format!("exec {id} GET {}", key(&id)), "repair --yes", "migrate --yes"] {
        cli.run(command).fails().says("epoch 1");
    }
    std::thread::scope(|scope| {
        let proxy = scope.spawn(|| Proxy::start(&cli, ""));
        std::thread::sleep(std::time::Duration::from_secs(1));
        b.restart().unwrap();
        assert_eq!(get(&proxy.join().unwrap(), &id).as_deref(), Some("new"));
    });
}

#[test]
fn a_wiped_retired_server_is_not_founded_again() {
    let [mut a, b] = servers();
    let first = file_of([&a]);
    let (cli, host) = (Cli::new(&first), Cli::new(&first));
    fill(&first, "kept");
    add_shard(&cli, "b", &b);
    let mut dated = cli.load("topology.json");
    edit(&cli, |file| _ = file["shards"].as_array_mut().unwrap().remove(0));
    cli.run("migrate --yes").succeeds();
    drop(proxy_at_epoch(&host, &cli.load("topology.json")["epoch"]));
    restart_empty(&mut a);
    assert_eq!(get(&Proxy::start(&host, ""), "1").as_deref(), Some("kept"));

    (dated["shards"], dated["placement"]) = (first["shards"].clone(), json!({ "kind": "modulo" }));
    Cli::new(&dated).run("exec 1 SET k:1:v lost").fails().says("the file is of deployment");
    assert!(a.record().is_null());
}

#[test]
fn a_proxy_follows_an_operator_who_starts_again_and_says_once_that_it_cannot_write_its_state() {
    let [mut a, mut b] = servers();
    let first = file_of([&a]);
    let (cli, host) = (Cli::new(&first), Cli::new(&first));
    fill(&first, "old");
    let stateless = Proxy::start(&host, "--state topology.json/state");
    add_shard(&cli, "b", &b);
    drop(proxy_at_epoch(&host, &cli.load("topology.json")["epoch"]));
    assert_eq!(stateless.log().matches("cannot write the state").count(), 1);
    drop(stateless);
    b.kill();
    restart_empty(&mut a);
    host.run("adopt --yes").succeeds();
    let proxy = Proxy::start(&host, "");
    (0..20).for_each(|id| proxy.exec(&format!("SET {} new", key(id))));
    assert_eq!(filled(&a).len(), 20);
}

#[test]
fn the_only_shard_moves_to_a_new_name_and_server_from_where_the_operator_says() {
    for is_file in [false, true] {
        let (old, new) = (server_with(&["requirepass s3cret"]), server());
        let mut first = file_of([&old]);
        first["shards"][0]["password"] = "s3cret".into();
        fill(&first, "kept");
        let cli = Cli::new(&first);
        cli.save("before.json", &first);
        edit(&cli, |file| file["shards"] = json!([{ "name": "z", "primary": new.address() }]));
        cli.run("migrate --yes").fails().says("--from");
        cli.run("migrate --yes --from absent.json").fails().says("file that exists");
        assert!(new.record().is_null());
        let source = if is_file { "before.json".to_owned() } else { format!("redis://:s3cret@{}", old.address()) };
        let done = cli.run(&format!("migrate --yes --from {source}")).succeeds();
        assert!(!format!("{done:?}{}", cli.load("topology.json")).contains("s3cret"));
        assert_eq!((filled(&new).len(), count(&cli.load("topology.json"), "kept")), (IDS, IDS));
    }
}

#[test]
fn running_proxies_follow_a_restore_of_every_shard_on_new_servers() {
    let (mut originals, mut copies) = (servers::<2>(), servers::<2>());
    let cli = Cli::new(&file_of(&originals));
    fill(&file_of(&originals), "kept");
    cli.save("topology.json", &cli.run("export").succeeds().json());
    let proxy = Proxy::start(&cli, "");
    originals.iter().zip(&mut copies).for_each(|(from, to)| restore(to, &back_up(from)));
    originals.iter_mut().for_each(|original| original.kill());
    Cli::new(&file_of(&copies)).run("adopt").fails().says("become a new deployment");
    edit(&cli, |file| (0..2).for_each(|shard| file["shards"][shard]["primary"] = copies[shard].address().into()));
    cli.run("adopt --yes").succeeds().says("did not answer");
    eventually("the proxy serves", || (0..10).all(|id| get(&proxy, &id.to_string()).as_deref() == Some("kept")));
}
