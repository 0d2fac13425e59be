//! Real servers, and ways to look at them and run the binary against them.
#![allow(dead_code, reason = "each test program uses its own part")]

pub mod proxy;
pub mod relay;
pub mod tls;

use serde_json::{Value, json};
use shardwise::Topology;
use shardwise::native::local::LocalServer;
use shardwise::native::redis::{self, FromRedisValue, IntoConnectionInfo, RedisResult, ToRedisArgs};
use shardwise::native::{Client, Error, RECORD_KEY};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

pub const BINARY: &str = env!("CARGO_BIN_EXE_shardwise");

/// Long enough that a busy machine never trips it. Tests of deadlines set their own.
pub const TIMEOUT_MS: u32 = 20_000;

pub fn server() -> LocalServer {
    server_with(&[])
}

pub fn server_with(config: &[&str]) -> LocalServer {
    LocalServer::start(config).expect("redis-server is on the PATH")
}

pub fn servers<const COUNT: usize>() -> [LocalServer; COUNT] {
    std::array::from_fn(|_| server())
}

pub fn replica_of(primary: &LocalServer) -> LocalServer {
    let replica = server_with(&[&format!("replicaof 127.0.0.1 {}", primary.port())]);
    replica.wait_until_following(primary);
    replica
}

/// Commands straight to one server, each on a connection of its own so that none stays open.
pub trait Direct {
    fn url(&self) -> String;

    fn try_run<T: FromRedisValue>(&self, words: impl ToRedisArgs) -> RedisResult<T> {
        let mut connection = self.connect()?;
        // The name of the operator's tools, so that a migration that is running does not take it for a client.
        command("CLIENT SETNAME shardwise-admin").exec(&mut connection)?;
        redis::Cmd::new().arg(words).query(&mut connection)
    }

    /// It sends no `CLIENT SETINFO`, by which a migration would see a caller before the connection could give its name.
    fn connect(&self) -> RedisResult<redis::Connection> {
        let info = self.url().into_connection_info()?;
        let settings = info.redis_settings().clone().set_skip_set_lib_name();
        redis::Client::open(info.set_redis_settings(settings))?.get_connection()
    }

    /// Runs a command whose words are separated by spaces.
    #[track_caller]
    fn run<T: FromRedisValue>(&self, line: &str) -> T {
        self.try_run(line.split(' ').collect::<Vec<_>>()).unwrap()
    }

    #[track_caller]
    fn exec(&self, line: &str) {
        self.run::<redis::Value>(line);
    }

    #[track_caller]
    fn get(&self, key: &str) -> Option<String> {
        self.try_run(&["GET", key]).unwrap()
    }

    /// Its keys in order, without the placement record.
    fn keys(&self) -> Vec<String> {
        let keys = self.run::<Vec<Vec<u8>>>("KEYS *").into_iter().map(|key| String::from_utf8_lossy(&key).into_owned());
        let mut keys: Vec<_> = keys.filter(|key| key != RECORD_KEY).collect();
        keys.sort();
        keys
    }

    fn record(&self) -> Value {
        self.get(RECORD_KEY).map_or(Value::Null, |text| serde_json::from_str(&text).unwrap())
    }

    fn info(&self, field: &str) -> String {
        self.run::<redis::InfoDict>("INFO everything").get(field).unwrap_or_default()
    }

    /// How often the server has run a command.
    fn calls(&self, command: &str) -> u64 {
        let stats = self.info(&format!("cmdstat_{command}"));
        stats.split(['=', ',']).nth(1).map_or(0, |calls| calls.parse().unwrap())
    }

    /// Takes a snapshot. A server refuses to while the process that has fed a new replica is still there.
    fn save(&self) {
        eventually("it saves", || self.try_run::<()>("SAVE").is_ok());
    }

    fn wait_until_following(&self, primary: &impl Direct) {
        // A primary starts to stream writes only after the replica's first acknowledgement.
        primary.exec("PUBLISH replication probe");
        let offset: u64 = primary.info("master_repl_offset").parse().unwrap();
        eventually("the replica catches up", || {
            self.info("master_link_status") == "up"
                && self.info("master_replid") == primary.info("master_replid")
                && self.info("slave_repl_offset").parse::<u64>().unwrap() >= offset
        });
    }
}

impl Direct for LocalServer {
    fn url(&self) -> String {
        format!("redis://{}", self.address())
    }
}

impl Direct for String {
    fn url(&self) -> String {
        self.clone()
    }
}

pub fn name(index: usize) -> String {
    char::from(b'a' + index as u8).to_string()
}

/// A topology file with shards `a`, `b`, … at these addresses, and the rule `k:<id>:*`.
pub fn file_at(addresses: impl IntoIterator<Item = String>) -> Value {
    let shard = |(index, primary)| json!({ "name": name(index), "primary": primary });
    let shards: Value = addresses.into_iter().enumerate().map(shard).collect();
    json!({ "defaults": { "timeout_ms": TIMEOUT_MS }, "keys": ["k:<id>:*"], "shards": shards })
}

