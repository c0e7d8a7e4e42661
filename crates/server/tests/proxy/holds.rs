//! Holds keep parallel calls under a cap, and waiting keeps a batch under it.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::common::eventually;
use crate::common::stand_in::{Script, StandIn, Step, vendor};
use crate::gateway::{CHAT, Gateway, MESSAGES, post, prompt};

async fn held(gateway: &Gateway) -> u64 {
    gateway.status("all").await["tokens_held"].as_u64().unwrap()
}

#[tokio::test]
async fn the_hold_is_the_declared_bound_within_reason() {
    let gateway = Gateway::start("");
    gateway
        .provider
        .always(Script::new(200, "text/event-stream", [""]).interrupted(1, Step::hang()));
    for (more, output) in [
        (json!({}), 32_768),
        (json!({"max_tokens": 100, "n": 3}), 300),
        (json!({"max_tokens": 100_000, "n": 4}), 400_000),
        (json!({"max_completion_tokens": 999_999_999}), 131_072),
    ] {
        let open = gateway.open(post(CHAT), prompt(more).to_string()).await;
        let input = held(&gateway).await - output;
        assert!((5..20).contains(&input), "{input} beside {output}");
        drop(open);
        gateway.tokens().await;
    }
}

#[tokio::test]
async fn an_absurd_bound_does_not_block_a_second_call() {
    let gateway = Gateway::start(
        "max_wait_for_holds: 0\nrules:\n  - { user_path: /team, period: day, max_tokens: 1000000 }",
    );
    gateway.provider.behave(|seen| vendor::answer(seen).interrupted(1, Step::hang()));
    let body = prompt(json!({"stream": true, "max_tokens": 999_999_999})).to_string();
    let first = gateway.open(post(CHAT), body.clone()).await;
    let second = gateway.open(post(CHAT), body).await;
    assert_eq!([first.response.status(), second.response.status()], [200, 200]);
}

#[tokio::test]
async fn a_hold_grows_when_its_stream_passes_it() {
    let gateway = Gateway::start("max_output_hold: 100");
    let chunk = json!({"choices": [{"delta": {"content": "word ".repeat(100)}}]});
    let chunks = std::iter::repeat_n(format!("data: {chunk}\n\n"), 20);
    gateway
        .provider
        .always(Script::new(200, "text/event-stream", chunks).interrupted(20, Step::hang()));
    let _open = gateway.open(post(CHAT), prompt(json!({"stream": true})).to_string()).await;
    eventually("the hold covers the stream", async || held(&gateway).await > 1_500).await;
    assert!(held(&gateway).await < 4_000);
}

#[tokio::test]
async fn a_call_waits_for_holds_to_settle_by_default() {
    let rule = "rules:\n  - { user_path: /team, period: $LONG, max_tokens: 5000 }";
    for (setting, status) in [("", 200), ("max_wait_for_holds: 0", 429)] {
        let gateway = Gateway::start(&format!("{setting}\n{rule}"));
        let gate = CancellationToken::new();
        let pause = Step::Await(gate.clone());
        gateway.provider.behave(move |seen| vendor::answer(seen).interrupted(1, pause.clone()));
        let first = gateway.open(post(CHAT), prompt(json!({"stream": true})).to_string()).await;
        let second = gateway.ask(CHAT, json!({}));
        tokio::pin!(second);
        let second = match status {
            429 => second.await,
            _ => {
                assert!(
                    tokio::time::timeout(Duration::from_millis(300), &mut second).await.is_err()
                );
                assert_eq!(gateway.provider.calls(), 1);
                gate.cancel();
                tokio::join!(second, first.finish()).0
            }
        };
        second.expect(status);
    }
}

#[tokio::test]
async fn parallel_calls_pass_a_cap_by_at_most_one_output_and_their_estimates_error() {
    const CAP: u64 = 10_000;
    const INPUT: u64 = 10;
    const OUTPUT: u64 = 300;
    let gateway = Gateway::start(&format!(
        "rules:\n  - {{ user_path: /team, period: $LONG, max_tokens: {CAP} }}"
    ));
    let answer = Script::json(200, &vendor::chat(&json!("gpt-4o"), INPUT, OUTPUT));
    gateway.provider.always(answer.after(Step::Sleep(Duration::from_millis(200))));
    let answers =
        join_all((0..200).map(|_| gateway.ask(CHAT, json!({"max_tokens": OUTPUT})))).await;

    let passed = answers.iter().filter(|answer| answer.status == 200).count() as u64;
    assert!(answers.iter().all(|answer| [200, 429].contains(&answer.status)));
    let (requests, tokens) = gateway.used("all").await;
    println!("{passed} of 200 calls passed, and used {tokens} tokens of {CAP}");
    assert_eq!((requests, tokens), (passed, passed * (INPUT + OUTPUT)));
    assert!((CAP - INPUT..=CAP + OUTPUT).contains(&tokens), "{tokens}");
}

