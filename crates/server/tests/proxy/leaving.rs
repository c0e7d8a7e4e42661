//! Every way out of a call gives back its slot and its hold.

use std::fs;
use std::time::Duration;

use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

use crate::common::eventually;
use crate::common::stand_in::{Script, Step, vendor};
use crate::gateway::{ALICE, CHAT, GENERATE, Gateway, MESSAGES, RESPONSES, hello, post, prompt};

const ONE_SLOT: &str =
    "rules:\n  - { user_path: /team, name: slot, period: concurrent, max_requests: 1 }";

fn streamed() -> String {
    prompt(json!({"stream": true, "max_tokens": 9_000})).to_string()
}

#[tokio::test]
async fn the_slot_comes_back_on_every_endpoint_however_the_client_leaves() {
    let gateway = Gateway::start(ONE_SLOT);
    let provider = &gateway.provider;
    let is_free = async || gateway.status("slot").await["in_flight"] == 0;
    let paths = [
        CHAT,
        "/v1/completions",
        RESPONSES,
        "/v1/embeddings",
        "/v1/audio/speech",
        "/v1/audio/transcriptions",
        "/v1/images/generations",
        "/openai/deployments/gpt-4o/chat/completions",
        MESSAGES,
        GENERATE,
        "/v1beta/models/gemini-2.5-flash:streamGenerateContent?alt=sse",
        "/v1beta/models/gemini-embedding-001:embedContent",
    ];
    for path in (0..100).flat_map(|_| paths) {
        provider.behave(|seen| vendor::answer(seen).after(Step::hang()));
        let before = provider.calls();
        tokio::select! {
            _ = gateway.open(post(path), streamed()) => panic!("{path} was answered"),
            () = eventually("the provider is called", async || provider.calls() > before) => {}
        }
        eventually("the slot is free", is_free).await;

        provider.behave(|seen| vendor::answer(seen).interrupted(1, Step::hang()));
        let mut open = gateway.open(post(path), streamed()).await;
        assert_eq!(open.response.status(), 200, "{path}");
        open.read_past("{").await;
        assert!(!is_free().await, "{path}");
        drop(open);
        eventually("the slot is free", is_free).await;

        provider.behave(vendor::answer);
        gateway.send(post(path), streamed()).await.expect(200);
        assert!(is_free().await, "{path}");
    }
    assert_eq!(gateway.used("all").await.0, 300 * paths.len() as u64);
}

#[tokio::test]
async fn a_client_that_leaves_is_charged_what_was_sent_and_the_provider_is_hung_up_on() {
    let gateway = Gateway::start("");
    let provider = &gateway.provider;
    provider.behave(|seen| vendor::answer(seen).after(Step::hang()));
    tokio::select! {
        _ = gateway.open(post(CHAT), streamed()) => panic!("it was answered"),
        () = eventually("the provider is called", async || provider.calls() == 1) => {}
    }
    let input = gateway.tokens().await;
    assert!((5..20).contains(&input), "{input}");

    provider.behave(|seen| vendor::answer(seen).interrupted(2, Step::hang()));
    gateway.open(post(CHAT), streamed()).await.read_past(" there").await;
    let output = gateway.tokens().await - 2 * input;
    assert!((1..10).contains(&output), "{output}");
    eventually("the provider's connections close", async || provider.connections_open() == 0).await;
}

#[tokio::test]
async fn usage_that_came_before_the_client_left_is_charged_exactly() {
    let gateway = Gateway::start("");
    gateway.provider.behave(|seen| vendor::answer(seen).interrupted(5, Step::hang()));
    gateway.open(post(MESSAGES), streamed()).await.read_past("message_delta").await;
    assert_eq!(gateway.tokens().await, 150);
}

#[tokio::test]
async fn a_stalled_provider_is_given_up_on() {
    let gateway = Gateway::start("timeouts: { provider: 2s }");
    gateway.provider.behave(|seen| vendor::answer(seen).after(Step::hang()));
    gateway.send(post(CHAT), streamed()).await.expect(504);
    let input = gateway.tokens().await;
    assert!(input > 0);

    gateway.provider.behave(|seen| vendor::answer(seen).interrupted(2, Step::hang()));
    assert!(!gateway.send(post(CHAT), streamed()).await.is_whole);
    assert!(gateway.tokens().await > 2 * input);
}

