//! Routes go around targets that are full, failing or resting.

use std::fs;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::join_all;
use serde_json::json;
use tokenweir_testkit::free_port;

use crate::common::eventually;
use crate::common::stand_in::{Script, Step, vendor};
use crate::gateway::{Answer, BOB, CHAT, Gateway, RESPONSES, call, post, prompt};

pub fn start(route: &str, more: &str) -> Gateway {
    Gateway::start(&format!(
        "providers:
  - {{ name: a, api: openai, url: $URL/a, key: secret-a }}
  - {{ name: b, api: openai, url: $URL/b, key: secret-b }}
  - {{ name: c, api: openai, url: $URL/c }}
  - {{ name: down, api: openai, url: 'http://127.0.0.1:{}' }}
routes: {{ smart: {route}, other: [a/big, c/small] }}
rules:
  - {{ provider: a, name: a, period: $LONG, max_requests: 1000, max_tokens: 1000000 }}
  - {{ provider: b, name: b, period: $LONG, max_requests: 1000, max_tokens: 1000000 }}
{more}",
        free_port()
    ))
}

pub async fn ask(gateway: &Gateway) -> Answer {
    gateway.ask(CHAT, json!({"model": "smart"})).await
}

/// The providers that were called, in order.
pub fn called(gateway: &Gateway) -> String {
    gateway.provider.seen().iter().map(|seen| &seen.target[1..2]).collect()
}

pub fn fail_at(gateway: &Gateway, prefix: &'static str, failure: Script) {
    gateway.provider.behave(move |seen| match seen.target.starts_with(prefix) {
        true => failure.clone(),
        false => vendor::answer(seen),
    });
}

#[tokio::test]
async fn a_full_target_is_skipped_and_charged_nothing() {
    let gateway = start(
        "[a/big, b/small]",
        "  - { model: a/big, period: $LONG, max_requests: 1 }
  - { user_path: /team/alice, name: alice, period: $LONG, max_requests: 2 }",
    );
    ask(&gateway).await.expect(200);
    ask(&gateway).await.expect(200);
    let seen = gateway.provider.last();
    assert!(seen.json()["model"] == "small" && seen.headers["authorization"] == "Bearer secret-b");
    assert_eq!([gateway.used("a").await, gateway.used("b").await], [(1, 150); 2]);
    assert_eq!(gateway.used("all").await, (2, 300));

    assert!(ask(&gateway).await.expect(429).text().contains("/team/alice"));
    assert_eq!(called(&gateway), "ab");
}

#[tokio::test]
async fn with_every_target_full_the_caller_is_told_the_shortest_wait() {
    let gateway = start(
        "[a/big, b/small]",
        "  - { model: big, period: day, window: bucket, max_requests: 1 }
  - { model: small, period: minute, window: bucket, max_requests: 1 }",
    );
    ask(&gateway).await.expect(200);
    ask(&gateway).await.expect(200);
    assert!(ask(&gateway).await.expect(429).header("retry-after").parse::<u64>().unwrap() <= 60);
}

#[tokio::test]
async fn a_failure_before_the_first_byte_moves_on_and_the_user_pays_once() {
    let gateway = start("[down/x, a/big, b/small]", "");
    let failures = [
        Script::json(408, &json!({})),
        Script::json(500, &json!({})),
        Script::json(529, &json!({})),
        Script::json(200, &json!({})).after(Step::Break),
    ];
    for failure in failures {
        fail_at(&gateway, "/a", failure);
        ask(&gateway).await.expect(200);
    }
    assert_eq!(called(&gateway), "ab".repeat(4));
    assert_eq!([gateway.used("all").await, gateway.used("b").await], [(4, 600); 2]);
    assert_eq!(gateway.used("a").await, (4, 0));
}

#[tokio::test]
async fn the_callers_own_mistake_and_a_stream_that_has_begun_do_not_move_on() {
    let gateway = start("[a/big, b/small]", "");
    fail_at(&gateway, "/a", Script::json(400, &json!({})));
    ask(&gateway).await.expect(400);
    gateway.provider.behave(|seen| vendor::answer(seen).interrupted(1, Step::Break));
    assert!(!gateway.ask(CHAT, json!({"model": "smart", "stream": true})).await.is_whole);
    assert_eq!(called(&gateway), "aa");
}

