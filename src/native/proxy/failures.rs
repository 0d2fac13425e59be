//! How a failure reaches a caller of a Redis port.
//!
//! Libraries are built to outlive two things: a lost connection, and `LOADING`. Many take any other error for a bug, and
//! some exit. But after either of the two a library may send its whole pipeline again, so they are used only where that
//! repeats nothing on another shard.

use super::caller::Caller;
use crate::native::Error;
use crate::native::engine::Pipeline;
use bytes::Bytes;

impl Caller {
    /// The error reply, or `None` if the connection is to close. The failed command `is_last` if no more have come.
    #[cold]
    pub fn report(&self, error: &Error, is_last: bool) -> Option<Bytes> {
        let is_all_down = || self.engine.view().is_some_and(|view| view.is_all_down(self.role()));
        match (error, self.session.writes.pipeline) {
            (_, Pipeline::MustNotRepeat) => Some(error.to_frame()),
            (Error::Unavailable(_), _) if is_all_down() => None,
            (Error::OutcomeUnknown(cause), Pipeline::HasNoEffect | Pipeline::OnFailedShard(_)) => {
                tracing::debug!(cause, "closing the connection of a caller whose command may have run");
                None
            }
            (Error::Unavailable(cause), Pipeline::HasNoEffect) if is_last => Some(loading(cause).to_frame()),
            _ => Some(error.to_frame()),
        }
    }

    /// Whether a command should wait for the replies before it, and not fail. With one shard that holds up nothing else.
    pub fn outwaits(&self, error: &Error) -> bool {
        let has_one_shard = || self.engine.view().is_some_and(|view| view.deployment.shards.len() == 1);
        matches!(error, Error::Unavailable(_)) && self.session.is_patient && self.has_replies() && has_one_shard()
    }

    /// A transaction counts as one command. It should fail before `EXEC`, since some libraries overlook an error there.
    pub fn failure_in_transaction(&self, error: Error) -> Error {
        let transaction = self.transaction.as_ref().filter(|_| self.has_connection);
        match (error, transaction, self.session.writes.pipeline) {
            (Error::Unavailable(cause), Some(open), Pipeline::HasNoEffect) if !open.is_closed => loading(&cause),
            (Error::Unavailable(cause), Some(_), Pipeline::HasNoEffect) => Error::OutcomeUnknown(cause),
            (error, ..) => error,
        }
    }
}

fn loading(cause: &str) -> Error {
    Error::coded("LOADING", &format!("UNAVAILABLE {cause}"))
}
