//! Random restarts, restores, partitions and slips, each followed by what `doctor` advises. A proxy that is restarted and a
//! Rust client write throughout, both with the first file.
//!
//! `FAULTS` and `FAULT_SEED` are as in `storm`.

use crate::process::{now, sleep_ms};
use crate::storm::setting;
use crate::support::proxy::Proxy;
use crate::support::relay::Relay;
use crate::support::{Cli, Direct, client, eventually, name, topology};
use serde_json::{Value, json};
use shardwise::native::local::LocalServer;
use shardwise::native::redis::{self, Cmd};
use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

const IDS: u32 = 24;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Switch,
    Resize,
    PrimaryDies,
    Partition,
    PromotionByHand,
    Flush,
    RestoreFirstBackup,
    StartWithReplicaof,
    ReplicaStartsAsPrimary,
    Stray,
}

use Fault::*;
const FAULTS: [Fault; 10] = [
    Switch,
    Resize,
    PrimaryDies,
    Partition,
    PromotionByHand,
    Flush,
    RestoreFirstBackup,
    StartWithReplicaof,
    ReplicaStartsAsPrimary,
    Stray,
];

/// Everybody reaches a server through its relay, its replica too.
struct Node {
    server: LocalServer,
    relay: Relay,
    first_configuration: String,
}

impl Node {
    fn start(program: &str) -> Self {
        let server = LocalServer::start_program(program, &["save 3600 1"], &[]).unwrap();
        let first_configuration = std::fs::read_to_string(server.folder().join("redis.conf")).unwrap();
        Self { relay: Relay::to(&server), server, first_configuration }
    }

    /// What `CONFIG REWRITE` has noted is lost, as it is when the role comes from a command line or a template.
    fn restart(&mut self, line: &str) {
        self.server.kill();
        std::fs::write(self.server.folder().join("redis.conf"), format!("{}{line}\n", self.first_configuration))
            .unwrap();
        self.server.restart().unwrap();
    }

    fn as_primary(&self) -> String {
        format!("REPLICAOF {}", self.relay.address().replace(':', " "))
    }
}

/// An entry that a caller has added to an id's set, and when it was sent and acknowledged.
#[derive(Debug, Clone, Copy)]
struct Write {
    id: u32,
    entry: u64,
    began: u64,
    ended: u64,
}

#[derive(Default)]
struct Traffic {
    writes: Mutex<Vec<Write>>,
    proxy_url: Mutex<String>,
    is_over: AtomicBool,
}

impl Traffic {
    fn run(&self, mut send: impl FnMut(u32, Cmd) -> bool) {
        while !self.is_over.load(Relaxed) {
            let (id, entry, began) = (fastrand::u32(..IDS), fastrand::u64(..), now());
            if send(id, Cmd::sadd(format!("k:{id}:set"), entry)) {
                self.writes.lock().unwrap().push(Write { id, entry, began, ended: now() });
            }
            sleep_ms(8);
        }
    }
}

struct Operator {
    /// Two for each of the shards `a`, `b` and `c`.
    nodes: Vec<Node>,
    first_backups: Vec<Vec<u8>>,
    cli: Cli,
    /// Where the proxy runs, with the first file.
    host: Cli,
    proxy: Option<Proxy>,
    traffic: Arc<Traffic>,
    diary: Vec<String>,
}

impl Drop for Operator {
    fn drop(&mut self) {
        self.traffic.is_over.store(true, Relaxed);
        if std::thread::panicking() {
            eprintln!("{}", self.diary.join("\n"));
        }
    }
}

fn entry(shard: usize, primary: &Node, replica: &Node) -> Value {
    json!({ "name": name(shard), "primary": primary.relay.address(), "replicas": [replica.relay.address()] })
}

fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
}

impl Operator {
    fn start(program: &str) -> Self {
        let nodes = Vec::from_iter((0..6).map(|_| Node::start(program)));
        nodes.chunks(2).for_each(|pair| pair[1].server.exec(&pair[0].as_primary()));
        nodes.chunks(2).for_each(|pair| pair[1].server.wait_until_following(&pair[0].server));
        let shards = [0, 1].map(|shard| entry(shard, &nodes[2 * shard], &nodes[2 * shard + 1]));
        let file = json!({ "keys": ["k:<id>:*"], "shards": shards });
        let (cli, host, traffic) = (Cli::new(&file), Cli::new(&file), Arc::<Traffic>::default());
        let mut operator =
            Self { nodes, first_backups: Vec::new(), cli, host, proxy: None, traffic, diary: Vec::new() };
        operator.on_every_id::<()>(|id| Cmd::set(format!("k:{id}:deleted"), 1));
        for Node { server, .. } in operator.nodes.iter().step_by(2).take(2) {
            server.save();
            operator.first_backups.push(std::fs::read(server.folder().join("dump.rdb")).unwrap());
        }
        operator.on_every_id::<()>(|id| Cmd::del(format!("k:{id}:deleted")));
        operator.restart_proxy();
        let traffic = operator.traffic.clone();
        std::thread::spawn(move || {
            let (runtime, client) = (runtime(), client(&file));
            traffic.run(|id, command| runtime.block_on(command.exec_async(&mut client.write(&id.to_string()))).is_ok());
        });
        let (traffic, mut connection) = (operator.traffic.clone(), None);
        std::thread::spawn(move || {
            traffic.run(|_, command| {
                let url = traffic.proxy_url.lock().unwrap().clone();
                connection = connection.take().or_else(|| url.connect().ok());
                connection.take_if(|connection| command.exec(connection).is_err());
                connection.is_some()
            })
        });
        operator
    }

