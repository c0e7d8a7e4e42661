//! One limit across instances that all reach the store.

use std::sync::atomic::Ordering::Relaxed;

use tokenweir::{Period, Policy, RuleSpec, Tolerance, Usage, Window};

use crate::world::{World, burst, hourly, ms, pass, request};

#[tokio::test(start_paused = true)]
async fn a_burst_takes_the_whole_limit_and_at_most_the_tolerance_more() {
    for limit in [1, 10, 200, 3_000] {
        for (tolerance, most) in
            [(Tolerance::default(), limit * 105 / 100), (Tolerance::EXACT, limit)]
        {
            for window in [Window::Sliding, Window::Bucket] {
                let rule = hourly(limit).per(Period::Month).window(window).tolerance(tolerance);
                let (_, instances) = World::with::<4>([rule]).await;
                let admitted = burst(&instances, "/a", limit as usize).await as u64;
                assert!((limit..=most).contains(&admitted), "{admitted} of {limit}, {window}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn one_instance_can_use_the_whole_limit() {
    let (_, instances) = World::with::<4>([hourly(200)]).await;
    assert_eq!(burst(&instances[..1], "/a", 800).await, 200);
    assert!(burst(&instances[1..], "/a", 200).await <= 10);
}

#[tokio::test(start_paused = true)]
async fn with_no_bound_a_burst_takes_the_limit_on_each_instance() {
    let (_, instances) = World::with::<4>([hourly(200).tolerance(Tolerance::Unbounded)]).await;
    assert_eq!(burst(&instances, "/a", 400).await, 800);
}

#[tokio::test(start_paused = true)]
async fn steady_traffic_at_four_fifths_of_the_limit_hardly_ever_waits() {
    let (_, instances) = World::with::<4>([hourly(1_000).per(Period::MINUTE)]).await;
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2_400 {
        assert_eq!(instances[random.usize(..4)].ask("/a", 1).await, 1);
        tokio::time::sleep(ms(random.u64(..=150))).await;
    }
    let waited: u64 = instances.iter().map(|instance| instance.stats().waited_for_store).sum();
    assert!(waited < 24, "{waited} of 2,400 waited");
}

#[tokio::test(start_paused = true)]
async fn a_lone_instance_never_waits() {
    let (_, alone) = World::with::<1>([hourly(100).tolerance(Tolerance::EXACT)]).await;
    assert_eq!(burst(&alone, "/a", 400).await, 100);
    assert_eq!(alone[0].stats().waited_for_store, 0);
}

#[tokio::test(start_paused = true)]
async fn a_slot_freed_on_one_instance_goes_to_exactly_one_request_on_another() {
    let (_, [a, b]) = World::with([hourly(4).per(Period::Concurrent)]).await;
    let mut held = Vec::new();
    for _ in 0..4 {
        held.push(a.acquire(&request("/a")).await.unwrap());
    }
    assert!(b.acquire(&request("/a")).await.is_err());
    held.pop();
    pass(2.0).await;
    let _taken = b.acquire(&request("/a")).await.unwrap();
    assert!(b.acquire(&request("/a")).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn holds_count_on_every_instance_until_they_settle() {
    let (_, [a, b]) =
        World::with([RuleSpec::user_path("/a").per(Period::HOUR).max_tokens(100)]).await;
    let call = request("/a").tokens(10, 50);
    let mut first = a.acquire(&call).await.unwrap();
    assert!(b.acquire(&call).await.is_err());
    first.settle(Usage::tokens(10, 15));
    pass(1.1).await;
    assert_eq!(b.tokens("/a"), 25);
    assert!(b.acquire(&call).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_waiting_request_gets_a_slot_that_a_peer_frees() {
    let (_, [a, b]) = World::with([hourly(1).per(Period::Concurrent)]).await;
    let held = a.acquire(&request("/a")).await.unwrap();
    let patient = request("/a").max_wait(ms(5_000));
    let (admitted, ()) = tokio::join!(b.acquire(&patient), async {
        pass(2.0).await;
        drop(held);
    });
    assert!(admitted.is_ok());
}

#[tokio::test(start_paused = true)]
async fn instances_agree_on_a_total_and_it_survives_a_restart_of_all() {
    let (world, instances) = World::with::<3>([hourly(100)]).await;
    let admitted = burst(&instances, "/a", 100).await as u64;
    assert!((100..=105).contains(&admitted));
    pass(2.0).await;
    for instance in instances {
        assert_eq!(instance.requests("/a"), admitted);
        instance.close().await.unwrap();
    }
    for instance in world.start_many(3, Policy::default()).await {
        assert_eq!(instance.requests("/a"), admitted);
    }
    assert_eq!(world.rows().await, 3, "each took over a closed writer's row");
}

#[tokio::test(start_paused = true)]
async fn a_bucket_that_several_drained_at_once_is_as_empty_after_they_restart() {
    let rule = hourly(10_000).per(Period::Month).window(Window::Bucket);
    let (world, instances) = World::with::<3>([rule]).await;
    assert_eq!(burst(&instances, "/a", 50).await, 150);
    for instance in instances {
        instance.close().await.unwrap();
    }
    for instance in world.start_many(4, Policy::default()).await {
        assert_eq!(instance.requests("/a"), 150);
    }
}

#[tokio::test(start_paused = true)]
async fn a_flush_moves_only_the_counters_that_changed() {
    let (_, [a, b]) = World::with([hourly(10_000).per_child()]).await;
    let touch = |count: usize| {
        (0..count).for_each(|child| drop(a.try_acquire(&request(&format!("/a/{child}")))))
    };
    touch(5_000);
    pass(3.0).await;
    let moved = || [&a, &b].map(|instance| instance.link.rows_moved.swap(0, Relaxed));
    assert!(moved()[1] >= 5_000);
    touch(10);
    pass(3.0).await;
    let [written, read] = moved();
    assert_eq!(written, 10);
    assert!((10..=20).contains(&read), "{read} rows were read");
}
