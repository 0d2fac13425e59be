//! The steps in CHANGELOG.md, beside a build of 0.1.0. `make test-upgrade` makes that build and runs these.

use crate::readme::{Sample, shell_lines};
use crate::support::proxy::Proxy;
use crate::support::*;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

const IDS: usize = 500;

fn first_release(path: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("FIRST_RELEASE").expect("`make test-upgrade` sets FIRST_RELEASE")).join(path)
}

fn first_readme() -> String {
    std::fs::read_to_string(first_release("README.md")).unwrap()
}

/// A caller that adds one to each id's counter in turn.
#[derive(Default)]
struct Counter {
    count: AtomicUsize,
    is_stopped: AtomicBool,
}

impl Counter {
    fn run(&self, mut add: impl FnMut(usize)) {
        while !self.is_stopped.load(Relaxed) {
            add(self.count.load(Relaxed) % IDS);
            self.count.fetch_add(1, Relaxed);
        }
    }

    fn wait_for_a_round(&self) {
        let goal = self.count.load(Relaxed) + IDS;
        eventually("the caller goes round", || self.count.load(Relaxed) > goal);
    }

    fn count_of(&self, id: usize) -> usize {
        (self.count.load(Relaxed) + IDS - 1 - id) / IDS
    }
}

/// Stops the callers when a step fails too, so that the test ends.
struct Stop<'a>(&'a Counter);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.is_stopped.store(true, Relaxed);
    }
}

#[test]
#[ignore = "needs the history of the repository; run `make test-upgrade`"]
fn the_changelogs_steps_lose_no_write() {
    let sample = Sample::of(&first_readme());
    let (cli, old, new) = (Cli::new(&sample.file), Counter::default(), Counter::default());
    let mut old_client = Command::new(first_release("target/debug/shardwise"));
    old_client.args(["exec", "--batch", "--topology"]).arg(cli.path("topology.json"));
    let mut old_client = old_client.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut requests, mut replies) =
        (old_client.stdin.take().unwrap(), BufReader::new(old_client.stdout.take().unwrap()).lines());
    let shard_a = format!("redis://{}", sample.file["shards"][0]["primary"].as_str().unwrap());
    let proxy = std::thread::scope(|scope| {
        let (stop_old, stop_new, old, new) = (Stop(&old), Stop(&new), &old, &new);
        scope.spawn(move || {
            old.run(|id| {
                writeln!(requests, "{id} INCR cart:{id}").unwrap();
                replies.next().unwrap().unwrap().parse::<u64>().unwrap();
            });
        });
        old.wait_for_a_round();

        // Step 1: both releases serve the same servers.
        let proxy = Proxy::start(&cli, "");
        let mut connection = proxy.connect().unwrap();
        scope.spawn(move || new.run(|id| command(&format!("INCR cart:{id}")).exec(&mut connection).unwrap()));
        new.wait_for_a_round();
        cli.run("migrate --yes").fails().says("clients of shardwise 0.1.0 are connected");
        old.wait_for_a_round();
        assert_eq!(shard_a.record()["version"], 1);
        drop(stop_old);
        assert!(old_client.wait().unwrap().success());

        // Step 2, and then a growth.
        cli.run("migrate --yes").succeeds();
        assert_eq!(shard_a.record()["version"], 2);
        let mut file = cli.load("topology.json");
        assert!(file["deployment"].is_string() && file["epoch"].is_u64());
        file["shards"].as_array_mut().unwrap().push(sample.grown["shards"][2].clone());
        cli.save("topology.json", &file);
        cli.run("migrate --yes").succeeds();
        new.wait_for_a_round();
        drop(stop_new);
        proxy
    });
    for id in 0..IDS {
        assert_eq!(proxy.run::<usize>(&format!("GET cart:{id}")), old.count_of(id) + new.count_of(id), "id {id}");
    }
    cli.run("doctor").succeeds();
}

#[test]
#[ignore = "needs the history of the repository; run `make test-upgrade`"]
fn the_first_readmes_commands_still_write_read_and_grow() {
    let readme = first_readme();
    let sample = Sample::of(&readme);
    let cli = Cli::new(&sample.file);
    cli.save("new.json", &sample.grown);
    for words in shell_lines(&readme).filter_map(|line| line.strip_prefix("shardwise ")) {
        cli.run_with_input(words, b"y\n").succeeds();
    }
    assert_eq!(cli.run("-t final.json exec user1 GET cart:user1").succeeds().stdout, "3\n");
}
