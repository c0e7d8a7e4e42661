use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::common::eventually;
use crate::timed::Timed;

const HUNDRED_TOKENS: &str = "rules: [{ user_path: /, period: minute, max_tokens: 100 }]";
const ONE_SLOT: &str = "rules: [{ user_path: /, period: concurrent, max_requests: 1 }]\n";

#[tokio::test]
async fn calls_at_once_hold_their_estimates_until_they_settle() {
    let api = Timed::start(HUNDRED_TOKENS).await;
    let replies = join_all((0..5).map(|_| api.post("acquire", json!({"input_tokens": 40})))).await;
    let admitted: Vec<_> = replies.iter().filter(|reply| reply.status == 200).collect();
    assert_eq!(admitted.len(), 2);
    assert_eq!(api.status("").await["tokens_held"], 80);

    for reply in admitted {
        let usage = json!({"reservation": reply.json["reservation"], "input_tokens": 25});
        api.post("settle", usage).await.ok();
    }
    let status = api.status("").await;
    assert_eq!([&status["tokens_used"], &status["tokens_held"], &status["in_flight"]], [50, 0, 0]);
    api.reserve(json!({"input_tokens": 40})).await;
}

#[tokio::test]
async fn a_prompt_larger_than_the_cap_is_told_that_it_can_never_fit() {
    let api = Timed::start(HUNDRED_TOKENS).await;
    api.reserve(json!({"input_tokens": 10})).await;
    let refused = api.post("acquire", json!({"input_tokens": 500})).await;
    let error = refused.error(429);
    assert_eq!(error.get("retry_after_seconds"), Some(&Value::Null));
    assert_eq!((&error["dimension"], &error["limit"]), (&json!("tokens"), &json!(100)));
    assert_eq!(refused.header("retry-after"), None);
    assert_eq!(refused.header("x-should-retry"), Some("false"));
}

#[tokio::test]
async fn an_ended_lease_is_charged_its_input_and_a_late_settle_adds_the_rest_once() {
    let api = Timed::start("rules: [{ user_path: /, period: day, max_tokens: 1000 }]").await;
    let ask = json!({"input_tokens": 100, "max_output_tokens": 700, "lease_seconds": 30});
    let reservation = api.reserve(ask).await;
    api.advance(29.0).await;
    api.post("acquire", json!({"input_tokens": 300})).await.error(429);

    api.advance(2.0).await;
    assert_eq!(api.status("").await["tokens_used"], 100);
    assert_eq!(api.post("check", json!({"input_tokens": 300})).await.ok()["allowed"], true);
    api.post("renew", json!({"reservation": reservation})).await.error(404);
    for _ in 0..2 {
        let usage = json!({"reservation": reservation, "input_tokens": 100, "output_tokens": 100});
        api.post("settle", usage).await.ok();
    }
    assert_eq!(api.status("").await["tokens_used"], 200);
}

#[tokio::test]
async fn a_renewed_lease_keeps_its_slot_until_it_is_released() {
    let api = Timed::start(ONE_SLOT).await;
    let reservation = api.reserve(json!({"lease_seconds": 10})).await;
    api.advance(9.0).await;
    api.post("renew", json!({"reservation": reservation, "lease_seconds": 60})).await.ok();
    api.advance(30.0).await;
    assert_eq!(api.post("acquire", json!({})).await.error(429)["dimension"], "concurrency");

    api.post("settle", json!({"reservation": reservation})).await.ok();
    api.post("renew", json!({"reservation": reservation})).await.error(404);
    api.reserve(json!({})).await;
}

#[tokio::test]
async fn a_reservation_that_was_never_issued_is_not_found() {
    let api = Timed::start(ONE_SLOT).await;
    let mut forged = api.reserve(json!({})).await.as_str().unwrap().to_owned();
    forged.replace_range(10..11, if &forged[10..11] == "A" { "B" } else { "A" });
    for reservation in [forged.as_str(), "", "nonsense"] {
        api.post("settle", json!({"reservation": reservation})).await.error(404);
        api.post("renew", json!({"reservation": reservation})).await.error(404);
    }
    assert_eq!(api.status("").await["in_flight"], 1);
}

#[tokio::test]
async fn a_rule_for_one_model_counts_each_call_from_below_once() {
    let rule = "{ user_path: /team, only_model: gpt-4o, period: minute, max_requests: 10 }";
    let api = Timed::start(&format!("rules: [{rule}]")).await;
    let ask = json!({"user_path": "/team/alpha/bob", "provider": "openai", "model": "gpt-4o"});
    for remaining in (0..10).rev() {
        let reply = api.post("acquire", ask.clone()).await;
        assert_eq!(reply.header("x-ratelimit-limit-requests"), Some("10"));
        assert_eq!(reply.header("x-ratelimit-remaining-requests"), Some(&*remaining.to_string()));
        assert_eq!(reply.header("x-ratelimit-reset-requests"), Some("1m0s"));
        assert!(reply.ok()["reservation"].is_string());
    }
    let refused = api.post("acquire", ask).await;
    let error = refused.error(429);
    assert_eq!([&error["limit"], &error["observed"], &error["retry_after_seconds"]], [10, 10, 61]);
    assert_eq!(error["rule"]["subject"], "/team");
    assert_eq!(refused.header("x-ratelimit-remaining-requests"), Some("0"));
    api.reserve(json!({"user_path": "/team/alpha/bob", "model": "other"})).await;

    let status = api.status("user_path=/team").await;
    assert_eq!([&status["requests_used"], &status["requests_remaining"]], [10, 0]);
    assert_eq!(status["window_start"], "2027-03-15T23:00:00Z");
    assert_eq!(status["window_end"], "2027-03-15T23:01:00Z");
}

