//! Edits and temporary rules: what they keep, and what they change.

use std::sync::Arc;

use serde_json::{Value, json};
use tokenweir::store::MemoryStore;
use tokenweir::{Dimension, Error, Expected, Request, Rule, Service, Source};

use crate::support::*;

const IN_AN_HOUR: &str = "2027-01-04T01:00:00Z";

async fn put(service: &Service, rule: &str) -> Arc<Rule> {
    service.upsert_rules(specs(&format!("[{{ {rule} }}]"))).await.unwrap().remove(0)
}

async fn patch(service: &Service, fields: Value) -> Result<Arc<Rule>, Error> {
    let Value::Object(fields) = fields else { unreachable!() };
    service.patch_rule(service.rules()[0].id(), fields, Expected::Anything).await
}

fn caps(service: &Service) -> [Option<u64>; 2] {
    let status = status(service, path("/a"));
    [status.limit(Dimension::Requests), status.limit(Dimension::Tokens)]
}

#[tokio::test(start_paused = true)]
async fn other_windows_zones_and_filters_keep_what_is_used_through_restarts() {
    let rule = |more| format!("[{{ period: day, max_requests: 100, {more} }}]");
    let call = path("/a").provider("p").model("m");
    let versions = [
        "window: bucket",
        "time_zone: Asia/Tokyo",
        "only_model: m",
        "time_zone: America/Lima, only_provider: p",
        "window: bucket",
        "",
    ];
    for restarts in [false, true] {
        let (store, options) = (Arc::new(MemoryStore::new()), options());
        let mut service = service_on(store.clone(), options.clone(), &rule("")).await;
        for (done, version) in (1..).zip(versions) {
            assert_eq!(passing(&service, call, 3), 3);
            if restarts {
                service.close().await.unwrap();
                service = service_on(store.clone(), options.clone(), &rule(version)).await;
            } else {
                service.replace_config_rules(specs(&rule(version))).await.unwrap();
            }
            assert_eq!(status(&service, call).used[Dimension::Requests], 3 * done, "{version}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn what_an_edit_of_the_zone_kept_ends_with_the_new_window() {
    let service = service("[{ period: day, window: calendar, max_requests: 2 }]").await;
    assert_eq!(passing(&service, path("/"), 9), 2);
    put(&service, "period: day, time_zone: Asia/Tokyo, max_requests: 2").await;
    assert_eq!(retry_seconds(&service, path("/")), 15 * 3_600);
    pass(15.0 * 3_600.0).await;
    assert_eq!(passing(&service, path("/"), 9), 2);
}

#[tokio::test(start_paused = true)]
async fn a_rule_that_ends_or_leaves_the_file_goes_on_from_its_counts() {
    const BUDGET: &str = "[{ period: month, max_requests: 5 }]";
    let (store, options) = (Arc::new(MemoryStore::new()), options());
    let service = service_on(store.clone(), options.clone(), BUDGET).await;
    assert_eq!(passing(&service, path("/"), 2), 2);
    service.replace_config_rules([]).await.unwrap();
    assert_eq!((passing(&service, path("/"), 9), service.rule_count()), (9, 0));
    service.close().await.unwrap();

    let service = service_on(store, options, "[]").await;
    put(&service, &format!("period: month, max_requests: 3, expires_at: '{IN_AN_HOUR}'")).await;
    assert_eq!(passing(&service, path("/"), 9), 1);
    pass(3_600.0).await;
    assert_eq!(passing(&service, path("/"), 9), 9);
    service.replace_config_rules(specs(BUDGET)).await.unwrap();
    assert_eq!(passing(&service, path("/"), 9), 2);
}

#[tokio::test(start_paused = true)]
async fn a_raise_takes_what_it_leaves_out_and_an_edit_meanwhile_outlives_it() {
    let service =
        service("[{ per_child: true, period: day, max_requests: 2, max_tokens: 10 }]").await;
    assert_eq!(passing(&service, path("/a"), 9), 2);
    let raise =
        put(&service, &format!("period: day, max_requests: 5, expires_at: '{IN_AN_HOUR}'")).await;
    assert_eq!(raise.spec().covers.as_ref().unwrap().max_requests, Some(2));
    assert_eq!((passing(&service, path("/a"), 9), caps(&service)), (3, [Some(5), Some(10)]));

    patch(&service, json!({ "max_requests": 3 })).await.unwrap();
    put(&service, "per_child: true, period: day, max_requests: 4, max_tokens: 20").await;
    assert_eq!(caps(&service), [Some(5), Some(20)]);
    pass(3_600.0).await;
    assert_eq!(caps(&service), [Some(4), Some(20)]);
    assert_eq!(status(&service, path("/a")).used[Dimension::Requests], 5);
}

#[tokio::test(start_paused = true)]
async fn a_retry_time_allows_for_the_end_of_a_raise_or_a_cut() {
    for (lasting, temporary, wait) in [(2, 10, 1_080), (10, 2, 300)] {
        let rule = |cap| format!("period: 600, max_requests: {cap}");
        let service = service(&format!("[{{ {} }}]", rule(lasting))).await;
        put(&service, &format!("{}, expires_at: '2027-01-04T00:05:00Z'", rule(temporary))).await;
        assert_eq!(passing(&service, path("/"), 99), temporary);
        let exact = refusal(&service, path("/")).retry_after.unwrap();
        assert_eq!(exact.as_secs(), wait);
        tokio::time::sleep(exact - seconds(0.002)).await;
        assert_eq!(passing(&service, path("/"), 1), 0);
        pass(0.002).await;
        assert_eq!(passing(&service, path("/"), 1), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_waits_for_a_cut_that_ends_in_time() {
    let service = service("[{ period: day, max_tokens: 100 }]").await;
    put(&service, "period: day, max_tokens: 5, expires_at: '2027-01-04T00:00:20Z'").await;
    let began = tokio::time::Instant::now();
    drop(service.acquire(&tokens(50, 0).max_wait(seconds(60.0))).await.unwrap());
    assert_eq!(began.elapsed().as_secs(), 20);
}

#[tokio::test(start_paused = true)]
async fn a_patch_changes_only_what_it_names() {
    let service = service(
        "[{ period: day, max_requests: 2, max_tokens: 10, plans: { a: { max_tokens: 1 }, b: {} } }]",
    )
    .await;
    let change = json!({ "max_tokens": null, "time_zone": "asia/tokyo", "plans": { "a": { "max_requests": 7 }, "b": null } });
    let rule = patch(&service, change).await.unwrap();
    let expected = json!({ "a": { "max_requests": 7, "max_tokens": 1 } });
    assert_eq!(serde_json::to_value(&rule.spec().plans).unwrap(), expected);
    assert_eq!((caps(&service), rule.source()), ([Some(2), None], Some(Source::Manual)));
    assert_eq!(rule.spec().time_zone.as_deref(), Some("Asia/Tokyo"));
    let rule = patch(&service, json!({ "window": "sliding" })).await.unwrap();
    assert_eq!(rule.spec().time_zone, None);
}

#[tokio::test(start_paused = true)]
async fn a_patch_can_end_a_lasting_rule_or_make_a_raise_last() {
    let service = service("[]").await;
    put(&service, "period: day, max_requests: 2, max_tokens: 10").await;
    put(&service, &format!("period: day, max_requests: 5, expires_at: '{IN_AN_HOUR}'")).await;
    let rule = patch(&service, json!({ "expires_at": null })).await.unwrap();
    assert_eq!((rule.ends_at(), caps(&service)), (None, [Some(5), Some(10)]));
    patch(&service, json!({ "expires_at": IN_AN_HOUR })).await.unwrap();
    assert_eq!(caps(&service), [Some(5), Some(10)]);
    pass(3_601.0).await;
    assert_eq!(service.rule_count(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_wrong_patch_names_its_field_and_changes_nothing() {
    let service = service("[{ period: day, max_requests: 2 }]").await;
    let before = service.rule_with_revision(service.rules()[0].id()).unwrap().1;
    for (change, field) in [
        (json!({ "max_requests": null }), "max_requests"),
        (json!({ "max_tokens": "many" }), "max_tokens"),
        (json!({ "max_cost": "unlimited" }), "max_cost"),
        (json!({ "period": "hour" }), "period"),
        (json!({ "user_path": "/other" }), "user_path"),
        (json!({ "name": "other" }), "name"),
        (json!({ "time_zone": "Mars/Base" }), "time_zone"),
        (json!({ "expires_at": "2020-01-01T00:00:00Z" }), "expires_at"),
        (json!({ "per_child": true, "expires_at": IN_AN_HOUR }), "per_child"),
        (json!({ "max_reqests": 3 }), "body"),
        (json!({ "max_reqests": null }), "body"),
    ] {
        let outcome = patch(&service, change.clone()).await;
        let Err(Error::Invalid { source, .. }) = outcome else { panic!("{change}: {outcome:?}") };
        assert_eq!(source.field, field, "{source}");
    }
    assert_eq!(service.rule_with_revision(service.rules()[0].id()).unwrap().1, before);
}

#[tokio::test(start_paused = true)]
async fn an_edit_that_has_not_seen_another_instances_is_stale() {
    let (store, options) = (Arc::new(MemoryStore::new()), options());
    let first = service_on(store.clone(), options.clone(), "[]").await;
    let rule = put(&first, "period: day, max_requests: 2").await;
    let second = service_on(store, options, "[]").await;
    let seen = Expected::Revision(second.rule_with_revision(rule.id()).unwrap().1);

    first.reset_rule(rule.id()).await.unwrap();
    first.put_rule(rule.spec().clone().max_requests(3), seen).await.unwrap();
    let again = || rule.spec().clone();
    assert!(matches!(second.put_rule(again(), seen).await, Err(Error::Stale)));
    assert!(matches!(second.put_rule(again(), Expected::Nothing).await, Err(Error::Stale)));
    assert!(matches!(second.delete_rule_if(rule.id(), seen).await, Err(Error::Stale)));
    assert_eq!(caps(&second), [Some(3), None]);
    first.delete_rule(rule.id()).await.unwrap();
    assert!(matches!(second.put_rule(again(), seen).await, Err(Error::Stale)));
    assert_eq!(second.rule_count(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_plan_that_an_edit_drops_takes_the_rules_own_caps_also_after_a_restart() {
    let (store, options) = (Arc::new(MemoryStore::new()), options());
    let with_plan = "[{ period: day, max_requests: 2, plans: { Pro: { max_requests: 9 } } }]";
    let service = service_on(store.clone(), options.clone(), with_plan).await;
    service.close().await.unwrap();
    for passes in [2, 0] {
        let service =
            service_on(store.clone(), options.clone(), "[{ period: day, max_requests: 2 }]").await;
        assert_eq!(passing(&service, path("/").plan("pro"), 9), passes);
        assert!(
            service
                .check(&Request::new(path("/").plan("gold")))
                .is_err_and(|it| it.exceeded().is_none())
        );
        service.close().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn enforcing_a_shadow_rule_keeps_its_counts_and_not_its_would_be_refusals() {
    let service = service("[{ period: day, max_requests: 2, shadow: true }]").await;
    assert_eq!(passing(&service, path("/"), 6), 6);
    let id = patch(&service, json!({ "shadow": false })).await.unwrap().id();
    assert_eq!(service.rule_stats(id).unwrap().refused, 0);
    assert_eq!(passing(&service, path("/"), 1), 0);
}
