//! What can go wrong, sorted by what the caller can do about it.

use crate::InvalidTopology;
use redis::{RedisError, RetryMethod};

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
    #[error("{0}; outcome unknown: the command may have run, and was not sent again")]
    OutcomeUnknown(String),
    /// The placement records do not show that this server holds the data. The command did not run.
    #[error("{0}")]
    Placement(String),
    /// It would be unsafe, so it was not done. The message names the alternative.
    #[error("{0}")]
    Refused(String),
    /// The topology, a secret or a file that it names cannot be used.
    #[error("{0}")]
    Config(String),
    /// Redis answered with an error, or with a reply of another type than was asked for.
    #[error("{0}")]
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

    /// Whether and when the command may be sent again.
    ///
    /// Ask this one, and not the `RedisError`: redis-rs answers `NoRetry` for every code that it does not know.
    pub fn retry_method(&self) -> RetryMethod {
        match self {
            Self::Unavailable(_) => RetryMethod::WaitAndRetry,
            Self::Redis(error) => error.retry_method(),
            _ => RetryMethod::NoRetry,
        }
    }

    /// For a failure in a step before the caller's command, which therefore did not run.
    pub(crate) fn before_sending(self) -> Self {
        match self {
            Self::OutcomeUnknown(cause) => Self::Unavailable(cause),
            other => other,
        }
    }

    pub(crate) fn is_reply(&self, code: &str) -> bool {
        matches!(self, Self::Redis(error) if error.code() == Some(code))
    }

    /// The error reply that stands for this error.
    #[cfg(feature = "proxy")]
    pub(crate) fn to_frame(&self) -> bytes::Bytes {
        let text = match self {
            Self::Redis(error) => format!("{} {}", error.code().unwrap_or("ERR"), error.detail().unwrap_or_default()),
            ours => format!("{} {}", ours.code(), ours.cause()),
        };
        crate::native::resp::write::error(&text).into()
    }

    /// An error with one of Redis's own codes.
    pub(crate) fn coded(code: &str, text: &str) -> Self {
        Self::Redis(redis::make_extension_error(code.to_owned(), Some(text.to_owned())))
    }

    pub(crate) fn from_code(code: &str, cause: &str) -> Option<Self> {
        let variants = [Self::Unavailable, Self::OutcomeUnknown, Self::Placement, Self::Refused, Self::Config];
        variants.into_iter().find(|variant| variant(String::new()).code() == code).map(|variant| variant(cause.into()))
    }

    fn cause(&self) -> String {
        if let Self::OutcomeUnknown(cause) = self { cause.clone() } else { self.to_string() }
    }
}

impl From<Error> for RedisError {
    fn from(error: Error) -> Self {
        match error {
            Error::Redis(error) => error,
            ours => redis::make_extension_error(ours.code().to_owned(), Some(ours.cause())),
        }
    }
}

impl From<RedisError> for Error {
    fn from(error: RedisError) -> Self {
        let ours = error.code().and_then(|code| Self::from_code(code, error.detail().unwrap_or_default()));
        ours.unwrap_or(Self::Redis(error))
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
