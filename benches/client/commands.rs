//! GETs through the client, and on bare redis-rs connections with the same settings.

use crate::compare::Row;
use crate::support::{client, file_of, servers};
use shardwise::native::Client;
use shardwise::native::redis::aio::MultiplexedConnection;
use shardwise::native::redis::io::tcp::TcpSettings;
use shardwise::native::redis::{self, AsyncCommands, Cmd, IntoConnectionInfo, Value};
use std::time::{Duration, Instant};

const USERS: usize = 2000;
const ROUND: Duration = Duration::from_millis(300);

/// A way to reach the data. `Direct` holds one connection to each shard.
#[derive(Clone)]
enum Path {
    Shardwise(Client),
    Direct(Vec<MultiplexedConnection>),
}

/// An id and its key.
type User = (String, String);

impl Path {
    async fn direct(ports: &[u16]) -> Self {
        let mut connections = Vec::new();
        for &port in ports {
            let info = ("127.0.0.1", port)
                .into_connection_info()
                .unwrap()
                .set_tcp_settings(TcpSettings::default().set_nodelay(true));
            let config = redis::AsyncConnectionConfig::new()
                .set_response_timeout(Some(Duration::from_secs(20)))
                .set_pipeline_buffer_size(1024)
                .set_write_backpressure_boundary(128 * 1024);
            let client = redis::Client::open(
                info.set_redis_settings(redis::RedisConnectionInfo::default().set_skip_set_lib_name()),
            );
            connections.push(client.unwrap().get_multiplexed_async_connection_with_config(&config).await.unwrap());
        }
        Self::Direct(connections)
    }

    async fn get(&mut self, (id, key): &User) -> Value {
        match self {
            Self::Shardwise(client) => client.write(id).get(key).await.unwrap(),
            Self::Direct(connections) => {
                let shard = shardwise::hash(id) as usize % connections.len();
                connections[shard].get(key).await.unwrap()
            }
        }
    }

    /// Replies come back in the users' order on every path.
    async fn batch(&mut self, users: &[User], command: impl Fn(&str) -> Cmd) -> Vec<Value> {
        match self {
            Self::Shardwise(client) => {
                let results = client.write_batch(users.iter().map(|(id, key)| (id, command(key)))).await;
                results.into_iter().map(Result::unwrap).collect()
            }
            Self::Direct(connections) => {
                let shards: Vec<_> =
                    users.iter().map(|(id, _)| shardwise::hash(id) as usize % connections.len()).collect();
                let mut pipelines = vec![redis::Pipeline::new(); connections.len()];
                users.iter().zip(&shards).for_each(|((_, key), &shard)| _ = pipelines[shard].add_command(command(key)));
                let sends = pipelines
                    .iter()
                    .zip(connections)
                    .map(|(pipeline, connection)| pipeline.query_async::<Vec<Value>>(connection));
                let mut replies: Vec<_> =
                    futures_util::future::try_join_all(sends).await.unwrap().into_iter().map(Vec::into_iter).collect();
                shards.into_iter().filter_map(|shard| replies[shard].next()).collect()
            }
        }
    }

    async fn rate(&self, users: &'static [User], callers: usize, depth: usize) -> f64 {
        let started = Instant::now();
        let tasks = (0..callers).map(|caller| {
            let mut path = self.clone();
            tokio::spawn(async move {
                let mut done = 0;
                for users in users.chunks(depth).cycle().skip(caller * 37).take_while(|_| started.elapsed() < ROUND) {
                    let last = match users {
                        [user] => Some(path.get(user).await),
                        users => path.batch(users, |key| Cmd::get(key)).await.pop(),
                    };
                    assert!(matches!(last, Some(Value::BulkString(_))));
                    done += users.len();
                }
                done
            })
        });
        let done: usize = futures_util::future::try_join_all(tasks).await.unwrap().into_iter().sum();
        done as f64 / started.elapsed().as_secs_f64()
    }
}

pub fn run() {
    let (runtime, shards) = (crate::runtime(), servers::<2>());
    let users: &[User] =
        (0..USERS).map(|user| (format!("user{user}"), format!("k:user{user}:cart"))).collect::<Vec<_>>().leak();
    let mut ours = Path::Shardwise(client(&file_of(&shards)));
    let bare = runtime.block_on(Path::direct(&shards.each_ref().map(|shard| shard.port())));
    for (size, size_name) in [(64, "64 B"), (16 * 1024, "16 KiB")] {
        let value = vec![b'v'; size];
        runtime.block_on(ours.batch(users, |key| Cmd::set(key, &value[..])));
        for (callers, depth, load) in [(1, 1, "1 caller"), (50, 1, "50 callers"), (8, 100, "8 callers, batches of 100")]
        {
            let row =
                Row { feature: "GET", interface: "Rust", input: &format!("{size_name}, {load}"), unit: "commands/s" };
            let rate = |path: &Path| runtime.block_on(path.rate(users, callers, depth));
            row.against("bare redis-rs", if callers == 50 { 1.5 } else { 1.0 }, || rate(&ours), || rate(&bare));
        }
    }
}
