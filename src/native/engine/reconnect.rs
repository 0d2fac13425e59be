//! The task that keeps a link to a primary open, and says when the shard is down.

use super::keeper::Keeper;
use super::link::Link;
use super::nodes::{NodeState, ShardNodes};
use super::{Engine, Task};
use crate::native::Error;
use crate::native::guard::CHECK_INTERVAL;
use crate::native::net::housekeeping_timeout;
use crate::native::resp::Protocol;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::time::{sleep, sleep_until, timeout};

const RECONNECT_INTERVAL: Duration = Duration::from_millis(50);
/// After this many failures in a row it tries less often.
const QUICK_ATTEMPTS: usize = 40;
/// A primary that says nothing for this long is not given up, but others are asked whether it has been replaced.
const SUSPICIOUS_SILENCE: Duration = Duration::from_secs(2);
/// How long commands that are in flight on a link get to end, once another has taken its place.
pub(super) const DRAIN_WAIT: Duration = Duration::from_secs(2);

pub(super) async fn keep_primary(engine: Arc<Engine>, nodes: Arc<ShardNodes>, protocol: Protocol) {
    let node = &nodes.primaries[protocol as usize];
    // The proxy's callers cannot tell its first connection from any other, so they wait for that too.
    let first_wait = if engine.options.serves_connections { nodes.timeouts.outage } else { Duration::ZERO };
    let (mut down_at, mut previous) = (Instant::now() + first_wait, None);
    loop {
        let (began, mut keeper) = (Instant::now(), connect(&engine, &nodes, protocol, down_at).await);
        let link = keeper.link.clone();
        if let Some(previous) = previous.take() {
            supersede(previous, &link).await;
        }
        // Two links to one shard must not show two servers' records.
        for other in &nodes.primaries {
            if let NodeState::Open(other) = other.state()
                && other.run != link.run
            {
                other.finish();
            }
        }
        if is_logged(&engine, protocol) && !matches!(node.state(), NodeState::Opening) {
            tracing::info!(server = &*link.connection.server, "a shard is back");
        }
        node.set(NodeState::Open(link.clone()));
        engine.announce_change();
        let cause = tokio::select! {
            cause = keeper.serve() => cause,
            cause = investigate_silence(&engine, &nodes, &link) => cause,
        };
        if is_logged(&engine, protocol) {
            tracing::warn!(shard = &*nodes.name, %cause, "lost the connection to a shard; connecting again");
        } else {
            tracing::debug!(shard = &*nodes.name, %cause, "lost the connection to a shard; connecting again");
        }
        down_at = link.connection.silent_since().unwrap_or_else(Instant::now) + nodes.timeouts.outage;
        link.finish();
        engine.announce_change();
        previous = Some(link);
        sleep(RECONNECT_INTERVAL.saturating_sub(began.elapsed())).await;
    }
}

/// A proxy has a link to each shard for each thread and protocol, and one of them speaks for all.
fn is_logged(engine: &Engine, protocol: Protocol) -> bool {
    !engine.options.is_quiet && protocol == Protocol::Resp2
}

/// Tries until it succeeds. From `down_at` on the shard counts as down, and sooner for a fault that waiting cannot mend.
async fn connect<'a>(
    engine: &'a Arc<Engine>,
    nodes: &'a Arc<ShardNodes>,
    protocol: Protocol,
    down_at: Instant,
) -> Keeper<'a> {
    let node = &nodes.primaries[protocol as usize];
    let mark_down = |error: Error| {
        if is_logged(engine, protocol) && !matches!(node.state(), NodeState::Down(_)) {
            tracing::warn!(shard = &*nodes.name, cause = %error, "a shard is down; its commands fail until it is back");
        }
        node.set(NodeState::Down(error));
        engine.announce_change();
    };
    let (mut failures, mut search) = (0, None::<Task>);
    let mut keep_searching = || {
        if search.as_ref().is_none_or(Task::has_ended) {
            search = Some(Task::spawn(engine.clone().search(nodes.clone())));
        }
    };
    loop {
        let (began, patience) = (Instant::now(), housekeeping_timeout(&nodes.shard.read()).min(SUSPICIOUS_SILENCE));
        let mut attempt = std::pin::pin!(Keeper::open(engine, nodes, protocol));
        // A slow server may yet answer this attempt, so it goes on while the shard is looked for elsewhere.
        let error = loop {
            match timeout(patience, &mut attempt).await {
                Ok(Ok(keeper)) => return keeper,
                Ok(Err(error)) => break error,
                Err(_) if Instant::now() >= down_at => {
                    mark_down(Error::Unavailable(format!("cannot connect to shard {}: timed out", nodes.name)));
                }
                Err(_) => {}
            }
            keep_searching();
        };
        let may_return = matches!(error, Error::Unavailable(_));
        if !may_return || Instant::now() >= down_at {
            mark_down(error);
        } else if matches!(node.state(), NodeState::Opening) {
            node.set(NodeState::Away(error));
            engine.announce_change();
        }
        keep_searching();
        failures += if may_return { 1 } else { QUICK_ATTEMPTS };
        let interval = if failures > QUICK_ATTEMPTS { CHECK_INTERVAL / 2 } else { RECONNECT_INTERVAL };
        sleep_until((began + interval).into()).await;
    }
}

/// Ends once nothing that was sent on the old link can run after what will be sent on the new one.
async fn supersede(old: Arc<Link>, new: &Link) {
    if !old.is_to_same_server(new) {
        // A server that hangs never ends what is in flight on it.
        tokio::spawn(async move {
            sleep(DRAIN_WAIT).await;
            old.close("another server has been promoted");
        });
        return;
    }
    let stays_silent = async {
        sleep(DRAIN_WAIT).await;
        old.connection.silent_for(Some(DRAIN_WAIT)).await;
    };
    let is_drained = tokio::select! {
        is_drained = old.connection.ended() => is_drained,
        () = stays_silent => false,
    };
    let mut doubtful = std::mem::take(&mut *old.abandoned.lock());
    doubtful.extend(old.connection.id.filter(|_| !is_drained));
    // After a restart the same ids are other programs', and only the server's run tells that there has been none.
    let mut are_killed = !new.run.is_empty() && old.connection.id.is_some();
    for id in doubtful.into_iter().filter(|_| !new.run.is_empty()) {
        are_killed &= new.connection.query::<u64>(redis::cmd("CLIENT").arg(&["KILL", "ID"]).arg(id)).await.is_ok();
    }
    if !are_killed {
        _ = timeout(old.timeouts.connect(), old.connection.ended()).await;
    }
    old.connection.close("another connection has taken its place");
}

/// Never ends, since silence alone is judged by the timeouts of those who wait.
async fn investigate_silence(engine: &Arc<Engine>, nodes: &Arc<ShardNodes>, link: &Link) -> Error {
    let mut logged = None;
    loop {
        link.connection.silent_for(Some(SUSPICIOUS_SILENCE)).await;
        let since = link.connection.silent_since();
        if std::mem::replace(&mut logged, since) != since && is_logged(engine, link.protocol) {
            tracing::warn!(server = &*link.connection.server, "a shard is not answering; its commands wait");
        }
        // A server says nothing on the connection whose script it runs, but answers the others.
        let probe = async {
            if let Ok(connection) =
                engine.network.connect_to_busy_server(&link.shard, &link.address, Protocol::Resp2).await
                && let Some(error) = connection.busy_error().await
            {
                link.note_busy(error);
            }
        };
        tokio::join!(probe, engine.clone().search(nodes.clone()), sleep(CHECK_INTERVAL));
    }
}
