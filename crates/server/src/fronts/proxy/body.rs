//! The body of the proxy's answers.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::{fmt, io};

use bytes::Bytes;
use futures_util::stream::{BoxStream, Stream, StreamExt};
use http::Response;
use http_body::{Frame, SizeHint};

use crate::fronts::json::reply;

/// Bytes that are at hand, and perhaps a stream of more.
#[derive(Default)]
pub struct ProxyBody {
    first: Bytes,
    rest: Option<BoxStream<'static, io::Result<Bytes>>>,
}

impl ProxyBody {
    pub(super) fn whole(first: Bytes) -> Self {
        Self { first, rest: None }
    }

    pub(super) fn json(value: &impl serde::Serialize) -> Response<Self> {
        let reply = reply::json(value).unwrap_or_default();
        reply.map(|text| Self::whole(text.into_inner().unwrap_or_default()))
    }

    /// `rest` is read only as fast as the client takes it, and is dropped with its connection.
    pub(super) fn streamed(
        first: Bytes,
        rest: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
    ) -> Self {
        Self { first, rest: Some(rest.boxed()) }
    }
}

impl http_body::Body for ProxyBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if !self.first.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.first)))));
        }
        let Some(rest) = &mut self.rest else { return Poll::Ready(None) };
        rest.poll_next_unpin(cx).map_ok(Frame::data)
    }

    fn is_end_stream(&self) -> bool {
        self.first.is_empty() && self.rest.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        match self.rest {
            None => SizeHint::with_exact(self.first.len() as u64),
            Some(_) => SizeHint::default(),
        }
    }
}

impl fmt::Debug for ProxyBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProxyBody").finish_non_exhaustive()
    }
}
