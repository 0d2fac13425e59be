//! Asks a shard's Sentinels where its servers are.

use super::dial::Dialer;
use super::{ADMIN_NAME, Connection, patience};
use crate::Shard;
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

    pub async fn replicas(&self, dialer: &Dialer, shard: &Shard) -> Result<Vec<Address>> {
        let replicas: Vec<HashMap<String, String>> = self.ask(dialer, shard, "REPLICAS").await?;
        let up = replicas.iter().filter(|replica| replica.get("flags").is_some_and(|flags| !flags.contains("_down")));
        Ok(up
            .filter_map(|replica| Some(address(shard, replica.get("ip")?, replica.get("port")?.parse().ok()?)))
            .collect())
    }

    async fn ask<T: FromRedisValue>(&self, dialer: &Dialer, shard: &Shard, question: &str) -> Result<T> {
        let Servers::Sentinel { sentinels, master_name } = shard.servers() else {
            unreachable!("the shard has Sentinels")
        };
        // A silent Sentinel must leave time for the others.
        let timeout = patience(shard) / sentinels.len() as u32;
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
    sentinel: &Address,
    timeout: Duration,
) -> Result<Connection> {
    Connection::open(dialer, shard, sentinel, 0, ADMIN_NAME, timeout, None).await
}

/// Sentinels reached over TLS watch servers that speak it too.
fn address(shard: &Shard, host: &str, port: u16) -> Address {
    let over_tls =
        matches!(shard.servers(), Servers::Sentinel { sentinels, .. } if sentinels.iter().any(Address::is_tls));
    Address::new(host, port, over_tls || shard.settings().tls, shard.settings().credentials.clone())
}
