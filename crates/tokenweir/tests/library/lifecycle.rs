//! Starting, saving, closing and starting again.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokenweir::store::{self, MemoryStore};
use tokenweir::{
    Dimension, Error, Health, ManualClock, OnStoreOutage, Options, Policy, Refusal, Service, Usage,
};

use crate::support::*;

const TEN: &str = "[{ period: hour, max_requests: 10 }]";

#[tokio::test]
async fn rules_and_counts_survive_restarts_on_sqlite_in_the_same_rows() {
    let folder = tempfile::tempdir().unwrap();
    let url = format!("sqlite://{}", folder.path().join("limits.db").display());
    let time = ManualClock::at(START);
    let config = "[{ period: day, max_requests: 100 },
                   { period: day, name: bucket, window: bucket, max_requests: 100 }]";
    let manual = "[{ user_path: /t, per_child: true, period: month, max_tokens: 1000 }]";
    for run in 1..=4 {
        let store = store::open(&url).await.unwrap();
        let options = Options { clock: time.clock(), ..Options::default() };
        let service = service_on(store.clone(), options, config).await;
        if run == 1 {
            service.upsert_rules(specs(manual)).await.unwrap();
        }
        service.try_acquire(&path("/t/a").into()).unwrap().settle(Usage::tokens(7, 3));
        let statuses = service.statuses_matching(path("/t/a")).unwrap();
        let requests = statuses.iter().map(|status| status.used[Dimension::Requests]);
        assert_eq!(Vec::from_iter(requests), [run; 3]);
        assert_eq!(statuses[2].used[Dimension::Tokens], 10 * run);
        service.close().await.unwrap();
        assert_eq!(rows(&*store).await.len(), 3);
        store.close().await;
        time.advance(seconds(10.0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_crash_loses_only_the_last_interval_and_frees_its_slots() {
    let rules = "[{ period: concurrent, max_requests: 1 }, { period: hour, max_requests: 10 }]";
    let (store, options) = (Arc::new(MemoryStore::new()), options());
    let crashing = service_on(store.clone(), options.clone(), rules).await;
    assert_eq!(passing(&crashing, path("/"), 3), 3);
    let mut in_flight = crashing.try_acquire(&path("/").into()).unwrap();
    pass(1.1).await;
    in_flight.release();
    assert_eq!(passing(&crashing, path("/"), 2), 2);
    drop(crashing);
    assert_eq!(passing(&service_on(store, options, rules).await, path("/"), 10), 6);
}

#[tokio::test(start_paused = true)]
async fn nothing_is_published_before_start_and_start_counts_nothing_twice() {
    let (store, options) = (Arc::new(MemoryStore::new()), options());
    let first = service_on(store.clone(), options.clone(), TEN).await;
    assert_eq!(passing(&first, path("/"), 3), 3);
    first.close().await.unwrap();
    let saved = rows(&*store).await;

    let discarded = Service::new(store.clone(), options.clone()).await.unwrap();
    assert_eq!(passing(&discarded, path("/"), 4), 4);
    discarded.flush().await.unwrap();
    discarded.close().await.unwrap();
    assert_eq!(rows(&*store).await, saved);

    let next = Service::new(store, options).await.unwrap();
    assert_eq!(passing(&next, path("/"), 2), 2);
    for _ in 0..2 {
        next.start().await.unwrap();
        assert_eq!(used(&next, Dimension::Requests), [5]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_first_load_never_saves_over_the_old_counts() {
    for ending in ["start again", "close"] {
        let (store, options) = (Arc::new(FlakyStore::default()), options());
        let first = service_on(store.clone(), options.clone(), TEN).await;
        assert_eq!(passing(&first, path("/"), 6), 6);
        first.close().await.unwrap();

        store.go_down();
        assert!(matches!(Service::new(store.clone(), options.clone()).await, Err(Error::Store(_))));
        store.come_back();
        let second = Service::new(store.clone(), options.clone()).await.unwrap();
        store.fails_loads.store(true, Relaxed);
        assert!(matches!(second.start().await, Err(Error::Store(_))));
        assert_eq!(passing(&second, path("/"), 1), 1);
        store.come_back();
        pass(3.0).await;
        if ending == "start again" {
            second.start().await.unwrap();
        }
        second.close().await.unwrap();
        let expected = if ending == "close" { 6 } else { 7 };
        assert_eq!(used(&service_on(store, options, TEN).await, Dimension::Requests), [expected]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_flush_interval_of_zero_saves_only_when_asked() {
    let store = Arc::new(MemoryStore::new());
    let options = Options { flush_interval: Duration::ZERO, ..options() };
    let service = service_on(store.clone(), options.clone(), TEN).await;
    assert_eq!(passing(&service, path("/"), 3), 3);
    pass(60.0).await;
    assert!(rows(&*store).await.is_empty());
    assert_eq!(service.cluster().health, Health::Healthy);
    service.flush().await.unwrap();
    assert_eq!(rows(&*store).await.len(), 1);
    assert_eq!(passing(&service, path("/"), 3), 3);
    service.close().await.unwrap();
    assert_eq!(passing(&service_on(store, options, TEN).await, path("/"), 10), 4);
}

#[tokio::test(start_paused = true)]
async fn a_longer_flush_interval_saves_that_often() {
    let store = Arc::new(MemoryStore::new());
    let options = Options { flush_interval: seconds(10.0), ..options() };
    let service = service_on(store.clone(), options, TEN).await;
    assert_eq!(passing(&service, path("/"), 3), 3);
    pass(8.0).await;
    assert!(rows(&*store).await.is_empty());
    pass(2.1).await;
    assert_eq!(rows(&*store).await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_closed_service_refuses_and_may_be_closed_again() {
    let service = service(TEN).await;
    let id = service.rules()[0].id();
    service.close().await.unwrap();
    service.close().await.unwrap();
    assert!(matches!(service.try_acquire(&path("/").into()), Err(Refusal::Overloaded(_))));
    assert!(matches!(service.start().await, Err(Error::Closed)));
    assert!(matches!(service.upsert_rules(specs(TEN)).await, Err(Error::Closed)));
    assert!(matches!(service.reset_rule(id).await, Err(Error::Closed)));
}

#[tokio::test(start_paused = true)]
async fn a_lone_instance_keeps_its_limit_through_an_outage_or_refuses_if_told_to() {
    let store = Arc::new(FlakyStore::default());
    let service = service_on(store.clone(), options(), TEN).await;
    store.go_down();
    pass(2.0).await;
    assert_eq!(service.cluster().health, Health::Degraded);
    assert_eq!(passing(&service, path("/"), 15), 10);
    service.set_policy(Policy { on_store_outage: OnStoreOutage::Refuse, ..Policy::default() });
    assert!(matches!(service.try_acquire(&path("/").into()), Err(Refusal::StoreOutage)));
    assert!(matches!(service.close().await, Err(Error::Store(_))));
}
