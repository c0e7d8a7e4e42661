//! What a request needs of a counter's caps.
//!
//! A budget holds a call's whole bound on its output. A rate does not: coding agents declare 128,000
//! tokens and use a few hundred, and no call produces that many within one short window. So a rate
//! holds [`RATE_HOLD`], or what such calls on its counter have lately used.

use super::{CounterMut, Held};
use crate::windows::scale;
use crate::{Amounts, Dimension, Estimate};

/// The output tokens that a rate holds of a larger bound, until calls are seen to use more.
pub const RATE_HOLD: u64 = 4_096;

/// A request's estimate, by dimension.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Need {
    /// How many requests it counts as.
    pub requests: u64,
    /// What it holds while it runs: its slot, its input and its bound on the output.
    pub held: Held,
    /// What must be left of a cap for it to pass at all: its input, and 1 at the least.
    least: Amounts,
    /// What must be left for it to pass beside other requests: `least`, and its bound on the output.
    most: Amounts,
}

impl Need {
    /// For a look at what is left.
    pub const NOTHING: Self =
        Self { requests: 0, held: Held::NOTHING, least: Amounts::ZERO, most: Amounts::ZERO };

    /// What a request needs of most counters. One that it fits in this way, it also fits
    /// [exactly](Self::on).
    #[inline]
    pub fn new(estimate: &Estimate) -> Self {
        let certain = estimate.least();
        let bound = estimate.bound();
        let least = certain.zip(certain, |amount, _| amount.max(1));
        let held = Held::by_one_request(certain + bound);
        Self { requests: estimate.requests, held, least, most: least + bound }
    }

    /// What a request needs of this very counter.
    #[inline]
    pub fn on(counter: &CounterMut<'_>, estimate: &Estimate) -> Self {
        let rule = counter.terms.rule;
        let mut need = match counter.rate_hold(estimate) {
            Some(tokens) => Self::new(&with_bound(estimate, tokens)),
            None => Self::new(estimate),
        };
        let bound = need.most - need.least;
        if !rule.counts_cached {
            // All of the input may turn out to be cached.
            need.least[Dimension::Tokens] = 1;
            need.least[Dimension::InputTokens] = 1;
        }
        if rule.is_strict {
            need.least += bound;
        }
        if estimate.is_priced_at_zero {
            need.least[Dimension::Cost] = 0;
            need.most[Dimension::Cost] = 0;
        }
        need
    }

    #[inline]
    pub fn least(&self, dimension: Dimension) -> u64 {
        if dimension == Dimension::Concurrency { 1 } else { self.least[dimension] }
    }

    #[inline]
    pub(super) fn most(&self, dimension: Dimension) -> u64 {
        if dimension == Dimension::Concurrency { 1 } else { self.most[dimension] }
    }

    /// What it takes from a counter's caps, as peers and later requests must reckon with it.
    pub fn taken_from(&self, counter: &CounterMut<'_>) -> Amounts {
        counter.taken_by(self.least[Dimension::Requests], self.held)
    }
}

/// The same estimate with a smaller bound on the output, at the same price for each token.
fn with_bound(estimate: &Estimate, max_output_tokens: u64) -> Estimate {
    let max_output_cost =
        scale(estimate.max_output_cost, max_output_tokens, estimate.max_output_tokens);
    Estimate { max_output_tokens, max_output_cost, ..*estimate }
}

impl CounterMut<'_> {
    /// The output to hold, if this counter is a rate's and the bound is large.
    #[inline]
    pub fn rate_hold(&self, estimate: &Estimate) -> Option<u64> {
        let applies = estimate.has_large_bound() && self.terms.rule.holds_as_a_rate();
        let lately = RATE_HOLD.max(self.counter.recent_output.into());
        applies.then(|| lately.min(estimate.max_output_tokens))
    }

    /// Takes in the output of a call with a large bound. The hold rises at once, and falls slowly.
    pub(super) fn note_output(&mut self, tokens: u64) {
        let tokens = u32::try_from(tokens).unwrap_or(u32::MAX);
        let recent = &mut self.counter.recent_output;
        *recent = tokens.max(*recent - recent.saturating_sub(tokens) / 8);
    }
}
