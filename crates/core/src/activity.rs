//! What this instance has admitted and refused, for reports.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::counters::Counters;
use crate::queue::Wait;
use crate::rules::matching::Query;
use crate::{Dimension, RecentRefusal, Refusal, Rule, Scope, Stats, WaitEnd, Waits};

const RECENT_REFUSALS: usize = 200;

#[derive(Debug, Default)]
pub(crate) struct Activity {
    stats: Stats,
    waits: Box<Waits>,
    /// From the newest on.
    recent_refusals: VecDeque<RecentRefusal>,
}

impl Activity {
    pub fn stats(&self) -> Stats {
        self.stats
    }

    pub fn waits(&self) -> Waits {
        *self.waits
    }

    pub fn recent_refusals(&self) -> impl Iterator<Item = &RecentRefusal> {
        self.recent_refusals.iter()
    }

    #[inline]
    pub fn count_admission(&mut self, is_matched: bool) {
        self.stats.admitted += 1;
        self.stats.unmatched += u64::from(!is_matched);
    }

    pub fn count_wait_for_store(&mut self) {
        self.stats.waited_for_store += 1;
    }

    /// Counts a wait that has ended, unless it was only for the store.
    pub fn count_wait(&mut self, wait: Wait, end: WaitEnd, counters: &mut Counters) {
        if wait.line.is_none() {
            return;
        }
        let waited = counters.now.since(wait.since).into();
        self.waits.add(wait.priority, end, waited);
        if let Some(stats) = wait.stats_of_rule(counters) {
            stats.waited = stats.waited.saturating_add(waited);
        }
    }

    pub fn count_refusal(&mut self, refusal: &Refusal, query: &Query<'_>, counters: &mut Counters) {
        self.stats.refused += u64::from(!matches!(refusal, Refusal::Invalid(_)));
        self.stats.unmatched += u64::from(matches!(refusal, Refusal::Unmatched));
        if let Some(rule) = refusal.rule() {
            let dimension = refusal.exceeded().map(|exceeded| exceeded.dimension);
            self.remember_refusal(Arc::clone(rule), dimension, query, counters);
        }
    }

    /// Notes that a rule refused a request or, in shadow, would have.
    pub fn remember_refusal(
        &mut self,
        rule: Arc<Rule>,
        dimension: Option<Dimension>,
        query: &Query<'_>,
        counters: &mut Counters,
    ) {
        if let Some(handle) = counters.handle_of(rule.id()) {
            counters.entry_mut(handle).stats.refused += 1;
        }
        if self.recent_refusals.len() == RECENT_REFUSALS {
            self.recent_refusals.pop_back();
        }
        let who = if rule.scope() == Scope::Category { &query.caller } else { &query.path };
        let who = who.as_ref().into();
        let at = counters.now.as_nanos();
        self.recent_refusals.push_front(RecentRefusal { at, rule, who, dimension });
    }
}
