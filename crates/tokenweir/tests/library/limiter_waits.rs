//! `Limiter::wait`. The futures are polled by hand, so no runtime is there to help them.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use tokenweir::{Clock, Limiter, LimiterOptions, ManualClock, Quota, Throttled};

use crate::support::{START, seconds};

/// One unit a second, and up to ten at once. The bucket of key 1 starts empty.
fn drained_limiter() -> (Limiter<u32>, ManualClock) {
    let time = ManualClock::at(START);
    let options = LimiterOptions { clock: time.clock(), ..Default::default() };
    let limiter = Limiter::with_options(Quota::per_second(1).burst(10), options);
    limiter.allow_n(&1, 10).unwrap();
    (limiter, time)
}

struct Signal {
    is_woken: AtomicBool,
    thread: Thread,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.is_woken.store(true, SeqCst);
        self.thread.unpark();
    }
}

/// A call that is polled only after it has been woken, as an executor would.
struct Waiter<'a> {
    call: Pin<Box<dyn Future<Output = Result<(), Throttled>> + Send + 'a>>,
    signal: Arc<Signal>,
    outcome: Option<Result<(), Throttled>>,
    polls: usize,
}

impl<'a> Waiter<'a> {
    fn start(limiter: &'a Limiter<u32>, key: u32, units: u64) -> Self {
        let call = Box::pin(async move { limiter.wait_n(&key, units).await });
        let signal = Arc::new(Signal { is_woken: true.into(), thread: thread::current() });
        let mut waiter = Self { call, signal, outcome: None, polls: 0 };
        waiter.is_served();
        waiter
    }

    fn is_served(&mut self) -> bool {
        if self.outcome.is_none() && self.signal.is_woken.swap(false, SeqCst) {
            self.polls += 1;
            let waker = Waker::from(self.signal.clone());
            if let Poll::Ready(outcome) = self.call.as_mut().poll(&mut Context::from_waker(&waker))
            {
                self.outcome = Some(outcome);
            }
        }
        self.outcome == Some(Ok(()))
    }
}

#[test]
fn a_call_that_fits_does_not_wait_even_while_another_key_does() {
    let (limiter, _) = drained_limiter();
    let _other = Waiter::start(&limiter, 1, 1);
    assert_eq!(Waiter::start(&limiter, 2, 4).outcome, Some(Ok(())));
    assert_eq!(limiter.remaining(&2), 6);
}

#[test]
fn a_wait_ends_when_its_units_have_come_and_not_a_nanosecond_before() {
    let (limiter, time) = drained_limiter();
    let mut waiter = Waiter::start(&limiter, 1, 3);
    time.advance(seconds(3.0) - Duration::from_nanos(1));
    assert!(!waiter.is_served());
    time.advance(Duration::from_nanos(1));
    assert!(waiter.is_served());
    assert_eq!(limiter.allow(&1), Err(Throttled::RetryAfter(seconds(1.0))));
}

#[test]
fn a_call_larger_than_the_burst_fails_at_once_even_behind_others() {
    let (limiter, _) = drained_limiter();
    let _first = Waiter::start(&limiter, 1, 1);
    for key in [1, 2] {
        let outcome = Waiter::start(&limiter, key, 11).outcome;
        assert_eq!(outcome, Some(Err(Throttled::TooLarge { burst: 10 })));
    }
}

#[test]
fn small_calls_do_not_starve_a_large_one() {
    let (limiter, time) = drained_limiter();
    let mut large = Waiter::start(&limiter, 1, 10);
    let mut small = Waiter::start(&limiter, 1, 1);
    for _ in 0..10 {
        assert!(!large.is_served());
        time.advance(seconds(1.0));
        assert!(limiter.allow(&1).is_err() && !small.is_served());
    }
    assert!(large.is_served() && !small.is_served());
    time.advance(seconds(1.0));
    assert!(small.is_served());
}

#[test]
fn a_new_call_does_not_pass_one_that_has_yet_to_be_polled() {
    let (limiter, time) = drained_limiter();
    let mut first = Waiter::start(&limiter, 1, 1);
    time.advance(seconds(5.0));
    let mut second = Waiter::start(&limiter, 1, 1);
    assert!(!second.is_served());
    assert!(first.is_served() && second.is_served());
}

#[test]
fn a_crowd_is_served_in_order_and_each_call_is_woken_only_for_its_own_turn() {
    let (limiter, time) = drained_limiter();
    let mut crowd: Vec<_> = (0..200).map(|_| Waiter::start(&limiter, 1, 1)).collect();
    for second in 1..=200 {
        time.advance(seconds(1.0));
        let served: Vec<_> = (0..200).filter(|&index| crowd[index].is_served()).collect();
        assert_eq!(served, Vec::from_iter(0..second));
    }
    // One poll to join the queue, one at the front, and one when the unit has come.
    assert_eq!(crowd.iter().map(|waiter| waiter.polls).max(), Some(3));
}

#[test]
fn dropped_calls_take_nothing_in_whatever_order_they_leave() {
    for seed in 0..50 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (limiter, time) = drained_limiter();
        let mut leaving: Vec<_> = (0..8).map(|_| Waiter::start(&limiter, 1, 10)).collect();
        let mut staying = Waiter::start(&limiter, 1, 5);
        while !leaving.is_empty() {
            time.advance(seconds(1.0));
            assert!(!leaving.iter_mut().any(Waiter::is_served), "seed {seed}");
            assert!(!staying.is_served(), "seed {seed}");
            leaving.remove(rng.usize(..leaving.len()));
        }
        assert!(staying.is_served(), "seed {seed}");
        assert_eq!(limiter.remaining(&1), 8 - 5, "seed {seed}");
    }
}

#[test]
fn a_call_that_is_dropped_late_gives_back_no_more_than_the_burst_allows() {
    let (limiter, time) = drained_limiter();
    let late = Waiter::start(&limiter, 1, 10);
    time.advance(seconds(12.0));
    drop(late);
    assert_eq!(limiter.allow_n(&1, 10), Ok(()));

    let late = Waiter::start(&limiter, 1, 10);
    time.advance(seconds(20.0));
    assert_eq!(limiter.allow_n(&1, 10), Ok(()));
    drop(late);
    assert_eq!(limiter.remaining(&1), 0);
}

#[test]
fn threads_with_no_runtime_share_one_rate_on_the_systems_clock() {
    let limiter = Limiter::new(Quota::per_second(2_000).burst(1));
    let clock = Clock::system();
    let began = clock.now();
    let wait_ten_times = || {
        for _ in 0..10 {
            let mut waiter = Waiter::start(&limiter, 1, 1);
            while !waiter.is_served() {
                thread::park();
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(wait_ten_times);
        }
    });
    // The limiter's own clock: the first of 40 units was there, and each other takes 0.5 ms.
    assert!(clock.now() - began >= 39 * 500_000);
}
