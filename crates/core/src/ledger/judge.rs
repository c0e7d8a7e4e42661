//! Whether one request fits one counter.

use crate::books::{Fit, Open, View};
use crate::counter::{Moment, Tally};
use crate::rule::Cap;
use crate::{Amounts, Cause, Dimension, Estimate, Headers, Headroom, Nanos, SECOND};

/// The wait of a request that can never fit.
pub(super) const NEVER: Nanos = Nanos::MAX;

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
    /// For a look at what is left.
    pub const NOTHING: Self =
        Self { requests: 0, hold: Amounts::ZERO, least: Amounts::ZERO, most: Amounts::ZERO };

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
    pub tally: &'a Tally,
    pub held: &'a Amounts,
    pub moment: Moment<'a>,
}

impl<'a> Judge<'a> {
    /// Goes by the counts of all instances.
    #[inline(always)]
    pub fn new(open: &'a Open<'_>, view: &'a View, plan: Option<&str>) -> Self {
        Self { tally: &view.tally, held: &view.held, ..Self::alone(open, plan) }
    }

    /// Goes by this instance's own counts.
    #[inline(always)]
    pub fn alone(open: &'a Open<'_>, plan: Option<&str>) -> Self {
        let plan = open.terms.rule.plan_index(plan);
        let (caps, moment) = (&open.terms.rule.limits(plan).caps, open.terms.moment(plan));
        Self { caps, tally: &open.counter.tally, held: &open.counter.held, moment }
    }

    /// The cap that blocks longest, if `others` are admitted first.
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
            (Cause::Spent, used, self.tally.wait(least, cap, self.moment))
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
        let held = if dimension == Dimension::Requests { 0 } else { self.held[dimension] };
        (self.tally.used(dimension, self.moment), held)
    }

    /// A block that no cap's own counts explain.
    pub fn soft_block(&self, cap: Cap, cause: Cause) -> Block {
        let (used, held) = self.used_and_held(cap.dimension);
        Block { cap, observed: used.saturating_add(held), wait: SECOND, cause }
    }

    /// Blocks what would take this instance past its share during an outage.
    pub fn rationed(&self, open: &Open<'_>, view: &View, ask: &Ask) -> Option<Block> {
        let is_past_share = |cap: &&Cap| {
            let dimension = cap.dimension;
            let is_alone = open.counter.held[dimension] == 0;
            let wanted = if is_alone { ask.least(dimension) } else { ask.most(dimension) };
            let share = open.cluster.roster.share_of(open.room_at_last_sync(**cap, view));
            open.unsynced()[dimension].saturating_add(wanted) > share
        };
        self.caps.iter().find(is_past_share).map(|cap| self.soft_block(*cap, Cause::ShareSpent))
    }

    /// Whether the request may be admitted before the peers have heard of it.
    #[inline(always)]
    pub fn fit(&self, open: &Open<'_>, view: &View, ask: &Ask) -> Fit {
        let fits = self.caps.iter().map(|cap| open.fit(*cap, view, ask.most(cap.dimension)));
        fits.max().unwrap_or_default()
    }

    /// Reports what each cap has left after `ask` is admitted. Returns whether all have room for
    /// the whole of it.
    #[inline(always)]
    pub fn report(&self, ask: &Ask, headers: &mut Headers) -> bool {
        let mut has_room = true;
        for &Cap { dimension, capacity } in self.caps {
            // An arm for each kind lets the compiler leave out what does not concern it.
            has_room &= match dimension {
                Dimension::Requests => {
                    let (left, taken) = (self.left(dimension, capacity), ask.requests);
                    let reset_after = || self.tally.reset_after(dimension, taken, self.moment);
                    let remaining = left.saturating_sub(taken);
                    Headroom::tighten(&mut headers.requests, capacity, remaining, reset_after);
                    ask.most(dimension) <= left
                }
                Dimension::Tokens | Dimension::InputTokens | Dimension::OutputTokens => {
                    let left = self.left(dimension, capacity);
                    let reset_after = || self.tally.reset_after(dimension, 0, self.moment);
                    let remaining = left.saturating_sub(ask.hold[dimension]);
                    Headroom::tighten(&mut headers.tokens, capacity, remaining, reset_after);
                    ask.most(dimension) <= left
                }
                Dimension::Cost | Dimension::Concurrency => {
                    ask.most(dimension) <= self.left(dimension, capacity)
                }
            };
        }
        has_room
    }

    #[inline(always)]
    fn left(&self, dimension: Dimension, capacity: u64) -> u64 {
        let (used, held) = self.used_and_held(dimension);
        capacity.saturating_sub(used).saturating_sub(held)
    }
}
