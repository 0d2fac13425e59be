//! A deployment with callers, which goes through rounds: an edit, a migration, and a check of all that was seen.

use crate::caller::{self, GROUP, IDS};
use crate::fleet::{Setup, Shard};
use crate::history::{Event, Lapse, Object, Op, Outcome, audit, is_linearizable};
use crate::process::{Process, now, sleep_ms};
use crate::support::{Cli, Direct, name};
use serde_json::{Value, json};
use shardwise::Placement;
use shardwise::native::Client;
use shardwise::native::redis::{self, Cmd};
use std::collections::BTreeMap;
use std::fs::File;
use std::process::Stdio;
use std::time::{Duration, Instant};

/// Ids with one key that no caller touches. Each round deletes a few of them first.
const IDLE_IDS: u32 = 500;
const DELETED_EACH_ROUND: u32 = 4;
const PATIENCE: Duration = Duration::from_secs(90);

pub struct Stage {
    /// Two with the Rust client, and then one for each proxy.
    pub callers: Vec<Process>,
    pub proxies: Vec<Process>,
    pub shards: Vec<Shard>,
    pub cli: Cli,
    pub lapses: Vec<Lapse>,
    /// What was done and what the migrators said, for the message of a failure.
    pub diary: Vec<String>,
    runtime: tokio::runtime::Runtime,
    round: u32,
    runs: u32,
    /// Where the round's migration takes ids from and to.
    placements: Vec<Placement>,
}

/// A run of `shardwise migrate`.
pub struct Migrator {
    pub process: Process,
    log: std::path::PathBuf,
}

impl Migrator {
    pub fn output(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    /// Waits for its end, and says whether it succeeded.
    pub fn succeeds(&mut self) -> bool {
        let started = Instant::now();
        loop {
            if let Some(has_succeeded) = self.process.outcome() {
                return has_succeeded;
            }
            assert!(started.elapsed() < PATIENCE, "the migration does not end:\n{}", self.output());
            sleep_ms(5);
        }
    }
}

/// What a round's callers saw, and what was wrong with it.
pub struct Findings {
    pub events: Vec<Event>,
    /// How many of the events were checked for linearizability, and how many against a ledger.
    pub linearized: usize,
    pub audited: usize,
    pub problems: Vec<String>,
}

impl Stage {
    /// The first `listed` of the shards start as the deployment. Every setting in its file is the default.
    pub fn new(program: &str, setups: &[Setup], listed: usize, is_relayed: bool) -> Self {
        let shards: Vec<Shard> = std::thread::scope(|scope| {
            let start = |(index, &setup)| scope.spawn(move || Shard::start(program, name(index), setup, is_relayed));
            Vec::from_iter(setups.iter().enumerate().map(start)).into_iter().map(|it| it.join().unwrap()).collect()
        });
        let file = json!({ "keys": ["k:<id>:*"], "shards": Vec::from_iter(shards[..listed].iter().map(Shard::entry)) });
        let cli = Cli::new(&file);
        // Callers keep this file for good.
        cli.save("first.json", &file);
        let start_proxy = |_| {
            let mut command = cli.command("-t first.json proxy --json --listen 127.0.0.1:0 --threads 1");
            Process::start(command.stderr(Stdio::null()))
        };
        let mut proxies = Vec::from_iter((0..2).map(start_proxy));
        let url =
            |proxy: &mut Process| format!("redis://{}", proxy.hear::<Value>()["ports"][0]["address"].as_str().unwrap());
        let ways = vec![cli.path("first.json").display().to_string(); 2].into_iter().chain(proxies.iter_mut().map(url));
        let callers = ways.map(|way| caller::start(&way)).collect();
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let (lapses, diary, placements) = Default::default();
        let stage = Self { callers, proxies, shards, cli, lapses, diary, runtime, round: 0, runs: 0, placements };
        stage.run_all::<()>((0..IDLE_IDS).map(|id| (id, Cmd::set(format!("k:{id}:idle"), id))));
        stage
    }

