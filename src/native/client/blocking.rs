//! Blocking commands, sent in short slices.
//!
//! A command that stayed blocked on one server would miss a push after a migration or a failover, and could not tell a
//! quiet list from a dead link. A slice that ends empty has changed nothing, so the next is not a second try.

use super::Handle;
use super::routing::Needs;
use crate::native::Result;
use crate::native::commands::{Class, blocking, with_arguments};
use crate::native::net::{Request, parse};
use redis::{Cmd, Value};
use std::time::{Duration, Instant};

const SLICE: Duration = Duration::from_secs(1);
/// While a migration waits, a moving id's commands run in transactions, where they return at once.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub(super) async fn run(handle: &Handle, command: &Cmd) -> Result<Value> {
    let needs = Needs::NONE.with(Class::Blocking);
    let Some(timeout) = blocking::timeout(command) else { return handle.run(Request::Command(command), needs).await };
    let started = Instant::now();
    let command = pin_stream_ends(handle, command).await?;
    loop {
        let slice_started = Instant::now();
        let slice = blocking::with_timeout(&command, timeout.saturating_sub(started.elapsed()).min(SLICE));
        let reply = handle.run(Request::Command(&slice), needs).await?;
        if reply != Value::Nil || started.elapsed() >= timeout {
            return Ok(reply);
        }
        tokio::time::sleep(POLL_INTERVAL.saturating_sub(slice_started.elapsed())).await;
    }
}

/// Replaces each `$` of an `XREAD` with the stream's last id, or entries added between two slices would be skipped.
async fn pin_stream_ends(handle: &Handle, command: &Cmd) -> Result<Cmd> {
    let mut last_ids = Vec::new();
    for (key, position) in blocking::streams_read_from_end(command) {
        let mut primary = Handle::new(&handle.client, handle.destination.clone(), super::Role::Write);
        let last: Value = Cmd::xrevrange_count(key, "+", "-", 1).query_async(&mut primary).await?;
        let last_id = match last.into_sequence().unwrap_or_default().pop() {
            Some(entry) => parse::<(Vec<u8>, Value)>(entry)?.0,
            None => b"0-0".to_vec(),
        };
        last_ids.push((position, last_id));
    }
    Ok(with_arguments(command, &last_ids))
}