#[tokio::test]
async fn a_call_that_asks_for_a_premium_holds_it_and_pays_it_if_cut_off() {
    let gateway = Gateway::start("rules:\n  - { name: money, period: $LONG, max_cost: 1000 }");
    gateway.provider.always(Script::json(200, &json!({})).after(Step::hang()));
    let dollars = async |field: &str| gateway.status("money").await[field].as_f64().unwrap();
    let held_and_charged = async |path: &str, fields: Value| {
        let before = dollars("cost_used").await;
        let calls = gateway.provider.calls();
        let held = tokio::select! {
            _ = gateway.ask(path, fields) => panic!("the provider has answered"),
            held = async {
                eventually("it is sent", async || gateway.provider.calls() > calls).await;
                dollars("cost_held").await
            } => held,
        };
        gateway.used("all").await;
        [held, dollars("cost_used").await - before]
    };
    for (path, model, field, value, factor) in [
        (CHAT, "gpt-5", "service_tier", "priority", 2.0),
        (CHAT, "gpt-5", "service_tier", "flex", 1.0),
        (MESSAGES, "claude-opus-4-6", "speed", "fast", 6.0),
        (MESSAGES, "claude-opus-4-6", "inference_geo", "us", 1.1),
    ] {
        let mut fields = json!({"model": model, "max_tokens": 500});
        let standard = held_and_charged(path, fields.clone()).await;
        fields[field] = value.into();
        let premium = held_and_charged(path, fields).await;
        for (premium, standard) in premium.into_iter().zip(standard) {
            assert!((premium / standard - factor).abs() < 0.01, "{value}: {premium}, {standard}");
        }
    }
}

#[tokio::test]
async fn parallel_calls_with_a_pdf_each_stay_near_the_cap() {
    const CAP: u64 = 100_000;
    const INPUT: u64 = 40_000;
    // Each of 50 pages takes about 800 tokens, for its picture and its text.
    let text = "(The quick brown fox jumps over the lazy dog.) Tj ".repeat(48);
    let pages: String =
        (4..54).map(|id| format!("{id} 0 obj <</Type/Page/Contents 3 0 R>> endobj\n")).collect();
    let kids: String = (4..54).map(|id| format!("{id} 0 R ")).collect();
    let pdf = format!(
        "%PDF-1.4\n1 0 obj <</Type/Catalog/Pages 2 0 R>> endobj\n\
         2 0 obj <</Type/Pages/Count 50/Kids[{kids}]>> endobj\n\
         3 0 obj <</Length {}>> stream\nBT {text}ET\nendstream endobj\n{pages}%%EOF",
        text.len() + 5
    );
    let file =
        json!({"file_data": format!("data:application/pdf;base64,{}", STANDARD.encode(pdf))});
    let message = json!({"role": "user", "content": [{"type": "file", "file": file}]});
    let request = json!({"max_tokens": 100, "messages": [message]});

    let gateway = Gateway::start(&format!(
        "rules:\n  - {{ user_path: /team, period: $LONG, max_tokens: {CAP} }}"
    ));
    let answer = Script::json(200, &vendor::chat(&json!("gpt-4o"), INPUT, 100));
    gateway.provider.always(answer.after(Step::Sleep(Duration::from_millis(200))));
    let answers = join_all((0..20).map(|_| gateway.ask(CHAT, request.clone()))).await;

    assert!(answers.iter().all(|answer| [200, 429].contains(&answer.status)));
    let (_, tokens) = gateway.used("all").await;
    assert!((CAP - INPUT..=CAP + INPUT).contains(&tokens), "{tokens}");
}

/// A provider's own limit: so much a second, with a second's worth at once.
struct Bucket {
    rate: f64,
    level: f64,
    filled_at: Option<Instant>,
}

impl Bucket {
    fn take(&mut self, amount: f64) -> bool {
        let now = Instant::now();
        let elapsed = now - self.filled_at.replace(now).unwrap_or(now);
        self.level = (self.level + elapsed.as_secs_f64() * self.rate).min(self.rate);
        let fits = self.level >= amount;
        self.level -= if fits { amount } else { 0.0 };
        fits
    }
}

/// Sends 2,000 calls that each take `amount` of `rate` a second, and returns the share used.
async fn batch(cap: &str, rate: f64, amount: f64) -> f64 {
    const CALLS: usize = 2_000;
    // On a thread of its own, since the clients keep this one busy.
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    let runtime = runtime.unwrap();
    let provider = runtime.spawn(async { StandIn::start() }).await.unwrap();
    let gateway = Gateway::before(
        provider,
        &format!(
            "max_wait: 60s\nrules:\n  - {{ provider: openai, period: second, window: bucket, {cap}: {rate} }}"
        ),
    );
    let limit = Mutex::new(Bucket { rate, level: rate, filled_at: None });
    gateway.provider.behave(move |seen| {
        let mut limit = limit.lock().unwrap();
        match limit.take(amount) {
            true => vendor::answer(seen),
            false => Script::json(429, &json!({"provider has only": limit.level})),
        }
    });
    let messages = json!([{"role": "user", "content": "word ".repeat(100)}]);
    let more = json!({"messages": messages, "max_tokens": 50});

    let start = Instant::now();
    let calls = stream::iter(0..CALLS).map(|_| gateway.ask(CHAT, more.clone()));
    let answers: Vec<_> = calls.buffer_unordered(400).collect().await;
    runtime.shutdown_background();
    let used = amount * CALLS as f64;
    let offered = rate * (1.0 + start.elapsed().as_secs_f64());
    println!("{CALLS} calls used {:.1}% of {cap}", 100.0 * used / offered);
    answers.into_iter().for_each(|answer| drop(answer.expect(200)));
    used / offered
}

#[tokio::test]
#[ignore = "a measurement, which needs an idle machine"]
async fn a_batch_that_waits_uses_nearly_all_of_the_limit() {
    assert!(batch("max_tokens", 20_000.0, 150.0).await >= 0.95);
    assert!(batch("max_requests", 150.0, 1.0).await >= 0.95);
}