    /// Runs commands that may be repeated, through a new client with the first file.
    fn run_all<T: redis::FromRedisValue>(&self, commands: impl Iterator<Item = (u32, Cmd)>) -> Vec<T> {
        let (commands, started) =
            (Vec::from_iter(commands.map(|(id, command)| (id.to_string(), command))), Instant::now());
        loop {
            let replies = self.runtime.block_on(async {
                Client::from_file(self.cli.path("first.json")).unwrap().write_batch(commands.clone()).await
            });
            match replies.into_iter().collect::<Result<Vec<_>, _>>() {
                Ok(replies) => return replies.into_iter().map(|it| redis::from_redis_value(it).unwrap()).collect(),
                Err(error) => assert!(started.elapsed() < PATIENCE / 6, "{error}\n{}", self.diary.join("\n")),
            }
            sleep_ms(100);
        }
    }

    /// The shards in the file, by index.
    pub fn listed(&self) -> Vec<usize> {
        let file = self.cli.load("topology.json");
        let is_listed = |index: &usize| file["shards"].as_array().unwrap().iter().any(|it| it["name"] == name(*index));
        (0..self.shards.len()).filter(is_listed).collect()
    }

    /// Starts the callers on new keys, and edits the file to list these shards.
    pub fn begin_round(&mut self, wanted: &[usize]) {
        let (listed, round) = (self.listed(), self.round + 1);
        (self.round, self.lapses, self.placements) = (round, Vec::new(), Vec::new());
        self.diary = vec![format!("round {round}: from shards {listed:?} to {wanted:?}")];
        self.run_all::<()>((0..round * DELETED_EACH_ROUND).map(|id| (id, Cmd::del(format!("k:{id}:idle")))));
        let create = |id| {
            let script = "redis.call('DEL', KEYS[1]) redis.call('XGROUP', 'CREATE', KEYS[1], ARGV[1], 0, 'MKSTREAM')";
            (id, redis::cmd("EVAL").arg(script).arg(1).arg(Object::Stream.key(id, round)).arg(GROUP).take())
        };
        self.run_all::<()>((0..IDS).map(create));
        listed.iter().for_each(|&index| self.shards[index].save());
        self.callers.iter_mut().for_each(|caller| caller.tell(&round.to_string()));
        self.callers.iter_mut().for_each(|caller| _ = caller.hear::<Value>());

        let mut file = self.cli.load("topology.json");
        let entries = file["shards"].as_array_mut().unwrap();
        entries.retain(|entry| wanted.iter().any(|&index| entry["name"] == name(index)));
        entries.extend(wanted.iter().filter(|index| !listed.contains(index)).map(|&index| self.shards[index].entry()));
        self.cli.save("topology.json", &file);
    }

    pub fn migrate(&mut self, flags: &str) -> Migrator {
        self.runs += 1;
        let log = self.cli.path(&format!("run-{}.log", self.runs));
        let (file, mut command) =
            (File::create(&log).unwrap(), self.cli.command(format!("migrate --json --yes {flags}").trim()));
        Migrator { process: Process::start(command.stdout(file.try_clone().unwrap()).stderr(file)), log }
    }

    /// Waits for a run to end, takes in what it has said, and says whether it succeeded.
    pub fn hear_out(&mut self, migrator: &mut Migrator) -> bool {
        let has_succeeded = migrator.succeeds();
        self.take_in(migrator);
        has_succeeded
    }

