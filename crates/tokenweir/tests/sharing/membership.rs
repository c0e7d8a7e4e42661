//! Instances that come, go and change rules.

use std::sync::Arc;
use std::time::Duration;

use tokenweir::store::{CounterKey, MemoryStore, Row, Store};
use tokenweir::{Health, ManualClock, Options, Period, Policy, RuleSpec, SECOND, Service};

use crate::world::{World, hourly, pass, request};

#[tokio::test(start_paused = true)]
async fn edits_resets_and_deletions_reach_every_instance_within_two_flush_intervals() {
    let (_, [a, b]) = World::with([]).await;
    let id = a.upsert_rules([hourly(3)]).await.unwrap()[0].id();
    pass(2.0).await;
    assert_eq!(b.ask("/a", 5).await, 3);

    a.upsert_rules([hourly(4)]).await.unwrap();
    pass(2.0).await;
    assert_eq!(b.ask("/a", 5).await, 1, "an edit keeps the counts");

    a.reset_rule(id).await.unwrap();
    pass(2.0).await;
    assert_eq!((a.requests("/a"), b.requests("/a")), (0, 0));

    b.delete_rule(id).await.unwrap();
    pass(2.0).await;
    assert!(a.rules().is_empty());
}

#[tokio::test(start_paused = true)]
async fn resetting_one_child_leaves_the_others_on_every_instance() {
    let (world, [a, b]) = World::with([hourly(3).per_child()]).await;
    assert_eq!(b.ask("/a/x", 5).await + b.ask("/a/y", 5).await, 6);
    a.reset_child(a.rules()[0].id(), "/a/x").await.unwrap();
    pass(2.0).await;
    assert_eq!(b.ask("/a/x", 1).await, 1);
    for instance in [world.start().await, a, b] {
        assert_eq!((instance.requests("/a/x"), instance.requests("/a/y")), (1, 3));
    }
}

#[tokio::test(start_paused = true)]
async fn edits_that_race_on_several_instances_all_land_and_survive_compaction() {
    let (world, [a, b]) = World::with([]).await;
    let write = async |instance: &crate::world::Instance, name: &str| {
        for number in 0..300 {
            let rule = hourly(number + 1).named(&format!("{name}{}", number % 5));
            instance.upsert_rules([rule]).await.unwrap();
        }
    };
    tokio::join!(write(&a, "a"), write(&b, "b"));
    let caps: Vec<_> =
        world.start().await.rules().iter().map(|rule| rule.spec().max_requests.unwrap()).collect();
    assert_eq!(caps, [296, 297, 298, 299, 300].repeat(2));
    assert!(world.store().log_after(0).await.unwrap().len() < 300);
}

