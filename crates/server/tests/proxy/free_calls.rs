//! Calls that cost nothing.

use serde_json::json;

use crate::common::stand_in::{Script, Step, vendor};
use crate::gateway::{ALICE, BOB, CHAT, Gateway, MESSAGES, RESPONSES, call, hello, post, prompt};

const COUNT: &str = "/v1/messages/count_tokens";

async fn make_every_free_call(gateway: &Gateway) {
    for path in ["/v1/models", "/v1/models/gpt-4o", "/v1beta/models", "/v1/responses/resp_1"] {
        gateway.send(call("GET", path, ALICE), "").await.expect(200);
    }
    for path in [COUNT, "/v1/responses/input_tokens", "/v1beta/models/gemini-2.5-pro:countTokens"] {
        gateway.ask(path, json!({})).await.expect(200);
    }
    gateway.send(post("/v1/responses/resp_1/cancel"), "").await.expect(200);
}

#[tokio::test]
async fn they_pass_a_spent_cap_of_any_kind_and_count_nowhere() {
    for cap in ["max_cost: 0.0001", "max_tokens: 100", "max_requests: 1"] {
        let gateway =
            Gateway::start(&format!("rules:\n  - {{ user_path: /team, period: $LONG, {cap} }}"));
        gateway.ask(RESPONSES, json!({})).await.expect(200);
        gateway.ask(RESPONSES, json!({})).await.expect(429);
        make_every_free_call(&gateway).await;
        assert_eq!(gateway.used("all").await, (1, 150));
    }
}

#[tokio::test]
async fn they_need_no_slot() {
    let gateway =
        Gateway::start("rules:\n  - { user_path: /team, period: concurrent, max_requests: 1 }");
    gateway.ask(RESPONSES, json!({})).await.expect(200);
    gateway.provider.behave(|seen| vendor::answer(seen).interrupted(1, Step::hang()));
    let _running = gateway.open(post(CHAT), prompt(json!({"stream": true})).to_string()).await;
    gateway.provider.behave(vendor::answer);
    gateway.send(post(CHAT), hello()).await.expect(429);
    make_every_free_call(&gateway).await;
}

#[tokio::test]
async fn counting_tokens_leaves_a_request_limit_to_the_messages() {
    let gateway =
        Gateway::start("rules:\n  - { user_path: /team, period: minute, max_requests: 20 }");
    for _ in 0..26 {
        gateway.ask(COUNT, json!({})).await.expect(200);
    }
    let message = gateway.ask(MESSAGES, json!({})).await.expect(200);
    assert_eq!(message.header("anthropic-ratelimit-requests-remaining"), "19");
}

#[tokio::test]
async fn a_ban_still_refuses_them() {
    let gateway = Gateway::start(
        "routes: { either: [anthropic/claude-opus-4-1, anthropic/claude-haiku-4-5] }
rules:
  - { user_path: /team/alice, only_model: ['claude-opus-*'], deny: true }
  - { user_path: /team/bob, deny: true }",
    );
    gateway.ask(COUNT, json!({"model": "claude-opus-4-1"})).await.expect(403);
    gateway.send(call("GET", "/v1/models", BOB), "").await.expect(403);
    assert_eq!(gateway.provider.calls(), 0);
    gateway.ask(COUNT, json!({"model": "either"})).await.expect(200);
    assert_eq!(gateway.provider.last().json()["model"], "claude-haiku-4-5");
}

#[tokio::test]
async fn each_caller_has_an_allowance_of_them() {
    let gateway = Gateway::start("free_calls_per_minute: 1");
    gateway.ask(COUNT, json!({})).await.expect(200);
    let refusal = gateway.send(call("GET", "/v1/models", ALICE), "").await.expect(429);
    assert!(refusal.text().contains("free_calls_per_minute"), "{}", refusal.text());
    assert!((1..=60).contains(&refusal.header("retry-after").parse().unwrap()));
    gateway.send(call("GET", "/v1/models", BOB), "").await.expect(200);
    gateway.ask(MESSAGES, json!({})).await.expect(200);
}

#[tokio::test]
async fn a_providers_429_for_one_moves_it_on_and_rests_no_target() {
    let gateway = Gateway::start("routes: { either: [anthropic/first, anthropic/second] }");
    gateway.provider.behave(|seen| match seen.json()["model"].as_str() {
        Some("first") if seen.target == COUNT => {
            Script::json(429, &json!({})).header("retry-after", "3600")
        }
        _ => vendor::answer(seen),
    });
    gateway.ask(COUNT, json!({"model": "either"})).await.expect(200);
    assert_eq!(gateway.provider.last().json()["model"], "second");
    gateway.ask(MESSAGES, json!({"model": "either"})).await.expect(200);
    assert_eq!(gateway.provider.last().json()["model"], "first");
}
