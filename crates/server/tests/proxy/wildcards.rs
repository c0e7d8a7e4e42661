//! A route's name and targets may end in `*`.

use serde_json::json;

use crate::common::stand_in::{Script, vendor};
use crate::gateway::{ALICE, CHAT, Gateway, MESSAGES, call};
use crate::routes::fail_at;

fn start(routes: &str) -> Gateway {
    Gateway::start(&format!(
        "providers:
  - {{ name: a, api: openai, url: $URL/a }}
  - {{ name: b, api: openai, url: $URL/b }}
  - {{ name: c, api: anthropic, url: $URL/c }}
routes: {routes}"
    ))
}

/// The provider and the model that serve a call for `model`.
async fn served(gateway: &Gateway, path: &str, model: &str) -> String {
    gateway.ask(path, json!({"model": model, "max_tokens": 9})).await.expect(200);
    let seen = gateway.provider.last();
    format!("{}/{}", &seen.target[1..2], seen.json()["model"].as_str().unwrap())
}

#[tokio::test]
async fn every_model_that_it_covers_fails_over() {
    let gateway = start(r#"{ "gpt-*": [a/gpt-*, b/gpt-*] }"#);
    assert_eq!(served(&gateway, CHAT, "gpt-4o").await, "a/gpt-4o");
    fail_at(&gateway, "/a", Script::json(503, &json!({})));
    assert_eq!(served(&gateway, CHAT, "gpt-4o").await, "b/gpt-4o");
    assert_eq!(served(&gateway, CHAT, "GPT-5-Mini").await, "b/gpt-5-Mini");
    gateway.ask(CHAT, json!({"model": "o3"})).await.expect(503);
}

#[tokio::test]
async fn the_closest_name_wins_and_a_providers_prefix_keeps_its_meaning() {
    let gateway = start(
        r#"{ "*": b/*, "gpt-*": b/azure-*, "gpt-4*": a/old, gpt-4o: a/exact, "b/x-*": a/*, "my-*": a/* }"#,
    );
    let cases = [
        ("llama", "b/llama"),
        ("gpt-5", "b/azure-5"),
        ("gpt-4.1", "a/old"),
        ("gpt-4", "a/old"),
        ("gpt-4o", "a/exact"),
        ("a/llama", "a/llama"),
        ("meta/llama", "b/meta/llama"),
        ("b/x-1", "a/1"),
        ("gpté", "b/gpté"),
    ];
    for (model, target) in cases {
        assert_eq!(served(&gateway, CHAT, model).await, target);
    }
    assert_eq!(served(&gateway, MESSAGES, "claude").await, "c/claude");
    for model in ["my-", "my- gpt-4o"] {
        gateway.ask(CHAT, json!({"model": model})).await.expect(400);
    }
}

#[tokio::test]
async fn weights_hold_over_its_models_and_rules_see_each_by_name() {
    let gateway = start(
        r#"{ "m*": { a/m*: 2, b/m*: 1 } }
rules:
  - { model: m9, deny: true }"#,
    );
    let mut targets = Vec::new();
    for model in ["m1", "m2", "m3"] {
        targets.push(served(&gateway, CHAT, model).await);
    }
    assert_eq!(targets, ["a/m1", "b/m2", "a/m3"]);
    gateway.ask(CHAT, json!({"model": "m9"})).await.expect(403);
}

#[tokio::test]
async fn the_list_of_models_has_the_names_that_it_covers_once() {
    let gateway = start(r#"{ "gpt-*": [a/gpt-*, b/az-*] }"#);
    gateway.provider.behave(|seen| {
        let list = |ids: [&str; 2]| json!({"data": ids.map(|id| json!({"id": id}))});
        match seen.target.as_str() {
            "/a/models" => Script::json(200, &list(["gpt-4o", "o3"])),
            "/b/models" => Script::json(200, &list(["az-4o", "az-5"])),
            _ => vendor::answer(seen),
        }
    });
    let list = gateway.send(call("GET", "/v1/models", ALICE), "").await.expect(200).json();
    let ids = Vec::from_iter(list["data"].as_array().unwrap().iter().map(|model| &model["id"]));
    assert_eq!(ids, ["gpt-4o", "a/gpt-4o", "o3", "b/az-4o", "gpt-5", "b/az-5"]);
}
