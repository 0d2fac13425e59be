//! The workload that clients.test.mjs describes, with redis-rs.

use redis::{Client, Commands, Connection, RedisResult, Script};
use std::{env, thread, time::Duration};

/// redis-rs leaves it to the program to replace a connection that has been lost.
fn repeat(client: &Client, mut step: impl FnMut(&mut Connection) -> RedisResult<()>) -> ! {
    let mut connection = client.get_connection().unwrap();
    loop {
        if let Err(error) = step(&mut connection) {
            println!("error {error}");
            connection = client.get_connection().unwrap();
        }
        thread::sleep(Duration::from_millis(20));
    }
}

fn report(kind: &str, counts: &[u64]) {
    println!("{kind} {}", Vec::from_iter(counts.iter().map(u64::to_string)).join(" "));
}

fn main() -> RedisResult<()> {
    let [_, port, id] = &Vec::from_iter(env::args())[..] else { panic!("give a port and an id") };
    let client = Client::open(format!("redis://127.0.0.1:{port}"))?;
    let key = |name: &str| format!("user:{id}:{name}");
    let script = Script::new("return redis.call('INCR', KEYS[1]) -- redis-rs");

    let (subscribed, has_subscribed) = std::sync::mpsc::channel();
    thread::scope(|scope| {
        scope.spawn(|| {
            repeat(&client, |connection| {
                let mut subscription = connection.as_pubsub();
                subscription.subscribe(id)?;
                _ = subscribed.send(());
                loop {
                    report("message", &[subscription.get_message()?.get_payload()?]);
                }
            })
        });
        scope.spawn(|| {
            repeat(&client, |connection| {
                loop {
                    let (_, job): (String, u64) = connection.blpop(key("jobs"), 0.0)?;
                    report("pop", &[job]);
                }
            })
        });
        _ = has_subscribed.recv();
        repeat(&client, |main| {
            let mut pipeline = redis::pipe();
            (0..16).for_each(|other| _ = pipeline.incr(format!("user:{id}-{other}:count"), 1));
            report("pipeline", &pipeline.query::<Vec<u64>>(main)?);
            let counts: Vec<u64> = redis::transaction(main, &[key("left")], |watching, queue| {
                queue.incr(key("left"), 1).incr(key("right"), 1).query(watching)
            })?;
            report("transaction", &counts);
            let count: u64 = script.key(key("script")).invoke(main)?;
            report("script", &[count]);
            main.rpush::<_, _, ()>(key("jobs"), count)?;
            main.publish(id, count)
        })
    })
}
