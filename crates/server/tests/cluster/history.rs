//! History, alerts and refusals speak for the whole cluster.

use serde_json::{Value, json};

use crate::common::stand_in::{Script, StandIn};
use crate::common::{Client, eventually};
use crate::fleet::{Fleet, acquire, count_at_once};
use crate::store::Store;

/// The requests, refusals, input and dollars of a path, on every instance.
async fn reports(fleet: &Fleet, path: &str, expected: Value) {
    for client in fleet.clients() {
        let totals = async || {
            let row = client.get(&format!("usage?user_path={path}")).await.json["usage"][0].take();
            json!([row["requests"], row["refused"], row["input_tokens"], row["cost"]])
        };
        eventually(&format!("{path} has used {expected}"), async || totals().await == expected)
            .await;
    }
}

async fn listed(client: &Client, call: &str, list: &str) -> Vec<Value> {
    client.get(call).await.json[list].as_array().cloned().unwrap_or_default()
}

#[tokio::test]
async fn a_callers_refusals_on_each_instance_outlast_restarts() {
    let store = Store::start(None).unwrap();
    let rules = json!([{"user_path": "/", "period": "day", "max_tokens": 10}]);
    // With one name, a restarted instance finds a note under its own key.
    for (caller, name) in [("/ann", ""), ("/bob", "one")] {
        let config = json!({"store": store.url(), "rules": rules, "instance_name": name});
        let mut fleet = Fleet::with_config(2, config);
        for server in [0, 1, 0] {
            let too_large = json!({"user_path": caller, "input_tokens": 50});
            assert_eq!(acquire(fleet.client(server), too_large).await, None);
            fleet.servers[server].stop();
            fleet.servers[server].start_again();
        }
        for client in fleet.clients() {
            let found = listed(client, &format!("refusals?search={caller}"), "refusals").await;
            assert_eq!(found.len(), 3, "{caller}");
        }
    }
}

on_every_store!(every_instance_tells_what_all_have_spent_and_refused);
async fn every_instance_tells_what_all_have_spent_and_refused(store: Store) {
    let receiver = StandIn::start();
    receiver.always(Script::json(200, &json!({})));
    let rules = json!([
        {"user_path": "/eng", "period": "month", "max_cost": 100, "alert_at": [0.5]},
        {"user_path": "/small", "per_child": true, "period": "day", "max_tokens": 10},
    ]);
    let config = json!({"store": store.url(), "rules": rules, "webhooks": [{"url": receiver.url}]});
    let mut fleet = Fleet::with_config(3, config);
    let spend = async |fleet: &Fleet, calls| {
        count_at_once(calls, async |turn| {
            let ask = json!({"user_path": format!("/eng/{}", turn % 7), "model": "gpt-4o"});
            let reservation = acquire(fleet.client(turn), ask).await.unwrap();
            let used = json!({"reservation": reservation, "input_tokens": 10, "cost": 0.25});
            fleet.client(turn / 2).post("settle", used).await.status == 200
        })
        .await
    };
    assert_eq!(spend(&fleet, 120).await, 120);
    let too_large = |user| json!({"user_path": format!("/small/{user}"), "input_tokens": 50});
    assert_eq!(acquire(fleet.client(1), too_large("quiet")).await, None);
    count_at_once(210, async |_| acquire(fleet.client(1), too_large("noisy")).await.is_none())
        .await;
    fleet.servers[1].stop();
    fleet.servers[1].start_again();
    assert_eq!(spend(&fleet, 120).await, 120);
    reports(&fleet, "/eng", json!([240, 0, 2_400, 60.0])).await;
    fleet.servers[2].kill();
    fleet.servers[2].start_again();
    reports(&fleet, "/", json!([240, 211, 2_400, 60.0])).await;

    for client in fleet.clients() {
        let found = async || listed(client, "refusals?search=quiet", "refusals").await;
        eventually("the quiet caller's refusal is found", async || found().await.len() == 1).await;
        let request = found().await[0]["request"].take();
        assert_eq!(client.post("check", request).await.ok()["allowed"], false);
        let refused = async || client.get("overview").await.ok()["totals"]["refused"] == 211;
        eventually("the overview has every refusal", refused).await;
        eventually("the alert is listed", async || {
            listed(client, "alerts", "alerts").await.len() == 1
        })
        .await;
    }
    eventually("the alert has arrived", async || receiver.calls() > 0).await;

    fleet.client(0).put_rule(json!({"model": "gpt-4o", "period": "week", "max_cost": 500})).await;
    for client in fleet.clients() {
        let used = async || {
            client.get("status?model=gpt-4o").await.json["statuses"][0]["cost_used"] == 60.0
        };
        eventually("the new budget knows the week", used).await;
    }
    // An attempt that kill -9 has cut off is made again.
    let ids: std::collections::HashSet<_> =
        receiver.seen().into_iter().map(|it| it.headers["webhook-id"].clone()).collect();
    assert!(ids.len() == 1 && receiver.calls() <= 2, "{ids:?}");
}
