//! Charges a background response once its usage is known.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use tokenweir::pricing::Bill;
use tokenweir::route::Target;
use tokenweir::{Nanos, SECOND};
use tokenweir_usage::{Endpoint, Meter, Operation, Report};
use tokio::time::{sleep, timeout};

use super::records::{self, StoredResponse};
use crate::fronts::proxy::ProxyState;
use crate::fronts::proxy::context::RequestContext;
use crate::fronts::proxy::{forward, intake};

/// No longer than the service knows a charge to have been made.
const RECORD_LIFE: Nanos = 24 * 3600 * SECOND;
const POLL_INTERVAL: Duration = Duration::from_secs(15);
const POLL_TIME_MAX: Duration = Duration::from_secs(30);

/// A background response whose final usage has not been charged.
#[derive(Debug)]
pub struct UnchargedResponse {
    pub(super) id: String,
    pub(super) record: StoredResponse,
}

impl UnchargedResponse {
    /// Charges what goes beyond the estimate, once among all fetches on all instances.
    pub async fn charge(self, proxy: Arc<ProxyState>, report: Report) {
        let service = &proxy.service;
        let responses = &proxy.responses;
        let Some(open) = responses.close(service, &self.id) else { return };
        let (context, target) = self.context(&proxy);
        let subjects = context.subjects(&target);
        let whole = service.priced(subjects, Bill::from(&report));
        let owed = whole.usage(whole.usage.beyond(open.paid));
        if let Err(error) = service.record_once(&records::key(&self.id), subjects, owed).await {
            tracing::warn!("a background response is not charged yet: {error}");
            responses.keep(self.id.clone(), self.record);
        }
        records::save(proxy, self.id).await;
    }

    fn context(&self, proxy: &Arc<ProxyState>) -> (RequestContext, Target) {
        let StoredResponse { caller, provider, model, .. } = &self.record;
        let context = RequestContext {
            proxy: proxy.clone(),
            settings: proxy.settings(),
            caller: caller.clone(),
        };
        (context, Target::new(provider, model))
    }

    /// Asks the provider, and returns the usage if the response has ended.
    async fn poll(&self, proxy: &Arc<ProxyState>) -> Option<Report> {
        let open = self.record.open.as_ref()?;
        let (head, ()) = http::Request::get(&open.location).body(()).ok()?.into_parts();
        let endpoint = Endpoint::classify("GET", &open.location).ok()?;
        let outgoing = intake::inspect(endpoint, head, Bytes::new()).ok()?;
        let (context, target) = self.context(proxy);
        let (head, mut reply) =
            forward::send(&context, &target, &outgoing).await.ok()?.into_parts();
        let mut meter = Meter::new(Operation::FetchResponse, open.paid.input_tokens, "");
        while reply.end().is_none() {
            meter.feed(&reply.read().await);
        }
        meter.finish();
        let report = match head.status {
            // The provider has dropped it, so the estimate stands.
            StatusCode::NOT_FOUND => Report::default(),
            status if status.is_success() && reply.end()?.is_ok() => meter.report(),
            _ => return None,
        };
        (!report.is_pending()).then_some(report)
    }
}

/// Charges the background responses that nobody fetches, and forgets old ones. It never returns.
pub async fn collect_background_usage(proxy: Arc<ProxyState>) {
    let service = &proxy.service;
    let responses = &proxy.responses;
    loop {
        sleep(POLL_INTERVAL).await;
        for id in responses.background_ids(service) {
            tokio::task::coop::consume_budget().await;
            records::save(proxy.clone(), id.clone()).await;
            let Some(record) = responses.find(service, &id) else { continue };
            if service.now().saturating_sub(record.created) > RECORD_LIFE {
                records::forget(&proxy, &id).await;
            } else if record.open.is_some() {
                let uncharged = UnchargedResponse { id, record };
                if let Ok(Some(report)) = timeout(POLL_TIME_MAX, uncharged.poll(&proxy)).await {
                    uncharged.charge(proxy.clone(), report).await;
                }
            }
        }
    }
}
