//! What the server tells its operator: metrics, and the usage log.

pub mod metrics;
pub mod usage_log;

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;
use tokenweir::{RuleId, Service, Subjects, Usage};

use usage_log::UsageLog;

/// What is counted here, because the limiter does not know of it.
#[derive(Debug, Default)]
pub struct Telemetry {
    estimated_calls: AtomicU64,
    estimated_tokens: Mutex<HashMap<RuleId, u64>>,
    reloads: AtomicU64,
    has_reload_failed: AtomicBool,
    usage_log: UsageLog,
}

impl Telemetry {
    /// Notes a charge for which the provider gave no usage.
    pub fn count_estimate(&self, service: &Service, subjects: Subjects, usage: &Usage) {
        self.estimated_calls.fetch_add(1, Relaxed);
        let tokens = usage.input_tokens.saturating_add(usage.output_tokens);
        let statuses = service.statuses_matching(subjects).unwrap_or_default();
        let mut by_rule = self.estimated_tokens.lock();
        for status in statuses {
            let sum = by_rule.entry(status.rule.id()).or_default();
            *sum = sum.saturating_add(tokens);
        }
    }

    pub fn count_reload<T, E>(&self, outcome: &Result<T, E>) {
        self.reloads.fetch_add(outcome.is_ok().into(), Relaxed);
        self.has_reload_failed.store(outcome.is_err(), Relaxed);
    }
}
