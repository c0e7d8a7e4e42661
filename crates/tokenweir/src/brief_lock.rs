//! A lock for work of a few nanoseconds, which wakes nobody when it is released.
//!
//! Releasing it is a plain store. With `parking_lot`'s mutex, whose release is an atomic exchange,
//! `Limiter::allow` took 30% longer on one key, and 14% longer among 10,000.

use std::time::Duration;

use spin::mutex::{SpinMutex, SpinMutexGuard};

/// The longest pause between two tries, in spins of about 20 ns.
const PAUSE_SPINS_MAX: u32 = 128;
/// About 50 µs in all. A lock that is held for longer has a holder that is not running.
const TRIES_AWAKE: usize = 24;

#[derive(Debug)]
pub(crate) struct BriefLock<T>(SpinMutex<T>);

impl<T> BriefLock<T> {
    pub fn new(value: T) -> Self {
        Self(SpinMutex::new(value))
    }

    #[inline(always)]
    pub fn lock(&self) -> SpinMutexGuard<'_, T> {
        self.0.try_lock().unwrap_or_else(|| self.wait())
    }

    #[cold]
    fn wait(&self) -> SpinMutexGuard<'_, T> {
        loop {
            let mut pause = 1;
            for _ in 0..TRIES_AWAKE {
                pause = PAUSE_SPINS_MAX.min(2 * pause);
                (0..pause).for_each(|_| std::hint::spin_loop());
                if let Some(guard) = self.0.try_lock() {
                    return guard;
                }
            }
            // The holder may need this very core.
            std::thread::sleep(Duration::from_micros(1));
        }
    }
}
