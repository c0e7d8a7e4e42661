//! What Envoy's rate limit service and forward auth share.
//!
//! Both answer another proxy, whose config nobody checks against ours, so a mistake in it must
//! refuse and be seen rather than pass unlimited.

pub mod envoy;

use std::collections::HashSet;
use std::fmt::Display;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tokenweir::{Category, InputError, Nanos, Rule, RuleId, SECOND, Service, Subjects};
use tracing::warn;

/// Clients can cause bad calls, so the log takes only a sample.
const LOG_INTERVAL: Nanos = 10 * SECOND;

/// What has gone wrong between one front and its proxies.
#[derive(Debug)]
pub struct Watch {
    pub name: &'static str,
    /// Calls that were turned away for what they said, or for who sent them.
    pub bad_calls: AtomicU64,
    quiet_until: AtomicU64,
    warned_rules: Mutex<HashSet<RuleId>>,
}

impl Watch {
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

/// Whether adding this to a path leads below it. The parent itself escapes its per-child rules.
pub fn names_a_child(path: &str) -> bool {
    path.split('/').any(|segment| !segment.trim().is_empty())
}

/// Refuses a category that is neither a rule's nor one of the five that may be left unlimited.
pub fn check_category(service: &Service, subjects: &Subjects) -> Result<(), InputError> {
    let name = subjects.category.trim();
    let is_built_in = Category::ALL.iter().any(|known| known.as_str().eq_ignore_ascii_case(name));
    if name.is_empty() || is_built_in || service.has_category(name) {
        return Ok(());
    }
    Err(InputError::new("category", format!("no rule is for the category {name:.60?}")))
}
