//! Bytes waiting to be written to a socket. Small pieces are copied together, and large ones are kept by reference.

use bytes::{Buf, Bytes};
use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use tokio::io::AsyncWrite;

/// From this size on, another entry in a vectored write costs less than a copy.
pub(crate) const SHARE_BYTES: usize = 4096;
/// The buffer is kept for the next write unless it has grown past this.
const KEPT_BYTES: usize = 256 * 1024;
const SLICES_PER_WRITE: usize = 64;

#[derive(Default)]
pub(crate) struct Outbox {
    pieces: VecDeque<Bytes>,
    piece_bytes: usize,
    /// What follows the pieces.
    tail: Vec<u8>,
    needs_flush: bool,
    /// At most so much of it is memory that many outboxes share.
    #[cfg(feature = "proxy")]
    borrowed_bytes: usize,
}

impl Outbox {
    #[inline]
    pub fn len(&self) -> usize {
        self.piece_bytes + self.tail.len()
    }

    #[inline]
    pub fn copy(&mut self, bytes: &[u8]) {
        self.tail.extend_from_slice(bytes);
    }

    pub fn share(&mut self, bytes: Bytes) {
        if bytes.len() < SHARE_BYTES {
            return self.copy(&bytes);
        }
        self.seal();
        self.piece_bytes += bytes.len();
        self.pieces.push_back(bytes);
    }

    /// Like [`share`](Self::share), for bytes whose memory is accounted for elsewhere.
    #[cfg(feature = "proxy")]
    pub fn borrow(&mut self, bytes: Bytes) {
        self.borrowed_bytes += bytes.len();
        self.share(bytes);
    }

    /// Its length without what it has borrowed.
    #[cfg(feature = "proxy")]
    #[inline]
    pub fn own_len(&mut self) -> usize {
        self.borrowed_bytes = self.borrowed_bytes.min(self.len());
        self.len() - self.borrowed_bytes
    }

    /// Takes all that another one holds.
    pub fn append(&mut self, other: &mut Self) {
        if self.len() == 0 {
            std::mem::swap(&mut self.tail, &mut other.tail);
            std::mem::swap(&mut self.pieces, &mut other.pieces);
            return self.piece_bytes = std::mem::take(&mut other.piece_bytes);
        }
        other.seal();
        other.piece_bytes = 0;
        other.pieces.drain(..).for_each(|piece| self.share(piece));
    }

    fn seal(&mut self) {
        if !self.tail.is_empty() {
            self.piece_bytes += self.tail.len();
            self.pieces.push_back(std::mem::take(&mut self.tail).into());
        }
    }

    /// Ready once everything has been written.
    pub fn poll_write(&mut self, socket: &mut (impl AsyncWrite + Unpin), cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.len() > 0 {
            let written = if self.pieces.is_empty() {
                ready!(Pin::new(&mut *socket).poll_write(cx, &self.tail))?
            } else {
                let mut slices = [IoSlice::new(&[]); SLICES_PER_WRITE];
                let parts = self.pieces.iter().map(|piece| &piece[..]).chain([&self.tail[..]]);
                let count = slices.iter_mut().zip(parts).map(|(slice, part)| *slice = IoSlice::new(part)).count();
                ready!(Pin::new(&mut *socket).poll_write_vectored(cx, &slices[..count]))?
            };
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            self.needs_flush = true;
            self.advance(written);
        }
        if self.needs_flush {
            ready!(Pin::new(socket).poll_flush(cx))?;
            self.needs_flush = false;
        }
        Poll::Ready(Ok(()))
    }

    fn advance(&mut self, mut written: usize) {
        if written == self.len() && self.tail.capacity() <= KEPT_BYTES {
            self.tail.clear();
            self.pieces.clear();
            return self.piece_bytes = 0;
        }
        self.seal();
        self.piece_bytes -= written;
        while let Some(piece) = self.pieces.front_mut().filter(|_| written > 0) {
            let part = written.min(piece.len());
            piece.advance(part);
            written -= part;
            if piece.is_empty() {
                self.pieces.pop_front();
            }
        }
    }
}
