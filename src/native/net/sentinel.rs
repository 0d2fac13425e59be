//! Asks a shard's Sentinels where its servers are.

use super::dial::Dialer;
use super::login::Login;
use super::{ADMIN_NAME, Connection, housekeeping_timeout};
use crate::Shard;
use crate::native::resp::Protocol;
use crate::native::{Error, Result};
use crate::topology::{Address, Servers};
use redis::FromRedisValue;
use std::collections::HashMap;
use std::time::Duration;

/// Keeps the connection to the Sentinel that answered last, and its position in the list.
#[derive(Default)]
pub(super) struct Sentinels(tokio::sync::Mutex<(usize, Option<Connection>)>);

impl Sentinels {
    pub async fn primary(&self, dialer: &Dialer, shard: &Shard) -> Result<Address> {
        let (host, port): (String, u16) = self.ask(dialer, shard, "GET-MASTER-ADDR-BY-NAME").await?;
        Ok(address(shard, &host, port))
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
        self.primary(dialer, shard).await?;
        match (&self.0.lock().await.1, shard.servers()) {
            (Some(connection), Servers::Sentinel { master_name, .. }) => {
                connection.query(redis::cmd("SENTINEL").arg("FAILOVER").arg(master_name)).await
            }
            _ => Err(Error::Unavailable(format!("no Sentinel of shard {} answers", shard.name()))),
        }
    }

    async fn ask<T: FromRedisValue>(&self, dialer: &Dialer, shard: &Shard, question: &str) -> Result<T> {
        let Servers::Sentinel { sentinels, master_name } = shard.servers() else {
            return Err(Error::Refused(format!("shard {} has no Sentinels", shard.name())));
        };
        // A silent Sentinel must leave time for the others.
        let timeout = housekeeping_timeout(shard) / sentinels.len() as u32;
        let command = redis::cmd("SENTINEL").arg(question).arg(master_name).take();
        let (position, kept) = &mut *self.0.lock().await;
        let mut failures = Vec::new();
        for _ in sentinels {
            let answer = async {
                let connection = match kept.take().filter(|connection| !connection.is_closed()) {
                    Some(connection) => connection,
                    None => connect(dialer, shard, &sentinels[*position], timeout).await?,
                };
                let answer = connection.query::<Option<T>>(&command).await?;
                let answer =
                    answer.ok_or_else(|| Error::Config(format!("{} does not monitor it", sentinels[*position])))?;
                *kept = Some(connection);
                Ok::<T, Error>(answer)
            };
            match answer.await {
                Ok(answer) => return Ok(answer),
                Err(error) => failures.push(error.before_sending().to_string()),
            }
            *position = (*position + 1) % sentinels.len();
        }
        let failures = failures.join("; ");
        Err(Error::Unavailable(format!(
            "no Sentinel of shard {} names master {master_name:?}: {failures}",
            shard.name()
        )))
    }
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
