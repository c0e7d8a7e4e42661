//! Edits, resets and restarts.

use std::time::Instant;

use serde_json::json;

use crate::common::eventually;
use crate::fleet::{Fleet, count_at_once};
use crate::store::Store;

async fn every_instance_has_the_same_rules_and_totals(store: Store) {
    let rule =
        json!({ "user_path": "/team", "per_child": true, "period": "day", "max_requests": 100 });
    let mut fleet = Fleet::start(&store, 3, json!([rule]));
    edits_and_resets_reach_every_instance(&fleet, &store).await;
    edits_made_at_once_are_all_kept(&fleet).await;

    let trial = async |name: &str| {
        let path = format!("/team/{name}");
        (fleet.burst(&path, 300, |turn| turn).await, path)
    };
    let outcome = fleet.undisturbed(trial).await;
    let promised = if outcome.is_ok() { 100..=105 } else { 1..=199 };
    let (Ok((admitted, path)) | Err((admitted, path))) = outcome;
    assert!(promised.contains(&admitted), "{admitted} passed");
    fleet.agree(&path, "requests_used", admitted).await;

    fleet.servers.iter_mut().for_each(|server| server.stop());
    let fleet = Fleet::start(&store, 3, json!([rule]));
    for client in fleet.clients() {
        assert_eq!(client.status(&format!("user_path={path}")).await["requests_used"], admitted);
        assert_eq!(client.get("rules").await.ok()["rules"].as_array().unwrap().len(), 13);
    }
    assert!(fleet.burst(&path, 30, |turn| turn).await <= 100_usize.saturating_sub(admitted));
}
on_every_store!(every_instance_has_the_same_rules_and_totals);

async fn edits_and_resets_reach_every_instance(fleet: &Fleet, store: &Store) {
    let rule = |cap: usize| json!({ "user_path": "/edited", "period": "day", "max_requests": cap });
    let mut times = Vec::new();
    let mut reaches_all = async |remaining| {
        let began = Instant::now();
        fleet.agree("/edited", "requests_remaining", remaining).await;
        times.push(began.elapsed());
    };
    let id = fleet.client(0).put_rules(rule(100)).await.ok()["rules"][0]["id"].take();
    let id = id.as_str().unwrap();
    reaches_all(100).await;
    let used = fleet.burst("/edited", 9, |turn| turn).await;
    fleet.agree("/edited", "requests_used", used).await;

    fleet.client(1).put_rules(rule(20)).await.ok();
    reaches_all(20 - used).await;
    fleet.client(2).send("POST", &format!("/api/v1/rules/{id}/reset"), "").await.ok();
    reaches_all(20).await;
    let used = fleet.burst("/edited", 3, |turn| turn).await;
    fleet.agree("/edited", "requests_used", used).await;
    fleet.client(0).send("POST", "/api/v1/reset", "").await.ok();
    reaches_all(20).await;

    assert_eq!(
        fleet.client(1).send("DELETE", &format!("/api/v1/rules/{id}"), "").await.status,
        204
    );
    for client in fleet.clients() {
        eventually("the rule is gone", async || {
            client.get(&format!("rules/{id}")).await.status == 404
        })
        .await;
    }
    println!("| {store} | new rule, edit, reset, reset of all seen everywhere | {times:.2?} |");
}

async fn edits_made_at_once_are_all_kept(fleet: &Fleet) {
    let rule = |number| json!({ "user_path": format!("/own{number}"), "period": "day", "max_requests": 7 });
    let put = async |number| fleet.client(number).put_rules(rule(number)).await.status == 200;
    assert_eq!(count_at_once(12, put).await, 12);
    for number in 0..12 {
        fleet.agree(&format!("/own{number}"), "requests_remaining", 7).await;
    }
}
