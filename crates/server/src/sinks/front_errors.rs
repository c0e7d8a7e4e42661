//! Counts and logs what goes wrong between a front and the proxies that call it.

use std::collections::HashSet;
use std::fmt::Display;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tokenweir::{Nanos, Rule, RuleId, SECOND};
use tracing::warn;

/// Clients can cause bad calls, so the log takes only a sample.
const LOG_INTERVAL: Nanos = 10 * SECOND;

/// What has gone wrong between one front and its proxies.
#[derive(Debug)]
pub struct FrontErrors {
    pub name: &'static str,
    /// Calls that were turned away for what they said, or for who sent them.
    pub bad_calls: AtomicU64,
    quiet_until: AtomicU64,
    warned_rules: Mutex<HashSet<RuleId>>,
}

impl FrontErrors {
    pub fn new(name: &'static str) -> Self {
        Self { name, bad_calls: 0.into(), quiet_until: 0.into(), warned_rules: Mutex::default() }
    }

    pub fn count_bad_call(&self, why: impl Display, now: Nanos) {
        self.bad_calls.fetch_add(1, Relaxed);
        let take_turn = |until| (now >= until).then_some(now.saturating_add(LOG_INTERVAL));
        if self.quiet_until.try_update(Relaxed, Relaxed, take_turn).is_ok() {
            warn!(front = self.name, "turned a call away: {why}");
        }
    }

    /// Says once that this front's traffic escapes a rule which it matches.
    pub fn warn_of(&self, rule: &Rule, why: &str) {
        if self.warned_rules.lock().insert(rule.id()) {
            warn!(front = self.name, "the rule for {rule} cannot count this traffic: {why}");
        }
    }
}
