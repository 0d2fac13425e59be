//! The messages on their way to one subscriber.

use super::wire::End;
use crate::native::net::outbox::{Outbox, SHARE_BYTES};
use crate::native::resp::Protocol;
use bytes::Bytes;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Waker};

/// A subscriber that falls this far behind is disconnected, as Redis would do.
const BACKLOG_BYTES: usize = 32 * 1024 * 1024;
const BACKLOG_BYTES_WHEN_FULL: usize = 64 * 1024;

#[derive(Clone, Default)]
pub(super) struct Mailbox(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// Each with the number of replies that must go before it, the last of which confirms its subscription.
    messages: VecDeque<(u64, Bytes)>,
    bytes: usize,
    end: Option<End>,
    reader: Option<Waker>,
}

impl Mailbox {
    pub fn put(&self, after_replies: u64, message: &Bytes, is_memory_full: bool) {
        let mut state = self.0.lock();
        if state.end.is_some() {
            return;
        } else if state.bytes <= if is_memory_full { BACKLOG_BYTES_WHEN_FULL } else { BACKLOG_BYTES } {
            state.bytes += message.len();
            state.messages.push_back((after_replies, message.clone()));
        } else {
            state.messages.clear();
            state.end = Some(End::Refused("ERR the subscriber has fallen too far behind its messages"));
        }
        state.reader.take().into_iter().for_each(Waker::wake);
    }

    /// Ends the connection after the messages so far. That is how a library learns that it may have missed some.
    pub fn disconnect(&self) {
        let mut state = self.0.lock();
        state.end.get_or_insert(End::HangUp);
        state.reader.take().into_iter().for_each(Waker::wake);
    }

    /// Moves messages into `out`, until that holds `most` bytes or one must wait for more replies than these.
    pub fn poll_deliver(
        &self,
        cx: &Context<'_>,
        out: &mut Outbox,
        protocol: Protocol,
        replies: u64,
        most: usize,
    ) -> Result<(), End> {
        let mut state = self.0.lock();
        let is_due = |state: &State| state.messages.front().is_some_and(|(after, _)| *after <= replies);
        while out.len() < most && is_due(&state) {
            let (_, message) = state.messages.pop_front().expect("one is due");
            state.bytes -= message.len();
            write(out, protocol, message);
        }
        state.reader = Some(cx.waker().clone());
        state.end.filter(|_| !is_due(&state)).map_or(Ok(()), Err)
    }

    /// Moves all that are due, so that none follows the end of its subscription.
    pub fn flush(&self, out: &mut Outbox, protocol: Protocol, replies: u64) {
        let mut state = self.0.lock();
        for (after, message) in std::mem::take(&mut state.messages) {
            if after > replies {
                state.messages.push_back((after, message));
            } else {
                state.bytes -= message.len();
                write(out, protocol, message);
            }
        }
    }
}

fn write(out: &mut Outbox, protocol: Protocol, message: Bytes) {
    out.copy(if protocol == Protocol::Resp3 { b">" } else { b"*" });
    if message.len() < SHARE_BYTES { out.copy(&message[1..]) } else { out.borrow(message.slice(1..)) }
}
