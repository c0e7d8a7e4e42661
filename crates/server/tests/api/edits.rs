//! Patches, preconditions and temporary rules.

use serde_json::{Value, json};

use crate::common::{Client, Reply, Server};
use crate::timed::Timed;

const RULES: &str = "/api/v1/rules";

fn budget() -> Value {
    json!({"user_path": "/team", "period": "month", "max_requests": 10, "max_cost": 50})
}

async fn tag_of(api: &Client, id: &str) -> String {
    api.get(&format!("rules/{id}")).await.header("etag").unwrap().to_owned()
}

async fn patch_if(api: &Client, id: &str, headers: &[(&str, &str)], fields: Value) -> Reply {
    api.send_with("PATCH", &format!("{RULES}/{id}"), headers, fields.to_string()).await
}

#[tokio::test]
async fn patches_of_different_fields_do_not_undo_each_other() {
    let api = Server::start("store: memory");
    let id = api.admin.put_rule(budget()).await;
    let patch = |fields| api.admin.patch_rule(&id, fields);
    let (first, second) =
        tokio::join!(patch(json!({"max_requests": 20})), patch(json!({"max_tokens": 900})));
    assert_eq!([first.status, second.status], [200, 200]);
    let rule = patch(json!({"max_cost": null})).await.ok();
    let caps = ["max_requests", "max_tokens", "max_cost"].map(|field| &rule[field]);
    assert_eq!(json!(caps), json!([20, 900, null]));
}

#[tokio::test]
async fn a_write_with_a_stale_tag_is_refused_and_changes_nothing() {
    let server = Server::start("store: memory");
    let api = &server.admin;
    let written = api.put_rules(budget()).await;
    let first_tag = written.header("etag").unwrap().to_owned();
    let id = written.json["rules"][0]["id"].as_str().unwrap();
    api.post(&format!("rules/{id}/reset"), json!({})).await.ok();
    assert_eq!(tag_of(api, id).await, first_tag);

    let if_first = [("if-match", first_tag.as_str())];
    let edited = patch_if(api, id, &if_first, json!({"max_cost": 60})).await;
    assert_eq!(edited.header("etag").unwrap(), tag_of(api, id).await);
    let edited = edited.ok();
    let path = format!("{RULES}/{id}");
    for refused in [
        patch_if(api, id, &if_first, json!({"max_requests": 1})).await,
        api.send_with("PUT", RULES, &if_first, budget().to_string()).await,
        api.send_with("DELETE", &path, &if_first, "").await,
    ] {
        assert_eq!(refused.error(412)["code"], "stale_rule");
    }
    assert_eq!(api.get(&format!("rules/{id}")).await.ok(), edited);

    let last_tag = tag_of(api, id).await;
    let if_last = [("if-match", last_tag.as_str())];
    assert_eq!(api.send_with("DELETE", &path, &if_last, "").await.status, 204);
    api.send_with("PUT", RULES, &if_last, budget().to_string()).await.error(412);
    patch_if(api, id, &if_last, json!({"max_cost": 1})).await.error(404);
    assert_eq!(api.get("rules").await.ok()["rules"], json!([]));
}

#[tokio::test]
async fn of_writers_that_race_with_one_tag_only_one_wins() {
    let server = Server::start("store: memory");
    let id = server.admin.put_rule(budget()).await;
    let tag = tag_of(&server.admin, &id).await;
    let headers = [("if-match", tag.as_str())];
    let write = |cap| patch_if(&server.admin, &id, &headers, json!({"max_tokens": cap}));
    let replies = futures_util::future::join_all((1..=8).map(write)).await;
    let mut statuses = Vec::from_iter(replies.iter().map(|reply| reply.status));
    statuses.sort_unstable();
    assert_eq!(statuses, [200, 412, 412, 412, 412, 412, 412, 412]);
}

