//! Commands that hold a connection to a server: blocking ones, and `WATCH`.

use crate::caller::Caller;
use crate::site::{Site, signal};
use crate::support::relay::Relay;
use crate::support::*;
use std::thread::sleep;
use std::time::Duration;

#[test]
fn a_thousand_blocked_callers_delay_nobody() {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let site = Site::new("");
    let mut readers = Vec::from_iter((0..1000).map(|_| site.caller()));
    let mut caller = site.caller();
    for (id, reader) in readers.iter_mut().enumerate() {
        reader.send(&format!("XREAD BLOCK 0 STREAMS k:{id}:x 0"));
    }
    let blocked = || site.shards.iter().map(|shard| shard.info("blocked_clients").parse::<u32>().unwrap()).sum::<u32>();
    eventually("most are blocked at one moment", || blocked() > 900);
    assert_eq!(caller.pipeline((0..1000).map(|id| format!("XADD k:{id}:x 1-1 f {id}"))), ["1-1"; 1000]);
    for (id, reader) in readers.iter_mut().enumerate() {
        assert_eq!(reader.next(), format!("[[k:{id}:x [[1-1 [f {id}]]]]]"));
    }
}

#[test]
fn a_pop_with_a_short_timeout_outwaits_a_restart() {
    let mut site = Site::with_defaults("", |_, _| ());
    let (list, mut worker) = (site.key_on("a", "jobs"), site.caller());
    worker.gets(&format!("RPUSH {list} job"), "1");
    site.shards[0].save();
    site.shards[0].kill();
    sleep(Duration::from_millis(300));
    worker.send(&format!("BRPOP {list} 0.1"));
    sleep(Duration::from_secs(3));
    site.shards[0].restart().unwrap();
    assert_eq!(worker.next(), format!("[{list} job]"));
}

#[test]
fn a_timeout_that_only_redis_takes_for_a_number_stalls_nobody() {
    let site = Site::new("");
    site.caller().gets("BLPOP k:1:l 0x100", "nil").gets("BLPOP k:1:l -0.0001", "nil").gets("INCR k:1:n", "1");
}

#[test]
fn a_caller_that_leaves_while_blocked_pops_nothing_later() {
    let site = Site::new("");
    let mut popper = site.caller();
    popper.send("BLPOP k:1:l 0");
    site.wait_until_blocked(1);
    popper.write(&b"PING\r\n".repeat(100_000));
    popper.socket().shutdown(std::net::Shutdown::Write).unwrap();
    assert_eq!(popper.last_words(), "");
    site.wait_until_blocked(0);
    site.caller().gets("RPUSH k:1:l job", "1").gets("BLPOP k:1:none 1.2", "nil").gets("LLEN k:1:l", "1");
}

#[test]
fn blocked_callers_follow_their_ids_to_a_new_shard() {
    let mut site = Site::new("");
    let mut caller = site.caller();
    caller.pipeline((0..20).map(|id| format!("XADD k:{id}:x 1-1 f old")));
    let mut blocked = Vec::from_iter((0..20).map(|_| (site.caller(), site.caller())));
    for (id, (popper, reader)) in blocked.iter_mut().enumerate() {
        popper.send(&format!("BLPOP k:{id}:l 0"));
        reader.send(&format!("XREAD BLOCK 0 STREAMS k:{id}:x $"));
    }
    site.wait_until_blocked(40);
    site.grow();
    assert!(!site.shards[2].keys().is_empty());
    for (id, (popper, reader)) in blocked.iter_mut().enumerate() {
        caller.gets(&format!("RPUSH k:{id}:l job"), "1").gets(&format!("XADD k:{id}:x 2-1 f new"), "2-1");
        assert_eq!(popper.next(), format!("[k:{id}:l job]"));
        assert_eq!(reader.next(), format!("[[k:{id}:x [[2-1 [f new]]]]]"));
    }
}

#[test]
fn each_job_is_popped_once_during_a_migration() {
    let mut site = Site::new("");
    site.fill(300);
    let (mut caller, mut poppers, mut job) = (site.caller(), Vec::from_iter((0..12).map(|_| site.caller())), 0);
    site.list_new_shard(&[]);
    site.migrate("--rate 200", || {
        job += 1;
        poppers.iter_mut().enumerate().for_each(|(id, popper)| _ = popper.send(&format!("BLPOP k:{id}:l 0")));
        assert_eq!(caller.pipeline((0..12).map(|id| format!("RPUSH k:{id}:l {job}"))), ["1"; 12]);
        for (id, popper) in poppers.iter_mut().enumerate() {
            assert_eq!(popper.next(), format!("[k:{id}:l {job}]"));
        }
    });
    caller.gets("DBSIZE", "300");
}

#[test]
fn a_watch_sees_another_caller_s_write_and_aborts_if_its_id_has_moved() {
    let mut site = Site::new("");
    let mut watchers = Vec::from_iter((0..20).map(|_| site.caller()));
    watchers[0].gets("WATCH k:0:n", "OK");
    site.caller().gets("SET k:0:n 0", "OK");
    watchers[0].gets("MULTI", "OK").gets("INCR k:0:n", "QUEUED").gets("EXEC", "nil");

    watchers.iter_mut().enumerate().for_each(|(id, watcher)| _ = watcher.gets(&format!("WATCH k:{id}:n"), "OK"));
    site.grow();
    let moved = site.ids_now_on("c", 20);
    for (id, watcher) in watchers.iter_mut().enumerate() {
        watcher.gets("MULTI", "OK").gets(&format!("INCR k:{id}:n"), "QUEUED");
        watcher.gets("EXEC", if moved.contains(&id) { "nil" } else { "[1]" });
    }
}

