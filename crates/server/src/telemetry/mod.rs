//! What the server tells its operator: metrics, and the usage log.

pub mod metrics;
pub mod usage_log;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;
use tokenweir::events::{Charge, Ending, Event, Subscription};
use tokenweir::{RuleId, Service};

use usage_log::UsageLog;

/// What is counted here, because the limiter does not know of it.
#[derive(Debug, Default)]
pub struct Telemetry {
    estimated_calls: AtomicU64,
    estimated_tokens: Mutex<HashMap<RuleId, u64>>,
    reloads: AtomicU64,
    has_reload_failed: AtomicBool,
    pub usage_log: UsageLog,
}

impl Telemetry {
    /// Follows the service's charges for as long as the subscription is kept.
    pub fn subscribe_to(self: &Arc<Self>, service: &Service) -> Subscription {
        let telemetry = Arc::clone(self);
        let own_service = service.clone();
        service.subscribe(move |event| {
            let Event::Charged(charge) = event else { return };
            let Charge { source, subjects, usage, ending, is_estimated, .. } = charge;
            tracing::debug!(source, subjects = ?subjects.get(), ?usage, ?ending, "charged");
            if *is_estimated && *ending != Ending::Unmetered {
                telemetry.count_estimate(&own_service, charge);
            }
            telemetry.usage_log.add(charge);
        })
    }

    /// Notes a charge for which no usage was reported.
    fn count_estimate(&self, service: &Service, charge: &Charge) {
        self.estimated_calls.fetch_add(1, Relaxed);
        let rules = service.rules_matching(charge.subjects.get()).unwrap_or_default();
        let mut by_rule = self.estimated_tokens.lock();
        for rule in rules {
            let sum = by_rule.entry(rule.id()).or_default();
            *sum = sum.saturating_add(charge.usage.total_tokens());
        }
    }

    pub fn count_reload<T, E>(&self, outcome: &Result<T, E>) {
        self.reloads.fetch_add(outcome.is_ok().into(), Relaxed);
        self.has_reload_failed.store(outcome.is_err(), Relaxed);
    }
}