    fn restart_proxy(&mut self) {
        self.diary.push("the proxy restarts".to_owned());
        self.proxy = None;
        let url = self.proxy.insert(Proxy::start(&self.host, "--threads 1")).url();
        *self.traffic.proxy_url.lock().unwrap() = url;
    }

    fn on_every_id<T: redis::FromRedisValue>(&self, command: impl Fn(u32) -> Cmd) -> Vec<T> {
        let commands = (0..IDS).map(|id| (id.to_string(), command(id)));
        let replies = runtime().block_on(async { client(&self.file()).write_batch(commands).await });
        replies.into_iter().map(|reply| redis::from_redis_value(reply.unwrap()).unwrap()).collect()
    }

    fn file(&self) -> Value {
        self.cli.load("topology.json")
    }

    fn run(&mut self, command: &str) -> bool {
        let outcome = self.cli.run(command);
        self.diary.push(format!("{} $ {command}\n{}{}", now(), outcome.stderr, outcome.stdout));
        outcome.code == Some(0)
    }

    /// A shard's primary and replica in a file, as positions in `nodes`.
    fn pair(&self, file: &Value, shard: usize) -> (usize, usize) {
        let primary = self.node_at(file["shards"][shard]["primary"].as_str().unwrap());
        (primary, primary ^ 1)
    }

    fn node_at(&self, address: &str) -> usize {
        self.nodes.iter().position(|node| node.relay.address() == address).unwrap()
    }

    fn swap_in_file(&self, shard: usize) {
        let mut file = self.file();
        let (primary, replica) = self.pair(&file, shard);
        let [primary, replica] = [primary, replica].map(|node| self.nodes[node].relay.address());
        (file["shards"][shard]["primary"], file["shards"][shard]["replicas"]) = (replica.into(), json!([primary]));
        self.cli.save("topology.json", &file);
    }

    /// Gives the time in which Redis itself, or the operator's consent, may lose the shard's writes.
    fn inject(&mut self, fault: Fault, shard: usize) -> Option<(u64, u64)> {
        let ((primary, replica), began) = (self.pair(&self.file(), shard), now());
        self.nodes[replica].server.wait_until_following(&self.nodes[primary].server);
        match fault {
            Switch => self.swap_in_file(shard),
            Resize => {
                let mut file = self.file();
                let shards = file["shards"].as_array_mut().unwrap();
                let primary = if self.nodes[4].server.info("role") == "master" { 4 } else { 5 };
                if shards.drain(2..).count() == 0 {
                    shards.push(entry(2, &self.nodes[primary], &self.nodes[primary ^ 1]));
                }
                self.cli.save("topology.json", &file);
                assert!(self.run("migrate --yes"));
            }
            PrimaryDies | Partition => {
                self.nodes[primary].server.save();
                match fault {
                    Partition => self.nodes[primary].relay.partition(true),
                    _ => self.nodes[primary].server.kill(),
                }
                eventually("the replica is cut off", || {
                    self.nodes[replica].server.info("master_link_status") == "down"
                });
                self.swap_in_file(shard);
                assert!(self.run("migrate --yes"));
                let promoted = now();
                match fault {
                    Partition => self.nodes[primary].relay.partition(false),
                    _ => self.nodes[primary].restart(""),
                }
                return Some((began, promoted));
            }
            PromotionByHand => {
                self.nodes[replica].server.exec("REPLICAOF NO ONE");
                self.swap_in_file(shard);
                self.run("adopt --yes");
            }
            Flush => {
                self.nodes[primary].server.exec("FLUSHALL");
                return Some((0, now()));
            }
            RestoreFirstBackup => {
                let node = &mut self.nodes[primary];
                node.server.kill();
                std::fs::write(node.server.folder().join("dump.rdb"), &self.first_backups[shard]).unwrap();
                node.restart("");
                return Some((0, now()));
            }
            StartWithReplicaof => {
                self.nodes[primary].server.save();
                let line = self.nodes[replica].as_primary();
                self.nodes[primary].restart(&line);
                return Some((began, now()));
            }
            ReplicaStartsAsPrimary => {
                self.nodes[replica].server.save();
                self.nodes[replica].restart("");
            }
            Stray => {
                let (file, began) = (topology(&self.file()), now());
                let id = (0..IDS).find(|id| file.route(&id.to_string()).shard.name() != name(shard)).unwrap();
                self.nodes[primary].server.exec(&format!("SET k:{id}:stray{began} 1"));
            }
        }
        None
    }

