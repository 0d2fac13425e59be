//! Points a shard's other servers at its primary.

use crate::Shard;
use crate::native::admin::promotion::{note_promotion, note_role};
use crate::native::admin::snapshot::ClusterSnapshot;
use crate::native::guard::record::Record;
use crate::native::guard::store;
use crate::native::net::{Connection, dial};
use crate::native::{Error, Result};
use crate::topology::{Address, Servers};

/// The listed replicas that are a retired primary or follow one, with their shards' positions. A switch that is killed just
/// after its decision leaves them so.
pub(super) async fn stranded(snapshot: &ClusterSnapshot<'_>) -> Vec<(usize, Address)> {
    let mut stranded = Vec::new();
    for (index, member) in snapshot.deployment.shards.iter().enumerate() {
        let shard = snapshot.shard(index);
        let Servers::Fixed { replicas, .. } = shard.servers() else { continue };
        for address in replicas.iter().filter(|_| member.term > 0 && snapshot.primary(index).is_ok()) {
            let Ok(server) = snapshot.network.connect_admin(shard, address).await else { continue };
            let (Ok(found), Ok(info)) = (store::read(&server).await, server.info("replication").await) else {
                continue;
            };
            let record = found.record.filter(|record| record.is_of(&member.name, &snapshot.deployment));
            let follows_former = member.is_left_behind(&info);
            let is_retired = |record: Record| (!info.is_replica() || info.is_fenced()) && record.own.term < member.term;
            if record.is_some_and(|record| follows_former || is_retired(record)) {
                stranded.push((index, address.clone()));
            }
        }
    }
    stranded
}

/// Does what is left of switches that have stopped after their decision.
pub(super) async fn finish_switches(snapshot: &ClusterSnapshot<'_>) -> Result<()> {
    for (index, member) in snapshot.deployment.shards.iter().enumerate().filter(|(_, member)| member.term > 0) {
        if let Ok(primary) = snapshot.primary(index) {
            note_promotion(&snapshot.connect(index).await?, member, &primary.status.info).await?;
        }
    }
    for (index, follower) in stranded(snapshot).await {
        repoint(snapshot, snapshot.shard(index), &snapshot.primary(index)?.status.address, vec![follower]).await?;
    }
    Ok(())
}

/// Only a server that holds this shard's data, or none, is made to copy the primary. `doctor` tells of the others.
pub(super) async fn repoint(
    snapshot: &ClusterSnapshot<'_>,
    shard: &Shard,
    primary: &Address,
    mut followers: Vec<Address>,
) -> Result<()> {
    let databases = snapshot.network.connect_admin(shard, primary).await?.info("keyspace").await?.databases();
    followers.sort_by_key(Address::to_string);
    followers.dedup_by(|one, other| one.is_same_server(other));
    for follower in followers.iter().filter(|follower| !follower.is_same_server(primary)) {
        let Ok(server) = snapshot.network.connect_admin(shard, follower).await else { continue };
        let (Ok(found), Ok(keyspace)) = (store::read(&server).await, server.info("keyspace").await) else { continue };
        let is_ours = found.record.is_some_and(|record| record.is_of(shard.name(), &snapshot.deployment));
        if keyspace.databases().iter().all(|database| is_ours && databases.contains(database)) {
            follow(&server, shard, Some(primary)).await?;
        }
    }
    Ok(())
}

/// Makes a server the replica of another, or of none, and has it stay so after a restart if it has a file to note that in.
pub(super) async fn follow(server: &Connection, shard: &Shard, primary: Option<&Address>) -> Result<()> {
    let mut command = redis::cmd("REPLICAOF");
    match primary {
        None => _ = command.arg("NO").arg("ONE"),
        Some(primary) => {
            command.arg(primary.host()).arg(primary.port());
            let login = primary.credentials();
            if let (Some(password), Some("")) =
                (dial::password(shard, login)?, server.setting("masterauth").await?.as_deref())
            {
                let user = login.username.as_deref().unwrap_or_default();
                // An error could echo the password, and the replica's log will tell of the outcome.
                _ = server
                    .replies(redis::pipe().cmd("CONFIG").arg(&["SET", "masteruser", user]).cmd("CONFIG").arg(&[
                        "SET",
                        "masterauth",
                        &password,
                    ]))
                    .await;
            }
        }
    }
    server.query::<()>(&command).await.map_err(|error| match error {
        Error::Redis(error) => Error::Refused(format!(
            "{} refuses REPLICAOF ({error}); give the shard a new name, and its keys are moved",
            server.server
        )),
        other => other,
    })?;
    note_role(server).await.map(drop)
}
