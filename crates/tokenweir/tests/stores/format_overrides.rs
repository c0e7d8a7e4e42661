//! Release 0.1.0 counted each override apart from its template. A child's two counts now add up.
//!
//! Two of its servers filled `format-1-overrides`. Every request in it cost one dollar.

use std::time::{Duration, Instant};

use tempfile::TempDir;
use tokenweir::{Clock, Dimension, Nanos, Options, RuleId, SECOND, Service, Source, Status};
use tokenweir::{Period, Subjects, Usage, nanos};

use crate::support::open;

const SAVED_AT: Nanos = 1_798_902_925 * SECOND;
const DOLLAR: u64 = 1_000_000_000;

/// Each path, what its template counted, and what only its override counted.
const SPENT: [(&str, u64, u64); 20] = [
    // Overrides from the API, from `rules set --override --for 8h`, and from the config file.
    ("/team/ann", 45, 30),
    ("/team/bob", 40, 20),
    ("/team/cat", 30, 8),
    // The override has a filter, so its six requests stay in a pool of their own.
    ("/team/dan", 24, 0),
    // The override has ended, and two requests came after that.
    ("/team/eve", 12, 9),
    // The override is in shadow, so the template counted its four requests too.
    ("/team/fay", 16, 0),
    // The override names no zone, and so counted in UTC.
    ("/team/gus", 14, 6),
    // The override was reset after five requests.
    ("/team/hal", 16, 2),
    // The child was reset after 18 requests, before it had an override.
    ("/team/ivy", 3, 8),
    ("/team/joe", 0, 11),
    ("/team/zoe", 7, 0),
    // A bucket over a calendar day, and a bucket over a bucket.
    ("/daily/kim", 21, 10),
    ("/paced/lee", 22, 12),
    // The template ends in `*`.
    ("/apps/big", 23, 14),
    // One override with a `*` covers the first two.
    ("/orgs/acme/bots", 24, 16),
    ("/orgs/beta/bots", 25, 18),
    ("/orgs/acme/people", 26, 0),
    // A `*` in the middle made no template then, so that rule counted the override's 20 too.
    ("/sites/one/bots", 47, 0),
    // No override, but a temporary rule over a lasting one.
    ("/lab", 25, 0),
    // The override never had a template.
    ("/alone/max", 0, 13),
];

/// A copy of the fixture, and the time that has passed since it was saved.
struct OldStore {
    folder: TempDir,
    opened_at: Instant,
    skipped: Duration,
}

impl OldStore {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let db = rusqlite::Connection::open(folder.path().join("old.db")).unwrap();
        db.execute_batch(include_str!("format-1-overrides/sqlite.sql")).unwrap();
        Self { folder, opened_at: Instant::now(), skipped: Duration::ZERO }
    }

    async fn start(&self) -> Service {
        let store = open(&format!("sqlite://{}/old.db", self.folder.path().display())).await;
        let &Self { opened_at, skipped, .. } = self;
        let clock = Clock::from_fn(move || SAVED_AT + nanos(skipped + opened_at.elapsed()));
        let service = Service::new(store, Options { clock, ..Options::default() }).await.unwrap();
        service.start().await.unwrap();
        service
    }
}

/// The counters that bind a request, but for the team's total.
fn own_counters(service: &Service, subjects: Subjects<'_>) -> Vec<Status> {
    let mut statuses = service.statuses_matching(subjects).unwrap();
    statuses.retain(|status| status.rule.spec().name.is_none() && !status.rule.spec().shadow);
    assert!(!statuses.is_empty(), "no rule binds {subjects:?}");
    statuses
}

fn own_counter(service: &Service, subjects: Subjects<'_>) -> Status {
    let [status] = own_counters(service, subjects).try_into().unwrap();
    status
}

