//! A caller's socket, with what has come from it and what waits to go to it.

use crate::native::net::Allowance;
use crate::native::net::dial::Socket;
use crate::native::net::outbox::Outbox;
use bytes::{BufMut, BytesMut};
use futures_util::future::{BoxFuture, FutureExt};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The buffer starts small, since most callers are idle, and doubles whenever a read fills it.
const LEAST_READ_BYTES: usize = 1024;
const MOST_READ_BYTES: usize = 128 * 1024;

pub(super) const PAST_MEMORY_LIMIT: &str = "ERR the requests and unread replies pass the proxy's limit on memory";

/// Why a connection cannot go on.
#[derive(Clone, Copy)]
pub(super) enum End {
    Lost,
    /// It closes after the replies so far, with no word, as it would if one Redis had gone.
    HangUp,
    /// With the error that the caller is told.
    Refused(&'static str),
}

pub(super) struct Wire {
    socket: Box<dyn Socket>,
    pub input: BytesMut,
    pub out: Outbox,
    read_bytes: usize,
    /// When the caller said that it would send no more.
    pub ended_at: Option<Instant>,
    /// When it last sent anything while earlier commands were waiting.
    pub heard_at: Instant,
    /// Whether the socket would not take all of `out`.
    pub is_clogged: bool,
    pub allowance: Arc<Allowance>,
    charged: usize,
    /// What is charged beside the buffers.
    beside: usize,
    overdraft: Overdraft,
}

/// When memory is full of requests that have come in part, callers take turns to finish theirs.
enum Overdraft {
    Unneeded,
    Awaited(BoxFuture<'static, Option<OwnedSemaphorePermit>>),
    Held { _permit: OwnedSemaphorePermit },
}

impl Wire {
    pub fn new(socket: Box<dyn Socket>, allowance: Arc<Allowance>) -> Self {
        let (input, out) = Default::default();
        Self {
            socket,
            input,
            out,
            read_bytes: LEAST_READ_BYTES,
            ended_at: None,
            heard_at: Instant::now(),
            is_clogged: false,
            allowance,
            charged: 0,
            beside: 0,
            overdraft: Overdraft::Unneeded,
        }
    }

    /// The replies for a caller that has gone are thrown away. As in Redis, the commands that it has sent still run.
    #[inline]
    pub fn poll_write(&mut self, cx: &mut Context<'_>) {
        let outcome = self.out.poll_write(&mut self.socket, cx);
        if let Poll::Ready(Err(_)) = outcome {
            self.out = Outbox::default();
        }
        self.is_clogged = outcome.is_pending();
    }

    /// Reads once if memory allows, and says whether there is news. The command in hand is known to be `expected` bytes
    /// long at least. A caller that `awaits_replies` will have more memory once it has had them.
    #[inline]
    pub fn poll_read(&mut self, cx: &mut Context<'_>, expected: usize, awaits_replies: bool) -> Result<bool, End> {
        let missing = expected.saturating_sub(self.input.len());
        let most = match self.allowance.room_for_requests() {
            _ if self.ended_at.is_some() => return Ok(false),
            // Some clients write a whole pipeline before they read, and would wait for the proxy for ever.
            _ if self.is_clogged && !self.allowance.has_room(missing) => return Err(End::Refused(PAST_MEMORY_LIMIT)),
            _ if self.is_clogged => usize::MAX,
            0 if self.has_overdraft() => missing.max(LEAST_READ_BYTES),
            0 => return Ok(false),
            room => room,
        };
        if self.input.capacity() - self.input.len() < self.read_bytes / 2 {
            // A length alone proves nothing, so memory is taken only as fast as bytes arrive.
            let more = self.read_bytes + missing.min(self.input.len());
            if !self.allowance.has_own_room(if missing > 0 { missing } else { more }) {
                return if awaits_replies && !self.is_clogged {
                    Ok(false)
                } else {
                    Err(End::Refused(PAST_MEMORY_LIMIT))
                };
            }
            self.input.reserve(more);
        }
        let room = self.input.capacity() - self.input.len();
        match tokio_util::io::poll_read_buf(Pin::new(&mut self.socket), cx, &mut (&mut self.input).limit(most)) {
            Poll::Pending => return Ok(false),
            Poll::Ready(Ok(0) | Err(_)) => self.ended_at = Some(Instant::now()),
            Poll::Ready(Ok(length)) if length == room => self.read_bytes = (self.read_bytes * 2).min(MOST_READ_BYTES),
            Poll::Ready(Ok(_)) => {}
        }
        Ok(true)
    }

    /// For a caller that is in the middle of a request: waits for its turn if memory is full.
    #[inline]
    pub fn poll_overdraft(&mut self, cx: &mut Context<'_>, turns: &Arc<Semaphore>) {
        if self.allowance.room_for_requests() > 0 {
            return self.end_overdraft();
        } else if matches!(self.overdraft, Overdraft::Unneeded) {
            self.overdraft = Overdraft::Awaited(turns.clone().acquire_owned().map(Result::ok).boxed());
        }
        if let Overdraft::Awaited(turn) = &mut self.overdraft
            && let Poll::Ready(Some(_permit)) = turn.poll_unpin(cx)
        {
            self.overdraft = Overdraft::Held { _permit };
        }
    }

    pub fn has_overdraft(&self) -> bool {
        matches!(self.overdraft, Overdraft::Held { .. })
    }

    #[inline]
    pub fn end_overdraft(&mut self) {
        if !matches!(self.overdraft, Overdraft::Unneeded) {
            self.overdraft = Overdraft::Unneeded;
        }
    }

    /// Charges the caller for its buffers, and from now on for this much beside them.
    #[inline]
    pub fn charge_beside(&mut self, beside: usize) {
        self.beside = beside;
        self.charge();
    }

    #[inline]
    pub fn charge(&mut self) {
        const STEP: usize = 16 * 1024;
        let bytes = (self.input.len() + self.out.own_len() + self.beside) / STEP * STEP;
        self.allowance.recharge(std::mem::replace(&mut self.charged, bytes), bytes);
    }

    /// Gives back the memory of buffers that are empty, or only of those that have grown large.
    #[inline]
    pub fn shrink(&mut self, is_idle: bool, has_been_large: bool) {
        if self.input.is_empty() && (is_idle || has_been_large) {
            self.input = BytesMut::new();
        }
        if is_idle && self.out.len() == 0 && !self.is_clogged {
            (self.out, self.read_bytes) = (Outbox::default(), LEAST_READ_BYTES);
        }
    }

    pub async fn flush(&mut self) {
        _ = std::future::poll_fn(|cx| self.out.poll_write(&mut self.socket, cx)).await;
    }

    pub async fn close(&mut self) {
        self.flush().await;
        _ = tokio::io::AsyncWriteExt::shutdown(&mut self.socket).await;
        // Closing a socket with unread input resets it, and the caller may then never see the last reply.
        _ = tokio::io::copy(&mut self.socket, &mut tokio::io::sink()).await;
    }
}

impl Drop for Wire {
    fn drop(&mut self) {
        self.allowance.recharge(self.charged, 0);
    }
}
