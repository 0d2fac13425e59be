//! What can go wrong, sorted by what the caller can do about it.

use crate::InvalidTopology;
use redis::RedisError;

/// The result of an operation on the servers.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation failed. No message holds a credential.
///
/// Commands on a [`Handle`](super::Handle) fail with redis-rs's own error type, and `Error::from` turns that back into
/// this one.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A server could not be reached in time. The command did not run, and is safe to send again.
    #[error("{0}")]
    Unavailable(String),
    /// The command was sent and no reply came. It may have run, or may still run, and it is not sent again.
    #[error("{0}")]
    OutcomeUnknown(String),
    /// The servers' data does not follow this topology, so serving would hide some of it. The command did not run.
    #[error("{0}")]
    Placement(String),
    /// It would be unsafe, so it was not done. The message names the alternative.
    #[error("{0}")]
    Refused(String),
    /// The topology, a secret or a file that it names cannot be used.
    #[error("{0}")]
    Config(String),
    /// Redis answered with an error, or with a reply of another type than was asked for.
    #[error(transparent)]
    Redis(RedisError),
}

impl Error {
    /// The word that `RedisError::code` and the `kind` label of the error metric give.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Unavailable(_) => "UNAVAILABLE",
            Self::OutcomeUnknown(_) => "OUTCOMEUNKNOWN",
            Self::Placement(_) => "PLACEMENT",
            Self::Refused(_) => "REFUSED",
            Self::Config(_) => "CONFIG",
            Self::Redis(_) => "REDIS",
        }
    }

    /// For a failure in a step before the caller's command, which therefore did not run.
    pub(crate) fn before_sending(self) -> Self {
        match self {
            Self::OutcomeUnknown(message) => Self::Unavailable(message.replace(MAY_HAVE_RUN, "")),
            other => other,
        }
    }

    pub(crate) fn outcome_unknown(cause: impl std::fmt::Display) -> Self {
        Self::OutcomeUnknown(format!("{cause}{MAY_HAVE_RUN}"))
    }

    pub(crate) fn is_reply(&self, code: &str) -> bool {
        matches!(self, Self::Redis(error) if error.code() == Some(code))
    }
}

const MAY_HAVE_RUN: &str = "; outcome unknown: the command may have run, and was not sent again";

impl From<Error> for RedisError {
    fn from(error: Error) -> Self {
        match error {
            Error::Redis(error) => error,
            ours => redis::make_extension_error(ours.code().to_owned(), Some(ours.to_string())),
        }
    }
}

impl From<RedisError> for Error {
    fn from(error: RedisError) -> Self {
        let variants = [Self::Unavailable, Self::OutcomeUnknown, Self::Placement, Self::Refused, Self::Config];
        match variants.into_iter().find(|variant| error.code() == Some(variant(String::new()).code())) {
            Some(variant) => variant(error.detail().unwrap_or_default().to_owned()),
            None => Self::Redis(error),
        }
    }
}

impl From<redis::ParsingError> for Error {
    fn from(error: redis::ParsingError) -> Self {
        Self::Redis(error.into())
    }
}

impl From<InvalidTopology> for Error {
    fn from(invalid: InvalidTopology) -> Self {
        Self::Config(invalid.to_string())
    }
}
