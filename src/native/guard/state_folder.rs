//! The newest layout that a proxy has followed, kept on disk so that a restart does not take it back in time.

use super::Listing;
use super::deployment::Deployment;
use super::layout::{Member, deployment_id};
use super::record::{Own, Record};
use parking_lot::Mutex;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, Once};

/// It holds one file for each deployment, in the format of a placement record. Proxies may share it.
#[derive(Debug)]
pub(crate) struct StateFolder {
    path: PathBuf,
    /// The layout to write next.
    latest: Mutex<Option<Deployment>>,
    writing: Mutex<()>,
    warning: Once,
}

/// The id that a file names, or else the one that a first use of its servers gives.
fn id_of(listing: &Listing) -> String {
    let members = || Vec::from_iter(listing.listed().all_shards().iter().map(|shard| Member::of(listing, shard)));
    listing.file().deployment.clone().unwrap_or_else(|| deployment_id(&members()))
}

impl StateFolder {
    #[cfg_attr(not(feature = "proxy"), expect(dead_code))]
    pub fn new(path: PathBuf) -> Arc<Self> {
        Arc::new(Self { path, latest: Mutex::default(), writing: Mutex::default(), warning: Once::new() })
    }

    /// What was last followed with a file of this deployment, unless that says no more than the file does.
    pub fn recall(&self, listing: &Listing) -> Option<Deployment> {
        let latest = self.latest.lock().clone();
        let remembered = latest.or_else(|| self.read(&id_of(listing)))?;
        (remembered.epoch > 1 || listing.file().deployment.is_some()).then_some(remembered)
    }

    /// Writes on another thread, so that no cut-over waits for a disk.
    pub fn remember(self: &Arc<Self>, listing: &Listing, deployment: &Deployment) {
        let mut latest = self.latest.lock();
        if deployment.is_unrecorded() || latest.as_ref().is_some_and(|it| it == deployment || it.outranks(deployment)) {
            return;
        }
        *latest = Some(deployment.clone());
        let (folder, ids) = (self.clone(), [id_of(listing), deployment.deployment.clone()]);
        tokio::task::spawn_blocking(move || {
            if let Err(error) = ids.iter().try_for_each(|id| folder.write(id)) {
                folder.warning.call_once(|| {
                    let folder = folder.path.display();
                    tracing::warn!(%folder, %error, "cannot write the state, so a restart forgets the topology; name another folder with --state");
                });
            }
        });
    }

    /// An id comes from a file or a server, and must not be able to name another folder.
    fn file(&self, id: &str) -> PathBuf {
        self.path.join(format!("{}.json", id.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_")))
    }

    fn read(&self, id: &str) -> Option<Deployment> {
        let file = self.file(id);
        let record = Record::parse(&std::fs::read(&file).ok()?);
        let warn = |_: &_| tracing::warn!(file = %file.display(), "the state is damaged, and is replaced");
        Some(record.inspect_err(warn).ok()?.deployment)
    }

    fn write(&self, id: &str) -> io::Result<()> {
        let _turn = self.writing.lock();
        let latest = self.latest.lock().clone().expect("it is set before any write");
        if self.read(id).is_some_and(|stored| stored == latest || stored.outranks(&latest)) {
            return Ok(());
        }
        std::fs::create_dir_all(&self.path)?;
        let mut draft = tempfile::NamedTempFile::new_in(&self.path)?;
        draft.write_all(&Record::new(Own::default(), latest).encode())?;
        draft.as_file().sync_all()?;
        draft.persist(self.file(id))?;
        Ok(())
    }
}