/// Checks each path's count, after so many more requests on each.
#[track_caller]
fn assert_totals(service: &Service, paths: &[(&str, u64, u64)], more: u64) {
    let mut wrong = Vec::new();
    for (path, by_template, by_override) in paths {
        let total = by_template + by_override + more;
        for status in own_counters(service, Subjects::user_path(path)) {
            let requests = status.used[Dimension::Requests];
            let is_monthly = status.rule.period() == Some(Period::Month);
            if requests != total || (is_monthly && status.used[Dimension::Cost] != total * DOLLAR) {
                wrong.push(format!("{path} has {:?}, not {total}", status.used));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

fn spend_one_on_each_path(service: &Service) {
    for (path, ..) in SPENT {
        let usage = Usage { requests: 1, ..Usage::tokens(100, 0).costing(DOLLAR) };
        service.record(Subjects::user_path(path), usage).unwrap();
    }
}

async fn bring_into_step(services: [&Service; 2]) {
    for service in services.repeat(3) {
        service.flush().await.unwrap();
    }
}

#[tokio::test]
async fn every_rule_and_key_is_there() {
    let store = OldStore::new();
    let service = store.start().await;
    let written_in = |source| {
        let rules = service.rules().into_iter().filter(|rule| rule.source() == Some(source));
        rules.map(|rule| rule.subject().to_owned()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(
        written_in(Source::Config),
        "/apps/* /daily /orgs/* /paced /sites/*/bots /team /team /team/cat search"
    );
    assert_eq!(
        written_in(Source::Manual),
        "/alone/max /apps/big /daily/kim /lab /orgs/*/bots /paced/lee /sites/one/bots /team/ann \
         /team/bob /team/dan /team/fay /team/gus /team/hal /team/ivy /team/joe"
    );

    let keys = service.documents("key/");
    let [(_, ann), (_, zoe)] = keys.as_slice() else { panic!("{keys:?}") };
    assert!(ann.contains("/team/ann") && zoe.contains(r#""plan":"pro""#));
    let on_plan = own_counter(&service, Subjects::user_path("/team/zoe").plan("pro"));
    assert_eq!(on_plan.limit(Dimension::Cost), Some(200 * DOLLAR));
}

#[tokio::test]
async fn an_old_override_has_its_own_caps_and_those_that_it_left_out() {
    let store = OldStore::new();
    let service = store.start().await;
    let caps = |path| {
        let status = own_counter(&service, Subjects::user_path(path));
        [Dimension::Requests, Dimension::Cost].map(|dimension| status.limit(dimension))
    };
    assert_eq!(caps("/team/ann"), [Some(1_000), Some(100 * DOLLAR)]);
    assert_eq!(caps("/orgs/beta/bots"), [None, Some(120 * DOLLAR)]);
    assert_eq!(caps("/sites/one/bots"), [None, Some(130 * DOLLAR)]);
    assert_eq!(caps("/alone/max"), [None, Some(140 * DOLLAR)]);
    assert_eq!(caps("/team/eve"), [Some(1_000), Some(50 * DOLLAR)]);
    assert_eq!(caps("/lab"), [Some(500), Some(40 * DOLLAR)]);
}

#[tokio::test]
async fn pools_totals_and_callers_keep_their_counts() {
    let store = OldStore::new();
    let service = store.start().await;
    let requests = |status: Status| status.used[Dimension::Requests];
    let pool = own_counter(&service, Subjects::user_path("/team/dan").model("gpt-4o"));
    assert_eq!(requests(pool), 6);
    let caller = Subjects { category: "search", caller: "u:1", ..Subjects::default() };
    assert_eq!(requests(own_counter(&service, caller)), 6);
    let [total] = service.statuses_for(Subjects::user_path("/team")).unwrap().try_into().unwrap();
    assert_eq!(requests(total), 330);
}

#[tokio::test]
async fn a_child_has_both_its_counts_once_however_often_the_service_restarts() {
    let store = OldStore::new();
    for starts in 0..3 {
        let service = store.start().await;
        assert_totals(&service, &SPENT, starts);
        spend_one_on_each_path(&service);
        service.close().await.unwrap();
    }
}

#[tokio::test]
async fn a_child_has_both_its_counts_once_after_the_first_start_crashed() {
    let store = OldStore::new();
    let crashed = store.start().await;
    spend_one_on_each_path(&crashed);
    crashed.flush().await.unwrap();
    drop(crashed);
    assert_totals(&store.start().await, &SPENT, 1);
}

#[tokio::test]
async fn a_child_has_both_its_counts_once_on_instances_that_start_together() {
    let store = OldStore::new();
    let (a, b) = tokio::join!(store.start(), store.start());
    spend_one_on_each_path(&a);
    spend_one_on_each_path(&b);
    bring_into_step([&a, &b]).await;
    for service in [store.start().await, a, b] {
        assert_totals(&service, &SPENT, 2);
    }
}

#[tokio::test]
async fn what_was_spent_under_an_override_stays_when_that_is_deleted() {
    let store = OldStore::new();
    let service = store.start().await;
    spend_one_on_each_path(&service);
    let overrides: Vec<RuleId> = (service.rules().iter())
        .filter(|rule| rule.spec().overrides && rule.source() == Some(Source::Manual))
        .map(|rule| rule.id())
        .collect();
    for id in overrides {
        service.delete_rule(id).await.unwrap();
    }
    let (_without_template, others) = SPENT.split_last().unwrap();
    assert_totals(&service, others, 1);
    service.close().await.unwrap();
    assert_totals(&store.start().await, others, 1);
}

#[tokio::test]
async fn what_was_spent_under_a_raise_stays_when_that_ends() {
    for is_upgraded_first in [true, false] {
        let mut store = OldStore::new();
        if is_upgraded_first {
            store.start().await.close().await.unwrap();
        }
        store.skipped = Duration::from_hours(9);
        let service = store.start().await;
        for (path, used, limit) in [("/team/bob", 60, 50), ("/lab", 25, 20)] {
            let status = own_counter(&service, Subjects::user_path(path));
            assert_eq!(status.used[Dimension::Cost], used * DOLLAR, "{path}");
            assert_eq!(status.limit(Dimension::Cost), Some(limit * DOLLAR), "{path}");
        }
    }
}

#[tokio::test]
async fn a_reset_clears_both_counts_for_good() {
    let store = OldStore::new();
    let service = store.start().await;
    let ann = own_counter(&service, Subjects::user_path("/team/ann"));
    service.reset_rule(ann.rule.id()).await.unwrap();
    let big = own_counter(&service, Subjects::user_path("/apps/big"));
    service.reset_rule(big.template.unwrap()).await.unwrap();

    let left = [("/team/ann", 0, 0), ("/apps/big", 0, 0), ("/team/bob", 40, 20)];
    assert_totals(&service, &left, 0);
    service.close().await.unwrap();
    assert_totals(&store.start().await, &left, 0);
}

#[tokio::test]
async fn once_counts_have_moved_the_log_has_a_rule_that_stops_the_old_release() {
    let store = OldStore::new();
    let fences = || {
        let db = rusqlite::Connection::open(store.folder.path().join("old.db")).unwrap();
        let sql = "SELECT count(*) FROM tokenweir_log WHERE data LIKE '%rule/0000000000000000%'";
        db.query_one(sql, [], |row| row.get::<_, u32>(0)).unwrap()
    };
    assert_eq!(fences(), 0);
    store.start().await.close().await.unwrap();
    assert_eq!(fences(), 1);
    assert_totals(&store.start().await, &SPENT, 0);
}
