//! Taking a lock that is held for less time than it takes to hand it to another core.
//!
//! Each handover of the service's lock moves the counters to another core's cache, which costs more
//! than an admission. So a thread that finds the lock taken pauses long enough for the holder to
//! make several. With `parking_lot`'s own shorter pauses, acquire and settle on two threads took 40%
//! longer.

use parking_lot::{Mutex, MutexGuard};

/// One pause, in spins of about 20 ns.
const PAUSE_SPINS: u32 = 128;
/// About 60 µs in all. A lock that is held for longer has a holder that is not running.
const PAUSES_MAX: usize = 24;

/// Takes a lock that was just found taken.
#[cold]
pub(crate) fn lock_after_pauses<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    for _ in 0..PAUSES_MAX {
        for _ in 0..PAUSE_SPINS {
            std::hint::spin_loop();
        }
        if let Some(guard) = mutex.try_lock() {
            return guard;
        }
    }
    mutex.lock()
}
