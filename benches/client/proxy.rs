//! redis-benchmark through the proxy, through twemproxy, and straight to one Redis. Each proxy has one thread.

use crate::data::{Brand, Data, STRINGS};
use crate::migration::Growth;
use crate::support::proxy::Proxy;
use crate::support::tls::Authority;
use crate::support::{Cli, Outcome, command, file_of, server, servers};
use crate::twemproxy::Twemproxy;
use serde_json::json;
use shardwise::native::redis::{self, IntoConnectionInfo};
use std::io::{Read, Write};
use std::process::Command;
use std::time::{Duration, Instant};

const ROUNDS: usize = 3;
const KEYS: usize = 10_000;
/// Each row is measured against the size of twemproxy's buffers that is fastest in a short trial.
const BUFFER_BYTES: [usize; 3] = [512, 16 * 1024 + 448, 64 * 1024];
const KEY: &str = "k:__rand_int__:v";

#[derive(Clone, Copy)]
struct Side {
    port: u16,
    /// The proxy's, if there is one.
    process: Option<u32>,
    tls: bool,
}

#[derive(Clone, Copy)]
struct Load<'a> {
    callers: usize,
    pipeline: usize,
    commands: usize,
    words: &'a [&'a str],
}

#[derive(Clone, Copy)]
struct Figures {
    rate: f64,
    p99_ms: f64,
    cpu_us: f64,
}

/// The time that all of a Linux process's threads have run for, in microseconds.
fn cpu_us(process: Option<u32>) -> f64 {
    let threads =
        process.into_iter().flat_map(|process| std::fs::read_dir(format!("/proc/{process}/task")).unwrap().flatten());
    let nanoseconds = |thread: std::fs::DirEntry| {
        std::fs::read_to_string(thread.path().join("schedstat")).ok()?.split(' ').next()?.parse::<f64>().ok()
    };
    threads.filter_map(nanoseconds).sum::<f64>() / 1000.0
}

impl Side {
    fn of(proxy: &Proxy) -> Self {
        Self { port: proxy.port(), process: Some(proxy.id()), tls: false }
    }

    fn run(self, load: Load<'_>) -> Figures {
        let mut benchmark = Command::new("redis-benchmark");
        for (flag, value) in
            [("-p", self.port.into()), ("-c", load.callers), ("-P", load.pipeline), ("-n", load.commands), ("-r", KEYS)]
        {
            benchmark.arg(flag).arg(value.to_string());
        }
        benchmark.arg("--csv").args(["--tls", "--insecure"].iter().filter(|_| self.tls)).args(load.words);
        let before = cpu_us(self.process);
        let table = Outcome::from(benchmark.output().unwrap()).succeeds().stdout;
        let cells = Vec::from_iter(
            table.lines().last().unwrap().rsplit(',').map(|cell| cell.trim_matches('"').parse().unwrap_or(0.0)),
        );
        Figures { rate: cells[6], p99_ms: cells[1], cpu_us: (cpu_us(self.process) - before) / load.commands as f64 }
    }

    /// redis-benchmark cannot send transactions, so these callers each keep 16 in flight.
    fn run_transactions(self, load: Load<'_>) -> Figures {
        let mut batch = Vec::new();
        for id in 0..load.pipeline {
            batch.extend(
                redis::pipe().atomic().set(format!("k:{id}:a"), 1).set(format!("k:{id}:b"), 2).get_packed_pipeline(),
            );
        }
        let mut replies = vec![0; load.pipeline * "+OK\r\n+QUEUED\r\n+QUEUED\r\n*2\r\n+OK\r\n+OK\r\n".len()];
        let mut callers =
            Vec::from_iter((0..load.callers).map(|_| std::net::TcpStream::connect(("127.0.0.1", self.port)).unwrap()));
        let (before, started, mut rounds) = (cpu_us(self.process), Instant::now(), Vec::new());
        for _ in 0..load.commands / load.callers / load.pipeline {
            let sent = Instant::now();
            callers.iter_mut().for_each(|caller| caller.write_all(&batch).unwrap());
            callers.iter_mut().for_each(|caller| caller.read_exact(&mut replies).unwrap());
            assert!(replies.ends_with(b"+OK\r\n+OK\r\n"));
            rounds.push(sent.elapsed().as_secs_f64() * 1000.0);
        }
        rounds.sort_by(f64::total_cmp);
        let (commands, p99_ms) = (load.commands as f64, rounds[rounds.len() * 99 / 100]);
        Figures {
            rate: commands / started.elapsed().as_secs_f64(),
            p99_ms,
            cpu_us: (cpu_us(self.process) - before) / commands,
        }
    }

