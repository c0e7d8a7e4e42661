//! Reads a request's body, within limits of size, time and memory, and finds what it asks for.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::request::Parts;
use http::{HeaderValue, StatusCode};
use http_body::Body as _;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokenweir_usage::{Endpoint, Operation, Request, decompress};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

use super::call::Visit;
use super::failure::Failure;
use super::headers;
use super::upstream::Outgoing;
use crate::config::ProxyConfig;

/// Slower than this on average, an upload only keeps memory from others.
const BYTES_A_SECOND_MIN: u64 = 4096;
/// Reading a larger body would hold up the other calls of a thread.
const INLINE_BYTES_MAX: usize = 4 << 20;
/// Each may take `max_body` before it is counted.
const UNPACKERS_MAX: usize = 2;

/// The memory that all request bodies take.
#[derive(Debug)]
pub struct BodyMemory {
    taken: Arc<AtomicUsize>,
    unpackers: Arc<Semaphore>,
}

impl Default for BodyMemory {
    fn default() -> Self {
        Self { taken: Arc::default(), unpackers: Arc::new(Semaphore::new(UNPACKERS_MAX)) }
    }
}

/// One body's part of [`BodyMemory`]. It is taken as bytes arrive, so promising many takes none.
#[derive(Debug)]
pub struct Share {
    taken: Arc<AtomicUsize>,
    bytes: usize,
    total_max: usize,
}

impl Share {
    pub fn new(visit: &Visit) -> Self {
        let taken = visit.app.lasting.body_memory.taken.clone();
        Self { taken, bytes: 0, total_max: visit.config().max_body_memory }
    }

    pub fn grow(&mut self, more: usize) -> Result<(), Failure> {
        let add = |taken: usize| taken.checked_add(more).filter(|sum| *sum <= self.total_max);
        self.taken.try_update(Relaxed, Relaxed, add).map_err(|_| {
            Failure::overloaded("the bodies of other requests fill max_body_memory; retry shortly")
        })?;
        self.bytes += more;
        Ok(())
    }

    pub fn clear(&mut self) {
        self.taken.fetch_sub(std::mem::take(&mut self.bytes), Relaxed);
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.clear();
    }
}

async fn collect(
    mut body: Incoming,
    config: &ProxyConfig,
    share: &mut Share,
) -> Result<Bytes, Failure> {
    let declared = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    if declared > config.max_body {
        return Err(Failure::too_large(config.max_body));
    }
    let (start, mut whole) = (Instant::now(), Vec::new());
    let mut counted_from = start;
    while !body.is_end_stream() {
        let next = timeout_at(counted_from + config.timeouts.client, body.frame()).await;
        let Some(frame) = next.map_err(|_| too_slow())? else { break };
        let frame = frame.map_err(|_| Failure::invalid("the request body is cut short"))?;
        let Ok(data) = frame.into_data() else { continue };
        let length = whole.len() + data.len();
        if length > config.max_body {
            return Err(Failure::too_large(config.max_body));
        }
        share.grow(data.len())?;
        if data.len() == declared {
            return Ok(data);
        }
        whole.reserve(declared.saturating_sub(whole.len()));
        whole.extend_from_slice(&data);
        let earned = Duration::from_secs(length as u64 / BYTES_A_SECOND_MIN);
        counted_from = Instant::now().min(start + earned);
    }
    Ok(whole.into())
}

fn too_slow() -> Failure {
    Failure::new(StatusCode::REQUEST_TIMEOUT, "request_timeout", "the request body came too slowly")
}

/// Reads the call whole. It is forwarded decompressed, so the provider reads what we did.
pub async fn read(
    visit: &Visit,
    endpoint: Endpoint,
    mut head: Parts,
    body: Incoming,
) -> Result<(Outgoing, Share), Failure> {
    let (config, mut share) = (visit.config(), Share::new(visit));
    let body = collect(body, config, &mut share).await?;
    let encoding = match endpoint.operation {
        Operation::Unmeterable => None,
        _ => head.headers.remove(CONTENT_ENCODING),
    };
    if encoding.is_none() && body.len() <= INLINE_BYTES_MAX {
        return Ok((inspect(endpoint, head, body)?, share));
    }
    let turn = visit.app.lasting.body_memory.unpackers.clone().acquire_owned().await;
    let max_body = config.max_body;
    let unpack = move || {
        let _turn = turn;
        let encoding = encoding.as_ref().map(|value| String::from_utf8_lossy(value.as_bytes()));
        let body = decompress(&encoding.unwrap_or_default(), body, max_body)?;
        share.clear();
        share.grow(body.len())?;
        Ok((inspect(endpoint, head, body)?, share))
    };
    let unpacked = tokio::task::spawn_blocking(unpack).await;
    unpacked.map_err(|_| Failure::overloaded("the server is stopping"))?
}

pub fn inspect(endpoint: Endpoint, mut head: Parts, body: Bytes) -> Result<Outgoing, Failure> {
    let content_type = headers::text(&head.headers, &CONTENT_TYPE);
    let request = Request::inspect(&endpoint, content_type, &body)?;
    // Under another type, or a second one, the provider could find other fields than we did.
    if !body.is_empty() && endpoint.operation != Operation::Unmeterable {
        let form = head.headers.get(CONTENT_TYPE).filter(|_| request.is_form()).cloned();
        head.headers
            .insert(CONTENT_TYPE, form.unwrap_or(HeaderValue::from_static("application/json")));
    }
    Ok(Outgoing { endpoint, head, request, body })
}
