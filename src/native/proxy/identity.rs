//! `HELLO`, `INFO` and `ROLE`: what the proxy says of itself. Each port answers as the server that it stands in for.

use super::caller::{Access, Caller};
use super::frames::{bulk, integer};
use super::refusals::invalid;
use crate::native::engine::{Request, Session};
use crate::native::net::{Info, Overflow, parse};
use crate::native::resp::write::{self, Commands};
use crate::native::resp::{Command, Protocol, Reader};
use crate::native::{Error, Result};
use bytes::Bytes;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

const QUICK_ANSWER: Duration = Duration::from_millis(500);
const QUICK_TRIES: usize = 2;

impl Caller {
    /// Sends a question to a server that this caller's commands could go to, so that it fails when they would.
    async fn ask_a_server(&self, question: &[u8]) -> Result<Bytes> {
        let (target, question) = (self.home.target(), Commands::of(&[question]));
        let ask = async || {
            let mut session = Session::new(self.engine.clone(), self.protocol(), Overflow::Keep);
            Ok(session.run(Request::new(&target, self.role(), &question.bytes, Instant::now())).await?.remove(0))
        };
        // The shard that is chosen may have only just stopped answering, which is known within a second.
        for _ in 0..QUICK_TRIES {
            if let Ok(answer) = tokio::time::timeout(QUICK_ANSWER, ask()).await {
                return answer;
            }
        }
        ask().await
    }

    pub async fn hello(&mut self, command: Command<'_>) -> Result<Vec<u8>> {
        let protocol = match command.number::<i64>(1) {
            None if command.len() == 1 => self.protocol(),
            None => return Err(invalid("Protocol version is not an integer or out of range")),
            Some(2) => Protocol::Resp2,
            Some(3) => Protocol::Resp3,
            Some(_) => return Err(Error::coded("NOPROTO", "unsupported protocol version")),
        };
        let (mut at, mut name) = (2, None);
        while at < command.len() {
            if command.has(at, "AUTH") && at + 2 < command.len() {
                self.log_in(command.argument(at + 2))?;
                at += 3;
            } else if command.has(at, "SETNAME") && at + 1 < command.len() {
                (name, at) = (Some(command.argument(at + 1)), at + 2);
            } else {
                return Err(invalid("Syntax error in HELLO option"));
            }
        }
        if !self.is_admitted {
            return Err(Error::coded(
                "NOAUTH",
                "HELLO must be called with the client already authenticated, otherwise the HELLO <proto> AUTH <user> <pass> option can be used",
            ));
        }
        name.map_or(Ok(()), |name| self.set_name(name))?;
        self.session.protocol = protocol;
        let view = self.engine.first_view().await?;
        // A caller must be able to connect while its shard is away, since it may need only the others.
        let server = match view.is_responsive(&self.home.target()) {
            true => self.ask_a_server(b"HELLO").await.unwrap_or_default(),
            false => Bytes::new(),
        };
        let is_3 = protocol == Protocol::Resp3;
        let fields = [
            ("server", bulk(b"redis")),
            ("version", bulk(view.server_version().as_bytes())),
            ("proto", integer(2 + u8::from(is_3))),
            ("id", integer(self.id)),
            ("mode", bulk(b"standalone")),
            ("role", bulk(if self.access == Access::Replicas { b"replica" } else { b"master" })),
            ("modules", Reader(&server).field(b"modules").unwrap_or(b"*0\r\n").to_vec()),
        ];
        let mut reply = Vec::new();
        if is_3 {
            write::header(&mut reply, b'%', fields.len())
        } else {
            write::array(&mut reply, 2 * fields.len())
        }
        fields.iter().for_each(|(name, value)| reply.extend([&bulk(name.as_bytes())[..], value].concat()));
        Ok(reply)
    }

    /// A read port is a replica of the proxy's port for writes.
    fn primary_host_and_port(&self) -> (String, u16) {
        self.write_port.map_or(("?".to_owned(), 0), |address| (address.ip().to_string(), address.port()))
    }

    pub async fn replication_role(&mut self) -> Result<Vec<u8>> {
        self.ask_a_server(b"PING").await?;
        let (host, port) = self.primary_host_and_port();
        Ok(match self.access {
            Access::Replicas => [
                b"*5\r\n".to_vec(),
                bulk(b"slave"),
                bulk(host.as_bytes()),
                integer(port),
                bulk(b"connected"),
                integer(0),
            ]
            .concat(),
            _ => [b"*3\r\n".to_vec(), bulk(b"master"), integer(0), b"*0\r\n".to_vec()].concat(),
        })
    }

    /// The fields that client libraries look at. A shard's own figures would mislead, and `/metrics` has them all.
    pub async fn info(&mut self, command: Command<'_>) -> Result<Vec<u8>> {
        let frame = self.ask_a_server(b"INFO").await?;
        if parse::<()>(&frame).is_err_and(|error| error.is_reply("BUSY")) {
            return Ok(frame.into());
        }
        let (shard, view) = (Info::from_frame(&frame).unwrap_or_default(), self.engine.first_view().await?);
        let server = format!(
            "redis_version:{}\r\nredis_mode:standalone\r\nshardwise_version:{}\r\nuptime_in_seconds:{}",
            view.server_version(),
            env!("CARGO_PKG_VERSION"),
            self.shared.started.elapsed().as_secs()
        );
        let (host, port) = self.primary_host_and_port();
        let replication = match self.access {
            Access::Replicas => format!(
                "role:slave\r\nmaster_host:{host}\r\nmaster_port:{port}\r\nmaster_link_status:up\r\nconnected_slaves:0"
            ),
            _ => format!("role:master\r\nconnected_slaves:{}", view.least_replicas(&self.home.target())),
        };
        let sections = [
            ("Server", server),
            ("Clients", format!("connected_clients:{}", self.shared.callers.load(Relaxed))),
            ("Memory", format!("maxmemory_policy:{}", shard.text("maxmemory_policy"))),
            ("Persistence", "loading:0".to_owned()),
            ("Replication", replication),
            ("Cluster", "cluster_enabled:0".to_owned()),
            ("Shardwise", format!("epoch:{}\r\nshards:{}", view.deployment.epoch, view.owners().len())),
        ];
        let is_wanted = |name: &str| {
            command.len() == 1
                || (1..command.len())
                    .any(|at| [name, "all", "default", "everything"].iter().any(|word| command.has(at, word)))
        };
        let wanted = sections
            .iter()
            .filter(|(name, _)| is_wanted(name))
            .map(|(name, fields)| format!("# {name}\r\n{fields}\r\n"));
        let text = Vec::from_iter(wanted).join("\r\n");
        Ok(match self.protocol() {
            Protocol::Resp2 => bulk(text.as_bytes()),
            Protocol::Resp3 => format!("={}\r\ntxt:{text}\r\n", text.len() + 4).into_bytes(),
        })
    }
}
