//! A minute of load while a replica is killed, a primary restarts, and Sentinels fail a primary over.

use crate::support::{client, id_on, replica_of, sentinels_of, server, server_with};
use crate::{megabytes, runtime};
use serde_json::json;
use shardwise::native::redis::AsyncCommands;
use shardwise::native::{Client, Error};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

const STAGE: Duration = Duration::from_secs(12);
const CALLERS: usize = 16;

#[derive(Default)]
struct Tally {
    answered: u64,
    errors: BTreeMap<(String, &'static str), u64>,
    last_error: Option<Duration>,
}

pub fn run() {
    let (mut a, mut b) = (server_with(&["appendonly yes", "appendfsync always"]), server());
    let (mut replica, _promoted) = (replica_of(&a), replica_of(&b));
    let sentinels = sentinels_of(&b);
    let file = json!({ "shards": [
        { "name": "a", "primary": a.address(), "replicas": [replica.address()] },
        { "name": "b", "sentinels": sentinels.each_ref().map(|sentinel| sentinel.address()), "master_name": "main" },
    ] });
    let (runtime, client, ids) = (runtime(), client(&file), [id_on(&file, "a"), id_on(&file, "b")]);
    let stage = |name: &str, fault: &mut (dyn FnMut() + Send)| {
        let tally = std::thread::scope(|scope| {
            scope.spawn(fault);
            runtime.block_on(load(&client, &ids))
        });
        let (Tally { answered, errors, last_error }, memory) = (tally, megabytes(std::process::id(), "VmRSS").unwrap());
        eprintln!("{name}: {answered} answered; errors {errors:?}; last error after {last_error:?}; {memory:.1} MB");
    };
    stage("calm", &mut || ());
    stage("replica of a killed", &mut || replica.kill());
    stage("primary of a restarted", &mut || a.restart().unwrap());
    stage("primary of b killed", &mut || b.kill());
    stage("calm", &mut || ());
}

async fn load(client: &Client, ids: &[String; 2]) -> Tally {
    let (started, tally) = (Instant::now(), std::cell::RefCell::new(Tally::default()));
    let caller = async |number: usize| {
        let (id, key) = (&ids[number % 2], format!("count{number}"));
        for turn in (0u64..).take_while(|_| started.elapsed() < STAGE) {
            let result: Result<Option<u64>, _> =
                if turn % 4 == 0 { client.write(id).incr(&key, 1).await } else { client.read(id).get(&key).await };
            let Err(error) = result else {
                tally.borrow_mut().answered += 1;
                continue;
            };
            *tally
                .borrow_mut()
                .errors
                .entry((crate::support::name(number % 2), Error::from(error).code()))
                .or_default() += 1;
            tally.borrow_mut().last_error = Some(started.elapsed());
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    futures_util::future::join_all((0..CALLERS).map(caller)).await;
    tally.into_inner()
}
