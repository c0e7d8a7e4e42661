//! What all the counters of one rule have in common.

use std::sync::Arc;

use compact_str::CompactString;

use crate::counter::{Moment, Schedule, Span};
use crate::matching::Map;
use crate::time::HOUR;
use crate::{Nanos, Rule, SECOND};

#[derive(Debug)]
pub(crate) struct Terms {
    pub rule: Arc<Rule>,
    pub now: Nanos,
    pub span: Span,
    /// Counts the epochs, so that a counter can tell when it has missed a reset.
    pub generation: u16,
    /// The rule before its last edit, and until when a bucket refilled at that rule's pace.
    pub earlier: Option<(Arc<Rule>, Nanos)>,
    epoch: u64,
    /// Gives each child that was reset by itself an epoch of its own.
    pub(super) child_salts: Map<CompactString, u64>,
}

impl Terms {
    pub(super) fn new(rule: Arc<Rule>, epoch: u64) -> Self {
        let (span, child_salts) = Default::default();
        Self { rule, now: 0, span, generation: 0, earlier: None, epoch, child_salts }
    }

    /// Returns whether the counts start afresh.
    pub(super) fn edit(&mut self, rule: Arc<Rule>, epoch: u64, now: Nanos) -> bool {
        let is_reset = epoch != self.epoch || rule.shape() != self.rule.shape();
        if is_reset {
            let generation = self.generation.wrapping_add(1);
            *self = Self { generation, ..Self::new(rule, epoch) };
        } else {
            let earlier = std::mem::replace(&mut self.rule, rule);
            self.earlier =
                matches!(earlier.schedule, Schedule::Bucket(_)).then_some((earlier, now));
        }
        is_reset
    }

    #[inline]
    pub(super) fn advance(&mut self, now: Nanos) {
        self.now = now;
        if !(self.span.start..self.span.end).contains(&now) {
            self.span = self.rule.schedule.span_at(now);
        }
    }

    #[inline]
    pub fn moment(&self, plan: u8) -> Moment<'_> {
        let per_period = &self.rule.limits(plan).per_period;
        Moment { now: self.now, schedule: &self.rule.schedule, span: &self.span, per_period }
    }

    /// The epoch of a counter's rows.
    pub fn epoch_of(&self, key: &str) -> u64 {
        self.epoch ^ self.child_salts.get(key).unwrap_or(&0)
    }

    /// When more counters may have become idle. The hour is for rows with long holds.
    pub(super) fn next_sweep(&self) -> Nanos {
        let wait = match self.rule.schedule {
            Schedule::Timeless => 10 * SECOND,
            Schedule::Bucket(period) => period,
            _ => self.span.end - self.now,
        };
        self.now.saturating_add(wait.clamp(1, HOUR))
    }
}
