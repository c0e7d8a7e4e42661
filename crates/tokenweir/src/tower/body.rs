//! The response's body, whose end is the request's.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};

use super::Permit;

pin_project_lite::pin_project! {
    /// The inner service's body, or that of a refusal. The request keeps its slot and its hold
    /// until this ends, fails or is dropped.
    #[derive(Debug)]
    pub struct LimitedBody<B> {
        // First, so that a stream which reports usage as it is dropped does so before the end.
        #[pin]
        inner: Option<B>,
        permit: Option<Permit>,
        refusal: Option<Bytes>,
    }
}

impl<B> LimitedBody<B> {
    pub(super) fn admitted(inner: B, permit: Permit) -> Self {
        Self { inner: Some(inner), permit: Some(permit), refusal: None }
    }

    pub(super) fn refusal(text: impl Into<Bytes>) -> Self {
        Self { refusal: Some(text.into()), ..Self::default() }
    }
}

impl<B> Default for LimitedBody<B> {
    fn default() -> Self {
        Self { inner: None, permit: None, refusal: None }
    }
}

impl<B: Body<Data = Bytes>> Body for LimitedBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let this = self.project();
        let Some(mut inner) = this.inner.as_pin_mut() else {
            return Poll::Ready(this.refusal.take().map(Frame::data).map(Ok));
        };
        let frame = ready!(inner.as_mut().poll_frame(context));
        if inner.is_end_stream() || !matches!(&frame, Some(Ok(frame)) if frame.is_data()) {
            *this.permit = None;
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.inner.as_ref().map_or(self.refusal.is_none(), B::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let of_refusal =
            || SizeHint::with_exact(self.refusal.as_ref().map_or(0, Bytes::len) as u64);
        self.inner.as_ref().map_or_else(of_refusal, B::size_hint)
    }
}
