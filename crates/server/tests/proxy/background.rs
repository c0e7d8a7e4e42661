//! Responses that are fetched later.

use futures_util::future::join_all;
use serde_json::json;
use tokenweir_testkit::Kind;

use crate::common::eventually;
use crate::common::stand_in::{Script, Step, vendor};
use crate::gateway::{ALICE, Answer, BOB, Gateway, RESPONSES, call, post, prompt};

const FETCH: &str = "/v1/responses/resp_1";

fn set_status(gateway: &Gateway, status: &str) {
    gateway.provider.always(Script::json(200, &vendor::response(&json!("gpt-4o"), status)));
}

async fn fetch(gateway: &Gateway, key: &str) -> Answer {
    gateway.send(call("GET", FETCH, key), "").await
}

async fn queue(gateway: &Gateway, model: &str) {
    set_status(gateway, "queued");
    gateway.ask(RESPONSES, json!({"model": model, "background": true})).await.expect(200);
}

async fn charged_so_far(gateway: &Gateway) -> u64 {
    gateway.status("all").await["tokens_used"].as_u64().unwrap()
}

#[tokio::test]
async fn background_responses_hold_until_they_end_and_so_stop_at_a_budget() {
    let gateway = Gateway::start(
        "max_wait_for_holds: 0
prices: { gpt-4o: { input: 2, output: 10 } }
rules:
  - { user_path: /team, name: money, period: $LONG, max_cost: 5 }",
    );
    let mut queued = Vec::new();
    for number in 0..200 {
        let id = format!("resp_{number}");
        gateway.provider.always(Script::json(200, &json!({"id": id, "status": "queued"})));
        let more = json!({"background": true, "max_output_tokens": 32_000});
        if gateway.ask(RESPONSES, more).await.status == 200 {
            queued.push(id);
        }
    }
    assert_eq!(queued.len(), 15);

    let usage = json!({"input_tokens": 10, "output_tokens": 32_000});
    gateway.provider.always(Script::json(200, &json!({"status": "completed", "usage": usage})));
    for id in queued {
        gateway.send(call("GET", &format!("{RESPONSES}/{id}"), ALICE), "").await;
    }
    assert_eq!(gateway.tokens().await, 15 * 32_010);
}

#[tokio::test]
async fn a_background_response_takes_a_slot_until_it_is_seen_to_have_ended() {
    let gateway = Gateway::start("");
    let in_flight = async || gateway.status("all").await["in_flight"].clone();
    for status in ["completed", "cancelled"] {
        queue(&gateway, "gpt-4o").await;
        fetch(&gateway, ALICE).await.expect(200);
        assert_eq!(in_flight().await, 1);
        set_status(&gateway, status);
        fetch(&gateway, ALICE).await.expect(200);
        assert_eq!(in_flight().await, 0, "{status}");
    }
}

#[tokio::test]
async fn a_background_response_is_charged_once_however_often_it_is_fetched() {
    let gateway = Gateway::start(
        "providers: [{ name: a, api: openai, url: $URL/a }, { name: b, api: openai, url: $URL/b }]",
    );
    queue(&gateway, "b/gpt-4o").await;
    fetch(&gateway, ALICE).await.expect(200);
    assert_eq!(gateway.provider.last().target, "/b/responses/resp_1");
    assert_eq!(charged_so_far(&gateway).await, 0);

    set_status(&gateway, "completed");
    join_all((0..10).map(|_| fetch(&gateway, ALICE))).await;
    gateway.send(post(&format!("{FETCH}/cancel")), "").await.expect(200);
    assert_eq!(gateway.used("all").await, (1, 150));
    assert_eq!(gateway.server.output().matches("output_tokens: 50").count(), 1);
}

#[tokio::test]
async fn a_background_response_that_costs_less_than_its_estimate_is_charged_its_bill() {
    let gateway = Gateway::start(
        "prices: { gpt-4o: { input: 10, output: 10, cache_read: 1 } }
rules:
  - { user_path: /team, name: money, period: $LONG, max_cost: 5 }",
    );
    set_status(&gateway, "queued");
    let more = json!({"background": true, "input": "word ".repeat(10_000)});
    gateway.ask(RESPONSES, more).await.expect(200);
    let cached = json!({"cached_tokens": 9_000});
    let usage =
        json!({"input_tokens": 9_000, "input_tokens_details": cached, "output_tokens": 100});
    gateway.provider.always(Script::json(200, &json!({"status": "completed", "usage": usage})));
    fetch(&gateway, ALICE).await.expect(200);
    assert_eq!(gateway.tokens().await, 9_100);
    assert_eq!(gateway.status("money").await["cost_used"], 0.01);
}

#[tokio::test]
async fn a_background_response_that_the_provider_drops_is_charged_its_input() {
    let gateway = Gateway::start("");
    queue(&gateway, "gpt-4o").await;
    gateway.provider.always(Script::json(404, &json!({})));
    eventually("it is charged", async || charged_so_far(&gateway).await > 0).await;
    assert!(gateway.tokens().await < 20);
}

