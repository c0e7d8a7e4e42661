//! Time as the engine counts it. All sums and differences saturate, so no input can overflow one.

use std::ops::{Add, Div, Mul, Sub};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A number of nanoseconds, as clocks tell them and reports show them.
pub type Nanos = u64;

/// The nanoseconds in one second.
pub const SECOND: Nanos = 1_000_000_000;

/// An instant, from the Unix epoch up to the year 2554.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Time(Nanos);

/// A length of time. Unlike a [`Duration`] it is one word, which admission is faster for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Length(Nanos);

impl Time {
    /// The earliest instant.
    pub const EPOCH: Self = Self(0);
    /// Later than any other instant.
    pub const NEVER: Self = Self(Nanos::MAX);

    /// The instant so many nanoseconds after the Unix epoch.
    #[inline]
    pub const fn from_nanos(nanos: Nanos) -> Self {
        Self(nanos)
    }

    /// The nanoseconds since the Unix epoch.
    #[inline]
    pub const fn as_nanos(self) -> Nanos {
        self.0
    }

    /// How long after `earlier` this is, or zero if it is not after it.
    #[inline]
    pub fn since(self, earlier: Self) -> Length {
        Length(self.0.saturating_sub(earlier.0))
    }

    /// The instant halfway to another.
    #[must_use]
    pub fn midpoint(self, other: Self) -> Self {
        Self(self.0.midpoint(other.0))
    }

    /// The instant so many nanoseconds later, or earlier if they are negative.
    #[inline]
    #[must_use]
    pub fn shifted(self, nanos: i64) -> Self {
        Self(self.0.saturating_add_signed(nanos))
    }
}

impl Length {
    /// No time at all.
    pub const ZERO: Self = Self(0);
    /// The shortest length that is not zero.
    pub const NANOSECOND: Self = Self(1);
    /// One second.
    pub const SECOND: Self = Self::seconds(1);
    /// One minute.
    pub const MINUTE: Self = Self::seconds(60);
    /// One hour.
    pub const HOUR: Self = Self::seconds(3_600);
    /// 24 hours.
    pub const DAY: Self = Self::seconds(86_400);
    /// Longer than any other length.
    pub const FOREVER: Self = Self(Nanos::MAX);

    /// So many nanoseconds.
    #[inline]
    pub const fn from_nanos(nanos: Nanos) -> Self {
        Self(nanos)
    }

    /// So many milliseconds.
    pub const fn millis(millis: u64) -> Self {
        Self(millis.saturating_mul(SECOND / 1_000))
    }

    /// So many seconds.
    pub const fn seconds(seconds: u64) -> Self {
        Self(seconds.saturating_mul(SECOND))
    }

    /// The length in nanoseconds.
    #[inline]
    pub const fn as_nanos(self) -> Nanos {
        self.0
    }
}

impl Add<Length> for Time {
    type Output = Self;

    #[inline]
    fn add(self, length: Length) -> Self {
        Self(self.0.saturating_add(length.0))
    }
}

impl Sub<Length> for Time {
    type Output = Self;

    #[inline]
    fn sub(self, length: Length) -> Self {
        Self(self.0.saturating_sub(length.0))
    }
}

impl Add for Length {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Mul<u64> for Length {
    type Output = Self;

    #[inline]
    fn mul(self, times: u64) -> Self {
        Self(self.0.saturating_mul(times))
    }
}

impl Div<u64> for Length {
    type Output = Self;

    #[inline]
    fn div(self, parts: u64) -> Self {
        Self(self.0 / parts)
    }
}

impl From<Duration> for Length {
    #[inline]
    fn from(duration: Duration) -> Self {
        Self(nanos(duration))
    }
}

impl From<Length> for Duration {
    #[inline]
    fn from(length: Length) -> Self {
        Self::from_nanos(length.0)
    }
}

impl From<jiff::Timestamp> for Time {
    fn from(timestamp: jiff::Timestamp) -> Self {
        Self(from_timestamp(timestamp))
    }
}

impl From<Time> for jiff::Timestamp {
    fn from(time: Time) -> Self {
        to_timestamp(time.0)
    }
}

/// A duration in nanoseconds, saturating.
#[inline]
pub fn nanos(duration: Duration) -> Nanos {
    Nanos::try_from(duration.as_nanos()).unwrap_or(Nanos::MAX)
}

/// Nanoseconds since the Unix epoch, as a date and time.
pub fn to_timestamp(moment: Nanos) -> jiff::Timestamp {
    // Every `u64` of nanoseconds lies within jiff's range of years.
    jiff::Timestamp::from_nanosecond(moment.into()).unwrap_or(jiff::Timestamp::MAX)
}

/// A date and time as nanoseconds since the Unix epoch, saturating at the years 1970 and 2554.
pub fn from_timestamp(timestamp: jiff::Timestamp) -> Nanos {
    Nanos::try_from(timestamp.as_nanosecond().max(0)).unwrap_or(Nanos::MAX)
}

/// A wait as a `Retry-After` value: whole seconds, rounded up, and at least 1.
pub fn retry_after_seconds(wait: Duration) -> u64 {
    wait.as_secs().saturating_add(u64::from(wait.subsec_nanos() > 0)).max(1)
}
