//! What is learned of providers shows in status and the metrics, and outlasts a reload.

use std::fs;

use serde_json::json;

use crate::common::stand_in::{Script, vendor};
use crate::gateway::{CHAT, Gateway};
use crate::metrics::{scrape, value};
use crate::reload::{RELOADED, save};
use crate::shell::operate;

/// A gateway whose one call has failed over from `old`, which rejects the key, to `new`.
async fn after_a_failover() -> Gateway {
    let gateway = Gateway::start(
        "providers:
  - { name: old, api: openai, url: $URL/old, key: revoked-key }
  - { name: new, api: openai, url: $URL/new }
routes: { smart: [old/big, new/big] }",
    );
    gateway.provider.behave(|seen| match seen.target.starts_with("/old") {
        true => Script::json(401, &json!({})),
        false => vendor::answer(seen)
            .header("x-ratelimit-limit-tokens", "200000")
            .header("x-ratelimit-remaining-tokens", "190000")
            .header("x-ratelimit-reset-tokens", "3s"),
    });
    gateway.ask(CHAT, json!({"model": "smart"})).await.expect(200);
    gateway
}

#[tokio::test]
async fn status_and_the_metrics_show_limits_errors_rests_and_failovers() {
    let gateway = after_a_failover().await;
    let shown = operate(&gateway.server, "status").ok();
    let shown = Vec::from_iter(shown.split_whitespace()).join(" ");
    for part in [
        "PROVIDER CALLS 429S ERRORS RESTS FAILOVERS old 1 0 1 1 1 new 1 0 0 0 0",
        "old/big key rejected; next try in",
        "new/big 200,000 tokens in 1m",
    ] {
        assert!(shown.contains(part), "{shown}");
    }

    let metrics = scrape(&gateway).await;
    for (name, label, expected) in [
        ("provider_calls_total", "new", 1.0),
        ("provider_throttled_total", "old", 0.0),
        ("provider_errors_total", "old", 1.0),
        ("provider_rests_total", "old", 1.0),
        ("provider_failovers_total", "old", 1.0),
        ("provider_resting", "key_rejected", 1.0),
        ("provider_limit", "tokens", 200_000.0),
        ("provider_limit_period_seconds", "tokens", 60.0),
    ] {
        assert_eq!(value(&metrics, name, label), expected, "{name}");
    }
}

#[tokio::test]
async fn a_reload_forgets_only_the_provider_whose_key_has_changed() {
    let gateway = after_a_failover().await;
    let config = fs::read_to_string(gateway.server.folder().join("config.yaml")).unwrap();
    save(&gateway.server, &config.replace("revoked-key", "fresh-key"), RELOADED).await;
    let providers = gateway.server.admin.get("status").await.ok()["providers"].take();
    assert_eq!(providers[0]["models"], json!([]));
    assert_eq!(providers[1]["models"][0]["limits"][0]["limit"], 200_000);
}
