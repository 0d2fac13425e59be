//! What is on its way to one caller beside its replies: messages and invalidations.

use super::frames::{bulk, integer};
use super::wire::End;
use crate::native::net::outbox::{Outbox, SHARE_BYTES};
use crate::native::resp::{Protocol, write};
use bytes::Bytes;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Waker};

/// A caller that falls this far behind is disconnected, as Redis would do.
const BACKLOG_BYTES: usize = 32 * 1024 * 1024;
const BACKLOG_BYTES_WHEN_FULL: usize = 64 * 1024;

pub(super) enum Letter {
    /// As a server has sent it.
    Message(Bytes),
    /// The list of keys, or `None` for all.
    Invalidation(Option<Bytes>),
    /// The caller with this id was to get the invalidations, and has gone.
    BrokenRedirect(u64),
}

/// How far a caller has come, which decides what it can be sent.
#[derive(Clone, Copy)]
pub(super) struct Recipient {
    pub protocol: Protocol,
    pub is_subscriber: bool,
    pub replies: u64,
}

#[derive(Clone, Default)]
pub(super) struct Mailbox(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// Each with the number of replies that must go before it, such as the one that confirms its subscription.
    letters: VecDeque<(u64, Letter)>,
    bytes: usize,
    end: Option<End>,
    reader: Option<Waker>,
}

impl Mailbox {
    pub fn put(&self, after_replies: u64, letter: Letter, is_memory_full: bool) {
        let mut state = self.0.lock();
        if state.end.is_some() {
            return;
        } else if state.bytes <= if is_memory_full { BACKLOG_BYTES_WHEN_FULL } else { BACKLOG_BYTES } {
            state.bytes += letter.len();
            state.letters.push_back((after_replies, letter));
        } else {
            state.letters.clear();
            state.end = Some(End::Refused("ERR the subscriber has fallen too far behind its messages"));
        }
        state.reader.take().into_iter().for_each(Waker::wake);
    }

    /// Ends the connection after the letters so far. That is how a library learns that it may have missed some.
    pub fn disconnect(&self) {
        let mut state = self.0.lock();
        state.end.get_or_insert(End::HangUp);
        state.reader.take().into_iter().for_each(Waker::wake);
    }

    pub fn clear(&self) {
        let mut state = self.0.lock();
        (state.letters, state.bytes) = Default::default();
    }

    /// Moves letters into `out`, until that holds `most` bytes or one must wait for more replies.
    pub fn poll_deliver(&self, cx: &Context<'_>, out: &mut Outbox, to: Recipient, most: usize) -> Result<(), End> {
        let mut state = self.0.lock();
        let is_due = |state: &State| state.letters.front().is_some_and(|(after, _)| *after <= to.replies);
        while out.len() < most && is_due(&state) {
            let (_, letter) = state.letters.pop_front().expect("one is due");
            state.bytes -= letter.len();
            letter.write(out, to);
        }
        state.reader = Some(cx.waker().clone());
        state.end.filter(|_| !is_due(&state)).map_or(Ok(()), Err)
    }

    /// Moves all that are due, so that no message follows the end of its subscription.
    pub fn flush(&self, out: &mut Outbox, to: Recipient) {
        let mut state = self.0.lock();
        for (after, letter) in std::mem::take(&mut state.letters) {
            if after > to.replies {
                state.letters.push_back((after, letter));
            } else {
                state.bytes -= letter.len();
                letter.write(out, to);
            }
        }
    }
}

impl Letter {
    fn len(&self) -> usize {
        size_of::<Self>()
            + if let Self::Message(bytes) | Self::Invalidation(Some(bytes)) = self { bytes.len() } else { 0 }
    }

    fn write(self, out: &mut Outbox, to: Recipient) {
        let is_3 = to.protocol == Protocol::Resp3;
        match self {
            Self::Message(frame) => {
                out.copy(if is_3 { b">" } else { b"*" });
                if frame.len() < SHARE_BYTES { out.copy(&frame[1..]) } else { out.borrow(frame.slice(1..)) }
            }
            Self::Invalidation(keys) if is_3 || to.is_subscriber => {
                out.copy(&match is_3 {
                    true => [b">2\r\n".to_vec(), bulk(b"invalidate")].concat(),
                    false => [b"*3\r\n".to_vec(), bulk(b"message"), bulk(b"__redis__:invalidate")].concat(),
                });
                out.share(keys.unwrap_or_else(|| Bytes::from_static(write::null(to.protocol))));
            }
            Self::BrokenRedirect(id) if is_3 => {
                out.copy(&[b">2\r\n".to_vec(), bulk(b"tracking-redir-broken"), integer(id)].concat());
            }
            // Under RESP2 it would be taken for a reply.
            _ => {}
        }
    }
}
