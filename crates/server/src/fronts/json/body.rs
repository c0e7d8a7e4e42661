//! Reads a call's JSON body or its query.

use std::fmt::Display;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::StatusCode;
use http_body::Body;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde::Deserialize;

use super::ApiError;

/// Reads a body of up to `max_bytes`, without the byte order mark that some editors add.
pub async fn read(
    body: &mut Incoming,
    max_bytes: usize,
    patience: Duration,
) -> Result<Bytes, ApiError> {
    let mut whole = pin!(collect(body, max_bytes));
    // Nearly every body comes with its head, and needs no timer.
    let bytes = match whole.as_mut().now_or_never() {
        Some(bytes) => bytes?,
        None => tokio::time::timeout(patience, whole).await.map_err(|_| {
            let message = format!("the body did not arrive within {patience:?}");
            ApiError::new(StatusCode::REQUEST_TIMEOUT, "request_timeout", message)
        })??,
    };
    Ok(if bytes.starts_with("\u{FEFF}".as_bytes()) { bytes.slice(3..) } else { bytes })
}

async fn collect(body: &mut Incoming, max_bytes: usize) -> Result<Bytes, ApiError> {
    let mut whole = Vec::new();
    loop {
        if body.size_hint().lower().saturating_add(whole.len() as u64) > max_bytes as u64 {
            let message = format!("the body is larger than this call's limit of {max_bytes} bytes");
            return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "body_too_large", message));
        }
        let Some(frame) = body.frame().await else { return Ok(whole.into()) };
        let frame = frame.map_err(|_| ApiError::invalid(None, "the body is cut short"))?;
        let piece = frame.into_data().unwrap_or_default();
        // Nearly every body comes in one piece, which needs no copy.
        if whole.is_empty() && body.is_end_stream() {
            return Ok(piece);
        }
        whole.extend_from_slice(&piece);
    }
}

/// Reads a JSON object, whatever the content type says.
pub fn object<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, ApiError> {
    match body.trim_ascii_start().first() {
        Some(b'{') => json(body),
        Some(_) => Err(ApiError::invalid(None, "the body must be a JSON object")),
        None => Err(ApiError::invalid(None, "the body is missing; send a JSON object")),
    }
}

/// As [`object`], for a call whose body may be left out.
pub fn optional_object<'a, T: Deserialize<'a> + Default>(body: &'a [u8]) -> Result<T, ApiError> {
    if body.trim_ascii().is_empty() { Ok(T::default()) } else { object(body) }
}

/// Only a body that is wrong is read a second time, to find the field at fault.
pub fn json<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, ApiError> {
    let text = str::from_utf8(body)
        .map_err(|error| ApiError::invalid(None, format!("the body is not UTF-8: {error}")))?;
    serde_json::from_str(text).map_err(|error| {
        let mut again = serde_json::Deserializer::from_str(text);
        match serde_path_to_error::deserialize::<_, T>(&mut again) {
            Err(located) if error.is_data() => blame(&located),
            Err(located) if located.path().iter().len() > 0 => {
                let place = located.path();
                ApiError::invalid(None, format!("the body is not valid JSON at {place}: {error}"))
            }
            _ => ApiError::invalid(None, format!("the body is not valid JSON: {error}")),
        }
    })
}

pub fn query<'a, T: Deserialize<'a>>(query: &'a str) -> Result<T, ApiError> {
    serde_urlencoded::from_str(query).or_else(|_| {
        let again = serde_urlencoded::Deserializer::new(form_urlencoded::parse(query.as_bytes()));
        serde_path_to_error::deserialize(again).map_err(|located| blame(&located))
    })
}

fn blame<E: Display>(error: &serde_path_to_error::Error<E>) -> ApiError {
    let field = (error.path().iter().len() > 0).then(|| error.path().to_string());
    ApiError::invalid(field.as_deref(), error.inner())
}
