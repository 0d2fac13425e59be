//! Commands that are about the whole deployment.

use super::caller::{Access, Caller};
use super::frames::{bulk, integer};
use super::refusals::{self, DIRECTLY, invalid, unsupported, wrong_arguments};
use crate::native::engine::{Home, Request, Role, Session, Target, View, Wait};
use crate::native::guard::record::{FENCE_KEY, RECORD_KEY};
use crate::native::net::{Overflow, concurrently, parse};
use crate::native::resp::write::{self, Commands};
use crate::native::resp::{Command, Protocol};
use crate::native::{Error, Result};
use bytes::Bytes;
use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

/// The settings that libraries ask for at start-up. Others may hold a password, or differ from shard to shard.
const SHOWN_SETTINGS: [&str; 6] =
    ["notify-keyspace-events", "maxmemory-policy", "databases", "save", "appendonly", "timeout"];
const PAGE: [&[u8]; 2] = [b"COUNT", b"2000"];

impl Caller {
    pub async fn run_on_every_shard(&mut self, view: &Arc<View>, name: &str, command: Command<'_>) -> Result<Bytes> {
        let is_shown = |at: usize| SHOWN_SETTINGS.iter().any(|setting| command.has(at, setting));
        Ok(match (name, command.word(1).as_str(), command.len()) {
            ("SCAN", _, 2..) => self.scan(command).await?.into(),
            ("KEYS", _, 2) => self.keys(command.argument(1)).await?.into(),
            ("DBSIZE", _, 1) => integer(self.count_keys(view).await?).into(),
            ("RANDOMKEY", _, 1) => self.random_key(view).await?,
            ("WAIT", _, 3) | ("WAITAOF", _, 4) => self.wait(command).await?,
            ("SCAN" | "KEYS" | "DBSIZE" | "RANDOMKEY" | "WAIT" | "WAITAOF", ..) => {
                return Err(wrong_arguments(command));
            }
            ("SCRIPT", "EXISTS", 3..) => self.scripts_exist(view, command).await?.into(),
            ("SCRIPT", "LOAD", _) if self.access == Access::Reads => return Err(refusals::read_only()),
            ("SCRIPT" | "FUNCTION", "FLUSH" | "KILL", _) if self.access != Access::Full => {
                return Err(refusals::read_only());
            }
            ("SCRIPT" | "FUNCTION", "KILL", _) | ("FUNCTION", "STATS", _) => {
                self.engine.ask_about_script(view, command, self.protocol()).await?
            }
            // Each other server gets the script just before it first needs it.
            ("SCRIPT", "LOAD", 3) => {
                let reply = self.anywhere(command).await?;
                if reply[0] != b'-' {
                    self.engine.note_script(command);
                }
                reply
            }
            ("FUNCTION", "LIST" | "DUMP" | "HELP", _) | ("SCRIPT", "HELP", _) => self.anywhere(command).await?,
            ("CONFIG", "GET", 3..) if (2..command.len()).all(is_shown) => self.anywhere(command).await?,
            ("SCRIPT", "FLUSH", _) | ("FUNCTION", "LOAD" | "DELETE" | "RESTORE" | "FLUSH", _) => {
                let reply = self.everywhere(view, command).await?;
                if reply[0] != b'-' {
                    self.engine.note_script(command);
                }
                reply
            }
            // Spring Session sets this when it starts.
            ("CONFIG", "SET", 4) if command.has(2, SHOWN_SETTINGS[0]) => self.everywhere(view, command).await?,
            ("SCRIPT" | "FUNCTION", subcommand, 2..) if !["DEBUG", "LOAD", "EXISTS", "SHOW"].contains(&subcommand) => {
                return Err(invalid(&format!(
                    "unknown subcommand '{:.128}'. Try {name} HELP.",
                    command.argument(1).escape_ascii().to_string()
                )));
            }
            ("CONFIG", "GET", 3..) => {
                let shown = SHOWN_SETTINGS.join(", ");
                return Err(invalid(&format!(
                    "the shardwise proxy does not run CONFIG GET for a pattern or any setting but {shown}; {DIRECTLY}"
                )));
            }
            _ => return Err(unsupported(command)),
        })
    }

    async fn anywhere(&mut self, command: Command<'_>) -> Result<Bytes> {
        self.run_request(Request::new(&Target::Anywhere, Role::Write, command.bytes, Instant::now())).await
    }

