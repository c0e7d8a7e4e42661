//! What requests in flight have taken of a counter, and will give back.

use serde::{Deserialize, Serialize};

use crate::{Amounts, Dimension};

/// Slots, and holds of tokens and cost.
///
/// A request is counted for good on admission, so requests are never held. That leaves their place
/// in the amounts free for the slots. This is a stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Held(Amounts);

impl Held {
    pub const NOTHING: Self = Self(Amounts::ZERO);

    /// One slot, with these tokens and this cost.
    #[inline]
    pub fn by_one_request(mut amounts: Amounts) -> Self {
        amounts[Dimension::Concurrency] = 1;
        Self(amounts)
    }

    #[inline]
    pub fn slots(&self) -> u64 {
        self.0[Dimension::Concurrency]
    }

    /// What this takes from a cap on the dimension.
    #[inline(always)]
    pub fn against(&self, dimension: Dimension) -> u64 {
        if dimension == Dimension::Requests { 0 } else { self.0[dimension] }
    }

    #[inline]
    pub fn amounts(self) -> Amounts {
        self.0
    }

    #[inline]
    pub fn is_nothing(&self) -> bool {
        self.0.is_zero()
    }

    /// The same slots, holding these tokens and this cost at the least.
    pub fn raised_to(self, mut amounts: Amounts) -> Self {
        amounts[Dimension::Concurrency] = 0;
        Self(self.0.zip(amounts, u64::max))
    }

    #[inline(always)]
    pub fn take(&mut self, more: Self) {
        self.0 += more.0;
    }

    #[inline(always)]
    pub fn free(&mut self, less: Self) {
        debug_assert!(less.slots() <= self.slots(), "a slot was freed twice");
        self.0 -= less.0;
        debug_assert!(self.slots() > 0 || self.is_nothing(), "a hold outlived its request");
    }
}
