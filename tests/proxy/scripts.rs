//! Scripts and functions, on servers that never had them.

use crate::caller::Caller;
use crate::site::Site;
use crate::support::*;
use serde_json::json;

const READ: &str = "return·redis.call('GET',KEYS[1])";

#[test]
fn they_run_on_a_new_shard() {
    let mut site = Site::new("");
    site.fill(20);
    let mut caller = site.caller();
    let loaded = caller.ask(&format!("SCRIPT LOAD {READ}"));
    caller.gets("EVAL return·7 1 k:0:v", "7");
    let evaluated = sha1_smol::Sha1::from("return 7").digest();
    let library = "#!lua·name=lib\nredis.register_function('seven',function()·return·7·end)";
    caller.gets(&format!("FUNCTION LOAD {library}"), "lib");
    site.grow();
    let id = site.ids_now_on("c", 20)[0];
    for mut caller in [site.caller(), site.caller()] {
        caller
            .gets(&format!("EVALSHA {loaded} 1 k:{id}:v"), &id.to_string())
            .gets(&format!("FCALL seven 1 k:{id}:v"), "7");
        caller.gets("MULTI", "OK").gets(&format!("EVALSHA {evaluated} 1 k:{id}:v"), "QUEUED").gets("EXEC", "[7]");
    }
    caller.gets("SCRIPT FLUSH", "OK").is_refused(&format!("EVALSHA {loaded} 1 k:{id}:v"), "NOSCRIPT");
}

#[test]
fn one_that_only_reads_runs_on_a_replica() {
    let mut replicas = Vec::new();
    let site = Site::edited("--read-listen 127.0.0.1:0", |file, shards| {
        replicas.push(replica_of(&shards[0]));
        file["shards"][0]["replicas"] = json!([replicas[0].address()]);
    });
    let (key, mut reader) = (site.key_on("a", "x"), Caller::to(&site.proxy.read_address()));
    let sha = site.caller().gets(&format!("SET {key} 1"), "OK").ask(&format!("SCRIPT LOAD {READ}"));
    replicas[0].wait_until_following(&site.shards[0]);
    reader.is_refused("SCRIPT FLUSH", "READONLY");
    eventually("the replica runs it", || {
        reader.gets(&format!("EVALSHA {sha} 1 {key}"), "1");
        replicas[0].calls("evalsha_ro") > 0
    });
    let of_b = site.key_on("b", "x");
    reader.is_refused(&format!("EVAL return·redis.call('INCR',KEYS[1]) 1 {of_b}"), "Write commands are not allowed");
}
