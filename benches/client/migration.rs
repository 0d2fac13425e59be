//! Growing from two shards to three with `shardwise migrate`, timed from its start to its exit.

use crate::compare::Row;
use crate::data::{Brand, Data, EXPIRING, HASHES, STRINGS};
use crate::support::{Cli, Direct, client, file_of};
use crate::{atomic_slots, megabytes, runtime};
use shardwise::native::local::LocalServer;
use shardwise::native::redis;
use std::time::{Duration, Instant};

pub struct Growth {
    pub cli: Cli,
    servers: [LocalServer; 3],
    data: Data,
}

pub struct Run {
    keys_per_second: f64,
    peak_megabytes: f64,
    /// The CPU time of all servers, for each key moved.
    server_microseconds: f64,
}

impl Growth {
    /// Two shards that hold the data, and a file that lists three.
    pub fn new(brand: Brand, data: Data) -> Self {
        let servers = [(); 3].map(|()| brand.start(&[]));
        runtime().block_on(async {
            let client = client(&file_of(&servers[..2]));
            client.write_batch([("0", redis::cmd("PING"))]).await;
            for first in (0..data.keys).step_by(10_000) {
                let writes = (first..first + 10_000).map(|id| (id.to_string(), (data.write)(id)));
                assert!(client.write_batch(writes).await.iter().all(Result::is_ok));
            }
        });
        Self { cli: Cli::new(&file_of(&servers)), servers, data }
    }

    fn server_seconds(&self) -> f64 {
        let seconds = |server: &LocalServer| ["used_cpu_user", "used_cpu_sys"].map(|field| server.info(field));
        self.servers.iter().flat_map(seconds).map(|text| text.parse::<f64>().unwrap()).sum()
    }

    pub fn migrate(&self) -> Run {
        let server_seconds = self.server_seconds();
        let (started, events) = (Instant::now(), self.cli.path("events"));
        let mut command = self.cli.command("migrate --yes --json");
        let mut migrator = command.stdout(std::fs::File::create(&events).unwrap()).spawn().unwrap();
        let mut peak_megabytes = 0.0;
        while migrator.try_wait().unwrap().is_none() {
            peak_megabytes = megabytes(migrator.id(), "VmHWM").unwrap_or(peak_megabytes);
            std::thread::sleep(Duration::from_millis(4));
        }
        let seconds = started.elapsed().as_secs_f64();
        let events = std::fs::read_to_string(events).unwrap();
        let last: serde_json::Value = serde_json::from_str(events.lines().last().unwrap()).unwrap();
        assert_eq!(last["event"], "done", "{:?}", migrator.wait_with_output());
        let moved = last["moved"].as_f64().unwrap();
        let server_microseconds = (self.server_seconds() - server_seconds) * 1e6 / moved;
        Run { keys_per_second: moved / seconds, peak_megabytes, server_microseconds }
    }

    /// Migrates under writes to random ids, and gives their latencies in order. They are due at a steady rate and timed
    /// from when they were due, so a stall counts against every write that it delays.
    fn migrate_under_load(&self, writes_per_millisecond: usize) -> (Run, Vec<Duration>) {
        let (runtime, client) = (runtime(), client(&file_of(&self.servers[..2])));
        let write = |id: usize| (id.to_string(), (self.data.write)(id));
        runtime.block_on(client.write_batch((0..10).map(write)));
        std::thread::scope(|scope| {
            let migrator = scope.spawn(|| self.migrate());
            let mut latencies = runtime.block_on(async {
                let (mut batches, mut ticks) = (Vec::new(), tokio::time::interval(Duration::from_millis(1)));
                while !migrator.is_finished() {
                    let due = ticks.tick().await;
                    let batch = client
                        .write_batch((0..writes_per_millisecond).map(|_| write(fastrand::usize(..self.data.keys))));
                    batches.push(tokio::spawn(async move {
                        assert!(batch.await.iter().all(Result::is_ok));
                        due.elapsed()
                    }));
                }
                futures_util::future::try_join_all(batches).await.unwrap()
            });
            latencies.sort();
            (migrator.join().unwrap(), latencies)
        })
    }
}

fn row<'text>(input: &'text str, unit: &'text str) -> Row<'text> {
    Row { feature: "migrate", interface: "CLI", input, unit }
}

