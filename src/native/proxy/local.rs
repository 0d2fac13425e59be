//! Commands with no key to go by: those about the connection, which the proxy answers itself, and the choice for the rest.

use super::caller::{Access, Caller, Next};
use super::frames::{bulk, integer};
use super::mailbox::Mailbox;
use super::refusals::{self, invalid, unsupported, wrong_arguments};
use super::shared::is_secret;
use crate::native::commands::{Class, Keys};
use crate::native::engine::{Call, Home, Request, SHARED_REQUEST_BYTES, Stall, Target, View};
use crate::native::resp::write::{self, Commands};
use crate::native::resp::{Command, Protocol};
use crate::native::{Error, Result};
use bytes::Bytes;
use std::sync::Arc;
use std::time::Instant;

const MAX_NAME_BYTES: usize = 1024;

impl Caller {
    pub fn start_special(&mut self, view: &Arc<View>, call: &Call<'_>, started: Instant) -> Result<Next, Stall> {
        let (command, name) = (call.command, call.command.word(0));
        let is_subscription = name.ends_with("SUBSCRIBE") && call.spec.class == Class::Connection;
        let reply = match (name.as_str(), command.len()) {
            (_, 0) => return Ok(Next::Nothing),
            // A web page can have a browser send these to a port on loopback, with commands in the body.
            ("POST" | "HOST:", _) => return Ok(Next::Close(b"")),
            _ if !self.has_connection
                && matches!(call.spec.class, Class::Connection | Class::Blocking | Class::Wait)
                && !["MULTI", "EXEC"].contains(&name.as_str()) =>
            {
                return Err(refusals::needs_connection(&name).into());
            }
            _ if self.unconfirmed_subscriptions() > 0 && !is_subscription => return Ok(Next::AwaitReplies),
            ("QUIT", _) => return Ok(Next::Close(write::OK)),
            ("RESET", _) => return Ok(Next::Slow),
            ("SHARDWISE", 2) if command.has(1, "DEPLOYMENT") => {
                format!("+{}\r\n", view.deployment.deployment).into_bytes()
            }
            // With no shard left, the proxy is as a Redis that is down.
            _ if self.has_connection && view.is_all_down(self.role()) => return Ok(Next::Close(b"")),
            ("AUTH", 2 | 3) if self.transaction.is_none() => {
                return Ok(self.log_in(command.argument(command.len() - 1)).map(|()| self.ok())?);
            }
            ("HELLO", _) if self.transaction.is_none() && !self.is_only_subscriber() => return Ok(Next::Slow),
            _ if !self.is_admitted => return Err(Error::coded("NOAUTH", "Authentication required.").into()),
            _ if self.transaction.is_some() => return self.start_in_transaction(view, &name, call, started),
            _ if is_subscription => return Ok(self.change_subscriptions(&name, command)?),
            ("PING", 1 | 2) if self.is_only_subscriber() => Commands::of(&[b"pong", command.argument(1)]).bytes,
            _ if self.is_only_subscriber() => {
                let allowed =
                    "only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context";
                return Err(invalid(&format!("Can't execute '{}': {allowed}", name.to_lowercase())).into());
            }
            ("PING", 1) if self.answers_ping(view) => b"+PONG\r\n".to_vec(),
            ("PING", 2) if self.answers_ping(view) => bulk(command.argument(1)),
            ("PING", 2) if command.bytes.len() > SHARED_REQUEST_BYTES => bulk(command.argument(1)),
            ("ECHO", 2) => bulk(command.argument(1)),
            ("SELECT", 2) => return Ok(select(view, command).map(|()| self.ok())?),
            ("READONLY" | "READWRITE", 1) => write::OK.to_vec(),
            ("ROLE", 1) => return Ok(Next::Slow),
            ("CLIENT", 3) if command.has(1, "REPLY") => return Ok(self.set_reply_mode(command)?),
            ("CLIENT", 3..) if command.has(1, "TRACKING") => return Ok(Next::Slow),
            ("CLIENT", 2..) => self.client(command)?,
            ("SHARDWISE", _) => return Ok(self.set_home(command).map(|()| self.ok())?),
            ("MULTI", 1) => return Ok(self.begin_transaction()),
            ("EXEC" | "DISCARD", 1) => return Err(invalid(&format!("{name} without MULTI")).into()),
            ("UNWATCH", 1) => {
                self.end_watch();
                write::OK.to_vec()
            }
            ("PUBLISH" | "SPUBLISH", _) if self.access == Access::Reads => return Err(refusals::read_only().into()),
            ("PUBLISH" | "SPUBLISH" | "PUBSUB", _) => return self.start_on_channels(view, command, started),
            ("PING", 1 | 2) if self.access != Access::Replicas => {
                return self.session.ping(view, &self.home.target(), command.bytes).map(|()| Next::Nothing);
            }
            ("TIME" | "COMMAND", _) | ("PING", 1 | 2) if command.bytes.len() <= SHARED_REQUEST_BYTES => {
                self.session.send(view, Request::new(&self.home.target(), self.role(), command.bytes, started))?;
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

    /// A caller of one server pings that. Among several, any that is keeping up vouches for the proxy.
    fn answers_ping(&self, view: &View) -> bool {
        self.home == Home::Unsaid && view.deployment.shards.len() > 1 && view.is_responsive(&Target::Anywhere)
    }

    fn set_reply_mode(&mut self, command: Command<'_>) -> Result<Next> {
        let (next, mode) = (self.next_position(), command.word(2));
        let is_off = self.muted.back().is_some_and(|positions| positions.end == u64::MAX);
        match mode.as_str() {
            "ON" => {
                self.muted.iter_mut().for_each(|positions| positions.end = positions.end.min(next));
                return Ok(self.ok());
            }
            "OFF" | "SKIP" if is_off => {}
            "OFF" => self.muted.push_back(next..u64::MAX),
            "SKIP" => self.muted.push_back(next..next + 1),
            _ => return Err(invalid("syntax error")),
        }
        Ok(Next::Nothing)
    }

    /// Runs a slow command that is not simply for its keys, or else gives `None`.
    pub async fn run_named(&mut self, view: &Arc<View>, name: &str, call: &Call<'_>) -> Result<Option<Bytes>> {
        let command = call.command;
        Ok(Some(match name {
            "HELLO" => self.hello(command).await?.into(),
            "INFO" => self.info(command).await?.into(),
            "RESET" => self.reset(),
            "CLIENT" => self.set_tracking(command).await.map(|()| Bytes::from_static(write::OK))?,
            "WATCH" => self.start_watch(view, call).await?,
            "EXEC" => self.commit().await?,
            "ROLE" => self.replication_role().await?.into(),
            "PUBLISH" | "SPUBLISH" | "PUBSUB" => self.run_on_channels(command).await?,
            _ if call.is_listed() && call.spec.keys == Keys::None => {
                self.run_on_every_shard(view, name, command).await?
            }
            _ => return Ok(None),
        }))
    }

    /// With no password set, a caller that still has the one for Redis itself gets in as it did.
    pub fn log_in(&mut self, given: &[u8]) -> Result<()> {
        let password = self.shared.options.password.as_ref();
        let is_right = password.is_none() || is_secret(password, given);
        self.is_admitted |= is_right;
        is_right
            .then_some(())
            .ok_or_else(|| Error::coded("WRONGPASS", "invalid username-password pair or user is disabled."))
    }

    pub fn set_name(&mut self, name: &[u8]) -> Result<()> {
        if name.len() > MAX_NAME_BYTES || !name.iter().all(u8::is_ascii_graphic) {
            return Err(invalid("Client names cannot contain spaces, newlines or special characters."));
        }
        self.name = name.to_vec();
        Ok(())
    }

    fn client(&mut self, command: Command<'_>) -> Result<Vec<u8>> {
        Ok(match (command.word(1).as_str(), command.len()) {
            ("SETNAME", 3) => self.set_name(command.argument(2)).map(|()| write::OK.to_vec())?,
            ("SETINFO", 4) | ("NO-EVICT", 3) => write::OK.to_vec(),
            ("GETNAME", 2) if self.name.is_empty() => write::null(self.protocol()).to_vec(),
            ("GETNAME", 2) => bulk(&self.name),
            ("ID", 2) => {
                // Another caller may now redirect its invalidations here.
                self.mailbox();
                integer(self.id)
            }
            ("CACHING", 3) => self.set_caching(command).map(|()| write::OK.to_vec())?,
            ("GETREDIR", 2) => self.redirect(),
            ("TRACKINGINFO", 2) => self.tracking_info(),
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
        self.muted.clear();
        self.stop_tracking();
        (self.transaction, self.subscriptions, self.home, self.name) =
            (None, None, self.first_home.clone(), Vec::new());
        (self.session.protocol, self.is_admitted) = (Protocol::Resp2, self.shared.options.password.is_none());
        self.mailbox.iter().for_each(Mailbox::clear);
        Bytes::from_static(b"+RESET\r\n")
    }
}

/// Both numbers mean the deployment's data, since client pools switch between them.
fn select(view: &View, command: Command<'_>) -> Result<()> {
    let is_known = |database: &u32| {
        *database == 0 || (0..view.deployment.shards.len()).any(|shard| view.database(shard) == *database)
    };
    let cause = || format!("DB index is out of range; the proxy serves only database {}", view.database(0));
    command.number(1).filter(is_known).map(drop).ok_or_else(|| Error::Refused(cause()))
}
