//! Where a connection puts the replies of one caller, and how much may wait there.

use super::allowance::Allowance;
use crate::native::resp::Scanner;
use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

/// Past this, a connection stops reading for a caller that has it to itself.
const PAUSE_BYTES: usize = 4 * 1024 * 1024;

/// What happens when replies come faster than the caller takes them.
#[derive(Clone, Default)]
pub(crate) enum Overflow {
    /// They are kept, since the caller wants all of them at once.
    #[default]
    Keep,
    /// The connection stops reading, which holds up all who share it.
    Pause,
    /// Those that the allowance has no room for become errors.
    #[cfg_attr(not(feature = "proxy"), allow(dead_code, reason = "only the proxy has allowances"))]
    Refuse(Arc<Allowance>),
}

pub(crate) struct Inbox {
    pub(super) overflow: Overflow,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Each holds whole frames, and says how many. The first stands apart, since most inboxes never hold a second.
    first: Option<(Bytes, usize)>,
    rest: VecDeque<(Bytes, usize)>,
    bytes: usize,
    reader: Option<Waker>,
    paused: Option<Waker>,
    is_abandoned: bool,
}

impl Inbox {
    pub(super) fn push(&self, frames: Bytes, count: usize) {
        let mut state = self.state.lock();
        if state.is_abandoned {
            return;
        }
        if let Overflow::Refuse(allowance) = &self.overflow {
            allowance.recharge(0, frames.len());
        }
        state.bytes += frames.len();
        match state.first {
            None => state.first = Some((frames, count)),
            Some(_) => state.rest.push_back((frames, count)),
        }
        if let Some(reader) = state.reader.take() {
            drop(state);
            reader.wake();
        }
    }

    /// Whether the connection must stop reading. If so it is woken when it may go on.
    pub(super) fn pauses(&self, cx: &Context<'_>) -> bool {
        matches!(self.overflow, Overflow::Pause) && {
            let mut state = self.state.lock();
            state.paused = (state.bytes > PAUSE_BYTES).then(|| cx.waker().clone());
            state.paused.is_some()
        }
    }

    fn poll_take(&self, cx: &Context<'_>) -> Poll<(Bytes, usize)> {
        let mut state = self.state.lock();
        let Some((frames, count)) = state.first.take() else {
            state.reader = Some(cx.waker().clone());
            return Poll::Pending;
        };
        state.first = state.rest.pop_front();
        state.bytes -= frames.len();
        state.paused.take().into_iter().for_each(Waker::wake);
        if let Overflow::Refuse(allowance) = &self.overflow {
            allowance.recharge(frames.len(), 0);
        }
        Poll::Ready((frames, count))
    }
}

/// The caller's end of an [`Inbox`], which gives one frame at a time.
pub(crate) struct Replies {
    pub(super) inbox: Arc<Inbox>,
    frames: Bytes,
    count: usize,
}

impl Replies {
    pub fn new(overflow: Overflow) -> Self {
        Self { inbox: Arc::new(Inbox { overflow, state: Mutex::default() }), frames: Bytes::new(), count: 0 }
    }

    /// Waits for the next frame, and shows it. [`take`](Self::take) or [`skip`](Self::skip) then passes it.
    #[inline]
    pub fn poll_peek(&mut self, cx: &Context<'_>) -> Poll<&[u8]> {
        if self.count == 0 {
            (self.frames, self.count) = ready!(self.inbox.poll_take(cx));
        }
        let length = if self.count == 1 { self.frames.len() } else { Scanner::frame_length(&self.frames) };
        Poll::Ready(&self.frames[..length])
    }

    #[inline]
    pub fn take(&mut self, length: usize) -> Bytes {
        self.count -= 1;
        if self.count == 0 { std::mem::take(&mut self.frames) } else { self.frames.split_to(length) }
    }

    #[inline]
    pub fn skip(&mut self, length: usize) {
        self.count -= 1;
        if self.count == 0 { self.frames = Bytes::new() } else { self.frames.advance(length) }
    }

    pub fn poll_next(&mut self, cx: &Context<'_>) -> Poll<Bytes> {
        let length = ready!(self.poll_peek(cx)).len();
        Poll::Ready(self.take(length))
    }

    pub async fn next(&mut self) -> Bytes {
        std::future::poll_fn(|cx| self.poll_next(cx)).await
    }

    /// The next `count` frames, which must be the last ones asked for, end to end.
    pub async fn joined(self, mut count: usize) -> Bytes {
        let mut parts = Vec::new();
        while count > 0 {
            let (frames, found) = std::future::poll_fn(|cx| self.inbox.poll_take(cx)).await;
            count -= found;
            parts.push(frames);
        }
        if parts.len() == 1 { parts.remove(0) } else { parts.concat().into() }
    }
}

impl Drop for Replies {
    fn drop(&mut self) {
        let left = std::mem::replace(&mut *self.inbox.state.lock(), State { is_abandoned: true, ..State::default() });
        left.paused.into_iter().for_each(Waker::wake);
        if let Overflow::Refuse(allowance) = &self.inbox.overflow {
            allowance.recharge(left.bytes, 0);
        }
    }
}
