//! Where a connection puts the replies of one caller, and how much may wait there.

use super::allowance::Allowance;
use crate::native::resp::Scanner;
use crate::native::{Error, Result};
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

/// Whole frames end to end, or the failure that takes their place, and how many replies that makes.
type Delivery = (Result<Bytes, Box<Error>>, usize);

#[derive(Default)]
struct State {
    /// The first stands apart, since most inboxes never hold a second.
    first: Option<Delivery>,
    rest: VecDeque<Delivery>,
    bytes: usize,
    reader: Option<Waker>,
    paused: Option<Waker>,
    is_abandoned: bool,
}

impl Inbox {
    pub(super) fn push(&self, frames: Result<Bytes, Box<Error>>, count: usize) {
        let bytes = frames.as_ref().map_or(0, Bytes::len);
        let mut state = self.state.lock();
        if state.is_abandoned {
            return;
        }
        if let Overflow::Refuse(allowance) = &self.overflow {
            allowance.recharge(0, bytes);
        }
        state.bytes += bytes;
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

    fn poll_take(&self, cx: &Context<'_>) -> Poll<Delivery> {
        let mut state = self.state.lock();
        let Some((frames, count)) = state.first.take() else {
            state.reader = Some(cx.waker().clone());
            return Poll::Pending;
        };
        state.first = state.rest.pop_front();
        let bytes = frames.as_ref().map_or(0, Bytes::len);
        state.bytes -= bytes;
        state.paused.take().into_iter().for_each(Waker::wake);
        if let Overflow::Refuse(allowance) = &self.overflow {
            allowance.recharge(bytes, 0);
        }
        Poll::Ready((frames, count))
    }
}

/// The caller's end of an [`Inbox`], which gives one reply at a time. An error reply from Redis is a frame like any other.
pub(crate) struct Replies {
    pub(super) inbox: Arc<Inbox>,
    frames: Result<Bytes, Box<Error>>,
    count: usize,
}

impl Replies {
    pub fn new(overflow: Overflow) -> Self {
        Self { inbox: Arc::new(Inbox { overflow, state: Mutex::default() }), frames: Ok(Bytes::new()), count: 0 }
    }

    /// Waits for the next reply. A frame is only shown, until [`take`](Self::take) or [`skip`](Self::skip) passes it.
    #[inline]
    pub fn poll_peek(&mut self, cx: &Context<'_>) -> Poll<Result<&[u8], &Error>> {
        if self.count == 0 {
            (self.frames, self.count) = ready!(self.inbox.poll_take(cx));
        }
        Poll::Ready(match &self.frames {
            Ok(frames) if self.count == 1 => Ok(frames),
            Ok(frames) => Ok(&frames[..Scanner::frame_length(frames)]),
            Err(error) => {
                self.count -= 1;
                Err(error)
            }
        })
    }

    #[inline]
    pub fn take(&mut self, length: usize) -> Bytes {
        self.count -= 1;
        let frames = self.frames.as_mut().expect("a frame has been shown");
        if self.count == 0 { std::mem::take(frames) } else { frames.split_to(length) }
    }

    #[inline]
    pub fn skip(&mut self, length: usize) {
        self.count -= 1;
        let frames = self.frames.as_mut().expect("a frame has been shown");
        if self.count == 0 { *frames = Bytes::new() } else { frames.advance(length) }
    }

    /// Gives this error for the next `count` replies, which must be all that are outstanding. They are dropped if they come.
    #[cfg(feature = "proxy")]
    pub fn give_up(&mut self, error: Error, count: usize) {
        *self = Self::new(self.inbox.overflow.clone());
        self.inbox.push(Err(error.into()), count);
    }

    pub async fn next(&mut self) -> Result<Bytes> {
        let peek = |cx: &mut Context<'_>| self.poll_peek(cx).map_ok(<[u8]>::len).map_err(Error::clone);
        let length = std::future::poll_fn(peek).await?;
        Ok(self.take(length))
    }

    /// The next `count` frames, which must be the last ones asked for, end to end.
    pub async fn joined(self, mut count: usize) -> Result<Bytes> {
        let mut parts = Vec::new();
        while count > 0 {
            let (frames, found) = std::future::poll_fn(|cx| self.inbox.poll_take(cx)).await;
            count -= found;
            parts.push(frames.map_err(|error| *error)?);
        }
        Ok(if parts.len() == 1 { parts.remove(0) } else { parts.concat().into() })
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