/// Ten callers that have blocked on a list, one after another.
fn queue_up(site: &Site, list: &str, already_blocked: usize) -> Vec<Caller> {
    let block = |ahead: usize| {
        let mut waiter = site.caller();
        waiter.send(&format!("BLPOP {list} 0"));
        site.wait_until_blocked(already_blocked + ahead + 1);
        waiter
    };
    (0..10).map(block).collect()
}

#[track_caller]
fn assert_served_in_turn(site: &Site, list: &str, waiters: &mut [Caller]) {
    site.caller().gets(&format!("RPUSH {list} 0 1 2 3 4 5 6 7 8 9"), "10");
    let served = Vec::from_iter(waiters.iter_mut().map(|waiter| waiter.reply().items[1].text.clone()));
    assert_eq!(served.concat(), "0123456789");
}

#[test]
fn waiters_keep_their_turn_through_a_migration() {
    let mut site = Site::new("");
    let mut queues = Vec::from_iter((0..12).map(|id| queue_up(&site, &format!("k:{id}:l"), 10 * id)));
    site.grow();
    site.ids_now_on("c", 12);
    site.wait_until_blocked(120);
    queues.iter_mut().enumerate().for_each(|(id, waiters)| assert_served_in_turn(&site, &format!("k:{id}:l"), waiters));
}

#[test]
fn waiters_keep_their_turn_through_a_failover() {
    let (mut site, others) = Site::with_sentinels();
    let list = site.key_on("a", "jobs");
    let mut waiters = queue_up(&site, &list, 0);
    site.fail_over(&others[0]);
    eventually("all are on the new primary", || others[0].info("blocked_clients") == "10");
    assert_served_in_turn(&site, &list, &mut waiters);
}

#[test]
fn a_waiter_leaves_a_primary_that_hangs_once_it_has_been_replaced() {
    let (site, others) = Site::with_sentinels();
    let (list, mut waiter) = (site.key_on("a", "jobs"), site.caller());
    waiter.send(&format!("BLPOP {list} 0"));
    site.wait_until_blocked(1);
    others[0].wait_until_following(&site.shards[0]);
    signal(&site.shards[0].info("process_id"), "STOP");
    eventually("the replica takes a job", || others[0].try_run::<()>(("RPUSH", &list, "job")).is_ok());
    assert_eq!(waiter.next(), format!("[{list} job]"));
}

#[test]
fn a_user_who_may_not_unblock_still_follows_a_migration() {
    let mut site =
        Site::edited("", |_, shards| shards.iter().for_each(|it| it.exec("ACL SETUSER default -client|unblock")));
    let mut waiters = Vec::from_iter((0..20).map(|_| site.caller()));
    waiters.iter_mut().enumerate().for_each(|(id, waiter)| _ = waiter.send(&format!("BLPOP k:{id}:l 0")));
    eventually("they are sent in slices", || site.shards.iter().map(|shard| shard.calls("blpop")).sum::<u64>() > 20);
    site.grow();
    site.caller().pipeline((0..20).map(|id| format!("RPUSH k:{id}:l job")));
    waiters.iter_mut().enumerate().for_each(|(id, waiter)| assert_eq!(waiter.next(), format!("[k:{id}:l job]")));
}

#[test]
fn a_pop_that_may_have_been_lost_on_the_way_is_not_sent_again() {
    let mut relays = Vec::new();
    let site = Site::with_defaults("", |file, shards| {
        relays.push(Relay::to(&shards[0]));
        file["shards"][0]["primary"] = relays[0].address().into();
    });
    let (list, mut waiter) = (site.key_on("a", "jobs"), site.caller());
    waiter.send(&format!("BLPOP {list} 0"));
    site.wait_until_blocked(1);
    relays[0].set(|faults| faults.loses_replies = true);
    site.shards[0].exec(&format!("RPUSH {list} first second"));
    sleep(Duration::from_millis(200));
    relays[0].cut();
    relays[0].set(|faults| faults.loses_replies = false);
    assert_eq!(waiter.last_words(), "");
    site.caller().gets(&format!("LRANGE {list} 0 -1"), "[second]");
}

#[test]
fn connections_that_nobody_blocks_on_any_more_are_closed() {
    let site = Site::new("");
    let connections = || site.shards[0].info("connected_clients").parse::<usize>().unwrap();
    let (list, mut waiters) = (site.key_on("a", "jobs"), Vec::from_iter((0..200).map(|_| site.caller())));
    waiters.iter_mut().for_each(|waiter| _ = waiter.send(&format!("BLPOP {list} 0")));
    site.wait_until_blocked(200);
    site.caller().pipeline((0..200).map(|_| format!("RPUSH {list} job")));
    waiters.iter_mut().for_each(|waiter| assert_eq!(waiter.next(), format!("[{list} job]")));
    eventually("only the shared ones are left", || connections() < 10);
}

#[test]
fn a_waiter_on_a_dead_shard_holds_up_none_on_another() {
    let mut site = Site::new("--pairs");
    let mut waiters = [0, 1].map(|pair| Caller::to(&site.proxy.master_address(pair)));
    site.shards[0].kill();
    waiters[0].send("BLPOP jobs 0");
    sleep(Duration::from_millis(300));
    waiters[1].gets("RPUSH jobs one", "1").gets("BLPOP jobs 0", "[jobs one]");
}
