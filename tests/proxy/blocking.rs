//! Commands that hold a connection to a server: blocking ones, and `WATCH`.

use crate::site::Site;
use crate::support::*;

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
    let mut site = Site::new("");
    let (list, mut worker, mut other) = (site.key_on("a", "jobs"), site.caller(), site.caller());
    worker.gets(&format!("RPUSH {list} job"), "1");
    site.shards[0].save();
    site.shards[0].kill();
    worker.send(&format!("BRPOP {list} 0.1"));
    eventually("other commands fail", || other.ask(&format!("LLEN {list}")).starts_with("-UNAVAILABLE"));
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
