//! Client processes check every reply while the topology changes, the migrator is killed and links are cut.
//!
//! `FAULT_KILLS` sets the kills in each migration, and `FAULT_SEED` the seed.

use crate::fixture::phase;
use crate::support::relay::Relay;
use crate::support::*;
use serde_json::{Value, json};
use shardwise::native::local::LocalServer;
use std::io::{BufRead, BufReader, Lines};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

const CLIENTS: u64 = 3;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

pub fn server_from(variable: &str) -> LocalServer {
    LocalServer::start_program(std::env::var(variable).expect(variable), &[], &[]).unwrap()
}

#[tokio::test]
#[ignore = "the fault tests start this as a client process"]
async fn client_process() {
    crate::model::run_client(std::env::var("FAULT_FILE").unwrap().as_ref(), setting("FAULT_CLIENT", 0)).await;
}

struct Storm {
    servers: Vec<LocalServer>,
    relays: Vec<Relay>,
    cli: Cli,
    clients: Vec<(Child, Lines<BufReader<ChildStdout>>)>,
    rng: fastrand::Rng,
    kills_each: u64,
    cuts: u64,
    idle_keys: u64,
}

impl Storm {
    fn new(start: impl Fn() -> LocalServer, seed: u64) -> Self {
        let servers: Vec<_> = (0..5).map(|_| start()).collect();
        let relays = servers.iter().map(Relay::to).collect();
        let kills_each = setting("FAULT_KILLS", 3);
        // Enough keys that there are still some to move at the last kill.
        let idle_keys = 1500 * kills_each;
        let rng = fastrand::Rng::with_seed(seed);
        let mut storm = Self {
            servers,
            relays,
            cli: Cli::new(&json!({})),
            clients: Vec::new(),
            rng,
            kills_each,
            cuts: 0,
            idle_keys,
        };
        storm.cli.save("topology.json", &storm.file("ab"));
        let lines: String = (0..idle_keys).map(|id| format!("{id} SET k:{id}:idle {id}\n")).collect();
        storm.cli.run_with_input("exec --batch", lines.as_bytes()).succeeds();
        for number in 0..CLIENTS {
            let mut command = Command::new(std::env::current_exe().unwrap());
            command.args(["--ignored", "--exact", "--nocapture", "faults::client_process"]);
            command
                .env("FAULT_FILE", storm.cli.path("topology.json"))
                .env("FAULT_CLIENT", (seed * CLIENTS + number).to_string());
            let mut child =
                command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
            let lines = BufReader::new(child.stdout.take().unwrap()).lines();
            storm.clients.push((child, lines));
        }
        storm.wait_for_clients();
        storm
    }

    fn file(&self, names: &str) -> Value {
        let mut file = file_at(self.relays.iter().map(Relay::address));
        file["shards"].as_array_mut().unwrap().retain(|shard| names.contains(shard["name"].as_str().unwrap()));
        file
    }

    /// A client that has died says no more, and is found out at the end.
    fn wait_for_clients(&mut self) {
        let expected = format!("serving {}", topology(&self.cli.load("topology.json")).fingerprint());
        for (_, lines) in &mut self.clients {
            lines.any(|line| line.unwrap() == expected);
        }
    }

    fn roll_out(&mut self, name: &str) {
        self.cli.save("topology.json", &self.cli.load(name));
        self.wait_for_clients();
    }

