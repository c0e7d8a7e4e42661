//! What the server of release 0.2.0 stored must open, whole. The library's tests have its counts.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::TempDir;
use tokenweir::{SECOND, store};

use crate::common::stand_in::{Script, StandIn};
use crate::common::{Client, eventually};
use crate::timed::Timed;

const CONFIG: &str = "
providers: [{ name: local, api: openai, url: $URL }]
webhooks: [{ url: $URL/hook }]
prices_url: $URL/prices
rules: [{ user_path: /team, per_child: true, period: month, max_cost: 50 }]";

fn fixture(file: &str) -> String {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tokenweir/tests/stores");
    fs::read_to_string(folder.join("release-0.2").join(file)).unwrap()
}

#[tokio::test]
async fn keys_people_leases_responses_prices_and_boards_of_release_0_2_open() {
    let given: Value = serde_json::from_str(&fixture("given.json")).unwrap();
    let provider = StandIn::start();
    let usage = json!({"input_tokens": 10, "output_tokens": 5});
    let response = json!({"id": "resp_2", "status": "completed", "usage": usage});
    provider.always(Script::json(200, &response));
    // The prices belong to their URL, whose server had another port.
    let urls = [given["prices_url"].as_str().unwrap(), &format!("{}/prices", provider.url)];
    let [old_url, url] = urls.map(|url| hex::encode(Sha256::digest(url)));
    let sql = fixture("sqlite.sql").replace(&old_url, &url);

    let folder = TempDir::new().unwrap();
    let file = folder.path().join("old.db");
    rusqlite::Connection::open(&file).unwrap().execute_batch(&sql).unwrap();
    let store = store::open(&format!("sqlite://{}", file.display())).await.unwrap();
    // By then the next attempt at the webhook is due.
    let later = (given["saved_at"].as_u64().unwrap() + 360) * SECOND;
    let server = Timed::start_on(store, later, &CONFIG.replace("$URL", &provider.url)).await;
    let holder_of = |secret: &str| Client::new(server.address, given[secret].as_str());

    let keys = server.get("keys").await.ok()["keys"].take();
    assert_eq!([&keys[0]["user_path"], &keys[1]["user_path"]], ["/apps/mail", "/apps/chat"]);
    assert_eq!(keys[0]["expires_at"], "2090-01-01T00:00:00Z");
    assert_eq!([&keys[0]["billing_day"], &keys[0]["max_wait"]], [&json!(20), &json!(30.0)]);
    assert_eq!(keys[0]["priority"], "background");
    assert!(keys[0]["last_used_at"].is_string(), "{keys}");
    assert_eq!([&keys[2]["plan"], &keys[2]["manager_path"]], ["senior", "/team"]);

    let me = holder_of("token").get("me").await.ok();
    assert_eq!([&me["role"], &me["user_path"]], ["manager", "/team"]);

    for (key, status) in [("key", 200), ("other_key", 404)] {
        assert_eq!(holder_of(key).send("GET", "/v1/responses/resp_1", "").await.status, status);
    }

    // A background response was running. It is held for, and charged once its owner has fetched it.
    let chat = async |field: &str| server.status("user_path=/apps/chat").await[field].take();
    eventually("it is held for", async || chat("tokens_held").await.as_u64() >= Some(300)).await;
    for (key, status) in [("key", 404), ("other_key", 200)] {
        assert_eq!(holder_of(key).send("GET", "/v1/responses/resp_2", "").await.status, status);
    }
    eventually("it is charged", async || chat("tokens_used").await == 15).await;

    // Only the saved table knows this model, at $3 a million.
    let call = json!({"user_path": "/team/new", "provider": "acme", "model": "m", "input_tokens": 1_000_000});
    server.post("record", call).await.ok();
    assert_eq!(server.status("user_path=/team/new").await["cost_used"], 3.0);

    server.post("settle", json!({"reservation": given["reservation"], "cost": 2})).await.ok();
    assert_eq!(server.status("user_path=/team/zoe").await["cost_used"], 47.0);

    let alerts = server.get("alerts").await.text;
    assert!(alerts.contains("/team/zoe"), "{alerts}");
    // One waited for a webhook that failed, and one was raised by a server that had none.
    for child in ["/team/zoe", "/shop/uma"] {
        eventually(child, async || {
            provider.seen().iter().any(|call| call.json()["data"]["child"] == child)
        })
        .await;
    }
    let refusals = server.get("refusals").await.text;
    assert!(refusals.contains("/interns"), "{refusals}");
}
