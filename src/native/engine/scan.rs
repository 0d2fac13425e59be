//! Scans whose cursors stay safe when keys change their server, and that any engine can go on from.

use super::{Engine, Request, Session, Stall, Target, View};
use crate::keys::KeyOwner;
use crate::native::net::parse;
use crate::native::resp::write::{self, Commands};
use crate::native::resp::{Command, Protocol, Reader};
use crate::native::{Error, Result};
use bytes::Bytes;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Instant;

/// A cursor fits in 53 bits, since some clients keep it in a JavaScript number. Its parts are, from the top: a check
/// that no key has changed its place, the shard, and that server's own cursor.
const SERVER_BITS: u32 = 32;
const SHARD_BITS: u32 = 11;
const CHECKS: u64 = 1023;

pub(crate) struct Page {
    pub shard: Arc<str>,
    pub keys: Vec<Vec<u8>>,
    /// 0 at the end.
    pub cursor: u64,
}

impl View {
    /// Changes with every cut-over, with the order of the shards so far, and with the server of a scan in progress.
    fn check_for(&self, shard: usize, run: &str) -> u64 {
        let mut hasher = fnv::FnvHasher::default();
        self.deployment.shards.iter().take(shard + 1).for_each(|member| member.name.hash(&mut hasher));
        run.hash(&mut hasher);
        1 + (hasher.finish() % CHECKS + self.cut_overs()) % CHECKS
    }

    /// Whether a key that lies on this shard is one that the Java router would have put on this pair.
    pub fn is_of_pair(&self, shard: usize, key: &[u8], pair: usize) -> bool {
        let deployment = &self.deployment;
        match deployment.key_rules().owner(key) {
            KeyOwner::Id { id, .. }
                if self.holder(crate::native::guard::deployment::Unit::Id(crate::hash(&id))) == shard =>
            {
                deployment.origin.index(crate::hash(&id)) == pair
            }
            _ => deployment.pinned_of_pair(pair).is_some_and(|unit| self.holder(unit) == shard),
        }
    }
}

impl Engine {
    /// The page of `SCAN` at a cursor, with the keys of one origin shard if `pair` names it.
    pub async fn scan(self: &Arc<Self>, cursor: u64, options: &[&[u8]], pair: Option<usize>) -> Result<Page> {
        loop {
            match self.try_scan(cursor, options, pair).await? {
                Some(page) => return Ok(page),
                None if cursor == 0 => {}
                None => {
                    let cause = "keys have changed their place since the scan began; start it again from cursor 0";
                    return Err(Error::Refused(cause.to_owned()));
                }
            }
        }
    }

    /// `None` if keys have changed their place since the scan began.
    async fn try_scan(self: &Arc<Self>, cursor: u64, options: &[&[u8]], pair: Option<usize>) -> Result<Option<Page>> {
        let (check, inner) = (cursor >> (SERVER_BITS + SHARD_BITS), cursor & ((1 << SERVER_BITS) - 1));
        let shard = (cursor >> SERVER_BITS) as usize & ((1 << SHARD_BITS) - 1);
        let settled = |view: &Arc<View>| -> Result<_, Stall> {
            let Some(nodes) = view.shards.get(shard) else { return Ok(None) };
            let link = nodes.primary(Protocol::Resp2)?;
            view.require_no_hold(shard).map(|()| Some((view.clone(), link.run.clone())))
        };
        let Some((before, run)) = self.when_ready(Instant::now(), settled).await? else { return Ok(None) };
        if cursor != 0 && check != before.check_for(shard, if inner == 0 { "" } else { &run }) {
            return Ok(None);
        }
        let (name, mut command) = (before.shards[shard].name.clone(), Commands::default());
        command.add_with(&[b"SCAN", inner.to_string().as_bytes()], options.iter().copied());
        let frames = self.run(&Target::Server(name.clone()), Protocol::Resp2, &command).await;
        let (inner, mut keys): (u64, Vec<Vec<u8>>) = parse(&frames.map_err(Error::before_sending)?[0])?;
        let Some((view, run_after)) = self.when_ready(Instant::now(), settled).await? else { return Ok(None) };
        if view.check_for(shard, &run_after) != before.check_for(shard, &run) {
            return Ok(None);
        } else if inner >> SERVER_BITS != 0 {
            return Err(Error::Refused(format!(
                "the cursors of shard {name} are too long to pass on; scan its server directly"
            )));
        }
        keys.retain(|key| view.shows(shard, key) && pair.is_none_or(|pair| view.is_of_pair(shard, key, pair)));
        let owners = view.owners();
        let next =
            (shard + usize::from(inner == 0)..view.shards.len()).find(|&next| owners.contains(&view.shards[next].name));
        let cursor = next.map_or(0, |next| {
            let inner = if next == shard { inner } else { 0 };
            (view.check_for(next, if inner == 0 { "" } else { &run }) << SHARD_BITS | next as u64) << SERVER_BITS
                | inner
        });
        Ok(Some(Page { shard: name, keys, cursor }))
    }

    /// A page of `HSCAN`, `SSCAN` or `ZSCAN`. Its cursor names the server that gave it. On any other the scan starts
    /// again, so that elements may come twice, as they always may, and none is missed.
    pub async fn scan_key(
        self: &Arc<Self>,
        request: Request<'_>,
        command: Command<'_>,
        session: &mut Session,
    ) -> Result<Bytes> {
        const TAGS: u64 = (1 << 20) - 1;
        let send = |view: &Arc<View>| {
            let mut hasher = fnv::FnvHasher::default();
            let (link, _) = view.route(request.target, session.protocol)?;
            (&link.run, link.shard.name()).hash(&mut hasher);
            let tag = 1 + hasher.finish() % TAGS;
            let own = |cursor: u64| {
                if [0, tag].contains(&(cursor >> SERVER_BITS)) { cursor & ((1 << SERVER_BITS) - 1) } else { 0 }
            };
            let cursor = command.number(2).map(|cursor| (2, own(cursor).to_string().into_bytes()));
            let command = command.replacing(cursor.as_slice());
            session.send(view, Request { bytes: command.borrow().bytes, ..request }.on_primary(true)).map(|_| tag)
        };
        let tag = self.when_ready(request.started, send).await?;
        let frame = session.next().await?;
        let mut reader = Reader(&frame);
        let cursor = (reader.count() == 2).then(|| str::from_utf8(reader.text()).ok()?.parse::<u64>().ok()).flatten();
        let Some(cursor @ 1..) = cursor.filter(|cursor| cursor >> SERVER_BITS == 0) else { return Ok(frame) };
        let mut page = b"*2\r\n".to_vec();
        write::bulk(&mut page, (tag << SERVER_BITS | cursor).to_string().as_bytes());
        page.extend_from_slice(reader.0);
        Ok(page.into())
    }
}
