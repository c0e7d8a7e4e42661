//! A tower layer for axum, hyper and tonic.
//!
//! You say whose limits a request counts against. The layer refuses with a 429, sets the
//! [limit headers](crate::limit_headers), gives the handler a [`Meter`] to report tokens with, and
//! keeps the request's slot until the response's body ends or is dropped.
//!
//! ```
//! use std::sync::Arc;
//! use axum::{Extension, Router, routing::post};
//! use tokenweir::tower::{LimitLayer, Meter};
//! use tokenweir::{CallerLimiter, CallerLimits, Category, Usage, user_key};
//!
//! /// What your sign-in layer, further out, puts in each request.
//! #[derive(Clone)]
//! struct User(String);
//!
//! async fn chat(Extension(meter): Extension<Meter>) -> &'static str {
//!     meter.report(Usage::tokens(1_180, 312));
//!     "the model's answer"
//! }
//!
//! let limits = CallerLimits { ai_per_minute: 20, ai_tokens_per_day: 50_000, ..Default::default() };
//! let layer = LimitLayer::for_callers(Arc::new(CallerLimiter::new(limits)), |head| {
//!     let user = head.extensions.get::<User>().map_or("anonymous", |user| &user.0);
//!     Some((Category::Ai, user_key(user)))
//! });
//! let app: Router = Router::new().route("/chat", post(chat)).layer(layer);
//! ```

mod body;
mod callers;
mod meter;
mod rejection;
#[cfg(feature = "service")]
mod rules;

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::request::Parts;
use http::{Request, Response};
use tokenweir_core::Headers;

use crate::limit_headers;
pub use body::LimitedBody;
pub use meter::Meter;
use meter::{Account, Permit};
use rejection::Rejection;
#[cfg(feature = "service")]
pub use rules::Ask;

type BoxFuture<T> = Pin<Box<dyn Future<Output = T> + Send>>;
type Decision = Result<Admitted, Rejection>;
type Gate = dyn Fn(&Parts) -> BoxFuture<Decision> + Send + Sync;

/// The default is a request that is exempt.
#[derive(Default)]
struct Admitted {
    limits: Headers,
    account: Option<Box<dyn Account>>,
}

/// Puts a [`Limit`] around a service.
#[derive(Clone)]
pub struct LimitLayer {
    gate: Arc<Gate>,
}

impl LimitLayer {
    fn new(gate: impl Fn(&Parts) -> BoxFuture<Decision> + Send + Sync + 'static) -> Self {
        Self { gate: Arc::new(gate) }
    }
}

impl fmt::Debug for LimitLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LimitLayer").finish_non_exhaustive()
    }
}

impl<S> tower_layer::Layer<S> for LimitLayer {
    type Service = Limit<S>;

    fn layer(&self, inner: S) -> Limit<S> {
        Limit { inner, layer: self.clone() }
    }
}

/// A service that only sees the requests which its limits admit.
#[derive(Clone, Debug)]
pub struct Limit<S> {
    inner: S,
    layer: LimitLayer,
}

impl<S, In, Out> tower_service::Service<Request<In>> for Limit<S>
where
    S: tower_service::Service<Request<In>, Response = Response<Out>> + Clone + Send + 'static,
    S::Future: Send,
    In: Send + 'static,
{
    type Response = Response<LimitedBody<Out>>;
    type Error = S::Error;
    type Future = BoxFuture<Result<Self::Response, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        // The one that was polled is ready; its clone may not be.
        let unready = self.inner.clone();
        let mut inner = std::mem::replace(&mut self.inner, unready);
        let (mut head, body) = request.into_parts();
        let deciding = (self.layer.gate)(&head);
        Box::pin(async move {
            let Admitted { limits, account } = match deciding.await {
                Ok(admitted) => admitted,
                Err(rejection) => return Ok(rejection.into_response(&head.headers)),
            };
            let mut permit = Permit::new(account, &mut head.extensions);
            let mut response = inner.call(Request::from_parts(head, body)).await?;
            permit.has_failed = response.status().as_u16() >= 400;
            limit_headers::tighten_limits(response.headers_mut(), &limits);
            Ok(response.map(|body| LimitedBody::admitted(body, permit)))
        })
    }
}
