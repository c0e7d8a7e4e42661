//! What all the counters of one rule have in common.

use std::collections::VecDeque;
use std::sync::Arc;

use compact_str::CompactString;

use crate::counter::{Moment, Schedule, Span};
use crate::matching::Map;
use crate::time::HOUR;
use crate::{Nanos, Rule, SECOND};

/// A counter that misses more edits than this takes the oldest kept version for those before it.
const KEPT_EDITS: usize = 16;

#[derive(Debug)]
pub(crate) struct Terms {
    pub rule: Arc<Rule>,
    pub now: Nanos,
    pub span: Span,
    /// Counts resets and edits of caps, so that a counter can tell how many it has missed.
    pub generation: u16,
    /// How many of those came after the last reset.
    pub edits_in_epoch: u16,
    /// The versions that they replaced, oldest first, and when each ended.
    pub earlier: VecDeque<(Arc<Rule>, Nanos)>,
    epoch: u64,
    /// Gives each child that was reset by itself an epoch of its own.
    pub(super) child_salts: Map<CompactString, u64>,
}

impl Terms {
    pub(super) fn new(rule: Arc<Rule>, epoch: u64) -> Self {
        let (span, earlier, child_salts) = Default::default();
        Self { rule, now: 0, span, generation: 0, edits_in_epoch: 0, earlier, epoch, child_salts }
    }

    /// Returns whether the counts start afresh.
    pub(super) fn edit(&mut self, rule: Arc<Rule>, epoch: u64, now: Nanos) -> bool {
        let is_reset = epoch != self.epoch || rule.shape() != self.rule.shape();
        let old = std::mem::replace(&mut self.rule, rule);
        if !is_reset && old.has_caps_of(&self.rule) {
            return false;
        }
        if self.earlier.len() == KEPT_EDITS {
            self.earlier.pop_front();
        }
        self.earlier.push_back((old, now));
        self.generation = self.generation.wrapping_add(1);
        self.edits_in_epoch = self.edits_in_epoch.saturating_add(1);
        if is_reset {
            (self.epoch, self.edits_in_epoch) = (epoch, 0);
            (self.span, self.child_salts) = Default::default();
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
