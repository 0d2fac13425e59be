//! `MULTI` and `WATCH`. The proxy queues a transaction itself, and sends it whole when `EXEC` comes.

use super::caller::{Access, Caller, Next, effect_of};
use super::footprint::Footprint;
use super::queued::Transaction;
use super::refusals::{self, wrong_arguments};
use crate::native::commands::{Class, Keys};
use crate::native::engine::{Call, Effect, Request, SHARED_REQUEST_BYTES, Stall, Target, View, Watch};
use crate::native::resp::write::{self, Commands};
use crate::native::{Error, Result};
use bytes::Bytes;
use std::sync::Arc;
use std::time::Instant;

impl Transaction {
    fn request(&self, caller: &Caller, started: Instant) -> Request<'_> {
        let (count, request) =
            (self.commands.count, Request::new(&self.footprint.target, caller.role(), &self.commands.bytes, started));
        Request { count, unwanted: count - 1, scripts: &self.scripts, effect: self.effect, ..request }
    }
}

impl Caller {
    pub fn begin_transaction(&mut self) -> Next {
        let mut commands = Commands::default();
        commands.add_packed(write::MULTI);
        self.transaction = Some(Box::new(Transaction {
            commands,
            footprint: self.watched.clone(),
            effect: Effect::None,
            publishes: false,
            scripts: Vec::new(),
            is_spoiled: false,
            is_closed: false,
        }));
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
            _ => {
                // A transaction waits for its shard, or fails for want of it, at its first key.
                let open = self.transaction.as_ref().expect("one is open");
                if !open.is_spoiled && (open.footprint.target == Target::Anywhere || open.commands.count == 1) {
                    self.require_shard(view, call)?;
                }
                if !call.is_described() || self.engine.fits_arity(call.command).is_none() {
                    return Ok(Next::Slow);
                }
                self.queue(view, call).map(|()| self.answer(&b"+QUEUED\r\n"[..]))?;
            }
        }
        Ok(Next::Nothing)
    }

    pub fn queue(&mut self, view: &View, call: &Call<'_>) -> Result<()> {
        let (command, name) = (call.command, call.command.word(0));
        let is_harmless = ["PING", "ECHO", "TIME", "UNWATCH"].contains(&name.as_str());
        let publishes = name == "PUBLISH" || name == "SPUBLISH";
        if self.engine.fits_arity(command) == Some(false) {
            return Err(wrong_arguments(command));
        } else if call.is_listed()
            && (call.spec.keys == Keys::None || call.spec.class == Class::Connection)
            && !is_harmless
            && !publishes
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
        let effect = if publishes { Effect::Message } else { effect_of(call) };
        let mut footprint = std::mem::take(&mut self.transaction.as_mut().expect("one is open").footprint);
        let extended = self.extend(view, &mut footprint, target, call);
        self.sample(view, call);
        let transaction = self.transaction.as_mut().expect("one is open");
        transaction.footprint = footprint;
        extended?;
        if transaction.commands.bytes.len() + command.bytes.len() > self.shared.options.max_caller_bytes {
            return Err(Error::Refused("the transaction passes the proxy's limit on memory".to_owned()));
        } else if !transaction.is_spoiled {
            transaction.commands.add_packed(command.bytes);
            transaction.scripts.extend(self.engine.note_script(command));
            transaction.effect = transaction.effect.max(effect);
            transaction.publishes |= publishes;
            self.shared.fanout().note_published(if publishes { command.bytes.len() } else { 0 });
        }
        Ok(())
    }

    fn start_commit(&mut self, view: &Arc<View>, started: Instant) -> Result<Next, Stall> {
        let mut transaction = self.transaction.take().expect("one is open");
        if !std::mem::replace(&mut transaction.is_closed, true) {
            transaction.commands.add_packed(write::EXEC);
            if transaction.footprint.target == Target::Anywhere {
                let keyless = if transaction.publishes { self.channel_target() } else { self.home.target() };
                transaction.footprint.target = keyless;
            }
        }
        let outcome = self.send_transaction(view, &transaction, started);
        self.transaction = Some(transaction).filter(|_| !matches!(outcome, Ok(Next::Nothing)));
        outcome
    }

    fn send_transaction(&mut self, view: &View, transaction: &Transaction, started: Instant) -> Result<Next, Stall> {
        if transaction.is_spoiled {
            Err(Error::coded("EXECABORT", "Transaction discarded because of previous errors.").into())
        } else if transaction.publishes && !self.has_earlier_subscriptions(view, &transaction.footprint.target)? {
            Ok(Next::Barrier)
        } else if self.watch.is_some() || transaction.commands.bytes.len() > SHARED_REQUEST_BYTES {
            Ok(Next::Slow)
        } else {
            self.session.send(view, transaction.request(self, started)).map(|_| Next::Nothing)
        }
    }

    pub async fn commit(&mut self) -> Result<Bytes> {
        let (transaction, watch) = (self.transaction.take().expect("one is open"), self.watch.take());
        self.watched = Footprint::default();
        let request = transaction.request(self, Instant::now());
        match watch {
            Some(watch) => {
                // A connection that watches is not shared by a program's threads, so it holds up nobody else.
                self.session.is_patient = true;
                Ok(watch.commit(&mut self.session, request).await?.remove(0))
            }
            None => self.run_request(request).await,
        }
    }

    pub async fn start_watch(&mut self, view: &View, call: &Call<'_>) -> Result<Bytes> {
        if call.command.len() == 1 {
            return Err(wrong_arguments(call.command));
        }
        let (target, mut watched) = (self.aim(view, call)?, self.watched.clone());
        self.extend(view, &mut watched, target.clone(), call)?;
        let request = Request::new(&target, self.role(), call.command.bytes, Instant::now());
        let reply = Watch::add(&mut self.watch, &mut self.session, request).await?;
        self.watched = watched;
        Ok(reply)
    }

    pub fn end_watch(&mut self) {
        self.watched = Footprint::default();
        self.watch.take().into_iter().for_each(|watch| watch.end());
    }
}
