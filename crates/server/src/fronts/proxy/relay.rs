//! Passes a provider's answer on as it arrives, meters it, and settles however it ends.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use http::response::Parts;
use http::{Response, StatusCode};
use tokenweir_usage::Meter;
use tokio::task::JoinHandle;

use super::call::Call;
use super::secrets::Secrets;
use super::stored::{Creation, UnchargedResponse};
use super::upstream::{Outgoing, Reply};
use super::{ProxyBody, headers};

/// How much of a provider's error is searched for its key.
const COMPLAINT_BYTES_MAX: usize = 64 * 1024;
/// How long a slow store may hold up the end of an answer about a background response.
const SAVING_WAIT_MAX: Duration = Duration::from_millis(500);

/// What the usage in an answer is for.
#[derive(Debug)]
pub enum Billing {
    /// This call.
    Plain,
    /// This call, which creates a response that can be fetched later.
    Creates(Creation),
    /// An earlier call, which may still owe some of it.
    Repeats(Option<UnchargedResponse>),
}

struct Relay {
    reply: Reply,
    call: Call,
    /// None when there is nothing to meter, or no more.
    meter: Option<Meter>,
    billing: Billing,
}

pub async fn relay(
    call: Call,
    answer: Response<Reply>,
    outgoing: &Outgoing,
    billing: Billing,
) -> Response<ProxyBody> {
    let (mut head, reply) = answer.into_parts();
    prepare_head(&mut head, &call, outgoing);
    let meter = (head.status.is_success() && call.estimate.operation.costs_tokens()).then(|| {
        let content_type = headers::text(&head.headers, &CONTENT_TYPE);
        let mut meter =
            Meter::new(call.estimate.operation, call.estimate.input_tokens, content_type);
        meter.set_input_characters(outgoing.request.input_characters);
        if head.headers.contains_key(CONTENT_ENCODING) {
            // An unknown encoding still reaches the client, and is estimated.
            let _ = meter.decoding(headers::text(&head.headers, &CONTENT_ENCODING));
        }
        let provider = call.context.settings.directory.provider(call.target.provider());
        if provider.is_some_and(|provider| provider.adds_usage_chunk(&outgoing.request)) {
            meter.strip_usage_chunk();
            head.headers.remove(CONTENT_LENGTH);
        }
        meter
    });
    let mut relay = Relay { reply, call, meter, billing };
    let first = if head.status >= StatusCode::MULTIPLE_CHOICES {
        head.headers.remove(CONTENT_LENGTH);
        relay.complaint().await
    } else {
        relay.reply.read_at_hand().await
    };
    let first = relay.pass(first).await;
    let body = match relay.reply.end() {
        Some(Ok(())) => ProxyBody::whole(first),
        _ => {
            // A copy, so that an open stream does not keep the buffer that its head was read into.
            let first = Bytes::copy_from_slice(&first);
            ProxyBody::streamed(first, stream::unfold(Box::new(relay), Relay::next).fuse())
        }
    };
    Response::from_parts(head, body)
}

/// Makes the head of a provider's answer into that of ours.
pub fn prepare_head(head: &mut Parts, call: &Call, outgoing: &Outgoing) {
    head.version = http::Version::default();
    headers::keep_for_client(&mut head.headers, head.status.is_redirection(), secrets_of(call));
    let limits = call.reservation.headers();
    let now = || call.context.service().now();
    headers::set_limits(&mut head.headers, outgoing.endpoint.api, &limits, now);
}

fn secrets_of(call: &Call) -> Option<&Secrets> {
    let provider = call.context.settings.directory.provider(call.target.provider());
    provider.map(|provider| &provider.secrets)
}

impl Relay {
    async fn next(mut self: Box<Self>) -> Option<(io::Result<Bytes>, Box<Self>)> {
        let piece = match self.reply.end() {
            None => {
                let data = self.reply.read().await;
                Ok(self.pass(data).await)
            }
            Some(Ok(())) => return None,
            Some(Err(error)) => {
                error.log(self.call.target.provider());
                // The error closes the client's connection, so let what came before it out first.
                tokio::task::yield_now().await;
                Err(io::ErrorKind::ConnectionAborted.into())
            }
        };
        Some((piece, self))
    }

    /// Meters bytes, and returns those for the client. It has the last only once the call is settled.
    async fn pass(&mut self, mut data: Bytes) -> Bytes {
        let is_last = self.reply.end().is_some();
        if let Some(meter) = &mut self.meter {
            data = meter.forward(data);
            if is_last {
                let held = meter.finish();
                if !held.is_empty() {
                    data = [data, held].concat().into();
                }
            } else if !matches!(self.billing, Billing::Repeats(_)) {
                self.call.keep_up_with(meter.usage());
                if let Billing::Creates(creation) = &mut self.billing {
                    creation.watch(&self.call, meter);
                }
            }
        }
        if is_last && let Some(saving) = self.settle() {
            let _ = tokio::time::timeout(SAVING_WAIT_MAX, saving).await;
        }
        data
    }

    /// Returns the task that tells the store of a background response, if there is one.
    fn settle(&mut self) -> Option<JoinHandle<()>> {
        let Some(meter) = self.meter.take() else {
            self.call.release();
            return None;
        };
        let report = meter.report();
        match std::mem::replace(&mut self.billing, Billing::Plain) {
            Billing::Plain => {
                self.call.settle(&report);
                None
            }
            Billing::Creates(creation) => {
                self.call.settle(&report);
                creation.finish(&self.call, &report)
            }
            Billing::Repeats(uncharged) => {
                self.call.release();
                let uncharged = uncharged.filter(|_| !report.estimated)?;
                let proxy = &self.call.context.proxy;
                Some(proxy.instance.tasks.spawn(uncharged.charge(proxy.clone(), report)))
            }
        }
    }

    /// Reads the start of an error or a redirect, in which some servers quote the operator's key.
    async fn complaint(&mut self) -> Bytes {
        let mut text = Vec::new();
        while self.reply.end().is_none() && text.len() < COMPLAINT_BYTES_MAX {
            text.extend_from_slice(&self.reply.read().await);
        }
        match secrets_of(&self.call) {
            Some(secrets) => secrets.conceal(text).into(),
            None => text.into(),
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        if let Some(meter) = &mut self.meter {
            meter.finish();
        }
        self.settle();
    }
}
