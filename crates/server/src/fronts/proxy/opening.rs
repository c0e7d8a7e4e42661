//! Looks at the start of a successful answer, which some providers use to report an error.

use std::time::Duration;

use bytes::BytesMut;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, Response};
use tokenweir_usage::Meter;
use tokio::time::timeout;

use super::context::TokenEstimate;
use super::headers;
use super::upstream::Reply;

/// How long a stream's head is kept from the client. Comments that keep it alive wait with it.
const FIRST_EVENT_WAIT_MAX: Duration = Duration::from_secs(10);
const OPENING_BYTES_MAX: usize = 64 * 1024;

/// A meter for the answer that has these headers.
pub fn meter_for(estimate: &TokenEstimate, map: &HeaderMap) -> Meter {
    let content_type = headers::text(map, &CONTENT_TYPE);
    let mut meter = Meter::new(estimate.operation, estimate.input_tokens, content_type);
    meter.set_input_characters(estimate.input_characters);
    if map.contains_key(CONTENT_ENCODING) {
        // An unknown encoding still reaches the client, and is estimated.
        let _ = meter.decoding(headers::text(map, &CONTENT_ENCODING));
    }
    meter
}

/// Whether the body, or its first event, is only an error. The body can still be read whole.
pub async fn is_error(answer: &mut Response<Reply>, estimate: &TokenEstimate) -> bool {
    if !estimate.operation.costs_tokens() {
        return false;
    }
    let mut meter = meter_for(estimate, answer.headers());
    let reply = answer.body_mut();
    let mut opening = BytesMut::new();
    let reading = async {
        while reply.end().is_none()
            && !meter.progress().has_begun
            && opening.len() < OPENING_BYTES_MAX
        {
            let data = reply.read().await;
            meter.feed(&data);
            opening.extend_from_slice(&data);
        }
    };
    if estimate.is_streamed {
        let _ = timeout(FIRST_EVENT_WAIT_MAX, reading).await;
    } else {
        reading.await;
    }
    if reply.end().is_some() {
        meter.finish();
    }
    reply.unread(opening.freeze());
    let progress = meter.progress();
    progress.has_begun && progress.has_failed
}
