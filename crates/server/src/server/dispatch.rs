//! Hands each request to the part that owns its path.

use std::net::SocketAddr;

use futures_util::FutureExt;
use http::header::{CONNECTION, HeaderValue};
use http::{Request, Response};
use http_body::Body;
use http_body_util::{BodyExt, Either};
use hyper::body::Incoming;

use crate::app::App;
use crate::dashboard;
use crate::fronts::{api, json, proxy};
use crate::instance::tasks;

pub async fn dispatch(
    app: &App,
    request: Request<Incoming>,
    peer: SocketAddr,
) -> Response<Either<json::JsonBody, proxy::ProxyBody>> {
    let (head, mut body) = request.into_parts();
    let request = Request::from_parts(head, &mut body);
    let mut response = if let Some(asset) = dashboard::asset(request.method(), request.uri().path())
    {
        asset.map(Either::Left)
    } else if proxy::is_warm_up(&request) {
        Response::new(Either::Right(proxy::ProxyBody::default()))
    } else if api::owns(request.uri().path()) {
        api::handle(&app.api, request, peer.ip()).await.map(Either::Left)
    } else {
        // Boxed, so that API calls do not carry the proxy's much larger future.
        let response = Box::pin(proxy::handle(&app.proxy, request, peer)).await;
        tasks::let_others_catch_up().await;
        response.map(Either::Right)
    };
    // Hyper closes the connection then, and a client that is not told would send its next call there.
    if !is_read(&mut body) {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

/// A chunked body shows its end only when it is asked for more.
fn is_read(body: &mut Incoming) -> bool {
    body.is_end_stream() || matches!(body.frame().now_or_never(), Some(None))
}
