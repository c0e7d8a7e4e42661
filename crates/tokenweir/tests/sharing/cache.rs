//! More keys than `max_keys`, and starts that serve before they have loaded.

use std::sync::atomic::Ordering::Relaxed;

use tokenweir::{
    Dimension, OnStoreOutage, Period, Policy, Refusal, RuleSpec, RuleStats, Subjects, Usage, Window,
};
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::link::Cut;
use crate::world::*;

fn room_for(max_keys: usize) -> Policy {
    Policy { max_keys, ..Policy::default() }
}

fn each(limit: u64) -> RuleSpec {
    monthly(limit).per_child()
}

fn user(number: usize) -> String {
    format!("/a/{number}")
}

async fn used(instance: &Instance, path: &str) -> u64 {
    instance.fetched(path).await.used[Dimension::Requests]
}

fn stats(instance: &Instance) -> RuleStats {
    let template = instance.rules().into_iter().find(|rule| rule.is_keyed()).unwrap();
    instance.rule_stats(template.id()).unwrap()
}

async fn take_turns(instances: &[Instance], users: usize, turns: usize) -> Vec<usize> {
    let mut passed = vec![0; users];
    for turn in 0..turns {
        for (number, passed) in passed.iter_mut().enumerate() {
            *passed += instances[(number + turn) % instances.len()].ask(&user(number), 1).await;
        }
        pass(1.5).await;
    }
    passed
}

