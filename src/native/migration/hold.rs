//! Has a source's clients stop sending some commands, for as long as a lease lives.
//!
//! First the record only asks them to listen closely, which takes as long as the slowest needs and holds nothing up.
//! Then comes the hold itself. A client that is slow to answer that gets more tries, and only then is disconnected.

use super::server::Server;
use super::{Options, problems};
use crate::native::admin::callers::{self, Callers};
use crate::native::admin::lock::transaction;
use crate::native::admin::writer::LockedPrimary;
use crate::native::guard::layout::random_id;
use crate::native::guard::names::Answer;
use crate::native::guard::record::{LEASE, LEASE_KEY};
use crate::native::net::Connection;
use crate::native::{Error, Result};
use std::time::{Duration, Instant};

const RENEWAL_INTERVAL: Duration = Duration::from_millis(100);

/// A client looks at a record twice a second at worst, and lets a blocked command end its slice of one second.
const READY_WAIT: Duration = Duration::from_millis(2500);

/// How long each try at a hold waits for the clients. After the last, those that have not answered are disconnected.
pub(super) const HOLD_WAITS_MS: [u64; 6] = [25, 25, 35, 70, 150, 400];

pub(super) struct Lease<'a> {
    server: &'a LockedPrimary,
    pub id: String,
}

impl<'a> Lease<'a> {
    pub async fn take(server: &'a LockedPrimary) -> Result<Self> {
        let (id, mut commands) = (random_id(), transaction());
        commands.add(&[b"SET", LEASE_KEY.as_bytes(), id.as_bytes(), b"PX", LEASE.as_millis().to_string().as_bytes()]);
        server.writer().await.run(commands).await.map(|()| Self { server, id })
    }

    pub async fn copy_to(&self, successor: &Connection) -> Result<()> {
        successor.query(&redis::Cmd::pset_ex(LEASE_KEY, &self.id, LEASE.as_millis() as u64)).await
    }

    /// Keeps it alive while `work` goes on. One that has lapsed stays so.
    pub async fn during<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let renewals = async {
            loop {
                tokio::time::sleep(RENEWAL_INTERVAL).await;
                renew(&self.server.reader, LEASE).await?;
            }
        };
        tokio::select! {
            outcome = work => outcome,
            lost = renewals => lost,
        }
    }

    pub async fn give_up(self) -> Result<()> {
        let mut commands = transaction();
        commands.add(&[b"DEL", LEASE_KEY.as_bytes()]);
        self.server.writer().await.run(commands).await
    }
}

/// Gives the lease on a server this time from now, and says whether it was still alive.
pub(super) async fn renew(server: &Connection, time: Duration) -> Result<bool> {
    server.query(&redis::Cmd::pexpire(LEASE_KEY, time.as_millis() as i64)).await
}

/// Waits for every client to have seen a revision of the record that holds nothing yet.
pub(super) async fn await_ready(server: &Server, revision: &str, options: &Options) -> Result<()> {
    await_answers(server, revision, options, READY_WAIT, true).await.map(drop)
}

/// Says whether every client has seen a revision of the record within this time. If it `insists`, those that have not are
/// disconnected, and must read the record before they send anything more.
pub(super) async fn await_answers(
    server: &Server,
    revision: &str,
    options: &Options,
    wait: Duration,
    insists: bool,
) -> Result<bool> {
    let (started, database) = (Instant::now(), server.shard.settings().database);
    let list = async |connection| match Callers::of(connection, database, &options.allowed_connections).await {
        Err(Error::Redis(_)) if options.stopped => Ok(Callers::default()),
        Err(Error::Redis(_)) => Err(Error::Refused(problems::lacks_client(&server.reader.server))),
        callers => callers,
    };
    loop {
        let is_late = started.elapsed() >= wait;
        let Callers { mut links, others, .. } = list(&server.reader).await?;
        links.retain(|_, link| !matches!(&link.answer, Some(Answer::Seen(seen)) if seen == revision));
        let refusal = links.values().find_map(|link| match &link.answer {
            // Until it has looked again, a client may still object to rules that have since been corrected.
            Some(Answer::Objects(cause)) if is_late => {
                Some(format!("the client at {} objects: {cause}; correct the \"keys\" rules", link.address))
            }
            Some(Answer::Unready(cause)) if is_late && wait == READY_WAIT => Some(format!(
                "the client at {} cannot follow: {cause}; give it what it lacks, or stop it",
                link.address
            )),
            _ => None,
        });
        let (certain, opening): (Vec<_>, Vec<_>) = others.into_iter().partition(|(_, other)| other.is_certain);
        if let Some(refusal) = refusal {
            return Err(Error::Refused(refusal));
        } else if !certain.is_empty() {
            let problem = problems::callers_problem(&Vec::from_iter(certain.into_iter().map(|(_, other)| other)));
            return Err(if options.wait { Error::Unavailable(problem) } else { Error::Refused(problem) });
        } else if links.is_empty() && opening.is_empty() {
            return Ok(true);
        } else if is_late && insists {
            let silent = links.values().flat_map(|link| &link.connections).chain(opening.iter().map(|(id, _)| id));
            callers::end(&server.reader, silent.collect::<Vec<_>>()).await?;
            // A client that is paused must not wake up and read a replica from which the keys have since been trimmed.
            for replica in &server.replicas {
                let theirs = list(replica).await?.links;
                let theirs = theirs.iter().filter(|((client, _), _)| links.keys().any(|(silent, _)| silent == client));
                callers::end(replica, theirs.flat_map(|(_, link)| &link.connections).collect::<Vec<_>>()).await?;
            }
            // Any connection that is opened from now on reads the record first.
            return Ok(true);
        } else if is_late {
            return Ok(false);
        }
        tokio::time::sleep((started.elapsed() / 16).min(Duration::from_millis(10))).await;
    }
}
