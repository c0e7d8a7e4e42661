//! A client's socket, with reads and writes sized for hyper.

use std::io::{self, IoSlice, Write};
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf, Take};
use tokio::net::TcpStream;

/// Hyper doubles its buffer whenever a read fills it, and an open stream keeps the buffer that its
/// prompt was read through. This holds it to 16 KiB.
const READ_BYTES_MAX: u64 = (16 << 10) - 1;
/// Joining a head and a body this short costs less than the kernel's gathering them.
const JOINED_BYTES_MAX: usize = 1024;

pub struct Socket(Take<TcpStream>);

impl Socket {
    pub fn new(stream: TcpStream) -> Self {
        // It fails only if the client has gone, which the first read finds too.
        let _ = stream.set_nodelay(true);
        Self(stream.take(READ_BYTES_MAX))
    }

    fn stream(&mut self) -> Pin<&mut TcpStream> {
        Pin::new(self.0.get_mut())
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.0.set_limit(READ_BYTES_MAX);
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.stream().poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if pieces.iter().map(|piece| piece.len()).sum::<usize>() > JOINED_BYTES_MAX {
            return self.stream().poll_write_vectored(cx, pieces);
        }
        let mut joined = [0; JOINED_BYTES_MAX];
        let length = joined.as_mut_slice().write_vectored(pieces)?;
        self.poll_write(cx, &joined[..length])
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream().poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream().poll_shutdown(cx)
    }
}
