//! `SCAN`, `KEYS` and `DBSIZE`.

use crate::caller::Caller;
use crate::site::{Site, sorted};
use crate::support::proxy::Proxy;

/// The keys from a cursor on, or the error that ended the scan.
fn scan_from(caller: &mut Caller, mut cursor: String, options: &str) -> Result<Vec<String>, String> {
    let mut keys = Vec::new();
    loop {
        let page = caller.send(&format!("SCAN {cursor} {options}")).reply();
        let [next, found] = &page.items[..] else { return Err(page.text) };
        keys.extend(found.texts());
        cursor = next.text.clone();
        assert!(cursor.parse::<u64>().unwrap() < 1 << 53);
        if cursor == "0" {
            return Ok(keys);
        }
    }
}

fn distinct(keys: Vec<String>) -> Vec<String> {
    let mut keys = sorted(keys);
    keys.dedup();
    keys
}

#[test]
fn they_cover_every_shard_and_any_proxy_goes_on_with_a_scan() {
    let site = Site::new("");
    let mut caller = site.caller();
    caller.gets("DBSIZE", "0").gets("RANDOMKEY", "nil").gets("KEYS *", "[]");
    let keys = site.fill(300);
    caller.gets("DBSIZE", "300").gets("KEYS k:17:*", "[k:17:v]");
    assert!(keys.contains(&caller.ask("RANDOMKEY")));
    assert_eq!(scan_from(&mut caller, "0".into(), "MATCH k:17:* TYPE string").unwrap(), ["k:17:v"]);

    let (first, second) = (caller.send("SCAN 0").reply(), Proxy::start(&site.cli, ""));
    let rest = scan_from(&mut Caller::to(&second.address()), first.items[0].text.clone(), "COUNT 20").unwrap();
    assert_eq!(distinct([first.items[1].texts(), rest].concat()), keys);
}

#[test]
fn a_migration_s_copies_are_hidden_and_no_key_is_missed() {
    let mut site = Site::new("");
    let (keys, mut caller, mut saw_copies) = (site.fill(900), site.caller(), false);
    site.list_new_shard(&[]);
    let mut target = Caller::to(&site.shards[2].address());
    target.gets("CLIENT SETNAME shardwise-admin", "OK");
    site.migrate("--rate 150", || {
        saw_copies |= target.ask("KEYS k:*") != "[]" && caller.ask("INFO shardwise").contains("shards:2");
        caller.gets("DBSIZE", "900");
        assert_eq!(sorted(caller.send("KEYS *").reply().texts()), keys);
        match scan_from(&mut caller, "0".into(), "COUNT 100") {
            Ok(found) => assert_eq!(distinct(found), keys),
            Err(error) => assert!(error.contains("start it again"), "{error}"),
        }
    });
    assert!(saw_copies);
}

#[test]
fn a_scan_across_a_cut_over_must_start_again_and_that_of_one_key_does_so_itself() {
    let mut site = Site::new("");
    let mut caller = site.caller();
    let members = sorted((0..600).map(|member| format!("m{member}")));
    caller.pipeline((0..20).map(|id| format!("SADD k:{id}:s {}", members.join(" "))));
    let cursor = caller.send("SCAN 0 COUNT 2").reply().items[0].text.clone();
    let pages = Vec::from_iter((0..20).map(|id| caller.send(&format!("SSCAN k:{id}:s 0 COUNT 300")).reply()));
    site.grow();
    assert!(scan_from(&mut caller, cursor, "COUNT 2").unwrap_err().contains("start it again"));

    let id = site.ids_now_on("c", 20)[0];
    let rest = caller.send(&format!("SSCAN k:{id}:s {} COUNT 5000", pages[id].items[0].text)).reply();
    assert_eq!(distinct([pages[id].items[1].texts(), rest.items[1].texts()].concat()), members);
}
