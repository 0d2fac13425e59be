//! The messages on their way to a subscriber.

use super::wire::End;
use crate::native::Result;
use crate::native::engine::{Heard, Listener, Topic};
use crate::native::net::outbox::Outbox;
use crate::native::net::{Allowance, Charge};
use crate::native::resp::Protocol;
use bytes::Bytes;
use parking_lot::Mutex;
use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::task::{Context, Waker};

/// A subscriber that falls this far behind is disconnected, as Redis would do.
const BACKLOG_BYTES: usize = 32 * 1024 * 1024;

pub(super) struct Subscriptions {
    pub listener: Listener,
    pub topics: BTreeSet<(Topic, Vec<u8>)>,
}

struct Mail {
    messages: VecDeque<Bytes>,
    charge: Charge,
    has_overflowed: bool,
    reader: Option<Waker>,
}

/// Where a caller's messages are put.
#[derive(Clone)]
pub(super) struct Postbox(Arc<Mutex<Mail>>);

/// Where its connection takes them from.
pub(super) struct Mailbox(Arc<Mutex<Mail>>);

impl Postbox {
    /// A caller that is no longer a subscriber would take a message for the reply to its next command.
    pub fn empty(&self) {
        let mut mail = self.0.lock();
        let bytes = mail.charge.bytes();
        mail.messages.clear();
        mail.charge.remove(bytes);
    }

    pub fn put(&self, heard: Heard) {
        let message = match heard {
            Heard::Message(message) => Bytes::copy_from_slice(&message),
            Heard::Gap(cause) => return tracing::debug!(%cause, "a subscriber may have missed messages"),
        };
        let mut mail = self.0.lock();
        mail.has_overflowed |= mail.charge.bytes() > BACKLOG_BYTES || !mail.charge.add(message.len());
        if !mail.has_overflowed {
            mail.messages.push_back(message);
        }
        mail.reader.take().into_iter().for_each(Waker::wake);
    }
}

impl Mailbox {
    pub fn new(allowance: Arc<Allowance>) -> (Self, Postbox) {
        let mail = Arc::new(Mutex::new(Mail {
            messages: VecDeque::new(),
            charge: allowance.charge(),
            has_overflowed: false,
            reader: None,
        }));
        (Self(mail.clone()), Postbox(mail))
    }

    /// Moves messages into `out` until that holds `most` bytes.
    pub fn poll_deliver(
        &mut self,
        cx: &Context<'_>,
        out: &mut Outbox,
        protocol: Protocol,
        most: usize,
    ) -> Result<(), End> {
        let mut mail = self.0.lock();
        if mail.has_overflowed {
            return Err(End::Refused("ERR the subscriber has fallen too far behind its messages"));
        }
        while let Some(message) = (out.len() < most).then(|| mail.messages.pop_front()).flatten() {
            mail.charge.remove(message.len());
            out.copy(if protocol == Protocol::Resp3 { b">" } else { b"*" });
            out.share(message.slice(1..));
        }
        mail.reader = Some(cx.waker().clone());
        Ok(())
    }
}
