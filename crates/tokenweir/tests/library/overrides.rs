//! Overrides: other caps for one child, on the counts that it has.

use std::sync::Arc;

use tokenweir::store::MemoryStore;
use tokenweir::{Dimension, Error, Request, RuleId, Service, Subjects, Usage};

use crate::support::*;

const EACH: &str = "[{ user_path: /t, per_child: true, period: month, max_requests: 5 }]";

async fn put(service: &Service, rule: &str) -> RuleId {
    service.upsert_rules(specs(&format!("[{{ {rule} }}]"))).await.unwrap()[0].id()
}

async fn override_ann(service: &Service, fields: &str) -> RuleId {
    put(service, &format!("user_path: /t/ann, override: true, period: month, {fields}")).await
}

fn requests_of(service: &Service, subjects: Subjects<'_>) -> (u64, Option<u64>) {
    let status = status(service, subjects);
    (status.used[Dimension::Requests], status.limit(Dimension::Requests))
}

#[tokio::test(start_paused = true)]
async fn a_raise_is_a_total_and_what_was_spent_under_it_outlives_it() {
    let service = service(EACH).await;
    assert_eq!(passing(&service, path("/t/ann"), 4), 4);
    override_ann(&service, "max_requests: 10, expires_at: '2027-01-04T01:00:00Z'").await;
    assert_eq!(passing(&service, path("/t/ann/app"), 20), 6);
    override_ann(&service, "max_requests: 12, expires_at: '2027-01-04T01:00:00Z'").await;
    assert_eq!(passing(&service, path("/t/ann"), 20), 2);
    assert_eq!(passing(&service, path("/t/bob"), 20), 5);
    pass(3_600.0).await;
    assert_eq!(requests_of(&service, path("/t/ann")), (12, Some(5)));
    assert_eq!(passing(&service, path("/t/ann"), 1), 0);
}

#[tokio::test(start_paused = true)]
async fn a_raised_child_shows_its_total_and_its_override_everywhere() {
    for window in ["", "time_zone: Asia/Tokyo"] {
        let service = service(EACH).await;
        let template = service.rules()[0].id();
        passing(&service, path("/t/ann"), 4);
        let id = override_ann(&service, &format!("max_requests: 10, {window}")).await;
        passing(&service, path("/t/ann"), 3);
        let listed = service.heaviest_children(template, "", 9).remove(0);
        for status in [listed, service.status(id).unwrap(), status(&service, path("/t/ann"))] {
            assert_eq!((status.rule.id(), status.template), (id, Some(template)), "{window}");
            assert_eq!(status.child.as_deref(), Some("/t/ann"));
            assert_eq!(status.remaining(Dimension::Requests), Some(3));
        }
        assert_eq!(service.rule_stats(id).unwrap().admitted, 3);
    }
}

#[tokio::test(start_paused = true)]
async fn an_override_takes_what_it_leaves_out_from_its_template_as_that_changes() {
    let template = |tokens| {
        format!(
            "[{{ user_path: /t, per_child: true, period: day, time_zone: Asia/Tokyo,
                 max_requests: 5, max_tokens: {tokens}, plans: {{ pro: {{ max_tokens: 900 }} }} }}]"
        )
    };
    let service = service(&template(100)).await;
    put(&service, "user_path: /t/ann, override: true, period: day, max_requests: 50").await;
    service.replace_config_rules(specs(&template(200))).await.unwrap();
    for (plan, tokens) in [("", 200), ("pro", 900)] {
        let own = status(&service, path("/t/ann").plan(plan));
        assert_eq!(own.limit(Dimension::Requests), Some(50));
        assert_eq!(own.limit(Dimension::Tokens), Some(tokens));
        assert_eq!(own.window, status(&service, path("/t/bob")).window);
    }
}

#[tokio::test(start_paused = true)]
async fn unlimited_lifts_one_cap_and_its_use_still_counts() {
    let service = service(
        "[{ user_path: /t, per_child: true, period: month, max_requests: 9, max_tokens: 10 }]",
    )
    .await;
    let id = override_ann(&service, "max_tokens: unlimited").await;
    let request = Request::new(path("/t/ann")).tokens(100, 0);
    assert!(service.try_acquire(&request).unwrap().needs_settling());
    assert_eq!(passing(&service, request, 20), 8);
    service.delete_rule(id).await.unwrap();
    assert_eq!(status(&service, path("/t/ann")).used[Dimension::Tokens], 900);
}

#[tokio::test(start_paused = true)]
async fn a_bucket_that_was_unlimited_is_empty_and_owes_nothing_more() {
    let service = service(
        "[{ user_path: /t, per_child: true, period: 10, window: bucket, max_requests: 10 }]",
    )
    .await;
    let id =
        put(&service, "user_path: /t/ann, override: true, period: 10, max_requests: unlimited");
    let id = id.await;
    assert_eq!(passing(&service, path("/t/ann"), 500), 500);
    service.delete_rule(id).await.unwrap();
    assert_eq!(retry_seconds(&service, path("/t/ann")), 1);
}

