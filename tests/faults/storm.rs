//! Random faults, in every phase of one migration after another.
//!
//! `FAULTS` sets how many there are on each build of the server, and `FAULT_SEED` which are chosen. `--nocapture` shows
//! the counts.

use crate::fleet::Setup;
use crate::history::Outcome;
use crate::process::{now, sleep_ms};
use crate::stage::{Migrator, Stage};
use crate::support::{Direct, command, name};
use shardwise::native::{RECORD_KEY, Record};
use std::collections::BTreeMap;

const SHARDS: usize = 4;
const FAULTS_IN_A_ROUND: usize = 4;
/// A migration may fail for a fault, or for having been overtaken, but not again and again.
const MAX_FAILED_RUNS: u32 = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    KillMigrator,
    PauseMigrator,
    /// A second migrator starts while the first is paused, and then the first wakes up.
    Overtake,
    Cancel,
    PauseClient,
    PauseProxy,
    CutLinks,
    LoseRecord,
    Crash,
    PlannedFailover,
}

const OF_THE_MIGRATOR: [Fault; 4] = [Fault::KillMigrator, Fault::PauseMigrator, Fault::Overtake, Fault::Cancel];
const OF_THE_REST: [Fault; 4] = [Fault::PauseClient, Fault::PauseProxy, Fault::CutLinks, Fault::LoseRecord];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    AtRest,
    Copying,
    /// Clients have been asked to get ready.
    Asking,
    Holding,
    /// A target has taken slots, and could still lose them.
    Taken,
    Trimming,
}

#[derive(Debug, Default)]
struct Tally {
    migrations: usize,
    faults: BTreeMap<Fault, usize>,
    phases: BTreeMap<Phase, usize>,
    linearized: usize,
    audited: usize,
    unknown_outcomes: usize,
    /// In rounds whose only faults were the migrator's.
    longest_wait_ms: u64,
    failed_commands: usize,
}

struct Storm {
    stage: Stage,
    rng: fastrand::Rng,
    tally: Tally,
    /// The shards that the round's migration is about, and its flags.
    involved: Vec<usize>,
    flags: &'static str,
    migrator: Migrator,
    is_cancelling: bool,
    overtaken: Vec<Migrator>,
    failed_runs: u32,
}

pub fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap())
}

/// Half of the faults are for durable servers, where all must stay linearizable.
fn rage(program: &str) {
    let (faults, seed) = (setting("FAULTS").unwrap_or(24) as usize, setting("FAULT_SEED").unwrap_or(1));
    let shares =
        [(Setup::Durable, faults - faults / 4 * 2), (Setup::Snapshots, faults / 4), (Setup::Sentinel, faults / 4)];
    std::thread::scope(|scope| {
        for (setup, faults) in shares {
            scope.spawn(move || Storm::run(program, setup, faults, seed));
        }
    });
}

impl Storm {
    fn run(program: &str, setup: Setup, faults: usize, seed: u64) {
        let mut stage = Stage::new(program, &[setup; SHARDS], 2, false);
        let (rng, mut migrator) = (fastrand::Rng::with_seed(seed * 3 + setup as u64), stage.migrate(""));
        assert!(migrator.succeeds(), "{}", migrator.output());
        let (tally, involved, flags, is_cancelling, overtaken, failed_runs) = Default::default();
        let mut storm = Self { stage, rng, tally, involved, flags, migrator, is_cancelling, overtaken, failed_runs };
        while let left @ 1.. = faults - storm.tally.faults.values().sum::<usize>() {
            storm.round(setup, left.min(FAULTS_IN_A_ROUND));
            println!("{setup:?}, so far: {:?}", storm.tally);
        }
    }

