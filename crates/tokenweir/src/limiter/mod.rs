//! A token bucket for each key.

mod queue;
mod quota;
mod wait;

use std::borrow::Borrow;
use std::hash::Hash;
use std::time::Duration;

use tokenweir_core::{DEFAULT_MAX_KEYS, Headroom, Ticks, Time, Worth, retry_after_seconds};

use crate::Clock;
use crate::sharded::{Lookup, Sharded};
use queue::Queues;
pub use quota::Quota;

/// Why a call was not allowed. It took nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Throttled {
    /// The same call is allowed after this long, if no other comes first.
    #[error("rate limit exceeded; retry in {}s", retry_after_seconds(*.0))]
    RetryAfter(Duration),
    /// The call is larger than the burst, so it can never be allowed.
    #[error("the call is larger than the limit of {burst}, so it can never fit")]
    TooLarge {
        /// The most that can be taken at once.
        burst: u64,
    },
}

impl Throttled {
    /// How long to wait, unless waiting cannot help.
    pub fn retry_after(self) -> Option<Duration> {
        match self {
            Self::RetryAfter(wait) => Some(wait),
            Self::TooLarge { .. } => None,
        }
    }
}

/// How a limiter keeps time and bounds its memory.
#[derive(Clone, Debug)]
pub struct LimiterOptions {
    /// Where time comes from.
    pub clock: Clock,
    /// The most keys that are tracked, 2^20 by default. Beyond that, idle keys go first and then
    /// the least spent. An exhausted key never goes; if none can, a new key passes untracked.
    pub max_keys: usize,
}

impl Default for LimiterOptions {
    fn default() -> Self {
        Self { clock: Clock::system(), max_keys: DEFAULT_MAX_KEYS }
    }
}

/// A token bucket for each key, in this process's memory. Threads may share it.
///
/// [`allow`](Self::allow) answers at once, and [`wait`](Self::wait) waits for room.
/// A bucket that has refilled is the same as a new one, and is dropped as other calls pass by.
///
/// ```
/// use tokenweir::{Limiter, Quota};
///
/// let limiter = Limiter::<String>::new(Quota::per_hour(100).burst(10));
/// assert!(limiter.allow("alice").is_ok());
/// assert!(limiter.allow_n("alice", 9).is_ok());
/// assert!(limiter.allow("alice").is_err());
/// assert_eq!(limiter.remaining("bob"), 10);
/// ```
#[derive(Debug)]
pub struct Limiter<K> {
    quota: Quota,
    capacity: Ticks,
    /// When each bucket is full again. A time is written as all that the quota has refilled since the
    /// epoch, so what a bucket lacks is its `full_at` minus `refill.until(now)`.
    full_at: Sharded<K, Ticks>,
    queues: Queues<K>,
}

impl<K: Hash + Eq> Limiter<K> {
    /// A limiter on the system's clock.
    pub fn new(quota: Quota) -> Self {
        Self::with_options(quota, LimiterOptions::default())
    }

    /// A limiter with another clock or bound.
    pub fn with_options(quota: Quota, LimiterOptions { clock, max_keys }: LimiterOptions) -> Self {
        let capacity = quota.refill.ticks(quota.burst);
        let full_at = Sharded::new(clock, max_keys, quota.refill.time_for(capacity));
        Self { quota, capacity, full_at, queues: Queues::new() }
    }

    /// The quota of each key.
    pub fn quota(&self) -> Quota {
        self.quota
    }

    /// Takes one unit from the key's bucket.
    #[inline]
    pub fn allow<Q>(&self, key: &Q) -> Result<(), Throttled>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
    {
        self.allow_n(key, 1)
    }

    /// Takes all of `units` from the key's bucket, or none.
    #[inline]
    pub fn allow_n<Q>(&self, key: &Q, units: u64) -> Result<(), Throttled>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
    {
        self.take(key, units)
    }

    #[inline(always)]
    pub(crate) fn take(&self, key: impl Lookup<K, Ticks>, units: u64) -> Result<(), Throttled> {
        self.quota.check_size(units)?;
        let refill = self.quota.refill;
        let cost = refill.ticks(units);
        let spare = self.capacity.minus(cost);
        self.full_at.update(
            key,
            self.worth(),
            #[inline(always)]
            move |full_at, now| {
                let refilled = refill.until(now);
                // A bucket that is full any later than this has no room for the call.
                let latest = refilled.plus(spare);
                if *full_at > latest {
                    let wait = refill.time_for(full_at.minus(latest));
                    return Err(Throttled::RetryAfter(wait.into()));
                }
                *full_at = (*full_at).max(refilled).plus(cost);
                Ok(())
            },
        )
    }

    /// How many units the key could take now.
    pub fn remaining<Q>(&self, key: &Q) -> u64
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
    {
        self.headroom(key).remaining
    }

    /// What the key could take now, and when its bucket is full.
    pub fn headroom<Q>(&self, key: &Q) -> Headroom
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
    {
        self.headroom_of(key)
    }

    pub(crate) fn headroom_of(&self, key: impl Lookup<K, Ticks>) -> Headroom {
        let Quota { refill, burst } = self.quota;
        let lack =
            self.full_at.update(key, self.worth(), |full_at, now| full_at.minus(refill.until(now)));
        Headroom::new(
            burst,
            burst.saturating_sub(refill.used(lack)),
            refill.time_for(lack).as_nanos(),
        )
    }

    /// How many keys have a bucket that is not full. This looks at every key, and drops the rest.
    pub fn tracked(&self) -> usize {
        self.full_at.count(self.worth())
    }

    #[inline]
    fn worth(&self) -> impl Fn(&Ticks, Time) -> Worth + Copy {
        move |full_at, now| {
            let Quota { refill, burst } = self.quota;
            Worth::of_use(refill.used(full_at.minus(refill.until(now))), burst)
        }
    }
}
