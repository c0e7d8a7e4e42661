use serde_json::{Value, json};

use crate::common::{Client, Reply};
use crate::timed::Timed;

fn rule(path: &str, max_requests: u64) -> Value {
    json!({"user_path": path, "period": "minute", "max_requests": max_requests})
}

async fn delete(api: &Client, rule: &Value) -> Reply {
    api.send("DELETE", &format!("/api/v1/rules/{}", rule["id"].as_str().unwrap()), "").await
}

#[tokio::test]
async fn a_rule_is_written_in_either_spelling_and_keeps_its_counts_when_edited() {
    let api = Timed::start("").await;
    let first = api.put_rules(rule("team/", 5)).await.ok()["rules"][0].take();
    assert_eq!(
        [&first["scope"], &first["subject"], &first["source"]],
        ["user_path", "/team", "manual"]
    );
    assert_eq!(first["period_seconds"], 60);
    api.reserve(json!({"user_path": "/team"})).await;

    api.advance(1.0).await;
    let edit =
        json!({"scope": "user_path", "subject": "/team", "period_seconds": 60, "max_requests": 2});
    let second = api.put_rules(edit).await.ok()["rules"][0].take();
    assert_eq!((&second["id"], &second["created_at"]), (&first["id"], &first["created_at"]));
    assert_ne!(second["updated_at"], first["updated_at"]);
    assert_eq!(api.status("").await["requests_remaining"], 1);
    assert_eq!(api.get(&format!("rules/{}", first["id"].as_str().unwrap())).await.ok(), second);

    assert_eq!(delete(&api, &first).await.status, 204);
    delete(&api, &first).await.error(404);
}

#[tokio::test]
async fn a_listing_can_be_sent_back_as_it_is() {
    let api = Timed::start("").await;
    let written =
        api.put_rules(json!([rule("/a", 1), {"model": "GPT-4o", "deny": true}])).await.ok();
    assert_eq!(api.put_rules(written.clone()).await.ok(), written);
}

#[tokio::test]
async fn a_list_with_one_wrong_rule_changes_nothing() {
    let api = Timed::start("").await;
    for (wrong, field) in [
        (rule("/b", 0), "[1].max_requests"),
        (json!({"user_path": "/b", "period": "fortnight"}), "[1].period"),
        (json!({"user_path": "/b", "max_reqests": 1}), "[1].max_reqests"),
    ] {
        assert_eq!(api.put_rules(json!([rule("/a", 1), wrong])).await.error(400)["field"], field);
    }
    api.put_rules(json!([rule("/a", 1), rule("/a", 2)])).await.error(400);
    assert_eq!(api.get("rules").await.ok(), json!({"rules": []}));
}

#[tokio::test]
async fn a_config_rule_can_be_covered_but_not_deleted() {
    let api = Timed::start(&json!({"rules": [rule("/a", 1)]}).to_string()).await;
    let configured = api.get("rules").await.ok()["rules"][0].take();
    delete(&api, &configured).await.error(409);

    api.put_rules(rule("/a", 9)).await.ok();
    assert_eq!(api.status("").await["requests_remaining"], 9);
    assert_eq!(delete(&api, &configured).await.status, 204);
    assert_eq!(api.status("").await["requests_remaining"], 1);
}

#[tokio::test]
async fn a_reset_clears_one_child_one_rule_or_all() {
    let api = Timed::start("").await;
    let mut each = rule("/a", 1);
    each["per_child"] = true.into();
    let written = api.put_rules(json!([each, rule("/b", 1)])).await.ok();
    let reset = format!("rules/{}/reset", written["rules"][0]["id"].as_str().unwrap());
    let admitted = async || {
        let ask = |path| api.post("acquire", json!({"user_path": path}));
        [ask("/a/x").await, ask("/a/y").await, ask("/b").await].map(|reply| reply.status == 200)
    };
    assert_eq!(admitted().await, [true, true, true]);
    api.post(&reset, json!({"child": "/a/x"})).await.ok();
    assert_eq!(admitted().await, [true, false, false]);
    api.send("POST", &format!("/api/v1/{reset}"), "").await.ok();
    assert_eq!(admitted().await, [true, true, false]);
    api.post("reset", json!({"user_path": "/b"})).await.error(400);
    api.post("rules/0123456789abcdef/reset", json!({})).await.error(404);
    assert_eq!(admitted().await, [false, false, false]);
    api.send("POST", "/api/v1/reset", "").await.ok();
    assert_eq!(admitted().await, [true, true, true]);
}

#[tokio::test]
async fn listings_are_complete_unless_they_are_paged() {
    let api = Timed::start("").await;
    api.put_rules((0..2_500).map(|n| rule(&format!("/t/{n}"), 1)).collect()).await.ok();
    for (call, list) in [("rules", "rules"), ("status", "statuses")] {
        let whole = api.get(call).await.ok();
        assert_eq!(whole[list].as_array().unwrap().len(), 2_500);
        let (mut paged, mut after) = (Vec::new(), String::new());
        loop {
            let page = api.get(&format!("{call}?limit=1000{after}")).await.ok();
            paged.extend_from_slice(page[list].as_array().unwrap());
            let Some(next) = page["next"].as_str() else { break };
            after = format!("&after={next}");
        }
        assert_eq!(Value::from(paged), whole[list]);
    }
}

#[tokio::test]
async fn paging_goes_on_after_a_rule_that_was_deleted() {
    let api = Timed::start("").await;
    api.put_rules(json!([{"user_path": "/a", "deny": true}, rule("/b", 1)])).await.ok();
    let page = api.get("rules?limit=1").await.ok();
    delete(&api, &page["rules"][0]).await;
    let rest = api.get(&format!("rules?after={}", page["next"].as_str().unwrap())).await.ok();
    assert_eq!(rest["rules"][0]["subject"], "/b");
}