    pub fn take_in(&mut self, migrator: &Migrator) {
        for line in migrator.output().lines().filter(|line| !line.contains(r#""event":"progress""#)) {
            match serde_json::from_str::<Value>(line) {
                Ok(event) if event["event"] == "checked" => {
                    self.placements
                        .extend(["from", "to"].map(|end| serde_json::from_value(event[end].clone()).unwrap()));
                }
                _ => self.diary.push(format!("  {line}")),
            }
        }
    }

    /// Sees the migration through. If this run fails, the next must not.
    #[track_caller]
    pub fn finish(&mut self, mut migrator: Migrator) {
        if !self.hear_out(&mut migrator) {
            migrator = self.migrate("");
            assert!(self.hear_out(&mut migrator), "{}", self.diary.join("\n"));
        }
    }

    /// Stops the callers, and holds what they saw and what the servers now have against the promises.
    pub fn end_round(&mut self) -> Findings {
        sleep_ms(150);
        self.callers.iter_mut().for_each(|caller| caller.tell("stop"));
        let mut events = Vec::from_iter(self.callers.iter_mut().flat_map(|caller| caller.hear::<Vec<Event>>()));
        let (round, began) = (self.round, now());
        let values = self.run_all::<Option<u64>>((0..IDS).map(|id| (id, Cmd::get(Object::Value.key(id, round)))));
        let last_read = |(id, value): (u32, Option<u64>)| Event {
            id,
            op: Op::Read,
            began,
            ended: now(),
            outcome: Outcome::Gave(value.unwrap_or(0)),
        };
        events.extend((0..).zip(values).map(last_read));
        let ledgers =
            self.run_all::<Vec<u64>>((0..IDS).map(|id| (id, Cmd::lrange(Object::Ledger.key(id, round), 0, -1))));

        let mut histories = BTreeMap::<(u32, Object), Vec<&Event>>::new();
        events.sort_by_key(|event| event.began);
        events.iter().for_each(|event| histories.entry((event.id, event.op.object())).or_default().push(event));
        let (mut problems, mut linearized, mut audited) = (self.check_idle_keys(), 0, 0);
        for ((id, object), history) in histories {
            let key = object.key(id, round);
            if object == Object::Ledger {
                audited += history.len();
                problems.extend(audit(&history, &ledgers[id as usize], &self.lapses).map(|it| format!("{key}: {it}")));
            } else if !self.may_have_lost_writes(id) {
                linearized += history.len();
                if !is_linearizable(&history) {
                    let lines = String::from_iter(history.iter().map(|event| format!("\n  {event:?}")));
                    problems.push(format!("{key} is not linearizable:{lines}"));
                }
            }
        }
        let keys = |id| [Object::Value, Object::Stream, Object::Ledger].map(|object| object.key(id, round));
        self.run_all::<()>((0..IDS).map(|id| (id, Cmd::del(&keys(id)))));
        Findings { events, linearized, audited, problems }
    }

    /// Whether Redis itself may have lost some of an id's writes in this round. Then only its ledger can be judged.
    fn may_have_lost_writes(&self, id: u32) -> bool {
        let hash = shardwise::hash(&id.to_string());
        let mut homes = self.placements.iter().map(|placement| &placement.names()[placement.index(hash)]);
        homes.any(|home| self.lapses.iter().any(|lapse| lapse.shard == *home))
    }

    fn check_idle_keys(&self) -> Vec<String> {
        let deleted = self.round * DELETED_EACH_ROUND;
        let values = self.run_all::<Option<u32>>((0..IDLE_IDS).map(|id| (id, Cmd::get(format!("k:{id}:idle")))));
        let wrong = Vec::from_iter((0..).zip(values).filter(|&(id, value)| value != (id >= deleted).then_some(id)));
        let lost = wrong.iter().filter(|(id, _)| *id >= deleted).count();
        let count = |index: usize| self.shards[index].admin().run::<Vec<String>>("KEYS k:*:idle").len();
        let stored: usize = self.listed().into_iter().map(count).sum();
        let problems = [
            (lost, "keys from before the move are lost"),
            (wrong.len() - lost, "deleted keys have returned"),
            (stored.saturating_sub(IDLE_IDS.saturating_sub(deleted) as usize), "copies are left"),
        ];
        problems.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}")).collect()
    }

    /// Ends the round, which must have kept every promise.
    #[track_caller]
    pub fn pass_round(&mut self) -> Findings {
        let findings = self.end_round();
        let (count, diary) = (findings.problems.len(), self.diary.join("\n"));
        assert!(count == 0, "{}\n{count} problems after:\n{diary}\n{:?}", findings.problems[0], self.lapses);
        findings
    }
}