    fn round(&mut self, setup: Setup, faults: usize) {
        let listed = self.stage.listed();
        let mut choices = std::iter::repeat_with(|| Vec::from_iter((0..SHARDS).filter(|_| self.rng.u8(..3) > 0)));
        let wanted = choices.find(|wanted| wanted.len() > 1 && *wanted != listed).unwrap();
        self.involved = (0..SHARDS).filter(|shard| listed.contains(shard) || wanted.contains(shard)).collect();
        (self.flags, self.failed_runs) = (if self.rng.u8(..3) == 0 { "--modulo" } else { "" }, 0);
        self.stage.begin_round(&wanted);
        self.start_migrator();

        let is_gentle = setup == Setup::Durable && self.tally.migrations % 3 == 1;
        let of_servers =
            if setup == Setup::Sentinel { [Fault::Crash, Fault::PlannedFailover] } else { [Fault::Crash; 2] };
        let menu = if is_gentle {
            OF_THE_MIGRATOR.to_vec()
        } else {
            [&OF_THE_MIGRATOR[..], &OF_THE_REST, &of_servers.repeat(3)].concat()
        };
        let phases = [Phase::Copying, Phase::Asking, Phase::Holding, Phase::Holding, Phase::Taken, Phase::Trimming];
        let mut phases = Vec::from_iter((0..faults).map(|_| self.rng.choice(phases).unwrap()));
        phases.sort();
        for phase in phases {
            let (phase, fault) = (self.freeze_at(phase), self.rng.choice(menu.clone()).unwrap());
            // Once the migration is over, only a server's fault can still do harm, and it is the round's last.
            if phase != Phase::AtRest || of_servers.contains(&fault) {
                self.inject(fault, phase);
            }
            if phase == Phase::AtRest {
                break;
            }
        }
        self.migrator.process.resume();
        while !self.has_finished() {
            self.migrator.succeeds();
        }
        for mut migrator in std::mem::take(&mut self.overtaken) {
            self.stage.hear_out(&mut migrator);
        }
        // One that was overtaken before it began may have cancelled, or begun, after the others had ended.
        self.start_migrator();
        while !self.has_finished() {
            self.migrator.succeeds();
        }
        self.count(is_gentle);
    }

    fn count(&mut self, is_gentle: bool) {
        let (findings, tally) = (self.stage.pass_round(), &mut self.tally);
        tally.migrations += 1;
        (tally.linearized, tally.audited) = (tally.linearized + findings.linearized, tally.audited + findings.audited);
        for event in findings.events {
            tally.unknown_outcomes += usize::from(matches!(event.outcome, Outcome::Unknown(_)));
            if is_gentle {
                tally.longest_wait_ms = tally.longest_wait_ms.max((event.ended - event.began) / 1000);
                tally.failed_commands += usize::from(!matches!(event.outcome, Outcome::Gave(_) | Outcome::Aborted));
            }
        }
    }

    /// Gives the run before it, which dies when it is dropped.
    fn start_migrator(&mut self) -> Migrator {
        // A server that has both restarted and lost its record cannot be told from an empty one, so the operator must say.
        let is_in_doubt = self.tally.faults.contains_key(&Fault::LoseRecord)
            && self.stage.diary.iter().any(|line| line.contains("was found empty"));
        let doubtful = self.involved.iter().filter(|_| is_in_doubt);
        let accepted = String::from_iter(doubtful.map(|&shard| format!("--accept-restart {} ", name(shard))));
        // An edit may replace every shard, and then the file no longer leads to the deployment.
        let flags = format!("--from first.json {accepted}{}", if self.is_cancelling { "--cancel" } else { self.flags });
        let next = self.stage.migrate(&flags);
        std::mem::replace(&mut self.migrator, next)
    }

    /// Does as an operator would: runs again what has failed, and migrates after a cancellation.
    fn has_finished(&mut self) -> bool {
        let Some(has_succeeded) = self.migrator.process.outcome() else { return false };
        self.stage.take_in(&self.migrator);
        if has_succeeded && !self.is_cancelling {
            return true;
        }
        self.is_cancelling &= !has_succeeded && !self.migrator.output().contains("too late to cancel");
        self.failed_runs += u32::from(!has_succeeded);
        assert!(self.failed_runs <= MAX_FAILED_RUNS, "the migration keeps failing:\n{}", self.stage.diary.join("\n"));
        sleep_ms(u64::from(self.failed_runs).pow(2) * 100);
        self.start_migrator();
        false
    }

