//! The answer for a command that cannot be sent now.

use crate::native::{Error, Result};
use futures_util::future::BoxFuture;
use std::time::Duration;

/// Why a command cannot be sent now.
pub(crate) enum Stall {
    /// It may be sent once the view or a link changes. Past the timeout it fails with this cause.
    Wait {
        cause: String,
        timeout: Option<Duration>,
    },
    /// It may be sent once this has ended, and fails if this does.
    Until(BoxFuture<'static, Result<()>>),
    Fail(Error),
}

impl Stall {
    #[cold]
    pub fn until(event: impl Future<Output = Result<()>> + Send + 'static) -> Self {
        Self::Until(Box::pin(event))
    }

    /// For a command that cannot wait.
    pub fn into_error(self) -> Error {
        match self {
            Self::Wait { cause, .. } => Error::Unavailable(cause),
            Self::Until(_) => Error::Unavailable("its shard is busy".to_owned()),
            Self::Fail(error) => error,
        }
    }
}

impl From<Error> for Stall {
    fn from(error: Error) -> Self {
        Self::Fail(error)
    }
}
