//! Optimistic transactions: the dedicated connection that a handle holds from `WATCH` to `EXEC`.

use super::Handle;
use crate::native::client::pool::Lease;
use crate::native::client::routing::{Role, Routing};
use crate::native::net::Request;
use crate::native::{Error, Result};
use redis::{Cmd, Pipeline, Value};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(super) struct Watch {
    /// The transaction ends under the topology that it began under. Its connection's name holds off any other migration.
    routing: Arc<Routing>,
    lease: Lease,
    /// On a source the lease also watches the placement record, so the transaction aborts if the keys start to move.
    is_on_source: bool,
}

impl Handle {
    pub(super) async fn start_watch(&mut self, command: &Cmd) -> Result<Value> {
        if self.role == Role::Read {
            return Err(Error::Refused("WATCH needs the primary; use write(id)".to_owned()));
        }
        let request = Request::Command(command);
        if let Some(watch) = &self.watch {
            return watch.send(self, request).await;
        }
        let routing = self.client.routing();
        let selection = routing.select(&self.destination)?;
        let deadline = selection.nodes.deadline(Duration::ZERO);
        let (lease, is_on_source) = match selection.moving {
            Some(moving) => moving.lease_for_watch(request, deadline).await?,
            None => {
                let link = selection.nodes.primary.link(deadline).await?;
                (link.lease(&link.dedicated, deadline).await?, false)
            }
        };
        let reply = lease.connection.send(request, deadline).await.map_err(Error::before_sending)?;
        self.watch = Some(Box::new(Watch { routing, lease, is_on_source }));
        Ok(reply)
    }

    pub(super) async fn end_watch(&mut self) -> Result<Value> {
        if let Some(watch) = self.watch.take() {
            watch.lease.unwatch().await;
        }
        Ok(Value::Okay)
    }
}

impl Watch {
    pub async fn commit(self, handle: &Handle, transaction: &Pipeline) -> Result<Value> {
        let reply = self.send(handle, Request::Pipeline(transaction)).await?;
        self.lease.release();
        Ok(reply)
    }

    async fn send(&self, handle: &Handle, request: Request<'_>) -> Result<Value> {
        let started = Instant::now();
        let selection = self.routing.select(&handle.destination)?;
        handle.trace(selection);
        let deadline = selection.nodes.deadline(Duration::ZERO);
        if let Some(moving) = selection.moving {
            moving.prepare_watched(request, self.is_on_source, deadline).await?;
        }
        let result = self.lease.connection.send(request, deadline).await;
        selection.nodes.meters.record(Role::Write, request.commands().count(), started, &result);
        result
    }
}