#[tokio::test]
async fn lists_of_tags_and_weak_tags_are_compared_as_http_says() {
    let api = Timed::start("").await;
    let id = api.put_rule(budget()).await;
    let cases: [(&[(&str, &str)], u16); 13] = [
        (&[("if-match", "*")], 200),
        (&[("if-match", r#""a,b" ,, W/"c", TAG"#)], 200),
        (&[("if-match", r#""a""#), ("if-match", "TAG")], 200),
        (&[("if-match", "W/TAG")], 412),
        (&[("if-match", r#""a", "b""#)], 412),
        (&[("if-match", "")], 412),
        (&[("if-match", "no-quotes")], 412),
        (&[("if-none-match", r#""a""#)], 200),
        (&[("if-none-match", "*")], 412),
        (&[("if-none-match", r#""a", W/TAG"#)], 412),
        (&[("if-none-match", "no-quotes")], 400),
        (&[("if-match", "TAG"), ("if-none-match", "TAG")], 412),
        (&[("if-match", "*"), ("if-none-match", r#""a""#)], 200),
    ];
    for (cap, (headers, status)) in (100..).zip(cases) {
        let tag = tag_of(&api, &id).await;
        let values = Vec::from_iter(headers.iter().map(|(_, value)| value.replace("TAG", &tag)));
        let names = headers.iter().map(|(name, _)| *name);
        let sent = Vec::from_iter(names.zip(values.iter().map(String::as_str)));
        let reply = patch_if(&api, &id, &sent, json!({"max_requests": cap})).await;
        assert_eq!(reply.status, status, "{headers:?}");
        assert_eq!(tag_of(&api, &id).await != tag, status == 200, "{headers:?}");
    }

    let weak = format!("W/{}", tag_of(&api, &id).await);
    let path = format!("{RULES}/{id}");
    assert_eq!(api.send_with("GET", &path, &[("if-none-match", &weak)], "").await.status, 304);
    api.send_with("GET", &path, &[("if-match", &weak)], "").await.error(412);
}

#[tokio::test]
async fn a_put_can_insist_that_the_rule_is_new_or_that_it_exists() {
    let api = Timed::start("").await;
    let put = async |header, body: Value| {
        api.send_with("PUT", RULES, &[(header, "*")], body.to_string()).await.status
    };
    assert_eq!(put("if-match", budget()).await, 412);
    assert_eq!(put("if-none-match", json!([budget(), {"model": "m", "deny": true}])).await, 400);
    assert_eq!(put("if-none-match", budget()).await, 200);
    assert_eq!(put("if-none-match", budget()).await, 412);
    assert_eq!(put("if-match", budget()).await, 200);
}

#[tokio::test]
async fn a_wrong_edit_is_refused_with_its_field_and_changes_nothing() {
    let server = Server::start("store: memory");
    let api = &server.admin;
    let id = api.put_rule(budget()).await;
    let before = api.get("rules").await.ok();
    for (patch, field) in [
        (json!({"max_cost": "unlimited"}), "max_cost"),
        (json!({"max_cost": -1}), "max_cost"),
        (json!({"max_tokens": "many"}), "max_tokens"),
        (json!({"max_costs": 1}), "max_costs"),
        (json!({"max_requests": null, "max_cost": null}), "max_requests"),
        (json!({"period": "day"}), "period"),
        (json!({"user_path": "/other"}), "user_path"),
        (json!({"time_zone": "Mars/Olympus"}), "time_zone"),
        (json!({"expires_at": "2001-01-01T00:00:00Z"}), "expires_at"),
        (json!({"override": true}), "override"),
    ] {
        let refusal = api.patch_rule(&id, patch.clone()).await;
        let message = refusal.error(400)["message"].as_str().unwrap();
        assert!(message.contains(field), "{patch}: {message}");
    }
    for body in ["", "[]", r#"{"max_cost": 1, "max_cost": 2}"#] {
        api.send("PATCH", &format!("{RULES}/{id}"), body).await.error(400);
    }
    for (rule, field) in [
        (json!({"user_path": "/team/ann", "period": "month", "override": true}), "override"),
        (json!({"category": "ai", "caller": "u:1", "period": "day", "override": true}), "override"),
        (json!({"user_path": "/a", "period": "day", "max_tokens": "unlimited"}), "max_tokens"),
    ] {
        assert_eq!(api.put_rules(rule).await.error(400)["field"], field);
    }
    assert_eq!(api.get("rules").await.ok(), before);
}

#[tokio::test]
async fn an_edit_during_a_raise_outlives_it() {
    let api = Timed::start("").await;
    let id = api.put_rule(budget()).await;
    let end = "2027-03-15T23:30:00Z";
    let raise = json!({"user_path": "/team", "period": "month", "max_cost": 99, "expires_at": end});
    api.put_rule(raise).await;
    let rule = api.patch_rule(&id, json!({"max_requests": 20, "max_cost": 60})).await.ok();
    let caps = [&rule["max_requests"], &rule["max_cost"], &rule["covers"]["max_cost"]];
    assert_eq!(json!(caps), json!([20, 99.0, 60.0]));

    let tag = tag_of(&api, &id).await;
    api.advance(1_800.0).await;
    let limits = api.status("").await["limits"].take();
    assert_eq!(json!([limits["requests"], limits["cost"]]), json!([20, 60.0]));
    api.send_with("DELETE", &format!("{RULES}/{id}"), &[("if-match", &tag)], "").await.error(412);
}

#[tokio::test]
async fn paging_passes_each_override_of_a_category_once() {
    let api = Timed::start("rules: [{ category: ai, period: day, max_requests: 1 }]").await;
    for caller in ["u:1", "u:2", "ip:203.0.113.7"] {
        api.put_rule(
            json!({"category": "ai", "caller": caller, "period": "day", "override": true}),
        )
        .await;
    }
    let mut paged = Vec::new();
    let mut after = String::new();
    for _ in 0..4 {
        let mut page = api.get(&format!("rules?limit=1{after}")).await.ok();
        paged.push(page["rules"][0].take());
        after = format!("&after={}", page["next"].as_str().unwrap_or_default());
    }
    assert_eq!(Value::from(paged), api.get("rules").await.ok()["rules"]);
}

#[tokio::test]
async fn a_temporary_rule_that_would_turn_off_a_switch_is_refused() {
    let server = Server::start("store: memory");
    let api = &server.admin;
    for switch in ["shadow", "strict"] {
        let mut rule = budget();
        rule[switch] = true.into();
        let id = api.put_rule(rule.clone()).await;
        rule["expires_at"] = "2099-01-01T00:00:00Z".into();
        let mut turning_off = rule.clone();
        turning_off[switch] = false.into();
        assert_eq!(api.put_rules(turning_off.clone()).await.error(400)["field"], switch);
        api.put_rule(rule).await;
        let in_a_list = api.put_rules(json!([turning_off])).await;
        assert_eq!(in_a_list.error(400)["field"], format!("[0].{switch}"));
        let patch = json!({"expires_at": "2098-01-01T00:00:00Z", switch: false});
        assert_eq!(api.patch_rule(&id, patch).await.error(400)["field"], switch);
        assert_eq!(
            api.get(&format!("rules/{id}")).await.ok()["expires_at"],
            "2099-01-01T00:00:00Z"
        );
    }
}