pub fn file_of<'a>(servers: impl IntoIterator<Item = &'a LocalServer>) -> Value {
    file_at(servers.into_iter().map(LocalServer::address))
}

#[track_caller]
pub fn topology(file: &Value) -> Topology {
    Topology::parse(&file.to_string()).unwrap()
}

#[track_caller]
pub fn client(file: &Value) -> Client {
    Client::new(topology(file)).unwrap()
}

/// The ids `0`, `1`, … that the file gives to a shard.
pub fn ids_on(file: &Value, shard: &str) -> impl Iterator<Item = String> + use<> {
    let (topology, shard) = (topology(file), shard.to_owned());
    (0..).map(|id: u64| id.to_string()).filter(move |id| topology.route(id).shard.name() == shard)
}

pub fn id_on(file: &Value, shard: &str) -> String {
    ids_on(file, shard).next().unwrap()
}

pub fn command(line: &str) -> redis::Cmd {
    redis::Cmd::new().arg(line.split(' ').collect::<Vec<_>>()).take()
}

/// Runs a command whose words are separated by spaces on a handle.
pub async fn send<T: FromRedisValue>(mut handle: shardwise::native::Handle, line: &str) -> Result<T, Error> {
    Ok(command(line).query_async(&mut handle).await?)
}

/// Asserts the kind of a failure, and some words of its message.
#[track_caller]
pub fn assert_fails<T: std::fmt::Debug>(result: Result<T, impl Into<Error>>, code: &str, words: &str) {
    let error: Error = result.map_err(Into::into).unwrap_err();
    assert!(error.code() == code && error.to_string().contains(words), "{error:?}");
}

const PATIENCE: Duration = Duration::from_secs(60);

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let started = Instant::now();
    while !holds().await {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// The binary, in a folder of its own that holds `topology.json`.
pub struct Cli {
    folder: tempfile::TempDir,
    pub env: Vec<(&'static str, String)>,
}

#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Cli {
    pub fn new(file: &Value) -> Self {
        let cli = Self { folder: tempfile::tempdir().unwrap(), env: Vec::new() };
        cli.save("topology.json", file);
        cli
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn save(&self, name: &str, file: &Value) {
        replace_file(&self.path(name), &file.to_string());
    }

    pub fn load(&self, name: &str) -> Value {
        serde_json::from_slice(&std::fs::read(self.path(name)).unwrap()).unwrap()
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(BINARY);
        command
            .args(line.split(' '))
            .current_dir(self.folder.path())
            .env("TMPDIR", self.folder.path())
            .env("XDG_STATE_HOME", self.folder.path().join("state"))
            .env_remove("SHARDWISE_TOPOLOGY")
            .env_remove("RUST_BACKTRACE")
            .envs(self.env.clone());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn run(&self, line: &str) -> Outcome {
        self.run_with_input(line, b"")
    }

    pub fn run_with_input(&self, line: &str, input: &[u8]) -> Outcome {
        let mut child = self.command(line).spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        std::thread::scope(|scope| {
            scope.spawn(move || stdin.write_all(input));
            child.wait_with_output().unwrap().into()
        })
    }
}

impl From<std::process::Output> for Outcome {
    fn from(output: std::process::Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

impl Outcome {
    #[track_caller]
    pub fn succeeds(self) -> Self {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn fails(self) -> Self {
        assert_eq!(self.code, Some(1), "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(
            self.stdout.contains(words) || self.stderr.contains(words),
            "no {words:?} in:\n{}{}",
            self.stdout,
            self.stderr
        );
        self
    }

    pub fn json_lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub fn json(&self) -> Value {
        self.json_lines().pop().unwrap()
    }
}

pub fn replace_file(path: &Path, text: &str) {
    let draft = path.with_extension("draft");
    std::fs::write(&draft, text).unwrap();
    std::fs::rename(draft, path).unwrap();
}

/// Three Sentinels that watch a primary as `main`, and know its replica and each other.
pub fn sentinels_of(primary: &LocalServer) -> [LocalServer; 3] {
    let monitor = format!("sentinel monitor main 127.0.0.1 {} 2", primary.port());
    let config = [&monitor, "sentinel down-after-milliseconds main 1000", "sentinel failover-timeout main 3000"];
    let sentinels =
        std::array::from_fn(|_| LocalServer::start_program("redis-server", &config, &["--sentinel"]).unwrap());
    let is_ready = |sentinel: &LocalServer| sentinel.info("master0").ends_with("slaves=1,sentinels=3");
    eventually("the Sentinels find each other", || sentinels.iter().all(is_ready));
    sentinels
}
