//! The answer for a command that cannot be sent now.

use crate::native::Error;
use std::time::Duration;

/// Why a command cannot be sent now.
#[derive(Debug)]
pub(crate) enum Stall {
    /// It may be sent once something changes. Past the timeout it fails with this cause.
    Wait {
        cause: String,
        timeout: Option<Duration>,
    },
    Fail(Error),
}

impl Stall {
    /// For a command that cannot wait.
    #[cfg(feature = "proxy")]
    pub fn into_error(self) -> Error {
        match self {
            Self::Wait { cause, .. } => Error::Unavailable(cause),
            Self::Fail(error) => error,
        }
    }
}

impl From<Error> for Stall {
    fn from(error: Error) -> Self {
        Self::Fail(error)
    }
}