    fn fill(self, value: &str) {
        let mut pipeline = redis::pipe();
        // twemproxy ends a connection that sends `CLIENT`.
        let settings = redis::RedisConnectionInfo::default().set_skip_set_lib_name();
        let address = ("127.0.0.1", self.port).into_connection_info().unwrap().set_redis_settings(settings);
        let mut connection = redis::Client::open(address).unwrap().get_connection().unwrap();
        for ids in Vec::from_iter(0..KEYS).chunks(100) {
            pipeline.clear();
            ids.iter().for_each(|id| _ = pipeline.set(format!("k:{id:012}:v"), value));
            pipeline.exec(&mut connection).unwrap();
        }
        assert_eq!(command("GET k:000000000007:v").query::<String>(&mut connection).unwrap(), value);
    }
}

/// Measures the sides in turn. The first is ours, and `targets` are for its rate and its commands for each CPU second
/// against the second.
fn compare(input: &str, sides: &[(&str, Side)], targets: [Option<f64>; 2], run: impl Fn(Side) -> Figures) {
    let rounds = Vec::from_iter((0..ROUNDS).map(|_| Vec::from_iter(sides.iter().map(|&(_, side)| run(side)))));
    let series =
        |side: usize, figure: fn(Figures) -> f64| Vec::from_iter(rounds.iter().map(|round| figure(round[side])));
    let print = |side: usize, unit: &str, figure: fn(Figures) -> f64, target: Option<f64>| {
        let mut line = json!({ "feature": "proxy", "interface": "Redis protocol", "input": input, "unit": unit, "ours": series(0, figure) });
        (line["peer"], line["theirs"]) = (json!(sides[side].0), json!(series(side, figure)));
        target.inspect(|&target| line["target"] = json!(target));
        println!("{line}");
    };
    print(1, "commands/s", |figures| figures.rate, targets[0]);
    print(1, "ms at p99", |figures| figures.p99_ms, None);
    match sides[1].1.process {
        Some(_) => print(1, "commands/CPU s", |figures| 1e6 / figures.cpu_us, targets[1]),
        None => println!(
            "{}",
            json!({ "feature": "proxy", "interface": "Redis protocol", "input": input, "unit": "commands/CPU s", "ours": series(0, |figures| 1e6 / figures.cpu_us) })
        ),
    }
    (2..sides.len()).for_each(|side| print(side, "commands/s", |figures| figures.rate, None));
}

