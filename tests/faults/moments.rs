//! Faults at the sharpest moments, which a relay makes last by holding back one of the migrator's requests.

use crate::caller;
use crate::fleet::Setup::{self, Durable, Sentinel, Snapshots};
use crate::history::Outcome;
use crate::process::sleep_ms;
use crate::stage::{Migrator, Stage};
use crate::support::{Direct, eventually};
use serde_json::{Value, json};
use shardwise::native::RECORD_KEY;

const SOURCE: usize = 0;
const SECOND_SOURCE: usize = 1;
const TARGET: usize = 2;

/// A shard, and words of the request to it that is held back.
type Moment = (usize, &'static str);
/// The first source has offered its slots and all is copied. The decision is on its way.
const HOLD: Moment = (TARGET, r#""taken""#);
/// The target has taken the first source's slots, and has not been made safe.
const TAKEN: Moment = (SECOND_SOURCE, r#""cutting""#);
/// The cut-overs are final, and the sources are being trimmed.
const TRIM: Moment = (SECOND_SOURCE, "UNLINK");

/// Two shards grow to three.
fn growing(setups: [Setup; 3]) -> Stage {
    let mut stage = Stage::new("redis-server", &setups, 2, true);
    stage.begin_round(&[0, 1, 2]);
    stage
}

fn reach(stage: &mut Stage, (shard, words): Moment) -> Migrator {
    stage.shards[shard].relay().set(|faults| faults.holds = Some(words.to_owned()));
    let mut migrator = stage.migrate("");
    eventually("the migration gets there", || {
        let mut is_holding = false;
        stage.shards[shard].relay().set(|faults| is_holding = faults.is_holding);
        assert!(migrator.process.outcome().is_none(), "{}", migrator.output());
        is_holding
    });
    migrator
}

fn go_on(stage: &Stage, (shard, _): Moment) {
    stage.shards[shard].relay().set(|faults| faults.holds = None);
}

/// Afterwards the shards shrink again, which would bring to life any copy that the fault has left behind.
fn survives(setups: [Setup; 3], moment: Moment, fault: impl FnOnce(&mut Stage)) {
    let mut stage = growing(setups);
    let migrator = reach(&mut stage, moment);
    if moment != HOLD {
        // Callers write on the target meanwhile.
        sleep_ms(200);
    }
    fault(&mut stage);
    go_on(&stage, moment);
    stage.finish(migrator);
    stage.pass_round();
    shrink(&mut stage);
}

fn shrink(stage: &mut Stage) {
    stage.begin_round(&[0, 1]);
    let migrator = stage.migrate("");
    stage.finish(migrator);
    stage.pass_round();
}

fn crash(shard: usize) -> impl FnOnce(&mut Stage) {
    move |stage| stage.lapses.extend(stage.shards[shard].crash(|| ()))
}

fn fail_over(shard: usize) -> impl FnOnce(&mut Stage) {
    move |stage| stage.lapses.push(stage.shards[shard].fail_over(|| ()))
}

#[test]
fn a_target_crashes_before_it_has_saved_what_it_took() {
    survives([Snapshots; 3], TAKEN, crash(TARGET));
}

#[test]
fn a_durable_target_crashes_after_the_decision() {
    survives([Durable; 3], TAKEN, crash(TARGET));
}

#[test]
fn a_target_crashes_during_the_trim() {
    survives([Snapshots; 3], TRIM, crash(TARGET));
}

#[test]
fn a_target_fails_over_after_the_decision() {
    survives([Snapshots, Snapshots, Sentinel], TAKEN, fail_over(TARGET));
}

#[test]
fn a_target_crashes_after_the_decision_and_its_replica_takes_over() {
    survives([Snapshots, Snapshots, Sentinel], TAKEN, crash(TARGET));
}

#[test]
fn a_source_crashes_during_the_hold_and_loads_its_snapshot() {
    survives([Snapshots; 3], HOLD, crash(SOURCE));
}

#[test]
fn a_source_crashes_after_the_decision_and_loads_a_snapshot_without_its_offer() {
    survives([Snapshots; 3], TAKEN, crash(SOURCE));
}

#[test]
fn a_source_fails_over_during_the_hold() {
    survives([Sentinel, Snapshots, Snapshots], HOLD, fail_over(SOURCE));
}

#[test]
fn a_source_loses_its_record_during_the_hold() {
    survives([Snapshots; 3], HOLD, |stage| stage.shards[SOURCE].admin().exec(&format!("DEL {RECORD_KEY}")));
}

/// The callers that saw the decision are asleep, so the record is written again by one who never did.
#[test]
fn a_target_loses_the_record_of_what_it_took() {
    survives([Snapshots; 3], TAKEN, |stage| {
        stage.callers.iter_mut().chain(&mut stage.proxies).for_each(|process| process.pause());
        stage.shards[TARGET].admin().exec(&format!("DEL {RECORD_KEY}"));
        let mut second = stage.migrate("");
        eventually("the record is back", || stage.shards[TARGET].admin().get(RECORD_KEY).is_some());
        stage.callers.iter_mut().chain(&mut stage.proxies).for_each(|process| process.resume());
        stage.hear_out(&mut second);
    });
}

#[test]
fn a_target_evicts_all_that_it_has_before_the_decision() {
    survives([Snapshots; 3], (SOURCE, r#""cutting""#), |stage| {
        let target = stage.shards[TARGET].admin();
        ["maxmemory-policy allkeys-random", "maxmemory 1"]
            .iter()
            .for_each(|it| target.exec(&format!("CONFIG SET {it}")));
        eventually("it has evicted its copies", || target.run::<u32>("DBSIZE") < 3);
        ["maxmemory 0", "maxmemory-policy noeviction"].iter().for_each(|it| target.exec(&format!("CONFIG SET {it}")));
    });
}

#[test]
fn every_server_crashes_five_seconds_after_success() {
    let mut stage = growing([Snapshots; 3]);
    let migrator = stage.migrate("");
    stage.finish(migrator);
    sleep_ms(5000);
    [TARGET, SOURCE, SECOND_SOURCE].into_iter().for_each(|shard| crash(shard)(&mut stage));
    stage.pass_round();
    shrink(&mut stage);
}

#[test]
fn a_shard_that_joins_again_crashes_before_it_has_saved_that_it_was_cleared() {
    let mut stage = growing([Snapshots; 3]);
    let migrator = stage.migrate("");
    stage.finish(migrator);
    stage.pass_round();
    shrink(&mut stage);
    // Under modulo other ids come to it than those that it had.
    stage.begin_round(&[0, 1, 2]);
    stage.shards[SOURCE].relay().set(|faults| faults.holds = Some("BCAST".to_owned()));
    let mut migrator = stage.migrate("--modulo");
    stage.shards[SOURCE].relay().wait_until_holding();
    crash(TARGET)(&mut stage);
    go_on(&stage, (SOURCE, ""));
    assert!(stage.hear_out(&mut migrator), "{:?}", stage.diary);
    stage.pass_round();
}

/// Only the shard that was to join hears of the first edit, and one client learns it from there.
#[test]
fn a_client_knows_of_a_migration_that_died_at_its_first_write_while_another_runs() {
    let mut stage = Stage::new("redis-server", &[Snapshots; 3], 1, true);
    stage.begin_round(&[0, 1]);
    drop(reach(&mut stage, (SOURCE, r#""goal""#)));
    let mut file = stage.cli.load("topology.json");
    stage.cli.save("abandoned.json", &file);
    let mut misled = caller::start(&stage.cli.path("abandoned.json").display().to_string());
    misled.tell("1");
    misled.hear::<Value>();
    stage.callers.push(misled);
    sleep_ms(500);
    file["shards"] = json!([stage.shards[SOURCE].entry(), stage.shards[TARGET].entry()]);
    stage.cli.save("topology.json", &file);
    let migrator = reach(&mut stage, (TARGET, "*1\r\n$6\r\nBGSAVE"));
    sleep_ms(300);
    go_on(&stage, (TARGET, ""));
    stage.finish(migrator);
    stage.pass_round();
}

/// The migrator stays away for longer than a command may wait. A busy machine adds to a wait, so the best try counts.
#[test]
fn ids_are_served_within_a_second_of_a_migrator_that_stops_in_a_hold() {
    for is_killed in [true, false] {
        let is_quick = |_| {
            let mut stage = growing([Snapshots; 3]);
            let mut migrator = reach(&mut stage, HOLD);
            if is_killed {
                migrator.process.kill()
            } else {
                migrator.process.pause()
            }
            sleep_ms(2200);
            migrator.process.resume();
            go_on(&stage, HOLD);
            stage.finish(migrator);
            let events = stage.pass_round().events;
            let longest = events.iter().map(|event| (event.ended - event.began) / 1000).max().unwrap();
            println!("the longest wait was {longest} ms");
            longest < 1000 && events.iter().all(|event| matches!(event.outcome, Outcome::Gave(_) | Outcome::Aborted))
        };
        assert!((0..3).any(is_quick));
    }
}