#[tokio::test(start_paused = true)]
async fn a_retry_time_past_an_overrides_end_allows_for_a_plan_that_lifts_a_buckets_cap() {
    let bucket = "user_path: /t, per_child: true, period: 10, window: bucket";
    let service = service(&format!("[{{ {bucket}, max_requests: 9, max_tokens: 10 }}]")).await;
    let end = tokenweir::to_timestamp(service.now() + 5 * tokenweir::SECOND);
    let own = "user_path: /t/ann, override: true, period: 10, max_requests: 1";
    let lifting = "plans: { pro: { max_tokens: unlimited } }";
    put(&service, &format!("{own}, {lifting}, expires_at: '{end}'")).await;
    service.try_acquire(&path("/t/ann").into()).unwrap().settle(Usage::tokens(100, 0));

    let pro = path("/t/ann").plan("pro");
    assert_eq!(retry_seconds(&service, pro), 5);
    pass(4.9).await;
    assert_eq!(passing(&service, pro, 1), 0);
    pass(0.1).await;
    assert_eq!(passing(&service, pro, 1), 1);
}

#[tokio::test(start_paused = true)]
async fn one_caller_or_one_match_can_be_raised_alone() {
    let service = service(
        "[{ category: ai, period: day, max_requests: 2 },
          { category: AI, caller: 'ip:2001:db8::1', override: true, period: day, max_requests: 4 },
          { user_path: /orgs/*/bots, period: day, max_requests: 2 },
          { user_path: /orgs/acme/bots, override: true, period: day, max_requests: 4 },
          { user_path: /teams/*, per_child: true, period: day, max_requests: 2 },
          { user_path: /teams/*/lead, override: true, period: day, max_requests: 4 },
          { user_path: /teams/x/lead, override: true, period: day, max_requests: 6 }]",
    )
    .await;
    let call = |caller| Subjects::default().category("ai", caller);
    assert_eq!(["ip:2001:db8::2", "u:2"].map(|caller| passing(&service, call(caller), 9)), [4, 2]);
    let paths =
        ["/orgs/acme/bots/b", "/orgs/other/bots", "/teams/x/lead", "/teams/y/lead", "/teams/y/dev"];
    assert_eq!(paths.map(|each| passing(&service, path(each), 9)), [4, 2, 6, 4, 2]);
}

#[tokio::test(start_paused = true)]
async fn an_override_with_another_zone_starts_from_the_templates_count_also_after_a_restart() {
    let (store, options) = (Arc::new(MemoryStore::new()), options());
    let service = service_on(store.clone(), options.clone(), EACH).await;
    passing(&service, path("/t/ann"), 4);
    let id = override_ann(&service, "max_requests: 10, time_zone: Asia/Tokyo").await;
    assert_eq!(passing(&service, path("/t/ann"), 3), 3);
    service.close().await.unwrap();

    let service = service_on(store, options, EACH).await;
    assert_eq!(passing(&service, path("/t/ann"), 20), 3);
    service.delete_rule(id).await.unwrap();
    assert_eq!(requests_of(&service, path("/t/ann")), (10, Some(5)));
}

#[tokio::test(start_paused = true)]
async fn a_pool_counts_apart_until_it_loses_its_filter() {
    let service = service(EACH).await;
    let (big, small) = (path("/t/ann").model("big"), path("/t/ann").model("small"));
    assert_eq!(passing(&service, small, 2), 2);
    override_ann(&service, "max_requests: 3, only_model: big").await;
    assert_eq!([big, small].map(|call| passing(&service, call, 9)), [3, 3]);
    assert_eq!(service.statuses_for(path("/t/ann")).unwrap().len(), 2);

    override_ann(&service, "max_requests: 20").await;
    assert_eq!(requests_of(&service, big), (8, Some(20)));
    override_ann(&service, "max_requests: 20, only_model: big").await;
    assert_eq!(requests_of(&service, big), (8, Some(20)));
}

