//! Client-side caching: no caller is left with a stale value.

use crate::caller::{Caller, Reply};
use crate::oracle::as_on_one_redis;
use crate::site::Site;
use crate::support::*;
use std::collections::HashMap;

/// A caller that keeps what it reads until it is told not to, as a library does.
struct Cache {
    caller: Caller,
    values: HashMap<String, String>,
    is_opt_in: bool,
}

impl Cache {
    fn new(mut caller: Caller, options: &str) -> Self {
        caller.ask("HELLO 3");
        caller.gets(format!("CLIENT TRACKING ON {options}").trim_end(), "OK");
        Self { caller, values: HashMap::new(), is_opt_in: options == "OPTIN" }
    }

    /// The next reply, after the invalidations that come before it.
    fn reply(&mut self) -> Reply {
        loop {
            let reply = self.caller.reply();
            match reply.items.get(1).filter(|_| reply.bytes[0] == b'>') {
                None => return reply,
                Some(keys) if keys.text == "nil" => self.values.clear(),
                Some(keys) => keys.texts().iter().for_each(|key| _ = self.values.remove(key)),
            }
        }
    }

    fn get(&mut self, key: &str) -> String {
        self.caller.send("ECHO x");
        self.reply();
        if !self.values.contains_key(key) {
            let get = format!("GET {key}");
            let lines = if self.is_opt_in { vec!["CLIENT CACHING YES", "MULTI", &get, "EXEC"] } else { vec![&get[..]] };
            lines.iter().for_each(|line| _ = self.caller.send(line));
            let reply = lines.iter().map(|_| self.reply()).reduce(|_, last| last).unwrap();
            self.values.insert(key.to_owned(), reply.items.first().unwrap_or(&reply).text.clone());
        }
        self.values[key].clone()
    }
}

fn caches(site: &Site) -> Vec<Cache> {
    Vec::from(["", "OPTIN", "OPTOUT", "BCAST PREFIX k:"].map(|options| Cache::new(site.caller(), options)))
}

#[track_caller]
fn assert_all_catch_up(caches: &mut [Cache], keys: &[String], value: &str) {
    for cache in caches {
        eventually("it has the last value", || keys.iter().all(|key| cache.get(key) == value));
    }
}

#[test]
fn no_value_stays_stale_when_reads_race_with_writes_and_a_migration() {
    let mut site = Site::new("");
    let other = crate::support::proxy::Proxy::start(&site.cli, "--threads 1");
    let (keys, mut caches) = (site.fill(20), caches(&site));
    let (mut writer, mut round) = (Caller::to(&other.address()), 0);
    let mut race = || {
        for _ in 0..3 {
            round += 1;
            keys.iter().for_each(|key| _ = writer.send(&format!("SET {key} r{round}")));
            caches.iter_mut().for_each(|cache| keys.iter().for_each(|key| _ = cache.get(key)));
            keys.iter().for_each(|_| assert_eq!(writer.next(), "OK"));
        }
        assert_all_catch_up(&mut caches, &keys, &format!("r{round}"));
    };
    (0..10).for_each(|_| race());
    site.list_new_shard(&[]);
    site.migrate("", race);
    let reads = || site.shards.iter().map(|shard| shard.calls("get")).sum::<u64>();
    let before = reads();
    (0..50).for_each(|_| assert_all_catch_up(&mut caches, &keys, &format!("r{round}")));
    assert!(reads() - before < 1000, "they are served from their caches");
    drop(caches);
    eventually("the servers stop reporting", || site.shards.iter().all(|shard| shard.info("tracking_clients") == "0"));
}

#[test]
fn a_caller_sees_its_own_write_at_once() {
    let site = Site::new("");
    let mut cache = Cache::new(site.caller(), "");
    for count in 1..=500 {
        cache.caller.send("INCR k:1:n");
        cache.reply();
        assert_eq!(cache.get("k:1:n"), count.to_string());
    }
}

#[test]
fn a_restart_that_loses_writes_invalidates_everything() {
    let mut site = Site::new("");
    let (keys, mut caches) = ([site.key_on("a", "x")], caches(&site));
    site.caller().gets(&format!("SET {} saved", keys[0]), "OK");
    site.shards[0].save();
    site.caller().gets(&format!("SET {} lost", keys[0]), "OK");
    assert_all_catch_up(&mut caches, &keys, "lost");
    site.shards[0].restart().unwrap();
    std::thread::sleep(std::time::Duration::from_millis(300));
    assert_all_catch_up(&mut caches, &keys, "saved");
    site.shards[0].exec(&format!("PEXPIRE {} 50", keys[0]));
    assert_all_catch_up(&mut caches, &keys, "nil");
}

#[test]
fn invalidations_can_be_redirected_to_a_subscriber() {
    as_on_one_redis(|stage| {
        let (key, [mut reader, mut listener]) = (stage.key("x"), [stage.caller(), stage.caller()]);
        let id = listener.ask("CLIENT ID");
        listener.ask("SUBSCRIBE __redis__:invalidate");
        reader.is_refused("CLIENT TRACKING ON REDIRECT 999999", "does not exist").ask("HELLO 3");
        reader.gets(&format!("CLIENT TRACKING ON REDIRECT {id}"), "OK").gets(&format!("GET {key}"), "nil");
        stage.server.exec(&format!("SET {key} 1"));
        let heard = listener.next();
        listener.gets("QUIT", "OK").last_words();
        reader.gets(&format!("GET {key}"), "1");
        stage.server.exec(&format!("SET {key} 2"));
        (heard, reader.next().replace(&id, "ID"))
    });
}

#[test]
fn tracking_is_refused_where_it_could_not_be_kept_up() {
    let site = Site::new("--read-listen 127.0.0.1:0");
    Caller::to(&site.proxy.read_address()).is_refused("CLIENT TRACKING ON", "write port");
    site.shards[1].exec("ACL SETUSER default -client|tracking");
    site.caller().is_refused("CLIENT TRACKING ON", "NOPERM").gets("CLIENT GETREDIR", "-1").gets("GET k:1:x", "nil");
}
