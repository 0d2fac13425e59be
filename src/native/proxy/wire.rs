//! A caller's socket, with what has come from it and what waits to go to it.

use crate::native::net::Allowance;
use crate::native::net::dial::Socket;
use crate::native::net::outbox::Outbox;
use bytes::BytesMut;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

/// The buffer starts small, since most callers are idle, and doubles whenever a read fills it.
const LEAST_READ_BYTES: usize = 1024;
const MOST_READ_BYTES: usize = 128 * 1024;

pub(super) const PAST_MEMORY_LIMIT: &str = "ERR the requests and unread replies pass the proxy's limit on memory";

/// Why a connection cannot go on.
pub(super) enum End {
    Lost,
    /// With the error that the caller is told.
    Refused(&'static str),
}

pub(super) struct Wire {
    socket: Box<dyn Socket>,
    pub input: BytesMut,
    pub out: Outbox,
    read_bytes: usize,
    /// Whether the caller has said that it will send no more.
    pub has_ended: bool,
    /// Whether the socket would not take all of `out`.
    pub is_clogged: bool,
    pub allowance: Arc<Allowance>,
    charged: usize,
}

impl Wire {
    pub fn new(socket: Box<dyn Socket>, allowance: Arc<Allowance>) -> Self {
        let (input, out) = Default::default();
        Self {
            socket,
            input,
            out,
            read_bytes: LEAST_READ_BYTES,
            has_ended: false,
            is_clogged: false,
            allowance,
            charged: 0,
        }
    }

    #[inline]
    pub fn poll_write(&mut self, cx: &mut Context<'_>) -> Result<(), End> {
        match self.out.poll_write(&mut self.socket, cx) {
            Poll::Ready(Err(_)) => return Err(End::Lost),
            outcome => self.is_clogged = outcome.is_pending(),
        }
        Ok(())
    }

    /// Reads once, and says whether there is news. The command in hand is known to be `expected` bytes long at least.
    #[inline]
    pub fn poll_read(&mut self, cx: &mut Context<'_>, expected: usize) -> Result<bool, End> {
        if self.has_ended {
            return Ok(false);
        }
        if self.input.capacity() - self.input.len() < self.read_bytes / 2 {
            // A length alone proves nothing, so memory is taken only as fast as bytes arrive.
            let missing = expected.saturating_sub(self.input.len());
            let more = self.read_bytes + missing.min(self.input.len());
            if !self.allowance.has_room(if missing > 0 { missing } else { more }) {
                return Err(End::Refused(PAST_MEMORY_LIMIT));
            }
            self.input.reserve(more);
        }
        let room = self.input.capacity() - self.input.len();
        match tokio_util::io::poll_read_buf(Pin::new(&mut self.socket), cx, &mut self.input) {
            Poll::Pending => return Ok(false),
            Poll::Ready(Ok(0)) => self.has_ended = true,
            Poll::Ready(Ok(length)) if length == room => self.read_bytes = (self.read_bytes * 2).min(MOST_READ_BYTES),
            Poll::Ready(Ok(_)) => {}
            Poll::Ready(Err(_)) => return Err(End::Lost),
        }
        Ok(true)
    }

    /// Charges the caller for its buffers, and for this much beside them.
    #[inline]
    pub fn charge(&mut self, beside: usize) {
        const STEP: usize = 16 * 1024;
        let bytes = (self.input.len() + self.out.len() + beside) / STEP * STEP;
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

    pub async fn close(&mut self) {
        _ = std::future::poll_fn(|cx| self.out.poll_write(&mut self.socket, cx)).await;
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