    fn change_to(&mut self, names: &str, flags: &str) {
        self.cli.save("new.json", &self.file(names));
        self.cli.run(&format!("plan --to new.json --out moving.json{flags}")).succeeds();
        self.roll_out("moving.json");
        let migrate = "-t moving.json migrate --yes --out final.json";
        for _ in 0..self.kills_each {
            let mut migrator = self.cli.command(&format!("{migrate} --rate 500 --json")).spawn().unwrap();
            let mut events = BufReader::new(migrator.stdout.take().unwrap()).lines();
            // Some kills fall on the changes of phase, which pass quickly, and the rest among the moves.
            let moment = ["checked", "fenced", "committed", "moving", "moving", "moving"][self.rng.usize(..6)];
            events.any(|event| event.is_ok_and(|event| event.contains(moment) || event.contains("moving")));
            let longest = if moment == "moving" || phase(&self.servers[0]) == "moving" { 400_000 } else { 3000 };
            for _ in 0..2 {
                std::thread::sleep(Duration::from_micros(self.rng.u64(..longest) / 2));
                if self.rng.u32(..4) == 0 {
                    self.relays[self.rng.usize(..names.len())].cut();
                    self.cuts += 1;
                }
            }
            migrator.kill().unwrap();
            migrator.wait().unwrap();
        }
        self.cli.run(migrate).succeeds();
        self.roll_out("final.json");
    }

    /// Stops the clients, and gives what any of them found wrong.
    fn finish(mut self) -> Result<(), String> {
        let mut totals = [0u64; 2];
        for (mut child, mut lines) in std::mem::take(&mut self.clients) {
            drop(child.stdin.take());
            let counts = lines.find_map(|line| line.unwrap().strip_prefix("totals ").map(str::to_owned));
            lines.for_each(drop);
            let outcome = Outcome::from(child.wait_with_output().unwrap());
            let counts = counts.ok_or(outcome.stderr)?;
            totals.iter_mut().zip(counts.split(' ')).for_each(|(total, count)| *total += count.parse::<u64>().unwrap());
        }
        let reads: String = (0..self.idle_keys).map(|id| format!("{id} GET k:{id}:idle\n")).collect();
        let values = self.cli.run_with_input("exec --batch", reads.as_bytes()).succeeds().stdout;
        assert!(values.lines().eq((0..self.idle_keys).map(|id| id.to_string())));
        self.cli.run("analyze --live").succeeds().says("Every key is where it belongs");
        let version = self.cli.run("doctor --json").succeeds().json()["nodes"][0]["version"].clone();
        println!(
            "{version}: {} requests checked, {} cut off, {} links cut, {} kills in each migration",
            totals[0], totals[1], self.cuts, self.kills_each
        );
        assert!(totals[0] > 500);
        Ok(())
    }
}

fn by_slots(start: impl Fn() -> LocalServer) {
    let mut storm = Storm::new(start, setting("FAULT_SEED", 1));
    for names in ["abc", "abcde", "abde"] {
        storm.change_to(names, " --rebalance");
    }
    storm.finish().unwrap();
}

fn by_modulo(start: impl Fn() -> LocalServer) {
    let mut storm = Storm::new(start, setting("FAULT_SEED", 1));
    storm.change_to("abc", "");
    storm.finish().unwrap();
}

#[test]
fn nothing_is_lost_from_2_to_3_to_5_to_4_shards() {
    by_slots(server);
}

#[test]
fn nothing_is_lost_from_2_to_3_shards_by_modulo() {
    by_modulo(server);
}

#[test]
#[ignore = "needs REDIS_6_SERVER and VALKEY_SERVER; `make test-servers` runs it"]
fn other_servers_lose_nothing_either() {
    for variable in ["REDIS_6_SERVER", "VALKEY_SERVER"] {
        by_slots(|| server_from(variable));
        by_modulo(|| server_from(variable));
    }
}

/// The relays turn a client's look at the source into a deletion, so that keys leave it before they reach the target.
#[test]
fn the_clients_notice_when_the_protocol_is_broken_on_purpose() {
    let mut storm = Storm::new(server, 2);
    storm.relays.iter().for_each(|relay| relay.set(|faults| faults.rewrites = Some(("\nEXISTS\r", "\nUNLINK\r"))));
    storm.change_to("abc", "");
    let found = storm.finish().unwrap_err();
    assert!(found.contains("MODEL BROKEN"), "{found}");
}
