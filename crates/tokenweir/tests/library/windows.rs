//! The three windows, and what a refusal says.

use std::sync::Arc;

use tokenweir::store::MemoryStore;
use tokenweir::{Cause, Dimension, ManualClock, Options, Service, Usage, from_timestamp};

use crate::support::*;

async fn service_at(time: &str, rules: &str) -> (Service, ManualClock) {
    let time = ManualClock::at(from_timestamp(time.parse().unwrap()));
    let options = Options { clock: time.clock(), ..Options::default() };
    (service_on(Arc::new(MemoryStore::new()), options, rules).await, time)
}

#[tokio::test(start_paused = true)]
async fn a_sliding_window_allows_no_second_burst_at_its_edge() {
    let service = service("[{ period: minute, max_requests: 60 }]").await;
    pass(59.9).await;
    assert_eq!(passing(&service, path("/"), 100), 60);
    pass(0.2).await;
    assert_eq!(passing(&service, path("/"), 100), 1);
}

#[tokio::test(start_paused = true)]
async fn a_bucket_passes_its_capacity_and_then_its_refill() {
    let service = service("[{ period: minute, window: bucket, max_requests: 60 }]").await;
    let mut passed = 0;
    for _ in 0..60 {
        passed += passing(&service, path("/"), 100);
        pass(1.0).await;
    }
    assert_eq!(passed, 119);
}

#[tokio::test(start_paused = true)]
async fn a_burst_sets_the_capacity_and_not_the_pace() {
    let service = service("[{ period: second, window: bucket, max_requests: 5, burst: 20 }]").await;
    assert_eq!(passing(&service, path("/"), 100), 20);
    pass(2.0).await;
    assert_eq!(passing(&service, path("/"), 100), 10);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_names_the_limit_and_when_to_retry() {
    let service = service("[{ user_path: /team, period: minute, max_requests: 10 }]").await;
    assert_eq!(passing(&service, path("/team/a"), 10), 10);
    let refused = refusal(&service, path("/team/a"));
    assert_eq!((refused.rule.subject(), refused.dimension), ("/team", Dimension::Requests));
    assert_eq!((refused.limit, refused.observed, refused.cause), (10, 10, Cause::Spent));
    assert_eq!(
        refused.to_string(),
        "rate limit exceeded for user path /team: limit of 10 requests per minute, 10 used; \
         retry in 61s"
    );
}

#[tokio::test(start_paused = true)]
async fn recorded_tokens_count_in_full_past_the_cap() {
    let service = service("[{ period: minute, max_tokens: 10 }]").await;
    service.record(path("/"), Usage::tokens(20, 10)).unwrap();
    let refused = refusal(&service, path("/"));
    assert_eq!((refused.dimension, refused.observed), (Dimension::Tokens, 30));
    assert_eq!(retry_seconds(&service, path("/")), 101);
    service.refund(path("/"), Usage::tokens(500, 500)).unwrap();
    assert_eq!(used(&service, Dimension::Tokens), [0]);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_names_the_rule_that_blocks_longest() {
    let rules = "[{ period: 10, window: bucket, max_requests: 1 },
                  { period: day, window: calendar, max_tokens: 100 }]";
    let (service, time) = service_at("2027-01-04T22:59:57.5Z", rules).await;
    assert_eq!(passing(&service, path("/"), 1), 1);
    time.advance(seconds(2.5));
    assert_eq!(retry_seconds(&service, path("/")), 8);
    service.record(path("/"), Usage::tokens(100, 0)).unwrap();
    assert_eq!(retry_seconds(&service, path("/")), 3_600);
    assert_eq!(refusal(&service, path("/")).dimension, Dimension::Tokens);
}

#[tokio::test(start_paused = true)]
async fn calendar_windows_follow_their_zone() {
    for (now, period, hours_left) in [
        ("2027-03-14T05:00Z", "day, time_zone: America/New_York", 23),
        ("2027-11-07T04:00Z", "day, time_zone: America/New_York", 25),
        ("2027-01-31T15:00Z", "month, time_zone: Asia/Tokyo", 28 * 24),
        ("2027-01-03T23:00Z", "week", 1),
    ] {
        let rules = format!("[{{ max_requests: 1, period: {period} }}]");
        let (service, time) = service_at(now, &rules).await;
        assert_eq!(passing(&service, path("/"), 2), 1);
        assert_eq!(retry_seconds(&service, path("/")), hours_left * 3_600, "{period}");
        time.advance(seconds(hours_left as f64 * 3_600.0));
        assert_eq!(status(&service, path("/")).previous[Dimension::Requests], 1);
        assert_eq!(passing(&service, path("/"), 2), 1);
    }
}
