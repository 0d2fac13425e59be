//! The messages on their way to one subscriber.

use super::wire::End;
use crate::native::net::Charge;
use crate::native::net::outbox::{Outbox, SHARE_BYTES};
use crate::native::resp::Protocol;
use bytes::Bytes;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Waker};

/// A subscriber that falls this far behind is disconnected, as Redis would do.
const BACKLOG_BYTES: usize = 32 * 1024 * 1024;

#[derive(Clone)]
pub(super) struct Mailbox(Arc<Mutex<State>>);

struct State {
    /// Each with the number of replies that must go before it, the last of which confirms its subscription.
    messages: VecDeque<(u64, Bytes)>,
    charge: Charge,
    end: Option<End>,
    reader: Option<Waker>,
}

impl Mailbox {
    pub fn new(charge: Charge) -> Self {
        Self(Arc::new(Mutex::new(State { messages: VecDeque::new(), charge, end: None, reader: None })))
    }

    pub fn put(&self, after_replies: u64, message: &Bytes) {
        let mut state = self.0.lock();
        if state.end.is_some() {
            return;
        } else if state.charge.bytes() <= BACKLOG_BYTES && state.charge.add(message.len()) {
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
            state.charge.remove(message.len());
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
                state.charge.remove(message.len());
                write(out, protocol, message);
            }
        }
    }
}

fn write(out: &mut Outbox, protocol: Protocol, message: Bytes) {
    out.copy(if protocol == Protocol::Resp3 { b">" } else { b"*" });
    if message.len() < SHARE_BYTES { out.copy(&message[1..]) } else { out.share(message.slice(1..)) }
}
