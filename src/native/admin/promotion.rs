//! Makes a promotion last. A server that starts with `replicaof` again copies the old primary over all its later writes.

use crate::native::guard::layout::Member;
use crate::native::net::{Connection, Info};
use crate::native::{Error, Result};

/// Has a server note its role in its configuration file, and says whether it could.
pub(crate) async fn note_role(server: &Connection) -> Result<bool> {
    match server.query::<()>(redis::cmd("CONFIG").arg("REWRITE")).await {
        Err(Error::Redis(_)) => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

/// Does that for a shard's primary that may have been promoted since it started. Sentinels do it themselves.
pub(crate) async fn note_promotion(primary: &Connection, member: &Member, info: &Info) -> Result<()> {
    if member.term > 0 && member.place.primary.is_some() && info.may_have_followed() {
        note_role(primary).await?;
    }
    Ok(())
}

/// Whether a replica surely has that role from its start.
pub(crate) async fn was_started_as_replica(replica: &Connection) -> Result<bool> {
    let calls = replica.info("commandstats").await?;
    Ok(["cmdstat_replicaof", "cmdstat_slaveof"].iter().all(|command| calls.text(command).is_empty()))
}

/// Whether it also has no file in which it can note another. Finding that out rewrites the file.
pub(crate) async fn restarts_as_replica(replica: &Connection) -> Result<bool> {
    Ok(was_started_as_replica(replica).await? && !note_role(replica).await?)
}
