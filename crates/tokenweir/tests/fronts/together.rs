use std::sync::Arc;
use std::time::Duration;

use tokenweir::store::MemoryStore;
use tokenweir::{Dimension, Period, Request, RuleSpec, Service, Subjects, Tolerance, Usage};

use crate::{options, start, start_on, status};

fn hits(path: &str, requests: u64) -> Request<'_> {
    let mut request = Request::new(Subjects::user_path(path));
    request.estimate.requests = requests;
    request
}

fn hourly(path: &str, requests: u64) -> RuleSpec {
    RuleSpec::user_path(path).per(Period::HOUR).max_requests(requests)
}

fn used(service: &Service, path: &str) -> u64 {
    status(service, Subjects::user_path(path)).used[Dimension::Requests]
}

async fn admits(service: &Service, parts: &[Request<'_>]) -> Vec<bool> {
    service.admit_all(parts).await.iter().map(Result::is_ok).collect()
}

#[tokio::test(start_paused = true)]
async fn one_refused_part_charges_none() {
    let service = start(&[hourly("/a", 10), hourly("/b", 1)]).await;
    let parts = [hits("/a", 2), hits("/b", 1)];
    assert_eq!(admits(&service, &parts).await, [true, true]);
    assert_eq!(admits(&service, &parts).await, [true, false]);
    assert_eq!((used(&service, "/a"), used(&service, "/b")), (2, 1));
    assert_eq!(service.stats().refused, 1);
}

#[tokio::test(start_paused = true)]
async fn a_shared_counter_is_charged_once_for_the_largest_part() {
    let service = start(&[hourly("/team", 5).max_tokens(1_000)]).await;
    assert_eq!(admits(&service, &[hits("/team/a", 2), hits("/team/b", 5)]).await, [true, true]);
    let parts = [("/team/a", 30), ("/team/b", 70)]
        .map(|(path, tokens)| (Subjects::user_path(path), Usage::tokens(0, tokens)));
    service.record_all(&parts).unwrap();
    service.record_all(&parts).unwrap();
    service.refund_all(&parts).unwrap();
    let team = status(&service, Subjects::user_path("/team"));
    assert_eq!((team.used[Dimension::Requests], team.used[Dimension::Tokens]), (5, 70));
    assert_eq!(team.in_flight(), 0);
}

#[tokio::test(start_paused = true)]
async fn parts_that_lose_a_race_between_instances_are_taken_back() {
    let (store, mut options) = (Arc::new(MemoryStore::new()), options());
    options.policy.tolerance = Tolerance::EXACT;
    let rules = [hourly("/wide", 1_000), hourly("/narrow", 3)];
    let first = start_on(store.clone(), options.clone(), &rules).await;
    let second = start_on(store, options, &rules).await;

    let parts = [hits("/wide", 2), hits("/narrow", 1)];
    let mut calls = tokio::task::JoinSet::new();
    for service in [&first, &second].repeat(5) {
        let service = service.clone();
        calls.spawn(async move { admits(&service, &parts).await == [true, true] });
    }
    assert_eq!(calls.join_all().await.into_iter().filter(|passed| *passed).count(), 3);
    tokio::time::sleep(Duration::from_secs(3)).await;
    assert!(first.stats().admitted + second.stats().admitted > 6, "no call got half way");
    for service in [&first, &second] {
        assert_eq!((used(service, "/wide"), used(service, "/narrow")), (6, 3));
    }
}
