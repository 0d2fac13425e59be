//! Waits until what a primary holds would outlast its failover or its crash.

use crate::native::guard::layout::Rules;
use crate::native::guard::lineage::online_replicas;
use crate::native::net::{Connection, Info, convert, try_concurrently};
use crate::native::{Error, Result};
use std::time::{Duration, Instant};
use tokio::time::sleep;

/// Under `appendfsync everysec` a write is on disk within two seconds.
const AOF_WAIT: Duration = Duration::from_millis(2100);
const SAVE_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Persistence {
    None,
    Snapshots,
    AppendOnly,
    /// It has no append-only file, and does not show whether it takes snapshots.
    Hidden,
}

impl Persistence {
    pub async fn of(server: &Connection) -> Result<Self> {
        if server.info("persistence").await?.number("aof_enabled") == 1 {
            return Ok(Self::AppendOnly);
        }
        Ok(server
            .setting("save")
            .await?
            .map_or(Self::Hidden, |points| if points.is_empty() { Self::None } else { Self::Snapshots }))
    }
}

pub(crate) async fn syncs_every_write(server: &Connection) -> Result<bool> {
    Ok(Persistence::of(server).await? == Persistence::AppendOnly
        && server.setting("appendfsync").await?.as_deref() == Some("always"))
}

/// Waits for each replica to have all that the primary has now.
///
/// It asks the replicas themselves, which also shows that none of them has been promoted.
pub(crate) async fn replicate(primary: &Connection, replicas: &[Connection], patience: Duration) -> Result<()> {
    if replicas.is_empty() {
        return Ok(());
    }
    let (started, ours) = (Instant::now(), &primary.info("replication").await?);
    let catch_up = async |replica: &Connection| loop {
        let theirs =
            tokio::time::timeout(patience.saturating_sub(started.elapsed()), replica.info("replication")).await;
        let Ok(theirs) = theirs.map(|theirs| theirs.map_err(Error::before_sending)) else {
            return Err(lagging(replica));
        };
        let theirs = theirs?;
        if theirs.follows(ours) && theirs.number("slave_repl_offset") >= ours.number("master_repl_offset") {
            return Ok(());
        } else if !theirs.is_replica() {
            return Err(Error::Unavailable(format!("the replica of {} follows no primary", replica.server)));
        } else if started.elapsed() > patience {
            return Err(lagging(replica));
        }
        // Within a hold every millisecond counts, and a replica that keeps up needs less than one.
        if started.elapsed() > Duration::from_millis(2) {
            sleep((started.elapsed() / 16).min(Duration::from_millis(20))).await;
        }
    };
    let mut waits = Vec::new();
    for replica in replicas {
        waits.push(catch_up(replica));
    }
    try_concurrently(waits).await.map(drop)
}

fn lagging(replica: &Connection) -> Error {
    Error::Unavailable(format!(
        "the replica of {} has not caught up; mend it, or take it out of the file",
        replica.server
    ))
}

/// Waits until a primary has saved all that it holds, and has given it to its replicas, unless it has only `listed` ones.
pub(crate) async fn make_lasting(primary: &Connection, listed: usize, patience: Duration) -> Result<()> {
    // A write that leaves nothing behind ties this connection's waits to all that came before it.
    let probe = format!("{}:probe", crate::native::RECORD_KEY);
    convert::<()>(redis::Value::Array(primary.replies(redis::pipe().atomic().set(&probe, "").del(&probe)).await?))?;
    replicate_to_unlisted(primary, listed, patience).await?;
    persist(primary, true).await
}

/// Waits for the replicas that are connected and that no file lists. `writer` must have made the last write.
async fn replicate_to_unlisted(writer: &Connection, listed: usize, patience: Duration) -> Result<()> {
    let (started, info) = (Instant::now(), writer.info("replication").await?);
    let (online, offset) = (online_replicas(&info, "offset").count(), info.number("master_repl_offset"));
    let (patience, mut caught_up) = (patience.min(writer.timeout / 2), 0);
    if online <= listed {
        return Ok(());
    }
    match writer.query(redis::cmd("WAIT").arg(online).arg(patience.as_millis().max(1) as u64)).await {
        // Replicas also say how far they are once a second, unasked.
        Err(Error::Redis(_)) => {
            while caught_up < online && started.elapsed() < patience {
                sleep(SAVE_INTERVAL * 5).await;
                caught_up =
                    online_replicas(&writer.info("replication").await?, "offset").filter(|&at| at >= offset).count();
            }
        }
        acknowledged => caught_up = acknowledged?,
    }
    let lagging = || Error::Unavailable(format!("a replica of {} has not caught up", writer.server));
    (caught_up >= online).then_some(()).ok_or_else(lagging)
}

