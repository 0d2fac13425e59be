//! Replaces the topology of a running client.

use super::Client;
use super::routing::Routing;
use crate::Topology;
use crate::native::net::{Deadline, concurrently, patience};
use crate::native::{Error, Result};
use crate::topology::MAX_FILE_BYTES;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;

/// The file is read rather than watched for events, which also sees a swapped symlink or a network mount change.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A file that the servers refuse, such as the final one before its migration ends, is tried again this often.
const RETRY_INTERVAL: Duration = Duration::from_secs(2);

/// Keeps a client in step with a file until it is dropped.
#[derive(Debug)]
#[must_use = "the file is watched only while this lives"]
pub struct FileWatch {
    task: tokio::task::AbortHandle,
    outcomes: watch::Receiver<Result<String>>,
}

impl FileWatch {
    /// Waits for the file to change. Gives the fingerprint of the topology now serving, or why the old one still is.
    pub async fn changed(&mut self) -> Result<String> {
        self.outcomes.changed().await.map_err(|_| Error::Unavailable("the runtime has shut down".to_owned()))?;
        self.outcomes.borrow_and_update().clone()
    }
}

impl Drop for FileWatch {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Client {
    /// Switches this client and its clones to another topology. Commands in flight finish under the old one.
    ///
    /// It first connects to the new primaries. If any refuses the topology, the old one goes on serving. One that is
    /// down does not stop the switch.
    pub async fn reload(&self, topology: Topology) -> Result<()> {
        let _turn = self.0.reloading.lock().await;
        let routing = Routing::new(topology, &self.0.options)?;
        let links = routing.shards.iter().map(|nodes| nodes.primary.link(Deadline::after(patience(nodes.shard()))));
        let links = concurrently(links).await;
        // With no server to vouch for it, a topology is more likely wrong than all of them down.
        let is_vouched_for = links.iter().any(Result::is_ok);
        for error in links.into_iter().filter_map(Result::err) {
            if !is_vouched_for || !matches!(error, Error::Unavailable(_)) {
                return Err(error);
            }
        }
        tracing::info!(fingerprint = routing.deployment.topology.fingerprint(), "serving a new topology");
        self.0.routing.store(Arc::new(routing));
        Ok(())
    }

    /// Calls [`reload`](Self::reload) whenever this file changes. A file that is invalid or refused is reported to
    /// `tracing` and to the [`FileWatch`]. It must be called inside a Tokio runtime.
    pub fn watch_file(&self, path: impl Into<PathBuf>) -> FileWatch {
        let (sender, outcomes) = watch::channel(Ok(String::new()));
        FileWatch { task: tokio::spawn(self.clone().follow(path.into(), sender)).abort_handle(), outcomes }
    }

    async fn follow(self, path: PathBuf, outcomes: watch::Sender<Result<String>>) {
        let (mut handled_text, mut reported) = (None, None);
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let file = path.clone();
            let Ok(text) = tokio::task::spawn_blocking(move || read_file(&file)).await else { return };
            if text.as_ref().is_ok_and(|text| handled_text.as_ref() == Some(text)) {
                continue;
            }
            let topology = text.clone().and_then(|text| Ok(Topology::parse(&text)?));
            let outcome = match &topology {
                Ok(topology) if topology.file() == self.routing().deployment.topology.file() && reported.is_none() => {
                    handled_text = text.ok();
                    continue;
                }
                Ok(topology) => self.reload(topology.clone()).await.map(|()| topology.fingerprint()),
                Err(error) => Err(error.clone()),
            };
            let was_refused = topology.is_ok() && outcome.is_err();
            handled_text = text.ok().filter(|_| !was_refused);
            let failure = outcome.as_ref().err().map(Error::to_string);
            if failure.is_none() || failure != reported {
                if let Some(error) = &failure {
                    tracing::error!(file = %path.display(), error, "the old topology goes on serving");
                }
                outcomes.send_replace(outcome).ok();
            }
            reported = failure;
            if was_refused {
                tokio::time::sleep(RETRY_INTERVAL).await;
            }
        }
    }
}

/// Reads no further than just past the size limit, which the parser then reports.
pub(super) fn read_file(path: &Path) -> Result<String> {
    std::fs::File::open(path)
        .and_then(|file| std::io::read_to_string(file.take(MAX_FILE_BYTES as u64 + 1)))
        .map_err(|error| Error::Config(format!("cannot read {}: {error}", path.display())))
}