    /// Pauses the migrator in this phase or the next that is seen, and gives the phase that it is really in.
    fn freeze_at(&mut self, wanted: Phase) -> Phase {
        let connect = |&shard: &usize| {
            let mut connection = self.stage.shards[shard].admin().connect().unwrap();
            command("CLIENT SETNAME shardwise-admin").exec(&mut connection).unwrap();
            connection
        };
        let mut connections = Vec::from_iter(self.involved.iter().map(connect));
        let look = command(&format!("MGET {RECORD_KEY} {RECORD_KEY}:lease"));
        let mut phase = || {
            let seen = Vec::from_iter(connections.iter_mut().filter_map(|connection| look.query(connection).ok()));
            // A server that joins may have kept a record from the migration in which it retired.
            let latest = seen.iter().map(epoch_of).max();
            let phases = seen.into_iter().filter(|seen| Some(epoch_of(seen)) == latest).map(phase_of);
            phases.max_by_key(|&phase| (phase == Phase::Holding, phase)).unwrap_or(Phase::AtRest)
        };
        // It must get on a little, or each fault would find it where the last one left it.
        sleep_ms(self.rng.u64(5..if wanted == Phase::Copying { 400 } else { 20 }));
        let started = now();
        while phase() < wanted {
            if self.has_finished() {
                return Phase::AtRest;
            }
            assert!(now() - started < 90_000_000, "{}\n{}", self.stage.diary.join("\n"), self.migrator.output());
            sleep_ms(2);
        }
        self.migrator.process.pause();
        phase()
    }

    fn inject(&mut self, fault: Fault, phase: Phase) {
        let shard = self.rng.choice(self.involved.clone()).unwrap();
        *self.tally.faults.entry(fault).or_default() += 1;
        *self.tally.phases.entry(phase).or_default() += 1;
        self.stage.diary.push(format!("{fault:?} at {} in {phase:?}, with shard {shard} chosen", now()));
        // Longer than a lease, or than the wait for a silent client, in some cases and not in others.
        let (absence, silence) =
            (self.rng.u64(..if phase == Phase::Holding { 1400 } else { 200 }), self.rng.u64(..3500));
        let (stage, migrator) = (&mut self.stage, &mut self.migrator.process);
        match fault {
            Fault::PauseMigrator => sleep_ms(absence),
            Fault::KillMigrator => {
                migrator.kill();
                stage.take_in(&self.migrator);
                sleep_ms(absence);
                self.start_migrator();
            }
            Fault::Overtake | Fault::Cancel => {
                self.is_cancelling |= fault == Fault::Cancel;
                let mut first = self.start_migrator();
                sleep_ms(self.rng.u64(..700));
                first.process.resume();
                self.overtaken.push(first);
            }
            Fault::PauseClient | Fault::PauseProxy => {
                let sleepers = if fault == Fault::PauseClient { &mut stage.callers } else { &mut stage.proxies };
                let sleeper = &mut sleepers[self.rng.usize(..2)];
                sleeper.pause();
                migrator.resume();
                sleep_ms(silence);
                sleeper.resume();
            }
            Fault::CutLinks => stage.shards[shard].admin().exec("CLIENT KILL TYPE normal"),
            Fault::LoseRecord => stage.shards[shard].admin().exec(&format!("DEL {RECORD_KEY}")),
            Fault::Crash => stage.lapses.extend(stage.shards[shard].crash(|| migrator.resume())),
            Fault::PlannedFailover => stage.lapses.push(stage.shards[shard].fail_over(|| migrator.resume())),
        }
        self.migrator.process.resume();
    }
}

/// A server's record and its lease.
type Seen = (Option<String>, Option<String>);

fn epoch_of((record, _): &Seen) -> Option<u32> {
    Some(Record::parse(record.as_ref()?.as_bytes()).unwrap().epoch())
}

fn phase_of((record, lease): Seen) -> Phase {
    let has = |field: &str| record.as_ref().is_some_and(|record| record.contains(field));
    match () {
        () if lease.is_some() => Phase::Holding,
        () if has(r#""taken":"#) => Phase::Taken,
        () if has(r#""cutting":"#) => Phase::Asking,
        () if has(r#""moved":"#) && !has(r#""returning":"#) => Phase::Trimming,
        () if has(r#""goal":"#) => Phase::Copying,
        () => Phase::AtRest,
    }
}

#[test]
fn every_promise_holds_through_random_faults() {
    rage("redis-server");
}

#[test]
#[ignore = "`make test-servers` installs the server"]
fn on_other_servers_redis_6() {
    rage(&std::env::var("REDIS_6_SERVER").unwrap());
}

#[test]
#[ignore = "`make test-servers` installs the server"]
fn on_other_servers_valkey() {
    rage(&std::env::var("VALKEY_SERVER").unwrap());
}
