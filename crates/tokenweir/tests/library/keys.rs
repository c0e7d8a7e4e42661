//! The bound on a rule's children and callers.

use std::sync::Arc;

use tokenweir::store::MemoryStore;
use tokenweir::{Dimension, Options, Policy, RuleStats, Service, Usage};

use crate::support::*;

const EACH: &str = "[{ per_child: true, period: minute, max_requests: 5 }]";

fn room_for(max_keys: usize) -> Policy {
    Policy { max_keys, ..Policy::default() }
}

fn stats(service: &Service) -> RuleStats {
    service.rule_stats(service.rules()[0].id()).unwrap()
}

fn call_each(service: &Service, children: std::ops::Range<usize>, calls: usize) {
    for child in children {
        assert_eq!(passing(service, path(&format!("/{child}")), calls), calls);
    }
}

#[tokio::test(start_paused = true)]
async fn children_seen_once_leave_memory_and_store_two_windows_later() {
    let store = Arc::new(MemoryStore::new());
    let service = service_on(store.clone(), options(), EACH).await;
    call_each(&service, 0..100_000, 1);
    pass(2.0).await;
    assert_eq!((stats(&service).tracked, rows(&*store).await.len()), (100_000, 100_000));
    pass(118.1).await;
    service.flush().await.unwrap();
    assert_eq!((stats(&service).tracked, rows(&*store).await.len()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_children_leaves_an_exhausted_one_refused() {
    let service = service_with(room_for(1_000), EACH).await;
    assert_eq!(passing(&service, path("/heavy"), 9), 5);
    for wave in 0..10 {
        call_each(&service, wave * 900..(wave + 1) * 900, 1);
        pass(1.0).await;
        assert_eq!(passing(&service, path("/heavy"), 1), 0);
    }
    assert_eq!(stats(&service).tracked, 1_000);
    assert!(stats(&service).evicted > 1_000);
}

#[tokio::test(start_paused = true)]
async fn an_evicted_child_gets_its_saved_counts_back() {
    for window in ["sliding", "calendar", "bucket"] {
        let rules =
            format!("[{{ per_child: true, period: day, window: {window}, max_requests: 9 }}]");
        let service = service_with(room_for(2), &rules).await;
        for (child, calls) in [(0, 3), (1, 6), (2, 4), (0, 1)] {
            call_each(&service, child..child + 1, calls);
            pass(1.5).await;
        }
        assert_eq!(stats(&service).evicted, 2, "{window}");
        assert_eq!(status(&service, path("/0")).used[Dimension::Requests], 4, "{window}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_restart_with_less_room_loses_no_saved_counts() {
    let (store, options) = (Arc::new(MemoryStore::new()), options());
    let roomy = service_on(store.clone(), options.clone(), EACH).await;
    call_each(&roomy, 0..10, 2);
    roomy.close().await.unwrap();
    let service = service_on(store, Options { policy: room_for(3), ..options }, EACH).await;
    pass(1.5).await;
    for child in 0..10 {
        call_each(&service, child..child + 1, 1);
        pass(1.5).await;
        assert_eq!(status(&service, path(&format!("/{child}"))).used[Dimension::Requests], 3);
    }
}

#[tokio::test(start_paused = true)]
async fn a_child_in_flight_stays_and_only_try_acquire_lets_a_new_one_pass_untracked() {
    let rules = "[{ per_child: true, period: concurrent, max_requests: 1 }]";
    let service = service_with(room_for(1), rules).await;
    let _in_flight = service.try_acquire(&path("/a").into()).unwrap();
    pass(30.0).await;
    assert_eq!(["/b", "/a"].map(|p| passing(&service, path(p), 2)), [2, 0]);
    assert_eq!(stats(&service).untracked, 2);
    service.refund(path("/b"), Usage::tokens(1, 1)).unwrap();
    service.record(path("/b"), Usage::tokens(1, 1)).unwrap();
    assert_eq!(stats(&service).untracked, 2, "a charge always finds a counter");
    assert!(
        service
            .acquire(&path("/b").into())
            .await
            .is_ok_and(|_second_in_flight| { passing(&service, path("/b"), 1) == 0 })
    );
}
