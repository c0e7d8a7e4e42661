//! The proxy keeps within the limits that a provider states, with no rule written.

use std::sync::Mutex;
use std::time::Instant;

use futures_util::future::join_all;
use serde_json::json;

use crate::common::stand_in::{Script, vendor};
use crate::gateway::{CHAT, Gateway};
use crate::rests::{expect_in_log, provider};
use crate::routes::{ask, called, start};

fn stating(script: Script, [limit, remaining, reset]: [&str; 3]) -> Script {
    script
        .header("x-ratelimit-limit-requests", limit)
        .header("x-ratelimit-remaining-requests", remaining)
        .header("x-ratelimit-reset-requests", reset)
}

/// Has the provider allow so many calls a second, from a bucket, and say so.
fn allow_a_second(gateway: &Gateway, limit: f64) {
    let bucket = Mutex::new((limit, Instant::now()));
    gateway.provider.behave(move |seen| {
        let (left, as_of) = &mut *bucket.lock().unwrap();
        let elapsed = std::mem::replace(as_of, Instant::now()).elapsed();
        *left = limit.min(*left + limit * elapsed.as_secs_f64());
        let script = if *left >= 1.0 {
            *left -= 1.0;
            vendor::answer(seen)
        } else {
            Script::json(429, &json!({})).header("retry-after-ms", &(1_000.0 / limit).to_string())
        };
        let reset = format!("{:.3}s", 1.0 - *left / limit);
        stating(script, [&limit.to_string(), &left.floor().to_string(), &reset])
    });
}

#[tokio::test]
async fn a_batch_goes_at_the_providers_pace_and_each_call_is_charged_once() {
    let gateway = Gateway::start("max_wait: 10m");
    allow_a_second(&gateway, 25.0);
    for answer in join_all((0..100).map(|_| gateway.ask(CHAT, json!({})))).await {
        answer.expect(200);
    }
    assert_eq!(gateway.used("all").await, (100, 15_000));
    assert!(gateway.provider.calls() < 130, "{}", gateway.provider.calls());
}

#[tokio::test]
async fn the_operator_sees_what_is_learned() {
    let gateway = Gateway::start("");
    gateway.provider.behave(|seen| stating(vendor::answer(seen), ["14400", "14370", "2m59.56s"]));
    gateway.ask(CHAT, json!({})).await.expect(200);

    let report = provider(&gateway, "openai").await;
    let limit = &report["models"][0]["limits"][0];
    assert_eq!(report["models"][0]["model"], "gpt-4o");
    assert_eq!([&limit["limit"], &limit["period_seconds"]], [14_400, 86_400]);
    let overview = gateway.server.admin.get("overview").await.ok();
    assert_eq!(overview["providers"][0]["models"][0]["limits"][0]["unit"], "requests");
    expect_in_log(&gateway, "the provider openai (gpt-4o) states a limit of 14400 requests").await;
}

#[tokio::test]
async fn a_route_passes_over_a_target_whose_limit_is_spent() {
    let gateway = start("[a/big, b/small]", "");
    gateway.provider.behave(|seen| stating(vendor::answer(seen), ["10", "0", "1h"]));
    for _ in 0..3 {
        ask(&gateway).await.expect(200);
    }
    assert_eq!(called(&gateway), "aba");
}

#[tokio::test]
async fn headers_that_make_no_sense_teach_nothing() {
    let gateway = start("[a/big, b/small]", "max_wait: 10m");
    for fields in [["-1", "-1", "0"], ["0", "0", "60s"], ["5", "9", "60s"], ["5", "0", "9999h"]] {
        gateway.provider.behave(move |seen| stating(vendor::answer(seen), fields));
        ask(&gateway).await.expect(200);
    }
    ask(&gateway).await.expect(200);
    assert_eq!(called(&gateway), "aaaaa");
    assert_eq!(provider(&gateway, "a").await["models"], json!([]));
}

#[tokio::test]
async fn with_learning_off_no_call_is_held_back_or_sent_again() {
    let gateway = Gateway::start(
        "providers: [{ name: a, api: openai, url: $URL/a, learn_limits: false }]\nmax_wait: 10m",
    );
    gateway.provider.always(stating(Script::json(429, &json!({})), ["1", "0", "5m"]));
    for _ in 0..3 {
        gateway.ask(CHAT, json!({})).await.expect(429);
    }
    assert_eq!(gateway.provider.calls(), 3);
    assert_eq!(provider(&gateway, "a").await["models"][0]["limits"], json!([]));
}
