//! Holds for a background response while it runs, and charges it once its usage is known.
//!
//! The instance that holds for it keeps its call, and asks the provider until it has ended. The charge
//! goes by the response's stored record, so any instance can make it, also after a restart.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use tokenweir::pricing::Bill;
use tokenweir::route::Target;
use tokenweir::{Nanos, SECOND, Usage};
use tokenweir_usage::{Endpoint, Meter, Operation, Report};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::records::{self, StoredResponse};
use crate::fronts::proxy::ProxyState;
use crate::fronts::proxy::call::{AnswerEnd, Call};
use crate::fronts::proxy::context::RequestContext;
use crate::fronts::proxy::intake;

/// No longer than the service knows a charge to have been made.
const RECORD_LIFE: Nanos = 24 * 3600 * SECOND;
/// For as long as the provider keeps it, a response that has not been charged still can be.
const OPEN_RECORD_LIFE: Nanos = 30 * RECORD_LIFE;
const POLL_INTERVAL: Duration = Duration::from_secs(15);
/// How often a running response's record is checked for a charge by another instance.
const WATCH_INTERVAL: Duration = Duration::from_secs(1);
const FIRST_POLL_AFTER: Duration = Duration::from_secs(3);
const POLL_TIME_MAX: Duration = Duration::from_secs(30);

/// A background response whose final usage has not been charged.
#[derive(Debug)]
pub struct UnchargedResponse {
    pub(super) id: String,
    pub(super) record: StoredResponse,
}

impl UnchargedResponse {
    /// Acts on what a client's fetch or cancel has shown. Returns the task that charges it, if any.
    pub fn fetched(
        self,
        proxy: &Arc<ProxyState>,
        report: Report,
        end: AnswerEnd,
    ) -> Option<JoinHandle<()>> {
        if !report.estimated {
            return Some(proxy.instance.tasks.spawn(self.charge(proxy.clone(), report)));
        }
        if end == AnswerEnd::Whole && has_stopped(&report) {
            // The answer to a cancel may lack the usage that the next poll finds.
            proxy.running.stop(&self.id);
        }
        None
    }

    /// Charges what has not been paid, once among all fetches on all instances.
    async fn charge(self, proxy: Arc<ProxyState>, mut report: Report) {
        let service = &proxy.service;
        let responses = &proxy.responses;
        let Some(open) = responses.close(service, &self.id) else { return };
        proxy.running.conclude(&self.id, &mut report);
        let (context, target) = self.context(&proxy);
        let subjects = context.subjects(&target);
        let whole = service.priced(subjects, Bill::from(&report));
        let is_untold = report.estimated && report.usage.output_tokens == 0;
        let used = if is_untold { open.estimate } else { whole.usage };
        let rest = used.beyond(open.paid);
        // Where no money is left to pay, the report must not be priced again.
        let owed = whole.usage(Usage { is_free: rest.cost == 0, ..rest });
        if let Err(error) = service.record_once(&records::key(&self.id), subjects, owed).await {
            tracing::warn!("a background response is not charged yet: {error}");
            responses.keep(self.id.clone(), self.record);
        }
        proxy.running.remove(&self.id);
        records::save(proxy, self.id).await;
    }

    async fn charge_if_ended(self, proxy: &Arc<ProxyState>) {
        match timeout(POLL_TIME_MAX, self.poll(proxy)).await {
            Ok(Some(report)) => self.charge(proxy.clone(), report).await,
            _ if self.record.holder(proxy.service.now()).is_none() => {
                self.charge_estimate(proxy).await;
            }
            _ => {}
        }
    }

    /// Charges a response that has outlasted its hold. The rest is charged if it is ever told.
    async fn charge_estimate(&self, proxy: &Arc<ProxyState>) {
        let open = self.record.open.as_ref();
        let unpaid = open.filter(|open| open.paid.total_tokens() < open.estimate.total_tokens());
        let Some(open) = unpaid else { return };
        let (context, target) = self.context(proxy);
        let key = format!("{}/estimate", records::key(&self.id));
        let service = &proxy.service;
        if service.record_once(&key, context.subjects(&target), open.estimate).await.is_ok() {
            tracing::warn!(
                "the provider {:?} has not told the usage of a background response for a day, so \
                 its estimate is charged",
                target.provider()
            );
            proxy.responses.note_estimate_paid(service, &self.id);
        }
    }

