//! Listings of children. A link has no scan of its own, so these go through the trait's default.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;

use tokenweir::store::StoreError;
use tokenweir::{
    ChildCursor, Credit, Dimension, Error, Health, Period, Policy, RuleId, RuleSpec, Status,
    Subjects, Usage, Window,
};

use crate::link::Cut;
use crate::world::*;

fn room_for(max_keys: usize) -> Policy {
    Policy { max_keys, ..Policy::default() }
}

fn each(limit: u64) -> RuleSpec {
    monthly(limit).per_child()
}

fn user(number: u64) -> String {
    format!("/a/{number}")
}

fn template(instance: &Instance) -> RuleId {
    instance.rules().iter().find(|rule| !rule.spec().overrides).unwrap().id()
}

fn count(status: &Status) -> (String, u64) {
    (status.child.clone().unwrap(), status.used[Dimension::Requests])
}

/// Has user 1 make one request, user 2 two, and so on.
async fn spend(instance: &Instance, users: u64) {
    for number in 1..=users {
        instance.ask(&user(number), number as usize).await;
    }
    pass(3.0).await;
}

/// Asks the instances in turn for a page each, and lets some time pass after it.
async fn list(instances: &[Instance], rule: RuleId, limit: usize, pause: f64) -> Vec<Status> {
    let mut listed = Vec::new();
    let mut after = None::<ChildCursor>;
    for instance in instances.iter().cycle() {
        let page = instance.children(rule, "", after, limit).await.unwrap();
        assert!(page.children.len() == limit || page.next.is_none());
        listed.extend(page.children);
        let Some(next) = page.next else { break };
        after = Some(next.to_string().parse().unwrap());
        pass(pause).await;
    }
    listed
}

#[tokio::test(start_paused = true)]
async fn two_hundred_thousand_children_come_in_pages() {
    let rule = RuleSpec::user_path("/a").per_child().per(Period::Month).max_tokens(1_000);
    let instance = World::new(1).build(Policy::default(), 0).await;
    instance.upsert_rules([rule]).await.unwrap();
    for number in 0..200_000 {
        let usage = Usage::tokens(1 + number % 97, 0);
        instance.record(Subjects::user_path(&user(number)), usage).unwrap();
    }
    let listed = list(std::slice::from_ref(&instance), template(&instance), 1_000, 0.0).await;
    assert_eq!(listed.len(), 200_000);
    assert!(listed.is_sorted_by(|a, b| {
        (b.used[Dimension::Tokens], &a.child) < (a.used[Dimension::Tokens], &b.child)
    }));
}

#[tokio::test(start_paused = true)]
async fn any_instance_goes_on_with_a_listing_of_counts_from_all() {
    for max_keys in [4, 1_000] {
        let (_world, instances) = World::with_policy::<2>(room_for(max_keys), [each(900)]).await;
        for instance in &instances {
            spend(instance, 30).await;
        }
        let listed = list(&instances, template(&instances[0]), 7, 0.0).await;
        let expected: Vec<_> = (1..=30).rev().map(|number| (user(number), 2 * number)).collect();
        assert_eq!(Vec::from_iter(listed.iter().map(count)), expected);

        let found = instances[0].children(template(&instances[0]), "/3", None, 9).await.unwrap();
        assert_eq!(
            Vec::from_iter(found.children.iter().map(count)),
            [(user(30), 60), (user(3), 6)]
        );
        assert_eq!(found.total, 30);
    }
}

#[tokio::test(start_paused = true)]
async fn a_listing_outlasts_its_ranking() {
    let (_world, alone) = World::with_policy::<1>(room_for(50), [each(9)]).await;
    for number in 0..300 {
        alone[0].ask(&user(number), 1).await;
    }
    // Pages of one leave no room for all in a ranking, and long pauses have it dropped.
    for (limit, pause) in [(1, 0.0), (120, 70.0)] {
        let listed = list(&alone, template(&alone[0]), limit, pause).await;
        assert_eq!(listed.len(), 300);
        assert!(listed.is_sorted_by(|a, b| a.child < b.child));
    }
}

#[tokio::test(start_paused = true)]
async fn each_child_is_listed_once_although_buckets_refill_between_pages() {
    let rule = each(40).per(Period::HOUR).window(Window::Bucket);
    let (_world, alone) = World::with_policy::<1>(room_for(5), [rule]).await;
    for number in 0..20 {
        alone[0].ask(&user(number), 30).await;
    }
    let listed = list(&alone, template(&alone[0]), 2, 50.0).await;
    assert!(listed[0].utilisation() > listed[19].utilisation());
    assert_eq!(listed.len(), 20);
    assert_eq!(BTreeSet::from_iter(listed.iter().map(|status| &status.child)).len(), 20);
}

#[tokio::test(start_paused = true)]
async fn a_listing_has_what_is_not_saved_yet_and_not_what_was_reset() {
    let (_world, [instance]) = World::with_policy(room_for(5), [each(900)]).await;
    let rule = template(&instance);
    spend(&instance, 20).await;
    instance.reset_child(rule, &user(20)).await.unwrap();
    instance.ask("/a/new", 50).await;
    instance.ask(&user(1), 40).await;
    let page = instance.children(rule, "", None, 3).await.unwrap();
    let heaviest = [("/a/new".into(), 50), (user(1), 41), (user(19), 19)];
    assert_eq!(Vec::from_iter(page.children.iter().map(count)), heaviest);
    assert_eq!(page.total, 20);
}

