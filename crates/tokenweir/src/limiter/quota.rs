//! How fast a key's bucket refills, and how much it holds.

use std::time::Duration;

use tokenweir_core::{Length, Refill};

use super::Throttled;

/// A sustained rate, and a burst: how much may be taken at once.
///
/// Each key has a bucket that holds `burst` units and starts full. Calls take units out, and units
/// flow back evenly at the rate until the bucket is full again. So the rate is what a busy key gets
/// in the long run, and the burst is what a quiet key can save up.
///
/// | Quota | At once | Then | Full again after | Most in any minute |
/// |---|--:|---|---|--:|
/// | `per_minute(60)` | 60 | One a second | A quiet minute | 120 |
/// | `per_minute(60).burst(1)` | 1 | One a second | A quiet second | 61 |
/// | `per_minute(60).burst(300)` | 300 | One a second | Five quiet minutes | 360 |
///
/// By default the burst is one period's units. A key that takes them all need not wait for the
/// next period, only for the next unit:
///
/// ```
/// use std::time::Duration;
/// use tokenweir::{Limiter, LimiterOptions, ManualClock, Quota, Throttled};
///
/// let time = ManualClock::at(0);
/// let options = LimiterOptions { clock: time.clock(), ..Default::default() };
/// let limiter = Limiter::<String>::with_options(Quota::per_minute(60), options);
///
/// assert_eq!(limiter.allow_n("ann", 60), Ok(()));
/// assert_eq!(limiter.allow("ann"), Err(Throttled::RetryAfter(Duration::from_secs(1))));
/// time.advance(Duration::from_secs(10));
/// assert_eq!(limiter.remaining("ann"), 10);
/// ```
///
/// A small burst spreads calls out, at the same rate. Quiet time beyond the burst earns nothing,
/// and a call that is larger than the burst never fits:
///
/// ```
/// # use std::time::Duration;
/// # use tokenweir::{Limiter, LimiterOptions, ManualClock, Quota, Throttled};
/// # let time = ManualClock::at(0);
/// # let options = LimiterOptions { clock: time.clock(), ..Default::default() };
/// let limiter = Limiter::<String>::with_options(Quota::per_minute(60).burst(5), options);
///
/// assert_eq!(limiter.allow_n("ann", 5), Ok(()));
/// time.advance(Duration::from_hours(1));
/// assert_eq!(limiter.remaining("ann"), 5);
/// assert_eq!(limiter.allow_n("ann", 6), Err(Throttled::TooLarge { burst: 5 }));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quota {
    pub(super) refill: Refill,
    pub(super) burst: u64,
}

impl Quota {
    /// So many units in each period, all of which may be taken at once.
    pub fn new(units: u64, period: Duration) -> Self {
        Self {
            refill: Refill { units, period: Length::from(period).max(Length::NANOSECOND) },
            burst: units,
        }
    }

    /// So many units a second.
    pub fn per_second(units: u64) -> Self {
        Self::new(units, Duration::from_secs(1))
    }

    /// So many units a minute.
    pub fn per_minute(units: u64) -> Self {
        Self::new(units, Duration::from_mins(1))
    }

    /// So many units an hour.
    pub fn per_hour(units: u64) -> Self {
        Self::new(units, Duration::from_hours(1))
    }

    /// Sets how many units may be taken at once.
    #[must_use]
    pub fn burst(self, burst: u64) -> Self {
        Self { burst, ..self }
    }

    /// Refuses a call that no bucket of this quota could ever hold.
    #[inline(always)]
    pub(super) fn check_size(self, units: u64) -> Result<(), Throttled> {
        if units > self.burst { Err(Throttled::TooLarge { burst: self.burst }) } else { Ok(()) }
    }
}