/// Whether a server that takes snapshots would refuse to take one now. An unknown option finds that out and starts none.
pub(crate) async fn refuses_snapshots(server: &Connection) -> Result<bool> {
    match server.query::<()>(redis::cmd("BGSAVE").arg("PROBE")).await {
        Err(Error::Redis(error)) => Ok(error.code() == Some("NOPERM") || error.to_string().contains("unknown command")),
        outcome => outcome.map(|()| false),
    }
}

/// Has a server save a change of its record that is already in force, as far as its user may and it is not loading.
///
/// One that crashed and forgot the change would vouch for an old file. A cache must not get a snapshot to come back from.
pub(crate) async fn save_change(server: &Connection, rules: &Rules) -> Result<()> {
    match if rules.disposable { Ok(()) } else { persist(server, false).await } {
        Err(Error::Redis(_)) => Ok(()),
        outcome => outcome,
    }
}

/// Waits until a server has saved all that it holds now, in the way that it is set up to.
///
/// If `wrote_last`, this connection has made the last write that counts.
pub(crate) async fn persist(server: &Connection, wrote_last: bool) -> Result<()> {
    match Persistence::of(server).await? {
        Persistence::None => Ok(()),
        Persistence::Snapshots => snapshot(server).await,
        // A hosted service that allows neither command takes care of this itself.
        Persistence::Hidden => {
            snapshot(server).await.or_else(|error| if let Error::Redis(_) = error { Ok(()) } else { Err(error) })
        }
        Persistence::AppendOnly => append(server, wrote_last).await,
    }
}

async fn append(server: &Connection, wrote_last: bool) -> Result<()> {
    // Until its first rewrite has ended, a file that has just been turned on holds nothing.
    let is_rewriting = |info: Info| info.number("aof_rewrite_in_progress") + info.number("aof_rewrite_scheduled") > 0;
    while is_rewriting(server.info("persistence").await?) {
        sleep(SAVE_INTERVAL).await;
    }
    require_saved(server, "aof_last_bgrewrite_status").await?;
    let fsync = server.setting("appendfsync").await?;
    if fsync.as_deref() == Some("always") && server.setting("no-appendfsync-on-rewrite").await?.as_deref() == Some("no")
    {
        return require_saved(server, "aof_last_write_status").await;
    }
    let syncs = wrote_last && fsync.as_deref() != Some("no");
    let wait = redis::cmd("WAITAOF").arg(1).arg(0).arg(AOF_WAIT.as_millis() as u64).take();
    match if syncs { server.query::<(u32, u32)>(&wait).await.ok() } else { None } {
        Some((0, _)) => return Err(Error::Unavailable(format!("{} is slow to save its data", server.server))),
        Some(_) => {}
        None => sleep(AOF_WAIT).await,
    }
    require_saved(server, "aof_last_write_status").await
}

async fn snapshot(server: &Connection) -> Result<()> {
    // A save that is already running may have begun too early.
    loop {
        match server.query::<()>(&redis::cmd("BGSAVE")).await {
            Err(Error::Redis(busy))
                if ["in progress", "child process"].iter().any(|words| busy.to_string().contains(words)) =>
            {
                sleep(SAVE_INTERVAL * 10).await;
            }
            started => break started?,
        }
    }
    while server.info("persistence").await?.number("rdb_bgsave_in_progress") == 1 {
        sleep(SAVE_INTERVAL).await;
    }
    require_saved(server, "rdb_last_bgsave_status").await
}

async fn require_saved(server: &Connection, status: &str) -> Result<()> {
    match server.info("persistence").await?.text(status) {
        "err" => Err(Error::Refused(format!(
            "{} cannot save its data; see its log, then run the command again",
            server.server
        ))),
        _ => Ok(()),
    }
}