    fn follow_advice(&mut self) {
        for _ in 0..60 {
            let report = self.cli.run("doctor --json").json();
            let Some(problem) = report["problems"][0].as_str() else { return };
            self.diary.push(format!("{} doctor: {problem}", now()));
            let all = report["problems"].to_string();
            let addresses = problem.split([' ', ',', ';']).filter(|word| word.starts_with("127.0.0.1:"));
            let named = Vec::from_iter(addresses.map(|address| self.node_at(address)));
            let make_replica = |node: usize| self.nodes[node].server.exec(&self.nodes[node ^ 1].as_primary());
            if all.contains("REPLICAOF NO ONE on it") {
                self.nodes[named[0]].server.exec("REPLICAOF NO ONE");
            } else if problem.contains("its replica again") || problem.contains("you must choose") {
                // No client follows a promotion by hand, so the operator keeps the recorded primary's data.
                make_replica(named[1]);
                self.nodes[named[1]].server.wait_until_following(&self.nodes[named[1] ^ 1].server);
            } else if problem.contains("run REPLICAOF on it") {
                make_replica(named[0]);
                sleep_ms(200);
            } else if problem.contains("`shardwise adopt`") {
                self.run("adopt --yes");
            } else if problem.contains("`shardwise repair`") {
                self.run("repair --yes --save removed");
            } else if problem.contains("`shardwise migrate`") {
                self.run("migrate --yes");
            } else {
                sleep_ms(200);
            }
        }
        panic!("following doctor's advice does not end");
    }

    /// Gives how many writes it has checked.
    fn check(&mut self, fault: Fault, ids: &[u32], lapse: Option<(u64, u64)>) -> usize {
        let is_excused = |write: &Write| {
            ids.contains(&write.id) && lapse.is_some_and(|(from, to)| from <= write.ended && write.began <= to)
        };
        let served_since = now();
        eventually("the shard is served", || {
            self.traffic
                .writes
                .lock()
                .unwrap()
                .iter()
                .rev()
                .take(20)
                .any(|it| it.began > served_since && (ids.is_empty() || ids.contains(&it.id)))
        });
        self.traffic.writes.lock().unwrap().retain(|write| !is_excused(write));
        let writes = self.traffic.writes.lock().unwrap().clone();
        let sets = self.on_every_id::<HashSet<u64>>(|id| Cmd::smembers(format!("k:{id}:set")));
        let lost = Vec::from_iter(writes.iter().filter(|write| !sets[write.id as usize].contains(&write.entry)));
        assert!(lost.is_empty(), "{} writes are lost, such as {:?}", lost.len(), lost[0]);
        for (id, has_returned) in (0..).zip(self.on_every_id::<bool>(|id| Cmd::del(format!("k:{id}:deleted")))) {
            assert!(
                !has_returned || fault == RestoreFirstBackup && ids.contains(&id),
                "a deleted key of {id} has returned"
            );
        }
        writes.len()
    }
}

fn operate(program: &str) {
    let (mut operator, mut rng) =
        (Operator::start(program), fastrand::Rng::with_seed(setting("FAULT_SEED").unwrap_or(1)));
    let (mut tally, mut menu, mut checks) = (BTreeMap::<Fault, usize>::new(), FAULTS, 0);
    for round in 0..setting("FAULTS").map_or(FAULTS.len(), |faults| faults as usize) {
        if round % menu.len() == 0 {
            rng.shuffle(&mut menu);
        }
        let (fault, file) = (menu[round % menu.len()], topology(&operator.file()));
        let shard = rng.usize(..if fault == RestoreFirstBackup { 2 } else { file.shards().len() });
        let ids = Vec::from_iter((0..IDS).filter(|id| file.route(&id.to_string()).shard.name() == name(shard)));
        operator.diary = vec![format!("{} fault {round}: {fault:?} on shard {}", now(), name(shard))];
        let lapse = operator.inject(fault, shard);
        if rng.bool() {
            operator.restart_proxy();
        }
        sleep_ms(rng.u64(..400));
        operator.follow_advice();

        checks += operator.check(fault, &ids, lapse);
        *tally.entry(fault).or_default() += 1;
    }
    println!("{program}: {tally:?}, with {checks} checks of acknowledged writes");
}

#[test]
fn an_operator_who_follows_doctor_loses_no_write() {
    operate("redis-server");
}

#[test]
#[ignore = "`make test-servers` installs the server"]
fn on_other_servers_redis_6() {
    operate(&std::env::var("REDIS_6_SERVER").unwrap());
}

#[test]
#[ignore = "`make test-servers` installs the server"]
fn on_other_servers_valkey() {
    operate(&std::env::var("VALKEY_SERVER").unwrap());
}
