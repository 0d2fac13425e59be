//! Asks a shard's Sentinels where its servers are.

use super::dial::Dialer;
use super::login::Login;
use super::{ADMIN_NAME, Connection, housekeeping_timeout};
use crate::Shard;
use crate::native::resp::Protocol;
use crate::native::{Error, Result};
use crate::topology::{Address, Servers};
use futures_util::future::join_all;
use redis::FromRedisValue;
use std::collections::HashMap;
use std::time::Duration;

/// Keeps a connection to each Sentinel that it has needed. Those that last agreed on the primary come first.
#[derive(Default)]
pub(super) struct Sentinels(tokio::sync::Mutex<Vec<Sentinel>>);

struct Sentinel {
    address: Address,
    connection: Option<Connection>,
    /// The primary that it last named.
    vote: Option<Address>,
}

/// The primary that Sentinels name.
pub(crate) struct Election {
    pub primary: Address,
    /// If not, all that answer agree, but the others may have promoted a replica.
    pub has_majority: bool,
}

impl Sentinel {
    async fn ask<T: FromRedisValue>(&mut self, dialer: &Dialer, shard: &Shard, question: &str) -> Result<T> {
        let Servers::Sentinel { sentinels, master_name } = shard.servers() else { unreachable!("it has a Sentinel") };
        // A silent Sentinel must leave time for the others.
        let timeout = housekeeping_timeout(shard) / sentinels.len().min(3) as u32;
        let connection = match self.connection.take().filter(|connection| !connection.is_closed()) {
            Some(connection) => connection,
            None => connect(dialer, shard, &self.address, timeout).await?,
        };
        let answer = connection.query::<Option<T>>(redis::cmd("SENTINEL").arg(question).arg(master_name)).await?;
        self.connection = Some(connection);
        answer.ok_or_else(|| Error::Config(format!("{} does not monitor it", self.address)))
    }

    async fn vote(&mut self, dialer: &Dialer, shard: &Shard) -> Result<()> {
        let (host, port): (String, u16) = self.ask(dialer, shard, "GET-MASTER-ADDR-BY-NAME").await?;
        self.vote = Some(address(shard, &host, port));
        Ok(())
    }
}

impl Sentinels {
    async fn lock(&self, shard: &Shard) -> Result<tokio::sync::MutexGuard<'_, Vec<Sentinel>>> {
        let Servers::Sentinel { sentinels, .. } = shard.servers() else {
            return Err(Error::Refused(format!("shard {} has no Sentinels", shard.name())));
        };
        let mut known = self.0.lock().await;
        if known.is_empty() {
            known.extend(sentinels.iter().map(|address| Sentinel {
                address: address.clone(),
                connection: None,
                vote: None,
            }));
        }
        Ok(known)
    }

    /// Asks as many as make a majority, and the others only if those do not agree.
    pub async fn elect(&self, dialer: &Dialer, shard: &Shard) -> Result<Election> {
        let mut sentinels = self.lock(shard).await?;
        let (count, majority, mut failures) = (sentinels.len(), sentinels.len() / 2 + 1, Vec::new());
        sentinels.iter_mut().for_each(|sentinel| sentinel.vote = None);
        for round in [0..majority, majority..count] {
            let votes = join_all(Vec::from_iter(sentinels[round].iter_mut().map(|it| it.vote(dialer, shard)))).await;
            failures.extend(votes.into_iter().filter_map(Result::err));
            let votes = || sentinels.iter().filter_map(|sentinel| sentinel.vote.as_ref());
            if let Some(primary) = votes().find(|&vote| votes().filter(|&it| it == vote).count() >= majority).cloned() {
                sentinels.sort_by_key(|sentinel| sentinel.vote.as_ref() != Some(&primary));
                return Ok(Election { primary, has_majority: true });
            }
        }
        sentinels.sort_by_key(|sentinel| sentinel.vote.is_none());
        let primary = sentinels[0].vote.clone().ok_or_else(|| unanswered(shard, failures))?;
        if let Some(other) = sentinels.iter().filter_map(|sentinel| sentinel.vote.as_ref()).find(|&it| *it != primary) {
            let cause = format!(
                "the Sentinels of shard {} name both {primary} and {other}, and neither has a majority",
                shard.name()
            );
            return Err(Error::Unavailable(cause));
        }
        // A file that lists two has left some out, so the one that answers is asked whether it reaches a majority.
        let has_majority = count == 2 && sentinels[0].ask::<String>(dialer, shard, "CKQUORUM").await.is_ok();
        Ok(Election { primary, has_majority })
    }

    /// Each replica, and whether the Sentinel finds it up.
    pub async fn replicas(&self, dialer: &Dialer, shard: &Shard) -> Result<Vec<(Address, bool)>> {
        let replicas: Vec<HashMap<String, String>> = self.ask(dialer, shard, "REPLICAS").await?;
        let replica = |fields: &HashMap<String, String>| {
            let is_up = !fields.get("flags")?.contains("_down");
            Some((address(shard, fields.get("ip")?, fields.get("port")?.parse().ok()?), is_up))
        };
        Ok(replicas.iter().filter_map(replica).collect())
    }

    /// Only one Sentinel is asked, since one that does not answer may have begun.
    pub async fn fail_over(&self, dialer: &Dialer, shard: &Shard) -> Result<()> {
        self.elect(dialer, shard).await?;
        match (&self.lock(shard).await?[0].connection, shard.servers()) {
            (Some(connection), Servers::Sentinel { master_name, .. }) => {
                connection.query(redis::cmd("SENTINEL").arg("FAILOVER").arg(master_name)).await
            }
            _ => Err(Error::Unavailable(format!("no Sentinel of shard {} answers", shard.name()))),
        }
    }

    async fn ask<T: FromRedisValue>(&self, dialer: &Dialer, shard: &Shard, question: &str) -> Result<T> {
        let (mut sentinels, mut failures) = (self.lock(shard).await?, Vec::new());
        for _ in 0..sentinels.len() {
            match sentinels[0].ask(dialer, shard, question).await {
                Ok(answer) => return Ok(answer),
                Err(error) => failures.push(error),
            }
            sentinels.rotate_left(1);
        }
        Err(unanswered(shard, failures))
    }
}

fn unanswered(shard: &Shard, failures: Vec<Error>) -> Error {
    let master_name =
        if let Servers::Sentinel { master_name, .. } = shard.servers() { master_name.as_str() } else { "" };
    let failures = Vec::from_iter(failures.into_iter().map(|error| error.before_sending().to_string())).join("; ");
    Error::Unavailable(format!("no Sentinel of shard {} names master {master_name:?}: {failures}", shard.name()))
}

pub(super) async fn connect(
    dialer: &Dialer,
    shard: &Shard,
    address: &Address,
    timeout: Duration,
) -> Result<Connection> {
    Login { shard, address, name: ADMIN_NAME, protocol: Protocol::Resp2, is_sentinel: true, timeout }.open(dialer).await
}

/// Sentinels reached over TLS watch servers that speak it too.
fn address(shard: &Shard, host: &str, port: u16) -> Address {
    let over_tls =
        matches!(shard.servers(), Servers::Sentinel { sentinels, .. } if sentinels.iter().any(Address::is_tls));
    Address::new(host, port, over_tls || shard.settings().tls, shard.settings().credentials.clone())
}