#[tokio::test(start_paused = true)]
async fn stored_children_are_weighed_by_the_caps_of_their_overrides() {
    let child = |path: &str| RuleSpec::user_path(path).per(Period::Month).overriding();
    let pool = RuleSpec { only_model: vec!["m".into()], ..child("/a/3").max_requests(4) };
    let rules = [each(900), child("/a/2").max_requests(4), pool];
    let (world, [first]) = World::with_policy(room_for(3), rules).await;
    spend(&first, 12).await;
    first.acquire(&Subjects::user_path("/a/3").model("m").into()).await.unwrap().release();
    first.close().await.unwrap();

    let small = world.start_many(1, room_for(3)).await;
    let large = world.start_many(1, room_for(1_000)).await;
    let facts = |it: Status| (count(&it), it.rule.id(), it.template);
    assert_eq!(count(&list(&small, template(&small[0]), 50, 0.0).await[0]), (user(2), 2));
    for rule in small[0].rules() {
        let from_store = list(&small, rule.id(), 50, 0.0).await.into_iter().map(facts);
        let from_memory = list(&large, rule.id(), 50, 0.0).await.into_iter().map(facts);
        assert_eq!(Vec::from_iter(from_store), Vec::from_iter(from_memory), "{rule}");
    }
}

#[tokio::test(start_paused = true)]
async fn later_pages_and_polls_do_not_scan_again() {
    let (_world, [instance]) = World::with_policy(room_for(5), [each(900)]).await;
    let rule = template(&instance);
    spend(&instance, 40).await;
    let rows_read = || instance.link.rows_read.swap(0, Relaxed);
    let first = instance.children(rule, "", None, 10).await.unwrap();
    assert!(rows_read() >= 40);
    instance.children(rule, "", first.next, 10).await.unwrap();
    assert_eq!(rows_read(), 10);

    let poll = async || {
        let census = instance.censuses().await.remove(&rule).unwrap();
        (census.total, count(&census.heaviest.unwrap()))
    };
    assert_eq!(poll().await, (40, (user(40), 40)));
    instance.ask(&user(40), 1).await;
    instance.ask("/a/new", 99).await;
    pass(3.0).await;
    rows_read();
    assert_eq!(poll().await, (40, (user(40), 41)));
    assert_eq!(rows_read(), 1);
    pass(10.0).await;
    assert_eq!(poll().await, (41, ("/a/new".into(), 99)));
}

#[tokio::test(start_paused = true)]
async fn a_long_scan_is_kept_for_a_client_that_gave_up_and_degrades_nothing() {
    let (_world, [instance]) = World::with_policy(room_for(5), [each(900)]).await;
    let rule = template(&instance);
    spend(&instance, 20).await;
    instance.link.faults.lock().scan_time = Some(ms(8_000));
    let ask = || tokio::time::timeout(ms(1_000), instance.children(rule, "", None, 1));
    assert!(ask().await.is_err());
    pass(20.0).await;
    assert_eq!(count(&ask().await.unwrap().unwrap().children[0]), (user(20), 20));
    assert_eq!(instance.cluster().outages, 0);
    pass(100.0).await;
    assert!(ask().await.is_err());
}

#[tokio::test(start_paused = true)]
async fn an_outage_fails_a_listing_only_if_memory_lacks_children() {
    for (max_keys, is_listed) in [(5, false), (1_000, true)] {
        let (_world, [instance]) = World::with_policy(room_for(max_keys), [each(900)]).await;
        spend(&instance, 20).await;
        instance.link.cut(Cut::Frozen);
        pass(3.0).await;
        assert_eq!(instance.cluster().health, Health::Degraded);
        match instance.children(template(&instance), "", None, 50).await {
            Ok(page) => assert!(is_listed && page.children.len() == 20),
            Err(error) => {
                assert!(!is_listed && matches!(error, Error::Store(StoreError::Unavailable(_))));
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn by_name_each_child_comes_once_whatever_changes_between_instances() {
    for max_keys in [4, 1_000] {
        let (_world, instances) = World::with_policy::<2>(room_for(max_keys), [each(900)]).await;
        let rule = template(&instances[0]);
        spend(&instances[0], 30).await;
        instances[0].add_credit(rule, Some(&user(31)), Credit::Requests(5), "order").await.unwrap();
        pass(3.0).await;
        let (mut listed, mut after) = (Vec::new(), None);
        for (instance, rising) in instances.iter().cycle().zip(1..) {
            let page = instance.children_by_name(rule, "", after, 7).await.unwrap();
            listed.extend(page.children.into_iter().filter_map(|status| status.child));
            let Some(next) = page.next else { break };
            after = Some(next.to_string().parse().unwrap());
            instance.ask(&user(rising), 100).await;
            instance.reset_child(rule, &listed[0]).await.unwrap();
            pass(70.0).await;
        }
        assert_eq!(listed, Vec::from_iter(BTreeSet::from_iter((1..=31).map(user))));
    }
}

#[tokio::test(start_paused = true)]
async fn a_listing_by_use_fails_rather_than_miss_a_child() {
    let (_world, [first, second]) = World::with([each(900)]).await;
    let rule = template(&first);
    spend(&first, 9).await;
    let next = first.children(rule, "", None, 3).await.unwrap().next;
    // A change among the children that are still to come does no harm.
    first.ask(&user(1), 1).await;
    pass(3.0).await;
    second.children(rule, "", next.clone(), 3).await.unwrap();

    first.ask(&user(1), 100).await;
    first.children(rule, "", next.clone(), 3).await.unwrap();
    pass(70.0).await;
    for instance in [first, second] {
        let page = instance.children(rule, "", next.clone(), 3).await;
        assert!(matches!(page, Err(Error::OrderChanged)), "{page:?}");
    }
}
