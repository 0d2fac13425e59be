//! The peer of a migration: Redis Cluster growing from two nodes to three.

use crate::migration::value;
use crate::support::{Direct, Outcome, eventually, server_with};
use shardwise::native::redis;
use std::process::Command;
use std::time::Instant;

/// The keys that `redis-cli --cluster reshard` moves in a second.
pub fn rate(keys: usize) -> f64 {
    let nodes = [(); 3].map(|()| server_with(&["cluster-enabled yes"]));
    nodes[0].exec("CLUSTER ADDSLOTSRANGE 0 8191");
    nodes[1].exec("CLUSTER ADDSLOTSRANGE 8192 16383");
    for (epoch, node) in (1..).zip(&nodes) {
        node.exec(&format!("CLUSTER SET-CONFIG-EPOCH {epoch}"));
    }
    nodes[1..].iter().for_each(|node| node.exec(&format!("CLUSTER MEET 127.0.0.1 {}", nodes[0].port())));
    let is_ready = |info: String| info.contains("cluster_state:ok") && info.contains("cluster_known_nodes:3");
    eventually("the cluster forms", || nodes.iter().all(|node| is_ready(node.run("CLUSTER INFO"))));
    // Each node is offered every key, and keeps its own.
    for node in &nodes[..2] {
        let mut connection = node.connect().unwrap();
        for first in (0..keys).step_by(10_000) {
            let mut pipeline = redis::pipe();
            (first..first + 10_000).for_each(|id| _ = pipeline.set(format!("k:{id}:v"), value(id)).ignore());
            pipeline.ignore_errors().exec(&mut connection).unwrap();
        }
    }
    let mut reshard = Command::new("redis-cli");
    reshard.args(["--cluster", "reshard", &nodes[0].address(), "--cluster-from", "all", "--cluster-slots", "5461"]);
    reshard.args([
        "--cluster-to",
        &nodes[2].run::<String>("CLUSTER MYID"),
        "--cluster-pipeline",
        "1000",
        "--cluster-yes",
    ]);
    let started = Instant::now();
    Outcome::from(reshard.output().unwrap()).succeeds();
    nodes[2].run::<f64>("DBSIZE") / started.elapsed().as_secs_f64()
}
