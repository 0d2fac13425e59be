//! `shardwise proxy`, as a process in front of real servers.
#![cfg(feature = "cli")]

#[path = "../support/mod.rs"]
mod support;

use support::proxy::Proxy;
use support::*;

#[test]
fn a_stock_client_reaches_each_shard() {
    let shards = servers::<2>();
    let file = file_of(&shards);
    let proxy = Proxy::with_pairs(&Cli::new(&file), 2, "--http 127.0.0.1:0");
    let key = format!("k:{}:x", id_on(&file, "b"));
    proxy.exec(&format!("SET {key} 1"));
    assert_eq!(shards[1].keys(), [key]);
    assert_eq!(proxy.ports.len(), 6);
}