#[tokio::test(start_paused = true)]
async fn an_override_counts_on_while_a_typo_keeps_its_template_out_of_the_config() {
    let tokyo = "max_requests: 10, time_zone: Asia/Tokyo";
    let edits = [&["max_requests: 10"][..], &[tokyo, "max_requests: 10"], &[tokyo]];
    for window in ["calendar", "sliding", "bucket"] {
        for (edits, has_history) in edits.into_iter().flat_map(|it| [(it, false), (it, true)]) {
            let case = format!("{window} {edits:?} {has_history}");
            let each = EACH.replace("month", &format!("month, window: {window}"));
            let options = if has_history { with_history() } else { options() };
            let service = service_on(Arc::new(MemoryStore::new()), options, &each).await;
            passing(&service, path("/t/ann"), 4);
            for edit in edits {
                override_ann(&service, edit).await;
            }
            for total in [6, 8] {
                service.replace_config_rules(specs(&each.replace("/t", "/typo"))).await.unwrap();
                assert_eq!(requests_of(&service, path("/t/ann")).0, total - 2, "{case}");
                passing(&service, path("/t/ann"), 2);
                pass(120.0).await;
                assert_eq!(requests_of(&service, path("/t/ann")).0, total, "{case}");
                service.replace_config_rules(specs(&each)).await.unwrap();
                pass(40.0).await;
                assert_eq!(requests_of(&service, path("/t/ann")), (total, Some(10)), "{case}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_reset_of_either_rule_clears_the_child_under_both() {
    for window in ["", "time_zone: Asia/Tokyo"] {
        for reset in ["override", "child", "template"] {
            let service = service(EACH).await;
            let template = service.rules()[0].id();
            let id = override_ann(&service, &format!("max_requests: 10, {window}")).await;
            assert_eq!(["/t/ann", "/t/bob"].map(|each| passing(&service, path(each), 3)), [3, 3]);
            match reset {
                "override" => service.reset_rule(id).await.unwrap(),
                "child" => service.reset_child(template, "/t/ann").await.unwrap(),
                _ => service.reset_rule(template).await.unwrap(),
            }
            pass(10.0).await;
            assert_eq!(requests_of(&service, path("/t/ann")), (0, Some(10)), "{window} {reset}");
            service.delete_rule(id).await.unwrap();
            assert_eq!(requests_of(&service, path("/t/ann")).0, 0, "{window} {reset}");
            let bob = if reset == "template" { 0 } else { 3 };
            assert_eq!(requests_of(&service, path("/t/bob")).0, bob);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_in_flight_is_charged_to_its_child_across_an_override() {
    let service =
        service("[{ user_path: /t, per_child: true, period: month, max_tokens: 50 }]").await;
    let mut before = service.try_acquire(&path("/t/ann").into()).unwrap();
    let id = override_ann(&service, "max_tokens: 100").await;
    let mut during = service.try_acquire(&path("/t/ann").into()).unwrap();
    before.settle(Usage::tokens(10, 0));
    service.delete_rule(id).await.unwrap();
    during.settle(Usage::tokens(20, 0));
    assert_eq!(status(&service, path("/t/ann")).used[Dimension::Tokens], 30);
}

#[tokio::test(start_paused = true)]
async fn a_wrong_override_is_refused_with_its_cause_and_changes_nothing() {
    let service = service(EACH).await;
    for (rule, field, cause) in [
        ("user_path: /t/ann, override: true, period: day", "override", "no template"),
        ("user_path: /t/ann, override: true, period: month, name: x", "override", "no template"),
        ("user_path: /t/ann/app, override: true, period: month", "override", "no template"),
        ("category: ai, caller: 'u:1', override: true, period: month", "override", "no template"),
        ("category: ai, override: true, period: month", "override", "and a caller"),
        ("category: ai, caller: 'u:1', period: month, max_requests: 1", "caller", "override: true"),
        ("user_path: /t/ann, override: true, period: month, burst: 2", "burst", "window: bucket"),
        ("user_path: /x, period: month, max_cost: unlimited", "max_cost", "override or a plan"),
        (
            "user_path: /t, period: month, max_tokens: unlimited, expires_at: '2028-01-01T00:00:00Z'",
            "max_tokens",
            "override or a plan",
        ),
    ] {
        let outcome = service.upsert_rules(specs(&format!("[{{ {rule} }}]"))).await;
        let Err(Error::Invalid { source, .. }) = outcome else { panic!("{rule}: {outcome:?}") };
        assert_eq!(source.field, field, "{rule}");
        assert!(source.problem.contains(cause), "{source}");
    }
    assert_eq!(service.rule_count(), 1);
    assert_eq!(requests_of(&service, path("/t/ann")), (0, Some(5)));
}

#[tokio::test(start_paused = true)]
async fn an_override_that_has_outlived_its_template_can_still_be_edited() {
    let service = service(EACH).await;
    override_ann(&service, "max_requests: 10").await;
    service.replace_config_rules([]).await.unwrap();
    override_ann(&service, "max_requests: 3").await;
    assert_eq!(passing(&service, path("/t/ann"), 20), 3);
}

#[tokio::test(start_paused = true)]
async fn an_override_that_leaves_a_bucket_keeps_the_count_that_only_it_capped() {
    let each =
        "[{ user_path: /t, per_child: true, period: month, window: bucket, max_requests: 5 }]";
    let service = service(each).await;
    override_ann(&service, "max_tokens: 1000").await;
    let ann = path("/t/ann").model("m");
    service.record(ann, Usage::tokens(600, 0)).unwrap();
    pass(1.0).await;
    override_ann(&service, "max_tokens: 1000, only_model: m").await;
    pass(3.0).await;
    assert_eq!(status(&service, ann).used[Dimension::Tokens], 600);
}
