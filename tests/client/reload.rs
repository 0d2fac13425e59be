//! Replacing the topology of a running client.

use crate::guard::fill;
use crate::support::relay::Relay;
use crate::support::*;
use shardwise::native::Client;

#[tokio::test]
async fn a_watched_file_is_followed_and_a_bad_one_leaves_the_old_topology_serving() {
    let [a, b, c] = servers();
    let file = file_of([&a, &b]);
    fill(&file).await;
    let cli = Cli::new(&file);
    let path = cli.path("topology.json");
    let client = Client::from_file(&path).unwrap();
    let (mut watch, clone) = (client.watch_file(&path), client.clone());
    let assert_serving = async || assert_eq!(send::<u32>(clone.write("7"), "GET k:7:v").await.unwrap(), 7);

    replace_file(&path, "{\"shards\": [");
    assert_fails(watch.changed().await, "CONFIG", "line 1");
    assert_serving().await;
    std::fs::remove_file(&path).unwrap();
    assert_fails(watch.changed().await, "CONFIG", "cannot read");
    cli.save("topology.json", &file_of([&a, &b, &c]));
    assert_eq!(watch.changed().await.unwrap(), clone.topology().fingerprint());
    assert_eq!(clone.topology().shards().len(), 2, "the servers decide");
    assert_serving().await;

    let mut wrong_password = file.clone();
    wrong_password["shards"][1]["password"] = "mistake".into();
    assert_fails(client.reload(topology(&wrong_password)).await, "CONFIG", "authentication failed");

    let relay = Relay::to(&b);
    let moved = file_at([a.address(), relay.address()]);
    cli.save("topology.json", &moved);
    assert_eq!(watch.changed().await.unwrap(), topology(&moved).fingerprint());
    assert_eq!(clone.topology().fingerprint(), topology(&moved).fingerprint());
    assert_serving().await;
    until("one link is left", async || b.run::<String>("CLIENT LIST").matches("name=shardwise/").count() == 1).await;
}

#[tokio::test]
async fn a_reload_fails_no_command() {
    let shards = servers::<2>();
    let file = file_of(&shards);
    let client = client(&file);
    let count = async {
        for expected in 1..=1000 {
            assert_eq!(send::<u32>(client.write("1"), "INCR n").await.unwrap(), expected);
        }
    };
    let reload = async {
        for _ in 0..20 {
            client.reload(topology(&file)).await.unwrap();
        }
    };
    tokio::join!(count, reload);
}
