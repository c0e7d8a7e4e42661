//! The body of the proxy's answers.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;
use std::{fmt, io};

use bytes::Bytes;
use futures_util::stream::{BoxStream, Stream, StreamExt};
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response};
use http_body::{Frame, SizeHint};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

/// Bytes that are at hand, and perhaps a stream of more.
#[derive(Default)]
pub struct Body {
    first: Bytes,
    rest: Option<(Arc<Mutex<Flow>>, AbortOnDropHandle<()>)>,
}

/// A client that stops reading also stops the polling of its body, so only another task can end it.
struct Flow {
    stream: Option<BoxStream<'static, io::Result<Bytes>>>,
    /// Since when it has been the client's turn to take more.
    waiting_since: Option<Instant>,
}

impl Body {
    pub(super) fn whole(first: Bytes) -> Self {
        Self { first, rest: None }
    }

    pub(super) fn json(value: &impl serde::Serialize) -> Response<Self> {
        let text = serde_json::to_vec(value).unwrap_or_default();
        let mut response = Response::new(Self::whole(text.into()));
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        response
    }

    /// `rest` is dropped when the client leaves, or takes nothing for as long as `patience`.
    pub(super) fn streamed(
        first: Bytes,
        rest: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
        patience: Duration,
    ) -> Self {
        let flow = Flow { stream: Some(rest.boxed()), waiting_since: Some(Instant::now()) };
        let flow = Arc::new(Mutex::new(flow));
        let watched = Arc::downgrade(&flow);
        let watchdog = tokio::spawn(async move {
            let mut wait = patience;
            while !wait.is_zero() {
                tokio::time::sleep(wait).await;
                let Some(flow) = watched.upgrade() else { return };
                let mut flow = flow.lock();
                let waited = flow.waiting_since.map_or(Duration::ZERO, |since| since.elapsed());
                wait = patience.saturating_sub(waited);
                flow.stream.take_if(|_| wait.is_zero());
            }
        });
        Self { first, rest: Some((flow, AbortOnDropHandle::new(watchdog))) }
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if !self.first.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.first)))));
        }
        let Some((flow, _)) = &self.rest else { return Poll::Ready(None) };
        let mut flow = flow.lock();
        let next = match &mut flow.stream {
            Some(stream) => stream.poll_next_unpin(cx),
            None => Poll::Ready(Some(Err(io::ErrorKind::TimedOut.into()))),
        };
        flow.waiting_since = next.is_ready().then(Instant::now);
        next.map_ok(Frame::data)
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

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body").finish_non_exhaustive()
    }
}