pub fn run() {
    let (shards, alone) = (servers::<2>(), server());
    let cli = Cli::new(&file_of(&shards));
    let (proxy, direct) = (Proxy::start(&cli, "--threads 1"), Side { port: alone.port(), process: None, tls: false });
    let (small, large) = ("v".repeat(64), "v".repeat(16 * 1024));
    let (get, set, mget) = (["GET", KEY], ["SET", KEY, &small], [&["MGET"], &[KEY; 100][..]].concat());
    let load = |callers, pipeline, commands, words| Load { callers, pipeline, commands, words };
    let rows = [
        ("GET 64 B, 1 caller", &small, load(1, 1, 15_000, &get[..]), [Some(1.0), Some(1.25)]),
        ("GET 64 B, 50 callers", &small, load(50, 1, 60_000, &get), [Some(1.0), Some(1.25)]),
        ("GET 64 B, 50 callers, pipelines of 16", &small, load(50, 16, 600_000, &get), [Some(2.2), None]),
        ("GET 64 B, 8 callers, pipelines of 100", &small, load(8, 100, 1_000_000, &get), [Some(4.0), Some(6.0)]),
        ("SET 64 B, 8 callers, pipelines of 100", &small, load(8, 100, 600_000, &set), [None, None]),
        ("MGET of 100 keys, 50 callers", &small, load(50, 1, 15_000, &mget), [None, None]),
        ("GET 16 KiB, 50 callers", &large, load(50, 1, 30_000, &get), [Some(1.0), Some(1.25)]),
        ("GET 16 KiB, 8 callers, pipelines of 16", &large, load(8, 16, 80_000, &get), [Some(1.7), None]),
    ];
    let peers = BUFFER_BYTES.map(|buffer_bytes| Twemproxy::start(&shards, buffer_bytes));
    let peers = peers.each_ref().map(|peer| Side { port: peer.port, process: Some(peer.process.id()), tls: false });
    for (input, value, load, targets) in rows {
        peers[0].fill(value);
        let trials = peers.map(|peer| (peer.run(Load { commands: load.commands / 4, ..load }).rate, peer));
        let (_, twemproxy) = trials.into_iter().max_by(|one, other| one.0.total_cmp(&other.0)).unwrap();
        let sides = [("shardwise", Side::of(&proxy)), ("twemproxy", twemproxy), ("one Redis, direct", direct)];
        sides.iter().for_each(|(_, side)| side.fill(value));
        compare(input, &sides, targets, |side| side.run(load));
    }
    // twemproxy has neither transactions nor TLS.
    let sides = [("shardwise", Side::of(&proxy)), ("one Redis, direct", direct)];
    compare("MULTI of two SETs, 8 callers, pipelines of 16", &sides, [None; 2], |side| {
        side.run_transactions(load(8, 16, 200_000, &get))
    });
    let authority = Authority::new();
    let (secure, port) = authority.server(&[]);
    let secured = Proxy::start(
        &cli,
        &format!("--threads 1 --tls-cert {} --tls-key {}", authority.file("cert"), authority.file("key")),
    );
    [Side::of(&proxy), Side { port: secure.port(), ..direct }].iter().for_each(|side| side.fill(&small));
    let sides = [
        ("shardwise", Side { tls: true, ..Side::of(&secured) }),
        ("one Redis, direct", Side { port, process: None, tls: true }),
    ];
    compare("GET 64 B over TLS, 50 callers, pipelines of 16", &sides, [None; 2], |side| {
        side.run(load(50, 16, 400_000, &get))
    });
    during_a_copy(load(8, 100, 1_000_000, &get));
}

/// The migrator competes for the same two cores, so this is what a machine with none to spare gives.
fn during_a_copy(load: Load<'_>) {
    let growth = Growth::new(Brand::Redis, Data { keys: 3_000_000, ..STRINGS });
    let proxy = Proxy::start(&growth.cli, "--threads 1");
    Side::of(&proxy).fill(&"v".repeat(64));
    let at_rest = Side::of(&proxy).run(load).rate;
    let copying = std::thread::scope(|scope| {
        let migrator = scope.spawn(|| growth.migrate());
        std::thread::sleep(Duration::from_millis(200));
        let rate = Side::of(&proxy).run(load).rate;
        assert!(!migrator.is_finished(), "the copy must outlast the measurement");
        rate
    });
    let input = "GET 64 B, 8 callers, pipelines of 100, while keys are copied at full speed";
    let mut line = json!({ "feature": "proxy", "interface": "Redis protocol", "input": input, "unit": "commands/s", "ours": [copying] });
    (line["peer"], line["theirs"]) = (json!("the same, just before"), json!([at_rest]));
    println!("{line}");
}
