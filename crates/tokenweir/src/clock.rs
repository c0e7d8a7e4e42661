//! Where time comes from.

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

use tokenweir_core::{Nanos, SECOND, nanos};

/// Tells the time in Unix nanoseconds, and never steps.
#[derive(Clone)]
pub struct Clock(Source);

#[derive(Clone)]
enum Source {
    System(&'static SystemClock),
    Manual(ManualClock),
    Custom(Arc<dyn Fn() -> Nanos + Send + Sync>),
}

impl Clock {
    /// The wall clock as it was at the first call, plus the time that has passed since.
    ///
    /// The first call in a process calibrates the processor's counter, for up to 200 ms.
    pub fn system() -> Self {
        static CLOCK: LazyLock<SystemClock> = LazyLock::new(SystemClock::new);
        Self(Source::System(&CLOCK))
    }

    /// A clock of your own, which must never go back.
    pub fn from_fn(now: impl Fn() -> Nanos + Send + Sync + 'static) -> Self {
        Self(Source::Custom(Arc::new(now)))
    }

    /// The time.
    #[inline]
    pub fn now(&self) -> Nanos {
        match &self.0 {
            Source::System(clock) => clock.now(),
            Source::Manual(clock) => clock.0.load(Relaxed),
            Source::Custom(now) => now(),
        }
    }

    /// The time to steer this clock by, given the store's if it has one of its own.
    #[cfg(feature = "service")]
    pub(crate) fn reference(&self, store_time: Option<Nanos>) -> Option<Nanos> {
        match &self.0 {
            Source::System(_) => store_time.or_else(|| Some(wall_time())),
            Source::Manual(_) => None,
            Source::Custom(_) => store_time,
        }
    }
}

impl Default for Clock {
    fn default() -> Self {
        Self::system()
    }
}

impl fmt::Debug for Clock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Clock").field(&self.now()).finish()
    }
}

/// A clock for tests, which moves only when it is told to. Clones share one time.
#[derive(Clone, Debug, Default)]
pub struct ManualClock(Arc<AtomicU64>);

impl ManualClock {
    /// A clock that stands at this many nanoseconds after the Unix epoch.
    pub fn at(now: Nanos) -> Self {
        Self(Arc::new(now.into()))
    }

    /// The clock to give to a limiter or a service.
    pub fn clock(&self) -> Clock {
        Clock(Source::Manual(self.clone()))
    }

    /// Moves time on.
    pub fn advance(&self, by: Duration) {
        self.0.update(Relaxed, Relaxed, |now| now.saturating_add(nanos(by)));
    }
}

/// The processor's counter is twice as fast to read as the system's clock, but it drifts and
/// misses suspends. So it is only trusted for a second at a time.
struct SystemClock {
    counter: quanta::Clock,
    started: (Nanos, boot_time::Instant),
    /// What turns the counter's nanoseconds into the time.
    offset: AtomicU64,
    anchored_at: AtomicU64,
}

impl SystemClock {
    fn new() -> Self {
        let counter = quanta::Clock::new();
        let started = (wall_time(), boot_time::Instant::now());
        // No reading lies within a second of this anchor, so the first one makes a real one.
        Self { counter, started, offset: 0.into(), anchored_at: (1 << 63).into() }
    }

    #[inline]
    fn ticked(&self) -> Nanos {
        self.counter.delta_as_nanos(0, self.counter.raw())
    }

    #[inline]
    fn now(&self) -> Nanos {
        let (offset, anchored_at) = (self.offset.load(Relaxed), self.anchored_at.load(Relaxed));
        let now = self.ticked().wrapping_add(offset);
        if now.wrapping_sub(anchored_at) < SECOND { now } else { self.anchor() }
    }

    #[cold]
    fn anchor(&self) -> Nanos {
        let (before, elapsed, after) = (self.ticked(), self.started.1.elapsed(), self.ticked());
        let now = self.started.0.saturating_add(nanos(elapsed));
        // A thread that was paused between the readings would anchor the clock askew.
        if after.wrapping_sub(before) < SECOND / 50_000 {
            self.offset.store(now.wrapping_sub(before), Relaxed);
            self.anchored_at.store(now, Relaxed);
        }
        now
    }
}

fn wall_time() -> Nanos {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, nanos)
}