#[tokio::test]
async fn a_model_may_think_for_longer_than_a_client_may_dawdle() {
    let gateway = Gateway::start("timeouts: { client: 1s }\nread_timeout: 1s");
    let think = || Step::Sleep(Duration::from_secs(2));
    gateway
        .provider
        .behave(move |seen| vendor::answer(seen).interrupted(1, think()).after(think()));
    assert!(gateway.send(post(CHAT), streamed()).await.expect(200).is_whole);
    assert_eq!(gateway.tokens().await, 150);
}

#[tokio::test]
async fn a_client_that_stops_reading_loses_its_slot() {
    let gateway = Gateway::start(&format!("timeouts: {{ client: 300ms }}\n{ONE_SLOT}"));
    let padding = bytes::Bytes::from(format!(": {}\n\n", "x".repeat(60_000)));
    let flood = Script::new(200, "text/event-stream", std::iter::repeat_n(padding, 2_000));
    gateway.provider.always(flood);
    let open = gateway.open(post(CHAT), streamed()).await;
    assert_eq!(gateway.used("slot").await.1, 0);
    assert!(!open.finish().await.is_whole);
}

#[tokio::test]
async fn a_client_that_stops_sending_is_told_so_and_charged_nothing() {
    let gateway = Gateway::start("timeouts: { client: 200ms }");
    let mut stream = TcpStream::connect(gateway.server.address).await.unwrap();
    let start = format!(
        "POST {CHAT} HTTP/1.1\r\nhost: g\r\nx-api-key: {ALICE}\r\ncontent-length: 99\r\n\r\n{{"
    );
    stream.write_all(start.as_bytes()).await.unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).await.unwrap();
    assert!(answer.starts_with("HTTP/1.1 408"), "{answer}");
    assert_eq!(gateway.used("all").await, (0, 0));
}

#[tokio::test]
async fn an_open_stream_outlives_a_reload() {
    let gateway = Gateway::start("");
    let gate = CancellationToken::new();
    let pause = Step::Await(gate.clone());
    gateway.provider.behave(move |seen| vendor::answer(seen).interrupted(1, pause.clone()));
    let mut open = gateway.open(post(CHAT), streamed()).await;
    open.read_past("Hello").await;

    let file = gateway.server.folder().join("config.yaml");
    fs::write(&file, fs::read_to_string(&file).unwrap().replace(ALICE, "another-key")).unwrap();
    gateway.server.signal(rustix::process::Signal::HUP);
    let is_gone = async || gateway.open(post(CHAT), "").await.response.status() == 401;
    eventually("the key is gone", is_gone).await;
    gate.cancel();
    assert!(open.finish().await.text().ends_with("[DONE]\n\n"));
    assert_eq!(gateway.used("all").await, (1, 150));
    gateway.send(post(CHAT), hello()).await.expect(401);
}

#[tokio::test]
async fn a_stop_lets_streams_finish_and_charges_those_that_it_must_cut() {
    let mut gateway = Gateway::start("drain_timeout: 3s");
    let gate = CancellationToken::new();
    let mut streams = Vec::new();
    for pause in [Step::Await(gate.clone()), Step::hang()] {
        gateway.provider.behave(move |seen| vendor::answer(seen).interrupted(1, pause.clone()));
        streams.push(gateway.open(post(MESSAGES), streamed()).await);
        streams.last_mut().unwrap().read_past("message_start").await;
    }
    gateway.server.signal(rustix::process::Signal::TERM);
    eventually("it is stopping", async || gateway.server.output().contains("stopping")).await;
    gate.cancel();
    assert!(streams.remove(0).finish().await.is_whole);
    assert!(!streams.remove(0).finish().await.is_whole);

    gateway.server.start_again();
    assert_eq!(gateway.used("all").await, (2, 150 + 101));
}