#[tokio::test(start_paused = true)]
async fn users_who_take_turns_past_max_keys_each_get_their_limit() {
    for rule in [each(3), each(3).per(Period::DAY).window(Window::Bucket)] {
        let (_world, alone) = World::with_policy::<1>(room_for(100), [rule.clone()]).await;
        assert_eq!(take_turns(&alone, 300, 6).await, [3; 300]);
        pass(2.0).await;
        assert_eq!((stats(&alone[0]).tracked, stats(&alone[0]).untracked), (100, 0));

        let (_world, three) = World::with_policy::<3>(room_for(20), [rule]).await;
        assert_eq!(take_turns(&three, 60, 6).await, [3; 60]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_user_is_counted_when_memory_is_full_of_spent_ones() {
    let (_world, [instance]) = World::with_policy(room_for(100), [each(3)]).await;
    for number in 0..100 {
        assert_eq!(instance.ask(&user(number), 4).await, 3);
    }
    assert_eq!(instance.ask("/a/new", 50).await, 3);
    pass(5.0).await;
    assert_eq!(instance.ask("/a/new", 50).await, 0);
}

#[tokio::test(start_paused = true)]
async fn every_instance_gives_an_evicted_keys_count() {
    let (_world, [a, b]) = World::with_policy(room_for(5), [each(1_000)]).await;
    for number in 0..40 {
        a.ask(&user(number), number + 1).await;
        b.record(Subjects::user_path(&user(number)), Usage::tokens(7, 0)).unwrap();
    }
    pass(3.0).await;
    assert!(!stats(&a).is_whole);
    for number in 0..40 {
        for instance in [&a, &b] {
            let used = instance.fetched(&user(number)).await.used;
            assert_eq!(
                (used[Dimension::Requests], used[Dimension::Tokens]),
                (number as u64 + 1, 7)
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_refund_reaches_an_evicted_key() {
    let (_world, [instance]) = World::with_policy(room_for(2), [each(1_000)]).await;
    for number in 0..20 {
        instance.ask(&user(number), 5).await;
    }
    pass(3.0).await;
    for number in 0..20 {
        let two = Usage { requests: 2, ..Usage::default() };
        instance.refund(Subjects::user_path(&user(number)), two).unwrap();
    }
    pass(3.0).await;
    for number in 0..20 {
        assert_eq!(used(&instance, &user(number)).await, 3);
    }
}

#[tokio::test(start_paused = true)]
async fn a_cached_key_is_read_again_once_a_peer_has_come_and_gone() {
    let (world, [a]) = World::with_policy(room_for(2), [each(100)]).await;
    take_turns(std::slice::from_ref(&a), 5, 1).await;
    assert_eq!(a.ask("/a/ann", 40).await, 40);
    let b = world.start().await;
    assert_eq!(b.ask("/a/ann", 50).await, 50);
    b.close().await.unwrap();
    pass(3.0).await;
    assert_eq!(a.ask("/a/ann", 50).await, 10);
}

#[tokio::test(start_paused = true)]
async fn a_slot_that_was_freed_long_ago_is_not_believed_from_the_cache() {
    let rule = each(1).per(Period::Concurrent);
    let (_world, [a, b]) = World::with_policy(room_for(1), [rule]).await;
    let paths = [user(1), user(2)];
    let mut calls = Vec::new();
    for path in &paths {
        calls.push(a.acquire(&request(path)).await.unwrap());
        assert_eq!(b.ask(path, 1).await, 0);
    }
    drop(calls);
    pass(90.0).await;
    for path in &paths {
        assert_eq!(b.ask(path, 1).await, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn an_instance_past_max_keys_reads_no_rows_of_keys_that_it_does_not_serve() {
    let (_world, [a, b]) = World::with_policy(room_for(10), [each(1_000), hourly(1_000_000)]).await;
    take_turns(std::slice::from_ref(&a), 50, 2).await;
    let before = b.link.rows_read.load(Relaxed);
    take_turns(std::slice::from_ref(&a), 1_000, 1).await;
    let read = b.link.rows_read.load(Relaxed) - before;
    assert!(read < 20, "{read} rows");
    assert_eq!(used(&b, "/a").await, 1_100, "the rule that fits memory is still loaded");
}

#[tokio::test(start_paused = true)]
async fn a_quick_start_serves_exactly_while_it_loads() {
    for max_keys in [10, 1_000] {
        let (world, [old]) = World::with([each(3), hourly(10_000)]).await;
        take_turns(std::slice::from_ref(&old), 400, 2).await;
        old.close().await.unwrap();

        let new = world.build(room_for(max_keys), 0).await;
        new.link.slow_down_old_rows().await;
        let began = Instant::now();
        new.start_quickly().await.unwrap();
        assert!(began.elapsed() < ms(1_000) && !stats(&new).is_whole);
        assert_eq!(take_turns(std::slice::from_ref(&new), 200, 2).await, [1; 200]);
        pass(40.0).await;
        assert_eq!(stats(&new).is_whole, max_keys > 400);
        assert_eq!([used(&new, &user(0)).await, used(&new, &user(399)).await], [3, 2]);
        assert_eq!(new.requests("/a"), 1_000);
    }
}

#[tokio::test(start_paused = true)]
async fn a_rule_is_whole_again_once_the_flood_has_expired() {
    let rules = [each(3).per(Period::MINUTE)];
    let (_world, [a, b]) = World::with_policy(room_for(10), rules).await;
    take_turns(std::slice::from_ref(&a), 50, 2).await;
    assert!(!stats(&b).is_whole);
    pass(590.0).await;
    assert_eq!(a.ask("/a/ann", 2).await, 2);
    pass(20.0).await;
    assert!(stats(&a).is_whole && stats(&b).is_whole);
    assert_eq!([a.requests("/a/ann"), b.requests("/a/ann")].map(|count| count.min(1)), [1, 1]);
    assert_eq!(a.counter("/a/ann").used, b.counter("/a/ann").used);
}

#[tokio::test(start_paused = true)]
async fn an_override_with_its_own_window_starts_from_an_evicted_childs_count() {
    let (_world, [a]) = World::with_policy(room_for(1), [each(10)]).await;
    a.ask("/a/ann", 2).await;
    a.ask("/a/bob", 9).await;
    pass(3.0).await;
    let own_zone = RuleSpec::user_path("/a/ann").per(Period::Month).overriding();
    a.upsert_rules([own_zone.time_zone("Asia/Tokyo").max_requests(5)]).await.unwrap();
    assert_eq!(a.ask("/a/ann", 9).await, 3);
}

#[tokio::test(start_paused = true)]
async fn an_override_with_a_star_starts_every_evicted_child_from_its_count_once() {
    for editor_crashes in [false, true] {
        let (_world, [a, b]) = World::with_policy(room_for(3), [each(10)]).await;
        take_turns(&[a.clone(), b.clone()], 30, 4).await;
        let own_zone = RuleSpec::user_path("/a/*").per(Period::Month).overriding();
        a.upsert_rules([own_zone.time_zone("Asia/Tokyo").max_requests(7)]).await.unwrap();
        if editor_crashes {
            a.crash();
        }
        pass(1.5).await;
        assert_eq!(take_turns(std::slice::from_ref(&b), 30, 1).await, [1; 30]);
        pass(40.0).await;
        assert_eq!(take_turns(std::slice::from_ref(&b), 30, 4).await, [2; 30]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_evicted_child_has_its_count_under_a_new_override_before_the_scan_comes_to_it() {
    let (_world, [a]) = World::with_policy(room_for(3), [each(10)]).await;
    let alone = std::slice::from_ref(&a);
    take_turns(alone, 30, 4).await;
    pass(3.0).await;
    a.link.faults.lock().scan_time = Some(ms(20_000));
    let own_zone = RuleSpec::user_path("/a/*").per(Period::Month).overriding();
    a.upsert_rules([own_zone.time_zone("Asia/Tokyo").max_requests(12)]).await.unwrap();
    pass(1.5).await;
    for number in 0..30 {
        assert_eq!(used(&a, &user(number)).await, 4);
    }
    assert_eq!(take_turns(alone, 30, 9).await, [8; 30]);
    pass(90.0).await;
    assert_eq!(used(&a, &user(7)).await, 12);
}

#[tokio::test(start_paused = true)]
async fn the_outage_policy_decides_on_a_key_that_cannot_be_read() {
    for on_store_outage in [OnStoreOutage::Degrade, OnStoreOutage::Refuse] {
        let policy = Policy { on_store_outage, ..room_for(1) };
        let (_world, [a]) = World::with_policy(policy, [each(5)]).await;
        a.ask("/a/ann", 1).await;
        a.ask("/a/bob", 5).await;
        pass(3.0).await;
        a.link.cut(Cut::Frozen);
        let outcome = a.acquire(&request("/a/ann")).await.map(drop);
        let passes = on_store_outage == OnStoreOutage::Degrade;
        assert_eq!(outcome.is_ok(), passes);
        assert!(passes || matches!(outcome, Err(Refusal::StoreOutage)));
        let status = a.fetch(Subjects::user_path("/a/ann")).await.map(drop);
        assert!(matches!(status, Err(Refusal::StoreOutage)), "no status rather than a wrong one");

        a.link.cut(Cut::No);
        pass(3.0).await;
        assert_eq!(used(&a, "/a/ann").await, 1 + u64::from(passes));
    }
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_new_keys_makes_few_calls_at_once_and_slows_no_known_key() {
    let exact = Policy { tolerance: tokenweir::Tolerance::percent(0), ..room_for(50) };
    let (_world, [a, _b]) = World::with_policy(exact, [each(1_000)]).await;
    take_turns(std::slice::from_ref(&a), 100, 1).await;
    a.ask("/a/known", 20).await;
    a.link.faults.lock().round_trip = Some(ms(30));

    let mut flood = JoinSet::new();
    for number in 1_000..6_000 {
        let a = a.clone();
        flood.spawn(async move { a.ask(&user(number), 1).await });
    }
    for _ in 0..8 {
        let began = Instant::now();
        assert_eq!(a.ask("/a/known", 1).await, 1);
        assert!(began.elapsed() <= ms(45), "{:?}", began.elapsed());
    }
    assert_eq!(flood.join_all().await.into_iter().sum::<usize>(), 5_000);
    assert!(a.link.most_exchanges.load(Relaxed) <= 13);
}

#[tokio::test(start_paused = true)]
async fn stalls_of_the_store_give_spent_users_no_new_share() {
    let (_world, [a]) = World::with_policy(room_for(5), [each(3)]).await;
    assert_eq!(take_turns(std::slice::from_ref(&a), 40, 4).await, [3; 40]);
    for _ in 0..2 {
        a.link.cut(Cut::Refusing);
        assert_eq!(take_turns(std::slice::from_ref(&a), 40, 1).await, [0; 40]);
        a.link.cut(Cut::No);
        pass(3.0).await;
    }
    a.link.cut(Cut::Refusing);
    assert_eq!(a.ask("/a/new", 1).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_has_lain_idle_in_the_cache_is_read_again_before_it_is_admitted() {
    let (_world, [a, b]) = World::with_policy(room_for(5), [each(200)]).await;
    take_turns(std::slice::from_ref(&b), 20, 2).await;
    assert_eq!(b.ask("/a/ann", 100).await, 100);
    pass(2.0).await;
    assert_eq!(a.ask("/a/ann", 100).await, 100);
    pass(11.0).await;
    assert_eq!(b.ask("/a/ann", 1).await, 0);
}

#[tokio::test(start_paused = true)]
async fn in_an_outage_an_evicted_user_has_only_the_room_that_was_left() {
    let (_world, [a]) = World::with_policy(room_for(5), [each(10)]).await;
    assert_eq!(take_turns(std::slice::from_ref(&a), 40, 7).await, [7; 40]);
    a.link.cut(Cut::Refusing);
    assert_eq!(take_turns(std::slice::from_ref(&a), 40, 10).await, [3; 40]);
    assert_eq!(a.ask("/a/new", 20).await, 10);
}

#[tokio::test(start_paused = true)]
async fn evicted_counts_last_as_long_as_the_window_that_an_edit_has_moved_them_to() {
    for max_keys in [1, 100] {
        let sliding = each(100).per(Period::DAY);
        let (world, [a]) = World::with_policy(room_for(1), [sliding.clone()]).await;
        let users = [user(0), user(1), user(2)];
        for path in &users {
            a.ask(path, 96).await;
        }
        a.close().await.unwrap();

        // At noon in UTC half of yesterday still counts, and New York's day has 17 hours left.
        world.next_window(86_400).await;
        pass(12.0 * 3_600.0 - 60.0).await;
        let editor = world.start_many(1, room_for(1)).await.remove(0);
        editor.upsert_rules([sliding.time_zone("America/New_York")]).await.unwrap();
        editor.close().await.unwrap();

        pass(14.0 * 3_600.0).await;
        let later = world.start_many(2, room_for(max_keys)).await;
        pass(20.0).await;
        for path in &users {
            assert_eq!([used(&later[0], path).await, used(&later[1], path).await], [48, 48]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_override_keeps_its_childs_count_on_instances_that_start_without_its_template() {
    for max_keys in [3, 100] {
        let (world, [old]) = World::with_policy(room_for(max_keys), [each(5)]).await;
        let raise = RuleSpec::user_path("/a/ann").per(Period::Month).overriding();
        old.upsert_rules([raise.max_requests(10)]).await.unwrap();
        old.ask("/a/ann", 4).await;
        take_turns(std::slice::from_ref(&old), 30, 3).await;
        old.close().await.unwrap();

        let first = world.build(room_for(max_keys), 0).await;
        first.replace_config_rules([]).await.unwrap();
        first.start().await.unwrap();
        let second = world.start_many(1, room_for(max_keys)).await.remove(0);
        assert_eq!([used(&first, "/a/ann").await, used(&second, "/a/ann").await], [4, 4]);
        assert_eq!(first.ask("/a/ann", 2).await + second.ask("/a/ann", 1).await, 3);
        pass(60.0).await;
        first.replace_config_rules([each(5)]).await.unwrap();
        pass(20.0).await;
        assert_eq!([used(&first, "/a/ann").await, used(&second, "/a/ann").await], [7, 7]);
    }
}

/// Has 30 children spend one request under the template, and four in a pool.
async fn spend_in_a_pool(instances: &[Instance]) -> RuleSpec {
    let own = RuleSpec::user_path("/a/*").per(Period::Month).overriding().max_requests(20);
    let pool = RuleSpec { only_model: vec!["big".into()], ..own.clone() };
    instances[0].upsert_rules([pool]).await.unwrap();
    pass(10.0).await;
    take_turns(instances, 30, 1).await;
    for (number, instance) in (0..30).flat_map(|it| instances.iter().map(move |on| (it, on))) {
        let requests = Usage { requests: 4 / instances.len() as u64, ..Usage::default() };
        instance.record(Subjects::user_path(&user(number)).model("big"), requests).unwrap();
        pass(0.5).await;
    }
    pass(5.0).await;
    own
}

async fn all_used(instance: &Instance) -> Vec<u64> {
    let mut all = Vec::new();
    for number in 0..30 {
        all.push(used(instance, &user(number)).await);
    }
    all
}

#[tokio::test(start_paused = true)]
async fn a_pool_that_ends_returns_what_each_evicted_child_has_spent() {
    for window in [Window::Calendar, Window::Sliding, Window::Bucket] {
        for zone in [None, Some("Asia/Tokyo".to_owned())] {
            let (world, both) =
                World::with_policy::<2>(room_for(3), [each(10).window(window)]).await;
            let own = RuleSpec { time_zone: zone.clone(), ..spend_in_a_pool(&both).await };
            let id = both[0].upsert_rules([own]).await.unwrap()[0].id();
            pass(60.0).await;
            assert_eq!(all_used(&both[1]).await, [5; 30], "{window:?} {zone:?}");
            let later = world.start_many(1, room_for(100)).await.remove(0);
            pass(20.0).await;
            later.delete_rule(id).await.unwrap();
            assert_eq!(all_used(&later).await, [5; 30], "{window:?} {zone:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_pools_spend_is_returned_once_whenever_the_instance_that_does_it_crashes() {
    for seconds in 0..14 {
        let (_world, both) = World::with_policy::<2>(room_for(3), [each(10)]).await;
        let own = spend_in_a_pool(&both).await;
        let [editor, peer] = both;
        editor.upsert_rules([own]).await.unwrap();
        pass(seconds.into()).await;
        editor.crash();
        pass(90.0).await;
        assert_eq!(all_used(&peer).await, [5; 30], "after {seconds} s");
    }
}