#[tokio::test]
async fn the_retry_time_is_that_of_the_rule_that_blocks_longest() {
    let api = Timed::start(
        "ratelimit: { ai_tokens_per_day: 50 }\n\
         rules: [{ category: ai, period: 10, window: bucket, max_requests: 1 }]",
    )
    .await;
    let ask = json!({"category": "ai", "caller": "u:1"});
    api.reserve(ask.clone()).await;
    api.advance(2.5).await;
    let refused = api.post("acquire", ask.clone()).await;
    assert_eq!(refused.header("retry-after"), Some("8"));
    assert_eq!(refused.header("retry-after-ms"), Some("7500"));
    assert_eq!(refused.header("x-should-retry"), None);

    api.post("record", json!({"category": "ai", "caller": "u:1", "output_tokens": 50})).await.ok();
    let refused = api.post("acquire", ask).await;
    assert_eq!(refused.header("retry-after"), Some("3598"));
    assert_eq!(refused.header("x-should-retry"), Some("false"));
    api.reserve(json!({"category": "ai", "caller": "u:2"})).await;
}

#[tokio::test]
async fn check_tells_what_is_left_and_charges_nothing() {
    let api = Timed::start(HUNDRED_TOKENS).await;
    api.post("record", json!({"input_tokens": 70})).await.ok();
    for (input_tokens, allowed) in [(30, true), (30, true), (31, false)] {
        let answer = api.post("check", json!({"input_tokens": input_tokens})).await.ok();
        assert_eq!(answer["allowed"], allowed);
        assert_eq!(answer["refusal"].is_null(), allowed);
        assert_eq!(answer["statuses"][0]["tokens_remaining"], 30);
    }
}

#[tokio::test]
async fn a_record_counts_past_the_limit_and_once_for_each_idempotency_key() {
    let api = Timed::start(HUNDRED_TOKENS).await;
    for key in ["first", "first", "second"] {
        api.post("record", json!({"output_tokens": 80, "idempotency_key": key})).await.ok();
    }
    assert_eq!(api.status("").await["tokens_used"], 160);
}

#[tokio::test]
async fn a_plan_raises_the_cap_on_the_same_counter() {
    let api = Timed::start(
        "rules: [{ user_path: /app, per_child: true, period: day, max_requests: 1, \
                   plans: { pro: { max_requests: 2 } } }]",
    )
    .await;
    for (plan, status) in [(None, 200), (None, 429), (Some("pro"), 200), (Some("pro"), 429)] {
        let reply = api.post("acquire", json!({"user_path": "/app/ann", "plan": plan})).await;
        assert_eq!(reply.status, status, "{plan:?}");
    }
    assert_eq!(api.status("user_path=/app/ann").await["child"], "/app/ann");
    let unknown = api.post("acquire", json!({"user_path": "/app/bob", "plan": "gold"})).await;
    assert_eq!(unknown.error(400)["field"], "plan");
}

#[tokio::test]
async fn denied_and_unmatched_requests_are_forbidden() {
    let api = Timed::start(
        "unmatched: refuse\n\
         rules: [{ user_path: /interns, only_model: [claude-opus-*], deny: true }]",
    )
    .await;
    let ask = json!({"user_path": "/interns/ann", "model": "claude-opus-4-20250514"});
    assert_eq!(api.post("acquire", ask).await.error(403)["rule"]["subject"], "/interns");
    assert_eq!(
        api.post("acquire", json!({"user_path": "/x"})).await.error(403)["code"],
        "unmatched"
    );
}

#[tokio::test]
async fn a_waiter_gets_the_freed_slot_and_one_that_leaves_frees_its_place() {
    let api = Timed::start(&format!("{ONE_SLOT}max_queue: 1")).await;
    let reservation = api.reserve(json!({})).await;
    let wait = || {
        let client = crate::common::Client::clone(&api);
        tokio::spawn(async move { client.post("acquire", json!({"max_wait_seconds": 60})).await })
    };
    let waiting = async |count| {
        eventually("the queue has its length", async || api.service.stats().waiting == count).await;
    };

    let leaver = wait();
    waiting(1).await;
    wait().await.unwrap().error(429);
    leaver.abort();
    waiting(0).await;

    let stayer = wait();
    waiting(1).await;
    api.post("settle", json!({"reservation": reservation})).await.ok();
    assert!(stayer.await.unwrap().ok()["reservation"].is_string());
}

#[tokio::test]
async fn a_call_that_was_not_served_has_no_usage_and_gives_its_request_back() {
    let api = Timed::start("rules: [{ period: month, max_requests: 1 }]").await;
    let call = json!({"input_tokens": 9});
    let reservation = api.post("acquire", call.clone()).await.ok()["reservation"].take();
    let mut settle = json!({"reservation": reservation, "served": false, "output_tokens": 1});
    assert_eq!(api.post("settle", settle.clone()).await.error(400)["field"], "served");
    api.post("acquire", call.clone()).await.error(429);
    settle["output_tokens"].take();
    api.post("settle", settle).await.ok();
    let is_back = async || api.post("check", call.clone()).await.ok()["allowed"] == true;
    eventually("the request is given back", is_back).await;
}
