//! What is spent stays spent through raises and edits.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::common::{Client, Server, eventually};
use crate::gateway::{CHAT, Gateway};

pub const EACH_CHILD: &str = "store: memory
rules: [{ user_path: /team, per_child: true, period: month, max_cost: 50 }]";
pub const ANN: &str = "/team/ann";

pub async fn spend(api: &Client, path: &str, dollars: f64) {
    api.post("record", json!({"user_path": path, "cost": dollars})).await.ok();
}

/// Dollars used, and the cap on them.
pub async fn spent(api: &Client, path: &str) -> (f64, Option<f64>) {
    let status = api.status(&format!("user_path={path}")).await;
    (status["cost_used"].as_f64().unwrap(), status["limits"]["cost"].as_f64())
}

pub async fn admits(api: &Client, request: Value) -> bool {
    let reply = api.post("acquire", request).await;
    assert!([200, 429].contains(&reply.status), "{reply:?}");
    reply.status == 200
}

async fn admitted_of_ten(api: &Client, request: Value) -> usize {
    let mut admitted = 0;
    for _ in 0..10 {
        admitted += usize::from(admits(api, request.clone()).await);
    }
    admitted
}

/// Makes calls of a dollar each until one is refused.
async fn spend_all(api: &Client, path: &str) {
    for _ in 0..300 {
        let reply = api.post("acquire", json!({"user_path": path})).await;
        if reply.status == 429 {
            return;
        }
        api.post("settle", json!({"reservation": reply.ok()["reservation"], "cost": 1})).await.ok();
    }
    panic!("{path} is never refused");
}

fn raise_to(dollars: u64) -> Value {
    let end = Timestamp::now() + Duration::from_secs(3_600);
    json!({"user_path": ANN, "period": "month", "override": true, "max_cost": dollars, "expires_at": end})
}

#[tokio::test]
async fn what_a_child_spends_under_a_raise_still_counts_when_it_ends() {
    let server = Server::start(EACH_CHILD);
    let api = &server.admin;
    spend(api, ANN, 45.0).await;
    let id = api.put_rule(raise_to(100)).await;
    spend_all(api, ANN).await;
    assert_eq!(spent(api, ANN).await, (100.0, Some(100.0)));

    let status = api.status("user_path=/team/ann").await;
    let template = status["template"].as_str().unwrap();
    assert_eq!([&status["rule"]["id"], &status["child"]], [&id, ANN]);
    let children = api.get(&format!("rules/{template}/children")).await.ok();
    assert_eq!(children["children"], json!([status]));
    let row = api.get(&format!("overview/rules?search={template}")).await.ok()["rules"][0].take();
    assert_eq!(json!([row["rule"]["id"], row["children"]]), json!([template, 1]));

    let soon = Timestamp::now() + Duration::from_secs(2);
    api.patch_rule(&id, json!({ "expires_at": soon })).await.ok();
    eventually("the raise ends", async || spent(api, ANN).await.1 == Some(50.0)).await;
    assert_eq!(spent(api, ANN).await.0, 100.0);
    assert!(!admits(api, json!({"user_path": ANN})).await);
}

#[tokio::test]
async fn a_child_stops_at_the_typed_total_however_often_it_is_raised() {
    let server = Server::start(EACH_CHILD);
    let api = &server.admin;
    spend(api, ANN, 30.0).await;
    let typed = raise_to(80);
    spend(api, ANN, 15.0).await;
    api.put_rule(typed).await;
    spend_all(api, ANN).await;
    assert_eq!(spent(api, ANN).await.0, 80.0);
    for _ in 0..2 {
        api.put_rule(raise_to(100)).await;
        spend_all(api, ANN).await;
        assert_eq!(spent(api, ANN).await.0, 100.0);
    }
}

#[tokio::test]
async fn an_override_has_the_caps_and_zone_that_it_leaves_out_unless_it_lifts_them() {
    let server = Server::start(
        "store: memory
rules:
  - { user_path: /team, per_child: true, period: day, time_zone: Asia/Tokyo, max_requests: 2, max_cost: 5 }
  - { user_path: /team/ann, override: true, period: day, max_requests: 90 }
  - { user_path: /team/cy, override: true, period: day, max_cost: unlimited }",
    );
    let api = &server.admin;
    for path in [ANN, "/team/cy"] {
        spend(api, path, 5.0).await;
    }
    let refused = api.post("acquire", json!({"user_path": ANN})).await;
    assert_eq!(refused.error(429)["dimension"], "cost");
    let status = api.status("user_path=/team/ann").await;
    assert_eq!(status["limits"]["requests"], 90);
    assert!(status["window_end"].as_str().unwrap().ends_with("T15:00:00Z"), "{status}");

    assert_eq!(spent(api, "/team/cy").await, (5.0, None));
    assert_eq!(admitted_of_ten(api, json!({"user_path": "/team/cy"})).await, 2);
}

