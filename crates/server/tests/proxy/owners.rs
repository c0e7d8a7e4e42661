//! Whose a stored response is, on other instances and after a restart.

use serde_json::json;
use tokenweir_testkit::Kind;

use crate::common::eventually;
use crate::gateway::{ALICE, BOB, Gateway, RESPONSES, call, prompt};

const FETCH: &str = "/v1/responses/resp_1";
const PROVIDERS: &str = "providers:
  - { name: a, api: openai, url: $URL/a }
  - { name: b, api: openai, url: $URL/b, unmetered: [GET /v1/responses] }
routes: { either: [a/gpt-4o, b/gpt-4o] }";

async fn create(gateway: &Gateway, streams: bool) {
    gateway.ask(RESPONSES, json!({"model": "b/gpt-4o", "stream": streams})).await.expect(200);
}

async fn get(gateway: &Gateway, path: &str, key: &str) -> u16 {
    gateway.send(call("GET", path, key), "").await.status
}

async fn go_on(gateway: &Gateway, key: &str) -> u16 {
    let body = prompt(json!({"model": "either", "previous_response_id": "resp_1"}));
    gateway.send(call("POST", RESPONSES, key), body.to_string()).await.status
}

async fn assert_only_alice_has_it(gateway: &Gateway) {
    eventually("Alice can fetch it", async || {
        get(gateway, FETCH, ALICE).await == 200 && get(gateway, FETCH, BOB).await == 404
    })
    .await;
    assert_eq!(gateway.provider.last().target, "/b/responses/resp_1");
    assert_eq!(get(gateway, &format!("{FETCH}/input_items"), BOB).await, 404);
    assert_eq!(go_on(gateway, BOB).await, 404);
    assert_eq!(go_on(gateway, ALICE).await, 200);
    assert_eq!(gateway.provider.last().target, "/b/responses");
}

#[tokio::test]
async fn a_response_is_its_owners_on_another_instance() {
    for streams in [false, true] {
        let folder = tempfile::tempdir().unwrap();
        let config = format!("store: sqlite://{}/shared.db\n{PROVIDERS}", folder.path().display());
        let [maker, other] = [Gateway::start(&config), Gateway::start(&config)];
        create(&maker, streams).await;
        assert_only_alice_has_it(&other).await;
    }
}

#[tokio::test]
async fn a_response_is_its_owners_after_a_restart() {
    let mut gateway = Gateway::start(PROVIDERS);
    create(&gateway, false).await;
    gateway.server.stop();
    gateway.server.start_again();
    assert_only_alice_has_it(&gateway).await;
}

#[tokio::test]
async fn a_store_outage_gives_no_response_away_and_loses_no_owner() {
    let Some(mut redis) = tokenweir_testkit::Server::start(Kind::Redis) else { return };
    let config = format!("store: {}\nflush_interval: 100ms\n{PROVIDERS}", redis.fresh_url());
    let [maker, other] = [Gateway::start(&config), Gateway::start(&config)];
    redis.stop();
    create(&maker, false).await;
    assert_eq!(go_on(&other, BOB).await, 503);
    assert_eq!(get(&maker, FETCH, ALICE).await, 200);
    redis.restart();
    assert_only_alice_has_it(&other).await;
}

#[tokio::test]
async fn a_response_that_the_provider_does_not_keep_leaves_no_mark() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("shared.db");
    let gateway = Gateway::start(&format!("store: sqlite://{}", file.display()));
    let store = rusqlite::Connection::open(file).unwrap();
    for (is_stored, marks) in [(false, 0), (true, 1)] {
        gateway.ask(RESPONSES, json!({"store": is_stored})).await.expect(200);
        let query = "SELECT count(*) FROM tokenweir_marks WHERE id LIKE 'response:%'";
        let count = || store.query_row(query, [], |row| row.get::<_, i64>(0)).unwrap();
        eventually("the marks are written", async || count() == marks).await;
        assert_eq!(get(&gateway, FETCH, BOB).await, 404);
    }
}