    pub(super) fn context(&self, proxy: &Arc<ProxyState>) -> (RequestContext, Target) {
        let StoredResponse { caller, provider, model, .. } = &self.record;
        let context = RequestContext {
            proxy: proxy.clone(),
            settings: proxy.settings(),
            caller: caller.clone(),
            agent: None,
        };
        (context, Target::new(provider, model))
    }

    /// Asks the provider, and returns the usage if the response has ended.
    async fn poll(&self, proxy: &Arc<ProxyState>) -> Option<Report> {
        let open = self.record.open.as_ref()?;
        let (head, ()) = http::Request::get(&open.location).body(()).ok()?.into_parts();
        let endpoint = Endpoint::classify("GET", &open.location).ok()?;
        let outgoing = intake::inspect(endpoint, head, Bytes::new()).ok()?;
        let settings = proxy.settings();
        let provider = self.record.provider_in(&settings.directory)?;
        let target = Target::new(&provider.name, &self.record.model);
        let (head, mut reply) =
            settings.directory.send(&target, &outgoing).await.ok()?.into_parts();
        let mut meter = Meter::new(Operation::FetchResponse, open.input_estimate(), "");
        while reply.end().is_none() {
            meter.feed(&reply.read().await);
        }
        meter.finish();
        let report = match head.status {
            // The provider has dropped it, so the estimate stands.
            StatusCode::NOT_FOUND => Report { estimated: true, ..Report::default() },
            status if status.is_success() && reply.end()?.is_ok() => meter.report(),
            _ => return None,
        };
        (!report.is_pending()).then_some(report)
    }
}

fn has_stopped(report: &Report) -> bool {
    report.status.is_some() && !report.is_pending()
}

/// Keeps a background response's slot and hold.
pub(super) fn hold_until_it_ends(call: Call, id: String) {
    let proxy = call.context.proxy.clone();
    proxy.running.add(id.clone(), call);
    proxy.instance.clone().spawn_until_stop(async move {
        watch(&proxy, &id).await;
        proxy.running.remove(&id);
    });
}

/// Returns once a response has been charged, here or elsewhere, or is no longer this instance's.
async fn watch(proxy: &Arc<ProxyState>, id: &str) {
    let mut age = Duration::ZERO;
    let mut next_poll = FIRST_POLL_AFTER;
    loop {
        sleep(WATCH_INTERVAL).await;
        age += WATCH_INTERVAL;
        let record = proxy.responses.find(&proxy.service, id);
        let service = &proxy.service;
        let is_held_here = |record: &StoredResponse| {
            record.holder(service.now()) == Some(service.cluster().writer)
        };
        let Some(record) = record.filter(is_held_here) else { return };
        if age >= next_poll {
            // A response that has run for long is likely to run on.
            next_poll = age + (age / 2).min(POLL_INTERVAL);
            UnchargedResponse { id: id.to_owned(), record }.charge_if_ended(proxy).await;
        }
    }
}

/// Charges the background responses that no call here holds for, and forgets old ones. It never returns.
pub async fn collect_background_usage(proxy: Arc<ProxyState>) {
    let service = &proxy.service;
    let responses = &proxy.responses;
    loop {
        sleep(POLL_INTERVAL).await;
        for id in responses.background_ids(service) {
            tokio::task::coop::consume_budget().await;
            records::save(proxy.clone(), id.clone()).await;
            let Some(record) = responses.find(service, &id) else { continue };
            let life = if record.open.is_some() { OPEN_RECORD_LIFE } else { RECORD_LIFE };
            if service.now().saturating_sub(record.created) > life {
                records::forget(&proxy, &id).await;
            } else if record.open.is_some() && !proxy.running.has(&id) {
                UnchargedResponse { id, record }.charge_if_ended(&proxy).await;
            }
        }
    }
}
