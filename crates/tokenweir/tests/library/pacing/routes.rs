//! Routes keep their order under load, and leave a dead target.

use std::sync::Arc;

use tokenweir::route::{Outcome, RestCause, Route, RouteRefusal, Target};
use tokenweir::{Request, Service};
use tokio::task::JoinSet;

use super::{admit, request, tell, throttled_for, two_targets};
use crate::support::{pass, path, seconds, service};

/// The providers that serve these users' calls, which take a second each. They are sorted.
async fn call_at_once(service: &Service, route: Route, users: &[&'static str]) -> String {
    let route = Arc::new(route);
    let call = |user: &&'static str| {
        let caller = path(user);
        let service = service.clone();
        let route = route.clone();
        async move {
            let mut choice = route.choose(&service, |target| {
                Request::new(caller.provider(target.provider())).max_wait(seconds(60.0))
            });
            let (target, _reservation) = choice.acquire().await.unwrap();
            pass(1.0).await;
            target.provider().to_owned()
        }
    };
    let mut providers = JoinSet::from_iter(users.iter().map(call)).join_all().await;
    providers.sort();
    providers.concat()
}

#[tokio::test(start_paused = true)]
async fn queued_calls_take_the_first_target_whenever_it_has_room() {
    let service = service(
        "
- { provider: a, period: concurrent, max_requests: 4 }
- { user_path: /team, per_child: true, period: concurrent, max_requests: 2 }",
    )
    .await;
    assert_eq!(call_at_once(&service, two_targets().1, &["/team/ann"; 20]).await, "a".repeat(20));
    let three_users = ["/team/ann", "/team/bob", "/team/cy"].repeat(2);
    assert_eq!(call_at_once(&service, two_targets().1, &three_users).await, "aaaabb");
}

#[tokio::test(start_paused = true)]
async fn a_burst_that_cannot_wait_keeps_away_from_a_paused_target() {
    let service = service("[]").await;
    let ([a, _], route) = two_targets();
    tell(&service, &a, throttled_for(30.0));
    for _ in 0..100 {
        assert_eq!(admit(&service, &route, 0.0).await, ("b", 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_burst_stays_with_the_first_target() {
    let service = service("[]").await;
    let route = Arc::new(two_targets().1);
    for max_wait in [60.0, 0.0] {
        let calls = (0..200).map(|_| {
            let service = service.clone();
            let route = route.clone();
            async move { admit(&service, &route, max_wait).await.0 == "a" }
        });
        assert_eq!(JoinSet::from_iter(calls).join_all().await, [true; 200]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_dead_target_is_tried_by_one_call_after_ever_longer_rests() {
    let service = service("[]").await;
    let ([a, _], route) = two_targets();
    for rest in [5.0, 10.0, 20.0, 30.0, 30.0] {
        tell(&service, &a, Outcome::Unreachable);
        pass(rest - 0.1).await;
        assert_eq!(admit(&service, &route, 60.0).await, ("b", 0));
        pass(0.1).await;
        assert_eq!(admit(&service, &route, 60.0).await, ("a", 0));
        assert_eq!(admit(&service, &route, 60.0).await, ("b", 0));
    }
    tell(&service, &a, Outcome::Served);
    assert_eq!(admit(&service, &route, 60.0).await, ("a", 0));
}

#[tokio::test(start_paused = true)]
async fn only_errors_in_a_row_rest_a_target() {
    let service = service("[]").await;
    let target = Target::paced("a", "m");
    let cause = || target.status(&service).rest.map(|rest| rest.cause);
    for outcome in [Outcome::Served, Outcome::Served, Outcome::TooLarge] {
        (0..3).for_each(|_| tell(&service, &target, Outcome::Failed));
        tell(&service, &target, outcome);
        assert_eq!(cause(), None);
    }
    tell(&service, &target, Outcome::Failed);
    assert_eq!(cause(), Some(RestCause::Failing));
}

#[tokio::test(start_paused = true)]
async fn a_spent_quota_is_not_waited_for() {
    let service = service("[]").await;
    let ([a, b], route) = two_targets();
    tell(&service, &a, Outcome::QuotaSpent);
    tell(&service, &b, throttled_for(20.0));
    assert_eq!(admit(&service, &Route::ordered([a]), 600.0).await, ("a", 0));
    assert_eq!(admit(&service, &route, 0.0).await, ("b", 0));
    assert_eq!(admit(&service, &route, 600.0).await, ("b", 20));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_fails_over_waits_for_room_at_the_next_target() {
    let service =
        service("[{ provider: b, period: minute, window: bucket, max_requests: 1 }]").await;
    let ([_, b], route) = two_targets();
    drop(service.acquire(&request(&b)).await.unwrap());
    for (max_wait, next) in [(10.0, None), (90.0, Some("b"))] {
        let mut choice =
            route.choose(&service, |target| request(target).max_wait(seconds(max_wait)));
        let (_, mut reservation) = choice.acquire().await.unwrap();
        assert_eq!(choice.fail_over(&mut reservation).await.map(Target::provider), next);
    }
}

#[tokio::test(start_paused = true)]
async fn a_rest_that_the_program_orders_is_waited_for_or_refuses() {
    let service = service("[]").await;
    let ([a, b], route) = two_targets();
    a.rest(&service, seconds(30.0));
    assert_eq!(admit(&service, &route, 0.0).await, ("b", 0));
    b.rest(&service, seconds(50.0));
    let refusal = route.choose(&service, request).acquire().await.unwrap_err();
    assert!(matches!(refusal, RouteRefusal::Resting(rest) if rest == seconds(30.0)));
    assert_eq!(admit(&service, &route, 60.0).await, ("a", 30));
}

#[tokio::test(start_paused = true)]
async fn weights_hold_for_queued_calls() {
    let service = service("[{ user_path: /batch, period: concurrent, max_requests: 1 }]").await;
    let ([a, b], _) = two_targets();
    let route = Route::tiered([[(a, 3), (b, 1)]]);
    let calls = call_at_once(&service, route, &["/batch"; 40]).await;
    assert_eq!(calls, "a".repeat(30) + &"b".repeat(10));
}

#[tokio::test(start_paused = true)]
async fn a_target_earns_no_turns_while_it_rests() {
    let service = service("[]").await;
    let ([a, b], _) = two_targets();
    let route = Route::tiered([[(a.clone(), 1), (b, 1)]]);
    tell(&service, &a, Outcome::KeyRejected);
    for _ in 0..20 {
        assert_eq!(admit(&service, &route, 0.0).await.0, "b");
    }
    tell(&service, &a, Outcome::Served);
    assert_eq!(call_at_once(&service, route, &["/batch"; 6]).await, "aaabbb");
}

#[tokio::test(start_paused = true)]
async fn queued_calls_go_back_to_the_first_target_once_it_has_recovered() {
    let service = service("[{ user_path: /batch, period: concurrent, max_requests: 1 }]").await;
    let ([a, _], route) = two_targets();
    tell(&service, &a, Outcome::Unreachable);
    let recovery = async {
        pass(2.5).await;
        tell(&service, &a, Outcome::Served);
    };
    let (providers, ()) = tokio::join!(call_at_once(&service, route, &["/batch"; 8]), recovery);
    assert_eq!(providers, "aaaaabbb");
}
