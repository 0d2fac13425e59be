//! A bounded pool of connections that one caller at a time may use.

use crate::native::net::{Connection, Deadline};
use crate::native::{Error, Result};
use std::sync::{Arc, Mutex};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub(super) struct Pool {
    size: u32,
    places: Arc<Semaphore>,
    idle: Arc<Mutex<Vec<Connection>>>,
}

/// A connection on loan. Dropping it closes it, since a command may still be running there: use [`Lease::release`].
pub(super) struct Lease {
    pub connection: Connection,
    /// The connection's own, which a borrower may lengthen for a while.
    timeout: std::time::Duration,
    idle: Arc<Mutex<Vec<Connection>>>,
    _place: OwnedSemaphorePermit,
}

impl Pool {
    pub fn new(size: u32) -> Self {
        Self { size, places: Arc::new(Semaphore::new(size as usize)), idle: Arc::default() }
    }

    /// Waits for room for one more connection.
    pub async fn reserve(&self, server: &str, deadline: Deadline) -> Result<OwnedSemaphorePermit> {
        deadline.limit(self.places.clone().acquire_owned()).await.and_then(Result::ok).ok_or_else(|| {
            Error::Unavailable(format!(
                "all {} dedicated connections to {server} are in use; raise \"pool_size\"",
                self.size
            ))
        })
    }

    /// `open` is awaited only if no idle connection is left.
    pub async fn lease(
        &self,
        server: &str,
        deadline: Deadline,
        open: impl Future<Output = Result<Connection>>,
    ) -> Result<Lease> {
        let place = self.reserve(server, deadline).await?;
        let kept = {
            let mut idle = self.idle.lock().expect("no holder panics");
            std::iter::from_fn(|| idle.pop()).find(|connection| !connection.is_closed())
        };
        let connection = match kept {
            Some(connection) => connection,
            None => deadline
                .limit(open)
                .await
                .ok_or_else(|| Error::Unavailable(format!("cannot connect to {server}: timed out")))??,
        };
        Ok(Lease { timeout: connection.timeout, connection, idle: self.idle.clone(), _place: place })
    }
}

impl Lease {
    /// Gives back a connection that has nothing in flight and nothing watched.
    pub fn release(mut self) {
        self.connection.timeout = self.timeout;
        self.idle.lock().expect("no holder panics").push(self.connection);
    }

    /// Ends any watch, and gives the connection back.
    pub async fn unwatch(self) {
        if self.connection.query::<()>(&redis::cmd("UNWATCH")).await.is_ok() {
            self.release();
        }
    }
}
