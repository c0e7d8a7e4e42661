//! A store that fails, hangs or comes back empty.

use std::time::Duration;

use tokenweir::{
    Dimension, Health, OnStoreOutage, Options, Period, Policy, Refusal, RuleSpec, SECOND, Service,
    Window,
};

use crate::link::{Cut, Link};
use crate::world::{Instance, World, burst, hourly, pass, request};

fn cut_all(instances: &[Instance], cut: Cut) {
    instances.iter().for_each(|instance| instance.link.cut(cut));
}

#[tokio::test(start_paused = true)]
async fn counts_from_an_outage_land_in_the_windows_where_they_happened() {
    let (world, [a]) = World::with([hourly(5).per(Period::Seconds(10))]).await;
    world.next_window(10).await;
    a.link.cut(Cut::Refusing);
    for _ in 0..3 {
        pass(9.5).await;
        assert_eq!(a.ask("/a", 5).await, 5);
        world.next_window(10).await;
    }
    pass(5.0).await;
    assert_eq!(a.ask("/a", 1).await, 1);
    a.link.cut(Cut::No);
    a.close().await.unwrap();
    let status = world.start().await.counter("/a");
    assert_eq!(status.previous[Dimension::Requests], 5);
    assert_eq!(status.used[Dimension::Requests], 1 + 2, "this window's one, and two that fade");
}

#[tokio::test(start_paused = true)]
async fn a_write_whose_reply_is_lost_counts_once() {
    let (world, [a]) = World::with([hourly(100)]).await;
    for call in 0..10 {
        a.ask("/a", 1).await;
        a.link.faults.lock().reply_lost = if call == 9 { 1_000 } else { 0 };
        assert_eq!(a.flush().await.is_ok(), call < 9);
    }
    a.link.faults.lock().reply_lost = 0;
    a.flush().await.unwrap();
    assert_eq!((a.requests("/a"), world.start().await.requests("/a")), (10, 10));
}

#[tokio::test(start_paused = true)]
async fn a_lone_instance_goes_on_while_its_store_hangs() {
    let (world, [a]) = World::with([hourly(100)]).await;
    a.link.cut(Cut::Frozen);
    pass(1.5).await;
    let began = world.now();
    assert_eq!(a.ask("/a", 150).await, 100);
    assert_eq!((world.now(), a.cluster().health), (began, Health::Degraded));
    a.link.cut(Cut::No);
    pass(1.5).await;
    assert_eq!((a.cluster().health, a.cluster().outages), (Health::Healthy, 1));
    assert_eq!(world.start().await.requests("/a"), 100);
}

#[tokio::test(start_paused = true)]
async fn no_request_waits_long_for_a_store_that_freezes() {
    let (world, instances) = World::with::<2>([hourly(10)]).await;
    cut_all(&instances, Cut::Frozen);
    let began = world.now();
    assert_eq!(burst(&instances, "/a", 20).await, 10);
    assert!(world.now() - began < SECOND * 3 / 10);
}

