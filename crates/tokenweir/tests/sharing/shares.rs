//! How much an instance admits while it cannot reach the store.

use tokenweir::{Health, Period, RuleSpec, Usage, Window};

use crate::link::Cut;
use crate::world::{Instance, World, burst, hourly, ms, pass, request};

async fn lose_the_store(instances: &[Instance], cut: Cut) {
    instances.iter().for_each(|instance| instance.link.cut(cut));
    pass(1.5).await;
    assert!(instances.iter().all(|instance| instance.cluster().health == Health::Degraded));
}

fn for_each_user(period: Period) -> RuleSpec {
    RuleSpec::user_path("/a").per_child().per(period)
}

/// Makes a call that uses all its input, and returns whether it passed.
async fn spends(instance: &Instance, path: &str, tokens: u64) -> bool {
    let outcome = instance.acquire(&request(path).tokens(tokens, 0)).await;
    outcome.map(|mut call| call.settle(Usage::tokens(tokens, 0))).is_ok()
}

#[tokio::test(start_paused = true)]
async fn a_first_call_that_is_larger_than_a_share_passes_on_any_instance_and_a_second_does_not() {
    for window in [Window::Sliding, Window::Bucket] {
        let rule = for_each_user(Period::MINUTE).window(window).max_tokens(50_000);
        let (_, instances) = World::with::<4>([rule]).await;
        lose_the_store(&instances, Cut::Frozen).await;
        for instance in &instances {
            assert!(spends(instance, "/a/ann", 13_000).await);
            assert!(!spends(instance, "/a/ann", 1).await);
            assert!(!spends(instance, "/a/bob", 50_001).await);
            assert!(spends(instance, "/a/bob", 50_000).await);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_first_call_passes_while_the_store_turns_slow_and_while_it_stays_so() {
    let (_, instances) = World::with::<4>([for_each_user(Period::MINUTE).max_tokens(50_000)]).await;
    instances.iter().for_each(|it| it.link.faults.lock().round_trip = Some(ms(400)));
    for (user, instance) in instances.iter().cycle().take(40).enumerate() {
        assert!(spends(instance, &format!("/a/{user}"), 13_000).await, "user {user}");
        pass(0.3).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_first_call_must_still_fit_what_was_left_before_the_outage() {
    let (_, instances) = World::with::<4>([for_each_user(Period::HOUR).max_tokens(50_000)]).await;
    assert!(spends(&instances[0], "/a/ann", 30_000).await);
    pass(2.1).await;
    lose_the_store(&instances, Cut::Refusing).await;
    for instance in &instances {
        assert!(!spends(instance, "/a/ann", 20_001).await);
        assert!(spends(instance, "/a/ann", 20_000).await);
    }
}

#[tokio::test(start_paused = true)]
async fn a_first_call_may_cost_more_than_a_share_of_a_budget() {
    let rule = for_each_user(Period::Month).max_cost(0.04);
    let (_, instances) = World::with::<4>([rule]).await;
    lose_the_store(&instances, Cut::Refusing).await;
    let subjects = tokenweir::Subjects::user_path("/a/ann").model("gpt-4o");
    let costly = tokenweir::Request::new(subjects).tokens(10_000, 0);
    for instance in &instances {
        let _first = instance.acquire(&costly).await.unwrap();
        assert!(instance.acquire(&costly.tokens(100, 0)).await.is_err());
    }
}

#[tokio::test(start_paused = true)]
async fn every_instance_serves_one_call_at_a_time_when_there_are_fewer_slots_than_instances() {
    let (_, instances) =
        World::with::<4>([for_each_user(Period::Concurrent).max_requests(2)]).await;
    lose_the_store(&instances, Cut::Frozen).await;
    for instance in &instances {
        assert_eq!(instance.ask("/a/ann", 3).await, 3);
        let _running = instance.acquire(&request("/a/ann")).await.unwrap();
        assert_eq!(instance.ask("/a/ann", 1).await, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_limit_below_the_number_of_instances_lets_one_request_through_each() {
    let (_, instances) = World::with::<4>([hourly(2)]).await;
    lose_the_store(&instances, Cut::Refusing).await;
    for instance in &instances {
        assert_eq!(instance.ask("/a", 3).await, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_instance_keeps_its_share_for_twenty_seconds() {
    for (silence, passed) in [(15.0, 50), (23.0, 100)] {
        let (_, [silent, live]) = World::with([hourly(100)]).await;
        silent.crash();
        pass(silence).await;
        let live = [live];
        lose_the_store(&live, Cut::Refusing).await;
        assert_eq!(burst(&live, "/a", 200).await, passed);
    }
}

#[tokio::test(start_paused = true)]
async fn slots_that_were_all_busy_when_the_store_went_are_all_used_again() {
    let rule = RuleSpec::user_path("/a").per(Period::Concurrent).max_requests(12);
    let (_, instances) = World::with::<3>([rule]).await;
    let take_four = async |instance: &Instance| {
        let mut calls = Vec::new();
        for _ in 0..4 {
            calls.push(instance.acquire(&request("/a")).await.unwrap());
        }
        calls
    };
    let mut calls = Vec::new();
    for instance in &instances {
        calls.push(take_four(instance).await);
    }
    pass(2.1).await;
    lose_the_store(&instances, Cut::Refusing).await;
    calls.clear();
    for instance in &instances {
        calls.push(take_four(instance).await);
        assert!(instance.acquire(&request("/a")).await.is_err());
    }
}
