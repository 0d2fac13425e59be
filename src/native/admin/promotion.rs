//! Makes a promotion last. A server that starts with `replicaof` again copies the old primary over all its later writes.

use crate::native::net::{Connection, Info};
use crate::native::{Error, Result};

/// Has a server note its role in its configuration file, and says whether it could.
pub(crate) async fn note_role(server: &Connection) -> Result<bool> {
    match server.query::<()>(redis::cmd("CONFIG").arg("REWRITE")).await {
        Err(Error::Redis(_)) => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

/// Whether a primary may have been a replica since it started.
pub(crate) fn may_be_promoted(info: &Info) -> bool {
    info.number("second_repl_offset") > 0
}

/// Whether a replica has that role from its start, and has no file in which it can note another.
pub(crate) async fn restarts_as_replica(replica: &Connection) -> Result<bool> {
    let calls = replica.info("commandstats").await?;
    let was_told = ["cmdstat_replicaof", "cmdstat_slaveof"].iter().any(|command| !calls.text(command).is_empty());
    Ok(!was_told && !note_role(replica).await?)
}