pub fn against_atomic_slots() {
    let cases = [
        (Brand::Redis, STRINGS, 1.0),
        (Brand::Valkey, STRINGS, 0.7),
        (Brand::Redis, EXPIRING, 1.0),
        (Brand::Redis, HASHES, 1.0),
    ];
    for (brand, data, target) in cases {
        let ours = || Growth::new(brand, data).migrate().keys_per_second;
        row(&format!("{}, {}", data.name, brand.name()), "keys/s").against(
            "atomic slot migration",
            target,
            ours,
            || atomic_slots::rate(brand, data),
        );
    }
}

/// All figures are from one run.
pub fn under_load() {
    let (run, latencies) = Growth::new(Brand::Redis, STRINGS).migrate_under_load(50);
    let milliseconds = |percent: usize| latencies[(latencies.len() - 1) * percent / 100].as_secs_f64() * 1000.0;
    row("1M strings, under 50K writes/s", "keys/s").once(run.keys_per_second, None);
    row("the same run: the writes' p99", "ms").once(milliseconds(99), None);
    row("the same run: the slowest write, hold included", "ms").once(milliseconds(100), Some(50.0));
}

pub fn big_keys() {
    let collections = [
        "for n = 1, 1e6 do redis.call('SADD', KEYS[1], 'member' .. n) end",
        "for n = 1, 1e6 do redis.call('HSET', KEYS[1], n, n) end",
        "for n = 1, 1e6 do redis.call('ZADD', KEYS[1], n, n) end",
        "for n = 1, 1e6 do redis.call('RPUSH', KEYS[1], n) end",
    ];
    longest_command("4 keys of 1M elements", &collections);
    for megabytes in [10, 100] {
        let fill = format!("for n = 1, {megabytes} do redis.call('APPEND', KEYS[1], string.rep('x', 1e6)) end");
        longest_command(&format!("a string of {megabytes} MB"), &[&fill]);
    }
}

/// The longest that any command of the migration keeps a server busy, by its slow log. Each script fills one key.
fn longest_command(input: &str, fills: &[&str]) {
    let growth = Growth::new(Brand::Redis, Data { keys: 0, ..STRINGS });
    let (source, leaves) = (&growth.servers[0], |id: &String| shardwise::hash(id).is_multiple_of(2));
    // Shard a retires, so all of its keys move.
    let mut file = file_of(&growth.servers);
    file["shards"].as_array_mut().unwrap().remove(0);
    growth.cli.save("topology.json", &file);
    for (fill, id) in fills.iter().zip((0..).map(|id: u32| id.to_string()).filter(leaves)) {
        source.try_run::<()>(("EVAL", fill, 1, format!("k:{id}:big"))).unwrap();
    }
    growth.servers.iter().for_each(|server| {
        ["CONFIG SET slowlog-log-slower-than 500 slowlog-max-len 100000", "SLOWLOG RESET"]
            .iter()
            .for_each(|line| server.exec(line))
    });
    let run = growth.migrate();
    let entries = growth.servers.iter().flat_map(|server| server.run::<Vec<Vec<redis::Value>>>("SLOWLOG GET -1"));
    let longest = entries.map(|entry| redis::from_redis_value_ref::<f64>(&entry[2]).unwrap()).fold(0.0, f64::max);
    row(&format!("{input}: the longest command"), "ms").once(longest / 1000.0, Some(20.0));
    row("the same run: the migrator's peak memory", "MB").once(run.peak_megabytes, Some(64.0));
}

/// One round, since filling the servers takes far longer than the move.
pub fn scale() {
    for (name, keys) in [("1M", 1_000_000), ("10M", 10_000_000)] {
        let data = Data { keys, ..STRINGS };
        let run = Growth::new(Brand::Redis, data).migrate();
        row(&format!("{name} strings of 64 B, Redis"), "keys/s").once(run.keys_per_second, None);
        row("the same run: the servers' CPU for each key moved", "µs").once(run.server_microseconds, None);
        row("the same run: the migrator's peak memory", "MB").once(run.peak_megabytes, Some(64.0));
        row("the same keys by atomic slot migration", "keys/s").once(atomic_slots::rate(Brand::Redis, data), None);
    }
}
