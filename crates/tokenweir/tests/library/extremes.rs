//! Numbers at the edges saturate. Tests are built with overflow checks, so a wrap would panic.

use std::sync::Arc;
use std::time::Duration;

use tokenweir::store::MemoryStore;
use tokenweir::{
    CallerLimiter, CallerLimits, Category, Estimate, Limiter, LimiterOptions, MAX_COUNT,
    ManualClock, Options, Quota, Request, Usage,
};

use crate::support::*;

const EDGES: [u64; 5] = [0, 1, MAX_COUNT, u64::MAX - 1, u64::MAX];

#[test]
fn no_quota_weight_or_time_lets_a_limiter_pass_more_than_its_burst() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut edge = || rng.choice(EDGES).unwrap();
    for _ in 0..3_000 {
        let (burst, time) = (edge().min(MAX_COUNT), ManualClock::at(edge().min(START)));
        let quota = Quota::new(edge(), Duration::from_nanos(edge())).burst(burst);
        let options = LimiterOptions { clock: time.clock(), max_keys: edge() as usize };
        let limiter = Limiter::<u8>::with_options(quota, options);
        let passed =
            [edge(), edge(), edge()].into_iter().filter(|n| limiter.allow_n(&0, *n).is_ok());
        assert!(passed.map(u128::from).sum::<u128>() <= burst.into(), "{quota:?}");
        time.advance(Duration::from_nanos(edge()));
        assert!(limiter.remaining(&0) <= burst && limiter.tracked() <= 1);
    }
}

#[test]
fn a_callers_tokens_saturate() {
    let limits =
        CallerLimits { ai_per_minute: i64::MAX, ai_tokens_per_day: i64::MAX, ..Default::default() };
    for now in EDGES {
        let options = LimiterOptions { clock: ManualClock::at(now).clock(), max_keys: 0 };
        let limiter = CallerLimiter::with_options(limits, options);
        EDGES.into_iter().for_each(|tokens| limiter.add_tokens("u:1", tokens));
        assert_eq!(limiter.tokens_used("u:1"), u64::MAX);
        assert!(limiter.check_tokens("u:1").is_err() && limiter.allow(Category::Ai, "u:1").is_ok());
    }
}

#[tokio::test(start_paused = true)]
async fn extreme_estimates_and_usage_are_saved_and_leave_nothing_held() {
    let mut rng = fastrand::Rng::with_seed(1);
    let windows = ["1", "3650d", "1, window: bucket", "3650d, window: bucket", "month"];
    for (period, cap) in windows.into_iter().flat_map(|period| [(period, 1), (period, MAX_COUNT)]) {
        let rules = format!(
            "[{{ max_requests: {cap}, max_tokens: {cap}, max_cost: 9e9, period: {period} }}]"
        );
        let (store, options) = (Arc::new(MemoryStore::new()), options());
        let service = service_on(store.clone(), options.clone(), &rules).await;
        for _ in 0..200 {
            let [input_tokens, max_output_tokens, requests, cost, max_output_cost, cached_tokens] =
                [(); 6].map(|()| rng.choice(EDGES).unwrap() * u64::from(rng.bool()));
            let input_cost = Some(cost);
            let estimate = Estimate {
                requests,
                input_tokens,
                max_output_tokens,
                input_cost,
                max_output_cost,
                ..Estimate::default()
            };
            let usage = Usage::tokens(max_output_cost, max_output_tokens).costing(cost);
            let usage = Usage { cached_tokens, requests, ..usage };
            let request = Request { estimate, max_wait: Duration::MAX, ..tokens(0, 0) };
            match tokio::time::timeout(seconds(0.1), service.acquire(&request)).await {
                Ok(Ok(mut reservation)) => {
                    reservation.grow_hold(usage);
                    reservation.settle(usage);
                }
                _ if rng.bool() => service.record(path("/"), usage).unwrap(),
                _ => service.reset_all().await.unwrap(),
            }
            assert!(status(&service, path("/")).held.is_zero());
        }
        service.record(path("/"), Usage::tokens(u64::MAX, u64::MAX)).unwrap();
        service.close().await.unwrap();
        assert!(rows(&*store).await.iter().all(|row| row.expires_at < MAX_COUNT));
        assert_eq!(passing(&service_on(store, options, &rules).await, path("/"), 1), 0, "{rules}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_longest_flush_interval_is_usable() {
    let options = Options { flush_interval: Duration::MAX, ..options() };
    let rules = "[{ period: day, max_requests: 1 }]";
    let service = service_on(Arc::new(MemoryStore::new()), options, rules).await;
    pass(5.0).await;
    assert_eq!(passing(&service, path("/"), 2), 1);
    service.close().await.unwrap();
}
