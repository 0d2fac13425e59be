//! The binary as a proxy, on loopback.

use super::{Cli, Direct, Outcome, eventually};
use serde_json::Value;
use shardwise::native::local::free_port;
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::{Child, Command};

/// Dropping it kills the process. As a [`Direct`] it is its first port.
pub struct Proxy {
    process: Child,
    log: tempfile::NamedTempFile,
    /// As `--json` prints them.
    pub ports: Vec<Value>,
}

impl Proxy {
    /// Serves the folder's `topology.json`, on a free port unless the options give `--listen`.
    #[track_caller]
    pub fn start(cli: &Cli, options: &str) -> Self {
        Self::spawn(Self::command(cli, options)).unwrap()
    }

    /// The same with `--pairs`, for so many origin shards.
    #[track_caller]
    pub fn with_pairs(cli: &Cli, pairs: u16, options: &str) -> Self {
        let is_free = |first: &u16| (*first..first + 2 * pairs).all(|it| TcpListener::bind(("127.0.0.1", it)).is_ok());
        let first = std::iter::repeat_with(|| free_port().unwrap()).find(is_free).unwrap();
        Self::start(cli, &format!("--pairs 127.0.0.1:{first} {options}"))
    }

    pub fn command(cli: &Cli, options: &str) -> Command {
        let listen = if options.contains("--listen") { "" } else { "--listen 127.0.0.1:0" };
        cli.command(
            format!("proxy --json {listen} {options}").split_whitespace().collect::<Vec<_>>().join(" ").as_str(),
        )
    }

    /// Ends when it listens, or else gives what it said before it stopped.
    pub fn spawn(mut command: Command) -> Result<Self, Outcome> {
        let log = tempfile::NamedTempFile::new().unwrap();
        let mut process = command.stderr(log.reopen().unwrap()).spawn().unwrap();
        let mut stdout = String::new();
        BufReader::new(process.stdout.as_mut().unwrap()).read_line(&mut stdout).unwrap();
        let ports = serde_json::from_str::<Value>(&stdout).ok().and_then(|line| line["ports"].as_array().cloned());
        let mut proxy = Self { process, log, ports: ports.unwrap_or_default() };
        if proxy.ports.is_empty() {
            Err(Outcome { code: proxy.wait(), stdout, stderr: proxy.log() })
        } else {
            Ok(proxy)
        }
    }

    #[track_caller]
    fn find(&self, is_wanted: impl Fn(&Value) -> bool) -> String {
        let port = self.ports.iter().find(|port| is_wanted(port)).expect("the proxy has such a port");
        port["address"].as_str().unwrap().to_owned()
    }

    /// That of `--listen`, as `127.0.0.1:PORT`.
    pub fn address(&self) -> String {
        self.find(|port| port["kind"] == "redis" && port["only_reads"] == false)
    }

    pub fn port(&self) -> u16 {
        self.address().rsplit(':').next().unwrap().parse().unwrap()
    }

    pub fn read_address(&self) -> String {
        self.find(|port| port["kind"] == "redis" && port["only_reads"] == true)
    }

    pub fn master_address(&self, pair: usize) -> String {
        self.find(|port| port["pair"] == pair && port["only_reads"] == false)
    }

    pub fn slave_address(&self, pair: usize) -> String {
        self.find(|port| port["pair"] == pair && port["only_reads"] == true)
    }

    pub fn http_address(&self) -> String {
        self.find(|port| port["kind"] == "http")
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// What it has written on stderr.
    pub fn log(&self) -> String {
        std::fs::read_to_string(self.log.path()).unwrap()
    }

    /// Sends a signal by its name, such as `TERM`.
    pub fn signal(&self, name: &str) {
        assert!(Command::new("sh").args(["-c", &format!("kill -{name} {}", self.id())]).status().unwrap().success());
    }

    pub fn is_running(&mut self) -> bool {
        self.process.try_wait().unwrap().is_none()
    }

    /// Its exit code.
    pub fn wait(&mut self) -> Option<i32> {
        eventually("the proxy ends", || !self.is_running());
        self.process.wait().unwrap().code()
    }
}

impl Direct for Proxy {
    fn url(&self) -> String {
        format!("redis://{}", self.ports[0]["address"].as_str().unwrap())
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
        if std::thread::panicking() {
            eprintln!("The proxy's log:\n{}", self.log());
        }
    }
}
