//! A reset happens once, whatever is done to its rule days later.

use std::sync::Arc;
use std::time::Duration;

use tokenweir::store::MemoryStore;
use tokenweir::{Dimension, ManualClock, Options, Period, RuleSpec, SECOND, Service, Subjects};

use crate::world::{hourly, request};

fn daily(limit: u64) -> RuleSpec {
    hourly(limit).per(Period::DAY).per_child()
}

fn requests(service: &Service, path: &str) -> u64 {
    service.statuses_for(Subjects::user_path(path)).unwrap()[0].used[Dimension::Requests]
}

/// Resets Ann, lets her spend some days later, and checks that `change` leaves her count alone.
async fn assert_count_outlives(change: impl AsyncFn(&Service)) {
    for days in 1..=10 {
        let clock = ManualClock::at(1_800_000_000 * SECOND);
        let store = Arc::new(MemoryStore::new());
        let start = async || {
            let options = Options { clock: clock.clock(), ..Options::default() };
            let service = Service::new(store.clone(), options).await.unwrap();
            service.start().await.unwrap();
            service
        };
        let service = start().await;
        let id = service.upsert_rules([daily(10)]).await.unwrap()[0].id();
        service.reset_child(id, "/a/ann").await.unwrap();
        for _ in 0..days {
            clock.advance(Duration::from_hours(24));
            service.flush().await.unwrap();
        }
        for _ in 0..3 {
            drop(service.acquire(&request("/a/ann")).await.unwrap());
        }
        service.flush().await.unwrap();

        change(&service).await;
        assert_eq!(requests(&service, "/a/ann"), 3, "after {days} days");
        service.close().await.unwrap();
        assert_eq!(requests(&start().await, "/a/ann"), 3, "after {days} days and a restart");
    }
}

#[tokio::test(start_paused = true)]
async fn an_edit_does_not_repeat_an_old_reset_of_a_child() {
    assert_count_outlives(async |service| {
        service.upsert_rules([daily(20)]).await.unwrap();
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_reset_of_another_child_does_not_repeat_an_old_one() {
    assert_count_outlives(async |service| {
        service.reset_child(service.rules()[0].id(), "/a/bob").await.unwrap();
    })
    .await;
}