#[tokio::test]
async fn a_background_response_follows_a_provider_that_is_renamed() {
    let folder = tempfile::tempdir().unwrap();
    let store = format!("store: sqlite://{}/shared.db", folder.path().display());
    let mut before = Gateway::start(&store);
    queue(&before, "gpt-4o").await;
    before.server.stop();

    let url = &before.provider.url;
    let providers = format!("providers: [{{ name: renamed, api: openai, url: {url}/v1 }}]");
    let after = Gateway::start(&format!("{store}\n{providers}"));
    assert_eq!(after.status("all").await["in_flight"], 1);
    set_status(&before, "completed");
    fetch(&after, ALICE).await.expect(200);
    assert_eq!(after.tokens().await, 150);
}

#[tokio::test]
async fn a_background_response_that_nobody_fetches_is_charged_too() {
    let gateway = Gateway::start("");
    queue(&gateway, "gpt-4o").await;
    set_status(&gateway, "completed");
    eventually("it is charged", async || {
        tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        gateway.tokens().await == 150
    })
    .await;
    fetch(&gateway, ALICE).await.expect(200);
    assert_eq!(gateway.used("all").await, (1, 150));
}

#[tokio::test]
async fn a_background_stream_that_is_left_and_resumed_is_charged_once() {
    let gateway = Gateway::start("");
    gateway.provider.behave(|seen| vendor::answer(seen).interrupted(2, Step::hang()));
    let body = prompt(json!({"background": true, "stream": true})).to_string();
    let mut open = gateway.open(post(RESPONSES), body).await;
    open.read_past("Hello").await;
    set_status(&gateway, "in_progress");
    fetch(&gateway, ALICE).await.expect(200);
    drop(open);
    let calls = gateway.provider.calls();
    eventually("it is held for and asked after", async || gateway.provider.calls() > calls).await;
    assert_eq!(charged_so_far(&gateway).await, 0);

    gateway.provider.always(vendor::events(vendor::response_events(&json!("gpt-4o"))));
    for _ in 0..2 {
        gateway.send(call("GET", &format!("{FETCH}?stream=true"), ALICE), "").await.expect(200);
    }
    assert_eq!(gateway.tokens().await, 150);
}

#[tokio::test]
async fn a_response_is_shown_only_to_whom_it_belongs() {
    for background in [false, true] {
        let gateway = Gateway::start("");
        fetch(&gateway, ALICE).await.expect(404);
        set_status(&gateway, "completed");
        gateway.ask(RESPONSES, json!({"background": background})).await.expect(200);
        fetch(&gateway, BOB).await.expect(404);
        gateway.send(call("POST", &format!("{FETCH}/cancel"), BOB), "").await.expect(404);
        assert_eq!(gateway.provider.calls(), 1);
        fetch(&gateway, ALICE).await.expect(200);
        assert_eq!(gateway.used("all").await, (1, 150));
    }
}

#[tokio::test]
async fn owner_and_debt_survive_a_restart() {
    let mut gateway = Gateway::start("");
    queue(&gateway, "gpt-4o").await;
    set_status(&gateway, "completed");
    for _ in 0..2 {
        gateway.server.stop();
        gateway.server.start_again();
        fetch(&gateway, BOB).await.expect(404);
        fetch(&gateway, ALICE).await.expect(200);
        assert_eq!(gateway.tokens().await, 150);
    }
}

#[tokio::test]
async fn instances_that_share_a_store_charge_it_once_between_them() {
    let folder = tempfile::tempdir().unwrap();
    let config =
        format!("store: sqlite://{}/shared.db\nflush_interval: 100ms", folder.path().display());
    let instances = [Gateway::start(&config), Gateway::start(&config)];
    queue(&instances[0], "gpt-4o").await;
    set_status(&instances[1], "queued");
    eventually("the other knows it", async || fetch(&instances[1], ALICE).await.status == 200)
        .await;
    fetch(&instances[1], BOB).await.expect(404);

    instances.iter().for_each(|instance| set_status(instance, "completed"));
    join_all(instances.iter().map(|instance| fetch(instance, ALICE))).await;
    // Once each has seen the other's next call, it has seen all that came before.
    for instance in &instances {
        instance.provider.behave(vendor::answer);
        instance.ask("/v1/embeddings", json!({})).await.expect(200);
    }
    for instance in &instances {
        eventually("the total is known", async || instance.tokens().await == 150 + 200).await;
    }
}

/// Queues a response while the store is out, and returns once the store is back.
async fn queue_in_an_outage(redis: &mut tokenweir_testkit::Server, gateway: &Gateway) {
    let is_degraded =
        async || gateway.server.admin.send("GET", "/readyz", "").await.json["status"] == "degraded";
    redis.stop();
    eventually("it notices the outage", is_degraded).await;
    queue(gateway, "gpt-4o").await;
    fetch(gateway, BOB).await.expect(404);
    fetch(gateway, ALICE).await.expect(200);
    redis.restart();
    eventually("it has recovered", async || !is_degraded().await).await;
}

