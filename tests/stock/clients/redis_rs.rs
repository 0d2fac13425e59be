//! The workload that clients.test.mjs describes, with redis-rs.

use redis::{Commands, RedisResult, Script};
use std::{env, thread, time::Duration};

fn repeat(mut step: impl FnMut() -> RedisResult<()>) -> ! {
    loop {
        if let Err(error) = step() {
            println!("error {error}");
        }
        thread::sleep(Duration::from_millis(20));
    }
}

fn report(kind: &str, counts: &[u64]) {
    println!("{kind} {}", Vec::from_iter(counts.iter().map(u64::to_string)).join(" "));
}

fn main() -> RedisResult<()> {
    let [_, port, id] = &Vec::from_iter(env::args())[..] else { panic!("give a port and an id") };
    let client = redis::Client::open(format!("redis://127.0.0.1:{port}"))?;
    let (mut main, mut popping, mut hearing) =
        (client.get_connection()?, client.get_connection()?, client.get_connection()?);
    let key = |name: &str| format!("user:{id}:{name}");
    let script = Script::new("return redis.call('INCR', KEYS[1]) -- redis-rs");

    let mut subscription = hearing.as_pubsub();
    subscription.subscribe(id)?;
    thread::scope(|scope| {
        scope.spawn(|| {
            repeat(|| {
                loop {
                    report("message", &[subscription.get_message()?.get_payload()?]);
                }
            })
        });
        scope.spawn(|| {
            repeat(|| {
                loop {
                    let (_, job): (String, u64) = popping.blpop(key("jobs"), 0.0)?;
                    report("pop", &[job]);
                }
            })
        });
        repeat(|| {
            let mut pipeline = redis::pipe();
            (0..16).for_each(|other| _ = pipeline.incr(format!("user:{id}-{other}:count"), 1));
            report("pipeline", &pipeline.query::<Vec<u64>>(&mut main)?);
            let counts: Vec<u64> = redis::transaction(&mut main, &[key("left")], |watching, queue| {
                queue.incr(key("left"), 1).incr(key("right"), 1).query(watching)
            })?;
            report("transaction", &counts);
            let count: u64 = script.key(key("script")).invoke(&mut main)?;
            report("script", &[count]);
            main.rpush::<_, _, ()>(key("jobs"), count)?;
            main.publish(id, count)
        })
    })
}
