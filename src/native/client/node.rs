//! One server's link, made when first needed and again whenever it is lost.

use super::link::Link;
use crate::native::net::{Deadline, Deployment, patience};
use crate::native::{Error, Result};
use crate::topology::Address;
use arc_swap::ArcSwapOption;
use futures_util::future::{BoxFuture, FutureExt, Shared};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// How long a failure to connect stands for the next attempt, so that a server that is down is not flooded.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

type Attempt = Shared<BoxFuture<'static, Result<Arc<Link>>>>;

pub(super) struct Node {
    deployment: Arc<Deployment>,
    shard: usize,
    /// `None` for the primary, whose address Sentinels may change.
    pub replica: Option<Address>,
    link: ArcSwapOption<Link>,
    attempts: Mutex<Attempts>,
}

#[derive(Default)]
struct Attempts {
    running: Option<Attempt>,
    last_failure: Option<Failure>,
    any_finished: bool,
}

#[derive(Clone)]
struct Failure {
    error: Error,
    at: Instant,
    was_silent: bool,
}

impl Node {
    pub fn new(deployment: &Arc<Deployment>, shard: usize, replica: Option<Address>) -> Arc<Self> {
        Arc::new(Self {
            deployment: deployment.clone(),
            shard,
            replica,
            link: Default::default(),
            attempts: Default::default(),
        })
    }

    pub fn live_link(&self) -> Option<Arc<Link>> {
        self.link.load_full().filter(|link| link.is_live())
    }

    pub async fn link(self: &Arc<Self>, deadline: Deadline) -> Result<Arc<Link>> {
        match self.live_link() {
            Some(link) => Ok(link),
            None => Box::pin(self.wait_for_link(deadline)).await,
        }
    }

    async fn wait_for_link(self: &Arc<Self>, deadline: Deadline) -> Result<Arc<Link>> {
        deadline.limit(self.attempt()?).await.unwrap_or_else(|| {
            Err(Error::Unavailable(format!(
                "cannot connect to shard {}: timed out",
                self.deployment.shard(self.shard).name()
            )))
        })
    }

    /// For a server that the caller can do without. Only the first attempt is waited for, and with half the time.
    pub async fn optional_link(self: &Arc<Self>, deadline: Deadline) -> Option<Arc<Link>> {
        if let Some(link) = self.live_link() {
            return Some(link);
        }
        let is_first = !self.attempts.lock().expect("no holder panics").any_finished;
        let attempt = self.attempt().ok().filter(|_| is_first)?;
        Box::pin(deadline.halved().limit(attempt)).await?.ok()
    }

    /// Joins the attempt that is running, or starts one. It is a task of its own, so no caller's deadline cuts it short.
    fn attempt(self: &Arc<Self>) -> Result<Attempt> {
        let mut attempts = self.attempts.lock().expect("no holder panics");
        if let Some(link) = self.live_link() {
            return Ok(std::future::ready(Ok(link)).boxed().shared());
        }
        let failure = attempts.last_failure.clone();
        if let Some(failure) = failure.as_ref().filter(|failure| failure.at.elapsed() < RETRY_PAUSE) {
            return Err(failure.error.clone());
        }
        let attempt = attempts.running.get_or_insert_with(|| {
            let task = tokio::spawn(self.clone().connect());
            task.map(|joined| joined.unwrap_or_else(|error| Err(Error::Unavailable(error.to_string()))))
                .boxed()
                .shared()
        });
        // Callers do not queue behind a server that has just let one attempt time out.
        match failure.filter(|failure| failure.was_silent && failure.at.elapsed() < self.patience()) {
            Some(failure) => Err(failure.error),
            None => Ok(attempt.clone()),
        }
    }

    async fn connect(self: Arc<Self>) -> Result<Arc<Link>> {
        let started = Instant::now();
        self.link.store(None);
        let result = Link::open(&self.deployment, self.shard, self.replica.as_ref()).await;
        let mut attempts = self.attempts.lock().expect("no holder panics");
        if let (Err(error), None) = (&result, &attempts.last_failure) {
            tracing::warn!(shard = self.deployment.shard(self.shard).name(), %error, "a server cannot serve");
        }
        let was_silent = started.elapsed() >= self.patience();
        let last_failure =
            result.as_ref().err().map(|error| Failure { error: error.clone(), at: Instant::now(), was_silent });
        self.link.store(result.as_ref().ok().cloned());
        *attempts = Attempts { running: None, last_failure, any_finished: true };
        result
    }

    fn patience(&self) -> Duration {
        patience(self.deployment.shard(self.shard))
    }
}
