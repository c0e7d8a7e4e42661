//! The things that rules count.

use std::ops::{Add, AddAssign, Index, IndexMut, Sub, SubAssign};
use std::{array, fmt};

use serde::{Deserialize, Serialize};

/// What a cap limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub enum Dimension {
    /// Requests in a period.
    Requests,
    /// Input and output tokens together.
    Tokens,
    /// Input tokens.
    InputTokens,
    /// Output tokens.
    OutputTokens,
    /// Nano-dollars.
    Cost,
    /// Requests in flight.
    Concurrency,
}

impl Dimension {
    /// The dimensions that are counted over a period.
    pub const COUNTED: [Self; COUNTED] =
        [Self::Requests, Self::Tokens, Self::InputTokens, Self::OutputTokens, Self::Cost];

    /// The name used in answers and metrics.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Requests => "requests",
            Self::Tokens => "tokens",
            Self::InputTokens => "input_tokens",
            Self::OutputTokens => "output_tokens",
            Self::Cost => "cost",
            Self::Concurrency => "concurrency",
        }
    }

    /// Whether this is one of the three kinds of token count.
    #[inline]
    pub fn is_tokens(self) -> bool {
        matches!(self, Self::Tokens | Self::InputTokens | Self::OutputTokens)
    }

    /// A slot is a held request, so the two share a place.
    #[inline]
    pub(crate) fn index(self) -> usize {
        match self {
            Self::Concurrency => 0,
            counted => counted as usize,
        }
    }
}

impl fmt::Display for Dimension {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

pub(crate) const COUNTED: usize = 5;

/// A number for each [`Dimension`]. Sums and differences saturate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amounts(pub(crate) [u64; COUNTED]);

impl Amounts {
    /// Nothing in any dimension.
    pub const ZERO: Self = Self([0; COUNTED]);

    /// Whether every amount is zero.
    #[inline]
    pub fn is_zero(&self) -> bool {
        self.0.iter().fold(0, |any, amount| any | amount) == 0
    }

    #[inline]
    pub(crate) fn from_fn(mut amount: impl FnMut(Dimension) -> u64) -> Self {
        Self(array::from_fn(|index| amount(Dimension::COUNTED[index])))
    }

    #[inline]
    pub(crate) fn zip(self, other: Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        Self(array::from_fn(|index| combine(self.0[index], other.0[index])))
    }
}

impl Index<Dimension> for Amounts {
    type Output = u64;

    #[inline]
    fn index(&self, dimension: Dimension) -> &u64 {
        &self.0[dimension.index()]
    }
}

impl IndexMut<Dimension> for Amounts {
    #[inline]
    fn index_mut(&mut self, dimension: Dimension) -> &mut u64 {
        &mut self.0[dimension.index()]
    }
}

impl Add for Amounts {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        self.zip(other, u64::saturating_add)
    }
}

impl Sub for Amounts {
    type Output = Self;

    #[inline]
    fn sub(self, other: Self) -> Self {
        self.zip(other, u64::saturating_sub)
    }
}

impl AddAssign for Amounts {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Amounts {
    #[inline]
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

/// What a call used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// Input tokens, cached ones included.
    pub input_tokens: u64,
    /// The part of the input that was read from a cache.
    pub cached_tokens: u64,
    /// Output tokens, reasoning included.
    pub output_tokens: u64,
    /// Nano-dollars. A `Service` prices the tokens if this is zero, unless they are free.
    pub cost: u64,
    /// Requests that admission has not counted, which is usually none.
    pub requests: u64,
    /// Says that a cost of zero is meant, and not just left out. Usage is priced before it is
    /// stored, so this is not.
    #[serde(skip)]
    pub is_free: bool,
}

impl Usage {
    /// So many tokens in and out, with no stated cost.
    pub fn tokens(input_tokens: u64, output_tokens: u64) -> Self {
        Self { input_tokens, output_tokens, ..Self::default() }
    }

    /// The same usage at a cost in nano-dollars.
    #[must_use]
    #[inline]
    pub fn costing(self, cost: u64) -> Self {
        Self { cost, is_free: cost == 0 && self.total_tokens() > 0, ..self }
    }

    /// Whether it says what the call cost.
    #[inline]
    pub fn states_cost(&self) -> bool {
        self.cost > 0 || self.is_free
    }

    /// Input and output together.
    #[inline]
    pub fn total_tokens(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }

    /// The part of this usage that `charged` does not cover.
    #[must_use]
    pub fn beyond(self, charged: Self) -> Self {
        let input_to_spare = charged.input_tokens.saturating_sub(self.input_tokens);
        let output_charged = charged.output_tokens.saturating_add(input_to_spare);
        let rest = Self {
            input_tokens: self.input_tokens.saturating_sub(charged.input_tokens),
            cached_tokens: self.cached_tokens.saturating_sub(charged.cached_tokens),
            output_tokens: self.output_tokens.saturating_sub(output_charged),
            requests: self.requests.saturating_sub(charged.requests),
            ..Self::default()
        };
        if self.states_cost() { rest.costing(self.cost.saturating_sub(charged.cost)) } else { rest }
    }

    #[inline]
    pub(crate) fn amounts(&self, count_cached: bool) -> Amounts {
        let exempt = if count_cached { 0 } else { self.cached_tokens };
        let input = self.input_tokens.saturating_sub(exempt);
        let output = self.output_tokens;
        Amounts([self.requests, input.saturating_add(output), input, output, self.cost])
    }
}
