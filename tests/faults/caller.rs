//! A process that sends random commands, through the Rust client or a proxy, and says what came of each.

use crate::history::{Event, Object, Op, Outcome};
use crate::process::{Process, now};
use shardwise::native::redis::aio::ConnectionLike;
use shardwise::native::redis::streams::{StreamPendingReply, StreamReadReply};
use shardwise::native::redis::{self, AsyncConnectionConfig, RedisResult, cmd, pipe};
use shardwise::native::{Client, Error};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

/// The ids that all callers race on.
pub const IDS: u32 = 12;
pub const GROUP: &str = "workers";
const LANES: usize = 2;

/// It declares one of the id's keys, and writes another.
const SWAP: &str = "return redis.call('GETSET', ARGV[1], ARGV[2])";
const NOTE: &str = "redis.call('RPUSH', KEYS[1], ARGV[1]) \
    return tonumber(string.match(redis.call('INFO', 'server'), 'tcp_port:(%d+)'))";

/// `way` is a topology file, or a proxy's URL. A line with a round's number starts the work, and the next line ends it.
pub fn start(way: &str) -> Process {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", "caller::process", "--ignored", "--nocapture"]).env("FAULT_CALLER", way);
    Process::start(command.stdin(Stdio::piped()).stdout(Stdio::piped()))
}

#[tokio::test]
#[ignore = "the other tests start this as a process of its own"]
async fn process() {
    let way = std::env::var("FAULT_CALLER").unwrap();
    let client = (!way.starts_with("redis://")).then(|| Client::from_file(&way).unwrap());
    let next_line = async || tokio::task::spawn_blocking(|| std::io::stdin().lines().next()?.ok()).await.unwrap();
    while let Some(round) = next_line().await {
        let (round, is_over) = (round.parse().unwrap(), Arc::new(AtomicBool::new(false)));
        let lane = |_| tokio::spawn(work(client.clone(), way.clone(), round, is_over.clone()));
        let (lanes, mut events) = (Vec::from_iter((0..LANES).map(lane)), Vec::new());
        println!("\n[]");
        next_line().await;
        is_over.store(true, Relaxed);
        for lane in lanes {
            events.extend(lane.await.unwrap());
        }
        println!("{}", serde_json::to_string(&events).unwrap());
    }
}

async fn work(client: Option<Client>, proxy: String, round: u32, is_over: Arc<AtomicBool>) -> Vec<Event> {
    let mut events = Vec::new();
    let patient = AsyncConnectionConfig::new().set_response_timeout(None).set_connection_timeout(None);
    let mut connection = None;
    while !is_over.load(Relaxed) {
        let mut turn = Turn { id: fastrand::u32(..IDS), round, events: &mut events };
        match (&client, &mut connection) {
            (Some(client), _) => turn.take(&mut client.write(&turn.id.to_string())).await,
            (None, Some(connection)) => turn.take(connection).await,
            (None, None) => {
                let proxy = redis::Client::open(proxy.as_str()).unwrap();
                connection = proxy.get_multiplexed_async_connection_with_config(&patient).await.ok();
                continue;
            }
        }
        // A proxy closes the connection of a command that may have run, as a Redis that crashes does.
        connection.take_if(|_| events.last().is_some_and(|event| matches!(event.outcome, Outcome::Unknown(_))));
        tokio::time::sleep(Duration::from_millis(fastrand::u64(..24))).await;
    }
    events
}

struct Turn<'a> {
    id: u32,
    round: u32,
    events: &'a mut Vec<Event>,
}

