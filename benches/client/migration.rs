//! Growing from two shards to three with `shardwise migrate`, timed from its start to its exit.

use crate::compare::Row;
use crate::support::{Cli, client, file_of, servers};
use crate::{megabytes, reshard, runtime};
use shardwise::native::local::LocalServer;
use shardwise::native::redis::{AsyncCommands, Cmd};
use std::time::{Duration, Instant};

const MILLION: usize = 1_000_000;

/// 64 bytes that do not compress.
pub fn value(id: usize) -> Vec<u8> {
    let mut value = vec![0; 64];
    fastrand::Rng::with_seed(id as u64).fill(&mut value);
    value
}

struct Growth {
    cli: Cli,
    _servers: [LocalServer; 3],
}

struct Run {
    keys_per_second: f64,
    peak_megabytes: f64,
}

impl Growth {
    fn new(keys: usize) -> Self {
        let servers = servers();
        let cli = Cli::new(&file_of(&servers[..2]));
        runtime().block_on(async {
            let client = client(&cli.load("topology.json"));
            for first in (0..keys).step_by(10_000) {
                let writes =
                    (first..first + 10_000).map(|id| (id.to_string(), Cmd::set(format!("k:{id}:v"), value(id))));
                assert!(client.write_batch(writes).await.iter().all(Result::is_ok));
            }
        });
        cli.save("new.json", &file_of(&servers));
        cli.run("plan --to new.json --rebalance --out moving.json").succeeds();
        Self { cli, _servers: servers }
    }

    fn migrate(&self) -> Run {
        let (started, events) = (Instant::now(), self.cli.path("events"));
        let mut command = self.cli.command("-t moving.json migrate --yes --json");
        let mut migrator = command.stdout(std::fs::File::create(&events).unwrap()).spawn().unwrap();
        let mut peak_megabytes = 0.0;
        while migrator.try_wait().unwrap().is_none() {
            peak_megabytes = megabytes(migrator.id(), "VmHWM").unwrap_or(peak_megabytes);
            std::thread::sleep(Duration::from_millis(10));
        }
        let seconds = started.elapsed().as_secs_f64();
        let last: serde_json::Value =
            serde_json::from_str(std::fs::read_to_string(events).unwrap().lines().last().unwrap()).unwrap();
        assert_eq!(last["event"], "done");
        Run { keys_per_second: last["moved"].as_f64().unwrap() / seconds, peak_megabytes }
    }

    /// The 99th percentile, in milliseconds, of writes to random ids while the migration runs. They are due at a steady
    /// rate and timed from when they were due, so a stall counts against every write that it delays.
    fn p99_during_migration(&self, keys: usize) -> f64 {
        const CALLERS: usize = 10;
        const INTERVAL: Duration = Duration::from_millis(5);
        let runtime = runtime();
        let client = &client(&self.cli.load("moving.json"));
        let mut latencies = std::thread::scope(|scope| {
            let migrator = &scope.spawn(|| self.migrate());
            let callers = (0..CALLERS).map(|_| async move {
                let (mut latencies, mut ticks) = (Vec::new(), tokio::time::interval(INTERVAL));
                while !migrator.is_finished() {
                    let (due, id) = (ticks.tick().await, fastrand::usize(..keys));
                    let () = client.write(&id.to_string()).set(format!("k:{id}:v"), value(id)).await.unwrap();
                    latencies.push(due.elapsed());
                }
                latencies
            });
            runtime.block_on(futures_util::future::join_all(callers)).concat()
        });
        latencies.sort();
        latencies[latencies.len() * 99 / 100].as_secs_f64() * 1000.0
    }
}

fn row<'text>(input: &'text str, unit: &'text str) -> Row<'text> {
    Row { feature: "migrate", interface: "CLI", input, unit }
}

pub fn against_reshard() {
    let ours = || Growth::new(MILLION).migrate().keys_per_second;
    row("1 million keys, 2 to 3 shards", "keys/s")
        .against("redis-cli --cluster reshard", 5.0, ours, || reshard::rate(MILLION));
}

pub fn latency() {
    row("1 million keys, p99 of 2,000 writes/s", "ms")
        .within(10.0, || Growth::new(MILLION).p99_during_migration(MILLION));
}

/// One round, since filling the servers takes far longer than the move.
pub fn scale() {
    let run = Growth::new(10 * MILLION).migrate();
    row("10 million keys, 2 to 3 shards", "keys/s").once(run.keys_per_second, None);
    row("10 million keys, the migrator's peak memory", "MB").once(run.peak_megabytes, Some(64.0));
}
