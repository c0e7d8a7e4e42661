//! What all the counters of one rule have in common.

use std::collections::VecDeque;
use std::sync::Arc;

use compact_str::CompactString;

use super::RowData;
use crate::counter::{Moment, Schedule, Span};
use crate::matching::Map;
use crate::time::HOUR;
use crate::{Nanos, Rule, SECOND, from_timestamp};

/// A counter that misses more edits than this takes the oldest kept version for those before it.
const KEPT_EDITS: usize = 16;

/// Says which rows still count for a counter.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Epoch {
    pub rule: u64,
    pub child_reset_at: Nanos,
    /// From then on no row holds counts from before that reset, and writers need not know of it.
    forgotten_at: Nanos,
}

impl Epoch {
    #[inline]
    pub fn covers(&self, row: &RowData) -> bool {
        row.epoch == self.rule
            && (row.child_reset_at >= self.child_reset_at || row.saved_at >= self.forgotten_at)
    }
}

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
    /// When children were reset by themselves.
    child_resets: Map<CompactString, Nanos>,
}

impl Terms {
    pub(super) fn new(rule: Arc<Rule>, epoch: u64) -> Self {
        let (span, earlier, child_resets) = Default::default();
        Self { rule, now: 0, span, generation: 0, edits_in_epoch: 0, earlier, epoch, child_resets }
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
            (self.span, self.child_resets) = Default::default();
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

    /// Notes a child's reset, and returns whether it is news.
    pub(super) fn reset_child(&mut self, key: &str, at: Nanos) -> bool {
        let is_news = self.child_resets.get(key).is_none_or(|known| *known < at);
        if is_news {
            self.child_resets.insert(key.into(), at);
        }
        is_news
    }

    pub(super) fn forget_old_resets(&mut self) {
        self.child_resets.retain(|_, at| self.now < self.rule.forgets(*at));
    }

    pub fn epoch_of(&self, key: &str) -> Epoch {
        let child_reset_at = self.child_resets.get(key).copied().unwrap_or(0);
        Epoch { rule: self.epoch, child_reset_at, forgotten_at: self.rule.forgets(child_reset_at) }
    }

    /// Tells this rule from an earlier one with its id, whose requests it never hears the end of.
    pub fn created_at(&self) -> Nanos {
        self.rule.spec().created_at.map_or(0, from_timestamp)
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
