//! The list of the models that a caller may use.

use serde_json::{Value, json};

use crate::common::stand_in::Script;
use crate::gateway::{ALICE, BOB, CHAT, Gateway, call};

fn names(models: &Value, field: &str) -> Vec<String> {
    let models = models.as_array().unwrap().iter();
    models.map(|model| model[field].as_str().unwrap().to_owned()).collect()
}

fn list_of(ids: &[&str]) -> Value {
    let data: Vec<_> = ids.iter().map(|id| json!({"id": id, "owned_by": "them"})).collect();
    json!({"object": "list", "data": data})
}

async fn list(gateway: &Gateway, key: &str) -> Value {
    gateway.send(call("GET", "/v1/models", key), "").await.expect(200).json()
}

#[tokio::test]
async fn it_has_the_routes_and_every_provider_of_the_api_less_the_callers_bans() {
    let gateway = Gateway::start(
        "providers:
  - { name: cloud, api: openai, url: $URL/cloud }
  - { name: local, api: openai, url: $URL/local }
  - { name: broken, api: openai, url: $URL/broken }
  - { name: claude, api: anthropic, url: $URL/claude }
routes: { Best: [cloud/o1-pro], any: [cloud/o1-pro, cloud/gpt-4o], writer: [claude/opus] }
rules:
  - { user_path: /team/bob, only_model: ['o1-*'], deny: true }
  - { user_path: /team/bob, name: no-local, only_provider: [local], deny: true }",
    );
    gateway.provider.behave(|seen| match seen.target.as_str() {
        "/cloud/models" => Script::json(200, &list_of(&["gpt-4o", "o1-pro", "local/twin"])),
        "/local/models" => Script::json(200, &list_of(&["llama"])),
        "/broken/models" => Script::json(500, &json!({})),
        _ => Script::json(200, &json!({})),
    });
    let all = list(&gateway, ALICE).await;
    let ids = names(&all["data"], "id");
    assert_eq!(ids, ["Best", "any", "gpt-4o", "o1-pro", "cloud/local/twin", "local/llama"]);
    assert_eq!(all["data"][2]["owned_by"], "them");
    let of_bob = list(&gateway, BOB).await;
    assert_eq!(names(&of_bob["data"], "id"), ["any", "gpt-4o", "cloud/local/twin"]);

    gateway.ask(CHAT, json!({"model": ids[4]})).await.expect(200);
    let sent = gateway.provider.last();
    assert!(sent.target.starts_with("/cloud/") && sent.json()["model"] == "local/twin");
}

#[tokio::test]
async fn anthropics_and_geminis_pages_are_joined_into_one() {
    let gateway = Gateway::start("routes: { writer: [anthropic/a], reader: [gemini/a] }");
    gateway.provider.behave(|seen| {
        let page = match seen.target.as_str() {
            "/v1/models" => json!({"data": [{"id": "a"}], "has_more": true, "last_id": "a"}),
            "/v1/models?after_id=a" => json!({"data": [{"id": "b"}], "has_more": false}),
            "/v1beta/models" => json!({"models": [{"name": "models/a"}], "nextPageToken": "x="}),
            "/v1beta/models?pageToken=x%3D" => json!({"models": [{"name": "models/b"}]}),
            _ => json!({}),
        };
        Script::json(200, &page)
    });
    let request = call("GET", "/v1/models?limit=1", ALICE).header("anthropic-version", "1");
    let page = gateway.send(request, "").await.expect(200).json();
    assert_eq!(names(&page["data"], "id"), ["writer", "a", "b"]);
    assert!(page["has_more"] == false && page["last_id"] == "b");

    let page = gateway.send(call("GET", "/v1beta/models", ALICE), "").await.expect(200).json();
    assert_eq!(names(&page["models"], "name"), ["models/reader", "models/a", "models/b"]);
}

#[tokio::test]
async fn with_nothing_to_list_the_providers_own_error_is_shown() {
    let gateway = Gateway::start("");
    gateway.provider.always(Script::json(500, &json!({"error": "out of order"})));
    let answer = gateway.send(call("GET", "/v1/models", ALICE), "").await.expect(500);
    assert_eq!(answer.json()["error"], "out of order");
}
