//! A manager and a viewer of `/eng/ads` try to get beyond their path.

use serde_json::{Value, json};
use tokenweir::{Rule, RuleSpec};

use crate::common::{Client, Reply, Server, eventually};

/// All that belongs to others has `secret` in its name. One of them begins as `/eng/ads` does.
const CONFIG: &str = "store: memory
rules:
  - { user_path: /eng, name: secret-total, period: month, max_cost: 9000, alert_at: 0.001 }
  - { user_path: /eng, per_child: true, period: month, max_cost: 100, alert_at: 0.01 }
  - user_path: /eng/*
    per_child: true
    period: week
    max_requests: 2
    plans: { pro: { max_requests: 99 } }
    weights: { /eng/secret/bob/ci: 2, /eng/ads/cy/ci: 3 }
  - { user_path: /eng/ads, period: week, max_cost: 70 }
  - { user_path: /eng/ads/bots, period: month, max_cost: 10 }
  - { user_path: /eng/ads-secret, period: week, max_cost: 5000, plans: { theirs: {} } }
  - { provider: secret, period: month, max_cost: 9000, alert_at: 0.001 }
  - { category: secret, period: month, max_requests: 9 }";

struct Team {
    server: Server,
    manager: Client,
    viewer: Client,
}

impl Team {
    async fn start() -> Self {
        let server = Server::start(CONFIG);
        let client = async |role| {
            let person = json!({"name": role, "user_path": "eng/ads/", "role": role});
            let created = server.admin.post("tokens", person).await.ok();
            Client::new(server.address, created["token"].as_str())
        };
        Self { manager: client("manager").await, viewer: client("viewer").await, server }
    }

    /// Has one user of each team spend, and then be refused. The others spend more, and later.
    async fn spend(&self) {
        let admin = &self.server.admin;
        for (path, cost) in
            [("/eng/ads/cy", 3), ("/eng/ads-secret/al", 40), ("/eng/secret/bob", 50)]
        {
            let provider = if cost > 3 { "secret" } else { "openai" };
            let spent =
                json!({"user_path": path, "provider": provider, "cost": cost, "requests": cost});
            admin.post("record", spent).await.ok();
            admin.post("acquire", json!({"user_path": path})).await.error(429);
        }
        let alerts = async || admin.get("alerts").await.ok()["alerts"].as_array().unwrap().len();
        eventually("every alert is listed", async || alerts().await == 5).await;
    }
}

fn id(path: &str, period: &str) -> String {
    let spec = RuleSpec::user_path(path).per(period.parse().unwrap()).max_requests(1);
    Rule::new(spec).unwrap().id().to_string()
}

fn rule(path: &str, period: &str, more: Value) -> Value {
    let mut rule = json!({"user_path": path, "period": period, "max_cost": 1000});
    rule.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    rule
}

async fn delete(client: &Client, call: &str) -> u16 {
    client.send("DELETE", &format!("/api/v1/{call}"), "").await.status
}

async fn patch_key(client: &Client, key: &Value, fields: Value) -> Reply {
    let path = format!("/api/v1/keys/{}", key["id"].as_str().unwrap());
    client.send("PATCH", &path, fields.to_string()).await
}

#[tokio::test]
async fn no_listing_search_or_report_tells_of_other_teams() {
    let team = Team::start().await;
    team.spend().await;
    let (teams, people) = (id("/eng", "month"), id("/eng/*", "week"));
    for client in [&team.viewer, &team.manager] {
        let get = async |call: &str| {
            let answer = client.get(call).await.ok();
            assert!(!answer.to_string().contains("secret"), "{call}: {answer}");
            answer
        };
        assert_eq!(get("me").await["user_path"], "/eng/ads");
        assert_eq!(get("rules").await["rules"].as_array().unwrap().len(), 4);
        assert_eq!(get(&format!("rules/{people}")).await["weights"], json!({"/eng/ads/cy/ci": 3}));
        let mut pages = vec![get("rules?limit=1").await];
        while let Some(next) = pages.last().unwrap()["next"].as_str() {
            pages.push(get(&format!("rules?limit=1&after={next}")).await);
        }
        assert_eq!(pages.len(), 4);

        for query in ["", "user_path=/eng/ads/cy", "provider=secret", "category=secret&caller=u:1"]
        {
            let answer = get(&format!("status?{query}")).await;
            let statuses = answer["statuses"].as_array().unwrap();
            assert!(statuses.iter().all(|it| it["cost_used"].as_f64().unwrap() <= 3.0), "{answer}");
            assert!(statuses.iter().any(|it| it["child"] == "/eng/ads"), "{answer}");
        }
        for sort in ["subject", "fullest", "refused"] {
            assert_eq!(get(&format!("overview/rules?sort={sort}")).await["total"], 4);
        }
        assert_eq!(get("overview/rules?search=secret").await["total"], 0);
        for (id, child) in [(&teams, "/eng/ads"), (&people, "/eng/ads/cy")] {
            let row = &get(&format!("overview/rules?search={id}")).await["rules"][0];
            assert!(row["status"]["child"] == child && row["status"]["cost_used"] == 3.0, "{row}");
            assert!(row["may_edit"] == false && row["refused"] == 0, "{row}");
            let page = get(&format!("rules/{id}/children?limit=1")).await;
            assert!(page["total"] == 1 && page["next"].is_null(), "{page}");
            let found = get(&format!("rules/{id}/children?search=secret")).await;
            assert_eq!([&found["children"], &found["total"]], [&json!([]), &json!(1)]);
        }
        assert_eq!(get("refusals?limit=1").await["refusals"][0]["who"], "/eng/ads/cy");
        assert_eq!(get("refusals?search=secret").await["refusals"], json!([]));
        assert_eq!(get("alerts?limit=1").await["alerts"][0]["data"]["child"], "/eng/ads");
        assert_eq!(get("alerts").await["alerts"].as_array().unwrap().len(), 1);
        for query in
            ["", "group_by=user_path&depth=1", "group_by=provider,user_path&top=1", "user_path=+"]
        {
            let report = get(&format!("usage?{query}")).await;
            let costs = report["usage"].as_array().unwrap().iter().map(|row| row["cost"].as_f64());
            assert_eq!(costs.sum::<Option<f64>>(), Some(3.0), "{report}");
        }
        assert!(!client.get("usage?group_by=user_path&format=csv").await.text.contains("secret"));

        for path in ["/", "/eng", "/eng/ads-secret", "/eng/*", "/ENG/ads", "//eng//secret"] {
            client.get(&format!("status?user_path={path}")).await.error(403);
            // A report takes no pattern from anybody.
            let status = if path.contains('*') { 400 } else { 403 };
            client.get(&format!("usage?user_path={path}")).await.error(status);
        }
        client.get("usage?user_path=/eng/ads/../secret").await.error(400);
        let hidden = id("/eng/ads-secret", "week");
        client.get(&format!("rules/{hidden}")).await.error(404);
        client.get(&format!("rules/{hidden}/children")).await.error(404);
    }
}

#[tokio::test]
async fn a_manager_writes_only_rules_that_bind_paths_below_their_own() {
    let Team { server, manager, viewer } = &Team::start().await;
    let (each, over) = (json!({"per_child": true}), json!({"override": true}));
    let end = "2090-01-01T00:00:00Z";
    let before = server.admin.get("rules").await.ok();
    let allowed = rule("/eng/ads/cy", "day", json!({}));
    for beyond in [
        rule("/eng/ads", "day", json!({})),
        rule("/eng/ads", "day", json!({"covers": {"per_child": true}, "expires_at": end})),
        rule("/eng/ads-secret/al", "day", json!({})),
        rule("/eng", "day", each.clone()),
        rule("/eng/*/cy", "day", json!({})),
        rule("/*/ads/cy", "day", json!({})),
        json!({"period": "day", "max_cost": 1}),
        json!({"provider": "openai", "period": "day", "max_cost": 1}),
        json!({"model": "/eng/ads/cy", "period": "day", "max_cost": 1}),
        json!({"category": "secret", "caller": "u:/eng/ads/cy", "override": true, "period": "month", "max_requests": 99}),
        // These would cover the config's rule for the team itself.
        rule("/eng/ads", "week", each.clone()),
        rule("/eng/ads", "week", json!({"per_child": true, "expires_at": end})),
        // These would lift templates from above.
        rule("/eng/ads", "month", over.clone()),
        rule("/eng/ads", "month", json!({"per_child": true, "override": true})),
        rule("/eng/ads/cy", "week", over.clone()),
        rule("/eng/ads/*", "week", json!({"override": true, "expires_at": end})),
    ] {
        assert_eq!(manager.put_rules(beyond.clone()).await.status, 403, "{beyond}");
        let list = manager.put_rules(json!([allowed, beyond])).await;
        assert!(list.error(403)["message"].as_str().unwrap().starts_with("[1]: "));
    }
    let weights = json!({"per_child": true, "weights": {"/eng/secret/bob/ci": 9}});
    manager.put_rules(rule("/eng/ads", "day", weights)).await.error(400);
    viewer.put_rules(allowed.clone()).await.error(403);
    assert_eq!(server.admin.get("rules").await.ok(), before);

    let template = manager.put_rule(rule("/eng/ads", "day", each.clone())).await;
    manager.put_rule(rule("/eng/ads", "day", json!({"expires_at": end}))).await;
    manager.put_rule(rule("/eng/ads/cy", "day", over.clone())).await;
    manager.put_rule(rule("/eng/ads/*/ci", "hour", json!({}))).await;
    manager.put_rule(rule("/eng/ads/bots", "month", json!({}))).await;
    manager.put_rule(json!({"user_path": "/eng/ads/interns", "deny": true})).await;
    let plain = manager.put_rule(rule("/eng/ads/cy", "week", json!({}))).await;
    manager.patch_rule(&template, json!({"max_cost": 5})).await.ok();
    for (id, patch) in [
        (&template, json!({"per_child": false})),
        (&template, json!({"per_child": null})),
        (&template, over.clone()),
        (&plain, over.clone()),
    ] {
        manager.patch_rule(id, patch).await.error(403);
    }
    manager.patch_rule(&plain, json!({"user_path": "/eng"})).await.error(400);
    for (client, may_edit) in [(manager, true), (viewer, false)] {
        let rows = client.get(&format!("overview/rules?search={template}")).await.ok();
        assert_eq!(rows["rules"][0]["may_edit"], may_edit);
    }
    assert_eq!(delete(manager, &format!("rules/{plain}")).await, 204);
    let log = server.output();
    let is_named = |what| log.lines().any(|it| it.contains(what) && it.contains(r#"by="manager""#));
    assert!(["wrote a rule", "edited a rule", "deleted a rule"].into_iter().all(is_named), "{log}");
}

#[tokio::test]
async fn a_manager_neither_edits_nor_resets_what_binds_their_path_or_another() {
    let team = Team::start().await;
    team.spend().await;
    let Team { server, manager, viewer } = &team;
    let admin = &server.admin;
    // Deleting this would let the config's rule for the team itself apply again.
    let covering = admin.put_rule(rule("/eng/ads", "week", json!({"per_child": true}))).await;
    let raise = admin.put_rule(rule("/eng/ads/cy", "week", json!({"override": true}))).await;
    let reset = async |client: &Client, id: &str, child: Option<&str>| {
        client.post(&format!("rules/{id}/reset"), json!({"child": child})).await.status
    };
    let credit = async |client: &Client, id: &str, child: Option<&str>| {
        let credit = json!({"child": child, "cost": 5, "idempotency_key": "gift"});
        client.post(&format!("rules/{id}/credits"), credit).await.status
    };
    for (id, status) in [
        (id("/eng", "month"), 403),
        (id("/eng/*", "week"), 403),
        (covering, 403),
        (raise, 403),
        (id("/eng/ads-secret", "week"), 404),
    ] {
        manager.patch_rule(&id, json!({"max_cost": 9999})).await.error(status);
        assert_eq!(delete(manager, &format!("rules/{id}")).await, status);
        for child in [None, Some("/eng/ads"), Some("/eng/ads/cy"), Some("/eng/secret/bob")] {
            assert_eq!(reset(manager, &id, child).await, status);
            assert_eq!(credit(manager, &id, child).await, status);
        }
    }
    // An override that also has a template of the manager's still lifts the admin's.
    manager.put_rule(rule("/eng/ads/*", "week", json!({}))).await;
    manager.put_rules(rule("/eng/ads/di", "week", json!({"override": true}))).await.error(403);

    let own = manager.put_rule(rule("/eng/ads", "day", json!({"per_child": true}))).await;
    assert_eq!(reset(manager, &own, Some("/eng/secret/bob")).await, 403);
    assert_eq!(reset(manager, &own, Some("/eng/ads/cy")).await, 200);
    assert_eq!(credit(manager, &own, Some("/eng/ads/cy")).await, 200);
    assert_eq!(credit(manager, &own, Some("/eng/secret/bob")).await, 403);
    assert_eq!(credit(manager, &own, Some("/eng/ads")).await, 400);
    assert_eq!(credit(viewer, &own, Some("/eng/ads/cy")).await, 403);
    assert_eq!(reset(viewer, &own, None).await, 403);
    assert_eq!(reset(manager, &own, None).await, 200);
    let teams = admin.get(&format!("rules/{}/children?search=ads", id("/eng", "month"))).await.ok();
    assert_eq!(teams["children"][1]["cost_used"], 3.0);
}

#[tokio::test]
async fn a_managers_keys_stay_in_their_path_and_loosen_nothing() {
    let Team { server, manager, viewer } = &Team::start().await;
    let make = async |spec| server.admin.post("keys", spec).await.ok();
    let foreign = make(json!({"user_path": "/eng/ads-secret/al"})).await;
    let privileged = make(json!({"user_path": "/eng/ads/di", "plan": "pro"})).await;
    let plans = json!({"per_child": true, "plans": {"Senior": {}, "PRO": {}}});
    manager.put_rule(rule("/eng/ads", "day", plans)).await;
    let own = json!({"user_path": "/eng/ads/cy", "plan": "senior"});
    viewer.post("keys", own.clone()).await.error(403);
    let own = manager.post("keys", own).await.ok();

    for (field, value) in [
        ("user_path", json!("/eng/ads-secret")),
        ("user_path", json!("/eng")),
        ("plan", json!(" Pro ")),
        ("plan", json!("theirs")),
        ("plan", json!("unknown")),
        ("billing_day", json!(5)),
        ("delegate", json!(true)),
        ("user_from", json!("body")),
    ] {
        let mut spec = json!({"user_path": "/eng/ads/cy"});
        spec[field] = value.clone();
        manager.post("keys", spec).await.error(403);
        let status = if matches!(field, "delegate" | "user_from") { 400 } else { 403 };
        patch_key(manager, &own, json!({field: value})).await.error(status);
    }
    for row in ["/eng/ads-secret/x,,", "/eng/ads/x,pro,", "/eng/ads/x,,5"] {
        let file = format!("user_path,plan,billing_day\n/eng/ads/ok,,\n{row}\n");
        let reply = manager.send("POST", "/api/v1/keys/import", file).await;
        assert!(reply.error(403)["message"].as_str().unwrap().starts_with("line 3: "));
    }
    patch_key(manager, &own, json!({"user_path": "/eng/ads/bots/cy", "plan": null})).await.ok();
    patch_key(manager, &privileged, json!({"name": "Di", "plan": "pro"})).await.ok();
    patch_key(manager, &privileged, json!({"user_path": "/eng/ads/cy"})).await.error(403);
    patch_key(manager, &foreign, json!({"user_path": "/eng/ads/al"})).await.error(404);

    let count = async |call| manager.get(call).await.ok()["keys"].as_array().unwrap().len();
    assert_eq!([count("keys").await, count("keys?search=secret").await], [2, 0]);
    assert_eq!(delete(manager, &format!("keys/{}", foreign["id"].as_str().unwrap())).await, 404);
    let revoke = async |which| manager.post("keys/revoke", which).await;
    assert_eq!(revoke(json!({"key": foreign["key"]})).await.ok()["revoked"], json!([]));
    revoke(json!({"user_path": "/eng"})).await.error(403);
    revoke(json!({"user_path": "/eng/ads"})).await.ok();
    let left = server.admin.get("keys").await.ok();
    assert!(left["keys"][0]["id"] == foreign["id"] && left["keys"][1].is_null(), "{left}");
}

/// The caps on requests that a call meets, by the rule or template that they stand for.
fn request_cap(answer: &Value, id: &str) -> Value {
    let mut statuses = answer["statuses"].as_array().unwrap().iter();
    let status = statuses.find(|it| it["rule"]["id"] == id || it["template"] == id);
    status.unwrap_or_else(|| panic!("{id} is not in {answer}"))["limits"]["requests"].clone()
}

#[tokio::test]
async fn a_managers_override_and_plan_do_not_lift_a_rule_that_comes_later() {
    let Team { server, manager, .. } = &Team::start().await;
    let each = |path, cap: u64| {
        let plans = json!({"senior": {"max_requests": 10 * cap}});
        json!({"user_path": path, "per_child": true, "period": "day", "max_requests": cap, "plans": plans})
    };
    let own = manager.put_rule(each("/eng/ads", 5)).await;
    let mut over = json!({"user_path": "/eng/ads/cy", "override": true, "period": "day"});
    over["max_requests"] = 900.into();
    over["manager_path"] = "/".into();
    let over = manager.put_rule(over).await;
    let key =
        manager.post("keys", json!({"user_path": "/eng/ads/di", "plan": "senior"})).await.ok();
    let later = server.admin.put_rule(each("/eng/*", 2)).await;

    let caps = |answer: Value| [&own, &later].map(|id| request_cap(&answer, id));
    let of_cy = async || caps(server.admin.get("status?user_path=/eng/ads/cy").await.ok());
    let di = Client::new(server.address, key["key"].as_str());
    let usage_of_di = async || di.send("GET", "/v1/usage", "").await.ok();
    assert_eq!(of_cy().await, [900, 2]);
    assert_eq!(caps(usage_of_di().await), [50, 2]);
    assert_eq!(usage_of_di().await["plan"], "senior");

    // Both are still the manager's to change, and no change lets them reach further.
    manager.patch_rule(&over, json!({"max_requests": 800, "manager_path": null})).await.ok();
    patch_key(manager, &key, json!({"plan": "senior"})).await.ok();
    patch_key(manager, &key, json!({"user_path": "/eng/ads/ed"})).await.ok();
    assert_eq!(of_cy().await, [800, 2]);
    assert_eq!(caps(usage_of_di().await), [50, 2]);
    server.admin.post("record", json!({"user_path": "/eng/ads/cy", "requests": 2})).await.ok();
    manager.post(&format!("rules/{over}/reset"), json!({})).await.ok();
    server.admin.post("acquire", json!({"user_path": "/eng/ads/cy"})).await.error(429);

    server.admin.patch_rule(&over, json!({"manager_path": null})).await.ok();
    patch_key(&server.admin, &key, json!({"plan": "senior"})).await.ok();
    let cy = server.admin.get("status?user_path=/eng/ads/cy").await.ok();
    assert_eq!(request_cap(&cy, &later), 800);
    assert_eq!(caps(usage_of_di().await), [50, 20]);
}

#[tokio::test]
async fn a_managers_version_gives_way_to_a_later_one_that_is_not_theirs() {
    let mut server = Server::start("");
    let person = json!({"name": "Lea", "user_path": "/eng/ads", "role": "manager"});
    let token = server.admin.post("tokens", person).await.ok();
    let manager = Client::new(server.address, token["token"].as_str());
    let each = json!({"per_child": true});
    let raise = json!({"expires_at": "2090-01-01T00:00:00Z"});
    let team = manager.put_rule(rule("/eng/ads", "week", each.clone())).await;
    let cy = manager.put_rule(rule("/eng/ads/cy", "day", json!({}))).await;
    let bots = manager.put_rule(rule("/eng/ads/bots", "week", json!({}))).await;
    let raised = manager.put_rule(rule("/eng/ads", "month", each)).await;
    manager.put_rule(rule("/eng/ads", "month", raise)).await;

    server.admin.put_rule(rule("/eng/ads", "month", json!({"max_cost": 7}))).await;
    let config = "rules:
  - { user_path: /eng/ads, period: week, max_cost: 7 }
  - { user_path: /eng/*, per_child: true, period: day, max_cost: 9 }
  - { user_path: /eng/ads/cy, override: true, period: day, max_cost: 7 }
  - { user_path: /eng/ads/bots, period: week, max_cost: 7 }";
    server.stop();
    std::fs::write(server.folder().join("config.yaml"), config).unwrap();
    server.start_again();
    for (id, cap) in [(team, 7.0), (cy, 7.0), (raised, 7.0), (bots, 1000.0)] {
        let rule = server.admin.get(&format!("rules/{id}")).await.ok();
        assert_eq!(rule["max_cost"], cap, "{rule}");
    }
}