#[tokio::test]
async fn a_response_that_is_queued_in_a_store_outage_is_saved_afterwards() {
    let Some(mut redis) = tokenweir_testkit::Server::start(Kind::Redis) else { return };
    let store = redis.fresh_url();
    let config = format!("store: {store}\nflush_interval: 100ms\nfree_calls_per_minute: 1000000");
    let first = Gateway::start(&config);
    queue_in_an_outage(&mut redis, &first).await;

    let second = Gateway::start(&config);
    set_status(&second, "completed");
    eventually("the other knows it", async || fetch(&second, ALICE).await.status == 200).await;
    eventually("a fetch there charges it", async || {
        fetch(&second, ALICE).await.expect(200);
        charged_so_far(&first).await == 150
    })
    .await;
}

#[tokio::test]
async fn a_stop_soon_after_a_store_outage_loses_no_debt() {
    let Some(mut redis) = tokenweir_testkit::Server::start(Kind::Redis) else { return };
    let mut gateway =
        Gateway::start(&format!("store: {}\nflush_interval: 100ms", redis.fresh_url()));
    queue_in_an_outage(&mut redis, &gateway).await;
    gateway.server.stop();
    gateway.server.start_again();
    set_status(&gateway, "completed");
    fetch(&gateway, ALICE).await.expect(200);
    eventually("it is charged", async || gateway.tokens().await == 150).await;
}

const ONE_AT_A_TIME: &str = "max_wait_for_holds: 0
flush_interval: 100ms
rules:
  - { user_path: /team, name: output, period: $LONG, max_output_tokens: 50000 }";

async fn assert_holds_until_it_ends(gateway: &Gateway) {
    let large = json!({"max_output_tokens": 32_000});
    assert_eq!(gateway.status("all").await["in_flight"], 1);
    gateway.ask(RESPONSES, large.clone()).await.expect(429);
    set_status(gateway, "completed");
    fetch(gateway, ALICE).await.expect(200);
    assert_eq!(gateway.used("all").await, (1, 150));
    gateway.ask(RESPONSES, large).await.expect(200);
}

async fn queue_a_large_one(gateway: &Gateway) {
    set_status(gateway, "queued");
    let more = json!({"background": true, "max_output_tokens": 32_000});
    gateway.ask(RESPONSES, more).await.expect(200);
}

#[tokio::test]
async fn slot_and_hold_survive_a_restart() {
    let mut gateway = Gateway::start(ONE_AT_A_TIME);
    queue_a_large_one(&gateway).await;
    for _ in 0..2 {
        gateway.server.stop();
        gateway.server.start_again();
    }
    assert_holds_until_it_ends(&gateway).await;
}

#[tokio::test]
async fn one_peer_takes_over_the_slot_and_hold_of_an_instance_that_stops() {
    let folder = tempfile::tempdir().unwrap();
    let config = format!("store: sqlite://{}/shared.db\n{ONE_AT_A_TIME}", folder.path().display());
    let [mut first, second] = [(); 2].map(|()| Gateway::start(&config));
    set_status(&second, "queued");
    queue_a_large_one(&first).await;
    first.server.stop();
    // Only the holder asks the provider this soon.
    eventually("the peer asks after it", async || second.provider.calls() > 0).await;
    assert_holds_until_it_ends(&second).await;
}

#[tokio::test]
async fn a_background_stream_is_charged_although_its_instance_crashes() {
    let folder = tempfile::tempdir().unwrap();
    let config =
        format!("store: sqlite://{}/shared.db\nflush_interval: 100ms", folder.path().display());
    let [mut first, second] = [(); 2].map(|()| Gateway::start(&config));
    first.provider.behave(|seen| vendor::answer(seen).interrupted(2, Step::hang()));
    let body = prompt(json!({"background": true, "stream": true})).to_string();
    let mut open = first.open(post(RESPONSES), body).await;
    open.read_past("Hello").await;
    set_status(&second, "completed");
    let store = rusqlite::Connection::open(folder.path().join("shared.db")).unwrap();
    let query = "SELECT count(*) FROM tokenweir_log WHERE data LIKE '%response/resp_1%'";
    let is_saved = async || store.query_row(query, [], |row| row.get::<_, i64>(0)).unwrap() > 0;
    eventually("its record is saved", is_saved).await;
    first.server.kill();
    eventually("a fetch charges it", async || {
        fetch(&second, ALICE).await;
        charged_so_far(&second).await == 150
    })
    .await;
}

#[tokio::test]
async fn a_background_stream_that_is_read_to_its_end_is_charged_once() {
    let gateway = Gateway::start("");
    gateway.provider.behave(|seen| {
        vendor::answer(seen).interrupted(2, Step::Sleep(std::time::Duration::from_millis(20)))
    });
    gateway.ask(RESPONSES, json!({"background": true, "stream": true})).await.expect(200);
    assert_eq!(gateway.used("all").await, (1, 150));
    set_status(&gateway, "completed");
    fetch(&gateway, ALICE).await.expect(200);
    assert_eq!(gateway.used("all").await, (1, 150));
}
