//! A change of topology, set up the way an operator would.

use crate::support::*;
use serde_json::Value;
use shardwise::native::redis::{self, Cmd};
use shardwise::native::{Client, RECORD_KEY};
use std::process::Child;

/// A folder with `topology.json`, and the `moving.json` that `plan` made from it.
pub struct Change {
    pub cli: Cli,
    pub old: Value,
    pub moving: Value,
    users: usize,
}

impl Change {
    /// Gives each of some users a key `k:ID:v` under `old`, and plans a rebalance.
    pub async fn rebalance(old: Value, new: Value, users: usize) -> Self {
        Self::plan(old, new, users, " --rebalance").await
    }

    pub async fn as_written(old: Value, new: Value, users: usize) -> Self {
        Self::plan(old, new, users, "").await
    }

    async fn plan(old: Value, new: Value, users: usize, flags: &str) -> Self {
        let writes = (0..users).map(|id| (id.to_string(), Cmd::set(format!("k:{id}:v"), id)));
        client(&old).write_batch(writes).await.into_iter().for_each(|result| _ = result.unwrap());
        // Lets the runtime close the connections of that client, which does not know of the move.
        tokio::task::yield_now().await;
        let cli = Cli::new(&old);
        cli.save("new.json", &new);
        cli.run(&format!("plan --to new.json --out moving.json{flags}")).succeeds();
        Self { moving: cli.load("moving.json"), cli, old, users }
    }

    /// Ids that change shard, from the first.
    pub fn moving_ids(&self) -> impl Iterator<Item = String> + use<> {
        let topology = topology(&self.moving);
        (0..).map(|id: u32| id.to_string()).filter(move |id| topology.route(id).leaving.is_some())
    }

    pub fn moving_id(&self) -> String {
        self.moving_ids().next().unwrap()
    }

    pub fn migrate(&self, flags: &str) -> Outcome {
        self.cli.run(format!("-t moving.json migrate --yes --out final.json {flags}").trim_end())
    }

    pub fn start(&self, flags: &str) -> Child {
        self.cli.command(format!("-t moving.json migrate --yes --out final.json {flags}").trim_end()).spawn().unwrap()
    }

    /// Leaves the migration in the phase `moving` with next to nothing moved, as a killed migrator would.
    pub fn stall(&self) {
        let mut migrator = self.start("--rate 1 --json");
        let mut events = std::io::BufRead::lines(std::io::BufReader::new(migrator.stdout.take().unwrap()));
        assert!(
            events.any(|event| event.unwrap().contains(r#""phase":"moving""#)),
            "{:?}",
            migrator.wait_with_output()
        );
        migrator.kill().unwrap();
        migrator.wait().unwrap();
    }

    pub async fn assert_all_served(&self, client: &Client) {
        let values =
            client.write_batch((0..self.users).map(|id| (id.to_string(), Cmd::get(format!("k:{id}:v"))))).await;
        for (id, value) in values.into_iter().enumerate() {
            assert_eq!(value, Ok(redis::Value::BulkString(id.to_string().into_bytes())), "id {id}");
        }
    }

    /// Migrates, and checks that the final file serves every user and that no key is misplaced.
    pub async fn finish(&self, flags: &str) -> Outcome {
        let outcome = self.migrate(flags).succeeds();
        self.assert_all_served(&client(&self.cli.load("final.json"))).await;
        self.cli.run("-t final.json analyze --live").succeeds().says("Every key is where it belongs");
        outcome
    }
}

pub fn phase(server: &impl Direct) -> String {
    server.record()["migration"]["phase"].as_str().unwrap_or("none").to_owned()
}

pub fn lose_record(server: &impl Direct) {
    server.exec(&format!("DEL {RECORD_KEY}"));
}
