//! `CallerLimiter::allow` beside governor's keyed limiter.

use std::hint::black_box;
use std::num::NonZeroU32;

use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use tokenweir::{CallerLimiter, CallerLimits, Category};

use crate::measure::{Subject, drawn_keys, every_key, race, table};

/// More than any thread can ask for, so that every call is allowed.
const PER_MINUTE: NonZeroU32 = NonZeroU32::MAX;

pub fn ours() -> CallerLimiter {
    CallerLimiter::new(CallerLimits {
        api_per_minute: PER_MINUTE.get().into(),
        ..Default::default()
    })
}

pub fn governor() -> DefaultKeyedRateLimiter<String> {
    RateLimiter::keyed(Quota::per_minute(PER_MINUTE))
}

pub fn compare() {
    let columns =
        ["Keys", "Threads", "tokenweir", "governor", "Ratio", "governor, foldhash", "Ratio"];
    table("`allow`, in nanoseconds a call", &columns);
    for count in [1, 10_000, 1_000_000] {
        let (ours, governor) = (ours(), governor());
        let hasher = foldhash::fast::RandomState::default();
        let tuned = RateLimiter::dashmap_with_hasher(Quota::per_minute(PER_MINUTE), hasher);
        let subjects: [Subject<'_>; 3] = [
            &|keys| {
                keys.iter()
                    .for_each(|key| assert!(black_box(ours.allow(Category::Api, key)).is_ok()))
            },
            &|keys| keys.iter().for_each(|key| assert!(black_box(governor.check_key(key)).is_ok())),
            &|keys| keys.iter().for_each(|key| assert!(black_box(tuned.check_key(key)).is_ok())),
        ];
        subjects.iter().for_each(|subject| subject(&every_key("u:", count)));
        let keys = drawn_keys("u:", count);
        for threads in [1, 2] {
            let [ours, governor, tuned] = race(&keys, threads, subjects);
            let (ratio, tuned_ratio) = (governor / ours, tuned / ours);
            println!(
                "| {count} | {threads} | {ours:.1} | {governor:.1} | {ratio:.2}× | {tuned:.1} | {tuned_ratio:.2}× |"
            );
        }
    }
}
