//! `Limiter`: a bucket for each key.

use std::time::Duration;

use tokenweir::{Limiter, LimiterOptions, ManualClock, Quota, Throttled, retry_after_seconds};

use crate::support::{START, seconds};

fn limiter(quota: Quota, max_keys: usize) -> (Limiter<u32>, ManualClock) {
    let time = ManualClock::at(START);
    (Limiter::with_options(quota, LimiterOptions { clock: time.clock(), max_keys }), time)
}

#[test]
fn a_weighted_call_takes_all_of_its_units_or_none() {
    let (limiter, _) = limiter(Quota::per_second(2).burst(10), 100);
    assert_eq!(limiter.allow_n(&1, 7), Ok(()));
    assert_eq!(limiter.allow_n(&1, 4), Err(Throttled::RetryAfter(seconds(0.5))));
    assert_eq!(limiter.allow_n(&1, 11), Err(Throttled::TooLarge { burst: 10 }));
    assert_eq!((limiter.remaining(&1), limiter.remaining(&2)), (3, 10));
}

#[test]
fn a_retry_passes_at_the_advertised_time_and_not_a_nanosecond_before() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..2_000 {
        let (period, burst) = (Duration::from_nanos(rng.u64(1..1 << 47)), rng.u64(1..1_000));
        let (limiter, time) = limiter(Quota::new(rng.u64(1..1 << 20), period).burst(burst), 1);
        limiter.allow_n(&1, burst).unwrap();
        let units = rng.u64(1..=burst);
        let wait = limiter.allow_n(&1, units).unwrap_err().retry_after().unwrap();
        time.advance(wait - Duration::from_nanos(1));
        assert!(limiter.allow_n(&1, units).is_err());
        time.advance(Duration::from_nanos(1));
        assert!(limiter.allow_n(&1, units).is_ok());
    }
}

#[test]
fn retry_seconds_round_up_to_one_at_least() {
    let rounded = [0.0, 0.001, 1.0, 1.001, 7.5].map(|wait| retry_after_seconds(seconds(wait)));
    assert_eq!(rounded, [1, 1, 1, 2, 8]);
}

#[test]
fn a_flood_of_keys_does_not_free_an_exhausted_one() {
    let (limiter, _) = limiter(Quota::per_minute(5), 1_000);
    limiter.allow_n(&0, 5).unwrap();
    assert!((1..50_000).all(|key| limiter.allow(&key).is_ok()));
    assert!(limiter.allow(&0).is_err());
    assert_eq!(limiter.tracked(), 1_000);
}

#[test]
fn a_new_key_passes_untracked_when_every_other_is_exhausted() {
    let (limiter, _) = limiter(Quota::per_minute(1), 2);
    let passed = |key| (0..3).filter(|_| limiter.allow(&key).is_ok()).count();
    assert_eq!([1, 2, 3, 1].map(passed), [1, 1, 3, 0]);
}
