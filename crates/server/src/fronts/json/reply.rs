//! Builds answers.

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_TYPE, HeaderValue};
use http::{HeaderMap, Response, StatusCode};
use http_body_util::Full;
use serde::Serialize;

use super::{Answer, ApiError};

pub type JsonBody = Full<Bytes>;
pub type Reply = Response<JsonBody>;

/// The content type, six limit headers and three on retrying.
const MOST_HEADERS: usize = 10;
/// A refusal with its rule fits in this.
const USUAL_BYTES: usize = 768;

pub fn json(value: &impl Serialize) -> Answer {
    let mut text = Vec::with_capacity(USUAL_BYTES);
    serde_json::to_writer(&mut text, value).map_err(ApiError::internal)?;
    Ok(json_text(text))
}

/// For an answer that holds a key or a token.
pub fn secret(value: &impl Serialize) -> Answer {
    let mut reply = json(value)?;
    reply.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Ok(reply)
}

pub fn json_text(text: impl Into<Bytes>) -> Reply {
    let mut reply = Response::new(Full::new(text.into()));
    *reply.headers_mut() = HeaderMap::with_capacity(MOST_HEADERS);
    reply
        .headers_mut()
        .insert(CONTENT_TYPE, const { HeaderValue::from_static("application/json") });
    reply
}

/// For a call that has nothing to tell.
pub fn done() -> Reply {
    json_text("{}")
}

pub fn no_content() -> Reply {
    empty(StatusCode::NO_CONTENT)
}

pub fn empty(status: StatusCode) -> Reply {
    let mut reply = Reply::default();
    *reply.status_mut() = status;
    reply
}
