//! One point in time that every step of a command must meet.

use futures_util::FutureExt;
use std::time::Duration;
use tokio::time::Instant;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Deadline(Option<Instant>);

impl Deadline {
    pub fn after(timeout: impl Into<Option<Duration>>) -> Self {
        Self::since(std::time::Instant::now(), timeout.into())
    }

    pub fn since(start: std::time::Instant, timeout: Option<Duration>) -> Self {
        Self(timeout.and_then(|timeout| start.checked_add(timeout)).map(Instant::from))
    }

    /// For a step that has an alternative, and so must end even if the command need not.
    pub fn or_after(self, timeout: Duration) -> Self {
        if self.0.is_some() { self } else { Self::after(timeout) }
    }

    /// Half the time that is left, which keeps the other half for a second choice.
    pub fn halved(self) -> Self {
        Self(self.0.map(|end| end - end.saturating_duration_since(Instant::now()) / 2))
    }

    pub fn has_passed(self) -> bool {
        self.0.is_some_and(|end| end <= Instant::now())
    }

    /// The future's output, unless the deadline comes first.
    ///
    /// This is on every command's path. An `async fn` would hold the future twice, and copying that shows in a profile.
    pub fn limit<F: Future>(self, future: F) -> impl Future<Output = Option<F::Output>> {
        match self.0 {
            Some(end) => tokio::time::timeout_at(end, future).map(Result::ok).left_future(),
            None => future.map(Some).right_future(),
        }
    }
}