    /// Gives the first error, or else the first reply. A shard that is about to join is included.
    async fn everywhere(&self, view: &View, command: Command<'_>) -> Result<Bytes> {
        if self.access != Access::Full {
            return Err(refusals::read_only());
        }
        let names = view.deployment.shards.iter().map(|member| member.name.as_str().into()).collect();
        let replies = self.on_each(names, command.bytes, 1, self.protocol()).await?;
        Ok(replies.iter().find(|reply| reply[0] == b'-').unwrap_or(&replies[0]).clone())
    }

    /// The last reply of each of these shards to the same commands.
    async fn on_each(
        &self,
        shards: Vec<Arc<str>>,
        bytes: &[u8],
        count: usize,
        protocol: Protocol,
    ) -> Result<Vec<Bytes>> {
        let (engine, mut runs) = (&self.engine, Vec::new());
        for shard in shards {
            runs.push(async move {
                let target = Target::Server(shard);
                let request =
                    Request { count, unwanted: count - 1, ..Request::new(&target, Role::Write, bytes, Instant::now()) };
                Session::new(engine.clone(), protocol, Overflow::Keep).run(request).await
            });
        }
        concurrently(runs).await.into_iter().map(|replies| Ok(replies?.remove(0))).collect()
    }

    fn pair(&self) -> Option<usize> {
        if let Home::Pair(pair) = self.first_home { Some(pair) } else { None }
    }

    async fn scan(&self, command: Command<'_>) -> Result<Vec<u8>> {
        const MOST_AT_ONCE: &[u8] = b"100000";
        let cursor = command.number(1).ok_or_else(|| invalid("invalid cursor"))?;
        let is_too_many =
            |at: usize| at % 2 == 1 && command.has(at - 1, "COUNT") && command.number::<u64>(at) > Some(100_000);
        let options = Vec::from_iter(
            (2..command.len()).map(|at| if is_too_many(at) { MOST_AT_ONCE } else { command.argument(at) }),
        );
        let page = self.engine.scan(cursor, &options, self.pair()).await?;
        let mut reply = [&b"*2\r\n"[..], &bulk(page.cursor.to_string().as_bytes())].concat();
        write::strings(&mut reply, &Vec::from_iter(page.keys.iter().map(Vec::as_slice)));
        Ok(reply)
    }

    /// Every matching key once, by scans, which stall no server. A cut-over meanwhile makes it start again.
    async fn collect_keys(&self, pattern: &[u8]) -> Result<HashSet<Vec<u8>>> {
        const STARTS: usize = 20;
        /// About what the set and the reply take for a key, beside its bytes.
        const KEY_OVERHEAD: usize = 64;
        let (mut keys, mut cursor, mut starts, mut charge) = (HashSet::new(), 0, 1, self.allowance.charge());
        loop {
            match self.engine.scan(cursor, &[PAGE[0], PAGE[1], b"MATCH", pattern], self.pair()).await {
                Err(Error::Refused(_)) if starts < STARTS => (cursor, starts) = (0, starts + 1),
                Err(error) => return Err(error),
                Ok(page) => {
                    let new = page.keys.into_iter().map(|key| (2 * key.len() + KEY_OVERHEAD, keys.insert(key)));
                    if !charge.add(new.filter_map(|(bytes, is_new)| is_new.then_some(bytes)).sum()) {
                        return Err(Error::Refused(
                            "so many keys pass the proxy's limit on memory; use SCAN".to_owned(),
                        ));
                    } else if page.cursor == 0 {
                        return Ok(keys);
                    }
                    cursor = page.cursor;
                }
            }
        }
    }

    async fn keys(&self, pattern: &[u8]) -> Result<Vec<u8>> {
        let (keys, mut reply) = (self.collect_keys(pattern).await?, Vec::new());
        write::array(&mut reply, keys.len());
        keys.iter().for_each(|key| write::bulk(&mut reply, key));
        Ok(reply)
    }

