//! More users than `max_keys`, whose calls a load balancer sends to any instance.

use futures_util::future::join_all;
use serde_json::json;

use crate::common::eventually;
use crate::fleet::{Fleet, acquire, count_at_once};
use crate::store::Store;

const MAX_KEYS: usize = 20;
const USERS: usize = 3 * MAX_KEYS;

async fn users_get_their_limit_and_no_false_refusal(store: Store) {
    let rules = json!([
        { "user_path": "/month", "per_child": true, "period": "month", "max_requests": 3 },
        { "user_path": "/slots", "per_child": true, "period": "concurrent", "max_requests": 1 },
        { "user_path": "/holds", "per_child": true, "period": "day", "max_tokens": 5_000 },
    ]);
    let config = json!({ "store": store.url(), "max_keys": MAX_KEYS, "rules": rules });
    let fleet = Fleet::with_config(4, config);
    a_call_that_has_ended_is_in_nobodys_way(&fleet, "/slots").await;
    a_call_that_has_ended_is_in_nobodys_way(&fleet, "/holds").await;
    an_evicted_user_keeps_their_count(&fleet).await;
}
on_every_store!(users_get_their_limit_and_no_false_refusal);

async fn a_call_that_has_ended_is_in_nobodys_way(fleet: &Fleet, template: &str) {
    let trial = async |name: &str| {
        let users =
            (0..3).map(|seed| refusals_in_turn(fleet, format!("{template}/{name}-{seed}"), seed));
        join_all(users).await
    };
    if let Ok(refusals) = fleet.undisturbed(trial).await {
        assert_eq!(refusals, [0; 3], "under {template}");
    }
}

/// Makes one call after another, each on any instance, and settles it on any other.
async fn refusals_in_turn(fleet: &Fleet, path: String, seed: u64) -> usize {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut refusals = 0;
    for _ in 0..10 {
        let request = json!({ "user_path": path, "input_tokens": 10, "max_output_tokens": 4_000 });
        let Some(reservation) = acquire(fleet.client(random.usize(..4)), request).await else {
            refusals += 1;
            continue;
        };
        let usage = json!({ "reservation": reservation, "input_tokens": 10, "output_tokens": 5 });
        fleet.client(random.usize(..4)).post("settle", usage).await.ok();
    }
    refusals
}

async fn an_evicted_user_keeps_their_count(fleet: &Fleet) {
    let path = |name: &str, user: usize| format!("/month/{name}-{user}");
    let trial = async |name: &str| {
        let mut passed = Vec::new();
        for turn in 0..5 {
            let ask = async |user: usize| {
                let request = json!({ "user_path": path(name, user) });
                acquire(fleet.client(user + turn), request).await.is_some()
            };
            passed.push(count_at_once(USERS, ask).await);
        }
        (name.to_owned(), passed)
    };
    let Ok((name, passed)) = fleet.undisturbed(trial).await else { return };
    assert_eq!(passed, [USERS, USERS, USERS, 0, 0]);

    let has_evicted = async || {
        let metrics = fleet.client(0).send("GET", "/metrics", "").await.text;
        metrics.lines().any(|line| line.contains("rule_evictions_total{") && !line.ends_with(" 0"))
    };
    eventually("keys are evicted", has_evicted).await;
    for user in 0..USERS {
        let status = fleet.client(user).status(&format!("user_path={}", path(&name, user))).await;
        assert_eq!(status["requests_used"], 3);
    }
}
