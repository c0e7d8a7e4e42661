//! Threads that ask at the same time.

use std::sync::{Arc, Barrier};

use tokenweir::store::MemoryStore;
use tokenweir::{
    CallerLimiter, CallerLimits, Category, Dimension, LimiterOptions, ManualClock, Options,
};

use crate::support::*;

/// What each of eight threads returns.
fn race<T: Send>(run: impl Fn(usize) -> T + Sync) -> [T; 8] {
    let (start, run) = (&Barrier::new(8), &run);
    std::thread::scope(|scope| {
        let spawn = |thread| {
            scope.spawn(move || {
                start.wait();
                run(thread)
            })
        };
        std::array::from_fn(spawn).map(|thread| thread.join().unwrap())
    })
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_threads_admit_exactly_the_limit_across_stacked_rules() {
    let rules = "[{ user_path: /, period: hour, max_requests: 2000 },
                  { user_path: /, name: each, per_child: true, period: hour, max_requests: 300 },
                  { provider: p, period: day, window: bucket, max_requests: 5000 },
                  { model: m, period: month, max_tokens: 100000 }]";
    let options = Options { clock: ManualClock::at(START).clock(), ..Options::default() };
    let service = service_on(Arc::new(MemoryStore::new()), options, rules).await;
    let call = |child| format!("/{child}");
    let passed = race(|child| passing(&service, path(&call(child)).provider("p").model("m"), 600));

    assert_eq!(passed.iter().sum::<usize>(), 2_000);
    assert_eq!(used(&service, Dimension::Requests), [2_000, 0, 2_000, 2_000]);
    for (child, passed) in passed.into_iter().enumerate() {
        let own = service.statuses_for(path(&call(child))).unwrap().pop().unwrap();
        assert!(passed <= 300);
        assert_eq!(own.used[Dimension::Requests], passed as u64);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_takes_no_count_slot_or_hold_from_any_rule() {
    let rules = "[{ period: concurrent, max_requests: 100 },
                  { period: minute, max_requests: 100 },
                  { period: hour, max_tokens: 100 }]";
    let service = service(rules).await;
    let answers = race(|_| service.try_acquire(&tokens(10, 20)));
    assert_eq!(answers.iter().flatten().count(), 3);
    assert_eq!(used(&service, Dimension::Requests), [0, 3, 3]);
    for status in service.statuses() {
        assert_eq!((status.in_flight(), status.held[Dimension::Tokens]), (3, 90));
    }
}

#[test]
fn racing_threads_share_a_callers_bucket_and_budget() {
    let limits = CallerLimits { api_per_minute: 5_000, ai_tokens_per_day: 1, ..Default::default() };
    let options = LimiterOptions { clock: ManualClock::at(START).clock(), max_keys: 10 };
    let limiter = CallerLimiter::with_options(limits, options);
    let passed = race(|_| {
        (0..1_000).for_each(|_| limiter.add_tokens("u:1", 1));
        (0..1_000).filter(|_| limiter.allow(Category::Api, "u:1").is_ok()).count()
    });
    assert_eq!((passed.iter().sum::<usize>(), limiter.tokens_used("u:1")), (5_000, 8_000));
}
