//! Prometheus metrics. This keeps the counts that the service does not, and [`render`] writes all.

mod providers;
mod render;
mod waits;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;
use tokenweir::events::{Charge, Ending};
use tokenweir::{RuleId, Service};

use super::FrontErrors;
use super::usage_log::UsageLog;
use crate::instance::Instance;
pub use render::{CONTENT_TYPE, read_rules, render};

#[derive(Debug)]
pub struct Metrics {
    service: Service,
    instance: Arc<Instance>,
    usage_log: Arc<UsageLog>,
    pub envoy_errors: Arc<FrontErrors>,
    pub forward_auth_errors: Arc<FrontErrors>,
    estimated_calls: AtomicU64,
    estimated_tokens: Mutex<HashMap<RuleId, u64>>,
    reloads: AtomicU64,
    has_reload_failed: AtomicBool,
}

impl Metrics {
    pub(super) fn new(service: Service, instance: Arc<Instance>, usage_log: Arc<UsageLog>) -> Self {
        Self {
            service,
            instance,
            usage_log,
            envoy_errors: Arc::new(FrontErrors::new("envoy")),
            forward_auth_errors: Arc::new(FrontErrors::new("forward_auth")),
            estimated_calls: AtomicU64::default(),
            estimated_tokens: Mutex::default(),
            reloads: AtomicU64::default(),
            has_reload_failed: AtomicBool::default(),
        }
    }

    /// Notes a charge whose tokens rules have counted by estimate, for lack of usage.
    pub(super) fn count(&self, charge: &Charge) {
        if !charge.is_estimated || charge.ending == Ending::Unmetered {
            return;
        }
        self.estimated_calls.fetch_add(1, Relaxed);
        let rules = self.service.rules_matching(charge.subjects.get()).unwrap_or_default();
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
