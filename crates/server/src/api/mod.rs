//! The HTTP API. [`table`] lists its calls, and this checks a request against its row.

mod body;
mod decisions;
mod error;
mod fields;
mod forward_auth;
mod insights;
mod keys;
mod monitoring;
mod openapi;
mod paging;
mod preconditions;
mod reply;
mod resets;
mod route;
mod rules;
mod settling;
mod status;
mod table;

use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use http::Request;
use hyper::body::Incoming;

use crate::app::App;
use crate::auth::Role;
use error::ApiError;
pub use reply::Body;
use reply::Reply;
pub use route::owns;
use route::{Input, Query, Route};
pub use status::StatusObject;

type Answer = Result<Reply, ApiError>;

pub async fn handle(app: &Arc<App>, request: Request<&mut Incoming>, peer: IpAddr) -> Reply {
    answer(app, request, peer).await.unwrap_or_else(ApiError::into_reply)
}

async fn answer(app: &Arc<App>, request: Request<&mut Incoming>, peer: IpAddr) -> Answer {
    let (head, body) = request.into_parts();
    let (role, read_timeout) = {
        let server = &app.peek_settings().config.server;
        (Role::of(&head.headers, server), server.read_timeout)
    };
    let (route, id) = match Route::find(head.method.as_str(), head.uri.path()) {
        Ok((route, id)) if role >= route.role || (route.trusts_peer)(app, peer) => (route, id),
        _ if role == Role::Anyone => return Err(ApiError::unauthenticated()),
        Ok((route, _)) => return Err(ApiError::needs(route.role)),
        Err(error) => return Err(error),
    };
    let query = head.uri.query().unwrap_or_default();
    if !query.is_empty() && matches!(route.query, Query::Refused) {
        return Err(ApiError::invalid(None, "this call takes no query; send fields as JSON"));
    }
    let body = match route.max_body_bytes {
        Some(max_bytes) => body::read(body, max_bytes, read_timeout).await?,
        None => Bytes::new(),
    };
    (route.handler)(&Input { app, head: &head, id, query, body }).await
}

/// Runs work that grows with the number of rules where it holds up no other request.
async fn in_background<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    tokio::task::spawn_blocking(work).await.map_err(ApiError::internal)?
}
