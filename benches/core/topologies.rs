//! Validating, importing and planning topologies. None has a fair peer, so the rows show how time grows with size.

use crate::ROUND;
use crate::compare::{Row, rate};
use crate::folder::Folder;
use crate::inputs::{describe, spring, topology};
use shardwise::Topology;
use shardwise::placement::Kind::{Modulo, Slots};
use shardwise::plan::{Plan, Strategy};
use shardwise::spring::{Options, Source};

const SIZES: [usize; 3] = [10, 100, 1024];

pub fn validate() {
    for shards in SIZES {
        let text = topology(shards, Slots).file().to_json();
        let folder = Folder::with(&[("topology.json", &text)]);
        time("validate", &describe(shards, Slots), || Topology::parse(&text).unwrap(), || folder.shardwise("check"));
    }
}

pub fn import() {
    for pairs in SIZES {
        let (xml, properties) = spring(pairs);
        let folder = Folder::with(&[("redis.xml", &xml), ("redis.properties", &properties)]);
        let [xml, properties] = [&xml, &properties].map(|text| Source { name: "file", bytes: text.as_bytes() });
        time(
            "import",
            &format!("{pairs} pairs"),
            || shardwise::spring::import(xml, &[properties], &Options::default()).unwrap(),
            || folder.shardwise("import spring redis.xml redis.properties"),
        );
    }
}

pub fn plan() {
    for shards in SIZES {
        let grown = shards + shards / 10;
        let (old, new) = (topology(shards, Modulo), topology(grown, Modulo).file().clone());
        let folder = Folder::with(&[("topology.json", &old.file().to_json()), ("new.json", &new.to_json())]);
        time(
            "plan",
            &format!("{shards} to {grown} shards, rebalanced"),
            || Plan::new(&old, new.clone(), Strategy::Rebalance).unwrap().movement().moved_fraction,
            || folder.shardwise("plan --to new.json --rebalance"),
        );
    }
}

fn time<T>(feature: &str, input: &str, in_process: impl Fn() -> T, command: impl Fn() -> Vec<u8>) {
    Row { feature, interface: "Rust", input, unit: "ms" }.alone(|| 1e3 / rate(1, ROUND, &in_process));
    Row { feature, interface: "CLI", input, unit: "ms" }.alone(|| 1e3 / rate(1, ROUND, &command));
}
