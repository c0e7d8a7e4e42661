//! The bytes under a WebSocket, and the body memory that its messages take.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::fronts::proxy::intake::MemoryShare;

/// A socket's buffers never shrink. Up to this size they are part of what a connection costs.
const UNCOUNTED_BUFFER_BYTES: usize = 1 << 20;

pub struct Wire {
    io: TokioIo<Upgraded>,
    memory: MemoryShare,
    /// What was read since the last whole message.
    unfinished: usize,
    /// The size of `memory`.
    counted: usize,
}

impl Wire {
    pub fn new(io: Upgraded, memory: MemoryShare) -> Self {
        Self { io: TokioIo::new(io), memory, unfinished: 0, counted: 0 }
    }

    /// Gives back a message's memory, unless it has left large buffers behind.
    pub fn end_message(&mut self) {
        self.unfinished = 0;
        if self.counted <= UNCOUNTED_BUFFER_BYTES {
            self.memory.clear();
            self.counted = 0;
        }
    }
}

impl AsyncRead for Wire {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.io).poll_read(cx, buffer))?;
        self.unfinished += buffer.filled().len() - before;
        let more = self.unfinished.saturating_sub(self.counted);
        self.memory.grow(more).map_err(|_| io::ErrorKind::OutOfMemory)?;
        self.counted += more;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Wire {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
