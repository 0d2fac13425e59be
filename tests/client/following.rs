//! Clients follow the servers' records, whatever their file says.

use crate::guard::{assert_refuses, assert_serves, fill};
use crate::support::*;
use serde_json::{Value, json};
use shardwise::native::Client;
use shardwise::native::local::LocalServer;

/// Fills two shards and adds a third. Gives the first file, and a folder with the current one.
async fn grow(shards: &[LocalServer; 3], edit: impl Fn(&mut Value)) -> (Value, Cli) {
    let [mut first, mut edited] = [file_of(&shards[..2]), file_of(shards)];
    [&mut first, &mut edited].into_iter().for_each(edit);
    fill(&first).await;
    let cli = Cli::new(&edited);
    tokio::task::block_in_place(|| cli.run("migrate --yes").succeeds());
    (first, cli)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lost_file_is_recovered_from_any_file_that_reaches_a_server() {
    let shards = servers();
    let (first, cli) = grow(&shards, |_| ()).await;
    let mut one_server = first.clone();
    one_server["shards"] = json!([{ "name": "any", "primary": shards[2].address() }]);
    one_server.as_object_mut().unwrap().remove("keys");
    for file in [first, one_server] {
        assert_eq!(Cli::new(&file).run("export").succeeds().says("out of date").json(), cli.load("topology.json"));
        assert_serves(&file).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slots_file_with_a_shard_added_or_deleted_serves_and_offline_routers_refuse_it() {
    let (shards, spare) = (servers(), server());
    let (_, cli) = grow(&shards, |_| ()).await;
    let [mut added, mut deleted] = [(); 2].map(|()| cli.load("topology.json"));
    added["shards"].as_array_mut().unwrap().push(json!({ "name": "d", "primary": spare.address() }));
    deleted["shards"].as_array_mut().unwrap().remove(0);
    for file in [added, deleted] {
        cli.save("topology.json", &file);
        let client = Client::from_file(cli.path("topology.json")).unwrap();
        for id in 0..40 {
            assert_eq!(send::<u32>(client.write(&id.to_string()), &format!("GET k:{id}:v")).await.unwrap(), id);
        }
        assert_eq!(client.topology().shards().len(), 3);
        cli.run("route 1").fails().says("slots");
        cli.run("doctor").fails().says("the file is ahead");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pinned_key_stays_in_view_through_an_id_that_has_moved() {
    let shards = servers();
    let pin = |file: &mut Value| file["pinned"] = json!(["order:*"]);
    let mut first = file_of(&shards[..2]);
    pin(&mut first);
    let running = client(&first);
    running.write_batch((0..40).map(|id| (id.to_string(), command(&format!("SET order:{id} {id}"))))).await;
    let (_, cli) = grow(&shards, pin).await;
    let grown = cli.load("topology.json");
    for client in [&running, &client(&grown)] {
        for id in 0..40 {
            assert_eq!(send::<u32>(client.write(&id.to_string()), &format!("GET order:{id}")).await.unwrap(), id);
        }
    }
    let (moved, mut mixed) = (id_on(&grown, "c"), shardwise::native::redis::pipe());
    mixed.atomic().incr("order:new", 1).incr(format!("k:{moved}:n"), 1);
    assert_fails(mixed.exec_async(&mut running.write(&moved)).await, "REFUSED", "pinned");
}

#[tokio::test]
async fn a_wrong_database_that_leads_to_another_deployment_is_refused() {
    let shards = servers::<2>();
    let [mut ours, mut theirs] = [(); 2].map(|()| file_of(&shards));
    theirs["defaults"]["database"] = json!(4);
    fill(&ours).await;
    Cli::new(&theirs).run("adopt --yes").succeeds();
    fill(&theirs).await;
    ours["shards"][1]["database"] = json!(4);
    assert_refuses(&ours, "mixes two deployments").await;
    Cli::new(&ours).run("doctor").fails().says("mixes two deployments");
}

#[tokio::test(flavor = "multi_thread")]
async fn when_every_server_restarts_empty_the_newest_placement_that_a_client_knows_wins() {
    let mut shards = servers();
    let (first, cli) = grow(&shards, |_| ()).await;
    let (grown, own_runtime) =
        (cli.load("topology.json"), tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap());
    // This client has a runtime to itself, so it stands still while the one with the old file makes a first use.
    let run = |client: &Client| {
        let batch = client.write_batch((0..40).map(|id| (id.to_string(), command("PING"))));
        std::thread::scope(|scope| scope.spawn(|| own_runtime.block_on(batch)).join().unwrap())
    };
    let knowing = client(&grown);
    assert!(run(&knowing).iter().all(Result::is_ok));
    shards.iter_mut().for_each(|shard| shard.restart().unwrap());
    let (stale, id) = (client(&first), id_on(&grown, "c"));
    send::<()>(stale.write(&id), "PING").await.unwrap();
    assert_eq!(shards[0].record()["topology"]["epoch"], 1);

    until("the client with the old file has followed", async || {
        run(&knowing);
        _ = send::<()>(stale.write(&id), &format!("SET k:{id}:v 1")).await;
        shards[2].get(&format!("k:{id}:v")).is_some()
    })
    .await;
    assert_eq!(shards[0].record()["topology"]["epoch"], grown["epoch"]);
    own_runtime.shutdown_background();
}

#[tokio::test(flavor = "multi_thread")]
async fn clients_recover_from_a_flush_of_every_server_under_a_moving_file() {
    let shards = servers::<3>();
    let cli = Cli::new(&file_of(&shards[..2]));
    fill(&file_of(&shards[..2])).await;
    cli.save("new.json", &file_of(&shards));
    cli.run("plan --to new.json --rebalance --out moving.json").succeeds();
    let (moving, running) = (cli.load("moving.json"), client(&cli.load("moving.json")));
    running.on_every_shard::<()>(&command("PING")).await;
    shards.iter().for_each(|shard| shard.exec("FLUSHALL"));
    until("the records are back", async || shards[..2].iter().all(|shard| !shard.record().is_null())).await;
    let writes = (0..40).map(|id| (id.to_string(), command(&format!("SET k:{id}:v {id}"))));
    assert!(running.write_batch(writes).await.iter().all(Result::is_ok));
    assert_serves(&moving).await;
    tokio::task::block_in_place(|| cli.run("-t moving.json migrate --yes").succeeds());
    assert_serves(&moving).await;
}

#[tokio::test]
async fn a_record_never_turns_tls_off() {
    let authority = crate::support::tls::Authority::new();
    let ((_a, port), plain) = (authority.server(&[]), server());
    let mut file = file_at([format!("rediss://localhost:{port}"), plain.address()]);
    file["defaults"]["ca_file"] = json!(authority.file("ca"));
    let id = id_on(&file, "b");
    send::<()>(client(&file).write(&id), "SET x 1").await.unwrap();
    file["shards"].as_array_mut().unwrap().pop();
    file["defaults"]["timeout_ms"] = json!(1000);
    assert!(send::<u32>(client(&file).write(&id), "GET x").await.is_err());
    assert!(plain.run::<String>("CLIENT LIST").lines().all(|line| !line.contains("name=shardwise/")));
}
