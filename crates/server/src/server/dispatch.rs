//! Hands each request to the part that owns its path.

use std::net::SocketAddr;
use std::sync::Arc;

use http::{Request, Response};
use http_body_util::Either;
use hyper::body::Incoming;

use crate::app::App;
use crate::{api, dashboard, proxy};

pub async fn dispatch(
    app: &Arc<App>,
    request: Request<Incoming>,
    peer: SocketAddr,
) -> Response<Either<api::Body, proxy::Body>> {
    if let Some(asset) = dashboard::asset(request.method(), request.uri().path()) {
        asset.map(Either::Left)
    } else if api::owns(request.uri().path()) {
        api::handle(app, request, peer.ip()).await.map(Either::Left)
    } else {
        // Boxed, so that API calls do not carry the proxy's much larger future.
        Box::pin(proxy::handle(app, request, peer)).await.map(Either::Right)
    }
}
