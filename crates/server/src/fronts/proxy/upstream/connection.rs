//! One HTTP/1.1 connection to a provider.
//!
//! It has no task of its own: whoever waits for its answer drives it. So no event of a stream
//! crosses between tasks, and dropping the answer closes the socket at once.

use std::convert::Infallible;
use std::error::Error;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;
use std::{future, vec};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use http_body::{Frame, SizeHint};
use hyper::body::Incoming;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper::rt::{Read, Write};
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, Sleep};

use crate::instance::tasks;

/// Bounds the head of an answer, and the buffer that an open stream keeps.
const BUFFER_BYTES_MAX: usize = 32 * 1024;

/// Why a provider gave no answer, or only part of one. The texts follow its name.
#[derive(Debug, thiserror::Error)]
pub enum UpstreamError {
    #[error("is no longer in the config")]
    Unknown,
    #[error("cannot be called with so long a path")]
    PathTooLong,
    #[error("could not be reached")]
    Unreachable(#[source] Box<dyn Error + Send + Sync>),
    #[error("broke off the connection")]
    Broken(#[source] hyper::Error),
    #[error("sent nothing for {0:?}")]
    Stalled(Duration),
}

impl UpstreamError {
    pub fn may_have_been_served(&self) -> bool {
        matches!(self, Self::Broken(_) | Self::Stalled(_))
    }

    /// Tells the operator the causes, which callers are not told.
    pub fn log(&self, provider: &str) {
        let causes = std::iter::successors(self.source(), |&cause| cause.source());
        let causes: String = causes.map(|cause| format!(": {cause}")).collect();
        tracing::warn!("the provider {provider} {self}{causes}");
    }
}

/// Why [`Connection::send`] got no answer.
pub enum SendError {
    /// The connection closed before any of the request was written, so another may take it.
    Unsent(Box<Request<Pieces>>, hyper::Error),
    /// The provider may have read the request.
    Failed(UpstreamError),
}

pub struct Connection {
    sender: SendRequest<Pieces>,
    /// None once the connection has closed or was upgraded.
    driver: Option<BoxFuture<'static, ()>>,
    /// How long the provider may be silent.
    patience: Duration,
    /// Ends a silence. It is kept from call to call, as moving a timer costs less than setting one.
    stall: Pin<Box<Sleep>>,
    /// Whether `stall` has been set for the present silence.
    is_waiting: bool,
}

impl Connection {
    pub async fn over(
        io: impl Read + Write + Unpin + Send + 'static,
        patience: Duration,
    ) -> hyper::Result<Self> {
        let (sender, driver) = Builder::new()
            .max_header_size(BUFFER_BYTES_MAX)
            .max_buf_size(BUFFER_BYTES_MAX)
            .handshake(io)
            .await?;
        // The driver's errors reach us through the answer.
        let driver = Some(unconstrained(driver.with_upgrades()).map(drop).boxed());
        let stall = Box::pin(tokio::time::sleep(patience));
        Ok(Self { sender, driver, patience, stall, is_waiting: false })
    }

    /// Whether the connection can take a request, as far as we have heard from the provider.
    pub fn is_ready(&mut self) -> bool {
        self.drive(&mut Context::from_waker(Waker::noop()));
        self.driver.is_some() && self.sender.is_ready()
    }

    pub async fn send(
        &mut self,
        request: Request<Pieces>,
    ) -> Result<Response<Incoming>, SendError> {
        let answer = self.sender.try_send_request(request);
        tasks::let_others_catch_up().await;
        let answer = self.wait_for(answer).await.map_err(SendError::Failed)?;
        answer.map_err(|mut error| match error.take_message() {
            Some(request) => SendError::Unsent(Box::new(request), error.into_error()),
            None => SendError::Failed(UpstreamError::Broken(error.into_error())),
        })
    }

    /// Waits for something that only this connection's progress brings about.
    pub async fn wait_for<T>(
        &mut self,
        event: impl Future<Output = T>,
    ) -> Result<T, UpstreamError> {
        let mut event = std::pin::pin!(unconstrained(event));
        future::poll_fn(|cx| self.poll(cx, |cx| event.as_mut().poll(cx))).await
    }

    /// Drives the connection and polls `event`, which therefore needs no waker.
    pub fn poll<T>(
        &mut self,
        cx: &mut Context<'_>,
        event: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<Result<T, UpstreamError>> {
        self.drive(cx);
        if let Poll::Ready(outcome) = event(&mut Context::from_waker(Waker::noop())) {
            self.is_waiting = false;
            return Poll::Ready(Ok(outcome));
        }
        if !self.is_waiting {
            self.is_waiting = true;
            self.stall.as_mut().reset(Instant::now() + self.patience);
        }
        self.stall.as_mut().poll(cx).map(|()| Err(UpstreamError::Stalled(self.patience)))
    }

    fn drive(&mut self, cx: &mut Context<'_>) {
        if let Some(driver) = &mut self.driver
            && driver.as_mut().poll(cx).is_ready()
        {
            self.driver = None;
        }
    }
}

/// A request body whose pieces share the memory of the client's.
pub struct Pieces(vec::IntoIter<Bytes>);

impl Pieces {
    pub fn new(pieces: Vec<Bytes>) -> Self {
        Self(pieces.into_iter())
    }
}

impl http_body::Body for Pieces {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        Poll::Ready(self.0.next().map(|piece| Ok(Frame::data(piece))))
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_slice().iter().all(Bytes::is_empty)
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.0.as_slice().iter().map(|piece| piece.len() as u64).sum())
    }
}
