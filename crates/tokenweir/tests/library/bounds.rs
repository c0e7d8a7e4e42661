//! How much of a call's bound on its output a rate, a budget and a strict rule hold.

use std::sync::Arc;

use tokenweir::store::MemoryStore;
use tokenweir::{Cause, Dimension, Options, Refusal, Request, Reservation, Service, Usage};

use crate::support::*;

const RATE: &str = "[{ period: minute, max_tokens: 400000 }]";

fn held(service: &Service) -> Vec<u64> {
    service.statuses().iter().map(|status| status.held[Dimension::OutputTokens]).collect()
}

fn admit_all(service: &Service, request: Request<'_>, calls: usize) -> Vec<Reservation> {
    (0..calls).flat_map(|_| service.try_acquire(&request)).collect()
}

#[tokio::test(start_paused = true)]
async fn agents_that_declare_much_and_use_little_run_side_by_side_under_a_rate() {
    let service = service(RATE).await;
    for _ in 0..4 {
        let mut calls = admit_all(&service, tokens(200, 64_000), 30);
        assert_eq!(calls.len(), 30);
        calls.iter_mut().for_each(|call| call.settle(Usage::tokens(200, 900)));
    }
}

#[tokio::test(start_paused = true)]
async fn one_call_holds_little_under_a_rate_and_all_under_a_budget() {
    let rules = "[{ period: minute, max_tokens: 400000 }, { period: hour, max_tokens: 400000 }]";
    let service = service(rules).await;
    let mut call = service.try_acquire(&tokens(10, 64_000).cost(0, 64_000_000)).unwrap();
    assert_eq!(held(&service), [4_096, 64_000]);
    assert_eq!(service.statuses()[0].held[Dimension::Cost], 4_096_000);
    call.grow_hold(Usage::tokens(10, 9_000));
    assert_eq!(held(&service), [9_000, 64_000]);
    call.grow_hold(Usage::tokens(10, 70_000));
    assert_eq!(held(&service), [70_000, 70_000]);
    call.release();
    assert_eq!(held(&service), [0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_rate_holds_what_large_calls_have_lately_used() {
    let service = service(RATE).await;
    let hold_then_use = |bound, output| {
        let mut call = service.try_acquire(&tokens(0, bound)).unwrap();
        let hold = held(&service)[0];
        call.settle(Usage::tokens(0, output));
        hold
    };
    assert_eq!(hold_then_use(64_000, 30_000), 4_096);
    assert_eq!(hold_then_use(1_000, 10), 1_000);
    assert_eq!(hold_then_use(20_000, 0), 20_000);
    assert_eq!(hold_then_use(64_000, 100), 30_000);
    let holds: Vec<_> = (0..20).map(|_| hold_then_use(64_000, 100)).collect();
    assert!(holds.is_sorted_by(|a, b| a >= b) && holds[19] == 4_096, "{holds:?}");
}

#[tokio::test(start_paused = true)]
async fn a_strict_rule_refuses_a_lone_call_and_names_the_bound_that_fits() {
    let rule = "[{ period: minute, max_tokens: 20000, max_cost: 1, strict: true }]";
    let service = service(rule).await;
    let call = |bound| tokens(1_000, bound).cost(1_000, bound * 10_000);
    let too_large = refusal(&service, call(64_000));
    assert_eq!((too_large.cause, too_large.fitting_bound), (Cause::TooLarge, Some(19_000)));
    assert!(too_large.to_string().contains("at most 19000 output tokens"), "{too_large}");

    service.record(path("/"), Usage::tokens(0, 0).costing(900_000_000)).unwrap();
    let spent = refusal(&service, call(19_000));
    assert_eq!((spent.cause, spent.fitting_bound), (Cause::Spent, Some(9_999)));
    assert_eq!(passing(&service, call(10_000), 1), 0);
    let _call = service.try_acquire(&call(9_999)).unwrap();
    assert_eq!(held(&service), [9_999]);
}

#[tokio::test(start_paused = true)]
async fn a_prompt_that_may_be_cached_is_never_too_large() {
    let service = service("[{ period: minute, max_tokens: 10000, count_cached: false }]").await;
    for _ in 0..3 {
        let mut call = service.try_acquire(&tokens(150_000, 500)).unwrap();
        assert_eq!(refusal(&service, tokens(150_000, 500)).cause, Cause::Held);
        call.settle(Usage { cached_tokens: 149_000, ..Usage::tokens(150_000, 100) });
    }
    assert_eq!(used(&service, Dimension::Tokens), [3_300]);
}

#[tokio::test(start_paused = true)]
async fn small_calls_pass_one_that_waits_for_holds_until_it_could_starve() {
    let service = service("[{ period: day, max_tokens: 100000 }]").await;
    let mut small = service.try_acquire(&tokens(10, 100)).unwrap();
    let large = tokio::spawn({
        let service = service.clone();
        let request = Request { max_wait_for_holds: seconds(20.0), ..tokens(10, 128_000) };
        async move { service.acquire(&request).await.is_ok() }
    });
    for _ in 0..9 {
        pass(1.0).await;
        small = service.try_acquire(&tokens(10, 100)).unwrap();
    }
    pass(2.0).await;
    assert_eq!(refusal(&service, tokens(10, 100)).cause, Cause::Held);
    small.release();
    assert!(large.await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_request_that_nobody_served_goes_back_only_to_the_callers_budgets() {
    let rules = "[{ period: minute, max_requests: 9 }, { period: day, max_requests: 9 },
                  { provider: p, period: day, max_requests: 9 }]";
    let service = service(rules).await;
    let mut call = service.try_acquire(&path("/").provider("p").into()).unwrap();
    pass(5.0).await;
    call.release_unserved();
    call.release_unserved();
    assert_eq!(used(&service, Dimension::Requests), [1, 0, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_gets_no_lease_is_not_counted() {
    let options = Options { max_leases: 1, ..options() };
    let service = service_on(Arc::new(MemoryStore::new()), options, RATE).await;
    let lease = || service.lease(service.try_acquire(&tokens(5, 5))?, path("/"), seconds(9.0));
    assert!(lease().is_ok());
    assert!(matches!(lease(), Err(Refusal::Overloaded(_))));
    assert_eq!(used(&service, Dimension::Requests), [1]);
}

#[tokio::test(start_paused = true)]
async fn a_settle_that_is_hours_late_is_told_that_it_charged_nothing() {
    let service = service("[{ period: day, max_tokens: 1000 }]").await;
    let call = service.try_acquire(&tokens(5, 5)).unwrap();
    let token = service.lease(call, path("/"), seconds(9.0)).unwrap().unwrap();
    pass(4_000.0).await;
    let lease = service.find_lease(&token).unwrap();
    let error = service.settle_lease(&lease, Usage::tokens(5, 100)).await.unwrap_err();
    assert!(error.to_string().contains("nothing was charged"), "{error}");
    assert_eq!(used(&service, Dimension::Tokens), [5]);
}
