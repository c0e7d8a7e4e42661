//! Models that a provider may run beside the one asked for, or with none asked for.

use serde_json::{Value, json};

use crate::common::stand_in::Script;
use crate::gateway::{BOB, CHAT, Gateway, call, post, prompt};

fn ways_to_name(model: &str) -> [Value; 8] {
    [
        json!({"models": ["gpt-4o", model], "route": "fallback"}),
        json!({"fallbacks": [{"max_tokens": 5, "model": model}]}),
        json!({"fallbacks": [model]}),
        json!({"context_window_fallbacks": [{"gpt-4o": [model]}]}),
        json!({"content_policy_fallbacks": [model]}),
        json!({"providerOptions": {"gateway": {"order": ["a"], "models": [model]}}}),
        json!({"tools": [{"type": "advisor_20260301", "model": model}]}),
        json!({"tools": [{"type": "openrouter:advisor", "parameters": {"model": model}}]}),
    ]
}

#[tokio::test]
async fn fallbacks_and_tools_escape_no_rule() {
    let gateway = Gateway::start(
        "rules:
  - { user_path: /team, only_model: ['banned-*'], deny: true }
  - { user_path: /team, only_model: filtered, period: day, max_tokens: 100000 }
  - { model: openai/capped, period: day, max_requests: 100 }
  - { model: watched, period: day, max_requests: 1, shadow: true }
  - { model: 'gpt-*', period: day, max_requests: 100 }",
    );
    for (model, code) in [
        ("Banned-1", "denied"),
        ("filtered", "other_model_limited"),
        ("capped", "other_model_limited"),
    ] {
        for way in ways_to_name(model) {
            let error = gateway.ask(CHAT, way).await.expect(403).json()["error"].take();
            assert_eq!(error["code"], code);
            assert!(error["message"].as_str().unwrap().contains(model), "{error}");
        }
    }
    gateway.ask(CHAT, json!({"Models": ["banned-1"]})).await.expect(400);
    gateway.ask(CHAT, json!({"models": vec!["a"; 65]})).await.expect(400);
    assert_eq!((gateway.provider.calls(), gateway.used("all").await), (0, (0, 0)));

    let own_schema = json!({"tools": [{"input_schema": {"default": {"model": "banned-1"}}}]});
    for way in ["gpt-4o-mini", "watched"].into_iter().flat_map(ways_to_name).chain([own_schema]) {
        gateway.ask(CHAT, way.clone()).await.expect(200);
        assert_eq!(gateway.provider.last().json(), prompt(way));
    }
}

#[tokio::test]
async fn the_provider_may_pick_a_fallback_only_where_no_rule_goes_by_model() {
    let gateway =
        Gateway::start("rules:\n  - { user_path: /team/alice, only_model: a, deny: true }");
    for way in [json!({"fallbacks": "default"}), json!({"route": "fallback"})] {
        gateway.ask(CHAT, way.clone()).await.expect(403);
        gateway.send(call("POST", CHAT, BOB), prompt(way).to_string()).await.expect(200);
    }
    gateway.server.admin.put_rules(json!({"model": "a", "deny": true})).await.ok();
    let body = prompt(json!({"fallbacks": "default"})).to_string();
    gateway.send(call("POST", CHAT, BOB), body).await.expect(403);
}

#[tokio::test]
async fn a_fallback_needs_a_price_and_is_charged_at_it() {
    let gateway = Gateway::start(
        "prices: { house: { input: 0, output: 0 }, house-pro: { input: 1000, output: 2000 } }
rules:
  - { user_path: /team, name: money, period: $LONG, max_cost: 10 }",
    );
    let unpriced = json!({"model": "house", "models": ["unheard-of"]});
    assert!(gateway.ask(CHAT, unpriced).await.expect(403).text().contains("unheard-of"));
    for (served, cost) in [("house-2027", 0.0), ("house-pro-2027", 0.2)] {
        let usage = json!({"prompt_tokens": 100, "completion_tokens": 50});
        gateway.provider.always(Script::json(200, &json!({"model": served, "usage": usage})));
        gateway.ask(CHAT, json!({"model": "house", "models": ["house-pro"]})).await.expect(200);
        assert_eq!(gateway.status("money").await["cost_used"], cost);
    }
}

#[tokio::test]
async fn a_call_with_no_model_takes_the_fallback_price_or_is_refused() {
    const MONEY: &str = "rules:\n  - { name: money, period: $LONG, max_cost: 10 }";
    let strict = Gateway::start(MONEY);
    let lenient = Gateway::start(&format!("fallback_price: {{ input: 1000, output: 0 }}\n{MONEY}"));
    lenient.provider.always(Script::json(200, &json!({"usage": {"input_tokens": 100}})));
    for (path, cost) in [("/v1/images/generations", 0.1), ("/v1/moderations", 0.2)] {
        let body = r#"{"prompt":"a cat"}"#;
        assert!(strict.send(post(path), body).await.expect(403).text().contains("names no model"));
        lenient.send(post(path), body).await.expect(200);
        assert_eq!(lenient.status("money").await["cost_used"], cost);
    }
}
