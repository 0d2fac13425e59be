//! `HSCAN`, `SSCAN` and `ZSCAN` over a key that may move between two pages.
//!
//! A cursor means nothing on another server. So one from the source is marked, and the scan starts again when the key has
//! moved. Redis's own promise holds: an element may come twice, and none is skipped.

use super::Side;
use crate::native::Result;
use crate::native::client::Handle;
use crate::native::client::routing::Needs;
use crate::native::commands::{Class, with_arguments};
use crate::native::net::{Request, parse};
use redis::{Cmd, Value};
use std::time::Duration;

/// Far above any real cursor, and still a positive 64-bit number.
const FROM_SOURCE: u64 = 1 << 62;
const CURSOR_POSITION: usize = 2;

pub(in crate::native::client) async fn run(handle: &Handle, command: &Cmd) -> Result<Value> {
    let needs = Needs::NONE.with(Class::Cursor);
    let with_cursor = |cursor: u64| with_arguments(command, &[(CURSOR_POSITION, cursor.to_string().into_bytes())]);
    let routing = handle.client.routing();
    let selection = routing.select(&handle.destination)?;
    let deadline = selection.nodes.deadline(Duration::ZERO);
    let (moving, mut cursor) = match (selection.moving, given_cursor(command)) {
        (Some(moving), Some(cursor)) => (moving, cursor),
        (None, Some(cursor)) if cursor & FROM_SOURCE != 0 => {
            return handle.run(Request::Command(&with_cursor(0)), needs).await;
        }
        _ => return handle.run(Request::Command(command), needs).await,
    };
    handle.trace(selection);
    loop {
        let (reply, side) = moving.run(Request::Command(&with_cursor(cursor & !FROM_SOURCE)), needs, deadline).await?;
        if cursor == 0 || (side == Side::Source) == (cursor & FROM_SOURCE != 0) {
            let (next, page): (u64, Value) = parse(reply)?;
            let next = if next != 0 && side == Side::Source { next | FROM_SOURCE } else { next };
            return Ok(Value::Array(vec![Value::BulkString(next.to_string().into_bytes()), page]));
        }
        cursor = 0;
    }
}

/// redis-rs shows the cursor of its own iterators only in the packed command.
fn given_cursor(command: &Cmd) -> Option<u64> {
    let arguments = redis::parse_redis_value(&command.get_packed_command()).ok()?.into_sequence().ok()?;
    parse(arguments.into_iter().nth(CURSOR_POSITION)?).ok()
}
