//! One edit and one command, with a client that is never reloaded.

use crate::support::*;
use serde_json::json;
use shardwise::native::redis::{Cmd, Value};

#[tokio::test(flavor = "multi_thread")]
async fn a_client_with_the_first_file_serves_every_id_through_growth_and_shrinking() {
    let shards = servers::<5>();
    let first = file_of(&shards[..2]);
    let (cli, running) = (Cli::new(&first), client(&first));
    let count = |id: u32| (id.to_string(), Cmd::incr(format!("k:{id}:n"), 1));
    let mut expected = 0;
    let mut count_all = async || {
        for client in [&running, &client(&first)] {
            expected += 1;
            assert_eq!(client.write_batch((0..500).map(count)).await, vec![Ok(Value::Int(expected)); 500]);
        }
    };
    count_all().await;
    for listed in [&[0, 1, 2][..], &[0, 1, 2, 3, 4], &[1, 2, 3, 4]] {
        let mut file = cli.load("topology.json");
        let entries = file["shards"].as_array_mut().unwrap();
        entries.retain(|entry| listed.iter().any(|&shard| entry["name"] == name(shard)));
        let added =
            Vec::from_iter(listed.iter().filter(|&&shard| entries.iter().all(|entry| entry["name"] != name(shard))));
        entries
            .extend(added.into_iter().map(|&shard| json!({ "name": name(shard), "primary": shards[shard].address() })));
        cli.save("topology.json", &file);
        tokio::task::block_in_place(|| cli.run("migrate --yes").succeeds());
        count_all().await;
        cli.run("doctor").succeeds();
        assert_eq!(listed.iter().map(|&shard| shards[shard].keys().len()).sum::<usize>(), 500);
    }
    Cli::new(&first).run("migrate --yes").fails().says("out of date").says("shardwise export");
}