#[tokio::test(start_paused = true)]
async fn in_an_outage_instances_split_each_window_and_recovery_lets_no_burst_through() {
    let (world, instances) = World::with::<3>([hourly(100).per(Period::MINUTE)]).await;
    assert_eq!(instances[0].ask("/a", 20).await, 20);
    pass(2.1).await;
    cut_all(&instances, Cut::Refusing);
    pass(1.1).await;
    assert_eq!(burst(&instances, "/a", 100).await, 80);
    world.next_window(60).await;
    world.next_window(60).await;
    assert_eq!(burst(&instances, "/a", 100).await, 100);

    for instance in &instances {
        instance.link.cut(Cut::No);
        for _ in 0..10 {
            assert_eq!(burst(&instances, "/a", 16).await, 0);
            pass(0.15).await;
        }
    }
    pass(2.0).await;
    for instance in &instances {
        assert_eq!((instance.requests("/a"), instance.cluster().health), (100, Health::Healthy));
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_outage_splits_a_buckets_refill_and_leaves_no_debt_behind() {
    let (_, instances) =
        World::with::<2>([hourly(10).per(Period::SECOND).window(Window::Bucket)]).await;
    cut_all(&instances, Cut::Refusing);
    pass(1.1).await;
    let mut admitted = 0;
    for _ in 0..600 {
        admitted += burst(&instances, "/a", 2).await;
        pass(0.1).await;
    }
    assert!((595..=615).contains(&admitted), "{admitted} passed in a minute");
    cut_all(&instances, Cut::No);
    pass(4.0).await;
    assert_eq!(instances[0].ask("/a", 10).await, 10);
}

#[tokio::test(start_paused = true)]
async fn an_outage_makes_nobody_think_that_its_peers_slots_are_free() {
    let (_, instances) = World::with::<2>([hourly(1).per(Period::Concurrent)]).await;
    let _held = instances[0].acquire(&request("/a")).await.unwrap();
    pass(1.1).await;
    cut_all(&instances, Cut::Refusing);
    pass(30.0).await;
    instances[1].link.cut(Cut::No);
    pass(3.0).await;
    assert_eq!(instances[1].ask("/a", 1).await, 0);
    instances[0].link.cut(Cut::No);
    pass(10.0).await;
    assert_eq!(instances[1].ask("/a", 1).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_slot_freed_while_an_instance_was_cut_off_for_long_is_free_there_too() {
    let (_, [a, b]) = World::with([hourly(1).per(Period::Concurrent)]).await;
    let held = a.acquire(&request("/a")).await.unwrap();
    pass(1.1).await;
    b.link.cut(Cut::Refusing);
    drop(held);
    pass(120.0).await;
    b.link.cut(Cut::No);
    pass(3.0).await;
    assert_eq!(b.ask("/a", 1).await, 1);
}

#[tokio::test(start_paused = true)]
async fn an_instance_can_be_set_to_refuse_during_an_outage() {
    let (_, [a]) = World::with([hourly(10)]).await;
    a.set_policy(Policy { on_store_outage: OnStoreOutage::Refuse, ..Policy::default() });
    a.link.cut(Cut::Refusing);
    pass(1.1).await;
    assert!(matches!(a.acquire(&request("/a")).await, Err(Refusal::StoreOutage)));
    assert_eq!(a.ask("/no-rule", 1).await, 1);
    a.link.cut(Cut::No);
    pass(0.5).await;
    assert_eq!(a.ask("/a", 1).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_store_that_comes_back_empty_gets_the_rules_and_counts_back() {
    let (world, [a, b]) = World::with([hourly(1_000)]).await;
    assert_eq!(a.ask("/a", 7).await + b.ask("/a", 5).await, 12);
    pass(2.1).await;
    world.wipe_store();
    pass(3.0).await;
    for instance in [world.start().await, a, b] {
        assert_eq!(instance.requests("/a"), 12);
    }
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_stops_just_after_the_store_was_emptied_writes_everything_back() {
    let (world, [a]) = World::with([hourly(1_000)]).await;
    a.ask("/a", 7).await;
    a.flush().await.unwrap();
    world.wipe_store();
    a.close().await.unwrap();
    assert_eq!(world.start().await.requests("/a"), 7);
}

#[tokio::test(start_paused = true)]
async fn an_emptied_store_is_noticed_even_if_its_first_answers_are_lost() {
    let (world, [a]) = World::with([hourly(1_000)]).await;
    a.ask("/a", 7).await;
    a.flush().await.unwrap();
    world.wipe_store();
    a.link.faults.lock().reply_lost = 1_000;
    pass(2.0).await;
    a.link.faults.lock().reply_lost = 0;
    pass(2.0).await;
    assert_eq!(world.start().await.requests("/a"), 7);
}

#[tokio::test(start_paused = true)]
async fn a_store_that_is_full_is_still_cleared_of_what_has_expired() {
    let (_, [a]) = World::with([hourly(1_000)]).await;
    a.link.cut(Cut::Full);
    pass(7.0).await;
    assert_eq!((a.cluster().health, a.cluster().outages), (Health::Healthy, 1));
}

#[tokio::test(start_paused = true)]
async fn more_counters_than_one_call_carries_all_arrive_once_through_failures() {
    let (world, [a, b]) = World::with([hourly(1_000).per_child()]).await;
    let paths: Vec<_> = (0..5_000).map(|child| format!("/a/{child}")).collect();
    for instance in [&a, &b] {
        let mut faults = instance.link.faults.lock();
        (faults.slow, faults.reply_lost) = (300, 100);
    }
    for path in &paths {
        drop(a.try_acquire(&request(path)).unwrap());
    }
    pass(30.0).await;
    *a.link.faults.lock() = Default::default();
    a.close().await.unwrap();
    for instance in [b, world.start().await] {
        assert!(paths.iter().all(|path| instance.requests(path) == 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_large_flush_to_a_store_that_writes_slowly_is_no_outage() {
    let (_, [a]) = World::with([hourly(1_000).per_child()]).await;
    a.link.faults.lock().write_time = Some(Duration::from_millis(150));
    for child in 0..3_000 {
        a.ask(&format!("/a/{child}"), 1).await;
    }
    a.flush().await.unwrap();
    assert_eq!(a.cluster().outages, 0);
}

#[tokio::test(start_paused = true)]
async fn a_newcomer_that_finds_the_store_empty_first_does_not_reset_the_others() {
    let (world, [old]) = World::with([hourly(1_000)]).await;
    old.ask("/a", 7).await;
    old.link.cut(Cut::Refusing);
    world.wipe_store();
    let new = world.start().await;
    new.replace_config_rules([hourly(1_000)]).await.unwrap();
    new.upsert_rules([RuleSpec::model("m").per(Period::DAY).max_tokens(5)]).await.unwrap();
    old.link.cut(Cut::No);
    pass(4.0).await;
    for instance in [old, new] {
        assert_eq!((instance.requests("/a"), instance.rule_count()), (7, 2));
    }
}

#[tokio::test(start_paused = true)]
async fn an_instance_with_no_flush_interval_recovers_by_itself() {
    let link = Link::new(World::new(0), 0);
    let options = Options { flush_interval: Duration::ZERO, ..Options::default() };
    let service = Service::new(link.clone(), options).await.unwrap();
    service.start().await.unwrap();
    link.cut(Cut::Refusing);
    service.flush().await.unwrap_err();
    assert_eq!(service.cluster().health, Health::Degraded);
    link.cut(Cut::No);
    pass(2.0).await;
    assert_eq!(service.cluster().health, Health::Healthy);
}

#[tokio::test(start_paused = true)]
async fn a_patient_close_outlasts_an_outage_and_saves() {
    for cut in [Cut::Refusing, Cut::Frozen] {
        for outage in [5.0, 60.0] {
            let (world, [a, b]) = World::with([hourly(100)]).await;
            a.link.cut(cut);
            assert_eq!(a.ask("/a", 30).await, 30);
            let end_the_outage = async {
                pass(outage).await;
                a.link.cut(Cut::No);
            };
            tokio::join!(a.close_patiently(pass(120.0)), end_the_outage).0.unwrap();
            pass(2.0).await;
            assert_eq!((b.requests("/a"), world.start().await.requests("/a")), (30, 30));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_patient_close_gives_up_when_it_is_told_to() {
    let (world, [a]) = World::with([hourly(100)]).await;
    a.link.cut(Cut::Refusing);
    let began = world.now();
    a.close_patiently(pass(30.0)).await.unwrap_err();
    assert_eq!((world.now() - began) / SECOND, 30);
}
