//! A call that ends early or badly is charged about what its provider bills.

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::common::eventually;
use crate::common::stand_in::{Script, Step, vendor};
use crate::gateway::{CHAT, Gateway, MESSAGES, RESPONSES, post, prompt};

const PRICES: &str = "prices: { gpt-4o: { input: 2, cache_read: 0.2, output: 8 } }";

pub fn chunk(delta: Value, finish_reason: Option<&str>) -> Value {
    let choice = json!({"index": 0, "delta": delta, "finish_reason": finish_reason});
    json!({"id": "chatcmpl-1", "model": "gpt-4o", "choices": [choice]})
}

pub fn data_events(events: impl IntoIterator<Item = Value>) -> Script {
    let events = events.into_iter().map(|event| format!("data: {event}\n\n"));
    Script::new(200, "text/event-stream", events)
}

/// A word, the finish reason, and then the usage.
fn chat_stream(usage: Value) -> Script {
    let word = chunk(json!({"content": "Hello"}), None);
    data_events([word, chunk(json!({}), Some("stop")), json!({"choices": [], "usage": usage})])
}

fn reasoning(tokens: u64) -> Value {
    let details = json!({"reasoning_tokens": tokens - 1});
    json!({"prompt_tokens": 10, "completion_tokens": tokens, "completion_tokens_details": details})
}

/// A request whose prompt has about this many tokens.
fn long_prompt(tokens: usize, mut more: Value) -> String {
    more["messages"] = json!([{"role": "user", "content": "word ".repeat(tokens * 11 / 10)}]);
    prompt(more).to_string()
}

fn streamed() -> String {
    prompt(json!({"stream": true})).to_string()
}

/// Sends a call, and leaves once the provider has it.
async fn time_out(gateway: &Gateway, body: String) {
    let before = gateway.provider.calls();
    tokio::select! {
        _ = gateway.open(post(CHAT), body) => panic!("it was answered"),
        () = eventually("it is sent", async || gateway.provider.calls() > before) => {}
    }
}

async fn cost(gateway: &Gateway) -> f64 {
    gateway.tokens().await;
    gateway.status("money").await["cost_used"].as_f64().unwrap()
}

fn with_budget(dollars: u64) -> Gateway {
    let rule = format!("{{ user_path: /team, name: money, period: $LONG, max_cost: {dollars} }}");
    Gateway::start(&format!("{PRICES}\nrules:\n  - {rule}"))
}

#[tokio::test]
async fn a_client_that_leaves_at_the_finish_reason_is_charged_the_usage_that_follows() {
    let gateway = with_budget(1);
    let mut answered = 0;
    for _ in 0..30 {
        let gate = CancellationToken::new();
        let script = chat_stream(reasoning(20_000)).interrupted(2, Step::Await(gate.clone()));
        gateway.provider.always(script);
        let mut open = gateway.open(post(CHAT), streamed()).await;
        if open.response.status() == 200 {
            answered += 1;
            open.read_past("stop").await;
            open.leave().await;
        }
        gate.cancel();
    }
    assert_eq!(answered, 7);
    assert_eq!(gateway.tokens().await, 7 * 20_010);
}

#[tokio::test]
async fn the_usage_is_waited_for_after_the_last_block_of_any_api() {
    let gateway = Gateway::start("");
    let mut response = vendor::response_events(&json!("gpt-4o"));
    response.insert(2, json!({"type": "response.output_text.done", "text": "Hello there"}));
    let first_usage = json!({"input_tokens": 100, "output_tokens": 1});
    let message = vendor::message_stream(&json!("m"), first_usage, json!({"output_tokens": 50}));
    for (path, script, sent, last) in [
        (RESPONSES, vendor::events(response), 3, "output_text.done"),
        (MESSAGES, message, 4, "content_block_stop"),
    ] {
        let before = gateway.tokens().await;
        let gate = CancellationToken::new();
        gateway.provider.always(script.interrupted(sent, Step::Await(gate.clone())));
        let mut open = gateway.open(post(path), streamed()).await;
        open.read_past(last).await;
        open.leave().await;
        gate.cancel();
        assert_eq!(gateway.tokens().await - before, 150, "{path}");
    }
}

