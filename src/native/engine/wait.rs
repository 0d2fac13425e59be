//! `WAIT` and `WAITAOF` for a caller whose writes went over connections that are not its own.
//!
//! Redis waits for the last write of the connection that asks. So a dedicated connection first makes a write of its own,
//! which comes after all of the caller's.

use super::dedicated::Dedicated;
use super::link::Link;
use super::writes::ShardWrites;
use super::{Engine, Request, Role, Session, Target, View};
use crate::native::commands::blocking;
use crate::native::guard::record::{RECORD_KEY, WAIT_KEY};
use crate::native::net::{Overflow, parse, try_concurrently};
use crate::native::resp::write::Commands;
use crate::native::resp::{Command, Protocol};
use crate::native::{Error, Result};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// It asks for no longer than this at a time, so that it does not hold up a change of primary.
const SLICE: Duration = Duration::from_millis(250);

/// What a `WAIT` or `WAITAOF` asks for.
pub(crate) struct Wait<'a> {
    command: Command<'a>,
    /// Which of the three counts it is about, and how much it wants of each of those.
    counts: Range<usize>,
    wanted: Vec<i64>,
    timeout: Duration,
    started: Instant,
}

impl<'a> Wait<'a> {
    /// `None` if Redis will refuse its arguments.
    pub fn parse(command: Command<'a>) -> Option<Self> {
        let counts = if command.has(0, "WAIT") { 0..1 } else { 1..3 };
        let wanted = (1..command.len() - 1).map(|at| command.number(at)).collect::<Option<Vec<_>>>()?;
        let timeout = blocking::timeout(command).filter(|_| wanted.len() == counts.len())?;
        Some(Self { command, counts, wanted, timeout, started: Instant::now() })
    }

    fn is_met_by(&self, counts: &[u64]) -> bool {
        counts.iter().zip(&self.wanted).all(|(&count, &wanted)| count as i64 >= wanted)
    }

    /// Gives the least counts among the shards that the caller has written to, or else those of its `home`.
    pub async fn run(&self, session: &mut Session, home: &Target) -> Result<Vec<u64>> {
        let engine = session.engine.clone();
        let view = engine.when_ready(self.started, |view| include_moved(session, view).map(|()| view.clone())).await?;
        let writes = &mut session.writes.by_shard;
        let answers = if writes.is_empty() {
            let up = Vec::from_iter(view.owners().into_iter().filter(|name| view.is_up(name)).map(Target::Server));
            let targets = if *home == Target::Anywhere && !up.is_empty() { up } else { vec![home.clone()] };
            try_concurrently(Vec::from_iter(targets.iter().map(|target| self.ask(&engine, target, None)))).await?
        } else {
            let confirmed =
                |writes: &ShardWrites| writes.confirmed.filter(|it| self.is_met_by(&it[self.counts.clone()]));
            let are_all_confirmed = writes.iter().all(|writes| confirmed(writes).is_some());
            let ask = async |writes: &ShardWrites| {
                let shard = writes.link.shard.name();
                match confirmed(writes) {
                    // With nothing new to wait for, the caller wants to know how things stand now.
                    Some(counts) if !are_all_confirmed || !view.is_up(shard) => Ok(Some(counts)),
                    _ if writes.may_be_lost => Ok(None),
                    _ => self.ask(&engine, &Target::Server(shard.into()), Some(&writes.link)).await,
                }
            };
            let answers = try_concurrently(Vec::from_iter(writes.iter().map(ask))).await?;
            let mut found = answers.iter();
            // One Redis would have told of lost writes once, by closing the connection. Later ones are judged by themselves.
            writes.retain_mut(|writes| {
                let Some(Some(found)) = found.next() else { return false };
                let counts = self.counts.clone();
                writes.confirmed.get_or_insert_default()[counts.clone()].copy_from_slice(&found[counts]);
                true
            });
            answers
        };
        let least = |at: usize| answers.iter().map(|counts| counts.map_or(0, |counts| counts[at])).min().unwrap_or(0);
        Ok(self.counts.clone().map(least).collect())
    }

    /// `None` if the server that `written` leads to is no longer the target's primary.
    async fn ask(&self, engine: &Arc<Engine>, target: &Target, written: Option<&Link>) -> Result<Option<[u64; 3]>> {
        let mut session = Session::new(engine.clone(), Protocol::Resp2, Overflow::Keep);
        loop {
            let dedicated = engine.reserve(target, Protocol::Resp2, Instant::now()).await?;
            if written.is_some_and(|link| !link.is_to_same_server(&dedicated.link)) {
                return Ok(None);
            }
            let counts = self.ask_on(&dedicated, &mut session, target, written.is_some()).await?;
            if counts.is_some() {
                dedicated.release();
                return Ok(counts);
            }
        }
    }

    /// `None` if the connection no longer leads to the target.
    async fn ask_on(
        &self,
        dedicated: &Dedicated,
        session: &mut Session,
        target: &Target,
        has_writes: bool,
    ) -> Result<Option<[u64; 3]>> {
        let mut run = async |commands: &Commands, blocks_for| {
            let request = Request::new(target, Role::Write, &commands.bytes, Instant::now());
            dedicated.run(session, Request { count: commands.count, ..request }, blocks_for).await
        };
        if has_writes {
            let mut write = Commands::of(&[b"SET", WAIT_KEY, b"", b"PX", b"1000"]);
            write.add(&[b"DEL", WAIT_KEY]);
            let Some(mut replies) = run(&write, Duration::ZERO).await? else { return Ok(None) };
            // A full server still takes a message, and that reaches the replicas, though no disk.
            if replies[0][0] == b'-' && self.command.has(0, "WAIT") {
                let message = Commands::of(&[b"PUBLISH", RECORD_KEY.as_bytes(), b""]);
                let Some(published) = run(&message, Duration::ZERO).await? else { return Ok(None) };
                replies = if published[0][0] == b'-' { replies } else { published };
            }
            parse::<()>(&replies[0]).map_err(|error| {
                Error::Refused(format!("the proxy must write {} in order to wait: {error}", WAIT_KEY.escape_ascii()))
            })?;
        }
        loop {
            let slice = self.timeout.saturating_sub(self.started.elapsed()).min(SLICE);
            let mut wait = Commands::default();
            wait.add_packed(blocking::with_timeout(self.command, slice).borrow().bytes);
            let Some(replies) = run(&wait, SLICE).await? else { return Ok(None) };
            let found: Vec<u64> = if self.counts.len() == 1 { vec![parse(&replies[0])?] } else { parse(&replies[0])? };
            if self.is_met_by(&found) || self.started.elapsed() >= self.timeout {
                let mut counts = [0; 3];
                counts[self.counts.clone()].iter_mut().zip(found).for_each(|(count, found)| *count = found);
                return Ok(Some(counts));
            }
        }
    }
}

/// After a cut-over, what the caller wrote may be on any shard.
fn include_moved(session: &mut Session, view: &Arc<View>) -> Result<(), super::Stall> {
    session.note_writes_anew();
    let (writes, now) = (&mut session.writes, view.cut_overs());
    if writes.by_shard.iter().any(|writes| writes.cut_overs != now) {
        for name in view.owners() {
            writes.on(view, &view.route(&Target::Server(name), Protocol::Resp2)?.0).confirmed = None;
        }
        writes.by_shard.iter_mut().for_each(|writes| writes.cut_overs = now);
    }
    writes.by_shard.retain(|writes| view.deployment.position(writes.link.shard.name()).is_some());
    Ok(())
}
