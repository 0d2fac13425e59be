//! The names of the keys that are written on a source while it is being copied.

use crate::native::admin::census::Standing;
use crate::native::engine::Task;
use crate::native::guard::deployment::Deployment;
use crate::native::guard::record::{FENCE_KEY, is_reserved};
use crate::native::net::{ADMIN_NAME, Connection, Network, Replies, parse};
use crate::native::resp::write::Commands;
use crate::native::resp::{Item, Protocol, Reader};
use crate::native::{Error, Result};
use bytes::Bytes;
use parking_lot::Mutex;
use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;

/// Names from the server's other databases come too, so there can be any number of these. The check of each cut-over
/// needs only one that is real.
const MAX_SUSPECTS: usize = 50_000;
const PING_INTERVAL: Duration = Duration::from_millis(300);

pub(super) struct Tracker {
    connection: Arc<Connection>,
    pub names: Arc<Mutex<Names>>,
    /// The last mark that has come back, or why the names can no longer be trusted.
    mark: watch::Receiver<Result<u64>>,
    marks_sent: u64,
    _task: Task,
}

#[derive(Default)]
pub(super) struct Names {
    /// Keys that leave, and whose copies may be out of date.
    pub written: HashSet<Bytes>,
    /// Keys that were written after their cut-over, as a script can do with the key of another id.
    pub late: HashSet<Bytes>,
    /// Keys that match no rule or do not belong here, if they are in this database.
    pub suspects: HashSet<Bytes>,
}

impl Tracker {
    pub async fn start(
        network: &Network,
        server: &super::server::Server,
        deployment: Deployment,
        source: usize,
    ) -> Result<Self> {
        let connection = Arc::new(network.connect(&server.shard, &server.address, ADMIN_NAME, Protocol::Resp3).await?);
        let mut frames = connection.listen()?;
        connection.send(&Commands::of(&[b"CLIENT", b"TRACKING", b"ON", b"BCAST"]).bytes, 0)?;
        parse::<()>(&frames.next().await?)?;
        let (names, (marks, mark)) = (Arc::<Mutex<Names>>::default(), watch::channel(Ok(0)));
        let task = Task::spawn(listen(connection.clone(), frames, deployment, source, names.clone(), marks));
        Ok(Self { connection, names, mark, marks_sent: 0, _task: task })
    }

    /// Waits for the names of all writes that have been acknowledged so far.
    ///
    /// Redis sends names at the end of a turn of its event loop, perhaps after a reply from that turn. So it takes two.
    pub async fn drain(&mut self) -> Result<()> {
        for _ in 0..2 {
            self.marks_sent += 1;
            self.connection.send(&Commands::of(&[b"ECHO", self.marks_sent.to_string().as_bytes()]).bytes, 0)?;
            let wanted = self.marks_sent;
            let reached = self.mark.wait_for(|mark| mark.as_ref().map_or(true, |&mark| mark >= wanted)).await;
            reached.map_err(|_| Error::Unavailable("the runtime has shut down".to_owned()))?.clone()?;
        }
        Ok(())
    }
}

async fn listen(
    connection: Arc<Connection>,
    mut frames: Replies,
    deployment: Deployment,
    source: usize,
    names: Arc<Mutex<Names>>,
    marks: watch::Sender<Result<u64>>,
) {
    let mut pings = tokio::time::interval(PING_INTERVAL);
    let failure = loop {
        let frame = tokio::select! {
            biased;
            frame = frames.next() => match frame {
                Ok(frame) => frame,
                Err(error) => break error.before_sending().to_string(),
            },
            _ = pings.tick() => {
                _ = connection.send(&Commands::of(&[b"PING"]).bytes, 0);
                continue;
            }
        };
        let mut reader = Reader(&frame);
        match reader.item() {
            Item::Sequence(2) if reader.text() == b"invalidate" => match reader.item() {
                Item::Sequence(count) => {
                    let mut names = names.lock();
                    (0..count).for_each(|_| names.add(reader.text(), &deployment, source));
                }
                // Some database has been flushed. If it is ours, the token has gone with it.
                _ => _ = connection.send(&Commands::of(&[b"EXISTS", FENCE_KEY]).bytes, 0),
            },
            Item::Integer(0) => break format!("{} has been flushed", connection.server),
            Item::Bulk(mark) => _ = marks.send(Ok(String::from_utf8_lossy(mark).parse().unwrap_or(0))),
            Item::Error(text) => break String::from_utf8_lossy(text).into_owned(),
            _ => {}
        }
    };
    _ = marks.send(Err(Error::Unavailable(format!("the writes during the copy are no longer known: {failure}"))));
}

impl Names {
    fn add(&mut self, key: &[u8], deployment: &Deployment, source: usize) {
        let unit = deployment.unit_of(key, source);
        let has_left = || unit.is_some_and(|unit| deployment.locate(unit).1.is_none());
        let set = match Standing::of(deployment, unit, source) {
            _ if is_reserved(key) => return,
            Standing::Leaving(_) => &mut self.written,
            Standing::Copy if has_left() => &mut self.written,
            Standing::Misplaced | Standing::Unmatched if self.suspects.len() < MAX_SUSPECTS => &mut self.suspects,
            _ => return,
        };
        if !set.contains(key) {
            set.insert(Bytes::copy_from_slice(key));
        }
    }
}