impl Turn<'_> {
    async fn take(&mut self, redis: &mut impl ConnectionLike) {
        let [value, stream, ledger] =
            [Object::Value, Object::Stream, Object::Ledger].map(|it| it.key(self.id, self.round));
        let (new, began) = (fastrand::u64(1..1 << 60), now());
        let old = |old: Option<u64>| old.unwrap_or(0);
        let (op, reply) = match fastrand::u8(..16) {
            0 => (Op::Read, cmd("GET").arg(value).query_async(redis).await.map(old)),
            1 => (Op::Swap(0), cmd("GETDEL").arg(value).query_async(redis).await.map(old)),
            2 => (Op::Swap(new), cmd("SET").arg(value).arg(new).arg("GET").query_async(redis).await.map(old)),
            3 => {
                let reply = pipe().atomic().get(&value).set(&value, new).ignore().query_async(redis).await;
                (Op::Swap(new), reply.map(|(seen,)| old(seen)))
            }
            4 => {
                let reply = cmd("EVAL").arg(SWAP).arg(1).arg(ledger).arg(value).arg(new).query_async(redis).await;
                (Op::Swap(new), reply.map(old))
            }
            5 => return self.swap_watching(redis, &value, new).await,
            6 | 7 => {
                let reply = cmd("XADD").arg(stream).arg("*").arg("n").arg(new).exec_async(redis).await;
                (Op::Add(new), reply.map(|()| 0))
            }
            8..=10 => return self.consume(redis, &stream).await,
            11 => {
                let reply = cmd("XPENDING").arg(stream).arg(GROUP).query_async(redis).await;
                (Op::CountPending, reply.map(|pending: StreamPendingReply| pending.count() as u64))
            }
            _ => (Op::Note(new), cmd("EVAL").arg(NOTE).arg(1).arg(ledger).arg(new).query_async(redis).await),
        };
        self.record(op, began, reply.map_or_else(failure, Outcome::Gave));
    }

    /// If the transaction runs, the value that was read before it must be the one that it replaced.
    async fn swap_watching(&mut self, redis: &mut impl ConnectionLike, key: &str, new: u64) {
        let began = now();
        let read = async {
            cmd("WATCH").arg(key).exec_async(redis).await?;
            cmd("GET").arg(key).query_async::<Option<u64>>(redis).await
        };
        let outcome = match read.await {
            Ok(seen) => match pipe().atomic().set(key, new).query_async::<Option<(String,)>>(redis).await {
                Ok(ran) => ran.map_or(Outcome::Aborted, |_| Outcome::Gave(seen.unwrap_or(0))),
                Err(error) => failure(error),
            },
            Err(error) => {
                _ = cmd("UNWATCH").exec_async(redis).await;
                return self.record(Op::Read, began, failure(error));
            }
        };
        self.record(Op::Swap(new), began, outcome);
    }

    async fn consume(&mut self, redis: &mut impl ConnectionLike, key: &str) {
        let (began, block) = (now(), (fastrand::u8(..16) == 0).then_some(("BLOCK", 5)));
        let mut read = cmd("XREADGROUP");
        read.arg(&["GROUP", GROUP, "worker", "COUNT", "1"]).arg(block).arg(&["STREAMS", key, ">"]);
        let reply: RedisResult<Option<StreamReadReply>> = read.query_async(redis).await;
        let entry = match reply.map(|reply| reply?.keys.pop()?.ids.pop()) {
            Ok(Some(entry)) => entry,
            other => return self.record(Op::Take, began, other.map_or_else(failure, |_| Outcome::Gave(0))),
        };
        let number = entry.get("n").unwrap();
        self.record(Op::Take, began, Outcome::Gave(number));
        let began = now();
        let reply = cmd("XACK").arg(&[key, GROUP, &entry.id]).query_async(redis).await;
        self.record(Op::Acknowledge(number), began, reply.map_or_else(failure, Outcome::Gave));
    }

    fn record(&mut self, op: Op, began: u64, outcome: Outcome) {
        self.events.push(Event { id: self.id, op, began, ended: now(), outcome });
    }
}

fn failure(error: redis::RedisError) -> Outcome {
    let text = error.to_string();
    let says = |codes: &[&str]| codes.iter().any(|code| text.to_uppercase().contains(code));
    match Error::from(error) {
        Error::Unavailable(_) => Outcome::NotRun(text),
        Error::OutcomeUnknown(_) => Outcome::Unknown(text),
        Error::Redis(_) if says(&["READONLY", "LOADING", "UNBLOCKED", "UNAVAILABLE"]) => Outcome::NotRun(text),
        Error::Redis(error) if error.is_io_error() => Outcome::Unknown(text),
        // This is all that redis-rs keeps of a proxy's error in reply to EXEC.
        Error::Redis(_) if says(&["PARSING MULTI RESPONSE"]) => Outcome::Unknown(text),
        _ => Outcome::Wrong(text),
    }
}
