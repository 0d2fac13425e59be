//! A client process that writes at random, and holds every reply against its own model of its own keys.

use crate::support::*;
use shardwise::native::redis::{self, Cmd, Pipeline, Value};
use shardwise::native::{Client, Error};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

const TASKS: u64 = 4;
const IDS_PER_TASK: usize = 40;

/// What one id's keys hold.
#[derive(Debug, Clone, Default, PartialEq)]
struct State {
    count: Option<i64>,
    list: Vec<i64>,
    expiring: Option<i64>,
}

struct User {
    id: String,
    state: State,
}

impl User {
    fn keys(&self) -> [String; 3] {
        ["count", "list", "expiring"].map(|name| format!("k:{}:{name}", self.id))
    }

    /// Adds a random command to the pipeline, applies it to the state, and gives the reply that it must get.
    fn step(&self, rng: &mut fastrand::Rng, pipeline: &mut Pipeline, state: &mut State) -> Value {
        let [count, list, expiring] = self.keys();
        let number = rng.i64(..);
        let text = |number: Option<i64>| {
            number.map_or(Value::Nil, |number| Value::BulkString(number.to_string().into_bytes()))
        };
        let (command, reply) = match rng.u32(..8) {
            0 => (Cmd::incr(count, 1), Value::Int(*state.count.insert(state.count.unwrap_or(0) + 1))),
            1 => {
                state.list.push(number);
                (Cmd::rpush(list, number), Value::Int(state.list.len() as i64))
            }
            2 => {
                state.expiring = Some(number);
                (Cmd::set_ex(expiring, number, 86_400), Value::Okay)
            }
            3 => (Cmd::del(expiring), Value::Int(state.expiring.take().is_some().into())),
            4 => {
                let existed =
                    i64::from(state.count.take().is_some()) + i64::from(!std::mem::take(&mut state.list).is_empty());
                (Cmd::del(&[count, list]), Value::Int(existed))
            }
            5 => {
                let script = "redis.call('INCR', KEYS[1]) return redis.call('LLEN', KEYS[2])";
                state.count = Some(state.count.unwrap_or(0) + 1);
                (redis::cmd("EVAL").arg(script).arg(2).arg(count).arg(list).take(), Value::Int(state.list.len() as i64))
            }
            6 => (Cmd::get(expiring), text(state.expiring)),
            _ => (Cmd::mget(&[count, expiring]), Value::Array(vec![text(state.count), text(state.expiring)])),
        };
        pipeline.add_command(command);
        reply
    }

    /// Sends one command, pipeline or transaction. Gives false if it was cut off.
    async fn act(&mut self, client: &Client, rng: &mut fastrand::Rng) -> bool {
        let (mut pipeline, mut states, mut expected) = (redis::pipe(), vec![self.state.clone()], Vec::new());
        let form = rng.u32(..6);
        for _ in 0..if form < 3 { 1 } else { 3 } {
            let mut state = states.last().unwrap().clone();
            expected.push(self.step(rng, &mut pipeline, &mut state));
            states.push(state);
        }
        let mut handle = client.write(&self.id);
        let replies: Result<Option<Vec<Value>>, Error> = async {
            if form == 5 {
                redis::cmd("WATCH").arg(&self.keys()[0]).exec_async(&mut handle).await?;
            }
            Ok(match form {
                0..3 => Some(vec![pipeline.cmd_iter().next().unwrap().query_async(&mut handle).await?]),
                3 => pipeline.query_async(&mut handle).await?,
                _ => pipeline.atomic().query_async(&mut handle).await?,
            })
        }
        .await;
        match replies {
            Ok(Some(replies)) => {
                assert_eq!(replies, expected, "MODEL BROKEN for {}: {pipeline:?} on {:?}", self.id, self.state);
                self.state = states.pop().unwrap();
            }
            Ok(None) => assert_eq!(form, 5, "only a watched transaction aborts"),
            Err(Error::Unavailable(_)) => return false,
            Err(Error::OutcomeUnknown(_)) => {
                if pipeline.is_transaction() {
                    states.drain(1..states.len() - 1);
                }
                // What the relay had already passed on must have run before the keys are read.
                tokio::time::sleep(Duration::from_millis(500)).await;
                self.reconcile(client, &states).await;
                return false;
            }
            Err(error) => panic!("unexpected for {}: {error:?}", self.id),
        }
        true
    }

    /// Reads all the keys, which must be in one of these states.
    async fn reconcile(&mut self, client: &Client, possible: &[State]) {
        let [count, list, expiring] = self.keys();
        let read = redis::pipe().get(count).lrange(list, 0, -1).get(&expiring).ttl(&expiring).clone();
        let mut found = None;
        until("the keys can be read", async || {
            found = read.query_async::<(_, _, Option<i64>, i64)>(&mut client.write(&self.id)).await.ok();
            found.is_some()
        })
        .await;
        let (count, list, expiring, ttl) = found.unwrap();
        self.state = State { count, list, expiring };
        assert!(
            possible.contains(&self.state),
            "MODEL BROKEN for {}: {:?} is none of {possible:?}",
            self.id,
            self.state
        );
        assert_eq!(expiring.is_some(), ttl > 0, "MODEL BROKEN for {}: the TTL is {ttl}", self.id);
    }
}

/// Follows the topology file until stdin closes. Prints each topology's fingerprint as it takes it up, and at the end how
/// many requests were answered and how many cut off.
pub async fn run_client(file: &Path, seed: u64) {
    let client = Client::from_file(file).unwrap();
    let mut watch = client.watch_file(file);
    println!("\nserving {}", client.topology().fingerprint());
    tokio::spawn(async move {
        loop {
            if let Ok(fingerprint) = watch.changed().await {
                println!("serving {fingerprint}");
            }
        }
    });
    let is_over = Arc::new(AtomicBool::new(false));
    let on_close = is_over.clone();
    std::thread::spawn(move || on_close.store(std::io::stdin().lines().count() == 0, Relaxed));
    let tasks = (0..TASKS).map(|task| {
        let (client, is_over) = (client.clone(), is_over.clone());
        async move {
            let mut rng = fastrand::Rng::with_seed(seed * TASKS + task);
            let mut users: Vec<_> = (0..IDS_PER_TASK)
                .map(|user| User { id: format!("用户{seed}-{task}-{user}"), state: State::default() })
                .collect();
            let mut counts = [0u64; 2];
            while !is_over.load(Relaxed) {
                let user = rng.usize(..IDS_PER_TASK);
                counts[usize::from(!users[user].act(&client, &mut rng).await)] += 1;
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            for user in &mut users {
                let expected = [user.state.clone()];
                user.reconcile(&client, &expected).await;
            }
            counts
        }
    });
    let counts = futures_util::future::join_all(tasks).await;
    println!(
        "totals {} {}",
        counts.iter().map(|counts| counts[0]).sum::<u64>(),
        counts.iter().map(|counts| counts[1]).sum::<u64>()
    );
}
