//! Commands with no key to go by: those about the connection, which the proxy answers itself, and the choice for the rest.

use super::caller::{Access, Caller, Next};
use super::frames::{bulk, integer};
use super::mail::Postbox;
use super::refusals::{self, coded, unsupported, wrong_arguments};
use super::shared::is_secret;
use crate::native::commands::{Class, Keys};
use crate::native::engine::{Call, Home, Request, Role, SHARED_REQUEST_BYTES, Stall, Target, View};
use crate::native::net::Info;
use crate::native::resp::write::{self, Commands};
use crate::native::resp::{Command, Protocol};
use crate::native::{Error, Result};
use bytes::Bytes;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

const MAX_NAME_BYTES: usize = 1024;

impl Caller {
    pub fn null(&self) -> &'static [u8] {
        if self.protocol() == Protocol::Resp3 { b"_\r\n" } else { b"$-1\r\n" }
    }

    pub fn start_special(&mut self, view: &Arc<View>, call: &Call<'_>, started: Instant) -> Result<Next, Stall> {
        let (command, name) = (call.command, call.command.word(0));
        let reply = match (name.as_str(), command.len()) {
            (_, 0) => return Ok(Next::Nothing),
            // A web page can have a browser send these to a port on loopback, with commands in the body.
            ("POST" | "HOST:", _) => return Ok(Next::Close(b"")),
            _ if self.postbox.is_none()
                && matches!(call.spec.class, Class::Connection | Class::Blocking | Class::Wait)
                && !["MULTI", "EXEC"].contains(&name.as_str()) =>
            {
                return Err(Error::Refused(format!(
                    "{name} needs a connection that lasts; use the proxy's Redis port"
                ))
                .into());
            }
            ("QUIT", _) => return Ok(Next::Close(write::OK)),
            ("RESET", _) => return Ok(Next::Slow),
            ("SHARDWISE", 2) if command.has(1, "DEPLOYMENT") => {
                format!("+{}\r\n", view.deployment.deployment).into_bytes()
            }
            ("AUTH", 2 | 3) if self.transaction.is_none() => {
                return Ok(self.log_in(command.argument(command.len() - 1)).map(|()| self.ok())?);
            }
            ("HELLO", _) if self.transaction.is_none() && !self.is_only_subscriber() => return Ok(Next::Slow),
            _ if !self.is_admitted => return Err(coded("NOAUTH", "Authentication required.").into()),
            _ if self.transaction.is_some() => return self.start_in_transaction(view, &name, call, started),
            (name, _) if name.ends_with("SUBSCRIBE") && call.spec.class == Class::Connection => return Ok(Next::Slow),
            ("PING", 1 | 2) if self.is_only_subscriber() => Commands::of(&[b"pong", command.argument(1)]).bytes,
            _ if self.is_only_subscriber() => {
                let allowed =
                    "only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context";
                return Err(Error::Refused(format!("Can't execute '{}': {allowed}", name.to_lowercase())).into());
            }
            ("PING", 1) => b"+PONG\r\n".to_vec(),
            ("PING" | "ECHO", 2) => bulk(command.argument(1)),
            ("SELECT", 2) => return Ok(select(view, command).map(|()| self.ok())?),
            ("READONLY" | "READWRITE", 1) => write::OK.to_vec(),
            ("ROLE", 1) => b"*3\r\n$6\r\nmaster\r\n:0\r\n*0\r\n".to_vec(),
            ("CLIENT", 2..) => self.client(command)?,
            ("SHARDWISE", _) => return Ok(self.set_home(command).map(|()| self.ok())?),
            ("MULTI", 1) => return Ok(self.begin_transaction()),
            ("EXEC" | "DISCARD", 1) => return Err(Error::Refused(format!("{name} without MULTI")).into()),
            ("UNWATCH", 1) => {
                self.end_watch();
                write::OK.to_vec()
            }
            ("PUBLISH" | "SPUBLISH", _) if self.access == Access::Reads => return Err(refusals::read_only().into()),
            ("PUBLISH" | "SPUBLISH" | "TIME" | "COMMAND" | "PUBSUB", _)
                if command.bytes.len() <= SHARED_REQUEST_BYTES =>
            {
                let target = self.keyless_target(command);
                self.session.send(view, Request::new(&target, Role::Write, command.bytes, started))?;
                return Ok(Next::Nothing);
            }
            ("AUTH" | "PING" | "ECHO" | "SELECT" | "CLIENT" | "MULTI" | "EXEC" | "DISCARD" | "UNWATCH" | "ROLE", _) => {
                return Err(wrong_arguments(command).into());
            }
            _ => return Ok(Next::Slow),
        };
        self.answer(reply);
        Ok(Next::Nothing)
    }

    /// Every subscriber hears every shard. One channel keeps to one shard while that is up, so that its messages stay in order.
    fn keyless_target(&self, command: Command<'_>) -> Target {
        match command.has(0, "PUBLISH") || command.has(0, "SPUBLISH") {
            true if self.home == Home::Unsaid => {
                Target::Channel(crate::hash(&String::from_utf8_lossy(command.argument(1))))
            }
            true => self.home.target(),
            false => Target::Anywhere,
        }
    }

    /// Runs a slow command that is not simply for its keys, or else gives `None`.
    pub async fn run_named(&mut self, view: &Arc<View>, name: &str, call: &Call<'_>) -> Result<Option<Bytes>> {
        let command = call.command;
        Ok(Some(match name {
            "HELLO" => self.hello(command).await?.into(),
            "INFO" => self.info(command).await?.into(),
            "RESET" => self.reset(),
            "WATCH" => self.start_watch(view, call).await?,
            "EXEC" => self.commit().await?,
            "PUBLISH" | "SPUBLISH" => {
                let target = self.keyless_target(command);
                self.run_request(Request::new(&target, Role::Write, command.bytes, Instant::now())).await?.remove(0)
            }
            _ if name.ends_with("SUBSCRIBE") && call.spec.class == Class::Connection => {
                self.change_subscriptions(name, command).await?.into()
            }
            _ if crate::native::commands::Spec::of(command).keys == Keys::None => {
                self.run_on_every_shard(view, name, command).await?
            }
            _ => return Ok(None),
        }))
    }

    /// With no password set, a caller that still has the one for Redis itself gets in as it did.
    fn log_in(&mut self, given: &[u8]) -> Result<()> {
        let password = self.shared.options.password.as_ref();
        let is_right = password.is_none() || is_secret(password, given);
        self.is_admitted |= is_right;
        is_right.then_some(()).ok_or_else(|| coded("WRONGPASS", "invalid username-password pair or user is disabled."))
    }

    fn set_name(&mut self, name: &[u8]) -> Result<()> {
        if name.len() > MAX_NAME_BYTES || !name.iter().all(u8::is_ascii_graphic) {
            return Err(Error::Refused(
                "Client names cannot contain spaces, newlines or special characters.".to_owned(),
            ));
        }
        self.name = name.to_vec();
        Ok(())
    }

    fn client(&mut self, command: Command<'_>) -> Result<Vec<u8>> {
        Ok(match (command.word(1).as_str(), command.len()) {
            ("SETNAME", 3) => self.set_name(command.argument(2)).map(|()| write::OK.to_vec())?,
            ("SETINFO", 4) | ("NO-EVICT", 3) => write::OK.to_vec(),
            ("GETNAME", 2) if self.name.is_empty() => self.null().to_vec(),
            ("GETNAME", 2) => bulk(&self.name),
            ("ID", 2) => integer(self.id),
            _ => return Err(unsupported(command)),
        })
    }

    fn set_home(&mut self, command: Command<'_>) -> Result<()> {
        self.home = match command.len() {
            2 if command.has(1, "ID") => self.first_home.clone(),
            3 if command.has(1, "ID") => Home::Id(
                crate::ids::checked_hash(command.argument(2)).map_err(|error| Error::Refused(error.to_string()))?,
            ),
            _ => {
                return Err(Error::Refused(
                    "write SHARDWISE ID <id> to give this connection an id, or SHARDWISE ID to take it away".to_owned(),
                ));
            }
        };
        Ok(())
    }

    fn reset(&mut self) -> Bytes {
        self.end_watch();
        self.postbox.iter().for_each(Postbox::empty);
        (self.transaction, self.subscriptions, self.home, self.name) =
            (None, None, self.first_home.clone(), Vec::new());
        (self.session.protocol, self.is_admitted) = (Protocol::Resp2, self.shared.options.password.is_none());
        Bytes::from_static(b"+RESET\r\n")
    }

    async fn hello(&mut self, command: Command<'_>) -> Result<Vec<u8>> {
        let protocol = match command.number::<i64>(1) {
            None if command.len() == 1 => self.protocol(),
            None => return Err(Error::Refused("Protocol version is not an integer or out of range".to_owned())),
            Some(2) => Protocol::Resp2,
            Some(3) => Protocol::Resp3,
            Some(_) => return Err(coded("NOPROTO", "unsupported protocol version")),
        };
        let (mut at, mut name) = (2, None);
        while at < command.len() {
            if command.has(at, "AUTH") && at + 2 < command.len() {
                self.log_in(command.argument(at + 2))?;
                at += 3;
            } else if command.has(at, "SETNAME") && at + 1 < command.len() {
                (name, at) = (Some(command.argument(at + 1)), at + 2);
            } else {
                return Err(Error::Refused("Syntax error in HELLO option".to_owned()));
            }
        }
        if !self.is_admitted {
            return Err(coded(
                "NOAUTH",
                "HELLO must be called with the client already authenticated, otherwise the HELLO <proto> AUTH <user> <pass> option can be used",
            ));
        }
        name.map_or(Ok(()), |name| self.set_name(name))?;
        self.session.protocol = protocol;
        let (version, is_3) = (self.engine.first_view().await?.server_version(), protocol == Protocol::Resp3);
        let fields = [
            ("server", bulk(b"redis")),
            ("version", bulk(version.as_bytes())),
            ("proto", integer(2 + u8::from(is_3))),
            ("id", integer(self.id)),
            ("mode", bulk(b"standalone")),
            ("role", bulk(b"master")),
            ("modules", b"*0\r\n".to_vec()),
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

    /// The fields that client libraries look at. A shard's own figures would mislead, and `/metrics` has them all.
    async fn info(&mut self, command: Command<'_>) -> Result<Vec<u8>> {
        let frames = self.engine.run(&Target::Anywhere, Protocol::Resp2, &Commands::of(&[b"INFO"])).await;
        let shard = frames.and_then(|frames| Info::from_frame(&frames[0])).unwrap_or_default();
        let view = self.engine.first_view().await?;
        let server = format!(
            "redis_version:{}\r\nredis_mode:standalone\r\nshardwise_version:{}\r\nuptime_in_seconds:{}",
            Some(shard.text("redis_version").to_owned())
                .filter(|version| !version.is_empty())
                .unwrap_or_else(|| view.server_version()),
            env!("CARGO_PKG_VERSION"),
            self.shared.started.elapsed().as_secs()
        );
        let sections = [
            ("Server", server),
            ("Clients", format!("connected_clients:{}", self.shared.callers.load(Relaxed))),
            ("Memory", format!("maxmemory_policy:{}", shard.text("maxmemory_policy"))),
            ("Persistence", "loading:0".to_owned()),
            ("Replication", "role:master\r\nconnected_slaves:0".to_owned()),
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

/// Both numbers mean the deployment's data, since client pools switch between them.
fn select(view: &View, command: Command<'_>) -> Result<()> {
    let is_known = |database: &u32| {
        *database == 0 || (0..view.deployment.shards.len()).any(|shard| view.database(shard) == *database)
    };
    let cause =
        || format!("DB index is out of range; the proxy serves database {}, which 0 also stands for", view.database(0));
    command.number(1).filter(is_known).map(drop).ok_or_else(|| Error::Refused(cause()))
}
