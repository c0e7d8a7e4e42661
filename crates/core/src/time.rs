//! Time as the engine counts it.

use std::time::Duration;

/// A moment, in nanoseconds since the Unix epoch, or a length of time in nanoseconds.
pub type Nanos = u64;

/// One second.
pub const SECOND: Nanos = 1_000_000_000;
pub(crate) const MINUTE: Nanos = 60 * SECOND;
pub(crate) const HOUR: Nanos = 60 * MINUTE;
pub(crate) const DAY: Nanos = 24 * HOUR;

/// A duration in nanoseconds, saturating.
#[inline]
pub fn nanos(duration: Duration) -> Nanos {
    Nanos::try_from(duration.as_nanos()).unwrap_or(Nanos::MAX)
}

/// A moment as a date and time.
pub fn to_timestamp(moment: Nanos) -> jiff::Timestamp {
    // Every `u64` of nanoseconds lies within jiff's range of years.
    jiff::Timestamp::from_nanosecond(moment.into()).unwrap_or(jiff::Timestamp::MAX)
}

/// A date and time as a moment, saturating at the years 1970 and 2554.
pub fn from_timestamp(timestamp: jiff::Timestamp) -> Nanos {
    Nanos::try_from(timestamp.as_nanosecond().max(0)).unwrap_or(Nanos::MAX)
}

/// A wait as a `Retry-After` value: whole seconds, rounded up, and at least 1.
pub fn retry_after_seconds(wait: Duration) -> u64 {
    wait.as_secs().saturating_add(u64::from(wait.subsec_nanos() > 0)).max(1)
}
