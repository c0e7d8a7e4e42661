//! A call that has ended stands in nobody's way, whichever instance admitted or settled it.

use std::time::Duration;

use fastrand::Rng;
use tokenweir::{Cause, Period, Request, RuleSpec, Subjects, Usage};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::world::*;

fn one_slot_each() -> RuleSpec {
    hourly(1).per(Period::Concurrent).per_child()
}

fn one_hold_each() -> RuleSpec {
    RuleSpec::user_path("/a").per_child().per(Period::DAY).max_tokens(10_000)
}

/// Makes calls one after another, each through any instance, and returns the longest wait.
async fn call_in_turn(instances: Vec<Instance>, user: u64, max_wait: Duration) -> Duration {
    let mut random = Rng::with_seed(user);
    let path = format!("/a/{user}");
    let subjects = Subjects::user_path(&path);
    let request = Request { max_wait, ..Request::new(subjects).tokens(10, 9_000) };
    let mut longest = Duration::ZERO;
    for _ in 0..20 {
        let holder = random.choice(&instances).unwrap();
        let began = Instant::now();
        let mut reservation = holder.acquire(&request).await.unwrap();
        longest = longest.max(began.elapsed());
        let lasts = ms(random.choice([0, 30, 1_500]).unwrap());
        if random.bool() {
            sleep(lasts).await;
            reservation.settle(Usage::tokens(10, 10));
        } else {
            let token = holder.lease(reservation, subjects, ms(60_000)).unwrap().unwrap();
            sleep(lasts).await;
            let settler = random.choice(&instances).unwrap();
            let lease = settler.find_lease(&token).unwrap();
            assert!(settler.settle_lease(&lease, Usage::tokens(10, 10)).await.unwrap());
        }
    }
    longest
}

#[tokio::test(start_paused = true)]
async fn one_call_after_another_is_neither_refused_nor_kept_for_a_round() {
    for rule in [one_slot_each(), one_hold_each()] {
        for (round_trip, max_wait) in [(2, 0), (30, 0), (30, 10_000)] {
            let (_world, instances) = World::with::<4>([rule.clone()]).await;
            instances.iter().for_each(|it| it.link.faults.lock().round_trip = Some(ms(round_trip)));
            let users = (0..8).map(|user| call_in_turn(instances.to_vec(), user, ms(max_wait)));
            let longest = JoinSet::from_iter(users).join_all().await.into_iter().max().unwrap();
            assert!(longest <= ms(6 * round_trip + 60), "{longest:?} at {round_trip} ms");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_slot_that_is_really_taken_is_refused_after_a_few_round_trips() {
    let (_world, [a, b]) = World::with([one_slot_each()]).await;
    b.link.faults.lock().round_trip = Some(ms(10));
    let _in_flight = a.acquire(&request("/a/ann")).await.unwrap();
    pass(2.0).await;
    for (instance, longest) in [(&a, 0), (&b, 150)] {
        let began = Instant::now();
        let refusal = instance.acquire(&request("/a/ann")).await.unwrap_err();
        assert_eq!(refusal.exceeded().unwrap().cause, Cause::Slots);
        assert!(began.elapsed() <= ms(longest), "{:?}", began.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn many_slots_that_end_together_can_all_be_taken_elsewhere() {
    let (_world, [a, b]) = World::with([hourly(200).per(Period::Concurrent)]).await;
    let mut calls = Vec::new();
    for _ in 0..120 {
        calls.push(a.acquire(&request("/a")).await.unwrap());
    }
    pass(2.1).await;
    calls.clear();
    let asks = (0..200).map(|_| b.clone()).map(|b| async move { b.acquire(&request("/a")).await });
    assert!(JoinSet::from_iter(asks).join_all().await.iter().all(Result::is_ok));
}

#[tokio::test(start_paused = true)]
async fn the_parts_of_a_batch_are_not_refused_on_stale_news_either() {
    let (_world, [a, b]) = World::with([one_slot_each()]).await;
    let in_flight = a.acquire(&request("/a/ann")).await.unwrap();
    pass(2.1).await;
    assert!(b.admit_all(&[request("/a/bob"), request("/a/ann")]).await[1].is_err());
    drop(in_flight);
    assert!(b.admit_all(&[request("/a/bob"), request("/a/ann")]).await.iter().all(Result::is_ok));
}
