//! Targets learn their providers' limits, and calls wait for them.

mod batches;
mod provider;
mod routes;

use std::sync::{Arc, Mutex};
use std::time::{Duration, UNIX_EPOCH};

use tokenweir::route::{Attempt, Feedback, Outcome, Route, SentCall, Target};
use tokenweir::{Estimate, Policy, Request, Service};
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::support::{pass, path, seconds, service, service_with};
use provider::Answer;

fn request(target: &Target) -> Request<'_> {
    Request::new(path("/batch").provider(target.provider()).model(target.model()))
}

fn feedback(attempt: &Attempt<'_>, answer: &Answer) -> Feedback {
    let at = UNIX_EPOCH + Duration::from_nanos(attempt.sent_at());
    let call = SentCall { at, input_tokens: 256, max_output_tokens: 256 };
    let headers = answer.headers.iter().map(|(name, value)| (name.as_str(), value));
    Feedback::read(&call, answer.status, headers, answer.body.as_bytes())
}

fn tell(service: &Service, target: &Target, outcome: Outcome) {
    target.attempt(service, &Estimate::default()).end(&outcome.into());
}

fn tell_requests(service: &Service, target: &Target, [limit, remaining, reset]: [&str; 3]) {
    let fields = [("limit", limit), ("remaining", remaining), ("reset", reset)];
    let headers =
        fields.map(|(name, value)| (format!("x-ratelimit-{name}-requests"), value.to_owned()));
    let attempt = target.attempt(service, &Estimate::default());
    let feedback =
        feedback(&attempt, &Answer { status: 200, headers: headers.into(), body: String::new() });
    attempt.end(&feedback);
}

fn throttled_for(time: f64) -> Outcome {
    Outcome::Throttled(Some(seconds(time)))
}

fn two_targets() -> ([Target; 2], Route) {
    let targets = [Target::paced("a", "m"), Target::paced("b", "m")];
    (targets.clone(), Route::ordered(targets))
}

/// The provider that a call gets, and the whole seconds that it waits for that.
async fn admit<'a>(service: &'a Service, route: &'a Route, max_wait: f64) -> (&'a str, u64) {
    let began = Instant::now();
    let ask = |target| request(target).max_wait(seconds(max_wait));
    let (target, _) = route.choose(service, ask).acquire().await.unwrap();
    (target.provider(), began.elapsed().as_secs_f64().round() as u64)
}

