//! Money, in whole billionths of a US dollar so that sums are exact.

use std::fmt;

/// Costs are counted in billionths of a US dollar.
pub const NANOS_PER_DOLLAR: u64 = 1_000_000_000;

/// The most dollars that one amount may be, which leaves room to add two.
const MAX_DOLLARS: f64 = 9e9;

/// An amount of US dollars.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Money(u64);

impl Money {
    /// Nothing to pay.
    pub const ZERO: Self = Self(0);

    /// So many billionths of a dollar.
    #[inline]
    pub const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    /// The nearest amount, unless it is negative or too large to count.
    pub fn from_dollars(dollars: f64) -> Option<Self> {
        let nanos = (dollars * NANOS_PER_DOLLAR as f64).round();
        (0.0..=MAX_DOLLARS).contains(&dollars).then_some(Self(nanos as u64))
    }

    /// The amount in billionths of a dollar, as counters hold it.
    #[inline]
    pub const fn as_nanos(self) -> u64 {
        self.0
    }

    /// The amount in dollars, for showing.
    pub fn as_dollars(self) -> f64 {
        self.0 as f64 / NANOS_PER_DOLLAR as f64
    }
}

impl fmt::Display for Money {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "${}", self.as_dollars())
    }
}

/// A cost in dollars, for showing.
pub fn dollars(nanos: u64) -> f64 {
    Money::from_nanos(nanos).as_dollars()
}

/// A cost in nano-dollars, unless it is negative or too large to count.
pub fn nano_dollars(dollars: f64) -> Option<u64> {
    Money::from_dollars(dollars).map(Money::as_nanos)
}
