//! The answer to a request that is not admitted.

use http::header::{CONTENT_TYPE, HeaderValue};
use http::{HeaderMap, Response, StatusCode};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use tokenweir_core::{Headers, Refusal};

use super::LimitedBody;
use crate::{Throttled, limit_headers};

const GRPC: &str = "application/grpc";
const GRPC_ESCAPES: &AsciiSet = &CONTROLS.add(b'%');

pub(super) struct Rejection(Box<Reason>);

struct Reason {
    status: StatusCode,
    code: &'static str,
    message: String,
    headers: HeaderMap,
}

impl From<Refusal> for Rejection {
    fn from(refusal: Refusal) -> Self {
        let ((status, code), mut headers) = (limit_headers::status_of(&refusal), HeaderMap::new());
        limit_headers::set_refusal(&mut headers, &refusal);
        Self(Box::new(Reason { status, code, message: refusal.to_string(), headers }))
    }
}

impl Rejection {
    pub fn throttled(throttled: Throttled, limits: &Headers) -> Self {
        let ((status, code), mut headers) = (limit_headers::EXCEEDED, HeaderMap::new());
        limit_headers::set_limits(&mut headers, limits);
        limit_headers::set_retry(&mut headers, throttled.retry_after());
        Self(Box::new(Reason { status, code, message: throttled.to_string(), headers }))
    }

    /// In gRPC if the request with these headers was, and otherwise in JSON.
    pub fn into_response<B>(self, asked: &HeaderMap) -> Response<LimitedBody<B>> {
        let Reason { status, code, message, mut headers } = *self.0;
        let mut response = Response::new(LimitedBody::default());
        let kind = asked.get(CONTENT_TYPE);
        if let Some(kind) = kind.filter(|kind| kind.as_bytes().starts_with(GRPC.as_bytes())) {
            let message = utf8_percent_encode(&message, GRPC_ESCAPES).to_string();
            headers.insert(CONTENT_TYPE, kind.clone());
            headers.insert("grpc-status", grpc_status(status).into());
            if let Ok(message) = message.try_into() {
                headers.insert("grpc-message", message);
            }
            if let Some(wait) = headers.get(limit_headers::RETRY_AFTER_MS).cloned() {
                headers.insert("grpc-retry-pushback-ms", wait);
            }
        } else {
            let json = limit_headers::error_json((status, code), message);
            headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
            *response.status_mut() = status;
            *response.body_mut() = LimitedBody::refusal(json);
        }
        *response.headers_mut() = headers;
        response
    }
}

fn grpc_status(status: StatusCode) -> u16 {
    const INVALID_ARGUMENT: u16 = 3;
    const PERMISSION_DENIED: u16 = 7;
    const RESOURCE_EXHAUSTED: u16 = 8;
    const UNAVAILABLE: u16 = 14;
    match status {
        StatusCode::BAD_REQUEST => INVALID_ARGUMENT,
        StatusCode::FORBIDDEN => PERMISSION_DENIED,
        StatusCode::TOO_MANY_REQUESTS => RESOURCE_EXHAUSTED,
        _ => UNAVAILABLE,
    }
}