    /// The servers' own counts will do, unless some of their keys are copies or another pair's.
    async fn count_keys(&self, view: &View) -> Result<u64> {
        let deployment = &view.deployment;
        let is_as_at_first = deployment.shards.iter().all(|member| member.received == 0) && deployment.heirs.is_empty();
        let shards = match self.pair() {
            _ if (0..deployment.shards.len()).any(|shard| view.may_hold_copies(shard)) => None,
            Some(pair) => {
                deployment.origin.names().get(pair).filter(|_| is_as_at_first).map(|name| vec![name.as_str().into()])
            }
            None => Some(view.owners()),
        };
        if let Some(shards) = shards {
            let mut counts = Commands::default();
            counts.add_packed(write::MULTI).add(&[b"DBSIZE"]);
            counts.add(&[b"EXISTS", RECORD_KEY.as_bytes()]).add(&[b"EXISTS", FENCE_KEY]).add_packed(write::EXEC);
            let replies = self.on_each(shards, &counts.bytes, counts.count, Protocol::Resp2).await?;
            let counts = replies.iter().map(|reply| parse::<(u64, u64, bool)>(reply)).collect::<Result<Vec<_>>>()?;
            // A migration is on the servers before it is in the view, and after.
            if !counts.iter().any(|(.., is_migrating)| *is_migrating) {
                return Ok(counts.iter().map(|(keys, ours, _)| keys - ours).sum());
            }
        }
        let (mut count, mut cursor) = (0, 0);
        loop {
            match self.engine.scan(cursor, &PAGE, self.pair()).await {
                Err(Error::Refused(_)) if cursor != 0 => (count, cursor) = (0, 0),
                Err(error) => return Err(error),
                Ok(page) if page.cursor == 0 => return Ok(count + page.keys.len() as u64),
                Ok(page) => (count, cursor) = (count + page.keys.len() as u64, page.cursor),
            }
        }
    }

    async fn random_key(&self, view: &View) -> Result<Bytes> {
        const TRIES: usize = 8;
        let mut shards = view.owners();
        fastrand::shuffle(&mut shards);
        for name in shards.into_iter().flat_map(|name| std::iter::repeat_n(name, TRIES)) {
            let (shard, target) = (view.deployment.position(&name).expect("it is an owner"), Target::Server(name));
            let key: Option<Vec<u8>> =
                parse(&self.engine.run(&target, Protocol::Resp2, &Commands::of(&[b"RANDOMKEY"])).await?[0])?;
            if let Some(key) = key.filter(|key| {
                view.shows(shard, key) && self.pair().is_none_or(|pair| view.is_of_pair(shard, key, pair))
            }) {
                return Ok(bulk(&key).into());
            }
        }
        // Each try may have met one of our own keys, or a copy.
        let mut cursor = 0;
        loop {
            let page = self.engine.scan(cursor, &PAGE, self.pair()).await?;
            match (fastrand::choice(&page.keys), page.cursor) {
                (Some(key), _) => return Ok(bulk(key).into()),
                (None, 0) => return Ok(Bytes::from_static(write::null(self.protocol()))),
                (None, next) => cursor = next,
            }
        }
    }

    async fn wait(&mut self, command: Command<'_>) -> Result<Bytes> {
        let home = self.home.target();
        if self.access == Access::Replicas {
            return Err(invalid(&format!("{} cannot be used with replica instances", command.word(0))));
        }
        let Some(wait) = Wait::parse(command) else {
            let request = Request::new(&home, Role::Write, command.bytes, Instant::now());
            return self.session.run_without_blocking(request).await;
        };
        let counts = Vec::from_iter(wait.run(&mut self.session, &home).await?.into_iter().map(integer)).concat();
        Ok(if command.has(0, "WAIT") { counts } else { [b"*2\r\n".to_vec(), counts].concat() }.into())
    }

    /// A script exists if `EVALSHA` would find it on any shard: the proxy can load it, or each server has it.
    async fn scripts_exist(&self, view: &View, command: Command<'_>) -> Result<Vec<u8>> {
        let mut exist = Vec::from_iter(command.arguments().skip(2).map(|sha| self.engine.scripts().has(sha)));
        if exist.contains(&false) {
            let replies = self.on_each(view.owners(), command.bytes, 1, Protocol::Resp2).await?;
            let answers = replies.iter().map(|reply| parse(reply)).collect::<Result<Vec<Vec<bool>>>>()?;
            for (at, exists) in exist.iter_mut().enumerate() {
                *exists |= answers.iter().all(|answer| answer.get(at) == Some(&true));
            }
        }
        let mut reply = Vec::new();
        write::array(&mut reply, exist.len());
        exist.into_iter().for_each(|exists| reply.extend(integer(u8::from(exists))));
        Ok(reply)
    }
}
