//! What is spent under a raise outlives it.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;

use crate::common::eventually;
use crate::fleet::{Fleet, acquire};
use crate::store::Store;

const ANN: &str = "/team/ann";

async fn raise_spend_expire_and_restart_gives_the_true_total(store: Store) {
    let each =
        json!({ "user_path": "/team", "per_child": true, "period": "month", "max_cost": 50 });
    let mut fleet = Fleet::start(&store, 2, json!([each]));
    spend_on_each(&fleet, [20, 25]).await;
    all_show(&fleet, 45.0, 50.0).await;

    let after = |seconds| Timestamp::now() + Duration::from_secs(seconds);
    let raise = json!({
        "user_path": ANN, "period": "month", "override": true, "max_cost": 100,
        "expires_at": after(3_600),
    });
    let id = fleet.client(0).put_rule(raise).await;
    all_show(&fleet, 45.0, 100.0).await;
    spend_on_each(&fleet, [30, 25]).await;
    all_show(&fleet, 100.0, 100.0).await;

    fleet.client(1).patch_rule(&id, json!({ "expires_at": after(3) })).await.ok();
    all_show(&fleet, 100.0, 50.0).await;

    fleet.servers.iter_mut().for_each(|server| server.stop());
    let fleet = Fleet::start(&store, 2, json!([each]));
    for client in fleet.clients() {
        assert_eq!(client.status("user_path=/team/ann").await["cost_used"], 100.0);
        assert_eq!(acquire(client, json!({ "user_path": ANN })).await, None);
    }
}
on_every_store!(raise_spend_expire_and_restart_gives_the_true_total);

async fn spend_on_each(fleet: &Fleet, dollars: [u64; 2]) {
    for (client, cost) in fleet.clients().zip(dollars) {
        client.post("record", json!({ "user_path": ANN, "cost": cost })).await.ok();
    }
}

async fn all_show(fleet: &Fleet, used: f64, cap: f64) {
    for client in fleet.clients() {
        eventually(&format!("every instance shows {used} of {cap}"), async || {
            let status = client.status("user_path=/team/ann").await;
            status["cost_used"] == used && status["limits"]["cost"] == cap
        })
        .await;
    }
}