#[tokio::test]
async fn the_slot_is_free_while_the_usage_is_waited_for() {
    let gateway = Gateway::start(
        "rules:\n  - { user_path: /team, name: slot, period: concurrent, max_requests: 1 }",
    );
    let gate = CancellationToken::new();
    gateway.provider.always(chat_stream(reasoning(900)).interrupted(2, Step::Await(gate.clone())));
    gateway.open(post(CHAT), streamed()).await.read_past("stop").await;
    gateway.used("slot").await;
    gate.cancel();
    assert_eq!(gateway.tokens().await, 910);
}

#[tokio::test]
async fn usage_that_never_comes_is_given_up_on() {
    let gateway = Gateway::start("");
    gateway.provider.always(chat_stream(reasoning(20_000)).interrupted(2, Step::hang()));
    gateway.open(post(CHAT), streamed()).await.read_past("stop").await;
    assert!(gateway.tokens().await < 1_000);
    eventually("it is hung up on", async || gateway.provider.connections_open() == 0).await;
}

#[tokio::test]
async fn a_plain_call_that_times_out_is_charged_like_those_before_it_within_its_bound() {
    let gateway = Gateway::start("");
    let answer = Script::json(200, &vendor::chat(&json!("gpt-4o"), 10, 20_000));
    gateway.provider.always(answer.clone());
    for _ in 0..3 {
        gateway.ask(CHAT, json!({})).await.expect(200);
    }
    gateway.provider.always(answer.after(Step::hang()));
    for (more, output) in [(json!({}), 20_000), (json!({"max_tokens": 700}), 700)] {
        let before = gateway.tokens().await;
        for _ in 0..20 {
            time_out(&gateway, prompt(more.clone()).to_string()).await;
        }
        let each = (gateway.tokens().await - before) / 20;
        assert!((output..output + 20).contains(&each), "{each} for {output}");
    }
}

#[tokio::test]
async fn a_stream_that_is_cut_is_charged_the_thinking_that_was_hinted_at() {
    let gateway = Gateway::start("");
    let usage = json!({"input_tokens": 100, "output_tokens": 1});
    let start = json!({"type": "message_start", "message": {"model": "m", "usage": usage}});
    let hint = |tokens| {
        let delta = json!({"type": "thinking_delta", "thinking": "", "estimated_tokens": tokens});
        json!({"type": "content_block_delta", "delta": delta})
    };
    let script = vendor::events([start, hint(8_000), hint(12_000)]);
    gateway.provider.always(script.interrupted(3, Step::hang()));
    for (bound, output) in [(64_000, 20_001), (15_000, 15_000)] {
        let before = gateway.tokens().await;
        let body = prompt(json!({"stream": true, "max_tokens": bound})).to_string();
        gateway.open(post(MESSAGES), body).await.read_past("12000").await;
        assert_eq!(gateway.tokens().await - before, 100 + output);
    }
}

#[tokio::test]
async fn a_stream_that_is_cut_just_after_a_cache_hit_is_charged_about_the_cached_price() {
    let gateway = with_budget(100);
    let details = json!({"cached_tokens": 99_000});
    let usage =
        json!({"prompt_tokens": 100_000, "completion_tokens": 2, "prompt_tokens_details": details});
    let body = long_prompt(100_000, json!({"stream": true}));
    gateway.provider.always(chat_stream(usage.clone()));
    gateway.send(post(CHAT), body.clone()).await.expect(200);
    let finished = cost(&gateway).await;

    gateway.provider.always(chat_stream(usage).interrupted(1, Step::hang()));
    gateway.open(post(CHAT), body.clone()).await.read_past("Hello").await;
    let cut = cost(&gateway).await - finished;
    assert!((0.8..1.25).contains(&(cut / finished)), "{cut} beside {finished}");

    let bobs = crate::gateway::call("POST", CHAT, crate::gateway::BOB);
    gateway.open(bobs, body).await.read_past("Hello").await;
    assert!(cost(&gateway).await > 8.0 * finished, "the cache was Alice's");
}

fn errors_inside_a_200() -> [(Script, bool); 4] {
    let error = json!({"error": {"code": 502, "message": "overloaded"}});
    let padded = Script::new(200, "application/json", ["\n \n".to_owned(), error.to_string()]);
    let comment = Step::Send(": PROCESSING\n\n".into());
    [
        (Script::json(200, &error), false),
        (padded, false),
        (data_events([error]).interrupted(0, comment), true),
        (vendor::events([json!({"type": "error", "message": "overloaded"})]), true),
    ]
}

