//! Routes leave a target that cannot serve, and the operator hears of it.

use serde_json::{Value, json};

use crate::common::eventually;
use crate::common::stand_in::{Script, vendor};
use crate::gateway::{CHAT, GENERATE, Gateway};
use crate::routes::{ask, called, fail_at, start};

pub async fn provider(gateway: &Gateway, name: &str) -> Value {
    gateway.server.admin.get(&format!("status?provider={name}")).await.ok()["providers"][0].take()
}

pub async fn expect_in_log(gateway: &Gateway, line: &str) {
    eventually(line, async || gateway.server.output().contains(line)).await;
}

#[tokio::test]
async fn a_target_that_rejects_the_key_or_has_no_credit_is_left_at_once() {
    let error = |error: Value| json!({ "error": error });
    let failures = [
        (401, error(json!({"message": "Incorrect API key: secret-a"})), "key_rejected"),
        (402, json!({}), "quota_spent"),
        (429, error(json!({"code": "insufficient_quota"})), "quota_spent"),
        (400, error(json!({"message": "Your credit balance is too low."})), "quota_spent"),
    ];
    for (status, body, cause) in failures {
        let gateway = start("[a/big, b/small]", "max_wait: 10m");
        fail_at(&gateway, "/a", Script::json(status, &body));
        ask(&gateway).await.expect(200);
        ask(&gateway).await.expect(200);
        assert_eq!(called(&gateway), "abb");
        assert_eq!(gateway.used("all").await, (2, 300));

        let report = provider(&gateway, "a").await;
        assert_eq!([&report["calls"], &report["rests"], &report["failovers"]], [1; 3]);
        assert_eq!(report["models"][0]["rest"]["cause"], cause);
        expect_in_log(&gateway, &format!("the provider a (big) answered {status}")).await;
        expect_in_log(&gateway, "the provider a (big) rests for 60s").await;
        expect_in_log(&gateway, "fails over from the provider a (big) to the provider b").await;
        assert!(!gateway.server.output().contains("secret-a"));

        // A call with no other target does not wait, and its caller gets the provider's answer.
        gateway.ask(CHAT, json!({"model": "a/big"})).await.expect(status);
    }
}

#[tokio::test]
async fn a_target_that_keeps_failing_or_cannot_be_reached_is_left() {
    let gateway = start("[down/x, a/big, b/small]", "");
    fail_at(&gateway, "/a", Script::json(503, &json!({})));
    for _ in 0..5 {
        ask(&gateway).await.expect(200);
    }
    assert_eq!(called(&gateway), "ababababb");
    assert_eq!(provider(&gateway, "a").await["errors"], 4);
    assert_eq!(provider(&gateway, "down").await["models"][0]["rest"]["cause"], "unreachable");
}

#[tokio::test]
async fn a_429_about_one_requests_size_rests_nothing() {
    let gateway = start("[a/big]", "max_wait: 10m");
    let message =
        "Request too large for big on tokens per min (TPM): Limit 30000, Requested 50000.";
    let too_large = Script::json(429, &json!({"error": {"message": message}}));
    gateway.provider.always(too_large.header("retry-after", "100"));
    assert!(ask(&gateway).await.expect(429).text().contains("Request too large"));
    gateway.provider.behave(vendor::answer);
    ask(&gateway).await.expect(200);
    let report = provider(&gateway, "a").await;
    assert_eq!([&report["calls"], &report["throttled"], &report["rests"]], [2, 1, 0]);
}

#[tokio::test]
async fn geminis_retry_delay_is_the_length_of_its_rest() {
    let gateway = Gateway::start("");
    let detail = json!({"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "45s"});
    gateway.provider.always(Script::json(429, &json!({"error": {"details": [detail]}})));
    gateway.ask(GENERATE, json!({})).await.expect(429);
    expect_in_log(&gateway, "(gemini-2.5-flash) rests for 45s, since it answered 429").await;
    assert_eq!(provider(&gateway, "gemini").await["models"][0]["rest"]["cause"], "throttled");
}
