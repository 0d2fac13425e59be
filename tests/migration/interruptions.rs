//! Migrators that are cancelled, killed, paused, or not alone.

use crate::change::*;
use crate::support::relay::Relay;
use crate::support::*;
use shardwise::native::local::LocalServer;
use shardwise::native::redis::{Cmd, Value};
use shardwise::native::{Client, Listing};

const USERS: usize = 200;

/// Growth from two shards to three, each behind a relay.
struct Growth {
    change: Change,
    relays: [Relay; 3],
    shards: [LocalServer; 3],
    running: Client,
    count: i64,
}

/// A moment of a migration, as the shard and the request that the migrator is about to send to it.
type Stage = (usize, &'static str);
const COPYING: Stage = (2, "MSET");
const DECIDING: Stage = (2, r#""taken""#);
const BETWEEN_CUT_OVERS: Stage = (1, r#""cutting":true"#);
const TRIMMING: Stage = (0, "UNLINK");

impl Growth {
    async fn new() -> Self {
        let shards = servers::<3>();
        let relays = shards.each_ref().map(Relay::to);
        let file = |count: usize| file_at(relays[..count].iter().map(Relay::address));
        let change = Change::new(file(2), file(3), USERS).await;
        let mut growth = Self { running: client(&change.old), change, relays, shards, count: 0 };
        growth.count_all().await;
        growth
    }

    fn run_until(&self, (shard, words): Stage, flags: &str) -> Migrator {
        self.relays[shard].set(|faults| faults.holds = Some(words.to_owned()));
        let migrator = self.change.start(flags);
        self.relays[shard].wait_until_holding();
        migrator
    }

    /// Lets the request that was held arrive, however late.
    fn release(&self, (shard, _): Stage) {
        let transactions = self.shards[shard].calls("exec");
        self.relays[shard].set(|faults| faults.holds = None);
        eventually("the late transaction arrives", || self.shards[shard].calls("exec") > transactions);
    }

    async fn count_all(&mut self) {
        self.count += 1;
        let counts = (0..USERS).map(|id| (id.to_string(), Cmd::incr(format!("k:{id}:n"), 1)));
        assert_eq!(self.running.write_batch(counts).await, vec![Ok(Value::Int(self.count)); USERS]);
    }

    fn keys(&self) -> [Vec<String>; 3] {
        self.shards.each_ref().map(user_keys)
    }
}

async fn cancel_at(stage: Stage) {
    for flags in ["", "--modulo"] {
        let mut growth = Growth::new().await;
        let before = growth.keys();
        growth.run_until(stage, flags).kill();
        growth.count_all().await;
        growth.change.migrate("--cancel").succeeds();
        growth.count_all().await;
        growth.release(stage);
        growth.count_all().await;
        assert_eq!(growth.keys(), before, "{flags}");
        growth.change.cli.run("-t old.json doctor").succeeds();
        growth.change.finish(flags).await;
        growth.count_all().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn cancel_during_the_copy() {
    cancel_at(COPYING).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn cancel_during_a_hold() {
    cancel_at(DECIDING).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn cancel_between_cut_overs() {
    cancel_at(BETWEEN_CUT_OVERS).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn cancel_after_the_last_cut_over() {
    cancel_at(TRIMMING).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rerun_finishes_from_every_stage_and_the_dead_migrators_late_write_does_nothing() {
    for stage in [COPYING, DECIDING, BETWEEN_CUT_OVERS, TRIMMING] {
        let mut growth = Growth::new().await;
        growth.run_until(stage, "").kill();
        growth.count_all().await;
        growth.change.finish("").await;
        growth.count_all().await;
        growth.release(stage);
        growth.count_all().await;
        assert_eq!(growth.keys().concat().len(), 2 * USERS);
        growth.change.cli.run("doctor").succeeds();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_late_write_does_harm_once_its_watch_is_stripped() {
    let mut growth = Growth::new().await;
    growth.relays[2].set(|faults| faults.rewrites = Some(("\nWATCH\r", "\nTOUCH\r")));
    growth.run_until(COPYING, "").kill();
    growth.change.finish("").await;
    growth.count_all().await;
    growth.release(COPYING);
    let counts = growth.running.write_batch((0..USERS).map(|id| (id.to_string(), Cmd::get(format!("k:{id}:n"))))).await;
    assert!(counts.contains(&Ok(Value::BulkString(b"1".into()))));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_migrator_that_is_paused_in_a_hold_holds_no_id_for_long_and_then_goes_on() {
    let mut growth = Growth::new().await;
    let migrator = growth.run_until(DECIDING, "");
    signal(migrator.id(), "STOP");
    let lease: i64 = growth.shards[2].run("PTTL shardwise:placement:lease");
    assert!(lease != -1 && lease <= 1000, "{lease}");
    growth.count_all().await;
    growth.release(DECIDING);
    growth.count_all().await;
    signal(migrator.id(), "CONT");
    growth.change.assert_finished(migrator.end()).await;
    growth.count_all().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn cancel_does_without_a_dead_target_that_has_nothing() {
    let [a, mut b] = servers();
    let change = Change::split(&a, &b, 100).await;
    change.copy(&a).0.kill();
    b.kill();
    change.migrate("--cancel").succeeds();
    change.assert_served(&client(&change.old)).await;
    change.cli.run("-t old.json doctor").succeeds();
    change.migrate("--cancel").succeeds();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_target_that_missed_the_cancel_joins_later_without_its_old_copies() {
    let [a, b] = servers();
    let relay = Relay::to(&b);
    let change = Change::new(file_of([&a]), file_at([a.address(), relay.address()]), 100).await;
    let key = format!("k:{}:deleted", change.moving_id());
    a.exec(&format!("SET {key} 1"));
    change.copy(&a).0.kill();
    drop(relay);
    change.migrate("--cancel").succeeds();
    a.exec(&format!("DEL {key}"));
    change.cli.save("topology.json", &file_of([&a, &b]));
    change.finish("").await;
    assert_eq!(b.get(&key), None);
}

#[tokio::test(flavor = "multi_thread")]
async fn cancel_stops_a_migrator_that_is_still_running() {
    let [a, b] = servers();
    let change = Change::split(&a, &b, 100).await;
    let (migrator, caller) = change.copy(&a);
    change.migrate("--cancel").succeeds();
    drop(caller);
    migrator.end().fails();
    assert_eq!((a.keys().len(), b.keys().len()), (100, 0));
    change.assert_served(&client(&change.old)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn another_edit_must_wait_for_the_migration_that_is_under_way() {
    let [a, b, c] = servers();
    let change = Change::split(&a, &b, 100).await;
    change.copy(&a).0.kill();
    Cli::new(&file_of([&a, &b, &c])).run("migrate --yes").fails().says("is under way").says("--cancel");
    let exported = change.cli.run("-t old.json export").succeeds().json();
    change.cli.save("moving.json", &exported);
    change.cli.run("-t moving.json migrate --yes --out topology.json").succeeds();
    assert!(Listing::read(change.cli.path("topology.json")).unwrap().file().previous.is_none());
    change.finish("").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn several_migrators_at_once_do_no_harm() {
    let mut growth = Growth::new().await;
    let migrators = [(); 4].map(|()| growth.change.start(""));
    for _ in 0..20 {
        growth.count_all().await;
    }
    let outcomes = migrators.map(Migrator::end);
    assert!(outcomes.iter().all(|outcome| matches!(outcome.code, Some(0 | 1))), "{outcomes:#?}");
    growth.change.finish("").await;
    growth.count_all().await;
    assert_eq!(growth.keys().concat().len(), 2 * USERS);
}