#[tokio::test(start_paused = true)]
async fn a_spent_limit_delays_a_call_or_sends_it_elsewhere_and_never_refuses_it() {
    let service = service("[]").await;
    let ([a, _], both) = two_targets();
    let alone = Route::ordered([a.clone()]);
    tell_requests(&service, &a, ["6", "0", "60s"]);
    assert_eq!(admit(&service, &both, 60.0).await, ("b", 0));
    assert_eq!(admit(&service, &alone, 0.0).await, ("a", 0));
    assert_eq!(admit(&service, &alone, 5.0).await, ("a", 0));
    assert_eq!(admit(&service, &alone, 60.0).await, ("a", 10));
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_is_not_stated_again_stops_holding_calls_back() {
    let service = service("[]").await;
    let ([a, _], both) = two_targets();
    tell_requests(&service, &a, ["10", "0", "24h"]);
    assert_eq!(a.status(&service).limits[0].period, seconds(86_400.0));
    pass(299.0).await;
    assert_eq!(admit(&service, &both, 0.0).await.0, "b");
    pass(2.0).await;
    assert_eq!(admit(&service, &both, 0.0).await.0, "a");
}

#[tokio::test(start_paused = true)]
async fn a_refused_call_probes_first_and_then_another_and_the_queue_follows_its_answer() {
    let service = service("[{ provider: a, period: concurrent, max_requests: 3 }]").await;
    let route = Arc::new(Route::ordered([Target::paced("a", "m")]));
    let began = Instant::now();
    let sent = Arc::new(Mutex::new(Vec::new()));
    let mut calls = JoinSet::new();
    for name in "wxyz".chars() {
        let service = service.clone();
        let route = route.clone();
        let sent = sent.clone();
        calls.spawn(async move {
            let mut choice =
                route.choose(&service, |target| request(target).max_wait(seconds(60.0)));
            let (_, mut reservation) = choice.acquire().await.unwrap();
            loop {
                let attempt = choice.attempt(reservation.estimate());
                sent.lock().unwrap().push((name, began.elapsed().as_secs()));
                pass(1.0).await;
                if began.elapsed() > seconds(20.0) {
                    break attempt.end(&Outcome::Served.into());
                }
                attempt.end(&throttled_for(9.0).into());
                choice.retry(&mut reservation).await.unwrap();
            }
        });
        pass(1.5).await;
    }
    calls.join_all().await;
    let expected = [('w', 0), ('w', 10), ('x', 20), ('w', 21), ('y', 21), ('z', 21)];
    assert_eq!(*sent.lock().unwrap(), expected);
}

#[tokio::test(start_paused = true)]
async fn calls_that_wait_for_a_limit_are_served_fairly() {
    let service = service("[]").await;
    let target = Target::paced("a", "m");
    let route = Arc::new(Route::ordered([target.clone()]));
    tell_requests(&service, &target, ["30", "0", "60s"]);
    let mut batch = JoinSet::new();
    for _ in 0..50 {
        let service = service.clone();
        let route = route.clone();
        batch.spawn(async move { admit(&service, &route, 600.0).await.1 });
    }
    pass(5.0).await;
    let began = Instant::now();
    let ask = |_| Request::new(path("/chat").provider("a").model("m")).max_wait(seconds(600.0));
    assert!(route.choose(&service, ask).acquire().await.is_ok());
    assert!(began.elapsed() <= seconds(4.0), "{:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_429_that_cannot_be_waited_out_ends_the_call() {
    let service = service("[]").await;
    let route = Route::ordered([Target::paced("a", "m")]);
    let mut choice = route.choose(&service, |target| request(target).max_wait(seconds(30.0)));
    let (target, mut reservation) = choice.acquire().await.unwrap();
    let mut sent = 0;
    loop {
        sent += 1;
        tell(&service, target, Outcome::Throttled(None));
        if choice.retry(&mut reservation).await.is_none() {
            break;
        }
    }
    // The pauses are of 1, 2, 4, 8 and 8 seconds, and another would be too long.
    assert_eq!(sent, 6);
}

#[tokio::test(start_paused = true)]
async fn no_run_of_answers_closes_a_target_for_good() {
    let service = service("[]").await;
    let figures = ["0", "1", "7", "500", "1000000000000000"];
    let resets = ["0s", "1ns", "20ms", "1", "59.5s", "24h"];
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let ([a, _], route) = two_targets();
        for _ in 0..30 {
            let mut figure = || figures[random.usize(..figures.len())];
            tell_requests(&service, &a, [figure(), figure(), resets[random.usize(..resets.len())]]);
            if random.u8(..4) == 0 {
                tell(&service, &a, throttled_for(random.f64() * 60.0));
            }
            assert_eq!(admit(&service, &Route::ordered([a.clone()]), 0.0).await, ("a", 0));
            pass(random.f64()).await;
        }
        pass(301.0).await;
        assert_eq!(admit(&service, &route, 0.0).await, ("a", 0), "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_429_is_waited_out_even_if_the_queue_is_full() {
    let service = service_with(Policy { max_queue: 1, ..Policy::default() }, "[]").await;
    let route = Route::ordered([Target::paced("a", "m")]);
    let refused_once = async || {
        let mut choice = route.choose(&service, |target| request(target).max_wait(seconds(60.0)));
        let (target, mut reservation) = choice.acquire().await.unwrap();
        pass(1.0).await;
        tell(&service, target, throttled_for(9.0));
        let refused_at = Instant::now();
        choice.retry(&mut reservation).await.unwrap();
        refused_at.elapsed()
    };
    let waits = <[_; 3]>::from(tokio::join!(refused_once(), refused_once(), refused_once()));
    assert!(waits.iter().all(|wait| *wait >= seconds(9.0)), "{waits:?}");
}

#[tokio::test(start_paused = true)]
async fn errors_do_not_empty_the_queue_into_the_only_target() {
    let service = service("[]").await;
    let target = Target::paced("a", "m");
    let route = Route::ordered([target.clone()]);
    tell_requests(&service, &target, ["30", "0", "60s"]);
    tell(&service, &target, Outcome::Unreachable);
    assert_eq!(admit(&service, &route, 60.0).await, ("a", 2));
}

#[tokio::test(start_paused = true)]
async fn a_daily_limit_is_used_to_its_end() {
    let service = service("[]").await;
    let ([a, _], both) = two_targets();
    tell_requests(&service, &a, ["14400", "3", "23h59m42s"]);
    for provider in ["a", "a", "a", "b"] {
        assert_eq!(admit(&service, &both, 0.0).await.0, provider);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_alone_keeps_getting_429_soon_holds_up_nobody() {
    let service = service("[{ provider: a, period: concurrent, max_requests: 1 }]").await;
    let route = Route::ordered([Target::paced("a", "m")]);
    let call = async |outcome: Outcome| {
        let mut choice = route.choose(&service, |target| request(target).max_wait(seconds(60.0)));
        let (_, mut reservation) = choice.acquire().await.unwrap();
        let mut sent = 0;
        loop {
            let attempt = choice.attempt(reservation.estimate());
            pass(0.1).await;
            attempt.end(&outcome.into());
            sent += 1;
            if outcome == Outcome::Served || choice.retry(&mut reservation).await.is_none() {
                return sent;
            }
        }
    };
    let others = async {
        let began = Instant::now();
        for _ in 0..400 {
            call(Outcome::Served).await;
        }
        began.elapsed()
    };
    let (refused, took) = tokio::join!(call(Outcome::Throttled(None)), others);
    assert!(refused <= 12 && took < seconds(46.0), "{refused} refusals, and {took:?}");
}

#[tokio::test(start_paused = true)]
async fn a_call_takes_no_slot_while_it_waits_out_a_429() {
    let service = service("[{ provider: a, period: concurrent, max_requests: 1 }]").await;
    let route = Route::ordered([Target::paced("a", "m")]);
    let mut choice = route.choose(&service, |target| request(target).max_wait(seconds(60.0)));
    let (target, mut reservation) = choice.acquire().await.unwrap();
    tell(&service, target, throttled_for(9.0));
    let other_model = Request::new(path("/chat").provider("a").model("other"));
    let (retried, meanwhile) = tokio::join!(choice.retry(&mut reservation), async {
        pass(1.0).await;
        service.acquire(&other_model).await.is_ok()
    });
    assert!(retried.is_some() && meanwhile);
    assert!(service.acquire(&other_model).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn in_an_outage_of_the_only_target_calls_that_can_wait_try_it_one_a_second() {
    let service = service("[]").await;
    let target = Target::paced("a", "m");
    let route = Route::ordered([target.clone()]);
    (0..4).for_each(|_| tell(&service, &target, Outcome::Failed));
    assert_eq!(admit(&service, &route, 0.0).await, ("a", 0));
    for _ in 0..3 {
        assert_eq!(admit(&service, &route, 60.0).await, ("a", 1));
    }
    tell(&service, &target, Outcome::Served);
    assert_eq!(admit(&service, &route, 60.0).await, ("a", 0));
}

#[tokio::test(start_paused = true)]
async fn a_header_that_is_stuck_at_nothing_left_is_ignored_until_a_429_bears_it_out() {
    let service = service("[]").await;
    let ([a, _], both) = two_targets();
    (0..5).for_each(|_| tell_requests(&service, &a, ["6", "0", "60s"]));
    assert_eq!(admit(&service, &both, 0.0).await.0, "a");
    tell(&service, &a, throttled_for(0.1));
    pass(1.0).await;
    assert_eq!(admit(&service, &both, 0.0).await.0, "b");
}
