//! Waiting until a key's bucket has room.
//!
//! The calls that wait for one key form a queue. Only the call at the front has a timer, so a refill
//! wakes one call however many wait. That call takes its units in advance, which overdraws the
//! bucket until the units have come in. No other call can take from an overdrawn bucket, so small
//! calls cannot starve a large one, and the units can be put back exactly if the wait is dropped.

use std::borrow::Borrow;
use std::hash::Hash;

use tokenweir_core::{Ticks, Time};

use super::{Limiter, Throttled};
use crate::sharded::Lookup;

impl<K: Hash + Eq> Limiter<K> {
    /// Waits until the key's bucket has a unit, and takes it. See [`wait_n`](Self::wait_n).
    pub async fn wait<Q>(&self, key: &Q) -> Result<(), Throttled>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
    {
        self.wait_n(key, 1).await
    }

    /// Waits until the key's bucket has all of `units`, and takes them. It works on any executor.
    ///
    /// The calls that wait for one key are served in the order of their first poll. The bucket's
    /// units are kept for the first of them, so [`allow`](Self::allow) refuses that key meanwhile.
    ///
    /// ```
    /// use std::time::Duration;
    /// use tokenweir::{Limiter, Quota};
    ///
    /// # tokio::runtime::Runtime::new().unwrap().block_on(async {
    /// let limiter = Limiter::<String>::new(Quota::per_second(1_000).burst(10));
    /// limiter.wait_n("crawler", 10).await?; // at once
    /// limiter.wait_n("crawler", 5).await?; // after 5 ms
    ///
    /// // To bound the wait, use your runtime's timeout.
    /// let patience = Duration::from_secs(30);
    /// assert!(tokio::time::timeout(patience, limiter.wait("crawler")).await.is_ok());
    /// # Ok::<(), tokenweir::Throttled>(())
    /// # }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// [`Throttled::TooLarge`], at once, if `units` is more than the burst.
    ///
    /// # Cancellation
    ///
    /// A call that is dropped while it waits takes nothing, and the next one moves up. One that is
    /// dropped after its time has come gives its units back too, unless the key has been used since.
    pub async fn wait_n<Q>(&self, key: &Q, units: u64) -> Result<(), Throttled>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
    {
        self.quota.check_size(units)?;
        if !self.queues.has_waiters(key) && self.allow_n(key, units).is_ok() {
            return Ok(());
        }
        let place = self.queues.join(key);
        place.reach_front().await;
        // Declared after `place`, so a dropped call's units are back before the next call wakes.
        let advance = Advance::take(self, key, units);
        self.full_at.clock().sleep_until(advance.covered_at.as_nanos()).await;
        advance.keep();
        Ok(())
    }
}

/// Units that were taken before the bucket had them. Dropping it puts them back.
struct Advance<'a, K: Hash + Eq, L: Lookup<K, Ticks>> {
    limiter: &'a Limiter<K>,
    key: L,
    cost: Ticks,
    /// The bucket as the advance left it.
    full_at: Ticks,
    /// When the refill has made up for the advance.
    covered_at: Time,
    is_kept: bool,
}

impl<'a, K: Hash + Eq, L: Lookup<K, Ticks>> Advance<'a, K, L> {
    fn take(limiter: &'a Limiter<K>, key: L, units: u64) -> Self {
        let refill = limiter.quota.refill;
        let cost = refill.ticks(units);
        limiter.full_at.update(key, limiter.worth(), |full_at, now| {
            let refilled = refill.until(now);
            *full_at = (*full_at).max(refilled).plus(cost);
            let overdraft = full_at.minus(refilled).minus(limiter.capacity);
            let covered_at = now + refill.time_for(overdraft);
            Self { limiter, key, cost, full_at: *full_at, covered_at, is_kept: false }
        })
    }

    fn keep(mut self) {
        self.is_kept = true;
    }
}

impl<K: Hash + Eq, L: Lookup<K, Ticks>> Drop for Advance<'_, K, L> {
    fn drop(&mut self) {
        if self.is_kept {
            return;
        }
        self.limiter.full_at.update(self.key, self.limiter.worth(), |full_at, _| {
            // After another call has taken units, giving these back could allow more than a burst.
            if *full_at == self.full_at {
                *full_at = full_at.minus(self.cost);
            }
        });
    }
}
