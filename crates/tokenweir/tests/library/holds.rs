//! Reservations: slots, holds and the ways in which they end.

use tokenweir::{Cause, Dimension, Request, Service, Usage};

use crate::support::*;

const TOKENS: &str = "[{ period: minute, max_tokens: 100 }]";

fn used_and_held(service: &Service) -> (u64, u64) {
    let status = status(service, path("/"));
    (status.used[Dimension::Tokens], status.held[Dimension::Tokens])
}

#[tokio::test(start_paused = true)]
async fn holds_keep_concurrent_calls_within_a_token_cap() {
    let service = service(TOKENS).await;
    let mut admitted: Vec<_> = (0..5).flat_map(|_| service.try_acquire(&tokens(40, 0))).collect();
    assert_eq!(admitted.len(), 2);
    let refused = refusal(&service, tokens(40, 0));
    assert_eq!((refused.cause, refused.retry_after), (Cause::Held, Some(seconds(1.0))));
    admitted.iter_mut().for_each(|reservation| reservation.settle(Usage::tokens(20, 5)));
    assert_eq!(used_and_held(&service), (50, 0));
    assert_eq!(passing(&service, tokens(40, 0), 1), 1);
}

#[tokio::test(start_paused = true)]
async fn a_lone_request_is_refused_only_for_its_input() {
    let service = service(TOKENS).await;
    assert_eq!(passing(&service, tokens(10, 0), 1), 1);
    assert_eq!(passing(&service, tokens(10, 4_096), 1), 1);
    let refused = refusal(&service, tokens(500, 0));
    assert_eq!((refused.cause, refused.retry_after), (Cause::TooLarge, None));
    assert!(refused.to_string().ends_with("it can never fit"));
}

#[tokio::test(start_paused = true)]
async fn only_the_first_ending_counts() {
    let service = service(TOKENS).await;
    let mut settled = service.try_acquire(&tokens(10, 20)).unwrap();
    let mut released = service.try_acquire(&tokens(10, 20)).unwrap();
    for _ in 0..2 {
        settled.settle(Usage::tokens(3, 4));
        assert_eq!(used_and_held(&service), (7, 30));
    }
    released.release();
    released.settle(Usage::tokens(50, 0));
    drop((settled, released));
    assert_eq!(used_and_held(&service), (7, 0));
}

#[tokio::test(start_paused = true)]
async fn a_dropped_reservation_is_charged_its_input() {
    let service = service(TOKENS).await;
    drop(service.try_acquire(&tokens(10, 80)).unwrap());
    assert_eq!(used_and_held(&service), (10, 0));
}

#[tokio::test(start_paused = true)]
async fn a_slot_comes_back_once_on_release_or_drop() {
    let service = service("[{ period: concurrent, max_requests: 2 }]").await;
    let acquire = || service.try_acquire(&path("/").into()).unwrap();
    let (mut first, second) = (acquire(), acquire());
    let refused = refusal(&service, path("/"));
    assert_eq!((refused.dimension, refused.observed), (Dimension::Concurrency, 2));
    assert_eq!(refused.retry_after, Some(seconds(1.0)));
    first.release();
    first.release();
    assert_eq!(status(&service, path("/")).in_flight(), 1);
    drop(second);
    assert_eq!(status(&service, path("/")).in_flight(), 0);
}

#[tokio::test(start_paused = true)]
async fn usage_lands_in_the_window_of_its_settling() {
    let service = service(TOKENS).await;
    let mut reservation = service.try_acquire(&tokens(10, 20)).unwrap();
    pass(300.0).await;
    assert_eq!(used_and_held(&service), (0, 30));
    reservation.settle(Usage::tokens(10, 140));
    assert_eq!(used_and_held(&service), (150, 0));
}

#[tokio::test(start_paused = true)]
async fn input_and_output_caps_count_their_own_side() {
    let service = service("[{ period: hour, max_input_tokens: 100, max_output_tokens: 50 }]").await;
    let mut first = service.try_acquire(&tokens(60, 30)).unwrap();
    assert_eq!(refusal(&service, tokens(41, 0)).dimension, Dimension::InputTokens);
    assert_eq!(refusal(&service, tokens(1, 21)).dimension, Dimension::OutputTokens);
    first.settle(Usage::tokens(5, 50));
    let refused = refusal(&service, tokens(1, 0));
    assert_eq!((refused.dimension, refused.cause), (Dimension::OutputTokens, Cause::Spent));
}

#[tokio::test(start_paused = true)]
async fn a_hold_grows_with_a_stream_and_never_shrinks() {
    let service = service(TOKENS).await;
    let mut reservation = service.try_acquire(&tokens(10, 20)).unwrap();
    for (output, held) in [(5, 30), (60, 70), (30, 70)] {
        reservation.grow_hold(Usage::tokens(10, output));
        assert_eq!(used_and_held(&service), (0, held));
    }
    reservation.release();
    assert_eq!(used_and_held(&service), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_session_is_charged_as_it_goes_and_told_when_to_end() {
    let service = service(TOKENS).await;
    let mut session = service.try_acquire(&tokens(10, 0)).unwrap();
    assert!(session.record(Usage::tokens(30, 30)).is_ok());
    assert!(session.record(Usage::tokens(30, 30)).is_err());
    drop(session);
    assert_eq!(used_and_held(&service), (120, 0));
}

#[tokio::test(start_paused = true)]
async fn switching_targets_charges_the_user_once() {
    let service = service(
        "[{ user_path: /, period: minute, max_requests: 1, max_tokens: 200 },
          { provider: a, period: minute, max_tokens: 200 },
          { provider: b, period: minute, max_tokens: 200 },
          { provider: full, period: minute, max_tokens: 5 }]",
    )
    .await;
    let to = |provider| Request::new(path("/").provider(provider)).tokens(100, 100);
    let held = || Vec::from_iter(service.statuses().iter().map(|s| s.held[Dimension::Tokens]));
    let mut reservation = service.try_acquire(&to("a")).unwrap();
    assert!(reservation.switch_to(&to("full")).await.is_err());
    assert_eq!(held(), [200, 200, 0, 0]);
    reservation.switch_to(&to("b")).await.unwrap();
    assert_eq!(held(), [200, 0, 200, 0]);
    reservation.settle(Usage::tokens(100, 50));
    assert_eq!(used(&service, Dimension::Requests), [1, 1, 1, 0]);
    assert_eq!(used(&service, Dimension::Tokens), [150, 0, 150, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_shadow_rule_sees_a_switched_request_once() {
    let service =
        service("[{ period: minute, max_requests: 1, max_tokens: 200, shadow: true }]").await;
    let to = |provider| Request::new(path("/").provider(provider)).tokens(100, 100);
    let mut reservation = service.try_acquire(&to("a")).unwrap();
    reservation.switch_to(&to("b")).await.unwrap();
    reservation.settle(Usage::tokens(100, 50));
    assert_eq!(used_and_held(&service), (150, 0));
    assert!(service.recent_refusals().is_empty());
}
