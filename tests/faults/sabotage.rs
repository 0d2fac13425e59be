//! Each of these takes one safeguard out of the protocol, by changing its requests on their way, and the checks must notice.

use crate::fleet::Setup::Snapshots;
use crate::process::sleep_ms;
use crate::stage::Stage;

/// One shard grows to two. With the safeguard, the same events do no harm.
fn is_needed(safeguard: (&'static str, &'static str), harm: &str, events: impl Fn(&mut Stage)) {
    let play = |rewrites| {
        let mut stage = Stage::new("redis-server", &[Snapshots; 2], 1, true);
        stage.shards.iter().for_each(|shard| shard.relay().set(|faults| faults.rewrites = rewrites));
        stage.begin_round(&[0, 1]);
        sleep_ms(300);
        events(&mut stage);
        stage
    };
    play(None).pass_round();
    let is_noticed = |_| play(Some(safeguard)).end_round().problems.iter().any(|problem| problem.contains(harm));
    assert!((0..4).any(is_noticed), "no check has noticed");
}

fn migrate(stage: &mut Stage) {
    let migrator = stage.migrate("");
    stage.finish(migrator);
}

#[test]
fn a_paused_client_that_is_not_disconnected_goes_on_with_the_source() {
    is_needed(("KILL", "LIST"), "not linearizable", |stage| {
        stage.callers[0].pause();
        stage.proxies[0].pause();
        migrate(stage);
        sleep_ms(500);
        stage.callers[0].resume();
        stage.proxies[0].resume();
    });
}

#[test]
fn without_the_fence_a_dead_migrators_copy_overwrites_newer_writes() {
    let fence = ("WATCH\r\n$28\r\nshardwise:placement:migrator", "WATCH\r\n$28\r\nshardwise:placement:anything");
    is_needed(fence, "not linearizable", |stage| {
        stage.shards[1].relay().set(|faults| faults.holds = Some(":Value".to_owned()));
        let dead = stage.migrate("");
        stage.shards[1].relay().wait_until_holding();
        drop(dead);
        migrate(stage);
        stage.shards[1].relay().set(|faults| faults.holds = None);
    });
}

#[test]
fn a_target_that_is_not_saved_loses_old_keys_in_a_crash() {
    is_needed(("BGSAVE", "DBSIZE"), "from before the move are lost", |stage| {
        migrate(stage);
        stage.lapses.extend(stage.shards[1].crash(|| ()));
    });
}
