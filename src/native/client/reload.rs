//! Gives a running client other logins and settings.

use super::Client;
use crate::Topology;
use crate::native::engine::Task;
use crate::native::{Error, Result};
use std::path::PathBuf;
use tokio::sync::watch;

/// Keeps a client in step with a file until it is dropped.
#[derive(Debug)]
#[must_use = "the file is watched only while this lives"]
pub struct FileWatch {
    _task: Task,
    _client: Client,
    outcomes: watch::Receiver<Result<String>>,
}

impl FileWatch {
    /// Waits for the file to change. Gives the fingerprint of the topology now serving, or why the old one still is.
    pub async fn changed(&mut self) -> Result<String> {
        self.outcomes.changed().await.map_err(|_| Error::Unavailable("the runtime has shut down".to_owned()))?;
        self.outcomes.borrow_and_update().clone()
    }
}

impl Client {
    /// Has this client and its clones connect as another topology says: with its logins, timeouts and replicas.
    /// Following a migration takes no reload.
    ///
    /// It first tries the primaries. If any refuses the new settings, the old ones go on serving. One that is down does
    /// not stop the switch. Commands in flight finish on their connections.
    pub async fn reload(&self, topology: Topology) -> Result<()> {
        self.engine().reload(topology.into(), true).await
    }

    /// Calls [`reload`](Self::reload) whenever this file changes. A file that is invalid or refused is reported to
    /// `tracing` and to the [`FileWatch`]. It must be called inside a Tokio runtime.
    pub fn watch_file(&self, path: impl Into<PathBuf>) -> FileWatch {
        let ((sender, outcomes), client) = (watch::channel(Ok(String::new())), self.clone());
        let report =
            move |outcome: Result<&_>| _ = sender.send_replace(outcome.map(|_| client.topology().fingerprint()));
        let task = Task::spawn(self.engine().clone().follow_file(path.into(), true, report));
        FileWatch { _task: task, _client: self.clone(), outcomes }
    }
}
