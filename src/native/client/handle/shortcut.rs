//! The commonest case: a plain command for a primary that is already connected.
//!
//! Its future is a fraction of the general one's size, and at half a million commands a second that shows.

use super::Handle;
use crate::native::client::link::Link;
use crate::native::client::routing::Role;
use crate::native::client::shard::ShardNodes;
use crate::native::commands::{Class, classify};
use crate::native::net::Deadline;
use redis::{Cmd, RedisResult, Value};
use std::sync::Arc;
use std::time::Instant;

pub(super) struct Shortcut {
    nodes: Arc<ShardNodes>,
    link: Arc<Link>,
}

impl Handle {
    pub(super) fn shortcut(&self, command: &Cmd) -> Option<Shortcut> {
        if self.role != Role::Write || !matches!(classify(command), Ok(Class::Read | Class::Other)) {
            return None;
        }
        let routing = self.client.0.routing.load();
        let selection = routing.select(&self.destination).ok().filter(|selection| selection.moving.is_none())?;
        let link = selection.nodes.primary.live_link()?;
        self.trace(selection);
        Some(Shortcut { nodes: selection.nodes.clone(), link })
    }
}

impl Shortcut {
    pub async fn send(self, command: &Cmd) -> RedisResult<Value> {
        let started = Instant::now();
        let deadline = Deadline::since(started, self.nodes.shard().settings().timeout);
        let result = self.link.connection.send_command(command, deadline).await;
        self.link.notice(&result);
        self.nodes.meters.record(Role::Write, 1, started, &result);
        Ok(result?)
    }
}
