//! Whether one request fits one counter.

use crate::books::{Open, View};
use crate::counter::Moment;
use crate::rule::Cap;
use crate::{Amounts, Cause, Dimension, Estimate, Headers, Nanos, SECOND};

/// The wait of a request that can never fit.
const NEVER: Nanos = Nanos::MAX;

/// A request's estimate, by dimension.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ask {
    pub requests: u64,
    /// Its slot, and its input and bound.
    pub hold: Amounts,
    /// What must be left for it to pass: its input, and 1 at the least.
    least: Amounts,
    /// That and its bound.
    most: Amounts,
}

impl Ask {
    #[inline]
    pub fn new(estimate: &Estimate) -> Self {
        let (certain, bound) = (estimate.least(), estimate.bound());
        let least = certain.zip(certain, |amount, _| amount.max(1));
        let mut hold = certain + bound;
        hold[Dimension::Concurrency] = 1;
        Self { requests: estimate.requests, hold, least, most: least + bound }
    }

    #[inline]
    pub fn least(&self, dimension: Dimension) -> u64 {
        if dimension == Dimension::Concurrency { 1 } else { self.least[dimension] }
    }

    #[inline]
    fn most(&self, dimension: Dimension) -> u64 {
        if dimension == Dimension::Concurrency { 1 } else { self.most[dimension] }
    }

    /// What it takes of a counter, as peers and later requests must reckon with it.
    pub fn claim(&self, open: &Open<'_>) -> Amounts {
        open.claim(self.least[Dimension::Requests], self.hold)
    }
}

/// Why a request does not fit a cap.
#[derive(Clone, Copy, Debug)]
pub(super) struct Block {
    pub cap: Cap,
    pub observed: u64,
    pub wait: Nanos,
    pub cause: Cause,
}

/// One counter under one request's plan.
#[derive(Debug)]
pub(super) struct Judge<'a> {
    pub caps: &'a [Cap],
    pub view: View,
    pub moment: Moment<'a>,
}

impl<'a> Judge<'a> {
    #[inline(always)]
    pub fn new(open: &Open<'a>, plan: Option<&str>) -> Self {
        let plan = open.terms.rule.plan_index(plan);
        let (caps, moment) = (&open.terms.rule.limits(plan).caps, open.terms.moment(plan));
        Self { caps, view: open.view(), moment }
    }

    /// The cap that blocks longest, if `others` are admitted first.
    #[inline(always)]
    pub fn block(&self, ask: &Ask, others: &Amounts) -> Option<Block> {
        let mut longest: Option<Block> = None;
        for cap in self.caps {
            if let Some(block) = self.block_by(*cap, ask, others[cap.dimension])
                && longest.is_none_or(|longest| block.wait > longest.wait)
            {
                longest = Some(block);
            }
        }
        longest
    }

    #[inline(always)]
    fn block_by(&self, cap: Cap, ask: &Ask, others: u64) -> Option<Block> {
        let Cap { dimension, capacity } = cap;
        let (used, held) = match self.used_and_held(dimension) {
            (used, _) if dimension == Dimension::Requests => (used.saturating_add(others), 0),
            (used, held) => (used, held.saturating_add(others)),
        };
        let (least, taken) = (ask.least(dimension), used.saturating_add(held));
        if taken.saturating_add(ask.most(dimension)) <= capacity {
            return None;
        }
        let (cause, observed, wait) = if least > capacity {
            (Cause::TooLarge, used, NEVER)
        } else if used.saturating_add(least) > capacity {
            (Cause::Spent, used, self.view.tally.wait(least, cap, self.moment))
        } else if dimension == Dimension::Concurrency {
            (Cause::Slots, held, SECOND)
        } else if held > 0 {
            (Cause::Held, taken, SECOND)
        } else {
            // A lone request is never refused for its output bound.
            return None;
        };
        Some(Block { cap, observed, wait, cause })
    }

    /// Requests count once they are admitted, so their slots take nothing more from that cap.
    #[inline(always)]
    fn used_and_held(&self, dimension: Dimension) -> (u64, u64) {
        let held = if dimension == Dimension::Requests { 0 } else { self.view.held[dimension] };
        (self.view.tally.used(dimension, self.moment), held)
    }

    /// A block that no cap's own counts explain.
    pub fn soft_block(&self, cap: Cap, cause: Cause) -> Block {
        let (used, held) = self.used_and_held(cap.dimension);
        Block { cap, observed: used.saturating_add(held), wait: SECOND, cause }
    }

    /// Blocks what would take this instance past its share during an outage.
    pub fn rationed(&self, open: &Open<'_>, ask: &Ask) -> Option<Block> {
        let is_past_share = |cap: &&Cap| {
            let dimension = cap.dimension;
            let is_alone = open.counter.held[dimension] == 0;
            let wanted = if is_alone { ask.least(dimension) } else { ask.most(dimension) };
            let share = open.cluster.roster.share_of(open.room_at_last_sync(**cap, &self.view));
            open.unsynced()[dimension].saturating_add(wanted) > share
        };
        self.caps.iter().find(is_past_share).map(|cap| self.soft_block(*cap, Cause::ShareSpent))
    }

    /// Whether the request may be admitted before the peers have heard of it.
    pub fn fits_slack(&self, open: &Open<'_>, ask: &Ask) -> bool {
        self.caps.iter().all(|cap| {
            let wanted = open.unsynced()[cap.dimension].saturating_add(ask.most(cap.dimension));
            open.slack(*cap, &self.view).is_none_or(|slack| wanted <= slack)
        })
    }

    /// Reports what each cap has left after `requests` more are counted and `hold` is held.
    #[inline(always)]
    pub fn report(&self, requests: u64, hold: &Amounts, headers: &mut Headers) {
        for &Cap { dimension, capacity } in self.caps {
            let (charged, more) = match dimension {
                Dimension::Cost | Dimension::Concurrency => continue,
                Dimension::Requests => (requests, requests),
                _ => (0, hold[dimension]),
            };
            let (used, held) = self.used_and_held(dimension);
            let remaining = capacity.saturating_sub(used).saturating_sub(held).saturating_sub(more);
            let reset_after = || self.view.tally.reset_after(dimension, charged, self.moment);
            headers.tighten(dimension, capacity, remaining, reset_after);
        }
    }
}