#[tokio::test(start_paused = true)]
async fn a_service_that_is_built_and_discarded_publishes_nothing() {
    let (world, [running]) = World::with([hourly(10)]).await;
    let replacement = world.build(Policy::default(), 0).await;
    assert_eq!(replacement.ask("/a", 4).await, 4);
    replacement.flush().await.unwrap();
    replacement.close().await.unwrap();
    pass(3.0).await;
    assert_eq!((running.requests("/a"), running.cluster().peers.len()), (0, 0));
    assert_eq!(world.rows().await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_crashed_instances_slots_are_free_within_seven_seconds_and_its_counts_stay() {
    let (_, [a, b]) = World::with([
        hourly(1).per(Period::Concurrent),
        RuleSpec::user_path("/b").per(Period::HOUR).max_requests(9),
    ])
    .await;
    let slot = a.acquire(&request("/a")).await.unwrap();
    a.ask("/b", 3).await;
    pass(1.1).await;
    a.crash();
    pass(3.5).await;
    assert_eq!(b.ask("/a", 1).await, 0);
    pass(3.0).await;
    assert_eq!((b.ask("/a", 1).await, b.requests("/b")), (1, 3));
    drop(slot);
}

#[tokio::test(start_paused = true)]
async fn only_the_first_start_after_a_crash_waits_for_the_dead_writer() {
    let (world, [crashed]) = World::with([hourly(9)]).await;
    crashed.crash();
    let began = world.now();
    world.start().await.close().await.unwrap();
    assert!(world.now() - began >= 5 * SECOND);

    let began = world.now();
    assert_eq!(world.start().await.cluster().health, Health::Healthy);
    assert!(world.now() - began < SECOND / 2);
}

#[tokio::test(start_paused = true)]
async fn instances_with_wrong_clocks_count_in_the_stores_windows() {
    let (world, [a]) = World::with([hourly(10)]).await;
    let b = world.build(Policy::default(), -86_400).await;
    b.start().await.unwrap();
    assert_eq!(b.ask("/a", 6).await + a.ask("/a", 6).await, 10);
    assert_eq!(a.counter("/a").window, b.counter("/a").window);
}

#[tokio::test(start_paused = true)]
async fn a_step_of_the_stores_clock_neither_resets_nor_pins_a_counter() {
    for step in [-86_400, 86_400] {
        let (world, [a]) = World::with([hourly(10).per(Period::MINUTE)]).await;
        assert_eq!(a.ask("/a", 10).await, 10);
        world.step_store_clock(step);
        pass(3.0).await;
        let b = world.start().await;
        assert_eq!(a.ask("/a", 1).await + b.ask("/a", 1).await, 0);
        pass(125.0).await;
        assert_eq!(a.ask("/a", 6).await + b.ask("/a", 6).await, 10);
    }
}

#[tokio::test(start_paused = true)]
async fn a_row_that_cannot_be_read_is_skipped() {
    let (world, [a]) = World::with([hourly(10).per_child()]).await;
    a.ask("/a/x", 3).await;
    a.close().await.unwrap();
    let counter = CounterKey { rule: a.rules()[0].id().to_string(), partition: "y".into() };
    let (writer, data) = (a.cluster().writer, "{\"counts\":7".into());
    let damaged = Row { counter, writer, seq: 0xffff, expires_at: u64::from(u32::MAX), data };
    world.store().exchange(&[damaged], &[]).await.unwrap();
    let restarted = world.start().await;
    assert_eq!((restarted.requests("/a/x"), restarted.requests("/a/y")), (3, 0));
}

#[tokio::test(start_paused = true)]
async fn the_last_instance_is_not_alone_until_it_has_read_what_the_other_left() {
    let (_, [a, b]) = World::with([hourly(10)]).await;
    assert_eq!(b.ask("/a", 10).await, 10);
    b.close().await.unwrap();
    while !a.cluster().peers.is_empty() {
        pass(0.0001).await;
    }
    assert_eq!(a.ask("/a", 10).await, 0);
}

#[tokio::test(start_paused = true)]
async fn slots_of_a_deleted_rule_do_not_haunt_a_new_one_with_its_id() {
    let (_, [a, b]) = World::with([]).await;
    let rule = || [hourly(1).per(Period::Concurrent)];
    let id = a.upsert_rules(rule()).await.unwrap()[0].id();
    let slot = a.acquire(&request("/a")).await.unwrap();
    pass(2.1).await;
    a.delete_rule(id).await.unwrap();
    drop(slot);
    a.upsert_rules(rule()).await.unwrap();
    pass(2.1).await;
    assert_eq!(b.ask("/a", 1).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_writers_record_does_not_grow_with_the_number_of_crashes() {
    let (world, []) = World::with([]).await;
    let mut sizes = Vec::new();
    for _ in 0..20 {
        let instance = world.start().await;
        pass(1.1).await;
        let records = world.store().survey().await.unwrap().writers;
        sizes.push(records.iter().map(|record| record.data.len()).max().unwrap());
        instance.crash();
    }
    assert!(sizes[19] < sizes[4] + 20, "{sizes:?}");
}

#[tokio::test(start_paused = true)]
async fn a_childs_reset_is_forgotten_once_it_no_longer_matters() {
    let (clock, store) = (ManualClock::at(SECOND), Arc::new(MemoryStore::new()));
    let options = Options { clock: clock.clock(), ..Options::default() };
    let service = Service::new(store.clone(), options).await.unwrap();
    let id = service.upsert_rules([hourly(3).per_child()]).await.unwrap()[0].id();
    service.reset_child(id, "/a/long-ago").await.unwrap();
    clock.advance(Duration::from_hours(72));
    service.reset_child(id, "/a/just-now").await.unwrap();
    let last = store.log_after(0).await.unwrap().pop().unwrap().data;
    assert!(last.contains("just-now") && !last.contains("long-ago"));
}

#[tokio::test(start_paused = true)]
async fn a_writers_record_does_not_grow_with_the_number_of_its_peers() {
    let (world, [_first]) = World::with([]).await;
    let longest_record = async || {
        pass(3.1).await;
        let records = world.store().survey().await.unwrap().writers;
        records.iter().map(|record| record.data.len()).max().unwrap()
    };
    let alone = longest_record().await;
    let _peers = world.start_many(15, Policy::default()).await;
    assert!(longest_record().await < alone + 20);
}