#[tokio::test]
async fn one_caller_or_one_match_is_raised_alone() {
    let server = Server::start(
        "store: memory
rules:
  - { category: search, period: month, max_requests: 2 }
  - { user_path: /orgs/*/bots, period: month, max_requests: 2 }",
    );
    let api = &server.admin;
    let by_caller = |caller| json!({"category": "search", "caller": caller});
    let by_path = |path| json!({"user_path": path});
    for (raised, other) in
        [(by_caller("u:1"), by_caller("u:2")), (by_path("/orgs/a/bots"), by_path("/orgs/b/bots"))]
    {
        assert_eq!(admitted_of_ten(api, raised.clone()).await, 2);
        let mut rule = raised.clone();
        rule["period"] = "month".into();
        rule["override"] = true.into();
        rule["max_requests"] = 5.into();
        api.put_rule(rule).await;
        assert_eq!(admitted_of_ten(api, raised).await, 3);
        assert_eq!(admitted_of_ten(api, other).await, 2);
    }
}

#[tokio::test]
async fn a_new_zone_window_or_filter_keeps_what_is_used() {
    let mut server = Server::start("rules: [{ user_path: /team, period: month, max_cost: 500 }]");
    spend(&server.admin, "/team", 480.0).await;
    let id = server.admin.status("").await["rule"]["id"].take();
    for edit in [
        json!({"time_zone": "America/New_York"}),
        json!({"only_model": ["gpt-4o"]}),
        json!({"only_provider": ["openai"]}),
        json!({"window": "sliding"}),
        json!({"time_zone": "Asia/Tokyo", "only_model": null}),
    ] {
        server.admin.patch_rule(id.as_str().unwrap(), edit.clone()).await.ok();
        assert_eq!(server.admin.status("").await["cost_used"], 480.0, "{edit}");
    }
    server.stop();
    server.start_again();
    assert_eq!(server.admin.status("").await["cost_used"], 480.0);
}

#[tokio::test]
async fn a_cost_cap_that_is_added_later_sees_what_the_tokens_cost() {
    let server = Server::start(
        "store: memory
prices: { house: { input: 2.5, output: 10 } }
rules: [{ user_path: /team, period: month, max_tokens: 100_000_000 }]",
    );
    let api = &server.admin;
    let ask = json!({"user_path": "/team", "model": "house"});
    let reservation = api.post("acquire", ask.clone()).await.ok()["reservation"].take();
    let usage =
        json!({"reservation": reservation, "input_tokens": 1_000_000, "output_tokens": 1_000_000});
    api.post("settle", usage).await.ok();

    let id = api.status("").await["rule"]["id"].take();
    api.patch_rule(id.as_str().unwrap(), json!({"max_cost": 5})).await.ok();
    assert_eq!(spent(api, "/team").await, (12.5, Some(5.0)));
    assert!(!admits(api, ask).await);
}

#[tokio::test]
async fn the_spellings_of_a_model_share_its_cap_in_the_api_forward_auth_and_the_proxy() {
    const SPELLINGS: [&str; 4] =
        ["gpt-4o-2024-08-06", "gpt-4o-latest", "gpt-4o:nitro", "openai/gpt-4o"];
    let gateway = Gateway::start(
        "rules:\n  - { model: gpt-4o, name: capped, period: $LONG, max_requests: 2 }",
    );
    let api = &gateway.server.admin;
    for front in ["api", "forward auth", "proxy"] {
        let ask = async |model: &str| match front {
            "api" => api.post("acquire", json!({ "model": model })).await.status,
            "forward auth" => api.get(&format!("forward-auth?model={model}")).await.status,
            _ => gateway.ask(CHAT, json!({ "model": model })).await.status,
        };
        let mut statuses = Vec::new();
        for model in SPELLINGS.into_iter().cycle().take(10) {
            statuses.push(ask(model).await);
        }
        assert_eq!(statuses, [200, 200, 429, 429, 429, 429, 429, 429, 429, 429], "{front}");
        assert_eq!(ask("gpt-4o-mini").await, 200, "{front}");
        api.post("reset", json!({})).await.ok();
    }
}
