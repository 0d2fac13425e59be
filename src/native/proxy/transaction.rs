//! `MULTI` and `WATCH`. The proxy queues a transaction itself, and sends it whole when `EXEC` comes.

use super::caller::{Access, Caller, Next};
use super::queued::Transaction;
use super::refusals::{self, coded, wrong_arguments};
use crate::native::commands::{Class, Keys};
use crate::native::engine::{Call, Request, SHARED_REQUEST_BYTES, Stall, Target, View};
use crate::native::resp::write::{self, Commands};
use crate::native::{Error, Result};
use bytes::Bytes;
use std::sync::Arc;
use std::time::Instant;

impl Transaction {
    fn request(&self, caller: &Caller, started: Instant) -> Request<'_> {
        let (count, request) =
            (self.commands.count, Request::new(&self.target, caller.role(), &self.commands.bytes, started));
        Request { count, unwanted: count - 1, scripts: &self.scripts, ..request }
    }
}

impl Caller {
    pub fn begin_transaction(&mut self) -> Next {
        let mut commands = Commands::default();
        commands.add_packed(write::MULTI);
        let target = self.watched.clone();
        self.transaction =
            Some(Box::new(Transaction { commands, target, scripts: Vec::new(), is_spoiled: false, is_closed: false }));
        self.ok()
    }

    /// After a failed command. A failed `EXEC` ends the transaction, and any other spoils it.
    pub fn abandon_transaction(&mut self) {
        if self.transaction.take_if(|transaction| transaction.is_closed).is_some() {
            self.end_watch();
        }
        self.transaction.iter_mut().for_each(|transaction| transaction.is_spoiled = true);
    }

    pub fn start_in_transaction(
        &mut self,
        view: &Arc<View>,
        name: &str,
        call: &Call<'_>,
        started: Instant,
    ) -> Result<Next, Stall> {
        match name {
            "MULTI" => self.answer(write::error("ERR MULTI calls can not be nested")),
            "WATCH" => self.answer(write::error("ERR WATCH inside MULTI is not allowed")),
            "DISCARD" => {
                self.transaction = None;
                self.end_watch();
                return Ok(self.ok());
            }
            "EXEC" => return self.start_commit(view, started),
            _ if !call.is_described() => return Ok(Next::Slow),
            _ => self.queue(view, call).map(|()| self.answer(&b"+QUEUED\r\n"[..]))?,
        }
        Ok(Next::Nothing)
    }

    pub fn queue(&mut self, view: &View, call: &Call<'_>) -> Result<()> {
        let (command, name) = (call.command, call.command.word(0));
        let is_harmless = ["PING", "ECHO", "TIME", "UNWATCH"].contains(&name.as_str());
        let is_listed = crate::native::commands::Spec::of(command).keys != Keys::Unknown;
        if is_listed
            && (call.spec.keys == Keys::None || call.spec.class == Class::Connection)
            && !is_harmless
            && !name.ends_with("PUBLISH")
        {
            return Err(Error::Refused(format!(
                "a transaction runs on one shard, so it cannot hold {name}; send that by itself"
            )));
        } else if self.access != Access::Full && !call.is_read() && !is_harmless {
            return Err(refusals::read_only());
        }
        let target = if call.key_positions().is_empty() && !matches!(call.spec.keys, Keys::Counted { .. }) {
            Target::Anywhere
        } else {
            self.aim(view, call)?
        };
        let target = self.transaction.as_ref().expect("one is open").target.clone().and(target);
        self.require_one_id(&target)?;
        self.sample(view, call);
        let transaction = self.transaction.as_mut().expect("one is open");
        if transaction.commands.bytes.len() + command.bytes.len() > self.shared.options.max_caller_bytes {
            return Err(Error::Refused("the transaction passes the proxy's limit on memory".to_owned()));
        } else if !transaction.is_spoiled {
            transaction.commands.add_packed(command.bytes);
            transaction.scripts.extend(self.engine.note_script(command));
            transaction.target = target;
        }
        Ok(())
    }

    fn start_commit(&mut self, view: &Arc<View>, started: Instant) -> Result<Next, Stall> {
        let mut transaction = self.transaction.take().expect("one is open");
        if !std::mem::replace(&mut transaction.is_closed, true) {
            transaction.commands.add_packed(write::EXEC);
            transaction.target = Some(transaction.target)
                .filter(|target| *target != Target::Anywhere)
                .unwrap_or_else(|| self.home.target());
        }
        let outcome = if transaction.is_spoiled {
            Err(coded("EXECABORT", "Transaction discarded because of previous errors.").into())
        } else if self.watch.is_some() || transaction.commands.bytes.len() > SHARED_REQUEST_BYTES {
            Ok(Next::Slow)
        } else {
            let request = transaction.request(self, started);
            self.session.send(view, request).map(|_| Next::Nothing)
        };
        self.transaction = Some(transaction).filter(|_| !matches!(outcome, Ok(Next::Nothing)));
        outcome
    }

    pub async fn commit(&mut self) -> Result<Bytes> {
        let (transaction, watch) = (self.transaction.take().expect("one is open"), self.watch.take());
        self.watched = Target::Anywhere;
        let request = transaction.request(self, Instant::now());
        let mut replies = match watch {
            Some(watch) if watch.protocol() == self.protocol() => watch.commit(request, &self.overflow).await?,
            Some(_) => vec![Bytes::from_static(write::null_array(self.protocol()))],
            None => self.run_request(request).await?,
        };
        Ok(replies.remove(0))
    }

    pub async fn start_watch(&mut self, view: &View, call: &Call<'_>) -> Result<Bytes> {
        if call.command.len() == 1 {
            return Err(wrong_arguments(call.command));
        }
        let target = self.aim(view, call)?;
        let watched = self.watched.clone().and(target.clone());
        self.require_one_id(&watched)?;
        let (request, protocol) =
            (Request::new(&target, self.role(), call.command.bytes, Instant::now()), self.protocol());
        let reply = self.engine.watch(&mut self.watch, request, protocol).await?;
        self.watched = watched;
        Ok(reply)
    }

    pub fn end_watch(&mut self) {
        self.watched = Target::Anywhere;
        self.watch.take().into_iter().for_each(|watch| watch.end());
    }
}
