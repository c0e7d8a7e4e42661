//! Writing, deleting and resetting rules.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tokenweir::store::MemoryStore;
use tokenweir::{Dimension, Error, Options, SECOND, Service, Source, to_timestamp};

use crate::support::*;

const TWO: &str = "[{ period: hour, max_requests: 2 }]";
const FIVE: &str = "[{ period: hour, max_requests: 5 }]";
const TEMPLATE: &str = "[{ user_path: /t, per_child: true, period: hour, max_requests: 2 }]";

#[tokio::test(start_paused = true)]
async fn reloading_or_editing_caps_keeps_the_counts() {
    let rule = |cap| format!("{{ period: minute, max_requests: {cap} }}");
    let other = "{ provider: a, period: day, max_tokens: 1 }";
    let service = service(&format!("[{}, {other}]", rule(100))).await;
    assert_eq!(passing(&service, path("/"), 8), 8);
    for (cap, left) in [(100, 92), (10, 2), (5, 0), (100, 92)] {
        service.replace_config_rules(specs(&format!("[{other}, {}]", rule(cap)))).await.unwrap();
        assert_eq!(status(&service, path("/")).remaining(Dimension::Requests), Some(left));
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_bucket_refills_at_the_pace_that_each_edit_gave_it() {
    let rule = |cap| format!("[{{ period: 100, window: bucket, max_requests: {cap} }}]");
    let service = service(&rule(100)).await;
    assert_eq!(passing(&service, path("/"), 100), 100);
    for (after, cap) in [(10.0, 1_000), (1.0, 100)] {
        pass(after).await;
        service.replace_config_rules(specs(&rule(cap))).await.unwrap();
    }
    assert_eq!(passing(&service, path("/"), 100), 20);
}

#[tokio::test(start_paused = true)]
async fn switching_per_child_starts_afresh_for_good() {
    let rule = |more| format!("[{{ period: day, max_requests: 2, {more} }}]");
    let service = service(&rule("")).await;
    for version in ["", "per_child: true", ""] {
        service.replace_config_rules(specs(&rule(version))).await.unwrap();
        assert_eq!(passing(&service, path("/a"), 5), 2);
        pass(2.0).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_upsert_stamps_the_rule_and_a_delete_forgets_its_counts() {
    let service = service("[]").await;
    let id = service.upsert_rules(specs(TWO)).await.unwrap()[0].id();
    pass(3.0).await;
    service.upsert_rules(specs(FIVE)).await.unwrap();
    let [rule] = service.rules().try_into().unwrap();
    assert_eq!((rule.id(), rule.source()), (id, Some(Source::Manual)));
    assert_eq!(rule.spec().created_at, Some(to_timestamp(START)));
    assert_eq!(rule.spec().updated_at, Some(to_timestamp(START + 3 * SECOND)));
    assert_eq!(passing(&service, path("/"), 9), 5);

    service.delete_rule(id).await.unwrap();
    assert_eq!(passing(&service, path("/"), 9), 9);
    assert!(matches!(service.delete_rule(id).await, Err(Error::NotFound)));
    assert!(matches!(service.reset_rule(id).await, Err(Error::NotFound)));
    service.upsert_rules(specs(TWO)).await.unwrap();
    assert_eq!(passing(&service, path("/"), 9), 2);
}

#[tokio::test(start_paused = true)]
async fn a_list_with_one_wrong_rule_changes_nothing() {
    let service = service("[]").await;
    let outcome = service.upsert_rules([specs(TWO), specs("[{ period: day }]")].concat()).await;
    assert!(matches!(outcome, Err(Error::Invalid { index: 1, .. })));
    assert!(service.rules().is_empty());
}

#[tokio::test(start_paused = true)]
async fn the_config_replaces_its_own_rules_and_yields_to_manual_ones() {
    let service = service(TWO).await;
    let id = service.rules()[0].id();
    assert_eq!(service.rules()[0].source(), Some(Source::Config));
    assert!(matches!(service.delete_rule(id).await, Err(Error::ConfigRule)));

    service.upsert_rules(specs(FIVE)).await.unwrap();
    assert_eq!(service.replace_config_rules(specs(TWO)).await.unwrap()[0].id(), id);
    assert_eq!(passing(&service, path("/"), 3), 3);
    service.delete_rule(id).await.unwrap();
    assert_eq!(refusal(&service, path("/")).limit, 2);

    service.upsert_rules(specs(TEMPLATE)).await.unwrap();
    service.replace_config_rules([]).await.unwrap();
    assert_eq!(Vec::from_iter(service.rules().iter().map(|rule| rule.subject())), ["/t"]);
}

#[tokio::test(start_paused = true)]
async fn a_temporary_raise_ends_by_itself_and_keeps_the_counts() {
    let service = service(TWO).await;
    let raise = specs(
        "[{ period: hour, max_requests: 5, expires_at: '2027-01-04T00:00:10.5Z' },
          { provider: a, deny: true, expires_at: '2027-01-04T00:00:10.5Z' }]",
    );
    service.upsert_rules(raise.clone()).await.unwrap();
    pass(10.0).await;
    assert_eq!(passing(&service, path("/"), 3), 3);
    pass(1.5).await;
    let refused = refusal(&service, path("/").provider("a"));
    assert_eq!((refused.limit, refused.observed, service.rule_count()), (2, 3, 1));
    let too_late = service.upsert_rules(raise).await.unwrap_err();
    assert_eq!(too_late.to_string(), "rule 1: expires_at: is in the past");
}

#[tokio::test(start_paused = true)]
async fn resets_clear_counts_and_leave_slots_and_holds() {
    let service = service(
        "[{ period: concurrent, max_requests: 9 },
          { period: minute, max_tokens: 100 },
          { period: hour, max_requests: 9 }]",
    )
    .await;
    let _in_flight = service.try_acquire(&tokens(10, 20)).unwrap();
    service.reset_rule(service.rules()[2].id()).await.unwrap();
    assert_eq!(used(&service, Dimension::Requests), [0, 1, 0]);
    service.reset_all().await.unwrap();
    assert_eq!(used(&service, Dimension::Requests), [0, 0, 0]);
    let statuses = service.statuses();
    assert_eq!((statuses[0].in_flight(), statuses[1].held[Dimension::Tokens]), (1, 30));
}

#[tokio::test(start_paused = true)]
async fn a_reset_holds_while_the_store_fails_and_is_saved_later() {
    for reset in ["rule", "child"] {
        let (store, options) = (Arc::new(FlakyStore::default()), options());
        let service = service_on(store.clone(), options.clone(), TEMPLATE).await;
        let id = service.rules()[0].id();
        assert_eq!(passing(&service, path("/t/a"), 9), 2);
        pass(2.0).await;
        store.go_down();
        let outcome = match reset {
            "rule" => service.reset_rule(id).await,
            _ => service.reset_child(id, "/t/a").await,
        };
        assert!(matches!(outcome, Err(Error::Store(_))));
        assert_eq!(passing(&service, path("/t/a"), 1), 1, "{reset}");
        pass(5.0).await;
        store.come_back();
        pass(5.0).await;
        service.close().await.unwrap();
        let restarted = service_on(store, options, TEMPLATE).await;
        assert_eq!(passing(&restarted, path("/t/a"), 9), 1, "{reset}");
    }
}

#[tokio::test(start_paused = true)]
async fn resetting_one_child_leaves_the_others_also_after_a_restart() {
    let (store, options) = (Arc::new(MemoryStore::new()), options());
    let service = service_on(store.clone(), options.clone(), TEMPLATE).await;
    let id = service.rules()[0].id();
    assert_eq!(["/t/a", "/t/b", "/t/c"].map(|p| passing(&service, path(p), 9)), [2; 3]);
    service.flush().await.unwrap();
    for child in ["/t/a", "t/b/"] {
        service.reset_child(id, child).await.unwrap();
        assert_eq!(passing(&service, path("/t/a"), 1), 1);
    }
    for no_child in ["/t", "/t/a/app", "/other/a"] {
        assert!(matches!(service.reset_child(id, no_child).await, Err(Error::Invalid { .. })));
    }
    service.close().await.unwrap();
    let service = service_on(store, options, TEMPLATE).await;
    assert_eq!(["/t/a", "/t/b", "/t/c"].map(|p| passing(&service, path(p), 9)), [0, 2, 0]);
}

#[tokio::test(start_paused = true)]
async fn templates_can_be_turned_off() {
    let store = Arc::new(MemoryStore::new());
    let without = Options { templates: false, ..options() };
    let service = Service::new(store.clone(), without.clone()).await.unwrap();
    assert!(matches!(service.upsert_rules(specs(TEMPLATE)).await, Err(Error::TemplatesDisabled)));
    service_on(store.clone(), options(), TEMPLATE).await;
    assert!(matches!(Service::new(store, without).await, Err(Error::TemplatesDisabled)));
}

#[tokio::test(start_paused = true)]
async fn the_notifier_hears_of_each_write_and_a_refresh_reads_it() {
    let store = Arc::new(FlakyStore::default());
    let service = service_on(store.clone(), options(), TEMPLATE).await;
    let reader = Service::new(store.clone(), options()).await.unwrap();
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&calls);
    service.set_change_notifier(move || _ = counter.fetch_add(1, Relaxed));

    let id = service.upsert_rules(specs(TWO)).await.unwrap()[0].id();
    assert!(reader.rule(id).is_none());
    reader.refresh().await.unwrap();
    assert_eq!(passing(&reader, path("/"), 9), 2);
    service.reset_rule(id).await.unwrap();
    reader.refresh().await.unwrap();
    assert_eq!(passing(&reader, path("/"), 9), 2);
    service.delete_rule(id).await.unwrap();
    service.replace_config_rules([]).await.unwrap();
    store.go_down();
    assert!(service.upsert_rules(specs(TWO)).await.is_err());
    assert_eq!((calls.load(Relaxed), service.rule_count()), (4, 0));
}

#[tokio::test(start_paused = true)]
async fn only_a_rule_that_is_enforced_counts_as_one_on_models() {
    let service = service("[]").await;
    for (rule, counts) in [
        ("model: m", true),
        ("model: m, shadow: true", false),
        ("model: m", true),
        ("provider: m", false),
    ] {
        let rules = specs(&format!("[{{ {rule}, period: hour, max_requests: 1 }}]"));
        service.replace_config_rules(rules).await.unwrap();
        assert_eq!(service.has_model_rules(), counts, "{rule}");
    }
}