#[tokio::test]
async fn an_error_inside_a_200_is_relayed_and_costs_no_tokens() {
    let gateway = Gateway::start("routes: { both: [openai/a, openai/b] }");
    for (script, stream) in errors_inside_a_200() {
        gateway.provider.always(script.clone());
        for model in ["gpt-4o", "both"] {
            let body = long_prompt(45_000, json!({"model": model, "stream": stream}));
            assert_eq!(gateway.send(post(CHAT), body).await.expect(200).body, script.bytes());
        }
    }
    assert_eq!(gateway.used("all").await, (8, 0));
}

#[tokio::test]
async fn an_error_inside_a_200_moves_the_call_on() {
    let gateway = Gateway::start("routes: { both: [openai/a, openai/b] }");
    for (script, stream) in errors_inside_a_200() {
        gateway.provider.behave(move |seen| match seen.json()["model"] == "a" {
            true => script.clone(),
            false => vendor::answer(seen),
        });
        let body = long_prompt(45_000, json!({"model": "both", "stream": stream}));
        let text = gateway.send(post(CHAT), body).await.expect(200).text();
        assert!(text.contains("Hello") && !text.contains("overloaded"), "{text}");
    }
    assert_eq!(gateway.used("all").await, (4, 4 * 150));
}

#[tokio::test]
async fn an_error_after_some_output_stays_where_it_is_and_is_charged() {
    let gateway = Gateway::start("routes: { both: [openai/a, openai/b] }");
    let script = data_events([chunk(json!({"content": "Hello"}), None), json!({"error": "no"})]);
    gateway.provider.always(script.clone());
    let answer = gateway.ask(CHAT, json!({"model": "both", "stream": true})).await;
    assert_eq!(answer.body, script.bytes());
    assert_eq!(gateway.provider.calls(), 1);
    assert!(gateway.tokens().await > 5);
}

#[tokio::test]
async fn a_request_that_no_provider_served_counts_against_rates_but_not_budgets() {
    let gateway = Gateway::start(&format!(
        "providers:
  - {{ name: up, api: openai, url: $URL }}
  - {{ name: down, api: openai, url: 'http://127.0.0.1:{}' }}
rules:
  - {{ user_path: /team, name: rate, period: 3000, max_requests: 100 }}
  - {{ user_path: /team, name: budget, period: $LONG, max_requests: 1 }}",
        tokenweir_testkit::free_port()
    ));
    gateway.ask(CHAT, json!({"model": "down/m"})).await.expect(502);
    for status in [429, 500, 529, 400] {
        gateway.provider.always(Script::json(status, &json!({})));
        gateway.ask(CHAT, json!({})).await.expect(status);
    }
    assert_eq!(gateway.used("budget").await.0, 1, "only the 400 was the caller's fault");
    assert!(gateway.used("rate").await.0 >= 4);
}

#[tokio::test]
async fn parallel_calls_with_no_bound_stop_at_a_budget() {
    let gateway = with_budget(5);
    let gate = CancellationToken::new();
    let answer = Script::json(200, &vendor::chat(&json!("gpt-4o"), 10, 30_000));
    gateway.provider.always(answer.after(Step::Await(gate.clone())));
    let calls = join_all((0..200).map(|_| gateway.ask(CHAT, json!({}))));
    let opening = async {
        eventually("calls are sent", async || gateway.provider.calls() >= 19).await;
        gate.cancel();
    };
    tokio::join!(calls, opening);
    let spent = cost(&gateway).await;
    assert!((4.9..=5.25).contains(&spent), "{spent}");
}

#[tokio::test]
async fn a_call_with_no_bound_holds_for_each_choice_by_what_its_model_has_answered() {
    let gateway = Gateway::start("");
    gateway.provider.always(Script::json(200, &vendor::chat(&json!("gpt-4o"), 10, 5_000)));
    for _ in 0..8 {
        gateway.ask(CHAT, json!({})).await.expect(200);
    }
    gateway.provider.always(chat_stream(json!({})).interrupted(1, Step::hang()));
    for (model, output) in [("gpt-4o", 3 * 10_000), ("other", 3 * 32_768)] {
        let body = prompt(json!({"model": model, "n": 3, "stream": true})).to_string();
        let open = gateway.open(post(CHAT), body).await;
        let held = gateway.status("all").await["tokens_held"].as_u64().unwrap();
        assert!((output..output + 20).contains(&held), "{held} for {model}");
        drop(open);
        gateway.tokens().await;
    }
}
