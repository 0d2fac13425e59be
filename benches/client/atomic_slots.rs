//! The peer of a migration: Redis Cluster growing from two nodes to three by atomic slot migration.

use crate::data::{Brand, Data};
use crate::support::{Direct, command, eventually};
use shardwise::native::redis;
use std::time::{Duration, Instant};

/// The third of each node's slots that moves.
const LEAVING: [(u32, u32); 2] = [(5461, 8191), (8192, 10922)];

/// The keys that it moves in a second, deleting them from the sources included.
pub fn rate(brand: Brand, data: Data) -> f64 {
    let nodes = [(); 3].map(|()| brand.start(&["cluster-enabled yes"]));
    nodes[0].exec("CLUSTER ADDSLOTSRANGE 0 8191");
    nodes[1].exec("CLUSTER ADDSLOTSRANGE 8192 16383");
    for (epoch, node) in (1..).zip(&nodes) {
        node.exec(&format!("CLUSTER SET-CONFIG-EPOCH {epoch}"));
    }
    nodes[1..].iter().for_each(|node| node.exec(&format!("CLUSTER MEET 127.0.0.1 {}", nodes[0].port())));
    // Each node is offered every key, and keeps its own.
    let is_ready = |info: String| info.contains("cluster_state:ok") && info.contains("cluster_known_nodes:3");
    eventually("the cluster forms", || nodes.iter().all(|node| is_ready(node.run("CLUSTER INFO"))));
    let mut connections = nodes.each_ref().map(|node| node.connect().unwrap());
    for first in (0..data.keys).step_by(10_000) {
        let mut pipeline = redis::pipe();
        (first..first + 10_000).for_each(|id| _ = pipeline.add_command((data.write)(id)).ignore());
        connections[..2].iter_mut().for_each(|connection| pipeline.ignore_errors().exec(connection).unwrap());
    }

    let mut count = |node: usize| command("DBSIZE").query::<usize>(&mut connections[node]).unwrap();
    let (before, target) = ([count(0), count(1)], nodes[2].run::<String>("CLUSTER MYID"));
    let leaving = [0, 1].map(|source| {
        let mut counts = redis::pipe();
        (LEAVING[source].0..=LEAVING[source].1)
            .for_each(|slot| _ = counts.cmd("CLUSTER").arg("COUNTKEYSINSLOT").arg(slot));
        counts.query::<Vec<usize>>(&mut nodes[source].connect().unwrap()).unwrap().iter().sum::<usize>()
    });
    let mut wait_for = |source: usize| {
        while count(source) > before[source] - leaving[source] {
            std::thread::sleep(Duration::from_millis(2));
        }
    };
    let started = Instant::now();
    for (source, (first, last)) in LEAVING.into_iter().enumerate() {
        match brand {
            // Redis imports from one source at a time.
            Brand::Redis => {
                eventually("the import starts", || {
                    nodes[2].try_run::<()>(("CLUSTER", "MIGRATION", "IMPORT", first, last)).is_ok()
                });
                wait_for(source);
            }
            Brand::Valkey => {
                nodes[source].exec(&format!("CLUSTER MIGRATESLOTS SLOTSRANGE {first} {last} NODE {target}"))
            }
        }
    }
    (0..2).for_each(&mut wait_for);
    let seconds = started.elapsed().as_secs_f64();
    assert_eq!(count(2), leaving.iter().sum::<usize>());
    count(2) as f64 / seconds
}
