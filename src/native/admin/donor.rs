//! A server outside the deployment that holds some of its old data: a loaded backup, or a shard that has retired.

use super::snapshot::ClusterSnapshot;
use crate::native::guard::deployment::{Deployment, Unit};
use crate::native::guard::record::Record;
use crate::native::guard::store;
use crate::native::net::Connection;
use crate::native::{Error, Result};
use crate::topology::Address;

/// It is only ever read.
pub(super) struct Donor {
    pub address: String,
    pub server: Connection,
    /// The epoch of its data.
    pub epoch: u32,
    /// Who owned what in its data, and its own position there, unless it had retired by then.
    had: Option<(Deployment, usize)>,
    /// The shard that keeps its pinned keys today.
    heir: Option<usize>,
}

impl Donor {
    /// It is reached with the login and the database of the shard at position `like`, unless its address has others.
    pub async fn open(snapshot: &ClusterSnapshot<'_>, like: usize, text: &str) -> Result<Self> {
        if std::path::Path::new(text).is_file() {
            return Err(Error::Config(format!(
                "{text} is a file; load it on a spare server, and name that server with --from"
            )));
        }
        let shard = snapshot.shard(like);
        let (settings, unread) =
            (shard.settings(), |_| Error::Config("write --from as HOST:PORT or a Redis URL".to_owned()));
        let (address, database) = Address::parse(text, 6379, settings.tls, &settings.credentials).map_err(unread)?;
        let mut server = snapshot.network.connect_for_long_work(shard, &address).await?;
        server.server = address.to_string().into();
        if let Some(database) = database {
            server.query::<()>(redis::cmd("SELECT").arg(database)).await?;
        }
        let (record, info) = (store::read(&server).await?.record, store::read_info(&server, "default").await?);
        let is_live = |shard| {
            snapshot.primary(shard).is_ok_and(|it| {
                it.status.address.is_same_server(&address)
                    || info.follows(&it.status.info)
                    || info.is_same_process(&it.status.info)
            })
        };
        let refuse = |cause: &str| {
            Err(Error::Refused(format!(
                "{address} {cause}; load a backup on a spare server, and name that with --from"
            )))
        };
        let Some(record) = record else { return refuse("has no placement record in this database") };
        if !record.deployment.is_same_deployment(&snapshot.deployment) {
            return refuse("holds the data of another deployment");
        } else if (0..snapshot.findings.len()).any(is_live) {
            return refuse("is a server of the deployment itself");
        }
        let had = record.deployment.position(record.shard()).map(|position| (record.holdings(), position));
        Ok(Self {
            address: address.to_string(),
            server,
            epoch: record.epoch(),
            had,
            heir: heir(&record, &snapshot.deployment),
        })
    }

    /// The shard that now owns a key, if this server served it.
    pub fn home_of(&self, key: &[u8], deployment: &Deployment) -> Option<usize> {
        match deployment.unit_of(key, 0)? {
            Unit::Pinned(_) => self.heir,
            id => {
                self.had.as_ref().is_none_or(|(had, position)| had.owner(id) == *position).then(|| deployment.owner(id))
            }
        }
    }
}

/// Pinned keys go on with those of any origin shard that were kept beside them, and otherwise stay with their shard.
fn heir(record: &Record, today: &Deployment) -> Option<usize> {
    let (then, name) = (&record.deployment, record.own.heir.as_ref().unwrap_or(&record.own.shard));
    let origin = then.origin.names().iter().find(|&origin| then.keeper_of(origin) == name);
    today.position(origin.map_or(name, |origin| today.keeper_of(origin)))
}
