//! Reloads an engine's logins and settings whenever their file changes.

use super::Engine;
use crate::native::guard::Listing;
use crate::native::{Error, Result};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

/// The file is read rather than watched for events, which also sees a swapped symlink or a network mount change.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A file that the servers refuse is tried again this often.
const RETRY_INTERVAL: Duration = Duration::from_secs(2);

impl Engine {
    /// Reports each change of the file: the listing that now serves, or why the old one still does.
    pub async fn follow_file(self: Arc<Self>, path: PathBuf, may_switch: bool, report: impl Fn(Result<&Listing>)) {
        let (mut handled_text, mut reported) = (None, None);
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let file = path.clone();
            let Ok(text) = tokio::task::spawn_blocking(move || Listing::read_text(&file)).await else { return };
            if text.as_ref().is_ok_and(|text| handled_text.as_ref() == Some(text)) {
                continue;
            }
            let listing = text.clone().and_then(|text| Ok(Listing::parse(&text)?));
            let outcome = match &listing {
                Ok(listing) if listing.file() == self.listing().file() && reported.is_none() => {
                    handled_text = text.ok();
                    continue;
                }
                Ok(listing) => self.reload(listing.clone(), may_switch).await.map(|()| listing),
                Err(error) => Err(error.clone()),
            };
            let was_refused = listing.is_ok() && outcome.is_err();
            handled_text = text.ok().filter(|_| !was_refused);
            let failure = outcome.as_ref().err().map(Error::to_string);
            if failure.is_none() || failure != reported {
                if let Some(error) = failure.as_ref().filter(|_| !self.options.is_quiet) {
                    tracing::error!(file = %path.display(), error, "the old topology goes on serving");
                }
                report(outcome);
            }
            reported = failure;
            if was_refused {
                tokio::time::sleep(RETRY_INTERVAL).await;
            }
        }
    }
}