#[tokio::test]
async fn a_429_rests_its_target_in_every_route() {
    let soon = jiff::Timestamp::now() + jiff::SignedDuration::from_mins(10);
    let date =
        jiff::fmt::rfc2822::DateTimePrinter::new().timestamp_to_rfc9110_string(&soon).unwrap();
    for (header, wait) in
        [("retry-after", "600"), ("retry-after-ms", "600000"), ("retry-after", &date)]
    {
        let gateway = start("[a/big, b/small]", "");
        fail_at(&gateway, "/a", Script::json(429, &json!({})).header(header, wait));
        ask(&gateway).await.expect(200);
        ask(&gateway).await.expect(200);
        gateway.ask(CHAT, json!({"model": "other"})).await.expect(200);
        assert_eq!(called(&gateway), "abbc");

        // With nowhere else to go and no time to wait, a call is sent all the same.
        fail_at(&gateway, "/", Script::json(429, &json!("full")).header("retry-after", "90"));
        assert_eq!(ask(&gateway).await.expect(429).json(), "full");
        assert_eq!(called(&gateway), "abbcba");
        gateway.provider.behave(vendor::answer);
        ask(&gateway).await.expect(200);
        assert_eq!(called(&gateway), "abbcbaa");
    }
}

#[tokio::test]
async fn a_rest_ends_and_can_be_waited_for() {
    let gateway = start("[a/big]", "max_wait: 30s");
    let is_first = AtomicBool::new(true);
    gateway.provider.behave(move |seen| match is_first.swap(false, Relaxed) {
        true => Script::json(429, &json!({})).header("retry-after", "0.3"),
        false => vendor::answer(seen),
    });
    ask(&gateway).await.expect(200);
    assert_eq!(called(&gateway), "aa");
    assert_eq!([gateway.used("all").await, gateway.used("a").await], [(1, 150); 2]);
}

#[tokio::test]
async fn weights_share_calls_among_the_targets_that_have_room() {
    let gateway = start(
        "[{ a/big: 3, b/small: 1 }, c/spare]",
        "  - { model: big, period: $LONG, max_requests: 6 }
  - { model: small, period: $LONG, max_requests: 4 }",
    );
    for _ in 0..11 {
        ask(&gateway).await.expect(200);
    }
    assert_eq!(called(&gateway), "aabaaababbc");
}

#[tokio::test]
async fn waiting_calls_spread_over_full_targets() {
    let gateway = start(
        "[a/big, b/small]",
        "  - { model: big, period: concurrent, max_requests: 1 }
  - { model: small, period: concurrent, max_requests: 1 }
max_wait: 60s",
    );
    let slowly = Step::Sleep(std::time::Duration::from_millis(300));
    gateway.provider.behave(move |seen| vendor::answer(seen).after(slowly.clone()));
    let body = prompt(json!({"model": "smart"})).to_string();
    for answer in join_all((0..10).map(|_| gateway.send(post(CHAT), body.clone()))).await {
        answer.expect(200);
    }
    assert!((3..=7).contains(&gateway.used("b").await.0), "{}", called(&gateway));
}

#[tokio::test]
async fn a_conversation_stays_with_its_provider_and_its_owner() {
    let gateway = start("{ a/big: 1, b/small: 1 }", "");
    gateway.ask(RESPONSES, json!({"model": "smart"})).await.expect(200);
    let more = json!({"model": "smart", "previous_response_id": "resp_1"});
    for _ in 0..3 {
        gateway.ask(RESPONSES, more.clone()).await.expect(200);
    }
    gateway.send(call("POST", RESPONSES, BOB), more.to_string()).await.expect(404);
    assert_eq!(called(&gateway), "aaaa");
}

#[tokio::test]
async fn a_call_that_has_waited_goes_by_the_keys_of_a_reload() {
    let gateway = start("[a/big]", "max_wait: 1m");
    let slot = json!({"provider": "a", "period": "concurrent", "max_requests": 1});
    gateway.server.admin.put_rule(slot).await;
    let taken = gateway.server.admin.post("acquire", json!({"provider": "a"})).await.ok();
    let reload = async {
        let have_waited = async || {
            let statuses =
                gateway.server.admin.get("status?provider=a").await.ok()["statuses"].take();
            let is_long = |it: &serde_json::Value| it["longest_wait_seconds"].as_f64() > Some(0.3);
            statuses.as_array().unwrap().iter().any(|it| it["waiting"] == 2 && is_long(it))
        };
        eventually("both have waited", have_waited).await;
        let file = gateway.server.folder().join("config.yaml");
        let config = fs::read_to_string(&file).unwrap();
        fs::write(&file, config.replace(BOB, "another-key").replace("secret-a", "rotated"))
            .unwrap();
        gateway.server.signal(rustix::process::Signal::HUP);
        let is_gone = async || gateway.send(call("POST", CHAT, BOB), "").await.status == 401;
        eventually("Bob's key is gone", is_gone).await;
        gateway
            .server
            .admin
            .post("settle", json!({"reservation": taken["reservation"]}))
            .await
            .ok();
    };
    let bobs = gateway.send(call("POST", CHAT, BOB), prompt(json!({"model": "smart"})).to_string());
    let (alices, bobs, ()) = tokio::join!(ask(&gateway), bobs, reload);
    alices.expect(200);
    bobs.expect(401);
    let [sent] = &gateway.provider.seen()[..] else { panic!("only Alice's call is sent") };
    assert_eq!(sent.headers["authorization"], "Bearer rotated");
}
