//! Finds the counters that have reached a threshold of their rule.
//!
//! A charge only notes its counter. The counts are compared later, away from the request.

use std::sync::Arc;

use super::{CounterId, CounterMut, Counters, Cursor, Flags};
use crate::rules::Cap;
use crate::rules::matching::RuleHandle;
use crate::windows::{Schedule, Span};
use crate::{Dimension, Nanos, Rule, RuleId, Threshold};

/// How many counters are looked at while admission waits.
const STEP: usize = 32;

/// A counter whose use has reached a share of one of its caps.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Crossing {
    /// The rule whose caps apply, which for an overridden child is the override.
    pub rule: Arc<Rule>,
    /// The rule whose counter it is.
    pub counted_by: RuleId,
    /// The child's path or the caller's key, if the rule counts each by itself.
    pub child: Option<String>,
    /// What the cap limits.
    pub dimension: Dimension,
    /// The share that has been reached.
    pub threshold: Threshold,
    /// What is used, without what requests in flight hold.
    pub used: u64,
    /// The cap, or a bucket's capacity.
    pub limit: u64,
    /// The window's start and end. A bucket goes by windows as long as its period.
    pub window: (Nanos, Nanos),
}

impl CounterMut<'_> {
    /// Has the counter compared with its rule's thresholds soon, if that has any.
    #[inline(always)]
    pub fn watch_thresholds(&mut self) {
        if !self.terms.rule.alert_at.is_empty() {
            self.reborrow().add_to_unchecked();
        }
    }

    #[cold]
    fn add_to_unchecked(&mut self) {
        if self.outbox.is_open && self.exists() && !self.has(Flags::UNCHECKED) {
            self.counter.flags |= Flags::UNCHECKED;
            self.outbox.unchecked.push_back(self.id);
        }
    }

    fn add_crossings(&self, crossings: &mut Vec<Crossing>) {
        let rule = self.terms.rule;
        let moment = self.moment();
        let tally = self.view().tally;
        let span = match moment.schedule {
            Schedule::Bucket(period) => Span::aligned(moment.now, *period),
            _ => *moment.span,
        };
        let caps = self.limits().caps.iter().filter(|cap| cap.capacity > 0);
        for &Cap { dimension, capacity: limit } in caps {
            let used = tally.used(dimension, moment);
            let reached = rule.alert_at.iter().filter(|it| it.is_reached(used, limit));
            crossings.extend(reached.map(|&threshold| Crossing {
                rule: Arc::clone(rule),
                counted_by: self.terms.state.rule.id(),
                child: self.terms.child(),
                dimension,
                threshold,
                used,
                limit,
                window: (span.start.as_nanos(), span.end.as_nanos()),
            }));
        }
    }
}

impl Counters {
    /// Looks at a few more of the counters that have changed, or whose rule has. Returns whether
    /// any are left.
    pub fn find_crossings(&mut self, crossings: &mut Vec<Crossing>) -> bool {
        if let Some((rule, mut cursor)) = self.rechecks.pop_last() {
            if self.walk(&mut cursor, Some(rule), |counter| counter.add_crossings(crossings)) {
                self.rechecks.insert(rule, cursor);
            }
            return true;
        }
        for _ in 0..STEP {
            let Some(id) = self.outbox.unchecked.pop_front() else { return false };
            if let Some(counter) = self.get_by_id(id) {
                counter.counter.flags -= Flags::UNCHECKED;
                counter.add_crossings(crossings);
            }
        }
        true
    }

    /// Has all of a rule's counters looked at, since its caps or thresholds have changed.
    pub(super) fn recheck(&mut self, rule: RuleHandle) {
        self.rechecks.insert(rule, Cursor::default());
    }

    /// Has the template's counters looked at that an override with this key has come to or left.
    pub fn recheck_overridden(&mut self, template: RuleHandle, own: RuleHandle, key: &str) {
        let has_thresholds = |rule| !self.entries[rule].state.rule.alert_at.is_empty();
        if !self.outbox.is_open || !(has_thresholds(template) || has_thresholds(own)) {
            return;
        }
        if key.contains('*') {
            return self.recheck(template);
        }
        // The counter is not touched, since its caps are in the middle of changing.
        let id = self.locate(template, key).id;
        if let Some((_, counter)) = self.entries[template].table.get(id.hash, key) {
            self.outbox.unchecked.push_back(CounterId { serial: counter.serial, ..id });
        }
    }
}
