//! Token buckets, in exact integers.

use serde::{Deserialize, Serialize};

use super::divide;
use crate::{Length, Time};

/// What a bucket lacks of being full. One unit is as many ticks as the period has nanoseconds,
/// so every nanosecond refills a whole number of them and nothing is ever rounded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
// The natural alignment of 16 would pad every table entry.
#[repr(Rust, packed(8))]
pub struct Ticks(u128);

impl Ticks {
    /// The sum, saturating.
    #[inline]
    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }

    /// The difference, or zero.
    #[inline]
    #[must_use]
    pub fn minus(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }

    /// Whether there are none.
    #[inline]
    pub fn is_zero(self) -> bool {
        self == Self::default()
    }
}

/// The pace at which a bucket refills.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refill {
    /// The units that come back in each period.
    pub units: u64,
    /// The period.
    pub period: Length,
}

impl Refill {
    /// What so many units take from the bucket.
    #[inline]
    pub fn ticks(self, units: u64) -> Ticks {
        Ticks(u128::from(units) * u128::from(self.period.as_nanos()))
    }

    /// What comes back in this much time.
    #[inline]
    pub fn during(self, elapsed: Length) -> Ticks {
        Ticks(u128::from(elapsed.as_nanos()) * u128::from(self.units))
    }

    /// All that has been refilled since the epoch.
    #[inline]
    pub fn until(self, now: Time) -> Ticks {
        self.during(now.since(Time::EPOCH))
    }

    /// The units that have not wholly come back.
    #[inline]
    pub fn used(self, lack: Ticks) -> u64 {
        divide_up(lack, self.period.as_nanos())
    }

    /// How long this much takes to come back.
    #[inline]
    pub fn time_for(self, lack: Ticks) -> Length {
        Length::from_nanos(divide_up(lack, self.units))
    }

    /// How long until `units` more fit a bucket of this capacity. Zero if they fit now.
    #[inline]
    pub fn wait(self, lack: Ticks, units: u64, capacity: u64) -> Length {
        self.time_for(lack.plus(self.ticks(units)).minus(self.ticks(capacity)))
    }
}

#[inline]
fn divide_up(Ticks(ticks): Ticks, divisor: u64) -> u64 {
    ticks.checked_sub(1).map_or(0, |less| divide(less, divisor).saturating_add(1))
}
