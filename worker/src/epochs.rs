//! Keeps a proxy that lags, among several behind one URL, from taking the Worker back to an older placement.

use crate::failure::Fault;
use shardwise::topology::TopologyFile;

/// The newest epoch of each deployment that has been served. Those of two deployments do not compare.
#[derive(Default)]
pub struct Epochs(Vec<(Option<String>, u32)>);

impl Epochs {
    /// Notes the file's epoch, unless it is older than one noted before.
    pub fn advance(&mut self, file: &TopologyFile) -> Result<(), Fault> {
        let older = |detail: &str| Err(Fault::new("the proxy gave an older topology", detail));
        let is_first = self.0.is_empty();
        match (file.epoch, self.0.iter_mut().find(|(deployment, _)| *deployment == file.deployment)) {
            (None, _) if is_first => {}
            (None, _) => return older("it has no epoch"),
            (Some(epoch), Some((_, newest))) if epoch < *newest => {
                return older(&format!("its epoch is {epoch}, and this Worker has served {newest}"));
            }
            (Some(epoch), Some((_, newest))) => *newest = epoch,
            (Some(epoch), None) => self.0.push((file.deployment.clone(), epoch)),
        }
        Ok(())
    }
}
